//! One run with values, in an interleaving that a seed picks.

mod bulk;
mod data;
mod element;
mod halves;
mod memory;
mod route;
mod watch;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub use element::Value;
pub use memory::Memory;
pub use route::{ExchangeId, Route};
pub use watch::{Watcher, convert, decode, watch};

use crate::machine::{CommOrder, Conditions, Driver, Event, Machine};
use crate::plan::Job;
use crate::{StepId, WorldRank};
use data::Data;

/// Choices from a seed. They rest on `next_u64` alone, which `rand` keeps stable across machines
/// and versions.
pub struct Seeded(Xoshiro256PlusPlus);

impl Seeded {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    pub fn shuffled<T>(&mut self, items: impl Iterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.collect();
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last + 1)));
        items
    }

    pub fn comm_order(&mut self, job: &Job<'_>) -> CommOrder {
        let comms = job.program.comms.ids();
        match self.below(4) {
            0 => CommOrder::starting_with([], comms.len()),
            _ => CommOrder::starting_with(self.shuffled(job.program.comms.ids()), comms.len()),
        }
    }
}

/// One entry in the log of a run.
#[derive(Clone, Debug)]
pub enum Moment {
    Event(Event),
    Ended(WorldRank, StepId),
}

struct Interleaving<'j, 'l> {
    seeded: Seeded,
    /// Out of 8, how often the actor that just moved, or one that it woke, moves next. Bursts let
    /// one stream get far ahead, which uniform choices almost never do.
    stickiness: usize,
    data: Option<Data<'j>>,
    log: Option<&'l mut Vec<Moment>>,
}

impl Driver for Interleaving<'_, '_> {
    const GREEDY: bool = false;

    fn pick(&mut self, ready: usize) -> usize {
        if self.seeded.below(8) < self.stickiness { ready - 1 } else { self.seeded.below(ready) }
    }

    fn observe(&mut self, event: Event) {
        self.log.iter_mut().for_each(|log| log.push(Moment::Event(event.clone())));
        if let Some(data) = &mut self.data {
            data.observe(event, &mut self.seeded);
        }
    }

    fn ended(&mut self, rank: WorldRank, step: StepId) {
        self.log.iter_mut().for_each(|log| log.push(Moment::Ended(rank, step)));
    }
}

/// Runs until nothing can move, updating `memory` if there is one. Matched operations must agree
/// in kind, count, dtype and root.
pub fn run<'j>(
    job: &'j Job<'j>,
    conditions: Conditions,
    mut seeded: Seeded,
    memory: Option<Memory>,
    log: Option<&mut Vec<Moment>>,
) -> (Machine<'j>, Option<Memory>) {
    let stickiness = seeded.below(8);
    let mut driver =
        Interleaving { seeded, stickiness, data: memory.map(|memory| Data::new(job, memory)), log };
    let mut machine = Machine::new(job, conditions);
    machine.drive(&mut driver);
    (machine, driver.data.map(|data| data.memory))
}
