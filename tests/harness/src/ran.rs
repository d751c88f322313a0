//! What a command with `--format json` did.

use std::fmt;
use std::process::{Command, Output};

use serde_json::Value;

pub struct Ran {
    pub status: i32,
    pub json: Value,
    pub stderr: String,
}

impl Ran {
    pub fn new(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        let json = serde_json::from_slice(&stdout).unwrap_or_else(|_| {
            panic!("{status}, and not one JSON object: {}\n{stderr}", String::from_utf8_lossy(&stdout))
        });
        Self { status: status.code().unwrap(), json, stderr }
    }

    #[track_caller]
    pub fn expect(self, status: i32, verdict: &str) -> Self {
        assert!(self.status == status && self.json["verdict"] == verdict, "{self}");
        self
    }

    /// How each rank's recording has ended.
    pub fn states(&self) -> Vec<&str> {
        let endings = self.json["recording"]["endings"].as_array().unwrap();
        endings.iter().map(|ending| ending["state"].as_str().unwrap()).collect()
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.json["recording"]["text"].as_str().map_or(self.json.to_string(), str::to_owned);
        write!(f, "status {}\n{}\n{report}", self.status, self.stderr)
    }
}
