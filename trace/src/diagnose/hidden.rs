//! Waits that leave no entry. A rank in one looks idle, and must not be taken for a root.

use super::graph::Graph;
use super::report::{Finding, Kind, Severity};
use super::{View, all_of, tell};
use crate::job::Job;

/// The ranks that `id` could be waiting for without any sign of it.
fn others<'a>(graph: &'a Graph<'_>, id: u32) -> impl Iterator<Item = u32> + 'a {
    let may_be_root =
        move |&other: &u32| other != id && (!graph.job.rank(other).is_present() || graph.is_idle(other));
    (0..graph.job.ranks.len() as u32).filter(may_be_root)
}

/// A group on which Gloo's messages show, as gaps before its collectives. Any other may have them too.
fn with_messages(job: &Job) -> Option<u32> {
    let is_gloo_group = |group| job.seats(group).any(|(_, member, _)| member.is_gloo);
    (0..job.groups.len() as u32).find(|&group| job.group(group).has_messages && is_gloo_group(group))
}

/// Gloo records no message.
fn in_message(graph: &Graph<'_>, id: u32, meeting: usize) -> Option<String> {
    let job = graph.job;
    let group = with_messages(job)?;
    // A waiter that passed fewer or more messages than in earlier steps may have left it waiting.
    let entry = graph.meetings[meeting].entry(job);
    let is_unusual = |&waiter: &u32| {
        let waiter = job.rank(waiter);
        waiter.find(entry.group, entry.seq).is_some_and(|at| {
            let (now, earlier) = (&waiter.entries[at], &waiter.entries[..at]);
            let like = || {
                earlier.iter().filter(|it| (it.group, it.call, it.site) == (now.group, now.call, now.site))
            };
            like().count() > 0 && like().all(|it| it.unrecorded != now.unrecorded && it.unrecorded > 0)
        })
    };
    let is_uneven =
        job.group(entry.group).has_messages && graph.meetings[meeting].waiters.iter().any(is_unusual);
    let on = tell::group(job, group);
    (others(graph, id).next().is_some() || is_uneven).then(|| format!("the job sends messages on {on}, which Gloo does not record, and a rank that waits in one looks idle"))
}

/// PyTorch creates a communicator at its first use, and records nothing until all members have come.
fn in_creation(view: &View<'_>, graph: &Graph<'_>, id: u32, meeting: usize) -> Option<String> {
    let (job, (peer, at)) = (graph.job, graph.meetings[meeting].sample);
    let (peer, entry) = (job.rank(peer), graph.meetings[meeting].entry(job));
    let lacks = |rank: u32, group: u32| {
        let siblings = view.siblings.of(group);
        job.rank(rank)
            .seats
            .iter()
            .all(|seat| seat.group != group && siblings.binary_search(&seat.group).is_err())
    };
    // Since the two last met, the peer has made its first call on a group of a kind that `id` lacks.
    let since = peer.entries[..at].iter().rev().take_while(|before| before.group != entry.group);
    let first_uses = since.filter(|before| before.seq == 1 && !job.call(before).op.is_message());
    let group = first_uses.map(|first| first.group).find(|&group| {
        job.group(group).members.len() > 1
            && lacks(id, group)
            && others(graph, id).any(|other| lacks(other, group))
    })?;
    Some(format!("a rank that waits to create a group like {} has no entry for it", tell::group(job, group)))
}

/// Why an idle rank, which owes the call of `meeting`, may be waiting all the same.
pub(super) fn wait(view: &View<'_>, graph: &Graph<'_>, id: u32, meeting: usize) -> Option<String> {
    let (job, rank) = (graph.job, graph.job.rank(id));
    let Some(log) = &job.log else {
        return match job.rank(graph.meetings[meeting].sample.0).is_gloo {
            true => in_message(graph, id, meeting),
            false => in_creation(view, graph, id, meeting),
        };
    };
    let why = match rank.entries.last() {
        Some(last) if job.group(last.group).unaligned => {
            "a rank may be waiting in a call that cannot be matched"
        }
        None if !log.has_calls && rank.seats.len() > 1 => {
            "a rank may be waiting in a call, which only NCCL_DEBUG_SUBSYS=COLL would show"
        }
        _ => return None,
    };
    others(graph, id).next().map(|_| why.to_owned())
}

/// Where Gloo may carry messages, a rank that seems to have stalled may be waiting for another root.
/// A pipeline's group may carry nothing else, and then leaves no gaps between entries.
pub(super) fn among_roots(job: &Job, findings: Vec<Finding>) -> Vec<Finding> {
    let is_silent = job.has_silent_group && job.ranks.iter().any(|rank| rank.is_gloo);
    if !(is_silent || with_messages(job).is_some()) || all_of(&findings, |finding| &finding.ranks).len() < 2 {
        return findings;
    }
    let why =
        "the job may send messages, which Gloo does not record, and a rank that waits in one looks idle";
    let judge = |finding: Finding| match finding.kind {
        Kind::StalledRank if !finding.ranks.is_empty() => finding.doubt(Severity::Error, why),
        _ => finding,
    };
    findings.into_iter().map(judge).collect()
}
