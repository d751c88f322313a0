//! Where every rank stands, with like ranks folded.

use super::graph::Graph;
use super::report::Standing;
use super::tell;
use crate::words::{agree, ranks};

const LAST_CALLS: usize = 4;

pub(super) fn of_all(graph: &Graph<'_>) -> Vec<Standing> {
    let job = graph.job;
    let mut sets = collcheck_sim::IndexMap::<_, (Option<usize>, Vec<u32>)>::default();
    for (id, rank) in job.all_ranks() {
        let front = &graph.fronts[id as usize];
        let (state, at) = match front.stop {
            _ if !rank.is_present() => ("missing", None),
            Some(stop) => ("stopped", Some(stop.at)),
            None if front.entries.is_empty() && !rank.busy_unseen => {
                ("idle", rank.entries.len().checked_sub(1))
            }
            None => ("waiting", front.entries.iter().copied().rfind(|&at| at < front.reach)),
        };
        let call = at.map(|at| &rank.entries[at]).map(|entry| {
            let op = job.call(entry).op;
            (
                job.group(entry.group).label(),
                op,
                entry.is_finished(),
                (!op.is_message()).then_some(entry.seq),
                entry.site,
            )
        });
        sets.entry((state, call)).or_insert((at, Vec::new())).1.push(id);
    }
    let standing = |((state, _), (at, who)): ((&'static str, _), (Option<usize>, Vec<u32>))| {
        let entries =
            at.map_or(&[][..], |at| &job.rank(who[0]).entries[(at + 1).saturating_sub(LAST_CALLS)..=at]);
        let call = entries.last().map(|entry| match job.call(entry).op.is_message() && who.len() > 1 {
            true => format!(
                "a {} on {}{}",
                job.call(entry).name,
                tell::group(job, entry.group),
                tell::at(job, entry)
            ),
            false => tell::text(job, entry),
        });
        let rank_may_wait = who.iter().all(|&id| job.rank(id).hides.wait.is_some());
        let is = agree(&who, "is", "are");
        let text = match (state, call) {
            ("missing", _) => format!("left no usable {}", job.medium()),
            ("stopped", Some(call)) => format!("{is} behind the others, at {call}"),
            ("idle", Some(call)) if rank_may_wait => format!("may still be in {call}"),
            ("idle", Some(call)) => format!("{is} in no call; the last was {call}"),
            ("idle", None) => format!("{is} in no call"),
            (_, Some(call))
                if job.shows.completion && entries.last().is_some_and(|last| last.is_finished()) =>
            {
                format!("{is} out of {call}, which may have failed")
            }
            (_, Some(call)) => format!("{is} in {call}"),
            (_, None) => format!("{is} in a call that has no entry"),
        };
        let last_calls = entries.iter().map(|entry| tell::call(job, entry)).collect();
        Standing { text: format!("{} {text}", ranks(&who)), ranks: who, state, last_calls }
    };
    sets.into_iter().map(standing).collect()
}
