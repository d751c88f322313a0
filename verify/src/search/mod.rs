//! Whether some run gets stuck, or some run finishes, over the model's choices.
//!
//! Most schedules have no choice, and take one pass. `orders` decides those whose only choice is
//! the order of communicators. For the rest, `proof` shows that no run gets stuck, seeded runs and
//! the proof's suspicions find one that does, and `explore` lists what neither could settle.

mod explore;
mod formula;
mod in_flight;
mod orders;
mod proof;
mod solver;
mod stranded;
mod suspect;
mod trim;

use std::sync::Arc;

use collcheck_sim::machine::{ChoicePolicy, CommOrder, Conditions, Machine, Prefer};
use collcheck_sim::plan::{Job, Slots};
use collcheck_sim::progress::BufferLimit;
use collcheck_sim::run::Seeded;
use collcheck_sim::{Favours, OpId, WorldRank};
use rustc_hash::FxHashSet;

pub(crate) use in_flight::LostData;
pub(crate) use orders::plain_order;
use proof::{Outcome, Reach};
pub(crate) use stranded::receipts_before_stops;

/// Runs that are tried before the costlier ways, and at most after them.
const FIRST_SAMPLES: u64 = 5;
const MOST_SAMPLES: u64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Stuck,
    Finished,
}

pub(crate) enum Answer<'j> {
    /// The end of a run in one definite order.
    Found(Box<Machine<'j>>),
    Impossible,
    /// With the number of whole runs that were tried.
    OutOfBudget(u64),
}

#[derive(Clone)]
pub(crate) struct Search<'j> {
    pub job: &'j Job<'j>,
    pub buffer_limit: BufferLimit,
    pub is_tight: bool,
    /// The order of communicators that is tried first.
    pub plain_order: CommOrder,
    pub slots: Option<Arc<Slots>>,
    pub all_lost: Option<Arc<FxHashSet<(WorldRank, OpId)>>>,
    /// For each question, in moves of the machine, words copied and the solver's steps. The first
    /// passes are free.
    pub budget: u64,
}

/// What is left of one question's budget.
struct Budget(u64);

impl Budget {
    /// False once the work asked for is more than there was.
    fn spend(&mut self, work: u64) -> bool {
        let enough = work <= self.0;
        self.0 = self.0.saturating_sub(work);
        enough
    }
}

impl Goal {
    fn is_reached(self, machine: &Machine<'_>) -> bool {
        machine.is_finished() == (self == Self::Finished)
    }
}

pub(crate) fn pass<'j>(job: &'j Job<'j>, conditions: Conditions) -> Machine<'j> {
    Machine::at_end(job, conditions)
}

/// The end of a run in no order, if even that is stuck. Such a hang is best told without an order.
pub(crate) fn stuck_in_any_order<'j>(job: &'j Job<'j>, conditions: Conditions) -> Option<Machine<'j>> {
    Some(pass(job, conditions.in_no_order())).filter(|machine| !machine.is_finished())
}

impl<'j> Search<'j> {
    pub fn conditions(&self, withheld: Favours) -> Conditions {
        let (limit, is_tight) = (self.buffer_limit, self.is_tight);
        let limit_bytes = if is_tight { limit.sure_bytes() } else { limit.most_bytes() };
        let (slots, comm_order) = (self.slots.clone(), self.plain_order.clone());
        let all_lost = self.all_lost.clone();
        Conditions { slots, is_tight, comm_order, all_lost, ..Conditions::new(withheld, limit_bytes) }
    }

    fn spans_communicators(&self) -> bool {
        self.job.plans.iter().any(|plan| plan.kernels.len() > plan.launches.len())
    }

    pub fn has_turns(&self, withheld: Favours) -> bool {
        self.conditions(withheld).have_choices(self.job)
    }

    pub fn has_choices(&self, withheld: Favours) -> bool {
        self.spans_communicators() || self.has_turns(withheld)
    }

    /// `Goal::Finished` is for all favours only.
    pub fn find(&self, goal: Goal, withheld: Favours) -> Answer<'j> {
        let (base, mut budget) = (self.conditions(withheld), Budget(self.budget));
        let as_written = pass(self.job, base.clone());
        if goal.is_reached(&as_written) {
            return Answer::Found(Box::new(as_written));
        }
        let cost = as_written.moves + as_written.size();
        drop(as_written);
        if !self.has_choices(withheld) {
            return Answer::Impossible;
        }
        if !self.has_turns(withheld) {
            return orders::find(self.job, &base, goal, &mut budget);
        }
        let samples = (self.budget / 4 / cost).min(MOST_SAMPLES);
        match self.among_turns(&base, goal, samples, &mut budget) {
            Answer::Found(stuck) if goal == Goal::Stuck => {
                Answer::Found(Box::new(trim::fewest_late_turns(*stuck, Budget(self.budget / 2 + 40 * cost))))
            }
            answer => answer,
        }
    }

    fn among_turns(&self, base: &Conditions, goal: Goal, samples: u64, budget: &mut Budget) -> Answer<'j> {
        let mut orders = vec![base.comm_order.clone()];
        orders.extend(self.spans_communicators().then(|| CommOrder::Partial(Default::default())));
        let mut open: Vec<_> =
            orders.into_iter().map(|comm_order| Conditions { comm_order, ..base.clone() }).collect();
        let mut suspects = Vec::new();
        for reach in [Reach::Near, Reach::Far] {
            open.retain(|conditions| {
                goal == Goal::Finished
                    || match proof::attempt(self.job, conditions, reach, budget) {
                        Outcome::NeverStuck => false,
                        Outcome::Suspect(conditions) => {
                            suspects.push(conditions);
                            true
                        }
                        Outcome::Unknown => true,
                    }
            });
            if open.is_empty() {
                return Answer::Impossible;
            }
            let seeds = if reach == Reach::Near { 0..FIRST_SAMPLES } else { 0..0 };
            if let Some(found) =
                self.first_to_reach(goal, seeds.map(|seed| self.sample(base, seed)).chain(suspects.drain(..)))
            {
                return found;
            }
        }
        let mut is_complete = true;
        for conditions in open {
            match explore::find(self.job, conditions, goal, budget) {
                Answer::Impossible => {}
                Answer::OutOfBudget(_) => is_complete = false,
                found => return found,
            }
        }
        if is_complete {
            return Answer::Impossible;
        }
        let more = (FIRST_SAMPLES..FIRST_SAMPLES + samples).map(|seed| self.sample(base, seed));
        self.first_to_reach(goal, more).unwrap_or(Answer::OutOfBudget(1 + FIRST_SAMPLES + samples))
    }

    fn sample(&self, base: &Conditions, seed: u64) -> Conditions {
        match seed {
            0 => Conditions { choice_policy: ChoicePolicy::prefer(Prefer::Reverse), ..base.clone() },
            _ => Conditions {
                choice_policy: ChoicePolicy::prefer(Prefer::Seeded(seed)),
                comm_order: if self.spans_communicators() {
                    Seeded::new(seed).comm_order(self.job)
                } else {
                    CommOrder::FirstUse
                },
                ..base.clone()
            },
        }
    }

    fn first_to_reach(&self, goal: Goal, runs: impl Iterator<Item = Conditions>) -> Option<Answer<'j>> {
        let found =
            runs.map(|conditions| pass(self.job, conditions)).find(|machine| goal.is_reached(machine));
        found.map(|machine| Answer::Found(Box::new(machine)))
    }
}
