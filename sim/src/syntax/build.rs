//! Short ways to make statements, for code that writes a schedule.
//!
//! Nothing but `print.rs` spells the language. What is built here is not checked, and is
//! for printing: the parser reads that text, and so validates it and gives each call its line.

use std::collections::BTreeMap;
use std::fmt::Display;

use compact_str::ToCompactString;

use super::{Block, CallStmt, Expr, Ident, Members, Name, RankRange, Stmt, Term};
use crate::{Attr, Verb};

pub fn name(name: &str) -> Name {
    Ident(name.into()).into()
}

/// A number, a name such as `done[3]`, a list, or an expression that is already text.
pub fn verbatim(value: impl Display) -> Expr {
    Term::Name(value.to_compact_string()).into()
}

pub fn int(value: i64) -> Expr {
    Term::Int(value).into()
}

pub fn block(stmts: impl IntoIterator<Item = Stmt>) -> Block {
    stmts.into_iter().map(Into::into).collect()
}

pub fn comm(comm: &str, members: Members, desc: Option<String>) -> Stmt {
    Stmt::Comm { name: name(comm), members, nonblocking: false, desc }
}

/// `on 0..4, 7 { ... }`. The ranks must be sorted, and `least_run` neighbours or more become a range.
pub fn on(ranks: &[usize], least_run: usize, body: Block) -> Stmt {
    let mut ranges = Vec::new();
    for run in ranks.chunk_by(|a, b| a + 1 == *b) {
        if run.len() >= least_run {
            ranges.push(RankRange { from: int(run[0] as i64), to: Some(int(run[run.len() - 1] as i64 + 1)) });
        } else {
            ranges.extend(run.iter().map(|&rank| RankRange { from: int(rank as i64), to: None }));
        }
    }
    Stmt::On { ranks: ranges, body }
}

/// What one rank does from a visit of its shared thread, which has that number, until the next.
pub struct Stretch {
    pub rank: usize,
    pub visit: Option<u32>,
    pub body: Block,
}

/// A shared thread goes through the text once, so the stretches stand in the order of their visits.
pub fn by_visit(stretches: impl IntoIterator<Item = Stretch>, world_size: usize) -> Vec<Stmt> {
    let mut visits: BTreeMap<Option<u32>, Vec<Stretch>> = BTreeMap::new();
    stretches.into_iter().for_each(|stretch| visits.entry(stretch.visit).or_default().push(stretch));
    let mut stmts = Vec::new();
    for stretches in visits.into_values() {
        // Groups of one visit are made for all their ranks at once, and so are one statement.
        let (mut ranks, mut grouped, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for Stretch { rank, visit, mut body } in stretches {
            if let Some(Stmt::Group(inner)) = visit.and(body.first()).map(|stmt| &stmt.node) {
                ranks.push(rank);
                grouped.extend((!inner.is_empty()).then(|| on(&[rank], usize::MAX, inner.clone())));
                body.remove(0);
            }
            rest.extend((!body.is_empty()).then(|| on(&[rank], usize::MAX, body)));
        }
        let group = Stmt::Group(block(grouped));
        match ranks.len() {
            0 => {}
            all if all == world_size => stmts.push(group),
            _ => stmts.push(on(&ranks, usize::MAX, block([group]))),
        }
        stmts.extend(rest);
    }
    stmts
}

impl CallStmt {
    pub fn new(verb: Verb) -> Self {
        Self { verb, subject: None, attrs: Default::default(), at: None, caller: None }
    }

    /// A call on a communicator or an event.
    pub fn on(verb: Verb, subject: impl Display) -> Self {
        Self { subject: Some(verbatim(subject)), ..Self::new(verb) }
    }

    pub fn set(&mut self, attr: Attr, value: impl Display) {
        self.attrs.insert(attr, verbatim(value));
    }

    #[must_use]
    pub fn with(mut self, attr: Attr, value: impl Display) -> Self {
        self.set(attr, value);
        self
    }

    #[must_use]
    pub fn at(self, at: Option<String>) -> Self {
        Self { at, ..self }
    }
}
