//! `cvt`, as the PTX ISA manual defines it.

use std::sync::LazyLock;

use float8::{F8E4M3, F8E5M2};
use half::f16;

use super::float::NAN_16;
use super::registers::Operands;
use crate::ptx::{Conversion, Fp8, Instruction, Mask};

const NAN_8: u8 = 0x7f;

/// Both directions between one 8-bit format and `f16`, for every value.
struct Tables {
    widened: [u16; 1 << 8],
    narrowed: Box<[u8; 1 << 16]>,
}

static E4M3: LazyLock<Tables> = LazyLock::new(|| {
    Tables::new(|bits| F8E4M3::from_bits(bits).to_f32(), |value| F8E4M3::from_f32(value).to_bits())
});
static E5M2: LazyLock<Tables> = LazyLock::new(|| {
    Tables::new(|bits| F8E5M2::from_bits(bits).to_f32(), |value| F8E5M2::from_f32(value).to_bits())
});

impl Tables {
    /// `narrow` must saturate, infinities too, as `.satfinite` does.
    fn new(widen: fn(u8) -> f32, narrow: fn(f32) -> u8) -> Self {
        let widened = std::array::from_fn(|bits| match widen(bits as u8) {
            value if value.is_nan() => NAN_16,
            value => f16::from_f32(value).to_bits(),
        });
        let narrowed = Box::new(std::array::from_fn(|bits| match f16::from_bits(bits as u16).to_f32() {
            value if value.is_nan() => NAN_8,
            value => narrow(value),
        }));
        Self { widened, narrowed }
    }

    fn of(format: Fp8) -> &'static Self {
        match format {
            Fp8::E4M3 => &E4M3,
            Fp8::E5M2 => &E5M2,
        }
    }
}

#[inline(always)]
pub(super) fn convert(
    operands: &mut Operands,
    instruction: &Instruction,
    mask: Mask,
    conversion: Conversion,
) {
    match conversion {
        Conversion::Integer { to, from } => {
            operands.map(instruction, mask, |a, _, _| to.extend(from.extend(a)))
        }
        Conversion::F32FromInteger(from) => operands.map(instruction, mask, |a, _, _| {
            let value = if from.is_signed() { from.extend(a) as i64 as f32 } else { from.extend(a) as f32 };
            value.to_bits().into()
        }),
        // Rust's `as` saturates and makes 0 of a NaN, as the manual asks.
        Conversion::S32FromF32 => {
            operands.map(instruction, mask, |a, _, _| f32::from_bits(a as u32) as i32 as u64)
        }
        Conversion::HalvesFromFp8(format) => {
            let table = &Tables::of(format).widened;
            let widen = |bits: u64| u64::from(table[usize::from(bits as u8)]);
            operands.map(instruction, mask, |a, _, _| widen(a) | widen(a >> 8) << 16)
        }
        Conversion::Fp8FromHalves(format) => {
            let table = &Tables::of(format).narrowed;
            let narrow = |bits: u64| u64::from(table[usize::from(bits as u16)]);
            operands.map(instruction, mask, |a, _, _| narrow(a) | narrow(a >> 16) << 8)
        }
    }
}
