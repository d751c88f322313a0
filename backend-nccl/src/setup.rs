//! What a supervisor needs in order to start workers.

use std::fmt;
use std::path::Path;
use std::process::Command;

use crate::{Driver, Library, Placement};

/// A usable NCCL and at least one GPU.
#[derive(Clone, Debug)]
pub struct Setup {
    pub library: Library,
    pub driver: Driver,
}

/// Why the backend cannot work here, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    pub reason: String,
    pub remedy: String,
}

impl Setup {
    /// Uses `library`, a file or its folder, if it is given, and otherwise searches.
    pub fn find(library: Option<&Path>) -> Result<Self, Unavailable> {
        // A wrong flag comes first, but nobody should install NCCL only to learn that it needs a GPU.
        let named = library.map(|path| Library::find(Some(path))).transpose()?;
        let driver = Driver::find()?;
        let library = named.map_or_else(|| Library::find(None), Ok)?;
        Ok(Self { library, driver })
    }

    /// Whether this many ranks on this node have to share GPUs.
    fn shares_gpus(&self, local_size: u32) -> bool {
        local_size as usize > self.driver.gpus.len()
    }

    /// The command that starts one worker. `exe` is the `collcheck` binary.
    pub fn worker_command(&self, exe: &Path, place: Placement) -> Command {
        let device = place.local_rank as usize % self.driver.gpus.len().max(1);
        let mut command = Command::new(exe);
        command.arg("nccl-worker").arg("--library").arg(&self.library.path);
        command.arg("--device").arg(device.to_string());
        place.apply(&mut command, self.shares_gpus(place.local_size));
        command
    }
}

impl Unavailable {
    pub(crate) fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.reason, self.remedy)
    }
}

impl std::error::Error for Unavailable {}
