//! From an opcode with its modifiers, such as `mad.wide.s32`, to an [`Op`] and the form of its operands.
//!
//! Every pattern here matches the whole spelling. A modifier that is passed over would give wrong
//! values in silence, so one that is not listed makes the instruction unknown.

use super::isa::*;

/// What is written in one place of an operand list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Result,
    PredicateResult,
    /// A register or an integer.
    Source,
    /// A register, or the bits of a float of this many bits.
    FloatSource(u32),
    Predicate,
    Address,
    /// One operand, or several in braces.
    Results(u8),
    Sources(u8),
    /// A source that may be left out, as a barrier's count may.
    OptionalSource,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    Plain(Op, Vec<Slot>),
    /// `mov` of a value, whose operands say whether it packs, unpacks or takes an address.
    Move {
        bits: u32,
        source: Slot,
    },
    Branch,
    Call,
    Shuffle(Shuffle),
}

use Slot::{Address, OptionalSource, Predicate, PredicateResult, Result, Source};

pub(super) fn decode(spelling: &str) -> Option<Form> {
    let words: Vec<&str> = spelling.split('.').collect();
    let plain = |op, slots: &[Slot]| Some(Form::Plain(op, slots.to_vec()));
    if let Some(form) = super::real::decode(&words) {
        return Some(form);
    }
    match words[..] {
        ["bra"] | ["bra", "uni"] => Some(Form::Branch),
        ["call"] | ["call", "uni"] => Some(Form::Call),
        ["ret"] | ["ret", "uni"] => plain(Op::Return, &[]),
        ["exit"] => plain(Op::Exit, &[]),
        ["trap"] => plain(Op::Trap, &[]),

        ["mov", "pred"] => plain(Op::Logic(Logic::Move), &[PredicateResult, Predicate]),
        ["not", "pred"] => plain(Op::Logic(Logic::Not), &[PredicateResult, Predicate]),
        ["and", "pred"] => plain(Op::Logic(Logic::And), &[PredicateResult, Predicate, Predicate]),
        ["or", "pred"] => plain(Op::Logic(Logic::Or), &[PredicateResult, Predicate, Predicate]),
        ["xor", "pred"] => plain(Op::Logic(Logic::Xor), &[PredicateResult, Predicate, Predicate]),
        ["setp", comparison, kind] => plain(compare(comparison, kind)?, &[PredicateResult, Source, Source]),
        ["mov", kind] => value(kind).map(|(bits, source)| Form::Move { bits, source }),
        ["selp", kind] => plain(Op::Select, &[Result, value(kind)?.1, value(kind)?.1, Predicate]),

        ["cvt", ref rest @ ..] => plain(Op::Convert(conversion(rest)?), &[Result, converted(rest)]),
        ["cvta", "const", "u64"] | ["cvta", "to", "const", "u64"] => plain(Op::Move, &[Result, Source]),
        ["cvta", name, "u64"] => plain(Op::ToGeneric(space(name)?), &[Result, Source]),
        ["cvta", "to", name, "u64"] => plain(Op::FromGeneric(space(name)?), &[Result, Source]),
        ["ld", ref rest @ ..] => {
            let rest =
                if rest.first() == Some(&"const") { &[&["global"], &rest[1..]].concat() } else { rest };
            let access = access(rest, "acquire")?;
            plain(Op::Load(access), &[Slot::Results(access.elements), Address])
        }
        ["st", ref rest @ ..] => {
            let access = access(rest, "release")?;
            plain(Op::Store(access), &[Address, Slot::Sources(access.elements)])
        }
        ["atom", ref rest @ ..] if rest.contains(&"cas") => {
            plain(atomic(rest)?, &[Result, Address, Source, Source])
        }
        ["atom", ref rest @ ..] => plain(atomic(rest)?, &[Result, Address, value(rest.last()?)?.1]),
        ["red", ref rest @ ..] if !rest.contains(&"cas") => {
            plain(atomic(rest)?, &[Address, value(rest.last()?)?.1])
        }
        ["fence", "acq_rel" | "sc", "cta" | "gpu" | "sys"] | ["membar", "cta" | "gl" | "sys"] => {
            plain(Op::Fence, &[])
        }

        ["bar" | "barrier", "sync"] | ["barrier", "sync", "aligned"] => {
            plain(Op::Barrier, &[Source, OptionalSource])
        }
        ["bar" | "barrier", "red", "or", "pred"] | ["barrier", "red", "or", "aligned", "pred"] => {
            plain(Op::BarrierVote(Tally::Any), &[PredicateResult, Source, OptionalSource, Predicate])
        }
        ["bar", "red", "and", "pred"] => {
            plain(Op::BarrierVote(Tally::All), &[PredicateResult, Source, OptionalSource, Predicate])
        }
        ["bar", "red", "popc", "u32"] => {
            plain(Op::BarrierVote(Tally::Count), &[Result, Source, OptionalSource, Predicate])
        }
        ["bar", "warp", "sync"] => plain(Op::WarpSync, &[Source]),
        ["vote", "sync", "all", "pred"] => plain(Op::Vote(Vote::All), &[PredicateResult, Predicate, Source]),
        ["vote", "sync", "any", "pred"] => plain(Op::Vote(Vote::Any), &[PredicateResult, Predicate, Source]),
        ["vote", "sync", "ballot", "b32"] => plain(Op::Vote(Vote::Ballot), &[Result, Predicate, Source]),
        ["activemask", "b32"] => plain(Op::Special(Special::ActiveMask), &[Result]),
        ["shfl", "sync", "up", "b32"] => Some(Form::Shuffle(Shuffle::Up)),
        ["shfl", "sync", "down", "b32"] => Some(Form::Shuffle(Shuffle::Down)),
        ["shfl", "sync", "bfly", "b32"] => Some(Form::Shuffle(Shuffle::Butterfly)),
        ["shfl", "sync", "idx", "b32"] => Some(Form::Shuffle(Shuffle::Index)),
        [
            "redux",
            "sync",
            op @ ("add" | "min" | "max" | "and" | "or" | "xor"),
            kind @ ("u32" | "s32" | "b32"),
        ] => {
            let (op, kind) = combination(&[op, kind])?;
            plain(Op::Reduce(op, kind), &[Result, Source, Source])
        }
        // It may sleep for no time at all.
        ["nanosleep", "u32"] => plain(Op::Fence, &[Source]),

        _ => integer_arithmetic(&words).or_else(|| float_arithmetic(&words)),
    }
}

