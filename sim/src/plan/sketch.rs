//! Fewer plans for a job in which ranks are alone on some of its many communicators.
//!
//! A collective of one member is a copy on its stream, so each such rank would have a plan of its own. If that
//! is the rank's only stream, the copy is over just when a kernel that meets nobody would be.

use rustc_hash::FxHashSet;

use super::shapes::Shapes;
use super::{Job, MANY_LANES};
use crate::program::{Action, Program, Transfer};
use crate::{CommOp, IndexSet, VerbClass};

impl<'p> Job<'p> {
    /// A job in which such ranks have the plan of ranks with company, if there are any. If it is `safe`, so is the
    /// job [as written](Self::as_written). Nothing else may be concluded from it.
    pub fn sketch(program: &'p Program) -> Option<Self> {
        let is_worth_it =
            program.comms.decls.len() > MANY_LANES && program.any_call(|it| alone(it).is_some());
        if !is_worth_it || !has_only_simple_calls(program) {
            return None;
        }
        // No rank has a shared thread or an abort, so the lists are numbered as the plans are.
        let Shapes { calls, lists, examples, plan_of } = Shapes::of(program);
        let stand_in = |(own, list): (usize, &Vec<u32>)| {
            with_company(list, &calls).and_then(|list| lists.get_index_of(&list)).unwrap_or(own)
        };
        let (stand_ins, mut kept) =
            (Vec::from_iter(lists.iter().enumerate().map(stand_in)), IndexSet::default());
        let plan_of =
            Vec::from_iter(plan_of.iter().map(|&plan| kept.insert_full(stand_ins[plan as usize]).0 as u32));
        let fewer = Vec::from_iter(kept.into_iter().map(|plan| examples[plan]));
        (fewer.len() < examples.len()).then(|| Self::lowered(program, &fewer, &plan_of))
    }
}

fn alone(action: &Action) -> Option<&Transfer> {
    action.whole().filter(|whole| whole.members == 1 && whole.ignores_members())
}

/// Among them are no messages, for which ranks would be lowered again, each from its own calls.
fn has_only_simple_calls(program: &Program) -> bool {
    let is_simple = |action: &Action| match action {
        Action::Transfer(whole) => {
            whole.verb.class() == VerbClass::Collective && !whole.verb.is_made_of_messages()
        }
        Action::Manage { op, .. } => matches!(op, CommOp::HostBarrier | CommOp::Init | CommOp::Destroy),
        Action::Compute { .. } | Action::Copy { .. } | Action::HostAccess { .. } => true,
        Action::Sync { .. } | Action::SyncDevice | Action::GroupStart | Action::GroupEnd => true,
        _ => false,
    };
    program.calls.iter().all(|call| is_simple(&call.action))
        && !program.stops_work()
        && program.shared_threads.is_empty()
        && program.comms.decls.iter().all(|decl| !decl.nonblocking)
}

/// The list with other members in each of its collectives of one member. `None` if a second stream, a group
/// or a `destroy` could tell the two apart.
fn with_company(list: &[u32], calls: &IndexSet<Action>) -> Option<Vec<u32>> {
    let (mut lone_comms, mut only_stream, mut open_groups) = (FxHashSet::default(), None, 0);
    let new_call = |&call: &u32| {
        let action = &calls[call as usize];
        open_groups += action.opens_groups();
        if action.stream().is_some_and(|stream| *only_stream.get_or_insert(stream) != stream)
            || matches!(action, Action::Manage { op: CommOp::Destroy, comm, .. } if lone_comms.contains(comm))
        {
            return None;
        }
        let Some(&whole) = alone(action) else { return Some(call) };
        lone_comms.insert(whole.comm);
        let call = calls.get_index_of(&Action::Transfer(Transfer { members: 2, ..whole }))?;
        (open_groups == 0).then_some(call as u32)
    };
    list.iter().map(new_call).collect()
}
