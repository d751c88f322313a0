//! What a rank's threads and unpolled launches share, and which of their calls can overtake others.
//!
//! A call takes effect at one moment. What it then has to wait for is whatever has joined the
//! queues that it watches, so that is known only in a run. This module has the bounds on it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Mode, Plan, StepKind, Why};
use crate::{IndexMap, LaneId, NameId, StepId};

type Watched = SmallVec<[(Resource, Why); 2]>;

#[derive(Debug, Default)]
pub(crate) struct Sharing {
    pub effects: Vec<Effect>,
    /// By `Effect::step` and by `Effect::forced_by`.
    pub effect_at: FxHashMap<StepId, u32>,
    pub queues: IndexMap<Resource, IndexMap<LaneId, Vec<Item>>>,
    /// For a step that can be held up by another thread's work: its effect, and where it looks.
    pub watches: FxHashMap<StepId, (u32, Watched)>,
    /// Every reason for which some effect is contested.
    pub contests: Reasons,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    Stream(NameId),
    /// Its records.
    Event(NameId),
    /// All kernels.
    Device,
}

#[derive(Debug)]
pub(crate) struct Effect {
    /// A launch, or the `Issue` before any other call.
    pub step: StepId,
    /// A `poll` with a timeout, at which an unfinished launch takes its place all the same.
    pub forced_by: Option<StepId>,
    /// The host's step by which it has happened.
    pub over_by: Option<StepId>,
    /// The same without `forced_by`: by then its kernels are really on the device.
    pub queued_by: Option<StepId>,
    /// The event that it records.
    pub records: Option<NameId>,
    /// Why its order against some other effect can matter.
    pub contests: Reasons,
}

impl Effect {
    /// A teardown is where a program goes after a `poll` has timed out, so it does not count on that `poll`.
    pub fn forced_for(&self, why: Why) -> Option<StepId> {
        self.forced_by.filter(|_| why != Why::Teardown)
    }

    pub fn over_for(&self, why: Why) -> Option<StepId> {
        if why == Why::Teardown { self.queued_by } else { self.over_by }
    }
}

/// Work in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub step: StepId,
    /// False if it waits only for what is ahead of it in the same queue, and so is never the cause.
    pub can_block: bool,
    /// How many items of the queue there are up to the last, this one included, that can block.
    pub(super) blocking: u32,
    pub(crate) effect: u32,
}

/// The work of one lane that may be ahead of some step. The first `sure` of it always is.
#[derive(Clone, Copy, Debug)]
pub struct Rivals<'p> {
    pub lane: LaneId,
    pub items: &'p [Item],
    pub sure: usize,
    pub why: Why,
}

/// A set of [`Why`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reasons(u16);

impl Reasons {
    pub const ALL: Self = Self(u16::MAX);

    #[must_use]
    pub fn with(self, why: Why) -> Self {
        Self(self.0 | 1 << why as u8)
    }

    #[must_use]
    pub fn without(self, why: Why) -> Self {
        Self(self.0 & !(1 << why as u8))
    }

