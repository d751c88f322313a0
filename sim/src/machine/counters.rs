//! The machine's state: counters that only grow, and who waits for each.

use std::collections::VecDeque;

use super::Actor;
use crate::plan::Job;

const NOBODY: u32 = u32::MAX;

/// In order: steps done by each lane, offers made at each port, kernels finished by each rank,
/// meetings complete at each gate, kernels arrived in each cluster, visits of each shared thread,
/// and one that stays 0.
#[derive(Clone, Debug)]
pub(super) struct Counters {
    counters: Vec<Counter>,
    /// By lane. An actor waits for one counter at a time, so the lists can run through here.
    waiters: Vec<Waiter>,
    /// For each gate, how many have come to each meeting that is not complete.
    arrivals: Vec<VecDeque<u32>>,
    pub ports: usize,
    pub kernels: usize,
    pub gates: usize,
    pub clusters: usize,
    pub shared_threads: usize,
    pub never: usize,
}

#[derive(Clone, Copy, Debug)]
struct Counter {
    value: u32,
    first_waiter: u32,
}

#[derive(Clone, Copy, Debug)]
struct Waiter {
    actor: Actor,
    /// `NOBODY` while it does not wait.
    counter: u32,
    value: u32,
    next: u32,
}

impl Counters {
    pub fn new(job: &Job<'_>) -> Self {
        let ports = job.lane_count();
        let kernels = ports + job.port_count();
        let gates = kernels + job.program.world_size();
        let clusters = gates + job.gate_sizes.len();
        let shared_threads = clusters + job.clusters.sizes.len();
        let never = shared_threads + job.program.shared_threads.members.len();
        let actor = Actor { rank: crate::WorldRank(0), lane: crate::plan::HOST };
        Self {
            counters: vec![Counter { value: 0, first_waiter: NOBODY }; never + 1],
            waiters: vec![Waiter { actor, counter: NOBODY, value: 0, next: NOBODY }; ports],
            arrivals: vec![VecDeque::new(); job.gate_sizes.len()],
            ports,
            kernels,
            gates,
            clusters,
            shared_threads,
            never,
        }
    }

    pub fn size(&self) -> usize {
        2 * self.counters.len() + 4 * self.waiters.len() + 12 * self.arrivals.len()
    }

    #[inline]
    pub fn value(&self, counter: usize) -> u32 {
        self.counters[counter].value
    }

    #[inline]
    pub fn wait(&mut self, lane: usize, actor: Actor, counter: usize, value: u32) {
        let next = std::mem::replace(&mut self.counters[counter].first_waiter, lane as u32);
        self.waiters[lane] = Waiter { actor, counter: counter as u32, value, next };
    }

    /// Ends a lane's wait, and says whether it had one.
    pub fn cancel(&mut self, lane: usize) -> bool {
        let counter = self.waiters[lane].counter;
        if counter != NOBODY {
            self.waiters[lane].value = 0;
            self.wake(counter as usize, &mut Vec::new());
        }
        counter != NOBODY
    }

    /// Wakes nobody.
    pub fn set(&mut self, counter: usize, value: u32) {
        self.counters[counter].value = value;
    }

    pub fn values(&self) -> impl Iterator<Item = u32> {
        self.counters.iter().map(|counter| counter.value)
    }

    /// Adds one, and moves those who waited for that to `ready`.
    #[inline]
    pub fn bump(&mut self, counter: usize, ready: &mut Vec<Actor>) {
        self.bump_quietly(counter);
        self.wake(counter, ready);
    }

    /// Adds one, when nobody can be waiting for the new value.
    #[inline]
    pub fn bump_quietly(&mut self, counter: usize) {
        self.counters[counter].value += 1;
    }

    #[inline]
    pub fn wake(&mut self, counter: usize, ready: &mut Vec<Actor>) {
        let Counter { value, first_waiter: mut lane } = self.counters[counter];
        let mut still_waiting = NOBODY;
        while lane != NOBODY {
            let waiter = &mut self.waiters[lane as usize];
            let next = waiter.next;
            if waiter.value <= value {
                waiter.counter = NOBODY;
                ready.push(waiter.actor);
            } else {
                waiter.next = std::mem::replace(&mut still_waiting, lane);
            }
            lane = next;
        }
        self.counters[counter].first_waiter = still_waiting;
    }

    /// One of `members` comes to the `index`-th meeting at a gate.
    #[inline]
    pub fn arrive(&mut self, gate: usize, index: u32, members: u32, ready: &mut Vec<Actor>) {
        let ahead = (index - self.value(self.gates + gate)) as usize;
        let arrivals = &mut self.arrivals[gate];
        if ahead == arrivals.len() {
            arrivals.push_back(0);
        }
        arrivals[ahead] += 1;
        // Each member comes to its meetings in order, so only the oldest can be complete.
        if arrivals[ahead] == members {
            arrivals.pop_front();
            self.bump(self.gates + gate, ready);
        }
    }
}
