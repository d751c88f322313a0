//! A repair in words and as public data.

use collcheck_sim::flat::Call;
use collcheck_sim::syntax::{CallStmt, Stmt, build};
use collcheck_sim::{CallPos, IndexMap, Verb, WorldRank};

use super::calls::{Calls, Change, Token};
use super::propose::{Intent, Pair, Spot};
use super::{Edit, EditAction, Loaded, Repair, Verified};
use crate::phrase::{At, count, ranks};
use crate::{Finding, Verdict};

pub(super) fn help(finding: &Finding) -> String {
    let advice = finding.advice.as_ref().map_or(String::new(), |advice| format!("{advice}:\n"));
    if finding.repairs.is_empty() {
        return format!("{advice}{} (not verified)", finding.help);
    }
    let way = |repair: &Repair| match repair.verdict {
        Verdict::Safe => repair.summary.clone(),
        verdict => {
            format!("{} (other findings are left, and the verdict is then `{verdict}`)", repair.summary)
        }
    };
    advice + &finding.repairs.iter().map(way).collect::<Vec<_>>().join(";\nor ")
}

pub(super) fn repair(loaded: &Loaded, calls: &Calls, verified: &Verified, finding: &Finding) -> Repair {
    let edits = edits(loaded, calls, &verified.proposal.changes);
    Repair { summary: summary(loaded, calls, verified, finding), edits, verdict: verified.verdict }
}

fn at((rank, call): Spot) -> At {
    At::new(WorldRank::new(rank), CallPos::new(call))
}

/// Without its `at`.
pub(super) fn written(calls: &Calls, rank: usize, token: &Token) -> String {
    match token {
        Token::Call(call) => calls.flat.statement(rank, &call.without_origin()).to_string(),
        Token::Join(name) => Stmt::Join(build::name(name)).to_string(),
        _ => unreachable!("groups and threads are not added as calls"),
    }
}

