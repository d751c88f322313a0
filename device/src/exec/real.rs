//! The floating-point instructions that only programs' own kernels use, as the PTX ISA manual defines them.
//!
//! Each is computed in `f64` and rounded again, which is exact for the reason in `float.rs`.

use std::cmp::Ordering;

use half::{bf16, f16};

use super::float::{NAN_16, NAN_32, apply};
use super::registers::{Operands, lanes_where};
use crate::ptx::{Float, FloatOp, Instruction, Mask, Number, Real, RealOp};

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

/// `a * b + c` as an `f32`. If it lies between two, `takes_lower` is asked about the lower one.
fn fma_between(a: f64, b: f64, c: f64, takes_lower: fn(f32) -> bool) -> f64 {
    let (lower, upper) = (fma_down(a, b, c), -fma_down(-a, b, -c));
    if lower != upper && takes_lower(lower as f32) { lower } else { upper }
}

fn fma_toward_zero(a: f64, b: f64, c: f64) -> f64 {
    fma_between(a, b, c, |lower| lower >= 0.0)
}

/// With `.ftz`, the bits of a subnormal `f32` or `f64` become those of a zero.
fn flushed_if(flushes: bool, bits: u64, kind: Number) -> u64 {
    match kind {
        Number::Float(Float::F32) if flushes => flushed(f32::from_bits(bits as u32)).to_bits().into(),
        Number::Float(Float::F64) if flushes && f64::from_bits(bits).is_subnormal() => bits & 1 << 63,
        _ => bits,
    }
}

/// One result. Of a pair it is the low half.
fn result(Real { op, to, from, flushes }: Real, sources: [u64; 3]) -> u64 {
    let [a, b, c] = sources.map(|bits| read(flushed_if(flushes, bits, from), from));
    let value = match op {
        RealOp::Convert | RealOp::Pair => a,
        RealOp::Truncate => a.trunc(),
        RealOp::Round => a.round_ties_even(),
        RealOp::Floor => a.floor(),
        RealOp::Ceil => a.ceil(),
        RealOp::Saturate if a > 0.0 => a.min(1.0),
        RealOp::Saturate => 0.0,
        // Rounding to the odd neighbour first keeps the rounding to 16 bits right.
        RealOp::Plain(FloatOp::Fma) if to != Number::Float(Float::F32) => {
            fma_between(a, b, c, |lower| lower.to_bits() % 2 == 1)
        }
        RealOp::Plain(op) => apply(op, a as f32, b as f32, c as f32).into(),
        RealOp::Sub => a - b,
        RealOp::Neg => -a,
        RealOp::Abs => a.abs(),
        RealOp::CopySign => b.copysign(a),
        RealOp::Sqrt => a.sqrt(),
        RealOp::Rcp => a.recip(),
        RealOp::Rsqrt => a.sqrt().recip(),
        RealOp::Ex2 => a.exp2(),
        RealOp::Lg2 => a.log2(),
        RealOp::Sin => a.sin(),
        RealOp::Cos => a.cos(),
        RealOp::Tanh => a.tanh(),
        RealOp::FmaDown => fma_down(a, b, c),
        RealOp::FmaTowardZero => fma_toward_zero(a, b, c),
        RealOp::AddTowardZero => fma_toward_zero(a, 1.0, b),
    };
    flushed_if(flushes, written(value, to, from), to)
}

#[inline(never)]
pub(super) fn compute(operands: &mut Operands, instruction: &Instruction, mask: Mask, real: Real) {
    let whole = |[a, b, c]: [u64; 3]| match real.to {
        _ if real.op == RealOp::Pair => result(real, [a, 0, 0]) << 16 | result(real, [b, 0, 0]),
        Number::Float(Float::F16x2 | Float::Bf16x2) => {
            result(real, [a >> 16, b >> 16, c >> 16]) << 16 | result(real, [a, b, c])
        }
        _ => result(real, [a, b, c]),
    };
    let whole: &dyn Fn([u64; 3]) -> u64 = &whole;
    operands.map(instruction, mask, |a, b, c| whole([a, b, c]));
}

#[inline(never)]
pub(super) fn compare(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    relations: [bool; 4],
    kind: Float,
    flushes: bool,
) {
    let ([result, a, b, ..], [less, equal, greater, unordered]) = (instruction.operands, relations);
    let value = |operand, lane: usize| {
        read(flushed_if(flushes, operands.value(operand)[lane], Number::Float(kind)), Number::Float(kind))
    };
    let holds = lanes_where(|lane| match value(a, lane).partial_cmp(&value(b, lane)) {
        Some(Ordering::Less) => less,
        Some(Ordering::Equal) => equal,
        Some(Ordering::Greater) => greater,
        None => unordered,
    });
    operands.set_predicate(result, mask, holds);
}
