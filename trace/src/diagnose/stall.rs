//! Ranks that others wait for, and that wait for nobody: they stalled, skipped a call or ended
//! early; or the few that wait made a call too many.

use collcheck_sim::IndexMap;

use super::candidate::{Candidate, Doubt};
use super::divergence::shift;
use super::graph::{Graph, Meeting};
use super::report::{Kind, Reason};
use super::{View, absent, hidden, tell};
use crate::job::{Entry, Job, Op};
use crate::words::{agree, ranks, sorted};

/// Of the meetings that wait for a rank, the one that it should have come to first.
pub(super) fn first_owed(graph: &Graph<'_>, id: u32) -> usize {
    let (job, entries) = (graph.job, &graph.job.rank(id).entries);
    let same = |a: &Entry, b: &Entry| (a.group, a.call, a.site) == (b.group, b.call, b.site);
    let precedent =
        entries.split_last().and_then(|(last, earlier)| earlier.iter().rposition(|entry| same(entry, last)));
    let score = |&&k: &&usize| {
        let meeting = &graph.meetings[k];
        let is_sure = meeting.blockers.iter().any(|&blocker| blocker != (id, Reason::Unmatched));
        let is_habit = precedent.is_some_and(|at| entries[at + 1].group == meeting.entry(job).group);
        let is_direct = meeting.blockers.iter().all(|&(rank, _)| graph.waits_in[rank as usize].is_empty());
        let holds_others = meeting.waiters.iter().any(|&rank| !graph.blocks[rank as usize].is_empty());
        (
            is_sure,
            !meeting.waiters.is_empty(),
            is_direct,
            holds_others,
            is_habit,
            meeting.waiters.len(),
            std::cmp::Reverse(k),
        )
    };
    *graph.blocks[id as usize].iter().max_by_key(score).expect("a meeting waits for it")
}

/// Sorts ranks by the call that they owe, taking like calls of like groups for one.
pub(super) fn by_owed_call(graph: &Graph<'_>, roots: &[u32]) -> Vec<(Vec<u32>, Vec<usize>)> {
    let mut sets = IndexMap::<_, (Vec<u32>, Vec<usize>)>::default();
    for &id in roots {
        let meeting = first_owed(graph, id);
        let entry = graph.meetings[meeting].entry(graph.job);
        let group = graph.job.group(entry.group);
        let set = sets.entry((group.label(), graph.job.call(entry).op, entry.seq, entry.site)).or_default();
        set.0.push(id);
        set.1.push(meeting);
    }
    let with_all = |(ranks, firsts): (Vec<u32>, Vec<usize>)| {
        let all = ranks.iter().flat_map(|&id| graph.blocks[id as usize].iter().copied());
        let meetings = firsts.into_iter().chain(all).collect::<collcheck_sim::IndexSet<_>>();
        (ranks, meetings.into_iter().collect())
    };
    sets.into_values().map(with_all).collect()
}

/// Such as "all_reduce #3 on `tp`" or "the send for rank 2's recv from rank 3 on `pp`".
fn owed(job: &Job, issuer: u32, entry: &Entry) -> String {
    let on = tell::group(job, entry.group);
    match job.call(entry).op {
        Op::Send => format!("the recv for rank {issuer}'s send on {on}"),
        Op::Recv => format!("the send for rank {issuer}'s recv on {on}"),
        _ => tell::what(job, entry),
    }
}

fn issuers(graph: &Graph<'_>, meeting: usize) -> Vec<u32> {
    let (meeting, job) = (&graph.meetings[meeting], graph.job);
    let entry = meeting.entry(job);
    match job.call(entry).op.is_message() {
        true => vec![meeting.sample.0],
        false => {
            job.seats(entry.group).filter(|(_, _, seat)| seat.least >= entry.seq).map(|(id, ..)| id).collect()
        }
    }
}