fn summary(loaded: &Loaded, calls: &Calls, verified: &Verified, finding: &Finding) -> String {
    let named: Vec<_> = finding.places.iter().map(|place| place.position).collect();
    let (describer, changes) = (loaded.describer().among(&named), &verified.proposal.changes);
    let who = ranks(&changes.iter().map(|(rank, _)| WorldRank::new(*rank)).collect::<Vec<_>>());
    let (rank, first_change) = &changes[0];
    let own = || changes.iter().filter(|(other, _)| other == rank).map(|(_, change)| change);
    let kind = |change: &Change| match change {
        Change::Insert { token: Token::Call(call), .. } => {
            (std::mem::discriminant(change), Some((call.verb, call.comm, call.graph.clone())))
        }
        _ => (std::mem::discriminant(change), None),
    };
    let is_of_one_group = matches!(verified.proposal.intent, Intent::Change((rank, at)) if changes.len() > 1
        && changes.iter().all(|change| matches!(*change, (own, Change::Replace { call, .. }) if own == rank && calls.launch(rank, at).contains(&call))));
    // How many calls in a row are added or left out.
    let run = match (verified.proposal.intent, &finding.odd_calls) {
        (Intent::Add(spot) | Intent::Remove { call: spot, .. }, Some(odd))
            if at(spot).call == named[0].call && own().count() >= odd.count =>
        {
            odd.count
        }
        _ => 1,
    };
    let followers = match run {
        1 => String::new(),
        2 => " and the next call".to_owned(),
        _ => format!(" and the next {} calls", run - 1),
    };
    let is_repeated = own().filter(|change| run > 1 || kind(change) == kind(first_change)).count() > run
        && !is_of_one_group
        && !matches!(verified.proposal.intent, Intent::Ungroup(_) | Intent::Group(_))
        || own().filter(|change| matches!(change, Change::Group { .. })).count() > 1;
    // Where it holds for every iteration or for several ranks, one rank's loop variables and peers would mislead.
    let is_general = is_repeated || changes.iter().any(|(other, _)| other != rank);
    let call = |spot| match (is_repeated, is_general) {
        (false, false) => describer.call(at(spot)),
        (false, true) => format!("{} ({})", describer.sort(at(spot)), describer.location(at(spot))),
        (true, _) => format!("{} ({})", describer.sort(at(spot)), describer.spot(at(spot))),
    };
    let both = |pair: Pair| (call((pair.rank, pair.earlier)), call((pair.rank, pair.later)));
    let is_grouped = |pair: Pair| calls.launch(pair.rank, pair.earlier).contains(&pair.later);
    let is_python_message = |rank, call| {
        describer.is_python(at((rank, call))) && calls.call(rank, call).is_some_and(|it| it.verb.is_message())
    };
    let escort = || match first_change {
        Change::Move { calls: moved, .. } => {
            let moved = Vec::from_iter(moved.iter().filter_map(|&at| calls.call(*rank, at)));
            // What one line of the user's program makes moves with that line.
            let is_one_line =
                moved.iter().all(|call| call.origin.is_some() && call.origin == moved[0].origin);
            match moved.len() as u64 {
                all @ 2.. if !is_one_line => {
                    format!(", with the {} that must stay with it", count(all - 1, "call"))
                }
                _ => String::new(),
            }
        }
        _ => String::new(),
    };
    let place = |before: usize| match calls.ranks[*rank].get(before) {
        Some(Token::GroupEnd) => {
            format!("at the end of the group at {}", describer.spot(at((*rank, before))))
        }
        Some(_) => format!("before {}", describer.spot(at((*rank, before)))),
        None => "at the end".to_owned(),
    };
    let inserted = || {
        let insertions = own().filter_map(|change| match change {
            // In a loop the next call can stand anywhere, and these belong to the one before.
            Change::Insert { before: before @ 1.., token }
                if token.call().is_some_and(|call| matches!(call.verb, Verb::Record | Verb::Poll)) =>
            {
                let last = at((*rank, before - 1));
                let line = if is_repeated { describer.spot(last) } else { describer.location(last) };
                let is_group = calls.ranks[*rank][before - 1] == Token::GroupEnd;
                let group = if is_group { "the group at " } else { "" };
                Some(format!("`{}` after {group}{line}", written(calls, *rank, token)))
            }
            Change::Insert { before, token } => {
                Some(format!("`{}` {}", written(calls, *rank, token), place(*before)))
            }
            _ => None,
        });
        insertions
            .collect::<collcheck_sim::IndexSet<_>>()
            .into_iter()
            .take(2)
            .collect::<Vec<_>>()
            .join(", and ")
    };
    let action = match verified.proposal.intent {
        Intent::Hoist(pair) if is_grouped(pair) => {
            format!("make {} before the group{}", both(pair).1, escort())
        }
        Intent::Sink(pair) if is_grouped(pair) => {
            format!("move {} to after the group{}", both(pair).0, escort())
        }
        Intent::Swap(pair)
            if calls.call(pair.rank, pair.later).is_some_and(|it| it.verb == Verb::Register) =>
        {
            let [first, second] = [pair.earlier, pair.later]
                .map(|call| written(calls, pair.rank, &calls.ranks[pair.rank][call]));
            format!("issue `{second}` before `{first}` ({})", describer.spot(at((pair.rank, pair.earlier))))
        }
        Intent::Hoist(pair) | Intent::Swap(pair) => {
            format!("issue {} before {}{}", both(pair).1, both(pair).0, escort())
        }
        Intent::Sink(pair) => format!("move {} to after {}{}", both(pair).0, both(pair).1, escort()),
        Intent::Group(pair)
            if is_python_message(pair.rank, pair.earlier) && is_python_message(pair.rank, pair.later) =>
        {
            format!("make the calls from {} to {} in one `batch_isend_irecv`", both(pair).0, both(pair).1)
        }
        Intent::Group(pair) if pair.earlier == pair.later => format!("put {} in a group", both(pair).0),
        Intent::Group(pair) if pair.earlier + 1 == pair.later => {
            format!("put {} and {} in one group", both(pair).0, both(pair).1)
        }
        Intent::Group(pair) => {
            format!("put the launches from {} to {} in one group", both(pair).0, both(pair).1)
        }
        Intent::Ungroup(pair) => format!("make the calls of the group with {} one by one", both(pair).0),
        // The finding says this in PyTorch's terms.
        Intent::Wait | Intent::DestroyGraph
            if finding.places.iter().all(|place| describer.is_python(place.position)) =>
        {
            return finding.help.clone();
        }
        Intent::Wait
        | Intent::Join
        | Intent::Poll
        | Intent::Init
        | Intent::DestroyGraph
        | Intent::Replay
        | Intent::Signal => {
            format!("put {}", inserted())
        }
        Intent::SignalBack => {
            let halves = changes.iter().filter_map(|(rank, change)| match change {
                Change::Insert { before, token: token @ Token::Call(call) } if call.verb != Verb::Poll => {
                    let line = describer.spot(at((*rank, *before)));
                    Some(format!("on rank {rank}, put `{}` before {line}", written(calls, *rank, token)))
                }
                _ => None,
            });
            return halves.collect::<Vec<_>>().join(", and ");
        }
        Intent::SignalsBack(spot) => {
            let line = describer.spot(at(spot));
            return format!(
                "on {who}, before each `put` at {line}, `signal` the rank that puts to this one, and then `wait_signal` for the put's peer"
            );
        }
        Intent::WaitLast(pair) => {
            format!("move {} to after the puts and signals that follow it", both(pair).0)
        }
        Intent::ReplayInstead(pair) => {
            let [first, last] = [pair.earlier, pair.later].map(|call| describer.spot(at((pair.rank, call))));
            let plain = if first == last {
                format!("the call at {first}")
            } else {
                format!("the calls from {first} to {last}")
            };
            format!("put `{}` in place of {plain}", new_call(calls, *rank, first_change))
        }
        Intent::OtherGraph(spot) => format!(
            "put `{}` in place of the replay at {}",
            new_call(calls, *rank, first_change),
            describer.location(at(spot))
        ),
        Intent::RemoveCapture(spot) => {
            return format!(
                "on {who}, leave out the capture at {}, which no other rank makes and which is never replayed",
                describer.spot(at(spot))
            );
        }
        Intent::Connect => format!("connect beforehand, with {}", inserted()),
        Intent::Add(spot) => match calls.call(spot.0, spot.1).filter(|call| call.verb.is_message()) {
            Some(message) => format!("add the {}: {}", message.verb.counterpart(), inserted()),
            None => format!(
                "make {}{followers} too, {}",
                call(spot),
                if let Change::Insert { before, .. } = first_change { place(*before) } else { String::new() }
            ),
        },
        Intent::Remove { call: spot, .. } => format!("leave out {}{followers}", call(spot)),
        Intent::Change(spot) => {
            let own_change = changes.iter().find_map(|(rank, change)| match change {
                Change::Replace { call, with } if (*rank, *call) == spot => Some(with),
                _ => None,
            });
            let arguments = own_change
                .zip(calls.call(spot.0, spot.1))
                .map(|(new, old)| new_arguments(calls, spot.0, old, new));
            let arguments = arguments.unwrap_or_else(|| "the arguments of its counterparts".to_owned());
            if is_of_one_group {
                return format!(
                    "on {who}, give {} {arguments}, and mend the rest of its group likewise",
                    call(spot)
                );
            }
            format!("give {} {arguments}", call(spot))
        }
    };
    format!("on {who}, {action}{}", if is_repeated { ", each time" } else { "" })
}

