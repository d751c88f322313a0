//! The notes that a recorded process writes as it goes, in format 1. This crate is internal to `collcheck`.
//!
//! A process has one file of JSON lines: a [`Header`], and then a [`Note`] on each line. Handles and addresses
//! are the program's own. Nothing here knows of ranks, which only all processes together can tell.

pub mod control;

use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;
/// Of a process's file.
pub const EXTENSION: &str = "notes";

#[derive(Serialize, Deserialize)]
pub struct Header {
    /// The format.
    pub notes: u32,
    #[serde(default)]
    pub host: String,
    #[serde(default)]
    pub process: u32,
    #[serde(default)]
    pub on_software_device: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    #[serde(default)]
    pub thread: u32,
    /// The function that the program called.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub call: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
    /// The thread's current device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device: u32,
    /// It was written before the call, and a [`What::Returned`] follows unless the call never returns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_open: bool,
    /// Since its last note, the thread may have heard from another process outside the calls that are noted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_waited: bool,
    pub what: What,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A stream is its handle. 0 and 1 are the device's default stream, and 2 is the thread's own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum What {
    /// A program or a library that stacks name. `syncs` is a function that it imports, by which processes can
    /// wait for one another unseen.
    Object {
        id: u32,
        path: String,
        size_bytes: u64,
        modified: i64,
        syncs: Option<String>,
    },
    /// Each frame's object, and its return address in that. The innermost is first.
    Stack {
        id: u32,
        frames: Vec<(u32, u64)>,
    },
    /// The version, as `ncclGetVersion` gives it.
    Nccl {
        version: u32,
    },
    Returned {
        status: u32,
    },
    /// A call of CUDA's or NCCL's whose effect is not noted.
    Unseen {},
    /// An allocation that was made to fail, since the job has reached its limit on memory.
    Refused {},
    /// The job hung while the thread waited for other members in this call, and the thread was let go.
    LetGo {},
    /// The process cannot go on, or has made as many calls as it may.
    Stop {
        cause: Cause,
        detail: String,
    },
    Exit {
        status: i32,
    },

    Spawn {
        thread: u32,
    },
    /// The thread has returned from its function.
    Ended {},
    Join {
        thread: u32,
    },
    /// `key` is the same in all processes that share it.
    Barrier {
        key: String,
        count: u32,
        time_ns: u64,
    },
    MpiRank {
        job: String,
        rank: u32,
    },
    /// A call that no member leaves before all have entered. They are ranks of `MPI_COMM_WORLD`.
    MpiBarrier {
        members: Vec<u32>,
    },
    /// Any other call of MPI's that can wait.
    MpiCall {},

    Alloc {
        start: u64,
        size_bytes: u64,
        is_pinned: bool,
        stream: Option<u64>,
    },
    Free {
        start: u64,
        stream: Option<u64>,
    },
    /// Without `is_async` it is on the default stream.
    Copy {
        to: u64,
        from: u64,
        size_bytes: u64,
        stream: u64,
        is_async: bool,
    },
    Fill {
        start: u64,
        size_bytes: u64,
        stream: u64,
    },
    Kernel {
        id: u64,
        name: String,
        stream: u64,
    },
    /// What a run of that kernel has touched. A list is missing if it is too long.
    Touched {
        id: u64,
        reads: Option<Vec<[u64; 2]>>,
        writes: Option<Vec<[u64; 2]>>,
    },

    /// With `is_blocking`, it and the default stream wait for one another.
    NewStream {
        stream: u64,
        is_blocking: bool,
    },
    NewEvent {
        event: u64,
    },
    Record {
        event: u64,
        stream: u64,
    },
    Wait {
        event: u64,
        stream: u64,
    },
    Sync(Target),
    SyncDevice {},
    /// The same answer again is left out, until the process makes another call.
    Query {
        target: Target,
        is_ready: bool,
        /// The thread has done nothing but ask for a second.
        #[serde(default, skip_serializing_if = "is_default")]
        is_lasting: bool,
    },

    BeginCapture {
        stream: u64,
        mixing: bool,
        ordering: bool,
    },
    EndCapture {
        stream: u64,
        graph: u64,
    },
    Instantiate {
        graph: u64,
        executable: u64,
    },
    Replay {
        executable: u64,
        stream: u64,
    },
    /// A graph or an executable.
    DestroyGraph {
        handle: u64,
    },

    /// The making of communicators. `seats` numbers those that it gives this process.
    Init {
        seats: Vec<Seat>,
        origin: Origin,
        blocking: Option<bool>,
    },
    /// NCCL has given out this handle for that seat.
    Handle {
        seat: u32,
        comm: u64,
    },
    /// An id for growing the communicator.
    GrowId {
        comm: u64,
        id: u64,
    },
    Leave {
        comm: u64,
        how: Leaving,
    },
    GroupStart {},
    GroupEnd {},
    Transfer(Transfer),
    Register {
        comm: u64,
        start: u64,
        size_bytes: u64,
    },
    /// The handle of the window that was registered there.
    Window {
        comm: u64,
        start: u64,
        window: u64,
    },
    Deregister {
        comm: u64,
        window: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Unsupported,
    Failed,
    Limit,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Stream(u64),
    Event(u64),
    Comm(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seat {
    pub id: u32,
    pub device: u32,
}

/// An `id` is a hash of an `ncclUniqueId`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Origin {
    Id {
        id: u64,
        size: i32,
        rank: i32,
    },
    /// `ncclCommInitAll`
    All {},
    Split {
        parent: u64,
        colour: i32,
        key: i32,
    },
    Shrink {
        parent: u64,
        without: Vec<i32>,
        is_aborting: bool,
    },
    /// Of an old member.
    Grow {
        parent: u64,
        size: i32,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leaving {
    Finalize,
    Destroy,
    Abort,
    Revoke,
}

/// `dtype` and `op` are NCCL's numbers. A `put`'s `output` is an offset in `window`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transfer {
    /// As in a schedule.
    pub verb: String,
    pub comm: u64,
    pub stream: u64,
    pub input: u64,
    pub output: u64,
    pub count: u64,
    pub dtype: u32,
    pub op: u32,
    /// The root or the peer.
    pub target: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub window: u64,
}

impl Note {
    /// One that is no call of the program's.
    pub fn new(what: What) -> Self {
        Self {
            thread: 0,
            call: String::new(),
            stack: None,
            device: 0,
            is_open: false,
            has_waited: false,
            what,
        }
    }
}
