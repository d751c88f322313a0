//! How given contents behave over a range, so that a few elements can stand for a billion.
//!
//! Where a formula is a polynomial of degree d on each residue class of a period p, any (d + 1) p
//! elements in a row determine it. Sums and products keep that form, and so do `/` and `%` by a
//! constant. Anything else needs periodic operands, or bounds that settle it. Elements at which
//! evaluation fails are bad input, and are disregarded.

use std::ops::Range;

use collcheck_sim::expand::Formula;
use collcheck_sim::syntax::{BinOp, Fold};

use super::scale::gcd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub period: u64,
    pub degree: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Trend {
    pub least: i128,
    pub most: i128,
    pub form: Option<Form>,
}

impl Form {
    pub const CONSTANT: Self = Self { period: 1, degree: 0 };

    /// A form that both have.
    pub fn with(self, other: Self) -> Option<Self> {
        let common = gcd(self.period.into(), other.period.into()) as u64;
        Some(Self {
            period: (self.period / common).checked_mul(other.period)?,
            degree: self.degree.max(other.degree),
        })
    }

    /// How many elements in a row determine the rest.
    pub fn points(self) -> u64 {
        self.period.saturating_mul(self.degree + 1)
    }

    /// The period of its remainders. A polynomial of degree d with whole values is one with whole
    /// coefficients, divided by d!.
    fn modulo(self, divisor: i128) -> Option<Self> {
        let stretch = if self.degree == 0 { 1 } else { divisor.unsigned_abs().try_into().ok()? };
        let period = (1..=self.degree).try_fold(self.period.checked_mul(stretch)?, u64::checked_mul)?;
        Some(Self { period, ..self })
    }
}

impl Trend {
    /// Over a range that is not empty.
    pub fn of(formula: &Formula, range: &Range<i64>) -> Self {
        let of = |formula| Self::of(formula, range);
        match formula {
            Formula::Const(value) => Self::constant((*value).into()),
            Formula::Index => {
                Self::new([range.start.into(), (range.end - 1).into()], Some(Form { period: 1, degree: 1 }))
            }
            Formula::Chain(first, rest) => {
                rest.iter().fold(of(first), |left, (op, right)| left.apply(*op, of(right)))
            }
            Formula::Fold(fold, items) => {
                items.iter().map(of).reduce(|a, b| a.fold(*fold, b)).unwrap_or(Self::constant(0))
            }
            Formula::Lookup(list, index) => {
                let index = of(index);
                // Bounds are not worth much more work than evaluating every element.
                let reach = Some(&list[index.within(list.len())])
                    .filter(|reach| reach.len() as i64 / 4 <= range.end - range.start);
                let values = reach.unwrap_or_default().iter().map(|&value| value.into());
                Self::new(values, index.periodic(index))
            }
            Formula::Pick(items, index) => {
                let index = of(index);
                let either = |a: Self, b: Self| {
                    let form = || index.periodic(index)?.with(a.form?)?.with(b.form?);
                    Self::new([a.least, a.most, b.least, b.most], form())
                };
                items[index.within(items.len())].iter().map(of).reduce(either).unwrap_or(index)
            }
        }
    }

    /// From values that include the least and the most.
    fn new(values: impl IntoIterator<Item = i128>, form: Option<Form>) -> Self {
        let values = values.into_iter().map(|value| value.clamp(i64::MIN.into(), i64::MAX.into()));
        let bounds = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((i64::MIN.into(), i64::MAX.into()));
        Self { least, most, form: if least == most { Some(Form::CONSTANT) } else { form } }
    }

    fn constant(value: i128) -> Self {
        Self::new([value], None)
    }

    pub fn value(self) -> Option<i128> {
        (self.least == self.most).then_some(self.least)
    }

    /// The indices that it may be, of a list of this length.
    fn within(self, len: usize) -> Range<usize> {
        self.least.clamp(0, len as i128) as usize..(self.most + 1).clamp(0, len as i128) as usize
    }

    fn both(self, other: Self) -> Option<Form> {
        self.form?.with(other.form?)
    }

    fn periodic(self, other: Self) -> Option<Form> {
        self.both(other).filter(|form| form.degree == 0)
    }

    fn corners(self, other: Self, combine: impl Fn(i128, i128) -> i128) -> [i128; 4] {
        let (a, b) = (self, other);
        [(a.least, b.least), (a.least, b.most), (a.most, b.least), (a.most, b.most)]
            .map(|(a, b)| combine(a, b))
    }

    /// Bounds of whether it is other than 0.
    fn truth(self) -> Self {
        let (may_be_zero, is_zero) = (self.least <= 0 && 0 <= self.most, self.value() == Some(0));
        Self::new([(!may_be_zero).into(), (!is_zero).into()], self.periodic(self))
    }

