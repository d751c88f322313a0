//! Puts calls on streams, and orders rounds that share memory across them.

use crate::dice::Dice;
use crate::small::{Call, EVENTS, Rank, STREAMS, Small, Stream};

use super::round::Round;

#[derive(Clone, Copy)]
pub enum Streams {
    Main,
    PerName,
    PerRound,
    PerCall,
}

impl Streams {
    pub fn any(dice: &mut Dice) -> Self {
        dice.pick(&[Streams::Main, Streams::PerName, Streams::PerName, Streams::PerRound, Streams::PerCall])
    }

    pub fn assign(self, dice: &mut Dice, round: &mut Round) {
        let shared = dice.below(STREAMS);
        for (_, call) in round.parts.iter_mut().flatten() {
            call.stream = match self {
                Streams::Main => 0,
                Streams::PerName => call.comm % STREAMS,
                Streams::PerRound => shared,
                Streams::PerCall => dice.below(STREAMS),
            };
        }
    }
}

pub struct Fences {
    /// The streams of each rank's last round, which follow all earlier rounds.
    busy: Vec<Vec<Stream>>,
    /// The chance of leaving a fence out. That is a race unless something else,
    /// such as a shared communicator, happens to order the two.
    careless: usize,
}

impl Fences {
    pub fn new(ranks: usize, careless: usize) -> Self {
        Self { busy: vec![Vec::new(); ranks], careless }
    }

    /// Appends `calls` to the rank's program, ordered after the earlier ones.
    pub fn append(&mut self, dice: &mut Dice, small: &mut Small, rank: Rank, calls: Vec<Call>) {
        let mut streams: Vec<Stream> = calls.iter().flat_map(Call::leaves).filter_map(Call::stream).collect();
        streams.sort_unstable();
        streams.dedup();
        if !streams.is_empty() && !small.buffers.is_empty() {
            for busy in std::mem::replace(&mut self.busy[rank], streams.clone()) {
                if streams != [busy] && !dice.chance(self.careless) {
                    small.programs[rank].extend(fence(dice, busy, &streams));
                }
            }
        }
        small.programs[rank].extend(calls);
    }
}

fn fence(dice: &mut Dice, busy: Stream, next: &[Stream]) -> Vec<Call> {
    let event = dice.below(EVENTS);
    let record = Call::Record(event, busy);
    match dice.below(8) {
        0 => vec![Call::Sync(busy)],
        1 => vec![Call::SyncDevice],
        2 => vec![record, Call::SyncEvent(event)],
        3 => {
            let relay = dice.below(STREAMS);
            vec![record, Call::Wait(event, relay), Call::Sync(relay)]
        }
        _ => {
            let waiting = next.iter().filter(|&&stream| stream != busy);
            [record].into_iter().chain(waiting.map(|&stream| Call::Wait(event, stream))).collect()
        }
    }
}
