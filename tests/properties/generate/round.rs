//! A round is a set of matched calls that touch disjoint memory. If each rank
//! issues its share as one group, the round is safe.

use crate::dice::Dice;
use crate::small::{Call, Name, Place, Rank, Small, Stream};
use crate::transfer::{Dtype, Kind, Operator, Transfer};

/// Ranges are handed out below this index. The rest of a buffer is room for a
/// perturbed call to grow into without becoming bad input.
const USABLE_ELEMENTS: usize = 44;
const MAX_COUNT: usize = 4;

/// What rounds are drawn from. Chances are in percent.
pub struct Menu {
    /// `Send` stands for a send and its recv.
    pub kinds: Vec<Kind>,
    pub dtype: Dtype,
    /// For each communicator.
    pub max_parts: usize,
    pub zero_counts: usize,
    pub to_self: usize,
    pub tags: usize,
    pub in_place: usize,
    pub private_memory: usize,
}

pub struct Round {
    pub parts: Vec<Part>,
}

/// A collective's calls in communicator-rank order, or a send and then its recv.
pub type Part = Vec<(Rank, Transfer)>;

impl Menu {
    pub fn only(kind: Kind, dtype: Dtype) -> Self {
        Self {
            kinds: vec![kind],
            dtype,
            max_parts: 1,
            zero_counts: 0,
            to_self: 0,
            tags: 0,
            in_place: 0,
            private_memory: 100,
        }
    }

    /// A menu with some things switched off.
    pub fn some(dice: &mut Dice, dtype: Dtype) -> Self {
        let mut kinds = Kind::COLLECTIVES.to_vec();
        let share = dice.pick(&[20, 50, 100]);
        kinds.retain(|_| dice.chance(share));
        if dice.chance(25) {
            kinds.extend(Kind::UNEVEN);
        }
        if kinds.is_empty() || dice.chance(60) {
            kinds.extend(vec![Kind::Send; kinds.len().max(1)]);
        }
        Self {
            kinds,
            dtype,
            max_parts: dice.pick(&[1, 1, 2, 3]),
            zero_counts: dice.pick(&[0, 0, 20]),
            to_self: dice.pick(&[0, 0, 20]),
            tags: dice.pick(&[0, 0, 80]),
            in_place: dice.pick(&[0, 40, 80]),
            private_memory: dice.pick(&[0, 15]),
        }
    }

    fn count(&self, dice: &mut Dice) -> usize {
        if dice.chance(self.zero_counts) { 0 } else { dice.between(1, MAX_COUNT) }
    }
}

impl Round {
    pub fn new(dice: &mut Dice, small: &Small, comms: &[(Name, Vec<Rank>)], menu: &Menu) -> Self {
        let mut arenas: Vec<Arena> = (0..small.ranks()).map(|_| Arena::new(dice, small)).collect();
        let mut parts = Vec::new();
        for (name, members) in comms {
            for _ in 0..dice.between(1, menu.max_parts) {
                let mut part = part(dice, *name, members, menu);
                for (rank, call) in &mut part {
                    let (me, size) = small.seat(*name, *rank).expect("a member");
                    arenas[*rank].furnish(dice, call, me, size, menu);
                }
                parts.push(part);
            }
        }
        Self { parts }
    }

    /// The rank's calls, one list for each communicator.
    pub fn kernels(&self, rank: Rank) -> Vec<Vec<Transfer>> {
        let own = self.parts.iter().flatten().filter(|(caller, _)| *caller == rank);
        let calls: Vec<Transfer> = own.map(|(_, call)| call.clone()).collect();
        calls.chunk_by(|a, b| a.comm == b.comm).map(<[Transfer]>::to_vec).collect()
    }
}

