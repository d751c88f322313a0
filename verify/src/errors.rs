//! Where NCCL is known to report an error in place of a wait that never ends.

use collcheck_sim::plan::{Job, Plan, Port, PortKind};
use collcheck_sim::{CommName, CommRank, IndexMap, OpId, Verb, WorldRank};

use crate::phrase::{At, CallDescriber};
use crate::unanswered;

/// For a schedule that can get stuck.
pub(crate) fn possible(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    unlike_first_messages(describer, job).or_else(|| destroyed_peer(describer, job))
}

/// Two members that are half the communicator apart connect both directions in one exchange, and
/// each takes the other's to be the mirror of its own (`ncclTransportP2pSetup`).
pub(crate) fn unlike_first_messages(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    let comms = &job.program.comms;
    let wholes = Vec::from_iter(job.plans.iter().map(made_of_messages));
    let wholes = |rank| &wholes[job.plan_index(rank)];
    let seats =
        |rank| wholes(rank).keys().filter_map(move |&name| Some((rank, name, comms.seat(name, rank)?)));
    job.program.ranks().flat_map(seats).find_map(|(rank, name, seat)| {
        let members = Some(comms.members(seat.comm)).filter(|members| members.len().is_multiple_of(2))?;
        let opposite = CommRank::new((seat.rank.index() + members.len() / 2) % members.len());
        let peer = members[opposite.index()];
        let first = |rank, me, peer| first_exchange(job.plan(rank), name, wholes(rank).get(&name)?, me, peer);
        let (op, [sends, receives]) = first(rank, seat.rank, opposite)?;
        let (theirs, mirrored) = first(peer, opposite, seat.rank)?;
        let call = |rank: WorldRank, op| format!("rank {rank}'s {}", describer.call(At::op(job, rank, op)));
        (mirrored != [receives, sends]).then(|| {
            format!(
                "NCCL may fail in place of waiting, as with \"Message truncated\": {} and {} connect the two, but not the same directions (NVIDIA/nccl issue 1279)",
                call(rank, op),
                call(peer, theirs)
            )
        })
    })
}

/// Each communicator of a plan, with its `all_to_all`, `gather` and `scatter` calls.
fn made_of_messages(plan: &Plan) -> IndexMap<CommName, Vec<OpId>> {
    let mut wholes = IndexMap::default();
    for port in plan.ports.keys() {
        wholes.entry(port.comm).or_insert_with(|| plan.made_of_messages(port.comm).collect());
    }
    wholes
}

/// The first call with `peer`, and whether its launch sends to that peer and receives from it.
fn first_exchange(
    plan: &Plan,
    comm: CommName,
    wholes: &[OpId],
    me: CommRank,
    peer: CommRank,
) -> Option<(OpId, [bool; 2])> {
    let first = |kind, from, to| {
        let whole = wholes.iter().copied().find(|&op| match plan.op(op).verb {
            Verb::Scatter => plan.op(op).root == from,
            Verb::Gather => plan.op(op).root == to,
            _ => true,
        });
        let by_hand = [false, true]
            .map(|is_captured| plan.ports.get(&Port { comm, kind, is_captured })?.ops.first().copied());
        by_hand.into_iter().flatten().chain(whole).min()
    };
    let offset = peer.0 as i32 - me.0 as i32;
    let firsts = [first(PortKind::Send(offset), me, peer), first(PortKind::Recv(offset), peer, me)];
    let op = firsts.into_iter().flatten().min()?;
    Some((op, firsts.map(|other| other.is_some_and(|other| plan.op(other).kernel == plan.op(op).kernel))))
}

/// A rank that has destroyed a communicator refuses new connections, and closes its old ones.
fn destroyed_peer(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    unanswered::calls(job).find_map(|(rank, op, absent)| {
        let comm = job.plan(rank).port(job.plan(rank).op(op).port).0.comm;
        let port = Port::new(comm, PortKind::Destroy);
        let gone = absent.into_iter().find(|&other| job.plan(other).port_id(port).is_some())?;
        Some(format!(
            "NCCL may fail in place of the hang, with a refused or closed connection: rank {gone} destroys `{}`, and never answers rank {rank}'s {}",
            describer.comm(comm),
            describer.call(At::op(job, rank, op))
        ))
    })
}
