//! Expressions to [`super::code`]. Each method adds what its result varies with to `self.varies`.

use super::compile::Compiler;
use super::scope::{Meaning, noun};
use crate::code::{Bounds, Cost, Int, List, Range, Value, Varies};
use crate::syntax::{Comprehension, Expr, Term};
use crate::{Namespace, Problem, Result, Span, limits};

impl<'a> Compiler<'a> {
    /// Also returns what just the things that `compile` compiled vary with.
    pub fn tracked<T>(&mut self, compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Varies)> {
        let outer = std::mem::take(&mut self.varies);
        let result = compile(self);
        let own = self.varies;
        self.varies |= outer;
        Ok((result?, own))
    }

    pub fn int(&mut self, expr: &'a Expr) -> Result<Int> {
        match self.value(expr)? {
            Value::Int(value) => Ok(value),
            Value::List(_) => Err(Problem::at(expr.span, "expected a number, found a list")),
        }
    }

    pub fn list(&mut self, expr: &'a Expr) -> Result<List> {
        match self.value(expr)? {
            Value::List(list) => Ok(list),
            Value::Int(_) => Err(Problem::at(expr.span, "expected a list, found a number")),
        }
    }

    /// A constant is computed now. If that fails it is left for a rank that reaches it to report,
    /// since a branch that is never taken may divide by zero.
    pub fn value(&mut self, expr: &'a Expr) -> Result<Value> {
        let (value, varies) = self.tracked(|compiler| compiler.unfolded(expr))?;
        if varies != Varies::NEVER || matches!(expr.node, Term::Int(_) | Term::Name(_)) {
            return Ok(value);
        }
        let folded = match &value {
            Value::Int(int) => self.env.int(&self.comms, int).map(|int| Value::Int(Int::Const(int))),
            Value::List(list) => self.env.list(&self.comms, list).map(|list| Value::List(List::Const(list))),
        };
        // A fold that ran out of steps left less than one list's worth.
        self.env.afford(Cost::STEP.times(limits::LIST_ELEMENTS as u64), expr.span)?;
        match &folded {
            Ok(Value::List(List::Const(list))) => self.env.hold(list.len(), expr.span)?,
            Ok(_) => {}
            Err(_) => self.varies |= Varies::RANK,
        }
        Ok(folded.unwrap_or(value))
    }

    fn unfolded(&mut self, expr: &'a Expr) -> Result<Value> {
        let span = expr.span;
        Ok(match &expr.node {
            Term::Int(value) => Value::Int(Int::Const(*value)),
            Term::Name(name) => match self.lookup(Namespace::Int, name, span)? {
                Meaning::Value(value) => value,
                Meaning::Window(_) => unreachable!("buffers have names of their own"),
            },
            Term::Neg(inner) => Value::Int(Int::Neg(Box::new(self.int(inner)?), span)),
            Term::Not(inner) => Value::Int(Int::Not(Box::new(self.int(inner)?))),
            Term::Chain(first, rest) => {
                let head = Box::new(self.int(first)?);
                let tail =
                    rest.iter().map(|(op, right)| Ok((*op, self.int(right)?, first.span.to(right.span))));
                Value::Int(Int::Chain(head, tail.collect::<Result<_>>()?))
            }
            Term::Fold(fold, args) => {
                let args = args.iter().map(|arg| self.value(arg)).collect::<Result<_>>()?;
                Value::Int(Int::Fold(*fold, args, span))
            }
            Term::Index(list, index) => {
                Value::Int(Int::Element(Box::new((self.list(list)?, self.int(index)?)), span))
            }
            Term::Field(comm, field) => {
                self.varies |= Varies::RANK;
                Value::Int(Int::Field(Box::new(self.named(Namespace::Comm, comm)?), *field))
            }
            Term::List(items) => Value::List(List::Items(
                items.iter().map(|item| self.int(item)).collect::<Result<_>>()?,
                span,
            )),
            Term::Comprehension(parts) => Value::List(self.comprehension(parts, span)?),
            Term::Slice(list, from, to) => {
                Value::List(List::Slice(Box::new((self.list(list)?, self.bounds(from, to, span)?))))
            }
        })
    }

    fn comprehension(&mut self, parts: &'a Comprehension, span: Span) -> Result<List> {
        let (from, to) = (self.int(&parts.from)?, self.int(&parts.to)?);
        let (slot, item) = self.with_variable(parts.var.as_str(), |compiler| compiler.int(&parts.item))?;
        Ok(List::Comprehension(slot, Box::new([item, from, to]), span))
    }

    fn bounds(
        &mut self,
        from: &'a Option<Box<Expr>>,
        to: &'a Option<Box<Expr>>,
        span: Span,
    ) -> Result<Bounds> {
        let mut bound =
            |bound: &'a Option<Box<Expr>>| bound.as_deref().map(|bound| self.int(bound)).transpose();
        Ok(Bounds { from: bound(from)?, to: bound(to)?, span })
    }

    fn lookup(&mut self, space: Namespace, name: &'a str, span: Span) -> Result<Meaning> {
        let (meaning, varies) = self.scope.find(space, name, span)?;
        self.varies |= *varies;
        Ok(meaning.clone())
    }

    /// A communicator, stream, event or tag.
    pub fn named(&mut self, space: Namespace, expr: &'a Expr) -> Result<Int> {
        let declared = space == Namespace::Comm;
        match &expr.node {
            Term::Name(name) if !declared && self.scope.get(space, name).is_none() => {
                Ok(Int::Const(self.env.names.plain(name).0.into()))
            }
            Term::Name(name) => match self.lookup(space, name, expr.span)? {
                Meaning::Value(Value::Int(id)) => Ok(id),
                _ => unreachable!("such names stand for numbers"),
            },
            // A `compute` without a tag has its position for one.
            Term::Int(number @ 0..) if space == Namespace::Tag => {
                Ok(Int::Const(self.env.names.plain(&number.to_string()).0.into()))
            }
            Term::Index(base, index) if !declared => {
                Ok(Int::IndexedName(Box::new((self.named(space, base)?, self.int(index)?)), expr.span))
            }
            _ => {
                let help = (!declared).then(|| format!("a number goes in an index, as in `{space}[3]`"));
                let message = format!("expected the name of the {}, found `{expr}`", noun(space).0);
                Err(Problem::at(expr.span, message).maybe_help(help))
            }
        }
    }

    pub fn range(&mut self, expr: &'a Expr) -> Result<Range> {
        let (whole, from, to) = match &expr.node {
            Term::Slice(whole, from, to) => (&**whole, from, to),
            _ => (expr, &None, &None),
        };
        let Term::Name(name) = &whole.node else {
            return Err(Problem::at(expr.span, "expected a range of a buffer")
                .help("a range is `x`, `x[a..]` or `x[a..b]`"));
        };
        let Meaning::Window(window) = self.lookup(Namespace::Buffer, name, whole.span)? else {
            unreachable!("a buffer's name stands for a window")
        };
        let [buffer, start, len] = *window;
        Ok(Range { buffer, start, len, bounds: self.bounds(from, to, expr.span)? })
    }
}
