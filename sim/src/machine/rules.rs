//! What each step waits for. `docs/model.md` states these rules with their sources in NCCL.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{Actor, CommOrder, Machine, Phase, Turns};
use crate::plan::{Dep, Kernel, Launch, Plan, PortKind, StepKind, Why, Wire};
use crate::{CommId, CommRank, Favour, OpId, PortId, StepId, Verb, WorldRank};

/// One thing that a step waits for, seen from its own rank.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Step(Dep),
    /// Without `concurrency`: the first so many kernels that the rank queued.
    EarlierKernels(u32),
    /// A kernel of the same launch that comes first in the communicator order.
    Sibling(StepId),
    /// All slots are taken, until so many of the rank's kernels have finished.
    Slot(u32),
    /// The rank's thread is busy with its other ranks, for so many visits.
    Thread(u32),
    /// All members at the `index`-th meeting of a port.
    Everyone {
        port: PortId,
        index: u32,
        op: Option<OpId>,
        because: Because,
    },
    Root(OpId, Because),
    /// The other end of a message.
    Peer(OpId, Because),
    /// Without `async-host`: the hosts of all kernels that new links join to this one.
    Links {
        kernel: u32,
    },
    /// A kernel of the same launch whose communicator is not yet ordered against another.
    Undecided(StepId, CommId, CommId),
}

impl Need {
    /// Whether it is met by counterparts, and not by the order of the rank's own work.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Everyone { .. } | Self::Root(..) | Self::Peer(..) | Self::Links { .. })
    }
}

/// Why another rank is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Because {
    /// By the very meaning of the call.
    Always,
    Withheld(Favour),
    OverBufferLimit,
}

type Flow = ControlFlow<Need>;

