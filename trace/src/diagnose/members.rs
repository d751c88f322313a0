//! Members that never show up in a group's calls. Where membership is inferred from use, a rank
//! is invisible if it left no file, lost its entries to the ring, or stopped before its first call.

use super::series::{Series, Siblings, Slot};
use crate::job::{Absence, Job, Op, Rank};
use crate::limits;
use crate::words::{agree, ranks, sorted};

/// The first collective that a member has not finished, if all known members have issued it alike.
fn stuck<'a>(job: &Job, series: &'a Series, group: u32) -> Option<&'a Slot> {
    let slot = series.0.iter().find(|slot| slot.finishers < slot.holders || slot.calls_differ)?;
    let all_there = job.seats(group).all(|(_, rank, seat)| rank.is_present() && seat.least >= slot.seq);
    (all_there && !slot.calls_differ).then_some(slot)
}

/// The ranks that may be in an open group without having shown it.
pub(super) fn candidates(job: &Job, series: &[Series], siblings: &Siblings<'_>, group: u32) -> Vec<u32> {
    let top = job.furthest(group);
    let first_unfinished = series[group as usize].0.iter().find(|slot| slot.finishers < slot.holders);
    let passed = first_unfinished.map_or(top, |slot| slot.seq).saturating_sub(1);
    let siblings = siblings.of(group);
    let may_be = |rank: &Rank| {
        let is_elsewhere =
            rank.seats.iter().any(|seat| seat.group == group || siblings.binary_search(&seat.group).is_ok());
        let has_counters = rank.spare.iter().any(|counters| (passed..=top).contains(&counters.enqueued));
        !is_elsewhere && (!rank.is_present() || passed == 0 || has_counters)
    };
    job.all_ranks().filter(|(_, rank)| may_be(rank)).map(|(id, _)| id).collect()
}

/// The ranks that would give a group the shape of its larger siblings, as a mesh has it.
fn by_shape(
    job: &Job,
    siblings: &Siblings<'_>,
    group: u32,
    may_be: impl Fn(u32) -> bool,
) -> Option<Vec<u32>> {
    let known = sorted(job.group(group).members.iter().copied());
    let siblings = siblings.of(group);
    let largest = siblings
        .iter()
        .map(|&other| job.group(other).members.len())
        .max()
        .filter(|&size| size > known.len())?;
    let mut shapes =
        siblings.iter().map(|&other| job.group(other)).filter(|other| other.members.len() == largest).map(
            |other| {
                let members = sorted(other.members.iter().copied());
                members.iter().map(|member| member - members[0]).collect::<Vec<_>>()
            },
        );
    let shape = shapes.next().filter(|shape| shapes.all(|other| other == *shape))?;
    let bases =
        shape.iter().take(largest - known.len() + 1).filter_map(|&offset| known.first()?.checked_sub(offset));
    let mut fits = bases.filter_map(|base| {
        let others: Vec<_> = shape
            .iter()
            .map(|offset| base + offset)
            .filter(|rank| known.binary_search(rank).is_err())
            .collect();
        (others.len() == largest - known.len() && others.iter().all(|&rank| may_be(rank))).then_some(others)
    });
    fits.next().filter(|_| fits.next().is_none())
}

