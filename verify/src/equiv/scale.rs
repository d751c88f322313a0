//! Positive fractions as powers of primes. A float that is all-reduced a million times over is
//! multiplied by a number of millions of digits, which takes a few words here.

/// Bases in order, each with its exponent. A base past 2^20 may be composite: the value is still
/// right, and at worst two equal ones are not seen to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Scale(Box<[(i128, i64)]>);

impl Scale {
    /// Of a positive number.
    pub fn of(mut value: i128) -> Self {
        let (mut powers, mut base) = (Vec::new(), 2);
        while base <= 1 << 10 && base * base <= value {
            let mut exponent = 0;
            while value % base == 0 {
                (value, exponent) = (value / base, exponent + 1);
            }
            powers.extend((exponent > 0).then_some((base, exponent)));
            base += 1 + base % 2;
        }
        powers.extend((value > 1).then_some((value, 1)));
        Self(powers.into())
    }

    pub fn powers(&self) -> &[(i128, i64)] {
        &self.0
    }

    pub fn is_one(&self) -> bool {
        self.0.is_empty()
    }

    pub fn times(&self, other: &Self) -> Self {
        self.merge(other, |a, b| a + b)
    }

    pub fn over(&self, other: &Self) -> Self {
        self.merge(other, |a, b| a - b)
    }

    /// The largest fraction of which both are whole multiples.
    pub fn common(&self, other: &Self) -> Self {
        self.merge(other, i64::min)
    }

    fn merge(&self, other: &Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        let mut bases: Vec<_> = self.0.iter().chain(&other.0).map(|power| power.0).collect();
        bases.sort_unstable();
        bases.dedup();
        let exponent =
            |of: &Self, base| of.0.binary_search_by_key(&base, |power| power.0).map_or(0, |k| of.0[k].1);
        let powers =
            bases.into_iter().map(|base| (base, combine(exponent(self, base), exponent(other, base))));
        Self(powers.filter(|power| power.1 != 0).collect())
    }

    /// The numerator and the denominator, if they fit.
    pub fn fraction(&self) -> Option<(i128, i128)> {
        self.0.iter().try_fold((1i128, 1i128), |(above, below), &(base, exponent)| {
            let power = base.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
            Some(if exponent > 0 {
                (above.checked_mul(power)?, below)
            } else {
                (above, below.checked_mul(power)?)
            })
        })
    }
}

/// Such as "4", "1/8" or "2^300".
impl std::fmt::Display for Scale {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.fraction().filter(|&(above, below)| above.max(below) < 1 << 40) {
            Some((whole, 1)) => write!(f, "{whole}"),
            Some((above, below)) => write!(f, "{above}/{below}"),
            None => {
                let powers: Vec<_> =
                    self.0.iter().map(|(base, exponent)| format!("{base}^{exponent}")).collect();
                f.write_str(&powers.join(" * "))
            }
        }
    }
}

/// It is never negative.
pub(super) fn gcd(a: i128, b: i128) -> i128 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 && a != 1 {
        (a, b) = (b, a % b);
    }
    // Only 2^127 does not fit, and half of it divides both as well.
    i128::try_from(a).unwrap_or(1 << 126)
}
