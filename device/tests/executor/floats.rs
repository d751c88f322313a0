//! Floating-point instructions. The narrow formats are held to a search among all their values.

use proptest::prelude::*;

use crate::rig::{compute, seeded};

#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The code of the largest finite value.
    largest: u64,
}

const F16: Format = Format { exponent_bits: 5, fraction_bits: 10, largest: 0x7bff };
const BF16: Format = Format { exponent_bits: 8, fraction_bits: 7, largest: 0x7f7f };
const E5M2: Format = Format { exponent_bits: 5, fraction_bits: 2, largest: 0x7b };
/// It has no infinity, and one NaN of each sign.
const E4M3: Format = Format { exponent_bits: 4, fraction_bits: 3, largest: 0x7e };

impl Format {
    fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// As if the exponent went on for ever.
    fn magnitude(self, code: u64) -> f64 {
        let (exponent, fraction) = (code >> self.fraction_bits, code % (1 << self.fraction_bits));
        let whole = if exponent == 0 { fraction } else { fraction + (1 << self.fraction_bits) };
        whole as f64
            * 2f64.powi(
                exponent.max(1) as i32 - (1 << (self.exponent_bits - 1)) + 1 - self.fraction_bits as i32,
            )
    }

    fn value(self, bits: u64) -> f64 {
        let magnitude = match bits % self.sign() {
            code if code <= self.largest => self.magnitude(code),
            code if code % (1 << self.fraction_bits) == 0 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    /// To the nearest, and on a tie to the even. `top` is the code for all that is larger.
    fn round(self, value: f64, top: u64) -> u64 {
        if value.is_nan() {
            return self.sign() - 1;
        }
        let (mut below, mut above) = (0, top);
        while above - below > 1 {
            let middle = (below + above) / 2;
            if self.magnitude(middle) <= value.abs() { below = middle } else { above = middle }
        }
        let middle = (self.magnitude(below) + self.magnitude(above)) / 2.0;
        let is_up = value.abs() > middle || (value.abs() == middle && above % 2 == 0);
        (if is_up { above } else { below }) + if value.is_sign_negative() { self.sign() } else { 0 }
    }
}

/// A NaN is passed over, and -0 is less than +0.
fn apply(op: &str, a: f64, b: f64) -> f64 {
    match op {
        "add" => a + b,
        "mul" => a * b,
        _ if a.is_nan() => b,
        _ if b.is_nan() => a,
        "min" => std::cmp::min_by(a, b, f64::total_cmp),
        _ => std::cmp::max_by(a, b, f64::total_cmp),
    }
}

const OPS: [&str; 4] = ["add", "mul", "min", "max"];

fn narrow() -> impl Strategy<Value = u64> {
    let edges = [0, 1, 0x3c00, 0x3c01, 0x3f80, 0x7bff, 0x7c00, 0x7e00, 0x7f7f, 0x7f80, 0x7fc0];
    (prop_oneof![prop::sample::select(edges.to_vec()), 0..0x8000u64, 0x3000..0x4800u64], 0..2u64)
        .prop_map(|(code, sign)| code | sign << 15)
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn narrow_arithmetic_rounds_once(halves in prop::collection::vec([(); 4].map(|()| narrow()), 500)) {
        let cases: Vec<_> = halves.iter().map(|&[a, b, c, d]| [a | c << 16, b | d << 16, 0, 0]).collect();
        for (name, format) in [("f16", F16), ("bf16", BF16)] {
            for op in OPS {
                let exact = |a, b| format.round(apply(op, format.value(a), format.value(b)), format.largest + 1);
                let single = compute(&format!("{op}.{name} %d0, %d1, %d2"), &cases);
                let double = compute(&format!("{op}.{name}x2 %d0, %d1, %d2"), &cases);
                for (index, &[a, b, c, d]) in halves.iter().enumerate() {
                    let found = [single[index] & 0xffff, double[index] & 0xffff, double[index] >> 16 & 0xffff];
                    prop_assert_eq!(found, [exact(a, b), exact(a, b), exact(c, d)], "{}.{} of {:x?}", op, name, [a, b, c, d]);
                }
            }
        }
    }

    /// An `f64` holds a sum, product or quotient of two `f32`s closely enough to round it rightly.
    #[test]
    fn wide_arithmetic_is_ieee(pairs in prop::collection::vec([prop::num::f32::ANY; 2], 300)) {
        let singles: Vec<_> = pairs.iter().map(|&[a, b]| [a.to_bits().into(), b.to_bits().into(), 0, 0]).collect();
        let doubles: Vec<_> = pairs.iter().map(|&[a, b]| [f64::from(a).to_bits(), f64::from(b).to_bits(), 0, 0]).collect();
        for op in OPS.into_iter().chain(["div.rn"]) {
            let single = compute(&format!("{op}.f32 %d0, %d1, %d2"), &singles);
            let double = compute(&format!("{op}.f64 %d0, %d1, %d2"), &doubles);
            for (index, pair) in pairs.iter().enumerate() {
                let [a, b] = pair.map(f64::from);
                let exact = if op == "div.rn" { a / b } else { apply(op, a, b) };
                if exact.is_nan() {
                    prop_assert!(single[index] as u32 == 0x7fff_ffff && f64::from_bits(double[index]).is_nan());
                } else {
                    let expected = ((exact as f32).to_bits(), exact.to_bits());
                    prop_assert_eq!((single[index] as u32, double[index]), expected, "{} of {:?}", op, pair);
                }
            }
        }
    }
}

#[test]
fn every_value_converts_to_and_from_fp8() {
    let cases: Vec<_> = (0..=0xffff).map(|bits: u64| [bits | (0xffff - bits) << 16, 0, 0, 0]).collect();
    for (name, format) in [("e4m3x2", E4M3), ("e5m2x2", E5M2)] {
        let narrowed = compute(&format!("cvt.rn.satfinite.{name}.f16x2 %d0, %d1"), &cases);
        let widened = compute(&format!("cvt.rn.f16x2.{name} %d0, %d1"), &cases);
        for bits in 0..=0xffff {
            let narrow = |half| format.round(F16.value(half), format.largest);
            let widen = |byte| F16.round(format.value(byte), F16.largest + 1);
            assert_eq!(
                narrowed[bits as usize] & 0xffff,
                narrow(bits) | narrow(0xffff - bits) << 8,
                "{name} of {bits:x}"
            );
            assert_eq!(
                widened[bits as usize] & 0xffff_ffff,
                widen(bits & 0xff) | widen(bits >> 8) << 16,
                "{name} {bits:x}"
            );
        }
    }
}

/// (1 + e)(1 - e) - 1 is -e², which a rounded product loses.
#[test]
fn a_fused_product_is_not_rounded() {
    let single = [1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0, 0.0].map(|value| value.to_bits().into());
    assert_eq!(
        f32::from_bits(compute("fma.rn.f32 %d0, %d1, %d2, %d3", &[single])[0] as u32),
        -f32::EPSILON.powi(2)
    );
    let double = [1.0 + f64::EPSILON, 1.0 - f64::EPSILON, -1.0, 0.0].map(f64::to_bits);
    assert_eq!(f64::from_bits(compute("fma.rn.f64 %d0, %d1, %d2, %d3", &[double])[0]), -f64::EPSILON.powi(2));
}

#[test]
fn integers_and_floats_convert() {
    let convert = |statement, bits: u32| compute(statement, &[[bits.into(), 0, 0, 0]])[0] as u32;
    for (from, to) in [(16_777_217, 16_777_216.0), (16_777_219, 16_777_220.0), (u32::MAX, 4_294_967_296.0)] {
        assert_eq!(f32::from_bits(convert("cvt.rn.f32.u32 %d0, %d1", from)), to);
    }
    assert_eq!(f32::from_bits(convert("cvt.rn.f32.s16 %d0, %d1", 0x1fffe)), -2.0);
    for (from, to) in [(-2.9, -2), (2.9, 2), (3e9, i32::MAX), (f32::NEG_INFINITY, i32::MIN), (f32::NAN, 0)] {
        assert_eq!(convert("cvt.rzi.s32.f32 %d0, %d1", from.to_bits()) as i32, to);
    }
}
