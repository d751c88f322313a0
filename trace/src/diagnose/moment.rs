//! Whether the dumps show one moment of a job at rest. Each rank writes its own, so they may be
//! from a job that was still running, and a file may be left over from another run.

use super::candidate::{Candidate, Doubt};
use super::report::Kind;
use crate::job::{Absence, Entry, Job, Op, Rank, Seat};
use crate::words::{agree, ranks, sorted};

/// Clocks of hosts that run together differ by less than this.
const SKEW_NS: u64 = 60_000_000_000;
/// A root can finish broadcasts that others have not issued, but only as many as NCCL's buffers
/// hold, which is 8 steps on each link. This allows for a path of 8 links.
const MOST_AHEAD: u64 = 64;

/// Whether a rank has finished a collective that it could not have finished had another member
/// issued only `issued` of them.
fn is_beyond(job: &Job, rank: &Rank, seat: &Seat, issued: u64) -> bool {
    let start = seat.collectives.partition_point(|&at| rank.entries[at as usize].seq <= issued);
    let later = || seat.collectives[start..].iter().map(|&at| &rank.entries[at as usize]);
    let is_proof = |entry: &&Entry| {
        entry.is_finished() && job.call(entry).needs_all() && job.call(entry).op != Op::AllToAll
    };
    if !rank.hides.failures {
        return later().any(|entry| is_proof(&entry)) || seat.finished > issued.saturating_add(MOST_AHEAD);
    }
    // A call that failed looks finished, and so does every later one.
    let may_have_failed = later().enumerate().any(|(k, entry)| k > 0 && entry.after_timeout)
        || later().all(|entry| job.site(entry).is_some_and(|site| site.in_backward));
    later().filter(is_proof).count() > 1 && !may_have_failed
}

/// Pairs of a rank and one that has gone further than the first one's dump allows.
fn outrun(job: &Job) -> Vec<(u32, u32)> {
    let mut pairs = Vec::new();
    for group in (0..job.groups.len() as u32).filter(|&group| !job.group(group).unaligned) {
        let Some((ahead, rank, seat)) = job.seats(group).max_by_key(|(_, _, seat)| seat.finished) else {
            continue;
        };
        let is_awaited = |seq| {
            job.seats(group)
                .any(|(_, other, _)| other.entry(group, seq).is_some_and(|entry| !entry.is_finished()))
        };
        for (behind, _, other) in job.seats(group).filter(|(_, _, other)| other.most < seat.finished) {
            if is_beyond(job, rank, seat, other.most) && !(rank.hides.failures && is_awaited(other.most + 1))
            {
                pairs.push((behind, ahead));
            }
        }
    }
    pairs
}

/// Sets aside dumps of another time. Gives the evidence that the job was running, if there is
/// any, with the ranks that are behind.
pub(super) fn examine(job: &mut Job) -> Option<(String, Vec<u32>)> {
    let mut pairs = outrun(job);
    let is_older = |a: u32, b: u32| {
        job.rank(a).last_ns > 0 && job.rank(a).last_ns.saturating_add(SKEW_NS) < job.rank(b).last_ns
    };
    let older =
        pairs.iter().filter_map(|&(a, b)| if is_older(a, b) { Some(a) } else { is_older(b, a).then_some(b) });
    let stale = sorted(older);
    if !stale.is_empty() && 2 * stale.len() < job.ranks.len() {
        for &rank in &stale {
            job.ranks[rank as usize].forget(Absence::Stale);
        }
        job.warnings.push(format!(
            "the {} of {} {} from an earlier moment or run than the others, and went unused",
            agree(&stale, "dump", "dumps"),
            ranks(&stale),
            agree(&stale, "is", "are")
        ));
        pairs = outrun(job);
    }
    if let Some(&(_, ahead)) = pairs.first() {
        let behind = sorted(pairs.iter().map(|&(behind, _)| behind));
        let or_failed = if job.rank(ahead).hides.failures { ", unless those calls failed" } else { "" };
        let evidence = format!(
            "rank {ahead} has finished collectives that {} had not issued{or_failed}",
            ranks(&behind)
        );
        return Some((evidence, behind));
    }
    let recently_active = job.ranks.iter().filter(|rank| rank.recently_active).count();
    let evidence = "most ranks have finished a call so lately that PyTorch's watchdog has not yet seen it";
    (2 * recently_active > job.ranks.len()).then(|| (evidence.to_owned(), Vec::new()))
}

/// A rank is only late if it, or a rank that waits for it, was not at rest.
pub(super) fn lateness(job: &Job, finding: Candidate) -> Candidate {
    let is_delay = matches!(finding.kind, Kind::StalledRank | Kind::ExtraCall | Kind::DeadRank);
    let is_active = |&id: &u32| is_delay && job.rank(id).recently_active;
    let active = finding.involved().chain(finding.victims.iter().copied()).find(is_active);
    match active {
        Some(id) => finding.doubt(
            Doubt::NotStuck,
            format!("rank {id} finished a call just before its dump, so the job may have been running"),
        ),
        None => finding,
    }
}
