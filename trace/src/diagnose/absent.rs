//! Ranks without a file. One that died leaves none, but so does a victim that was killed before it
//! could write, so one is accused only where nothing else can explain a wait.

use rustc_hash::FxHashSet;

use super::divergence::is_out_of_turn;
use super::graph::{Graph, Meeting};
use super::report::{Finding, Kind, Severity};
use super::{View, tell};
use crate::job::{Job, Rank, Seat, State};
use crate::words::{agree, ranks, sorted};

/// A group with no more calls than this may be in its first step.
const FEW_CALLS: u64 = 8;

/// How many collectives of a group a rank issued before one of its entries, at most and at least.
fn issued_before(rank: &Rank, group: u32, at: usize) -> Option<(u64, u64)> {
    let seat = rank.seat(group)?;
    let next = seat.collectives.iter().find(|&&other| other as usize > at);
    Some(
        next.map(|&next| rank.entries[next as usize].seq.saturating_sub(1))
            .map_or((seat.most, seat.least), |n| (n, n)),
    )
}

/// The absent ranks for want of which an idle rank's last call may have failed. On Gloo it would
/// look finished all the same, unless some member has gone on.
pub(super) fn may_have_failed(view: &View<'_>, id: u32) -> Vec<u32> {
    let (job, rank) = (view.job, view.job.rank(id));
    let Some(last) = rank.entries.last().filter(|_| rank.is_gloo && !view.absent.is_empty()) else {
        return Vec::new();
    };
    let has_gone_on =
        |other: &Rank| other.find(last.group, last.seq).is_some_and(|at| at + 1 < other.entries.len());
    if job.seats(last.group).any(|(_, other, _)| has_gone_on(other)) {
        return Vec::new();
    }
    view.absent.iter().copied().filter(|&other| may_be_in(view, other, last.group)).collect()
}

fn may_be_in(view: &View<'_>, id: u32, group: u32) -> bool {
    let (each, seats) = (view.job.group(group), &view.job.rank(id).seats);
    let is_in_sibling =
        || seats.iter().any(|seat| view.siblings.of(group).binary_search(&seat.group).is_ok());
    let has_room =
        each.open && !each.members.is_empty() && each.size.is_none_or(|size| size > each.members.len());
    view.job.rank(id).seat(group).is_some() || (has_room && !is_in_sibling())
}

/// False if timing shows that no waiter's GPU has come to the call.
fn is_running(view: &View<'_>, meeting: &Meeting) -> bool {
    let has_started = |&id: &u32| view.job.rank(id).entries.iter().any(|entry| entry.state == State::Started);
    !view.is_timed || meeting.waiters.iter().any(has_started)
}

