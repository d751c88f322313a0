//! In place of `mod.rs` on systems other than Linux, where there is no software device.
//! [`Setup::software_is_possible`](crate::Setup::software_is_possible) tells the user so.

use std::path::{Path, PathBuf};

use crate::protocol::{Probe, Reply};

use crate::channel::Channel;
use crate::{Driver, Result, SoftwareHost, Unavailable};

pub(crate) const REMEDY: &str = "use Linux";
const REASON: &str = "NCCL and the software device need Linux";

pub enum Image {}

pub(crate) struct Timer;

impl Image {
    pub(crate) fn of_library(_: &Path) -> Result<Self> {
        Err(REASON.to_owned())
    }

    pub(crate) fn path(&self) -> PathBuf {
        match *self {}
    }
}

impl Timer {
    pub(crate) fn start() -> Self {
        Self
    }
}

pub(crate) fn attach(_: &Path, _: &SoftwareHost, _: &Channel) -> Result<Driver, Unavailable> {
    Err(Unavailable::new(REASON, REMEDY))
}

pub(crate) fn keep_shared_memory_nameless(_: &Path) -> Result<()> {
    Err(REASON.to_owned())
}

pub(crate) fn hold(_: u64, _: impl Fn()) -> bool {
    false
}

pub(crate) fn pause() {
    unreachable!("{REASON}")
}

pub(crate) fn answer(_: u64, _: Probe) -> Reply {
    Reply::Unavailable { reason: REASON.to_owned(), remedy: REMEDY.to_owned() }
}