impl Machine<'_> {
    #[inline]
    pub(super) fn lacks(&self, favour: Favour) -> bool {
        self.conditions.withheld.contains(favour)
    }

    #[inline]
    fn is_met(&self, plan: &Plan, rank: WorldRank, need: Need) -> bool {
        let (counter, value) = self.threshold(plan, rank, need);
        self.counters.value(counter) >= value
    }

    /// The counter that `need` is about, and the value that meets it.
    #[inline(always)]
    pub(super) fn threshold(&self, plan: &Plan, rank: WorldRank, need: Need) -> (usize, u32) {
        let (job, counters) = (self.job, &self.counters);
        let offers = |peer, port: Option<PortId>| {
            port.map_or(counters.never, |port| counters.ports + job.port_index(peer, port))
        };
        let across = |port| match job.wire(rank, port) {
            Wire::Gate(gate) => counters.gates + gate as usize,
            Wire::Peer(peer, port) => offers(peer, port),
        };
        match need {
            Need::Step(dep) => (job.lane_index(rank, dep.lane), dep.count),
            Need::EarlierKernels(count) | Need::Slot(count) => (counters.kernels + rank.index(), count),
            Need::Thread(count) => (counters.teams + job.program.teams.team(rank).unwrap_or(0), count),
            Need::Sibling(step) => (job.lane_index(rank, plan.step(step).lane), plan.step(step).ordinal + 1),
            Need::Everyone { port, index, .. } => (across(port), index + 1),
            Need::Peer(op, _) => (across(plan.op(op).port), plan.op(op).index + 1),
            Need::Root(op, _) => {
                let op = plan.op(op);
                let port = plan.port(op.port).0;
                let (comm, root) = self.member(rank, port.comm, op.root);
                (offers(root, job.port_on(comm, root, port)), op.index + 1)
            }
            Need::Links { kernel } => {
                let id =
                    job.clusters.of(rank, plan.kernel(kernel)).expect("a kernel with new links") as usize;
                (counters.clusters + id, job.clusters.sizes[id])
            }
            Need::Undecided(..) => (counters.never, 1),
        }
    }

    pub(super) fn member(
        &self,
        rank: WorldRank,
        name: crate::CommName,
        member: CommRank,
    ) -> (CommId, WorldRank) {
        let comm = self.job.comm(rank, name);
        (comm, self.job.program.comms.members(comm)[member.index()])
    }

    /// What keeps `actor` from its very next move.
    #[inline]
    pub(super) fn first_unmet(&self, plan: &Plan, actor: Actor, step: StepId) -> Option<Need> {
        let mut visit = |need| if self.is_met(plan, actor.rank, need) { Continue(()) } else { Break(need) };
        self.needs(plan, actor, step, self.phase(actor), &mut visit).break_value()
    }

    /// All that `step` waits for now. A step that is not first in its lane also waits for the
    /// steps ahead of it, which are not listed.
    pub fn unmet(&self, rank: WorldRank, step: StepId) -> Vec<Need> {
        let actor = self.actor_of(rank, step);
        let phase = if self.current(actor) == Some(step) { self.phase(actor) } else { Phase::Start };
        match phase {
            Phase::Running { stage, op, end } => {
                self.collect(actor, step, (op..end).map(|op| Phase::Running { stage, op, end }))
            }
            _ => self.collect(actor, step, [phase]),
        }
    }

    /// All that `actor`'s current step waits for now, or will from other ranks before it is over.
    pub fn outlook(&self, actor: Actor) -> Vec<Need> {
        let (plan, Some(step)) = (self.job.plan(actor.rank), self.current(actor)) else { return Vec::new() };
        let mut needs = self.collect(actor, step, [self.phase(actor)]);
        match plan.step(step).kind {
            StepKind::Kernel(kernel) => {
                let ops = plan.kernel(kernel).ops.clone();
                needs.extend(self.collect(
                    actor,
                    step,
                    ops.map(|op| Phase::Running { stage: 0, op, end: 0 }),
                ));
            }
            StepKind::Launch(launch) if self.phase(actor) == Phase::Connect => {
                let kernels = plan.launch(launch).kernels.clone();
                needs.extend(kernels.filter_map(|kernel| self.unmet_connection(actor.rank, kernel)));
            }
            _ => {}
        }
        needs
    }

    /// What `step` still waits for, or will, to get out of `phase`.
    pub fn unmet_in(&self, rank: WorldRank, step: StepId, phase: Phase) -> Vec<Need> {
        self.collect(self.actor_of(rank, step), step, [phase])
    }

    /// The meeting of the hosts before `kernel` is queued, unless it has none or that is complete.
    pub fn unmet_connection(&self, rank: WorldRank, kernel: u32) -> Option<Need> {
        let plan = self.job.plan(rank);
        connection(plan, plan.kernel(kernel)).filter(|&need| !self.is_met(plan, rank, need))
    }

    fn collect(&self, actor: Actor, step: StepId, phases: impl IntoIterator<Item = Phase>) -> Vec<Need> {
        let (plan, mut unmet) = (self.job.plan(actor.rank), Vec::new());
        for phase in phases {
            _ = self.needs(plan, actor, step, phase, &mut |need| {
                unmet.extend((!self.is_met(plan, actor.rank, need)).then_some(need));
                Continue(())
            });
        }
        unmet
    }

    /// Visits what `step` needs, met or not, to get out of `phase`.
    #[inline(always)]
    fn needs(
        &self,
        plan: &Plan,
        actor: Actor,
        step: StepId,
        phase: Phase,
        visit: &mut impl FnMut(Need) -> Flow,
    ) -> Flow {
        if self.is_open && phase != Phase::Start && self.is_stopped(actor.rank, step) {
            return Continue(());
        }
        match (plan.step(step).kind, phase) {
            (_, Phase::Running { op, .. }) => self.counterparts(plan, OpId(op), visit),
            (StepKind::Kernel(kernel), _) => {
                self.own_rank(plan, actor.rank, step, visit)?;
                self.other_kernels(plan, actor, kernel, visit)
            }
            (StepKind::Local, _) | (StepKind::Launch(_), Phase::Start) => {
                self.own_rank(plan, actor.rank, step, visit)
            }
            (StepKind::Resume(visits), _) => visit(Need::Thread(visits)),
            (StepKind::Launch(_), Phase::Leave)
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
                let because = match plan.port(port).0.kind {
                    PortKind::Destroy => Because::Withheld(Favour::AsyncHost),
                    _ => Because::Always,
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
        match self.is_open.then(|| self.bound.get(&(rank, step))).flatten() {
            Some(deps) => deps.iter().try_for_each(|&dep| visit(Need::Step(dep))),
            None => Continue(()),
        }
    }

    #[inline(always)]
    fn counterparts(&self, plan: &Plan, id: OpId, visit: &mut impl FnMut(Need) -> Flow) -> Flow {
        let op = plan.op(id);
        let everyone = |because| Need::Everyone { port: op.port, index: op.index, op: Some(id), because };
        let over_limit =
            (op.size_bytes > self.conditions.buffer_limit_bytes).then_some(Because::OverBufferLimit);
        let with_buffering = match (op.verb, op.is_root) {
            (Verb::Recv, _) => (op.size_bytes > 0).then_some(Need::Peer(id, Because::Always)),
            (Verb::Send, _) => over_limit.map(|because| Need::Peer(id, because)),
            (Verb::Broadcast | Verb::Scatter, true) => over_limit.map(everyone),
            (Verb::Broadcast | Verb::Scatter, false) => Some(Need::Root(id, Because::Always)),
            (Verb::Reduce | Verb::Gather, false) => over_limit.map(|because| Need::Root(id, because)),
            _ => Some(everyone(Because::Always)),
        };
        let without = Because::Withheld(Favour::Buffering);
        if let Some(need) = with_buffering {
            visit(need)?;
        }
        match with_buffering {
            Some(Need::Everyone { .. } | Need::Peer(..)) => Continue(()),
            _ if !self.lacks(Favour::Buffering) => Continue(()),
            _ => visit(if op.verb.is_message() { Need::Peer(id, without) } else { everyone(without) }),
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
        let counts_slots = self.is_open && !matches!(self.conditions.turns, Turns::Unproven | Turns::Ignored);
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
            if other.step != kernel.step && conflicts && !self.is_done(actor.rank, other.step) {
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
            CommOrder::FirstUse | CommOrder::Ignored => Ok(a.step < b.step),
            CommOrder::Shared(places) => Ok(places[first.index()] < places[second.index()]),
            CommOrder::Partial(order) => {
                order.is_before(first, second).ok_or(Need::Undecided(a.step, first, second))
            }
        }
    }

    /// Whether the host has come to the meeting for `kernel`'s collectives; `None` if it has none.
    #[inline]
    pub fn has_connected(&self, plan: &Plan, rank: WorldRank, kernel: &Kernel) -> Option<bool> {
        let offered = self.counters.value(self.counters.ports + self.job.port_index(rank, kernel.connect?));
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
        for other in left.filter(|other| other.step != first.step) {
            self.is_before(actor.rank, first, other)?;
        }
        Ok(Some(first))
    }
}

fn connection(plan: &Plan, kernel: &Kernel) -> Option<Need> {
    let (op, because) = (OpId(kernel.ops.start), Because::Withheld(Favour::AsyncHost));
    Some(Need::Everyone { port: kernel.connect?, index: plan.op(op).index, op: Some(op), because })
}
