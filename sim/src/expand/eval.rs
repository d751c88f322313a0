//! The values of compiled expressions, and the account of what computing them costs.

use std::sync::Arc;

use crate::code::{Binding, Bounds, Cost, Int, List, Range, Slot, Value};
use crate::program::{Comms, Names};
use crate::syntax::{BinOp, Field, Fold};
use crate::{CommName, NameId, Problem, Result, Span, WorldRank, limits};

/// The variables of the rank that is being evaluated.
#[derive(Debug, Default)]
pub(super) struct Env {
    pub ints: Vec<i64>,
    /// `None` where it was skipped.
    lists: Vec<Option<Arc<[i64]>>>,
    pub lists_are: Lists,
    pub names: Names,
    pub spent: Cost,
    pub held_elements: u64,
}

/// What a `let` of a `[... for ...]` does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Lists {
    #[default]
    Computed,
    /// It spends the steps, and computes nothing.
    Skipped,
    /// One that was skipped has been read, which failed the walk.
    Missed,
}

impl Env {
    pub fn with_slots(slots: usize, names: Names) -> Self {
        let mut env = Self { names, ..Self::default() };
        env.grow(slots);
        env
    }

    pub fn grow(&mut self, slots: usize) {
        self.ints.resize(slots, 0);
        self.lists.resize(slots, Some(Arc::default()));
    }

    pub fn rank(&self) -> WorldRank {
        WorldRank(self.ints[crate::code::RANK] as u32)
    }

    /// Refuses work that would pass a limit, without spending it.
    #[inline]
    pub fn afford(&self, cost: Cost, span: Span) -> Result<()> {
        let total = self.spent.plus(cost);
        if total.calls <= limits::CALLS && total.steps <= limits::STEPS {
            Ok(())
        } else {
            Err(too_large(total, span))
        }
    }

    #[inline]
    pub fn spend(&mut self, cost: Cost, span: Span) -> Result<()> {
        self.afford(cost, span)?;
        self.spent = self.spent.plus(cost);
        Ok(())
    }

    pub fn hold(&mut self, elements: usize, span: Span) -> Result<()> {
        self.held_elements += elements as u64;
        if self.held_elements <= limits::HELD_ELEMENTS {
            return Ok(());
        }
        let limit = limits::HELD_ELEMENTS;
        Err(Problem::at(
            span,
            format!("lists and communicators hold more than the limit of {limit} elements"),
        ))
    }

    pub fn bind(&mut self, comms: &Comms, binding: &Binding) -> Result<()> {
        match binding {
            Binding::Value(slot, Value::Int(value), _) => self.ints[*slot] = self.int(comms, value)?,
            Binding::Value(slot, Value::List(value), span) => {
                let list = match value {
                    List::Comprehension(_, parts, span) if self.lists_are == Lists::Skipped => {
                        self.paid_range(comms, parts, *span).map(|_| None)?
                    }
                    List::Slot(other) => self.lists[*other].clone(),
                    _ => Some(self.list(comms, value)?),
                };
                let len = |list: &Option<Arc<[i64]>>| list.as_ref().map_or(0, |list| list.len());
                self.held_elements -= len(&self.lists[*slot]) as u64;
                self.hold(len(&list), *span)?;
                self.lists[*slot] = list;
            }
            Binding::Window(slot, range) => {
                let (start, len) = self.window(comms, range)?;
                let buffer = self.int(comms, &range.buffer)?;
                self.ints[*slot..slot + 3].copy_from_slice(&[buffer, start, len]);
            }
        }
        Ok(())
    }

    /// The first element and the length of `range`, within its buffer.
    pub fn window(&mut self, comms: &Comms, range: &Range) -> Result<(i64, i64)> {
        let len = self.int(comms, &range.len)?;
        let (from, to) = self.bounds(comms, &range.bounds, len, "buffer")?;
        Ok((self.int(comms, &range.start)? + from, to - from))
    }

