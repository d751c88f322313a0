//! How much memory a job takes to lay out and to judge, told before any of it is spent.

use rustc_hash::{FxHashMap, FxHashSet};

use super::shapes::Shapes;
use crate::program::{CallList, Program};
use crate::{Verb, WorldRank};

// Fitted to the peak memory of `check` on long loops, uneven all-to-alls and worlds of a million ranks.
const CALL_BYTES: u64 = 100;
const OP_BYTES: u64 = 50;
const PLAN_PORT_BYTES: u64 = 130;
const RANK_PORT_BYTES: u64 = 30;
const RANK_BYTES: u64 = 450;

/// Quick, and often far too high.
pub fn rough_size_bytes(program: &Program) -> u64 {
    let of_call_list = |call_list: &CallList| {
        let (calls, ops) = calls_and_ops(program, call_list.ranks[0]);
        plan_bytes(calls, ops, ops, call_list.ranks.len() as u64)
    };
    program.call_lists.iter().map(of_call_list).sum()
}

/// A search for an unlucky order takes more, by its budget.
pub fn size_bytes(program: &Program) -> u64 {
    let Shapes { examples, plan_of, .. } = Shapes::of(program);
    let mut ranks = vec![0; examples.len()];
    plan_of.iter().for_each(|&plan| ranks[plan as usize] += 1);
    let of_plan = |(example, ranks)| {
        let (calls, ops) = calls_and_ops(program, example);
        plan_bytes(calls, ops, ports(program, example), ranks)
    };
    examples.into_iter().zip(ranks).map(of_plan).sum()
}

fn plan_bytes(calls: u64, ops: u64, ports: u64, ranks: u64) -> u64 {
    let plan = calls * CALL_BYTES + ops * OP_BYTES + ports * PLAN_PORT_BYTES;
    plan + ranks * (RANK_BYTES + ports * RANK_PORT_BYTES)
}

fn calls_and_ops(program: &Program, rank: WorldRank) -> (u64, u64) {
    program.calls(rank).fold((0, 0), |(calls, ops), (_, call)| {
        (calls + u64::from(call.action.verb().is_some()), ops + call.action.written().parts().len() as u64)
    })
}

fn ports(program: &Program, rank: WorldRank) -> u64 {
    let (mut single, mut to_all) = (FxHashSet::default(), FxHashMap::default());
    for (_, call) in program.calls(rank) {
        let Some(whole) = call.action.written().whole() else { continue };
        if whole.verb == Verb::AllToAllV && call.action.whole_exchange().is_none() {
            to_all.insert(whole.comm, 2 * u64::from(whole.members));
        } else {
            single.insert((whole.comm, whole.verb.has_peer().then_some((whole.verb, whole.target))));
        }
    }
    single.len() as u64 + to_all.values().sum::<u64>()
}
