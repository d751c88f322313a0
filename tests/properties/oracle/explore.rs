//! Walks every interleaving that a set of rules allows.
//!
//! The moves are: a host passes a step, a launch passes a gate, a kernel posts
//! a stage. None is assumed to commute with another, and states are compared
//! whole, so nothing here rests on the confluence that the product relies on.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use crate::small::MAX_RANKS;

use super::rules::{Arrival, Kernels, MAX_KERNELS, Ops, Rules};

/// The ways in which some run ends.
#[derive(Clone, Copy, Default)]
pub struct Ends {
    pub finished: bool,
    pub stuck: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    /// How many steps each host has passed.
    hosts: [u8; MAX_RANKS],
    /// How many gates each launch has passed.
    gates: [u8; MAX_KERNELS],
    queued: Kernels,
    /// Each queued kernel's place in its rank's launch order, where that matters.
    places: [u8; MAX_KERNELS],
    posted: Ops,
}

/// Takes each state that it visits out of `budget`; `None` if that runs out.
pub fn ends(rules: &Rules, budget: &mut usize) -> Option<Ends> {
    // A state counts each host's steps in one byte.
    if rules.hosts.iter().any(|steps| steps.len() > usize::from(u8::MAX)) {
        return None;
    }
    let mut ends = Ends::default();
    let mut visited: HashSet<State, BuildHasherDefault<Mixer>> = HashSet::default();
    let mut open = vec![State::default()];
    let mut next = Vec::new();
    while let Some(state) = open.pop() {
        *budget = budget.checked_sub(1)?;
        let finished = state.finished_kernels(rules);
        state.pass_steps(rules, finished, &mut next);
        state.pass_gates(rules, &mut next);
        state.post_stages(rules, finished, &mut next);
        if next.is_empty() {
            let mut hosts = rules.hosts.iter().zip(state.hosts);
            let done = hosts.all(|(steps, passed)| steps.len() == usize::from(passed))
                && finished.count_ones() as usize == rules.kernels.len();
            ends.finished |= done;
            ends.stuck |= !done;
        }
        open.extend(next.drain(..).filter(|state| visited.insert(*state)));
    }
    Some(ends)
}

impl State {
    fn finished_kernels(&self, rules: &Rules) -> Kernels {
        let mut finished = 0;
        for (index, kernel) in rules.kernels.iter().enumerate() {
            if kernel.stages.iter().all(|stage| stage.needs & !self.posted == 0) {
                finished |= 1 << index;
            }
        }
        finished
    }

    fn has_come(&self, rules: &Rules, arrival: Arrival) -> bool {
        match arrival {
            Arrival::AtStep { rank, step } => {
                let current = rules.hosts[rank].get(usize::from(self.hosts[rank]));
                current.is_none_or(|current| current.step >= step)
            }
            Arrival::AtGate { launch, gate } => {
                let (rank, step) = (rules.launches[launch].rank, rules.launches[launch].step);
                self.has_come(rules, Arrival::AtStep { rank, step })
                    && usize::from(self.gates[launch]) >= gate
            }
            Arrival::Never => false,
        }
    }

    fn have_come(&self, rules: &Rules, arrivals: &[Arrival]) -> bool {
        arrivals.iter().all(|&arrival| self.has_come(rules, arrival))
    }

    fn pass_steps(&self, rules: &Rules, finished: Kernels, next: &mut Vec<State>) {
        for (rank, steps) in rules.hosts.iter().enumerate() {
            let Some(step) = steps.get(usize::from(self.hosts[rank])) else {
                continue;
            };
            let awaited = step.finished | step.finished_if_queued & self.queued;
            if awaited & !finished == 0
                && step.queued & !self.queued == 0
                && self.have_come(rules, &step.arrivals)
            {
                let mut state = *self;
                state.hosts[rank] += 1;
                next.push(state);
            }
        }
    }

    fn pass_gates(&self, rules: &Rules, next: &mut Vec<State>) {
        for (index, launch) in rules.launches.iter().enumerate() {
            let gate = usize::from(self.gates[index]);
            let can_pass = gate < launch.gates.len()
                && self.has_come(rules, Arrival::AtGate { launch: index, gate })
                && self.have_come(rules, &launch.gates[gate]);
            if !can_pass {
                continue;
            }
            let mut state = *self;
            state.gates[index] += 1;
            if gate + 1 == launch.gates.len() {
                for &kernel in &launch.kernels {
                    if rules.one_at_a_time {
                        let ahead = state.queued & rules.kernels[kernel].neighbours;
                        state.places[kernel] = ahead.count_ones() as u8;
                    }
                    state.queued |= 1 << kernel;
                }
                // A blocking call returns as it queues.
                state.hosts[launch.rank] += u8::from(launch.blocking);
            }
            next.push(state);
        }
    }

    fn post_stages(&self, rules: &Rules, finished: Kernels, next: &mut Vec<State>) {
        let unfinished = self.queued & !finished;
        for (index, kernel) in rules.kernels.iter().enumerate() {
            if unfinished & 1 << index == 0 || kernel.follows & !finished != 0 {
                continue;
            }
            let is_ahead = |other: usize| {
                unfinished & kernel.neighbours & 1 << other != 0 && self.places[other] < self.places[index]
            };
            if rules.one_at_a_time && (0..rules.kernels.len()).any(is_ahead) {
                continue;
            }
            let current = kernel.stages.iter().find(|stage| stage.needs & !self.posted != 0);
            if let Some(stage) = current.filter(|stage| stage.posts & self.posted == 0) {
                next.push(State { posted: self.posted | stage.posts, ..*self });
            }
        }
    }
}

/// The default hasher would take most of the explorer's time.
#[derive(Default)]
struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for word in words {
            self.write_u64(u64::from_le_bytes(*word));
        }
        self.write_u64(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
