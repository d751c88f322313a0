//! All that a run depends on, beside the schedule.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{CommId, Favours, StepId, WorldRank};

#[derive(Clone, Debug)]
pub struct Conditions {
    pub withheld: Favours,
    pub buffer_limit_bytes: u64,
    pub comm_order: CommOrder,
    pub turns: Turns,
}

/// The order of the kernels of a launch that spans communicators. NCCL before 2.26 uses the order
/// of first use; later ones sort by a hash that all ranks share (`ncclGroupCommJoin` in group.h).
#[derive(Clone, Debug)]
pub enum CommOrder {
    FirstUse,
    /// Each communicator's place, by its id.
    Shared(Arc<[u32]>),
    /// Decided pair by pair, as a search needs it.
    Partial(PartialOrder),
    /// No kernel waits for another of its launch. No real run is better off than this.
    Ignored,
}

/// The order in which the steps of each [`crate::plan::Window`] take effect.
#[derive(Clone, Debug)]
pub enum Turns {
    /// Whichever is ready first.
    Free,
    /// These orders, by rank and window, and elsewhere the order of the text.
    Preferred(Arc<FxHashMap<(WorldRank, u32), Vec<StepId>>>),
}

impl Default for Turns {
    fn default() -> Self {
        Self::Preferred(Arc::default())
    }
}

impl CommOrder {
    /// These communicators first, in this order, then the rest of the `count` by id.
    pub fn starting_with(first: impl IntoIterator<Item = CommId>, count: usize) -> Self {
        let mut places = vec![None; count];
        let mut next = 0;
        for comm in first.into_iter().chain((0..count).map(CommId::new)) {
            places[comm.index()].get_or_insert_with(|| {
                next += 1;
                next
            });
        }
        Self::Shared(places.into_iter().flatten().collect())
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Partial(order) => order.later.values().map(|later| 8 + 2 * later.len()).sum(),
            _ => 0,
        }
    }
}

/// Kept transitively closed.
#[derive(Clone, Debug, Default)]
pub struct PartialOrder {
    later: FxHashMap<CommId, FxHashSet<CommId>>,
}

impl PartialOrder {
    pub(super) fn is_before(&self, a: CommId, b: CommId) -> Option<bool> {
        let holds = |a, b| self.later.get(&a).is_some_and(|later| later.contains(&b));
        if holds(a, b) { Some(true) } else { holds(b, a).then_some(false) }
    }

    pub(super) fn insert(&mut self, first: CommId, second: CommId) {
        let mut added = self.later.entry(second).or_default().clone();
        added.insert(second);
        self.later.entry(first).or_default();
        for (comm, later) in &mut self.later {
            if *comm == first || later.contains(&first) {
                later.extend(&added);
            }
        }
    }

    /// The communicators that were ordered, in one sequence that agrees with every decision.
    pub fn sequence(&self) -> Vec<CommId> {
        let mut comms: Vec<_> = self.later.keys().copied().collect();
        comms.sort_by_key(|comm| (std::cmp::Reverse(self.later[comm].len()), *comm));
        comms
    }
}
