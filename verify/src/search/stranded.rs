//! Dropped data for an operation that its own rank would stop.
//!
//! That does no harm if the rank gets to its stop all the same. But its host may wait for the operation by way of
//! other ranks, or in the teardown of another communicator.

use std::sync::Arc;

use collcheck_sim::plan::{Job, Plan, StepKind};
use collcheck_sim::{Favours, OpId, StepId, WorldRank};

use super::in_flight::takes_data;
use super::{Answer, Budget, Goal, LostData, Search};

/// The operations that take data from a rank that stops, and whose own rank has a stop that something could hold up.
pub(crate) fn receipts_before_stops(job: &Job<'_>) -> Vec<(WorldRank, OpId)> {
    let doubtful = Vec::from_iter(job.plans.iter().map(ops_of_doubtful_stops));
    let mut receipts = Vec::new();
    for rank in job.program.ranks() {
        let is_exposed =
            |&&op: &&OpId| takes_data(job, rank, op) && job.stops_of_senders(rank, op).next().is_some();
        receipts.extend(doubtful[job.plan_index(rank)].iter().filter(is_exposed).map(|&op| (rank, op)));
    }
    receipts
}

fn ops_of_doubtful_stops(plan: &Plan) -> Vec<OpId> {
    if !plan.has_fragile_steps() {
        return Vec::new();
    }
    let never_waits = |&step: &StepId| {
        matches!(
            plan.step(step).kind,
            StepKind::Issue | StepKind::Local | StepKind::Stop(_) | StepKind::Leave(_) | StepKind::Crash
        ) && plan.deps(step).is_empty()
            && plan.issuer(step).is_none()
    };
    let main = &plan.lanes[collcheck_sim::plan::HOST.index()].steps;
    let surely_made = &main[..main.iter().take_while(|step| never_waits(step)).count()];
    let is_in_doubt = |step| {
        let end = plan.stop_of(step).or(plan.crash());
        plan.is_fragile(step) && end.is_none_or(|end| surely_made.binary_search(&end).is_err())
    };
    let kernels = plan
        .kernels
        .iter()
        .filter(|kernel| plan.kernel_at(kernel.step).is_some() && is_in_doubt(kernel.step));
    kernels.flat_map(|kernel| kernel.ops.clone().map(OpId)).collect()
}

impl<'j> Search<'j> {
    /// For a job in which no run gets stuck otherwise.
    pub fn find_stranded(&self, receipts: &[(WorldRank, OpId)], withheld: Favours) -> LostData<'j> {
        if self.survives(receipts, withheld) {
            return LostData::Impossible;
        }
        let (mut budget, mut losable) = (Budget(self.budget), Vec::new());
        for &(rank, op) in receipts {
            match self.lose(rank, op, withheld, &mut budget) {
                LostData::Impossible => {}
                LostData::Suspected(_) => losable.push((rank, op)),
                other => return other,
            }
        }
        match losable.first() {
            Some(&(rank, _)) if !self.survives(&losable, withheld) => LostData::Suspected(rank),
            _ => LostData::Impossible,
        }
    }

    /// Whether no run gets stuck even if all of these go without their data.
    fn survives(&self, lost: &[(WorldRank, OpId)], withheld: Favours) -> bool {
        let search = Self { all_lost: Some(Arc::new(lost.iter().copied().collect())), ..self.clone() };
        matches!(search.find(Goal::Stuck, withheld), Answer::Impossible)
    }
}
