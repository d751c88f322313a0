//! Conversions of f16 and bf16 with no branch and no test for processor features, so that loops over
//! them vectorise. They round as `half` does, bar that every NaN narrows to one NaN.

use half::{bf16, f16};

#[inline(always)]
pub(super) fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// `value` may be no NaN but `f32::NAN`.
#[inline(always)]
pub(super) fn narrow_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    bf16::from_bits((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) as i32 >> 16) as u16)
}

/// The least normal f16.
const LEAST_NORMAL: f32 = 1.0 / 16384.0;
/// The exponent's bias in f32 less that in f16, in place.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
pub(super) fn widen_f16(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let (sign, shifted) = ((bits & 0x8000) << 16, ((bits & 0x7fff) << 13) + REBIAS);
    let subnormal = (f32::from_bits(shifted + (1 << 23)) - LEAST_NORMAL).to_bits();
    let finite = if bits & 0x7c00 == 0 { subnormal } else { shifted };
    f32::from_bits(sign | if bits & 0x7c00 == 0x7c00 { shifted + REBIAS } else { finite })
}

#[inline(always)]
pub(super) fn narrow_f16(value: f32) -> f16 {
    let (size, sign) = (value.abs(), value.to_bits() >> 16 & 0x8000);
    let bits = size.to_bits();
    // The last place of a half is that of a subnormal f16, so the addition does the rounding.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = bits.wrapping_sub(REBIAS).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13;
    let finite = if size < LEAST_NORMAL { subnormal } else { normal };
    let number = sign | if size >= 65536.0 { 0x7c00 } else { finite };
    f16::from_bits(if value.is_nan() { 0x7e00 } else { number } as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_widens_as_in_half() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        for bits in 0..=u16::MAX {
            assert!(same(widen_f16(f16::from_bits(bits)), f16::from_bits(bits).to_f32()), "{bits:#x}");
            assert!(same(widen_bf16(bf16::from_bits(bits)), bf16::from_bits(bits).to_f32()), "{bits:#x}");
        }
    }

    /// Every tie of either format is a multiple of 2^12.
    #[test]
    fn every_tie_and_its_neighbours_narrow_as_in_half() {
        let near_ties =
            (0..1u32 << 20).flat_map(|high| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low)));
        for value in near_ties.filter(|value| !value.is_nan()).chain([f32::NAN]) {
            assert_eq!(narrow_f16(value).to_bits(), f16::from_f32(value).to_bits(), "{value:e}");
            assert_eq!(narrow_bf16(value).to_bits(), bf16::from_f32(value).to_bits(), "{value:e}");
        }
    }
}
