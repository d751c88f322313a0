//! One move of an actor whose needs are met.

use super::{Actor, ActorState, ChoicePolicy, Driver, Event, Machine, Phase};
use crate::plan::{Kernel, Plan, StepKind, Wire};
use crate::{Favour, OpId, PortId, StepId, WorldRank};

impl Machine<'_> {
    #[inline(always)]
    pub(super) fn advance(&mut self, plan: &Plan, actor: Actor, step: StepId, driver: &mut impl Driver) {
        let (rank, phase) = (actor.rank, self.phase(actor));
        let kind = plan.step(step).kind;
        let is_stopped = self.has_choices && self.is_cut_short(plan, actor, step);
        let next = match (kind, phase) {
            (StepKind::Kernel(kernel), _) => {
                if self.has_choices && phase == Phase::Start {
                    self.take_slot(rank);
                }
                let next = if is_stopped {
                    None
                } else {
                    self.advance_kernel(plan, rank, plan.kernel(kernel), phase, driver)
                };
                if next.is_none() {
                    self.counters.bump(self.counters.kernels + rank.index(), &mut self.ready);
                }
                next
            }
            (StepKind::Launch(launch), _) => self.advance_launch(plan, actor, launch, phase, is_stopped),
            (StepKind::Meet { .. }, _) if is_stopped => None,
            (StepKind::Meet { port, .. }, Phase::Start) => {
                self.offer(rank, port);
                Some(Phase::Leave)
            }
            (StepKind::Meet { .. } | StepKind::Local, _) => {
                driver.observe(Event::Stepped(rank, step));
                None
            }
            (StepKind::Leave(port), _) => {
                self.offer(rank, port);
                None
            }
            (StepKind::Yield, _) => {
                let shared_thread =
                    self.job.program.shared_threads.shared_thread(rank).expect("a rank of a shared thread");
                self.counters.bump(self.counters.shared_threads + shared_thread, &mut self.ready);
                None
            }
            (
                StepKind::Issue
                | StepKind::Room
                | StepKind::Stop(_)
                | StepKind::Linger(_)
                | StepKind::AwaitGraph(_)
                | StepKind::Crash
                | StepKind::Exit
                | StepKind::Resume(_),
                _,
            ) => None,
        };
        if let Some(phase) = next {
            let state = self.state_mut(actor);
            (state.phase, state.chosen) = (phase, false);
            return;
        }
        driver.ended(rank, step);
        *self.state_mut(actor) = ActorState::default();
        if self.has_choices {
            return self.finish_open(plan, actor, step);
        }
        self.counters.bump(self.index(actor), &mut self.ready);
        self.unfinished_lanes -= usize::from(self.current_in(plan, actor).is_none());
    }

    /// The end of a step, where other threads or a stop may have to know.
    fn finish_open(&mut self, plan: &Plan, actor: Actor, step: StepId) {
        let (rank, was_alive) = (actor.rank, !self.has_crashed(actor.rank));
        self.take_effect(plan, rank, step);
        self.bound.remove(&(rank, step));
        self.counters.bump(self.index(actor), &mut self.ready);
        self.unfinished_lanes -= usize::from(was_alive && self.current_in(plan, actor).is_none());
        match plan.step(step).kind {
            StepKind::Stop(_) => self.interrupt(rank),
            StepKind::Crash => {
                self.unfinished_lanes -= self.actors_of(rank).filter_map(|actor| self.current(actor)).count();
                self.interrupt(rank);
            }
            _ => {}
        }
    }

    /// Whether the step ends without offering more.
    fn is_cut_short(&self, plan: &Plan, actor: Actor, step: StepId) -> bool {
        let is_spared = matches!(self.conditions.choice_policy, ChoicePolicy::Ignored)
            && self.phase(actor) == Phase::Start;
        plan.stops.any() && !is_spared && self.is_stopped(actor.rank, step)
    }

    fn take_slot(&mut self, rank: WorldRank) {
        let (Some(started), Some(slots)) =
            (self.kernels_started.get_mut(rank.index()), self.conditions.active_slots())
        else {
            return;
        };
        *started += 1;
        let running = *started - self.counters.value(self.counters.kernels + rank.index());
        if running == slots.count && !matches!(self.conditions.choice_policy, ChoicePolicy::Unproven) {
            self.withdraw(rank);
        }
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
            return None;
        }
        let is_last = first + 1 == kernel.ops.end;
        let end =
            if is_last { first + 1 } else { plan.posted_with(OpId(first), self.conditions.has_stages()).end };
        driver.observe(Event::Posted(rank, first..end));
        (first..end).for_each(|op| self.offer(rank, plan.op(OpId(op)).port));
        Some(Phase::Running { stage: first, op: first, end })
    }

    #[inline(always)]
    fn advance_launch(
        &mut self,
        plan: &Plan,
        actor: Actor,
        id: u32,
        phase: Phase,
        is_stopped: bool,
    ) -> Option<Phase> {
        let (rank, launch) = (actor.rank, plan.launch(id));
        let connects = self.lacks(Favour::AsyncHost) && !is_stopped;
        if phase == Phase::Start && is_stopped {
            self.unlinked.insert((rank, launch.step));
        }
        if phase == Phase::Start && connects && self.reach_links(plan, rank, id) {
            return Some(Phase::Links);
        }
        if phase != Phase::Leave && connects {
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
        (phase != Phase::Leave && self.has_choices && self.is_contested(plan, rank, launch.step))
            .then_some(Phase::Leave)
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
            if self.counters.value(counter) == clusters.sizes[cluster as usize] {
                self.counters.wake(counter, &mut self.ready);
            }
            any = true;
        }
        any
    }

    #[inline]
    fn offer(&mut self, rank: WorldRank, port: PortId) {
        let counter = self.counters.ports + self.job.layout.port(rank, port);
        let index = self.counters.value(counter);
        self.counters.bump(counter, &mut self.ready);
        if let Wire::Gate(gate) = self.job.wire(rank, port) {
            let members = self.job.gate_sizes[gate as usize];
            self.counters.arrive(gate as usize, index, members, &mut self.ready);
        }
    }
}