/// Whether the one rank that a meeting lacks could itself be waiting in `group`. The ranks in the
/// meeting show how far it should have come. `held` are the ranks that wait for the meeting.
fn may_wait_in(
    view: &View<'_>,
    graph: &Graph<'_>,
    meeting: &Meeting,
    held: &FxHashSet<u32>,
    group: u32,
) -> bool {
    let (job, absent, entry) = (view.job, meeting.unknown[0], meeting.entry(view.job));
    let (peer, at) = meeting.sample;
    let are_all_held = job.seats(group).all(|(id, ..)| id == absent || held.contains(&id));
    if job.group(group).has_messages && !are_all_held {
        return true;
    }
    let is_message = job.call(entry).op.is_message();
    if group == entry.group && !is_message {
        return false;
    }
    let first_held = view.series[group as usize]
        .0
        .iter()
        .map(|slot| slot.seq)
        .find_map(|seq| graph.collectives.get(&(group, seq)));
    let next = first_held.map(|&k| &graph.meetings[k]);
    if job.rank(peer).seat(group).is_some() {
        let Some(next) = next.filter(|next| !next.is_end()) else { return false };
        if job.rank(peer).find(group, next.entry(job).seq).is_some_and(|other| other < at) {
            return true;
        }
        // It may be with the many in that call, and the few here may have their order wrong.
        let is_usual = |&other: &u32| {
            let issued = || {
                issued_before(
                    job.rank(other),
                    view.siblings.held_by(entry.group, other)?,
                    job.rank(other).find(group, next.entry(job).seq)?,
                )
            };
            issued().is_some_and(|(_, least)| least >= entry.seq)
        };
        return !is_message
            && next.waiters.len() >= meeting.waiters.len()
            && !next.waiters.iter().any(is_usual);
    }
    let next = next.filter(|next| next.waiters.iter().all(|&id| !job.rank(id).busy_unseen));
    let lacks_only_it = next.is_some_and(|next| {
        next.is_end()
            && is_running(view, next)
            && next.unknown.iter().chain(&next.outsiders).all(|&id| id == absent)
    });
    let finished = job.seats(group).map(|(_, _, seat)| seat.finished).max().unwrap_or(0);
    let like = view.siblings.held_by(group, peer).filter(|&like| like != entry.group || is_message);
    let before = like.and_then(|like| issued_before(job.rank(peer), like, at));
    let (is_level, is_behind) =
        before.map_or((false, false), |(most, least)| (most <= finished, least > finished));
    !((are_all_held && !is_behind) || lacks_only_it || is_level)
}

/// Why the one rank in a meeting may be at fault itself, and the absent one held up by it.
fn oddity(view: &View<'_>, meeting: &Meeting) -> Option<String> {
    let (job, entry, &[peer]) = (view.job, meeting.entry(view.job), &meeting.waiters[..]) else {
        return None;
    };
    let is_collective = !job.call(entry).op.is_message();
    let at = if is_collective { job.rank(peer).find(entry.group, entry.seq)? } else { meeting.sample.1 };
    if is_out_of_turn(job.rank(peer), at) {
        return Some(format!("rank {peer} departs from its earlier steps here, and may be at fault itself"));
    }
    let siblings = view.siblings.of(entry.group);
    let mut usual =
        siblings.iter().filter_map(|&other| view.series[other as usize].slot(entry.seq)).peekable();
    let is_odd = is_collective
        && usual.peek().is_some()
        && usual.all(|slot| !job.calls[slot.call as usize].agrees(job.call(entry)));
    is_odd
        .then(|| format!("like groups make another call here than rank {peer}, which may be at fault itself"))
}

