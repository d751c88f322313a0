//! The generator's choices. Bounds are small enough to mean the same on 32-bit machines.

use collcheck_sim::run::Seeded;
use smallvec::SmallVec;

pub(crate) struct Dice(Seeded);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Seeded::new(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.below(bound)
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

    pub fn any<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = SmallVec::<[T; 16]>::from_iter(items);
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    pub fn shuffled<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        self.0.shuffled(items.into_iter())
    }

    /// From one to `most` of `items`, of which there must be some.
    pub fn some<T: Copy>(&mut self, items: impl IntoIterator<Item = T>, most: usize) -> Vec<T> {
        let mut items = self.shuffled(items);
        items.truncate(self.between(1, most.min(items.len())));
        items
    }
}
