//! A rank's calls as steps that wait for one another, and the wiring between ranks.
//!
//! Each rank has *lanes*: each host thread, each thread's work on each stream, each communicator,
//! and the background thread of each non-blocking communicator.
//! A lane takes its steps in order, so progress is one number a
//! lane. Kernels stand in their communicator's lane, because NCCL runs a communicator's launches
//! in order whatever their streams (`ncclLaunchPrepare`). Ranks meet at *ports*.

mod batches;
pub mod clocks;
mod fold;
mod job;
mod layout;
mod links;
mod lower;
mod lower_crowding;
mod lower_graph;
mod lower_launch;
mod lower_leave;
mod lower_manage;
mod lower_threads;
mod messages;
mod shapes;
pub(crate) mod sharing;
mod size;
mod sketch;
mod slots;
mod stops;

use std::ops::Range;

use smallvec::SmallVec;

pub use batches::RANKS_PER_HOST;
pub(crate) use fold::Folded;
pub use job::{Job, Wire};
pub use lower_crowding::QUEUE_DEPTH;
pub use sharing::{Item, Rivals};
pub use size::{rough_size_bytes, size_bytes};
pub use slots::Slots;

use crate::program::Threads;
use crate::{
    CallPos, CommName, CommRank, Favours, IndexMap, LaneId, NameId, OpId, PortId, StepId, Verb, WorldRank,
};

/// Shared by all ranks whose calls differ in no more than buffers, places in the text, the counts of
/// collectives that wait for every member, and being the root of a `broadcast` or a `reduce`.
#[derive(Debug)]
pub struct Plan {
    /// One of those ranks.
    pub example: WorldRank,
    pub threads: Threads,
    pub lanes: Vec<Lane>,
    pub steps: Vec<Step>,
    pub launches: Vec<Launch>,
    pub kernels: Vec<Kernel>,
    /// Kernel by kernel, and within one, stage by stage.
    pub ops: Vec<Op>,
    pub ports: IndexMap<Port, Offers>,
    /// One for each capture.
    pub graphs: Vec<Graph>,
    /// `None` if the text alone says what each call waits for.
    pub(crate) sharing: Option<Box<sharing::Sharing>>,
    pub(crate) stops: stops::Stops,
    /// The favours without which a tight device makes some step wait for more.
    pub crowded_without: Favours,
    deps: Vec<Dep>,
    kernel_streams: Vec<NameId>,
    /// The kernels that have a message on a new link.
    pub(crate) linking: Vec<u32>,
}

#[derive(Debug)]
pub struct Graph {
    /// Its `begin_capture`.
    pub begin: CallPos,
    /// Its `destroy_graph`, or else the end of the process if a teardown waits for that.
    pub destroyed: Option<StepId>,
}

