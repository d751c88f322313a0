//! Threads, failure and recovery through `collcheck diff --backend nccl`, on the TEST DOUBLE.

use std::fs;

use serde_json::{Value, json};

use crate::double::{Double, EXE, json};

struct Ran {
    status: i32,
    result: Value,
    /// The double's calls on all ranks.
    log: String,
}

fn diff(schedule: &str, flags: &str, variables: &[(&str, &str)]) -> Ran {
    let double = Double::new();
    fs::write(double.path("job.sched"), schedule).unwrap();
    let mut command = double.command(EXE);
    command.args(["diff", "--backend=nccl", "job.sched", "--shrink-time=0", "--record=runs"]);
    command.args(flags.split(' ')).env("NCCL_DOUBLE_LOG", "log").envs(variables.iter().copied());
    let (status, mut report) = json(&mut command);
    if status < 2 {
        assert_eq!(json(double.command(EXE).args(["diff", "--replay=runs"])).0, status);
    }
    let result = report.pointer_mut("/results/0").map(Value::take).unwrap_or(report);
    Ran { status, result, log: fs::read_to_string(double.path("log")).unwrap_or_default() }
}

impl Ran {
    /// Returns the first run.
    #[track_caller]
    fn agrees(&self, verdict: &str, outcome: &str) -> &Value {
        let run = &self.result["runs"][0];
        assert!(
            self.status == 0 && run["verdict"] == verdict && run["outcome"] == outcome,
            "{:#}",
            self.result
        );
        run
    }

    fn count(&self, call: &str) -> usize {
        self.log.lines().filter(|line| line.starts_with(call)).count()
    }
}

const PAIRS: &str = "ranks 2\ncomm a = [0, 1]\ncomm b = [0, 1]\n";

/// Each barrier needs the other rank's other thread, so no order of the text would finish.
#[test]
fn threads_run_side_by_side_each_with_a_context_and_a_group() {
    let schedule = "buffer x i32 4
        buffer y i32 4
        proc first() { group { host_barrier a; all_reduce a count=4 in=x out=x stream=side }; sync stream=side }
        proc second() { host_barrier b; all_reduce b count=4 in=y out=y; sync }
        on 0 { spawn outer { spawn inner { first() } }; second(); join inner }
        on 1 { spawn other { second() }; first(); join other }
        copy from=x to=y";
    let ran = diff(&format!("{PAIRS}{schedule}"), "--modes=warm,cold", &[]);
    assert_eq!(
        ran.agrees("may-hang", "finished")["elements"],
        json!({"exact": 16, "bounded": 0, "unchecked": 0})
    );
    assert_eq!(ran.count("cuCtxSetCurrent"), 2 * (2 + 3));
}

#[test]
fn a_hang_names_the_call_of_the_thread_that_is_stuck() {
    let schedule =
        format!("{PAIRS}on 0 {{ spawn t {{\nhost_barrier a\n}}\nsync timeout=50; sync_device; join t }}");
    let ran = diff(&schedule, "--modes=cold --deadline=2", &[]);
    assert_eq!(ran.agrees("hangs", "hung")["notes"][0], "rank 0 is in `host_barrier a` on line 5");
}

#[test]
fn aborts_hang_one_by_one_and_finish_in_a_group() {
    let with = |aborts| {
        let calls = format!("all_reduce a count=4; all_reduce b count=4; sync timeout=20; {aborts}");
        diff(&format!("{PAIRS}on 0 {{ {calls} }}\non 1 {{ crash }}"), "--modes=warm --deadline=2", &[])
    };
    let notes = with("abort b; abort a").agrees("hangs", "hung")["notes"].clone();
    assert_eq!(notes, json!(["rank 0 is in `abort b` on line 4", "rank 1 has crashed"]));
    let grouped = with("group { abort b; abort a }");
    grouped.agrees("may-hang", "finished");
    assert!(grouped.log.contains("ncclGroupStart\nncclCommAbort c3\nncclCommAbort c2\nncclGroupEnd\n"));
}

