//! Which ranks can share a plan.

use rustc_hash::{FxHashMap, FxHashSet};

use super::MANY_LANES;
use crate::program::{Action, Program, Transfer, Visit};
use crate::{CommOp, IndexSet, WorldRank};

/// One rank for each plan that is needed, and each rank's plan.
pub(super) fn distinct_shapes(program: &Program) -> (Vec<WorldRank>, Vec<u32>) {
    let mut shapes = IndexSet::with_capacity_and_hasher(program.calls.len().min(256), Default::default());
    let shape_of: Vec<u32> =
        program.calls.iter().map(|call| shapes.insert_full(call.action.shape()).0 as u32).collect();
    let (mut examples, mut plan_of) = (Vec::new(), vec![0; program.world_size()]);
    let (mut lists, mut known, comms) = (IndexSet::default(), FxHashMap::default(), &program.comms);
    let aborted = Vec::from_iter(
        comms.names().filter(|&name| comms.decl(name).is_aborted && !comms.decl(name).needs_init),
    );
    // Ranks of one call list can have different places in their shared threads, and different communicators to leave.
    let situation = |rank| -> (&[Visit], Vec<bool>) {
        (
            program.shared_threads.visits(rank),
            aborted.iter().map(|&name| comms.seat(name, rank).is_some()).collect(),
        )
    };
    for call_list in &program.call_lists {
        let list = lists.insert_full(call_list.calls.iter().map(|&call| shape_of[call as usize]).collect()).0;
        for ranks in call_list.ranks.chunk_by(|&a, &b| situation(a) == situation(b)) {
            let plan = *known.entry((list, situation(ranks[0]))).or_insert_with(|| {
                examples.push(ranks[0]);
                examples.len() as u32 - 1
            });
            ranks.iter().for_each(|rank| plan_of[rank.index()] = plan);
        }
    }
    // With few communicators, ranks can be alone on them in only a few ways.
    if comms.decls.len() > MANY_LANES && is_plain(program) {
        // Ranks have no situations here, so each list is one plan.
        let like = |(own, list): (usize, &Vec<u32>)| {
            with_company(list, &shapes).and_then(|list| lists.get_index_of(&list)).unwrap_or(own)
        };
        let (like, mut kept) = (Vec::from_iter(lists.iter().enumerate().map(like)), IndexSet::default());
        plan_of.iter_mut().for_each(|plan| *plan = kept.insert_full(like[*plan as usize]).0 as u32);
        examples = kept.into_iter().map(|plan| examples[plan]).collect();
    }
    (examples, plan_of)
}

/// Whether each rank has one thread of its own, and nothing is left to the background, captured or stopped.
fn is_plain(program: &Program) -> bool {
    !(program.has_threads || program.has_graphs() || program.stops_work())
        && program.shared_threads.is_empty()
        && program.comms.decls.iter().all(|decl| !decl.nonblocking)
}

/// The list as it would be with other members in each of its collectives of one member, if it can have that one's plan.
///
/// Such a collective is a copy on its stream. Where that is the rank's only stream, it is over just when a
/// kernel that meets nobody would be. Only a group, or the teardown of its communicator, could tell them apart.
fn with_company(list: &[u32], shapes: &IndexSet<Action>) -> Option<Vec<u32>> {
    let (mut alone, mut only_stream, mut open_groups) = (FxHashSet::default(), None, 0);
    let new_shape = |&shape: &u32| {
        let action = &shapes[shape as usize];
        open_groups += action.opens_groups();
        match *action {
            _ if action.stream().is_some_and(|stream| *only_stream.get_or_insert(stream) != stream) => None,
            Action::Manage { op: CommOp::Finalize | CommOp::Destroy, comm, .. } if alone.contains(&comm) => {
                None
            }
            Action::Transfer(whole @ Transfer { members: 1, .. }) if whole.ignores_members() => {
                alone.insert(whole.comm);
                let shape = shapes.get_index_of(&Action::Transfer(Transfer { members: 2, ..whole }))?;
                (open_groups == 0).then_some(shape as u32)
            }
            _ => Some(shape),
        }
    };
    list.iter().map(new_shape).collect()
}
