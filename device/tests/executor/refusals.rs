//! What the device lacks is named, and never guessed.

use collcheck_device::exec::Shape;
use collcheck_device::{Fault, Image};

use crate::rig::{Rig, module};

/// Each is one modifier or one operand away from something that the device runs.
const UNKNOWN: [&str; 26] = [
    "add.sat.s32 %r2, %r2, 1",
    "add.cc.u32 %r2, %r2, 1",
    "add.ftz.f64 %r2, %r2, %r2",
    "add.rp.f32 %r2, %r2, %r2",
    "add.s16x2 %r2, %r2, %r2",
    "add.f32 %r2, %r2, 1",
    "add.f64 %d2, %d2, 0f3F800000",
    "add.f32 %r2, %r2, 1.5",
    "min.NaN.f32 %r2, %r2, %r2",
    "min.f32 %r2, %r2, %r2, %r2",
    "min.relu.u32 %r2, %r2, 1",
    "div.rz.f32 %r2, %r2, %r2",
    "mul.u32 %r2, %r2, 2",
    "prmt.b32.b4e %r2, %r2, %r2, 1",
    "shf.l.clamp.b32 %r2, %r2, %r2, 1",
    "bfe.s32 %r2, %r2, 1, 1",
    "setp.lt.and.s32 %p0, %r2, 1, %p1",
    "setp.eq.s32 %p0|%p1, %r2, 1",
    "cvt.sat.u8.s32 %r2, %r2",
    "cvt.rn.relu.satfinite.e4m3x2.f16x2 %h0, %r2",
    "st.const.u32 [%buffer], %r2",
    "ld.shared::cluster.u32 %r2, [%r2]",
    "vote.sync.any.pred %p0, !%p1, -1",
    "mov.u32 %r2, %smid",
    "multimem.st.global.b32 [%buffer], %r2",
    "call malloc",
];

#[test]
fn an_unknown_instruction_is_named_when_it_is_reached() {
    for statement in UNKNOWN {
        let mut rig = Rig::new(&format!("setp.eq.u32 %p8, %t, 1; @%p8 {statement}; st.u64 [%mine], 5;"));
        assert_eq!(rig.run(1, 1), Ok(vec![5]));
        let Err(Fault::Lacks(what)) = rig.run(1, 2) else { panic!("{statement} has run") };
        assert!(what.contains(statement) && what.ends_with("which `k` runs"), "{what}");
    }
}

#[test]
fn a_function_that_cannot_be_read_is_named_with_the_cause() {
    let deep = "{".repeat(100) + &"}".repeat(100);
    for (body, expected) in [
        ("bra NOWHERE;", "no label `NOWHERE`"),
        ("A: A:", "twice"),
        (".reg .b32 %many<4000000000>;", "more than 1048576 registers"),
        (".local .b8 huge[600000];", "more than 524288 bytes"),
        (".local .align 3 .b8 odd[6];", "past the limits"),
        (".reg .v4 .b32 %v;", "vector registers"),
        (".unheard;", "`.unheard`"),
        (&deep, "deeper than 64"),
    ] {
        let Err(Fault::Lacks(what)) = Rig::new(body).launch_shape(Shape { grid: [1; 3], block: [1; 3] })
        else {
            panic!("{body}")
        };
        assert!(what.contains("`k`") && what.contains(expected), "{what}");
    }
}

#[test]
fn comments_hold_no_code() {
    let body = "// } st.u64 [%mine], 1;\n /* { */ st.u64 /* , */ [%mine], 2; // {\n .loc 1 2 3\n .pragma \"nounroll\";";
    let declarations = ".file 1 \"a.cu\"\n.section .debug_str { .b8 0 }";
    assert_eq!(Rig::of_modules(&[&module(declarations, body)]).run(1, 1), Ok(vec![2]));
}

#[test]
fn a_module_that_cannot_be_outlined_is_refused() {
    for (text, expected) in [
        (".address_size 32", "`.address_size`"),
        (".entry k() {", "never closed"),
        (".global .b8 x", "ends too early"),
    ] {
        let cause = Image::of_modules(&["", text]).err().unwrap();
        assert!(cause.contains("module 1") && cause.contains(expected), "{cause}");
    }
}
