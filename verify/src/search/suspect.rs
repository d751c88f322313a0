//! From a solution of the clauses to a run that heads for it. Only that run counts as evidence.

use collcheck_sim::machine::{ChoicePolicy, CommOrder, Conditions, Machine, Turn};
use collcheck_sim::plan::StepKind;

use super::formula::{Formula, Move, Ordered};

/// All that finishes in the solution goes first. Then come these, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    /// Calls that never finish take effect, lane by lane.
    Queue(Option<usize>),
    /// Kernels take the slots that they keep.
    Hold,
    Stop,
    Never,
}

pub(super) fn conditions(machine: &Machine<'_>, formula: &Formula<'_, '_>, base: &Conditions) -> Conditions {
    let (job, sequence) = (machine.job, formula.solver.sequence());
    let mut late = Vec::new();
    for (&(rank, what), &lit) in &formula.moves {
        let (plan, is_made) = (job.plan(rank), formula.solver.holds(lit));
        let mut delay = |wave, step, part| late.push((wave, Turn { rank, step, part }));
        match what {
            Move::Begin(step) if matches!(plan.step(step).kind, StepKind::Stop(_) | StepKind::Crash) => {
                delay(Wave::Stop, step, 0);
            }
            _ if is_made => {}
            Move::Begin(step) | Move::End(step) => {
                let place = sequence.get_index_of(&Ordered::Lane(machine.actor_of(rank, step)));
                plan.issuer(step).into_iter().for_each(|issuer| delay(Wave::Queue(place), issuer, 0));
                let begin = formula.moves.get(&(rank, Move::Begin(step)));
                let has_begun = begin.is_none_or(|&begin| formula.solver.holds(begin));
                delay(if has_begun { Wave::Hold } else { Wave::Never }, step, 0);
            }
            Move::Post(op) => {
                let kernel = plan.kernel(plan.op(op).kernel);
                delay(Wave::Never, kernel.step, op.0 - kernel.ops.start);
            }
            Move::Arrive(step) => {
                delay(Wave::Never, step, matches!(plan.step(step).kind, StepKind::Launch(_)).into())
            }
            Move::Connect(_) => {}
        }
    }
    late.sort_unstable();
    let comm_order = match base.comm_order {
        CommOrder::Partial(_) => {
            let comms = sequence
                .keys()
                .filter_map(|node| if let Ordered::Comm(comm) = node { Some(*comm) } else { None });
            CommOrder::starting_with(comms, job.program.comms.ids().len())
        }
        _ => base.comm_order.clone(),
    };
    Conditions {
        comm_order,
        choice_policy: ChoicePolicy::late(late.into_iter().map(|(_, turn)| turn).collect()),
        ..base.clone()
    }
}
