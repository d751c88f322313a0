//! Runs the command and the API for the tests in `tests/`. It is apart from `collcheck-test-support`, which
//! the inner crates use, since it depends on all of them.

mod ran;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use collcheck::{Report, Schedule, Value};

pub use ran::Ran;

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

/// Runs the command in the repository's root, with `stdin` as its input.
pub fn collcheck(args: &[&str], stdin: impl AsRef<[u8]>) -> Outcome {
    // A test is in `deps`, and Cargo has built the command beside that.
    let exe = std::env::current_exe().unwrap().parent().unwrap().with_file_name("collcheck");
    let mut child = Command::new(exe)
        .args(args)
        .env_remove("CLICOLOR_FORCE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The command may refuse before it has read everything.
    _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().expect("no signal"),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "nothing in {folder}");
    paths
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

pub fn load(path: impl AsRef<Path>) -> Schedule {
    Schedule::parse(&read(path)).unwrap()
}

pub fn check(text: &str) -> Report {
    Schedule::parse(text).unwrap().check().unwrap()
}

/// The buffer `x` on `rank` after a run, as numbers.
pub fn x_after(text: &str, rank: u32) -> Vec<f64> {
    let run = Schedule::parse(text).unwrap().run().unwrap();
    assert!(run.finished(), "{run}");
    let number = |value| match value {
        Value::Int(int) => int as f64,
        Value::Float(float) => float,
        _ => unreachable!(),
    };
    run.values("x", rank).unwrap().into_iter().map(number).collect()
}
