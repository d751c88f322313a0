//! All that a run depends on, beside the schedule.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::sharing::Reasons;
use crate::plan::{Job, Slots, Why};
use crate::{CommId, Favour, Favours, IndexSet, OpId, StepId, WorldRank};

#[derive(Clone, Debug)]
pub struct Conditions {
    pub withheld: Favours,
    pub buffer_limit_bytes: u64,
    /// Whether the favours that are granted go only as far as NCCL's channels are sure to let them, and
    /// the device is crowded without the others.
    pub is_tight: bool,
    pub comm_order: CommOrder,
    /// In place of launch order, where `concurrency` is withheld.
    pub slots: Option<Arc<Slots>>,
    pub choice_policy: ChoicePolicy,
    /// An operation whose data never arrives, as a peer stops while that is on its way.
    pub lost: Option<(WorldRank, OpId)>,
    /// More such operations, for a proof that losing any of them does no harm. No witness has these.
    pub all_lost: Option<Arc<FxHashSet<(WorldRank, OpId)>>>,
}

impl Conditions {
    /// No limit on slots, and every order is that of the text.
    pub fn new(withheld: Favours, buffer_limit_bytes: u64) -> Self {
        Self {
            withheld,
            buffer_limit_bytes,
            is_tight: false,
            comm_order: CommOrder::FirstUse,
            slots: None,
            lost: None,
            all_lost: None,
            choice_policy: ChoicePolicy::prefer(Prefer::Text),
        }
    }

    /// With nothing held up by an order or a turn. With all favours, no real run is better off.
    #[must_use]
    pub fn in_no_order(self) -> Self {
        Self { comm_order: CommOrder::Ignored, choice_policy: ChoicePolicy::Ignored, ..self }
    }

    #[inline]
    pub(super) fn loses(&self, op: (WorldRank, OpId)) -> bool {
        self.lost == Some(op) || self.all_lost.as_ref().is_some_and(|all| all.contains(&op))
    }

    /// Whether a kernel posts its operations stage by stage.
    #[inline]
    pub fn has_stages(&self) -> bool {
        self.is_tight || self.withheld.contains(Favour::Concurrency)
    }

    pub fn active_slots(&self) -> Option<&Slots> {
        self.slots.as_deref().filter(|_| self.withheld.contains(Favour::Concurrency))
    }

    /// The reasons for which one step waits for another.
    pub(super) fn reasons(&self) -> Reasons {
        let mut reasons = Reasons::ALL;
        if !self.withheld.contains(Favour::AsyncHost) {
            reasons = reasons.without(Why::Teardown).without(Why::FullQueue).without(Why::GraphLaunch);
        }
        if !self.withheld.contains(Favour::Concurrency) || self.slots.is_some() {
            reasons = reasons.without(Why::LaunchOrder).without(Why::Crowded);
        }
        if !self.is_tight {
            reasons = reasons.without(Why::Crowded).without(Why::FullQueue);
        }
        reasons
    }

    /// Whether `choice_policy` can change where a run ends.
    pub fn have_choices(&self, job: &Job<'_>) -> bool {
        self.active_slots().is_some_and(Slots::is_any_crowded)
            || job.plans.iter().any(|plan| {
                !plan.stops.fragile.is_empty()
                    || plan.sharing.as_ref().is_some_and(|sharing| sharing.contests.meets(self.reasons()))
            })
    }
}

/// The order of the kernels of a launch that spans communicators. NCCL sorts them by a hash that all
/// ranks share (`ncclGroupCommJoin` in group.h).
#[derive(Clone, Debug)]
pub enum CommOrder {
    /// That of the text, which is one of NCCL's only where the ranks agree on it.
    FirstUse,
    /// Each communicator's place, by its id.
    Shared(Arc<[u32]>),
    /// Decided pair by pair, as a search needs it.
    Partial(PartialOrder),
    /// No kernel waits for another of its launch. No real run is better off than this.
    Ignored,
}

/// How the choices within each rank are made: between threads, for slots, and against a stop.
#[derive(Clone, Debug)]
pub enum ChoicePolicy {
    /// One at a time by preference. The `late` ones wait until there is no other, and go in their order.
    Picked { late: Arc<IndexSet<Turn>>, prefer: Prefer },
    /// By the caller.
    Open,
    /// Not at all: a step that some choice could hold up is parked, until the caller has proved that
    /// none does for good. What this machine has done is then done at the end of every run.
    Unproven,
    /// Nothing is held up by another thread or for a slot, and nothing is cut short. With all
    /// favours, no real run is better off than this.
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefer {
    Text,
    Reverse,
    Seeded(u64),
}

/// One move that is a choice. `part` is 0 for a start or an effect, and tells a step's others apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn {
    pub rank: WorldRank,
    pub step: StepId,
    pub part: u32,
}

impl ChoicePolicy {
    pub fn prefer(prefer: Prefer) -> Self {
        Self::Picked { late: Arc::default(), prefer }
    }

    pub fn is_late(&self, turn: &Turn) -> bool {
        matches!(self, Self::Picked { late, .. } if late.contains(turn))
    }

    pub fn late(late: IndexSet<Turn>) -> Self {
        Self::Picked { late: Arc::new(late), prefer: Prefer::Text }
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

    /// The pairs of a partial order.
    pub(super) fn decided(&self) -> impl Iterator<Item = (CommId, CommId)> {
        let later = if let Self::Partial(order) = self { Some(&order.later) } else { None };
        later
            .into_iter()
            .flatten()
            .flat_map(|(&first, later)| later.iter().map(move |&second| (first, second)))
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