pub(super) fn integer(name: &str) -> Option<Integer> {
    Some(match name {
        "u8" | "b8" => Integer::U8,
        "s8" => Integer::S8,
        "u16" | "b16" => Integer::U16,
        "s16" => Integer::S16,
        "u32" | "b32" => Integer::U32,
        "s32" => Integer::S32,
        "u64" | "b64" => Integer::U64,
        "s64" => Integer::S64,
        _ => return None,
    })
}

/// The width of a type that is only moved, and how a constant of it is written.
fn value(name: &str) -> Option<(u32, Slot)> {
    match name {
        "f32" => Some((32, Slot::FloatSource(32))),
        "f64" => Some((64, Slot::FloatSource(64))),
        _ => Some((integer(name)?.bits(), Source)).filter(|&(bits, _)| bits > 8),
    }
}

fn integer_arithmetic(words: &[&str]) -> Option<Form> {
    use IntegerOp::*;
    const NUMBERS: &[&str] = &["u16", "u32", "u64", "s16", "s32", "s64"];
    const NARROW: &[&str] = &["u16", "u32", "s16", "s32"];
    const BITS: &[&str] = &["b16", "b32", "b64"];
    let (op, sources, kind, kinds): (_, _, _, &[&str]) = match *words {
        ["add", kind] => (Add, 2, kind, NUMBERS),
        ["sub", kind] => (Sub, 2, kind, NUMBERS),
        ["mul", "lo", kind] => (Mul(Product::Low), 2, kind, NUMBERS),
        ["mul", "hi", kind] => (Mul(Product::High), 2, kind, NUMBERS),
        ["mul", "wide", kind] => (Mul(Product::Wide), 2, kind, NARROW),
        ["mad", "lo", kind] => (Mad(Product::Low), 3, kind, NUMBERS),
        ["mad", "hi", kind] => (Mad(Product::High), 3, kind, NUMBERS),
        ["mad", "wide", kind] => (Mad(Product::Wide), 3, kind, NARROW),
        ["div", kind] => (Div, 2, kind, NUMBERS),
        ["rem", kind] => (Rem, 2, kind, NUMBERS),
        ["min", kind] => (Min, 2, kind, NUMBERS),
        ["max", kind] => (Max, 2, kind, NUMBERS),
        ["min", "relu", kind] => (MinRelu, 2, kind, &["s32"]),
        ["max", "relu", kind] => (MaxRelu, 2, kind, &["s32"]),
        ["neg", kind] => (Neg, 1, kind, &["s16", "s32", "s64"]),
        ["abs", kind] => (Abs, 1, kind, &["s16", "s32", "s64"]),
        ["and", kind] => (And, 2, kind, BITS),
        ["or", kind] => (Or, 2, kind, BITS),
        ["xor", kind] => (Xor, 2, kind, BITS),
        ["not", kind] => (Not, 1, kind, BITS),
        ["shl", kind] => (Shl, 2, kind, BITS),
        ["shr", kind] if BITS.contains(&kind) => (Shr, 2, kind, BITS),
        ["shr", kind] => (Shr, 2, kind, NUMBERS),
        ["shf", "l", "wrap", kind] => (FunnelLeft, 3, kind, &["b32"]),
        ["shf", "r", "wrap", kind] => (FunnelRight, 3, kind, &["b32"]),
        ["popc", kind] => (Popc, 1, kind, &["b32", "b64"]),
        ["clz", kind] => (Clz, 1, kind, &["b32", "b64"]),
        ["brev", kind] => (Brev, 1, kind, &["b32", "b64"]),
        ["bfind", "shiftamt", kind] => (ShiftToTop, 1, kind, &["u32", "u64"]),
        ["bfe", kind] => (Extract, 3, kind, &["u32", "u64"]),
        ["bfi", kind] => (Insert, 4, kind, &["b32", "b64"]),
        ["prmt", kind] => (Permute, 3, kind, &["b32"]),
        ["prmt", kind, "f4e"] => (PermuteForward, 3, kind, &["b32"]),
        _ => return None,
    };
    let kind = integer(kind).filter(|_| kinds.contains(&kind))?;
    Some(Form::Plain(Op::Integer(op, kind), [Result, Source, Source, Source, Source][..=sources].to_vec()))
}

