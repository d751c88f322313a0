//! Ranks without a file. One that died leaves none, but so does a victim that was killed before it
//! could write, so one is accused only where nothing else can explain a wait.

use rustc_hash::FxHashMap;

use super::candidate::{Candidate, Doubt};
use super::graph::{Graph, Meeting};
use super::report::Kind;
use super::{View, size, tell};
use crate::job::{Entry, Job, Rank, State};
use crate::words::{agree, ranks, sorted};

/// The absent ranks for want of which an idle rank's last call may have failed. On Gloo it would
/// look finished all the same, unless some member has gone on.
pub(super) fn may_have_failed(view: &View<'_>, id: u32) -> Vec<u32> {
    let (job, rank) = (view.job, view.job.rank(id));
    let Some(last) = rank.entries.last().filter(|_| rank.hides.failures && !view.absent.is_empty()) else {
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

/// The call at which a rank has stopped: the first that it is held in, or a last one that may have failed.
fn stopped_at<'a>(view: &View<'a>, graph: &Graph<'_>, id: u32) -> Option<&'a Entry> {
    let entries = &view.job.rank(id).entries;
    match graph.fronts[id as usize].entries.first() {
        Some(&at) => Some(&entries[at]),
        // It may as well be waiting in a message.
        None if view.job.groups.iter().any(|group| group.has_messages) => None,
        None => entries.last().filter(|_| !may_have_failed(view, id).is_empty()),
    }
}

/// Whether the ranks that are present have all kept to one program, so that none of them can be what an
/// absent rank waits for. For each, a second rank must have come to the same call after as many others.
fn are_in_step(view: &View<'_>, graph: &Graph<'_>) -> bool {
    let job = view.job;
    let present = || job.all_ranks().filter(|(_, rank)| rank.is_present());
    let key = |entry: &Entry| (entry.call, entry.site, entry.seq, entry.record, entry.unrecorded);
    // The groups on which ranks have made each of those calls, and how many have.
    let mut makers = FxHashMap::<_, FxHashMap<u32, u32>>::default();
    let stops = present().map(|(id, rank)| stopped_at(view, graph, id).filter(|_| !rank.busy_unseen));
    let Some(stops) = stops.collect::<Option<Vec<_>>>() else { return false };
    makers.extend(stops.iter().map(|entry| (key(entry), FxHashMap::default())));
    for entry in present().flat_map(|(_, rank)| &rank.entries) {
        if let Some(groups) = makers.get_mut(&key(entry)) {
            *groups.entry(entry.group).or_default() += 1;
        }
    }
    stops.iter().all(|entry| {
        let groups = &makers[&key(entry)];
        groups[&entry.group] > 1
            || view.siblings.of(entry.group).iter().any(|other| groups.contains_key(other))
    })
}

/// Whether a rank whose last call may have failed can as well have stalled after it. The absent rank would
/// then have come to the next call, so one more rank that has stopped there for want of it rules that out.
fn may_have_stalled(view: &View<'_>, graph: &Graph<'_>) -> bool {
    let stops = (0..view.job.ranks.len() as u32).filter_map(|id| Some((id, stopped_at(view, graph, id)?)));
    let lacks_absent = |id: u32| {
        let mut unknown = graph.waits_in[id as usize].iter().flat_map(|&k| &graph.meetings[k].unknown);
        graph.is_idle(id) || unknown.any(|&other| !view.job.rank(other).is_present())
    };
    stops.clone().filter(|&(id, _)| graph.is_idle(id)).any(|(id, last)| {
        let is_next = |entry: &Entry| entry.record.wrapping_sub(last.record) as i8 <= 1;
        !stops.clone().any(|(other, entry)| other != id && is_next(entry) && lacks_absent(other))
    })
}

/// Whether ranks above the known ones may be what an absent rank waits for. They would be members of the
/// first call at which any rank has stopped.
fn may_wait_for_higher(view: &View<'_>, graph: &Graph<'_>) -> bool {
    let stops = (0..view.job.ranks.len() as u32).filter_map(|id| stopped_at(view, graph, id));
    let Some(any) = stops.clone().next() else { return true };
    let distance = |entry: &Entry| entry.record.wrapping_sub(any.record) as i8;
    let first = stops.clone().map(distance).min();
    stops
        .filter(|entry| Some(distance(entry)) == first)
        .any(|entry| size::may_have_higher(view.job, &view.siblings, entry.group))
}

/// Why the ranks without a file may be victims whose files were lost.
fn doubts(view: &View<'_>, graph: &Graph<'_>) -> Vec<(Doubt, String)> {
    let (job, medium) = (view.job, view.job.medium());
    let is_root = |id: u32| {
        let is_owing = graph.is_idle(id) && !graph.blocks[id as usize].is_empty();
        graph.fronts[id as usize].stop.is_some() || (is_owing && may_have_failed(view, id).is_empty())
    };
    let has_other_root =
        (0..job.ranks.len() as u32).any(is_root) || view.poisoned.iter().any(Option::is_some);
    // Only timing shows that a GPU has come to its call. On Gloo there is no GPU.
    let may_hang = |rank: &Rank| {
        let mut unfinished = rank.entries.iter().filter(|entry| !entry.is_finished()).peekable();
        !rank.hides.failures
            && unfinished.peek().is_some()
            && unfinished.all(|entry| entry.state != State::Started)
    };
    let hung = if job.shows.completion && !view.is_timed {
        "a GPU that hangs on another rank, and a lost dump, would look the same; the rank's own output, or TORCH_NCCL_ENABLE_TIMING=1, tells them apart".to_owned()
    } else {
        format!("a GPU that hangs on another rank, and a lost {medium}, would look the same")
    };
    let doubts = [
        (has_other_root, Doubt::HeldUp, "it may be waiting for another rank that is at fault".to_owned()),
        (
            view.absent.len() > 1,
            Doubt::Tie,
            "one such rank is enough to hold the job up, and the others may have been killed while they waited".to_owned(),
        ),
        (!job.shows.completion || job.ranks.iter().any(may_hang), Doubt::LookAlike, hung),
        (
            !job.size_known && may_wait_for_higher(view, graph),
            Doubt::LookAlike,
            format!("higher ranks may have left no {medium} either; `--ranks` gives the job's size"),
        ),
        (
            !are_in_step(view, graph) || may_have_stalled(view, graph),
            Doubt::LookAlike,
            format!("it may itself be waiting for a rank that is out of step, in a call that no {medium} shows"),
        ),
    ];
    doubts.into_iter().filter(|(holds, ..)| *holds).map(|(_, doubt, why)| (doubt, why)).collect()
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
fn by_failures(view: &View<'_>, graph: &Graph<'_>) -> Option<Candidate> {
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
    let finding = Candidate::new(Kind::DeadRank, &[absent], message, help(&[absent])).at(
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
    finding.doubts = doubts(view, graph);
    finding.victims = sorted(finding.victims.into_iter().chain(ended));
    Some(finding)
}

pub(super) fn find(view: &View<'_>, graph: &Graph<'_>) -> Vec<Candidate> {
    let job = view.job;
    let lacks_absent = |meeting: &Meeting| {
        meeting.is_end()
            && !meeting.waiters.is_empty()
            && meeting.unknown.iter().any(|&id| !job.rank(id).is_present())
    };
    let mut meetings: Vec<_> =
        (0..graph.meetings.len()).filter(|&k| lacks_absent(&graph.meetings[k])).collect();
    let holds_others =
        |k: usize| graph.meetings[k].waiters.iter().any(|&id| !graph.blocks[id as usize].is_empty());
    meetings.sort_by_key(|&k| (graph.meetings[k].unknown.len(), !holds_others(k)));
    let Some(first) = meetings.first().map(|&k| &graph.meetings[k]) else {
        return Vec::from_iter(by_failures(view, graph));
    };
    let lacking = meetings.iter().flat_map(|&k| &graph.meetings[k].unknown).copied();
    let who = sorted(lacking.filter(|&id| !job.rank(id).is_present()));
    let (entry, lacks) = (first.entry(job), sorted(first.unknown.iter().copied()));
    let whom = if lacks == who { agree(&who, "it", "them").to_owned() } else { ranks(&lacks) };
    let message = format!("{}, and {} lacks nobody but {whom}", left_none(job, &who), tell::what(job, entry));
    let mut candidate = Candidate::new(Kind::DeadRank, &who, message, help(&who)).at(
        job,
        entry,
        format!("{} issued it here", ranks(&first.waiters)),
    );
    candidate.doubts = doubts(view, graph);
    vec![graph.with_victims(candidate.on(job, entry.group), &meetings)]
}
