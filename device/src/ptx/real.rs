//! The spellings of [`Op::Real`] and [`Op::CompareReal`]. Each is matched whole, as in `decode.rs`.

use super::decode::{Form, Slot, integer};
use super::isa::{Float, Number, Op, RealOp};

fn number(name: &str) -> Option<Number> {
    Some(match name {
        "f16" => Number::Float(Float::F16),
        "bf16" => Number::Float(Float::Bf16),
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
    let is_float = |name: &str| matches!(name, "f16" | "bf16" | "f32" | "f64");
    let is_integer = |name: &str| name.starts_with(['s', 'u']);
    let (op, sources, to, from) = match *words {
        ["setp", comparison, name] => {
            let kind @ Number::Float(float) = number(name)? else { return None };
            let slots = vec![Slot::PredicateResult, source(kind), source(kind)];
            return Some(Form::Plain(Op::CompareReal(relations(comparison)?, float), slots));
        }
        // These are exact, or round once. The others would round twice here.
        ["cvt", to @ ("f32" | "f64"), from @ ("f16" | "bf16")]
        | ["cvt", to @ "f64", from @ "f32"]
        | ["cvt", "rn", to @ "f32", from @ "f64"]
        | ["cvt", "rn", to @ ("f16" | "bf16"), from @ ("f32" | "s16" | "u16")] => {
            (RealOp::Convert, 1, to, from)
        }
        ["cvt", "rn", to @ ("f16" | "f64"), from] if is_integer(from) => (RealOp::Convert, 1, to, from),
        ["cvt", "rzi", "s32", "f32"] => return None,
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
        ["sub", kind] | ["sub", "rn", kind] if is_float(kind) => (RealOp::Sub, 2, kind, kind),
        ["neg", kind] if is_float(kind) => (RealOp::Neg, 1, kind, kind),
        ["abs", kind] if is_float(kind) => (RealOp::Abs, 1, kind, kind),
        ["sqrt", "rn", kind @ ("f32" | "f64")] | ["sqrt", "approx", kind @ "f32"] => {
            (RealOp::Sqrt, 1, kind, kind)
        }
        ["rcp", "rn", kind @ ("f32" | "f64")] | ["rcp", "approx", kind @ "f32"] => {
            (RealOp::Rcp, 1, kind, kind)
        }
        ["rsqrt", "approx", kind @ ("f32" | "f64")] => (RealOp::Rsqrt, 1, kind, kind),
        ["ex2", "approx", kind @ "f32"] => (RealOp::Ex2 { flushes: false }, 1, kind, kind),
        ["ex2", "approx", "ftz", kind @ "f32"] => (RealOp::Ex2 { flushes: true }, 1, kind, kind),
        ["lg2", "approx", kind @ "f32"] => (RealOp::Lg2, 1, kind, kind),
        ["tanh", "approx", kind @ "f32"] => (RealOp::Tanh, 1, kind, kind),
        ["fma", "rm", kind @ "f32"] => (RealOp::FmaDown, 3, kind, kind),
        _ => return None,
    };
    let (to, from) = (number(to)?, number(from)?);
    Some(Form::Plain(
        Op::Real(op, to, from),
        [Slot::Result, source(from), source(from), source(from)][..=sources].to_vec(),
    ))
}
