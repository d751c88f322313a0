//! Which bytes of global memory a kernel has read and written.

use std::collections::BTreeMap;

use super::address::AREA;
use super::registers::lanes;
use crate::ptx::{Lanes, Mask, Space};

/// A kernel that strides can touch any number of ranges, and each takes memory.
const MOST_RANGES: usize = 1 << 20;

#[derive(Default)]
pub struct Touched {
    pub reads: Ranges,
    /// Atomics count as writes.
    pub writes: Ranges,
}

#[derive(Default)]
pub struct Ranges {
    /// The end of each by its start. None touches another.
    ends: BTreeMap<u64, u64>,
    has_overflowed: bool,
}

impl Ranges {
    /// Each start and end, or `None` if there are more than `most`.
    pub fn list(&self, most: usize) -> Option<Vec<[u64; 2]>> {
        let is_whole = !self.has_overflowed && self.ends.len() <= most;
        is_whole.then(|| self.ends.iter().map(|(&start, &end)| [start, end]).collect())
    }

    #[inline(never)]
    pub(super) fn note(&mut self, space: Space, addresses: &Lanes, mask: Mask, size_bytes: u64) {
        if self.has_overflowed || !matches!(space, Space::Global | Space::Generic) {
            return;
        }
        let (mut start, mut end) = (0, 0);
        for address in lanes(mask).map(|lane| addresses[lane]).filter(|address| address & AREA == 0) {
            if !(start..=end).contains(&address) {
                self.add(start, end);
                (start, end) = (address, address);
            }
            end = end.max(address + size_bytes);
        }
        self.add(start, end);
    }

    fn add(&mut self, mut start: u64, mut end: u64) {
        if start == end {
            return;
        }
        while let Some((&first, &last)) =
            self.ends.range(..=end).next_back().filter(|other| *other.1 >= start)
        {
            self.ends.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.ends.insert(start, end);
        self.has_overflowed = self.ends.len() > MOST_RANGES;
    }
}
