//! Integer, bit and predicate instructions, as the PTX ISA manual defines them.

use super::registers::{Operands, lanes_where, per_lane};
use crate::ptx::{Comparison, Instruction, Integer, IntegerOp, Logic, Mask, Product};

/// Sums and low products need no type: their low bits depend only on the sources' low bits.
#[inline(always)]
pub(super) fn compute(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    op: IntegerOp,
    kind: Integer,
) {
    macro_rules! each {
        ($compute:expr) => {
            operands.map(instruction, mask, $compute)
        };
    }
    let (bits, read) = (u64::from(kind.bits()), |value| kind.extend(value));
    let (word, joined) =
        (|value: u64| u64::from(value as u32), |low: u64, high: u64| high << 32 | u64::from(low as u32));
    let least = |a, b| if order(kind, a) < order(kind, b) { a } else { b };
    let greatest = |a, b| if order(kind, a) < order(kind, b) { b } else { a };
    match op {
        IntegerOp::Add => each!(|a, b, _| a.wrapping_add(b)),
        IntegerOp::Sub => each!(|a, b, _| a.wrapping_sub(b)),
        IntegerOp::Mul(Product::Low) | IntegerOp::Mad(Product::Low) => {
            each!(|a, b, c| a.wrapping_mul(b).wrapping_add(c))
        }
        IntegerOp::Mul(Product::Wide) | IntegerOp::Mad(Product::Wide) => {
            each!(|a, b, c| read(a).wrapping_mul(read(b)).wrapping_add(c))
        }
        IntegerOp::Mul(Product::High) | IntegerOp::Mad(Product::High) => {
            each!(|a, b, c| ((whole(kind, a).wrapping_mul(whole(kind, b)) >> bits) as u64).wrapping_add(c))
        }
        IntegerOp::Div => each!(|a, b, _| divide(kind, a, b).0),
        IntegerOp::Rem => each!(|a, b, _| divide(kind, a, b).1),
        IntegerOp::Min => each!(|a, b, _| least(a, b)),
        IntegerOp::Max => each!(|a, b, _| greatest(a, b)),
        IntegerOp::MinRelu => each!(|a, b, _| greatest(least(a, b), 0)),
        IntegerOp::MaxRelu => each!(|a, b, _| greatest(greatest(a, b), 0)),
        IntegerOp::Neg => each!(|a, _, _| a.wrapping_neg()),
        IntegerOp::Abs => each!(|a, _, _| (read(a) as i64).unsigned_abs()),
        IntegerOp::And => each!(|a, b, _| a & b),
        IntegerOp::Or => each!(|a, b, _| a | b),
        IntegerOp::Xor => each!(|a, b, _| a ^ b),
        IntegerOp::Not => each!(|a, _, _| !a),
        IntegerOp::Shl => each!(|a, b, _| if word(b) < 64 { a << (b & 63) } else { 0 }),
        IntegerOp::Shr if kind.is_signed() => each!(|a, b, _| (read(a) as i64 >> word(b).min(63)) as u64),
        IntegerOp::Shr => each!(|a, b, _| if word(b) < 64 { read(a) >> (b & 63) } else { 0 }),
        IntegerOp::FunnelLeft => each!(|a, b, c| joined(a, b) << (c & 31) >> 32),
        IntegerOp::FunnelRight => each!(|a, b, c| joined(a, b) >> (c & 31)),
        IntegerOp::Popc => each!(|a, _, _| read(a).count_ones().into()),
        IntegerOp::Clz => each!(|a, _, _| u64::from(read(a).leading_zeros()) - (64 - bits)),
        IntegerOp::Brev => each!(|a, _, _| a.reverse_bits() >> (64 - bits)),
        IntegerOp::ShiftToTop => each!(|a, _, _| match read(a) {
            0 => u64::MAX,
            value => u64::from(value.leading_zeros()) - (64 - bits),
        }),
        IntegerOp::Extract => each!(|a, start, length| {
            read(a).unbounded_shr(start as u32 & 0xff) & !u64::MAX.unbounded_shl(length as u32 & 0xff)
        }),
        IntegerOp::Insert => {
            let [result, sources @ ..] = instruction.operands;
            let [field, base, start, length] = sources.map(|source| operands.value(source));
            let values = per_lane(|lane| {
                let place = |value: u64| value.unbounded_shl(start[lane] as u32 & 0xff);
                let chosen = place(!u64::MAX.unbounded_shl(length[lane] as u32 & 0xff));
                place(field[lane]) & chosen | base[lane] & !chosen
            });
            operands.write(result, mask, &values);
        }
        IntegerOp::Permute => each!(|a, b, c| permute(joined(a, b), c)),
        IntegerOp::PermuteForward => each!(|a, b, c| joined(a, b) >> (8 * (c & 3))),
    }
}

/// An unsigned number that compares as the value does in its type.
#[inline(always)]
pub(super) fn order(kind: Integer, value: u64) -> u64 {
    value << (64 - kind.bits()) ^ u64::from(kind.is_signed()) << 63
}

#[inline(always)]
fn whole(kind: Integer, value: u64) -> i128 {
    if kind.is_signed() { (kind.extend(value) as i64).into() } else { kind.extend(value).into() }
}

/// The quotient and the remainder. The manual leaves those of a division by zero to the machine.
#[inline(always)]
fn divide(kind: Integer, a: u64, b: u64) -> (u64, u64) {
    match (kind.extend(a), kind.extend(b)) {
        (_, 0) => (u64::MAX, u64::MAX),
        (a, b) if kind.is_signed() => {
            ((a as i64).wrapping_div(b as i64) as u64, (a as i64).wrapping_rem(b as i64) as u64)
        }
        (a, b) => (a / b, a % b),
    }
}

/// Each nibble of `selectors` picks one of the eight bytes, and with its top bit asks for that byte's sign.
#[inline(always)]
fn permute(bytes: u64, selectors: u64) -> u64 {
    (0..4).fold(0, |result, place| {
        let selector = selectors >> (4 * place);
        let byte = bytes >> (8 * (selector & 7)) & 0xff;
        result | if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff } << (8 * place)
    })
}

#[inline(always)]
pub(super) fn compare(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    how: Comparison,
    kind: Integer,
) {
    let [result, a, b, ..] = instruction.operands;
    let (a, b) = (operands.value(a), operands.value(b));
    let (a, b) = if matches!(how, Comparison::Gt | Comparison::Le) { (b, a) } else { (a, b) };
    let mut holds = match how {
        Comparison::Eq | Comparison::Ne => {
            lanes_where(|lane| order(kind, a[lane] ^ b[lane]) == order(kind, 0))
        }
        _ => lanes_where(|lane| order(kind, a[lane]) < order(kind, b[lane])),
    };
    if matches!(how, Comparison::Ne | Comparison::Le | Comparison::Ge) {
        holds = !holds;
    }
    operands.set_predicate(result, mask, holds);
}

#[inline(always)]
pub(super) fn combine(operands: &mut Operands, instruction: &Instruction, mask: Mask, logic: Logic) {
    let [result, a, b, ..] = instruction.operands;
    let (a, b) = (operands.predicate(a), operands.predicate(b));
    let value = match logic {
        Logic::Move => a,
        Logic::Not => !a,
        Logic::And => a & b,
        Logic::Or => a | b,
        Logic::Xor => a ^ b,
    };
    operands.set_predicate(result, mask, value);
}
