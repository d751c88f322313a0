//! Work that the memory cannot hold ends with a message, and never with an abort.
#![cfg(target_os = "linux")]

use std::process::{Command, Output};

use collcheck::{Schedule, Verdict};

use collcheck_test_harness::collcheck;

/// Each rank has its own sizes in each layer, as in a mixture of experts. In a group, each part is a send or a recv.
const EXPERTS: &str = "ranks 1024
let layers = 58
let steps = 1
comm e = split rank / 64
for step in 0..steps {
  for l in 0..layers {
    let sent = [(rank * 7 + (rank / 64 * 64 + p) * 13 + l) % 509 for p in 0..e.size]
    let received = [((rank / 64 * 64 + p) * 7 + rank * 13 + l) % 509 for p in 0..e.size]
    if l != 1 || step != 3 { group { all_to_all_v e send_counts=sent recv_counts=received } }
  }
}";

/// Every call differs, so that expanding them is what fills the memory.
const VARIED: &str = "ranks 2; for step in 0..2000000 { all_reduce world count=step }";

fn capped(limit: &str, program: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit}; exec \"$@\""), "sh", program]);
    command
}

fn run_capped(limit: &str, arguments: &str, schedule: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("job.sched"), schedule).unwrap();
    std::fs::write(folder.path().join("small.sched"), "ranks 2; all_reduce world count=1").unwrap();
    capped(limit, env!("CARGO_BIN_EXE_collcheck"))
        .args(arguments.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap()
}

#[test]
fn under_any_cap_there_is_no_answer_and_a_remedy() {
    for limit in ["-d 8000", "-d 60000", "-v 150000"] {
        for (command, schedule) in
            [("check", EXPERTS), ("run", EXPERTS), ("check", VARIED), ("expand", VARIED)]
        {
            let output = run_capped(limit, &format!("{command} job.sched --format=json"), schedule);
            assert_eq!(output.status.code(), Some(3), "{limit}, {command}: {output:?}");
            let error = &serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["errors"][0];
            let (message, help) = (error["message"].as_str().unwrap(), error["help"].as_str().unwrap());
            assert!(
                message.contains("memory") && message.contains("iB") && help.contains("fewer ranks"),
                "{error}"
            );
            assert!(String::from_utf8_lossy(&output.stderr).contains(message));
        }
    }
}

#[test]
fn a_job_that_does_not_fit_is_estimated_and_stops_no_other() {
    let output = run_capped("-d 200000", "check job.sched small.sched", EXPERTS);
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(3), "{stderr}");
    assert!(stderr.contains("this schedule needs about") && stderr.contains("`ulimit`"), "{stderr}");
    assert!(stdout.contains("job.sched: not enough memory\nsmall.sched: safe"), "{stdout}");
}

#[test]
fn a_job_that_fits_a_small_cap_gets_its_verdict() {
    assert!(run_capped("-d 100000", "check job.sched --set layers=2", EXPERTS).status.success());
}

/// A plan for each of its ranks would take nearly 1 GiB.
#[test]
fn shrink_shares_the_plans_of_like_ranks() {
    let schedule = "ranks 4096; comm tp = split rank / 8
        for step in 0..400 { if rank != 5 || step != 399 { all_reduce tp count=8 }; all_reduce world count=8 }";
    let output = run_capped("-d 400000", "shrink job.sched", schedule);
    assert!(String::from_utf8_lossy(&output.stdout).contains("to 1 call on 2 ranks"), "{output:?}");
}

/// It runs itself again, under a cap.
#[test]
fn the_library_returns_an_error() {
    if std::env::var_os("IS_CAPPED").is_none() {
        let mut again = capped("-d 150000", std::env::current_exe().unwrap().to_str().unwrap());
        again.args(["--exact", "memory::the_library_returns_an_error"]);
        let output = again.env("IS_CAPPED", "1").env("RAYON_NUM_THREADS", "2").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    for text in [EXPERTS, VARIED, &("ranks 1\n".to_owned() + &"sync\n".repeat(2_000_000))] {
        let error = Schedule::parse(text).and_then(|schedule| schedule.check()).unwrap_err();
        assert!(error.message().starts_with("not enough memory"), "{error}");
    }
    Schedule::parse("ranks 512; all_reduce world count=1")
        .unwrap()
        .check()
        .unwrap()
        .assert_verdict(Verdict::Safe);
}

/// Were the calls made before they are counted, the cap would be met first.
#[test]
fn lists_and_uneven_calls_are_counted_before_they_are_made() {
    let output = run_capped("-d 30000", "check job.sched --ranks 4096 --set steps=20", EXPERTS);
    assert!(String::from_utf8_lossy(&output.stderr).contains("past the limit of"), "{output:?}");

    let decided_by_a_list =
        "ranks 2; for k in 0..3 { let n = [k + p for p in 0..2]; for j in 0..n[1] { sync } }";
    assert_eq!(collcheck(&["check", "-", "--format=json"], decided_by_a_list).json()["calls"], 12);
}