#[derive(Debug)]
pub struct Lane {
    pub role: Role,
    pub steps: SmallVec<[StepId; 8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Host,
    /// A spawned thread, and those that follow it in its strand.
    Thread,
    Background(CommName),
    Stream(NameId),
    Comm(CommName),
    /// The end of the process, where another rank's `abort` or a graph waits for that.
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// For a launch or a kernel, its first call.
    pub call: CallPos,
    pub lane: LaneId,
    /// How many steps of its lane come before it.
    pub ordinal: u32,
    pub kind: StepKind,
    first_dep: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// It waits for its own rank alone: stream work, a record, a wait, a sync or a poll.
    Local,
    Launch(u32),
    Kernel(u32),
    /// The `index`-th barrier, init, registration or destroy at a port.
    Meet {
        port: PortId,
        index: u32,
    },
    /// The moment at which a call that is no launch takes effect, where other threads can tell.
    Issue,
    /// The host waits for room in the device's queue, after a call.
    Room,
    /// An abort raises its flags.
    Stop(u32),
    /// The rank closes its connections on a communicator.
    Leave(PortId),
    /// An abort waits for the other members to do so.
    Linger(PortId),
    /// A teardown waits for one of `Plan::graphs`, which the text destroys only later.
    AwaitGraph(u32),
    Crash,
    /// The process waits for all its work, and ends.
    Exit,
    /// A shared thread comes to this rank, after so many visits to its ranks.
    Resume(u32),
    /// It leaves this rank again.
    Yield,
}

/// A wait for the first `count` steps of another lane of the same rank.
#[derive(Clone, Copy, Debug)]
pub struct Dep {
    pub lane: LaneId,
    pub count: u32,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Why {
    /// The host must first issue the step.
    Issued,
    StreamOrder,
    Event,
    /// A sync, a poll, or a `destroy` waiting for its own kernels.
    HostWait,
    /// Without `async-host`, `destroy` and `abort` wait for all that is queued on the device.
    Teardown,
    Join,
    /// Without `concurrency`, a kernel that another thread, or the background, launched first.
    LaunchOrder,
    /// On a tight device without `concurrency`, a `compute` or a `copy` waits for earlier kernels.
    Crowded,
    /// On a tight device without `async-host`, the host waits for kernels that it launched long before.
    FullQueue,
    /// A teardown waits for a graph to be destroyed.
    LiveGraph,
    /// Without `async-host`, a shared thread's `replay` waits for the graph to end.
    GraphLaunch,
}

impl Why {
    /// Whether the wait is there whichever favours are granted.
    pub fn is_certain(self) -> bool {
        !matches!(
            self,
            Self::Teardown | Self::LaunchOrder | Self::Crowded | Self::FullQueue | Self::GraphLaunch
        )
    }
}

#[derive(Debug)]
pub struct Launch {
    pub step: StepId,
    /// In order of first use.
    pub kernels: Range<u32>,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// It connects, and queues nothing. Its kernels have no steps but the launch's own.
    Captured,
    /// It queues what went into one of `Plan::graphs`, at the `replay` at this position, and does not connect.
    Replayed(u32, CallPos),
}

#[derive(Debug)]
pub struct Kernel {
    pub step: StepId,
    pub launch: u32,
    pub comm: CommName,
    pub ops: Range<u32>,
    /// A launch's one-sided calls on a communicator are a kernel of their own, ahead of the other.
    pub is_one_sided: bool,
    /// Its collectives are the first of its `ops`.
    pub collectives: u32,
    /// How many of the kernels before it have a step.
    pub(crate) queued_before: u32,
    /// Where it meets the other members before the launch, if it has a collective.
    pub(crate) connect: Option<PortId>,
    /// Whether it is a whole `all_to_all_v` on links that exist, which holds no host.
    pub(crate) is_connected: bool,
    /// Its place in `Plan::linking`.
    pub(crate) linking: Option<u32>,
    streams: Range<u32>,
}

/// One collective, message or signal.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub call: CallPos,
    /// Which of the call's parts.
    pub part: u32,
    pub kernel: u32,
    pub port: PortId,
    /// Its position at the port, by which it is matched.
    pub index: u32,
    /// 0 for a collective; `k` for a kernel's `k`-th send to or recv from one peer. In a job on hosts,
    /// each batch of those is a stage.
    pub stage: u32,
    /// The `all_to_all`, `gather` and `scatter` calls before it on its communicator.
    pub queue_sharers_ahead: u32,
    pub verb: Verb,
    /// [`Job::is_relayed`] on a member that is not the root.
    pub(super) is_relayed: bool,
    pub root: CommRank,
    /// For a collective that waits for every member, that of `Plan::example`.
    pub size_bytes: u64,
    /// In a replay, the `index` of the captured operation, at the port for those.
    pub captured_as: Option<u32>,
}

/// A sequence of one rank's calls that are matched, by position, with other ranks'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub comm: CommName,
    pub kind: PortKind,
    /// Calls are matched with one another when they are captured, and again with all others in each replay.
    pub is_captured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PortKind {
    Collective,
    /// The host's side of the collectives. It has no offers of its own: they are `Collective`'s.
    Connect,
    /// With the peer's communicator rank less our own.
    Send(i32),
    Recv(i32),
    /// The same for signals, and whether they are replayed: those have flags of their own (`ncclRmaCePutLaunchPersist`).
    Signal(i32, bool),
    WaitSignal(i32, bool),
    /// A rank's first one-sided call registers a window of NCCL's own (`ncclRmaCeInit`).
    FirstOneSided,
    Register,
    Barrier,
    Init,
    Destroy,
    /// Only the members that have made the communicator have this port, and are waited for.
    Leave,
}

/// What a rank brings to a port, in order.
#[derive(Debug, Default)]
pub struct Offers {
    pub ops: SmallVec<[OpId; 4]>,
    /// For the meetings of hosts, which have no ops.
    pub steps: SmallVec<[StepId; 4]>,
    /// The first message on the link, captured or not, if that must connect. Ports of captured calls have none.
    pub new_link: Option<OpId>,
}

impl StepKind {
    /// Whether it only marks a moment of a call that has other steps.
    pub fn is_bookkeeping(self) -> bool {
        matches!(
            self,
            Self::Issue
                | Self::Room
                | Self::Stop(_)
                | Self::Leave(_)
                | Self::Linger(_)
                | Self::AwaitGraph(_)
                | Self::Resume(_)
                | Self::Yield
        )
    }
}

impl Role {
    /// Whether it is one of the program's own threads.
    pub fn is_thread(self) -> bool {
        matches!(self, Self::Host | Self::Thread)
    }

