//! `collcheck diff`, run as a user runs it. What needs PyTorch meets real Gloo, or says that it is
//! skipped. The planted faults are in `src/cli/diff/planted.rs`.

mod gloo;
mod launcher;
mod life;
mod replay;
use collcheck_test_support::torch;
mod usage;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn case(name: &str) -> PathBuf {
    root().join(format!("tests/cases/{name}.sched"))
}

/// A fresh working directory.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::write(self.path(name), text).unwrap();
        self
    }

    fn diff(&self, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_collcheck"));
        command.current_dir(self.0.path()).arg("diff").args(flags.split_whitespace());
        command
    }

    /// `None` without PyTorch.
    fn gloo(&self, flags: &str) -> Command {
        let mut command = self.diff(flags);
        command.args(["--backend", "gloo", "--python", torch::python()]);
        command
    }
}

/// Standard output and then standard error, once the status is known to be right.
#[track_caller]
fn text_of(output: &Output, status: i32) -> String {
    let text = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

#[track_caller]
fn text(command: &mut Command, status: i32) -> String {
    text_of(&command.output().unwrap(), status)
}

#[track_caller]
fn json(command: &mut Command, status: i32) -> Value {
    let output = command.args(["--format", "json"]).output().unwrap();
    text_of(&output, status);
    serde_json::from_slice(&output.stdout).unwrap()
}

fn counts(report: &Value) -> [u64; 4] {
    ["schedules", "agreed", "disagreed", "skipped"].map(|field| report[field].as_u64().unwrap())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
