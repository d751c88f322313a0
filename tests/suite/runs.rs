//! `run`: values worked out by hand, seeds, and stuck runs.

use std::collections::BTreeSet;

use collcheck::{Favour, RunOptions, Schedule};

use collcheck_test_harness::{collcheck, load, x_after};

fn reduced(ranks: u32, dtype: &str, op: &str, contents: &str) -> f64 {
    x_after(
        &format!(
            "ranks {ranks}; buffer x {dtype} 1 = {contents}; all_reduce world count=1 op={op} in=x out=x"
        ),
        0,
    )[0]
}

#[test]
fn reductions_use_nccls_arithmetic() {
    assert_eq!(reduced(2, "i8", "sum", "100"), -56.0, "integers wrap");
    assert_eq!(reduced(2, "i32", "avg", "[-3, -4][rank]"), -3.0, "avg divides toward zero");
    assert_eq!(reduced(2, "u8", "avg", "200"), 72.0, "avg divides the wrapped sum");
    assert_eq!(reduced(3, "f8e4m3", "avg", "rank == 0"), 0.34375, "1/3 is rounded to the dtype");
    assert_eq!(reduced(3, "bf16", "sum", "[256, 1, 1][rank]"), 256.0, "no wide accumulator");
    assert_eq!(reduced(2, "f16", "sum", "60000"), f64::INFINITY);
    assert_eq!(reduced(2, "f8e4m3", "prod", "64"), 448.0, "fp8 saturates");
    assert_eq!(reduced(2, "f8e5m2", "sum", "-57344"), -57344.0);
}

fn distinct_results(schedule: &Schedule, buffer: &str) -> usize {
    let result =
        |seed| schedule.run_with(&RunOptions::new().seed(seed)).unwrap().bytes(buffer, 0).unwrap().to_vec();
    (0..24).map(result).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_race_shows_as_different_results_and_its_repair_as_one() {
    for (name, buffer) in [("missing-wait", "grads"), ("double-buffer-refilled", "buckets")] {
        assert!(distinct_results(&load(format!("tests/cases/{name}.sched")), buffer) > 1, "{name}");
        assert_eq!(distinct_results(&load(format!("tests/cases/{name}-fixed.sched")), buffer), 1, "{name}");
    }
    assert!(distinct_results(&load("tests/schedules/race-within-a-group.sched"), "x") > 1);
    let two_writers = "ranks 1; buffer x i32 8; compute write=x; compute write=x stream=side";
    assert_eq!(distinct_results(&Schedule::parse(two_writers).unwrap(), "x"), 2);
}

#[test]
fn seeded_contents_follow_the_data_seed_the_name_and_the_rank() {
    let schedule = Schedule::parse("ranks 2; buffer x f32 32; buffer y f32 32").unwrap();
    let contents = |seed, buffer, rank| {
        schedule.run_with(&RunOptions::new().data_seed(seed)).unwrap().bytes(buffer, rank).unwrap().to_vec()
    };
    let all = [contents(0, "x", 0), contents(1, "x", 0), contents(0, "y", 0), contents(0, "x", 1)];
    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), 4);
}

/// The snapshot holds on every machine.
#[test]
fn a_ranks_last_call_runs_once_when_a_peer_waits_for_its_end() {
    let values = |end: &str| {
        let text = format!(
            "ranks 2; buffer x i32 4; all_reduce world count=1; sync; host_barrier world
            compute read=x write=x; on 0 {{ {end} }}"
        );
        x_after(&text, 1)
    };
    assert_eq!(values("abort world"), values("sync"));
}

#[test]
fn a_seed_gives_the_same_bytes_everywhere() {
    let args = |seed| ["run", "examples/overlapped-buckets.sched", "--set", "waits=0", "--seed", seed];
    let outputs = ["1", "2", "18446744073709551615"].map(|seed| collcheck(&args(seed), "").stdout);
    insta::assert_snapshot!(
        outputs.map(|text| text[text.find("finished:").unwrap()..].to_owned()).join("\n")
    );
}

#[test]
fn a_withheld_favour_stops_a_run_that_relies_on_it() {
    let schedule = load("examples/send-first.sched");
    let finishes = |favour| schedule.run_with(&RunOptions::new().withhold(favour)).unwrap().finished();
    assert_eq!(
        [Favour::AsyncHost, Favour::Buffering, Favour::Concurrency].map(finishes),
        [true, false, true]
    );
}

#[test]
fn a_stuck_run_says_where_every_rank_stands() {
    let text = "ranks 6
                comm four = [0, 1, 2, 3]
                on 0..3 { all_reduce four count=8; all_gather four count=1 stream=side; sync }
                on 4 { recv world peer=3 count=1 }
                on 3 { host_barrier four }";
    let outcome = collcheck(&["run", "-"], text);
    assert_eq!(outcome.status, 1);
    insta::assert_snapshot!(outcome.stdout[outcome.stdout.find("stuck:").unwrap()..]);
}

