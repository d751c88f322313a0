//! How much memory a job takes to lay out and to judge, told before any of it is spent.

use rustc_hash::{FxHashMap, FxHashSet};

use super::job::distinct_shapes;
use crate::program::Program;
use crate::{Verb, WorldRank};

// Fitted to the peak memory of `check` on the schedules of `benches/` and `examples/`.
const CALL_BYTES: u64 = 60;
const OP_BYTES: u64 = 50;
const PLAN_PORT_BYTES: u64 = 130;
const RANK_PORT_BYTES: u64 = 30;
const RANK_BYTES: u64 = 100;

/// What one rank's calls come to.
#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u64,
    ops: u64,
    ports: u64,
}

/// Quick, and too high where ranks' calls differ only in their buffers or lines.
pub fn rough_size_bytes(program: &Program) -> u64 {
    let examples = program.scripts.iter().map(|script| (script.ranks[0], script.ranks.len() as u64));
    size_of(program, examples)
}

/// A search for an unlucky order takes more, by its budget.
pub fn size_bytes(program: &Program) -> u64 {
    let (examples, plan_of) = distinct_shapes(program);
    let mut ranks = vec![0; examples.len()];
    plan_of.iter().for_each(|&plan| ranks[plan as usize] += 1);
    size_of(program, examples.into_iter().zip(ranks))
}

/// Each plan is given by one of its ranks, and how many it has.
fn size_of(program: &Program, plans: impl Iterator<Item = (WorldRank, u64)>) -> u64 {
    let bytes = |(example, ranks)| {
        let Tally { calls, ops, ports } = tally(program, example);
        let plan = calls * CALL_BYTES + ops * OP_BYTES + ports * PLAN_PORT_BYTES;
        plan + ranks * (RANK_BYTES + ports * RANK_PORT_BYTES)
    };
    plans.map(bytes).sum()
}

fn tally(program: &Program, rank: WorldRank) -> Tally {
    let mut tally = Tally::default();
    let (mut single, mut to_all) = (FxHashSet::default(), FxHashMap::default());
    for (_, call) in program.calls(rank) {
        let parts = call.action.parts().len() as u64;
        tally.calls += 1;
        tally.ops += parts;
        match call.action.whole() {
            Some(whole) if whole.verb == Verb::AllToAllV => _ = to_all.insert(whole.comm, parts),
            Some(whole) => {
                _ = single.insert((whole.comm, whole.verb.is_message().then_some((whole.verb, whole.target))))
            }
            None => {}
        }
    }
    Tally { ports: single.len() as u64 + to_all.values().sum::<u64>(), ..tally }
}
