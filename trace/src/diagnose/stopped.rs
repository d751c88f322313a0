//! GPUs that stopped. After a CUDA error a rank's entries stay unfinished though its peers have
//! finished them. A dump that was merely taken a moment early looks the same, so it takes more.

use super::candidate::{Candidate, Doubt};
use super::fronts::Stop;
use super::graph::Graph;
use super::report::{Kind, Reason};
use super::{View, tell};
use crate::words::{agree, count, ranks, sorted};

pub(super) fn find(view: &View<'_>, graph: &Graph<'_>) -> Vec<Candidate> {
    let job = graph.job;
    let stops: Vec<_> = (0..).zip(&graph.fronts).filter_map(|(id, front)| Some((id, front.stop?))).collect();
    let is_awaited =
        |id: u32| graph.blocks[id as usize].iter().any(|&k| !graph.meetings[k].waiters.is_empty());
    // In a job that runs, a host that is ahead of its GPU does not leave its peers waiting for it.
    let is_owing = |id: u32| {
        graph.blocks[id as usize]
            .iter()
            .any(|&k| graph.meetings[k].blockers.contains(&(id, Reason::NotIssued)))
    };
    let present = job.ranks.len() - view.absent.len();
    let is_at_rest = graph.meetings.iter().all(|meeting| {
        !meeting.is_end()
            || !meeting.unknown.is_empty()
            || meeting.waiters.is_empty()
            || job.call(meeting.entry(job)).op.is_message()
    });
    let laggards = stops.iter().filter(|(_, stop)| stop.lag > 0).count();
    let is_stuck = match stops.iter().any(|&(id, _)| is_owing(id)) {
        true => 2 * laggards <= present,
        false => 2 * laggards < present && is_at_rest,
    };
    let mut sets = collcheck_sim::IndexMap::<_, Vec<_>>::default();
    for &(id, stop) in &stops {
        let entry = &job.rank(id).entries[stop.at];
        // When a rank fails within a collective, some members may finish it and others not.
        let has_company = || {
            let is_in_it =
                |(other, _, seat): (u32, _, &crate::job::Seat)| other != id && seat.finished < entry.seq;
            !job.call(entry).op.is_message() && job.seats(entry.group).any(is_in_it)
        };
        let doubt = match stop.lag {
            0 => None,
            _ if !is_awaited(id) => Some("nobody waits for it, so its dump may just be the earlier one"),
            _ if !is_stuck => Some("the dumps may be of a running job, taken a moment apart"),
            1 if has_company() => Some("when one rank fails within a call, others may be left in it"),
            1 if !is_owing(id) => Some("it is only one call behind, so its dump may just be the earlier one"),
            _ => None,
        };
        sets.entry((doubt, stop.lag > 0)).or_default().push((id, stop));
    }
    let finding = |((doubt, is_lagging), set): (_, Vec<(u32, Stop)>)| {
        let (who, (id, stop)) = (sorted(set.iter().map(|&(id, _)| id)), set[0]);
        let entry = &job.rank(id).entries[stop.at];
        let gpus = format!("the {} of {}", agree(&who, "GPU", "GPUs"), ranks(&who));
        let (message, note) = match is_lagging {
            true => (
                format!(
                    "{gpus} stopped completing calls that {} peers have completed",
                    agree(&who, "its", "their")
                ),
                format!(
                    "rank {id} shows {} as unfinished that needed it and that others have finished; the first is {}, which rank {} finished",
                    count(stop.lag as u64, "call"),
                    tell::text(job, entry),
                    stop.witness
                ),
            ),
            false => (
                format!("{gpus} never started {}, which the host had issued", tell::what(job, entry)),
                format!(
                    "rank {} has started it, and rank {id} is in no NCCL kernel, so it is stuck in other work",
                    stop.witness
                ),
            ),
        };
        let help = format!(
            "look for a CUDA error or a kernel that never ends on {}, and for an Xid message in the host's `dmesg`",
            ranks(&who)
        );
        let mut finding = Candidate::new(Kind::GpuStopped, &who, message, help)
            .at(job, entry, format!("the GPU of rank {id} stopped here or before"))
            .note(note);
        if let Some(doubt) = doubt {
            finding = finding.doubt(Doubt::NotStuck, doubt);
        }
        let first = is_awaited(id).then(|| super::stall::first_owed(graph, id));
        let meetings: Vec<_> =
            first.into_iter().chain(who.iter().flat_map(|&id| graph.blocks[id as usize].clone())).collect();
        graph.with_victims(finding.on(job, entry.group), &meetings)
    };
    sets.into_iter().map(finding).collect()
}
