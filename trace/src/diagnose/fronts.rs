//! The calls that each rank is held in. A host runs ahead of its GPU, so most unfinished entries
//! are only queued, and say nothing of what the rank waits for.

use super::View;
use crate::job::{Entry, Job, Op, Rank, State};

/// Where one rank stands.
#[derive(Default)]
pub(super) struct Front {
    /// The positions of its entries that may be running, oldest first.
    pub entries: Vec<usize>,
    /// It has reached every entry before this position.
    pub reach: usize,
    /// Later calls have finished past all of `entries`, so it need not be waiting for any.
    pub is_overtaken: bool,
    /// Its GPU has stopped. It then waits for nobody.
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy)]
pub(super) struct Stop {
    /// The first entry that shows it.
    pub at: usize,
    /// A rank that has finished that call, or else started it.
    pub witness: u32,
    /// How many of its unfinished calls others have finished. With 0, it has only failed to start one.
    pub lag: usize,
}

/// Calls that others could finish only with this rank, and that it still shows as unfinished.
fn lagging(view: &View<'_>, id: u32, leaders: &[Option<(u32, u64, u64)>]) -> Option<Stop> {
    let (job, rank) = (view.job, view.job.rank(id));
    let unfinished = rank.entries.iter().enumerate().filter(|(_, entry)| !entry.is_finished());
    let mut passed = unfinished.filter_map(|(at, entry)| {
        let call = job.call(entry);
        if call.op == Op::Send {
            let (link, recv) = view.links.counterpart(job, id, at)?;
            let is_received = job.rank(entry.peer).entries[recv?].is_finished() && call.size_bytes() > 0;
            return (link.is_exact && is_received && rank.launch(at).len() == 1).then_some((at, entry.peer));
        }
        let (leader, first, all_but_one) = leaders[entry.group as usize]?;
        // One member can finish an `all_to_all` without another if their split is empty.
        let finished = if call.op == Op::AllToAll { all_but_one } else { first };
        let is_trusted = view.poisoned[entry.group as usize].is_none_or(|(from, _)| entry.seq < from);
        (call.needs_all() && entry.seq <= finished && leader != id && is_trusted).then_some((at, leader))
    });
    let (at, witness) = passed.next()?;
    Some(Stop { at, witness, lag: 1 + passed.count() })
}

/// With `TORCH_NCCL_ENABLE_TIMING`, a GPU that is in no NCCL kernel while others wait in its next.
fn not_starting(view: &View<'_>, id: u32) -> Option<Stop> {
    let (job, rank) = (view.job, view.job.rank(id));
    let at = rank.entries.iter().position(|entry| !entry.is_finished())?;
    let entry = &rank.entries[at];
    // The counters of a group with messages do not show whether the ring has lost an unfinished call.
    let may_be_cut = at == 0 && !rank.whole && rank.has_uncounted;
    if may_be_cut || rank.busy_unseen || rank.entries[at..].iter().any(|entry| entry.state == State::Started)
    {
        return None;
    }
    let witness = match view.links.counterpart(job, id, at) {
        Some((_, other)) => {
            (job.rank(entry.peer).entries[other?].state == State::Started).then_some(entry.peer)?
        }
        None if job.call(entry).op.is_message() => return None,
        None => {
            job.seats(entry.group)
                .find(|(_, other, _)| {
                    other.entry(entry.group, entry.seq).is_some_and(|it| it.state == State::Started)
                })?
                .0
        }
    };
    Some(Stop { at, witness, lag: 0 })
}

/// On Gloo a call that failed looks finished. It did fail if a member never issued it; and if it
/// is a rank's last, it may have if another member is still in it.
fn failed(job: &Job, rank: &Rank, lowest: &[u64], held: &[u64]) -> Vec<usize> {
    let mut found = Vec::new();
    for seat in rank.seats.iter().filter(|seat| !job.group(seat.group).unaligned) {
        let is_last = rank.entries.last().is_some_and(|last| last.group == seat.group);
        let first_bad = lowest[seat.group as usize].saturating_add(1).min(if is_last {
            held[seat.group as usize]
        } else {
            u64::MAX
        });
        let positions = seat.collectives.iter().map(|&at| at as usize);
        found.extend(
            positions
                .into_iter()
                .find(|&at| rank.entries[at].seq >= first_bad || !rank.entries[at].is_finished()),
        );
    }
    found.sort_unstable();
    found
}

fn running(rank: &Rank) -> Front {
    let last_passed = (0..rank.entries.len()).rev().find_map(|at| match &rank.entries[at] {
        entry if entry.is_finished() => Some(rank.launch(at).start),
        entry => entry.after_gap.then_some(at),
    });
    let passed = last_passed.unwrap_or(0);
    let unfinished = || (0..rank.entries.len()).filter(|&at| !rank.entries[at].is_finished());
    let head = unfinished().find(|&at| at >= passed);
    let reach = head.map_or(rank.entries.len(), |head| rank.launch(head).end);
    let mut lanes = rustc_hash::FxHashSet::default();
    let is_running = |&at: &usize| at < reach || rank.entries[at].state == State::Started;
    let lane =
        |entry: &Entry| (entry.group, entry.peer, (entry.peer != crate::job::NONE).then_some(entry.call));
    let entries = unfinished()
        .filter(is_running)
        .filter(|&at| lanes.insert(lane(&rank.entries[at])) || Some(at) == head)
        .collect();
    Front { entries, reach, is_overtaken: head.is_none(), stop: None }
}

pub(super) fn of_all(view: &View<'_>) -> Vec<Front> {
    let job = view.job;
    let groups = || 0..job.groups.len() as u32;
    let lowest: Vec<_> = groups()
        .map(|group| job.seats(group).map(|(_, _, seat)| seat.most).min().unwrap_or(u64::MAX))
        .collect();
    let first_unfinished = |series: &super::series::Series| {
        series.0.iter().find(|slot| slot.finishers < slot.holders).map(|slot| slot.seq)
    };
    let held: Vec<_> =
        view.series.iter().map(|series| first_unfinished(series).unwrap_or(u64::MAX)).collect();
    // For each group: who has finished most, how many, and how many all members but one have.
    let leaders: Vec<_> = groups()
        .map(|group| {
            let mut finished: Vec<_> = job.seats(group).map(|(id, _, seat)| (seat.finished, id)).collect();
            finished.sort_unstable();
            let (&(first, leader), &(all_but_one, _)) = finished.last().zip(finished.get(1))?;
            (!job.group(group).unaligned).then_some((leader, first, all_but_one))
        })
        .collect();
    let front = |(id, rank): (u32, &Rank)| {
        if rank.hides.failures {
            return Front {
                entries: failed(job, rank, &lowest, &held),
                reach: rank.entries.len(),
                ..Front::default()
            };
        }
        let stop = job.shows.completion.then(|| lagging(view, id, &leaders)).flatten();
        match stop.or_else(|| view.is_timed.then(|| not_starting(view, id)).flatten()) {
            None => running(rank),
            stop => Front { stop, ..Front::default() },
        }
    };
    job.all_ranks().map(front).collect()
}
