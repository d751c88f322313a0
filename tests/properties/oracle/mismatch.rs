//! The mismatches of docs/model.md, "Matching", over all matched pairs.

use crate::transfer::Kind;

use super::matching::Matching;

pub fn find(matching: &Matching) -> Option<&'static str> {
    matching.ops.iter().enumerate().find_map(|(index, op)| {
        let mut others = op.counterparts.iter().flatten();
        others.find_map(|&other| compare(matching, index, other))
    })
}

fn compare(matching: &Matching, left: usize, right: usize) -> Option<&'static str> {
    let (a, b) = (&matching.ops[left].call, &matching.ops[right].call);
    let collective = a.kind.is_collective();
    let rules = [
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
    kinds.filter(|kind| matches!(kind, Kind::AllToAll | Kind::Gather | Kind::Scatter)).count()
}
