//! Lanes of a warp that are at the same instruction of the same call.

use super::calls::FrameId;
use crate::ptx::Mask;

/// The most times that a path may branch back in one turn.
const LAPS_A_TURN: u32 = 256;
/// The most polling laps that one round of a waiting loop may have, and still be noticed.
const LONGEST_ROUND: u32 = 64;

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub frame: FrameId,
    pub position: u32,
    /// Never empty, and disjoint from those of the warp's other paths.
    pub lanes: Mask,
    pub state: State,
    pub laps: Laps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// It has used up its turn.
    Paused,
    /// It has gone round a loop that read what it had read before, and changed nothing.
    Spinning,
    /// `votes` has the lanes whose predicate is true, for an instruction that has one.
    AtBarrier {
        barrier: Barrier,
        votes: Mask,
    },
    AtWarpSync {
        members: Mask,
        votes: Mask,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Barrier {
    pub number: u32,
    /// `None` for the whole block.
    pub threads: Option<u32>,
}

/// Tells a loop that waits from one that works. A lap ends at each branch back.
///
/// A strong load alone is no sign of waiting, since NCCL reads all its data so. A store alone is no
/// sign of work, since PAT's waiting loops store what they have polled. This only decides when a
/// path gives up its turn: that it is stuck is proved in `wait.rs`.
#[derive(Clone, Copy, Default)]
pub(super) struct Laps {
    in_this_turn: u32,
    /// A digest of the addresses and values of this lap's strong loads; 0 if it has none.
    polled: u64,
    pub has_changed_memory: bool,
    /// The digest of an earlier lap, renewed ever more rarely, as in Brent's search for a cycle.
    anchor: u64,
    since_change: u32,
}

impl Laps {
    pub fn start_turn(&mut self) {
        self.in_this_turn = 0;
    }

    #[inline(always)]
    pub fn note_poll(&mut self, address: u64, values: u64) {
        const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
        self.polled =
            ((self.polled ^ address).wrapping_mul(MIX).rotate_left(29) ^ values).wrapping_mul(MIX) | 1;
    }

    /// Returns the state in which the path starts its next lap.
    pub fn end_lap(&mut self) -> State {
        let polled = std::mem::take(&mut self.polled);
        if std::mem::take(&mut self.has_changed_memory) {
            (self.anchor, self.since_change) = (0, 0);
        } else if polled != 0 {
            if polled == self.anchor {
                self.since_change = 0;
                return State::Spinning;
            }
            self.since_change = self.since_change.wrapping_add(1);
            if self.since_change.is_power_of_two() || self.since_change.is_multiple_of(LONGEST_ROUND) {
                self.anchor = polled;
            }
        }
        self.in_this_turn += 1;
        if self.in_this_turn < LAPS_A_TURN { State::Ready } else { State::Paused }
    }

    /// For two paths that become one.
    pub fn merge(&mut self, other: Self) {
        self.in_this_turn = self.in_this_turn.max(other.in_this_turn);
        self.has_changed_memory |= other.has_changed_memory;
        if other.polled != 0 {
            self.note_poll(other.polled, 0);
        }
    }
}
