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
    spare_bytes: u64,
}

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self { left: steps, held: 0, spare_bytes: u64::MAX }
    }

    /// Keeps to so much memory.
    pub fn within(self, spare_bytes: u64) -> Self {
        Self { spare_bytes, ..self }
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
        // Tables that double take twice what they hold.
        if self.held <= MOST_HELD { self.take(items * 64) } else { Err(Exhausted::Memory) }
    }

    pub fn take(&mut self, bytes: u64) -> Result<()> {
        self.spare_bytes = self.spare_bytes.checked_sub(bytes).ok_or(Exhausted::Memory)?;
        Ok(())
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
