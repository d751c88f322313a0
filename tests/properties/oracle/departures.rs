//! Whom an `abort` or a `revoke` waits for (docs/reference/model.md, "Leaving"), and the graphs that hold up a teardown.

use crate::small::{Call, Name, Rank};
use crate::terms::Favour;

use super::captures;
use super::reader::Reader;
use super::rules::{Arrival, Gate, Task};
use super::steps::{Act, Step};
use super::turns;

impl Reader<'_> {
    pub fn departure(&self, rank: Rank, at: usize) -> Task {
        let Act::Leave { names, waits: true } = &self.steps[rank][at].act else { return Task::default() };
        let mut departures = Vec::new();
        for &name in names.iter().filter(|_| !self.is_left_to_a_mate(rank, at)) {
            if !self.has_finalized(rank, at, name) {
                departures.extend(self.departures(rank, name));
            }
        }
        Task { gates: vec![Gate { departures, ..Gate::default() }], ..Task::default() }
    }

    pub fn revoke(&self, rank: Rank, at: usize, name: Name) -> Task {
        let mut gates = vec![Gate { finished: self.kernels_on(rank, name, at), ..Gate::default() }];
        if self.without(Favour::AsyncHost) {
            gates.push(Gate { departures: self.departures(rank, name), ..Gate::default() });
        }
        Task { in_background: self.small.comms[name].nonblocking, gates, ..Task::default() }
    }

    pub fn has_revoked(&self, rank: Rank, name: Name) -> bool {
        self.steps[rank].iter().any(|step| step.act.is(&Call::Revoke(name)))
    }

    /// What a teardown of these communicators waits for first, if a graph holds one of them.
    pub fn graphs_gone(&self, rank: Rank, names: &[Name]) -> Option<Gate> {
        let steps = &self.steps[rank];
        let holders = Vec::from_iter(names.iter().flat_map(|&name| captures::holding(steps, name)));
        let destroyed = |&capture: &usize| {
            let at = captures::destroyed(steps, capture)?;
            Some(Arrival { step: self.number(rank, at), gate: 0 })
        };
        let replays = self.matching.launches.iter().filter(|launch| {
            launch.rank == rank && steps[launch.step].capture.is_some_and(|it| holders.contains(&it))
        });
        let finished = replays.flat_map(|launch| &launch.kernels).map(|kernel| 1 << kernel).sum();
        let arrivals = holders.iter().map(destroyed).collect();
        (!holders.is_empty()).then_some(Gate { arrivals, finished, ..Gate::default() })
    }

    fn departures(&self, rank: Rank, name: Name) -> Vec<Vec<Arrival>> {
        let inits = |steps: &Vec<Step>| steps.iter().any(|step| step.act.is(&Call::Init(name)));
        // With shared threads, every rank goes through every group.
        let has_groups = self.small.programs.iter().flatten().any(|call| matches!(call, Call::Group(_)));
        let all_call = self.small.shared.is_some() && has_groups;
        let makes_it = |&member: &Rank| {
            let calls_nothing =
                self.steps[member].iter().all(|step| matches!(step.act, Act::End | Act::Exit));
            (all_call || !calls_nothing) && (inits(&self.steps[member]) || !self.steps.iter().any(inits))
        };
        let members = self.small.members(name, rank).into_iter().flatten();
        members.filter(makes_it).map(|member| self.leaving(member, name)).collect()
    }

    fn leaving(&self, rank: Rank, name: Name) -> Vec<Arrival> {
        let leaves = |(at, step): (usize, &Step)| {
            let gate = match &step.act {
                Act::Leave { names, .. } if names.contains(&name) => 0,
                Act::Exit | Act::Plain(Call::Crash) => 0,
                act if act.is(&Call::Revoke(name)) => 1,
                _ => return None,
            };
            Some(Arrival { step: self.number(rank, at), gate })
        };
        self.steps[rank].iter().enumerate().filter_map(leaves).collect()
    }

    fn has_finalized(&self, rank: Rank, at: usize, name: Name) -> bool {
        let mut since = self.steps[rank][..at]
            .iter()
            .skip_while(|step| !step.act.is(&Call::Finalize(name)) && !step.act.is(&Call::Revoke(name)));
        since.any(|step| !self.small.comms[name].nonblocking || step.act.is(&Call::Poll(name)))
    }

    /// Whether, for each communicator that ends in this turn of a shared thread, one of its ranks still has it.
    fn is_left_to_a_mate(&self, rank: Rank, at: usize) -> bool {
        let Some(shared) = &self.small.shared else { return false };
        let ended = |&(rank, at): &(Rank, usize)| match &self.steps[rank][at].act {
            Act::Abort(names) => names.iter().map(|&name| (rank, name)).collect(),
            &Act::Plain(Call::Destroy(name)) => vec![(rank, name)],
            _ => Vec::new(),
        };
        turns::of(self.small, self.steps).iter().any(|turns| {
            let Some(now) = turns.iter().position(|turn| turn.contains(&(rank, at))) else { return false };
            let so_far: Vec<_> = turns[..=now].iter().flatten().flat_map(ended).collect();
            turns[now].iter().flat_map(ended).all(|(one, name)| {
                let mut members = self.small.members(name, one).into_iter().flatten();
                members.any(|mate| {
                    shared.colours[mate] == shared.colours[one] && !so_far.contains(&(mate, name))
                })
            })
        })
    }
}