fn infer(job: &Job, series: &[Series], siblings: &Siblings<'_>, id: u32) -> Option<Vec<u32>> {
    let (group, size) = (job.group(id), job.ranks.len() as u32);
    let stuck = stuck(job, &series[id as usize], id);
    let candidates = candidates(job, series, siblings, id);
    let is_alone = group.members.len() == 1;
    let may_grow = !job.size_known && (is_alone || stuck.is_some());
    let may_be = |rank: u32| {
        candidates.binary_search(&rank).is_ok()
            || (may_grow && rank >= size && u64::from(rank) < limits::RANKS)
    };
    if let Some(others) = by_shape(job, siblings, id, may_be) {
        return Some(others);
    }
    let lacking = group.size.map(|size| size.saturating_sub(group.members.len()));
    if lacking == Some(candidates.len()) {
        return Some(candidates);
    }
    // Roots and splits are not recorded, so calls that have them can hang with everyone there.
    let call = &job.calls[stuck?.call as usize];
    if !(is_alone || lacking.is_some() || (call.needs_all() && call.op != Op::AllToAll)) {
        return None;
    }
    let held_in = |&rank: &u32| {
        job.rank(rank).entries.iter().find(|entry| !entry.is_finished()).map(|entry| (entry.group, entry.seq))
    };
    match &candidates[..] {
        [] => (is_alone && may_be(size)).then(|| vec![size]),
        [_] => Some(candidates),
        // Whichever of them it lacks, it waits for the same call.
        [first, ..] => {
            let are_together =
                held_in(first).is_some() && candidates.iter().all(|other| held_in(other) == held_in(first));
            (are_together && lacking.is_none() && candidates.len() >= group.members.len())
                .then_some(candidates)
        }
    }
}

fn grow(job: &mut Job, size: u32) {
    let old = job.ranks.len() as u32;
    job.ranks.resize_with(size.max(old) as usize, || Rank::absent(Absence::NoFile));
    for (id, group) in
        (0..).zip(&mut job.groups).filter(|(_, group)| !group.open && group.members.len() == old as usize)
    {
        group.members.extend(old..size);
        (old..size).for_each(|rank| _ = job.ranks[rank as usize].seat_mut(id));
    }
}

/// Adds the members that must be there. A job in which nothing is amiss is left as it is.
pub(super) fn complete(job: &mut Job, series: &[Series]) {
    let is_unfinished = series.iter().flat_map(|series| &series.0).any(|slot| slot.finishers < slot.holders);
    if !is_unfinished && job.behind().is_empty() {
        return;
    }
    if job.ranks.len() == 1 && !job.size_known && job.ranks[0].hides.failures {
        grow(job, 2);
    }
    let size = job.ranks.len();
    let mut added = add_members(job, series);
    // A rank beyond the last file may be what other groups lack too.
    if job.ranks.len() > size {
        added = sorted(added.into_iter().chain(add_members(job, series)));
    }
    if !added.is_empty() {
        let who = format!("{} {}", ranks(&added), agree(&added, "is", "are"));
        job.assumed.push(format!(
            "{who} in groups where no call shows it, as those lack members that no other rank can be"
        ));
    }
}

/// Gives the ranks that it has added.
fn add_members(job: &mut Job, series: &[Series]) -> Vec<u32> {
    let siblings = Siblings::new(job, series);
    let is_open = |&id: &u32| {
        let group = job.group(id);
        group.open
            && !group.unaligned
            && !group.members.is_empty()
            && group.size.is_none_or(|size| size > group.members.len())
    };
    let open = (0..job.groups.len() as u32).filter(is_open);
    let found: Vec<_> = open.filter_map(|id| Some((id, infer(job, series, &siblings, id)?))).collect();
    let added = sorted(found.iter().flat_map(|(_, others)| others).copied());
    let Some(&last) = added.last() else { return added };
    grow(job, last + 1);
    for (id, others) in found {
        let top = job.furthest(id);
        for &other in &others {
            let rank = &mut job.ranks[other as usize];
            let most =
                rank.spare.iter().map(|counters| counters.enqueued).filter(|&enqueued| enqueued <= top).max();
            // Gloo's counters count messages too, and then give no bound.
            let is_bounded =
                !job.groups[id as usize].has_messages || rank.spare.iter().all(|it| it.enqueued <= top);
            let most = if rank.is_present() && is_bounded { most.unwrap_or(0) } else { u64::MAX };
            rank.seat_mut(id).most = most;
        }
        job.groups[id as usize].members.extend(others);
    }
    added
}