fn float_arithmetic(words: &[&str]) -> Option<Form> {
    let (op, sources, kind) = match *words {
        ["add", kind] | ["add", "rn", kind] => (FloatOp::Add, 2, kind),
        ["mul", kind] | ["mul", "rn", kind] => (FloatOp::Mul, 2, kind),
        ["min", kind] => (FloatOp::Min, 2, kind),
        ["max", kind] => (FloatOp::Max, 2, kind),
        ["div", "rn", kind @ ("f32" | "f64")] => (FloatOp::Div, 2, kind),
        ["fma", "rn", kind @ ("f32" | "f64")] => (FloatOp::Fma, 3, kind),
        _ => return None,
    };
    // No constant has 16 bits, so the narrow types take registers alone.
    let (kind, bits) = match kind {
        "f16" => (Float::F16, 16),
        "f16x2" => (Float::F16x2, 16),
        "bf16" => (Float::Bf16, 16),
        "bf16x2" => (Float::Bf16x2, 16),
        "f32" => (Float::F32, 32),
        "f64" => (Float::F64, 64),
        _ => return None,
    };
    let source = Slot::FloatSource(bits);
    Some(Form::Plain(Op::Float(op, kind), [Result, source, source, source][..=sources].to_vec()))
}

fn compare(comparison: &str, kind: &str) -> Option<Op> {
    let comparison = match comparison {
        "eq" => Comparison::Eq,
        "ne" => Comparison::Ne,
        _ if kind.starts_with('b') => return None,
        "lt" => Comparison::Lt,
        "le" => Comparison::Le,
        "gt" => Comparison::Gt,
        "ge" => Comparison::Ge,
        _ => return None,
    };
    Some(Op::Compare(comparison, integer(kind).filter(|kind| kind.bits() > 8)?))
}