    fn bounds(&mut self, comms: &Comms, bounds: &Bounds, len: i64, whole: &str) -> Result<(i64, i64)> {
        let from = bounds.from.as_ref().map_or(Ok(0), |from| self.int(comms, from))?;
        let to = bounds.to.as_ref().map_or(Ok(len.max(from)), |to| self.int(comms, to))?;
        let fault = if from > to {
            "ends before it starts".to_owned()
        } else if from < 0 || to > len {
            format!("leaves its {whole}, which has {len} elements")
        } else {
            return Ok((from, to));
        };
        let end = if bounds.to.is_some() { to.to_string() } else { String::new() };
        Err(Problem::at(bounds.span, format!("the range {from}..{end} {fault}")))
    }

    #[inline]
    pub fn int(&mut self, comms: &Comms, expr: &Int) -> Result<i64> {
        match *expr {
            Int::Const(value) => Ok(value),
            Int::Slot(slot) => Ok(self.ints[slot]),
            _ => self.compound(comms, expr),
        }
    }

    fn compound(&mut self, comms: &Comms, expr: &Int) -> Result<i64> {
        match expr {
            Int::Const(_) | Int::Slot(_) => self.int(comms, expr),
            Int::Neg(inner, span) => apply(BinOp::Sub, 0, self.int(comms, inner)?, *span),
            Int::Not(inner) => Ok((self.int(comms, inner)? == 0).into()),
            Int::Chain(first, rest) => {
                let mut value = self.int(comms, first)?;
                for (op, right, span) in rest {
                    value = match op {
                        BinOp::And if value == 0 => return Ok(0),
                        BinOp::Or if value != 0 => return Ok(1),
                        _ => apply(*op, value, self.int(comms, right)?, *span)?,
                    };
                }
                Ok(value)
            }
            Int::Fold(fold, args, span) => self.fold(comms, *fold, args, *span),
            Int::Element(parts, span) => {
                let (list, index) = (self.list(comms, &parts.0)?, self.int(comms, &parts.1)?);
                usize::try_from(index).ok().and_then(|index| list.get(index).copied()).ok_or_else(|| {
                    Problem::at(*span, format!("index {index} is outside a list of {} elements", list.len()))
                })
            }
            Int::Field(comm, field) => {
                let (name, rank) = (CommName(self.int(comms, comm)? as u32), self.rank());
                Ok(match field {
                    Field::Rank => comms.seat(name, rank).map_or(-1, |seat| seat.rank.0.into()),
                    Field::Size => {
                        comms.meaning(name, rank).map_or(0, |comm| comms.members(comm).len() as i64)
                    }
                })
            }
            Int::IndexedName(parts, span) => {
                let (base, index) = (self.int(comms, &parts.0)?, self.int(comms, &parts.1)?);
                let name = self.names.indexed(NameId(base as u32), index);
                if self.names.len() > limits::NAMES {
                    let message =
                        format!("there are more different names than the limit of {}", limits::NAMES);
                    return Err(Problem::at(*span, message));
                }
                Ok(name.0.into())
            }
        }
    }

    fn fold(&mut self, comms: &Comms, fold: Fold, args: &[Value], span: Span) -> Result<i64> {
        let mut result = matches!(fold, Fold::Sum | Fold::Len).then_some(0);
        let mut take = |next: i64| -> Result<()> {
            result = Some(match (fold, result) {
                (_, None) => next,
                (Fold::Min, Some(value)) => value.min(next),
                (Fold::Max, Some(value)) => value.max(next),
                (Fold::Len, Some(count)) => count + 1,
                (Fold::Sum, Some(value)) => apply(BinOp::Add, value, next, span)?,
            });
            Ok(())
        };
        for arg in args {
            match arg {
                Value::Int(value) => take(self.int(comms, value)?)?,
                Value::List(list) => {
                    self.scan(comms, list, span)?.iter().try_for_each(|&value| take(value))?
                }
            }
        }
        result.ok_or_else(|| Problem::at(span, format!("`{fold}` of no values")))
    }

    /// A list whose every element is about to be looked at.
    pub fn scan(&mut self, comms: &Comms, expr: &List, span: Span) -> Result<Arc<[i64]>> {
        let list = self.list(comms, expr)?;
        self.spend(Cost::STEP.times(list.len() as u64), span)?;
        Ok(list)
    }

