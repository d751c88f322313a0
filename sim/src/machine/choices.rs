//! The moves whose order against other moves of their rank can change where a run ends.
//!
//! An actor that comes to one is *parked*. It goes on only when nothing else can move and it is
//! chosen, so the sequence of choices fixes a run's end.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Actor, ChoicePolicy, Machine, Phase, Prefer, Turn};
use crate::plan::{Plan, StepKind, Why};
use crate::{Favour, LaneId, StepId, WorldRank};

impl Machine<'_> {
    /// Whether `actor`'s next move is one of them.
    pub(super) fn is_choice(&self, plan: &Plan, actor: Actor, step: StepId) -> bool {
        let (rank, phase) = (actor.rank, self.phase(actor));
        let kind = plan.step(step).kind;
        let offers = match (kind, phase) {
            (StepKind::Kernel(kernel), Phase::Running { op, end, .. }) => {
                op + 1 == end && end < plan.kernel(kernel).ops.end
            }
            (StepKind::Launch(_), _) => phase != Phase::Leave && self.lacks(Favour::AsyncHost),
            _ => phase == Phase::Start,
        };
        let is_contested = || match (&self.conditions.choice_policy, kind) {
            (ChoicePolicy::Unproven, _) => phase == Phase::Start && self.may_be_held_up(rank, step),
            (_, StepKind::Kernel(kernel)) => phase == Phase::Start && self.is_crowded(rank, kernel),
            (_, StepKind::Launch(_)) => phase == Phase::Leave && self.is_contested(plan, rank, step),
            (_, StepKind::Issue) => self.is_contested(plan, rank, step),
            (_, StepKind::Stop(_) | StepKind::Crash) => !plan.stops.fragile.is_empty(),
            _ => false,
        };
        !matches!(self.conditions.choice_policy, ChoicePolicy::Ignored)
            && ((offers && plan.is_fragile(step) && !self.is_stopped(rank, step)) || is_contested())
    }

    pub(super) fn is_crowded(&self, rank: WorldRank, kernel: u32) -> bool {
        self.conditions.active_slots().is_some_and(|slots| slots.is_crowded(self.job, rank, kernel))
    }

    /// Whether some choice could keep `step` from starting.
    fn may_be_held_up(&self, rank: WorldRank, step: StepId) -> bool {
        let is_open = |rivals: &crate::plan::Rivals<'_>| {
            rivals.items[rivals.sure..].last().is_some_and(|item| !self.is_done(rank, item.step))
        };
        self.job.plan(rank).kernel_at(step).is_some_and(|kernel| self.is_crowded(rank, kernel))
            || self.rivals(rank, step).iter().any(is_open)
    }

    /// Whether some choice could hold up what is left of `step`, or cut it short.
    pub fn is_in_doubt(&self, rank: WorldRank, step: StepId) -> bool {
        self.has_choices
            && (self.job.plan(rank).is_fragile(step)
                || (!self.has_begun(rank, step) && self.may_be_held_up(rank, step)))
    }

    /// The next move of an actor that has a step left.
    pub fn turn(&self, actor: Actor) -> Turn {
        let (plan, step) = (self.job.plan(actor.rank), self.current(actor).expect("an unfinished actor"));
        let part = match (plan.step(step).kind, self.phase(actor)) {
            (StepKind::Kernel(kernel), Phase::Running { end, .. }) => end - plan.kernel(kernel).ops.start,
            (StepKind::Launch(_), Phase::Start) => 1,
            (StepKind::Launch(launch), Phase::Links | Phase::Connect) => {
                let kernels = plan.launch(launch).kernels.clone().map(|kernel| plan.kernel(kernel));
                2 + kernels
                    .filter(|kernel| self.has_connected(plan, actor.rank, kernel) == Some(true))
                    .count() as u32
            }
            _ => 0,
        };
        Turn { rank: actor.rank, step, part }
    }

    /// The lowest is chosen first.
    fn place(&self, actor: Actor) -> (u64, Actor) {
        const LATE: u64 = 1 << 63;
        let turn = self.turn(actor);
        let ChoicePolicy::Picked { late, prefer } = &self.conditions.choice_policy else {
            return (turn.step.0.into(), actor);
        };
        let hash =
            |words: [u32; 3], seed| xxh3_64_with_seed(words.map(u32::to_le_bytes).as_flattened(), seed) >> 1;
        let place = match (late.get_index_of(&turn), *prefer) {
            (Some(index), _) => LATE + index as u64,
            (_, Prefer::Text) => turn.step.0.into(),
            (_, Prefer::Reverse) => (!turn.step.0).into(),
            // Every other seed ranks lanes and not moves, which lets one thread get far ahead
            // (Burckhardt et al., "A Randomized Scheduler with Probabilistic Guarantees", 2010).
            (_, Prefer::Seeded(seed)) if seed % 2 == 1 => hash([actor.rank.0, actor.lane.0, 0], seed),
            (_, Prefer::Seeded(seed)) => hash([actor.rank.0, turn.step.0, turn.part], seed),
        };
        (place, actor)
    }

    pub(super) fn park(&mut self, actor: Actor) {
        self.parked.insert(self.place(actor));
        self.state_mut(actor).parked = true;
    }

    fn unpark(&mut self, actor: Actor) -> bool {
        std::mem::take(&mut self.state_mut(actor).parked) && self.parked.remove(&self.place(actor))
    }

    /// The actors that can be chosen, the preferred one first.
    pub fn parked(&self) -> impl Iterator<Item = Actor> {
        self.parked.iter().map(|&(_, actor)| actor)
    }

    pub fn is_parked(&self, actor: Actor) -> bool {
        self.actors[self.index(actor)].parked
    }

    /// Lets a parked actor make its move.
    pub fn choose(&mut self, actor: Actor) {
        assert!(self.unpark(actor), "only a parked actor can be chosen");
        self.chosen.push(self.turn(actor));
        self.state_mut(actor).chosen = true;
        self.ready.push(actor);
    }

    /// Has `rank`'s parked actors look again at whether they can move.
    pub(super) fn withdraw(&mut self, rank: WorldRank) {
        for actor in self.actors_of(rank) {
            if self.unpark(actor) {
                self.passed_over.insert(self.turn(actor));
                self.ready.push(actor);
            }
        }
    }

    pub fn actors_of(&self, rank: WorldRank) -> impl Iterator<Item = Actor> + use<> {
        (0..self.job.plan(rank).lanes.len()).map(move |lane| Actor { rank, lane: LaneId::new(lane) })
    }

    /// The choices so far, then those that were passed over. With these as its late turns, a run
    /// comes to this state again.
    pub fn history(&self) -> crate::IndexSet<Turn> {
        self.chosen.iter().chain(&self.passed_over).copied().collect()
    }

    /// Whether a choice that `actor`'s rank has yet to make can come before `actor`'s own.
    pub fn can_be_overtaken(&self, actor: Actor) -> bool {
        let (rank, plan) = (actor.rank, self.job.plan(actor.rank));
        let step = self.turn(actor).step;
        let left =
            |lane: LaneId| &plan.lanes[lane.index()].steps[self.steps_done(Actor { rank, lane }) as usize..];
        match (plan.kernel_at(step), self.conditions.active_slots(), &plan.sharing) {
            _ if !plan.stops.fragile.is_empty() => true,
            (Some(kernel), Some(slots), _) => {
                let beside = slots.beside(self.job, rank, kernel).into_iter();
                beside
                    .filter(|(lane, range)| self.steps_done(Actor { rank, lane: *lane }) < range.end)
                    .count()
                    >= slots.count as usize
            }
            (_, _, Some(sharing)) => {
                let own = sharing.effect(sharing.effect_at[&step]);
                let others = self
                    .actors_of(rank)
                    .filter(|&other| other != actor && plan.lanes[other.lane.index()].role.is_host());
                others.map(|other| left(other.lane)).any(|steps| {
                    let mut open =
                        steps.iter().take_while(|&&other| !plan.is_over_at(own, other, Why::Teardown));
                    open.any(|&other| self.is_contested(plan, rank, other))
                })
            }
            _ => true,
        }
    }

    /// Equal for two machines of one job and conditions just when they can go on alike.
    pub fn state(&self) -> Vec<u32> {
        let mut words: Vec<u32> = self.counters.values().collect();
        words.extend(self.actors.iter().map(|state| match state.phase {
            Phase::Start => 0,
            Phase::Links => 1,
            Phase::Connect => 2,
            Phase::Leave => 3,
            Phase::Running { op, .. } => 4 + op,
        }));
        let mut facts: Vec<[u32; 4]> = Vec::new();
        for (&(rank, step), deps) in &self.bound {
            let open = deps.iter().filter(|dep| self.steps_done(Actor { rank, lane: dep.lane }) < dep.count);
            facts.extend(open.map(|dep| [rank.0, step.0, dep.lane.0, dep.count]));
        }
        facts.extend(self.latest_records.iter().map(|(&(rank, _), step)| [rank.0, step.0, u32::MAX, 0]));
        facts.extend(self.conditions.comm_order.decided().map(|(a, b)| [u32::MAX, a.0, b.0, 0]));
        facts.sort_unstable();
        words.extend(facts.as_flattened());
        words
    }
}
