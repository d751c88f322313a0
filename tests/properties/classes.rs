//! Names the classes that a judged case falls into, and lists those that the
//! generator must reach.

use std::collections::BTreeSet;

use crate::oracle::Judgement;
use crate::small::{Call, Rank, Shape, Small};
use crate::terms::{Case, Favour, Verdict};
use crate::transfer::{Kind, Transfer};

pub const COMMON: &[&str] = &[
    "Safe",
    "MayHang",
    "Hangs",
    "Invalid(Misuse)",
    "Invalid(Mismatch)",
    "Invalid(Race)",
    "may hang without []",
    "may hang without [AsyncHost]",
    "may hang without [Buffering]",
    "may hang without [Concurrency]",
    "may hang without [AsyncHost, Buffering]",
    "may hang without [Buffering, Concurrency]",
    "stuck only in a shared order",
    "stuck only by timing",
    "valid with several communicators in a group",
    "valid with several messages to a peer in a group",
    "valid with overlapping unpolled launches",
    "valid with an init",
    "valid with a destroy",
    "valid with an assumed favour",
    "valid with a buffer limit",
];

pub const RARE: &[&str] = &[
    "may hang without [AsyncHost, Concurrency]",
    "may hang without [AsyncHost, Buffering, Concurrency]",
    "call by a non-member",
    "call before init",
    "call after destroy",
    "root or peer out of range",
    "unpaired message to self",
    "in overlaps out",
    "call before poll",
    "stream named before poll",
    "sync_device before poll",
    "end before poll",
    "blocking mixed with nonblocking",
    "kinds differ",
    "counts differ",
    "dtypes differ",
    "operators differ",
    "roots differ",
    "tags differ",
    "group boundaries differ",
    "send queues differ",
    "race within a kernel",
    "race between streams",
];

pub const RARE_ORDERINGS: &[&str] = &[
    "two threads on a communicator",
    "race between threads",
    "call after abort",
    "call after finalize",
    "call after an aborting shrink",
    "call after a timed poll",
    "stream named before poll",
    "safe with fewer slots than streams",
];

/// Those of docs/reference/graphs-and-windows.md, `revoke` and `grow`.
pub const RARE_SCENES: &[&str] = &[
    "sync in a capture",
    "wait for an event outside the capture",
    "capture not joined",
    "capture ended before poll",
    "group partly captured",
    "capture or replay in a capture",
    "graph captured twice",
    "no such graph",
    "threads decide a capture",
    "unordered kernels without mixing",
    "replayed against plain",
    "one-sided call before register",
    "put outside a window",
    "deregister of no window",
    "deregister of a window in use",
    "windows differ",
    "race with a put",
    "race of two puts",
    "call after revoke",
    "grow of a busy communicator",
    "stuck only on tight channels",
];

const VERBS: [&str; 6] =
    ["a replay", "a graph and a teardown", "one-sided calls", "a deregister", "a revoke", "a grow"];

/// Which of `VERBS` the case has.
fn verbs(small: &Small) -> [bool; VERBS.len()] {
    let call = |test: fn(&Call) -> bool| small.calls().any(test);
    [
        call(|call| matches!(call, Call::Replay(..))),
        call(|call| call.graph().is_some()) && call(|call| matches!(call, Call::Destroy(_) | Call::Abort(_))),
        call(Call::is_one_sided),
        call(|call| matches!(call, Call::Deregister(..))),
        call(|call| matches!(call, Call::Revoke(_))),
        (0..small.comms.len()).any(|name| small.is_grown(name)),
    ]
}

/// Each of `VERBS` with each verdict, and the commoner ones beside the commoner choices.
pub fn of_verbs() -> Vec<String> {
    let mut classes = Vec::new();
    for verb in VERBS {
        classes.extend(["Safe", "MayHang", "Hangs"].map(|verdict| format!("{verdict} with {verb}")));
    }
    for verb in ["a replay", "one-sided calls", "a revoke"] {
        let choices =
            ["threads", "slots", "a group over communicators", "a shared thread", "a crash", "an abort"];
        classes.extend(choices.map(|choice| format!("valid with {verb} and {choice}")));
    }
    classes
}

const CHOICES: [&str; 11] = [
    "threads",
    "nested threads",
    "slots",
    "a group over communicators",
    "a shared thread",
    "a crash",
    "an abort",
    "a grouped abort",
    "a finalize",
    "a shrink",
    "a timeout",
];

pub fn with_each_verdict() -> Vec<String> {
    let with = |choice| ["Safe", "MayHang", "Hangs"].map(|verdict| format!("{verdict} with {choice}"));
    CHOICES.into_iter().flat_map(with).collect()
}

