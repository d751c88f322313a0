//! A machine whose libnccl and libcuda are the test double.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

pub const EXE: &str = env!("CARGO_BIN_EXE_collcheck");

pub struct Double(TempDir);

/// Cargo builds it beside the tests, as one of their dependencies.
fn built() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libcollcheck_nccl_double.so")
}

impl Double {
    /// Only its driver is where the loader looks.
    pub fn driver_only() -> Self {
        let double = Self(tempfile::tempdir().unwrap());
        double.install("lib/libcuda.so.1");
        double
    }

    pub fn new() -> Self {
        let double = Self::driver_only();
        double.install("lib/libnccl.so.2");
        double
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn install(&self, name: &str) {
        assert!(built().is_file(), "{} is missing", built().display());
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(built(), self.path(name)).unwrap();
    }

    /// A command that sees none of this machine's own set-up.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("LD_LIBRARY_PATH", self.path("lib")).env("PATH", self.path("bin"));
        command.current_dir(self.0.path());
        command
    }
}

/// The exit status, and standard output as JSON.
pub fn json(command: &mut Command) -> (i32, Value) {
    let output = command.args(["--format", "json"]).output().unwrap();
    let value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), value)
}
