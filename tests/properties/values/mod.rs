//! Safe schedules with given contents, and what they must leave in memory.

mod arithmetic;
mod narrow;
mod reference;

use crate::dice::Dice;
use crate::generate::round::{self, Menu, Round};
use crate::generate::streams::{Fences, Streams};
use crate::generate::{comms, polls};
use crate::small::{Buffer, Contents, Name, STREAMS, Small};
use crate::transfer::{Dtype, Kind};
pub use reference::Reference;

/// The reference follows the rounds as they are made, so it needs no matching
/// and no notion of streams or groups.
pub fn case(seed: u64) -> (Small, Reference) {
    let mut dice = Dice::new(seed);
    let dtype = dice.pick(&Dtype::ALL);
    let mut small = declarations(&mut dice, dtype);
    let mut menu = Menu::some(&mut dice, dtype);
    menu.kinds.extend([Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter]);
    let names: Vec<Name> = (0..small.comms.len()).collect();
    let streams = Streams::any(&mut dice);
    let mut fences = Fences::new(small.ranks(), 0);
    let mut reference = Reference::new(&small);

    for _ in 0..dice.between(1, 6) {
        if dice.chance(25) {
            let (rank, stream) = (dice.below(small.ranks()), dice.below(STREAMS));
            let copy = round::copy(&mut dice, &small, stream);
            reference.copy(rank, &copy);
            fences.append(&mut dice, &mut small, rank, vec![copy]);
        }
        let most = dice.between(1, 3);
        let comms = comms::choose(&mut dice, &small, &names, most);
        let mut round = Round::new(&mut dice, &small, &comms, &menu);
        streams.assign(&mut dice, &mut round);
        for part in &round.parts {
            reference.transfer(part);
        }
        for rank in 0..small.ranks() {
            let calls = round.kernels(rank).concat();
            if !calls.is_empty() {
                let launch = round::launch(&mut dice, calls);
                fences.append(&mut dice, &mut small, rank, vec![launch]);
            }
        }
    }
    polls::place(&mut dice, &mut small, 30);
    (small, reference)
}

fn declarations(dice: &mut Dice, dtype: Dtype) -> Small {
    let mut small = Small::new(dice.pick(&[2, 3, 3, 4, 4]));
    for name in 1..dice.between(1, 4) {
        comms::any(dice, &mut small);
        small.comms[name].nonblocking = dice.chance(15);
    }
    for _ in 0..dice.between(1, 2) {
        small.buffers.push(Buffer { dtype, contents: contents(dice, dtype) });
    }
    small
}

fn contents(dice: &mut Dice, dtype: Dtype) -> Contents {
    if dice.chance(20) {
        let mut small = || dice.below(41) as i64 - 20;
        return Contents::Linear { per_rank: small(), per_element: small(), first: small() };
    }
    // Magnitudes around the point where the dtype runs out.
    let edge_bits = match dtype {
        Dtype::I8 | Dtype::U8 => 8,
        Dtype::F8e4m3 => 9,
        Dtype::F16 | Dtype::F8e5m2 => 16,
        Dtype::I32 | Dtype::U32 => 32,
        _ => 62,
    };
    let values = (0..dice.pick(&[7, 11, 13])).map(|_| {
        let bits = dice.between(1, edge_bits);
        let magnitude = match dice.below(10) {
            0 => 0,
            1 | 2 => dice.below(20) as u64,
            3 => (1 << bits) - 1,
            4 => {
                // On a tie of some float format, or just past it, where
                // rounding twice goes wrong.
                let tie = (1_u64 << bits) >> dice.pick(&[3, 4, 8, 11, 24, 53]);
                (1 << bits) + tie + dice.below(2) as u64
            }
            5 | 6 => dice.bits() >> (64 - bits),
            7 => dice.bits() >> 1,
            _ => dice.bits() >> (64 - edge_bits),
        };
        magnitude as i64 * dice.pick(&[1, 1, -1])
    });
    Contents::Cycle { values: values.collect(), stride: dice.between(1, 6) }
}
