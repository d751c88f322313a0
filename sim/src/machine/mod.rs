//! The one set of rules that `check`, `run` and the search share.
//!
//! `rules` says what a step waits for, and `advance` lets it go on. Every wait is "this counter has
//! reached that value", and counters only grow, so with the [`Conditions`] fixed the order in which
//! actors move cannot change where they end. The machine has no clock and no randomness: a
//! [`Driver`] picks among the actors that are ready.

mod advance;
mod choices;
mod conditions;
mod counters;
mod effects;
mod folded;
mod need;
mod providers;
mod rules;
mod unmet;

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

pub use conditions::{ChoicePolicy, CommOrder, Conditions, PartialOrder, Prefer, Turn};
pub use need::{Because, Need};
pub use providers::Provider;

use crate::plan::sharing::Reasons;
use crate::plan::{Dep, Job, Plan, Why};
use crate::{CommId, IndexSet, LaneId, NameId, StepId, WorldRank};
use counters::Counters;

/// One lane of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Actor {
    pub rank: WorldRank,
    pub lane: LaneId,
}

/// How far an actor is into its current step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Start,
    /// A launch waits for its new links.
    Links,
    /// A launch connects its collectives.
    Connect,
    /// A launch is about to queue its kernels, or a meeting has been reached.
    Leave,
    /// A kernel has posted its ops `stage..end`, and waits at `op`.
    Running { stage: u32, op: u32, end: u32 },
}

#[derive(Clone, Copy, Debug, Default)]
struct ActorState {
    phase: Phase,
    /// For the current step: the order among its launch's communicators is ignored.
    unordered: bool,
    parked: bool,
    /// Its next move is a choice that has been made.
    chosen: bool,
}

/// Something that moves data.
#[derive(Clone, Debug)]
pub enum Event {
    /// A step that is no kernel is over.
    Stepped(WorldRank, StepId),
    Posted(WorldRank, std::ops::Range<u32>),
    Finished(WorldRank, std::ops::Range<u32>),
}

/// Chooses who moves, and sees what happens.
pub trait Driver {
    /// Whether an actor keeps moving until it must wait, which is quickest.
    const GREEDY: bool;

    /// An index below `ready`, which is never 0.
    fn pick(&mut self, ready: usize) -> usize;
    fn observe(&mut self, event: Event);
    /// A step of any kind is over.
    fn ended(&mut self, _: WorldRank, _: StepId) {}
}

/// For when only the end matters.
struct Drain;

impl Driver for Drain {
    const GREEDY: bool = true;

    fn pick(&mut self, ready: usize) -> usize {
        ready - 1
    }

    fn observe(&mut self, _: Event) {}
}

#[derive(Clone, Debug)]
pub struct Machine<'j> {
    pub job: &'j Job<'j>,
    conditions: Conditions,
    reasons: Reasons,
    /// Whether the order of moves can matter: some rank has threads, unpolled launches, an abort or a
    /// crash, or fewer slots than kernels. If not, `parked` and the maps below stay empty.
    has_choices: bool,
    /// One for each lane of each rank. An actor only moves forward.
    actors: Vec<ActorState>,
    /// They only grow, so a wait that is over stays over.
    counters: Counters,
    /// Actors that may be able to move.
    ready: Vec<Actor>,
    /// Actors that wait for the order of two communicators to be decided.
    undecided: Vec<(Actor, CommId, CommId)>,
    /// Actors that wait to be chosen, each with its place in the order of preference.
    parked: BTreeSet<(u64, Actor)>,
    chosen: Vec<Turn>,
    passed_over: IndexSet<Turn>,
    /// The actors that have a step left. The run has finished when this is 0.
    unfinished_lanes: usize,
    /// By rank, where slots are limited.
    kernels_started: Vec<u32>,
    /// What unfinished steps found ahead of them when their calls took effect.
    bound: FxHashMap<(WorldRank, StepId), Vec<Dep>>,
    /// For the events that threads share.
    latest_records: FxHashMap<(WorldRank, NameId), StepId>,
    /// Launches that were stopped before they came to their new links.
    unlinked: FxHashSet<(WorldRank, StepId)>,
    /// How often an actor was asked to move: the unit of the search's budget.
    pub moves: u64,
}

impl<'j> Machine<'j> {
    pub fn new(job: &'j Job<'j>, conditions: Conditions) -> Self {
        let slots = conditions.active_slots().filter(|slots| slots.is_any_crowded());
        let mut machine = Self {
            job,
            reasons: conditions.reasons(),
            has_choices: slots.is_some()
                || job.plans.iter().any(|plan| plan.sharing.is_some() || plan.stops.any()),
            kernels_started: vec![0; slots.map_or(0, |_| job.program.world_size())],
            conditions,
            actors: vec![ActorState::default(); job.layout.lanes],
            counters: Counters::new(job),
            ready: Vec::new(),
            undecided: Vec::new(),
            parked: BTreeSet::new(),
            chosen: Vec::new(),
            passed_over: IndexSet::default(),
            unfinished_lanes: 0,
            bound: FxHashMap::default(),
            latest_records: FxHashMap::default(),
            unlinked: FxHashSet::default(),
            moves: 0,
        };
        machine.ready.reserve(job.layout.lanes);
        job.each_lane(|rank, lane| {
            let has_steps = !job.plan(rank).lanes[lane.index()].steps.is_empty();
            machine.ready.extend(has_steps.then_some(Actor { rank, lane }));
        });
        machine.ready.reverse();
        machine.unfinished_lanes = machine.ready.len();
        machine
    }

    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    /// Moves actors until none can.
    pub fn drain(&mut self) {
        // In rounds, the ranks stay in step, and so within the same few lanes of the layout.
        let mut round = Vec::new();
        while self.job.layout.is_interleaved() && !self.ready.is_empty() {
            std::mem::swap(&mut round, &mut self.ready);
            round.drain(..).rev().for_each(|actor| self.let_move(actor, &mut Drain));
        }
        self.drive(&mut Drain);
    }

