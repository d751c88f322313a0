//! Showing that a buffer's given contents have no error, without evaluating each element.

use super::eval::apply;
use super::formula::Specialiser;
use crate::Span;
use crate::code::{Int, List, RANK};
use crate::syntax::BinOp;

impl Specialiser<'_> {
    /// Bounds on the value at the indices `0..=last`, on this rank or on all up to `last_rank`. `None` if it
    /// may be an error at one of them.
    pub(super) fn interval(&mut self, expr: &Int, last: i64, last_rank: Option<i64>) -> Option<[i64; 2]> {
        match expr {
            Int::Const(value) => Some([*value; 2]),
            Int::Slot(slot) if *slot == self.index => Some([0, last]),
            Int::Slot(RANK) if last_rank.is_some() => Some([0, last_rank?]),
            _ if last_rank.is_none() && !self.in_int(expr) => Some([self.env.int(self.comms, expr).ok()?; 2]),
            Int::Neg(inner, _) => combine(BinOp::Sub, [0; 2], self.interval(inner, last, last_rank)?),
            Int::Not(inner) => self.interval(inner, last, last_rank).map(|_| [0, 1]),
            Int::Chain(first, rest) => {
                rest.iter().try_fold(self.interval(first, last, last_rank)?, |left, (op, right, _)| {
                    combine(*op, left, self.interval(right, last, last_rank)?)
                })
            }
            Int::Element(parts, _) => {
                let (list, index) = &**parts;
                if !matches!(list, List::Const(_)) && (last_rank.is_some() || self.in_list(list)) {
                    return None;
                }
                let ([low, high], list) =
                    (self.interval(index, last, last_rank)?, self.env.list(self.comms, list).ok()?);
                let reached = list.get(usize::try_from(low).ok()?..=usize::try_from(high).ok()?)?;
                Some([*reached.iter().min()?, *reached.iter().max()?])
            }
            _ => None,
        }
    }
}

fn combine(op: BinOp, left: [i64; 2], right: [i64; 2]) -> Option<[i64; 2]> {
    match op {
        // These can end a chain early.
        BinOp::And | BinOp::Or => None,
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
    use crate::expand::eval::Env;
    use crate::program::{Comms, Names};

    #[test]
    fn an_interval_holds_every_value_and_hides_no_error() {
        const INDEX: usize = 1;
        let (env, comms) = (&mut Env::with_slots(2, Names::default()), &Comms::default());
        let mut bounds = Specialiser { env, comms, index: INDEX };
        let ops = [BinOp::Add, BinOp::Sub, BinOp::Mul, BinOp::Div, BinOp::Rem, BinOp::Lt, BinOp::Or];
        let link = |op, right| (op, right, Span::default());
        let shifted = |by| Int::Chain(Box::new(Int::Slot(INDEX)), vec![link(BinOp::Add, Int::Const(by))]);
        let operands = [-7, 0, 3, i64::MAX / 4, i64::MIN].map(Int::Const).into_iter();
        let operands = operands.chain([-4, 0, 1].map(shifted)).chain([Int::Slot(RANK)]);
        let steps: Vec<_> = operands.flat_map(|operand| ops.map(|op| link(op, operand.clone()))).collect();
        let mut bounded = 0;
        for (first, second) in steps.iter().flat_map(|first| steps.iter().map(move |second| (first, second)))
        {
            let expr = Int::Chain(Box::new(shifted(-2)), vec![first.clone(), second.clone()]);
            for (last_rank, ranks) in [(Some(2), 0..=2), (None, 1..=1)] {
                bounds.env.ints[RANK] = 1;
                let Some([low, high]) = bounds.interval(&expr, 8, last_rank) else { continue };
                for (rank, index) in ranks.flat_map(|rank| (0..=8).map(move |index| (rank, index))) {
                    bounds.env.ints.copy_from_slice(&[rank, index]);
                    assert!(
                        bounds.env.int(comms, &expr).is_ok_and(|it| (low..=high).contains(&it)),
                        "{expr:?}"
                    );
                }
                bounded += 1;
            }
        }
        assert!(bounded > 2000, "{bounded}");

        let element =
            |by| Int::Element(Box::new((List::Const([9, -1, 4].into()), shifted(by))), Span::default());
        let found = [-1, 0, 1, 2].map(|by| bounds.interval(&element(by), 1, None));
        assert_eq!(found, [None, Some([-1, 9]), Some([-1, 4]), None]);
    }
}
