//! Kernels that wait for memory: they go on when it changes, and are stuck only if they are.

use collcheck_device::exec::Effort::{Prove, Run};
use collcheck_device::exec::Progress::{Dozing, Finished, Stuck};

use crate::rig::Rig;

/// The words that the loops here wait on.
const FLAG: u64 = 512;
const ABORT: u64 = 513;

/// As NCCL's: the abort flag is read once in 10,000 laps.
const NCCL_LOOP: &str = "
    mov.u32 %r2, 0;
    SPIN: ld.volatile.global.u64 %d0, [%buffer+4096]; setp.ne.u64 %p0, %d0, 0; @%p0 bra DONE;
    add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 10000; @%p1 bra SPIN;
    mov.u32 %r2, 0; ld.volatile.u64 %d0, [%buffer+4104]; setp.eq.u64 %p2, %d0, 0; @%p2 bra SPIN;
    DONE: st.u64 [%mine], %d0;";

#[test]
fn a_waiting_kernel_dozes_is_proved_stuck_and_wakes_for_either_word() {
    for word in [FLAG, ABORT] {
        let mut rig = Rig::new(NCCL_LOOP);
        let mut grid = rig.launch(2, 40);
        assert_eq!(
            [Run, Prove, Run].map(|effort| rig.settle(&mut grid, effort).unwrap()),
            [Dozing, Stuck, Stuck]
        );
        rig.set_words(word, &[9]);
        assert_eq!(
            std::iter::repeat_with(|| rig.settle(&mut grid, Prove).unwrap()).take(9).last(),
            Some(Finished)
        );
        assert_eq!(rig.words(0, 80), [9; 80]);
    }
}

#[test]
fn a_loop_that_gives_up_by_itself_is_not_stuck() {
    let mut rig = Rig::new(NCCL_LOOP);
    rig.set_words(ABORT, &[1]);
    let mut grid = rig.launch(1, 32);
    assert_eq!(rig.settle(&mut grid, Run), Ok(Dozing));
    assert_eq!(rig.step(&mut grid, Prove), Ok(Finished));
}

#[test]
fn a_loop_that_counts_for_ever_or_reads_the_clock_is_never_called_stuck() {
    for extra in ["add.u64 %d1, %d1, 1;", "mov.u64 %d1, %globaltimer;"] {
        let body = format!(
            "mov.u64 %d1, 0; SPIN: {extra} ld.volatile.u64 %d0, [%buffer]; setp.eq.u64 %p0, %d0, 0; @%p0 bra SPIN; st.u64 [%mine], %d1;"
        );
        let mut rig = Rig::new(&body);
        let mut grid = rig.launch(1, 1);
        assert!(
            (0..8).all(|_| !matches!(rig.step(&mut grid, Prove), Ok(Stuck | Finished) | Err(_))),
            "{extra}"
        );
    }
}

/// As in PAT's loops.
#[test]
fn storing_what_was_polled_is_no_progress() {
    let body = "SPIN: ld.volatile.u64 %d0, [%buffer+4096]; st.u64 [%mine], %d0; setp.lt.u64 %p0, %d0, 2; @%p0 bra SPIN;";
    let mut rig = Rig::new(body);
    let mut grid = rig.launch(2, 32);
    for (value, progress) in [(0, Stuck), (1, Stuck), (2, Finished)] {
        rig.set_words(FLAG, &[value]);
        assert_eq!((rig.settle(&mut grid, Prove), rig.words(0, 64)), (Ok(progress), vec![value; 64]));
    }
}

/// NCCL reads its data with volatile loads, and may copy zeros onto zeros.
#[test]
fn a_copy_that_changes_nothing_is_no_wait() {
    let body = "
        mov.u32 %r2, 0;
        COPY: ld.volatile.u64 %d0, [%mine]; st.u64 [%mine+32768], %d0; add.u64 %mine, %mine, 8;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 3000; @%p0 bra COPY;
        st.u64 [%buffer], 4;";
    assert_eq!(Rig::new(body).run(1, 1), Ok(vec![4]));
}

/// Each thread waits for the one after it: in its own warp, in another, or in another block.
#[test]
fn a_spinning_thread_starves_no_other() {
    let body = "
        SPIN: ld.acquire.gpu.u64 %d0, [%mine+8]; setp.eq.u64 %p0, %d0, 0; @%p0 bra SPIN;
        add.u64 %d0, %d0, 1; st.release.gpu.u64 [%mine], %d0;";
    let mut rig = Rig::new(body);
    rig.set_words(200, &[1]);
    assert_eq!(rig.run(2, 100), Ok(Vec::from_iter((2..202).rev())));
}

/// As in LL128: the warp votes on whether any lane's flag is missing.
#[test]
fn a_warp_that_votes_as_it_waits_is_proved_stuck() {
    let body = "SPIN: ld.volatile.u64 %d0, [%mine]; setp.eq.u64 %p0, %d0, 0; vote.sync.any.pred %p1, %p0, -1; @%p1 bra SPIN;";
    let mut rig = Rig::new(body);
    let mut grid = rig.launch(1, 32);
    for (lanes, progress) in [(31, Stuck), (32, Finished)] {
        rig.set_words(0, &vec![1; lanes]);
        assert_eq!(rig.settle(&mut grid, Prove), Ok(progress));
    }
}

#[test]
fn warps_at_different_barriers_are_stuck() {
    let mut rig = Rig::new("shr.u32 %r2, %t, 5; bar.sync %r2;");
    let mut grid = rig.launch(1, 64);
    assert_eq!(rig.settle(&mut grid, Run), Ok(Stuck));
}
