//! The binary on NVIDIA's real `nvidia-nccl-cu13` 2.28.9 wheel, as far as that goes without a GPU.
//! `COLLCHECK_NCCL_WHEEL` names the folder that the wheel was installed into.

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use collcheck_backend_nccl::Placement;
use collcheck_sim::backend::Reply;

use crate::doctor::add_python;
use crate::double::{Double, EXE, json};
use crate::job::{Worker, task};

fn wheel() -> Option<PathBuf> {
    let folder = env::var_os("COLLCHECK_NCCL_WHEEL");
    if folder.is_none() {
        assert!(env::var_os("COLLCHECK_REQUIRE_NCCL").is_none(), "COLLCHECK_NCCL_WHEEL is not set");
        // Written directly, so that the test harness does not swallow it.
        _ = writeln!(io::stderr(), "SKIPPED: a test of the real NCCL, as COLLCHECK_NCCL_WHEEL is not set");
    }
    Some(std::path::absolute(folder?).unwrap())
}

/// Only the driver is the double's. NCCL's own CUDA runtime does not use it, and finds no GPU.
#[test]
fn doctor_finds_the_wheel_and_reports_its_failed_init() {
    let Some(wheel) = wheel() else { return };
    let double = Double::driver_only();
    add_python(&double);
    let mut doctor = double.command(EXE);
    doctor.args(["doctor", "--backend", "nccl"]).env("PYTHONPATH", wheel).env("CUDA_VISIBLE_DEVICES", "");
    let (status, report) = json(&mut doctor);
    let [library, _, trial] = &report["nccl"]["checks"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(library["message"].as_str().unwrap().starts_with("NCCL 2.28.9 at "), "{library}");
    let message = trial["message"].as_str().unwrap();
    assert!(status == 3 && message.starts_with("ncclCommInitRankConfig gave error 1"), "{message}");
}

#[test]
fn a_worker_gets_a_loopback_id_and_keeps_the_log_off_its_pipe() {
    let Some(wheel) = wheel() else { return };
    let double = Double::driver_only();
    symlink(wheel.join("nvidia/nccl/lib/libnccl.so.2"), double.path("lib/libnccl.so.2")).unwrap();
    let mut command = Command::new(EXE);
    Placement { rank: 0, world_size: 2, local_rank: 0, local_size: 2, warm: false }.apply(&mut command, true);
    let set = command.get_envs().filter_map(|(name, value)| name.to_str().zip(value?.to_str()));
    let mut variables: Vec<_> = set.collect();
    variables.extend([("NCCL_DEBUG", "INFO"), ("CUDA_VISIBLE_DEVICES", "")]);
    let mut worker = Worker::start(&double, 0, &variables);
    assert!(matches!(&worker.greeting, Reply::Ready { library, .. } if library == "nccl-test-double"));

    worker.give(&task(0, 2, Vec::new()));
    let Reply::Put { value, .. } = worker.reply() else { panic!() };
    // An `ncclBootstrapHandle`: eight bytes of magic, then a `sockaddr_in`.
    assert_eq!((value.len(), &value[24..32]), (256, "7f000001"));
    assert!(matches!(worker.reply(), Reply::Failed { call: None, .. }));
    assert!(fs::read_to_string(double.path("stderr-0")).unwrap().contains("NCCL INFO"));
}
