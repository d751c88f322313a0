//! Numbers all launches, kernels and operations, and finds counterparts by
//! position (docs/reference/model.md, "Matching"). The schedule must be free of misuse.

use crate::small::{Name, Rank, Small, Stream};
use crate::transfer::{Kind, Transfer};

use super::steps::{Act, Sort, Step};

/// All three lists go rank by rank, in program order.
#[derive(Default)]
pub struct Matching {
    pub launches: Vec<Launch>,
    pub kernels: Vec<Kernel>,
    pub ops: Vec<Op>,
}

pub struct Launch {
    pub rank: Rank,
    /// An index into the rank's steps.
    pub step: usize,
    pub sort: Sort,
    /// In order of first use.
    pub kernels: Vec<usize>,
}

pub struct Kernel {
    pub launch: usize,
    pub comm: Communicator,
    pub ops: Vec<usize>,
    pub streams: Vec<Stream>,
    pub is_one_sided: bool,
}

#[derive(Clone, PartialEq)]
pub struct Communicator {
    pub name: Name,
    pub members: Vec<Rank>,
}

pub struct Op {
    pub rank: Rank,
    pub kernel: usize,
    pub call: Transfer,
    /// For a collective, one entry for each member, its own rank included. For
    /// a send or recv, one for the peer. For a `wait_signal`, its signals; for a put or a signal, its wait.
    pub counterparts: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Collectives,
    SendsTo(Rank),
    RecvsFrom(Rank),
    SignalsTo { peer: Rank, replayed: bool },
    WaitsFor { peer: Rank, replayed: bool },
}

impl Matching {
    pub fn new(small: &Small, steps: &[Vec<Step>]) -> Self {
        let mut matching = Self::default();
        for (rank, steps) in steps.iter().enumerate() {
            for (index, step) in steps.iter().enumerate() {
                if let Act::Launch(kernels) = &step.act {
                    let first = matching.kernels.len();
                    for calls in kernels {
                        matching.add_kernel(small, rank, calls, true);
                        matching.add_kernel(small, rank, calls, false);
                    }
                    let kernels = (first..matching.kernels.len()).collect();
                    matching.launches.push(Launch { rank, step: index, sort: step.sort, kernels });
                }
            }
        }
        for op in 0..matching.ops.len() {
            matching.ops[op].counterparts = matching.counterparts(op);
        }
        matching
    }

    fn add_kernel(&mut self, small: &Small, rank: Rank, calls: &[Transfer], is_one_sided: bool) {
        let (kernel, first) = (self.kernels.len(), self.ops.len());
        self.ops.extend(
            calls.iter().filter(|call| call.kind.is_one_sided() == is_one_sided).map(|call| Op {
                rank,
                kernel,
                call: call.clone(),
                counterparts: Vec::new(),
            }),
        );
        if self.ops.len() == first {
            return;
        }
        let name = calls[0].comm;
        let members = small.members(name, rank).expect("a member");
        self.kernels.push(Kernel {
            launch: self.launches.len(),
            comm: Communicator { name, members },
            ops: (first..self.ops.len()).collect(),
            streams: calls.iter().map(|call| call.stream).collect(),
            is_one_sided,
        });
    }

    pub fn launch(&self, op: usize) -> &Launch {
        &self.launches[self.kernels[self.ops[op].kernel].launch]
    }

    pub fn is_captured(&self, op: usize) -> bool {
        self.launch(op).sort == Sort::Captured
    }

    /// The captured operation that this one replays.
    pub fn source(&self, op: usize) -> Option<usize> {
        let launch = self.launch(op);
        let Sort::Replayed { source, .. } = launch.sort else { return None };
        let captured = self.launches.iter().find(|it| (it.rank, it.step) == (launch.rank, source))?;
        let first = |launch: &Launch| self.kernels[launch.kernels[0]].ops[0];
        Some(first(captured) + op - first(launch))
    }

    /// All that `rank` makes on the communicator of `op`, captured or not.
    pub fn beside(&self, op: usize, rank: Rank) -> impl Iterator<Item = usize> {
        (0..self.ops.len()).filter(move |&it| self.ops[it].rank == rank && self.comm(it) == self.comm(op))
    }

    pub fn comm(&self, op: usize) -> &Communicator {
        &self.kernels[self.ops[op].kernel].comm
    }

    /// The world rank of the root or the peer.
    pub fn target(&self, op: usize) -> Rank {
        self.comm(op).members[self.ops[op].call.target]
    }

    /// What the same rank wrote before `op` on the same communicator. Captured calls have an order of their own.
    pub fn earlier(&self, op: usize) -> impl Iterator<Item = usize> {
        (0..op).filter(move |&other| {
            self.ops[other].rank == self.ops[op].rank
                && self.comm(other) == self.comm(op)
                && self.is_captured(other) == self.is_captured(op)
        })
    }

    /// The earlier collectives, sends to the same peer or recvs from it.
    pub fn ahead_in_queue(&self, op: usize) -> impl Iterator<Item = usize> {
        self.earlier(op).filter(move |&other| self.queue(other) == self.queue(op))
    }

    fn queue(&self, op: usize) -> Queue {
        let replayed = matches!(self.launch(op).sort, Sort::Replayed { .. });
        match self.ops[op].call.kind {
            Kind::Put | Kind::Signal => Queue::SignalsTo { peer: self.target(op), replayed },
            Kind::WaitSignal => Queue::WaitsFor { peer: self.target(op), replayed },
            Kind::Send => Queue::SendsTo(self.target(op)),
            Kind::Recv => Queue::RecvsFrom(self.target(op)),
            _ => Queue::Collectives,
        }
    }

    fn counterparts(&self, op: usize) -> Vec<Option<usize>> {
        let position = self.ahead_in_queue(op).count();
        let queued = |rank: Rank, queue: Queue| {
            self.beside(op, rank)
                .filter(move |&it| self.queue(it) == queue && self.is_captured(it) == self.is_captured(op))
        };
        let find = |rank, queue| queued(rank, queue).nth(position);
        let me = self.ops[op].rank;
        match self.queue(op) {
            Queue::SignalsTo { .. } | Queue::WaitsFor { .. } if self.is_captured(op) => Vec::new(),
            Queue::SignalsTo { peer, replayed } => {
                let waits = queued(peer, Queue::WaitsFor { peer: me, replayed });
                vec![waits.flat_map(|wait| vec![wait; self.ops[wait].call.count]).nth(position)]
            }
            Queue::WaitsFor { peer, replayed } => {
                let taken: usize = self.ahead_in_queue(op).map(|wait| self.ops[wait].call.count).sum();
                let signal = |nth| queued(peer, Queue::SignalsTo { peer: me, replayed }).nth(taken + nth);
                (0..self.ops[op].call.count).map(signal).collect()
            }
            Queue::SendsTo(peer) => vec![find(peer, Queue::RecvsFrom(me))],
            Queue::RecvsFrom(peer) => vec![find(peer, Queue::SendsTo(me))],
            Queue::Collectives => {
                let members = self.comm(op).members.iter();
                members.map(|&member| find(member, Queue::Collectives)).collect()
            }
        }
    }
}