fn part(dice: &mut Dice, name: Name, members: &[Rank], menu: &Menu) -> Part {
    let size = members.len();
    let call = Transfer {
        target: dice.below(size),
        op: dice.pick(&Operator::ALL),
        dtype: menu.dtype,
        ..Transfer::new(dice.pick(&menu.kinds), name, menu.count(dice))
    };
    let mut part: Part = members.iter().map(|&rank| (rank, call.clone())).collect();
    match call.kind {
        Kind::Send => {
            let to = call.target;
            let from = if size == 1 || dice.chance(menu.to_self) {
                to
            } else {
                (to + dice.between(1, size - 1)) % size
            };
            let recv = Transfer { kind: Kind::Recv, target: from, ..call.clone() };
            part = vec![(members[from], call), (members[to], recv)];
        }
        Kind::AllGatherV | Kind::ReduceScatterV => {
            let counts: Vec<usize> = (0..size).map(|_| menu.count(dice)).collect();
            for (_, call) in &mut part {
                call.counts.clone_from(&counts);
            }
        }
        Kind::AllToAllV => {
            for from in 0..size {
                for to in 0..size {
                    let count = menu.count(dice);
                    part[from].1.counts.push(count);
                    part[to].1.recv_counts.push(count);
                }
            }
        }
        _ => {}
    }
    let tag = dice.below(3);
    for (_, call) in &mut part {
        call.tag = dice.chance(menu.tags).then_some(tag);
    }
    part
}

/// The calls as one statement: a group, unless a single call can stand alone.
pub fn launch(dice: &mut Dice, calls: Vec<Transfer>) -> Call {
    let mut calls: Vec<Call> = calls.into_iter().map(Call::Transfer).collect();
    if calls.len() == 1 && dice.chance(90) {
        return calls.remove(0);
    }
    if dice.chance(10) {
        let inner = calls.drain(..dice.between(1, calls.len())).collect();
        calls.insert(0, Call::Group(inner));
    }
    Call::Group(calls)
}

pub fn compute(dice: &mut Dice, small: &Small, stream: Stream) -> Call {
    let mut places = || {
        let mut arena = Arena::new(dice, small);
        (0..dice.below(3)).filter_map(|_| arena.closed(dice)).collect()
    };
    Call::Compute { read: places(), write: places(), stream }
}

/// The schedule must have a buffer.
pub fn copy(dice: &mut Dice, small: &Small, stream: Stream) -> Call {
    let mut arena = Arena::new(dice, small);
    let length = dice.between(1, 2 * MAX_COUNT);
    let mut ends = [0, 1].map(|_| arena.take(dice, length).expect("an empty arena has room"));
    dice.shuffle(&mut ends);
    Call::Copy { from: ends[0].limit(length), to: ends[1], stream }
}

/// Hands out disjoint ranges of one rank's buffers. Every round starts near
/// the front, so that rounds do touch each other's memory.
struct Arena {
    next: Vec<usize>,
}

impl Arena {
    fn new(dice: &mut Dice, small: &Small) -> Self {
        Self { next: small.buffers.iter().map(|_| dice.pick(&[0, 0, 1, 2, 5])).collect() }
    }

    fn take(&mut self, dice: &mut Dice, elements: usize) -> Option<Place> {
        let mut buffers = dice.permutation(self.next.len()).into_iter();
        let buffer = buffers.find(|&buffer| self.next[buffer] + elements <= USABLE_ELEMENTS)?;
        let place = Place::at(buffer, self.next[buffer]);
        self.next[buffer] += elements;
        Some(place)
    }

    fn closed(&mut self, dice: &mut Dice) -> Option<Place> {
        let elements = dice.between(1, 6);
        Some(self.take(dice, elements)?.limit(elements))
    }

    fn furnish(&mut self, dice: &mut Dice, call: &mut Transfer, me: usize, size: usize, menu: &Menu) {
        // A non-root is given the root's ranges, and must leave one untouched.
        let seat = if call.kind.has_root() { call.target } else { me };
        let (read, written) = call.lengths(seat, size);
        let (input, output) = match call.in_place_offsets(me) {
            Some((from, to)) if dice.chance(menu.in_place) => {
                let region = self.take(dice, read.max(written));
                (region.map(|place| place.skip(from)), region.map(|place| place.skip(to)))
            }
            _ if dice.chance(50) => (self.take(dice, read), self.take(dice, written)),
            _ => {
                let output = self.take(dice, written);
                (self.take(dice, read), output)
            }
        };
        let mut write_down = |place: Option<Place>, needed: usize| {
            let place = place.filter(|_| !dice.chance(menu.private_memory))?;
            // A range longer than the call needs must not count as touched.
            Some(if dice.chance(30) { place.limit(needed + dice.below(3)) } else { place })
        };
        call.input = write_down(input, read).filter(|_| call.kind != Kind::Recv);
        call.output = write_down(output, written).filter(|_| call.kind != Kind::Send);
    }
}
