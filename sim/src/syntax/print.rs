//! The canonical text of a syntax tree. Parsing it gives the same tree.

use std::fmt::{self, Display, Formatter};

use super::{Ast, BinOp, Block, CallStmt, Expr, Ident, Members, Param, RankRange, Spanned, Stmt, Term};
use crate::Namespace;

impl Display for Ast {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Nested(&self.body, 0).lines(f)
    }
}

impl Display for Stmt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Nested(&Block::new(), 0).statement(self, f)
    }
}

impl<T: Display> Display for Spanned<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}

impl Display for Ident {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn commas<T: Display>(items: &[T]) -> impl Display {
    fmt::from_fn(move |f| {
        for (k, item) in items.iter().enumerate() {
            write!(f, "{}{item}", if k > 0 { ", " } else { "" })?;
        }
        Ok(())
    })
}

pub(super) fn optional<T: Display>(before: &str, item: &Option<T>, after: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let Some(item) = item else { return Ok(()) };
        f.write_str(before)?;
        item.fmt(f)?;
        f.write_str(after)
    })
}

pub(super) fn text(before: &str, text: &Option<String>) -> String {
    text.as_deref().map_or(String::new(), |text| format!("{before}{}", quoted(text)))
}

pub(super) fn quoted(text: &str) -> impl Display {
    serde_json::Value::from(text)
}

/// A block whose statements stand at this depth.
struct Nested<'a>(&'a Block, usize);

impl Display for Nested<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("{\n")?;
        self.lines(f)?;
        write!(f, "{:indent$}}}", "", indent = 2 * (self.1 - 1))
    }
}

impl Nested<'_> {
    fn lines(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for stmt in self.0 {
            (0..self.1).try_for_each(|_| f.write_str("  "))?;
            self.statement(&stmt.node, f)?;
            f.write_str("\n")?;
        }
        Ok(())
    }

    fn statement(&self, stmt: &Stmt, f: &mut Formatter<'_>) -> fmt::Result {
        let inner = |body| Nested(body, self.1 + 1);
        match stmt {
            Stmt::Ranks(size) => write!(f, "ranks {size}"),
            Stmt::MadeFrom { source, ranks } => write!(f, "made_from {} ranks={ranks}", quoted(source)),
            Stmt::Incomplete(reason) => write!(f, "incomplete {}", quoted(reason)),
            Stmt::Origins(table) => table.fmt(f),
            Stmt::Assume(favours) => write!(f, "assume {}", commas(favours)),
            Stmt::BufferLimit(bytes) => write!(f, "buffer_limit {bytes}"),
            Stmt::SharedThread(colour) => write!(f, "shared_thread {colour}"),
            Stmt::EachDevice(body) => write!(f, "each_device {}", inner(body)),
            Stmt::Let { name, value } => write!(f, "let {name} = {value}"),
            Stmt::Comm { name, members, nonblocking, desc } => {
                let mode = if *nonblocking { " nonblocking" } else { "" };
                write!(f, "comm {name} = {members}{mode}{}", text(" desc=", desc))
            }
            Stmt::Buffer { name, dtype, len, contents } => {
                write!(f, "buffer {name} {dtype} {len}{}", optional(" = ", contents, ""))
            }
            Stmt::Proc { name, params, body } => write!(f, "proc {name}({}) {}", commas(params), inner(body)),
            Stmt::Invoke { name, args } => write!(f, "{name}({})", commas(args)),
            Stmt::For { var, from, to, body } => write!(f, "for {var} in {from}..{to} {}", inner(body)),
            Stmt::If { branches, otherwise } => {
                for (k, branch) in branches.iter().enumerate() {
                    let word = if k == 0 { "if" } else { " else if" };
                    write!(f, "{word} {} {}", branch.condition, inner(&branch.body))?;
                }
                optional(" else ", &otherwise.as_ref().map(inner), "").fmt(f)
            }
            Stmt::On { ranks, body } => write!(f, "on {} {}", commas(ranks), inner(body)),
            Stmt::Group(body) => write!(f, "group {}", inner(body)),
            Stmt::Async { event, stream, body } => write!(f, "async {event} stream={stream} {}", inner(body)),
            Stmt::Spawn { name, body } => write!(f, "spawn {name} {}", inner(body)),
            Stmt::Join(name) => write!(f, "join {name}"),
            Stmt::Call(call) => call.fmt(f),
        }
    }
}

