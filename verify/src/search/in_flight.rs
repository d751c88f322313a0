//! Whether a rank can abort or crash while data that it has sent is on its way to a rank that waits for it.
//!
//! A kernel is over once its data is in NCCL's buffers, and a stop drops what the proxy thread has not
//! sent. So each receiver in turn is left waiting, to see whether a sender gets to its stop regardless.

use collcheck_sim::machine::{Conditions, Machine};
use collcheck_sim::plan::{Job, Offers, Port, PortKind, StepKind, clocks};
use collcheck_sim::program::Comms;
use collcheck_sim::progress::Awaited;
use collcheck_sim::{Favours, LaneId, OpId, StepId, WorldRank};
use rustc_hash::FxHashMap;

use super::{Budget, FIRST_SAMPLES, Search, pass};

pub(crate) enum LostData<'j> {
    Found(Box<Machine<'j>>),
    Impossible,
    /// This receiver may be left waiting, though no run that was tried shows it. More budget would not help.
    Suspected(WorldRank),
    OutOfBudget,
}

impl<'j> Search<'j> {
    /// For a job in which no run gets stuck otherwise.
    pub fn find_lost_data(&self) -> LostData<'j> {
        let job = self.job;
        if !job.program.stops_work() {
            return LostData::Impossible;
        }
        let mut receipts = FxHashMap::default();
        let (mut budget, mut answer, mut known) =
            (Budget(self.budget), LostData::Impossible, FxHashMap::default());
        for rank in job.program.ranks() {
            let rooted = job.plan(rank).ops.iter().filter(|op| op.verb.has_root());
            let part = (job.plan_index(rank), Vec::from_iter(rooted.map(|op| job.is_root(rank, op))));
            for Receipt { op, port, barriers } in
                &*receipts.entry(part).or_insert_with(|| last_receipts(job, rank))
            {
                let is_exposed =
                    || job.stops_of_senders(rank, *op).any(|stop| !follows_one(job, stop, barriers));
                // Like members of a collective have like senders, as long as each counts itself among them.
                let is_exposed = match port.kind {
                    PortKind::Collective
                        if job
                            .plan(rank)
                            .stop_of_comm(port.comm)
                            .is_none_or(|stop| follows_one(job, (rank, stop), barriers)) =>
                    {
                        *known
                            .entry((job.plan_index(rank), *op, job.comm(rank, port.comm)))
                            .or_insert_with(is_exposed)
                    }
                    _ => is_exposed(),
                };
                if !is_exposed {
                    continue;
                }
                match self.lose(rank, *op, Favours::NONE, &mut budget) {
                    LostData::Impossible => {}
                    suspected @ LostData::Suspected(_) => answer = suspected,
                    other => return other,
                }
            }
        }
        answer
    }

    /// Leaves one operation without its data. It is impossible if no sender can then get to its stop.
    pub(super) fn lose(
        &self,
        rank: WorldRank,
        op: OpId,
        withheld: Favours,
        budget: &mut Budget,
    ) -> LostData<'j> {
        let (job, base) = (self.job, Conditions { lost: Some((rank, op)), ..self.conditions(withheld) });
        let has_stopped =
            |run: &Machine<'_>| job.stops_of_senders(rank, op).any(|(rank, by)| run.is_done(rank, by));
        let at_best = pass(job, base.clone().in_no_order());
        let (mut answer, mut passes) = (LostData::Impossible, 1);
        if has_stopped(&at_best) {
            let samples = (0..FIRST_SAMPLES).map(|seed| self.sample(&base, seed));
            let mut runs = [base.clone()].into_iter().chain(samples).map(|conditions| pass(job, conditions));
            match runs.find(|run| has_stopped(run) && !run.is_finished()) {
                Some(stuck) => return LostData::Found(Box::new(stuck)),
                None => (answer, passes) = (LostData::Suspected(rank), 2 + FIRST_SAMPLES),
            }
        }
        if budget.spend(passes * (at_best.moves + at_best.size())) { answer } else { LostData::OutOfBudget }
    }
}

pub(super) fn takes_data(job: &Job<'_>, rank: WorldRank, op: OpId) -> bool {
    let op = job.plan(rank).op(op);
    job.operation(rank, op).always_awaits() != Awaited::Nobody || job.is_relayed(rank, op)
}

/// The last operation at a port that takes data, and that its rank does not stop itself.
struct Receipt {
    op: OpId,
    port: Port,
    /// The first barriers of its communicator and of the world that come after it has finished.
    barriers: Vec<(Port, u32)>,
}

fn last_receipts(job: &Job<'_>, rank: WorldRank) -> Vec<Receipt> {
    let plan = job.plan(rank);
    let step_of = |op| plan.kernel(plan.op(op).kernel).step;
    let is_kept = |&op: &OpId| takes_data(job, rank, op) && !plan.is_fragile(step_of(op));
    let last = |(&port, offers): (&Port, &Offers)| {
        Some(Receipt { op: offers.ops.iter().copied().rfind(is_kept)?, port, barriers: Vec::new() })
    };
    let mut receipts: Vec<_> =
        plan.ports.iter().filter(|(port, _)| !port.is_captured).filter_map(last).collect();
    clocks::walk(
        plan,
        |_: LaneId| true,
        |step, clock| {
            let StepKind::Meet { port, index } = plan.step(step).kind else { return };
            let barrier = plan.port(port).0;
            for receipt in receipts.iter_mut().filter(|_| barrier.kind == PortKind::Barrier) {
                if [receipt.port.comm, Comms::WORLD].contains(&barrier.comm)
                    && receipt.barriers.iter().all(|known| known.0 != barrier)
                    && clock.follows(step_of(receipt.op))
                {
                    receipt.barriers.push((barrier, index));
                }
            }
        },
    );
    receipts
}

/// Whether a rank makes one of the barriers before its stop.
fn follows_one(job: &Job<'_>, (rank, stop): (WorldRank, StepId), barriers: &[(Port, u32)]) -> bool {
    let plan = job.plan(rank);
    let mut steps = barriers.iter().filter_map(|&(port, index)| plan.offer(port, index));
    steps.any(|(step, _)| step < stop && plan.threads.order(plan.step(step).call, plan.step(stop).call))
}
