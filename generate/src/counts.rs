//! Counts that tend to find mistakes in chunking, alignment and remainders.

use collcheck_sim::DType;

use crate::{Dice, Feature};

const PRIMES: [u64; 12] = [2, 3, 5, 7, 11, 13, 31, 61, 127, 251, 1021, 4093];
const LARGEST_POWER: usize = 12;

/// From NCCL's `computeBuffSizes` (init.cc) and `addP2pToPlan` (enqueue.cc): the last message that
/// uses the LL protocol; a quarter, a half and the whole of a network slot; an NVLink slot; eight
/// network slots; a channel's buffer, and eight of those. Last is our default buffer limit.
const THRESHOLDS_BYTES: [u64; 9] =
    [16 << 10, 32 << 10, 64 << 10, 128 << 10, 512 << 10, 1 << 20, 4 << 20, 32 << 20, 256 << 20];
/// How far past a threshold a count goes, in elements.
const OVERSHOOTS: [u64; 5] = [0, 1, 1, 1, 7];

pub(crate) struct Counts {
    max_count: u64,
    zero: bool,
    /// A few are enough, and each costs memory and time.
    large_left: usize,
    /// Counts recur, so that one call's output fits another's input.
    earlier: Vec<u64>,
}

impl Counts {
    pub fn new(max_count: u64, allows: impl Fn(Feature) -> bool) -> Self {
        let large_left = if allows(Feature::LargeCounts) { 2 } else { 0 };
        Self { max_count, zero: allows(Feature::ZeroCounts), large_left, earlier: Vec::with_capacity(32) }
    }

    pub fn next(&mut self, dice: &mut Dice, dtype: DType) -> u64 {
        if self.large_left > 0 && dice.chance(40) {
            let over = dice.pick(&OVERSHOOTS);
            let counts = THRESHOLDS_BYTES.map(|bytes| bytes / dtype.size_bytes() as u64 + over);
            if let Some(count) = dice.any(counts.into_iter().filter(|&count| count <= self.max_count)) {
                self.large_left -= 1;
                return count;
            }
        }
        if self.zero && dice.chance(10) {
            return 0;
        }
        if !self.earlier.is_empty() && dice.chance(30) {
            return dice.pick(&self.earlier);
        }
        let powers = (1..=LARGEST_POWER).map(|exponent| 1 << exponent);
        let fits = |count: &u64| *count <= self.max_count;
        let count = match dice.below(10) {
            0 => dice.any([1]),
            1..4 => dice.any(PRIMES.into_iter().filter(fits)),
            4..7 => dice.any(powers.map(|power| power + 1).filter(fits)),
            7 => dice.any(powers.filter(fits)),
            _ => (self.max_count >= 2).then(|| dice.between(2, self.max_count.min(39) as usize) as u64),
        };
        let count = count.unwrap_or(1);
        self.earlier.push(count);
        count
    }
}

pub(crate) const CLASSES: [&str; 6] =
    ["0", "1", "prime", "power-of-two", "past-power-of-two", "past-nccl-size"];

/// The classes of [`CLASSES`] that a count is in.
pub(crate) fn classes(count: u64, dtype: DType) -> impl Iterator<Item = &'static str> {
    let past = |bytes: &u64| (1..=7).contains(&count.saturating_sub(bytes / dtype.size_bytes() as u64));
    let is_in = [
        count == 0,
        count == 1,
        count > 1 && (2..=count.isqrt()).all(|divisor| !count.is_multiple_of(divisor)),
        count > 1 && count.is_power_of_two(),
        count > 2 && (count - 1).is_power_of_two(),
        THRESHOLDS_BYTES.iter().any(past),
    ];
    CLASSES.into_iter().zip(is_in).filter_map(|(class, is_in)| is_in.then_some(class))
}

pub(crate) fn is_large(count: u64) -> bool {
    count > (1 << LARGEST_POWER) + 1
}
