//! NCCL's arithmetic (src/device/reduce_kernel.h) on elements held as bits.

use std::collections::BTreeSet;

use crate::transfer::{Dtype, Operator};

use super::narrow::{BF16, E4M3, E5M2, F16, Narrow};

pub struct Arithmetic {
    pub dtype: Dtype,
    /// The edge cases that reductions have met.
    pub edges: BTreeSet<&'static str>,
}

impl Arithmetic {
    pub fn new(dtype: Dtype) -> Self {
        Self { dtype, edges: BTreeSet::new() }
    }

    /// The element that a buffer is given for `value`.
    pub fn given(&self, value: i64) -> u64 {
        match self.dtype {
            Dtype::F32 => (value as f32).to_bits().into(),
            Dtype::F64 => (value as f64).to_bits(),
            _ if self.is_float() => self.encode(sticky(value)),
            _ => self.wrap(value.into()),
        }
    }

    /// Equal bits, or two NaNs, whose payloads NCCL does not define.
    pub fn same(&self, a: u64, b: u64) -> bool {
        a == b || self.is_float() && self.float(a).is_nan() && self.float(b).is_nan()
    }

    pub fn show(&self, bits: u64) -> String {
        if self.is_float() {
            format!("{:?} ({bits:#x})", self.float(bits))
        } else {
            self.integer(bits).to_string()
        }
    }

    /// Folds from the left, rounding at each step.
    pub fn reduce(&mut self, op: Operator, elements: &[u64]) -> u64 {
        if self.is_float() {
            let values = elements.iter().map(|&bits| self.float(bits)).collect();
            let result = self.reduce_floats(op, values);
            self.note(result.is_nan(), "NaN");
            self.note(result == 0.0 && result.is_sign_negative(), "negative zero");
            self.encode(result)
        } else {
            let values: Vec<i128> = elements.iter().map(|&bits| self.integer(bits)).collect();
            let result = self.reduce_integers(op, &values);
            self.wrap(result)
        }
    }

    fn reduce_integers(&mut self, op: Operator, values: &[i128]) -> i128 {
        let mut result = values[0];
        for &value in &values[1..] {
            let exact = match op {
                Operator::Sum | Operator::Avg => result + value,
                Operator::Prod => result.wrapping_mul(value),
                Operator::Min => result.min(value),
                Operator::Max => result.max(value),
            };
            result = self.integer(self.wrap(exact));
            self.note(result != exact, "wrap-around");
        }
        // `FuncSumPostDiv` divides the wrapped sum, towards zero.
        if op == Operator::Avg { result / values.len() as i128 } else { result }
    }

    fn reduce_floats(&mut self, op: Operator, mut values: Vec<f64>) -> f64 {
        if op == Operator::Avg {
            // `FuncPreMulSum`: the scale is itself rounded to the dtype.
            let scale = self.float(self.encode(1.0 / values.len() as f64));
            for value in &mut values {
                *value = self.round(*value * scale);
            }
        }
        let mut result = values[0];
        for &value in &values[1..] {
            let value_is_less = value.total_cmp(&result).is_lt();
            result = match op {
                Operator::Sum | Operator::Avg => self.round(result + value),
                Operator::Prod => self.round(result * value),
                _ if value.is_nan() => result,
                _ if result.is_nan() => value,
                Operator::Min if value_is_less => value,
                Operator::Max if !value_is_less => value,
                _ => result,
            };
        }
        result
    }

    /// `wide` has been rounded to `f64` already. That is harmless for a sum or
    /// product, as `f64` has over twice the digits of any narrower dtype.
    fn round(&mut self, wide: f64) -> f64 {
        let is_fp8 = matches!(self.dtype, Dtype::F8e4m3 | Dtype::F8e5m2);
        // `Apply_Reduce` computes fp8 in f16.
        let computed = if is_fp8 { F16.decode(F16.encode(wide)) } else { wide };
        let rounded = self.float(self.encode(computed));
        let beyond = self.narrow().is_some_and(|format| wide.abs() > 2.0 * format.largest());
        self.note(is_fp8 && beyond, "saturation");
        self.note(wide.is_finite() && rounded.is_infinite(), "overflow to infinity");
        self.note(rounded.is_finite() && !beyond && rounded != wide, "rounding");
        rounded
    }