/// Why the one rank that a meeting lacks cannot be accused. `all` lack an absent rank.
fn excuse(view: &View<'_>, graph: &Graph<'_>, k: usize, all: &[usize]) -> Option<String> {
    let (job, meeting) = (view.job, &graph.meetings[k]);
    let (absent, entry, peer) = (meeting.unknown[0], meeting.entry(job), meeting.sample.0);
    let is_unseen = |(_, rank, seat): (u32, &Rank, &Seat)| {
        rank.busy_unseen && seat.finished < entry.seq && rank.find(entry.group, entry.seq).is_none()
    };
    if meeting.waiters.iter().any(|&id| job.rank(id).busy_unseen)
        || (!job.call(entry).op.is_message() && job.seats(entry.group).any(is_unseen))
    {
        return Some("the calls before this one have left the ring unfinished".to_owned());
    }
    if !is_running(view, meeting) {
        return Some(format!("the GPU of rank {peer} has not started the call, and may be at fault itself"));
    }
    let mut lacking_it =
        all.iter().map(|&other| &graph.meetings[other]).filter(|it| it.unknown.contains(&absent));
    if let Some(oddity) = lacking_it.find_map(|other| oddity(view, other)) {
        return Some(oddity);
    }
    if job.call(entry).op.is_message()
        && job.rank(peer).launch(meeting.sample.1).len() > 1
        && graph.waits_in[peer as usize].len() > 1
    {
        return Some("a batch does not show which of its messages are through".to_owned());
    }
    let held: FxHashSet<_> = graph.upstream(&[k]).into_iter().map(|(id, ..)| id).collect();
    let is_held_elsewhere = |id: &&u32| !held.contains(id) && !graph.waits_in[**id as usize].is_empty();
    if let Some(other) = meeting.outsiders.iter().find(is_held_elsewhere) {
        return Some(format!("rank {other}, which waits elsewhere, may be a member too"));
    }
    let mut groups = (0..job.groups.len() as u32).filter(|&group| may_be_in(view, absent, group));
    if let Some(group) = groups.find(|&group| may_wait_in(view, graph, meeting, &held, group)) {
        return Some(format!("rank {absent} may itself be waiting on {}", tell::group(job, group)));
    }
    // A group is in no file if its other members are absent too, or have yet to use it. In a mesh
    // there is no such group if each of its peer's has a counterpart that holds it.
    let holds_it = |group: u32| job.rank(absent).seat(group).is_some();
    let is_mirrored =
        |group: u32| holds_it(group) || view.siblings.of(group).iter().any(|&other| holds_it(other));
    let is_wrapped = job.ranks.iter().any(|rank| rank.is_present() && !rank.whole);
    let may_have_unseen_twin = |group: u32| {
        let each = job.group(group);
        // The absent rank came as far as the call before this one.
        let issued = |at| issued_before(job.rank(peer), group, at).map_or(0, |(_, least)| least);
        let passed =
            job.rank(peer).find(entry.group, entry.seq.saturating_sub(1)).filter(|&at| at < meeting.sample.1);
        let is_first_use = issued(meeting.sample.1) > 0
            && passed.map_or(issued(meeting.sample.1) <= FEW_CALLS, |at| issued(at) == 0);
        let may_be_lost = each.open && (is_wrapped || each.members.len() == 1);
        (each.open || each.members.len() > 1)
            && (view.absent.len() > 1 || is_first_use || may_be_lost)
            && !is_mirrored(group)
    };
    let is_unknown = (view.absent.len() > 1 && view.siblings.of(entry.group).is_empty())
        || job.rank(peer).seats.iter().any(|seat| may_have_unseen_twin(seat.group));
    is_unknown
        .then(|| format!("rank {absent} may itself be waiting in a group that no {} shows", job.medium()))
}

fn left_none(job: &Job, who: &[u32]) -> String {
    let is_gone = who.iter().all(|&id| job.rank(id).absence == Some(crate::job::Absence::NoFile));
    format!("{} left no {}{}", ranks(who), if is_gone { "" } else { "usable " }, job.medium())
}

fn help(who: &[u32]) -> String {
    format!(
        "look at the output and the {} of {} for a crash or a kill, such as one for lack of memory",
        agree(who, "host", "hosts"),
        ranks(who)
    )
}

/// On Gloo a rank's death fails its peers' calls at once, and leaves no unfinished one.
fn by_failures(view: &View<'_>, graph: &Graph<'_>) -> Option<Finding> {
    let (job, &[absent]) = (view.job, &view.absent[..]) else { return None };
    let ended: Vec<_> = (0..job.ranks.len() as u32)
        .filter(|&id| graph.is_idle(id) && !may_have_failed(view, id).is_empty())
        .collect();
    let last = |id: u32| &job.rank(id).entries[job.rank(id).entries.len() - 1];
    let awaited = *ended.iter().find(|&&id| !graph.blocks[id as usize].is_empty())?;
    let groups = sorted(
        ended.iter().map(|&id| last(id).group).filter(|&group| job.rank(absent).seat(group).is_some()),
    );
    let is_only_root = (0..job.ranks.len() as u32)
        .all(|id| !graph.is_idle(id) || graph.blocks[id as usize].is_empty() || ended.contains(&id));
    if groups.len() < 2 || !is_only_root {
        return None;
    }
    let message = format!(
        "{}, and {} got no further than a call that needs it",
        left_none(job, &[absent]),
        ranks(&ended)
    );
    let finding = Finding::new(Kind::DeadRank, &[absent], message, help(&[absent])).at(
        job,
        last(awaited),
        format!("the last call of rank {awaited}"),
    );
    let finding = finding.note(format!(
        "Gloo marks a call that failed as finished, as it would rank {awaited}'s {}",
        tell::text(job, last(awaited))
    ));
    let meetings: Vec<_> = ended.iter().flat_map(|&id| graph.blocks[id as usize].clone()).collect();
    let mut finding = graph.with_victims(finding.on(job, last(awaited).group), &meetings);
    finding.victims = sorted(finding.victims.into_iter().chain(ended));
    Some(finding)
}