/// One of very few ranks made a call that all the others, who have nothing left to do, did not.
fn extra_call(graph: &Graph<'_>, idle: &[u32], meetings: &[usize]) -> Option<Candidate> {
    let (job, meeting) = (graph.job, &graph.meetings[meetings[0]]);
    let (entry, callers) = (meeting.entry(job), issuers(graph, meetings[0]));
    let nobody_else_waits =
        meetings.iter().all(|&other| issuers(graph, other).iter().all(|id| callers.contains(id)));
    if job.call(entry).op.is_message()
        || job.call(entry).op == Op::Init
        || callers.len() >= idle.len()
        || meeting.blockers.len() != idle.len()
        || !nobody_else_waits
    {
        return None;
    }
    let shift = shift(job, entry.group, idle[0], callers[0]);
    let extra = shift.as_ref().map_or(entry, |shift| shift.theirs);
    let history = &job.rank(idle[0]).entries;
    let is_new =
        !history.is_empty() && !history.iter().any(|made| (made.call, made.site) == (extra.call, extra.site));
    let message =
        format!("only {} issued {}, and {} did not", ranks(&callers), tell::what(job, extra), ranks(idle));
    let help = "every member must make each collective; look for a call under a condition on the rank, or for uneven numbers of batches";
    let mut finding = Candidate::new(Kind::ExtraCall, &callers, message, help).at(
        job,
        entry,
        format!("{} {} here", ranks(&callers), agree(&callers, "waits", "wait")),
    );
    if let Some(shift) = &shift {
        finding = finding.diverging(job, shift, idle, &callers);
    }
    let is_clear = 2 * callers.len() < idle.len() || is_new || shift.is_some();
    Some(match is_clear && meeting.unknown.len() + callers.len() <= idle.len() {
        true => finding.note(format!(
            "{} {} the minority; the others would look the same had they all stalled together",
            ranks(&callers),
            agree(&callers, "is", "are")
        )),
        false => finding
            .suspecting(idle)
            .doubt(Doubt::Tie, format!("{} may as well have stalled together", ranks(idle))),
    })
}

/// The finding for ranks that never issued the first of `meetings`.
pub(super) fn stalled(graph: &Graph<'_>, idle: &[u32], meetings: &[usize]) -> Candidate {
    let (job, meeting) = (graph.job, &graph.meetings[meetings[0]]);
    let (entry, callers) = (meeting.entry(job), issuers(graph, meetings[0]));
    let is_collective = !job.call(entry).op.is_message();
    let (who, them) = (ranks(idle), agree(idle, "it", "they"));
    let waiting = format!("{} issued it here", ranks(&callers));
    if let Some(shift) = shift(job, entry.group, idle[0], callers[0]).filter(|_| is_collective) {
        let message = format!(
            "{who} skipped {}, so later calls paired up wrongly, and #{} has no partner",
            tell::what(job, shift.theirs),
            entry.seq
        );
        let help = "every member must make each collective; look for a condition on the rank or its data around that line";
        return Candidate::new(Kind::SkippedCall, idle, message, help)
            .diverging(job, &shift, idle, &callers)
            .at(job, entry, format!("{} {} here", ranks(&callers), agree(&callers, "waits", "wait")));
    }
    let message = format!("{who} never issued {}", owed(job, callers[0], entry));
    let help = format!(
        "see what {who} did next, in {} own output or with `py-spy dump`: {them} stalled outside communication, skipped the call, or ended early",
        agree(idle, "its", "their")
    );
    let rank = job.rank(idle[0]);
    let last = rank.entries.iter().rfind(|last| last.is_finished());
    let note = match last {
        Some(last) => format!(
            "rank {}'s last {}call is {}",
            idle[0],
            if job.shows.completion { "finished " } else { "" },
            tell::text(job, last)
        ),
        None if rank.whole && rank.entries.is_empty() => format!("rank {} has made no call at all", idle[0]),
        None => {
            format!("rank {} has no unfinished collective, and its dump leaves out finished calls", idle[0])
        }
    };
    let finding = Candidate::new(Kind::StalledRank, idle, message, help).at(job, entry, waiting).note(note);
    match last {
        Some(last) => finding.at(job, last, format!("the last call of rank {}", idle[0])),
        None => finding,
    }
}

