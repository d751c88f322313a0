//! What the command and the processes on the software device tell one another. None of it is kept.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// These lie beside the library, as the notes do. Without a job, calls go to the machine's own driver.
pub const LIBRARY: &str = "libcollcheck.so";
pub const JOB: &str = "job.json";
pub const SOCKET: &str = "socket";

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// Of each node.
    pub devices: u32,
    pub nodes: u32,
    /// Of each device.
    pub most_calls: u64,
}

/// A process connects anew for each, and both sides write lines of JSON.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// For the unpacked PTX of this NCCL. The answer is a `Result<PathBuf, String>`.
    Image(PathBuf),
    /// Whether the job may allocate more memory.
    Room,
    /// From now on the command sends [`Probe`]s to the process of this id, and gets an [`Answer`] to each.
    Watch(u32),
    /// The answer is `true` once all that is awaited has been reached, and `false` if the job hangs before that.
    Meet(Meeting),
}

/// Each text names a step of one member of a communicator.
#[derive(Default, Serialize, Deserialize)]
pub struct Meeting {
    pub reached: Vec<String>,
    pub awaited: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    Look,
    /// The first stir since anything moved. Loops and timers are looked at anew.
    Begin,
    Stir,
    Hurry,
    /// Threads that wait for a teardown or for connections go on without them.
    LetGo,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub moves: u64,
    /// Of the device, of NCCL's threads, and of the program's that are in a call of theirs.
    pub is_still: bool,
    /// Whether a thread of the program's is in such a call, or polls.
    pub is_held: bool,
    /// Whether one waits without sleeping: it polls, or is in one of MPI's barriers.
    pub spins: bool,
    /// Whether one polls in a loop that is not known to be endless, is in a call of MPI's that is no barrier, or has a timer.
    pub may_give_up: bool,
    /// Whether [`Probe::LetGo`] would let one go on.
    pub can_let_go: bool,
    /// Whether one needs a communicator that is still being connected beforehand.
    pub is_connecting: bool,
    /// The ids of the program's other threads, each with whether it has ever called CUDA or NCCL.
    pub outside: Vec<(u32, bool)>,
    pub has_stopped: bool,
}
