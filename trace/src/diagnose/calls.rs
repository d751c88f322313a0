//! The candidates that ranks' calls give, from dumps or from NCCL's log.

use super::candidate::{Candidate, Doubt};
use super::graph::Graph;
use super::mismatch::{self, Where};
use super::report::{Kind, Severity, Standing, Wait};
use super::series::{Links, Series, Siblings};
use super::{
    View, absent, cycle, divergence, ends, hidden, members, moment, order, size, stall, standings, stopped,
    unexplained,
};
use crate::job::{Entry, Job, Rank, State};
use crate::log::{Favours, settle};
use crate::words::sorted;

#[derive(Default)]
pub(super) struct Examined {
    pub candidates: Vec<Candidate>,
    pub waits: Vec<Wait>,
    pub standings: Vec<Standing>,
}

/// The roots of all waits, as far as they show.
fn roots(view: &View<'_>, graph: &Graph<'_>, mut found: Vec<Candidate>) -> Vec<Candidate> {
    let odd = sorted(found.iter().filter(|it| !it.has(Doubt::Tie)).flat_map(|it| &it.accused).copied());
    found.extend(stopped::find(view, graph));
    found.extend(absent::find(view, graph));
    found.extend(stall::find(view, graph, &odd));
    found.extend(cycle::find(view, graph, &found));
    found.extend(unexplained::find(graph, !found.is_empty()));
    found
}

/// `moving` is the evidence that the job was running, with the ranks that are behind.
fn examine_states(job: &mut Job, moving: Option<(String, Vec<u32>)>) -> Examined {
    let series = Series::of_all(job);
    if moving.is_none() {
        size::infer(job, &series);
        members::complete(job, &series);
        // The highest rank may be one that has only just been found to be missing.
        size::infer(job, &series);
    }
    let (job, series) = (&*job, &series[..]);
    let (siblings, poisoned) = (Siblings::new(job, series), vec![None; job.groups.len()]);
    let is_timed = job.shows.completion
        && job.ranks.iter().flat_map(|rank| &rank.entries).any(|entry| entry.state == State::Started);
    let mut view =
        View { job, series, is_timed, links: Links::new(job), siblings, absent: job.absent(), poisoned };
    let mismatches = mismatch::find(&view);
    for (k, mismatch) in mismatches.iter().enumerate().rev() {
        if let Where::From(seq) = mismatch.place {
            view.poisoned[mismatch.group as usize] = Some((seq, k));
        }
    }
    let graph = Graph::new(&view, &mismatches);
    let mut spoilt = vec![Vec::new(); mismatches.len()];
    for (k, meeting) in graph.meetings.iter().enumerate().filter(|(_, meeting)| !meeting.waiters.is_empty()) {
        meeting.mismatch.inspect(|&mismatch| spoilt[mismatch].push(k));
    }
    let with_victims = |(mismatch, meetings): (mismatch::Mismatch, Vec<usize>)| {
        graph.with_victims(mismatch.finding, &meetings)
    };
    let mut candidates: Vec<_> = mismatches.into_iter().zip(spoilt).map(with_victims).collect();
    match moving {
        None => candidates = roots(&view, &graph, candidates),
        Some((evidence, behind)) => {
            let message = "the dumps seem to be of a job that was still running".to_owned();
            let running = Candidate::new(Kind::Unexplained, &[], message, "dump again once the job has hung");
            candidates.push(running.suspecting(&behind).note(evidence));
        }
    }
    if candidates.iter().all(|it| it.severity != Severity::Error || it.has(Doubt::NotStuck)) {
        candidates.extend(order::inversion(&view));
        candidates.extend(divergence::swapped_sites(job, series));
    }
    let held = (0..graph.meetings.len()).filter(|&k| !graph.meetings[k].waiters.is_empty());
    Examined {
        candidates: candidates.into_iter().map(|it| hidden::lines(job, moment::lateness(job, it))).collect(),
        waits: held.map(|k| graph.wait(k, |_| true)).collect(),
        standings: standings::of_all(&graph),
    }
}

/// Whether a host has come round to its first unfinished call again. An error at the end of its log
/// then need not be of that call.
fn has_gone_on(rank: &Rank) -> bool {
    let mut rest = rank.entries.iter().skip_while(|entry| entry.is_finished());
    let key = |entry: &Entry| (entry.group, entry.call, entry.peer);
    rest.next().is_some_and(|first| rest.any(|later| key(later) == key(first)))
}

/// Works out what the calls can do, first with every favour of NCCL's and then with none.
fn examine_issues(job: &mut Job, has_errors: bool) -> Examined {
    const HELD: &str = "its last calls finish only if the calls of others ran side by side, or were buffered";
    let mut settled = settle(job, Favours::Granted, None);
    let mut needs_favours = false;
    if !settled.is_stuck() {
        settled = settle(job, Favours::Withheld, None);
        needs_favours = settled.is_stuck();
    }
    for ((rank, states), may_wait) in job.ranks.iter_mut().zip(settled.states).zip(settled.may_wait) {
        rank.entries.iter_mut().zip(states).for_each(|(entry, state)| entry.state = state);
        rank.hides.wait = rank.hides.wait.or(Some(HELD).filter(|_| may_wait));
        rank.index(&job.calls);
    }
    let mut examined = examine_states(job, None);
    if needs_favours && (!has_errors || job.ranks.iter().any(has_gone_on)) {
        let why = "these calls finish if NCCL buffers sends and runs kernels side by side, and a log does not show whether they did";
        let is_wait = |it: &&mut Candidate| it.severity == Severity::Error && it.kind != Kind::Mismatch;
        for candidate in examined.candidates.iter_mut().filter(is_wait) {
            candidate.doubts.push((Doubt::Miscounted, why.to_owned()));
        }
    }
    let premise = ends::doubt(job, &mut examined.candidates);
    job.assumed.extend(premise);
    examined
}

/// `has_errors` if the job's output reports any.
pub(super) fn examine(job: &mut Job, has_errors: bool) -> Examined {
    if job.groups.is_empty() && !job.shows.calls {
        return Examined::default();
    }
    if !job.shows.completion {
        return examine_issues(job, has_errors);
    }
    let moving = moment::examine(job);
    examine_states(job, moving)
}
