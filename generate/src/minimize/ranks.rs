//! A smaller world.

use collcheck_sim::Verb;

use super::search::Search;
use collcheck_sim::flat::{Flat, Shape, calls, calls_mut, retain_calls};

pub(super) fn remove(search: &mut Search<'_>, flat: &mut Flat) {
    search.for_most(flat, flat.ranks().collect(), without);
    // A ring needs every rank that it has, but a shorter ring would do.
    for rank in flat.ranks().rev() {
        search.edit(flat, |flat| {
            bypass(flat, rank);
            without(flat, &[rank]);
        });
    }
}

/// Those who sent to `gone` send to its first receiver instead, who receives from its first sender.
fn bypass(flat: &mut Flat, gone: usize) {
    for comm in 0..flat.comms.len() {
        let own = calls(&flat.rank_items[gone]);
        let peer = |verb| {
            own.iter().find(|call| (call.verb, call.comm) == (verb, Some(comm))).map(|call| call.target)
        };
        let (Some((seat, _)), Some(next), Some(previous)) =
            (flat.seat(comm, gone), peer(Verb::Send), peer(Verb::Recv))
        else {
            continue;
        };
        for member in flat.members(comm, gone) {
            for call in calls_mut(&mut flat.rank_items[member]) {
                if call.verb.is_message() && (call.comm, call.target) == (Some(comm), seat as i64) {
                    call.target = if call.verb == Verb::Send { next } else { previous };
                }
            }
        }
    }
}

/// Messages to and from the ranks go with them, and a root among them passes to the first member.
fn without(flat: &mut Flat, gone: &[usize]) {
    let mut stays = vec![true; flat.rank_items.len()];
    gone.iter().for_each(|&rank| stays[rank] = false);
    for rank in flat.ranks().filter(|&rank| stays[rank]) {
        let seats = |comm| flat.members(comm, rank).into_iter().map(|member| stays[member]).collect();
        let instances: Vec<Vec<bool>> = (0..flat.comms.len()).map(seats).collect();
        let mut kept = Vec::new();
        for call in calls_mut(&mut flat.rank_items[rank]) {
            let instance = call.comm.map_or(&[][..], |comm| &instances[comm]);
            let target = usize::try_from(call.target).ok();
            let target_stays = target.and_then(|target| instance.get(target)) != Some(&false);
            kept.push(target_stays || !call.verb.has_peer());
            let gone_before = instance.iter().take(target.unwrap_or(0)).filter(|&&stays| !stays).count();
            call.target = if target_stays { call.target - gone_before as i64 } else { 0 };
            if call.is_uneven() {
                for counts in [&mut call.counts, &mut call.recv_counts] {
                    let mut kept = counts.to_vec();
                    retain_by(&mut kept, instance);
                    *counts = kept.into();
                }
            }
        }
        retain_calls(&mut flat.rank_items[rank], &mut |index| kept[index]);
    }
    retain_by(&mut flat.rank_items, &stays);
    retain_by(&mut flat.shared_threads, &stays);
    let renumbered = super::comms::renumbering(&stays);
    for comm in &mut flat.comms {
        match &mut comm.shape {
            Shape::World => {}
            Shape::Split { colours, .. } => retain_by(colours, &stays),
            Shape::Shrink { stays: in_shrink, .. } => retain_by(in_shrink, &stays),
            Shape::Grow { added, .. } => {
                *added = added.iter().filter(|&&rank| stays[rank]).map(|&rank| renumbered[rank]).collect();
            }
            Shape::Lists(lists) => {
                if lists.len() > 1 {
                    retain_by(lists, &stays);
                }
                for list in lists {
                    *list = list.iter().filter(|&&rank| stays[rank]).map(|&rank| renumbered[rank]).collect();
                }
            }
        }
    }
    if flat.rank_items.is_empty() {
        *flat = Flat::new(0);
    }
    super::comms::drop_unused(flat);
}

/// Items past the end of `stays` stay.
pub(super) fn retain_by<T>(items: &mut Vec<T>, stays: &[bool]) {
    let mut stays = stays.iter();
    items.retain(|_| stays.next() != Some(&false));
}
