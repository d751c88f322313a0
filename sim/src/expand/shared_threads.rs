//! The order in which a thread that drives several ranks makes their calls.

use std::ops::RangeInclusive;

use crate::program::{Action, Program, SharedThreads, Visit};
use crate::{CallPos, CommName, Verb, WorldRank};

struct Pending {
    path: Vec<(u32, i64)>,
    rank: WorldRank,
    calls: RangeInclusive<CallPos>,
    /// For a call that the thread makes for all its ranks at once.
    joint: Option<(Verb, CommName)>,
}

pub(super) fn lay_out(program: &Program, members: Vec<Vec<WorldRank>>) -> SharedThreads {
    let mut seats = vec![None; if members.is_empty() { 0 } else { program.world_size() }];
    for (shared_thread, ranks) in members.iter().enumerate() {
        let mut visits: Vec<_> = ranks.iter().flat_map(|&rank| visits(program, rank)).collect();
        visits.sort_by(|a, b| a.path.cmp(&b.path));
        ranks.iter().for_each(|rank| seats[rank.index()] = Some((shared_thread as u32, Vec::<Visit>::new())));
        let mut after = 0;
        for (k, visit) in visits.iter().enumerate() {
            let (first, own) = (&visits[after], &mut seats[visit.rank.index()].as_mut().expect("seated").1);
            let is_group = visit.calls.start() != visit.calls.end();
            let is_alike = (is_group && visit.path == first.path)
                || (visit.joint.is_some() && visit.joint == first.joint);
            if !is_alike || own.last().is_some_and(|last| last.after as usize == after) {
                after = k;
            }
            own.push(Visit { calls: visit.calls.clone(), after: after as u32 });
        }
    }
    SharedThreads { members, seats }
}

fn visits(program: &Program, rank: WorldRank) -> Vec<Pending> {
    let (threads, mut found) = (program.threads(rank), Vec::<Pending>::new());
    let mut open_groups = 0;
    for ((at, call), path) in
        program.calls(rank).zip(program.paths(rank)).filter(|((at, _), _)| threads.strand(*at) == 0)
    {
        let never_holds = matches!(call.action, Action::SpawnStart(_)) || call.action.is_stream_work();
        match found.last_mut() {
            Some(group) if open_groups > 0 => group.calls = *group.calls.start()..=at,
            _ if never_holds => {}
            _ => {
                let is_joint =
                    |verb: &Verb| matches!(verb, Verb::HostBarrier | Verb::Finalize | Verb::Destroy);
                let joint = call.action.verb().filter(is_joint).zip(call.action.comm());
                found.push(Pending { path, rank, calls: at..=at, joint });
            }
        }
        open_groups += call.action.opens_groups();
    }
    found
}