    /// Whether calls are made there, and not carried out.
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host | Self::Thread | Self::Background(_))
    }
}

/// Past this, work that grows with the square of a rank's lanes is avoided.
pub(crate) const MANY_LANES: usize = 64;

/// The main thread's lane.
pub const HOST: LaneId = LaneId(0);

impl Plan {
    /// Whether the text alone says what each call waits for.
    pub fn is_in_text_order(&self) -> bool {
        self.sharing.is_none()
    }

    pub fn step(&self, step: StepId) -> &Step {
        &self.steps[step.index()]
    }

    pub fn op(&self, op: OpId) -> &Op {
        &self.ops[op.index()]
    }

    pub fn kernel(&self, kernel: u32) -> &Kernel {
        &self.kernels[kernel as usize]
    }

    pub fn kernel_at(&self, step: StepId) -> Option<u32> {
        match self.step(step).kind {
            StepKind::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }

    pub fn launch(&self, launch: u32) -> &Launch {
        &self.launches[launch as usize]
    }

    pub fn role(&self, step: StepId) -> Role {
        self.lanes[self.step(step).lane.index()].role
    }

    /// Whether it is a communicator's lane.
    fn holds_kernels(&self, lane: LaneId) -> bool {
        matches!(self.lanes[lane.index()].role, Role::Comm(_))
    }

    pub fn port(&self, port: PortId) -> (Port, &Offers) {
        let (port, offers) = self.ports.get_index(port.index()).expect("a port of this plan");
        (*port, offers)
    }

    pub fn port_id(&self, port: Port) -> Option<PortId> {
        self.ports.get_index_of(&port).map(PortId::new)
    }

    pub fn deps(&self, step: StepId) -> &[Dep] {
        let end = self.steps.get(step.index() + 1).map_or(self.deps.len(), |next| next.first_dep as usize);
        &self.deps[self.step(step).first_dep as usize..end]
    }

    /// A wait for `step`.
    pub fn until(&self, step: StepId, why: Why) -> Dep {
        Dep { lane: self.step(step).lane, count: self.step(step).ordinal + 1, why }
    }

    /// The last step that `dep` waits for.
    pub fn awaited(&self, dep: Dep) -> StepId {
        self.lanes[dep.lane.index()].steps[dep.count as usize - 1]
    }

    pub fn streams(&self, kernel: &Kernel) -> &[NameId] {
        &self.kernel_streams[kernel.streams.start as usize..kernel.streams.end as usize]
    }

    pub fn share_stream(&self, a: &Kernel, b: &Kernel) -> bool {
        self.streams(a).iter().any(|stream| self.streams(b).contains(stream))
    }

    /// The launch that queues `op`.
    pub fn launch_of(&self, op: OpId) -> &Launch {
        self.launch(self.kernel(self.op(op).kernel).launch)
    }

    pub fn first_new_link(&self, kernel: u32) -> Option<OpId> {
        let link = |op| &self.ports[&Port { is_captured: false, ..self.port(self.op(op).port).0 }];
        self.kernel(kernel).messages().map(OpId).find(|&op| link(op).new_link == Some(op))
    }

    /// The launches before `end` that queue kernels, the latest first.
    pub fn queued_before(&self, end: usize) -> impl Iterator<Item = &Launch> {
        self.launches[..end].iter().rev().filter(|launch| launch.mode != Mode::Captured)
    }

    /// The operations that are posted together with `op`. One-sided ones always go one by one (`scheduleRmaTasksToPlan`).
    pub fn posted_with(&self, op: OpId, in_stages: bool) -> Range<u32> {
        let kernel = self.kernel(self.op(op).kernel);
        let all = kernel.ops.clone();
        if kernel.is_one_sided {
            return op.0..op.0 + 1;
        }
        if !in_stages {
            return all;
        }
        let (ops, own) = (&self.ops[all.start as usize..all.end as usize], self.op(op).stage);
        let below = |stage| all.start + ops.partition_point(|op| op.stage < stage) as u32;
        below(own)..below(own + 1)
    }

    /// The step that makes the `index`-th offer at `port`, with its op if it has one.
    pub fn offer(&self, port: Port, index: u32) -> Option<(StepId, Option<OpId>)> {
        let connects = port.kind == PortKind::Connect;
        let offers =
            self.ports.get(&if connects { Port { kind: PortKind::Collective, ..port } } else { port })?;
        let Some(&op) = offers.ops.get(index as usize) else {
            return Some((*offers.steps.get(index as usize)?, None));
        };
        Some((
            if connects { self.launch_of(op).step } else { self.kernel(self.op(op).kernel).step },
            Some(op),
        ))
    }
}

impl Kernel {
    pub fn messages(&self) -> Range<u32> {
        if self.is_one_sided { 0..0 } else { self.ops.start + self.collectives..self.ops.end }
    }
}

impl Offers {
    pub fn count(&self) -> usize {
        self.ops.len() + self.steps.len()
    }
}

impl PortKind {
    /// Whether hosts that come to such a meeting wait for one another even with `async-host`.
    pub fn always_meets(self) -> bool {
        !matches!(self, Self::Destroy | Self::FirstOneSided)
    }
}

impl Port {
    pub fn new(comm: CommName, kind: PortKind) -> Self {
        Self { comm, kind, is_captured: false }
    }

    /// The port at which the other ranks make the matching calls.
    #[must_use]
    pub fn opposite(self) -> Self {
        let kind = match self.kind {
            PortKind::Send(offset) => PortKind::Recv(-offset),
            PortKind::Recv(offset) => PortKind::Send(-offset),
            PortKind::Signal(offset, is_replayed) => PortKind::WaitSignal(-offset, is_replayed),
            PortKind::WaitSignal(offset, is_replayed) => PortKind::Signal(-offset, is_replayed),
            same => same,
        };
        Self { kind, ..self }
    }

    pub fn peer_offset(self) -> Option<i32> {
        match self.kind {
            PortKind::Send(offset)
            | PortKind::Recv(offset)
            | PortKind::Signal(offset, _)
            | PortKind::WaitSignal(offset, _) => Some(offset),
            _ => None,
        }
    }

    /// Whether it has sends or recvs that are not captured.
    pub fn queues_messages(self) -> bool {
        matches!(self.kind, PortKind::Send(_) | PortKind::Recv(_)) && !self.is_captured
    }
}
