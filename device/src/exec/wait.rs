//! A warp that waits for memory to change: leaving it alone, and proving that it is stuck.
//!
//! A warp whose turn changed nothing *dozes* until something that it read is different. That alone
//! proves nothing, since a loop may count its laps: NCCL's look at the abort flag once in 10,000.
//! A warp is *stuck* once it has come back to the very same registers with nothing changed. It
//! would then go round for ever, unless another thread changes something that it read on the way.

use super::Result;
use super::access::{Elements, Reach};
use super::block::Surroundings;
use super::calls::FrameId;
use super::grid::Effort;
use super::path::State;
use super::registers::lane_bits;
use super::step::Effects;
use super::warp::Warp;
use crate::ptx::{Access, LANES, Lanes, Mask};

/// A loop with more distinct loads than this is never left alone.
const MOST_READINGS: usize = 256;
/// The turns of a proof after which the registers are saved. A cycle is found if it is no longer
/// than the gap that follows. After the last, the proof is given up.
const CHECKPOINTS: [u32; 5] = [1, 1 << 14, 1 << 15, 1 << 16, 1 << 17];

/// A warp, and what is known of its waiting.
pub(super) struct Waiter {
    pub warp: Warp,
    pub rest: Rest,
    watch: Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rest {
    Awake,
    /// Its next turn is watched.
    Spinning,
    Dozing,
    /// Or all its threads are at barriers, or have ended.
    Stuck,
}

/// What a warp has loaded, each reading once.
#[derive(Default)]
pub(super) struct Watch {
    readings: Vec<Reading>,
}

struct Reading {
    access: Access,
    mask: Mask,
    addresses: Lanes,
    values: Elements,
}

#[inline(always)]
fn same(one: &Lanes, other: &Lanes, mask: Mask) -> bool {
    let mut difference = 0;
    for lane in 0..LANES {
        difference |= (one[lane] ^ other[lane]) & lane_bits(mask, lane);
    }
    difference == 0
}

impl Watch {
    #[inline(always)]
    pub fn note(&mut self, access: Access, addresses: &Lanes, mask: Mask, values: [&Lanes; 4]) {
        for known in self.readings.iter().filter(|known| (known.access, known.mask) == (access, mask)) {
            let mut is_same = same(&known.addresses, addresses, mask);
            for (known, values) in known.values.iter().zip(values).take(access.elements.into()) {
                is_same = is_same && same(known, values, mask);
            }
            if is_same {
                return;
            }
        }
        if self.is_whole() {
            self.readings.push(Reading {
                access,
                mask,
                addresses: *addresses,
                values: values.map(|each| *each),
            });
        }
    }

    fn is_whole(&self) -> bool {
        self.readings.len() <= MOST_READINGS
    }

    fn has_changed(&self, reach: &Reach) -> bool {
        self.readings
            .iter()
            .any(|known| reach.differs(known.access, &known.addresses, known.mask, known.values.each_ref()))
    }
}

impl Waiter {
    pub fn new(warp: Warp) -> Self {
        Self { warp, rest: Rest::Awake, watch: Watch::default() }
    }

    /// Gives the warp a turn, unless that is known to be of no use.
    pub fn advance(&mut self, around: &mut Surroundings, effort: Effort) -> Result<Effects> {
        if self.rest >= Rest::Dozing && !self.watch.has_changed(&around.reach(&self.warp.stack.local)) {
            let wants_proof = self.rest == Rest::Dozing && effort == Effort::Prove;
            return if wants_proof { self.prove(around) } else { Ok(Effects::default()) };
        }
        self.watch.readings.clear();
        let is_watched = self.rest != Rest::Awake;
        let effects = self.warp.turn(around, is_watched.then_some(&mut self.watch))?;
        self.settle(is_watched && !effects.has_moved);
        Ok(effects)
    }

    /// `was_idle` says that the last turn was watched, and changed nothing.
    fn settle(&mut self, was_idle: bool) {
        let has = |state| self.warp.paths.iter().any(|path| path.state == state);
        self.rest = if has(State::Paused) {
            Rest::Awake
        } else if !has(State::Spinning) {
            self.watch.readings.clear();
            Rest::Stuck
        } else if was_idle && self.watch.is_whole() {
            Rest::Dozing
        } else {
            Rest::Spinning
        };
    }

    /// Brent's search for a cycle, over the warp's turns.
    fn prove(&mut self, around: &mut Surroundings) -> Result<Effects> {
        let mut checkpoint: Option<Checkpoint> = None;
        for turn in 1..=CHECKPOINTS[CHECKPOINTS.len() - 1] {
            let effects = self.warp.turn(around, Some(&mut self.watch))?;
            self.settle(!effects.has_moved);
            if self.rest != Rest::Dozing {
                return Ok(effects);
            }
            if checkpoint.as_mut().is_some_and(|saved| saved.matches(&self.warp)) {
                self.rest = Rest::Stuck;
                break;
            }
            if CHECKPOINTS.contains(&turn) {
                checkpoint = Some(Checkpoint::of(&self.warp));
            }
        }
        Ok(Effects::default())
    }
}

/// All that decides what a warp does next, but for memory.
struct Checkpoint {
    paths: Vec<(FrameId, u32, Mask)>,
    /// Each live slot, for the lanes in which it is live.
    registers: Vec<Saved>,
}

struct Saved {
    slot: usize,
    mask: Mask,
    values: Lanes,
    predicate: Mask,
}

impl Checkpoint {
    fn of(warp: &Warp) -> Self {
        let (stack, mut registers) = (&warp.stack, Vec::new());
        for path in &warp.paths {
            let calls = std::iter::successors(Some((path.frame, path.position)), |&(frame, _)| {
                stack.frames[frame].caller
            });
            for (frame, position) in calls {
                let frame = &stack.frames[frame];
                registers.extend(frame.function.live_registers(position).map(|register| {
                    let slot = frame.first_slot + register as usize;
                    let (values, predicate) =
                        (stack.registers.values[slot].0, stack.registers.predicates[slot]);
                    Saved { slot, mask: path.lanes, values, predicate }
                }));
            }
        }
        Self {
            paths: warp.paths.iter().map(|path| (path.frame, path.position, path.lanes)).collect(),
            registers,
        }
    }

    fn matches(&mut self, warp: &Warp) -> bool {
        let registers = &warp.stack.registers;
        let differs = |saved: &Saved| {
            !same(&saved.values, &registers.values[saved.slot].0, saved.mask)
                || (saved.predicate ^ registers.predicates[saved.slot]) & saved.mask != 0
        };
        if let Some(different) = self.registers.iter().position(differs) {
            // It is likely the loop's counter, so it is tried first next time.
            self.registers.swap(0, different);
            return false;
        }
        self.paths.len() == warp.paths.len()
            && warp.paths.iter().all(|path| self.paths.contains(&(path.frame, path.position, path.lanes)))
    }
}
