//! The tasks of a `shared_thread`'s ranks as one worker's, and its answers as theirs.

use std::sync::Arc;

use collcheck_backend_nccl::protocol::{Call, Task};
use collcheck_sim::program::Program;
use collcheck_sim::{CallPos, WorldRank};

use super::{Assignment, Outcome, Position};

pub struct Drivers {
    /// By worker.
    pub assignments: Vec<Assignment>,
    /// For each call of each worker, the rank that it is made for, and the index in that rank's own task.
    sources: Vec<Vec<(u32, u32)>>,
}

/// Within one visit, whose calls are made for all its ranks at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Calls,
    /// The ends of the groups come last, so that the groups nest and make one launch.
    GroupEnds,
    /// Work that cannot hold the thread, up to the rank's next visit.
    After,
}

/// Sorts in the order in which the thread makes the calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    visit: Option<u32>,
    phase: Phase,
    rank: u32,
    index: u32,
}

impl Drivers {
    /// `None` if no thread is shared. `origins` has the schedule's call behind each of each task's.
    pub(super) fn new(program: &Program, own: &[Assignment], origins: &[Vec<CallPos>]) -> Option<Self> {
        if program.shared_threads.is_empty() {
            return None;
        }
        let of_worker = |lead: WorldRank| {
            let shared = program.shared_threads.driven_with(lead);
            let ranks = if shared.is_empty() { &[lead][..] } else { shared };
            (ranks[0] == lead).then(|| merge(ranks, own, &steps(program, ranks, own, origins)))
        };
        let (assignments, sources) = program.ranks().filter_map(of_worker).unzip();
        Some(Self { assignments, sources })
    }

    pub(super) fn by_rank(&self, outcome: Outcome, own: &[Assignment]) -> Outcome {
        let ranks = |worker: usize| {
            let task = &self.assignments[worker].task;
            [task].into_iter().chain(&task.driven).map(|task| task.rank)
        };
        let position_of = |worker: usize, position, rank: u32| match position {
            Position::At(index) => match self.sources[worker].get(index as usize) {
                Some(&(other, index)) if other == rank => Position::At(index),
                Some(&(other, _)) => Position::Behind(other),
                None => Position::At(own[rank as usize].task.calls.len() as u32),
            },
            _ => position,
        };
        match outcome {
            Outcome::Finished(contents) => {
                let mut by_rank = vec![Vec::new(); own.len()];
                for (worker, mut bytes) in contents.into_iter().enumerate() {
                    for rank in ranks(worker).map(|rank| rank as usize) {
                        by_rank[rank] = bytes.drain(..own[rank].contents.len()).collect();
                    }
                }
                Outcome::Finished(by_rank)
            }
            Outcome::Hung(positions) => {
                let mut by_rank = vec![Position::SetUp; own.len()];
                for (worker, position) in positions.into_iter().enumerate() {
                    ranks(worker)
                        .for_each(|rank| by_rank[rank as usize] = position_of(worker, position, rank));
                }
                Outcome::Hung(by_rank)
            }
            Outcome::Failed { rank: worker, position, message, cause } => {
                let (worker, lead) = (worker as usize, self.assignments[worker as usize].task.rank);
                let rank = if let Position::Behind(other) = position_of(worker, position, lead) {
                    other
                } else {
                    lead
                };
                Outcome::Failed { rank, position: position_of(worker, position, rank), message, cause }
            }
        }
    }
}

fn steps(program: &Program, ranks: &[WorldRank], own: &[Assignment], origins: &[Vec<CallPos>]) -> Vec<Step> {
    let mut steps = Vec::new();
    for &rank in ranks {
        let visits = program.shared_threads.visits(rank);
        for ((index, call), at) in (0..).zip(&own[rank.index()].task.calls).zip(&origins[rank.index()]) {
            let visit = visits[..visits.partition_point(|visit| visit.calls.start() <= at)].last();
            let phase = match visit.filter(|visit| visit.calls.contains(at)) {
                Some(visit) if visit.calls.end() == at && *call == Call::GroupEnd => Phase::GroupEnds,
                Some(_) => Phase::Calls,
                None => Phase::After,
            };
            steps.push(Step { visit: visit.map(|visit| visit.after), phase, rank: rank.0, index });
        }
    }
    steps.sort_unstable();
    steps
}

fn merge(ranks: &[WorldRank], own: &[Assignment], steps: &[Step]) -> (Assignment, Vec<(u32, u32)>) {
    let (mut calls, mut sources, mut current) = (Vec::new(), Vec::new(), ranks[0].0);
    for together in steps.chunk_by(|a, b| (a.visit, a.phase) == (b.visit, b.phase)) {
        let call = |step: &Step| own[step.rank as usize].task.calls[step.index as usize].clone();
        let is_joint =
            together[0].phase == Phase::Calls && together[0].rank != together[together.len() - 1].rank;
        let is_joint = is_joint && together.iter().all(|step| call(step) != Call::GroupStart);
        for (k, step) in together.iter().enumerate() {
            let is_last = k + 1 == together.len();
            if std::mem::replace(&mut current, step.rank) != step.rank {
                calls.push(Call::Turn { task: ranks.partition_point(|rank| rank.0 < step.rank) as u32 });
            }
            calls.push(match call(step) {
                Call::HostBarrier { comm } if is_joint && !is_last => Call::Arrive { comm },
                Call::Join { thread } => {
                    let start = sources.iter().rposition(|&source| source == (step.rank, thread));
                    Call::Join { thread: start.expect("a thread starts before its join") as u32 }
                }
                call => call,
            });
            sources.resize(calls.len(), (step.rank, step.index));
        }
    }
    let mut tasks = ranks.iter().map(|rank| Task { calls: Vec::new(), ..own[rank.index()].task.clone() });
    let lead = tasks.next().expect("a thread has a rank");
    let contents = ranks.iter().flat_map(|rank| own[rank.index()].contents.iter().copied()).collect();
    (
        Assignment { task: Task { calls, driven: tasks.collect(), ..lead }, contents: Arc::new(contents) },
        sources,
    )
}