pub(super) fn find(view: &View<'_>, graph: &Graph<'_>) -> Vec<Finding> {
    let job = view.job;
    let lacks_absent = |meeting: &Meeting| {
        meeting.is_end()
            && !meeting.waiters.is_empty()
            && meeting.unknown.iter().any(|&id| !job.rank(id).is_present())
    };
    let meetings: Vec<_> = (0..graph.meetings.len()).filter(|&k| lacks_absent(&graph.meetings[k])).collect();
    let is_sole = |k: usize| {
        graph.meetings[k].unknown.len() == 1
            && graph.meetings[k].outsiders.iter().all(|&id| job.rank(id).is_present())
    };
    let excuses: Vec<_> = meetings
        .iter()
        .map(|&k| match is_sole(k) {
            true => excuse(view, graph, k, &meetings),
            false => Some(
                "one such rank is enough to hold the call up, and the others may have been killed in it"
                    .to_owned(),
            ),
        })
        .collect();
    let lacking = |k: usize| graph.meetings[k].unknown.iter().copied();
    let dead = sorted(
        meetings.iter().zip(&excuses).filter(|(_, excuse)| excuse.is_none()).flat_map(|(&k, _)| lacking(k)),
    );
    let (mut sure, mut unsure): (Vec<_>, Vec<_>) = meetings
        .iter()
        .zip(&excuses)
        .partition(|&(&k, _)| lacking(k).any(|id| dead.binary_search(&id).is_ok()));
    let holds_others =
        |k: usize| graph.meetings[k].waiters.iter().any(|&id| !graph.blocks[id as usize].is_empty());
    sure.sort_by_key(|&(&k, excuse)| (excuse.is_some(), !holds_others(k)));
    unsure.sort_by_key(|&(&k, _)| !holds_others(k));
    let mut findings = Vec::new();
    for (set, is_sure) in [(sure, true), (unsure, false)] {
        let Some(&(&first, excuse)) = set.first() else { continue };
        let roots: Vec<_> = set.iter().map(|&(&k, _)| k).collect();
        let who = if is_sure {
            dead.clone()
        } else {
            sorted(roots.iter().flat_map(|&k| lacking(k)).filter(|&id| !job.rank(id).is_present()))
        };
        let (entry, lacks) = (graph.meetings[first].entry(job), &graph.meetings[first].unknown);
        let whom = if sorted(lacks.iter().copied()) == who {
            agree(&who, "it", "them").to_owned()
        } else {
            ranks(lacks)
        };
        let message =
            format!("{}, and {} lacks nobody but {whom}", left_none(job, &who), tell::what(job, entry));
        let mut finding = Finding::new(Kind::DeadRank, &who, message, help(&who)).at(
            job,
            entry,
            format!("{} issued it here", ranks(&graph.meetings[first].waiters)),
        );
        if let Some(excuse) = excuse {
            finding = finding.doubt(Severity::Error, excuse);
        }
        findings.push(graph.with_victims(finding.on(job, entry.group), &roots));
    }
    if dead.is_empty()
        && let Some(finding) = by_failures(view, graph)
    {
        return vec![finding];
    }
    findings
}
