//! The floating-point instructions of programs' own kernels, on the cases that the manual singles out.

use crate::rig::{Rig, compute};

fn single(value: f32) -> u64 {
    value.to_bits().into()
}

#[test]
fn each_gives_what_the_manual_says() {
    let (nan, above_one) = (single(f32::NAN), single(1f32.next_up()));
    let cases: &[(&str, [u64; 3], u64)] = &[
        ("sub.f32 %r0, %r1, %r2", [single(1.5), single(4.0), 0], single(-2.5)),
        ("sub.f16 %r0, %r1, %r2", [0x3c00, 0x4000, 0], 0xbc00),
        ("neg.f32 %r0, %r1", [0; 3], single(-0.0)),
        ("abs.bf16 %r0, %r1", [0xc000, 0, 0], 0x4000),
        ("sqrt.rn.f32 %r0, %r1", [single(-1.0), 0, 0], 0x7fff_ffff),
        ("rcp.rn.f32 %r0, %r1", [single(-0.0), 0, 0], single(f32::NEG_INFINITY)),
        ("rsqrt.approx.f32 %r0, %r1", [single(16.0), 0, 0], single(0.25)),
        ("ex2.approx.f32 %r0, %r1", [single(-149.0), 0, 0], 1),
        ("ex2.approx.ftz.f32 %r0, %r1", [single(-149.0), 0, 0], 0),
        ("lg2.approx.f32 %r0, %r1", [single(8.0), 0, 0], single(3.0)),
        ("tanh.approx.f32 %r0, %r1", [single(f32::INFINITY), 0, 0], single(1.0)),
        ("fma.rm.f32 %r0, %r1, %r2, %r3", [above_one, single(1.0), single(-1e-30)], single(1.0)),
        ("fma.rm.f32 %r0, %r1, %r2, %r3", [single(1.0), single(1.0), single(-1.0)], single(-0.0)),
        ("add.rz.f32 %r0, %r1, %r2", [single(-1.0), single(1e-30), 0], single((-1f32).next_up())),
        ("fma.rz.f32 %r0, %r1, %r2, %r3", [single(1.0), single(1.0), single(-1.0)], 0),
        ("add.ftz.f32 %r0, %r1, %r2", [1, 1, 0], 0),
        ("setp.eq.ftz.f32 %p0, %r1, %r2; selp.u32 %r0, 1, 0, %p0", [1, 0, 0], 1),
        ("copysign.f32 %r0, %r1, %r2", [single(-1.0), single(3.0), 0], single(-3.0)),
        ("div.approx.f32 %r0, %r1, %r2", [single(1.0), single(4.0), 0], single(0.25)),
        ("cvt.rn.f16x2.f32 %r0, %r1, %r2", [single(1.0), single(2.0), 0], 0x3c00_4000),
        ("fma.rn.f16x2 %r0, %r1, %r2, %r3", [0x3c00_4000, 0x4000_4000, 0x3c00_0000], 0x4200_4400),
        // 1.5 * (1 + 2^-7) is halfway between two values, and the tiny term decides.
        ("fma.rn.bf16 %r0, %r1, %r2, %r3", [0x3fc0, 0x3f81, 0x8080], 0x3fc1),
        ("cvt.rni.s32.f32 %r0, %r1", [single(2.5), 0, 0], 2),
        ("cvt.rmi.f32.f32 %r0, %r1", [single(-0.5), 0, 0], single(-1.0)),
        ("cvt.rpi.u8.f32 %r0, %r1", [single(300.0), 0, 0], 255),
        ("cvt.rzi.u32.f32 %r0, %r1", [single(-3.0), 0, 0], 0),
        ("cvt.sat.f32.f32 %r0, %r1", [nan, 0, 0], 0),
        ("cvt.rn.f16.f32 %r0, %r1", [single(65520.0), 0, 0], 0x7c00),
        ("cvt.f32.bf16 %r0, %r1", [0x4040, 0, 0], single(3.0)),
        ("cvt.rn.f64.s32 %d5, %r1; cvt.rn.f32.f64 %r0, %d5", [(-7i32) as u64, 0, 0], single(-7.0)),
        ("setp.ne.f32 %p0, %r1, %r2; selp.u32 %r0, 1, 0, %p0", [nan, 0, 0], 0),
        ("setp.geu.f32 %p0, %r1, %r2; selp.u32 %r0, 1, 0, %p0", [nan, 0, 0], 1),
        ("setp.le.f32 %p0, %r1, %r2; selp.u32 %r0, 1, 0, %p0", [0, single(-0.0), 0], 1),
    ];
    for &(statement, [a, b, c], expected) in cases {
        let narrowed: String = (1..=3).map(|n| format!("cvt.u32.u64 %r{n}, %d{n}; ")).collect();
        assert_eq!(
            compute(&format!("{narrowed}{statement}; cvt.u64.u32 %d0, %r0"), &[[a, b, c, 0]]),
            [expected],
            "{statement}"
        );
    }
}