    pub fn list(&mut self, comms: &Comms, expr: &List) -> Result<Arc<[i64]>> {
        match expr {
            List::Const(list) => Ok(list.clone()),
            List::Slot(slot) => self.lists[*slot].clone().ok_or_else(|| {
                self.lists_are = Lists::Missed;
                Problem::new("this list was skipped")
            }),
            List::Items(items, span) => {
                self.spend(Cost::STEP.times(items.len() as u64), *span)?;
                items.iter().map(|item| self.int(comms, item)).collect()
            }
            List::Comprehension(slot, parts, span) => self.comprehension(comms, *slot, parts, *span),
            List::Slice(parts) => {
                let (list, bounds) = (self.list(comms, &parts.0)?, &parts.1);
                let (from, to) = self.bounds(comms, bounds, list.len() as i64, "list")?;
                self.spend(Cost::STEP.times(to.abs_diff(from)), bounds.span)?;
                Ok(list[from as usize..to as usize].into())
            }
        }
    }

    /// The values that a comprehension goes through, with its steps spent.
    fn paid_range(&mut self, comms: &Comms, parts: &[Int; 3], span: Span) -> Result<std::ops::Range<i64>> {
        let [_, from, to] = parts;
        let (from, to) = (self.int(comms, from)?, self.int(comms, to)?);
        let len = to.max(from).abs_diff(from);
        if len > limits::LIST_ELEMENTS as u64 {
            let message = format!("a list of {len} elements is past the limit of {}", limits::LIST_ELEMENTS);
            return Err(Problem::at(span, message));
        }
        self.spend(Cost::STEP.times(len), span)?;
        Ok(from..to)
    }

    fn comprehension(
        &mut self,
        comms: &Comms,
        slot: Slot,
        parts: &[Int; 3],
        span: Span,
    ) -> Result<Arc<[i64]>> {
        let range = self.paid_range(comms, parts, span)?;
        if let Some(list) = self.at_once(comms, &parts[0], slot, range.clone()) {
            return Ok(list.into());
        }
        let mut list: Arc<[i64]> = range.collect();
        for element in Arc::make_mut(&mut list) {
            self.ints[slot] = *element;
            *element = self.int(comms, &parts[0])?;
        }
        Ok(list)
    }
}

#[cold]
fn too_large(total: Cost, span: Span) -> Box<Problem> {
    let (limit, unit) = match total.calls > limits::CALLS {
        true => (limits::CALLS, "calls"),
        false => (limits::STEPS, "loop iterations and other steps"),
    };
    Problem::at(span, format!("this takes the schedule past the limit of {limit} {unit}"))
        .help("the limit is on all ranks together: use fewer iterations or fewer ranks")
}

#[inline]
pub(super) fn apply(op: BinOp, a: i64, b: i64, span: Span) -> Result<i64> {
    // Rust's `/` truncates. Where that differs from the floor, this is true.
    let rounded_up = |rem: i64| rem != 0 && (rem < 0) != (b < 0);
    let value = match op {
        BinOp::Add => a.checked_add(b),
        BinOp::Sub => a.checked_sub(b),
        BinOp::Mul => a.checked_mul(b),
        BinOp::Div | BinOp::Rem if b == 0 => {
            return Err(Problem::at(span, format!("division by zero in `{a} {op} 0`")));
        }
        BinOp::Div => a.checked_div(b).map(|quotient| quotient - i64::from(rounded_up(a % b))),
        BinOp::Rem => Some(a.wrapping_rem(b)).map(|rem| if rounded_up(rem) { rem + b } else { rem }),
        BinOp::And | BinOp::Or => Some((b != 0).into()),
        BinOp::Eq => Some((a == b).into()),
        BinOp::Ne => Some((a != b).into()),
        BinOp::Lt => Some((a < b).into()),
        BinOp::Le => Some((a <= b).into()),
        BinOp::Gt => Some((a > b).into()),
        BinOp::Ge => Some((a >= b).into()),
    };
    value.ok_or_else(|| {
        Problem::at(span, format!("arithmetic overflow: `{a} {op} {b}` does not fit in 64 bits"))
    })
}
