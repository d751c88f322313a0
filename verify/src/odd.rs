//! A call that some ranks make and others do not, in the terms of the program that was recorded: the
//! branch or the loop that is behind it.

use collcheck_sim::plan::Port;
use collcheck_sim::program::{ConditionKind, without_wrappers};
use collcheck_sim::{CallPos, CommName, IndexSet, Verb, WorldRank};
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
    /// Whether the lackers make no later call on that communicator.
    is_last: bool,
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
    let is_message = describer.action(at).verb().is_some_and(Verb::has_peer);
    if describer.stack(at).is_empty() || describer.replay(at).is_some() || is_message {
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
            _ => {
                let all: Vec<_> =
                    branches.iter().map(|(_, condition)| format!("`{}`", condition.code)).collect();
                format!("have each of {} go the same way on {them} as on {us}", all.join(", "))
            }
        });
    }
    if let Some(comm) = comm_of(describer, makers) {
        let otherwise = finding.advice.take().map_or(String::new(), |advice| format!(" {advice}"));
        let (us, them) = (ranks(makers), ranks(lackers));
        finding.advice = Some(format!(
            "if the call is meant for {us} alone, make it on a group without {them}, such as `{comm}`;\notherwise{otherwise}"
        ));
    }
    finding.keeps_arguments = true;
    finding.notes.splice(0..0, notes);
    finding.odd_calls = Some(OddCalls {
        count: calls.len(),
        is_last: surplus.index >= shorter.len(),
        makers: makers.clone(),
        lackers: lackers.clone(),
    });
}

/// The first communicator that has just these ranks, if they are several.
fn comm_of<'a>(describer: CallDescriber<'a>, who: &[WorldRank]) -> Option<&'a str> {
    let (comms, wanted) = (&describer.program.comms, FxHashSet::from_iter(who));
    let has_them =
        |members: &[WorldRank]| members.len() == who.len() && members.iter().all(|it| wanted.contains(it));
    let is_theirs =
        |&name: &CommName| comms.meaning(name, who[0]).is_some_and(|comm| has_them(comms.members(comm)));
    comms.names().filter(|_| who.len() > 1).find(is_theirs).map(|name| describer.comm(name))
}

/// A rank that waits in an odd call is recorded no further, and so seems to lack the others' next call on
/// another communicator. Such a finding, from `first` on, becomes a place of the one that is behind it.
pub(crate) fn fold_consequences(describer: CallDescriber<'_>, findings: &mut Vec<Finding>, first: usize) {
    let causes = |cause: &Finding, effect: &Finding| {
        if cause.odd_calls.is_none() || effect.odd_calls.is_none() {
            return false;
        }
        let calls = [cause, effect].map(|finding| finding.places[0].position);
        let lacks = |finding: &Finding, at: At| {
            finding.odd_calls.as_ref().is_some_and(|odd| odd.is_last && odd.lackers.contains(&at.rank))
        };
        let comes_first = |fork: Fork<'_>| {
            let earlier = describer.program.calls(calls[1].rank).take(calls[1].call.index());
            let previous = earlier.filter(|(_, call)| call.action.whole().is_some()).last();
            let previous = previous.map(|(call, _)| At::new(calls[1].rank, call));
            fork.choice().is_none() && fork.first(describer, calls, previous) == Some(0)
        };
        lacks(cause, calls[1])
            && lacks(effect, calls[0])
            && Fork::new(describer, calls).is_some_and(comes_first)
    };
    for effect in (first..findings.len()).rev() {
        if let Some(cause) = (first..findings.len()).find(|&it| causes(&findings[it], &findings[effect])) {
            let at = findings[effect].places[0].position;
            findings[cause]
                .places
                .push(describer.place(at, format!("rank {} goes on to this instead", at.rank)));
            findings.remove(effect);
        }
    }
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
    // Where it makes no such call again, its last call elsewhere shows where it has gone.
    let last = describer.program.calls(lacker).filter(|(_, call)| call.action.whole().is_some()).last();
    let last = last
        .map(|(call, _)| At::new(lacker, call))
        .filter(|last| Some(last.call) > previous.map(|at| at.call));
    let fork = instead.or(last).and_then(|next| Fork::new(describer, [at, next]));
    if let (Some(fork), Some(previous)) = (&fork, previous)
        && fork::is_of_next_pass(describer, previous, at)
        && let Some(open) = fork.open_loop(describer, 0, previous)
    {
        return vec![open];
    }
    let is_loop = |branch: &Branch<'_>| branch.1.kind == ConditionKind::Loop;
    let mut branches: Vec<_> = match fork {
        Some(fork) => fork.own(0).filter(|branch| !is_loop(branch)).collect(),
        None => all_branches(describer, at),
    };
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
    let has_tests = !branches.is_empty();
    branches.extend(loops.into_iter().rev().filter(|(frame, _)| !(has_tests && frame.is_library)));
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
