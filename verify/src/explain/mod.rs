//! Why a machine is stuck: a cycle of waits, or a counterpart that is never made.

mod culprit;
mod cycle;
mod deadlock;
mod gap;
mod gap_text;
mod links;
mod live_graph;
mod loss;
mod reliance;
pub(crate) mod same_thread;
mod standing;
mod story;
mod wait_graph;

use collcheck_sim::machine::Machine;

pub(crate) use gap::Gaps;
pub use standing::Standing;
pub(crate) use standing::standings;
pub(crate) use wait_graph::export::folded_waits;

use crate::finding::{Findings, Folded};
use crate::phrase::CallDescriber;
use wait_graph::WaitGraph;

/// Explains the hang of a minimal set of withheld favours, with how much of them is needed.
pub(crate) fn hang(describer: CallDescriber<'_>, machine: &Machine<'_>, findings: &mut Findings) {
    let first = findings.shown.len();
    stuck(describer, machine, findings);
    reliance::weigh(machine, &mut findings.shown[first..]);
}

pub(crate) fn stuck(describer: CallDescriber<'_>, machine: &Machine<'_>, findings: &mut Findings) {
    let (first, graph) = (findings.shown.len(), WaitGraph::new(machine));
    let mut gaps = Gaps::new(describer, machine.job);
    graph.absences.iter().for_each(|absence| gaps.add_absence(absence));

    let mut cycles = Folded::new();
    let (held_by_graphs, others) = graph.knots();
    live_graph::explain(describer, machine, &held_by_graphs, findings);
    for cycle in graph.shortest_cycles(describer, &others) {
        // A skipped call shifts the later ones, which can close a cycle that has no other cause.
        if !gaps.account_for(&cycle) {
            let ranks = cycle.like_ranks(describer, machine.job);
            cycles.add(cycle.sites(describer), cycle, &ranks);
        }
    }
    loss::aborts_in_turn(describer, machine, findings);
    loss::explain(describer, machine, &graph.losses, &graph.bereft, findings);
    gaps.explain(Some(machine), findings);
    crate::odd::fold_consequences(describer, &mut findings.shown, first);
    cycles.explain(findings, |cycle, like_ranks| deadlock::explain(describer, machine, &cycle, like_ranks));
    assert!(findings.shown.len() > first, "a stuck machine has a cycle or an absence");
    for finding in &mut findings.shown[first..] {
        finding.without = machine.conditions().withheld.iter().collect();
    }
}