/// The call that a change adds, or puts in another's place.
fn new_call(calls: &Calls, rank: usize, change: &Change) -> String {
    match change {
        Change::Insert { token, .. } => written(calls, rank, token),
        Change::Replace { with, .. } => written(calls, rank, &Token::Call(with.clone())),
        _ => String::new(),
    }
}

fn new_arguments(calls: &Calls, rank: usize, old: &Call, new: &Call) -> String {
    let spelt = |call: &Call| -> CallStmt {
        let stmt = calls.flat.statement(rank, call).with(collcheck_sim::Attr::Dtype, call.dtype);
        stmt.with(collcheck_sim::Attr::Op, call.op)
    };
    let (old, new) = (spelt(old), spelt(new));
    let changed = new.attrs.iter().filter(|(attr, value)| old.attrs.get(attr) != Some(value));
    format!("`{}`", changed.map(|(attr, value)| format!("{attr}={value}")).collect::<Vec<_>>().join(" "))
}

/// One for each statement and sort of change, with all its ranks.
fn edits(loaded: &Loaded, calls: &Calls, changes: &[(usize, Change)]) -> Vec<Edit> {
    let describer = loaded.describer();
    let mut edits: IndexMap<_, Vec<u32>> = IndexMap::default();
    for &(rank, ref change) in changes {
        let locate = |call: Option<usize>| {
            let call = call.filter(|&call| call < calls.ranks[rank].len()).map(|call| at((rank, call)));
            (
                call.map(|at| describer.line(at)),
                call.and_then(|at| describer.origin(at)).map(ToString::to_string),
            )
        };
        let mut add = |action, call, text: Option<&Token>, to| {
            let key = (action, locate(call), text.map(|token| written(calls, rank, token)), locate(to));
            let ranks = edits.entry(key).or_default();
            if ranks.last() != Some(&(rank as u32)) {
                ranks.push(rank as u32);
            }
        };
        match *change {
            Change::Move { calls: ref moved, before } => {
                for &call in moved.iter().filter(|&&call| calls.ranks[rank][call] != Token::GroupEnd) {
                    add(EditAction::Move, Some(call), None, Some(before));
                }
            }
            Change::Group { first, last } => add(EditAction::Group, Some(first), None, Some(last)),
            Change::Ungroup { start, .. } => add(EditAction::Ungroup, Some(start), None, None),
            Change::Insert { before, ref token } => add(EditAction::Insert, None, Some(token), Some(before)),
            Change::Remove { call } => add(EditAction::Remove, Some(call), None, None),
            Change::Replace { call, ref with } => {
                add(EditAction::Change, Some(call), Some(&Token::Call(with.clone())), None)
            }
        }
    }
    let edit = |((action, (line, at), call, (to_line, to_at)), mut ranks): (_, Vec<u32>)| {
        ranks.sort_unstable();
        Edit { action, ranks, line, at, call, to_line, to_at }
    };
    edits.into_iter().map(edit).collect()
}
