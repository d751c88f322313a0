//! Flags, files, exit statuses and the JSON fields that scripts rely on.

use std::io::Read;
use std::process::{Command, Stdio};

use collcheck_test_harness::{collcheck, read};

#[test]
fn exit_statuses() {
    let cases: [(&[&str], i32); 15] = [
        (&["check", "examples/values.sched"], 0),
        (&["check", "examples/send-first.sched"], 1),
        (&["check", "examples/send-first.sched", "--assume", "async-host,buffering"], 0),
        (&["check", "examples/send-first.sched", "--assume", "luck"], 2),
        (&["check", "examples/send-first.sched", "--buffer-limit", "much"], 2),
        (&["check", "examples/send-first.sched", "--set", "m=1"], 2),
        (&["check", "examples/send-first.sched", "--set", "n=1/0"], 2),
        (&["check", "examples/send-first.sched", "--ranks=-0"], 2),
        (&["check", "examples/no-such-file.sched"], 2),
        (&["check", "examples"], 2),
        (&["run", "examples/send-first.sched"], 0),
        (&["run", "examples/send-first.sched", "--withhold", "buffering"], 1),
        (&["run", "examples/values.sched", "--buffers", "y"], 2),
        (&["expand", "examples/values.sched", "--rank", "4"], 2),
        (&[], 2),
    ];
    for (args, status) in cases {
        assert_eq!(collcheck(args, "").status, status, "{args:?}");
    }
}

#[test]
fn json_fields() {
    let pretty =
        |args: &[&str]| format!("{:#}", collcheck(&[args, &["--format", "json"]].concat(), "").json());
    insta::assert_snapshot!("check", pretty(&["check", "tests/cases/both-send-first.sched"]));
    insta::assert_snapshot!("run", pretty(&["run", "examples/values.sched", "--ranks", "2"]));
    insta::assert_snapshot!("expand", pretty(&["expand", "examples/values.sched", "--ranks", "2"]));
}

#[test]
fn overrides_reach_what_depends_on_them() {
    let text = "let n = 1; let sizes = [1]; let n = n + sum(sizes); buffer x i32 1 = 100 * ranks + n";
    let args = ["run", "-", "--format=json", "--ranks=2", "--set", "n=2 * 8", "--set=sizes=[1, -4]"];
    assert_eq!(collcheck(&args, text).json()["buffers"]["x"], serde_json::json!([[213], [213]]));
}

#[test]
fn every_command_takes_the_json_form() {
    let json = collcheck(&["print", "examples/values.sched", "--format=json"], "").stdout;
    let text = collcheck(&["print", "examples/values.sched"], "").stdout;
    for command in ["check", "run", "expand", "print"] {
        let (from_json, from_text) = (collcheck(&[command, "-"], &json), collcheck(&[command, "-"], &text));
        assert_eq!((from_json.status, from_json.stdout), (0, from_text.stdout), "{command}");
    }
}

#[test]
fn each_hang_is_saved_and_replays_only_on_its_own_schedule() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let file = "tests/cases/crossed-streams.sched";
    let outcome = collcheck(&["check", file, "--witness", &path("a hang.json")], "");
    assert!(outcome.stdout.contains(&format!("--witness='{}'", path("a hang.2.json"))), "{}", outcome.stdout);
    for (name, favour) in [("a hang.json", "async-host"), ("a hang.2.json", "concurrency")] {
        let replay = collcheck(&["run", file, "--witness", &path(name), "--format=json"], "");
        assert_eq!((replay.status, &replay.json()["withheld"][0]), (1, &favour.into()));
    }
    let other =
        collcheck(&["run", "tests/cases/crossed-streams-fixed.sched", "--witness", &path("a hang.json")], "");
    assert!(other.status == 2 && other.stderr.contains("another schedule"), "{}", other.stderr);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_witness_never_replaces_its_schedule() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, text) = (file.path().to_str().unwrap(), read("examples/send-first.sched"));
    std::fs::write(path, &text).unwrap();
    assert_eq!(collcheck(&["check", path, "--witness", path], "").status, 2);
    assert_eq!(read(path), text);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let mut child = Command::new(env!("CARGO_BIN_EXE_collcheck"))
        .args(["expand", "tests/cases/train-3d.sched", "--set", "replicas=64"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_file_is_named_as_it_is_in_json_and_on_one_line_in_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a\nb.json");
    let hang = collcheck::Schedule::from_file("examples/send-first.sched").unwrap();
    std::fs::write(&path, hang.to_json()).unwrap();
    let path = path.to_str().unwrap();
    assert_eq!(collcheck(&["check", path, "--format", "json"], "").json()["file"], path);
    assert!(collcheck(&["check", path], "").stdout.contains(r"a\nb.json (as `collcheck print` shows it):"));
}

#[test]
fn a_saved_file_keeps_its_permissions_and_is_never_named_dash() {
    use std::os::unix::fs::PermissionsExt;
    let save = |path: &str| collcheck(&["check", "examples/send-first.sched", "--witness", path], "");
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_permissions(PermissionsExt::from_mode(0o640)).unwrap();
    assert_eq!(save(file.path().to_str().unwrap()).status, 1);
    let saved = file.path().metadata().unwrap();
    assert!(saved.len() > 0 && saved.permissions().mode() & 0o777 == 0o640);
    assert!(save("-").stderr.contains("/dev/stdout"));
}
