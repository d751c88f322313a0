//! Whether some run gets stuck, or some run finishes, over the model's choices.
//!
//! Most schedules have no choice, and take one pass. The choices are the order of communicators in
//! a launch (`orders`), and the order of launches that overlap an unpolled one (`turns`).

mod orders;
mod turns;

use collcheck_sim::machine::{CommOrder, Conditions, Machine, Turns};
use collcheck_sim::plan::{Job, StepKind};
use collcheck_sim::{Favour, Favours};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Stuck,
    Finished,
}

pub(crate) enum Answer<'j> {
    /// The end of a run in one definite order.
    Found(Box<Machine<'j>>),
    Impossible,
    OutOfBudget,
}

pub(crate) struct Search<'j> {
    pub job: &'j Job<'j>,
    pub buffer_limit_bytes: u64,
    /// For each question, in moves of the machine and words copied. The first pass is free.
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
    let mut machine = Machine::new(job, conditions);
    machine.drain();
    machine
}

impl<'j> Search<'j> {
    pub fn conditions(&self, withheld: Favours, comm_order: CommOrder) -> Conditions {
        Conditions {
            withheld,
            buffer_limit_bytes: self.buffer_limit_bytes,
            comm_order,
            turns: Turns::default(),
        }
    }

    pub fn spans_communicators(&self) -> bool {
        self.job.plans.iter().any(|plan| plan.kernels.len() > plan.launches.len())
    }

    /// Whether it can matter when an unpolled launch is queued.
    pub fn has_turns(&self, withheld: Favours) -> bool {
        self.job.plans.iter().any(|plan| {
            let mut steps = plan.windows.iter().flat_map(|window| &window.steps);
            steps.any(|(step, _)| match plan.step(*step).kind {
                StepKind::Meet { .. } => withheld.contains(Favour::AsyncHost),
                _ => withheld.contains(Favour::Concurrency),
            })
        })
    }

    pub fn find(&self, goal: Goal, withheld: Favours) -> Answer<'j> {
        let mut budget = Budget(self.budget);
        let mut conditions = self.conditions(withheld, CommOrder::FirstUse);
        let mut turns = self.has_turns(withheld).then(|| turns::Odometer::new(self.job));
        loop {
            let first_use = pass(self.job, conditions.clone());
            if goal.is_reached(&first_use) {
                return Answer::Found(Box::new(first_use));
            }
            if self.spans_communicators() {
                match orders::find(self.job, &conditions, goal, &mut budget) {
                    Answer::Impossible => {}
                    answer => return answer,
                }
            }
            match turns.as_mut().and_then(turns::Odometer::advance) {
                None => return Answer::Impossible,
                Some(_) if !budget.spend(first_use.moves + first_use.size()) => return Answer::OutOfBudget,
                Some(next) => conditions.turns = next,
            }
        }
    }
}
