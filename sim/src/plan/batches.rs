//! The order in which a kernel takes its peers, on a communicator of more than eight members.
//!
//! NCCL gives each link a *round*, which depends on how the members are spread over hosts
//! (`ncclP2pSchedule`). A channel runs eight rounds at a time, and one such *batch* after the other
//! (`addWorkBatchToPlan`).

use super::{Job, Kernel, Op, Plan, PortKind, Wire};
use crate::{CommName, CommRank, IndexMap, IndexSet, OpId, PortId, Verb, WorldRank};

const ROUNDS_PER_BATCH: u32 = 8;

/// How many consecutive world ranks share a host, in each placement that a verdict covers.
pub const RANKS_PER_HOST: [u32; 5] = [1, 2, 4, 8, u32::MAX];

/// The rounds of one communicator.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Rounds {
    /// Each member's place, when they are listed host by host.
    places: Vec<u32>,
    /// Consecutive places form teams of this size, each within one host.
    team_size: u32,
    /// For each distance between two teams, its turn.
    turns: Vec<u32>,
}

impl Rounds {
    pub fn new(members: &[WorldRank], ranks_per_host: u32) -> Self {
        let mut hosts: IndexMap<u32, Vec<usize>> = IndexMap::default();
        for (member, rank) in members.iter().enumerate() {
            hosts.entry(rank.0 / ranks_per_host).or_default().push(member);
        }
        let divides_all = |size: &u32| hosts.values().all(|host| (host.len() as u32).is_multiple_of(*size));
        let team_size = match hosts.len() {
            1 => members.len() as u32,
            _ => [8, 4, 2].into_iter().find(divides_all).unwrap_or(1),
        };
        let mut places = vec![0; members.len()];
        (0..).zip(hosts.values().flatten()).for_each(|(place, &member)| places[member] = place);

        // Distances go by the triangular numbers, which meet every residue of a power of two.
        let teams = members.len() / team_size as usize;
        let modulus = teams.next_power_of_two();
        let distances = (0..modulus).map(|k| k * (k + 1) / 2 % modulus).filter(|&distance| distance < teams);
        let mut turns = vec![0; teams];
        (0..).zip(distances).for_each(|(turn, distance)| turns[distance] = turn);
        Self { places, team_size, turns }
    }

    /// The batch of the messages that the member `me` has at a port.
    pub fn batch(&self, me: CommRank, port: PortKind) -> u32 {
        let place = |offset| self.places[me.0.strict_add_signed(offset) as usize];
        let (from, to) = match port {
            PortKind::Send(offset) => (place(0), place(offset)),
            PortKind::Recv(offset) => (place(offset), place(0)),
            _ => return 0,
        };
        let (size, teams) = (self.team_size, self.turns.len() as u32);
        let turn = self.turns[((teams + to / size - from / size) % teams) as usize];
        (turn * size + (size + to % size - from % size) % size) / ROUNDS_PER_BATCH
    }
}

/// How many of its peers a kernel has messages with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    OneLink,
    /// The first position and the number of its messages on each of two links, that from the lower rank first.
    OnePeer([(u32, u32); 2]),
    SomeLinks,
    /// As many to and from each of the other members.
    AllAlike,
}

fn reach(plan: &Plan, kernel: &Kernel, members: usize) -> Reach {
    let messages = &plan.ops[kernel.messages().start as usize..kernel.ops.end as usize];
    let offset = |op: &Op| plan.port(op.port).0.peer_offset();
    let remote = || messages.iter().filter(|op| offset(op) != Some(0));
    let Some(last) = remote().next_back() else { return Reach::OneLink };
    match remote().count() {
        count if count == last.stage as usize => Reach::OneLink,
        count if count == 2 * (members - 1) * last.stage as usize => Reach::AllAlike,
        _ if remote().all(|op| offset(op) == offset(last)) => {
            Reach::OnePeer([true, false].map(|is_upward| {
                let mut on_link =
                    remote().filter(|op| ((op.verb == Verb::Send) == (offset(op) > Some(0))) == is_upward);
                on_link.next().map_or((0, 0), |first| (first.index, 1 + on_link.count() as u32))
            }))
        }
        _ => Reach::SomeLinks,
    }
}

impl Job<'_> {
    /// The communicators on which batches can hold a run up. They cannot where kernels that reach all
    /// members, or exchange with one, meet only their like, since both ends of a link give it the same round.
    pub(super) fn batched_names(&self) -> IndexSet<CommName> {
        let comms = &self.program.comms;
        let wide: IndexSet<_> = comms
            .ids()
            .filter(|&comm| comms.members(comm).len() > ROUNDS_PER_BATCH as usize)
            .map(|comm| comms.name_of(comm))
            .collect();
        if wide.is_empty() {
            return wide;
        }
        let mut seen: IndexMap<CommName, [bool; 4]> = IndexMap::default();
        let mut reaches = Vec::new();
        for plan in self.plans.iter() {
            let of_kernel = |kernel: &Kernel| {
                if kernel.messages().is_empty() || !wide.contains(&kernel.comm) {
                    return Reach::OneLink;
                }
                let members = self.transfer(plan.example, OpId(kernel.messages().start)).members;
                let reach = reach(plan, kernel, members as usize);
                let sort = match reach {
                    Reach::OneLink => 0,
                    Reach::OnePeer(_) => 1,
                    Reach::SomeLinks => 2,
                    Reach::AllAlike => 3,
                };
                seen.entry(kernel.comm).or_default()[sort] = true;
                reach
            };
            reaches.push(plan.kernels.iter().map(of_kernel).collect::<Vec<_>>());
        }
        let is_batched = |&(name, [one, pair, some, all]): &(CommName, [bool; 4])| {
            some || ((pair || (one && all)) && !self.like_meets_like(name, &reaches))
        };
        seen.into_iter().filter(is_batched).map(|(name, _)| name).collect()
    }

    fn like_meets_like(&self, name: CommName, reaches: &[Vec<Reach>]) -> bool {
        let at_port = |rank: WorldRank, port: PortId| {
            let (plan, reaches) = (self.plan(rank), &reaches[self.plan_index(rank)]);
            plan.port(port).1.ops.iter().map(move |&op| reaches[plan.op(op).kernel as usize])
        };
        self.ports_on(name).all(|(rank, port)| match self.wire(rank, port) {
            Wire::Peer(peer, Some(opposite)) => {
                at_port(rank, port).zip(at_port(peer, opposite)).all(|(ours, theirs)| ours == theirs)
            }
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(members: u32, ranks_per_host: u32, me: u32) -> Vec<u32> {
        let rounds = Rounds::new(&Vec::from_iter((0..members).map(WorldRank)), ranks_per_host);
        let to = |peer: u32| rounds.batch(CommRank(me), PortKind::Send(peer as i32 - me as i32));
        (0..members).map(to).collect()
    }

    #[test]
    fn batches_follow_the_hosts() {
        assert_eq!(batches(12, u32::MAX, 2), [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
        assert_eq!(batches(16, 8, 9), [1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        // The first eight distances are 0, 1, 3, 6, 10, 15, 5 and 12.
        assert_eq!(batches(16, 1, 0), [0, 0, 1, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0]);
    }
}
