//! Showing that a buffer's given contents have no error, without evaluating each element.

use super::eval::apply;
use super::formula::Formula;
use crate::Span;
use crate::syntax::BinOp;

impl Formula {
    /// Bounds on its value at the indices `0..=last`. `None` if it may be an error at one of them.
    pub(super) fn interval(&self, last: i64) -> Option<[i64; 2]> {
        match self {
            Self::Const(value) => Some([*value; 2]),
            Self::Index => Some([0, last]),
            Self::Chain(first, rest) => {
                let step = |left, (op, right): &(BinOp, Self)| combine(*op, left, right.interval(last)?);
                rest.iter().try_fold(first.interval(last)?, step)
            }
            Self::Lookup(list, of) => {
                let [low, high] = of.interval(last)?;
                let reached = list.get(usize::try_from(low).ok()?..=usize::try_from(high).ok()?)?;
                Some([*reached.iter().min()?, *reached.iter().max()?])
            }
            _ => None,
        }
    }
}

fn combine(op: BinOp, left: [i64; 2], right: [i64; 2]) -> Option<[i64; 2]> {
    match op {
        BinOp::Div | BinOp::Rem if right[0] <= 0 => None,
        BinOp::Rem => Some([0, right[1] - 1]),
        // These are monotonic in each operand, so their extremes are at the corners.
        BinOp::Add | BinOp::Sub | BinOp::Mul | BinOp::Div => {
            let mut corners =
                left.into_iter().flat_map(|a| right.map(|b| apply(op, a, b, Span::default()).ok()));
            corners.try_fold([i64::MAX, i64::MIN], |[low, high], value| {
                Some([low.min(value?), high.max(value?)])
            })
        }
        _ => Some([0, 1]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_holds_every_value_and_hides_no_error() {
        let ops = [BinOp::Add, BinOp::Sub, BinOp::Mul, BinOp::Div, BinOp::Rem, BinOp::Lt, BinOp::Or];
        let shifted = |by| Formula::Chain(Box::new(Formula::Index), vec![(BinOp::Add, Formula::Const(by))]);
        let operands =
            [-7, 0, 3, i64::MAX / 4, i64::MIN].map(Formula::Const).into_iter().chain([-4, 0, 1].map(shifted));
        let steps: Vec<_> = operands.flat_map(|operand| ops.map(|op| (op, operand.clone()))).collect();
        let mut bounded = 0;
        for (first, second) in steps.iter().flat_map(|first| steps.iter().map(move |second| (first, second)))
        {
            let formula = Formula::Chain(Box::new(shifted(-2)), vec![first.clone(), second.clone()]);
            let Some([low, high]) = formula.interval(8) else { continue };
            assert!(
                (0..=8).all(|i| formula.at(i).is_some_and(|value| low <= value && value <= high)),
                "{formula:?}"
            );
            bounded += 1;
        }
        assert!(bounded > 1000, "{bounded}");

        let lookup = |by| Formula::Lookup([9, -1, 4].into(), Box::new(shifted(by))).interval(1);
        assert_eq!([-1, 0, 1, 2].map(lookup), [None, Some([-1, 9]), Some([-1, 4]), None]);
    }
}
