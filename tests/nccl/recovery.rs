//! Threads, failure and recovery, on real NCCL.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use collcheck_test_support::wheel;
use serde_json::json;

use crate::device::{Device, Ran};
use crate::leftovers::{signal, workers_of};

/// With NCCL's log of its calls. The record must replay alike. `None` without the wheel.
fn diff(schedule: &str, flags: &str) -> Ran {
    let device = Device::new(wheel::OLDEST);
    let mut command = device.with_file(schedule, &format!("--record=runs --show-worker-output {flags}"));
    let ran = Ran::of(command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "COLL")]));
    if ran.status < 2 {
        assert_eq!(Ran::of(&mut device.collcheck("diff --replay=runs")).status, ran.status);
    }
    ran
}

const COLD: &str = "--modes=cold --transport=shm";
const WARM: &str = "--modes=warm --transport=shm";
const PAIRS: &str = "ranks 2\ncomm a = [0, 1]\ncomm b = [0, 1]\n";

/// Each barrier needs the other rank's other thread, so no order of the text would finish.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn threads_run_side_by_side_each_with_a_context_and_a_group() {
    let schedule = "buffer x i32 4
        buffer y i32 4
        proc first() { group { host_barrier a; all_reduce a count=4 in=x out=x stream=side }; sync stream=side }
        proc second() { host_barrier b; all_reduce b count=4 in=y out=y; sync }
        on 0 { spawn outer { spawn inner { first() } }; second(); join inner }
        on 1 { spawn other { second() }; first(); join other }
        copy from=x to=y";
    let ran = diff(&format!("{PAIRS}{schedule}"), WARM);
    assert_eq!(
        ran.agrees("may-hang", "finished")["elements"],
        json!({"exact": 16, "bounded": 0, "unchecked": 0})
    );
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_hang_names_the_call_of_the_thread_that_is_stuck() {
    let schedule =
        format!("{PAIRS}on 0 {{ spawn t {{\nhost_barrier a\n}}\nsync timeout=50; sync_device; join t }}");
    let ran = diff(&schedule, COLD);
    assert_eq!(ran.agrees("hangs", "hung")["notes"][0], "rank 0 is in `host_barrier a` on line 5");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn aborts_hang_one_by_one_and_finish_in_a_group() {
    let with = |aborts| {
        let calls = format!("all_reduce a count=4; all_reduce b count=4; sync timeout=20; {aborts}");
        diff(&format!("{PAIRS}on 0 {{ {calls} }}\non 1 {{ crash }}"), WARM)
    };
    let (one_by_one, grouped) = (with("abort b; abort a"), with("group { abort b; abort a }"));
    assert_eq!(
        one_by_one.agrees("hangs", "hung")["notes"],
        json!(["rank 0 is in `abort b` on line 4", "rank 1 has crashed"])
    );
    grouped.agrees("may-hang", "finished");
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
#[ignore = "needs NCCL: run tests/run"]
fn only_defined_values_are_compared_after_a_shrink() {
    let ran = diff(RECOVERY, "--modes=cold,warm --transport=shm");
    let elements = &ran.agrees("may-hang", "finished finished")["elements"];
    assert_eq!(*elements, json!({"exact": 2 * (2 + 16), "bounded": 0, "unchecked": 2 * (4 + 8)}));
}

/// Over sockets the parent notices the dead peer, and NCCL then refuses to shrink it.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn an_aborting_shrink_hands_on_its_parents_error() {
    // The peer dies only after the others' polls, which would otherwise be the first to fail.
    let schedule = "ranks 3
        comm job = [0, 1, 2] nonblocking
        comm rest = shrink job without [1] aborting nonblocking
        all_reduce job count=2; poll job; sync
        on 0, 2 { all_reduce job count=4; poll job }
        host_barrier world
        on 1 { crash }
        on 0, 2 { sync timeout=4000; init rest; poll rest; destroy rest; abort job }";
    let ran = diff(schedule, "--modes=warm --transport=socket");
    let note = ran.agrees("may-hang", "failed")["notes"][0].as_str().unwrap();
    assert!(note.contains("`init rest`") && note.contains("`job` had lost a peer"), "{note}");
}

/// By the fault of NCCL 2.28.9 in an `avg` on one member.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_wrong_value_after_a_recovery_is_found() {
    let schedule = "ranks 2
        comm rest = shrink world without [1]
        on 1 { crash }
        init rest
        on 0 { all_reduce rest count=4097 op=avg }";
    let ran = diff(schedule, COLD);
    assert!(ran.status == 1 && ran.runs()[0]["disagreement"]["kind"] == "values", "{:#}", ran.report);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn launches_are_left_out_after_a_poll_times_out_or_a_peer_is_lost() {
    let launches = |first: &str, flags| {
        let calls = format!("{first}; all_gather pair count=4; poll pair timeout=20; abort pair");
        let ran = diff(
            &format!("ranks 2\ncomm pair = [0, 1] nonblocking\non 1 {{ crash }}\non 0 {{ {calls} }}"),
            flags,
        );
        ran.agrees("safe", "finished");
        ran.stderr.matches(" AllGather: opCount").count()
    };
    let never_connected = launches("init pair; poll pair timeout=20", COLD);
    // Only a socket tells that its peer is gone.
    let stuck = "all_reduce pair count=4; poll pair timeout=2000; sync timeout=2000";
    assert_eq!(
        (never_connected, launches(stuck, WARM), launches(stuck, "--modes=warm --transport=socket")),
        (0, 1, 0)
    );
}

/// An error of NCCL's would be excused here, since the model has rank 0 wait for a rank that is gone.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_worker_that_dies_unasked_is_never_a_pass() {
    let device = Device::new(wheel::OLDEST);
    let schedule = "ranks 2\non 1 { crash }\non 0 { all_reduce world count=4; for k in 0..999 { sync timeout=2000 }; sync }";
    for (name, status) in [("ABRT", 1), ("KILL", 3)] {
        let mut command = device.with_file(schedule, &format!("{WARM} --record=runs --show-worker-output"));
        command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "COLL")]);
        let mut job = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(job.stderr.take().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains(" count 4 ")));
        signal(name, &workers_of(job.id())[..1]);
        assert_eq!(job.wait().unwrap().code(), Some(status), "{name}");
    }
    assert_eq!(Ran::of(&mut device.collcheck("diff --replay=runs")).status, 1);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_timed_wait_is_no_hang() {
    let calls = "all_reduce a count=4; sync timeout=600000; abort a";
    diff(&format!("{PAIRS}on 0 {{ {calls} }}"), WARM).agrees("may-hang", "finished");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn what_a_worker_cannot_do_is_skipped_with_its_reason() {
    let late = "comm c = [0, 1] nonblocking\nall_reduce c count=1; poll c timeout=5";
    let ran = diff(&format!("ranks 2\n{late}; sync; abort c"), COLD);
    let given = ran.report["results"][0]["skip_reason"].as_str().unwrap_or_default();
    assert!(ran.status == 3 && given.contains("behind a `poll` with a timeout"), "{:#}", ran.report);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn one_thread_drives_several_devices() {
    let head = "ranks 3\nshared_thread rank / 2\nbuffer x i32 4 = rank + i";
    let sum = "all_reduce world count=4 in=x out=x";
    let rest = "spawn t { copy from=x[0..2] to=x[2..4] }; join t\nhost_barrier world\ngroup { finalize world }\ndestroy world";
    diff(&format!("{head}\ngroup {{ {sum} }}\n{rest}"), COLD).agrees("safe", "finished");
    let late = "comm c = [0, 1, 2]\ngroup { init c }\ngroup { all_reduce c count=4 in=x out=x }";
    diff(&format!("{head}\n{late}"), COLD).agrees("safe", "finished");
    let ungrouped = diff(&format!("{head}\n{sum}"), COLD);
    ungrouped.agrees("may-hang", "hung");
    assert!(ungrouped.report.to_string().contains("rank 1 waits for its thread, which rank 0 holds"));
}
