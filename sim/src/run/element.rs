//! Single elements, with NCCL's arithmetic (`Apply_Reduce` and friends in device/reduce_kernel.h).
//!
//! Nothing has a wide accumulator: every step rounds to the dtype. Processors disagree on the
//! bits of a NaN, so each NaN that is computed here is one fixed NaN.

use half::{bf16, f16};

use super::halves::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};
use crate::ReduceOp;

/// One element of a buffer, widened without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Of an integer dtype.
    Int(i128),
    /// Of a floating-point dtype.
    Float(f64),
}

pub(super) trait Element: Copy {
    const SIZE: usize = size_of::<Self>();

    /// From `SIZE` little-endian bytes.
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
    /// Integers wrap; floats round to nearest.
    fn from_int(value: i64) -> Self;
    fn value(self) -> Value;
    /// `Avg` adds.
    fn combine(self, op: ReduceOp, other: Self) -> Self;
    /// What `avg` does to each input before the sum.
    fn before_avg(self, members: u32) -> Self;
    /// What `avg` does to the sum.
    fn after_avg(self, members: u32) -> Self;
}

/// Evaluates `$body` with `$T` as the [`Element`] of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@match $dtype, $T, $body, I8 i8, U8 u8, I32 i32, U32 u32, I64 i64, U64 u64,
            F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64,
            F8E4M3 $crate::run::element::E4M3, F8E5M2 $crate::run::element::E5M2)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype { $($crate::DType::$variant => { type $T = $type; $body })+ }
    };
}
pub(super) use with_element;

macro_rules! little_endian {
    () => {
        #[inline(always)]
        fn load(bytes: &[u8]) -> Self {
            Self::from_le_bytes(bytes.try_into().expect("one element's bytes"))
        }

        #[inline(always)]
        fn store(self, bytes: &mut [u8]) {
            bytes.copy_from_slice(&self.to_le_bytes());
        }
    };
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Element for $type {
            little_endian!();

            fn from_int(value: i64) -> Self {
                value as Self
            }

            fn value(self) -> Value {
                Value::Int(self.into())
            }

            #[inline(always)]
            fn combine(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum | ReduceOp::Avg => self.wrapping_add(other),
                    ReduceOp::Prod => self.wrapping_mul(other),
                    ReduceOp::Min => self.min(other),
                    ReduceOp::Max => self.max(other),
                }
            }

            fn before_avg(self, _: u32) -> Self {
                self
            }

            /// The sum has already wrapped, and is divided toward zero (`FuncSumPostDiv`).
            fn after_avg(self, members: u32) -> Self {
                (i128::from(self) / i128::from(members)) as Self
            }
        }
    )+};
}
integers!(i8, u8, i32, u32, i64, u64);

/// `$wide` holds the exact result of one operation closely enough that rounding it to `$type` is
/// the same as rounding once.
macro_rules! floats {
    ($($type:ty: $wide:ty, $widen:expr, $narrow:expr, $from_int:expr;)+) => {$(
        impl Element for $type {
            little_endian!();

            fn from_int(value: i64) -> Self {
                ($from_int)(value)
            }

            fn value(self) -> Value {
                Value::Float(($widen)(self).into())
            }

            #[inline(always)]
            fn combine(self, op: ReduceOp, other: Self) -> Self {
                let (a, b): ($wide, $wide) = (($widen)(self), ($widen)(other));
                let result = match op {
                    ReduceOp::Sum | ReduceOp::Avg => a + b,
                    ReduceOp::Prod => a * b,
                    // As `fminf`: a NaN loses to any number, and -0 is below +0.
                    _ if a.is_nan() => b,
                    _ if b.is_nan() => a,
                    ReduceOp::Min => std::cmp::min_by(a, b, <$wide>::total_cmp),
                    ReduceOp::Max => std::cmp::max_by(a, b, <$wide>::total_cmp),
                };
                ($narrow)(if result.is_nan() { <$wide>::NAN } else { result })
            }

            /// The factor is itself rounded to the dtype first (`hostToDevRedOp`).
            #[inline(always)]
            fn before_avg(self, members: u32) -> Self {
                self.combine(ReduceOp::Prod, Self::reciprocal(members))
            }

            fn after_avg(self, _: u32) -> Self {
                self
            }
        }
    )+};
}
floats! {
    f64: f64, |x: f64| x, |x| x, |int| int as f64;
    f32: f32, |x: f32| x, |x| x, |int| int as f32;
    f16: f32, widen_f16, narrow_f16, |int| f16::from_f32(round_to_odd(int));
    bf16: f32, widen_bf16, narrow_bf16, |int| bf16::from_f32(round_to_odd(int));
    E4M3: f32, E4M3::to_f32, |x| E4M3::from_f32(through_f16(x)), |int| E4M3::from_f32(round_to_odd(int));
    E5M2: f32, E5M2::to_f32, |x| E5M2::from_f32(through_f16(x)), |int| E5M2::from_f32(round_to_odd(int));
}

trait Reciprocal {
    fn reciprocal(members: u32) -> Self;
}

macro_rules! reciprocals {
    ($($type:ty: $round:expr;)+) => {$(
        impl Reciprocal for $type {
            #[inline(always)]
            fn reciprocal(members: u32) -> Self {
                ($round)(1.0 / f64::from(members))
            }
        }
    )+};
}
reciprocals! {
    f64: |x| x;
    f32: |x| x as f32;
    f16: |x| narrow_f16(x as f32);
    bf16: |x| narrow_bf16(x as f32);
    E4M3: |x| E4M3::from_f32(x as f32);
    E5M2: |x| E5M2::from_f32(x as f32);
}

/// An `f32` that rounds to a narrower type just as `value` itself would: dropped bits stick in the
/// last place, so that no false tie appears.
fn round_to_odd(value: i64) -> f32 {
    let magnitude = value.unsigned_abs();
    let dropped = (u64::BITS - magnitude.leading_zeros()).saturating_sub(f32::MANTISSA_DIGITS);
    let sticky = u64::from(magnitude & ((1 << dropped) - 1) != 0);
    ((magnitude >> dropped | sticky) << dropped) as f32 * value.signum() as f32
}

/// NCCL computes fp8 in f16.
fn through_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// Only `float8`'s conversions are used. They saturate at the largest finite value, as CUDA's do.
macro_rules! fp8 {
    ($($name:ident: $format:ty;)+) => {$(
        #[derive(Clone, Copy)]
        pub(super) struct $name(u8);

        impl $name {
            fn from_f32(value: f32) -> Self {
                Self(if value.is_nan() { 0x7f } else { <$format>::from_f32(value).to_bits() })
            }

            fn to_f32(self) -> f32 {
                <$format>::from_bits(self.0).to_f32()
            }

            fn from_le_bytes([bits]: [u8; 1]) -> Self {
                Self(bits)
            }

            fn to_le_bytes(self) -> [u8; 1] {
                [self.0]
            }
        }
    )+};
}
fp8! {
    E4M3: float8::F8E4M3;
    E5M2: float8::F8E5M2;
}
