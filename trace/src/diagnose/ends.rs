//! Whether a log ends where its process stopped. A file that was cut at the end of a line is, byte for
//! byte, the log of a rank that stalled there, so only the other ranks can show which it is.
//!
//! Suppose that the rank did go on, and played its part in every call. The ranks that waited for it
//! alone are then free, and one of them must have stalled instead. That is ruled out if another free rank
//! would have gone on, and its log does not. Where every such rival is ruled out, the log is whole.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::candidate::{Candidate, Doubt};
use super::divergence::is_out_of_turn;
use super::report::{Kind, Severity};
use crate::job::{Entry, Job, Rank, State};
use crate::log::{Favours, settle};
use crate::words::{agree, ranks, sorted};

/// Each costs a pass over all calls. More stalled ranks than this are only suspected.
const MOST_EXAMINED: usize = 16;
/// Of a rank's unfinished calls, this many are compared with its earlier steps.
const MOST_COMPARED: usize = 64;

fn first_unfinished(rank: &Rank) -> Option<usize> {
    rank.entries.iter().position(|entry| !entry.is_finished())
}

/// A rank that has nothing left to wait for, if the accused plays its part.
struct Free {
    id: u32,
    collectives: usize,
    /// As the logs stand it waits for the accused, directly or not, and cannot be waiting for another.
    is_held: bool,
    /// Its last call is a message.
    ends_in_message: bool,
    /// It passes messages with the accused.
    is_linked: bool,
    /// One of those is unfinished.
    awaits_message: bool,
}

impl Free {
    fn all(job: &Job, accused: u32) -> Vec<Self> {
        let settled = settle(job, Favours::Granted, Some(accused));
        let is_free = |&(id, _): &(u32, &Rank)| {
            id != accused && settled.states[id as usize].iter().all(|&it| it == State::Finished)
        };
        let is_message = |entry: &Entry| job.call(entry).op.is_message();
        let describe = |(id, rank): (u32, &Rank)| Self {
            id,
            collectives: rank.entries.iter().filter(|entry| !is_message(entry)).count(),
            is_held: (first_unfinished(rank).is_some() || rank.hides.wait.is_some())
                && !settled.may_wait[id as usize],
            ends_in_message: rank.entries.last().is_some_and(is_message),
            is_linked: rank.entries.iter().any(|entry| entry.peer == accused),
            awaits_message: rank.entries.iter().any(|entry| entry.peer == accused && !entry.is_finished()),
        };
        job.all_ranks().filter(is_free).map(describe).collect()
    }

    /// Whether this rank would have gone on, had `rival` stalled and the accused not. It would not if the
    /// accused, on its way to this rank's last call, can have come to one that needs the rival.
    fn rules_out(&self, rival: &Self) -> bool {
        let lead = self.collectives.saturating_sub(rival.collectives);
        let has_collective_between = lead > usize::from(!self.ends_in_message);
        let has_message_between = rival.is_linked && (lead > 0 || self.awaits_message);
        self.is_held && self.id != rival.id && !has_collective_between && !has_message_between
    }
}

/// For each collective of a rank: a hash of its collectives before that one, and of those up to it.
fn histories(job: &Job, rank: &Rank) -> impl Iterator<Item = (u64, u64)> {
    // Ranks of a mesh use different groups, but use them in the same order.
    let (mut groups, mut history) = (collcheck_sim::IndexSet::default(), 0);
    rank.entries.iter().filter(|entry| !job.call(entry).op.is_message()).map(move |entry| {
        let before = history;
        history = FxBuildHasher.hash_one((before, entry.call, groups.insert_full(entry.group).0, 1));
        (before, history)
    })
}

/// The ranks that alone make some collective, where others with the same past make another.
fn out_of_step(job: &Job) -> Vec<u32> {
    // For each history, how many ranks have it, and how many make a call after it.
    let (mut makers, mut followers) = (FxHashMap::<u64, u32>::default(), FxHashMap::<u64, u32>::default());
    for (before, after) in job.ranks.iter().flat_map(|rank| histories(job, rank)) {
        *followers.entry(before).or_default() += 1;
        *makers.entry(after).or_default() += 1;
    }
    let is_alone = |(before, after)| followers[&before] > 1 && makers[&after] == 1;
    job.all_ranks().filter(|(_, rank)| histories(job, rank).any(is_alone)).map(|(id, _)| id).collect()
}

/// Whether a rank that passes messages with `peer` has left the order of its earlier steps.
fn strays_from(rank: &Rank, peer: u32) -> bool {
    let Some(first) = first_unfinished(rank) else { return false };
    let is_with_peer = |entry: &Entry| entry.peer == peer;
    rank.entries.iter().any(is_with_peer)
        && (first..rank.entries.len()).take(MOST_COMPARED).any(|at| is_out_of_turn(rank, at))
}

/// The ranks that may be the root if the log of `id` was cut. `None` if the others show that it is whole.
fn rivals(job: &Job, id: u32, out_of_step: &[u32]) -> Option<Vec<u32>> {
    let strays = job.all_ranks().filter(|(_, rank)| strays_from(rank, id)).map(|(other, _)| other);
    let mut rivals: Vec<_> = strays.chain(out_of_step.iter().copied()).filter(|&other| other != id).collect();
    let free = Free::all(job, id);
    let is_possible = |rival: &&Free| !free.iter().any(|other| other.rules_out(rival));
    rivals.extend(free.iter().filter(is_possible).map(|rival| rival.id));
    Some(rivals).filter(|rivals| !rivals.is_empty() || free.is_empty())
}

fn add_doubt(candidate: &mut Candidate, cut: &[u32], rivals: &[u32]) {
    let (logs, are) = (agree(cut, "log", "logs"), agree(cut, "is", "are"));
    let why = format!(
        "that is the root if the {logs} of {} {are} whole, but a copy that lacks its last lines would look the same",
        ranks(cut)
    );
    candidate.suspects = sorted(candidate.suspects.iter().chain(rivals).copied());
    candidate.doubts.push((Doubt::Cut, why));
}

/// Adds the doubt that the logs of idle ranks may have been cut.
pub(super) fn doubt(job: &Job, candidates: &mut [Candidate]) {
    let is_stall = |it: &Candidate| matches!(it.kind, Kind::StalledRank | Kind::SkippedCall);
    let may_be_cut = |who: &[u32]| who.iter().any(|&id| job.rank(id).hides.end);
    // Any other fault explains why the job stopped, and then the others' ends show nothing.
    let has_other_fault = candidates.iter().any(|it| it.severity == Severity::Error && !is_stall(it));
    let can_examine = !has_other_fault && candidates.len() <= MOST_EXAMINED;
    let mut odd = None;
    for candidate in candidates.iter_mut().filter(|it| it.doubts.iter().all(|own| own.0.may_be_answered())) {
        let accused = candidate.accused.clone();
        if candidate.kind == Kind::ExtraCall {
            // Of two idle ranks, one may have stalled and the other's log been cut.
            let idle = candidate.chain.last().map(|wait| wait.waits_for.clone()).unwrap_or_default();
            if idle.len() <= 2 && may_be_cut(&idle) {
                add_doubt(candidate, &idle, &idle);
            }
        } else if is_stall(candidate) && may_be_cut(&accused) {
            let rivals = match accused[..] {
                [id] if can_examine => rivals(job, id, odd.get_or_insert_with(|| out_of_step(job))),
                _ => Some(Vec::new()),
            };
            if let Some(rivals) = rivals {
                add_doubt(candidate, &accused, &rivals);
            }
        }
    }
}
