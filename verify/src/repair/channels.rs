//! Which calls of different ranks belong together. Unlike a plan, this can be made of any schedule,
//! and takes an uneven form for one call.

use collcheck_sim::flat::Call;
use collcheck_sim::program::Program;
use collcheck_sim::{CommId, CommName, Verb, WorldRank};
use rustc_hash::FxHashMap;

use super::calls::Calls;

/// A sequence of one rank's calls, whose k-th meets the k-th of its partners.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    Collectives(CommId),
    /// A verb, with the other end's rank in the communicator.
    Messages(CommId, Verb, i64),
    /// Calls that meet only calls of the same verb.
    Alike(CommName, Verb),
}

/// Another rank's side of a call's channel.
pub(super) struct Partner<'a> {
    pub rank: usize,
    /// The positions of all its calls there.
    pub calls: &'a [usize],
}

pub(super) struct Channels<'a> {
    program: &'a Program,
    calls: &'a Calls,
    /// By rank, and by whether the calls are captured, since those have an order of their own.
    positions: FxHashMap<(usize, bool, Channel), Vec<usize>>,
    /// By rank and position, whether a capture is open just before it.
    in_capture: Vec<Vec<bool>>,
}

impl<'a> Channels<'a> {
    pub fn new(program: &'a Program, calls: &'a Calls) -> Self {
        let mut channels = Self { program, calls, positions: FxHashMap::default(), in_capture: Vec::new() };
        for (rank, tokens) in calls.ranks.iter().enumerate() {
            let (mut open, mut in_capture) = (0, vec![false]);
            for token in tokens {
                let verb = token.call().map(|call| call.verb);
                open +=
                    i32::from(verb == Some(Verb::BeginCapture)) - i32::from(verb == Some(Verb::EndCapture));
                in_capture.push(open > 0);
            }
            channels.in_capture.push(in_capture);
            for (at, token) in tokens.iter().enumerate() {
                if let Some(channel) = token.call().and_then(|call| channels.channel(rank, call)) {
                    let key = (rank, channels.is_captured_call(rank, at), channel);
                    channels.positions.entry(key).or_default().push(at);
                }
            }
        }
        channels
    }

    /// Whether a call that stands at this position, or is put before it, is between the ends of a capture.
    pub fn is_captured(&self, rank: usize, at: usize) -> bool {
        self.in_capture[rank][at]
    }

    fn is_captured_call(&self, rank: usize, at: usize) -> bool {
        self.is_captured(rank, at) && self.calls.call(rank, at).is_some_and(|call| call.verb.communicates())
    }

    /// The rank's place in the call's communicator, and all members.
    pub fn seat(&self, rank: usize, call: &Call) -> Option<(usize, &'a [WorldRank])> {
        let seat = self.program.comms.seat(CommName::new(call.comm?), WorldRank::new(rank))?;
        Some((seat.rank.index(), self.program.comms.members(seat.comm)))
    }

    fn channel(&self, rank: usize, call: &Call) -> Option<Channel> {
        let name = CommName::new(call.comm?);
        if matches!(
            call.verb,
            Verb::Init
                | Verb::Destroy
                | Verb::Finalize
                | Verb::HostBarrier
                | Verb::Register
                | Verb::AllToAllV
        ) {
            return Some(Channel::Alike(name, call.verb));
        }
        let comm = self.program.comms.seat(name, WorldRank::new(rank))?.comm;
        if call.verb.is_message() {
            return Some(Channel::Messages(comm, call.verb, call.target));
        }
        let is_launched = call.verb.communicates()
            && !call.verb.is_one_sided()
            && call.is_launched(self.program.comms.members(comm).len());
        is_launched.then_some(Channel::Collectives(comm))
    }

    fn on(&self, rank: usize, is_captured: bool, channel: Channel) -> &[usize] {
        self.positions.get(&(rank, is_captured, channel)).map_or(&[], Vec::as_slice)
    }

    /// The positions of all the rank's calls in this call's channel.
    pub fn beside(&self, rank: usize, at: usize) -> &[usize] {
        let channel = self.calls.call(rank, at).and_then(|call| self.channel(rank, call));
        channel.map_or(&[], |channel| self.on(rank, self.is_captured_call(rank, at), channel))
    }

    /// A call's index in its channel, and how many calls the rank makes there.
    pub fn index(&self, rank: usize, at: usize) -> Option<(usize, usize)> {
        let own = self.beside(rank, at);
        Some((own.binary_search(&at).ok()?, own.len()))
    }

    pub fn partners(&self, rank: usize, at: usize) -> Vec<Partner<'_>> {
        let partners = || {
            let call = self.calls.call(rank, at)?;
            let (channel, is_captured) = (self.channel(rank, call)?, self.is_captured_call(rank, at));
            // All members of the parent take part in a split.
            let parent =
                self.program.comms.decl(CommName::new(call.comm?)).parent.filter(|_| call.verb == Verb::Init);
            let (me, members) =
                self.seat(rank, &Call::on(call.verb, parent.map_or(call.comm?, CommName::index)))?;
            let Channel::Messages(comm, verb, peer) = channel else {
                let others = members.iter().map(|member| member.index()).filter(|&other| other != rank);
                return Some(
                    others.map(|rank| Partner { rank, calls: self.on(rank, is_captured, channel) }).collect(),
                );
            };
            let rank = members.get(usize::try_from(peer).ok()?)?.index();
            Some(vec![Partner {
                rank,
                calls: self.on(rank, is_captured, Channel::Messages(comm, verb.counterpart(), me as i64)),
            }])
        };
        partners().unwrap_or_default()
    }

    /// The rank and position of each call that this one meets.
    pub fn counterparts(&self, rank: usize, at: usize) -> Vec<(usize, usize)> {
        let Some((index, _)) = self.index(rank, at) else { return Vec::new() };
        self.partners(rank, at)
            .iter()
            .filter_map(|partner| Some((partner.rank, *partner.calls.get(index)?)))
            .collect()
    }

    pub fn counterpart_on(&self, other: usize, rank: usize, at: usize) -> Option<usize> {
        self.counterparts(rank, at).into_iter().find(|found| found.0 == other).map(|found| found.1)
    }
}
