//! Names the classes that a judged case falls into, and lists those that the
//! generator must reach.

use crate::oracle::Judgement;
use crate::small::{Call, Rank, Small};
use crate::terms::{Case, Verdict};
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
    "stuck only by the timing of a background launch",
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
    "stuck only in the order of first use",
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

pub fn of(case: &Case, judgement: &Judgement) -> Vec<String> {
    let answer = &judgement.answer;
    let mut classes = vec![format!("{:?}", answer.verdict)];
    classes.extend(judgement.reasons.iter().map(ToString::to_string));
    if answer.verdict == Verdict::MayHang {
        classes.extend(answer.hangs_without.iter().map(|set| format!("may hang without {set:?}")));
    }
    if !matches!(answer.verdict, Verdict::Invalid(_)) {
        classes.extend(features(case).map(|feature| format!("valid with {feature}")));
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
