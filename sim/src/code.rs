//! The compiled form of a schedule: names are slots, types are known, constants are folded.

use std::sync::Arc;

use crate::syntax::{BinOp, Field, Fold};
use crate::{DType, NameId, ReduceOp, Span, Verb};

pub(crate) type Slot = usize;
/// The slot of `rank`.
pub(crate) const RANK: Slot = 0;

#[derive(Debug, Default)]
pub(crate) struct Code {
    /// Top-level `let`s that depend on the rank, and the lengths of buffers.
    pub(crate) prelude: Block,
    pub(crate) main: Block,
    pub(crate) procs: Vec<Block>,
    pub(crate) buffers: Vec<BufferCode>,
    pub(crate) slots: usize,
    pub(crate) sites: usize,
    /// Whether the text has a `crash`.
    pub(crate) crashes: bool,
    pub(crate) has_graphs: bool,
    /// Whether the text has an `all_to_all_v`.
    pub(crate) has_exchanges: bool,
}

#[derive(Debug)]
pub(crate) struct BufferCode {
    pub len: Slot,
    pub contents: Option<Contents>,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Contents {
    Formula { index: Slot, value: Int },
    Listed(List),
}

/// Communicators, buffers and names are numbers here too, so that all can be parameters.
#[derive(Clone, Debug)]
pub(crate) enum Int {
    Const(i64),
    Slot(Slot),
    Neg(Box<Int>, Span),
    Not(Box<Int>),
    Chain(Box<Int>, Vec<(BinOp, Int, Span)>),
    Fold(Fold, Vec<Value>, Span),
    Element(Box<(List, Int)>, Span),
    Field(Box<Int>, Field),
    IndexedName(Box<(Int, Int)>, Span),
}

#[derive(Clone, Debug)]
pub(crate) enum List {
    Const(Arc<[i64]>),
    Slot(Slot),
    Items(Vec<Int>, Span),
    Comprehension(Slot, Box<[Int; 3]>, Span),
    Slice(Box<(List, Bounds)>),
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(Int),
    List(List),
}

/// `[from..to]`
#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub from: Option<Int>,
    pub to: Option<Int>,
    pub span: Span,
}

/// Part of a window on a buffer: the whole of a declared one, or a procedure's parameter.
#[derive(Clone, Debug)]
pub(crate) struct Range {
    pub buffer: Int,
    pub start: Int,
    pub len: Int,
    pub bounds: Bounds,
}

/// Which variables a value can change with: bit 0 is the rank, and bit `n` is the loop variable
/// or the parameters that were bound at depth `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Varies(u128);

impl Varies {
    pub const NEVER: Self = Self(0);
    pub const RANK: Self = Self(1);
    /// Deeper levels share this one, which is never taken out again.
    pub const DEEPEST: usize = 127;

    pub fn level(depth: usize) -> Self {
        Self(1 << depth.min(Self::DEEPEST))
    }

    pub fn has(self, depth: usize) -> bool {
        self.0 & Self::level(depth).0 != 0
    }

    pub fn without(self, depth: usize) -> Self {
        if depth < Self::DEEPEST { Self(self.0 & !Self::level(depth).0) } else { self }
    }

    pub fn deepest(self) -> usize {
        (self.0 | 1).ilog2() as usize
    }
}

impl std::ops::BitOrAssign for Varies {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Block {
    pub stmts: Vec<Stmt>,
    pub shape: Shape,
}

/// What is known of a block without running it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    /// What one pass costs at least, with no branch taken and no loop entered.
    pub least: Cost,
    /// The most calls that one pass makes, if it has no loop. `u64::MAX` if it has a list or an
    /// uneven form, whose cost only a walk tells.
    pub most_calls: u64,
    pub has_loop: bool,
    /// What its branches and loop bounds change with.
    pub control: Varies,
    /// Through procedures too.
    pub depth: usize,
}

/// Work in the units of [`crate::limits::CALLS`] and [`crate::limits::STEPS`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub calls: u64,
    pub steps: u64,
}

impl Cost {
    pub const CALL: Self = Self { calls: 1, steps: 0 };
    pub const STEP: Self = Self { calls: 0, steps: 1 };

    pub fn plus(self, other: Self) -> Self {
        Self { calls: self.calls.saturating_add(other.calls), steps: self.steps.saturating_add(other.steps) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { calls: self.calls - other.calls, steps: self.steps - other.steps }
    }

    pub fn times(self, n: u64) -> Self {
        Self { calls: self.calls.saturating_mul(n), steps: self.steps.saturating_mul(n) }
    }
}

#[derive(Debug)]
pub(crate) enum Stmt {
    Bind(Binding),
    For(Box<Loop>),
    If(Vec<(Condition, Block)>),
    /// `open`, the body, then `close`: a group, a thread, or `async` with its stream.
    Scope {
        open: Vec<Site>,
        stream: Option<Int>,
        body: Block,
        close: Box<Site>,
    },
    Invoke {
        proc: usize,
        name: String,
        args: Vec<Binding>,
        span: Span,
    },
    Call(Box<Site>),
}

#[derive(Debug)]
pub(crate) enum Binding {
    Value(Slot, Value, Span),
    /// The buffer, start and length go into three slots in a row.
    Window(Slot, Box<Range>),
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub name: String,
    pub slot: Slot,
    pub depth: usize,
    pub from: Int,
    pub to: Int,
    pub body: Block,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Condition {
    NonZero(Int),
    /// Ranks, lists of ranks, and ranges with their end.
    On(Vec<(Value, Option<Int>)>),
    /// `each_device`, which always holds.
    EachDevice(Span),
}

/// A place in the text that makes a call.
#[derive(Debug)]
pub(crate) struct Site {
    pub id: usize,
    pub span: Span,
    /// The call stays the same until the variable at this depth changes.
    pub depth: usize,
    pub what: What,
}

impl Site {
    /// How many calls an uneven form stands for, for each member. 0 for any other call.
    pub fn parts_per_member(&self) -> u64 {
        match self.what {
            What::Call(verb, _) => verb.parts_per_member().into(),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub(crate) enum What {
    Call(Verb, Box<Args>),
    GroupStart,
    GroupEnd,
    SpawnStart(NameId),
    SpawnEnd,
    Join(NameId),
}

#[derive(Debug, Default)]
pub(crate) struct Args {
    pub subject: Option<Int>,
    pub stream: Option<Int>,
    pub tag: Option<Int>,
    pub count: Option<(Int, Span)>,
    pub gpu: Option<(Int, Span)>,
    pub timeout: Option<(Int, Span)>,
    pub mixing: Option<Int>,
    pub ordering: Option<Int>,
    /// `root` or `peer`.
    pub target: Option<Int>,
    /// `counts`; or `send_counts`, then `recv_counts`.
    pub counts: Vec<(List, Span)>,
    pub op: Option<ReduceOp>,
    pub dtype: Option<(DType, Span)>,
    /// `in`, `read` or `from`.
    pub reads: Vec<Range>,
    /// `out`, `write`, `to` or `window`.
    pub writes: Vec<Range>,
}
