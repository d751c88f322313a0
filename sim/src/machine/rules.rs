//! What each step waits for. `docs/reference/model.md` states these rules with their sources in NCCL.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Actor, Because, ChoicePolicy, CommOrder, Machine, Need, Phase};
use crate::plan::{Kernel, Launch, Mode, Plan, StepKind, Why};
use crate::progress::{Awaited, first_without_room};
use crate::{Favour, OpId, StepId, Verb, WorldRank};

type Flow = ControlFlow<Need>;

impl Machine<'_> {
    #[inline]
    pub(super) fn lacks(&self, favour: Favour) -> bool {
        self.conditions.withheld.contains(favour)
    }

    /// What keeps `actor` from its very next move.
    #[inline(always)]
    pub(super) fn first_unmet(&self, plan: &Plan, actor: Actor, step: StepId) -> Option<Need> {
        let flow = self.needs(
            plan,
            actor,
            step,
            self.phase(actor),
            #[inline(always)]
            |need| {
                if self.is_met(plan, actor.rank, need) { Continue(()) } else { Break(need) }
            },
        );
        flow.break_value()
    }

    /// Visits what `step` needs, met or not, to get out of `phase`.
    #[inline(always)]
    pub(super) fn needs(
        &self,
        plan: &Plan,
        actor: Actor,
        step: StepId,
        phase: Phase,
        mut visit: impl FnMut(Need) -> Flow,
    ) -> Flow {
        let visit = &mut visit;
        if self.has_choices && phase != Phase::Start && self.is_stopped(actor.rank, step) {
            return Continue(());
        }
        match (plan.step(step).kind, phase) {
            (_, Phase::Running { op, .. }) if self.conditions.loses((actor.rank, OpId(op))) => {
                visit(Need::Lost(OpId(op)))
            }
            (_, Phase::Running { op, .. }) => self.counterparts(plan, actor.rank, OpId(op), visit),
            (StepKind::Kernel(kernel), _) => {
                self.own_rank(plan, actor.rank, step, visit)?;
                self.other_kernels(plan, actor, kernel, visit)
            }
            (StepKind::Local | StepKind::Room | StepKind::Exit, _) | (StepKind::Launch(_), Phase::Start) => {
                self.own_rank(plan, actor.rank, step, visit)
            }
            (StepKind::AwaitGraph(graph), _) => {
                self.own_rank(plan, actor.rank, step, visit)?;
                let destroyed =
                    plan.graphs[graph as usize].destroyed.expect("the process ends, if nothing else");
                visit(Need::Step(plan.until(destroyed, Why::LiveGraph)))
            }
            (StepKind::Resume(visits), _) => visit(Need::Thread(visits)),
            (StepKind::Linger(port), _) if self.lacks(Favour::AsyncHost) => visit(Need::Everyone {
                port,
                index: 0,
                op: None,
                because: Because::Withheld(Favour::AsyncHost),
            }),
            (StepKind::Launch(_), Phase::Leave)
            | (StepKind::Leave(_) | StepKind::Linger(_), _)
            | (StepKind::Issue | StepKind::Stop(_) | StepKind::Crash | StepKind::Yield, _) => Continue(()),
            (StepKind::Launch(launch), Phase::Links) => {
                let mut linking = plan
                    .launch(launch)
                    .kernels
                    .clone()
                    .filter(|&kernel| plan.kernel(kernel).linking.is_some());
                linking.try_for_each(|kernel| visit(Need::Links { kernel }))
            }
            (StepKind::Launch(launch), Phase::Connect) => {
                self.connections(plan, actor, plan.launch(launch), visit)
            }
            (StepKind::Meet { .. }, Phase::Start) => plan
                .deps(step)
                .iter()
                .filter(|dep| dep.why == Why::Issued)
                .try_for_each(|&dep| visit(Need::Step(dep))),
            (StepKind::Meet { port, index }, _) => {
                let because = match plan.port(port).0.kind.always_meets() {
                    true => Because::Always,
                    false => Because::Withheld(Favour::AsyncHost),
                };
                self.own_rank(plan, actor.rank, step, visit)?;
                if because == Because::Always || self.lacks(Favour::AsyncHost) {
                    visit(Need::Everyone { port, index, op: None, because })?;
                }
                Continue(())
            }
        }
    }

    #[inline(always)]
    fn own_rank(
        &self,
        plan: &Plan,
        rank: WorldRank,
        step: StepId,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        for &dep in plan.deps(step).iter().filter(|dep| self.reasons.has(dep.why)) {
            visit(Need::Step(dep))?;
        }
        match self.has_choices.then(|| self.bound.get(&(rank, step))).flatten() {
            Some(deps) => deps.iter().try_for_each(|&dep| visit(Need::Step(dep))),
            None => Continue(()),
        }
    }

    #[inline(always)]
    fn counterparts(
        &self,
        plan: &Plan,
        rank: WorldRank,
        id: OpId,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        let op = plan.op(id);
        let operation = self.job.operation(rank, op);
        let mut wait_for = |awaited, because: Because| match awaited {
            Awaited::Nobody => Continue(()),
            Awaited::Peer => visit(Need::Peer(id, because)),
            Awaited::Root => visit(Need::Root(id, because)),
            Awaited::Everyone => visit(Need::Everyone {
                port: op.port,
                index: op.index - because.lag(),
                op: Some(id),
                because,
            }),
        };
        let buffered = operation.awaits_with_buffering(self.conditions.buffer_limit_bytes);
        let is_always = buffered == operation.always_awaits();
        wait_for(buffered, if is_always { Because::Always } else { Because::OverBufferLimit })?;
        let unbuffered = operation.awaits_without_buffering();
        if unbuffered != buffered && self.lacks(Favour::Buffering) {
            wait_for(unbuffered, Because::Withheld(Favour::Buffering))?;
        } else if unbuffered != buffered
            && self.conditions.is_tight
            && let Some(because) = self.lack_of_room(plan, rank, id)
        {
            wait_for(unbuffered, because)?;
        } else if self.conditions.is_tight
            && op.captured_as.is_some()
            && op.index > 0
            && matches!(op.verb, Verb::Put | Verb::Signal)
        {
            wait_for(Awaited::Peer, Because::Unconsumed)?;
        }
        Continue(())
    }

    /// Why an operation that `buffering` could let through may wait all the same.
    fn lack_of_room(&self, plan: &Plan, rank: WorldRank, id: OpId) -> Option<Because> {
        let op = plan.op(id);
        if op.verb == Verb::Recv {
            return Some(Because::Network);
        }
        if self.job.is_relayed(rank, op) {
            return Some(Because::Relay);
        }
        let on_link = plan.port(op.port).1.ops[..=op.index as usize].iter().rev();
        match first_without_room(
            on_link.map(|&op| plan.op(op).size_bytes),
            self.conditions.buffer_limit_bytes,
        )? {
            0 => Some(Because::OverBufferLimit),
            lag => Some(Because::FullLink(lag)),
        }
    }

    #[inline(always)]
    fn other_kernels(
        &self,
        plan: &Plan,
        actor: Actor,
        id: u32,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        let (kernel, serial) = (plan.kernel(id), self.reasons.has(Why::LaunchOrder));
        let siblings = plan.launch(kernel.launch).kernels.clone();
        if serial && !self.is_out_of_order(plan, kernel.launch) {
            visit(Need::EarlierKernels(siblings.start))?;
        }
        if siblings.len() > 1 && !(self.ignores_order(actor) && self.current(actor) == Some(kernel.step)) {
            self.siblings(plan, actor, kernel, visit)?;
        }
        let counts_slots = self.has_choices
            && !matches!(self.conditions.choice_policy, ChoicePolicy::Unproven | ChoicePolicy::Ignored);
        match self.conditions.active_slots().filter(|_| counts_slots && self.is_crowded(actor.rank, id)) {
            Some(slots) => {
                visit(Need::Slot((self.kernels_started[actor.rank.index()] + 1).saturating_sub(slots.count)))
            }
            None => Continue(()),
        }
    }

    fn siblings(
        &self,
        plan: &Plan,
        actor: Actor,
        kernel: &Kernel,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        let (siblings, serial) =
            (plan.launch(kernel.launch).kernels.clone(), self.reasons.has(Why::LaunchOrder));
        for other in siblings.map(|other| plan.kernel(other)) {
            let conflicts = serial || plan.share_stream(kernel, other);
            if other.comm != kernel.comm && conflicts && !self.is_done(actor.rank, other.step) {
                match self.is_before(actor.rank, other, kernel) {
                    Ok(true) => visit(Need::Sibling(other.step))?,
                    Ok(false) => {}
                    Err(undecided) => visit(undecided)?,
                }
            }
        }
        Continue(())
    }

    pub(super) fn ignores_order(&self, actor: Actor) -> bool {
        self.actors[self.index(actor)].unordered || matches!(self.conditions.comm_order, CommOrder::Ignored)
    }

    /// The order of two kernels of one launch, or else a [`Need::Undecided`].
    pub fn is_before(&self, rank: WorldRank, a: &Kernel, b: &Kernel) -> Result<bool, Need> {
        let (first, second) = (self.job.comm(rank, a.comm), self.job.comm(rank, b.comm));
        match &self.conditions.comm_order {
            CommOrder::FirstUse | CommOrder::Ignored => Ok(a.ops.start < b.ops.start),
            CommOrder::Shared(places) => Ok(places[first.index()] < places[second.index()]),
            CommOrder::Partial(order) => {
                order.is_before(first, second).ok_or(Need::Undecided(a.step, first, second))
            }
        }
    }

    /// Whether the host has come to the meeting for `kernel`'s collectives; `None` if it has none.
    #[inline]
    pub fn has_connected(&self, plan: &Plan, rank: WorldRank, kernel: &Kernel) -> Option<bool> {
        let offered = self.counters.value(self.counters.ports + self.job.layout.port(rank, kernel.connect?));
        Some(offered > plan.op(OpId(kernel.ops.start)).index)
    }

    #[inline(always)]
    fn connections(
        &self,
        plan: &Plan,
        actor: Actor,
        launch: &Launch,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        if !self.ignores_order(actor) || matches!(self.next_connection(plan, actor, launch), Ok(None)) {
            for kernel in launch.kernels.clone().map(|kernel| plan.kernel(kernel)) {
                if self.has_connected(plan, actor.rank, kernel) == Some(true) {
                    connection(plan, kernel).into_iter().try_for_each(&mut *visit)?;
                }
            }
        }
        self.next_connection(plan, actor, launch).err().into_iter().try_for_each(visit)
    }

    /// The kernel whose collectives connect next.
    #[inline]
    pub(super) fn next_connection<'p>(
        &self,
        plan: &'p Plan,
        actor: Actor,
        launch: &Launch,
    ) -> Result<Option<&'p Kernel>, Need> {
        let kernels = launch.kernels.clone().map(|kernel| plan.kernel(kernel));
        let mut left = kernels.filter(|kernel| self.has_connected(plan, actor.rank, kernel) == Some(false));
        if launch.kernels.len() == 1 || self.ignores_order(actor) {
            return Ok(left.next());
        }
        let earlier = |a, b| if matches!(self.is_before(actor.rank, b, a), Ok(true)) { b } else { a };
        let Some(first) = left.clone().reduce(earlier) else { return Ok(None) };
        for other in left.filter(|other| other.comm != first.comm) {
            self.is_before(actor.rank, first, other)?;
        }
        Ok(Some(first))
    }
}

/// A replay keeps its place among the meetings, and waits at none. So does a kernel that has its links.
pub(super) fn connection(plan: &Plan, kernel: &Kernel) -> Option<Need> {
    let (op, because) = (OpId(kernel.ops.start), Because::Withheld(Favour::AsyncHost));
    let is_replayed = matches!(plan.launch(kernel.launch).mode, Mode::Replayed(..));
    let port = kernel.connect.filter(|_| !is_replayed && !kernel.is_connected)?;
    Some(Need::Everyone { port, index: plan.op(op).index, op: Some(op), because })
}