/// Which of `CHOICES` the case has.
fn choices(case: &Case) -> [bool; CHOICES.len()] {
    fn any(calls: &[Call], test: &dyn Fn(&Call) -> bool) -> bool {
        calls.iter().any(|call| test(call) || matches!(call, Call::Spawn(_, body) if any(body, test)))
    }
    let small = &case.small;
    let statement = |test: &dyn Fn(&Call) -> bool| small.programs.iter().any(|calls| any(calls, test));
    let call = |test: fn(&Call) -> bool| small.calls().any(test);
    let is_spawn = |call: &Call| matches!(call, Call::Spawn(..));
    [
        statement(&is_spawn),
        statement(&|call| matches!(call, Call::Spawn(_, body) if body.iter().any(is_spawn))),
        case.slots.is_some() && !case.assumed.contains(&Favour::Concurrency),
        statement(&|call| !is_spawn(call) && has_pair(call, |a, b| a.comm != b.comm)),
        small.shared.is_some(),
        call(|call| *call == Call::Crash),
        call(|call| matches!(call, Call::Abort(_))),
        statement(&|call| matches!(call, Call::Group(calls) if matches!(calls[..], [Call::Abort(_), _, ..]))),
        call(|call| matches!(call, Call::Finalize(_))),
        small.comms.iter().any(|comm| matches!(comm.shape, Shape::Shrink { .. })),
        call(|call| matches!(call, Call::Timed(_))),
    ]
}

/// Whether a rank has nothing but launches, on more streams than there are slots.
fn is_short_of_slots(case: &Case) -> bool {
    case.small.programs.iter().any(|program| {
        let streams: BTreeSet<_> = program.iter().flat_map(transfers).map(|call| call.stream).collect();
        program.iter().all(|call| !transfers(call).is_empty())
            && case.slots.is_some_and(|slots| streams.len() > slots as usize)
    })
}

pub fn of(case: &Case, judgement: &Judgement) -> Vec<String> {
    let answer = &judgement.answer;
    let mut classes = vec![format!("{:?}", answer.verdict)];
    classes.extend(judgement.reasons.iter().map(ToString::to_string));
    if answer.verdict == Verdict::MayHang {
        classes.extend(answer.hangs_without.iter().map(|set| format!("may hang without {set:?}")));
    }
    if !matches!(answer.verdict, Verdict::Invalid(_)) {
        classes.extend(features(case).map(|feature| format!("valid with {feature}")));
        let present = choices(case);
        let names = CHOICES.into_iter().zip(present).filter_map(|(name, is)| is.then_some(name));
        for (verb, _) in VERBS.into_iter().zip(verbs(&case.small)).filter(|(_, is)| *is) {
            classes.push(format!("{:?} with {verb}", answer.verdict));
            classes.extend(names.clone().map(|name| format!("valid with {verb} and {name}")));
        }
        classes.extend(names.map(|name| format!("{:?} with {name}", answer.verdict)));
        let [threads, _, slots, groups, ..] = present;
        if threads || slots || groups {
            classes.push("valid with threads, slots or a group over communicators".to_owned());
        }
        if slots && answer.verdict == Verdict::Safe && is_short_of_slots(case) {
            classes.push("safe with fewer slots than streams".to_owned());
        }
    }
    classes.sort();
    classes.dedup();
    classes
}

fn features(case: &Case) -> impl Iterator<Item = &'static str> {
    let small = &case.small;
    let any = |test: fn(&Call) -> bool| small.programs.iter().flatten().any(test);
    let features = [
        (any(|call| has_pair(call, |a, b| a.comm != b.comm)), "several communicators in a group"),
        (any(|call| has_pair(call, share_a_link)), "several messages to a peer in a group"),
        ((0..small.ranks()).any(|rank| overlaps_launches(small, rank)), "overlapping unpolled launches"),
        (any(|call| matches!(call, Call::Init(_))), "an init"),
        (any(|call| matches!(call, Call::Destroy(_))), "a destroy"),
        (!case.assumed.is_empty(), "an assumed favour"),
        (case.buffer_limit_bytes.is_some(), "a buffer limit"),
    ];
    features.into_iter().filter_map(|(present, feature)| present.then_some(feature))
}

fn transfers(statement: &Call) -> Vec<&Transfer> {
    let calls = statement.leaves().into_iter();
    calls
        .filter_map(|call| match call {
            Call::Transfer(call) => Some(call),
            _ => None,
        })
        .collect()
}

fn has_pair(statement: &Call, related: fn(&Transfer, &Transfer) -> bool) -> bool {
    let calls = transfers(statement);
    (0..calls.len()).any(|at| calls[..at].iter().any(|earlier| related(earlier, calls[at])))
}

fn share_a_link(a: &Transfer, b: &Transfer) -> bool {
    a.kind == Kind::Send && (a.kind, a.comm, a.target) == (b.kind, b.comm, b.target)
}

/// Whether a nonblocking launch is followed by another before any poll.
fn overlaps_launches(small: &Small, rank: Rank) -> bool {
    let is_background = |call: &Call| transfers(call).iter().any(|call| small.comms[call.comm].nonblocking);
    let mut spans = small.programs[rank].split(|call| matches!(call, Call::Poll(_)));
    spans.any(|span| span.iter().filter(|call| is_background(call)).count() > 1)
}
