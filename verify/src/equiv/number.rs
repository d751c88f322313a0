//! The values of single elements, without rounding.
//!
//! A float is a real number that may have millions of digits. It is kept as its residue modulo a
//! prime, which is exact, and as an interval, which orders it. Two numbers with different residues
//! certainly differ, and equal numbers always have the same one.

use collcheck_sim::float::{FloatFormat, is_float};
use collcheck_sim::run::{Value, convert};
use collcheck_sim::{DType, ReduceOp};

use super::scale::Scale;

/// The largest prime of 64 bits.
const PRIME: u128 = (1 << 64) - 59;

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Int(i128),
    Real(Real),
    Infinite { negative: bool },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Real {
    residue: u128,
    /// The number is within `error` of `near`, unless one of them is not finite.
    near: f64,
    error: f64,
}

/// The least and the most that an element can be given and stay finite.
pub(super) fn limits(dtype: DType) -> (i128, i128) {
    let bits = 8 * dtype.size_bytes();
    match dtype {
        DType::U8 | DType::U32 | DType::U64 => (0, (1 << bits) - 1),
        DType::I8 | DType::I32 | DType::I64 => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
        _ => {
            let largest = FloatFormat::of(dtype).map_or(0, |format| format.largest as i128);
            ((-largest).max(i64::MIN.into()), largest.min(i64::MAX.into()))
        }
    }
}

/// A float holds all whole numbers up to 2 to the power of this.
pub(super) fn significant_bits(dtype: DType) -> i32 {
    FloatFormat::of(dtype).map_or(f64::MANTISSA_DIGITS as i32, |format| format.precision)
}

/// What a given `value` becomes. An infinity is an error that says whether it is negative.
pub(super) fn whole(dtype: DType, value: i64) -> Result<i128, bool> {
    match convert(dtype, value) {
        Value::Int(int) => Ok(int),
        Value::Float(float) if float.is_finite() => Ok(float as i128),
        _ => Err(value < 0),
    }
}

/// Into an integer dtype.
pub(super) fn wrap(dtype: DType, value: i128) -> i128 {
    whole(dtype, value as i64).expect("integers are finite")
}

fn power<T: Copy>(one: T, mut base: T, mut exponent: u128, times: impl Fn(T, T) -> T) -> T {
    let mut result = one;
    while exponent > 0 {
        result = if exponent % 2 == 1 { times(result, base) } else { result };
        (base, exponent) = (times(base, base), exponent / 2);
    }
    result
}

pub(super) fn wrapping_pow(base: i128, exponent: i128) -> i128 {
    power(1, base, exponent.unsigned_abs(), i128::wrapping_mul)
}

impl Real {
    fn of(value: i128) -> Self {
        Self::rounded(value.rem_euclid(PRIME as i128) as u128, value as f64, 0.0)
    }

    /// Allows for the rounding of `near` and of `error` itself, and for underflow.
    fn rounded(residue: u128, near: f64, error: f64) -> Self {
        let error = error * (1.0 + 8.0 * f64::EPSILON) + near.abs() * f64::EPSILON + f64::MIN_POSITIVE;
        Self { residue: residue % PRIME, near, error }
    }

    fn plus(self, other: Self) -> Self {
        Self::rounded(self.residue + other.residue, self.near + other.near, self.error + other.error)
    }

    fn times(self, other: Self) -> Self {
        let error = self.error * (other.near.abs() + other.error) + other.error * self.near.abs();
        Self::rounded(self.residue * other.residue, self.near * other.near, error)
    }

    fn pow(self, exponent: u128) -> Self {
        power(Self::of(1), self, exponent, Self::times)
    }

    /// Of a positive whole number. `None` for a multiple of the prime, which has no inverse.
    fn reciprocal(value: i128) -> Option<Self> {
        let residue = Some(Self::of(value).residue).filter(|&residue| residue != 0)?;
        let near = 1.0 / value as f64;
        Some(Self::rounded(power(1, residue, PRIME - 2, |a, b| a * b % PRIME), near, near * f64::EPSILON))
    }

    /// `None` if the two differ by too little to be put in order.
    fn extreme(self, op: ReduceOp, other: Self) -> Option<Self> {
        let (gap, errors) = ((self.near - other.near).abs(), self.error + other.error);
        if gap.is_finite() && gap > 2.0 * errors {
            return Some(if (self.near > other.near) == (op == ReduceOp::Max) { self } else { other });
        }
        let error =
            if self.near == other.near && self.error == other.error { self.error } else { errors + gap };
        (self.residue == other.residue).then_some(Self { error, ..self })
    }
}

