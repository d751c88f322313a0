//! What commands write, and what they must never replace.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

/// Each writes the file `$OUT`, and each kind of file is here.
const WRITERS: [&str; 7] = [
    "check job.sched --html \"$OUT\"",
    "check job.sched --dot \"$OUT\"",
    "check job.sched --witness \"$OUT\"",
    "run job.sched --trace \"$OUT\"",
    "shrink job.sched -o \"$OUT\"",
    "diagnose dumps --html \"$OUT\"",
    "import dumps -o \"$OUT\"",
];
const DUMP: &str = "dumps/comm_lib_trace_rank_0";

/// With `job.sched` and `dumps/`.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).display();
    let copy = format!(
        "cp '{root}/examples/crossed-communicators.sched' job.sched; cp -r '{root}/tests/dumps/skip_last' dumps"
    );
    assert!(shell(&folder, "", &copy).status.success());
    folder
}

fn shell(folder: &TempDir, out: &str, script: &str) -> Output {
    let mut command = Command::new("bash");
    command.arg("-c").arg(format!("collcheck() {{ \"$EXE\" \"$@\"; }}; {script}"));
    command.env("EXE", env!("CARGO_BIN_EXE_collcheck")).env("OUT", out).current_dir(folder).output().unwrap()
}

fn contents(folder: &TempDir, name: &str) -> Vec<u8> {
    fs::read(folder.path().join(name)).unwrap()
}

