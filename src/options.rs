//! Settings for checking and running.

use std::collections::BTreeSet;
use std::sync::Arc;

use collcheck_sim::Favours;
use collcheck_verify::Sites;

use crate::Favour;

/// Settings for [`Schedule::check_with`](crate::Schedule::check_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CheckOptions {
    pub(crate) assumed: Favours,
    pub(crate) ignore_assumptions: bool,
    pub(crate) buffer_limit_bytes: Option<u64>,
    pub(crate) slots: Option<SlotLimit>,
    pub(crate) crash: Option<u32>,
    pub(crate) budget: Option<u64>,
    pub(crate) known_races: Option<Arc<BTreeSet<Sites>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotLimit {
    Count(u32),
    Fewest,
}

impl CheckOptions {
    /// Assumes only what the schedule itself does.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes `favour` as granted.
    pub fn assume(self, favour: Favour) -> Self {
        Self { assumed: self.assumed.with(favour), ..self }
    }

    /// Disregards the schedule's own `assume` statements.
    pub fn ignore_assumptions(self) -> Self {
        Self { ignore_assumptions: true, ..self }
    }

    /// How much a link can buffer, in place of the schedule's, or of surely 512 KiB and at most 256 MiB.
    pub fn buffer_limit(self, bytes: u64) -> Self {
        Self { buffer_limit_bytes: Some(bytes), ..self }
    }

    /// Without `concurrency`, a device runs at most `count` kernels at once, and starts the ready
    /// ones in any order.
    pub fn slots(self, count: u32) -> Self {
        Self { slots: Some(SlotLimit::Count(count)), ..self }
    }

    /// Finds [how many slots](crate::Report::slots_needed) the schedule needs, and checks it with those.
    pub fn fewest_slots(self) -> Self {
        Self { slots: Some(SlotLimit::Fewest), ..self }
    }

    /// Also tries a [crash](crate::Report::crashes) of this world rank at every point.
    pub fn crash(self, rank: u32) -> Self {
        Self { crash: Some(rank), ..self }
    }

    /// How many steps each search may take before the verdict is inconclusive.
    pub fn budget(self, steps: u64) -> Self {
        Self { budget: Some(steps), ..self }
    }
}

/// Settings for [`Schedule::run_with`](crate::Schedule::run_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct RunOptions {
    pub(crate) seed: u64,
    pub(crate) data_seed: u64,
    pub(crate) values: bool,
    pub(crate) withheld: Favours,
    pub(crate) buffer_limit_bytes: Option<u64>,
    pub(crate) slots: Option<u32>,
    pub(crate) memory_limit_bytes: u64,
    pub(crate) trace: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            seed: 0,
            data_seed: 0,
            values: true,
            withheld: Favours::NONE,
            buffer_limit_bytes: None,
            slots: None,
            memory_limit_bytes: 1 << 30,
            trace: false,
        }
    }
}

impl RunOptions {
    /// Seed 0, with every favour granted.
    pub fn new() -> Self {
        Self::default()
    }

    /// Picks the interleaving. It has no effect on the buffers' first contents.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Picks the contents of the buffers that are given none.
    pub fn data_seed(self, data_seed: u64) -> Self {
        Self { data_seed, ..self }
    }

    /// Runs without `favour`.
    pub fn withhold(self, favour: Favour) -> Self {
        Self { withheld: self.withheld.with(favour), ..self }
    }

    /// Runs without `concurrency`, on devices that start up to `count` kernels in a seeded order.
    pub fn slots(self, count: u32) -> Self {
        Self { slots: Some(count), ..self.withhold(Favour::Concurrency) }
    }

    /// The largest message that is buffered, in place of the schedule's or 256 MiB.
    pub fn buffer_limit(self, bytes: u64) -> Self {
        Self { buffer_limit_bytes: Some(bytes), ..self }
    }

    /// The most that all ranks' buffers may take together, in place of 1 GiB.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit_bytes: bytes, ..self }
    }

    /// Finds out only whether the run finishes, which needs no memory for buffers.
    pub fn without_values(self) -> Self {
        Self { values: false, ..self }
    }
}
