//! The clauses for one move: what it needs, and what can excuse it.

use collcheck_sim::machine::{Actor, Need, Phase};
use collcheck_sim::plan::{HOST, Plan, Role, StepKind};
use collcheck_sim::{CommId, OpId, StepId, WorldRank};

use super::{Definition, Formula, Move, Obstacle, Ordered, stage};
use crate::search::solver::Lit;

/// One move's needs and excuses, as they are gathered.
struct Terms<'j> {
    rank: WorldRank,
    plan: &'j Plan,
    needs: Vec<Lit>,
    excuses: Vec<Lit>,
}

impl<'j> Formula<'_, 'j> {
    pub(super) fn define_move(&mut self, lit: Lit, rank: WorldRank, what: Move) {
        let plan = self.machine.job.plan(rank);
        let mut terms = Terms { rank, plan, needs: Vec::new(), excuses: Vec::new() };
        let step = match what {
            Move::Begin(step) | Move::Arrive(step) | Move::End(step) => step,
            Move::Post(op) => plan.kernel(plan.op(op).kernel).step,
            Move::Connect(kernel) => plan.launch(plan.kernel(kernel).launch).step,
        };
        let stop = plan.stop_of(step).map(|stop| self.ended(rank, stop));
        match what {
            Move::Begin(_) => self.beginning(&mut terms, step),
            Move::Post(op) if op.0 > plan.kernel(plan.op(op).kernel).ops.start => {
                self.through_stage(&mut terms, step, OpId(op.0 - 1));
            }
            Move::Arrive(_) | Move::Post(_) => terms.needs.push(self.made(rank, Move::Begin(step))),
            Move::Connect(kernel) => self.connection(&mut terms, step, kernel),
            Move::End(_) => {
                self.ending(&mut terms, step);
                if let Some(stop) = stop {
                    let (through, either) = (self.solver.variable(true), self.solver.variable(true));
                    self.require(through, &terms.needs, &[]);
                    self.require(!either, &[!through, !stop], &[]);
                    terms.needs = vec![self.made(rank, Move::Begin(step)), either];
                }
            }
        }
        terms.excuses.extend(stop.filter(|_| !matches!(what, Move::Begin(_) | Move::End(_))));
        terms.excuses.extend(plan.crash().map(|crash| self.ended(rank, crash)));
        self.require(lit, &terms.needs, &terms.excuses);
    }

    fn beginning(&mut self, terms: &mut Terms<'j>, step: StepId) {
        let (machine, rank, plan) = (self.machine, terms.rank, terms.plan);
        let actor = machine.actor_of(rank, step);
        let earlier = &plan.lanes[actor.lane.index()].steps[..plan.step(step).ordinal as usize];
        let reached = earlier.last().map_or(self.solver.always, |&earlier| self.ended(rank, earlier));
        terms.needs.push(reached);
        self.add_needs(terms, step, Phase::Start);

        for rivals in machine.rivals(rank, step) {
            let (sure, open) = rivals.items.split_at(rivals.sure);
            let theirs = Ordered::Lane(Actor { rank, lane: rivals.lane });
            if let Some(item) = sure.last().filter(|item| !machine.is_done(rank, item.step)) {
                // What the text orders counts too, or three lanes could each wait for the next.
                let (ended, begun) = (self.ended(rank, item.step), self.made(rank, Move::Begin(step)));
                let ahead = self.solver.before(theirs, Ordered::Lane(actor));
                self.solver.clause([!reached, begun, ended, ahead]);
                terms.needs.push(ended);
            }
            let open = &open[open.partition_point(|item| machine.is_done(rank, item.step))..];
            let obstacle = open.last().map(|last| Obstacle::Queue { actor, last, why: rivals.why });
            if let Some(obstacle) = obstacle.filter(|obstacle| self.cleared.get(obstacle) < Some(&open.len()))
            {
                let ahead = self.solver.before(theirs, Ordered::Lane(actor));
                let pending = self.range(rank, open, Definition::Pending(rank, open, rivals.why));
                let excuse = self.solver.all(&[ahead, pending]);
                self.obstacles.push((obstacle, open.len(), excuse));
                terms.excuses.push(excuse);
            }
        }

        let (Some(kernel), Some(slots)) = (plan.kernel_at(step), machine.conditions().active_slots()) else {
            return;
        };
        let mut taken = Vec::new();
        for (lane, range) in slots.beside(machine.job, rank, kernel) {
            let first = range.start.max(machine.steps_done(Actor { rank, lane })).min(range.end);
            let steps = &plan.lanes[lane.index()].steps[first as usize..range.end as usize];
            let obstacle = steps.last().map(|&last| Obstacle::Slot { rank, last });
            if let Some(obstacle) =
                obstacle.filter(|obstacle| self.cleared.get(obstacle) < Some(&steps.len()))
            {
                let held = self.range(rank, steps, Definition::Held(rank, steps));
                self.obstacles.push((obstacle, steps.len(), held));
                taken.push(held);
            }
        }
        let is_crowded = taken.len() >= slots.count as usize;
        terms.excuses.extend(is_crowded.then(|| self.solver.at_least(slots.count as usize, &taken)));
    }

    fn ending(&mut self, terms: &mut Terms<'j>, step: StepId) {
        let Terms { rank, plan, .. } = *terms;
        match plan.step(step).kind {
            StepKind::Kernel(kernel) => {
                self.through_stage(terms, step, OpId(plan.kernel(kernel).ops.end - 1))
            }
            StepKind::Launch(launch) => {
                self.linked(terms, step);
                let meetings = plan
                    .launch(launch)
                    .kernels
                    .clone()
                    .filter_map(|kernel| self.machine.unmet_connection(rank, kernel));
                for need in meetings.collect::<Vec<_>>() {
                    terms.needs.push(self.met(rank, need));
                }
            }
            _ => {
                terms.needs.push(self.made(rank, Move::Arrive(step)));
                self.add_needs(terms, step, Phase::Leave);
            }
        }
    }

    /// All of the stage that `op` is in has finished.
    fn through_stage(&mut self, terms: &mut Terms<'j>, step: StepId, op: OpId) {
        let ops = stage(self.machine, terms.plan, op);
        terms.needs.push(self.made(terms.rank, Move::Post(OpId(ops.start))));
        ops.clone().for_each(|op| {
            self.add_needs(terms, step, Phase::Running { stage: ops.start, op, end: ops.end })
        });
    }

    fn linked(&mut self, terms: &mut Terms<'j>, launch: StepId) {
        terms.needs.push(self.made(terms.rank, Move::Arrive(launch)));
        self.add_needs(terms, launch, Phase::Links);
    }

    fn connection(&mut self, terms: &mut Terms<'j>, launch: StepId, kernel: u32) {
        let (machine, rank, plan) = (self.machine, terms.rank, terms.plan);
        self.linked(terms, launch);
        let own = plan.kernel(kernel);
        for other in plan.launch(own.launch).kernels.clone().filter(|&other| other != kernel) {
            match (machine.unmet_connection(rank, other), machine.is_before(rank, plan.kernel(other), own)) {
                (Some(meeting), Ok(true)) => terms.needs.push(self.met(rank, meeting)),
                (Some(meeting), Err(Need::Undecided(_, first, second))) => {
                    let met = self.met(rank, meeting);
                    self.may_follow(terms, [first, second], met);
                }
                _ => {}
            }
        }
    }

    /// The move waits for `awaited` if the two communicators are in this order.
    fn may_follow(&mut self, terms: &mut Terms<'j>, [first, second]: [CommId; 2], awaited: Lit) {
        let before = self.solver.before(Ordered::Comm(first), Ordered::Comm(second));
        terms.excuses.push(self.solver.all(&[before, !awaited]));
    }

    fn add_needs(&mut self, terms: &mut Terms<'j>, step: StepId, phase: Phase) {
        let (machine, rank, plan) = (self.machine, terms.rank, terms.plan);
        for need in machine.unmet_in(rank, step, phase) {
            match need {
                Need::Step(dep) => terms.needs.push(self.ended(rank, plan.awaited(dep))),
                Need::Sibling(other) => terms.needs.push(self.ended(rank, other)),
                Need::Undecided(other, first, second) => {
                    let ended = self.ended(rank, other);
                    self.may_follow(terms, [first, second], ended);
                }
                Need::EarlierKernels(count) => {
                    for lane in plan.lanes.iter().filter(|lane| matches!(lane.role, Role::Comm(_))) {
                        let earlier =
                            lane.steps.partition_point(|&other| plan.kernel_at(other) < Some(count));
                        terms
                            .needs
                            .extend(lane.steps[..earlier].last().map(|&other| self.ended(rank, other)));
                    }
                }
                Need::Thread(visits) => {
                    for &mate in machine.job.program.shared_threads.driven_with(rank) {
                        terms.needs.extend(self.last_visit(mate, visits).map(|end| self.ended(mate, end)));
                    }
                }
                _ => terms.needs.push(self.met(rank, need)),
            }
        }
    }

    /// The end of `rank`'s last visit among its thread's first `visits`, unless that is over.
    fn last_visit(&mut self, rank: WorldRank, visits: u32) -> Option<StepId> {
        let (plan, lane) = (self.machine.job.plan(rank), HOST);
        let left =
            plan.lanes[lane.index()].steps[self.machine.steps_done(Actor { rank, lane }) as usize..].iter();
        let earlier = left
            .take_while(|&&step| !matches!(plan.step(step).kind, StepKind::Resume(after) if after >= visits));
        let ends: Vec<_> = earlier.filter(|&&step| plan.step(step).kind == StepKind::Yield).collect();
        self.effort += ends.len() as u64;
        ends.last().map(|&&step| step)
    }
}
