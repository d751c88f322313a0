//! What each host does, in the order in which it takes effect: groups are
//! resolved into launches and the uneven forms into the calls they stand for
//! (docs/model.md, section 1).

use crate::small::{Call, Name, Rank, Small};
use crate::transfer::{Kind, Transfer, offset};

pub enum Step {
    /// Any call but a transfer or a group.
    Plain(Call),
    /// A collective of count 0.
    Dropped(Transfer),
    /// A collective on one member, which is a copy.
    Alone(Transfer),
    /// The kernels in order of first use, each with its calls as written.
    Launch(Vec<Vec<Transfer>>),
}

pub fn of(small: &Small) -> Vec<Vec<Step>> {
    (0..small.ranks()).map(|rank| of_rank(small, rank)).collect()
}

fn of_rank(small: &Small, rank: Rank) -> Vec<Step> {
    let mut steps = Vec::new();
    for statement in &small.programs[rank] {
        let mut kernels: Vec<Vec<Transfer>> = Vec::new();
        for call in statement.leaves() {
            let Call::Transfer(written) = call else {
                steps.push(Step::Plain(call.clone()));
                continue;
            };
            for call in expand(written) {
                if call.kind.is_collective() && call.count == 0 {
                    steps.push(Step::Dropped(call));
                } else if call.kind.is_collective() && is_alone(small, call.comm, rank) {
                    steps.push(Step::Alone(call));
                } else if let Some(kernel) = kernels.iter_mut().find(|k| k[0].comm == call.comm) {
                    kernel.push(call);
                } else {
                    kernels.push(vec![call]);
                }
            }
        }
        if !kernels.is_empty() {
            steps.push(Step::Launch(kernels));
        }
    }
    steps
}

fn is_alone(small: &Small, name: Name, rank: Rank) -> bool {
    small.seat(name, rank) == Some((0, 1))
}

fn expand(call: &Transfer) -> Vec<Transfer> {
    let part = |kind, counts: &[usize], target: usize| Transfer {
        kind,
        count: counts[target],
        target,
        ..call.clone()
    };
    let input = |member| call.input.map(|place| place.skip(offset(&call.counts, member)));
    let output = |counts, member| call.output.map(|place| place.skip(offset(counts, member)));
    let members = 0..call.counts.len();
    match call.kind {
        Kind::AllGatherV => members
            .map(|root| Transfer {
                output: output(&call.counts, root),
                ..part(Kind::Broadcast, &call.counts, root)
            })
            .collect(),
        Kind::ReduceScatterV => members
            .map(|root| Transfer { input: input(root), ..part(Kind::Reduce, &call.counts, root) })
            .collect(),
        Kind::AllToAllV => members
            .flat_map(|peer| {
                let send = Transfer { input: input(peer), ..part(Kind::Send, &call.counts, peer) };
                let recv = Transfer {
                    output: output(&call.recv_counts, peer),
                    ..part(Kind::Recv, &call.recv_counts, peer)
                };
                [send, recv]
            })
            .collect(),
        _ => vec![call.clone()],
    }
}
