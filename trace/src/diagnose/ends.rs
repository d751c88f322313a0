//! Whether a log ends where its process stopped. A file that was cut at the end of a line is, byte for
//! byte, the log of a rank that stalled there, so only the other ranks can show which it is.
//!
//! Suppose that the rank did go on, and played its part in every call. The ranks that waited for it
//! alone are then free, and one of them must have stalled instead. That is ruled out if another free rank
//! would have gone on, and its log does not. Where every such rival is ruled out, the log is whole.
//!
//! All this takes it that the job hung for want of a call. It may instead have finished, or have stopped on
//! a GPU or a link. Any sign that it went on is a doubt, and without one the premise is stated.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::candidate::{Candidate, Doubt};
use super::divergence::is_out_of_turn;
use super::printed;
use super::report::{Kind, Severity};
use crate::job::{Entry, Job, Rank, State};
use crate::log::{Favours, Settled, settle};
use crate::words::{agree, ranks, sorted};

/// Of a rank's unfinished calls, this many are compared with its earlier steps.
const MOST_COMPARED: usize = 64;
/// A host blocks once CUDA's queue of launches is full. Its size is not documented, and we assume it is below this.
const MOST_QUEUED: usize = 4096;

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
    fn all(job: &Job, accused: u32, settled: &Settled) -> Vec<Self> {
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
fn rivals(job: &Job, id: u32) -> Option<Vec<u32>> {
    let strays = job.all_ranks().filter(|(_, rank)| strays_from(rank, id)).map(|(other, _)| other);
    let mut rivals: Vec<_> = strays.chain(out_of_step(job)).filter(|&other| other != id).collect();
    let settled = settle(job, Favours::Granted, Some(id));
    let free = Free::all(job, id, &settled);
    // A peer that is held in a message all the same may hold the accused up in turn, and so those behind it.
    let is_held_peer = |(rank, states): (&Rank, &Vec<State>)| {
        let held = states.iter().position(|&state| state != State::Finished).map(|at| &rank.entries[at]);
        held.is_some_and(|entry| job.call(entry).op.is_message())
            && rank.entries.iter().any(|it| it.peer == id)
    };
    let has_held_peer = job.ranks.iter().zip(&settled.states).any(is_held_peer);
    let is_possible = |rival: &&Free| has_held_peer || !free.iter().any(|other| other.rules_out(rival));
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

/// Whether a call that few have made need not be an extra one. Of the ranks that lack it, one may have a log that
/// was cut, while another has stalled, or while the rest are stuck in a call on some other group.
fn may_all_be_late(job: &Job, caller: u32, idle: &[u32]) -> bool {
    let is_elsewhere = |&id: &u32| {
        job.rank(id).entries.last().is_some_and(|last| job.rank(caller).seat(last.group).is_none())
    };
    idle.len() <= 2 || idle.iter().any(is_elsewhere)
}

/// What suggests that the job went on, and that the logs of the ranks `cut` lack their last lines.
fn sign_of_a_cut(job: &Job, cut: &[u32]) -> Option<String> {
    let of_rank = |(id, rank): (u32, &Rank)| {
        let queued = || rank.entries.iter().filter(|entry| !entry.is_finished() && !entry.joined).count();
        if cut.binary_search(&id).is_ok() {
            rank.fills_blocks
                .then(|| format!("the log of rank {id} ends exactly where a block of a disk does"))
        } else if rank.is_closing {
            Some(format!("rank {id} went on to close a communicator"))
        } else {
            (queued() > MOST_QUEUED).then(|| format!("rank {id} went on for more calls than a GPU can queue"))
        }
    };
    job.all_ranks().find_map(of_rank).or_else(|| printed::sign_of_progress(&job.output, cut))
}

/// Adds the doubts that the logs of idle ranks may have been cut. Gives the premise of a candidate that has none.
pub(super) fn doubt(job: &Job, candidates: &mut [Candidate]) -> Option<String> {
    let is_stall = |it: &Candidate| matches!(it.kind, Kind::StalledRank | Kind::SkippedCall);
    // The ranks that a candidate says never came, if the log of one has an open end.
    let idle = |it: &Candidate| {
        let idle = match it.chain.last() {
            Some(wait) if it.kind == Kind::ExtraCall => &wait.waits_for,
            _ if is_stall(it) => &it.accused,
            _ => return None,
        };
        idle.iter().any(|&id| job.rank(id).hides.end).then(|| idle.clone())
    };
    let is_open = |it: &Candidate| it.doubts.iter().all(|own| own.0.may_be_answered());
    // Any other fault explains why the job stopped, and then the others' ends show nothing. So does a second
    // idle rank, since the two may be stuck in their last call.
    let is_only_cause = candidates.iter().all(|it| it.severity != Severity::Error || is_stall(it))
        && candidates.iter().filter(|it| is_open(it) && idle(it).is_some()).count() == 1;
    let has_hung = printed::has_victims(&job.output);
    let cut = sorted(candidates.iter().filter_map(idle).flatten());
    let sign = if has_hung || cut.is_empty() { None } else { sign_of_a_cut(job, &cut) };
    let mut premise = None;
    for candidate in candidates {
        let Some(idle) = idle(candidate) else { continue };
        if is_open(candidate) {
            let rivals = match idle[..] {
                _ if candidate.kind == Kind::ExtraCall => {
                    Some(idle.clone()).filter(|_| may_all_be_late(job, candidate.accused[0], &idle))
                }
                [id] if is_only_cause => rivals(job, id),
                _ => Some(Vec::new()),
            };
            rivals.inspect(|rivals| add_doubt(candidate, &idle, rivals));
        }
        let (logs, have, their) =
            (agree(&idle, "log", "logs"), agree(&idle, "has", "have"), agree(&idle, "its", "their"));
        let logs = format!("the {logs} of {}", ranks(&idle));
        if let Some(sign) = &sign {
            candidate
                .doubts
                .push((Doubt::NotStuck, format!("{sign}, so {logs} may have lost {their} last lines")));
        } else if !has_hung && candidate.doubts.is_empty() {
            let text = format!(
                "the job hung, and not on a GPU or a link; if it finished, {logs} {have} lost {their} last lines"
            );
            candidate.notes.push(format!("this takes it that {text}"));
            premise = Some(text);
        }
    }
    premise
}
