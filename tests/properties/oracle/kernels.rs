//! What each kernel posts and needs, and how each launch connects
//! (docs/reference/model.md, "Progress").

use crate::terms::Favour;
use crate::transfer::Kind;

use super::reader::Reader;
use super::rules::{Arrival, Gate, KernelRule, Ops, Stage};
use super::steps::Sort;

/// Stands for a counterpart that nobody calls, and so is never posted.
const MISSING: Ops = 1 << 127;

impl Reader<'_> {
    pub fn kernel(&self, index: usize) -> KernelRule {
        let kernel = &self.matching.kernels[index];
        let mut stages = vec![Stage::default(); kernel.ops.len() + 1];
        for (nth, &op) in kernel.ops.iter().enumerate() {
            let staged = (self.is_tight || self.without(Favour::Concurrency))
                && self.matching.ops[op].call.kind.is_message();
            let ahead = self.matching.ahead_in_queue(op).filter(|other| kernel.ops.contains(other));
            let stage = &mut stages[if kernel.is_one_sided {
                nth
            } else if staged {
                1 + ahead.count()
            } else {
                0
            }];
            stage.posts |= 1 << op;
            stage.needs |= 1 << op | self.needs(op);
        }
        stages.retain(|stage| stage.posts != 0);
        let launch = &self.matching.launches[kernel.launch];
        let same_comm = self.kernels_on(launch.rank, kernel.comm.name, launch.step);
        KernelRule {
            rank: launch.rank,
            streams: kernel.streams.clone(),
            same_comm,
            stages,
            can_stop: !kernel.is_one_sided,
        }
    }

    fn needs(&self, index: usize) -> Ops {
        let op = &self.matching.ops[index];
        let posted = |counterpart: &Option<usize>| counterpart.map_or(MISSING, |op| 1 << op);
        let everyone = op.counterparts.iter().fold(0, |all, one| all | posted(one));
        if matches!(op.call.kind, Kind::Put | Kind::Signal) {
            let waits = self.is_tight && self.matching.source(index).is_some();
            let previous = self.matching.ahead_in_queue(index).last().filter(|_| waits);
            return previous.and_then(|it| self.matching.ops[it].counterparts.first()).map_or(0, posted);
        }
        if self.without(Favour::Buffering) || op.call.kind == Kind::WaitSignal {
            return everyone;
        }
        if self.is_tight {
            return self.tight_needs(index);
        }
        let large = (op.call.count * op.call.dtype.size_bytes()) as u64 > self.limit_bytes;
        let is_root = || self.matching.target(index) == op.rank;
        let root = || posted(&op.counterparts[op.call.target]);
        match op.call.kind {
            Kind::Broadcast | Kind::Scatter if !is_root() => root(),
            Kind::Reduce | Kind::Gather if is_root() => everyone,
            Kind::Reduce | Kind::Gather if large => root(),
            Kind::Broadcast | Kind::Scatter | Kind::Send if large => everyone,
            Kind::Broadcast | Kind::Scatter | Kind::Reduce | Kind::Gather | Kind::Send => 0,
            Kind::Recv if op.call.count == 0 => 0,
            _ => everyone,
        }
    }

    fn tight_needs(&self, index: usize) -> Ops {
        let (matching, op) = (self.matching, &self.matching.ops[index]);
        let posted = |counterpart: &Option<usize>| counterpart.map_or(MISSING, |op| 1 << op);
        let everyone = |op: usize| matching.ops[op].counterparts.iter().fold(0, |all, one| all | posted(one));
        let is_root = op.call.kind.has_root() && matching.target(index) == op.rank;
        let (is_pair, is_alone) = (op.counterparts.len() == 2, matching.kernels[op.kernel].ops.len() == 1);
        let least = match (op.call.kind, is_root) {
            (Kind::Send, _) | (Kind::Broadcast | Kind::Scatter, true) | (Kind::Gather, false) => 0,
            (Kind::Reduce, false) if is_pair => 0,
            (Kind::Scatter, false) if is_alone => posted(&op.counterparts[op.call.target]),
            _ => return everyone(index),
        };
        // A slot holds an eighth of the limit, and no message shares one.
        let mut slots = 0;
        let queue: Vec<_> = matching.ahead_in_queue(index).chain([index]).collect();
        let without_room = queue.into_iter().rev().find(|&op| {
            let call = &matching.ops[op].call;
            let eighths = 8 * (call.count * call.dtype.size_bytes()) as u64;
            slots += (1..=8).find(|&taken| eighths <= self.limit_bytes.saturating_mul(taken)).unwrap_or(9);
            slots > 8
        });
        least | without_room.map_or(0, everyone)
    }

    /// What a launch waits for before it queues its kernels.
    pub fn connections(&self, launch: usize) -> Vec<Gate> {
        if !self.without(Favour::AsyncHost)
            || matches!(self.matching.launches[launch].sort, Sort::Replayed { .. })
        {
            return Vec::new();
        }
        let collectives = self.first_collectives(launch).map(|op| {
            let counterparts = self.matching.ops[op].counterparts.iter();
            counterparts.map(|other| other.map(|op| self.gate_of(op))).collect()
        });
        let phases = self.set_up(launch).into_iter().chain(self.links(launch)).chain(collectives);
        phases.map(|arrivals| Gate { arrivals, ..Gate::default() }).collect()
    }

    /// The gate before both phases, if the launch has a rank's first one-sided call on a communicator.
    fn set_up(&self, launch: usize) -> Option<Vec<Option<Arrival>>> {
        let matching = self.matching;
        let first =
            |op, rank| matching.beside(op, rank).find(|&it| matching.ops[it].call.kind.is_one_sided());
        let mut arrivals = Vec::new();
        for op in self.order[launch].iter().map(|&kernel| matching.kernels[kernel].ops[0]) {
            if first(op, matching.ops[op].rank) == Some(op) {
                let firsts = matching.comm(op).members.iter().map(|&member| first(op, member));
                arrivals.extend(firsts.map(|it| {
                    let launch = matching.launch(it?);
                    Some(Arrival { step: self.number(launch.rank, launch.step), gate: 0 })
                }));
            }
        }
        (!arrivals.is_empty()).then_some(arrivals)
    }

    /// One for each kernel that has a collective, in the launch's order.
    fn first_collectives(&self, launch: usize) -> impl Iterator<Item = usize> {
        self.order[launch].iter().filter_map(|&kernel| {
            let mut ops = self.matching.kernels[kernel].ops.iter().copied();
            ops.find(|&op| self.matching.ops[op].call.kind.is_collective())
        })
    }

    fn gate_of(&self, collective: usize) -> Arrival {
        let kernel = self.matching.ops[collective].kernel;
        let launch = self.matching.kernels[kernel].launch;
        let place = self.first_collectives(launch).position(|op| self.matching.ops[op].kernel == kernel);
        let link_gates = usize::from(self.links(launch).is_some());
        self.at_gate(launch, link_gates + place.expect("the kernel has a collective"))
    }

    /// The gate of the first phase, unless the launch has no new link.
    fn links(&self, launch: usize) -> Option<Vec<Option<Arrival>>> {
        let mut arrivals = Vec::new();
        let mut joined = self.order[launch].clone();
        while let Some(&kernel) = joined.get(arrivals.len()) {
            let kernel = &self.matching.kernels[kernel];
            arrivals.push(Some(self.at_gate(kernel.launch, 0)));
            for &op in kernel.ops.iter().filter(|&&op| self.is_on_new_link(op)) {
                let Some(other) = self.first_message(op, true) else {
                    return Some(vec![None]);
                };
                let other = self.matching.ops[other].kernel;
                if !joined.contains(&other) {
                    joined.push(other);
                }
            }
        }
        (joined.len() > self.order[launch].len()).then_some(arrivals)
    }

    /// The gates are counted from the first phase.
    fn at_gate(&self, launch: usize, gate: usize) -> Arrival {
        let gate = gate + usize::from(self.set_up(launch).is_some());
        let launch = &self.matching.launches[launch];
        Arrival { step: self.number(launch.rank, launch.step), gate }
    }

    fn is_on_new_link(&self, op: usize) -> bool {
        let ops = &self.matching.ops;
        ops[op].call.kind.is_message()
            && self.matching.target(op) != ops[op].rank
            && self.first_message(op, false) == Some(op)
            && !self
                .matching
                .beside(op, ops[op].rank)
                .any(|it| it < op && ops[it].call.kind == Kind::AllToAll)
    }

    /// The first call at one end of this message's link, captured or not.
    fn first_message(&self, op: usize, at_peer: bool) -> Option<usize> {
        let (matching, ops) = (self.matching, &self.matching.ops);
        let (me, peer) = (ops[op].rank, matching.target(op));
        let (rank, target) = if at_peer { (peer, me) } else { (me, peer) };
        matching.beside(op, rank).find(|&it| {
            ops[it].call.kind.is_message()
                && (ops[it].call.kind != ops[op].call.kind) == at_peer
                && matching.target(it) == target
        })
    }
}