    pub fn drive(&mut self, driver: &mut impl Driver) {
        while !self.ready.is_empty() || self.pick() {
            let actor = self.ready.swap_remove(driver.pick(self.ready.len()));
            self.let_move(actor, driver);
        }
    }

    fn let_move<D: Driver>(&mut self, actor: Actor, driver: &mut D) {
        let plan = self.job.plan(actor.rank);
        while self.try_move(actor, plan, driver) {
            if !D::GREEDY {
                self.ready.push(actor);
                break;
            }
        }
    }

    /// False if the actor is finished, or has been put to wait.
    #[inline]
    fn try_move(&mut self, actor: Actor, plan: &Plan, driver: &mut impl Driver) -> bool {
        let Some(step) = self.current_in(plan, actor) else { return false };
        if self.has_choices
            && self.has_crashed(actor.rank)
            && !matches!(self.conditions.choice_policy, ChoicePolicy::Ignored)
        {
            return false;
        }
        self.moves += 1;
        match self.first_unmet(plan, actor, step) {
            None if self.has_choices
                && !self.actors[self.index(actor)].chosen
                && self.is_choice(plan, actor, step) =>
            {
                self.park(actor)
            }
            None => {
                self.advance(plan, actor, step, driver);
                return true;
            }
            Some(Need::Undecided(_, a, b)) => self.undecided.push((actor, a, b)),
            Some(need) => {
                let (counter, value) = self.threshold(plan, actor.rank, need);
                self.counters.wait(self.job.layout.lane(actor.rank, actor.lane), actor, counter, value);
            }
        }
        false
    }

    /// Makes the preferred choice, if that is the machine's to do.
    fn pick(&mut self) -> bool {
        let picks =
            self.undecided.is_empty() && matches!(self.conditions.choice_policy, ChoicePolicy::Picked { .. });
        let first = self.parked().next().filter(|_| picks);
        first.inspect(|&actor| self.choose(actor)).is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished_lanes == 0
    }

    /// Each actor that has a step left, with that step. A rank that has crashed has none.
    pub fn unfinished(&self) -> impl Iterator<Item = (Actor, StepId)> {
        let alive = self.job.acting.iter().copied().filter(|&rank| !self.has_crashed(rank));
        alive.flat_map(|rank| self.actors_of(rank)).filter_map(|actor| Some((actor, self.current(actor)?)))
    }

    #[inline]
    pub fn steps_done(&self, actor: Actor) -> u32 {
        self.counters.value(self.index(actor))
    }

    pub fn current(&self, actor: Actor) -> Option<StepId> {
        self.current_in(self.job.plan(actor.rank), actor)
    }

    #[inline]
    fn current_in(&self, plan: &Plan, actor: Actor) -> Option<StepId> {
        plan.lanes[actor.lane.index()].steps.get(self.steps_done(actor) as usize).copied()
    }

    pub fn actor_of(&self, rank: WorldRank, step: StepId) -> Actor {
        Actor { rank, lane: self.job.plan(rank).step(step).lane }
    }

    pub fn is_done(&self, rank: WorldRank, step: StepId) -> bool {
        self.steps_done(self.actor_of(rank, step)) > self.job.plan(rank).step(step).ordinal
    }

    /// Whether the host has come far enough that `step` is under way or queued.
    pub fn is_issued(&self, rank: WorldRank, step: StepId) -> bool {
        let plan = self.job.plan(rank);
        plan.deps(step).iter().all(|&dep| dep.why != Why::Issued || self.is_done(rank, plan.awaited(dep)))
    }

    pub fn phase(&self, actor: Actor) -> Phase {
        self.actors[self.index(actor)].phase
    }

    #[inline]
    fn index(&self, actor: Actor) -> usize {
        self.job.layout.lane(actor.rank, actor.lane)
    }

    fn state_mut(&mut self, actor: Actor) -> &mut ActorState {
        let index = self.index(actor);
        &mut self.actors[index]
    }

    /// Under a partial order: who waits for which two communicators to be ordered.
    pub fn undecided(&self) -> &[(Actor, CommId, CommId)] {
        &self.undecided
    }

    pub fn decide(&mut self, first: CommId, second: CommId) {
        if let CommOrder::Partial(order) = &mut self.conditions.comm_order {
            order.insert(first, second);
        }
        self.reconsider();
    }

    /// Lets these actors finish their current steps in no order of communicators.
    pub fn ignore_order(&mut self, actors: impl IntoIterator<Item = Actor>) {
        actors.into_iter().for_each(|actor| self.state_mut(actor).unordered = true);
        self.reconsider();
    }

    fn reconsider(&mut self) {
        self.ready.extend(self.undecided.drain(..).map(|(actor, ..)| actor));
    }

    /// Roughly how many words a clone copies.
    pub fn size(&self) -> u64 {
        (6 * self.actors.len()
            + 3 * self.chosen.len()
            + 8 * (self.bound.len() + self.parked.len() + self.passed_over.len())
            + self.counters.size()
            + self.conditions.comm_order.size()) as u64
    }
}
