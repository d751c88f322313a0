//! What every step does and waits for (docs/reference/model.md, from "Streams and the
//! host" to "Failure and recovery").
//!
//! `compute` and copies always finish, so they are steps that do nothing, unless the device is crowded.

use crate::small::{Call, Name, Rank, STREAMS, Shape, Small};
use crate::terms::Favour;

use super::captures;
use super::matching::Matching;
use super::misuse;
use super::orders::Order;
use super::rules::{
    Arrival, Device, Effect, Gate, Kernels, MAX_EVENTS, MAX_KERNELS, MAX_STEPS, MAX_STREAMS, MAX_THREADS,
    Ops, Rules, StepRule, Steps, Task,
};
use super::steps::{Act, Sort, Step};
use super::turns;

pub struct Reader<'a> {
    pub small: &'a Small,
    pub steps: &'a [Vec<Step>],
    pub matching: &'a Matching,
    pub order: &'a Order,
    pub withheld: &'a [Favour],
    pub limit_bytes: u64,
    pub is_tight: bool,
    pub slots: Option<u32>,
}

impl Reader<'_> {
    /// `None` if the schedule does not fit the explorer's sets.
    pub fn rules(&self) -> Option<Rules> {
        let ranks = 0..self.small.ranks();
        let threads = |rank: Rank| self.steps[rank].iter().map(|step| step.thread + 1).max().unwrap_or(0);
        if self.matching.kernels.len() > MAX_KERNELS
            || self.matching.ops.len() >= Ops::BITS as usize
            || self
                .steps
                .iter()
                .flatten()
                .filter(|step| step.is_replayed())
                .filter_map(|step| step.capture)
                .any(|it| {
                    STREAMS * (it + 2) > MAX_STREAMS / ranks.end
                        || captures::end_event(it) >= MAX_EVENTS / ranks.end
                })
            || self.number(ranks.end, 0) > MAX_STEPS
            || ranks.clone().map(threads).sum::<usize>() > MAX_THREADS
        {
            return None;
        }
        let mut steps = Vec::new();
        for rank in ranks.clone() {
            for (at, step) in self.steps[rank].iter().enumerate() {
                let mut rule = self.step(rank, at);
                rule.rank = rank;
                rule.thread = (0..rank).map(threads).sum::<usize>() + step.thread;
                rule.after = self.set(rank, step.before.iter().copied());
                let is_plain = rule.task.is_none() && rule.stops == (0, 0) && rule.places == 0;
                let is_alone = threads(rank) == 1
                    && !matches!(rule.effect, Effect::Crash | Effect::Crowded(_))
                    && !matches!(step.act, Act::Free);
                rule.is_private = is_plain && (is_alone || rule.effect == Effect::None);
                steps.push(rule);
            }
        }
        for turns in turns::of(self.small, self.steps) {
            let mut earlier = 0;
            for turn in turns {
                let numbers = turn.iter().map(|&(rank, at)| self.number(rank, at));
                numbers.clone().for_each(|number| steps[number].after |= earlier);
                earlier = numbers.fold(earlier, |all: Steps, number| all | 1 << number);
            }
            // The process ends only after the thread's last call.
            let mates =
                ranks.clone().filter(|&rank| self.set(rank, 0..self.steps[rank].len()) & earlier != 0);
            let ending = mates
                .filter(|&rank| matches!(self.steps[rank].last().map(|step| &step.act), Some(Act::Exit)));
            let exits = Vec::from_iter(ending.map(|rank| self.number(rank + 1, 0) - 1));
            exits.into_iter().for_each(|exit| steps[exit].after |= earlier);
        }
        let own = |rank: Rank| {
            let kernels = (0..self.small.comms.len()).map(|name| self.kernels_on(rank, name, usize::MAX));
            (self.set(rank, 0..self.steps[rank].len()), kernels.sum())
        };
        Some(Rules {
            steps,
            kernels: (0..self.matching.kernels.len()).map(|kernel| self.kernel(kernel)).collect(),
            ranks: ranks.map(own).collect(),
            device: self.device(),
        })
    }

    pub fn without(&self, favour: Favour) -> bool {
        self.withheld.contains(&favour)
    }

    fn device(&self) -> Device {
        match self.without(Favour::Concurrency) {
            true => self.slots.map_or(Device::InLaunchOrder, Device::Slots),
            false => Device::Concurrent,
        }
    }

    pub fn number(&self, rank: Rank, at: usize) -> usize {
        self.steps[..rank].iter().map(Vec::len).sum::<usize>() + at
    }

    fn set(&self, rank: Rank, steps: impl Iterator<Item = usize>) -> Steps {
        steps.map(|at| 1 << self.number(rank, at)).sum()
    }

    /// The rank's kernels on a communicator that are written before the step `at`.
    pub fn kernels_on(&self, rank: Rank, name: Name, at: usize) -> Kernels {
        let launches = self.matching.launches.iter().filter(|launch| launch.rank == rank && launch.step < at);
        let kernels = launches.flat_map(|launch| &launch.kernels);
        kernels.filter(|&&kernel| self.matching.kernels[kernel].comm.name == name).map(|k| 1 << k).sum()
    }

    /// The same for the steps whose tasks run in the background.
    pub fn tasks_on(&self, rank: Rank, name: Name, at: usize) -> Steps {
        let has_one = |&other: &usize| match &self.steps[rank][other].act {
            _ if self.steps[rank][other].is_replayed() => false,
            Act::Launch(kernels) => kernels.iter().any(|calls| calls[0].comm == name),
            act => act.is(&Call::Init(name)) || act.needs_poll(name),
        };
        if self.small.comms[name].nonblocking { self.set(rank, (0..at).filter(has_one)) } else { 0 }
    }

    /// The latest `init` that keeps `parent` busy, unless the program has gone on to use the child.
    fn split_of(&self, rank: Rank, parent: Name, at: usize) -> Steps {
        let latest = (0..at).rev().find_map(|init| match self.steps[rank][init].act {
            Act::Plain(Call::Init(child)) if self.small.busy_parent(child) == Some(parent) => {
                Some((init, child))
            }
            _ => None,
        });
        let task = |(init, child)| {
            Some(self.tasks_on(rank, child, at)).filter(|&tasks| tasks == 1 << self.number(rank, init))
        };
        latest.and_then(task).unwrap_or(0)
    }

    fn step(&self, rank: Rank, at: usize) -> StepRule {
        let mut rule = StepRule::default();
        let is_crowded = self.is_tight && self.device() == Device::InLaunchOrder;
        match &self.steps[rank][at].act {
            Act::Launch(kernels) => rule.task = Some(self.launch(rank, at, kernels[0][0].comm)),
            _ if self.steps[rank][at].sort == Sort::Captured => {}
            &Act::Hold(stream) if self.without(Favour::AsyncHost) => rule.effect = Effect::Sync(stream),
            Act::Alone(call) if is_crowded => rule.effect = Effect::Crowded(call.stream),
            &Act::Plain(Call::Compute { stream, .. } | Call::Copy { stream, .. }) if is_crowded => {
                rule.effect = Effect::Crowded(stream)
            }
            Act::Free if self.without(Favour::AsyncHost) => rule.effect = Effect::Free,
            Act::Dropped(_) | Act::Alone(_) | Act::Free | Act::Hold(_) | Act::Misuse(_) => {}
            Act::End => rule.effect = Effect::SyncDevice,
            Act::Leave { .. } | Act::Exit => {
                rule.task = self.without(Favour::AsyncHost).then(|| self.departure(rank, at))
            }
            &Act::Stop(name) => {
                rule.stops = (self.tasks_on(rank, name, at), self.kernels_on(rank, name, at));
                rule.tasks = rule.stops.0;
            }
            Act::Abort(names) => {
                for &name in names {
                    rule.stops.0 |= self.tasks_on(rank, name, at);
                    rule.stops.1 |= self.kernels_on(rank, name, at);
                }
                rule.finished = rule.stops.1;
                let gates = Vec::from_iter(self.graphs_gone(rank, names));
                rule.task = (!gates.is_empty()).then(|| Task { gates, ..Task::default() });
            }
            Act::Plain(call) => match *call {
                Call::Record(event, stream) => rule.effect = Effect::Record(event, stream),
                Call::Wait(event, stream) => rule.effect = Effect::Wait(event, stream),
                Call::Sync(stream) => rule.effect = Effect::Sync(stream),
                Call::SyncEvent(event) => rule.effect = Effect::SyncEvent(event),
                Call::SyncDevice => rule.effect = Effect::SyncDevice,
                Call::Crash => (rule.effect, rule.task) = (Effect::Crash, Some(Task::default())),
                Call::Poll(name) => {
                    rule.tasks = self.tasks_on(rank, name, at) | self.split_of(rank, name, at)
                }
                Call::Timed(_) => rule.places = call.comm().map_or(0, |name| self.tasks_on(rank, name, at)),
                Call::HostBarrier(name) => {
                    let is_barrier = |member: Rank, at: usize| self.steps[member][at].act.is(call);
                    let passed = (0..at).filter(|&other| is_barrier(rank, other)).count();
                    let arrivals = self.meet(name, rank, std::slice::from_ref(call), passed, 0);
                    rule.task =
                        Some(Task { gates: vec![Gate { arrivals, ..Gate::default() }], ..Task::default() });
                }
                Call::Register(name, _) => {
                    let alike =
                        Vec::from_iter((0..self.small.buffers.len()).map(|it| Call::Register(name, it)));
                    let passed = misuse::registered(&self.steps[rank][..at], name).len();
                    let gates =
                        vec![Gate { arrivals: self.meet(name, rank, &alike, passed, 0), ..Gate::default() }];
                    let in_background = self.small.comms[name].nonblocking;
                    rule.task = Some(Task { in_background, gates, ..Task::default() });
                }
                Call::DestroyGraph(_) => rule.task = Some(Task::default()),
                Call::Revoke(name) => {
                    rule.stops = (self.tasks_on(rank, name, at), self.kernels_on(rank, name, at));
                    rule.task = Some(self.revoke(rank, at, name));
                }
                Call::Init(name) => self.init(rank, at, name, &mut rule),
                Call::Finalize(name) => {
                    let in_background = self.small.comms[name].nonblocking;
                    rule.task = Some(Task { in_background, ..self.leave(rank, at, name) });
                }
                Call::Destroy(name) => {
                    let is_finalized = self.steps[rank].iter().any(|s| s.act.is(&Call::Finalize(name)));
                    rule.task = (!is_finalized).then(|| self.leave(rank, at, name));
                }
                _ => {}
            },
        }
        if rule.task.as_ref().is_some_and(|task| !task.in_background) {
            rule.tasks = 1 << self.number(rank, at);
        }
        rule
    }

    fn launch(&self, rank: Rank, at: usize, first: Name) -> Task {
        let mut launches = self.matching.launches.iter();
        let index = launches.position(|launch| (launch.rank, launch.step) == (rank, at)).expect("numbered");
        let names = self.steps[rank][at].act.comms(self.small, rank);
        let (written, ordered) = (&self.matching.launches[index].kernels, &self.order[index]);
        let mut streams: Vec<_> = written.iter().map(|&kernel| self.kernel(kernel).streams).collect();
        let mut order_matters = self.device() == Device::InLaunchOrder;
        while let Some(last) = streams.pop() {
            order_matters |= streams.iter().flatten().any(|stream| last.contains(stream));
        }
        Task {
            in_background: self.small.comms[first].nonblocking && !self.steps[rank][at].is_replayed(),
            is_captured: self.steps[rank][at].sort == Sort::Captured,
            behind: names.iter().fold(0, |all, &name| all | self.tasks_on(rank, name, at)),
            gates: self.connections(index),
            // Rules that are equal are explored only once.
            kernels: if order_matters { ordered } else { written }.clone(),
        }
    }

    fn init(&self, rank: Rank, at: usize, name: Name, rule: &mut StepRule) {
        let meeting = match self.small.comms[name].shape {
            Shape::Split { parent, .. } => parent,
            _ => name,
        };
        let mut gates = Vec::new();
        if let Some(parent) = self.small.stopped_by_init(name, rank) {
            rule.stops.1 = self.kernels_on(rank, parent, at);
            rule.finished = rule.stops.1;
            gates.push(Gate { finished: rule.finished, ..Gate::default() });
        }
        gates.push(Gate {
            arrivals: self.meet(meeting, rank, &[Call::Init(name)], 0, gates.len()),
            ..Gate::default()
        });
        rule.task =
            Some(Task { in_background: self.small.inits_in_background(name), gates, ..Task::default() });
    }

    /// The first of a rank's `finalize` and `destroy`.
    fn leave(&self, rank: Rank, at: usize, name: Name) -> Task {
        let mut gate = Gate { finished: self.kernels_on(rank, name, at), ..Gate::default() };
        if self.without(Favour::AsyncHost) && !self.has_revoked(rank, name) {
            gate.arrivals = self.meet(name, rank, &[Call::Finalize(name), Call::Destroy(name)], 0, 0);
            // A member comes only once its own graphs are gone.
            let members = self.small.members(name, rank).into_iter().flatten();
            for (arrival, member) in gate.arrivals.iter_mut().zip(members) {
                if let Some(arrival) = arrival {
                    arrival.gate = usize::from(self.graphs_gone(member, &[name]).is_some());
                }
            }
        }
        Task { gates: self.graphs_gone(rank, &[name]).into_iter().chain([gate]).collect(), ..Task::default() }
    }

    /// Each member's arrival at a gate of one of these calls, having passed so many of them.
    fn meet(
        &self,
        name: Name,
        rank: Rank,
        calls: &[Call],
        passed: usize,
        gate: usize,
    ) -> Vec<Option<Arrival>> {
        let arrival = |member: Rank| {
            let steps = &self.steps[member];
            let mut alike = (0..steps.len()).filter(|&at| calls.iter().any(|call| steps[at].act.is(call)));
            alike.nth(passed).map(|at| Arrival { step: self.number(member, at), gate })
        };
        self.small.members(name, rank).into_iter().flatten().map(arrival).collect()
    }
}