    fn note(&mut self, met: bool, edge: &'static str) {
        if met {
            self.edges.insert(edge);
        }
    }

    fn is_float(&self) -> bool {
        matches!(self.dtype, Dtype::F32 | Dtype::F64) || self.narrow().is_some()
    }

    fn narrow(&self) -> Option<&'static Narrow> {
        match self.dtype {
            Dtype::F16 => Some(&F16),
            Dtype::Bf16 => Some(&BF16),
            Dtype::F8e4m3 => Some(&E4M3),
            Dtype::F8e5m2 => Some(&E5M2),
            _ => None,
        }
    }

    fn float(&self, bits: u64) -> f64 {
        match self.narrow() {
            Some(format) => format.decode(bits),
            None if self.dtype == Dtype::F32 => f32::from_bits(bits as u32).into(),
            None => f64::from_bits(bits),
        }
    }

    fn encode(&self, value: f64) -> u64 {
        match self.narrow() {
            Some(format) => format.encode(value),
            None if self.dtype == Dtype::F32 => (value as f32).to_bits().into(),
            None => value.to_bits(),
        }
    }

    fn modulus(&self) -> i128 {
        1 << (8 * self.dtype.size_bytes())
    }

    fn integer(&self, bits: u64) -> i128 {
        let signed = matches!(self.dtype, Dtype::I8 | Dtype::I32 | Dtype::I64);
        let value = i128::from(bits);
        if signed && value >= self.modulus() / 2 { value - self.modulus() } else { value }
    }

    fn wrap(&self, value: i128) -> u64 {
        value.rem_euclid(self.modulus()) as u64
    }
}

/// An `f64` that a narrow format rounds as it would `value` itself. A plain
/// cast could land on a tie that `value` is just past, so the bits that do not
/// fit are folded into the last one that does.
fn sticky(value: i64) -> f64 {
    let mut magnitude = value.unsigned_abs();
    if magnitude >> 53 != 0 && magnitude & 0x7ff != 0 {
        magnitude = magnitude & !0x7ff | 0x800;
    }
    (magnitude as f64).copysign(value as f64)
}

#[test]
fn reductions_give_the_known_answers() {
    let reduced = |dtype, op, values: &[i64]| {
        let mut arithmetic = Arithmetic::new(dtype);
        let elements: Vec<u64> = values.iter().map(|&value| arithmetic.given(value)).collect();
        let result = arithmetic.reduce(op, &elements);
        arithmetic.show(result)
    };
    assert_eq!(reduced(Dtype::I32, Operator::Avg, &[-3, -4]), "-3");
    assert_eq!(reduced(Dtype::I8, Operator::Avg, &[100, 100]), "-28");
    assert_eq!(reduced(Dtype::U8, Operator::Max, &[-1, 7]), "255");
    assert_eq!(reduced(Dtype::U64, Operator::Prod, &[-1, -1]), "1");
    assert_eq!(reduced(Dtype::F16, Operator::Sum, &[2048, 1, 1]), "2048.0 (0x6800)");
    assert_eq!(reduced(Dtype::F16, Operator::Sum, &[1, 1, 2048]), "2050.0 (0x6801)");
    assert_eq!(reduced(Dtype::F16, Operator::Prod, &[256, 256]), "inf (0x7c00)");
    assert_eq!(reduced(Dtype::F8e4m3, Operator::Sum, &[448, 448, -448]), "0.0 (0x0)");
    assert_eq!(reduced(Dtype::F8e4m3, Operator::Avg, &[1, 0, 0]), "0.34375 (0x2b)");
}

#[test]
fn given_contents_are_rounded_once() {
    let (bf16, tie) = (Arithmetic::new(Dtype::Bf16), (1 << 62) + (1 << 54));
    assert_eq!(bf16.given(tie), bf16.given(1 << 62));
    assert_eq!(bf16.given(tie + 1), bf16.given(1 << 62) + 1);
}
