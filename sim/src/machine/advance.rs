//! One move of an actor whose needs are met.

use super::{Actor, ActorState, Driver, Event, Machine, Phase};
use crate::plan::{Kernel, Plan, StepKind, Wire};
use crate::{Favour, OpId, PortId, StepId, WorldRank};

impl Machine<'_> {
    #[inline(always)]
    pub(super) fn advance(&mut self, plan: &Plan, actor: Actor, step: StepId, driver: &mut impl Driver) {
        let (rank, phase) = (actor.rank, self.phase(actor));
        let next = match (plan.step(step).kind, phase) {
            (StepKind::Kernel(kernel), _) => {
                self.advance_kernel(plan, rank, plan.kernel(kernel), phase, driver)
            }
            (StepKind::Launch(launch), _) => self.advance_launch(plan, actor, launch, phase),
            (StepKind::Meet { port, .. }, Phase::Start) => {
                self.offer(rank, port);
                Some(Phase::Leave)
            }
            (StepKind::Meet { .. } | StepKind::Local, _) => {
                driver.observe(Event::Stepped(rank, step));
                None
            }
        };
        if let Some(phase) = next {
            self.state_mut(actor).phase = phase;
            return;
        }
        driver.ended(rank, step);
        *self.state_mut(actor) = ActorState::default();
        self.counters.bump(self.index(actor), &mut self.ready);
        self.unfinished_lanes -= usize::from(self.current_in(plan, actor).is_none());
    }

    #[inline(always)]
    fn advance_kernel(
        &mut self,
        plan: &Plan,
        rank: WorldRank,
        kernel: &Kernel,
        phase: Phase,
        driver: &mut impl Driver,
    ) -> Option<Phase> {
        let first = match phase {
            Phase::Running { stage, op, end } if op + 1 < end => {
                return Some(Phase::Running { stage, op: op + 1, end });
            }
            Phase::Running { stage, end, .. } => {
                driver.observe(Event::Finished(rank, stage..end));
                end
            }
            _ => kernel.ops.start,
        };
        if first == kernel.ops.end {
            self.counters.bump(self.counters.kernels + rank.index(), &mut self.ready);
            return None;
        }
        let stage = |op| plan.op(OpId(op)).stage;
        let in_stages = self.lacks(Favour::Concurrency);
        let end = (first + 1..kernel.ops.end)
            .find(|&op| in_stages && stage(op) != stage(first))
            .unwrap_or(kernel.ops.end);
        driver.observe(Event::Posted(rank, first..end));
        (first..end).for_each(|op| self.offer(rank, plan.op(OpId(op)).port));
        Some(Phase::Running { stage: first, op: first, end })
    }

    #[inline(always)]
    fn advance_launch(&mut self, plan: &Plan, actor: Actor, id: u32, phase: Phase) -> Option<Phase> {
        let (rank, launch) = (actor.rank, plan.launch(id));
        if phase == Phase::Start && self.lacks(Favour::AsyncHost) && self.reach_links(plan, rank, id) {
            return Some(Phase::Links);
        }
        if phase != Phase::Leave && self.lacks(Favour::AsyncHost) {
            match self.next_connection(plan, actor, launch) {
                Ok(None) => {}
                Ok(Some(kernel)) => {
                    let port = kernel.connect.expect("a kernel with collectives");
                    (0..kernel.collectives).for_each(|_| self.offer(rank, port));
                    return Some(Phase::Connect);
                }
                Err(_) => return Some(Phase::Connect),
            }
        }
        if plan.window_of.contains_key(&launch.step) {
            if phase != Phase::Leave {
                return Some(Phase::Leave);
            }
            self.tickets.insert((rank, id), self.kernels_queued[rank.index()]);
        }
        self.kernels_queued[rank.index()] += launch.kernels.len() as u32;
        None
    }

    /// False if the launch has no new link.
    #[inline]
    fn reach_links(&mut self, plan: &Plan, rank: WorldRank, launch: u32) -> bool {
        let (clusters, mut any) = (&self.job.clusters, false);
        for cluster in
            plan.launch(launch).kernels.clone().filter_map(|kernel| clusters.of(rank, plan.kernel(kernel)))
        {
            let counter = self.counters.clusters + cluster as usize;
            self.counters.bump_quietly(counter);
            if self.counters.value(counter) as usize == clusters.all[cluster as usize].kernels.len() {
                self.counters.wake(counter, &mut self.ready);
            }
            any = true;
        }
        any
    }

    #[inline]
    fn offer(&mut self, rank: WorldRank, port: PortId) {
        let counter = self.counters.ports + self.job.port_index(rank, port);
        let index = self.counters.value(counter);
        self.counters.bump(counter, &mut self.ready);
        if let Wire::Gate(gate) = self.job.wire(rank, port) {
            let members = self.job.program.comms.members(self.job.gates[gate as usize].among).len();
            self.counters.arrive(gate as usize, index, members, &mut self.ready);
        }
    }
}
