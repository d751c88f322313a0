//! A short witness: the fewest moves that must come late for a run to get stuck.
//!
//! This is delta debugging (Zeller and Hildebrandt, 2002), with each rank's moves kept together
//! for as long as that can halve them.

use collcheck_sim::IndexSet;
use collcheck_sim::machine::{ChoicePolicy, Conditions, Machine, Turn};

use super::{Budget, explore, pass};

pub(super) fn fewest_late_turns(stuck: Machine<'_>, mut budget: Budget) -> Machine<'_> {
    let (job, base) = (stuck.job, explore::definite(&stuck));
    let mut late = stuck.history();
    let mut best = pass(job, base.clone());
    assert!(!best.is_finished(), "the same choices lead to the same end");

    // What went well on the way is rarely needed, so try first without all that is over.
    let is_over = |turn: &Turn| {
        let plan = job.plan(turn.rank);
        plan.kernel_at(turn.step).is_some()
            && stuck.is_done(turn.rank, turn.step)
            && !plan.is_fragile(turn.step)
    };
    let mut attempt = |late: &mut IndexSet<Turn>, gone: &[Turn]| {
        let rest: IndexSet<Turn> =
            late.iter().copied().filter(|turn| gone.binary_search(turn).is_err()).collect();
        let run = pass(job, Conditions { choice_policy: ChoicePolicy::late(rest.clone()), ..base.clone() });
        let can_go_on = budget.spend(run.moves + run.size());
        if !run.is_finished() {
            (*late, best) = (rest, run);
        }
        can_go_on
    };
    let sorted = |late: &IndexSet<Turn>| {
        let mut turns: Vec<_> = late.iter().copied().collect();
        turns.sort_unstable();
        turns
    };
    let over: Vec<_> = sorted(&late).into_iter().filter(is_over).collect();
    let mut can_go_on = over.is_empty() || attempt(&mut late, &over);
    let mut size = late.len();
    while can_go_on && !late.is_empty() {
        size = size.div_ceil(2).min(late.len());
        can_go_on = sorted(&late).chunks(size).rev().all(|gone| attempt(&mut late, gone)) && size > 1;
    }
    best
}
