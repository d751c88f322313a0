//! One rank's given contents as a function of the index alone, so that they can be reasoned about
//! without being written out.

use std::sync::Arc;

use super::eval::{Env, apply};
use crate::Span;
use crate::code::{Bounds, Int, List, Slot, Value};
use crate::program::Comms;
use crate::syntax::{BinOp, Fold};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Const(i64),
    Index,
    /// From left to right.
    Chain(Box<Formula>, Vec<(BinOp, Formula)>),
    /// Never `len`.
    Fold(Fold, Vec<Formula>),
    /// An element of a list of numbers.
    Lookup(Arc<[i64]>, Box<Formula>),
    /// An element of a list of formulas.
    Pick(Vec<Formula>, Box<Formula>),
}

impl Formula {
    /// `None` where evaluating it is an error.
    pub fn at(&self, index: i64) -> Option<i64> {
        let combine = |op, a, b| apply(op, a, b, Span::default()).ok();
        let position = |of: &Self| usize::try_from(of.at(index)?).ok();
        match self {
            Self::Const(value) => Some(*value),
            Self::Index => Some(index),
            Self::Chain(first, rest) => {
                rest.iter().try_fold(first.at(index)?, |value, (op, right)| match op {
                    BinOp::And if value == 0 => Some(0),
                    BinOp::Or if value != 0 => Some(1),
                    _ => combine(*op, value, right.at(index)?),
                })
            }
            Self::Fold(fold, items) => {
                let (first, rest) = items.split_first()?;
                rest.iter().try_fold(first.at(index)?, |value, item| match fold {
                    Fold::Min => Some(value.min(item.at(index)?)),
                    Fold::Max => Some(value.max(item.at(index)?)),
                    Fold::Sum | Fold::Len => combine(BinOp::Add, value, item.at(index)?),
                })
            }
            Self::Lookup(list, of) => list.get(position(of)?).copied(),
            Self::Pick(items, of) => items.get(position(of)?)?.at(index),
        }
    }

    /// The elements of its lists of numbers.
    pub fn listed(&self) -> u64 {
        match self {
            Self::Const(_) | Self::Index => 0,
            Self::Chain(first, rest) => {
                first.listed() + rest.iter().map(|(_, right)| right.listed()).sum::<u64>()
            }
            Self::Fold(_, items) => items.iter().map(Self::listed).sum(),
            Self::Lookup(list, of) => list.len() as u64 + of.listed(),
            Self::Pick(items, of) => of.listed() + items.iter().map(Self::listed).sum::<u64>(),
        }
    }

    /// Its operators and operands, by which the cost of [`Self::at`] goes.
    pub fn size(&self) -> u64 {
        1 + match self {
            Self::Const(_) | Self::Index => 0,
            Self::Chain(first, rest) => {
                first.size() + rest.iter().map(|(_, right)| right.size()).sum::<u64>()
            }
            Self::Fold(_, items) => items.iter().map(Self::size).sum(),
            Self::Lookup(_, of) => of.size(),
            Self::Pick(items, of) => of.size() + items.iter().map(Self::size).sum::<u64>(),
        }
    }
}

/// Evaluates all of an expression that does not depend on the slot `index`.
pub(super) struct Specialiser<'a> {
    pub env: &'a mut Env,
    pub comms: &'a Comms,
    pub index: Slot,
}

impl Specialiser<'_> {
    /// `None` if a list is sliced or built by `for` in a way that depends on the index, or if a
    /// part that may never be reached is an error.
    pub fn int(&mut self, expr: &Int) -> Option<Formula> {
        if !self.in_int(expr) {
            return self.env.int(self.comms, expr).ok().map(Formula::Const);
        }
        let binary = |a, op, b| Formula::Chain(Box::new(a), vec![(op, b)]);
        Some(match expr {
            Int::Slot(_) => Formula::Index,
            Int::Neg(inner, _) => binary(Formula::Const(0), BinOp::Sub, self.int(inner)?),
            Int::Not(inner) => binary(self.int(inner)?, BinOp::Eq, Formula::Const(0)),
            Int::Chain(first, rest) => Formula::Chain(
                Box::new(self.int(first)?),
                rest.iter().map(|(op, right, _)| Some((*op, self.int(right)?))).collect::<Option<_>>()?,
            ),
            Int::Fold(Fold::Len, ..) => return None,
            Int::Fold(fold, args, span) => {
                let mut items = Vec::new();
                for arg in args {
                    match arg {
                        Value::Int(item) => items.push(self.int(item)?),
                        Value::List(list) if self.in_list(list) => items.extend(self.items(list)?),
                        Value::List(_) => {
                            items.push(self.int(&Int::Fold(*fold, vec![arg.clone()], *span))?)
                        }
                    }
                }
                Formula::Fold(*fold, items)
            }
            Int::Element(parts, _) if self.in_list(&parts.0) => {
                Formula::Pick(self.items(&parts.0)?, Box::new(self.int(&parts.1)?))
            }
            Int::Element(parts, _) => {
                Formula::Lookup(self.env.list(self.comms, &parts.0).ok()?, Box::new(self.int(&parts.1)?))
            }
            Int::Const(_) | Int::Field(..) | Int::IndexedName(..) => return None,
        })
    }

    fn items(&mut self, list: &List) -> Option<Vec<Formula>> {
        let List::Items(items, _) = list else { return None };
        items.iter().map(|item| self.int(item)).collect()
    }

    pub fn in_int(&self, expr: &Int) -> bool {
        match expr {
            Int::Const(_) => false,
            Int::Slot(slot) => *slot == self.index,
            Int::Neg(inner, _) | Int::Not(inner) | Int::Field(inner, _) => self.in_int(inner),
            Int::Chain(first, rest) => {
                self.in_int(first) || rest.iter().any(|(_, right, _)| self.in_int(right))
            }
            Int::Fold(_, args, _) => args.iter().any(|arg| match arg {
                Value::Int(item) => self.in_int(item),
                Value::List(list) => self.in_list(list),
            }),
            Int::Element(parts, _) => self.in_list(&parts.0) || self.in_int(&parts.1),
            Int::IndexedName(parts, _) => self.in_int(&parts.0) || self.in_int(&parts.1),
        }
    }

    pub fn in_list(&self, expr: &List) -> bool {
        match expr {
            List::Const(_) | List::Slot(_) => false,
            List::Items(items, _) => items.iter().any(|item| self.in_int(item)),
            List::Comprehension(_, parts, _) => parts.iter().any(|part| self.in_int(part)),
            List::Slice(parts) => {
                let (list, Bounds { from, to, .. }) = &**parts;
                self.in_list(list) || [from, to].into_iter().flatten().any(|bound| self.in_int(bound))
            }
        }
    }
}
