//! `collcheck record` on real PyTorch.

mod frameworks;
mod life;
mod seeds;
mod shapes;
mod stacks;
mod usage;
mod verdicts;

use collcheck_test_support::torch;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

fn scripts() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/scripts")
}

fn collcheck(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_collcheck"));
    command.current_dir(folder).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn record(python: &str, folder: &Path, flags: &[&str]) -> Command {
    let mut command = collcheck(folder);
    command.args(["record", "--python", python]).args(flags);
    command
}

/// What a command with `--format json` did.
struct Ran {
    status: i32,
    json: Value,
    stderr: String,
}

impl Ran {
    fn new(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        let json = serde_json::from_slice(&stdout).unwrap_or_else(|_| {
            panic!("not one JSON object: {}\n{stderr}", String::from_utf8_lossy(&stdout))
        });
        Self { status: status.code().unwrap(), json, stderr }
    }

    #[track_caller]
    fn expect(self, status: i32, verdict: &str) -> Self {
        assert!(self.status == status && self.json["verdict"] == verdict, "{self}");
        self
    }

    fn states(&self) -> Vec<&str> {
        let endings = self.json["recording"]["endings"].as_array().unwrap();
        endings.iter().map(|ending| ending["state"].as_str().unwrap()).collect()
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let report = self.json["recording"]["text"].as_str().map_or(self.json.to_string(), str::to_owned);
        write!(f, "status {}\n{}\n{report}", self.status, self.stderr)
    }
}
