//! What must be true of the end of a run, as clauses.
//!
//! A deadlock is a state, so no interleaving is listed. A move that has been made had all that it
//! needs. One that has not lacks something, or has an *excuse*: it is queued behind unfinished work,
//! all slots are taken, or its rank was stopped. The needs come from the machine's own rules.
//!
//! Every real end satisfies the clauses, but a solution need not be reachable. Facts are defined
//! outwards from the question; those past the window are left free, which only adds solutions.

use std::collections::VecDeque;
use std::ops::Range;

use collcheck_sim::machine::{Actor, Machine, Need, Phase, Provider};
use collcheck_sim::plan::{HOST, Item, Plan, PortKind, Role, StepKind};
use collcheck_sim::{CommId, Favour, IndexMap, OpId, StepId, WorldRank};
use rustc_hash::FxHashMap;

use super::solver::{Lit, Solver};

/// A move of one rank, which has been made or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Move {
    Begin(StepId),
    /// The host is seen at a launch or a meeting.
    Arrive(StepId),
    /// A kernel posts the stage that starts with this operation.
    Post(OpId),
    /// The host comes to the meeting for this kernel's collectives.
    Connect(u32),
    End(StepId),
}

/// Lanes are ordered by when their first unfinished steps were queued.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Ordered {
    Lane(Actor),
    Comm(CommId),
}

/// Some steps of a lane, up to `last`, that could hold up others for good.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Obstacle {
    /// By keeping a slot.
    Slot { rank: WorldRank, last: StepId },
    /// By being ahead of `actor`'s step, in the queue at this address.
    Queue { actor: Actor, last: *const Item },
}

/// For an obstacle, how many of its last steps have been proved never to be one.
pub(super) type Cleared = FxHashMap<Obstacle, usize>;

