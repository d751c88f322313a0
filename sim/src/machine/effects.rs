//! A call that takes effect among other threads' calls, and work that is stopped.

use super::{ChoicePolicy, Machine};
use crate::plan::sharing::{Effect, Resource};
use crate::plan::{Plan, Rivals, Why};
use crate::{StepId, WorldRank};

impl<'j> Machine<'j> {
    fn has_happened(&self, rank: WorldRank, effect: &Effect, why: Why) -> bool {
        self.is_done(rank, effect.step) || effect.forced_for(why).is_some_and(|step| self.is_done(rank, step))
    }

    /// Whether `step` is the moment of an effect that could be overtaken, or could overtake.
    pub(super) fn is_contested(&self, plan: &Plan, rank: WorldRank, step: StepId) -> bool {
        let effect =
            plan.sharing.as_ref().and_then(|sharing| Some(sharing.effect(*sharing.effect_at.get(&step)?)));
        effect.is_some_and(|effect| {
            let with_teardown = step == effect.step && effect.contests.has(Why::Teardown);
            let others = effect.contests.without(Why::Teardown);
            (with_teardown && self.reasons.has(Why::Teardown) && !self.is_done(rank, step))
                || (others.meets(self.reasons) && !self.has_happened(rank, effect, Why::Issued))
        })
    }

    /// Whether the kernels of this launch have no fixed place in the rank's launch order.
    #[inline]
    pub(super) fn is_out_of_order(&self, plan: &Plan, launch: u32) -> bool {
        plan.sharing.as_ref().is_some_and(|sharing| {
            sharing.effect(sharing.effect_at[&plan.launch(launch).step]).contests.has(Why::LaunchOrder)
        })
    }

    /// The other threads' work that `step` may have to wait for, under these conditions.
    pub fn rivals(&self, rank: WorldRank, step: StepId) -> Vec<Rivals<'j>> {
        self.job.plan(rank).rivals(step, self.reasons)
    }

    /// Fixes what the call waits for. `step` is about to be over.
    pub(super) fn take_effect(&mut self, plan: &Plan, rank: WorldRank, step: StepId) {
        let Some(sharing) = &plan.sharing else { return };
        let Some(effect) = sharing.effect_at.get(&step).map(|&effect| sharing.effect(effect)) else { return };
        if self.has_happened(rank, effect, Why::Issued)
            || matches!(self.conditions.choice_policy, ChoicePolicy::Ignored)
        {
            return;
        }
        for watcher in plan.watchers(effect) {
            let mut ahead = Vec::new();
            if matches!(self.conditions.choice_policy, ChoicePolicy::Unproven) {
                let rivals = self.rivals(rank, watcher).into_iter();
                ahead.extend(
                    rivals.filter_map(|rivals| Some((rivals.items[..rivals.sure].last()?.step, rivals.why))),
                );
            } else if let Some((_, watched)) = sharing.watches.get(&watcher) {
                for &(resource, why) in watched.iter().filter(|(_, why)| self.reasons.has(*why)) {
                    if let Resource::Event(event) = resource {
                        ahead.extend(self.latest_records.get(&(rank, event)).map(|&record| (record, why)));
                        continue;
                    }
                    for (_, items) in sharing.queues(resource) {
                        let joined = items.partition_point(|item| {
                            self.has_happened(rank, sharing.effect(item.effect), why)
                        });
                        ahead.extend(items[..joined].last().map(|item| (item.step, why)));
                    }
                }
            }
            ahead.retain(|&(other, _)| {
                !self.is_done(rank, other) && plan.step(other).lane != plan.step(watcher).lane
            });
            if !ahead.is_empty() {
                self.bound.insert(
                    (rank, watcher),
                    ahead.into_iter().map(|(other, why)| plan.until(other, why)).collect(),
                );
            }
        }
        if let Some(event) = effect.records {
            self.latest_records.insert((rank, event), StepId(step.0 + 1));
        }
    }

    pub fn is_stopped(&self, rank: WorldRank, step: StepId) -> bool {
        self.job.plan(rank).stop_of(step).is_some_and(|stop| self.is_done(rank, stop))
    }

    pub fn has_crashed(&self, rank: WorldRank) -> bool {
        self.job.plan(rank).crash().is_some_and(|crash| self.is_done(rank, crash))
    }

    /// After a stop or a crash, whatever `rank`'s actors wait for may no longer hold them.
    pub(super) fn interrupt(&mut self, rank: WorldRank) {
        self.withdraw(rank);
        self.ready
            .extend(self.undecided.extract_if(.., |waiting| waiting.0.rank == rank).map(|waiting| waiting.0));
        for actor in self.actors_of(rank) {
            if self.counters.cancel(self.index(actor)) {
                self.ready.push(actor);
            }
        }
    }
}
