//! From addresses to allocations.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Memory {
    /// By id.
    pub blocks: Vec<Block>,
    /// The ids of those that are not freed, by their start.
    living: BTreeMap<u64, usize>,
}

pub(super) struct Block {
    start: u64,
    end: u64,
    /// `None` for pinned memory of the host's.
    pub device: Option<u32>,
    /// Where it was allocated.
    pub stack: Option<u32>,
    /// That of the first call that communicates it.
    pub dtype: Option<u32>,
}

/// A block's id, and a start and an end in it, in bytes.
pub(super) type Region = (usize, u64, u64);

impl Memory {
    pub fn allocate(
        &mut self,
        start: u64,
        size_bytes: u64,
        device: Option<u32>,
        stack: Option<u32>,
    ) -> usize {
        self.living.insert(start, self.blocks.len());
        self.blocks.push(Block { start, end: start.saturating_add(size_bytes), device, stack, dtype: None });
        self.blocks.len() - 1
    }

    pub fn free(&mut self, start: u64) -> Option<usize> {
        self.living.remove(&start)
    }

    /// In the block that holds its start. It may run past that block's end.
    pub fn region(&self, start: u64, size_bytes: u64) -> Option<Region> {
        let (_, &id) =
            self.living.range(..=start).next_back().filter(|(_, id)| start < self.blocks[**id].end)?;
        let offset = start - self.blocks[id].start;
        Some((id, offset, offset.saturating_add(size_bytes)))
    }

    pub fn is_inside(&self, (id, _, end): Region) -> bool {
        end <= self.blocks[id].end - self.blocks[id].start
    }

    /// The parts of the range in each block.
    pub fn regions(&self, [start, end]: [u64; 2]) -> Vec<Region> {
        let blocks = self.living.range(..end).rev().map(|(_, &id)| (id, &self.blocks[id]));
        let part = |(id, block): (usize, &Block)| {
            (id, start.max(block.start) - block.start, end.min(block.end) - block.start)
        };
        blocks.take_while(|(_, block)| block.end > start && start < end).map(part).collect()
    }
}
