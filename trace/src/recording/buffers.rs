//! Buffers for the allocations that communication uses.

use std::collections::BTreeMap;

use collcheck_sim::DType;
use collcheck_sim::flat::{Buffer, Range};
use collcheck_sim::syntax::{OriginTable, within_limit};
use rustc_hash::FxHashMap;

use super::events::{Event, Region};
use super::names::Names;

const UNNAMED: &str = "tensor";

/// A block takes the dtype of its first call. Ranks' blocks share a buffer if they can share its name.
#[derive(Default)]
pub(super) struct Buffers {
    pub all: Vec<Buffer>,
    names: Names,
    /// By the name that was asked for and the dtype, in the order in which they were handed out.
    alike: FxHashMap<(String, DType), Vec<usize>>,
    /// Of the rank whose events are being read.
    of_block: FxHashMap<u64, usize>,
}

impl Buffers {
    /// Goes on to the next rank. It takes all its events, since a block is touched before it is first sent.
    pub fn enter<'a>(&mut self, events: impl Iterator<Item = &'a Event>) {
        let (mut wanted, mut used) = (FxHashMap::default(), FxHashMap::default());
        let (mut unsent, mut windows) = (Vec::new(), Vec::new());
        // By block, the bits that any edge of its accesses has set.
        let mut edges: FxHashMap<u64, u64> = FxHashMap::default();
        self.of_block.clear();
        for event in events {
            let calls = match event {
                Event::Block { id, name, dtype } => {
                    unsent.extend(dtype.map(|dtype| (*id, dtype)));
                    wanted.insert(*id, name.as_str());
                    continue;
                }
                Event::Window { block, .. } => {
                    windows.push((*block, DType::U8));
                    continue;
                }
                Event::Access { reads, writes, .. } => {
                    for region in reads.iter().chain(writes) {
                        *edges.entry(region.block).or_default() |= region.start | region.end;
                    }
                    continue;
                }
                Event::Launch { calls, .. } => calls,
                _ => continue,
            };
            for call in calls {
                for region in call.input.iter().chain(&call.output).chain(&call.reads).chain(&call.writes) {
                    self.claim(
                        region.block,
                        wanted.get(&region.block).copied(),
                        call.dtype.unwrap_or(DType::U8),
                        &mut used,
                    );
                }
            }
        }
        for (block, dtype) in unsent.into_iter().chain(windows) {
            // Accesses that share an element, and no byte, would seem to race.
            let is_whole =
                edges.get(&block).is_none_or(|bits| bits.is_multiple_of(dtype.size_bytes() as u64));
            self.claim(
                block,
                wanted.get(&block).copied(),
                if is_whole { dtype } else { DType::U8 },
                &mut used,
            );
        }
    }

    fn claim<'a>(
        &mut self,
        block: u64,
        name: Option<&'a str>,
        dtype: DType,
        used: &mut FxHashMap<(&'a str, DType), usize>,
    ) {
        if !self.of_block.contains_key(&block) {
            let name = name.unwrap_or(UNNAMED);
            let count = used.entry((name, dtype)).or_default();
            let buffer = self.nth(name, dtype, *count);
            self.of_block.insert(block, buffer);
            *count += 1;
        }
    }

    /// Adds the names that were asked for, where a buffer could not have its own.
    pub fn add_names(&self, table: &mut OriginTable) {
        let alike =
            self.alike.iter().flat_map(|((name, _), all)| all.iter().map(move |&index| (index, name)));
        for (index, name) in BTreeMap::from_iter(alike) {
            if *name != self.all[index].name && name != UNNAMED {
                table.add_name(&within_limit(name), &self.all[index].name);
            }
        }
    }

    /// `None` if the block is no buffer.
    pub fn whole(&self, block: u64) -> Option<Range> {
        Some(Range { buffer: *self.of_block.get(&block)?, start: 0, len: None })
    }

    fn nth(&mut self, name: &str, dtype: DType, index: usize) -> usize {
        let alike = self.alike.entry((name.to_owned(), dtype)).or_default();
        if index == alike.len() {
            alike.push(self.all.len());
            self.all.push(Buffer {
                name: self.names.fresh(name),
                dtype,
                len: 0,
                len_by_rank: Vec::new(),
                contents: None,
            });
        }
        alike[index]
    }

    /// Whether a call of this dtype can name the region as its `in` or `out`.
    pub fn fits(&self, region: Region, dtype: DType) -> bool {
        self.all[self.of_block[&region.block]].dtype == dtype
            && region.start.is_multiple_of(dtype.size_bytes() as u64)
    }

    /// Joins those that touch, and leaves out blocks that no call uses.
    pub fn ranges(&mut self, mut regions: Vec<Region>) -> Vec<Range> {
        regions.retain(|region| self.of_block.contains_key(&region.block));
        regions.sort_unstable();
        regions.dedup_by(|next, last| {
            let is_joined = next.block == last.block && next.start <= last.end;
            if is_joined {
                last.end = last.end.max(next.end);
            }
            is_joined
        });
        regions.into_iter().map(|region| self.range(region)).collect()
    }

    pub fn range(&mut self, region: Region) -> Range {
        let index = self.of_block[&region.block];
        let buffer = &mut self.all[index];
        let size_bytes = buffer.dtype.size_bytes() as u64;
        let (start, end) = (region.start / size_bytes, region.end.div_ceil(size_bytes));
        buffer.len = buffer.len.max(end);
        Range { buffer: index, start, len: Some(end.saturating_sub(start)) }
    }
}
