//! What each float dtype holds.

use crate::DType;

#[derive(Clone, Copy, Debug)]
pub struct FloatFormat {
    /// Bits of the significand, with the hidden one. It holds all whole numbers up to 2 to this power.
    pub precision: i32,
    /// The smallest positive value is 2 to this power.
    pub least_exponent: i32,
    pub largest: f64,
}

impl FloatFormat {
    pub fn of(dtype: DType) -> Option<Self> {
        let (precision, least_exponent, largest) = match dtype {
            DType::F64 => (53, -1074, f64::MAX),
            DType::F32 => (24, -149, f32::MAX.into()),
            DType::Bf16 => (8, -133, half::bf16::MAX.into()),
            DType::F16 => (11, -24, 65504.0),
            DType::F8E4M3 => (4, -9, 448.0),
            DType::F8E5M2 => (3, -16, 57344.0),
            DType::I8 | DType::U8 | DType::I32 | DType::U32 | DType::I64 | DType::U64 => return None,
        };
        Some(Self { precision, least_exponent, largest })
    }
}

pub fn is_float(dtype: DType) -> bool {
    FloatFormat::of(dtype).is_some()
}
