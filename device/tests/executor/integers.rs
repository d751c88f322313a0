//! Integer, bit and predicate instructions.

use proptest::prelude::*;

use crate::rig::{compute, seeded};

/// A type such as `s32`.
#[derive(Clone, Copy)]
struct Type {
    bits: u32,
    is_signed: bool,
}

impl Type {
    fn of(name: &str) -> Self {
        Self { bits: name[1..].parse().unwrap(), is_signed: name.starts_with('s') }
    }

    fn value(self, register: u64) -> i128 {
        let low = i128::from(register) % (1 << self.bits);
        if self.is_signed && low >= 1 << (self.bits - 1) { low - (1 << self.bits) } else { low }
    }
}

fn bit(value: u64, index: u32) -> bool {
    index < 64 && value >> index & 1 == 1
}

fn from_bits(count: u32, bit: impl Fn(u32) -> bool) -> i128 {
    (0..count).map(|index| i128::from(bit(index)) << index).sum()
}

/// The exact result, and how many of its bits the instruction writes. `None` where the manual leaves it open.
fn reference(op: &str, kind: Type, [ra, rb, rc, rd]: [u64; 4]) -> Option<(i128, u32)> {
    let (n, [a, b, c]) = (kind.bits, [ra, rb, rc].map(|register| kind.value(register)));
    let amount = (rb as u32).min(n);
    let high = if kind.is_signed { (a * b) >> n } else { ((a as u128 * b as u128) >> n) as i128 };
    let pair = |index: u32| if index < 32 { bit(ra, index) } else { bit(rb, index - 32) };
    let top = (0..n).rev().find(|&index| bit(ra, index));
    let value = match op {
        "add" => a + b,
        "sub" => a - b,
        "mul.lo" => a.wrapping_mul(b),
        "mul.hi" => high,
        "mad.lo" => a.wrapping_mul(b).wrapping_add(c),
        "mad.hi" => high + c,
        "mul.wide" => return Some((a * b, 2 * n)),
        "mad.wide" => return Some((a * b + i128::from(rc), 2 * n)),
        "div" => a.checked_div(b)?,
        "rem" => a.checked_rem(b)?,
        "min" => a.min(b),
        "max" => a.max(b),
        "min.relu" => a.min(b).max(0),
        "max.relu" => a.max(b).max(0),
        "neg" => -a,
        "abs" => a.abs(),
        "and" => a & b,
        "or" => a | b,
        "xor" => a ^ b,
        "not" => !a,
        "shl" => from_bits(n, |index| index >= amount && bit(ra, index - amount)),
        "shr" => a.div_euclid(1 << amount),
        "shf.l.wrap" => from_bits(32, |index| pair(index + 32 - rc as u32 % 32)),
        "shf.r.wrap" => from_bits(32, |index| pair(index + rc as u32 % 32)),
        "brev" => from_bits(n, |index| bit(ra, n - 1 - index)),
        "popc" => return Some(((0..n).filter(|&index| bit(ra, index)).count() as i128, 32)),
        "clz" => return Some((top.map_or(n, |top| n - 1 - top).into(), 32)),
        "bfind.shiftamt" => return Some((top.map_or(u32::MAX, |top| n - 1 - top).into(), 32)),
        "bfe" => from_bits(n, |index| {
            let from = u32::from(rb as u8) + index;
            index < (rc as u8).into() && from < n && bit(ra, from)
        }),
        "bfi" => from_bits(n, |index| match index.checked_sub((rc as u8).into()) {
            Some(inside) if inside < (rd as u8).into() => bit(ra, inside),
            _ => bit(rb, index),
        }),
        "prmt" => from_bits(32, |index| {
            let selector = rc as u32 >> (index / 8 * 4) & 15;
            pair(selector % 8 * 8 + if selector < 8 { index % 8 } else { 7 })
        }),
        other => panic!("{other}"),
    };
    Some((value, n))
}

const NUMBERS: &str = "u16 u32 u64 s16 s32 s64";
const BITS: &str = "b16 b32 b64";
/// The operations, their sources, and their types.
const INSTRUCTIONS: &[(&str, usize, &str)] = &[
    ("add sub mul.lo mul.hi div rem min max shr", 2, NUMBERS),
    ("mad.lo mad.hi", 3, NUMBERS),
    ("mul.wide", 2, "u16 u32 s16 s32"),
    ("mad.wide", 3, "u16 u32 s16 s32"),
    ("min.relu max.relu", 2, "s32"),
    ("neg abs", 1, "s16 s32 s64"),
    ("and or xor shl shr", 2, BITS),
    ("not", 1, BITS),
    ("shf.l.wrap shf.r.wrap prmt", 3, "b32"),
    ("popc clz brev", 1, "b32 b64"),
    ("bfind.shiftamt", 1, "u32 u64"),
    ("bfe", 3, "u32 u64"),
    ("bfi", 4, "b32 b64"),
];

/// Edges of every width, small amounts, and any bits.
fn register() -> impl Strategy<Value = u64> {
    let edge =
        (0..=64u32, -2i64..=2).prop_map(|(bits, off)| 1u64.unbounded_shl(bits).wrapping_add_signed(off));
    prop_oneof![edge.clone(), edge.prop_map(u64::wrapping_neg), 0..70u64, any::<u64>()]
}

