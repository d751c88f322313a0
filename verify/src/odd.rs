//! A call that some ranks make and others do not, in the terms of the program that was recorded: the
//! branch or the loop that is behind it.

use collcheck_sim::plan::Port;
use collcheck_sim::program::{ConditionKind, without_wrappers};
use collcheck_sim::{CallPos, IndexSet, Verb, WorldRank};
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
    // A replay stands for its calls.
    if describer.stack(at).is_empty() || describer.replay(at).is_some() {
        return;
    }
    if describer.action(at).verb().is_some_and(Verb::has_peer) {
        finding.advice = message_advice(describer, [longer, shorter], surplus);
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
    if !branches.is_empty() {
        let ways = branches.iter().zip(&shown).map(|((_, condition), shown)| match condition.kind {
            ConditionKind::Unless => format!("past {shown}"),
            ConditionKind::Loop => format!("in a pass of {shown}"),
            _ => format!("under {shown}"),
        });
        notes.push(format!("{} there {}", ranks_do(makers, "get"), ways.collect::<Vec<_>>().join(",\n  ")));
        let (them, us) = (ranks(lackers), ranks(makers));
        let mut suspects: Vec<_> = branches.iter().copied().filter(|&branch| !is_a_guard(branch)).collect();
        if suspects.is_empty() {
            suspects.clone_from(&branches);
        }
        finding.advice = Some(match suspects[..] {
            [only] if only.1.kind == ConditionKind::Loop => {
                format!("have {} run as often on {them} as on {us}", fork::show(only))
            }
            [only] => format!("have {} go the same way on {them} as on {us}", fork::show(only)),
            _ => format!(
                "have the test that differs go the same way on {them} as on {us}; it is one of\n  {}",
                suspects.iter().map(|&branch| fork::show(branch)).collect::<Vec<_>>().join(",\n  ")
            ),
        });
    }
    let (us, them) = (ranks(makers), ranks(lackers));
    let is_all_in_libraries = branches.iter().all(|(frame, _)| frame.is_library);
    let other_cause = if is_of_a_part(describer, at, sides) {
        // Which group is meant cannot be told: several can have the same members, and it may not be in use.
        let comm = describer.comm(port.comm);
        Some(format!(
            "if the call is meant for {us} alone, give it a group that leaves out {them}, in place of `{comm}`"
        ))
    } else {
        let left = loop_left_early(describer, at, lackers[0]).filter(|_| is_all_in_libraries);
        left.map(|left| {
            let left = fork::show(left);
            format!("if {left} runs out of data sooner on {them} than on {us}, give all ranks equally many batches")
        })
    };
    if let Some(cause) = other_cause {
        let otherwise = finding.advice.take().map_or(String::new(), |advice| format!(" {advice}"));
        finding.advice = Some(format!("{cause};\notherwise{otherwise}"));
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

/// Whether the makers are a part of the job that does work of its own, such as a pipeline's last stage: the
/// lackers never make the call, and the makers have a communicator without them.
fn is_of_a_part(describer: CallDescriber<'_>, at: At, sides: &Sides) -> bool {
    let (comms, makers) = (&describer.program.comms, FxHashSet::from_iter(&sides.makers));
    let is_theirs = |name| {
        let members = comms.meaning(name, sides.makers[0]).map_or(&[][..], |comm| comms.members(comm));
        members.len() > 1 && members.iter().all(|member| makers.contains(member))
    };
    comms.names().any(is_theirs) && same_calls(describer, at, sides.lackers[0]).next().is_none()
}

/// The rank's calls that have the stack of this one.
fn same_calls(describer: CallDescriber<'_>, at: At, rank: WorldRank) -> impl Iterator<Item = At> {
    let stack = move |at| describer.caller(at).and_then(|caller| caller.stack);
    let calls = describer.program.calls(rank).map(move |(call, _)| At::new(rank, call));
    calls.filter(move |&other| stack(other) == stack(at))
}

/// The user's loop around the call, if `lacker` made the call in earlier steps, and leaves the loop in this one.
fn loop_left_early<'a>(describer: CallDescriber<'a>, at: At, lacker: WorldRank) -> Option<Branch<'a>> {
    let step = |at| describer.caller(at).and_then(|caller| caller.step);
    let is_users_loop = |branch: &Branch<'_>| !branch.0.is_library && branch.1.kind == ConditionKind::Loop;
    let around = all_branches(describer, at).into_iter().rfind(is_users_loop)?;
    let last = describer.program.calls(lacker).filter(|(_, call)| call.action.whole().is_some()).last();
    let last = At::new(lacker, last?.0);
    let has_left = all_branches(describer, last).into_iter().all(|branch| key(branch) != key(around));
    let has_made_it = same_calls(describer, at, lacker).next().is_some();
    (has_left && has_made_it && step(last)? <= step(at)?).then_some(around)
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
    branches.sort_by_key(|&branch| is_a_guard(branch));
    let has_tests = !branches.is_empty();
    branches.extend(loops.into_iter().rev().filter(|(frame, _)| !(has_tests && frame.is_library)));
    // Of too many, a test of the rank must not be lost.
    if branches.len() > MOST_BRANCHES {
        branches.sort_by_key(|(_, condition)| !condition.code.to_lowercase().contains("rank"));
    }
    branches.truncate(MOST_BRANCHES);
    branches
}

/// A library's `if`s that leave early mostly guard against what does not happen.
fn is_a_guard((frame, condition): Branch<'_>) -> bool {
    frame.is_library
        && condition.kind == ConditionKind::Unless
        && !condition.code.to_lowercase().contains("rank")
}

/// The two ends of a message have no line in common, so each end's call is compared with its own neighbours.
fn message_advice(
    describer: CallDescriber<'_>,
    [longer, shorter]: [&Track; 2],
    surplus: Surplus,
) -> Option<String> {
    // The `if`s of a call that none of the track's other kinds of calls is under.
    let own_tests = |track: &Track, at: At| {
        let others = track.with_other_stacks(at).into_iter();
        let shared = FxHashSet::from_iter(others.flat_map(|other| all_branches(describer, other)).map(key));
        let is_own = |branch: &Branch<'_>| {
            branch.1.kind != ConditionKind::Loop && !branch.0.is_library && !shared.contains(&key(*branch))
        };
        // With one kind of call, the outer tests only choose the rank's role.
        all_branches(describer, at).into_iter().rfind(is_own).filter(|_| !shared.is_empty())
    };
    let at = longer.at(surplus.index);
    let usual = longer.usual_partner(shorter, surplus).map(|partner| (shorter, partner));
    let tests: Vec<_> = [Some((longer, at)), usual]
        .into_iter()
        .flatten()
        .filter_map(|(track, at)| Some(format!("{} on rank {}", fork::show(own_tests(track, at)?), at.rank)))
        .collect();
    match &tests[..] {
        [] => None,
        [only] => {
            Some(format!("{only} decides whether this message is passed, so have the other end follow it"))
        }
        _ => Some(format!("have {} go the same way", tests.join(" and "))),
    }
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
