//! Smaller counts, and fewer and shorter buffers.

use std::collections::BTreeSet;

use collcheck_sim::Verb;

use super::comms::renumbering;
use super::ranks::retain_by;
use super::search::Search;
use collcheck_sim::flat::{Call, Flat, calls};

fn sizes(call: &mut Call) -> impl Iterator<Item = &mut u64> {
    let lengths = call.reads.iter_mut().chain(&mut call.writes).flat_map(|range| &mut range.len);
    call.counts.iter_mut().chain(&mut call.recv_counts).chain(lengths)
}

fn starts(call: &mut Call) -> impl Iterator<Item = &mut u64> {
    call.ranges_mut().map(|range| &mut range.start)
}

/// Sizes seldom matter, and every later try is quicker without them.
pub(super) fn shrink_all(search: &mut Search<'_>, flat: &mut Flat) {
    [1, 8].into_iter().any(|most| {
        search.edit(flat, |flat| {
            flat.calls_mut().flat_map(sizes).for_each(|size| *size = most.min(*size));
            trim(flat);
        })
    });
}

/// Equal numbers change together, so that calls that matched still do.
pub(super) fn shrink(search: &mut Search<'_>, flat: &mut Flat) {
    remove_unused(search, flat);
    search.edit(flat, |flat| flat.calls_mut().flat_map(starts).for_each(|start| *start = 0));
    let values: BTreeSet<u64> = flat.calls_mut().flat_map(starts).map(|start| *start).collect();
    for value in values {
        search.lower(flat, 0, value, |flat, smaller| {
            flat.calls_mut()
                .flat_map(starts)
                .filter(|start| **start == value)
                .for_each(|start| *start = smaller);
        });
    }
    let values: BTreeSet<u64> = flat.calls_mut().flat_map(sizes).map(|size| *size).collect();
    for value in values {
        search.lower(flat, 1, value, |flat, smaller| {
            flat.calls_mut().flat_map(sizes).filter(|size| **size == value).for_each(|size| *size = smaller);
        });
    }
    remove_unused(search, flat);
    // Seeded contents could round in a reduction where the given ones do not.
    if !flat.calls().any(|call| call.verb.reduces() && !call.reads.is_empty()) {
        search.edit(flat, |flat| {
            flat.buffers.iter_mut().for_each(|buffer| buffer.contents = None);
            flat.drop_unused_variables();
        });
    }
}

pub(super) fn remove_unused(search: &mut Search<'_>, flat: &mut Flat) {
    let both = search.edit(flat, |flat| {
        drop_unused(flat);
        trim(flat);
    });
    if !both {
        search.edit(flat, drop_unused);
    }
}

fn drop_unused(flat: &mut Flat) {
    let mut used = vec![false; flat.buffers.len()];
    flat.calls().flat_map(Call::ranges).for_each(|range| used[range.buffer] = true);
    let renumbered = renumbering(&used);
    retain_by(&mut flat.buffers, &used);
    flat.calls_mut().flat_map(Call::ranges_mut).for_each(|range| range.buffer = renumbered[range.buffer]);
    flat.drop_unused_variables();
}

/// Ends each buffer at the last element that is touched.
fn trim(flat: &mut Flat) {
    let mut ends = vec![1; flat.buffers.len()];
    for rank in flat.ranks() {
        let seats: Vec<_> = (0..flat.comms.len()).map(|comm| flat.seat(comm, rank)).collect();
        for call in calls(&flat.rank_items[rank]) {
            let (read, written) = match (call.verb, call.comm.and_then(|comm| seats[comm])) {
                (Verb::Copy, _) => (0, call.reads[0].len.unwrap_or(0)),
                (_, Some((me, members))) => call.lengths(me, members),
                _ => (0, 0),
            };
            for (ranges, needed) in [(&call.reads, read), (&call.writes, written)] {
                let needed = if call.in_place { read.max(written) } else { needed };
                for range in ranges {
                    let end = range.start.saturating_add(range.len.unwrap_or(needed));
                    ends[range.buffer] = end.max(ends[range.buffer]);
                }
            }
        }
    }
    flat.buffers.iter_mut().zip(ends).for_each(|(buffer, end)| buffer.len = end.min(buffer.len));
}
