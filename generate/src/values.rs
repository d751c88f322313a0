//! Contents for buffers, chosen so that a float reduction gives the same bits in any order.
//!
//! Each float buffer has [`Bounds`] that cover all it has ever held, on any rank. A reduction may
//! read it only if every partial result within those bounds is a number of the dtype. Nothing then
//! rounds, so neither the order, a fused multiply-add nor a wider accumulator can show. A zero is
//! never multiplied by a negative number, as libraries disagree on the minimum of 0 and -0.

use std::fmt;

use collcheck_sim::float::FloatFormat;
use collcheck_sim::{DType, ReduceOp};
use smallvec::SmallVec;

use crate::Dice;

/// Numbers `k * 2^-shift`, where `|k| <= units` and the odd part of `k` is at most `odd`. The
/// arithmetic saturates, and a saturated bound fits no dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds {
    units: u128,
    odd: u128,
    shift: u32,
    zero: bool,
}

/// The part of a float dtype that the generator uses.
struct Format {
    significand_bits: u32,
    largest: u128,
    /// `2^-smallest_shift` is a normal number; hardware may flush smaller ones.
    smallest_shift: u32,
}

fn format(dtype: DType) -> Option<Format> {
    let FloatFormat { precision, least_exponent, largest } = FloatFormat::of(dtype)?;
    let smallest_shift = (1 - precision - least_exponent).min(24) as u32;
    Some(Format {
        significand_bits: precision as u32,
        largest: (largest as u128).min(1 << 100),
        smallest_shift,
    })
}

impl Bounds {
    /// What `compute` writes.
    pub const COMPUTED: Self = Self::whole(8);

    const fn whole(most: u128) -> Self {
        Self { units: most, odd: most, shift: 0, zero: true }
    }

    pub fn join(self, other: Self) -> Self {
        let shift = self.shift.max(other.shift);
        let units = |bounds: Self| bounds.units.saturating_mul(2u128.saturating_pow(shift - bounds.shift));
        let (odd, zero) = (self.odd.max(other.odd), self.zero || other.zero);
        Self { units: units(self).max(units(other)), odd, shift, zero }
    }

    /// The bounds of the result, and of all partial results.
    fn reduced(self, op: ReduceOp, members: u32) -> Self {
        let sum = self.units.saturating_mul(members.into());
        match op {
            _ if members == 1 => self,
            ReduceOp::Sum => Self { units: sum, odd: sum, shift: self.shift, zero: true },
            ReduceOp::Avg if members.is_power_of_two() => {
                Self { units: sum, odd: sum, shift: self.shift.saturating_add(members.ilog2()), zero: true }
            }
            // The factor `1 / members` is rounded, so the result may use every bit.
            ReduceOp::Avg => Self { units: sum, odd: u128::MAX, shift: self.shift, zero: true },
            ReduceOp::Prod => Self {
                units: self.units.saturating_pow(members),
                odd: self.odd.saturating_pow(members),
                shift: self.shift.saturating_mul(members),
                zero: self.zero,
            },
            _ => self,
        }
    }
}

/// What a call does with its input.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub dtype: DType,
    /// The operator, and the number of members.
    pub reduction: Option<(ReduceOp, u32)>,
    /// Whether results may round. They still never overflow.
    pub free: bool,
}

impl Usage {
    pub fn result(self, input: Bounds) -> Bounds {
        self.reduction.map_or(input, |(op, members)| input.reduced(op, members))
    }

    pub fn admits(self, input: Bounds) -> bool {
        let computes = |&(op, members): &_| members > 1 && !matches!(op, ReduceOp::Min | ReduceOp::Max);
        let (Some(format), Some((op, _))) = (format(self.dtype), self.reduction.filter(computes)) else {
            return true;
        };
        let result = self.result(input);
        // Rounding can carry a result past its exact bound.
        let largest = if self.free { format.largest / 2 } else { format.largest };
        result.shift <= format.smallest_shift
            && result.units <= largest << result.shift
            && !(op == ReduceOp::Prod && input.zero)
            && (self.free || result.odd.max(input.odd) <= 1 << format.significand_bits)
    }

    /// For a new buffer that this call can read.
    pub fn contents(self, dice: &mut Dice, ranks: usize, wrap: bool) -> (Contents, Bounds) {
        let noise = [dice.between(20, 230), dice.between(20, 230), dice.below(251)];
        let of = |numbers| Contents { noise, numbers };
        let Some(format) = format(self.dtype) else {
            let numbers = match (wrap, self.dtype) {
                (true, _) => Numbers::Wrapping,
                (_, DType::U8 | DType::U32 | DType::U64) => Numbers::Positive,
                _ => Numbers::Whole(Spread::UpTo(3)),
            };
            return (of(numbers), Bounds::whole(0));
        };
        let full = 1u128 << format.significand_bits;
        let mut choices = SmallVec::<[_; 12]>::new();
        if self.free {
            choices.extend([full, 256, 16, 8].map(Spread::Near));
        } else if dice.chance(30) {
            choices.extend([full / 64, 125].into_iter().filter(|&most| most > 7).map(Spread::UpTo));
        }
        choices.extend(dice.shuffled([
            Spread::UpTo(7),
            Spread::UpTo(4),
            Spread::Among(&[1, -2, 3, -1, 2, -3, 5], 5),
        ]));
        choices.extend([
            Spread::Among(&[1, -2, 3, -1], 3),
            Spread::Among(&[1, -2, 2, -1], 1),
            Spread::UpTo(1),
            Spread::Among(&[1, -1], 1),
        ]);
        // Contents that round on the way in would be the same everywhere, but not within bounds.
        match choices.into_iter().find(|choice| choice.bounds().units <= full && self.admits(choice.bounds()))
        {
            Some(choice) => (of(Numbers::Whole(choice)), choice.bounds()),
            None => (of(Numbers::OnTwoOf(ranks)), Bounds::whole(4)),
        }
    }
}

