//! How far a float reduction can be from the simulator's, in any order of operations.
//!
//! The result is a radius around the simulator's value. It is 0, which demands the same bits, where
//! no partial result is ever rounded. Otherwise it is twice the standard bound for `k` roundings,
//! `(1 + u)^k - 1` of the magnitudes (Higham, *Accuracy and Stability of Numerical Algorithms*,
//! sections 3.1 and 4.2), since the simulator rounds too, plus what the inputs were already off by.

use collcheck_sim::float::FloatFormat;
use collcheck_sim::run::{Value, decode};
use collcheck_sim::{DType, ReduceOp};

/// The radius of an element that may have overflowed in some order, and so may be anything.
pub(super) const UNBOUNDED: f64 = f64::INFINITY;

/// Covers the rounding of this module's own arithmetic.
const SLACK: f64 = 1.0 + 1e-9;

/// One member's element: the simulator's value, and how far the real one can be from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub value: f64,
    pub radius: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rounding {
    format: FloatFormat,
    /// The relative error of one operation.
    unit: f64,
}

pub(super) fn float(dtype: DType, element: &[u8]) -> f64 {
    match decode(dtype, element) {
        Value::Float(value) => value,
        _ => unreachable!("only floats have bounds"),
    }
}

impl Rounding {
    pub fn of(dtype: DType) -> Option<Self> {
        let format = FloatFormat::of(dtype)?;
        let once = power_of_two(-format.precision);
        // NCCL computes fp8 in f16, and so rounds twice.
        let unit = if dtype.size_bytes() == 1 { once + (1.0 + once) * power_of_two(-11) } else { once };
        Some(Self { format, unit })
    }

    pub fn radius(self, op: ReduceOp, operands: &[Operand]) -> f64 {
        if operands.iter().any(|operand| !operand.reach().is_finite()) {
            return UNBOUNDED;
        }
        match op {
            ReduceOp::Sum => self.sum(operands, false),
            ReduceOp::Avg => self.sum(operands, true),
            ReduceOp::Prod => self.product(operands),
            _ => extreme(operands),
        }
    }

    fn growth(self, roundings: usize) -> f64 {
        (roundings as f64 * self.unit.ln_1p()).exp_m1()
    }

    /// An average may scale each input by a rounded `1 / n` first, as NCCL does, or divide last.
    fn sum(self, operands: &[Operand], averaged: bool) -> f64 {
        let members = operands.len();
        let divisor = if averaged { members } else { 1 };
        if operands.iter().all(|operand| operand.radius == 0.0) && divisor.is_power_of_two() {
            // Each partial sum is a multiple of 2^grain, between the sums of one sign's terms.
            let Some(grain) = nonzero(operands).map(|value| odd_and_exponent(value).1).min() else {
                return 0.0;
            };
            let side =
                |sign: f64| operands.iter().map(|operand| (sign * operand.value).max(0.0)).sum::<f64>();
            let peak = side(1.0).max(side(-1.0));
            if peak <= self.format.largest
                && peak < power_of_two(grain + self.format.precision)
                && grain - divisor.ilog2() as i32 >= self.format.least_exponent
            {
                return 0.0;
            }
        }
        let growth = self.growth(if averaged { members + 1 } else { members - 1 });
        let reach: f64 = operands.iter().map(Operand::reach).sum();
        let factor_is_normal =
            1.0 / divisor as f64 >= power_of_two(self.format.least_exponent + self.format.precision - 1);
        if reach * (1.0 + growth) >= self.format.largest || !factor_is_normal {
            return UNBOUNDED;
        }
        let inherited: f64 = operands.iter().map(|operand| operand.radius).sum();
        let underflow = if averaged { self.underflow(members) } else { 0.0 };
        SLACK * ((inherited + 2.0 * growth * reach) / divisor as f64 + underflow * (1.0 + growth))
    }

    fn product(self, operands: &[Operand]) -> f64 {
        let peak: f64 = operands.iter().map(|operand| operand.reach().max(1.0)).product();
        if operands.iter().all(|operand| operand.radius == 0.0) && peak <= self.format.largest {
            let odd: f64 = nonzero(operands).map(|value| odd_and_exponent(value).0 as f64).product();
            let grain: i32 = nonzero(operands).map(|value| odd_and_exponent(value).1.min(0)).sum();
            if odd < power_of_two(self.format.precision) && grain >= self.format.least_exponent {
                return 0.0;
            }
        }
        let growth = self.growth(operands.len() - 1);
        if peak * (1.0 + growth) >= self.format.largest {
            return UNBOUNDED;
        }
        // The product of the reaches less that of the values, without the cancellation.
        let (reach, inherited) = operands.iter().fold((1.0, 0.0), |(reach, inherited), operand| {
            (reach * operand.reach(), inherited * operand.value.abs() + reach * operand.radius)
        });
        SLACK * (inherited + 2.0 * growth * reach + self.underflow(operands.len()) * peak * (1.0 + growth))
    }

    /// What so many multiplications can lose below the normal range, on both sides together.
    fn underflow(self, multiplications: usize) -> f64 {
        2.0 * multiplications as f64 * power_of_two(self.format.least_exponent)
    }
}

impl Operand {
    /// The largest magnitude that it can have.
    fn reach(&self) -> f64 {
        self.value.abs() + self.radius
    }
}

/// `min` and `max` round nothing, but libraries differ on which of two zeros wins.
fn extreme(operands: &[Operand]) -> f64 {
    let has = |zero: f64| operands.iter().any(|operand| operand.value.to_bits() == zero.to_bits());
    let least = if has(0.0) && has(-0.0) { f64::MIN_POSITIVE } else { 0.0 };
    operands.iter().map(|operand| operand.radius).fold(least, f64::max)
}

fn nonzero(operands: &[Operand]) -> impl Iterator<Item = f64> {
    operands.iter().map(|operand| operand.value).filter(|&value| value != 0.0)
}

/// A finite value other than 0, as an odd number times a power of two.
fn odd_and_exponent(value: f64) -> (u64, i32) {
    let (biased, fraction) = ((value.to_bits() >> 52) as i32 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
    let significand = if biased == 0 { fraction } else { fraction | 1 << 52 };
    let zeros = significand.trailing_zeros();
    (significand >> zeros, biased.max(1) - 1075 + zeros as i32)
}

fn power_of_two(exponent: i32) -> f64 {
    match exponent {
        1024.. => f64::INFINITY,
        -1022.. => f64::from_bits(((exponent + 1023) as u64) << 52),
        -1074.. => f64::from_bits(1 << (exponent + 1074)),
        _ => 0.0,
    }
}