    fn apply(self, op: BinOp, other: Self) -> Self {
        let periodic = self.periodic(other);
        let compared = |holds: fn(&i128, &i128) -> bool| {
            Self::new(self.corners(other, |a, b| holds(&a, &b).into()), periodic)
        };
        match op {
            BinOp::Add => Self::new(self.corners(other, |a, b| a + b), self.both(other)),
            BinOp::Sub => Self::new(self.corners(other, |a, b| a - b), self.both(other)),
            BinOp::Mul => {
                let form =
                    || Some(Form { degree: self.form?.degree + other.form?.degree, ..self.both(other)? });
                Self::new(self.corners(other, |a, b| a * b), form())
            }
            BinOp::Div | BinOp::Rem => self.divide(op, other),
            BinOp::And => self.truth().fold(Fold::Min, other.truth()),
            BinOp::Or => self.truth().fold(Fold::Max, other.truth()),
            BinOp::Eq => Self::constant(1).apply(BinOp::Sub, self.apply(BinOp::Ne, other)),
            BinOp::Ne => self.apply(BinOp::Sub, other).truth(),
            BinOp::Lt => compared(i128::lt),
            BinOp::Le => compared(i128::le),
            BinOp::Gt => compared(i128::gt),
            BinOp::Ge => compared(i128::ge),
        }
    }

    fn divide(self, op: BinOp, by: Self) -> Self {
        if by.least <= 0 && 0 <= by.most {
            return Self::new([], self.periodic(by));
        }
        let floor = |a: i128, b: i128| if b > 0 { a.div_euclid(b) } else { (-a).div_euclid(-b) };
        let form = by.value().map_or(self.periodic(by), |by| self.form?.modulo(by));
        let quotient = Self::new(self.corners(by, floor), form);
        match (op, quotient.value().zip(by.value())) {
            (BinOp::Div, _) => quotient,
            (_, Some((quotient, by))) => {
                Self::new([self.least - quotient * by, self.most - quotient * by], self.form)
            }
            _ => {
                let farthest = if by.least > 0 { by.most - 1 } else { by.least + 1 };
                Self::new([0, farthest], form.map(|form| Form { degree: 0, ..form }))
            }
        }
    }

    fn fold(self, fold: Fold, other: Self) -> Self {
        match fold {
            Fold::Sum | Fold::Len => self.apply(BinOp::Add, other),
            _ if self.most <= other.least => {
                if fold == Fold::Min {
                    self
                } else {
                    other
                }
            }
            _ if other.most <= self.least => {
                if fold == Fold::Min {
                    other
                } else {
                    self
                }
            }
            Fold::Min => Self::new(self.corners(other, i128::min), self.periodic(other)),
            Fold::Max => Self::new(self.corners(other, i128::max), self.periodic(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use collcheck_sim::run::Seeded;

    use super::*;

    fn random(dice: &mut Seeded, depth: usize) -> Formula {
        let part = |dice: &mut Seeded| random(dice, depth - 1);
        match if depth == 0 { dice.below(2) } else { dice.below(12) } {
            0 => Formula::Index,
            1 | 2 => Formula::Const([-3, -1, 0, 1, 2, 3, 4, 7, 40][dice.below(9)]),
            3 => Formula::Fold(Fold::ALL[dice.below(3)], vec![part(dice), part(dice)]),
            4 => Formula::Lookup([5, -2, 0, 0, 9].into(), Box::new(part(dice))),
            5 => Formula::Pick(vec![part(dice), part(dice), part(dice)], Box::new(part(dice))),
            kind => {
                let ops = if kind < 8 { BinOp::ALL } else { &BinOp::ALL[8..] };
                Formula::Chain(Box::new(part(dice)), vec![(ops[dice.below(ops.len())], part(dice))])
            }
        }
    }

    #[test]
    fn trends_hold_at_every_element() {
        let (dice, mut put_to_the_test) = (&mut Seeded::new(0), 0);
        for _ in 0..100_000 {
            let (formula, start) = (random(dice, 4), dice.below(50) as i64);
            let range = start..start + 1 + dice.below(150) as i64;
            let values = range.clone().map(|index| formula.at(index).map(i128::from));
            let Some(mut values) = values.collect::<Option<Vec<_>>>() else { continue };
            let trend = Trend::of(&formula, &range);
            assert!(
                values.iter().all(|value| (trend.least..=trend.most).contains(value)),
                "{formula:?} {range:?}"
            );
            let Some(Form { period, degree }) = trend.form else { continue };
            for _ in 0..=degree {
                values = values.iter().zip(values.iter().skip(period as usize)).map(|(a, b)| b - a).collect();
            }
            assert!(values.iter().all(|&value| value == 0), "{formula:?} {range:?} {trend:?}");
            put_to_the_test += usize::from(period > 1 && !values.is_empty());
        }
        assert!(put_to_the_test > 500, "{put_to_the_test}");
    }
}
