//! Branches, calls, barriers and votes.

use collcheck_device::exec::{Effort, Progress, Shape};
use proptest::prelude::*;

use crate::rig::{Rig, module, seeded};

/// A block of a random flow graph: `%d[to] = %d[a] * 3 + %d[b] + 1`, perhaps only where `%d[a]` is
/// even. Then it branches to `target` where that bit of `%d[to]` is set, or with no bit always.
#[derive(Clone, Debug)]
struct Block {
    registers: [usize; 3],
    is_guarded: bool,
    bit: Option<u32>,
    target: usize,
}

const REGISTERS: usize = 6;
const FUEL: u32 = 600;

fn graphs() -> impl Strategy<Value = Vec<Block>> {
    (1..14usize).prop_flat_map(|count| {
        let block =
            ([(); 3].map(|()| 0..REGISTERS), any::<bool>(), prop::option::weighted(0.85, 0..5u32), 0..=count);
        prop::collection::vec(
            block.prop_map(|(registers, is_guarded, bit, target)| Block {
                registers,
                is_guarded,
                bit,
                target,
            }),
            count,
        )
    })
}

/// Every block has registers of its own too, so that slots are shared.
fn text(blocks: &[Block]) -> String {
    let mut text = format!(".reg .b64 %x<{}>; mov.u32 %r0, 0;", 2 * blocks.len());
    text.extend((0..REGISTERS).map(|n| format!("mad.wide.u32 %d{n}, %t, {}, {n};", 2 * n + 1)));
    for (n, Block { registers: [to, a, b], is_guarded, bit, target }) in blocks.iter().enumerate() {
        let (x, y, guard) = (2 * n, 2 * n + 1, if *is_guarded { "@!%p1" } else { "" });
        text += &format!(
            "L{n}: add.u32 %r0, %r0, 1; setp.gt.u32 %p0, %r0, {FUEL}; @%p0 bra L{};
            and.b64 %x{y}, %d{a}, 1; setp.ne.b64 %p1, %x{y}, 0;
            mad.lo.u64 %x{x}, %d{a}, 3, %d{b}; {guard} add.u64 %d{to}, %x{x}, 1;",
            blocks.len()
        );
        text += &match bit {
            Some(bit) => {
                format!("and.b64 %x{y}, %d{to}, {}; setp.ne.b64 %p2, %x{y}, 0; @%p2 bra L{target};", 1 << bit)
            }
            None => format!("bra L{target};"),
        };
    }
    text += &format!("L{}:", blocks.len());
    text.extend((1..REGISTERS).map(|n| format!("mad.lo.u64 %d0, %d0, 31, %d{n};")));
    text + "st.u64 [%mine], %d0;"
}

fn one_thread(blocks: &[Block], thread: u64) -> u64 {
    let (mut d, mut at): ([u64; REGISTERS], _) =
        (std::array::from_fn(|n| thread * (2 * n as u64 + 1) + n as u64), 0);
    for _ in 0..FUEL {
        let Some(&Block { registers: [to, a, b], is_guarded, bit, target }) = blocks.get(at) else { break };
        if !is_guarded || d[a] % 2 == 0 {
            d[to] = d[a].wrapping_mul(3).wrapping_add(d[b]).wrapping_add(1);
        }
        at = if bit.is_none_or(|bit| d[to] >> bit & 1 == 1) { target } else { at + 1 };
    }
    d.into_iter().reduce(|all, next| all.wrapping_mul(31).wrapping_add(next)).unwrap()
}

proptest! {
    #![proptest_config(seeded(400))]

    /// This holds the order of blocks, the packing of registers and the parting and meeting of lanes.
    #[test]
    fn a_warp_computes_what_its_threads_would_alone(blocks in graphs()) {
        let expected: Vec<_> = (0..45).map(|thread| one_thread(&blocks, thread)).collect();
        prop_assert_eq!(Rig::new(&text(&blocks)).run(1, 45).unwrap(), expected);
    }
}

/// All lanes of one load see memory before any of them stores, so a lane finds 0 just if it comes
/// with the first. The blocks are in the order that compilers like: the join first, the rare ones last.
#[test]
fn lanes_meet_again_after_a_branch_and_after_a_loop() {
    let body = "
        and.b32 %r2, %t, 7;
        LOOP: setp.eq.u32 %p0, %r2, 0; @%p0 bra JOIN;
        setp.eq.u32 %p1, %r2, 3; @%p1 bra RARE;
        bra BACK;
        JOIN: ld.u64 %d0, [%buffer+512]; st.u64 [%buffer+512], 1; add.u64 %d0, %d0, 7; st.u64 [%mine], %d0; ret;
        BACK: sub.u32 %r2, %r2, 1; bra LOOP;
        RARE: sub.u32 %r2, %r2, 1; bra BACK;";
    assert_eq!(Rig::new(body).run(1, 32).unwrap(), [7; 32]);
}

