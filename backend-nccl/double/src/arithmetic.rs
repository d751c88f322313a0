//! The double's reductions, by NCCL's numbers for types and operators.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

pub(crate) const AVG: usize = 4;
pub(crate) const OPERATORS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];
pub(crate) const TYPES: [(&str, usize); 12] = [
    ("i8", 1),
    ("u8", 1),
    ("i32", 4),
    ("u32", 4),
    ("i64", 8),
    ("u64", 8),
    ("f16", 2),
    ("f32", 4),
    ("f64", 8),
    ("bf16", 2),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
];

pub(crate) fn is_float(dtype: usize) -> bool {
    dtype >= 6
}

/// Folds the inputs from the last to the first, which need not be anyone else's order.
pub(crate) fn reduce(inputs: &[Vec<u8>], dtype: usize, op: usize) -> Vec<u8> {
    let (name, size) = TYPES[dtype];
    let mut output = Vec::with_capacity(inputs[0].len());
    for start in (0..inputs[0].len()).step_by(size) {
        let bits = |input: &Vec<u8>| {
            input[start..start + size].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        let column = inputs.iter().rev().map(bits);
        let result =
            if is_float(dtype) { floats(column, name, op) } else { integers(column, name, size, op) };
        output.extend_from_slice(&result.to_le_bytes()[..size]);
    }
    output
}

fn integers(column: impl ExactSizeIterator<Item = u64>, name: &str, size: usize, op: usize) -> u64 {
    let (members, spare) = (column.len() as i128, 128 - 8 * size);
    let wrap = |x: i128| {
        if name.starts_with('i') { x << spare >> spare } else { ((x as u128) << spare >> spare) as i128 }
    };
    let combine = |a: i128, b: i128| wrap([a + b, a.wrapping_mul(b), a.max(b), a.min(b), a + b][op]);
    let result = column.map(|bits| wrap(bits.into())).reduce(combine).unwrap();
    (if op == AVG { result / members } else { result }) as u64
}

fn floats(column: impl ExactSizeIterator<Item = u64>, name: &str, op: usize) -> u64 {
    type Codec = (fn(u64) -> f64, fn(f64) -> u64);
    let (decode, encode): Codec = match name {
        "f16" => (|x| f16::from_bits(x as u16).into(), |x| f16::from_f32(x as f32).to_bits().into()),
        "bf16" => (|x| bf16::from_bits(x as u16).into(), |x| bf16::from_f32(x as f32).to_bits().into()),
        "f32" => (|x| f32::from_bits(x as u32).into(), |x| (x as f32).to_bits().into()),
        "f64" => (f64::from_bits, f64::to_bits),
        "f8e4m3" => {
            (|x| F8E4M3::from_bits(x as u8).to_f32().into(), |x| F8E4M3::from_f32(x as f32).to_bits().into())
        }
        _ => {
            (|x| F8E5M2::from_bits(x as u8).to_f32().into(), |x| F8E5M2::from_f32(x as f32).to_bits().into())
        }
    };
    let round = |x| decode(encode(x));
    let scale = if op == AVG { round(1.0 / column.len() as f64) } else { 1.0 };
    let combine = |a: f64, b: f64| {
        let (low, high) = if a.total_cmp(&b).is_le() { (a, b) } else { (b, a) };
        let (low, high) = if a.is_nan() || b.is_nan() { (a.min(b), a.max(b)) } else { (low, high) };
        round([a + b, a * b, high, low, a + b][op])
    };
    encode(column.map(|bits| round(decode(bits) * scale)).reduce(combine).unwrap())
}
