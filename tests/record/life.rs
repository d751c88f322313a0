//! How a recording ends, and that nothing outlives it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::{Ran, collcheck, record, scripts, torch};

fn command(python: &str, folder: &Path, flags: &[&str], way: &str) -> Command {
    fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut command = record(python, folder, &["--format=json", "--ranks=2"]);
    command.args(flags).arg("--").arg(scripts().join("life.py")).args(["--way", way]);
    // With one seed, the ranks share one import of PyTorch.
    command.env("TMPDIR", folder.join("tmp")).env("PYTHONHASHSEED", "0");
    command
}

/// The processes that left their ids and are still there, their files in `/dev/shm`, and any temporary file.
fn leftovers(folder: &Path) -> Vec<String> {
    let names = |folder: &Path| {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    };
    let ids: Vec<_> = names(folder).filter_map(|name| Some(name.strip_suffix(".pid")?.to_owned())).collect();
    assert_eq!(ids.len(), 5, "the coordinator, two ranks and their two children");
    let processes = ids.iter().filter(|id| Path::new("/proc").join(id).exists()).cloned();
    let is_ours =
        |name: &String| ids.iter().any(|id| name.starts_with(&format!("__KMP_REGISTERED_LIB_{id}_")));
    processes.chain(names(&folder.join("tmp"))).chain(names(Path::new("/dev/shm")).filter(is_ours)).collect()
}

fn run(flags: &[&str], way: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let ran = Ran::new(&mut command(torch::python(), folder.path(), flags, way));
    assert_eq!(leftovers(folder.path()), [""; 0], "{ran}");
    ran
}

fn wait_until(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_so() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_slow_rank_is_not_accused_and_the_scripts_output_stays_out_of_the_json() {
    let ran = run(&["--no-fork"], "slow");
    assert!(ran.expect(0, "safe").stderr.contains("of the script"));
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_rank_that_raises_shows_its_traceback_and_nobody_is_accused() {
    let ran = run(&[], "raise");
    let ran = ran.expect(2, "inconclusive");
    for part in ["failed on rank 1", "life.py\", line", "RuntimeError: out of patience"] {
        assert!(
            ran.stderr.contains(part) && ran.json["errors"][0]["message"].as_str().unwrap().contains(part),
            "{ran}"
        );
    }
    assert!(!ran.stderr.contains("_collcheck_recorder"), "{ran}");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn the_page_and_sarif_tell_of_a_failure() {
    let python = torch::python();
    let folder = tempfile::tempdir().unwrap();
    let mut command =
        record(python, folder.path(), &["--format=sarif", "--ranks=2", "--html=page.html", "--"]);
    command.arg(scripts().join("life.py")).args(["--way", "raise"]).env("PYTHONHASHSEED", "0");
    let ran = Ran::new(&mut command);
    assert!(
        ran.status == 2 && ran.json["runs"][0]["invocations"][0]["executionSuccessful"] == false,
        "{ran}"
    );
    let results = ran.json["runs"][0]["results"].as_array().unwrap();
    let remark = "the recording of rank 1 stops: the script failed";
    for (level, part) in [("error", "RuntimeError: out of patience"), ("warning", remark)] {
        let has = |text: &serde_json::Value| text.as_str().unwrap().contains(part);
        assert!(results.iter().any(|it| it["level"] == level && has(&it["message"]["text"])), "{ran}");
    }
    assert!(fs::read_to_string(folder.path().join("page.html")).unwrap().contains(remark));
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_thread_that_dies_leaves_a_gap() {
    let ran = run(&[], "thread");
    let notes = ran.json["recording"]["notes"].to_string();
    assert!(notes.contains("died of KeyError"), "{ran}");
    ran.expect(3, "inconclusive");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_rank_that_waits_for_a_stopped_one_is_not_accused() {
    let python = torch::python();
    let flags = ["--format=json", "--ranks=3", "--max-calls=5", "--", "stopped_chain.py"];
    let ran =
        Ran::new(record(python, &scripts(), &flags).env("PYTHONHASHSEED", "0")).expect(3, "inconclusive");
    assert_eq!(ran.states(), ["limit", "stuck", "stuck"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_rank_that_is_killed_is_named() {
    let ran = run(&[], "kill");
    assert!(ran.expect(2, "inconclusive").stderr.contains("rank 1\n  it was killed by signal 9"));
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_rank_that_leaves_quietly_hangs_the_rest() {
    let ran = run(&[], "leave");
    assert_eq!(ran.expect(1, "hangs").states(), ["stuck", "finished"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn an_endless_script_is_checked_up_to_the_limit_and_saved_as_incomplete() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--max-calls=50", "--out=job.sched"];
    let ran =
        Ran::new(&mut command(torch::python(), folder.path(), &flags, "loop")).expect(3, "inconclusive");
    assert_eq!(leftovers(folder.path()), [""; 0], "{ran}");
    assert_eq!(ran.states(), ["limit", "limit"]);
    assert!(ran.json["calls"].as_u64() > Some(100), "{ran}");
    let checked = Ran::new(collcheck(folder.path()).args(["check", "job.sched", "--format=json"]));
    assert!(checked.expect(3, "inconclusive").json["undecided"].as_str().unwrap().contains("`--max-calls`"));
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_timeout_accuses_nobody() {
    let ran = run(&["--timeout=15"], "sleep");
    assert_eq!(ran.expect(3, "inconclusive").states(), ["timeout", "timeout"]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_wait_for_a_key_that_nobody_sets_is_never_called_safe() {
    let ran = run(&[], "store");
    assert!(ran.json["recording"]["text"].as_str().unwrap().contains("never set"), "{ran}");
    ran.expect(3, "inconclusive");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn killing_the_command_ends_every_process() {
    let python = torch::python();
    let folder = tempfile::tempdir().unwrap();
    // Rank 0 is forked, and rank 1 has a Python of its own.
    let mut command = command(python, folder.path(), &[], "sleep");
    let mut child = command.env_remove("PYTHONHASHSEED").stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| folder.path().join("asleep").exists());
    assert!(leftovers(folder.path()).len() >= 6);
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until(|| leftovers(folder.path()).is_empty());
}