#[test]
fn calls_pass_values_recurse_and_go_through_a_table_in_another_module() {
    let library = ".target sm_120
        .visible .func (.param .b64 out) factorial(.param .b32 n) {
            .reg .pred %p; .reg .b32 %n, %m; .reg .b64 %f, %wide; .local .align 4 .b8 kept[4];
            ld.param.b32 %n, [n]; st.local.b32 [kept], %n; mov.b64 %f, 1;
            setp.eq.b32 %p, %n, 0; @%p bra DONE;
            { .param .b32 less; .param .b64 got;
              sub.u32 %m, %n, 1; st.param.b32 [less], %m; call (got), factorial, (less); ld.param.b64 %f, [got]; }
            ld.local.u32 %wide, [kept]; mul.lo.u64 %f, %f, %wide;
            DONE: st.param.b64 [out], %f; ret;
        }
        .func (.param .b64 out) square(.param .b32 n) {
            .reg .b32 %n; .reg .b64 %s; ld.param.b32 %n, [n]; mul.wide.u32 %s, %n, %n; st.param.b64 [out], %s;
        }
        .visible .global .align 8 .u64 table[2] = {factorial, square};";
    let body = "
        and.b32 %r2, %t, 1; mov.u64 %d1, table; mad.wide.u32 %d1, %r2, 8, %d1; ld.global.u64 %d1, [%d1];
        { .param .b32 a; .param .b64 b; shape: .callprototype (.param .b64 _) _ (.param .b32 _);
          st.param.b32 [a], %t; call (b), %d1, (a), shape; ld.param.b64 %d0, [b]; }
        st.u64 [%mine], %d0;";
    let mut rig = Rig::of_modules(&[&module(".extern .global .align 8 .b8 table[];", body), library]);
    let expected: Vec<u64> = (0..20).map(|n| if n % 2 == 0 { (1..=n).product() } else { n * n }).collect();
    assert_eq!(rig.run(1, 20).unwrap(), expected);
}

#[test]
fn a_barrier_orders_a_block_and_does_not_wait_for_threads_that_have_ended() {
    let body = "
        .shared .align 4 .b8 words[400];
        mov.u32 %r2, %tid.x; setp.ge.u32 %p0, %r2, 70; @%p0 exit;
        mov.u32 %r3, words; mad.lo.u32 %r4, %r2, 4, %r3; st.shared.u32 [%r4], %t;
        bar.sync 0;
        mad.lo.s32 %r4, %r2, -4, %r3; ld.shared.u32 %d0, [%r4+276]; st.u64 [%mine], %d0;";
    let expected: Vec<u64> =
        (0..256).map(|t| if t % 128 < 70 { t / 128 * 128 + 69 - t % 128 } else { 0 }).collect();
    assert_eq!(Rig::new(body).run(2, 128).unwrap(), expected);
}

/// Warps 0 and 1 meet at barrier 1, and warps 2 and 3 at barrier 2. Only thread 100 votes yes.
#[test]
fn named_barriers_are_apart_and_reduce() {
    let body = "
        shr.u32 %r2, %t, 6; add.u32 %r2, %r2, 1; setp.eq.u32 %p0, %t, 100;
        barrier.red.or.pred %p1, %r2, 64, %p0; barrier.sync.aligned %r2, 64; bar.red.or.pred %p2, 0, %p0;
        selp.b64 %d0, 1, 0, %p1; @%p2 add.u64 %d0, %d0, 2; st.u64 [%mine], %d0;";
    assert_eq!(Rig::new(body).run(1, 128).unwrap(), [[2; 64], [3; 64]].concat());
}

#[test]
fn votes_count_the_lanes_of_their_mask_from_any_path() {
    let vote = |statement: &str| {
        let body = format!(
            "setp.lt.u32 %p3, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p3; setp.lt.u32 %p0, %t, 20; and.b32 %r3, %t, 1;
            setp.eq.u32 %p2, %r3, 0; @%p2 bra OTHER; {statement}; bra END; OTHER: {statement}; END: st.u32 [%mine], %r4;"
        );
        let results = Rig::new(&body).run(1, 30).unwrap();
        assert!(
            results[..16].iter().all(|&each| each == results[0])
                && results[16..].iter().all(|&each| each == results[16])
        );
        [results[0], results[16]]
    };
    assert_eq!(vote("vote.sync.ballot.b32 %r4, %p0, %r2"), [0xffff, 0xf0000]);
    assert_eq!(vote("vote.sync.ballot.b32 %r4, %p0, -1"), [0xfffff; 2]);
    assert_eq!(vote("vote.sync.all.pred %p1, %p0, %r2; selp.b32 %r4, 1, 0, %p1"), [1, 0]);
    assert_eq!(vote("vote.sync.any.pred %p1, %p3, %r2; selp.b32 %r4, 1, 0, %p1"), [1, 0]);
}

#[test]
fn a_launch_has_three_axes_and_more_blocks_than_are_resident() {
    let number = |sizes: &str, places: &str, to: &str| {
        format!(
            "mov.u32 {to}, {places}.z; mov.u32 %r5, {sizes}.y; mov.u32 %r6, {places}.y; mad.lo.u32 {to}, {to}, %r5, %r6;
            mov.u32 %r5, {sizes}.x; mov.u32 %r6, {places}.x; mad.lo.u32 {to}, {to}, %r5, %r6;"
        )
    };
    let body = number("%ntid", "%tid", "%r2") + &number("%nctaid", "%ctaid", "%r3");
    let store = "mad.lo.u32 %r3, %r3, 42, %r2; mad.wide.u32 %d1, %r3, 8, %buffer; mov.u32 %r4, %laneid; red.add.u32 [%d1], %r4;";
    let mut rig = Rig::new(&(body + store));
    let mut grid = rig.launch_shape(Shape { grid: [5, 7, 3], block: [2, 3, 7] }).unwrap();
    assert_eq!(rig.settle(&mut grid, Effort::Run), Ok(Progress::Finished));
    assert_eq!(rig.words(0, 105 * 42), Vec::from_iter((0..105 * 42).map(|thread| thread % 42 % 32)));
}
