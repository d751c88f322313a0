//! Where NCCL is known to report an error in place of a wait that never ends.

use collcheck_sim::plan::{Job, Plan, Port, PortKind, Wire};
use collcheck_sim::{CommName, OpId, PortId, Verb, WorldRank};

use crate::phrase::{At, CallDescriber};
use crate::unanswered;

/// For a schedule that can get stuck.
pub(crate) fn possible(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    unlike_first_messages(describer, job).or_else(|| destroyed_peer(describer, job))
}

/// Two members that are half the communicator apart connect both directions in one exchange, and
/// each takes the other's to be the mirror of its own (`ncclTransportP2pSetup`).
pub(crate) fn unlike_first_messages(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    let ports = |rank| (0..job.plan(rank).ports.len()).map(move |port| (rank, PortId::new(port)));
    job.program.ranks().flat_map(ports).find_map(|(rank, id)| {
        let (port, offers) = job.plan(rank).port(id);
        let Wire::Peer(peer, _) = job.wire(rank, id) else { return None };
        let (offset, comm) = (port.peer_offset().filter(|_| offers.new_link)?, job.comm(rank, port.comm));
        if 2 * offset.unsigned_abs() as usize != job.program.comms.members(comm).len() {
            return None;
        }
        let (op, [sends, receives]) = first_exchange(job.plan(rank), port.comm, offset)?;
        let (theirs, mirrored) = first_exchange(job.plan(peer), port.comm, -offset)?;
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

/// The first call with the peer at `offset`, and whether its launch sends to that peer and receives from it.
fn first_exchange(plan: &Plan, comm: CommName, offset: i32) -> Option<(OpId, [bool; 2])> {
    let whole = plan.made_of_messages(comm).find(|&op| plan.op(op).verb == Verb::AllToAll);
    let first = |kind| {
        plan.ports.get(&Port { comm, kind }).map(|offers| offers.ops[0]).into_iter().chain(whole).min()
    };
    let firsts = [PortKind::Send(offset), PortKind::Recv(offset)].map(first);
    let op = firsts.into_iter().flatten().min()?;
    Some((op, firsts.map(|other| other.is_some_and(|other| plan.op(other).kernel == plan.op(op).kernel))))
}

/// A rank that has destroyed a communicator refuses new connections, and closes its old ones.
fn destroyed_peer(describer: CallDescriber<'_>, job: &Job<'_>) -> Option<String> {
    unanswered::calls(job).find_map(|(rank, op, absent)| {
        let comm = job.plan(rank).port(job.plan(rank).op(op).port).0.comm;
        let port = Port { comm, kind: PortKind::Destroy };
        let gone = absent.into_iter().find(|&other| job.plan(other).port_id(port).is_some())?;
        Some(format!(
            "NCCL may fail in place of the hang, with a refused or closed connection: rank {gone} destroys `{}`, and never answers rank {rank}'s {}",
            describer.comm(comm),
            describer.call(At::op(job, rank, op))
        ))
    })
}
