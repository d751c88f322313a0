//! Limits on work and on memory. Past one there is no answer, and never a guess.

/// Operands and pieces of terms that are kept, at some 32 bytes each.
pub(super) const MOST_HELD: u64 = 1 << 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exhausted {
    Steps,
    Memory,
}

pub(super) type Result<T> = std::result::Result<T, Exhausted>;

pub(super) struct Budget {
    /// The steps that are left.
    left: u64,
    held: u64,
    most_held: u64,
}

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self { left: steps, held: 0, most_held: MOST_HELD }
    }

    /// Keeps to so much memory. Tables that double take twice what they hold.
    pub fn within(self, bytes: u64) -> Self {
        Self { most_held: MOST_HELD.min(bytes / 64), ..self }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn spend(&mut self, steps: u64) -> Result<()> {
        let enough = steps <= self.left;
        self.left = self.left.saturating_sub(steps);
        if enough { Ok(()) } else { Err(Exhausted::Steps) }
    }

    pub fn hold(&mut self, items: u64) -> Result<()> {
        self.held += items;
        if self.held <= self.most_held { Ok(()) } else { Err(Exhausted::Memory) }
    }

    /// Leaves at most `steps`, and returns the rest for [`Self::refund`].
    pub fn set_aside_all_but(&mut self, steps: u64) -> u64 {
        let rest = self.left.saturating_sub(steps);
        self.left -= rest;
        rest
    }

    pub fn refund(&mut self, steps: u64) {
        self.left += steps;
    }
}
