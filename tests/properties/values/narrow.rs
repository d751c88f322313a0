//! The float formats narrower than `f32`, as tables of their values. Rounding
//! is a search for the nearest entry, so it shares no trick with a library.

use std::sync::LazyLock;

pub static F16: LazyLock<Narrow> = LazyLock::new(|| Narrow::new(5, 10, 0x7c00, false));
pub static BF16: LazyLock<Narrow> = LazyLock::new(|| Narrow::new(8, 7, 0x7f80, false));
pub static E4M3: LazyLock<Narrow> = LazyLock::new(|| Narrow::new(4, 3, 0x7f, true));
pub static E5M2: LazyLock<Narrow> = LazyLock::new(|| Narrow::new(5, 2, 0x7c, true));

pub struct Narrow {
    /// The finite magnitudes, indexed by their encoding, and then the one that
    /// would come next. Rounding to that one is overflow.
    magnitudes: Vec<f64>,
    sign: u64,
    has_infinity: bool,
    saturates: bool,
}

impl Narrow {
    fn new(exponent_bits: u32, fraction_bits: u32, finite_codes: u32, saturates: bool) -> Self {
        let bias = (1 << (exponent_bits - 1)) - 1;
        let unit = 1 << fraction_bits;
        let magnitude = |code: u32| {
            let (exponent, fraction) = (code / unit, code % unit);
            let significand = if exponent == 0 { fraction } else { unit + fraction };
            let scale = exponent.max(1) as i32 - bias - fraction_bits as i32;
            f64::from(significand) * f64::from_bits(((1023 + scale) as u64) << 52)
        };
        Self {
            magnitudes: (0..=finite_codes).map(magnitude).collect(),
            sign: 1 << (exponent_bits + fraction_bits),
            has_infinity: finite_codes.is_multiple_of(unit),
            saturates,
        }
    }

    fn overflow(&self) -> usize {
        self.magnitudes.len() - 1
    }

    pub fn largest(&self) -> f64 {
        self.magnitudes[self.overflow() - 1]
    }

    pub fn decode(&self, bits: u64) -> f64 {
        let code = (bits & !self.sign) as usize;
        let magnitude = if code < self.overflow() {
            self.magnitudes[code]
        } else if code == self.overflow() && self.has_infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to the nearest value, and on a tie to the even encoding.
    pub fn encode(&self, value: f64) -> u64 {
        if value.is_nan() {
            return self.sign - 1;
        }
        let magnitude = value.abs();
        let mut code = self.magnitudes.partition_point(|&entry| entry <= magnitude) - 1;
        if let Some(above) = self.magnitudes.get(code + 1) {
            let middle = (self.magnitudes[code] + above) / 2.0;
            code += usize::from(magnitude > middle || magnitude == middle && code % 2 == 1);
        }
        if self.saturates {
            code = code.min(self.overflow() - 1);
        }
        code as u64 | if value.is_sign_negative() { self.sign } else { 0 }
    }
}

#[test]
fn the_tables_have_the_published_landmarks() {
    assert_eq!(F16.largest(), 65504.0);
    assert_eq!(E4M3.largest(), 448.0);
    assert_eq!(E5M2.largest(), 57344.0);
    assert_eq!(F16.encode(65519.0), 0x7bff);
    assert_eq!(F16.encode(65520.0), 0x7c00);
    assert_eq!(F16.encode(-2.0), 0xc000);
    assert_eq!(E4M3.decode(1), 1.0 / 512.0);
    assert_eq!(E4M3.decode(E4M3.encode(1.0 / 3.0)), 0.34375);
    assert_eq!(E4M3.decode(E4M3.encode(17.0)), 16.0);
    assert_eq!(E4M3.decode(E4M3.encode(19.0)), 20.0);
    assert_eq!(E5M2.decode(E5M2.encode(f64::NEG_INFINITY)), -57344.0);
    assert!(E4M3.decode(0x7f).is_nan());
}

#[test]
fn bf16_is_the_top_half_of_f32() {
    for bits in 0..=0xffff_u32 {
        let wide = f64::from(f32::from_bits(bits << 16));
        if wide.is_nan() {
            assert!(BF16.decode(bits.into()).is_nan());
        } else {
            assert_eq!(BF16.decode(bits.into()).to_bits(), wide.to_bits());
            assert_eq!(BF16.encode(wide), u64::from(bits));
        }
    }
}
