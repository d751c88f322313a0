//! A run with values that someone watches, step by step.

use super::data::Data;
use super::element::{Element, with_element};
use super::{Memory, Seeded, Value};
use crate::DType;
use crate::machine::{Conditions, Driver, Event, Machine};
use crate::plan::Job;

/// Sees the memory on both sides of each event.
pub trait Watcher {
    fn before(&mut self, event: &Event, memory: &Memory);
    fn after(&mut self, event: &Event, memory: &Memory);
}

struct Watched<'j, 'w, W> {
    data: Data<'j>,
    seeded: Seeded,
    watcher: &'w mut W,
}

impl<W: Watcher> Driver for Watched<'_, '_, W> {
    const GREEDY: bool = false;

    fn pick(&mut self, ready: usize) -> usize {
        self.seeded.below(ready)
    }

    fn observe(&mut self, event: Event) {
        self.watcher.before(&event, &self.data.memory);
        self.data.observe(event.clone(), &mut self.seeded);
        self.watcher.after(&event, &self.data.memory);
    }
}

/// As [`run`](super::run), in one fixed interleaving. Returns the memory at the end, and whether
/// the run finished.
pub fn watch<'j>(
    job: &'j Job<'j>,
    conditions: Conditions,
    memory: Memory,
    by: &mut impl Watcher,
) -> (Memory, bool) {
    let mut driver = Watched { data: Data::new(job, memory), seeded: Seeded::new(0), watcher: by };
    let mut machine = Machine::new(job, conditions);
    machine.drive(&mut driver);
    (driver.data.memory, machine.is_finished())
}

/// The value of one element's little-endian bytes.
pub fn decode(dtype: DType, element: &[u8]) -> Value {
    with_element!(dtype, T => T::load(element).value())
}

/// What a given `value` becomes in an element: integers wrap, and floats round.
pub fn convert(dtype: DType, value: i64) -> Value {
    with_element!(dtype, T => T::from_int(value).value())
}