/// A whole warp, part of one, or so few lanes that they run one by one.
fn cases() -> impl Strategy<Value = Vec<[u64; 4]>> {
    prop_oneof![Just(99), Just(50)]
        .prop_flat_map(|count| prop::collection::vec([(); 4].map(|()| register()), count))
}

fn low(value: impl Into<i128>, bits: u32) -> i128 {
    value.into().rem_euclid(1 << bits)
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn arithmetic_is_the_manuals(cases in cases()) {
        for &(ops, sources, kinds) in INSTRUCTIONS {
            for (op, kind) in ops.split(' ').flat_map(|op| kinds.split(' ').map(move |kind| (op, kind))) {
                let statement = format!("{op}.{kind} {}", ["%d0", "%d1", "%d2", "%d3", "%d4"][..=sources].join(", "));
                for (found, &case) in compute(&statement, &cases).into_iter().zip(&cases) {
                    if let Some((value, bits)) = reference(op, Type::of(kind), case) {
                        prop_assert_eq!(low(found, bits), low(value, bits), "{} of {:x?}", statement, case);
                    }
                }
            }
        }
    }

    #[test]
    fn comparisons_are_the_manuals(cases in cases()) {
        for kind in NUMBERS.split(' ') {
            for (name, orders) in [("eq", "="), ("ne", "<>"), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")] {
                let statement = format!("setp.{name}.{kind} %p0, %d1, %d2; selp.b64 %d0, 1, 0, %p0");
                for (found, case) in compute(&statement, &cases).into_iter().zip(&cases) {
                    let order = Type::of(kind).value(case[0]).cmp(&Type::of(kind).value(case[1]));
                    let holds = orders.contains(['<', '=', '>'][(order as i8 + 1) as usize]);
                    prop_assert_eq!(found == 1, holds, "{} of {:x?}", statement, case);
                }
            }
        }
    }

    /// The result is extended to any wider register by its own type.
    #[test]
    fn conversions_keep_the_value_or_its_low_bits(cases in cases()) {
        let kinds = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"];
        for (to, from) in kinds.iter().flat_map(|to| kinds.map(|from| (to, from))) {
            for (found, case) in compute(&format!("cvt.{to}.{from} %d0, %d1"), &cases).into_iter().zip(&cases) {
                let value = Type::of(to).value(Type::of(from).value(case[0]) as u64);
                prop_assert_eq!(found, value as u64, "cvt.{}.{} of {:x}", to, from, case[0]);
            }
        }
    }
}

#[track_caller]
fn assert_gives(statement: &str, case: [u64; 4], expected: u32) {
    assert_eq!(compute(statement, &[case])[0] as u32, expected, "{statement} of {case:x?}");
}

/// The four rows of the manual's table of modes. Only two bits of the selector count.
#[test]
fn a_forward_permute_is_no_plain_one() {
    for (selector, bytes) in
        [(0, 0x33221100), (1, 0x44332211), (2, 0x55443322), (3, 0x66554433), (0x7775, 0x44332211)]
    {
        assert_gives("prmt.b32.f4e %d0, %d1, %d2, %d3", [0x33221100, 0x77665544, selector, 0], bytes);
    }
    assert_gives("prmt.b32 %d0, %d1, %d2, %d3", [0x33221100, 0x77665544, 1, 0], 0x00000011);
}

#[test]
fn predicates_combine() {
    for (op, table) in [
        ("and.pred %p0, %p1, %p2", 0b1000),
        ("or.pred %p0, %p1, %p2", 0b1110),
        ("xor.pred %p0, %p1, %p2", 0b0110),
        ("not.pred %p0, %p1", 0b0101),
        ("mov.pred %p0, %p2", 0b1100),
        ("mov.pred %p0, -1", 0b1111),
        ("mov.pred %p0, 1", 0b1111),
        ("mov.pred %p0, 0", 0),
    ] {
        let statement =
            format!("setp.ne.b32 %p1, %d1, 0; setp.ne.b32 %p2, %d2, 0; {op}; selp.b64 %d0, 1, 0, %p0");
        let rows = compute(&statement, &[[0; 4], [1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0]]);
        assert_eq!(rows.iter().rfold(0, |table, row| table << 1 | row), table, "{op}");
    }
}

#[test]
fn vectors_pack_from_the_low_end() {
    let case = [0xffff_ffff_1111_2222, 0xffff_ffff_3333_4444, 0x5555, 0x6666];
    assert_eq!(compute("mov.b64 %d0, {%d1, %d2}", &[case]), [0x3333_4444_1111_2222]);
    assert_eq!(compute("mov.b64 %d0, {%d1, %d2, %d3, %d4}", &[case]), [0x6666_5555_4444_2222]);
    assert_gives("mov.b32 %d0, {%d1, %d2}", case, 0x4444_2222);
    assert_gives("mov.b64 {%d1, %d0}, %d1", [0x0123_4567_89ab_cdef, 0, 0, 0], 0x0123_4567);
    assert_gives("mov.b32 {_, %h0}, %d1; cvt.u32.u16 %d0, %h0", case, 0x1111);
}

#[test]
fn constants_have_every_base() {
    for (text, value) in
        [("0x1F", 31), ("017", 15), ("0b101", 5), ("-1", u32::MAX), ("7U", 7), ("0f3F800000", 0x3f80_0000)]
    {
        assert_gives(&format!("mov.b32 %d0, {text}"), [0; 4], value);
    }
}
