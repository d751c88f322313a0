//! The simulator against real Gloo.

use serde_json::Value;

use crate::{Folder, assert_has, case, counts, json, text};

fn runs(report: &Value, verdict: &str, outcome: &str) -> u64 {
    let rows = report["outcomes"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["verdict"] == verdict && row["outcome"] == outcome);
    rows.map(|row| row["runs"].as_u64().unwrap()).sum()
}

/// An eleventh of the campaign in `docs/reference/diff.md`.
#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn random_schedules_agree_and_replay() {
    let folder = Folder::new();
    let mut diff = folder
        .gloo("--seed 0 --count 600 --pattern-percent 0 --shard 0/11 --deadline 0.5 --record runs.jsonl");
    let report = json(&mut diff, 0);
    let [schedules, agreed, disagreed, _] = counts(&report);
    assert!(schedules == 55 && agreed >= 40 && disagreed == 0, "{:?}", counts(&report));
    assert!(
        runs(&report, "hangs", "hung") > 0 && runs(&report, "safe", "finished") > 60,
        "{}",
        report["outcomes"]
    );
    assert_eq!(report["library"]["name"], "gloo");
    for (call, schedules) in report["coverage"]["calls"].as_object().unwrap() {
        assert!(schedules.as_u64() > Some(0), "no {call} was compared");
    }

    let replayed = json(&mut folder.diff("--replay runs.jsonl"), 0);
    assert_eq!(counts(&replayed), [agreed, agreed, 0, 0]);
    assert_eq!(replayed["outcomes"], report["outcomes"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn floats_that_round_agree_within_their_bound() {
    let flags = "--count 25 --free-floats --ranks 3-4 --fault-percent 0 --max-count 3000 --modes cold \
        --dtypes f16,bf16,f32,f64 --calls all_reduce,reduce_scatter,reduce,all_gather --ops sum,prod,avg";
    let folder = Folder::new();
    let mut diff = folder.gloo(flags);
    let report = json(&mut diff, 0);
    assert_eq!(counts(&report), [25, 25, 0, 0]);
    assert!(report["elements"]["bounded"].as_u64() > Some(1000), "{}", report["elements"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_hang_names_each_ranks_last_call() {
    let folder = Folder::new();
    folder.write("job.sched", "ranks 3\non 0, 1 { all_reduce world count=4 }\non 0 { sync }\n");
    let mut diff = folder.gloo("job.sched --modes cold");
    let said = text(&mut diff, 0);
    assert_has(&said, "job.sched: `hangs`; cold hung");
    assert_has(&said, "rank 0 is in `sync` on line 3");
    assert_has(&said, "rank 1 waits for its streams after its last call, `all_reduce world count=4");
    assert_has(&said, "rank 2 has finished");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn one_stream_turns_a_may_hang_into_a_real_hang() {
    let folder = Folder::new();
    let mut diff = folder.gloo("--modes warm,one-stream --deadline 3");
    let report = json(diff.arg(case("crossed-streams")), 0);
    assert_eq!([runs(&report, "may-hang", "finished"), runs(&report, "hangs", "hung")], [1, 1]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn large_messages_carry_their_values() {
    let folder = Folder::new();
    let mut diff = folder.gloo("--count 8 --fault-percent 0 --modes large --large-size 256KiB");
    let report = json(&mut diff, 0);
    assert!(report["elements"]["exact"].as_u64() > Some(1 << 18), "{}", report["elements"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn an_invalid_schedule_runs_on_request_and_is_no_pass() {
    let folder = Folder::new();
    let mut diff = folder.gloo("--run-invalid --modes cold --deadline 10");
    let report = json(diff.arg(case("missing-wait")), 3);
    assert_eq!((counts(&report), runs(&report, "invalid", "finished")), ([1, 0, 0, 1], 1));
}
