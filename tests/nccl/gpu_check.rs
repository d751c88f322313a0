//! `scripts/gpu-check` from end to end, rehearsed on the software device.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use collcheck_test_support::wheel;
use serde_json::{Value, json};

use crate::device::Device;
use crate::doctor::add_python;
use crate::double::{Double, EXE};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check");

/// The exit status, the summary, and the names of all files left.
fn outcome(folder: &Double, command: &mut Command) -> (i32, Value, Vec<String>) {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let files = fs::read_dir(folder.path("out")).unwrap().map(|file| file.unwrap().file_name());
    let mut names: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    let summary = names.iter().find(|name| name.ends_with("summary.json")).unwrap();
    let summary = serde_json::from_slice(&fs::read(folder.path("out").join(summary)).unwrap()).unwrap();
    (output.status.code().unwrap(), summary, names)
}

fn write_program(folder: &Double, name: &str, text: &str) {
    fs::write(folder.path(name), format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// `before` is shell code that runs before each `collcheck`, to make the "GPU" fail or differ.
fn rehearse(device: &Device, folder: &Double, example: &str, before: &str) -> (i32, Value, Vec<String>) {
    add_python(folder);
    write_program(folder, "collcheck", &format!("{before}\nexec {EXE} \"$@\""));
    write_program(folder, "bin/nvidia-smi", "echo 00000000:0A:00.0");
    fs::create_dir(folder.path("examples")).unwrap();
    fs::write(folder.path("examples/one.sched"), example).unwrap();
    let mut command = folder.command(SCRIPT);
    command.args(
        "out --rehearse --examples=examples --count=4 --jobs=2 --seconds=3600 --collcheck=collcheck"
            .split(' '),
    );
    outcome(folder, command.arg("--nccl-library").arg(&device.library))
}

/// An empty recv waits for its send over sockets, and over shared memory does not.
const DEPENDS_ON_THE_TRANSPORT: &str = "ranks 2
    on 0 { recv world peer=1 count=8; sync; recv world peer=1 count=0; sync; host_barrier world }
    on 1 { send world peer=0 count=8; sync; host_barrier world; send world peer=0 count=0 }";

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn every_stage_passes_after_a_fallback_and_differences_are_listed() {
    let (device, folder) = (Device::new(wheel::OLDEST), Double::new());
    let before = r#"case "$*" in
        *smoke-2*) [ "$NCCL_CUMEM_ENABLE" = 0 ] || export NCCL_ALGO=none ;;
        *example-one*) for each; do shift; [ "$each" = --transport=socket ] && each=--transport=shm; set -- "$@" "$each"; done ;;
        esac"#;
    let (status, summary, names) = rehearse(&device, &folder, DEPENDS_ON_THE_TRANSPORT, before);
    assert!(status == 0 && summary["result"] == "passed-in-rehearsal", "{summary:#}");
    assert!(names.len() <= 8 && names.iter().all(|name| name.starts_with("rehearsal-")), "{names:?}");
    assert_eq!(summary["fallbacks"], json!({"NCCL_CUMEM_HOST_ENABLE": "0", "NCCL_CUMEM_ENABLE": "0"}));
    let stages = &summary["stages"];
    assert_eq!(
        [&stages["two-ranks"]["nodes"], &stages["two-ranks"]["transports"]],
        [&json!([2]), &json!(["NET/Socket"])]
    );
    assert_eq!([&stages["examples"]["agreed"], &stages["random"]["schedules"]], [1, 4]);
    assert!(
        stages["buffering"]["buffered_bytes"].as_u64().unwrap()
            < stages["buffering"]["blocked_bytes"].as_u64().unwrap()
    );
    assert_eq!(stages["known-bug"]["found"], true);
    let recovery = &stages["recovery"]["outcomes"];
    assert_eq!([&recovery["grouped-abort"], &recovery["abort-behind-a-stuck-kernel"]], ["finished", "hung"]);
    let differences = fs::read_to_string(folder.path("out/rehearsal-differences.txt")).unwrap();
    assert!(
        differences.contains(
            "# ==== example-one.sched, cold: finished on the GPU, hung on the software device\nranks 2"
        ),
        "{differences}"
    );

    let replay = |name| folder.command(EXE).args(["diff", "--replay", name]).output().unwrap().status.code();
    assert_eq!(
        [replay("out/rehearsal-records.jsonl"), replay("out/rehearsal-known-bug.jsonl")],
        [Some(0), Some(1)]
    );
}

/// Two ranks never start, which cuts it short. The library is then the newest for the twin's runs
/// alone, where the known bug is mended.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn one_working_rank_is_no_pass_and_other_values_on_the_device_are_a_failure() {
    let (device, newest) = (Device::new(wheel::OLDEST), Device::newest());
    let no_pair = r#"case "$*" in *smoke-2*) export NCCL_ALGO=none ;; esac"#;
    let (status, summary, _) = rehearse(&device, &Double::new(), "ranks 1", no_pair);
    let stages = &summary["stages"];
    assert!(status == 3 && stages["two-ranks"]["attempts"].as_array().unwrap().len() == 5, "{summary:#}");
    assert_eq!(
        ["random", "known-bug", "software-device"].map(|stage| &stages[stage]["result"]),
        ["passed"; 3]
    );

    let other_library = format!(
        r#"{no_pair}; case "$*" in *twin-*) for each; do shift; case $each in --nccl-library=*) each=--nccl-library={} ;; esac; set -- "$@" "$each"; done ;; esac"#,
        newest.library.display()
    );
    let (status, summary, _) = rehearse(&device, &Double::new(), "ranks 1", &other_library);
    let difference = &summary["stages"]["software-device"]["differences"][0];
    assert!(
        status == 1 && difference["name"] == "lone-average-4097.sched" && difference["kind"] == "values",
        "{summary:#}"
    );
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_disagreement_fails_it_and_is_kept() {
    let (device, folder) = (Device::new(wheel::OLDEST), Double::new());
    let (status, summary, _) =
        rehearse(&device, &folder, "ranks 1\nall_reduce world count=4097 op=avg\n", "");
    assert!(status == 1 && summary["stages"]["examples"]["disagreed"] == 1, "{summary:#}");
    let kept = fs::read_to_string(folder.path("out/rehearsal-disagreements.txt")).unwrap();
    assert!(kept.contains("reproduce with: collcheck diff example-one-cold.sched"), "{kept}");
}

#[test]
fn neither_a_double_nor_a_missing_gpu_passes() {
    for gpus in ["1", "0"] {
        let double = Double::new();
        add_python(&double);
        let (status, summary, names) = outcome(
            &double,
            double.command(SCRIPT).args(["out", "--collcheck", EXE]).env("NCCL_DOUBLE_GPUS", gpus),
        );
        assert_eq!((status, &summary["stages"], names.len()), (3, &json!({}), 2));
    }
}
