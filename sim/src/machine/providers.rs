//! Who has yet to meet a need: the edges of the wait graph.

use super::{Actor, Machine, Need, Phase};
use crate::plan::{HOST, Port, StepKind, Wire};
use crate::{CommId, OpId, PortId, StepId, WorldRank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Provider {
    /// A step that has not come far enough, with the op of it that is needed.
    Step { rank: WorldRank, step: StepId, op: Option<OpId> },
    /// A rank that never makes the call at `port` on `comm` that `waiter` needs.
    Absent { rank: WorldRank, comm: CommId, port: Port, waiter: WorldRank },
    /// A rank whose crash or stop, `by`, has come first; with the step that is needed, if it has one.
    Lost { rank: WorldRank, by: StepId, step: Option<StepId>, op: Option<OpId> },
}

impl Provider {
    pub fn rank(self) -> WorldRank {
        let (Self::Step { rank, .. } | Self::Absent { rank, .. } | Self::Lost { rank, .. }) = self;
        rank
    }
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
            Need::Sibling(step) | Need::Undecided(step, ..) => vec![own(step)],
            Need::EarlierKernels(before) => {
                let is_earlier = |&step: &StepId| plan.kernel_at(step).is_some_and(|kernel| kernel < before);
                self.current_kernels(rank).filter(is_earlier).map(own).collect()
            }
            Need::Slot(_) => {
                let is_running = |&step: &StepId| self.phase(self.actor_of(rank, step)) != Phase::Start;
                self.current_kernels(rank).filter(is_running).map(own).collect()
            }
            Need::Thread(_) => {
                let busy = |&rank: &WorldRank| {
                    let step = self.current(Actor { rank, lane: HOST })?;
                    let is_waiting = matches!(job.plan(rank).step(step).kind, StepKind::Resume(_));
                    (!is_waiting).then_some(Provider::Step { rank, step, op: None })
                };
                job.program.shared_threads.driven_with(rank).iter().filter_map(busy).collect()
            }
            Need::Everyone { port, index, .. } => {
                let members = job.awaited_at(job.comm_at(rank, plan.port(port).0), plan.port(port).0);
                members.filter_map(|member| self.owed(rank, port, index, member)).collect()
            }
            Need::Root(op, because) | Need::Peer(op, because) => {
                let op = plan.op(op);
                let other = match job.wire(rank, op.port) {
                    Wire::Peer(peer, _) => peer,
                    Wire::Gate(_) => self.member(rank, plan.port(op.port).0.comm, op.root).1,
                };
                self.owed(rank, op.port, op.index - because.lag(), other).into_iter().collect()
            }
            Need::Lost(op) => {
                let stops = || job.stops_of_senders(rank, op);
                let done = stops().find(|&(rank, by)| self.is_done(rank, by));
                Vec::from_iter(done.or(stops().next()).map(|(rank, by)| Provider::Lost {
                    rank,
                    by,
                    step: None,
                    op: None,
                }))
            }
            Need::Links { kernel } => self.late_links(rank, kernel),
        }
    }

    fn current_kernels(&self, rank: WorldRank) -> impl Iterator<Item = StepId> {
        let current = self.actors_of(rank).filter_map(|actor| self.current(actor));
        current.filter(move |&step| self.job.plan(rank).kernel_at(step).is_some())
    }

    /// `step` of `rank`, unless that will never get further.
    fn unless_lost(&self, rank: WorldRank, step: StepId, op: Option<OpId>) -> Provider {
        let plan = self.job.plan(rank);
        match plan.stop_of(step).into_iter().chain(plan.crash()).find(|&by| self.is_done(rank, by)) {
            Some(by) => Provider::Lost { rank, by, step: Some(step), op },
            None => Provider::Step { rank, step, op },
        }
    }

    pub fn has_posted(&self, rank: WorldRank, op: OpId) -> bool {
        let op = self.job.plan(rank).op(op);
        self.counters.value(self.counters.ports + self.job.layout.port(rank, op.port)) > op.index
    }

    pub fn has_begun(&self, rank: WorldRank, step: StepId) -> bool {
        let actor = self.actor_of(rank, step);
        self.is_done(rank, step) || (self.current(actor) == Some(step) && self.phase(actor) != Phase::Start)
    }

    /// Whether other ranks can see that the host has come to this launch or meeting.
    pub fn has_arrived(&self, rank: WorldRank, step: StepId) -> bool {
        match self.job.plan(rank).step(step).kind {
            StepKind::Meet { port, index } => {
                self.counters.value(self.counters.ports + self.job.layout.port(rank, port)) > index
            }
            _ => self.has_begun(rank, step) && !self.unlinked.contains(&(rank, step)),
        }
    }

    /// `other`'s counterpart to `waiter`'s `index`-th offer at `port`, unless it has been made.
    fn owed(&self, waiter: WorldRank, port: PortId, index: u32, other: WorldRank) -> Option<Provider> {
        let job = self.job;
        let own = job.plan(waiter).port(port).0;
        let (comm, port) = (job.comm_at(waiter, own), own.opposite());
        let found = job.port_on(comm, other, port).zip(job.plan(other).offer(port, index));
        let Some((id, (step, op))) = found else {
            return Some(match job.plan(other).crash() {
                Some(by) => Provider::Lost { rank: other, by, step: None, op: None },
                None => Provider::Absent { rank: other, comm, port, waiter },
            });
        };
        (self.counters.value(self.counters.ports + job.layout.port(other, id)) <= index)
            .then(|| self.unless_lost(other, step, op))
    }

    fn late_links(&self, rank: WorldRank, kernel: u32) -> Vec<Provider> {
        let job = self.job;
        let cluster = job.clusters.of(rank, job.plan(rank).kernel(kernel)).expect("a kernel with new links");
        let cluster = &job.clusters.all[cluster as usize];
        let late = cluster.kernels.iter().filter_map(|&(rank, kernel)| {
            let plan = job.plan(rank);
            let step = plan.launch(plan.kernel(kernel).launch).step;
            (!self.has_arrived(rank, step)).then(|| self.unless_lost(rank, step, plan.first_new_link(kernel)))
        });
        let absent = cluster
            .unanswered
            .iter()
            .flat_map(|&(rank, op)| self.providers(rank, Need::Peer(op, super::Because::Always)));
        late.chain(absent).collect()
    }
}
