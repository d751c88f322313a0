//! The arithmetic of a `[... for ...]`, done one operator at a time for all its elements.

use std::ops::Range;

use super::eval::{Env, apply};
use crate::Span;
use crate::code::{Int, Slot};
use crate::program::Comms;
use crate::syntax::BinOp;

enum Column {
    Same(i64),
    Each(Vec<i64>),
}

impl Env {
    /// `None` for an error, and for all but plain arithmetic. Element by element, those get their answer.
    pub(super) fn at_once(
        &mut self,
        comms: &Comms,
        expr: &Int,
        slot: Slot,
        range: Range<i64>,
    ) -> Option<Vec<i64>> {
        Some(match self.column(comms, expr, slot, &range)? {
            Column::Same(value) => range.map(|_| value).collect(),
            Column::Each(values) => values,
        })
    }

    fn column(&mut self, comms: &Comms, expr: &Int, slot: Slot, range: &Range<i64>) -> Option<Column> {
        match expr {
            Int::Slot(read) if *read == slot => Some(Column::Each(range.clone().collect())),
            Int::Const(_) | Int::Slot(_) | Int::Field(..) => self.int(comms, expr).ok().map(Column::Same),
            Int::Chain(first, rest) => {
                let first = self.column(comms, first, slot, range)?;
                rest.iter().try_fold(first, |left, (op, right, _)| {
                    let right = self.column(comms, right, slot, range)?;
                    match op {
                        BinOp::And | BinOp::Or => None,
                        BinOp::Add => combine(left, right, i64::checked_add),
                        BinOp::Mul => combine(left, right, i64::checked_mul),
                        _ => combine(left, right, |a, b| apply(*op, a, b, Span::default()).ok()),
                    }
                })
            }
            _ => None,
        }
    }
}

fn combine(left: Column, right: Column, op: impl Fn(i64, i64) -> Option<i64>) -> Option<Column> {
    let each = |mut values: Vec<i64>, new: &dyn Fn(&mut [i64]) -> Option<()>| {
        new(&mut values).map(|()| Column::Each(values))
    };
    let set = |place: &mut i64, a, b| op(a, b).map(|value| *place = value);
    match (left, right) {
        (Column::Same(a), Column::Same(b)) => op(a, b).map(Column::Same),
        (Column::Each(all), Column::Same(b)) => {
            each(all, &|all| all.iter_mut().try_for_each(|a| set(a, *a, b)))
        }
        (Column::Same(a), Column::Each(all)) => {
            each(all, &|all| all.iter_mut().try_for_each(|b| set(b, a, *b)))
        }
        (Column::Each(all), Column::Each(others)) => {
            each(all, &|all| all.iter_mut().zip(&others).try_for_each(|(a, &b)| set(a, *a, b)))
        }
    }
}
