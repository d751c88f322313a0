//! Fewer communicators, and plainer ones.

use collcheck_sim::{Favours, Verb};

use super::ranks::retain_by;
use super::search::Search;
use collcheck_sim::flat::{Flat, Shape, calls, calls_mut, retain_calls};

pub(super) fn simplify(search: &mut Search<'_>, flat: &mut Flat) {
    search.edit(flat, |flat| flat.assumed = Favours::NONE);
    search.edit(flat, |flat| flat.buffer_limit_bytes = None);
    search.edit(flat, |flat| flat.shared_threads.clear());
    search.edit(flat, drop_unused);
    search.for_most(flat, (1..flat.comms.len()).collect(), |flat, comms| {
        for &comm in comms {
            flat.comms[comm].nonblocking = false;
            drop_calls(flat, comm, &[Verb::Poll]);
        }
    });
    search.for_most(flat, (1..flat.comms.len()).collect(), |flat, comms| {
        comms.iter().for_each(|&comm| merge_into_world(flat, comm));
        drop_unused(flat);
    });
    search.for_most(flat, (1..flat.comms.len()).collect(), |flat, comms| {
        comms.iter().for_each(|&comm| list_members(flat, comm));
        drop_unused(flat);
    });
}

fn drop_calls(flat: &mut Flat, comm: usize, verbs: &[Verb]) {
    for items in &mut flat.rank_items {
        let is_gone: Vec<_> =
            calls(items).iter().map(|call| call.comm == Some(comm) && verbs.contains(&call.verb)).collect();
        retain_calls(items, &mut |index| !is_gone[index]);
    }
}

/// Moves the calls of a communicator that holds every rank, in whatever order, to `world`.
fn merge_into_world(flat: &mut Flat, comm: usize) {
    let members = flat.members(comm, 0);
    if members.len() < flat.rank_items.len() {
        return;
    }
    drop_calls(flat, comm, &[Verb::Init, Verb::Destroy, Verb::Poll]);
    for call in
        flat.rank_items.iter_mut().flat_map(|items| calls_mut(items)).filter(|call| call.comm == Some(comm))
    {
        call.comm = Some(Flat::WORLD);
        if call.verb.has_root() || call.verb.has_peer() {
            let member = usize::try_from(call.target).ok().and_then(|target| members.get(target));
            call.target = member.map_or(call.target, |&member| member as i64);
        }
        if call.is_uneven() {
            for counts in [&mut call.counts, &mut call.recv_counts] {
                let mut by_rank: Vec<_> = members.iter().zip(counts.iter().copied()).collect();
                by_rank.sort();
                *counts = by_rank.into_iter().map(|(_, count)| count).collect();
            }
        }
    }
}

/// Writes a name as one list, if all who call on it mean the same communicator.
fn list_members(flat: &mut Flat, comm: usize) {
    let calls_on_it =
        |&rank: &usize| calls(&flat.rank_items[rank]).iter().any(|call| call.comm == Some(comm));
    let mut instances: Vec<_> =
        flat.ranks().filter(calls_on_it).map(|rank| flat.members(comm, rank).into_vec()).collect();
    instances.dedup();
    if matches!(instances.as_slice(), [instance] if !instance.is_empty()) {
        flat.comms[comm].shape = Shape::Lists(instances);
    }
}

pub(super) fn drop_unused(flat: &mut Flat) {
    let mut used = vec![false; flat.comms.len()];
    flat.calls().filter_map(|call| call.comm).chain([Flat::WORLD]).for_each(|comm| used[comm] = true);
    let texts = flat.variables.iter().map(|variable| &variable.value);
    let texts: Vec<_> = texts.chain(flat.buffers.iter().flat_map(|buffer| &buffer.contents)).collect();
    for (index, comm) in flat.comms.iter().enumerate().rev() {
        used[index] |= texts.iter().any(|text| text.contains(&format!("{}.", comm.name)));
        if let Shape::Split { parent, .. } | Shape::Shrink { parent, .. } | Shape::Grow { parent, .. } =
            comm.shape
        {
            used[parent] |= used[index];
        }
    }
    let renumbered = renumbering(&used);
    retain_by(&mut flat.comms, &used);
    flat.calls_mut().flat_map(|call| &mut call.comm).for_each(|comm| *comm = renumbered[*comm]);
    for comm in &mut flat.comms {
        if let Shape::Split { parent, .. } | Shape::Shrink { parent, .. } | Shape::Grow { parent, .. } =
            &mut comm.shape
        {
            *parent = renumbered[*parent];
        }
    }
}

/// The new index of each item that stays.
pub(super) fn renumbering(stays: &[bool]) -> Vec<usize> {
    stays.iter().scan(0, |next, &stays| Some(std::mem::replace(next, *next + usize::from(stays)))).collect()
}
