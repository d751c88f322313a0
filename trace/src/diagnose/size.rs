//! What the groups show of a job's size. Gloo's dumps seldom record it, and then the highest ranks
//! may have left no file without anything seeming to be missing.

use super::series::{Series, Siblings};
use crate::job::Job;
use crate::words::sorted;

/// Whether a group is an inner one of a mesh: it and a like group lie side by side, and such groups tile
/// the known ranks. The lower of the two is complete, and so gives the size of both.
fn is_inner(job: &Job, siblings: &Siblings<'_>, group: u32) -> bool {
    let own = sorted(job.group(group).members.iter().copied());
    let [first, second, ..] = own[..] else { return false };
    let (stride, last) = ((second - first) as usize, own[own.len() - 1]);
    let block = stride * own.len();
    let like = siblings.of(group);
    let is_beside = |&other: &u32| {
        let members = sorted(job.group(other).members.iter().copied());
        members.iter().map(|id| id - members[0]).eq(own.iter().map(|id| id - first))
            && (members[own.len() - 1] < first || members[0] > last)
    };
    first as usize % block < stride
        && job.ranks.len().is_multiple_of(block)
        && like.iter().all(|&other| job.group(other).members.len() <= own.len())
        && like.iter().any(is_beside)
}

/// Whether a group may have members above the highest known rank.
pub(super) fn may_have_higher(job: &Job, siblings: &Siblings<'_>, group: u32) -> bool {
    let each = job.group(group);
    !job.size_known && each.size != Some(each.members.len()) && !is_inner(job, siblings, group)
}

/// Every process calls `new_group` for every group, its own or not, and PyTorch names groups by counting
/// those calls. So if the highest rank's inner group is followed by the first of the next kind, there is
/// no group of higher ranks.
pub(super) fn infer(job: &mut Job, series: &[Series]) {
    let Some(top) = job.ranks.last().filter(|_| !job.size_known) else { return };
    let siblings = Siblings::new(job, series);
    let named = |name: u64| {
        let name = name.to_string();
        job.groups.iter().position(|group| group.name == name).map(|at| at as u32)
    };
    let local_id = |group| job.seats(group).find_map(|(_, _, seat)| seat.local_id);
    let is_last_of_its_kind = |group: u32| {
        let name: u64 = job.group(group).name.parse().ok()?;
        let (before, after) = (named(name.checked_sub(1)?)?, named(name.checked_add(1)?)?);
        // Where a member of the last group left no file, the one before it shows their size.
        let lower = &job.group(before).members;
        let is_next_to_last =
            lower.iter().min().is_some_and(|&id| id as usize + 2 * lower.len() == job.ranks.len())
                && lower.iter().max().is_some_and(|&id| id as usize + lower.len() + 1 == job.ranks.len());
        Some(
            local_id(after)? == local_id(group)?.checked_add(1)?
                && siblings.of(group).contains(&before)
                && (is_inner(job, &siblings, group) || (is_next_to_last && is_inner(job, &siblings, before))),
        )
    };
    if top.seats.iter().any(|seat| is_last_of_its_kind(seat.group) == Some(true)) {
        job.size_known = true;
        job.assumed.push(format!(
            "the job has {} ranks, since its groups are numbered without room for more",
            job.ranks.len()
        ));
    }
}
