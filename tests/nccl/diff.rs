//! `collcheck diff --backend nccl` from end to end, on the TEST DOUBLE.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::double::{Double, EXE, json};

fn diff(double: &Double, flags: &str) -> Command {
    let mut command = double.command(EXE);
    command.args(["diff", "--backend=nccl"]).args(flags.split(' '));
    command
}

/// The double, like NCCL, refuses ranks that share a GPU and do not pose as hosts.
#[test]
fn random_schedules_agree_and_their_records_are_labelled() {
    let double = Double::new();
    let flags = "--count=30 --fault-percent=0 --max-count=3000 --large-size=4KiB --record=runs";
    let (status, report) = json(&mut diff(&double, flags));
    assert!(status == 0 && report["agreed"] == 30, "{report}");
    let records = fs::read_to_string(double.path("runs")).unwrap();
    assert_eq!(records.lines().count(), 30);
    for line in records.lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        assert!(record["library"] == "nccl-test-double" && record["devices"][0] == "TEST DOUBLE, not a GPU");
    }
}

#[test]
fn each_rank_gets_a_gpu_if_there_are_enough() {
    for (gpus, expected) in [("3", ["0", "1", "2"]), ("2", ["0", "0", "1"])] {
        let double = Double::new();
        fs::write(double.path("job.sched"), "ranks 3\nall_reduce world count=4\n").unwrap();
        let mut command = diff(&double, "job.sched --modes=cold");
        assert_eq!(json(command.env("NCCL_DOUBLE_GPUS", gpus).env("NCCL_DOUBLE_LOG", "log")).0, 0);
        let log = fs::read_to_string(double.path("log")).unwrap();
        let mut devices: Vec<_> =
            log.lines().filter_map(|line| line.strip_prefix("cuCtxSetCurrent device=")).collect();
        devices.sort_unstable();
        assert_eq!(devices, expected);
    }
}

#[test]
fn without_a_gpu_or_a_library_there_is_no_answer() {
    for (double, gpus) in [(Double::new(), "0"), (Double::driver_only(), "1")] {
        let mut command = diff(&double, "--count=1");
        // The flag keeps a system's own NCCL from being found.
        let output = command.arg("--nccl-library=lib").env("NCCL_DOUBLE_GPUS", gpus).output().unwrap();
        assert_eq!(output.status.code(), Some(3));
        assert!(String::from_utf8_lossy(&output.stderr).contains("help"), "{output:?}");
    }
}
