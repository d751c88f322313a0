//! Calls that lack nobody and are unfinished all the same. Say what is known, and accuse nobody.

use super::candidate::Candidate;
use super::graph::Graph;
use super::report::Kind;
use super::tell;
use crate::job::Op;
use crate::words::{agree, ranks};

/// With `has_cause`, only those that no other finding can account for.
pub(super) fn find(graph: &Graph<'_>, has_cause: bool) -> Vec<Candidate> {
    let job = graph.job;
    let mut sets = collcheck_sim::IndexMap::<_, Vec<usize>>::default();
    for (k, meeting) in graph
        .meetings
        .iter()
        .enumerate()
        .filter(|(_, meeting)| meeting.is_end() && !meeting.waiters.is_empty())
    {
        let (entry, op) = (meeting.entry(job), job.call(meeting.entry(job)).op);
        let is_apart = !op.is_message()
            && meeting.outsiders.is_empty()
            && meeting.unknown.is_empty()
            && job
                .seats(entry.group)
                .all(|(id, rank, _)| !rank.busy_unseen && graph.waits_in[id as usize].len() <= 1);
        if meeting.unknown.iter().all(|&id| job.rank(id).is_present()) && (is_apart || !has_cause) {
            sets.entry((job.group(entry.group).label(), op)).or_default().push(k);
        }
    }
    let finding = |meetings: Vec<usize>| {
        let meeting = &graph.meetings[meetings[0]];
        let (entry, op) = (meeting.entry(job), job.call(meeting.entry(job)).op);
        let group = job.group(entry.group);
        let is_in_it = |&(_, rank, _): &(u32, &crate::job::Rank, _)| {
            rank.entry(entry.group, entry.seq).is_some_and(|own| !own.is_finished())
        };
        let inside: Vec<_> = if op.is_message() {
            meeting.waiters.clone()
        } else {
            job.seats(entry.group).filter(is_in_it).map(|(id, ..)| id).collect()
        };
        let known = if group.open { "known " } else { "" };
        let though = match () {
            () if !meeting.unknown.is_empty() => {
                format!("and nothing shows whether {} issued it", ranks(&meeting.unknown))
            }
            () if op.is_message() && entry.peer == crate::job::NONE => {
                "and its other end is not known".to_owned()
            }
            () if op.is_message() => "though its counterpart has been issued".to_owned(),
            () if group.size.is_some_and(|size| size > group.members.len()) => {
                "and lacks members that cannot be named".to_owned()
            }
            () => format!("though every {known}member has issued it alike"),
        };
        let message = format!("{} is unfinished on {}, {though}", tell::what(job, entry), ranks(&inside));
        let hidden = match op {
            _ if job.shows.streams => None,
            Op::AllToAll => {
                Some("split sizes are not recorded: members that disagree on them look like this".to_owned())
            }
            op if op.has_root() => {
                Some("the root is not recorded: members that name different roots look like this".to_owned())
            }
            _ => None,
        };
        let outsiders = &meeting.outsiders;
        let outsiders = (!outsiders.is_empty()).then(|| {
            format!("{} may be {} that never came", ranks(outsiders), agree(outsiders, "a member", "members"))
        });
        let beyond = (!job.size_known).then(|| {
            format!(
                "the number of ranks is not recorded; if there were more than {}, give it with `--ranks`",
                job.ranks.len()
            )
        });
        let help = match job.rank(meeting.sample.0).hides.messages {
            true => {
                "a running job or a broken link looks like this too; dump again, and see whether the job has moved"
            }
            false => {
                "a running job, a broken link or a GPU that is stuck in other work looks like this too; TORCH_NCCL_ENABLE_TIMING=1 would show the last"
            }
        };
        let finding = Candidate::new(Kind::Unexplained, &[], message, help)
            .suspecting(&meeting.unknown)
            .at(job, entry, "the call");
        graph.with_victims(finding.note(hidden).note(outsiders).note(beyond).on(job, entry.group), &meetings)
    };
    sets.into_values().map(finding).collect()
}