enum Definition<'j> {
    Move(WorldRank, Move),
    Met(WorldRank, Need),
    /// One of these kernels keeps a slot.
    Held(WorldRank, &'j [StepId]),
    /// One of these is queued and unfinished.
    Pending(WorldRank, &'j [Item]),
}

pub(super) struct Formula<'m, 'j> {
    machine: &'m Machine<'j>,
    cleared: &'m Cleared,
    pub solver: Solver<Ordered>,
    pub moves: IndexMap<(WorldRank, Move), Lit>,
    /// In the order that they were met.
    pub obstacles: Vec<(Obstacle, usize, Lit)>,
    meetings: FxHashMap<(usize, u32), Lit>,
    /// By the rank, and the address and length of the steps.
    ranges: FxHashMap<(WorldRank, usize, usize), Lit>,
    undefined: VecDeque<(Lit, Definition<'j>)>,
    /// Work that did not end up in clauses.
    pub effort: u64,
}

/// The operations that are posted together with `op`.
pub(super) fn stage(machine: &Machine<'_>, plan: &Plan, op: OpId) -> Range<u32> {
    let all = plan.kernel(plan.op(op).kernel).ops.clone();
    if !machine.conditions().withheld.contains(Favour::Concurrency) {
        return all;
    }
    let (ops, own) = (&plan.ops[all.start as usize..all.end as usize], plan.op(op).stage);
    let below = |stage| all.start + ops.partition_point(|op| op.stage < stage) as u32;
    below(own)..below(own + 1)
}

impl<'m, 'j> Formula<'m, 'j> {
    pub fn new(machine: &'m Machine<'j>, cleared: &'m Cleared) -> Self {
        let (moves, obstacles, meetings, ranges, undefined) = Default::default();
        Self {
            machine,
            cleared,
            solver: Solver::new(),
            moves,
            obstacles,
            meetings,
            ranges,
            undefined,
            effort: 0,
        }
    }

    /// Defines what has been mentioned, nearest first, in about `window` more literals. False if
    /// something is left free.
    pub fn grow(&mut self, window: u64) -> bool {
        let (end, mut is_closed) = (self.solver.size.saturating_add(window), true);
        while let Some((lit, definition)) = self.undefined.pop_front() {
            let width = match definition {
                Definition::Met(rank, Need::Everyone { port, .. }) => {
                    let job = self.machine.job;
                    job.program.comms.members(job.comm_at(rank, job.plan(rank).port(port).0)).len()
                }
                Definition::Held(_, steps) => steps.len(),
                Definition::Pending(_, items) => items.len(),
                _ => 1,
            };
            if self.solver.size + 4 * width as u64 > end {
                is_closed = false;
                continue;
            }
            self.effort += 8 * width as u64;
            self.define(lit, definition);
        }
        is_closed
    }

    fn fresh(&mut self, usually: bool, definition: Definition<'j>) -> Lit {
        let lit = self.solver.variable(usually);
        self.undefined.push_back((lit, definition));
        lit
    }

    /// The literal for `rank` having made a move.
    pub fn made(&mut self, rank: WorldRank, what: Move) -> Lit {
        let (machine, plan) = (self.machine, self.machine.job.plan(rank));
        let connects = machine.conditions().withheld.contains(Favour::AsyncHost);
        let kernel_of = |op| plan.kernel(plan.op(op).kernel);
        let what = match what {
            Move::End(step) => match plan.step(step).kind {
                StepKind::Kernel(_) | StepKind::Meet { .. } => what,
                StepKind::Launch(_) if connects => what,
                _ => Move::Begin(step),
            },
            Move::Arrive(step) if !plan.is_fragile(step) => Move::Begin(step),
            Move::Post(op) if op.0 == kernel_of(op).ops.start && !plan.is_fragile(kernel_of(op).step) => {
                Move::Begin(kernel_of(op).step)
            }
            _ => what,
        };
        let is_made = match what {
            Move::Begin(step) => machine.has_begun(rank, step),
            Move::Arrive(step) => machine.has_arrived(rank, step),
            Move::Post(op) => machine.has_posted(rank, op),
            Move::Connect(kernel) => machine.has_connected(plan, rank, plan.kernel(kernel)) == Some(true),
            Move::End(step) => machine.is_done(rank, step),
        };
        if is_made {
            return self.solver.always;
        }
        if let Some(&known) = self.moves.get(&(rank, what)) {
            return known;
        }
        let lit = self.fresh(true, Definition::Move(rank, what));
        self.moves.insert((rank, what), lit);
        lit
    }

    fn ended(&mut self, rank: WorldRank, step: StepId) -> Lit {
        self.made(rank, Move::End(step))
    }

    fn met(&mut self, rank: WorldRank, need: Need) -> Lit {
        let key = self.machine.need_key(rank, need);
        let known = self.meetings.get(&key).copied();
        let lit = known.unwrap_or_else(|| self.fresh(true, Definition::Met(rank, need)));
        *self.meetings.entry(key).or_insert(lit)
    }

    fn range<T>(&mut self, rank: WorldRank, steps: &[T], definition: Definition<'j>) -> Lit {
        let key = (rank, steps.as_ptr().addr(), steps.len());
        let lit = self.ranges.get(&key).copied().unwrap_or_else(|| self.fresh(false, definition));
        *self.ranges.entry(key).or_insert(lit)
    }

    fn require(&mut self, lit: Lit, needs: &[Lit], excuses: &[Lit]) {
        needs.iter().for_each(|&need| self.solver.clause([!lit, need]));
        self.solver.clause(needs.iter().map(|&need| !need).chain(excuses.iter().copied()).chain([lit]));
    }

    fn define(&mut self, lit: Lit, definition: Definition<'j>) {
        let mut cases = vec![!lit];
        match definition {
            Definition::Move(rank, what) => return self.define_move(lit, rank, what),
            Definition::Met(rank, need) => {
                let providers = self.machine.providers(rank, need).into_iter();
                let needs: Vec<_> = providers.map(|provider| self.provided(rank, need, provider)).collect();
                return self.require(lit, &needs, &[]);
            }
            Definition::Held(rank, steps) => {
                for &step in steps {
                    let holds = [self.made(rank, Move::Begin(step)), !self.ended(rank, step)];
                    cases.push(self.solver.all(&holds));
                }
            }
            Definition::Pending(rank, items) => {
                for &item in items.iter().filter(|item| item.can_block) {
                    let moments = self.machine.job.plan(rank).moments(item);
                    let moments: Vec<_> = moments.map(|step| self.ended(rank, step)).collect();
                    let pending = [self.solver.any(&moments), !self.ended(rank, item.step)];
                    cases.push(self.solver.all(&pending));
                }
            }
        }
        self.solver.clause(cases);
    }

    fn provided(&mut self, waiter: WorldRank, need: Need, provider: Provider) -> Lit {
        let (Provider::Step { rank, step, op } | Provider::Lost { rank, step: Some(step), op, .. }) =
            provider
        else {
            return !self.solver.always;
        };
        let (job, plan) = (self.machine.job, self.machine.job.plan(rank));
        let what = match (need, op) {
            (Need::Links { .. }, _) | (_, None) => Move::Arrive(step),
            (Need::Everyone { port, .. }, Some(op))
                if job.plan(waiter).port(port).0.kind == PortKind::Connect =>
            {
                Move::Connect(plan.op(op).kernel)
            }
            (_, Some(op)) => Move::Post(OpId(stage(self.machine, plan, op).start)),
        };
        self.made(rank, what)
    }

    fn define_move(&mut self, lit: Lit, rank: WorldRank, what: Move) {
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
            let obstacle = open.last().map(|last| Obstacle::Queue { actor, last });
            if let Some(obstacle) = obstacle.filter(|obstacle| self.cleared.get(obstacle) < Some(&open.len()))
            {
                let ahead = self.solver.before(theirs, Ordered::Lane(actor));
                let pending = self.range(rank, open, Definition::Pending(rank, open));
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
                    for &mate in machine.job.program.teams.mates(rank) {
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

/// One move's needs and excuses, as they are gathered.
struct Terms<'j> {
    rank: WorldRank,
    plan: &'j Plan,
    needs: Vec<Lit>,
    excuses: Vec<Lit>,
}
