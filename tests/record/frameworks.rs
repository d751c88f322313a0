//! What frameworks need of the recorder. `scripts/frameworks` runs the frameworks themselves.

use std::fs;
use std::process::Command;

use crate::verdicts::run_all;
use crate::{Ran, record, scripts, torch};

fn recording(flags: &[&str]) -> Command {
    let mut command = record(torch::python(), &scripts().join("frameworks"), &["--format=json"]);
    command.args(flags).env("PYTHONHASHSEED", "0");
    command
}

/// The place of the line of that script which has this text.
fn place(script: &str, text: &str) -> String {
    let source = fs::read_to_string(scripts().join("frameworks").join(script)).unwrap();
    format!("{script}:{}", source.lines().position(|line| line.contains(text)).unwrap() + 1)
}

#[track_caller]
fn expect_a_race_at(ran: &Ran, at: &str) {
    let finding = &ran.json["findings"][0];
    let is_there = finding["places"].as_array().unwrap().iter().any(|place| place["at"] == at);
    assert!(finding["kind"] == "race" && is_there && ran.json.get("errors").is_none(), "{ran}");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn fake_groups_dtensors_attention_and_checkpoints() {
    run_all("frameworks/meshes");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn groups_that_the_script_builds_aborts_and_shrinks() {
    run_all("frameworks/own_groups");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_nonblocking_init_waits_only_for_the_first_member() {
    run_all("frameworks/nonblocking");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs PyTorch: run tests/run"]
fn a_gpus_kernel_runs_as_its_stand_in_or_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC"]).arg(scripts().join("frameworks/installed.c"));
    assert!(compile.arg("-o").arg(folder.path().join("installed.so")).status().unwrap().success());
    let flags = ["--ranks=4", "--stand-ins=stand_ins.py", "gpu_kernels.py"];
    let ran = Ran::new(recording(&flags).env("PYTHONPATH", folder.path())).expect(1, "invalid");
    expect_a_race_at(&ran, &place("gpu_kernels.py", "It races"));
    let names = ["shop::halve_", "installed.launch", "built.other", "aten::_fused_dropout"];
    for (rank, name) in names.into_iter().enumerate() {
        let ending = &ran.json["recording"]["endings"][rank];
        let has_remedy = ending["detail"].as_str().unwrap().contains(&format!("@stand_in(\"{name}\")"));
        assert!(ending["state"] == "unsupported" && has_remedy, "{ran}");
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs PyTorch: run tests/run"]
fn a_triton_kernel_uses_just_the_elements_that_it_loads_and_stores() {
    // `tests/install` fetches it. Only under this name does it count as installed code, and not the user's.
    let folder = tempfile::tempdir().unwrap();
    let triton = folder.path().join("site-packages");
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/target/triton"), &triton).unwrap();
    let run =
        |case| Ran::new(recording(&["--ranks=2", "triton_kernels.py", case]).env("PYTHONPATH", &triton));
    run("right").expect(0, "safe");
    let ran = run("too_many");
    expect_a_race_at(&ran.expect(1, "invalid"), &place("triton_kernels.py", "add_to[lambda"));
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_timeout_says_where_each_rank_is() {
    let ran = Ran::new(&mut recording(&["--ranks=2", "--timeout=5", "endless.py"])).expect(3, "inconclusive");
    let endings = &ran.json["recording"]["endings"];
    let (waiting, looping) = (place("endless.py", "dist.barrier"), place("endless.py", "mutex_lock"));
    assert!(endings[0]["at"] == waiting && endings[1]["at"] == looping, "{ran}");
    let stack = format!("in `load_batch` ({looping}), under `step`");
    assert!(ran.json["recording"]["text"].as_str().unwrap().contains(&stack), "{ran}");
}
