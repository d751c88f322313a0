//! What is recorded, and the words for it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// In Python, on PyTorch. It runs once for each rank.
    Script,
    /// Any other command. It runs once.
    Program,
}

/// Where a command's name leads on `PATH`.
fn on_path(name: &Path) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| name.components().count() == 1)?;
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}

impl Subject {
    /// By the command's first word. Whatever is no program is left to Python, which says what is wrong with it.
    pub fn of(first: &Path) -> Self {
        let name = first.file_name().unwrap_or_default().to_string_lossy();
        let is_python =
            name.ends_with(".py") || name.starts_with("python") && !first.exists() || name == "torchrun";
        let file = Some(first.to_owned()).filter(|path| path.is_file()).or_else(|| on_path(first));
        let mut start = Vec::new();
        let Some(file) = file.filter(|_| !is_python) else { return Self::Script };
        let is_read = File::open(&file).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok();
        let line = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next().unwrap_or_default());
        let may_run = file.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
        let is_launcher = !first.is_file();
        let is_other_script = line.starts_with("#!") && !line.contains("python") && !line.contains("uv run");
        let is_program =
            start.starts_with(b"\x7fELF") || is_other_script || (may_run && (is_launcher || !is_read));
        if is_program { Self::Program } else { Self::Script }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Script => "script",
            Self::Program => "program",
        }
    }

    /// The one whose version a recording gives.
    pub fn library(self) -> &'static str {
        match self {
            Self::Script => "PyTorch",
            Self::Program => "NCCL",
        }
    }

    pub fn covers(self) -> String {
        format!("the one path that the {} took with these inputs and this many ranks", self.noun())
    }

    /// What a run on CPUs cannot see.
    pub fn unseen(self) -> [&'static str; 3] {
        match self {
            Self::Script => [
                "custom CUDA kernels, and NCCL calls made without torch.distributed",
                "what orders threads other than Python's own queues, futures and events",
                "branches on the GPU's own arithmetic or random numbers, or on timing",
            ],
            Self::Program => [
                "what orders threads or processes other than starts, joins, and the barriers of pthreads and MPI",
                "what the host itself or MPI reads and writes, and races between two devices",
                "branches on timing",
            ],
        }
    }
}
