//! What must be true of the end of a run, as clauses.
//!
//! A deadlock is a state, so no interleaving is listed. A move that has been made had all that it
//! needs. One that has not lacks something, or has an *excuse*: it is queued behind unfinished work,
//! all slots are taken, or its rank was stopped. The needs come from the machine's own rules.
//!
//! Every real end satisfies the clauses, but a solution need not be reachable. Facts are defined
//! outwards from the question; those past the window are left free, which only adds solutions.

mod moves;

use std::collections::VecDeque;
use std::ops::Range;

use collcheck_sim::machine::{Actor, Machine, Need, Provider};
use collcheck_sim::plan::{Item, Plan, PortKind, StepKind, Why};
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
    Queue { actor: Actor, last: *const Item, why: Why },
}

/// For an obstacle, how many of its last steps have been proved never to be one.
pub(super) type Cleared = FxHashMap<Obstacle, usize>;

enum Definition<'j> {
    Move(WorldRank, Move),
    Met(WorldRank, Need),
    /// One of these kernels keeps a slot.
    Held(WorldRank, &'j [StepId]),
    /// One of these is queued and unfinished.
    Pending(WorldRank, &'j [Item], Why),
}

pub(super) struct Formula<'m, 'j> {
    machine: &'m Machine<'j>,
    cleared: &'m Cleared,
    pub solver: Solver<Ordered>,
    pub moves: IndexMap<(WorldRank, Move), Lit>,
    /// In the order that they were met.
    pub obstacles: Vec<(Obstacle, usize, Lit)>,
    meetings: FxHashMap<(usize, u32), Lit>,
    holders: FxHashMap<(WorldRank, StepId), Lit>,
    /// By the rank, the address and length of the steps, and why they are waited for.
    ranges: FxHashMap<(WorldRank, usize, usize, Option<Why>), Lit>,
    undefined: VecDeque<(Lit, Definition<'j>)>,
    /// Work that did not end up in clauses.
    pub effort: u64,
}

/// The operations that are posted together with `op`.
pub(super) fn stage(machine: &Machine<'_>, plan: &Plan, op: OpId) -> Range<u32> {
    plan.posted_with(op, machine.conditions().has_stages())
}

impl<'m, 'j> Formula<'m, 'j> {
    pub fn new(machine: &'m Machine<'j>, cleared: &'m Cleared) -> Self {
        let (moves, obstacles, meetings, holders, ranges, undefined) = Default::default();
        Self {
            machine,
            cleared,
            solver: Solver::new(),
            moves,
            obstacles,
            meetings,
            holders,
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
                Definition::Pending(_, items, _) => items.len(),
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

    /// Many ranges have one kernel, and what the solver learns of it must hold for all of them.
    fn keeps_slot(&mut self, rank: WorldRank, step: StepId) -> Lit {
        if let Some(&known) = self.holders.get(&(rank, step)) {
            return known;
        }
        let holds = [self.made(rank, Move::Begin(step)), !self.ended(rank, step)];
        *self.holders.entry((rank, step)).or_insert(self.solver.all(&holds))
    }

    fn met(&mut self, rank: WorldRank, need: Need) -> Lit {
        let key = self.machine.need_key(rank, need);
        let known = self.meetings.get(&key).copied();
        let lit = known.unwrap_or_else(|| self.fresh(true, Definition::Met(rank, need)));
        *self.meetings.entry(key).or_insert(lit)
    }

    fn range<T>(&mut self, rank: WorldRank, steps: &[T], definition: Definition<'j>) -> Lit {
        let why = if let Definition::Pending(.., why) = definition { Some(why) } else { None };
        let key = (rank, steps.as_ptr().addr(), steps.len(), why);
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
                cases.extend(steps.iter().map(|&step| self.keeps_slot(rank, step)));
            }
            Definition::Pending(rank, items, why) => {
                for &item in items.iter().filter(|item| item.can_block) {
                    let moments = self.machine.job.plan(rank).moments(item, why);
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
}
