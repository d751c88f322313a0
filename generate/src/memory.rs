//! Which buffers a call reads and writes, and their lives from `alloc` to `free`.

use collcheck_sim::float::is_float;
use collcheck_sim::{DType, Verb};
use smallvec::smallvec;

use crate::values::{Bounds, Usage};
use crate::windows::whole;
use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Buffer, Call, Members, Range};

/// What is known of one buffer.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    bounds: Bounds,
    written: bool,
    /// By a call of the launch that is being built. Calls in one launch are never ordered.
    taken: bool,
    freed: bool,
}

/// What one captured call does to the buffers, at each replay.
#[derive(Clone, Copy)]
pub(crate) struct Flow {
    /// `None` for a `compute`.
    source: Option<(Usage, Range)>,
    /// Whether the input still had its given contents, which suit the call whatever their bounds.
    was_fresh: bool,
    output: Range,
    before: Held,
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
        self.store(Some((usage, input)), output);
    }

    /// Likewise, or without a `source` for a `compute`.
    pub fn store(&mut self, source: Option<(Usage, Range)>, output: Range) {
        if let Some(flows) = &mut self.captured_flows {
            let was_fresh = source.is_some_and(|(_, input)| !self.held[input.buffer].written);
            flows.push(Flow { source, was_fresh, output, before: self.held[output.buffer] });
        }
        let bounds =
            source.map_or(Bounds::COMPUTED, |(usage, input)| usage.result(self.held[input.buffer].bounds));
        let held = &mut self.held[output.buffer];
        (held.bounds, held.written) = (held.bounds.join(bounds), true);
    }

    /// A capture runs nothing.
    pub fn undo(&mut self, flows: &[Flow]) {
        flows.iter().rev().for_each(|flow| self.held[flow.output.buffer] = flow.before);
        self.release_buffers();
    }

    /// Notes a replay. Says no, and notes nothing, if a float result of it might round.
    pub fn repeat(&mut self, flows: &[Flow]) -> bool {
        let before = self.held.clone();
        for flow in flows {
            if let Some((usage, input)) = flow.source {
                let held = self.held[input.buffer];
                if !usage.admits(held.bounds) && (held.written || !flow.was_fresh) {
                    self.held = before;
                    return false;
                }
            }
            self.store(flow.source, flow.output);
        }
        true
    }

    /// For the buffers from `first` on, which no call has used yet.
    pub fn may_alloc(&mut self, dice: &mut Dice, first: usize) {
        for buffer in first..self.held.len() {
            if self.captured_flows.is_none() && self.tries(dice, Feature::Memory, 40) {
                self.push(&Vec::from_iter(self.flat.ranks()), &whole(Verb::Alloc, buffer));
            }
        }
    }

    /// A buffer is not used again after its `free`. A real run keeps its memory, and so would race.
    pub fn may_read_or_free(&mut self, dice: &mut Dice) {
        let ranks = Members::from_iter(self.flat.ranks());
        if self.tries(dice, Feature::Memory, 25)
            && let Some(buffer) = dice.any((0..self.held.len()).filter(|&it| !self.held[it].freed))
        {
            let reads = smallvec![Range { buffer, start: 0, len: None }];
            self.push(&ranks, &Call { reads, ..Call::new(Verb::HostAccess) });
        }
        let is_spare = |&buffer: &usize| {
            let is_window = self.windows.iter().any(|(_, window)| *window == buffer);
            !self.held[buffer].freed && !is_window && !self.is_in_a_graph(buffer)
        };
        if self.tries(dice, Feature::Memory, 50)
            && let Some(buffer) = dice.any((0..self.held.len()).filter(is_spare))
        {
            self.held[buffer].freed = true;
            self.push(&ranks, &whole(Verb::Free, buffer));
        }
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
            buffer.dtype == usage.dtype && buffer.len >= len && !held.taken && !held.freed && suits(held)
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
        self.flat.buffers.push(Buffer {
            name: String::new(),
            dtype: usage.dtype,
            len,
            len_by_rank: Vec::new(),
            contents: None,
        });
        self.contents.push(contents);
        self.held.push(Held { bounds, written: false, taken: false, freed: false });
        buffer
    }
}
