//! Splits of one parent that its members make in different orders.

use collcheck_sim::plan::{Job, PortKind};
use collcheck_sim::{CommId, CommName, IndexMap, IndexSet, WorldRank};

use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber, ordinal, ranks, ranks_do};
use crate::{Finding, FindingKind};

/// The members that make one split at some position, and the call of the first of them.
type Side = (At, Vec<WorldRank>);

pub(super) fn find(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) {
    let comms = &job.program.comms;
    let splits = job
        .meetings()
        .filter(|(port, _)| port.kind == PortKind::Init && comms.decl(port.comm).parent.is_some());
    let mut folded = Folded::new();
    for parent in splits.map(|(_, parent)| parent).collect::<IndexSet<_>>() {
        if let Some((index, [odd, usual])) = first_difference(job, parent) {
            let culprits = odd.1.clone();
            folded.add([odd.0, usual.0].map(|at| describer.span(at)), (parent, index, odd, usual), &culprits);
        }
    }
    folded.explain(findings, |(parent, index, odd, usual), who| {
        explain(describer, comms.name_of(parent), index, &odd, &usual).also_on(who)
    });
}

/// With the smallest side first, and then the largest.
fn first_difference(job: &Job<'_>, parent: CommId) -> Option<(usize, [Side; 2])> {
    let comms = &job.program.comms;
    let splits_of = |rank: WorldRank| {
        let (plan, name) = (job.plan(rank), Some(comms.name_of(parent)));
        let ports = plan.ports.iter().filter(|(port, _)| port.kind == PortKind::Init);
        let ports = ports.filter(|(port, _)| comms.decl(port.comm).parent == name);
        let mut made: Vec<_> =
            ports.flat_map(|(port, offers)| offers.steps.iter().map(|&step| (step, port.comm))).collect();
        made.sort_unstable();
        made
    };
    let mut by_plan: IndexMap<usize, Vec<WorldRank>> = IndexMap::default();
    comms
        .members(parent)
        .iter()
        .for_each(|&rank| by_plan.entry(job.plan_index(rank)).or_default().push(rank));
    let made: Vec<_> = by_plan.values().map(|ranks| (splits_of(ranks[0]), ranks)).collect();
    (0..made.iter().map(|(splits, _)| splits.len()).max()?).find_map(|index| {
        let mut sides: IndexMap<CommName, Side> = IndexMap::default();
        for (splits, ranks) in &made {
            if let Some(&(step, name)) = splits.get(index) {
                sides
                    .entry(name)
                    .or_insert((At::step(job, ranks[0], step, None), Vec::new()))
                    .1
                    .extend(*ranks);
            }
        }
        sides.sort_by_cached_key(|_, side| std::cmp::Reverse(side.1.len()));
        let mut sides = sides.into_values();
        let usual = sides.next()?;
        Some((index, [sides.next_back()?, usual]))
    })
}

fn explain(
    describer: CallDescriber<'_>,
    parent: CommName,
    index: usize,
    odd: &Side,
    usual: &Side,
) -> Finding {
    let (ours, theirs, parent) = (describer.what(odd.0), describer.what(usual.0), describer.comm(parent));
    let position = format!("the {} split of `{parent}`", ordinal(index));
    let message =
        format!("{} {ours} where {} {theirs}", ranks_do(&odd.1, "call"), ranks_do(&usual.1, "call"));
    let places = [odd, usual].map(|(at, who)| describer.place(*at, format!("{position} on {}", ranks(who))));
    let help = format!("on {}, make {theirs} before {}", ranks(&odd.1), describer.call(odd.0));
    Finding::new(FindingKind::Mismatch, &odd.1, message, places.into(), help).note(
        "NCCL pairs splits by position and mixes their colours, so it silently makes other groups than were meant"
            .to_owned(),
    )
}
