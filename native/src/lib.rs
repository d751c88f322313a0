//! Records programs in C, C++ and Rust that call NCCL. This crate is internal to `collcheck`.
//!
//! A preloaded library (`preload/`) has each process write notes (`notes/`). [`run`] starts a command with it and
//! watches for a hang, [`Notes`] reads what was written, and [`lower`] turns that into a recorder's events.
//! Nothing here knows of verdicts, and nothing prints.

pub mod lower;
mod notes;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")),
    path = "run/elsewhere.rs"
)]
pub mod run;
mod sites;

use std::path::PathBuf;
use std::time::Duration;

pub use notes::Notes;

/// The software devices that a command is run on.
pub struct Settings {
    /// Of each node.
    pub devices: u32,
    pub nodes: u32,
    /// For a program that does not bring its own.
    pub nccl: Option<PathBuf>,
    pub timeout: Duration,
    pub most_calls: u64,
    /// Whether a first launch holds its thread until the peers have come to theirs, as in NCCL by default.
    pub holds_hosts: bool,
    /// Past this, allocations fail. Half as much again ends the recording.
    pub memory_bytes: u64,
    /// Once it is true, the command is ended.
    pub is_interrupted: fn() -> bool,
}

/// Why a recording ends. That decides what may be said of processes which have not exited.
#[derive(Clone)]
pub enum End {
    /// With how the command failed, if it did.
    Exited(Option<String>),
    /// Nothing moves on the device. The processes are given by their ids.
    Still {
        living: Vec<u32>,
        /// Those with a thread that may go on by itself. A process that has no notes may be one.
        busy: Vec<u32>,
        /// How long they were waited for, if the recording ends only because none of them has gone on.
        waited: Option<Duration>,
    },
    /// A process has noted why it cannot go on.
    Stopped,
    Timeout,
    Limit(String),
    /// The notes were found in a folder.
    Unknown,
}

impl End {
    /// Whether some process may have been on its way to further calls, and so may one that waits for it.
    fn may_be_early(&self) -> bool {
        match self {
            Self::Still { busy, .. } => !busy.is_empty(),
            other => matches!(other, Self::Unknown),
        }
    }
}
