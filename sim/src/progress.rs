//! Whom an operation waits for. This is the table of `docs/model.md`, "Progress", and the only one:
//! the machine runs schedules by it, and `diagnose` reads logs by it.

use crate::Verb;

/// Who must have posted the matching operation before one can finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Nobody,
    /// The other end of a message.
    Peer,
    Root,
    Everyone,
}

/// A collective, a send or a recv, as far as its progress depends on it.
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
            (Verb::Recv | Verb::Send, _) => Awaited::Nobody,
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
            Awaited::Nobody if self.size_bytes > limit_bytes => {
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
        if self.verb.is_message() { Awaited::Peer } else { Awaited::Everyone }
    }
}
