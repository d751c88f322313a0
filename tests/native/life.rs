//! Limits, failures, and what is left afterwards.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use crate::{Bench, Checks};

fn script(bench: &Bench, text: &str) {
    fs::write(bench.path("job.sh"), format!("#!/bin/sh\n{text}\n")).unwrap();
    fs::set_permissions(bench.path("job.sh"), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_call_that_is_not_followed_is_named() {
    let ran = Bench::with_c("processes.c").record("--ranks 2 -- ./a.out unknown").expect(3, "inconclusive");
    ran.says("`cudaMemset2D`").points_at("processes.c", "unknown");
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn only_memory_that_is_touched_counts_and_past_the_limit_an_allocation_fails() {
    let ran = Bench::with_c("memory.c").record("--ranks 1 --memory-limit 200MiB -- ./a.out");
    let pieces = ran.stderr.split(' ').nth(1).and_then(|count| count.parse().ok());
    assert!(pieces.is_some_and(|pieces: u32| (8..=13).contains(&pieces)), "{ran}");
    ran.expect(3, "inconclusive").says("had reached `--memory-limit`");
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn a_script_that_fails_or_never_ends_is_no_pass_and_an_interrupt_leaves_nothing() {
    let bench = Bench::with_c("one_thread.c");
    script(&bench, "./a.out && exit 7");
    bench.record("--ranks 2 -- ./job.sh").expect(2, "inconclusive").says("exit status: 7");

    script(&bench, "sleep 600");
    bench.record("--ranks 2 --timeout 1 -- ./job.sh").expect(3, "inconclusive").ends(&["timeout"]);

    script(&bench, "setsid sleep 600 & echo $! > id; kill -TERM $PPID; wait");
    fs::create_dir(bench.path("tmp")).unwrap();
    let status =
        bench.collcheck("record --ranks 2 -- ./job.sh").env("TMPDIR", bench.path("tmp")).status().unwrap();
    assert_eq!(status.signal(), Some(15));
    let id = fs::read_to_string(bench.path("id")).unwrap();
    assert!(!fs::exists(format!("/proc/{}", id.trim())).unwrap());
    assert_eq!(fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}

#[test]
fn flags_for_the_other_kind_of_command_are_refused() {
    let bench = Bench::new();
    fs::write(bench.path("job.py"), "").unwrap();
    for (arguments, cause) in [
        ("--shapes-only -- true", "`--shapes-only` is not for a program"),
        ("--memory-limit 1GiB -- job.py", "`--memory-limit` is not for a Python script"),
        ("-- ./absent", "cannot read ./absent"),
    ] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_collcheck"));
        command
            .args(["record", "--format=json", "--ranks=2"])
            .args(arguments.split(' '))
            .current_dir(bench.0.path());
        assert_eq!(crate::Ran::new(&mut command).says(cause).status, 2);
    }
}
