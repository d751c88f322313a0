//! How many collectives each rank has issued in each group. Entries say so for the groups that are
//! still in the ring. For the others there is `pg_status`, whose keys only an entry ties to a name.

use collcheck_sim::IndexMap;

use super::Dump;
use crate::job::{Counters, Entry, Hidden, Job, Rank};

/// Counters of groups without entries, by the groups' names.
pub(super) struct Unseen {
    by_name: IndexMap<String, Counters>,
    has_counters: bool,
}

/// PyTorch numbers a process's groups, and names them, in the order of their creation. So if there
/// are as many counters as configured groups, and entries do not gainsay it, they pair up in order.
fn pair_in_order(dump: &Dump) -> Option<Vec<(u64, &str)>> {
    let numbered = dump.configured.iter().map(|(name, ..)| Some((name.parse::<u64>().ok()?, name.as_str())));
    let mut names =
        numbered.collect::<Option<Vec<_>>>().filter(|names| names.len() == dump.counters.len())?;
    names.sort_unstable();
    let agrees = dump.groups.iter().all(|usage| {
        let at = usage.local_id.and_then(|id| dump.counters.get_index_of(&id));
        at.is_some_and(|at| names[at].1 == usage.name)
    });
    agrees.then(|| dump.counters.keys().zip(names).map(|(&id, (_, name))| (id, name)).collect())
}

/// `ids` has the job's group for each of the dump's. Its entries already name those.
pub(super) fn rank(mut dump: Dump, ids: &[u32], job: &Job) -> (Rank, Unseen) {
    let mut rank = Rank {
        entries: std::mem::take(&mut dump.entries),
        hides: Hidden {
            messages: dump.is_gloo,
            failures: dump.is_gloo,
            finished: dump.only_active,
            ..Hidden::default()
        },
        recently_active: dump.recently_active,
        has_uncounted: dump.has_uncounted,
        last_ns: dump.times_ns.1,
        whole: dump.from_the_start,
        ..Rank::default()
    };
    rank.index(&job.calls);
    let mut spare = dump.counters.clone();
    for (usage, &id) in dump.groups.iter().zip(ids) {
        let counters = usage.local_id.and_then(|id| spare.swap_remove(&id));
        let listed = rank.seat_mut(id).collectives.iter().map(|&at| at as usize);
        let (first, last) = (listed.clone().next(), listed.clone().next_back());
        let (first, last) = (first.map(|at| rank.entries[at]), last.map(|at| rank.entries[at]));
        let is_plain = !dump.is_gloo && !job.group(id).has_messages;
        let is_calm = rank.entries.iter().rfind(|entry| entry.group == id).is_some_and(Entry::is_finished);
        let seat = rank.seat_mut(id);
        (seat.local_id, seat.least, seat.most) = (usage.local_id, usage.issued, usage.issued);
        // Later calls may have finished, and been left out, unless an unfinished one is in their way.
        let is_open =
            dump.only_active && last.is_none_or(|last| last.is_finished() || last.seq < usage.issued);
        match counters {
            Some(counters) if is_plain && counters.enqueued > 0 => {
                seat.least = seat.least.max(counters.enqueued);
                seat.most = seat.least;
                seat.finished = seat.finished.max(counters.completed);
            }
            Some(counters) if counters.enqueued == usage.last_work => {
                // A later collective may have come to the number of the last message.
                let may_be_later = dump.only_active && counters.completed == counters.enqueued && is_calm;
                seat.most = seat.most.max(if may_be_later { counters.enqueued } else { 0 });
            }
            _ if is_open => seat.most = u64::MAX,
            _ => {}
        }
        rank.busy_unseen |= usage.lacks_unfinished;
        // A reset of the recorder starts the records at 0 again.
        rank.whole &= first.is_none_or(|first| first.seq <= 1)
            && !(dump.only_active && counters.is_some_and(|counters| counters.completed > 0));
    }
    rank.whole &= spare.is_empty();
    rank.busy_unseen |= spare.values().any(|counters| counters.enqueued > counters.completed);
    // A ring that starts with an unfinished call may have lost earlier ones.
    rank.busy_unseen |= !dump.from_the_start
        && !dump.only_active
        && rank.entries.len() > 1
        && rank.entries.first().is_some_and(|first| !first.is_finished());
    let pairs = pair_in_order(&dump).unwrap_or_default();
    let by_name =
        pairs.into_iter().filter_map(|(id, name)| Some((name.to_owned(), spare.swap_remove(&id)?))).collect();
    rank.spare = spare.into_values().collect();
    (rank, Unseen { by_name, has_counters: !dump.counters.is_empty() })
}

/// Bounds the seats for which their ranks have no entry.
pub(super) fn complete(job: &mut Job, unseen: Vec<(u32, Unseen)>) {
    let furthest: Vec<_> = (0..job.groups.len() as u32).map(|group| job.furthest(group)).collect();
    for (id, unseen) in unseen {
        let rank = &mut job.ranks[id as usize];
        for seat in rank.seats.iter_mut().filter(|seat| seat.most == u64::MAX && seat.local_id.is_none()) {
            let (group, furthest) = (&job.groups[seat.group as usize], furthest[seat.group as usize]);
            let named = unseen.by_name.get(&group.name);
            if rank.whole || (named.is_none() && rank.spare.is_empty() && unseen.has_counters) {
                seat.most = seat.least;
            } else if group.has_messages {
                // The counters may be those of a message.
            } else if let Some(counters) = named {
                // With `TORCH_NCCL_BLOCKING_WAIT` nothing is counted.
                if counters.enqueued > 0 {
                    (seat.least, seat.most, seat.finished) =
                        (counters.enqueued, counters.enqueued, counters.completed);
                }
            } else if rank.spare.iter().all(|counters| counters.enqueued > 0) {
                // It is one of the spare counters, or none. To be ahead of every other member it
                // would need an unfinished call.
                let possible = rank
                    .spare
                    .iter()
                    .filter(|each| each.enqueued <= furthest || each.enqueued > each.completed);
                if let Some(most) = possible.map(|counters| counters.enqueued).max() {
                    seat.most = most;
                }
            }
        }
    }
}
