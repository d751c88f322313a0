//! Seeded choices. All derive from `next_u64`, so a seed keeps its meaning
//! when `rand` changes how it samples.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub struct Dice(Xoshiro256PlusPlus, std::vec::IntoIter<u8>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self::loaded(seed, &[])
    }

    /// The first choices are read from `bytes`, one each, so that a fuzzer can steer them.
    pub fn loaded(seed: u64, bytes: &[u8]) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed), Vec::from(bytes).into_iter())
    }

    pub fn bits(&mut self) -> u64 {
        self.1.next().map_or_else(|| self.0.next_u64(), u64::from)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    /// Both ends are included.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.below(high - low + 1)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut items: Vec<usize> = (0..length).collect();
        self.shuffle(&mut items);
        items
    }
}
