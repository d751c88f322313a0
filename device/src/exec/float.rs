//! Floating-point arithmetic, as the PTX ISA manual defines it.
//!
//! A sum or product of 16-bit floats is computed in `f32` and rounded again. That gives the
//! correctly rounded result, because 24 bits are at least two more than twice the narrow type's
//! (Figueroa, "When is double rounding innocuous?", 1995).

use half::{bf16, f16};

use super::registers::Operands;
use crate::ptx::{Float, FloatOp, Instruction, Mask};

/// What a GPU gives for a NaN result, but for `f64`, where it keeps the payload.
pub(super) const NAN_16: u16 = 0x7fff;
pub(super) const NAN_32: u32 = 0x7fff_ffff;

/// The two types in which arithmetic is done.
pub(super) trait Real:
    Copy + PartialOrd + std::ops::Add<Output = Self> + std::ops::Mul<Output = Self> + std::ops::Div<Output = Self>
{
    fn is_nan(self) -> bool;
    fn is_negative(self) -> bool;
    fn fused(self, factor: Self, term: Self) -> Self;
}

macro_rules! real {
    ($($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }

            #[inline(always)]
            fn is_negative(self) -> bool {
                self.is_sign_negative()
            }

            #[inline(always)]
            fn fused(self, factor: Self, term: Self) -> Self {
                self.mul_add(factor, term)
            }
        }
    )*};
}
real!(f32, f64);

#[inline(always)]
pub(super) fn apply<T: Real>(op: FloatOp, a: T, b: T, c: T) -> T {
    // `min` and `max` pass over a NaN, and take -0 to be less than +0.
    let is_less = |a: T, b: T| a < b || (a == b && a.is_negative());
    match op {
        FloatOp::Add => a + b,
        FloatOp::Mul => a * b,
        FloatOp::Div => a / b,
        FloatOp::Fma => a.fused(b, c),
        FloatOp::Min if b.is_nan() || is_less(a, b) => a,
        FloatOp::Max if b.is_nan() || is_less(b, a) => a,
        FloatOp::Min | FloatOp::Max => b,
    }
}

#[inline(always)]
pub(super) fn compute(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    op: FloatOp,
    kind: Float,
) {
    // Each arm gets its own loops, in which the operation is a constant.
    match op {
        FloatOp::Add => typed(operands, instruction, mask, FloatOp::Add, kind),
        FloatOp::Mul => typed(operands, instruction, mask, FloatOp::Mul, kind),
        FloatOp::Min => typed(operands, instruction, mask, FloatOp::Min, kind),
        FloatOp::Max => typed(operands, instruction, mask, FloatOp::Max, kind),
        FloatOp::Div | FloatOp::Fma => typed(operands, instruction, mask, op, kind),
    }
}

#[inline(always)]
fn typed(operands: &mut Operands, instruction: &Instruction, mask: Mask, op: FloatOp, kind: Float) {
    let half = |a: u64, b: u64| {
        let read = |bits: u64| f16::from_bits(bits as u16).to_f32_const();
        let result = apply(op, read(a), read(b), 0.0);
        u64::from(if result.is_nan() { NAN_16 } else { f16::from_f32_const(result).to_bits() })
    };
    let brain = |a: u64, b: u64| {
        let read = |bits: u64| bf16::from_bits(bits as u16).to_f32();
        let result = apply(op, read(a), read(b), 0.0);
        u64::from(if result.is_nan() { NAN_16 } else { bf16::from_f32(result).to_bits() })
    };
    match kind {
        Float::F16 => operands.map(instruction, mask, |a, b, _| half(a, b)),
        Float::F16x2 => operands.map(instruction, mask, |a, b, _| half(a, b) | half(a >> 16, b >> 16) << 16),
        Float::Bf16 => operands.map(instruction, mask, |a, b, _| brain(a, b)),
        Float::Bf16x2 => {
            operands.map(instruction, mask, |a, b, _| brain(a, b) | brain(a >> 16, b >> 16) << 16)
        }
        Float::F32 => operands.map(instruction, mask, |a, b, c| {
            let read = |bits: u64| f32::from_bits(bits as u32);
            let result = apply(op, read(a), read(b), read(c));
            u64::from(if result.is_nan() { NAN_32 } else { result.to_bits() })
        }),
        Float::F64 => operands.map(instruction, mask, |a, b, c| {
            apply(op, f64::from_bits(a), f64::from_bits(b), f64::from_bits(c)).to_bits()
        }),
    }
}
