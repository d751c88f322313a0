//! Every order of each rank's choices, and with a partial order every order of communicators.
//!
//! Choices on different ranks commute, so each branch is between two cases: this move is its rank's
//! next choice, or it *sleeps* until another has been (Godefroid's sleep sets, 1996). States are
//! compared whole, never by a hash.

use collcheck_sim::machine::{Actor, ChoicePolicy, CommOrder, Conditions, Machine};
use collcheck_sim::plan::Job;
use rustc_hash::FxHashSet;

use super::{Answer, Budget, Goal, pass};

/// How many words can be copied in the time of one move.
const WORDS_PER_MOVE: u64 = 10;

pub(super) fn find<'j>(job: &'j Job<'j>, base: Conditions, goal: Goal, budget: &mut Budget) -> Answer<'j> {
    let mut open = vec![(
        Machine::new(job, Conditions { choice_policy: ChoicePolicy::Open, ..base }),
        Vec::<Actor>::new(),
    )];
    let mut seen = FxHashSet::default();
    while let Some((mut machine, mut asleep)) = open.pop() {
        let before = machine.moves;
        machine.drain();
        let mut work = 1 + machine.moves - before;
        let awake = machine.parked().find(|actor| !asleep.contains(actor));
        if let Some(&(_, a, b)) = machine.undecided().first() {
            work += machine.size() / WORDS_PER_MOVE;
            let mut other = machine.clone();
            machine.decide(a, b);
            other.decide(b, a);
            open.extend([(other, asleep.clone()), (machine, asleep)]);
        } else if let Some(actor) = awake {
            let branches = machine.can_be_overtaken(actor);
            work += if branches { machine.size() / WORDS_PER_MOVE } else { 0 };
            if !branches || seen.insert((machine.state(), asleep.clone())) {
                if branches {
                    let mut others = asleep.clone();
                    others.insert(others.partition_point(|&other| other < actor), actor);
                    open.push((machine.clone(), others));
                }
                asleep.retain(|other| other.rank != actor.rank);
                machine.choose(actor);
                open.push((machine, asleep));
            }
        } else if machine.parked().next().is_none() && goal.is_reached(&machine) {
            let replay = pass(job, definite(&machine));
            assert!(goal.is_reached(&replay), "the same choices lead to the same end");
            return Answer::Found(Box::new(replay));
        }
        if !budget.spend(work) {
            return Answer::OutOfBudget(0);
        }
    }
    Answer::Impossible
}

/// Conditions that leave nothing open, under which a run makes the choices that `machine` has.
pub(super) fn definite(machine: &Machine<'_>) -> Conditions {
    let comm_order = match &machine.conditions().comm_order {
        CommOrder::Partial(order) => {
            CommOrder::starting_with(order.sequence(), machine.job.program.comms.ids().len())
        }
        whole => whole.clone(),
    };
    Conditions {
        comm_order,
        choice_policy: ChoicePolicy::late(machine.history()),
        ..machine.conditions().clone()
    }
}
