//! The spellings of [`Op::Real`] and [`Op::CompareReal`]. Each is matched whole, as in `decode.rs`.

use super::decode::{Form, Slot, integer};
use super::isa::{Float, FloatOp, Number, Op, Real, RealOp};

fn number(name: &str) -> Option<Number> {
    Some(match name {
        "f16" => Number::Float(Float::F16),
        "bf16" => Number::Float(Float::Bf16),
        "f16x2" => Number::Float(Float::F16x2),
        "bf16x2" => Number::Float(Float::Bf16x2),
        "f32" => Number::Float(Float::F32),
        "f64" => Number::Float(Float::F64),
        _ => Number::Integer(integer(name).filter(|_| !name.starts_with('b'))?),
    })
}

fn source(number: Number) -> Slot {
    match number {
        Number::Integer(_) => Slot::Source,
        Number::Float(Float::F64) => Slot::FloatSource(64),
        Number::Float(Float::F32) => Slot::FloatSource(32),
        Number::Float(_) => Slot::FloatSource(16),
    }
}

fn relations(comparison: &str) -> Option<[bool; 4]> {
    let [less, equal, greater] = match comparison.strip_suffix('u').unwrap_or(comparison) {
        _ if comparison == "nan" => return Some([false, false, false, true]),
        _ if comparison == "num" => [true; 3],
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" => [true, false, false],
        "le" => [true, true, false],
        "gt" => [false, false, true],
        "ge" => [false, true, true],
        _ => return None,
    };
    Some([less, equal, greater, comparison.ends_with('u')])
}

pub(super) fn decode(words: &[&str]) -> Option<Form> {
    // `.ftz` is for `f32`, and for one instruction on `f64`.
    let place = words.iter().position(|&word| word == "ftz");
    let flushes = place.is_some();
    if flushes && !words.contains(&"f32") && words != ["rcp", "approx", "ftz", "f64"] {
        return None;
    }
    let mut words = words.to_vec();
    place.map(|place| words.remove(place));
    let is_half = |name: &str| matches!(name, "f16" | "bf16" | "f16x2" | "bf16x2");
    let is_float = |name: &str| matches!(name, "f16" | "bf16" | "f32" | "f64");
    let is_integer = |name: &str| name.starts_with(['s', 'u']);
    let (op, sources, to, from) = match *words {
        ["setp", comparison, name] if is_float(name) => {
            let kind @ Number::Float(float) = number(name)? else { return None };
            let slots = vec![Slot::PredicateResult, source(kind), source(kind)];
            return Some(Form::Plain(
                Op::CompareReal { relations: relations(comparison)?, kind: float, flushes },
                slots,
            ));
        }
        // These are exact, or round once. The others would round twice here.
        ["cvt", to @ ("f32" | "f64"), from @ ("f16" | "bf16")]
        | ["cvt", to @ "f64", from @ "f32"]
        | ["cvt", "rn", to @ "f32", from @ "f64"]
        | ["cvt", "rn", to @ ("f16" | "bf16"), from @ ("f32" | "s16" | "u16")] => {
            (RealOp::Convert, 1, to, from)
        }
        ["cvt", "rn", to @ ("f16" | "f64"), from] if is_integer(from) => (RealOp::Convert, 1, to, from),
        ["cvt", "rn", to @ ("f16x2" | "bf16x2"), from @ "f32"] => (RealOp::Pair, 2, to, from),
        ["cvt", "rzi", "s32", "f32"] if !flushes => return None,
        ["cvt", rounding, to, from] if is_float(from) && (is_integer(to) || to == from) => {
            let op = match rounding {
                "rzi" => RealOp::Truncate,
                "rni" => RealOp::Round,
                "rmi" => RealOp::Floor,
                "rpi" => RealOp::Ceil,
                "sat" if to == from => RealOp::Saturate,
                _ => return None,
            };
            (op, 1, to, from)
        }
        // NCCL's forms of these are in `decode.rs`.
        ["add", kind] | ["add", "rn", kind] if flushes => (RealOp::Plain(FloatOp::Add), 2, kind, kind),
        ["mul", kind] | ["mul", "rn", kind] if flushes => (RealOp::Plain(FloatOp::Mul), 2, kind, kind),
        ["min", kind] if flushes => (RealOp::Plain(FloatOp::Min), 2, kind, kind),
        ["max", kind] if flushes => (RealOp::Plain(FloatOp::Max), 2, kind, kind),
        ["div", "rn", kind] if flushes => (RealOp::Plain(FloatOp::Div), 2, kind, kind),
        ["div", "approx" | "full", kind @ "f32"] => (RealOp::Plain(FloatOp::Div), 2, kind, kind),
        ["fma", "rn", kind] if flushes || is_half(kind) => (RealOp::Plain(FloatOp::Fma), 3, kind, kind),
        ["copysign", kind @ ("f32" | "f64")] if !flushes => (RealOp::CopySign, 2, kind, kind),
        ["sub", kind] | ["sub", "rn", kind] if is_float(kind) || is_half(kind) => {
            (RealOp::Sub, 2, kind, kind)
        }
        ["neg", kind] if is_float(kind) || is_half(kind) => (RealOp::Neg, 1, kind, kind),
        ["abs", kind] if is_float(kind) || is_half(kind) => (RealOp::Abs, 1, kind, kind),
        ["sqrt", "rn", kind @ ("f32" | "f64")] | ["sqrt", "approx", kind @ "f32"] => {
            (RealOp::Sqrt, 1, kind, kind)
        }
        ["rcp", "rn", kind @ ("f32" | "f64")] | ["rcp", "approx", kind @ "f32"] => {
            (RealOp::Rcp, 1, kind, kind)
        }
        ["rcp", "approx", kind @ "f64"] if flushes => (RealOp::Rcp, 1, kind, kind),
        ["rsqrt", "approx", kind @ ("f32" | "f64")] => (RealOp::Rsqrt, 1, kind, kind),
        ["ex2", "approx", kind @ "f32"] => (RealOp::Ex2, 1, kind, kind),
        ["sin", "approx", kind @ "f32"] => (RealOp::Sin, 1, kind, kind),
        ["cos", "approx", kind @ "f32"] => (RealOp::Cos, 1, kind, kind),
        ["lg2", "approx", kind @ "f32"] => (RealOp::Lg2, 1, kind, kind),
        ["tanh", "approx", kind @ "f32"] => (RealOp::Tanh, 1, kind, kind),
        ["fma", "rm", kind @ "f32"] => (RealOp::FmaDown, 3, kind, kind),
        ["fma", "rz", kind @ "f32"] => (RealOp::FmaTowardZero, 3, kind, kind),
        ["add", "rz", kind @ "f32"] => (RealOp::AddTowardZero, 2, kind, kind),
        _ => return None,
    };
    let (to, from) = (number(to)?, number(from)?);
    Some(Form::Plain(
        Op::Real(Real { op, to, from, flushes }),
        [Slot::Result, source(from), source(from), source(from)][..=sources].to_vec(),
    ))
}
