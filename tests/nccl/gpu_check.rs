//! `scripts/gpu-check` from end to end, on the TEST DOUBLE.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::doctor::add_python;
use crate::double::{Double, EXE};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check");

/// The exit status, the summary, and the names of all files left.
fn gpu_check(double: &Double, allow: bool, variables: &[(&str, &str)]) -> (i32, Value, Vec<String>) {
    add_python(double);
    fs::create_dir_all(double.path("examples")).unwrap();
    fs::write(double.path("examples/one.sched"), "ranks 2\nall_gather world count=5\n").unwrap();
    let mut command = double.command(SCRIPT);
    command.args(["out", "--examples=examples", "--count=4", "--jobs=3", "--deadline=2", "--collcheck", EXE]);
    let output = command
        .args(allow.then_some("--allow-test-double"))
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let files = fs::read_dir(double.path("out")).unwrap().map(|file| file.unwrap().file_name());
    let mut names: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    let summary = names.iter().find(|name| name.ends_with("summary.json")).unwrap();
    let summary = serde_json::from_slice(&fs::read(double.path("out").join(summary)).unwrap()).unwrap();
    (output.status.code().unwrap(), summary, names)
}

#[test]
fn it_falls_back_and_finds_what_the_double_was_given() {
    let double = Double::new();
    let (status, summary, names) = gpu_check(&double, true, &[("NCCL_DOUBLE_NEEDS", "NCCL_CUMEM_ENABLE=0")]);
    assert!(status == 0 && summary["result"] == "passed-on-a-test-double", "{summary:#}");
    assert!(names.len() <= 8 && names.iter().all(|name| name.starts_with("test-double-")), "{names:?}");
    assert_eq!(summary["fallbacks"], json!({"NCCL_CUMEM_HOST_ENABLE": "0", "NCCL_CUMEM_ENABLE": "0"}));
    let stages = &summary["stages"];
    assert_eq!([&stages["examples"]["agreed"], &stages["random"]["schedules"]], [1, 4]);
    assert_eq!(
        [&stages["buffering"]["buffered_bytes"], &stages["buffering"]["blocked_bytes"]],
        [8 << 17, 9 << 17]
    );
    assert_eq!(stages["known-bug"]["found"], true);
    let recovery = &stages["recovery"]["outcomes"];
    assert_eq!([&recovery["grouped-abort"], &recovery["abort-behind-a-stuck-kernel"]], ["finished", "hung"]);

    let replay = |name| double.command(EXE).args(["diff", "--replay", name]).output().unwrap().status.code();
    assert_eq!(replay("out/test-double-records.jsonl"), Some(0));
    assert_eq!(replay("out/test-double-known-bug.jsonl"), Some(1));
}

#[test]
fn a_disagreement_fails_it_and_is_kept() {
    let double = Double::new();
    fs::create_dir(double.path("examples")).unwrap();
    fs::write(double.path("examples/bad.sched"), "ranks 1\nall_reduce world count=4097 op=avg\n").unwrap();
    let (status, summary, _) = gpu_check(&double, true, &[]);
    assert!(status == 1 && summary["stages"]["examples"]["disagreed"] == 1, "{summary:#}");
    let kept = fs::read_to_string(double.path("out/test-double-disagreements.txt")).unwrap();
    assert!(kept.contains("reproduce with: collcheck diff example-bad-cold.sched"), "{kept}");
}

#[test]
fn one_working_rank_is_no_pass() {
    let variables = [("NCCL_DOUBLE_NEEDS", "NOTHING=helps"), ("NCCL_DOUBLE_VERSION", "22907")];
    let double = Double::new();
    // With a bus id to go by, there is a fourth fallback.
    fs::create_dir(double.path("bin")).unwrap();
    fs::write(double.path("bin/nvidia-smi"), "#!/bin/sh\necho 00000000:0A:00.0\n").unwrap();
    fs::set_permissions(double.path("bin/nvidia-smi"), fs::Permissions::from_mode(0o755)).unwrap();
    let (status, summary, _) = gpu_check(&double, true, &variables);
    let stages = &summary["stages"];
    assert!(status == 3 && stages["two-ranks"]["attempts"].as_array().unwrap().len() == 5, "{summary:#}");
    assert_eq!([&stages["random"]["result"], &stages["known-bug"]["result"]], ["passed"; 2]);
    assert_eq!(stages["known-bug"]["found"], false);
}

#[test]
fn neither_a_double_nor_a_missing_gpu_passes_unasked() {
    for (allow, gpus) in [(false, "1"), (true, "0")] {
        let (status, summary, names) = gpu_check(&Double::new(), allow, &[("NCCL_DOUBLE_GPUS", gpus)]);
        assert_eq!((status, &summary["stages"], names.len()), (3, &json!({}), 2));
    }
}
