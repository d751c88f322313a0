//! A proof that no run gets stuck, one step at a time.
//!
//! The machine runs with its choices unmade, and parks each step that one could hold up. A step is
//! let through once a [`Formula`] shows that it is made at the end of every run. Most such
//! arguments are local, so small windows are tried first, and the cost stays close to linear.

use collcheck_sim::machine::{Actor, ChoicePolicy, Conditions, Machine, Phase, Turn};
use collcheck_sim::plan::{Job, StepKind};
use collcheck_sim::{OpId, StepId};
use rustc_hash::FxHashMap;

use super::formula::{Cleared, Formula, Move, Obstacle};
use super::solver::Lit;
use super::{Budget, orders, suspect};

/// The sizes of the local arguments, in literals.
const WINDOWS: [u64; 2] = [400, 12_000];

/// After so many failures in a row, other ranks are not tried at the same step in this round.
const MOST_FAILURES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Local arguments only, and little patience: enough for most safe schedules.
    Near,
    Far,
}

pub(super) enum Outcome {
    NeverStuck,
    /// A run that may well get stuck.
    Suspect(Conditions),
    Unknown,
}

struct Proof<'j, 'b> {
    machine: Machine<'j>,
    budget: &'b mut Budget,
    cleared: Cleared,
    /// The work that may still go into windows that turn out too small. Each success adds its own.
    patience: Budget,
}

pub(super) fn attempt<'j>(job: &'j Job<'j>, base: &Conditions, reach: Reach, budget: &mut Budget) -> Outcome {
    let machine = Machine::new(job, Conditions { choice_policy: ChoicePolicy::Unproven, ..base.clone() });
    let patience = Budget(budget.0 / if reach == Reach::Near { 64 } else { 8 });
    let mut proof = Proof { machine, budget, cleared: Cleared::default(), patience };
    proof.machine.drain();
    loop {
        if proof.machine.is_finished() {
            return Outcome::NeverStuck;
        }
        let waiting = proof.waiting();
        if !proof.budget.spend(1 + 4 * waiting.len() as u64) {
            return Outcome::Unknown;
        }
        if proof.clear_the_free(&waiting)
            || WINDOWS.iter().any(|&window| proof.argue_locally(&waiting, window, MOST_FAILURES))
        {
            continue;
        }
        if reach == Reach::Near {
            return Outcome::Unknown;
        }
        if proof.argue_locally(&waiting, WINDOWS[0], u32::MAX) {
            continue;
        }
        if let Some(outcome) = proof.argue_in_full(&waiting, base) {
            return outcome;
        }
    }
}

impl Proof<'_, '_> {
    fn waiting(&self) -> Vec<Actor> {
        self.machine.parked().chain(self.machine.undecided().iter().map(|waiting| waiting.0)).collect()
    }

    /// Lets these go on, if they still stand where they did.
    fn let_through(&mut self, turns: &[Turn]) -> bool {
        let mut undecided = Vec::new();
        for turn in turns {
            let actor = self.machine.actor_of(turn.rank, turn.step);
            match self.machine.current(actor).filter(|_| self.machine.turn(actor) == *turn) {
                Some(_) if self.machine.is_parked(actor) => self.machine.choose(actor),
                Some(_) => undecided.push(actor),
                None => {}
            }
        }
        if !undecided.is_empty() {
            self.machine.ignore_order(undecided);
        }
        self.machine.drain();
        !turns.is_empty()
    }

    /// Those that need no formula: their rivals have finished, or any order of communicators will do.
    fn clear_the_free(&mut self, waiting: &[Actor]) -> bool {
        let machine = &self.machine;
        let is_free = |turn: &Turn| {
            machine.is_parked(machine.actor_of(turn.rank, turn.step))
                && !machine.is_in_doubt(turn.rank, turn.step)
        };
        let free: Vec<_> = waiting.iter().map(|&actor| machine.turn(actor)).filter(is_free).collect();
        self.let_through(&free)
            || orders::let_the_certain_through(&mut self.machine, self.budget) == Some(true)
    }

    fn argue_locally(&mut self, waiting: &[Actor], window: u64, most_failures: u32) -> bool {
        let mut failures: FxHashMap<StepId, u32> = FxHashMap::default();
        let turns: Vec<_> = waiting.iter().map(|&actor| self.machine.turn(actor)).collect();
        let (mut proved, mut cleared) = (Vec::new(), Vec::new());
        for turn in turns {
            let failures = failures.entry(turn.step).or_default();
            if self.patience.0 == 0 || self.budget.0 == 0 || *failures >= most_failures {
                continue;
            }
            let (mut formula, before) = (Formula::new(&self.machine, &self.cleared), self.budget.0);
            let unmade = unmade(&mut formula, &self.machine, turn);
            formula.grow(window);
            self.budget.spend(formula.effort + 200);
            if formula.solver.can_hold(unmade, self.budget) != Some(false) {
                *failures += 1;
                self.patience.spend(before - self.budget.0);
                continue;
            }
            proved.push(turn);
            (*failures, self.patience.0) = (0, self.patience.0.saturating_add(before - self.budget.0));
            // What cannot hold up this step cannot hold up those behind it either.
            let is_own = |obstacle| match obstacle {
                Obstacle::Slot { rank, .. } => rank == turn.rank,
                Obstacle::Queue { actor, .. } => actor == self.machine.actor_of(turn.rank, turn.step),
            };
            let own: Vec<_> =
                formula.obstacles.iter().copied().take_while(|obstacle| is_own(obstacle.0)).take(8).collect();
            for (obstacle, steps, lit) in own.into_iter().filter(|_| window > WINDOWS[0]) {
                cleared.extend(
                    (formula.solver.can_hold(lit, self.budget) == Some(false)).then_some((obstacle, steps)),
                );
            }
        }
        self.cleared.extend(cleared);
        self.let_through(&proved)
    }