/// It displays as the expression that fills a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contents {
    /// What each element and each rank add, and where it starts.
    noise: [usize; 3],
    numbers: Numbers,
}

#[derive(Clone, Copy, Debug)]
enum Numbers {
    Wrapping,
    Positive,
    Whole(Spread),
    /// Two of so many ranks hold a power of two and the others 0. Scaling is then exact, and the one
    /// addition that may round is the same in any order.
    OnTwoOf(usize),
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The prime keeps a wrong offset, even by a power of two, from meeting equal values.
        let [step, stride, first] = self.noise;
        let noise = format_args!("(i * {step} + rank * {stride} + {first}) % 251");
        match self.numbers {
            Numbers::Wrapping => write!(f, "({noise} - 125) * {}", (i64::MAX / 125 - 1) | 1),
            Numbers::Positive => write!(f, "{noise} % 5 + 1"),
            Numbers::Whole(Spread::UpTo(most @ ..125)) => write!(f, "{noise} % {} - {most}", 2 * most + 1),
            Numbers::Whole(Spread::UpTo(most)) => write!(f, "({noise} - 125) * {}", most / 125),
            Numbers::Whole(Spread::Near(most)) => {
                write!(f, "({most} - {noise} % {}) * [1, 1, -1][{noise} % 3]", (most / 2).min(251))
            }
            Numbers::Whole(Spread::Among(values, _)) => write!(f, "{values:?}[{noise} % {}]", values.len()),
            Numbers::OnTwoOf(ranks) => {
                write!(f, "((i + rank) % {ranks} < 2) * [1, -2, 4, -1, 2][{noise} % 5]")
            }
        }
    }
}

/// Which whole numbers a buffer has.
#[derive(Clone, Copy, Debug)]
enum Spread {
    UpTo(u128),
    /// Of either sign, and a little below this.
    Near(u128),
    /// With the largest odd factor of any.
    Among(&'static [i64], u128),
}

impl Spread {
    fn bounds(self) -> Bounds {
        match self {
            Self::UpTo(most) => Bounds::whole(most),
            Self::Near(most) => Bounds { zero: false, ..Bounds::whole(most) },
            Self::Among(values, odd) => {
                let units = values.iter().map(|value| value.unsigned_abs()).max().unwrap_or(0).into();
                Bounds { units, odd, shift: 0, zero: false }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(dtype: DType, op: ReduceOp, members: u32) -> Usage {
        Usage { dtype, reduction: Some((op, members)), free: false }
    }

    #[test]
    fn a_sum_is_admitted_until_its_whole_numbers_run_out() {
        assert!(usage(DType::F8E5M2, ReduceOp::Sum, 4).admits(Bounds::whole(2)));
        assert!(!usage(DType::F8E5M2, ReduceOp::Sum, 3).admits(Bounds::whole(3)));
        assert!(usage(DType::Bf16, ReduceOp::Sum, 4).admits(Bounds::whole(64)));
        assert!(!usage(DType::Bf16, ReduceOp::Sum, 4).admits(Bounds::whole(65)));
    }

    #[test]
    fn halves_from_an_average_count_against_a_later_sum() {
        let halves = usage(DType::F8E4M3, ReduceOp::Avg, 2).result(Bounds::whole(1));
        let sum = usage(DType::F8E4M3, ReduceOp::Sum, 2);
        assert!(sum.admits(Bounds::COMPUTED) && sum.admits(halves));
        assert!(!sum.admits(halves.join(Bounds::COMPUTED)));
    }

    #[test]
    fn thirds_and_zeros_are_kept_out_of_arithmetic() {
        assert!(!usage(DType::F64, ReduceOp::Avg, 3).admits(Bounds::whole(1)));
        let thirds = usage(DType::F64, ReduceOp::Avg, 3).result(Bounds::whole(1));
        assert!(!usage(DType::F64, ReduceOp::Sum, 3).admits(thirds));
        assert!(!usage(DType::F64, ReduceOp::Prod, 2).admits(Bounds::whole(1)));
        assert!(usage(DType::F64, ReduceOp::Min, 2).admits(Bounds::whole(1)));
    }
}
