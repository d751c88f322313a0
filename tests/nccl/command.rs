//! Choosing the backend and the library, and saying what ran on what.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::device::{Device, Ran};
use crate::double::{Double, EXE};

const SUM: &str = "ranks 2\nall_reduce world count=4\n";

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn reports_and_records_say_that_it_was_no_gpu() {
    let device = Device::newest();
    let ran = device.diff(SUM, "--modes=cold --record=runs");
    assert_eq!([&ran.report["backend"], &ran.report["library"]["hardware"]], ["nccl-cpu", "software-device"]);
    assert_eq!(Vec::from_iter(ran.runs().iter().map(|run| &run["transport"])), ["socket", "shm", "p2p"]);
    let record: Value = serde_json::from_slice(&fs::read(device.path("runs")).unwrap()).unwrap();
    assert_eq!(
        [&record["hardware"], &record["version"], &record["runs"][1]["transport"]],
        ["software-device", "2.32.7", "shm"]
    );

    let text =
        |arguments: &str| String::from_utf8(device.collcheck(arguments).output().unwrap().stdout).unwrap();
    insta::assert_snapshot!(text(&format!(
        "diff job.sched --modes=cold --transport=shm --nccl-library={}",
        device.library.display()
    )));
    assert!(
        text("diff --replay runs").contains("Recorded on nccl (2.32.7), on the software device, not a GPU\n")
    );
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_saved_disagreement_runs_again_by_its_command() {
    let device = Device::new(collcheck_test_support::wheel::OLDEST);
    // NVIDIA/nccl issue 1950.
    let schedule = "ranks 1\nall_reduce world count=4097 op=avg";
    let ran = device.diff(schedule, "--transport=shm --ranks-per-host=2");
    let command = ran.report["results"][0]["saved"]["command"].as_str().unwrap();
    assert!(
        command.contains("--backend=nccl-cpu --modes=cold --transport=shm --ranks-per-host=2"),
        "{command}"
    );
    let again = Ran::of(
        &mut device.collcheck(&(command.replacen("collcheck ", "", 1) + " --shrink-time=0 --format=json")),
    );
    assert!(
        again.status == 1 && again.runs()[0]["disagreement"].to_string().contains("still poison"),
        "{:#}",
        again.report
    );
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_bare_diff_takes_a_gpu_if_there_is_one_and_says_which() {
    let (device, double) = (Device::newest(), Double::new());
    fs::write(double.path("job.sched"), "ranks 1\nall_reduce world count=4 dtype=u8").unwrap();
    let bare = |gpus, flags: &[String]| {
        Ran::of(
            double
                .command(EXE)
                .args(["diff", "job.sched", "--modes=cold", "--format=json"])
                .args(flags)
                .env("NCCL_DOUBLE_GPUS", gpus),
        )
    };
    let with = bare("1", &[]);
    assert_eq!(
        (with.status, with.stderr.as_str()),
        (0, "note: using `--backend nccl`, since there is a GPU\n")
    );
    let without = bare("0", &[format!("--nccl-library={}", device.library.display())]);
    assert_eq!((without.status, &without.report["backend"]), (0, &json!("nccl-cpu")));
    assert!(
        without.stderr.starts_with("note: using `--backend nccl-cpu`, since there is no usable GPU"),
        "{}",
        without.stderr
    );
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn what_the_device_lacks_is_no_answer_and_is_named() {
    let device = Device::newest();
    let ran = Ran::of(device.with_file(SUM, "").env("NCCL_LAUNCH_ORDER_IMPLICIT", "1"));
    assert_eq!((ran.status, &ran.report["agreed"], &ran.report["disagreed"]), (3, &json!(0), &json!(0)));
    assert_eq!(ran.report["unavailable"]["reason"], "the software device lacks the launch attribute 12");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn too_few_file_descriptors_are_no_answer() {
    let device = Device::newest();
    for (limit, transport) in [(24, "socket"), (36, "socket"), (40, "p2p")] {
        let command = device
            .with_file("ranks 6\nall_to_all world count=4", &format!("--modes=cold --transport={transport}"));
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("ulimit -n {limit}; exec \"$0\" \"$@\""), EXE]).args(command.get_args());
        let ran = Ran::of(limited.current_dir(device.path("")));
        assert!(ran.status == 3 && ran.stderr.contains("Too many open files"), "{limit}: {:#}", ran.report);
    }
}

#[test]
fn a_library_without_ptx_is_no_answer() {
    let double = Double::new();
    for arguments in [["diff", "--count=1"], ["doctor", "--python=none"]] {
        let output = double.command(EXE).args(arguments).arg("--backend=nccl-cpu").output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(3) && said.contains("libnccl.so.2: it has no PTX"), "{said}");
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn doctor_tries_the_device() {
    let device = Device::newest();
    let output =
        device.collcheck("doctor --backend=nccl-cpu --nccl-library").arg(&device.library).output().unwrap();
    assert!(output.status.success());
    insta::assert_snapshot!(
        String::from_utf8(output.stdout).unwrap().replace(device.library.to_str().unwrap(), "[library]")
    );
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let launcher = [("RANK", "0"), ("WORLD_SIZE", "2"), ("LOCAL_RANK", "0"), ("LOCAL_WORLD_SIZE", "2")];
    for (flags, variables, expected) in [
        ("--backend=nccl --transport=shm", &[][..], "shape the software device"),
        ("--backend=gloo --nccl-version=2.32.7", &[], "not for Gloo"),
        ("--nccl-version=2.32", &[], "three numbers"),
        ("--nccl-version=../2.32.7", &[], "three numbers"),
        ("--nccl-version=2.32.7 --nccl-library=x", &[], "cannot be used with"),
        ("--transport=socket --ranks-per-host=2", &[], "each rank is a host"),
        ("--ranks-per-host=0", &[], "0 is not in 1..=32"),
        ("--backend=nccl-cpu", &launcher, "--no-launcher"),
    ] {
        let ran = Ran::of(
            Double::new().command(EXE).arg("diff").args(flags.split(' ')).envs(variables.iter().copied()),
        );
        assert!(ran.status == 2 && ran.stderr.contains(expected), "{flags}: {}", ran.stderr);
    }
}

/// In place of Python there is a script, which notes its arguments and installs the tests' wheel.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_version_is_downloaded_once_into_the_cache_and_only_when_asked_for() {
    let device = Device::newest();
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = -m ] || exit 1\necho \"$@\" >>{}\nwhile [ $1 != --target ]; do shift; done
        /bin/mkdir -p $2/nvidia/nccl/lib; echo progress
        [ $3 = nvidia-nccl-cu13==2.32.7 ] && /bin/ln -s {} $2/nvidia/nccl/lib/",
        device.path("calls").display(),
        device.library.display()
    );
    fs::write(device.path("python3"), script).unwrap();
    fs::set_permissions(device.path("python3"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(device.path("job.sched"), SUM).unwrap();
    let run = |flags: &str| {
        let mut command =
            device.collcheck(&format!("diff --backend=nccl-cpu --transport=shm --format=json {flags}"));
        let ran = Ran::of(command.env("PATH", device.path("")).env("HOME", device.path("home")));
        (ran, fs::read_to_string(device.path("calls")).unwrap_or_default().lines().count())
    };

    assert_eq!([run("job.sched").1, run("missing.sched --nccl-version=2.32.7").1], [0, 0]);
    for is_first in [true, false] {
        let (ran, calls) = run("job.sched --nccl-version=2.32.7");
        ran.agrees("safe", "finished finished finished");
        assert_eq!((calls, ran.stderr.contains("progress")), (1, is_first));
    }
    let (failed, calls) = run("job.sched --nccl-version=2.99.0");
    assert!(
        (failed.status, calls) == (3, 2)
            && failed.stderr.contains("could not install nvidia-nccl-cu13==2.99.0")
    );
    let kept =
        fs::read_dir(device.path("home/.cache/collcheck")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(
        std::collections::BTreeSet::from_iter(kept),
        ["lock".into(), "nvidia-nccl-cu13-2.32.7".into()].into()
    );
}
