//! A call that some ranks make and others do not, in the terms of the program that was recorded: the
//! branch or the loop that is behind it.

use collcheck_sim::plan::Port;
use collcheck_sim::program::{ConditionKind, without_wrappers};
use collcheck_sim::{CallPos, IndexSet, WorldRank};
use rustc_hash::FxHashSet;

use crate::Finding;
use crate::align::{Surplus, Track};
use crate::alike::Sides;
use crate::fork::{self, Branch, Fork};
use crate::phrase::{At, CallDescriber, count, ranks, ranks_do};

const MOST_BRANCHES: usize = 4;

/// Calls in a row that the `lackers` leave out. The first is the finding's first place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OddCalls {
    pub count: usize,
    pub makers: Vec<WorldRank>,
    pub lackers: Vec<WorldRank>,
}

/// Adds what the stacks say to a finding about the `surplus` of one track over the other.
pub(crate) fn explain(
    describer: CallDescriber<'_>,
    finding: &mut Finding,
    port: Port,
    [longer, shorter]: [&Track; 2],
    surplus: Surplus,
    sides: &Sides,
) {
    let at = longer.at(surplus.index);
    // A replay stands for its calls, and the two ends of a message have no line in common.
    if describer.stack(at).is_empty() || describer.replay(at).is_some() || port.peer_offset().is_some() {
        return;
    }
    let calls: IndexSet<_> =
        (surplus.index..surplus.index + surplus.len).map(|k| longer.at(k).call).collect();
    let (makers, lackers) = (&sides.makers, &sides.lackers);
    let mut notes = Vec::new();
    if calls.len() > 1 {
        let (comm, last) = (describer.comm(port.comm), At::new(at.rank, calls[calls.len() - 1]));
        notes.push(format!(
            "it is the first of {} in a row on `{comm}` that {} not make; the last is {}",
            count(calls.len() as u64, "call"),
            ranks_do(lackers, "do"),
            describer.call(last)
        ));
    }
    let branches = causes(describer, [longer, shorter], surplus.index, lackers[0]);
    let shown: Vec<_> = branches.iter().map(|&branch| fork::show(branch)).collect();
    if let Some((_, first)) = branches.first() {
        let ways = branches.iter().zip(&shown).map(|((_, condition), shown)| match condition.kind {
            ConditionKind::Unless => format!("past {shown}"),
            ConditionKind::Loop => format!("in a pass of {shown}"),
            _ => format!("under {shown}"),
        });
        notes.push(format!("{} there {}", ranks_do(makers, "get"), ways.collect::<Vec<_>>().join(",\n  ")));
        let (them, us) = (ranks(lackers), ranks(makers));
        finding.advice = Some(match (&shown[..], first.kind) {
            ([only], ConditionKind::Loop) => format!("have {only} run as often on {them} as on {us}"),
            ([only], _) => format!("have {only} go the same way on {them} as on {us}"),
            _ => format!("have each of those branches go the same way on {them} as on {us}"),
        });
    }
    finding.notes.splice(0..0, notes);
    finding.odd_calls =
        Some(OddCalls { count: calls.len(), makers: makers.clone(), lackers: lackers.clone() });
}

/// The branches on the way to the call at `index` that `lacker` may not have taken, likeliest first.
fn causes<'a>(
    describer: CallDescriber<'a>,
    [longer, shorter]: [&Track; 2],
    index: usize,
    lacker: WorldRank,
) -> Vec<Branch<'a>> {
    let (at, instead) = (longer.at(index), shorter.get(index));
    let previous = index.checked_sub(1).and_then(|index| shorter.get(index));
    let fork = instead.and_then(|instead| Fork::new(describer, [at, instead]));
    if let (Some(fork), Some(previous)) = (&fork, previous)
        && fork::is_of_next_pass(describer, previous, at)
        && let Some(open) = fork.open_loop(describer, 0, previous)
    {
        return vec![open];
    }
    let mut branches: Vec<_> = fork.map_or_else(|| all_branches(describer, at), |fork| fork.own(0).collect());
    let is_loop = |branch: &Branch<'_>| branch.1.kind == ConditionKind::Loop;
    let ever = taken(describer, lacker, None, None);
    let is_new = |branch: &Branch<'a>| !is_loop(branch) && !ever.contains(&key(*branch));
    if branches.iter().any(is_new) {
        branches.retain(is_new);
    } else {
        // It has made such calls at other times. What it does just then shows how far it gets.
        let now = taken(describer, lacker, previous.map(|at| at.call), instead.map(|at| at.call));
        branches.retain(|branch| is_loop(branch) || !now.contains(&key(*branch)));
    }
    if branches.iter().any(|(frame, _)| !frame.is_library) {
        branches.retain(|(frame, _)| !frame.is_library);
    }
    let (loops, mut branches): (Vec<_>, Vec<_>) = branches.into_iter().partition(is_loop);
    // A library's `if`s that leave early mostly guard against what does not happen.
    branches.sort_by_key(|(frame, condition)| frame.is_library && condition.kind == ConditionKind::Unless);
    branches.extend(loops.into_iter().rev());
    // Of too many, a test of the rank must not be lost.
    if branches.len() > MOST_BRANCHES {
        branches.sort_by_key(|(_, condition)| !condition.code.to_lowercase().contains("rank"));
    }
    branches.truncate(MOST_BRANCHES);
    branches
}

fn all_branches(describer: CallDescriber<'_>, at: At) -> Vec<Branch<'_>> {
    let frames = without_wrappers(describer.stack(at)).into_iter();
    frames.flat_map(|frame| frame.conditions.iter().map(move |condition| (frame, condition))).collect()
}

type Key<'a> = (Option<&'a str>, u32, ConditionKind);

fn key((frame, condition): Branch<'_>) -> Key<'_> {
    (frame.file.as_deref(), condition.line, condition.kind)
}

/// The branches in which the rank makes any call between these two.
fn taken(
    describer: CallDescriber<'_>,
    rank: WorldRank,
    after: Option<CallPos>,
    before: Option<CallPos>,
) -> FxHashSet<Key<'_>> {
    let mut stacks = FxHashSet::default();
    let calls = describer.program.calls(rank).map(|(call, _)| At::new(rank, call));
    let calls = calls.filter(|at| after < Some(at.call) && before.is_none_or(|before| at.call < before));
    let firsts = calls.filter(|&at| stacks.insert(describer.caller(at).and_then(|caller| caller.stack)));
    firsts.flat_map(|at| all_branches(describer, at)).map(key).collect()
}