/// Whether a rank owes only messages that were matched from the end, while the same matching leaves
/// something else unexplained: another idle rank, or messages that lack nothing.
fn is_misread(view: &View<'_>, graph: &Graph<'_>, id: u32, is_owing: bool) -> bool {
    let is_inexact = |&k: &usize| {
        let (rank, at) = graph.meetings[k].sample;
        view.links.counterpart(view.job, rank, at).is_some_and(|(link, _)| !link.is_exact)
    };
    let size = view.job.ranks.len() as u32;
    let has_other_idle = || (0..size).any(|other| other != id && graph.is_idle(other));
    let is_loose =
        |meeting: &&Meeting| meeting.is_end() && meeting.unknown.is_empty() && !meeting.waiters.is_empty();
    graph.blocks[id as usize].iter().all(is_inexact)
        && (has_other_idle() || (!is_owing && graph.meetings.iter().filter(is_loose).count() > 1))
}

/// `odd` are the ranks whose calls disagree with their peers', which explains why they are idle.
pub(super) fn find(view: &View<'_>, graph: &Graph<'_>, odd: &[u32]) -> Vec<Candidate> {
    let job = graph.job;
    let is_root = |&id: &u32| graph.is_idle(id) && !graph.blocks[id as usize].is_empty();
    let is_owing = |id: u32| {
        graph.blocks[id as usize]
            .iter()
            .any(|&k| graph.meetings[k].blockers.contains(&(id, Reason::NotIssued)))
    };
    let mut by_doubts = IndexMap::<Vec<(Doubt, String)>, Vec<u32>>::default();
    for id in (0..job.ranks.len() as u32).filter(is_root).filter(|id| odd.binary_search(id).is_err()) {
        let mut doubts = Vec::new();
        let causes = absent::may_have_failed(view, id);
        if !causes.is_empty() {
            let (who, medium) = (ranks(&causes), job.medium());
            let why = format!("its last call may have failed for want of {who}, which left no {medium}");
            doubts.push((Doubt::HeldUp, why));
        }
        if !is_owing(id) {
            let doubt = if view.absent.is_empty() { Doubt::HeldUpIfOthers } else { Doubt::HeldUp };
            doubts.push((doubt, "a batch does not show which of its messages are through".to_owned()));
        }
        if is_misread(view, graph, id, is_owing(id)) {
            let why = "the dumps are too short to show which messages match, and other ranks' do not add up";
            doubts.push((Doubt::Miscounted, why.to_owned()));
        }
        doubts.extend(hidden::waits(view, graph, id, first_owed(graph, id)));
        by_doubts.entry(doubts).or_default().push(id);
    }
    let mut found = Vec::new();
    for (doubts, roots) in by_doubts {
        for (idle, meetings) in by_owed_call(graph, &roots) {
            let is_idle_for_sure = doubts.iter().all(|(doubt, _)| *doubt == Doubt::HeldUpIfOthers);
            let extra = extra_call(graph, &idle, &meetings).filter(|_| is_idle_for_sure);
            let causes = sorted(idle.iter().flat_map(|&id| absent::may_have_failed(view, id)));
            let mut candidate = extra.unwrap_or_else(|| stalled(graph, &idle, &meetings)).suspecting(&causes);
            // A skipped call shows in the call sites, wherever its rank may wait now.
            let is_skip = candidate.kind == Kind::SkippedCall && idle.len() == 1;
            let applies = |(doubt, _): &&(Doubt, String)| !is_skip || *doubt != Doubt::HeldUpIfOthers;
            candidate.doubts.extend(doubts.iter().filter(applies).cloned());
            let entry = graph.meetings[meetings[0]].entry(job);
            if candidate.kind == Kind::StalledRank && hidden::is_common_stop(view, graph, entry) {
                let callers = issuers(graph, meetings[0]);
                let why = format!(
                    "a like group is idle before this call too, so {} may have gone past a wait that is not recorded, such as a barrier on another backend",
                    ranks(&callers)
                );
                candidate = candidate.suspecting(&callers).doubt(Doubt::HiddenWait, why);
            }
            found.push(graph.with_victims(candidate.on(job, entry.group), &meetings));
        }
    }
    found
}
