//! What `reproduce --emit-c` writes, compiled and recorded, has the verdict of the schedule that it came from.
//!
//! `COLLCHECK_SEEDS=0..200` tries those seeds, and prints a line for each.

use std::process::Command;

use crate::{Bench, Ran};

/// No C program says these, or in one they look like something else: a tag and the allocator's steps are never passed
/// to NCCL or CUDA, a poll that succeeds in time is a wait, and a crash is an exit.
const WITHOUT: &str = "shared-thread,tags,memory,timeouts,crashes,assumptions";

/// The schedule's verdict, and its recording.
fn round_trip(seed: u64) -> (String, Ran) {
    let bench = Bench::new();
    let generate = format!(
        "gen --seed {seed} --ranks 2-3 --size 5 --max-count 300 --pattern-percent 0 --without {WITHOUT}"
    );
    let text =
        Command::new(env!("CARGO_BIN_EXE_collcheck")).args(generate.split(' ')).output().unwrap().stdout;
    std::fs::write(bench.path("job.sched"), text).unwrap();
    let checked = Ran::new(&mut bench.collcheck("reproduce job.sched --emit-c job.c --memory-limit 0"));
    bench.build("cc", bench.path("job.c"), &["-g", "-l:libcudart.so.13"]);
    (checked.json["verdict"].as_str().unwrap().to_owned(), bench.record("--ranks 3 --timeout 120 -- ./a.out"))
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn the_recording_of_a_schedules_program_has_its_verdict() {
    let seeds = std::env::var("COLLCHECK_SEEDS").ok();
    let range = |seeds: String| {
        let [first, end] =
            <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse().unwrap());
        Vec::from_iter(first..end)
    };
    // Among these are windows, also in swapped order, an abort that waits for a peer's end, a split that is not polled,
    // first messages that NCCL answers with an error, a group that hangs in one of its orders, and a `revoke` that comes too early.
    let seeds = seeds.map_or(vec![4, 5, 13, 18, 43, 44, 87, 119, 156, 182], range);
    let differs = |seed: &u64| {
        let (verdict, ran) = round_trip(*seed);
        println!("seed {seed}: {verdict}, recorded as {}", ran.json["verdict"]);
        (ran.json["verdict"] != verdict).then(|| println!("{ran}")).is_some()
    };
    assert_eq!(Vec::from_iter(seeds.into_iter().filter(differs)), [0; 0]);
}
