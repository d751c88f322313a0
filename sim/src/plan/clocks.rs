//! What is ordered before what on one rank, by streams, events, host waits, threads and communicators.
//!
//! These are vector clocks over a plan's lanes. Favours and the order among one launch's kernels
//! play no part, because a program may count on neither.

use std::rc::Rc;

use super::Plan;
use crate::{LaneId, StepId};

/// What is over when a step starts.
pub struct Clock<'a> {
    plan: &'a Plan,
    step: StepId,
    places: &'a [Option<usize>],
    counts: &'a [u32],
}

impl Clock<'_> {
    /// How many steps of `lane`, which must be tracked.
    pub fn count(&self, lane: LaneId) -> u32 {
        match self.plan.step(self.step) {
            own if own.lane == lane => own.ordinal,
            _ => self.places[lane.index()].map_or(0, |place| self.counts[place]),
        }
    }

    pub fn follows(&self, other: StepId) -> bool {
        self.count(self.plan.step(other).lane) > self.plan.step(other).ordinal
    }

    /// Whether it follows a step of its own lane by way of other lanes.
    pub fn follows_anyway(&self, other: StepId) -> bool {
        let other = self.plan.step(other);
        self.places[other.lane.index()].is_some_and(|place| self.counts[place] > other.ordinal)
    }
}

/// Visits the steps in the order of the text.
pub fn walk(plan: &Plan, tracked: impl Fn(LaneId) -> bool, visit: impl FnMut(StepId, &Clock<'_>)) {
    walk_from(plan, 0, tracked, visit);
}

/// The same with clocks for the communicators' lanes alone.
pub fn walk_comms(plan: &Plan, visit: impl FnMut(StepId, &Clock<'_>)) {
    walk(plan, |lane| plan.holds_kernels(lane), visit);
}

/// [`walk`] from the step of index `first` on. The clocks know nothing of earlier steps.
pub fn walk_from(
    plan: &Plan,
    first: usize,
    tracked: impl Fn(LaneId) -> bool,
    mut visit: impl FnMut(StepId, &Clock<'_>),
) {
    let mut width = 0;
    let mut next_place = || {
        width += 1;
        width - 1
    };
    let places: Vec<_> =
        (0..plan.lanes.len()).map(|lane| tracked(LaneId::new(lane)).then(&mut next_place)).collect();
    let steps = || (first..plan.steps.len()).map(StepId::new);
    let deps = |step| {
        plan.deps(step).iter().filter(|&&dep| dep.why.is_certain() && plan.awaited(dep).index() >= first)
    };

    // A step's clock is kept until the last step that waits for it, and shared until it changes.
    let mut uses = vec![0u32; plan.steps.len() - first];
    steps().flat_map(deps).for_each(|&dep| uses[plan.awaited(dep).index() - first] += 1);
    let mut kept: Vec<Option<Rc<[u32]>>> = vec![None; uses.len()];
    let mut current = vec![Rc::<[u32]>::from(vec![0; width]); plan.lanes.len()];

    for step in steps() {
        let lane = plan.step(step).lane.index();
        let counts = &mut current[lane];
        for &dep in deps(step) {
            let awaited = plan.awaited(dep).index() - first;
            let earlier = kept[awaited].as_ref().expect("kept until its last use");
            if earlier.iter().zip(counts.iter()).any(|(theirs, ours)| theirs > ours) {
                Rc::make_mut(counts)
                    .iter_mut()
                    .zip(earlier.iter())
                    .for_each(|(ours, theirs)| *ours = *theirs.max(ours));
            }
            if let Some(place) = places[dep.lane.index()].filter(|&place| counts[place] < dep.count) {
                Rc::make_mut(counts)[place] = dep.count;
            }
            uses[awaited] -= 1;
            kept[awaited].take_if(|_| uses[awaited] == 0);
        }
        visit(step, &Clock { plan, step, places: &places, counts });
        let own = step.index() - first;
        kept[own] = (uses[own] > 0).then(|| counts.clone());
    }
}
