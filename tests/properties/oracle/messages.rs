//! Collectives that are taken as their sends and recvs (docs/reference/model.md, "Collectives made of messages").

use crate::small::{Name, Rank, Small};
use crate::transfer::{Kind, Transfer};

use super::matching::Matching;
use super::steps::{self, Act, Step};

/// The steps, with those collectives taken apart.
pub fn steps(small: &Small) -> Vec<Vec<Step>> {
    let mut steps = steps::of(small);
    let written = Matching::new(small, &steps);
    for (rank, steps) in steps.iter_mut().enumerate() {
        for step in steps {
            let Act::Launch(kernels) = &mut step.act else { continue };
            for calls in kernels.iter_mut().filter(|calls| is_taken_apart(&written, calls[0].comm)) {
                *calls = calls.iter().flat_map(|call| apart(small, rank, call)).collect();
            }
        }
    }
    steps
}

pub fn is_taken_apart(written: &Matching, name: Name) -> bool {
    let on_it = || (0..written.ops.len()).filter(|&op| written.ops[op].call.comm == name);
    let kind = |op: usize| written.ops[op].call.kind;
    let has_company =
        |op: usize| written.kernels[written.ops[op].kernel].ops.iter().any(|&it| kind(it).is_message());
    let made =
        |rank| on_it().filter(|&op| written.ops[op].rank == rank && kind(op).is_made_of_messages()).count();
    let has = |rank, wanted, peer| {
        on_it().any(|op| written.ops[op].rank == rank && kind(op) == wanted && written.target(op) == peer)
    };
    let is_met_by_hand = |op: usize| {
        let members = &written.comm(op).members;
        let most = members.iter().map(|&member| made(member)).max().unwrap_or(0);
        members.iter().any(|&rank| {
            let mut makers = members.iter().filter(|&&member| made(member) == most);
            made(rank) < most
                && makers.all(|&peer| has(rank, Kind::Send, peer) && has(rank, Kind::Recv, peer))
        })
    };
    on_it().any(|op| kind(op).is_message())
        && on_it().any(|op| match kind(op) {
            Kind::Gather | Kind::Scatter => true,
            Kind::AllToAll => has_company(op) || is_met_by_hand(op),
            _ => false,
        })
}

fn apart(small: &Small, rank: Rank, call: &Transfer) -> Vec<Transfer> {
    let (me, size) = small.seat(call.comm, rank).expect("a member");
    let message = |kind, target| Transfer { kind, target, part_of: Some(call.kind), ..call.clone() };
    let with_all = |kind| (0..size).map(move |peer| message(kind, peer));
    let at_root = |kind| with_all(kind).filter(|_| me == call.target);
    match call.kind {
        Kind::AllToAll => with_all(Kind::Send).chain(with_all(Kind::Recv)).collect(),
        Kind::Gather => at_root(Kind::Recv).chain([message(Kind::Send, call.target)]).collect(),
        Kind::Scatter => at_root(Kind::Send).chain([message(Kind::Recv, call.target)]).collect(),
        _ => vec![call.clone()],
    }
}
