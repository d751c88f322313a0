//! Collectives of no elements. PyTorch numbers them and NCCL drops them (`taskAppend` in its
//! `enqueue.cc`), so one that only some members make shifts their numbers and nothing else.

use crate::job::{Call, Entry, Job, Op};

fn is_empty(call: &Call) -> bool {
    let is_counted =
        matches!(call.op, Op::AllReduce | Op::Broadcast | Op::Reduce | Op::AllGather | Op::ReduceScatter);
    is_counted && !call.parts.is_empty() && call.parts.iter().all(|part| part.count == Some(0))
}

/// The first number of the group under which one member has an empty call, and another has not.
fn first_uneven(job: &Job, group: u32, empty: &[bool]) -> Option<u64> {
    let is_empty = |entry: &Entry| empty[entry.call as usize];
    let own = job.seats(group).filter(|(_, rank, _)| !rank.hides.failures).flat_map(|(_, rank, seat)| {
        seat.collectives.iter().map(|&at| &rank.entries[at as usize]).filter(|entry| is_empty(entry))
    });
    let seqs: std::collections::BTreeSet<_> = own.map(|entry| entry.seq).collect();
    seqs.into_iter().find(|&seq| {
        job.seats(group)
            .any(|(_, rank, seat)| rank.entry(group, seq).map_or(seat.most < seq, |it| !is_empty(it)))
    })
}

/// From there on, takes the empty calls out, and numbers the others as NCCL matches them.
pub(super) fn drop_uneven(job: &mut Job) {
    let empty: Vec<_> = job.calls.iter().map(is_empty).collect();
    if !empty.contains(&true) {
        return;
    }
    for group in 0..job.groups.len() as u32 {
        let Some(from) = first_uneven(job, group, &empty) else { continue };
        for id in job.group(group).members.clone() {
            let (rank, calls) = (&mut job.ranks[id as usize], &job.calls);
            let mut dropped = Vec::new();
            rank.entries.retain_mut(|entry| {
                if entry.group != group || entry.seq < from || calls[entry.call as usize].op.is_message() {
                    return true;
                }
                dropped.extend(empty[entry.call as usize].then_some(entry.seq));
                entry.seq = entry.seq.saturating_sub(dropped.len() as u64);
                !empty[entry.call as usize]
            });
            let seat = rank.seat_mut(group);
            for bound in
                [&mut seat.least, &mut seat.most, &mut seat.finished].into_iter().filter(|it| **it < u64::MAX)
            {
                *bound = bound.saturating_sub(dropped.iter().filter(|&&seq| seq <= *bound).count() as u64);
            }
            rank.index(calls);
        }
    }
}
