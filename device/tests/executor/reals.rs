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
        ("atom.global.or.b32 %r2, [%buffer], %t", 7),
        ("atom.global.xor.b32 %r2, [%buffer], 5; atom.global.exch.b32 %r2, [%buffer+4], 1", 1 << 32),
    ] {
        assert_eq!(Rig::new(&format!("{statement};")).run(1, 8).unwrap()[0], expected, "{statement}");
    }
}
