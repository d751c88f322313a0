//! Rings in which each rank awaits one neighbour and then signals the other,
//! each by a random means. Such a ring hangs without all the favours that its
//! means rely on, so it reaches the sets of two and three favours that damage
//! to a correct schedule almost never does.

use crate::dice::Dice;
use crate::small::{Call, Comm, Name, Shape, Small, Stream};
use crate::transfer::{Kind, Transfer};

use super::comms;

pub fn schedule(dice: &mut Dice) -> Small {
    let ranks = dice.pick(&[2, 3, 3]);
    let mut small = Small::new(ranks);
    comms::ring(dice, &mut small);
    let private = small.comms.len();
    let shape = Shape::Lists((0..ranks).map(|rank| vec![rank]).collect());
    small.comms.push(Comm { shape, nonblocking: false });

    let mut awaits = vec![Vec::new(); ranks];
    let mut signals = vec![Vec::new(); ranks];
    for name in 1..private {
        small.comms[name].nonblocking = dice.chance(10);
        let pair = (0..ranks).find_map(|rank| small.members(name, rank)).expect("a pair");
        let stream = dice.pick(&[1, 2, 2]);
        let [signal, wait] = link(dice, name, stream);
        // A cold link holds both hosts, which hides all subtler waits.
        if signal.stream().is_some() && dice.chance(85) {
            for &rank in &pair {
                small.programs[rank].extend([transfer(Kind::AllToAll, name, 0, 0), Call::Sync(0)]);
            }
        }
        signals[pair[0]].push(signal);
        awaits[pair[1]].push(wait);
    }
    for (rank, program) in small.programs.iter_mut().enumerate() {
        program.append(&mut awaits[rank]);
        match dice.below(10) {
            0 | 1 => program.push(Call::Sync(1)),
            2..5 => program.push(Call::Destroy(private)),
            5 => program.extend([Call::Record(0, 1), Call::Wait(0, 2)]),
            _ => {}
        }
        program.append(&mut signals[rank]);
    }
    small
}

/// Member 0's call, on `stream`, and member 1's, on stream 1.
fn link(dice: &mut Dice, name: Name, stream: Stream) -> [Call; 2] {
    let pair = |first, second, targets: [usize; 2]| {
        [transfer(first, name, targets[0], stream), transfer(second, name, targets[1], 1)]
    };
    match dice.below(13) {
        0..3 => pair(Kind::Send, Kind::Recv, [1, 0]),
        3..6 => pair(Kind::Recv, Kind::Send, [1, 0]),
        6..9 => {
            let kind = dice.pick(&Kind::COLLECTIVES);
            pair(kind, kind, [dice.below(2); 2])
        }
        9..12 => [Call::HostBarrier(name), Call::HostBarrier(name)],
        _ => [Call::Destroy(name), Call::Destroy(name)],
    }
}

fn transfer(kind: Kind, name: Name, target: usize, stream: Stream) -> Call {
    Call::Transfer(Transfer { target, stream, ..Transfer::new(kind, name, 2) })
}
