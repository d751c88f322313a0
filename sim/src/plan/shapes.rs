//! Which ranks can share a plan.

use rustc_hash::FxHashMap;

use crate::program::{Action, Program, Visit};
use crate::{IndexSet, WorldRank};

pub(super) struct Shapes {
    /// Calls without what has no bearing on a plan.
    pub calls: IndexSet<Action>,
    /// The call lists, in those.
    pub lists: IndexSet<Vec<u32>>,
    /// One rank for each plan that is needed.
    pub examples: Vec<WorldRank>,
    /// By rank.
    pub plan_of: Vec<u32>,
}

impl Shapes {
    pub fn of(program: &Program) -> Self {
        let mut calls = IndexSet::with_capacity_and_hasher(program.calls.len().min(256), Default::default());
        let shape_of: Vec<u32> =
            program.calls.iter().map(|call| calls.insert_full(call.action.shape()).0 as u32).collect();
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
            let list =
                lists.insert_full(call_list.calls.iter().map(|&call| shape_of[call as usize]).collect()).0;
            for ranks in call_list.ranks.chunk_by(|&a, &b| situation(a) == situation(b)) {
                let plan = *known.entry((list, situation(ranks[0]))).or_insert_with(|| {
                    examples.push(ranks[0]);
                    examples.len() as u32 - 1
                });
                ranks.iter().for_each(|rank| plan_of[rank.index()] = plan);
            }
        }
        Self { calls, lists, examples, plan_of }
    }
}