    pub fn has(self, why: Why) -> bool {
        self.0 & 1 << why as u8 != 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl Sharing {
    pub fn effect(&self, effect: u32) -> &Effect {
        &self.effects[effect as usize]
    }

    pub fn queues(&self, resource: Resource) -> impl Iterator<Item = (LaneId, &[Item])> {
        self.queues.get(&resource).into_iter().flatten().map(|(&lane, items)| (lane, &items[..]))
    }
}

impl Plan {
    /// Whether `effect` has happened, in every run, when the host comes to `step`.
    pub(crate) fn is_over_at(&self, effect: &Effect, step: StepId, why: Why) -> bool {
        effect
            .over_for(why)
            .is_some_and(|end| end < step && self.threads.order(self.step(end).call, self.step(step).call))
    }

    /// The steps whose waits are fixed by `effect`.
    pub(crate) fn watchers(&self, effect: &Effect) -> impl Iterator<Item = StepId> + use<> {
        let count = match self.step(effect.step).kind {
            StepKind::Launch(launch) if self.launch(launch).mode == Mode::Captured => 0,
            StepKind::Launch(launch) => self.launch(launch).kernels.len() as u32,
            _ => 1,
        };
        (effect.step.0 + 1..=effect.step.0 + count).map(StepId)
    }

    /// The host's step at which `step` is put in its queue, if other threads can be ahead of it.
    pub fn issuer(&self, step: StepId) -> Option<StepId> {
        let sharing = self.sharing.as_ref()?;
        Some(sharing.effect(sharing.watches.get(&step)?.0).step)
    }

    /// The steps of which the first to be over puts `item` in its queue.
    pub fn moments(&self, item: Item, why: Why) -> impl Iterator<Item = StepId> {
        let effect = self.sharing.as_ref().map(|sharing| sharing.effect(item.effect));
        effect.into_iter().flat_map(move |effect| effect.forced_for(why).into_iter().chain([effect.step]))
    }

    /// The part of `items` that can be in the way of `own`, and how much of it always comes before.
    fn around<'p>(
        &self,
        sharing: &Sharing,
        own: &Effect,
        items: &'p [Item],
        why: Why,
    ) -> (&'p [Item], usize) {
        let sure = items.partition_point(|item| self.is_over_at(sharing.effect(item.effect), own.step, why));
        let is_open = |item: &Item| {
            let other = sharing.effect(item.effect).step;
            other != own.step && !self.is_over_at(own, other, why)
        };
        let open = &items[..sure + items[sure..].partition_point(is_open)];
        (&items[..open.last().map_or(0, |last| last.blocking as usize).max(sure)], sure)
    }

    /// All that `step` may find ahead of it for one of these reasons, beyond its `deps`.
    pub(crate) fn rivals(&self, step: StepId, reasons: Reasons) -> Vec<Rivals<'_>> {
        let Some((sharing, (effect, watched))) =
            self.sharing.as_deref().and_then(|sharing| Some((sharing, sharing.watches.get(&step)?)))
        else {
            return Vec::new();
        };
        let (own, mut found) = (sharing.effect(*effect), Vec::new());
        for &(resource, why) in watched.iter().filter(|(_, why)| reasons.has(*why)) {
            for (lane, items) in sharing.queues(resource).filter(|(lane, _)| *lane != self.step(step).lane) {
                let (items, sure) = match (resource, self.around(sharing, own, items, why)) {
                    // Any record may be replaced by a later one.
                    (Resource::Event(_), (items, sure)) => (&items[sure.saturating_sub(1)..], 0),
                    (_, around) => around,
                };
                found.extend((!items.is_empty()).then_some(Rivals { lane, items, sure, why }));
            }
        }
        found
    }

    /// Marks both sides of every pair of effects whose order is open and can matter.
    pub(super) fn find_contests(&self, sharing: &mut Sharing) {
        // For each queue and reason, where ranges of contested items start and end.
        let mut edges: FxHashMap<(Resource, LaneId, Why), Vec<i32>> = FxHashMap::default();
        let mut marks = Vec::new();
        let watches = sharing
            .watches
            .values()
            .flat_map(|(effect, watched)| watched.iter().map(|&watch| (*effect, watch)));
        let records = (0..)
            .zip(&sharing.effects)
            .filter_map(|(id, effect)| Some((id, (Resource::Event(effect.records?), Why::Event))));
        for (effect, (resource, why)) in watches.chain(records) {
            for (lane, all) in sharing.queues(resource) {
                let (items, sure) = self.around(sharing, sharing.effect(effect), all, why);
                if sure < items.len() {
                    marks.push((effect, why));
                    let edges = edges.entry((resource, lane, why)).or_insert_with(|| vec![0; all.len() + 1]);
                    edges[sure] += 1;
                    edges[items.len()] -= 1;
                }
            }
        }
        for ((resource, lane, why), edges) in edges {
            let mut open = 0;
            for (item, edge) in sharing.queues[&resource][&lane].iter().zip(edges) {
                open += edge;
                marks.extend((open > 0 && item.can_block).then_some((item.effect, why)));
            }
        }
        for (effect, why) in marks {
            let contests = &mut sharing.effects[effect as usize].contests;
            (*contests, sharing.contests) = (contests.with(why), sharing.contests.with(why));
        }
    }
}
