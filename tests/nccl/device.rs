//! `collcheck diff --backend nccl-cpu`, in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use collcheck_test_support::wheel;
use serde_json::Value;
use tempfile::TempDir;

use crate::double::EXE;

pub struct Device {
    folder: TempDir,
    pub library: PathBuf,
}

pub struct Ran {
    pub status: i32,
    pub report: Value,
    pub stderr: String,
}

impl Device {
    pub fn new(version: &str) -> Self {
        Self { library: wheel::library(version), folder: tempfile::tempdir().unwrap() }
    }

    pub fn newest() -> Self {
        Self::new(wheel::NEWEST)
    }

    pub fn both() -> impl Iterator<Item = Self> {
        [wheel::OLDEST, wheel::NEWEST].into_iter().map(Self::new)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// It sees none of this machine's variables.
    pub fn collcheck(&self, arguments: &str) -> Command {
        let mut command = Command::new(EXE);
        command.env_clear().current_dir(self.folder.path()).args(arguments.split_whitespace());
        command
    }

    pub fn command(&self, flags: &str) -> Command {
        let modes = if flags.contains("--modes") { "" } else { "--modes=cold,warm,one-stream,large" };
        let mut command =
            self.collcheck(&format!("diff --backend=nccl-cpu --shrink-time=0 --format=json {modes} {flags}"));
        command.arg("--nccl-library").arg(&self.library);
        command
    }

    pub fn with_file(&self, schedule: &str, flags: &str) -> Command {
        fs::write(self.path("job.sched"), schedule).unwrap();
        self.command(&format!("job.sched {flags}"))
    }

    pub fn diff(&self, schedule: &str, flags: &str) -> Ran {
        Ran::of(&mut self.with_file(schedule, flags))
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Self::from(command.output().unwrap())
    }

    pub fn from(output: Output) -> Self {
        let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Self {
            status: output.status.code().unwrap(),
            report,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Of the first schedule.
    pub fn runs(&self) -> &[Value] {
        self.report["results"][0]["runs"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Returns the first run. `outcomes` has a word for each.
    #[track_caller]
    pub fn agrees(&self, verdict: &str, outcomes: &str) -> &Value {
        let found: Vec<_> = self.runs().iter().map(|run| run["outcome"].as_str().unwrap()).collect();
        let is_right =
            self.status == 0 && self.runs()[0]["verdict"] == verdict && found.join(" ") == outcomes;
        assert!(is_right, "{:#}\n{:.2000}", self.report["results"], self.stderr);
        &self.runs()[0]
    }

    #[track_caller]
    pub fn all_agree(&self) {
        let results = self.report["results"].as_array().into_iter().flatten();
        let saved: Vec<_> = results.filter(|result| result["status"] == "disagreed").collect();
        assert!(self.status == 0 && self.report["not_started"] == 0, "{saved:#?}\n{:.2000}", self.stderr);
    }
}