impl Display for Members {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            // A variable may be called `split`.
            Self::List(list) if list.to_string().starts_with("split") => write!(f, "({list})"),
            Self::List(list) => list.fmt(f),
            Self::Shrink { parent, without, aborting } => {
                write!(f, "shrink {parent} without {without}{}", if *aborting { " aborting" } else { "" })
            }
            Self::Grow { parent, with } => write!(f, "grow {parent} with {with}"),
            Self::Split { parent, colour } => write!(f, "split {}{colour}", optional("", parent, " by ")),
        }
    }
}

impl Display for Param {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = Some(self.kind).filter(|&kind| kind != Namespace::Int);
        write!(f, "{}{}", optional("", &kind, " "), self.name)
    }
}

impl Display for RankRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.from, optional("..", &self.to, ""))
    }
}

impl Display for CallStmt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb.name())?;
        optional(" ", &self.subject, "").fmt(f)?;
        for (attr, value) in &self.attrs {
            [" ", attr.name(), "="].into_iter().try_for_each(|part| f.write_str(part))?;
            operand(value, BinOp::UNARY).fmt(f)?;
        }
        optional(" at=", &self.at.as_deref().map(quoted), "").fmt(f)?;
        optional("", &self.caller, "").fmt(f)
    }
}

const POSTFIX: u8 = BinOp::UNARY + 1;

/// `expr`, in parentheses unless it binds at least as tightly as `precedence`.
fn operand(expr: &Expr, precedence: u8) -> impl Display {
    let own = match &expr.node {
        Term::Chain(_, rest) => rest.first().map_or(0, |(op, _)| op.precedence()),
        Term::Neg(_) | Term::Not(_) | Term::Int(_) => BinOp::UNARY,
        _ => POSTFIX,
    };
    fmt::from_fn(move |f| if own < precedence { write!(f, "({expr})") } else { expr.fmt(f) })
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Name(name) => f.write_str(name),
            // `-5` would read back as one negative number.
            Self::Neg(inner) if matches!(inner.node, Self::Int(0..)) => write!(f, "-({inner})"),
            Self::Neg(inner) => write!(f, "-{}", operand(inner, BinOp::UNARY)),
            Self::Not(inner) => write!(f, "!{}", operand(inner, BinOp::UNARY)),
            Self::Chain(first, rest) => {
                let tighter = rest.first().map_or(0, |(op, _)| op.precedence() + 1);
                operand(first, tighter).fmt(f)?;
                rest.iter().try_for_each(|(op, right)| write!(f, " {op} {}", operand(right, tighter)))
            }
            Self::Fold(fold, args) => write!(f, "{fold}({})", commas(args)),
            Self::List(items) => write!(f, "[{}]", commas(items)),
            Self::Comprehension(c) => write!(f, "[{} for {} in {}..{}]", c.item, c.var, c.from, c.to),
            Self::Index(base, index) => write!(f, "{}[{index}]", operand(base, POSTFIX)),
            Self::Slice(base, from, to) => {
                write!(f, "{}[{}..{}]", operand(base, POSTFIX), optional("", from, ""), optional("", to, ""))
            }
            Self::Field(base, field) if matches!(base.node, Self::Field(..)) => write!(f, "({base}).{field}"),
            Self::Field(base, field) => write!(f, "{}.{field}", operand(base, POSTFIX)),
        }
    }
}
