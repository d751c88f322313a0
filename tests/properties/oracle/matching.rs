//! Numbers all launches, kernels and operations, and finds counterparts by
//! position (docs/model.md, "Matching"). The schedule must be free of misuse.

use crate::small::{Name, Rank, Small};
use crate::transfer::{Kind, Transfer};

use super::steps::{Act, Step};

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
    /// In order of first use.
    pub kernels: Vec<usize>,
}

pub struct Kernel {
    pub launch: usize,
    pub comm: Communicator,
    pub ops: Vec<usize>,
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
    /// a send or recv, one for the peer.
    pub counterparts: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Collectives,
    SendsTo(Rank),
    RecvsFrom(Rank),
}

impl Matching {
    pub fn new(small: &Small, steps: &[Vec<Step>]) -> Self {
        let mut matching = Self::default();
        for (rank, steps) in steps.iter().enumerate() {
            for (index, step) in steps.iter().enumerate() {
                if let Act::Launch(kernels) = &step.act {
                    let kernels =
                        kernels.iter().map(|calls| matching.add_kernel(small, rank, calls)).collect();
                    matching.launches.push(Launch { rank, step: index, kernels });
                }
            }
        }
        for op in 0..matching.ops.len() {
            matching.ops[op].counterparts = matching.counterparts(op);
        }
        matching
    }

    fn add_kernel(&mut self, small: &Small, rank: Rank, calls: &[Transfer]) -> usize {
        let (kernel, first) = (self.kernels.len(), self.ops.len());
        self.ops.extend(calls.iter().map(|call| Op {
            rank,
            kernel,
            call: call.clone(),
            counterparts: Vec::new(),
        }));
        let name = calls[0].comm;
        let members = small.members(name, rank).expect("a member");
        self.kernels.push(Kernel {
            launch: self.launches.len(),
            comm: Communicator { name, members },
            ops: (first..self.ops.len()).collect(),
        });
        kernel
    }

    pub fn comm(&self, op: usize) -> &Communicator {
        &self.kernels[self.ops[op].kernel].comm
    }

    /// The world rank of the root or the peer.
    pub fn target(&self, op: usize) -> Rank {
        self.comm(op).members[self.ops[op].call.target]
    }

    /// What the same rank wrote before `op` on the same communicator.
    pub fn earlier(&self, op: usize) -> impl Iterator<Item = usize> {
        (0..op).filter(move |&other| {
            self.ops[other].rank == self.ops[op].rank && self.comm(other) == self.comm(op)
        })
    }

    /// The earlier collectives, sends to the same peer or recvs from it.
    pub fn ahead_in_queue(&self, op: usize) -> impl Iterator<Item = usize> {
        self.earlier(op).filter(move |&other| self.queue(other) == self.queue(op))
    }

    fn queue(&self, op: usize) -> Queue {
        match self.ops[op].call.kind {
            Kind::Send => Queue::SendsTo(self.target(op)),
            Kind::Recv => Queue::RecvsFrom(self.target(op)),
            _ => Queue::Collectives,
        }
    }

    fn counterparts(&self, op: usize) -> Vec<Option<usize>> {
        let position = self.ahead_in_queue(op).count();
        let find = |rank: Rank, queue: Queue| {
            (0..self.ops.len())
                .filter(|&other| self.ops[other].rank == rank && self.comm(other) == self.comm(op))
                .filter(|&other| self.queue(other) == queue)
                .nth(position)
        };
        let me = self.ops[op].rank;
        match self.queue(op) {
            Queue::SendsTo(peer) => vec![find(peer, Queue::RecvsFrom(me))],
            Queue::RecvsFrom(peer) => vec![find(peer, Queue::SendsTo(me))],
            Queue::Collectives => {
                let members = self.comm(op).members.iter();
                members.map(|&member| find(member, Queue::Collectives)).collect()
            }
        }
    }
}
