//! Declares random communicators, and picks some for a round.

use crate::dice::Dice;
use crate::small::{Comm, Name, Rank, Shape, Small};

/// A list, several lists or a split, of any size from one member up.
pub fn any(dice: &mut Dice, small: &mut Small) {
    let ranks = small.ranks();
    let size = if dice.chance(15) { 1 } else { dice.between(2, ranks) };
    let order = dice.permutation(ranks);
    let shape = match dice.below(5) {
        0 | 1 => Shape::Lists(vec![order[..size].to_vec()]),
        2 => Shape::Lists(order.chunks_exact(size).map(<[Rank]>::to_vec).collect()),
        _ => {
            let parent = dice.below(small.comms.len());
            let mut colours: Vec<i64> = (0..ranks).map(|_| dice.pick(&[-1, 0, 0, 0, 0, 3, 3])).collect();
            // Every name must stand for at least one communicator.
            let founder = order.iter().find(|&&rank| small.members(parent, rank).is_some());
            colours[*founder.expect("the parent has a member")] = 0;
            Shape::Split { parent, colours }
        }
    };
    declare(small, shape);
}

/// All ranks, in any order.
pub fn everyone(dice: &mut Dice, small: &mut Small) {
    declare(small, Shape::Lists(vec![dice.permutation(small.ranks())]));
}

/// A pair for each two neighbours. Here a shared order and the order of first
/// use part ways, since only the second can be cyclic.
pub fn ring(dice: &mut Dice, small: &mut Small) {
    let order = dice.permutation(small.ranks());
    for (index, &rank) in order.iter().enumerate() {
        declare(small, Shape::Lists(vec![vec![rank, order[(index + 1) % order.len()]]]));
    }
}

fn declare(small: &mut Small, shape: Shape) {
    small.comms.push(Comm { shape, nonblocking: false });
}

/// From one to `most` communicators with these names that may share a launch.
pub fn choose(dice: &mut Dice, small: &Small, names: &[Name], most: usize) -> Vec<(Name, Vec<Rank>)> {
    let mut comms = Vec::new();
    for &name in names {
        for rank in 0..small.ranks() {
            let members = small.members(name, rank).filter(|members| members[0] == rank);
            comms.extend(members.map(|members| (name, members)));
        }
    }
    dice.shuffle(&mut comms);
    let nonblocking = small.comms[comms[0].0].nonblocking;
    comms.retain(|(name, _)| small.comms[*name].nonblocking == nonblocking);
    comms.truncate(most);
    comms
}