fn conversion(words: &[&str]) -> Option<Conversion> {
    let number = |name: &str| integer(name).filter(|_| !name.starts_with('b'));
    Some(match *words {
        [to, from] => Conversion::Integer { to: number(to)?, from: number(from)? },
        ["rn", "f32", from] => Conversion::F32FromInteger(number(from)?),
        ["rzi", "s32", "f32"] => Conversion::S32FromF32,
        ["rn", "f16x2", "e4m3x2"] => Conversion::HalvesFromFp8(Fp8::E4M3),
        ["rn", "f16x2", "e5m2x2"] => Conversion::HalvesFromFp8(Fp8::E5M2),
        ["rn", "satfinite", "e4m3x2", "f16x2"] => Conversion::Fp8FromHalves(Fp8::E4M3),
        ["rn", "satfinite", "e5m2x2", "f16x2"] => Conversion::Fp8FromHalves(Fp8::E5M2),
        _ => return None,
    })
}

fn converted(words: &[&str]) -> Slot {
    if words.last() == Some(&"f32") { Slot::FloatSource(32) } else { Source }
}

fn space(name: &str) -> Option<Space> {
    match name {
        "global" => Some(Space::Global),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        _ => None,
    }
}

/// Takes the state space, if one is named.
fn spaced<'a>(words: &'a [&'a str]) -> (Space, &'a [&'a str]) {
    match words.split_first().and_then(|(first, rest)| Some((space(first)?, rest))) {
        Some(found) => found,
        None => (Space::Generic, words),
    }
}

/// `order` is the one that fits the direction: `acquire` or `release`.
fn access(words: &[&str], order: &str) -> Option<Access> {
    let (is_strong, words) = match words {
        ["volatile", rest @ ..] => (true, rest),
        [first, "cta" | "gpu" | "sys", rest @ ..] if *first == order || *first == "relaxed" => (true, rest),
        _ => (false, words),
    };
    let (space, words) = match words {
        ["param", rest @ ..] => (Space::Parameter, rest),
        // `.nc` only lets a GPU use another cache.
        ["global", "nc", rest @ ..] if order == "acquire" => (Space::Global, rest),
        _ => spaced(words),
    };
    // These only say what a cache should keep.
    let words = if let ["ca" | "cg" | "cs", rest @ ..] = words { rest } else { words };
    let (elements, kind) = match *words {
        [kind] => (1, kind),
        ["v2", kind] => (2, kind),
        ["v4", kind] => (4, kind),
        _ => return None,
    };
    let element = match kind {
        "f32" => Integer::U32,
        "f64" => Integer::U64,
        _ => integer(kind)?,
    };
    Some(Access { space, element, elements, is_strong })
}

fn atomic(words: &[&str]) -> Option<Op> {
    let words = match words {
        ["relaxed" | "acquire" | "release" | "acq_rel", "cta" | "gpu" | "sys", rest @ ..] => rest,
        _ => words,
    };
    let (space, words) = spaced(words);
    // nvcc writes the scope of `atomicAdd_block` and its like after the state space.
    let words = if let ["cta" | "gpu" | "sys", rest @ ..] = words { rest } else { words };
    let (op, kind) = combination(words)?;
    Some(Op::Atomic(op, space, kind))
}

fn combination(words: &[&str]) -> Option<(AtomicOp, Integer)> {
    let (op, kind) = match *words {
        ["cas", kind @ ("b16" | "b32" | "b64")] => (AtomicOp::CompareAndSwap, kind),
        ["inc", kind @ "u32"] => (AtomicOp::Increment, kind),
        ["dec", kind @ "u32"] => (AtomicOp::Decrement, kind),
        ["add", kind @ ("u32" | "s32" | "u64")] => (AtomicOp::Add, kind),
        ["add", "f32"] => (AtomicOp::AddFloat, "u32"),
        ["add", "f64"] => (AtomicOp::AddFloat, "u64"),
        ["exch", kind @ ("b32" | "b64")] => (AtomicOp::Exchange, kind),
        ["and", kind @ ("b32" | "b64")] => (AtomicOp::And, kind),
        ["or", kind @ ("b32" | "b64")] => (AtomicOp::Or, kind),
        ["xor", kind @ ("b32" | "b64")] => (AtomicOp::Xor, kind),
        ["min", kind @ ("u32" | "s32" | "u64" | "s64")] => (AtomicOp::Min, kind),
        ["max", kind @ ("u32" | "s32" | "u64" | "s64")] => (AtomicOp::Max, kind),
        _ => return None,
    };
    Some((op, integer(kind)?))
}
