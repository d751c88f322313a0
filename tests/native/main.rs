//! `collcheck record` on programs in C, CUDA C++ and Rust, with real NCCL on the software device.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod c;
mod folders;
mod kernels;
mod life;
mod round_trip;
mod rust;

use std::path::{Path, PathBuf};
use std::process::Command;

use collcheck_test_harness::Ran;
use collcheck_test_support::wheel;
use tempfile::TempDir;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// NVIDIA's wheels of the CUDA runtime and of nvcc, which `tests/run` installs.
fn cuda() -> PathBuf {
    let folder = root().join("target/nccl/cuda-13.0/nvidia/cu13");
    assert!(folder.is_dir(), "there is no CUDA; run tests/run");
    folder
}

/// A folder to build programs in and to run them from.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Builds `a.out` from a file of `programs/`, or from one with a full path.
    fn with(compiler: impl AsRef<Path>, source: impl AsRef<Path>, flags: &[&str]) -> Self {
        let bench = Self::new();
        bench.build(compiler, source, flags);
        bench
    }

    fn build(&self, compiler: impl AsRef<Path>, source: impl AsRef<Path>, flags: &[&str]) {
        let mut command = Command::new(compiler.as_ref());
        command.arg(root().join("tests/native/programs").join(source)).arg("-o").arg(self.path("a.out"));
        for folder in [cuda(), wheel::folder(wheel::NEWEST)] {
            command.arg("-I").arg(folder.join("include")).arg("-L").arg(folder.join("lib"));
        }
        let built = command.arg("-l:libnccl.so.2").args(flags).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }

    fn with_c(source: &str) -> Self {
        Self::with("cc", source, &["-g", "-l:libcudart.so.13"])
    }

    fn collcheck(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_collcheck"));
        command.args(["--format", "json"]).args(arguments.split_whitespace()).current_dir(self.0.path());
        let libraries = [cuda().join("lib"), wheel::folder(wheel::NEWEST).join("lib")];
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        command
    }

    fn record(&self, arguments: &str) -> Ran {
        Ran::new(&mut self.collcheck(&format!("record {arguments}")))
    }
}

trait Checks {
    fn says(self, words: &str) -> Self;
    /// It is safe, and has found so many results to be right.
    fn expect_safe_with(self, values: usize) -> Self;
    /// The report points at the line of that program which has this comment.
    fn points_at(self, source: &str, word: &str) -> Self;
    fn ends(self, states: &[&str]) -> Self;
}

impl Checks for Ran {
    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.to_string().contains(words), "no {words:?} in {self}");
        self
    }

    #[track_caller]
    fn expect_safe_with(self, values: usize) -> Self {
        assert_eq!(self.stderr.matches("right value").count(), values, "{self}");
        self.expect(0, "safe")
    }

    #[track_caller]
    fn points_at(self, source: &str, word: &str) -> Self {
        let text = std::fs::read_to_string(root().join("tests/native/programs").join(source)).unwrap();
        let line = 1 + text.lines().position(|line| line.ends_with(&format!("/* {word} */"))).unwrap();
        self.says(&format!("{source}:{line}"))
    }

    #[track_caller]
    fn ends(self, states: &[&str]) -> Self {
        assert_eq!(self.states(), states, "{self}");
        self
    }
}
