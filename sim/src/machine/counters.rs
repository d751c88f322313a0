//! The machine's state: counters that only grow, and who waits for each.

use std::collections::VecDeque;

use super::Actor;
use crate::plan::{Job, MANY_LANES};

const NOBODY: u32 = u32::MAX;

/// In order: steps done by each lane, offers made at each port, kernels finished by each rank,
/// meetings complete at each gate, kernels arrived in each cluster, visits of each shared thread,
/// and one that stays 0.
#[derive(Clone, Debug)]
pub(super) struct Counters {
    counters: Vec<Counter>,
    /// By lane. An actor waits for one counter at a time, so the lists can run through here.
    waiters: Vec<Waiter>,
    /// Where a rank has many lanes, one list would be long, so those who wait for a lane are listed by value.
    /// Each lane's lists start at this index of `first_waiters`. Both are empty in other jobs.
    by_value: Vec<u32>,
    first_waiters: Vec<u32>,
    /// For each gate, how many have come to its first meeting that is not complete, and to each later one.
    arrivals: Vec<(u32, VecDeque<u32>)>,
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
    /// The least value that it or one of the next waits for. Below that, the list is not walked.
    least: u32,
}

impl Counters {
    pub fn new(job: &Job<'_>) -> Self {
        let ports = job.layout.lanes;
        let kernels = ports + job.layout.ports;
        let gates = kernels + job.program.world_size();
        let clusters = gates + job.gate_sizes.len();
        let shared_threads = clusters + job.clusters.sizes.len();
        let never = shared_threads + job.program.shared_threads.members.len();
        let actor = Actor { rank: crate::WorldRank(0), lane: crate::plan::HOST };
        let (mut by_value, mut lists) = (Vec::new(), 0);
        if job.plans.iter().any(|plan| plan.lanes.len() > MANY_LANES) {
            by_value.resize(ports, 0);
            job.each_lane(|rank, lane| {
                by_value[job.layout.lane(rank, lane)] = lists as u32;
                lists += job.plan(rank).lanes[lane.index()].steps.len() + 1;
            });
        }
        Self {
            counters: vec![Counter { value: 0, first_waiter: NOBODY }; never + 1],
            waiters: vec![Waiter { actor, counter: NOBODY, value: 0, next: NOBODY, least: 0 }; ports],
            by_value,
            first_waiters: vec![NOBODY; lists],
            arrivals: vec![(0, VecDeque::new()); job.gate_sizes.len()],
            ports,
            kernels,
            gates,
            clusters,
            shared_threads,
            never,
        }
    }

    pub fn size(&self) -> usize {
        2 * self.counters.len() + 4 * self.waiters.len() + self.first_waiters.len() + 12 * self.arrivals.len()
    }

    #[inline]
    pub fn value(&self, counter: usize) -> u32 {
        self.counters[counter].value
    }

    /// Of the list that has those who wait for this value.
    #[inline]
    fn first_waiter(&mut self, counter: usize, value: u32) -> &mut u32 {
        match self.by_value.get(counter) {
            Some(first) => &mut self.first_waiters[(first + value) as usize],
            None => &mut self.counters[counter].first_waiter,
        }
    }

    #[inline]
    pub fn wait(&mut self, lane: usize, actor: Actor, counter: usize, value: u32) {
        let next = std::mem::replace(self.first_waiter(counter, value), lane as u32);
        let least = self.least(next).min(value);
        self.waiters[lane] = Waiter { actor, counter: counter as u32, value, next, least };
    }

    #[inline]
    fn least(&self, first_waiter: u32) -> u32 {
        self.waiters.get(first_waiter as usize).map_or(u32::MAX, |waiter| waiter.least)
    }

    /// Ends a lane's wait, and says whether it had one.
    pub fn cancel(&mut self, lane: usize) -> bool {
        let counter = self.waiters[lane].counter;
        if counter != NOBODY {
            let awaited = std::mem::take(&mut self.waiters[lane].value);
            self.wake_list(counter as usize, awaited, &mut Vec::new());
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
        let value = self.value(counter);
        let first = *self.first_waiter(counter, value);
        if self.least(first) <= value {
            self.wake_list(counter, value, ready);
        }
    }

    /// Of those who are listed with the waiters for `awaited`.
    fn wake_list(&mut self, counter: usize, awaited: u32, ready: &mut Vec<Actor>) {
        let (value, mut lane) = (self.value(counter), *self.first_waiter(counter, awaited));
        let (mut still_waiting, mut least) = (NOBODY, u32::MAX);
        while lane != NOBODY {
            let waiter = &mut self.waiters[lane as usize];
            let next = waiter.next;
            if waiter.value <= value {
                waiter.counter = NOBODY;
                ready.push(waiter.actor);
            } else {
                least = least.min(waiter.value);
                (waiter.next, waiter.least) = (std::mem::replace(&mut still_waiting, lane), least);
            }
            lane = next;
        }
        *self.first_waiter(counter, awaited) = still_waiting;
    }

    /// One of `members` comes to the `index`-th meeting at a gate.
    #[inline]
    pub fn arrive(&mut self, gate: usize, index: u32, members: u32, ready: &mut Vec<Actor>) {
        let ahead = (index - self.value(self.gates + gate)) as usize;
        let (first, later) = &mut self.arrivals[gate];
        match ahead.checked_sub(1) {
            None => *first += 1,
            Some(place) if place == later.len() => later.push_back(1),
            Some(place) => later[place] += 1,
        }
        // Each member comes to its meetings in order, so only the oldest can be complete.
        if *first == members {
            *first = later.pop_front().unwrap_or(0);
            self.bump(self.gates + gate, ready);
        }
    }
}
