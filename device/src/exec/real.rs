//! The floating-point instructions that only programs' own kernels use, as the PTX ISA manual defines them.
//!
//! Each is computed in `f64` and rounded again, which is exact for the reason in `float.rs`.

use std::cmp::Ordering;

use half::{bf16, f16};

use super::float::{NAN_16, NAN_32};
use super::registers::{Operands, lanes_where};
use crate::ptx::{Float, Instruction, Mask, Number, RealOp};

pub(super) fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

fn read(bits: u64, kind: Number) -> f64 {
    match kind {
        Number::Integer(kind) if kind.is_signed() => kind.extend(bits) as i64 as f64,
        Number::Integer(kind) => kind.extend(bits) as f64,
        Number::Float(Float::F16 | Float::F16x2) => f16::from_bits(bits as u16).to_f32().into(),
        Number::Float(Float::Bf16 | Float::Bf16x2) => bf16::from_bits(bits as u16).to_f32().into(),
        Number::Float(Float::F32) => f32::from_bits(bits as u32).into(),
        Number::Float(Float::F64) => f64::from_bits(bits),
    }
}

/// `from` is the type that the value had.
fn written(value: f64, kind: Number, from: Number) -> u64 {
    match kind {
        // A NaN gives 0 only between narrow types.
        Number::Integer(kind)
            if value.is_nan() && (kind.bits() == 64 || from == Number::Float(Float::F64)) =>
        {
            kind.extend(1 << (kind.bits() - 1))
        }
        Number::Integer(kind) if kind.is_signed() => {
            let most = i64::MAX >> (64 - kind.bits());
            (value as i64).clamp(-most - 1, most) as u64
        }
        Number::Integer(kind) => (value as u64).min(u64::MAX >> (64 - kind.bits())),
        Number::Float(Float::F64) => value.to_bits(),
        Number::Float(Float::F32) if value.is_nan() => NAN_32.into(),
        Number::Float(Float::F32) => (value as f32).to_bits().into(),
        Number::Float(_) if value.is_nan() => NAN_16.into(),
        Number::Float(Float::F16 | Float::F16x2) => f16::from_f32_const(value as f32).to_bits().into(),
        Number::Float(Float::Bf16 | Float::Bf16x2) => bf16::from_f32(value as f32).to_bits().into(),
    }
}

/// The largest `f32` that is at most `a * b + c`, of which each is an `f32`.
fn fma_down(a: f64, b: f64, c: f64) -> f64 {
    // The product is exact, and Knuth's TwoSum gives what the sum has lost. Negating gives an exact zero its sign.
    let (product, sum) = (a * b, -(-(a * b) - c));
    let lost = (product - (sum - (sum - product))) + (c - (sum - product));
    let nearest = sum as f32;
    let is_above = f64::from(nearest) > sum || (f64::from(nearest) == sum && lost < 0.0);
    f64::from(if is_above { nearest.next_down() } else { nearest })
}

#[inline(never)]
pub(super) fn compute(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    op: RealOp,
    to: Number,
    from: Number,
) {
    let result = |sources: [u64; 3]| {
        let [a, b, c] = sources.map(|bits| read(bits, from));
        let value = match op {
            RealOp::Convert => a,
            RealOp::Truncate => a.trunc(),
            RealOp::Round => a.round_ties_even(),
            RealOp::Floor => a.floor(),
            RealOp::Ceil => a.ceil(),
            RealOp::Saturate if a > 0.0 => a.min(1.0),
            RealOp::Saturate => 0.0,
            RealOp::Sub => a - b,
            RealOp::Neg => -a,
            RealOp::Abs => a.abs(),
            RealOp::Sqrt => a.sqrt(),
            RealOp::Rcp => a.recip(),
            RealOp::Rsqrt => a.sqrt().recip(),
            RealOp::Ex2 { flushes: true } => flushed(a.exp2() as f32).into(),
            RealOp::Ex2 { flushes: false } => a.exp2(),
            RealOp::Lg2 => a.log2(),
            RealOp::Tanh => a.tanh(),
            RealOp::FmaDown => fma_down(a, b, c),
        };
        written(value, to, from)
    };
    let result: &dyn Fn([u64; 3]) -> u64 = &result;
    operands.map(instruction, mask, |a, b, c| result([a, b, c]));
}

#[inline(never)]
pub(super) fn compare(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    relations: [bool; 4],
    kind: Float,
) {
    let ([result, a, b, ..], [less, equal, greater, unordered]) = (instruction.operands, relations);
    let value = |operand, lane: usize| read(operands.value(operand)[lane], Number::Float(kind));
    let holds = lanes_where(|lane| match value(a, lane).partial_cmp(&value(b, lane)) {
        Some(Ordering::Less) => less,
        Some(Ordering::Equal) => equal,
        Some(Ordering::Greater) => greater,
        None => unordered,
    });
    operands.set_predicate(result, mask, holds);
}