impl Number {
    pub fn given(dtype: DType, value: i64) -> Self {
        match whole(dtype, value) {
            Ok(value) if is_float(dtype) => Self::Real(Real::of(value)),
            Ok(value) => Self::Int(value),
            Err(negative) => Self::Infinite { negative },
        }
    }

    pub fn fraction(dtype: DType, numerator: i128, denominator: i128) -> Option<Self> {
        Some(match denominator {
            _ if !is_float(dtype) => Self::Int(numerator),
            1 => Self::Real(Real::of(numerator)),
            _ => Self::Real(Real::of(numerator).times(Real::reciprocal(denominator)?)),
        })
    }

    /// Equal numbers have the same one.
    pub fn fingerprint(self) -> u64 {
        match self {
            Self::Int(value) => value as u64,
            Self::Real(real) => real.residue as u64,
            Self::Infinite { negative } => u64::MAX - u64::from(negative),
        }
    }

    /// `times` operands of this value, reduced. Here and below, infinities give `None`.
    pub fn repeated(self, dtype: DType, op: ReduceOp, times: i128) -> Option<Self> {
        Some(match (self, op) {
            (Self::Infinite { .. }, _) => return None,
            _ if times == 1 => self,
            (Self::Int(value), ReduceOp::Sum) => Self::Int(wrap(dtype, value.wrapping_mul(times))),
            (Self::Int(value), ReduceOp::Prod) => Self::Int(wrap(dtype, wrapping_pow(value, times))),
            (Self::Real(real), ReduceOp::Sum) => Self::Real(real.times(Real::of(times))),
            (Self::Real(real), ReduceOp::Prod) => Self::Real(real.pow(times.unsigned_abs())),
            _ => self,
        })
    }

    pub fn combine(self, dtype: DType, op: ReduceOp, other: Self) -> Option<Self> {
        Some(match (self, other, op) {
            (Self::Int(a), Self::Int(b), ReduceOp::Sum) => Self::Int(wrap(dtype, a + b)),
            (Self::Int(a), Self::Int(b), ReduceOp::Prod) => Self::Int(wrap(dtype, a.wrapping_mul(b))),
            (Self::Int(a), Self::Int(b), ReduceOp::Min) => Self::Int(a.min(b)),
            (Self::Int(a), Self::Int(b), _) => Self::Int(a.max(b)),
            (Self::Real(a), Self::Real(b), ReduceOp::Sum) => Self::Real(a.plus(b)),
            (Self::Real(a), Self::Real(b), ReduceOp::Prod) => Self::Real(a.times(b)),
            (Self::Real(a), Self::Real(b), _) => Self::Real(a.extreme(op, b)?),
            _ => return None,
        })
    }

    pub fn scaled(self, by: &Scale) -> Option<Self> {
        let Self::Real(real) = self else { return None };
        let factor = |real: Real, &(base, exponent): &(i128, i64)| {
            let base = if exponent < 0 { Real::reciprocal(base)? } else { Real::of(base) };
            Some(real.times(base.pow(exponent.unsigned_abs().into())))
        };
        by.powers().iter().try_fold(real, factor).map(Self::Real)
    }

    /// Whether two known floats that differ as real numbers may still round to the same element.
    pub fn may_round_alike(self, dtype: DType, other: Self) -> bool {
        let (a, b) = match (self, other) {
            (Self::Real(a), Self::Real(b)) => (a, b),
            (Self::Real(real), Self::Infinite { .. }) | (Self::Infinite { .. }, Self::Real(real)) => {
                return real.near.abs() > limits(dtype).1 as f64;
            }
            _ => return false,
        };
        let as_whole = |real: Real| {
            let value = real.near.round() as i64;
            (Real::of(value.into()).residue == real.residue).then(|| whole(dtype, value))
        };
        if let Some((a, b)) = as_whole(a).zip(as_whole(b)) {
            return a == b;
        }
        let step = a.near.abs().max(b.near.abs()) * 2f64.powi(1 - significant_bits(dtype));
        let is_apart = (a.near - b.near).abs() > step + a.error + b.error;
        !is_apart
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Int(value) => value.fmt(f),
            Self::Real(Real { near, .. }) if near.abs() >= 1e19 => write!(f, "{near:e}"),
            Self::Real(Real { near, residue, .. }) if Real::of(near.round() as i128).residue == residue => {
                (near.round() as i128).fmt(f)
            }
            Self::Real(Real { near, .. }) => (near as f32).fmt(f),
            Self::Infinite { negative } => f.write_str(if negative { "-inf" } else { "inf" }),
        }
    }
}
