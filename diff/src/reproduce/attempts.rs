//! The runs that may show a hang, the plainest first.

use collcheck_backend_nccl::protocol::Transport;
use collcheck_backend_nccl::{Controls, Topology};
use collcheck_sim::program::Program;
use collcheck_sim::text::{bytes, count};
use collcheck_sim::{Favour, Verb, WorldRank};
use collcheck_verify::Course;

use crate::trial::{Change, Handling, Mode};

/// How often a run is repeated that needs NCCL's random ids to fall in some order, or its proxy thread to be late.
const TRIES_FOR_LUCK: usize = 8;

#[derive(Clone)]
pub struct Attempt {
    pub handling: Handling,
    pub topology: Topology,
}

impl Attempt {
    /// On one host, where a link holds no more than NCCL's own buffer.
    pub(super) fn new(handling: Handling) -> Self {
        Self { topology: Topology::new(Transport::Shm, Topology::MOST_RANKS_A_HOST), handling }
    }

    pub(super) fn on(self, transport: Transport) -> Self {
        Self { topology: Topology { transport, ..self.topology }, ..self }
    }

    /// Whether it has a setting that NCCL may refuse, so that an error shows nothing.
    pub(super) fn may_be_refused(&self) -> bool {
        let controls = self.handling.controls;
        controls.off_the_ring.is_some() || controls.checks_collectives
    }

    /// In words, but for its delays and its variables.
    pub(super) fn settings(&self, world_size: usize) -> Vec<String> {
        let Handling { is_warm, change, controls, .. } = self.handling;
        let size = self.topology.most_ranks_a_host;
        let mut settings = vec![
            match self.topology.transport {
                Transport::Socket => "each rank is a host, and they meet over sockets".to_owned(),
                _ if (size as usize) < world_size => {
                    format!("{size} ranks on each host, and sockets between hosts")
                }
                Transport::P2p => "the ranks are on one host, and meet in peer memory".to_owned(),
                Transport::Shm => "the ranks are on one host, and meet in shared memory".to_owned(),
            },
            if is_warm {
                "communicators are connected beforehand"
            } else {
                "communicators connect at first use"
            }
            .to_owned(),
        ];
        if let Change::Enlarged(extra_bytes) = change {
            settings.push(format!("each message that could be buffered is {} larger", bytes(extra_bytes)));
        }
        settings.extend(controls.slots.map(|slots| {
            let order = if controls.in_launch_order { ", in launch order" } else { "" };
            format!("a device runs {} at a time{order}", count(slots.into(), "kernel"))
        }));
        settings.extend(
            controls.free_waits.then(|| {
                "freeing memory waits for the device, and a launch for room in its queue".to_owned()
            }),
        );
        settings.extend(controls.checks_collectives.then(|| {
            "every collective holds the host, as one does when its size picks a new algorithm".to_owned()
        }));
        settings
    }
}

pub(super) fn of_hang(program: &Program, course: &Course, link_bytes: Option<u64>) -> Vec<Attempt> {
    let lacks = |favour| course.withheld.contains(favour);
    let controls = Controls {
        slots: course.slots.or(lacks(Favour::Concurrency).then_some(1)),
        in_launch_order: lacks(Favour::Concurrency) && course.slots.is_none(),
        free_waits: lacks(Favour::AsyncHost),
        one_channel: course.is_tight || lacks(Favour::Concurrency),
        link_bytes: link_bytes.filter(|_| !lacks(Favour::Buffering)),
        ..Controls::default()
    };
    let is_warm = !lacks(Favour::AsyncHost);
    let mut plain = Attempt::new(Handling {
        is_warm,
        controls,
        delays: course.delays.clone(),
        shares_private_memory: true,
        ..Handling::default()
    });
    match course.ranks_per_host {
        Some(1) => plain = plain.on(Transport::Socket),
        Some(size) => plain.topology.most_ranks_a_host = size.min(Topology::MOST_RANKS_A_HOST),
        None if course.loses_data => plain = plain.on(Transport::Socket),
        None => {}
    }

    let mut attempts = vec![plain.clone()];
    if lacks(Favour::AsyncHost) && program.has_abort() {
        let mut attempt = plain.clone().on(Transport::P2p);
        attempt.handling.controls.abort_waits = true;
        attempts.push(attempt);
    }
    if lacks(Favour::Buffering) && Mode::Large.applies_to(program) {
        plain.handling = plain.handling.without_buffering(program.world_size());
        attempts.push(plain.clone());
    }
    let has_empty_recv = calls(program).any(|part| part.verb == Verb::Recv && part.count == 0);
    if has_empty_recv && course.ranks_per_host.is_none() {
        attempts.push(plain.clone().on(Transport::Socket));
    }
    // A collective holds the host only if it is its algorithm's first.
    let is_made = [Verb::AllReduce, Verb::AllGather, Verb::ReduceScatter]
        .map(|verb| calls(program).any(|part| part.verb == verb));
    for choice in (0..8).filter(|_| !is_warm && is_made.contains(&true)) {
        let is_off = [1, 2, 4].map(|bit| choice & bit != 0);
        if is_off.iter().zip(is_made).all(|(&is_off, is_made)| is_made || !is_off) {
            let mut attempt =
                if is_off[1] || is_off[2] { plain.clone().on(Transport::Socket) } else { plain.clone() };
            attempt.handling.controls.off_the_ring = Some(is_off);
            attempts.push(attempt);
        }
    }
    let tries = if course.needs_luck || course.loses_data { TRIES_FOR_LUCK } else { 1 };
    attempts.extend(std::iter::repeat_n(plain.clone(), tries - 1));
    if !is_warm && !may_meet_a_collective_by_hand(program) {
        plain.handling.controls.checks_collectives = true;
        attempts.extend(std::iter::repeat_n(plain, tries));
    }
    attempts
}

/// NCCL's check of collectives would hang there, whatever the finding is.
fn may_meet_a_collective_by_hand(program: &Program) -> bool {
    program.comms.ids().any(|comm| {
        let name = program.comms.name_of(comm);
        let made = |&rank: &WorldRank, is_counted: fn(Verb) -> bool| {
            let parts = program.calls(rank).flat_map(|(_, call)| call.action.parts());
            parts.filter(|part| part.comm == name && is_counted(part.verb)).count()
        };
        let members = program.comms.members(comm);
        let most = members.iter().map(|rank| made(rank, Verb::is_made_of_messages)).max().unwrap_or(0);
        members
            .iter()
            .any(|rank| made(rank, Verb::is_made_of_messages) < most && made(rank, Verb::is_message) > 0)
    })
}

fn calls(program: &Program) -> impl Iterator<Item = collcheck_sim::program::Transfer> {
    let calls = program.call_lists.iter().flat_map(|list| program.calls(list.ranks[0]));
    calls.flat_map(|(_, call)| call.action.written().parts())
}
