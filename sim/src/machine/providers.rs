//! Who has yet to meet a need: the edges of the wait graph.

use super::{Machine, Need, Phase};
use crate::plan::{Port, Role, StepKind, Wire};
use crate::{CommId, OpId, PortId, StepId, WorldRank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Provider {
    /// A step that has not come far enough, with the op of it that is needed.
    Step { rank: WorldRank, step: StepId, op: Option<OpId> },
    /// A rank that never makes the call at `port` on `comm` that `waiter` needs.
    Absent { rank: WorldRank, comm: CommId, port: Port, waiter: WorldRank },
}

impl Machine<'_> {
    /// A number that is equal for needs of different ranks just when their providers are.
    pub fn need_key(&self, rank: WorldRank, need: Need) -> (usize, u32) {
        self.threshold(self.job.plan(rank), rank, need)
    }

    /// Not empty for an unmet need.
    pub fn providers(&self, rank: WorldRank, need: Need) -> Vec<Provider> {
        let (job, plan) = (self.job, self.job.plan(rank));
        let own = |step| Provider::Step { rank, step, op: None };
        match need {
            Need::Step(dep) => vec![own(plan.awaited(dep))],
            Need::Sibling(step) | Need::Turn(step) | Need::Undecided(step, ..) => vec![own(step)],
            Need::EarlierKernels(before) => {
                let is_earlier = |&step: &StepId| match plan.step(step).kind {
                    StepKind::Kernel(kernel) => self
                        .ticket(plan, rank, plan.kernel(kernel).launch)
                        .is_some_and(|ticket| ticket < before),
                    _ => false,
                };
                self.current_kernels(rank).filter(is_earlier).map(own).collect()
            }
            Need::Everyone { port, index, .. } => {
                let members = job.program.comms.members(job.comm_at(rank, plan.port(port).0));
                members.iter().filter_map(|&member| self.owed(rank, port, index, member)).collect()
            }
            Need::Root(op, _) | Need::Peer(op, _) => {
                let op = plan.op(op);
                let other = match job.wire(rank, op.port) {
                    Wire::Peer(peer, _) => peer,
                    Wire::Gate(_) => self.member(rank, plan.port(op.port).0.comm, op.root).1,
                };
                self.owed(rank, op.port, op.index, other).into_iter().collect()
            }
            Need::Links { kernel } => self.unlinked(rank, kernel),
        }
    }

    fn current_kernels(&self, rank: WorldRank) -> impl Iterator<Item = StepId> {
        let lanes = self
            .job
            .plan(rank)
            .lanes
            .iter()
            .enumerate()
            .filter(|(_, lane)| matches!(lane.role, Role::Comm(_)));
        lanes.filter_map(move |(lane, _)| self.current(super::Actor { rank, lane: crate::LaneId::new(lane) }))
    }

    /// `other`'s counterpart to `waiter`'s `index`-th offer at `port`, unless it has been made.
    fn owed(&self, waiter: WorldRank, port: PortId, index: u32, other: WorldRank) -> Option<Provider> {
        let job = self.job;
        let own = job.plan(waiter).port(port).0;
        let (comm, port) = (job.comm_at(waiter, own), own.opposite());
        let found = job.port_on(comm, other, port).zip(job.plan(other).offer(port, index));
        let Some((id, (step, op))) = found else {
            return Some(Provider::Absent { rank: other, comm, port, waiter });
        };
        (self.counters.value(self.counters.ports + job.port_index(other, id)) <= index)
            .then_some(Provider::Step { rank: other, step, op })
    }

    fn unlinked(&self, rank: WorldRank, kernel: u32) -> Vec<Provider> {
        let job = self.job;
        let cluster = job.clusters.of(rank, job.plan(rank).kernel(kernel)).expect("a kernel with new links");
        let cluster = &job.clusters.all[cluster as usize];
        let late = cluster.kernels.iter().filter_map(|&(rank, kernel)| {
            let plan = job.plan(rank);
            let step = plan.launch(plan.kernel(kernel).launch).step;
            let actor = self.actor_of(rank, step);
            let reached = self.is_done(rank, step)
                || (self.current(actor) == Some(step) && self.phase(actor) != Phase::Start);
            (!reached).then(|| Provider::Step { rank, step, op: plan.first_new_link(kernel) })
        });
        let absent = cluster
            .unanswered
            .iter()
            .flat_map(|&(rank, op)| self.providers(rank, Need::Peer(op, super::Because::Always)));
        late.chain(absent).collect()
    }
}
