//! Follows each page as a reader would: it saves the blocks that have a title, and runs the `console` blocks.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use collcheck_test_support::{torch, wheel};
use tempfile::TempDir;

use super::{blocks, pages};

const TUTORIAL: &str = "docs/guide/tutorial.md";
const C_AND_RUST: &str = "docs/guide/c-and-rust.md";
const UPGRADING: &str = "docs/guide/upgrading-nccl.md";

/// A new folder that has the checkout's `examples` and `tests`.
struct Shell {
    folder: TempDir,
    variables: Vec<(&'static str, Vec<PathBuf>)>,
    programs: Vec<PathBuf>,
}

impl Shell {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["examples", "tests"] {
            symlink(fs::canonicalize(name).unwrap(), folder.path().join(name)).unwrap();
        }
        let built = Path::new(env!("CARGO_BIN_EXE_collcheck")).parent().unwrap();
        Self { folder, variables: Vec::new(), programs: vec![built.to_owned()] }
    }

    /// `--nccl-version` finds these wheels in its cache, and downloads nothing.
    fn with_wheels(versions: &[&str]) -> Self {
        let mut shell = Self::new();
        let cache = shell.folder.path().join("cache");
        fs::create_dir_all(cache.join("collcheck")).unwrap();
        for version in versions {
            let cached = cache.join(format!("collcheck/nvidia-nccl-cu13-{version}"));
            symlink(wheel::folder(version).ancestors().nth(2).unwrap(), cached).unwrap();
        }
        shell.variables.push(("XDG_CACHE_HOME", vec![cache]));
        shell
    }

    /// Returns how many commands it ran.
    fn follow(&self, page: &Path) -> usize {
        let mut commands = 0;
        for block in blocks(page) {
            if let Some(title) = &block.title {
                fs::write(self.folder.path().join(title), &block.text).unwrap();
            }
            if block.language == "console" {
                for entry in format!("\n{}", block.text.trim_end()).split("\n$ ").skip(1) {
                    let (command, shown) = entry.split_once('\n').unwrap_or((entry, ""));
                    self.run(page, command, shown);
                    commands += 1;
                }
            }
        }
        commands
    }

    fn run(&self, page: &Path, line: &str, shown: &str) {
        let inherited: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
        let output = Command::new("sh")
            .args(["-c", &line.replace("cargo run --release --", "collcheck")])
            .current_dir(self.folder.path())
            .envs(self.variables.iter().map(|(name, paths)| (name, env::join_paths(paths).unwrap())))
            .env("PATH", env::join_paths(self.programs.iter().chain(&inherited)).unwrap())
            .env_remove("CLICOLOR_FORCE")
            .output()
            .unwrap();
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let has_worked = output.status.success() || !shown.is_empty();
        assert!(
            has_worked && fits(shown, stdout.trim_end()),
            "{}: `{line}` shows\n{shown}\n\nand prints\n{stdout}\n{stderr}",
            page.display()
        );
    }
}

/// Three dots in what a page shows stand for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let Some((first, rest)) = shown.split_once("...") else { return shown == printed };
    let Some(printed) = printed.strip_prefix(first) else { return false };
    (0..=printed.len()).filter_map(|start| printed.get(start..)).any(|tail| fits(rest, tail))
}

#[test]
fn dots_excuse_only_the_text_in_their_place() {
    assert!(fits("a\n...\nd ...", "a\nb\nc\nd e"));
    for printed in ["x\nb\nd e", "a\nb\nx e", "d e\na\nb"] {
        assert!(!fits("a\n...\nd ...", printed), "{printed}");
    }
    assert!(!fits("a", "a\nb"));
}

#[test]
fn pages_that_need_only_collcheck() {
    let needs_more = [TUTORIAL, C_AND_RUST, UPGRADING].map(PathBuf::from);
    let plain = pages().into_iter().filter(|page| !needs_more.contains(page));
    assert!(plain.map(|page| Shell::new().follow(&page)).sum::<usize>() > 0);
}

/// `python/tests/test_tutorial.py` has the last step, which needs the installed package.
#[test]
#[ignore = "needs PyTorch and NCCL: run tests/run"]
fn the_tutorial() {
    let mut shell = Shell::with_wheels(&[wheel::NEWEST]);
    shell.programs.extend(Path::new(torch::python()).parent().map(Path::to_owned));
    assert!(shell.follow(TUTORIAL.as_ref()) > 0);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn the_guide_for_c() {
    let cuda = fs::canonicalize("target/nccl/cuda-13.0/nvidia/cu13").unwrap();
    let folders = |name| vec![wheel::folder(wheel::NEWEST).join(name), cuda.join(name)];
    let mut shell = Shell::new();
    shell.variables = vec![
        ("CPATH", folders("include")),
        ("LIBRARY_PATH", folders("lib")),
        ("LD_LIBRARY_PATH", folders("lib")),
    ];
    assert!(shell.follow(C_AND_RUST.as_ref()) > 0);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn the_guide_for_an_upgrade() {
    assert!(Shell::with_wheels(&[wheel::OLDEST, wheel::NEWEST]).follow(UPGRADING.as_ref()) > 0);
}