const RECOVERY: &str = "ranks 3
    comm job = [0, 1, 2] nonblocking
    comm rest = shrink job without [1] aborting nonblocking
    buffer before i32 2
    buffer lost i32 4
    buffer spread i32 8
    buffer after i32 16
    all_reduce job count=2 in=before out=before; poll job; sync
    on 1 { crash }
    on 0, 2 {
      all_reduce job count=4 in=lost out=lost; poll job; sync timeout=200
      init rest; poll rest
      all_gather rest count=4 in=lost out=spread; poll rest
      all_reduce rest count=16 in=after out=after; poll rest
      finalize rest; poll rest; destroy rest
      abort job
    }";

#[test]
fn only_defined_values_are_compared_after_a_shrink() {
    let ran = diff(RECOVERY, "--modes=cold,warm", &[]);
    let elements = &ran.agrees("may-hang", "finished")["elements"];
    assert_eq!(*elements, json!({"exact": 2 * (2 + 16), "bounded": 0, "unchecked": 2 * (4 + 8)}));
    assert_eq!(ran.count("ncclCommShrink c2 without=[1] flags=1 name=\"rest\" blocking=0"), 4);
    assert_eq!(ran.count("ncclCommFinalize c3"), 4);
}

/// The double has NCCL 2.28.9's fault in an `avg` on one member.
#[test]
fn a_wrong_value_after_a_recovery_is_found() {
    let schedule = "ranks 2
        comm rest = shrink world without [1]
        on 1 { crash }
        init rest
        on 0 { all_reduce rest count=4097 op=avg }";
    let ran = diff(schedule, "--modes=cold", &[]);
    assert!(ran.status == 1 && ran.result["runs"][0]["disagreement"]["kind"] == "values", "{}", ran.result);
    assert_eq!(ran.count("ncclCommShrink c1 without=[1] flags=0"), 1);

    let old = diff(schedule, "--modes=cold", &[("NCCL_DOUBLE_VERSION", "22606")]);
    assert!(old.status == 3 && old.result.to_string().contains("a shrink needs NCCL 2.27"), "{}", old.result);
}

#[test]
fn launches_are_left_out_after_a_poll_times_out_or_a_peer_is_lost() {
    let with = |first: &str, variables| {
        let calls = format!("{first}; all_gather pair count=4; poll pair timeout=20; abort pair");
        let schedule =
            format!("ranks 2\ncomm pair = [0, 1] nonblocking\non 1 {{ crash }}\non 0 {{ {calls} }}");
        let ran = diff(&schedule, "--modes=cold", variables);
        ran.agrees("safe", "finished");
        ran.count("ncclAllGather")
    };
    assert_eq!(with("init pair; poll pair timeout=20", &[]), 0);
    let stuck = "all_reduce pair count=4; poll pair timeout=2000; sync timeout=1000";
    assert_eq!(with(stuck, &[]), 1);
    assert_eq!(with(stuck, &[("NCCL_DOUBLE_LOSS", "1")]), 0);
}

#[test]
fn a_timeout_longer_than_the_deadline_is_no_hang() {
    let calls = "all_reduce a count=4; sync timeout=600000; abort a";
    diff(&format!("{PAIRS}on 0 {{ {calls} }}"), "--modes=warm --deadline=1.5", &[])
        .agrees("may-hang", "finished");
}

#[test]
fn what_a_worker_cannot_do_is_skipped_with_its_reason() {
    let late = "comm c = [0, 1] nonblocking\nall_reduce c count=1; poll c timeout=5";
    let cases = [
        ("shared_thread 0\nsync".to_owned(), "`shared_thread`"),
        (format!("{late}; sync; abort c"), "behind a `poll` with a timeout"),
        (format!("{late}; compute; poll c"), "behind a `poll` with a timeout"),
        ("comm c = shrink world without []\ninit c".to_owned(), "leaves out no rank"),
        (
            "comm p = [0, 1] nonblocking\ncomm c = split p by 0 nonblocking\ninit c; abort c".to_owned(),
            "no handle",
        ),
    ];
    for (schedule, reason) in cases {
        let ran = diff(&format!("ranks 2\n{schedule}"), "--modes=cold", &[]);
        let given = ran.result["skip_reason"].as_str().unwrap_or_default();
        assert!(ran.status == 3 && given.contains(reason), "{schedule}: {}", ran.result);
    }
}
