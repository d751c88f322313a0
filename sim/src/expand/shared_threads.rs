//! The order in which a thread that drives several ranks makes their calls.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Action, Program, SharedThreads, Visit};
use crate::{CallPos, CommId, CommName, IndexMap, Verb, WorldRank};

struct Pending {
    path: Vec<(u32, i64)>,
    rank: WorldRank,
    calls: RangeInclusive<CallPos>,
    /// For a call that the thread makes for all its ranks at once.
    joint: Option<(Verb, CommName)>,
    /// What it aborts or destroys.
    ends: Vec<CommId>,
}

pub(super) fn lay_out(program: &Program, members: Vec<Vec<WorldRank>>) -> SharedThreads {
    let mut seats = vec![None; if members.is_empty() { 0 } else { program.world_size() }];
    let mut destroys_apart = false;
    for (shared_thread, ranks) in members.iter().enumerate() {
        let mut visits: Vec<_> = ranks.iter().flat_map(|&rank| visits(program, rank)).collect();
        visits.sort_by(|a, b| a.path.cmp(&b.path));
        ranks.iter().for_each(|rank| seats[rank.index()] = Some((shared_thread as u32, Vec::<Visit>::new())));
        let (mut after, mut ends) = (0, FxHashMap::<CommId, usize>::default());
        for together in at_once(program, &visits) {
            let mut ended = together.iter().flat_map(|visit| &visit.ends);
            ended.clone().for_each(|&comm| *ends.entry(comm).or_default() += 1);
            let is_deferred = ended.all(|comm| {
                let is_in = |&&rank: &&WorldRank| {
                    program.comms.meaning(program.comms.name_of(*comm), rank) == Some(*comm)
                };
                ends[comm] < ranks.iter().filter(is_in).count()
            });
            for visit in &together {
                let own = &mut seats[visit.rank.index()].as_mut().expect("seated").1;
                own.push(Visit { calls: visit.calls.clone(), after, of: visits.len() as u32, is_deferred });
            }
            after += together.len() as u32;
            if let Some((Verb::Destroy, name)) = together[0].joint {
                let comm = |rank| program.comms.seat(name, rank).map(|seat| seat.comm);
                let mates = ranks.iter().filter(|&&rank| comm(rank) == comm(together[0].rank));
                destroys_apart |= together.len() < mates.count();
            }
        }
    }
    SharedThreads { members, seats, destroys_apart }
}

/// The visits that are made at once, in their order.
fn at_once<'v>(program: &Program, visits: &'v [Pending]) -> Vec<Vec<&'v Pending>> {
    let (mut runs, mut ranks) = (Vec::<Vec<&Pending>>::new(), FxHashSet::default());
    for visit in visits {
        let is_alike = |first: &Pending| {
            let is_group = program.call(visit.rank, *visit.calls.start()).action == Action::GroupStart;
            (is_group && visit.path == first.path) || (visit.joint.is_some() && visit.joint == first.joint)
        };
        match runs.last_mut().filter(|run| is_alike(run[0]) && !ranks.contains(&visit.rank)) {
            Some(run) => run.push(visit),
            None => {
                runs.push(vec![visit]);
                ranks.clear();
            }
        }
        ranks.insert(visit.rank);
    }
    // A process's last `destroy` of each communicator does the work of all (`commReclaim`).
    let by_communicator = |run: Vec<&'v Pending>| {
        let Some((Verb::Destroy, name)) = run[0].joint else { return vec![run] };
        let mut comms: IndexMap<_, Vec<_>> = IndexMap::default();
        for visit in run.into_iter().rev() {
            comms.entry(program.comms.meaning(name, visit.rank)).or_default().push(visit);
        }
        comms.into_values().rev().collect()
    };
    runs.into_iter().flat_map(by_communicator).collect()
}

fn visits(program: &Program, rank: WorldRank) -> Vec<Pending> {
    let (threads, mut found) = (program.threads(rank), Vec::<Pending>::new());
    let mut open_blocks = 0;
    for ((at, call), path) in
        program.calls(rank).zip(program.paths(rank)).filter(|((at, _), _)| threads.strand(*at) == 0)
    {
        let never_holds = call.action.written().is_stream_work()
            || matches!(call.action, Action::SpawnStart(_) | Action::DestroyGraph(_))
            || matches!(call.action, Action::BeginCapture { .. } | Action::EndCapture(_));
        match found.last_mut() {
            Some(block) if open_blocks > 0 => block.calls = *block.calls.start()..=at,
            _ if never_holds => {}
            _ => {
                let is_joint = |verb: &Verb| matches!(verb, Verb::HostBarrier | Verb::Destroy);
                let joint = call.action.verb().filter(is_joint).zip(call.action.comm());
                found.push(Pending { path, rank, calls: at..=at, joint, ends: Vec::new() });
            }
        }
        if let (Some(Verb::Abort | Verb::Destroy), Some(visit)) = (call.action.verb(), found.last_mut()) {
            visit.ends.extend(call.action.comm().and_then(|name| Some(program.comms.seat(name, rank)?.comm)));
        }
        if !matches!(call.action, Action::SpawnStart(_)) {
            open_blocks += call.action.opens_blocks();
        }
    }
    found
}
