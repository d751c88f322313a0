//! Which buffers a call reads and writes.

use collcheck_sim::DType;

use crate::values::{Bounds, Usage, is_float};
use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Buffer, Range};

/// What is known of one buffer.
pub(crate) struct Held {
    bounds: Bounds,
    written: bool,
    /// By a call of the launch that is being built. Calls in one launch are never ordered.
    taken: bool,
}

impl Builder<'_> {
    pub fn usage(&self, dtype: DType) -> Usage {
        Usage { dtype, reduction: None, free: self.allows(Feature::FreeFloats) }
    }

    pub fn release_buffers(&mut self) {
        self.held.iter_mut().for_each(|held| held.taken = false);
    }

    /// Room for `len` elements that `usage` may read, by preference an earlier result.
    pub fn input(&mut self, dice: &mut Dice, usage: Usage, len: u64) -> Range {
        if usage.free && usage.reduction.is_some() && is_float(usage.dtype) {
            self.used.insert(Feature::FreeFloats);
        }
        self.range(dice, usage, len, 75, |held| held.written && usage.admits(held.bounds))
    }

    /// Room for `len` elements to write.
    pub fn output(&mut self, dice: &mut Dice, usage: Usage, len: u64) -> Range {
        self.range(dice, usage, len, 25, |_| true)
    }

    /// Notes that `usage` of `input` leaves its result in `output`.
    pub fn flow(&mut self, usage: Usage, input: Range, output: Range) {
        self.store(usage.result(self.held[input.buffer].bounds), output);
    }

    pub fn store(&mut self, bounds: Bounds, output: Range) {
        let held = &mut self.held[output.buffer];
        (held.bounds, held.written) = (held.bounds.join(bounds), true);
    }

    fn range(
        &mut self,
        dice: &mut Dice,
        usage: Usage,
        len: u64,
        reuse_percent: usize,
        suits: impl Fn(&Held) -> bool,
    ) -> Range {
        let fitting = self.flat.buffers.iter().zip(&self.held).enumerate().filter(|(_, (buffer, held))| {
            buffer.dtype == usage.dtype && buffer.len >= len && !held.taken && suits(held)
        });
        let reused = dice.any(fitting.map(|(buffer, _)| buffer));
        let offset = if self.tries(dice, Feature::Offsets, 40) { dice.pick(&[1, 1, 2, 3, 5]) } else { 0 };
        let buffer = match reused.filter(|_| self.takes(dice, Feature::Reuse, reuse_percent)) {
            Some(buffer) => buffer,
            None => self.new_buffer(dice, usage, (len + offset + offset / 2).max(1)),
        };
        self.held[buffer].taken = true;
        let start = offset.min(self.flat.buffers[buffer].len - len);
        self.used.extend((start > 0).then_some(Feature::Offsets));
        Range { buffer, start, len: None }
    }

    fn new_buffer(&mut self, dice: &mut Dice, usage: Usage, len: u64) -> usize {
        let wrap = !is_float(usage.dtype) && self.takes(dice, Feature::WrapAround, 50);
        let (contents, bounds) = usage.contents(dice, self.flat.rank_items.len(), wrap);
        let buffer = self.held.len();
        let name = format!("x{buffer}");
        self.flat.buffers.push(Buffer {
            name,
            dtype: usage.dtype,
            len,
            len_by_rank: Vec::new(),
            contents: Some(contents),
        });
        self.held.push(Held { bounds, written: false, taken: false });
        buffer
    }
}
