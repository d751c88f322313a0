//! `collcheck doctor`, and through it the search for the library, on the TEST DOUBLE.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use crate::double::{Double, EXE, json};

fn doctor(double: &Double) -> Command {
    let mut command = double.command(EXE);
    command.args(["doctor", "--backend", "nccl"]);
    command
}

fn check<'a>(report: &'a Value, backend: &str, name: &str) -> &'a Value {
    report[backend]["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

fn assert_missing((status, report): (i32, Value), backend: &str, name: &str, expected: &str) {
    let check = check(&report, backend, name);
    assert_eq!((status, &report["ready"], &check["ok"]), (3, &false.into(), &false.into()));
    assert!(check["message"].as_str().unwrap().contains(expected) && check["remedy"].is_string(), "{check}");
}

/// Makes this machine's `python3` the double's.
pub fn add_python(double: &Double) {
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output().unwrap();
    fs::create_dir_all(double.path("bin")).unwrap();
    symlink(String::from_utf8(python.stdout).unwrap(), double.path("bin/python3")).unwrap();
}

#[test]
fn it_says_that_a_double_is_one() {
    let double = Double::new();
    let output =
        doctor(&double).env("NCCL_DOUBLE_GPUS", "2").env("NCCL_DOUBLE_VERSION", "22703").output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    insta::assert_snapshot!(text.replace(double.path("lib").to_str().unwrap(), "[lib]"));
    assert_eq!(json(&mut doctor(&double)).1["nccl"]["test_double"], true);
}

#[test]
fn it_finds_the_library_in_each_kind_of_environment() {
    let cases = [
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/nccl/lib", "VIRTUAL_ENV"),
        ("CONDA_PREFIX", "lib", "CONDA_PREFIX"),
        ("PYTHONPATH", "nvidia/nccl/lib", "python3's packages"),
    ];
    for (variable, folder, origin) in cases {
        let double = Double::driver_only();
        let file = format!("env/{folder}/libnccl.so.2");
        double.install(&file);
        add_python(&double);
        let (status, report) = json(doctor(&double).env(variable, double.path("env")));
        let details = &check(&report, "nccl", "library")["details"];
        assert_eq!((status, &details["origin"]), (0, &origin.into()));
        assert_eq!(details["path"].as_str(), double.path(&file).to_str());
    }
}

#[test]
fn the_search_passes_over_a_broken_library() {
    let double = Double::driver_only();
    fs::write(double.path("lib/libnccl.so.2"), "not a library").unwrap();
    assert_missing(json(&mut doctor(&double)), "nccl", "library", "lib/libnccl.so.2");
    double.install("conda/lib/libnccl.so.2");
    assert_eq!(json(doctor(&double).env("CONDA_PREFIX", double.path("conda"))).0, 0);
}

#[test]
fn the_flag_takes_a_file_or_a_folder_and_never_falls_back() {
    let double = Double::new();
    double.install("mine/libnccl.so.2");
    for path in ["mine", "mine/libnccl.so.2"] {
        let (status, report) = json(doctor(&double).args(["--nccl-library", path]));
        let found = check(&report, "nccl", "library")["details"]["path"].as_str().unwrap();
        assert!(status == 0 && found.ends_with("/mine/libnccl.so.2"), "{report}");
    }
    assert_missing(
        json(doctor(&double).args(["--nccl-library", "libnccl.so.2"])),
        "nccl",
        "library",
        "No such file",
    );
}

/// A library that loads, and is neither NCCL nor a driver.
pub fn libc() -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace()
        .find(|word| word.contains("/libc.so") || word.contains("/libc-"))
        .unwrap()
        .to_owned()
}

#[test]
fn another_library_is_refused() {
    let outcome = json(doctor(&Double::new()).args(["--nccl-library", &libc()]));
    assert_missing(outcome, "nccl", "library", "lacks ncclGetVersion");
}

#[test]
fn no_gpu_is_no_answer() {
    let outcome = json(doctor(&Double::new()).env("NCCL_DOUBLE_GPUS", "0"));
    assert_missing(outcome, "nccl", "gpu", "CUDA_ERROR_NO_DEVICE");
}

#[test]
fn gloo_needs_python_and_pytorch() {
    let double = Double::new();
    let gloo = || {
        json(double.command(EXE).args(["doctor", "--backend", "gloo"]).env("PYTHONPATH", double.path("site")))
    };
    assert_missing(gloo(), "gloo", "python", "cannot run python3");
    add_python(&double);
    fs::create_dir(double.path("site")).unwrap();
    fs::write(double.path("site/torch.py"), "raise ImportError('a broken install')").unwrap();
    assert_missing(gloo(), "gloo", "torch", "a broken install");
}