    /// With all that one step depends on, or failing such a step, with all that is left. `None` if
    /// the proof can go on.
    fn argue_in_full(&mut self, waiting: &[Actor], base: &Conditions) -> Option<Outcome> {
        let machine = &self.machine;
        // A move that a stop can excuse need not be made for a run to finish.
        let is_required = |turn: &Turn| {
            let plan = machine.job.plan(turn.rank);
            plan.crash().is_none() && !plan.is_fragile(turn.step)
        };
        let required: Vec<_> = waiting.iter().map(|&actor| machine.turn(actor)).filter(is_required).collect();
        let mut formula = Formula::new(machine, &self.cleared);
        let mut cases: Vec<_> = match required.first() {
            Some(&first) => vec![unmade(&mut formula, machine, first)],
            None => {
                last_steps(machine).map(|(actor, step)| !formula.made(actor.rank, Move::End(step))).collect()
            }
        };
        if !formula.grow(self.budget.0 / 2) {
            return Some(Outcome::Unknown);
        }
        let is_inside = |turn: &&Turn| formula.moves.contains_key(&(turn.rank, Move::Begin(turn.step)));
        let inside: Vec<_> =
            required.iter().take(1).chain(required.iter().skip(1).filter(is_inside)).copied().collect();
        cases.extend(inside.iter().skip(1).map(|&turn| unmade(&mut formula, machine, turn)));
        formula.grow(self.budget.0 / 4);
        self.budget.spend(formula.effort);
        let stuck = formula.solver.any(&cases);
        match formula.solver.can_hold(stuck, self.budget) {
            None => Some(Outcome::Unknown),
            Some(true) => Some(Outcome::Suspect(suspect::conditions(machine, &formula, base))),
            Some(false) if inside.is_empty() => Some(Outcome::NeverStuck),
            Some(false) => {
                let cleared = never_keep_slots(&mut formula, self.budget);
                self.cleared.extend(cleared);
                self.let_through(&inside);
                None
            }
        }
    }
}

/// The kernels of a whole formula that keep no slot for good. Once that is known, most steps need no argument.
fn never_keep_slots(formula: &mut Formula<'_, '_>, budget: &mut Budget) -> Cleared {
    let mut obstacles = formula.obstacles.clone();
    obstacles.retain(|(obstacle, ..)| matches!(obstacle, Obstacle::Slot { .. }));
    // What the solver learns of the short ranges makes the longer ones easy.
    obstacles.sort_by_key(|&(_, steps, _)| steps);
    let (mut cleared, mut failures) = (Cleared::default(), 0);
    for (obstacle, steps, lit) in obstacles {
        match formula.solver.can_hold(lit, budget) {
            Some(false) => _ = cleared.insert(obstacle, steps),
            _ if failures == MOST_FAILURES => break,
            _ => failures += 1,
        }
    }
    cleared
}

/// The steps that must all be over for a run to have finished.
fn last_steps<'a>(machine: &'a Machine<'_>) -> impl Iterator<Item = (Actor, StepId)> + 'a {
    machine.unfinished().filter_map(|(actor, _)| {
        let plan = machine.job.plan(actor.rank);
        Some((actor, plan.crash().or(plan.lanes[actor.lane.index()].steps.last().copied())?))
    })
}

/// A literal that can hold only if a run ends without the move that letting `turn` through makes.
fn unmade(formula: &mut Formula<'_, '_>, machine: &Machine<'_>, Turn { rank, step, .. }: Turn) -> Lit {
    let (plan, actor) = (machine.job.plan(rank), machine.actor_of(rank, step));
    let moves = match (plan.step(step).kind, machine.phase(actor)) {
        (StepKind::Kernel(_), Phase::Running { end, .. }) => vec![Move::Post(OpId(end))],
        (StepKind::Kernel(kernel), _) if machine.is_parked(actor) && !machine.is_stopped(rank, step) => {
            vec![Move::Post(OpId(plan.kernel(kernel).ops.start))]
        }
        (StepKind::Launch(launch), _) => {
            let connecting =
                plan.launch(launch).kernels.clone().filter(|&kernel| plan.kernel(kernel).collectives > 0);
            connecting.map(Move::Connect).chain([Move::Arrive(step)]).collect()
        }
        (StepKind::Meet { .. }, _) => vec![Move::Arrive(step)],
        _ => vec![Move::Begin(step)],
    };
    let cases: Vec<_> = moves.into_iter().map(|what| !formula.made(rank, what)).collect();
    formula.solver.any(&cases)
}