#[track_caller]
fn assert_refused(folder: &TempDir, out: &str, arguments: &str, cause: &str) {
    let before = contents(folder, out);
    let output = shell(folder, out, &format!("collcheck {arguments}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && stderr.contains(cause), "{arguments} to {out}: {stderr}");
    assert_eq!(contents(folder, out), before, "{arguments}");
}

#[test]
fn a_file_of_another_kind_is_kept() {
    let folder = folder();
    let strangers = [
        ("notes.md", "# Notes\n"),
        ("train.py", "main()\n"),
        ("index.html", "<!doctype html>\n<html lang=\"en\">\n<p>mine</p>"),
        ("model.dot", "digraph model {}"),
        ("config.json", "{\"format\": 2}\n"),
    ];
    strangers.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let others = [
        "record --ranks 2 --python false -o \"$OUT\" -- -m train",
        "diff --backend gloo job.sched --record \"$OUT\"",
    ];
    for writer in WRITERS.iter().chain(&others) {
        for out in strangers.iter().map(|(name, _)| *name).chain([DUMP]) {
            assert_refused(&folder, out, writer, "so it is not replaced");
        }
    }
}

#[test]
fn a_forgotten_name_before_a_glob_loses_nothing() {
    let folder = folder();
    shell(&folder, "", "cp job.sched a.sched; mkdir made; echo mine > made/seed-0.sched");
    assert_refused(&folder, "a.sched", "check --dot *.sched", "a.sched exists and is not a wait graph");
    assert_refused(&folder, DUMP, "diagnose --html dumps/*", "is not a page");
    assert_refused(&folder, "made/seed-0.sched", "gen --count 1 --out made", "is not a schedule");
}

#[test]
fn an_earlier_file_of_the_same_kind_or_an_empty_one_is_replaced() {
    for writer in WRITERS {
        let folder = folder();
        let script = format!(
            ": > real; chmod 640 real; ln -s real out; collcheck {writer}; cp real first; collcheck {writer}"
        );
        let output = shell(&folder, "out", &script);
        assert!(output.status.code() < Some(2), "{writer}: {output:?}");
        assert!(
            !contents(&folder, "real").is_empty() && contents(&folder, "real") == contents(&folder, "first")
        );
        assert!(folder.path().join("out").is_symlink());
        assert_eq!(folder.path().join("real").metadata().unwrap().permissions().mode() & 0o777, 0o640);

        shell(&folder, "", "chmod a-w real");
        assert_refused(&folder, "out", writer, "it is read-only");
    }
}

#[test]
fn an_input_is_kept_under_any_name() {
    let folder = folder();
    shell(&folder, "", "ln job.sched hard; ln -s job.sched soft; : > dumps/comm_lib_trace_rank_9");
    for out in ["job.sched", "dumps/../job.sched", "hard", "soft"] {
        assert_refused(&folder, out, "shrink job.sched -o \"$OUT\"", "would overwrite the input");
        assert_refused(&folder, out, "shrink - -o \"$OUT\" < job.sched", "would overwrite the input");
    }
    assert_refused(
        &folder,
        "dumps/comm_lib_trace_rank_9",
        "import dumps -o \"$OUT\"",
        "would overwrite the input",
    );
}

#[test]
fn two_outputs_cannot_be_one_file() {
    let folder = folder();
    for flags in ["--html out --dot ./out", "--witness out --html dumps/../out"] {
        let output = shell(&folder, "", &format!("collcheck check job.sched {flags}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("name the same file"), "{output:?}");
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn a_descriptor_or_a_pipe_is_written_to() {
    let check = "collcheck check job.sched --dot";
    for script in [
        format!("echo before > log; {check} /dev/stdout >> log; echo after >> log"),
        format!("{{ echo before; {check} /dev/stdout; echo after; }} > log"),
        format!("{{ echo before; {check} log; echo after; }} > log"),
        format!("{{ echo before >&2; {check} /dev/stderr; echo after >&2; }} 2> log"),
        format!("ln -s /dev/fd/7 link; {{ echo before >&7; {check} link; echo after >&7; }} 7> log"),
        format!(
            "mkfifo pipe; {check} pipe & {{ echo before; cat pipe; echo after; }} > log; test -p pipe || rm log"
        ),
    ] {
        let folder = folder();
        shell(&folder, "", &script);
        let log = String::from_utf8(contents(&folder, "log")).unwrap();
        let is_whole =
            log.starts_with("before\ndigraph waits {") && log.contains("\n}\n") && log.ends_with("after\n");
        assert!(is_whole, "{script}:\n{log}");
    }
}

#[test]
fn an_interrupt_or_a_full_file_leaves_nothing_behind() {
    let folder = folder();
    // The command spends most of its time writing. A shell's background jobs ignore SIGINT.
    let interrupted = "for signal in TERM HUP TERM HUP TERM HUP TERM HUP; do
        rm -rf made; \"$EXE\" gen --count 1000000 --out made &
        until [ -e made/seed-2.sched ]; do sleep 0.01; done
        kill -$signal $!; wait $!; [ $? -gt 128 ] || echo survived
        ls -A made | grep -v '^seed-[0-9]*.sched$'
    done";
    assert_eq!(String::from_utf8_lossy(&shell(&folder, "", interrupted).stdout), "");

    let too_large =
        shell(&folder, "", "mkdir pages; ulimit -f 1; collcheck check job.sched --html pages/out");
    assert!(too_large.status.code() == Some(2), "{too_large:?}");
    assert_eq!(fs::read_dir(folder.path().join("pages")).unwrap().count(), 0);
}

#[test]
fn a_files_name_cannot_command_the_terminal_or_start_a_line() {
    let name = "a\x1b[2J\nforged\u{202e}";
    let commands =
        WRITERS.iter().map(|writer| format!("collcheck {writer}; chmod a-w \"$OUT\"; collcheck {writer}"));
    let others = [
        "collcheck gen --count 1 --out \"$OUT\"; collcheck check \"$OUT\"",
        "cp job.sched \"$OUT\"; collcheck check \"$OUT\" job.sched; collcheck shrink \"$OUT\" -o \"$OUT\"",
        "collcheck check \"$OUT\"; collcheck diagnose \"$OUT\"; collcheck record --ranks 2 -- \"$OUT\"",
        "echo '{' > \"$OUT\"; collcheck diff --replay \"$OUT\"; collcheck run --witness \"$OUT\"",
        "collcheck record --ranks 2 --python \"$OUT\" -- job.sched",
    ];
    for script in commands.chain(others.map(str::to_owned)) {
        let output = shell(&folder(), name, &format!("export CLICOLOR_FORCE=1; {{ {script}; }} 2>&1"));
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains("forged"), "{script}: {text}");
        assert!(
            ["\x1b[2J", "\nforged", " forged", "\u{202e}"].iter().all(|raw| !text.contains(raw)),
            "{script}: {text}"
        );
    }
}

#[test]
fn the_command_that_replays_a_witness_works_for_any_name() {
    let script = "eval \"$(collcheck check job.sched --witness \"$OUT\" | sed -n 's/^ *replay with: //p')\"";
    for name in ["it's $HOME", "a\n'\\\x1b"] {
        assert_eq!(shell(&folder(), name, script).status.code(), Some(1), "{name}");
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_killed_reproduce_leaves_no_log_behind() {
    use collcheck_test_support::wheel;

    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_collcheck"));
    command.args([
        "reproduce",
        "examples/send-first.sched",
        "--ranks=2",
        "--log=/dev/null",
        "--nccl-library",
    ]);
    let mut child = command.arg(wheel::library(wheel::NEWEST)).env("TMPDIR", folder.path()).spawn().unwrap();
    let workers = format!("/proc/{0}/task/{0}/children", child.id());
    while child.try_wait().unwrap().is_none() && fs::read(&workers).unwrap_or_default().is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    child.kill().unwrap();
    assert_ne!(child.wait().unwrap().code(), Some(2));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
