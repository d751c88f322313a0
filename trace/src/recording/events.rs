//! The events that a recorder writes, in format 1. `docs/internals/events.md` describes them for other recorders.

use collcheck_sim::program::Condition;
use collcheck_sim::{DType, ReduceOp, Verb};
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

/// The first line of a rank's file.
#[derive(Deserialize)]
pub(super) struct Header {
    pub format: u32,
    #[serde(default)]
    pub rank: usize,
    #[serde(default)]
    pub ranks: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Event {
    /// It comes before the communicator's first use on this rank.
    Comm {
        id: String,
        desc: Option<String>,
        parent: Option<String>,
        grown_from: Option<String>,
        shrunk_from: Option<String>,
        #[serde(default)]
        aborting: bool,
        #[serde(default)]
        nonblocking: bool,
        members: Vec<usize>,
    },
    /// It comes before the first stack that has it.
    Frame(FrameEvent),
    /// It comes before the first `at` that names it. Its frames are listed outermost first.
    Stack {
        id: u32,
        frames: Vec<u32>,
        at: Option<String>,
    },
    /// What to call a stream, and where it was made.
    Stream {
        id: String,
        name: Option<String>,
        at: Option<At>,
    },
    /// What to call an allocation.
    Block {
        id: u64,
        name: String,
        /// With this it is a buffer even if no launch uses it.
        dtype: Option<DType>,
    },
    /// One call, or one group of them.
    Launch {
        at: Option<At>,
        stream: Option<String>,
        calls: Vec<Call>,
    },
    /// Other work on a stream.
    Access {
        at: Option<At>,
        stream: Option<String>,
        reads: Vec<Region>,
        writes: Vec<Region>,
        #[serde(default)]
        on_host: bool,
    },
    /// An `alloc`, a `free` or a `record_stream`.
    Lifetime {
        at: Option<At>,
        verb: Verb,
        block: u64,
        stream: Option<String>,
    },
    /// A step in a CUDA graph's life.
    Graph {
        at: Option<At>,
        verb: Verb,
        graph: String,
        stream: Option<String>,
        mixing: Option<bool>,
        ordering: Option<bool>,
    },
    /// A `register` or a `deregister`, of a block of this size.
    Window {
        at: Option<At>,
        verb: Verb,
        comm: String,
        block: u64,
        size_bytes: u64,
    },
    /// The events up to the next `SpawnEnd` are another thread's. They do not nest.
    Spawn {
        thread: String,
    },
    SpawnEnd {},
    Join {
        thread: String,
    },
    /// The process ends, which aborts these communicators.
    Exit {
        at: Option<At>,
        comms: Vec<String>,
    },
    /// One group that aborts these communicators.
    Abort {
        at: Option<At>,
        comms: Vec<String>,
    },
    /// A call that moves no data, such as `wait`, `sync` or `init`.
    Control {
        at: Option<At>,
        verb: Verb,
        stream: Option<String>,
        event: Option<String>,
        comm: Option<String>,
        gpu: Option<u32>,
    },
    Note {
        text: String,
        #[serde(default)]
        is_gap: bool,
    },
    End(Ending),
}

/// Where in the program an event happened.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "`at` must be text, or an object with `stack` and perhaps `step` and `module`")]
pub(super) enum At {
    Text(String),
    Stack { stack: u32, step: Option<u32>, module: Option<String> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FrameEvent {
    pub id: u32,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub code: Option<String>,
    #[serde(default)]
    pub is_library: bool,
    #[serde(default)]
    pub is_wrapper: bool,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Call {
    /// These two are the launch's by default.
    pub at: Option<At>,
    pub stream: Option<String>,
    pub verb: Verb,
    pub comm: String,
    /// A signal has none.
    pub dtype: Option<DType>,
    /// One count, or for the `_v` forms one for each member.
    #[serde(default)]
    pub counts: Vec<u64>,
    #[serde(default)]
    pub recv_counts: Vec<u64>,
    pub op: Option<ReduceOp>,
    /// The root or the peer, within the communicator.
    pub target: Option<i64>,
    pub input: Option<Region>,
    pub output: Option<Region>,
    /// Memory that is copied to or from the call's own, and is held until it ends.
    #[serde(default)]
    pub reads: Vec<Region>,
    #[serde(default)]
    pub writes: Vec<Region>,
    pub tag: Option<String>,
}

/// Bytes of one allocation, written as `[block, start, end]`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Region {
    pub block: u64,
    pub start: u64,
    pub end: u64,
}

/// How a rank's recording ended.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    pub state: State,
    pub at: Option<String>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Finished,
    /// It waits for what no rank will send.
    Stuck,
    /// It raised, exited with an error, or was killed.
    Failed,
    Unsupported,
    Limit,
    Timeout,
    /// The outcome was certain without the rest of it.
    Stopped,
}

impl State {
    /// Whether the rank would have gone on to more calls.
    pub(super) fn is_cut_short(self) -> bool {
        !matches!(self, Self::Finished | Self::Stuck)
    }
}
