//! `--nccl-version`: NVIDIA's wheel of NCCL, which pip puts into the user's cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use collcheck_backend_nccl::{Driver, Setup, Unavailable};

/// In a folder that pip has installed the wheel into.
const LIBRARY: &str = "nvidia/nccl/lib/libnccl.so.2";
/// Older ones were built for CUDA 12 alone.
const FIRST_FOR_CUDA_13: Version = Version([2, 27, 7]);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Version([u16; 3]);

impl Version {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let numbers: Option<Vec<u16>> = text.split('.').map(|number| number.parse().ok()).collect();
        numbers
            .and_then(|numbers| numbers.try_into().ok())
            .map(Self)
            .ok_or("write three numbers, such as 2.32.7")
    }

    /// Its libnccl.so.2 for the GPUs here, or for the software device. It is downloaded only once.
    pub fn library(self, python: &Path, is_for_gpus: bool) -> Result<PathBuf, Unavailable> {
        // Nothing is downloaded that could not run.
        let is_cuda_12 = match is_for_gpus {
            true => Driver::find()?.cuda_version.starts_with("12."),
            false => Setup::software_is_possible().map(|()| false)?,
        };
        let package =
            if is_cuda_12 || self < FIRST_FOR_CUDA_13 { "nvidia-nccl-cu12" } else { "nvidia-nccl-cu13" };
        let cache = cache().ok_or_else(|| {
            Unavailable::new("there is no folder for a cache", "set HOME or XDG_CACHE_HOME")
        })?;
        let folder = cache.join(format!("{package}-{self}"));
        if !folder.join(LIBRARY).is_file() {
            install(python, &format!("{package}=={self}"), &cache, &folder)?;
        }
        Ok(folder.join(LIBRARY))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0[0], self.0[1], self.0[2])
    }
}

fn cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("collcheck"))
}

/// The folder appears only when it is whole. Of commands that want a wheel at once, one downloads it.
fn install(python: &Path, requirement: &str, cache: &Path, folder: &Path) -> Result<(), Unavailable> {
    let cannot_write = |cause: io::Error| {
        Unavailable::new(
            format!("cannot write in {}: {cause}", cache.display()),
            "set XDG_CACHE_HOME to another folder",
        )
    };
    let lock =
        fs::create_dir_all(cache).and_then(|()| File::create(cache.join("lock"))).map_err(cannot_write)?;
    lock.lock().map_err(cannot_write)?;
    if folder.join(LIBRARY).is_file() {
        return Ok(());
    }
    // Either may be left from a download that was stopped, or have been damaged.
    let partial = cache.join("partial");
    [&partial, folder].iter().for_each(|old| _ = fs::remove_dir_all(old));

    _ = writeln!(io::stderr(), "Downloading {requirement} with pip, into {}", crate::files::shown(folder));
    // A path with a folder in it counts from here, and a bare name is looked for on PATH.
    let program = if python.components().count() > 1 { std::path::absolute(python).ok() } else { None };
    let mut pip = Command::new(program.as_deref().unwrap_or(python));
    pip.args([
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--only-binary=:all:",
        "--no-user",
        "--disable-pip-version-check",
    ]);
    // Python looks for modules in its working directory first.
    pip.arg("--target")
        .arg(&partial)
        .arg(requirement)
        .current_dir(cache)
        .env("PIP_ROOT_USER_ACTION", "ignore");
    let status = pip.stdin(Stdio::null()).stdout(io::stderr()).status().map_err(|cause| {
        Unavailable::new(
            format!("cannot run {}: {cause}", python.display()),
            "install Python 3 with pip, or name it with --python",
        )
    })?;
    if !status.success() || !partial.join(LIBRARY).is_file() {
        _ = fs::remove_dir_all(&partial);
        let remedy = "see pip's message above; or name a libnccl.so.2 that you have with --nccl-library";
        return Err(Unavailable::new(format!("pip could not install {requirement}"), remedy));
    }
    fs::rename(&partial, folder).map_err(cannot_write)
}
