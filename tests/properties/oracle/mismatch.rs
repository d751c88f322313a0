//! The mismatches of docs/reference/model.md, "Matching", over all matched pairs.

use crate::small::{Call, Shape, Small};

use super::matching::Matching;
use super::steps::{Act, Step};
use super::{messages, misuse};

pub fn find(small: &Small, steps: &[Vec<Step>]) -> Option<&'static str> {
    let (written, exact) = (Matching::new(small, steps), Matching::new(small, &messages::steps(small)));
    let is_met_by_hand = |name| {
        exact.ops.iter().filter(|op| op.call.comm == name).any(|op| {
            op.counterparts.iter().flatten().any(|&other| exact.ops[other].call.part_of != op.call.part_of)
        })
    };
    let against_all = |matching: &Matching, op: usize| {
        if matching.ops[op].call.kind.is_one_sided() {
            return windows_differ(steps, matching, op).then_some("windows differ");
        }
        matching.ops[op].counterparts.iter().flatten().find_map(|&other| compare(matching, op, other))
    };
    let mut collectives = (0..written.ops.len()).filter(|&op| {
        written.ops[op].call.kind.is_collective() && !is_met_by_hand(written.ops[op].call.comm)
    });
    (0..exact.ops.len())
        .find_map(|op| against_all(&exact, op).or(is_stray(&exact, op).then_some("stray message")))
        .or_else(|| collectives.find_map(|op| against_all(&written, op)))
        .or_else(|| splits_differ(small, steps).then_some("splits differ"))
}

fn windows_differ(steps: &[Vec<Step>], matching: &Matching, put: usize) -> bool {
    let (call, launch) = (&matching.ops[put].call, matching.launch(put));
    let Some(out) = call.output.filter(|_| call.count > 0) else { return false };
    let position =
        misuse::window(&steps[launch.rank][..launch.step], call.comm, out.buffer).expect("no misuse");
    let theirs = misuse::registered(&steps[matching.target(put)], call.comm);
    theirs.get(position).is_some_and(|&buffer| buffer != out.buffer)
}

/// A message without a counterpart, before a collective of messages that both ends make.
fn is_stray(matching: &Matching, index: usize) -> bool {
    let op = &matching.ops[index];
    let makes_another = |rank| {
        let on_it = (0..matching.ops.len()).filter(|&it| {
            matching.comm(it) == matching.comm(index)
                && matching.is_captured(it) == matching.is_captured(index)
        });
        let made = on_it
            .filter(|&it| matching.ops[it].rank == rank && matching.ops[it].call.kind.is_made_of_messages());
        made.count() > expanded_ahead(matching, index)
    };
    op.call.kind.is_message()
        && op.counterparts[0].is_none()
        && makes_another(op.rank)
        && makes_another(matching.target(index))
}

/// Whether the link of this message has, at its end, a part of a collective that no collective meets.
fn has_unmet_part(matching: &Matching, index: usize) -> bool {
    let is_part = |op: usize| matching.ops[op].call.part_of.is_some();
    let mut on_link = (0..matching.ops.len()).filter(|&op| {
        op == index
            || matching.ahead_in_queue(op).any(|it| it == index)
            || matching.ahead_in_queue(index).any(|it| it == op)
    });
    on_link.any(|op| is_part(op) && !matching.ops[op].counterparts[0].is_some_and(is_part))
}

fn splits_differ(small: &Small, steps: &[Vec<Step>]) -> bool {
    let splits = |rank: usize, of| {
        steps[rank].iter().filter_map(move |step| match step.act {
            Act::Plain(Call::Init(name)) => {
                matches!(small.comms[name].shape, Shape::Split { parent, .. } if parent == of).then_some(name)
            }
            _ => None,
        })
    };
    (0..small.comms.len()).any(|parent| {
        (0..small.ranks()).any(|rank| {
            let mut members = small.members(parent, rank).into_iter().flatten();
            members.any(|other| splits(rank, parent).zip(splits(other, parent)).any(|(a, b)| a != b))
        })
    })
}

fn compare(matching: &Matching, left: usize, right: usize) -> Option<&'static str> {
    let (a, b) = (&matching.ops[left].call, &matching.ops[right].call);
    let collective = a.kind.is_collective();
    let sources = (matching.source(left), matching.source(right));
    let rules = [
        (sources.0.is_some() != sources.1.is_some(), "replayed against plain"),
        (
            sources.0.is_some_and(|own| !matching.ops[own].counterparts.contains(&sources.1)),
            "not matched at capture",
        ),
        (collective && a.kind != b.kind, "kinds differ"),
        (a.count != b.count, "counts differ"),
        (a.dtype != b.dtype, "dtypes differ"),
        (a.kind.reduces() && a.op != b.op, "operators differ"),
        (a.kind.has_root() && a.target != b.target, "roots differ"),
        (a.tag.is_some() && b.tag.is_some() && a.tag != b.tag, "tags differ"),
        (
            collective && joins_previous(matching, left) != joins_previous(matching, right),
            "group boundaries differ",
        ),
        (
            !collective && expanded_ahead(matching, left) != expanded_ahead(matching, right),
            "send queues differ",
        ),
        (a.part_of.zip(b.part_of).is_some_and(|(a, b)| a != b), "parts of different collectives"),
        (
            a.part_of != b.part_of && has_unmet_part(matching, left) && has_unmet_part(matching, right),
            "shifted parts",
        ),
    ];
    rules.into_iter().find_map(|(broken, rule)| broken.then_some(rule))
}

/// Whether a collective shares a launch with the one before it.
fn joins_previous(matching: &Matching, op: usize) -> bool {
    let previous = matching.ahead_in_queue(op).last();
    previous.is_some_and(|previous| matching.ops[previous].kernel == matching.ops[op].kernel)
}

/// NCCL expands these kinds into sends and recvs (enqueue.cc, `taskAppend`).
fn expanded_ahead(matching: &Matching, op: usize) -> usize {
    let kinds = matching.earlier(op).map(|other| matching.ops[other].call.kind);
    kinds.filter(|kind| kind.is_made_of_messages()).count()
}
