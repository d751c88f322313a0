//! The kinds of wait, and the counter behind each.

use super::Machine;
use crate::plan::{Dep, Plan, Wire};
use crate::{CommId, CommName, CommRank, Favour, OpId, PortId, StepId, WorldRank};

/// One thing that a step waits for, seen from its own rank.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Step(Dep),
    /// Without `concurrency`: the kernels that the rank queued before this one.
    EarlierKernels(u32),
    /// A kernel of the same launch that comes first in the communicator order.
    Sibling(StepId),
    /// All slots are taken, until so many of the rank's kernels have finished.
    Slot(u32),
    /// The rank's thread is busy with its other ranks, for so many visits.
    Thread(u32),
    /// All members at the `index`-th meeting of a port.
    Everyone {
        port: PortId,
        index: u32,
        op: Option<OpId>,
        because: Because,
    },
    Root(OpId, Because),
    /// The other end of a message.
    Peer(OpId, Because),
    /// Data that was on its way when its sender stopped.
    Lost(OpId),
    /// Without `async-host`: the hosts of all kernels that new links join to this one.
    Links {
        kernel: u32,
    },
    /// A kernel of the same launch whose communicator is not yet ordered against another.
    Undecided(StepId, CommId, CommId),
}

impl Need {
    /// Whether it is met by counterparts, and not by the order of the rank's own work.
    pub fn is_remote(self) -> bool {
        matches!(
            self,
            Self::Everyone { .. } | Self::Root(..) | Self::Peer(..) | Self::Lost(_) | Self::Links { .. }
        )
    }
}

/// Why another rank is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Because {
    /// By the very meaning of the call.
    Always,
    Withheld(Favour),
    OverBufferLimit,
    /// The link is full until the operation so many places back has been taken off it.
    FullLink(u32),
    /// An empty recv waits for its send on a network.
    Network,
    Relay,
    /// A replayed signal waits until the one before it has been taken.
    Unconsumed,
}

impl Because {
    /// By how many places the awaited counterpart comes before the operation's own.
    pub fn lag(self) -> u32 {
        match self {
            Self::FullLink(lag) => lag,
            Self::Unconsumed => 1,
            _ => 0,
        }
    }
}

impl Machine<'_> {
    #[inline(always)]
    pub(super) fn is_met(&self, plan: &Plan, rank: WorldRank, need: Need) -> bool {
        let (counter, value) = self.threshold(plan, rank, need);
        self.counters.value(counter) >= value
    }

    /// The counter that `need` is about, and the value that meets it.
    #[inline(always)]
    pub(super) fn threshold(&self, plan: &Plan, rank: WorldRank, need: Need) -> (usize, u32) {
        let (job, counters) = (self.job, &self.counters);
        let offers = |peer, port: Option<PortId>| {
            port.map_or(counters.never, |port| counters.ports + job.layout.port(peer, port))
        };
        let across = |port| match job.wire(rank, port) {
            Wire::Gate(gate) => counters.gates + gate as usize,
            Wire::Peer(peer, port) => offers(peer, port),
        };
        match need {
            Need::Step(dep) => (job.layout.lane(rank, dep.lane), dep.count),
            Need::EarlierKernels(kernel) => {
                (counters.kernels + rank.index(), plan.kernel(kernel).queued_before)
            }
            Need::Slot(count) => (counters.kernels + rank.index(), count),
            Need::Thread(count) => {
                (counters.shared_threads + job.program.shared_threads.shared_thread(rank).unwrap_or(0), count)
            }
            Need::Sibling(step) => (job.layout.lane(rank, plan.step(step).lane), plan.step(step).ordinal + 1),
            Need::Everyone { port, index, .. } => (across(port), index + 1),
            Need::Peer(op, because) => (across(plan.op(op).port), plan.op(op).index + 1 - because.lag()),
            Need::Root(op, _) => {
                let op = plan.op(op);
                let port = plan.port(op.port).0;
                let (comm, root) = self.member(rank, port.comm, op.root);
                (offers(root, job.port_on(comm, root, port)), op.index + 1)
            }
            Need::Links { kernel } => {
                let id =
                    job.clusters.of(rank, plan.kernel(kernel)).expect("a kernel with new links") as usize;
                (counters.clusters + id, job.clusters.sizes[id])
            }
            Need::Undecided(..) | Need::Lost(_) => (counters.never, 1),
        }
    }

    pub(super) fn member(&self, rank: WorldRank, name: CommName, member: CommRank) -> (CommId, WorldRank) {
        let comm = self.job.comm(rank, name);
        (comm, self.job.program.comms.members(comm)[member.index()])
    }
}
