//! Loads, stores and atomics, and those that a GPU would stop.

use collcheck_device::Fault;
use collcheck_device::memory::Location;

use crate::rig::{BUFFER_BYTES, Rig, compute, module};

#[test]
fn a_load_extends_by_its_type_and_a_store_keeps_its_neighbours() {
    let case = [[0x8182_8384_8586_8788, 0, 0, 0]];
    for (kind, value) in [
        ("u8", 0x88),
        ("s8", -0x78),
        ("b16", 0x8788),
        ("s16", -0x7878),
        ("u32", 0x8586_8788),
        ("s32", -0x7a79_7878i64),
    ] {
        assert_eq!(compute(&format!("ld.{kind} %d0, [%mine+8192]"), &case), [value as u64], "{kind}");
    }
    assert_eq!(
        compute("st.b16 [%mine+8194], 0x12345; ld.u64 %d0, [%mine+8192]", &case),
        [0x8182_8384_2345_8788]
    );
}

/// With 32 lanes side by side, with fewer, and all at one address: each has a path of its own.
#[test]
fn vectors_keep_their_order() {
    let body = "
        mad.wide.u32 %d1, %t, 16, %buffer; add.u32 %r2, %t, 100;
        st.volatile.global.v4.u32 [%d1+4096], {%t, 1, %r2, 2}; bar.sync 0;
        ld.volatile.global.v2.u64 {%d2, %d3}, [%d1+4096]; ld.v2.u32 {%r3, %r4}, [%buffer+4120];
        add.u64 %d0, %d2, %d3; mad.wide.u32 %d0, %r3, %r4, %d0; st.u64 [%mine], %d0;";
    assert_eq!(
        Rig::new(body).run(1, 40).unwrap(),
        Vec::from_iter((0..40).map(|t| (3 << 32) + 2 * t + 100 + 202))
    );
}

#[test]
fn generic_addresses_reach_every_space() {
    let declarations =
        ".extern .shared .align 16 .b8 dynamic[]; .global .align 4 .u16 primes[4] = {2, 3, 5};";
    let body = "
        .local .align 8 .b8 own[16];
        mov.u64 %d1, own; cvta.local.u64 %d1, %d1; st.u32 [%d1+8], %t; ld.local.u32 %r2, [own+8];
        mov.u64 %d2, dynamic; cvta.shared.u64 %d2, %d2; mad.wide.u32 %d2, %t, 4, %d2; st.u32 [%d2], %r2;
        cvta.to.shared.u64 %d2, %d2; cvt.u32.u64 %r3, %d2; ld.shared.u32 %r4, [%r3];
        mov.u64 %d3, primes; cvta.global.u64 %d3, %d3; ld.u32 %r5, [%d3+4];
        mul.wide.u32 %d0, %r4, %r5; st.u64 [%mine], %d0;";
    assert_eq!(
        Rig::of_modules(&[&module(declarations, body)]).run(1, 64).unwrap(),
        Vec::from_iter((0..64).map(|t| 5 * t))
    );
}

#[test]
fn atomics_see_one_another() {
    let body = "
        atom.global.add.u64 %d0, [%buffer+1024], 1; st.u64 [%mine], %d0;
        sub.s32 %r2, %t, 50; cvt.s64.s32 %d1, %r2;
        atom.relaxed.gpu.max.s64 _, [%buffer+1032], %d1; red.min.s32 [%buffer+1040], %r2; red.max.u32 [%buffer+1048], %r2;";
    let mut rig = Rig::new(body);
    let mut found = rig.run(2, 40).unwrap();
    found.sort_unstable();
    assert_eq!(
        (found, rig.words(128, 4)),
        (Vec::from_iter(0..80), vec![80, 29, -50i32 as u32 as u64, u32::MAX.into()])
    );
}

#[test]
fn a_swap_of_16_bits_keeps_its_neighbours() {
    let statements = "atom.cas.b16 %d2, [%mine+8194], 0x8586, 0x12345; ld.u64 %d0, [%mine+8192]";
    assert_eq!(compute(statements, &[[0x8182_8384_8586_8788, 0, 0, 0]]), [0x8182_8384_2345_8788]);
}

#[track_caller]
fn cause(outcome: Result<Vec<u64>, Fault>) -> String {
    match outcome {
        Err(Fault::Kernel { kernel, cause }) if kernel == "k" => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_access_outside_all_allocations_names_the_kernel_the_address_and_the_thread() {
    let mut rig = Rig::new(&format!("st.u64 [%mine+{}], 1;", BUFFER_BYTES - 8 * 37 + 1024));
    rig.buffer = rig.memory.allocate(BUFFER_BYTES + 1024, Location::Host).unwrap();
    let end = rig.buffer + BUFFER_BYTES + 1024;
    assert_eq!(
        cause(rig.run(1, 64)),
        format!("writes 8 bytes at {end:#x}, outside all allocations (thread 37 of block 0,0,0)")
    );

    let mut rig = Rig::new("ld.u8 %r2, [%buffer];");
    rig.memory.remove(rig.buffer);
    assert!(cause(rig.run(1, 32)).starts_with(&format!("reads 1 bytes at {:#x}, outside all", rig.buffer)));
}

#[test]
fn what_a_gpu_would_stop_is_stopped() {
    let declarations = ".global .b8 text[3] = {104, 105}; .shared .align 4 .b8 word[4]; .func deep() { call deep; } .func far() { .reg .b64 %a; mov.u64 %a, 8; ld.u64 %a, [%a]; }";
    let assertion = "{ .param .b64 a; .param .b32 b; mov.u64 %d1, text; st.param.b64 [a], %d1; st.param.b32 [b], 9; call __assertfail, (a, a, b); }";
    for (body, expected) in [
        ("ld.v2.u64 {%d0, %d1}, [%buffer+8];", "which is misaligned"),
        ("st.u32 [%mine+2], 0;", "which is misaligned"),
        ("ld.shared.u32 %r2, [word+4];", "outside its shared memory"),
        (".local .align 4 .b8 own[16]; st.local.u32 [own+16], 1;", "outside its local memory"),
        ("ld.param.u64 %d0, [buffer+8];", "outside its parameters"),
        ("st.param.u64 [buffer], 0;", "writes to its parameters"),
        ("call far;", "reads 8 bytes at 0x8, outside all allocations (thread 0 of block 0,0,0, in `far`)"),
        ("call deep;", "overflows its stack"),
        ("call %buffer;", "which is no function"),
        ("{ .param .b32 a; call far, (a); }", "other parameters"),
        ("bar.sync 16;", "cannot be"),
        ("bar.warp.sync 1;", "is not in the mask"),
        ("setp.eq.u32 %p0, %t, 3; @%p0 trap;", "runs `trap` (thread 3 "),
        (assertion, "fails the assertion `hi` at hi:9"),
    ] {
        let cause = cause(Rig::of_modules(&[&module(declarations, body)]).run(1, 32));
        assert!(cause.contains(expected), "{body}: {cause}");
    }
}
