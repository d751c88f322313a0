//! Finding `libnccl.so.2`. An active Python environment comes before the system, because its NCCL
//! is the one that the user's jobs load.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::nccl::Nccl;
use crate::{Unavailable, Version, output_within};

const FILE: &str = "libnccl.so.2";
/// Where NVIDIA's wheels put it, under `site-packages`.
const WHEEL_FOLDER: &str = "nvidia/nccl/lib";
/// For `python3` to list its packages' folders. The search then goes on without them.
const PYTHON_PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const REMEDY: &str = "add `--nccl-version 2.32.7` to download NCCL, install it (`pip install \
    nvidia-nccl-cu13`, or `-cu12` for a CUDA 12 driver), or name libnccl.so.2 with --nccl-library";

/// An NCCL that loads and has every function that a worker needs.
#[derive(Clone, Debug)]
pub struct Library {
    pub path: PathBuf,
    pub origin: Origin,
    pub version: Version,
    /// Whether it has `all_to_all`, `gather` and `scatter`. If not, workers use sends and recvs.
    pub has_all_to_all: bool,
    pub is_double: bool,
}

/// The places to look, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Flag,
    LibraryPath,
    VirtualEnv,
    Conda,
    Python,
    System,
}

impl Origin {
    const SEARCHED: [Self; 5] =
        [Self::LibraryPath, Self::VirtualEnv, Self::Conda, Self::Python, Self::System];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flag => "--nccl-library",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::VirtualEnv => "VIRTUAL_ENV",
            Self::Conda => "CONDA_PREFIX",
            Self::Python => "python3's packages",
            Self::System => "the system's libraries",
        }
    }

    fn folders(self) -> Vec<PathBuf> {
        let variable = || env::var_os(self.name()).filter(|value| !value.is_empty());
        match self {
            Self::LibraryPath => variable().iter().flat_map(env::split_paths).collect(),
            Self::VirtualEnv | Self::Conda => {
                variable().iter().flat_map(|prefix| prefix_folders(Path::new(prefix))).collect()
            }
            Self::Python => python_folders(),
            Self::Flag | Self::System => Vec::new(),
        }
    }

    fn candidates(self) -> Vec<PathBuf> {
        if self == Self::System {
            // A bare name leaves the search to the dynamic loader.
            return vec![FILE.into()];
        }
        let folders = self.folders().into_iter().filter(|folder| !folder.as_os_str().is_empty());
        folders.map(|folder| folder.join(FILE)).filter(|path| path.is_file()).collect()
    }
}

impl Library {
    /// Uses `named`, a file or its folder, if it is given, and otherwise the first usable one.
    pub fn find(named: Option<&Path>) -> Result<Self, Unavailable> {
        if let Some(named) = named {
            // The dot keeps the loader from searching for a bare name.
            let named = Path::new(".").join(named);
            let path = if named.is_dir() { named.join(FILE) } else { named };
            return Self::load(&path, Origin::Flag).map_err(|reason| Unavailable::new(reason, REMEDY));
        }
        let mut refusals = Vec::new();
        for origin in Origin::SEARCHED {
            for path in origin.candidates() {
                match Self::load(&path, origin) {
                    Ok(library) => return Ok(library),
                    Err(reason) if reason.contains(&format!(" {FILE}: cannot open")) => {}
                    Err(reason) => refusals.push(reason),
                }
            }
        }
        if refusals.is_empty() {
            refusals.push(format!("{FILE} is in none of {}", Origin::SEARCHED.map(Origin::name).join(", ")));
        }
        Err(Unavailable::new(refusals.join("; "), REMEDY))
    }

    fn load(path: &Path, origin: Origin) -> Result<Self, String> {
        let nccl = Nccl::load(path)?;
        let path = if origin == Origin::System { nccl.path() } else { None }.unwrap_or(path.to_owned());
        Ok(Self {
            path: if path == Path::new(FILE) { path } else { std::path::absolute(&path).unwrap_or(path) },
            origin,
            version: nccl.version,
            has_all_to_all: nccl.has_all_to_all(),
            is_double: nccl.is_double,
        })
    }
}

/// Where pip and conda would put NCCL in an environment.
fn prefix_folders(prefix: &Path) -> Vec<PathBuf> {
    let lib = prefix.join("lib");
    let entries = lib.read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_bytes().starts_with(b"python"));
    let mut folders: Vec<_> =
        pythons.map(|entry| entry.path().join("site-packages").join(WHEEL_FOLDER)).collect();
    folders.sort();
    folders.push(lib);
    folders
}

/// The same for the `python3` on `PATH`, whose environment need not have been activated.
fn python_folders() -> Vec<PathBuf> {
    let script = "import sys; print(sys.prefix, *filter(None, sys.path), sep='\\n')";
    let Ok(output) = output_within(Command::new("python3").args(["-c", script]), PYTHON_PATIENCE) else {
        return Vec::new();
    };
    let lines = output.stdout.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    let mut paths = lines.map(|line| Path::new(OsStr::from_bytes(line)));
    let lib = paths.next().map(|prefix| prefix.join("lib"));
    paths.map(|packages| packages.join(WHEEL_FOLDER)).chain(lib).collect()
}
