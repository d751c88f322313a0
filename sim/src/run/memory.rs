//! Every rank's buffers, and the contents that nobody wrote out: seeded ones and `compute`'s.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::element::{Element, Value, with_element};
use crate::program::{Program, Region};
use crate::{BufferId, DType, Problem, Result, WorldRank};

#[derive(Clone, Debug)]
pub struct Memory {
    dtypes: Vec<DType>,
    /// Little-endian elements, rank by rank and buffer by buffer.
    buffers: Vec<Vec<u8>>,
}

impl Memory {
    /// The bytes that all ranks' buffers take.
    pub fn size_bytes(program: &Program) -> Result<u64> {
        let (mut buffers, mut total) = (program.rank_buffers(), 0u64);
        for rank in program.ranks() {
            buffers.enter(rank)?;
            for (buffer, decl) in program.buffers.iter().enumerate() {
                total = total
                    .saturating_add(buffers.len(BufferId::new(buffer))? * decl.dtype.size_bytes() as u64);
            }
        }
        Ok(total)
    }

    /// The contents before any call.
    pub fn new(program: &Program, data_seed: u64) -> Result<Self> {
        let mut memory =
            Self { dtypes: program.buffers.iter().map(|decl| decl.dtype).collect(), buffers: Vec::new() };
        let mut buffers = program.rank_buffers();
        for rank in program.ranks() {
            buffers.enter(rank)?;
            for (buffer, decl) in program.buffers.iter().enumerate() {
                let (buffer, size) = (BufferId::new(buffer), decl.dtype.size_bytes());
                let len = buffers.len(buffer)?;
                let mut bytes = Vec::new();
                bytes
                    .try_reserve_exact(len as usize * size)
                    .map_err(|_| Problem { is_shortage: true, ..*Problem::at(decl.span, "out of memory") })?;
                bytes.resize(len as usize * size, 0);
                let mut elements = bytes.chunks_exact_mut(size);
                let given = with_element!(decl.dtype, T => buffers.given(buffer, 0..len, |value| {
                    elements.next().into_iter().for_each(|element| T::from_int(value).store(element));
                }))?;
                if !given {
                    let seed = xxh3_64_with_seed(format!("{} {rank}", decl.name).as_bytes(), data_seed);
                    fill(&mut bytes, decl.dtype, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
                }
                memory.buffers.push(bytes);
            }
        }
        Ok(memory)
    }

    pub fn bytes(&self, rank: WorldRank, buffer: BufferId) -> &[u8] {
        &self.buffers[rank.index() * self.dtypes.len() + buffer.index()]
    }

    pub fn values(&self, rank: WorldRank, buffer: BufferId) -> impl ExactSizeIterator<Item = Value> {
        let dtype = self.dtypes[buffer.index()];
        let elements = self.bytes(rank, buffer).chunks_exact(dtype.size_bytes());
        elements.map(move |element| with_element!(dtype, T => T::load(element).value()))
    }

    /// The XXH3 hash of a buffer's bytes.
    pub fn digest(&self, rank: WorldRank, buffer: BufferId) -> u64 {
        xxh3_64_with_seed(self.bytes(rank, buffer), 0)
    }

    fn byte_range(&self, region: Region) -> std::ops::Range<usize> {
        let size = self.dtypes[region.buffer.index()].size_bytes();
        region.start as usize * size..region.range().end as usize * size
    }

    pub(super) fn read(&self, rank: WorldRank, region: Region) -> &[u8] {
        &self.bytes(rank, region.buffer)[self.byte_range(region)]
    }

    pub(super) fn write(&mut self, rank: WorldRank, region: Region) -> &mut [u8] {
        let range = self.byte_range(region);
        &mut self.buffers[rank.index() * self.dtypes.len() + region.buffer.index()][range]
    }

    /// Regions that do not overlap, in the order given.
    pub(super) fn write_all(&mut self, regions: &[(WorldRank, Region)]) -> Vec<&mut [u8]> {
        let place = |&(rank, region): &(WorldRank, Region)| {
            (rank.index() * self.dtypes.len() + region.buffer.index(), self.byte_range(region))
        };
        let mut places: Vec<_> = regions.iter().map(place).zip(0..).collect();
        places.sort_unstable_by_key(|((buffer, range), _)| (*buffer, range.start));
        let mut found = Vec::from_iter(regions.iter().map(|_| &mut [][..]));
        let (mut buffers, mut passed) = (self.buffers.iter_mut(), 0);
        for places in places.chunk_by(|a, b| a.0.0 == b.0.0) {
            let buffer = places[0].0.0;
            let mut left = &mut buffers.nth(buffer - passed).expect("a declared buffer")[..];
            passed = buffer + 1;
            for ((_, range), k) in places.iter().rev() {
                (left, found[*k]) = left[..range.end].split_at_mut(range.start);
            }
        }
        found
    }

    pub(super) fn copy(&mut self, rank: WorldRank, from: Option<Region>, to: Region) {
        let bytes = from.map(|from| self.read(rank, from).to_vec());
        super::bulk::put(self.write(rank, to), bytes.as_deref());
    }

    /// Writes a function of the rank and of every byte read, so that a wrong input shows.
    pub(super) fn compute(&mut self, rank: WorldRank, function: &str, reads: &[Region], writes: &[Region]) {
        if writes.is_empty() {
            return;
        }
        let mut hash = Xxh3::with_seed(rank.0.into());
        hash.update(function.as_bytes());
        reads.iter().for_each(|&region| hash.update(self.read(rank, region)));
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(hash.digest());
        for &region in writes {
            let dtype = self.dtypes[region.buffer.index()];
            fill(self.write(rank, region), dtype, &mut rng);
        }
    }
}

/// Whole numbers from -8 to 7, or from 0 to 15 if unsigned: every dtype holds them exactly.
fn fill(bytes: &mut [u8], dtype: DType, rng: &mut Xoshiro256PlusPlus) {
    let lowest = if matches!(dtype, DType::U8 | DType::U32 | DType::U64) { 0 } else { -8 };
    with_element!(dtype, T => {
        let table: [T; 16] = std::array::from_fn(|nibble| T::from_int(lowest + nibble as i64));
        for sixteen in bytes.chunks_mut(16 * T::SIZE) {
            let nibbles = rng.next_u64();
            for (k, element) in sixteen.chunks_exact_mut(T::SIZE).enumerate() {
                table[(nibbles >> (4 * k)) as usize & 15].store(element);
            }
        }
    });
}
