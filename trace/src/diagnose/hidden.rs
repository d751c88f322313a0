//! The doubts that come of what a source hides: waits that leave no entry, so that a rank in one
//! looks idle, and lines that a log has lost.

use super::candidate::{Candidate, Doubt};
use super::graph::Graph;
use super::report::{Kind, Severity};
use super::{View, size, tell};
use crate::job::{Entry, Job, Rank, Seat};

pub(super) const LOST_LINE: &str = "a line that the log has lost would shift the calls in just this way";

/// The ranks that `id` could be waiting for without any sign of it.
fn others<'a>(graph: &'a Graph<'_>, id: u32) -> impl Iterator<Item = u32> + 'a {
    let may_be_root =
        move |&other: &u32| other != id && (!graph.job.rank(other).is_present() || graph.is_idle(other));
    (0..graph.job.ranks.len() as u32).filter(may_be_root)
}

/// A group on which Gloo's messages show, as gaps before its collectives. Any other may have them too.
fn with_messages(job: &Job) -> Option<u32> {
    let is_hidden = |group| job.seats(group).any(|(_, member, _)| member.hides.messages);
    (0..job.groups.len() as u32).find(|&group| job.group(group).has_messages && is_hidden(group))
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

/// Whether all members of a like group are idle, and have not come to this collective either.
pub(super) fn is_common_stop(view: &View<'_>, graph: &Graph<'_>, owed: &Entry) -> bool {
    let has_stopped =
        |&group: &u32| view.job.seats(group).all(|(id, _, seat)| graph.is_idle(id) && seat.most < owed.seq);
    !view.job.call(owed).op.is_message() && view.siblings.of(owed.group).iter().any(has_stopped)
}

/// Why an idle rank, which owes the call of `meeting`, may be waiting all the same.
pub(super) fn waits(view: &View<'_>, graph: &Graph<'_>, id: u32, meeting: usize) -> Vec<(Doubt, String)> {
    let (job, rank) = (graph.job, graph.job.rank(id));
    let mut whys = Vec::new();
    let mut doubts = Vec::from_iter(rank.hides.wait.map(|why| (Doubt::HeldUp, why.to_owned())));
    if job.rank(graph.meetings[meeting].sample.0).hides.messages {
        whys.extend(in_message(graph, id, meeting));
        let may_reach_higher = |seat: &Seat| {
            job.group(seat.group).has_messages && size::may_have_higher(job, &view.siblings, seat.group)
        };
        if rank.seats.iter().any(may_reach_higher) {
            let why = "it may wait in a message for a higher rank that left no dump; `--ranks` gives the job's size";
            whys.push(why.to_owned());
        }
        // A pipeline's group may carry nothing else, and then leaves no trace at all.
        let why =
            "the job may send messages, which Gloo does not record, and a rank that waits in one looks idle";
        doubts.push((
            if view.absent.is_empty() { Doubt::HeldUpIfOthers } else { Doubt::HeldUp },
            why.to_owned(),
        ));
    } else if !job.shows.creations {
        whys.extend(in_creation(view, graph, id, meeting));
    }
    if rank.hides.finished && rank.entries.last().is_some_and(|last| job.call(last).op.is_message()) {
        let why =
            "its dump leaves out finished calls, and it is only inferred that its last message is through";
        doubts.push((Doubt::HeldUpIfOthers, why.to_owned()));
    }
    if !job.shows.completion && !view.absent.is_empty() {
        whys.push("it may be waiting in its last call for a rank that left no usable log".to_owned());
    }
    if !job.shows.completion && others(graph, id).next().is_some() {
        if rank.entries.iter().any(|entry| job.group(entry.group).unaligned) {
            whys.push("a rank may be waiting in a call that cannot be matched".to_owned());
        } else if !job.shows.calls && rank.seats.len() > 1 {
            whys.push(
                "a rank may be waiting in a call, which only NCCL_DEBUG_SUBSYS=COLL would show".to_owned(),
            );
        }
    }
    doubts.extend(whys.into_iter().map(|why| (Doubt::HiddenWait, why)));
    doubts
}

/// Whether `odd` may differ from the call of the ranks `usual` only because a line is missing. It cannot
/// if they make no such call nearby.
pub(super) fn miscount(job: &Job, odd: &Entry, usual: &[u32]) -> Option<(Doubt, String)> {
    const NEARBY: u64 = 16;
    let group = job.group(odd.group);
    let any = |hides: fn(&Rank) -> bool| job.seats(odd.group).any(|(_, rank, _)| hides(rank));
    let lacks_start = any(|rank| rank.hides.start);
    if !lacks_start && (group.is_numbered || !any(|rank| rank.hides.lines)) {
        return None;
    }
    let nearby = odd.seq.saturating_sub(NEARBY)..=odd.seq.saturating_add(NEARBY);
    let mut nearby = nearby.filter_map(|seq| job.rank(usual[0]).entry(odd.group, seq));
    let is_shift = nearby.any(|entry| job.call(entry).agrees(job.call(odd)));
    if group.is_numbered {
        let why = "`opCount` need not rise alike on all ranks, and the logs lack their first lines";
        return is_shift.then(|| (Doubt::LookAlike, why.to_owned()));
    }
    // A single rank that has not made the next call yet cannot show what that is.
    let is_last =
        usual.len() == 1 && job.rank(usual[0]).entry(odd.group, odd.seq.saturating_add(1)).is_none();
    (is_shift || is_last || lacks_start).then(|| (Doubt::Miscounted, LOST_LINE.to_owned()))
}

/// Adds the doubts that the state of the logs casts on a candidate.
pub(super) fn lines(job: &Job, mut candidate: Candidate) -> Candidate {
    const UNFLUSHED: &str = "these are not NCCL's own files, so a rank's last lines may be cut off or still \
        in its buffer; NCCL_DEBUG_FILE=logs/%h.%p writes each line at once";
    if candidate.severity != Severity::Error {
        return candidate;
    }
    candidate.doubts.extend(job.guess.map(|guess| (Doubt::Identity, guess.to_owned())));
    let is_used =
        |&group: &u32| job.group(group).has_messages || job.seats(group).any(|(_, _, seat)| seat.least > 0);
    let is_numbered = (0..job.groups.len() as u32).filter(is_used).all(|group| job.group(group).is_numbered);
    let any = |hides: fn(&Rank) -> bool| job.ranks.iter().any(hides);
    let is_mismatch = candidate.kind == Kind::Mismatch;
    if (job.gap.is_some() && !(is_mismatch && is_numbered)) || (any(|rank| rank.hides.start) && !is_mismatch)
    {
        let why = "lines may be missing, so calls may have been miscounted; whole logs with \
            NCCL_DEBUG_SUBSYS=INIT,COLL and NCCL_DEBUG_FILE=logs/%h.%p would settle it";
        return candidate.doubt(Doubt::Miscounted, why);
    }
    // `opCount` does not show that a communicator's last line is lost, so any rank that lacks a call
    // may have made it; and were the accused's lines all there, any such rank could be the root.
    let behind = job.behind();
    let is_unflushed = match candidate.kind {
        Kind::Mismatch => false,
        Kind::OrderCycle => (!is_numbered || !behind.is_empty()) && any(|rank| rank.hides.lines),
        Kind::StalledRank | Kind::SkippedCall => candidate.accused.iter().any(|&id| job.rank(id).hides.lines),
        _ => any(|rank| rank.hides.lines),
    };
    if !is_unflushed {
        return candidate;
    }
    candidate.suspecting(&behind).doubt(Doubt::Unflushed, UNFLUSHED)
}