#[test]
fn a_wrong_tag_runs_and_delivers_the_wrong_data() {
    let text = "ranks 2; buffer x i32 2 = 10 * rank + i
                on 0 { send world peer=1 count=1 in=x tag=a; send world peer=1 count=1 in=x[1..] tag=b }
                on 1 { recv world peer=0 count=1 out=x[1..] tag=b; recv world peer=0 count=1 out=x tag=a }";
    assert_eq!(x_after(text, 1), [1.0, 0.0]);
}

#[test]
fn calls_that_do_not_fit_are_not_run() {
    for name in ["inferred-dtype", "event-before-poll", "all-to-all-splits"] {
        let outcome = collcheck(&["run", &format!("tests/cases/{name}.sched"), "--format=json"], "");
        assert_eq!((outcome.status, &outcome.json()["ending"]), (1, &"invalid".into()), "{name}");
    }
}

#[test]
fn private_memory_is_zeros_and_takes_no_room() {
    let text = "ranks 2; buffer x i32 2 = 5
                all_reduce world count=1000000000000
                if rank { all_reduce world count=2 } else { all_reduce world count=2 dtype=f32 }
                if rank { all_gather world count=1 dtype=i32 } else { all_gather world count=1 in=x out=x }";
    assert_eq!(x_after(text, 0), [5.0, 0.0]);
}

#[test]
fn json_keeps_every_number_exact() {
    let text =
        "ranks 1; buffer u u64 1 = -1; buffer h f16 2 = [100000, -100000]; buffer f f64 1 = 3; buffer e i8 0";
    let outcome = collcheck(&["run", "-", "--format", "json"], text);
    let expected = r#"{"u":[[18446744073709551615]],"h":[["Infinity","-Infinity"]],"f":[[3.0]],"e":[[]]}"#;
    assert_eq!(outcome.json()["buffers"].to_string(), expected);
}

#[test]
fn buffers_past_the_memory_limit_are_refused_unless_values_are_not_wanted() {
    let text = "ranks 4096; buffer x f32 1000000000; all_reduce world count=8 in=x out=x";
    let refused = collcheck(&["run", "-"], text);
    assert!(refused.status == 2 && refused.stderr.contains("--no-values"), "{}", refused.stderr);
    assert_eq!(collcheck(&["run", "-", "--no-values"], text).status, 0);
}

/// Large inputs are copied only when something is about to overwrite them, and small ones at once.
#[test]
fn a_large_input_is_read_when_a_small_one_would_be() {
    let ends = |n: usize, seed| {
        let text = format!(
            "ranks 3; let n = {n}; buffer x i32 n = rank + 1; buffer y i32 n = 10; buffer z i32 n = 0
             all_reduce world count=n in=x out=z stream=a
             copy from=y to=x stream=b
             on 0 {{ send world peer=1 count=n in=z stream=a; copy from=y to=z stream=a }}
             on 1 {{ recv world peer=0 count=n out=y stream=c }}"
        );
        let run = Schedule::parse(&text).unwrap().run_with(&collcheck::RunOptions::new().seed(seed)).unwrap();
        [("y", 1), ("z", 2)].map(|(buffer, rank)| run.values(buffer, rank).unwrap()[n - 1])
    };
    let small: Vec<_> = (0..60).map(|seed| ends(1, seed)).collect();
    assert_eq!((0..60).map(|seed| ends(5000, seed)).collect::<Vec<_>>(), small);
    assert!(small.iter().any(|other| *other != small[0]));
}

/// A large all-reduce takes another way through the simulator than a reduce does.
#[test]
fn a_large_all_reduce_leaves_what_a_reduce_and_a_broadcast_do() {
    let bytes = |calls: &str, seed| {
        let text = format!(
            "ranks 5; comm c = [3, 0, 4, 1]; buffer pad f32 1; let to = [8100, 0, 0, 3, 8200][rank]
             buffer x bf16 17000 = (i + 3) * (rank + 5) * 37 % 1001; let from = [0, 8000, 0, 3, 5][rank]
             on 0, 1, 3, 4 {{ {calls} }}"
        );
        let options = collcheck::RunOptions::new().seed(seed);
        let run = Schedule::parse(&text).unwrap().run_with(&options).unwrap();
        [0, 1, 2, 3, 4].map(|rank| run.bytes("x", rank).unwrap().to_vec())
    };
    let arguments = "c count=8000 op=avg in=x[from..] out=x[to..]";
    let expected =
        bytes(&format!("reduce {arguments} root=0; broadcast c count=8000 root=0 in=x[to..] out=x[to..]"), 0);
    (0..8)
        .for_each(|seed| assert!(bytes(&format!("all_reduce {arguments}"), seed) == expected, "seed {seed}"));
}

#[test]
fn a_run_tells_of_a_race_with_a_put_and_refuses_misuse_of_a_window() {
    let run = |calls: &str| {
        let head = "ranks 2; buffer x f32 8; register world window=x";
        let run = Schedule::parse(&format!("{head}\n{calls}")).unwrap().run().unwrap();
        (run.finished(), run.findings()[0].kind.name())
    };
    let put = "on 0 { put world peer=1 count=8 in=x out=x }";
    assert_eq!(run(&format!("{put}; on 1 {{ compute read=x; wait_signal world peer=0 }}")), (true, "race"));
    assert_eq!(run("all_reduce world count=8 in=x out=x; deregister world window=x"), (false, "misuse"));
}
