//! Programs in C on the dynamic runtime, each with its faulty twins.

use collcheck_test_support::wheel;

use crate::{Bench, Checks, Ran};

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn one_thread_for_several_devices() {
    let bench = Bench::with_c("one_thread.c");
    bench.record("--ranks 4 -o job.sched -- ./a.out").expect_safe_with(4).says("NCCL 2.32.7");
    Ran::new(&mut bench.collcheck("check job.sched")).expect(0, "safe");
    let ungrouped = bench.record("--ranks 2 -- a.out ungrouped").expect(1, "may-hang");
    ungrouped.ends(&["finished"; 2]).points_at("one_thread.c", "reduce").says("help: group the calls");
    // It finishes on the oldest NCCL, and hangs on the newest.
    for (version, words) in
        [(wheel::OLDEST, "NCCL 2.28"), (wheel::NEWEST, "the run hung in `ncclCommFinalize`")]
    {
        let mut finalize = bench.collcheck("record --ranks 2 --nccl-library");
        finalize.arg(wheel::library(version)).args(["--", "./a.out", "finalize"]);
        let ran = Ran::new(&mut finalize).expect(1, "may-hang").ends(&["finished"; 2]).says(words);
        ran.points_at("one_thread.c", "finalize").says("help: group the calls");
    }
    let skipped = bench.record("--ranks 2 -- ./a.out skipped").expect(1, "hangs");
    skipped.ends(&["stuck"; 2]).points_at("one_thread.c", "reduce");
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_thread_for_each_device() {
    let bench = Bench::with_c("threads.c");
    bench.record("--ranks 2 -- ./a.out").expect_safe_with(2);
    bench.record("--ranks 2 -- ./a.out skipped").expect(1, "hangs").says("`cudaStreamQuery`");
    // No schedule says that one thread's first call keeps the other from its own.
    bench
        .record("--ranks 2 -- ./a.out lock")
        .expect(3, "inconclusive")
        .says("the run hung in `ncclAllReduce`");
    bench.record("--ranks 2 --assume async-host -- ./a.out lock").expect_safe_with(2);
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_program_that_may_give_up_is_not_said_to_hang() {
    let bench = Bench::with_c("threads.c");
    for variant in ["clock", "cycles", "count", "alarm", "watchdog"] {
        let ran = bench.record(&format!("--ranks 2 --timeout 60 -- ./a.out skipped-{variant}"));
        ran.expect(3, "inconclusive").says("may still give up");
    }
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_process_that_waits_unseen_for_a_late_one_is_not_accused() {
    Bench::with_c("relay.c").record("--ranks 3 --assume async-host -- ./a.out").expect_safe_with(1);
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn threads_of_one_device_are_accused_only_if_the_run_shows_them_unordered() {
    let bench = Bench::with_c("threads.c");
    bench.record("--ranks 2 -- ./a.out barrier").expect_safe_with(4);
    bench.record("--ranks 2 -- ./a.out unordered").expect(1, "may-hang").points_at("threads.c", "reduce");
    bench
        .record("--ranks 2 -- ./a.out flag")
        .expect(3, "inconclusive")
        .says("if nothing unseen orders the calls");
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn several_processes() {
    let bench = Bench::with_c("processes.c");
    bench.record("--ranks 2 --nodes 2 -- ./a.out all").expect_safe_with(10);
    for (scene, verdict, line) in [
        ("communicators", "may-hang", "crossed"),
        ("event", "invalid", "copy"),
        ("graph", "invalid", "captured"),
        ("nonblocking", "invalid", "record"),
        ("messages", "hangs", "receive"),
        ("link", "may-hang", "first message"),
    ] {
        let ran = bench.record(&format!("--ranks 2 -- ./a.out {scene}-faulty"));
        ran.expect(1, verdict).points_at("processes.c", line);
    }
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn an_abort_is_not_accused_if_its_process_may_have_heard_from_its_peer() {
    let bench = Bench::with_c("abort.c");
    bench.record("--ranks 2 -- ./a.out").expect(1, "may-hang").points_at("abort.c", "abort");
    for variant in ["pipe", "flag"] {
        bench
            .record(&format!("--ranks 2 -- ./a.out {variant}"))
            .expect(3, "inconclusive")
            .says("before the abort");
    }
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn nor_is_a_put() {
    let bench = Bench::with_c("put.c");
    bench.record("--ranks 2 -- ./a.out").expect(1, "invalid").points_at("put.c", "put");
    bench
        .record("--ranks 2 -- ./a.out pipe")
        .expect(3, "inconclusive")
        .says("what puts touch was not checked");
}

#[test]
#[ignore = "needs NCCL, CUDA and MPI: run tests/run"]
fn processes_under_mpirun() {
    let bench = Bench::with("mpicc", "mpi.c", &["-g", "-l:libcudart.so.13"]);
    bench.record("--ranks 4 --nodes 2 -- mpirun -n 4 ./a.out").expect_safe_with(4);
    bench
        .record("--ranks 2 -- mpirun -n 2 ./a.out barrier-first")
        .expect(1, "hangs")
        .points_at("mpi.c", "early");
    let crossed = bench.record("--ranks 2 --timeout 80 -- mpirun -n 2 ./a.out receive");
    crossed.expect(3, "inconclusive").says("the run hung in `ncclAllReduce`");
}
