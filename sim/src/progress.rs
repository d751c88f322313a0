//! Whom an operation waits for. This is the table of `docs/reference/model.md`, "Progress", and the only one:
//! the machine runs schedules by it, and `diagnose` reads logs by it.

use crate::{Verb, VerbClass};

/// A link has so many slots, each an equal share of the buffer limit (`NCCL_STEPS`).
pub const LINK_SLOTS: u64 = 8;

/// How much `buffering` holds, if the user has said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferLimit(pub Option<u64>);

impl BufferLimit {
    /// For one message. The default is far more than NCCL has, so that `hangs` is certain.
    pub fn most_bytes(self) -> u64 {
        self.0.unwrap_or(256 << 20)
    }

    /// For all that is on one link. The default is what one channel holds on a network (`addP2pToPlan`).
    pub fn sure_bytes(self) -> u64 {
        self.0.unwrap_or(512 << 10)
    }
}

/// Given the sizes of an operation and then of those before it on its link, how far back the
/// first one is that must have been taken off the link to make room.
pub fn first_without_room(sizes_bytes: impl Iterator<Item = u64>, limit_bytes: u64) -> Option<u32> {
    let slots = |size: u64| match size > limit_bytes {
        true => LINK_SLOTS + 1,
        false => {
            (u128::from(size) * u128::from(LINK_SLOTS)).div_ceil(limit_bytes.max(1).into()).max(1) as u64
        }
    };
    let mut taken = 0;
    (0..).zip(sizes_bytes).find_map(|(back, size)| {
        taken += slots(size);
        (taken > LINK_SLOTS).then_some(back)
    })
}

/// Who must have posted the matching operation before one can finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Nobody,
    /// The other end of a message or a signal.
    Peer,
    Root,
    Everyone,
}

/// A collective, a message or a one-sided call, as far as its progress depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub verb: Verb,
    pub is_root: bool,
    pub size_bytes: u64,
}

impl Operation {
    /// Whom it waits for even if any amount can be buffered.
    #[inline(always)]
    pub fn always_awaits(self) -> Awaited {
        match (self.verb, self.is_root) {
            (Verb::Recv, _) if self.size_bytes > 0 => Awaited::Peer,
            (Verb::Recv | Verb::Send | Verb::Put | Verb::Signal, _) => Awaited::Nobody,
            (Verb::WaitSignal, _) => Awaited::Peer,
            (Verb::Broadcast | Verb::Scatter, true) | (Verb::Reduce | Verb::Gather, false) => Awaited::Nobody,
            (Verb::Broadcast | Verb::Scatter, false) => Awaited::Root,
            _ => Awaited::Everyone,
        }
    }

    /// Whom it waits for with the favour `buffering`. What only gives data, and gives more than the
    /// limit, waits for those who take it.
    #[inline(always)]
    pub fn awaits_with_buffering(self, limit_bytes: u64) -> Awaited {
        match self.always_awaits() {
            Awaited::Nobody if self.size_bytes > limit_bytes && !self.verb.is_one_sided() => {
                match (self.verb.is_message(), self.is_root) {
                    (true, _) => Awaited::Peer,
                    (false, true) => Awaited::Everyone,
                    (false, false) => Awaited::Root,
                }
            }
            awaited => awaited,
        }
    }

    #[inline(always)]
    pub fn awaits_without_buffering(self) -> Awaited {
        match self.verb.class() {
            VerbClass::Message => Awaited::Peer,
            VerbClass::OneSided => self.always_awaits(),
            _ => Awaited::Everyone,
        }
    }
}