#[test]
fn atomics_add_floats_and_combine_bits() {
    for (statement, expected) in [
        ("atom.global.add.f32 %r2, [%buffer], 0f3F000000", single(4.0)),
        ("red.global.add.f64 [%buffer], 0d3FE0000000000000", 4f64.to_bits()),
        ("add.u32 %r3, %t, 2; atom.global.cas.b32 %r2, [%buffer], %t, %r3", 8),
        ("atom.global.inc.u32 %r2, [%buffer], 4", 3),
        ("atom.global.cta.dec.u32 %r2, [%buffer], 4", 2),
        ("atom.global.or.b32 %r2, [%buffer], %t", 7),
        ("atom.global.xor.b32 %r2, [%buffer], 5; atom.global.exch.b32 %r2, [%buffer+4], 1", 1 << 32),
    ] {
        assert_eq!(Rig::new(&format!("{statement};")).run(1, 8).unwrap()[0], expected, "{statement}");
    }
}

#[test]
fn lanes_exchange_values() {
    // Lanes that are out of range keep their value, and here add 100.
    type Case = (&'static str, fn(u64) -> u64);
    let cases: [Case; 8] = [
        ("shfl.sync.down.b32 %r2|%p0, %t, 3, 31, -1", |lane| if lane < 29 { lane + 3 } else { lane + 100 }),
        (
            "shfl.sync.up.b32 %r2|%p0, %t, 1, 0x1800, -1",
            |lane| if lane % 8 > 0 { lane - 1 } else { lane + 100 },
        ),
        ("shfl.sync.bfly.b32 %r2|%p0, %t, 5, 31, -1", |lane| lane ^ 5),
        ("shfl.sync.idx.b32 %r2, %t, 18, 0x101f, -1", |lane| lane / 16 * 16 + 2),
        ("redux.sync.add.u32 %r2, %t, -1", |_| 496),
        ("setp.lt.u32 %p1, %t, 5; bar.red.popc.u32 %r2, 0, %p1", |_| 5),
        ("mov.u32 %r2, 0; setp.lt.u32 %p1, %t, 31; bar.red.and.pred %p0, 0, %p1", |_| 100),
        // The two halves of the warp come to different instructions.
        (
            "setp.lt.u32 %p1, %t, 16; add.u32 %r3, %t, 50; @%p1 shfl.sync.bfly.b32 %r2, %t, 16, 31, -1;
            @!%p1 shfl.sync.bfly.b32 %r2, %r3, 16, 31, -1",
            |lane| if lane < 16 { lane + 66 } else { lane - 16 },
        ),
    ];
    for (statement, expected) in cases {
        let body = format!("mov.pred %p0, 1; {statement}; @!%p0 add.u32 %r2, %r2, 100; st.u32 [%mine], %r2;");
        assert_eq!(Rig::new(&body).run(1, 32).unwrap(), Vec::from_iter((0..32).map(expected)), "{statement}");
    }
}
