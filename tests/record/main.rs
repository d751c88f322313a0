//! `collcheck record` on real PyTorch.

mod frameworks;
mod life;
mod seeds;
mod shapes;
mod stacks;
mod usage;
mod verdicts;

use collcheck_test_harness::Ran;
use collcheck_test_support::torch;

use std::path::{Path, PathBuf};
use std::process::Command;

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
