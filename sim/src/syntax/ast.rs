//! The syntax tree, which is also the JSON form. Doc comments here become the JSON Schema's.

use std::collections::BTreeMap;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, OriginTable};
use crate::words::words;
use crate::{Attr, DType, Favour, Namespace, Span, Verb};

/// One program that every rank runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ast {
    pub body: Block,
}

impl Ast {
    /// The reasons that its `incomplete` statements give.
    pub fn gaps(&self) -> impl Iterator<Item = &str> {
        self.body.iter().filter_map(|stmt| match &stmt.node {
            Stmt::Incomplete(reason) => Some(reason.as_str()),
            _ => None,
        })
    }

    /// Whether the two differ in nothing but what they say of where their calls came from.
    pub fn has_same_program(&self, other: &Self) -> bool {
        let is_program =
            |stmt: &&Spanned<Stmt>| !matches!(stmt.node, Stmt::MadeFrom { .. } | Stmt::Incomplete(_));
        self.body.iter().filter(is_program).eq(other.body.iter().filter(is_program))
    }
}

pub type Block = Vec<Spanned<Stmt>>;
pub type Expr = Spanned<Term>;
pub type Name = Spanned<Ident>;

/// A node with its place in the text. Equality ignores the place.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    pub node: T,
    pub span: Span,
}

impl<T: PartialEq> PartialEq for Spanned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node
    }
}

impl<T> From<T> for Spanned<T> {
    fn from(node: T) -> Self {
        Self { node, span: Span::default() }
    }
}

/// A name: a letter or `_`, then letters, digits and `_`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Ident(#[schemars(with = "String")] pub(crate) CompactString);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.node.0
    }
}

/// A statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Stmt {
    /// The size of `world`.
    Ranks(Expr),
    /// The calls were taken from a job of this many ranks, and say nothing of any other number.
    MadeFrom { source: String, ranks: u32 },
    /// Why some of that job's calls are missing or guessed. The verdict is then never `safe`.
    Incomplete(String),
    /// The stacks that calls name, and what the program calls its memory.
    Origins(Box<OriginTable>),
    /// Favours that the cluster is known to grant.
    Assume(Vec<Favour>),
    /// The largest message, in bytes, that can be buffered.
    BufferLimit(Expr),
    /// One host thread drives all ranks for which this has the same value, unless it is negative.
    SharedThread(Expr),
    /// A variable, to the end of its block.
    Let { name: Name, value: Expr },
    /// A communicator.
    Comm {
        name: Name,
        members: Members,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        nonblocking: bool,
        /// Free text, which reports show with the members.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        desc: Option<String>,
    },
    /// A buffer on each rank.
    Buffer {
        name: Name,
        dtype: DType,
        len: Expr,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        contents: Option<Expr>,
    },
    /// A procedure.
    Proc { name: Name, params: Vec<Param>, body: Block },
    /// A use of a procedure.
    Invoke { name: Name, args: Vec<Expr> },
    /// A loop that leaves out `to`.
    For { var: Name, from: Expr, to: Expr, body: Block },
    /// The first branch whose condition is not 0, or else `else`.
    If {
        branches: Vec<Branch>,
        #[serde(rename = "else", default, skip_serializing_if = "Option::is_none")]
        otherwise: Option<Block>,
    },
    /// A block for some world ranks only.
    On { ranks: Vec<RankRange>, body: Block },
    /// `ncclGroupStart` to `ncclGroupEnd`.
    Group(Block),
    /// Work on a side stream, after the current stream's; `event` marks its end.
    Async { event: Expr, stream: Expr, body: Block },
    /// Calls that a shared thread makes for one of its ranks before the next rank's.
    EachDevice(Block),
    /// A host thread.
    Spawn { name: Name, body: Block },
    /// A wait for a host thread.
    Join(Name),
    /// A call.
    Call(CallStmt),
}

impl Stmt {
    /// The blocks directly within it.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If { branches, otherwise } => {
                branches.iter().map(|branch| &branch.body).chain(otherwise).collect()
            }
            Self::Proc { body, .. }
            | Self::For { body, .. }
            | Self::On { body, .. }
            | Self::Group(body)
            | Self::Async { body, .. }
            | Self::EachDevice(body)
            | Self::Spawn { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }
}

/// Who is in a communicator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Members {
    /// World ranks, in communicator-rank order.
    List(Expr),
    /// One communicator for each colour; the parent is `world` unless named.
    Split {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<Name>,
        colour: Expr,
    },
    /// The parent's members, less those at the ranks `without` of it.
    Shrink {
        parent: Name,
        without: Expr,
        /// Whether its `init` first stops the work on the parent.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        aborting: bool,
    },
    /// The parent's members, and after them the world ranks `with`.
    Grow { parent: Name, with: Expr },
}

/// A procedure's parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Param {
    pub kind: Namespace,
    pub name: Name,
}

/// One `if` or `else if`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    pub condition: Expr,
    pub body: Block,
}

/// The ranks from `from` up to `to`; without `to`, one rank or a list of ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RankRange {
    pub from: Expr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Expr>,
}

/// A call, with the communicator or event that it is `on`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallStmt {
    #[serde(rename = "name")]
    pub verb: Verb,
    #[serde(rename = "on", default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Expr>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attrs: BTreeMap<Attr, Expr>,
    /// Where the call came from in another program: `FILE:LINE`, or `FILE:LINE: CODE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// Its `stack`, `step` and `module`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Box<Caller>>,
}

/// An expression. Names of streams and ranges of buffers are expressions too; where one stands
/// decides what its names mean.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Int(i64),
    Name(CompactString),
    Neg(Box<Expr>),
    Not(Box<Expr>),
    /// Operators of one precedence, from left to right. Flat, so that a long sum is not deep.
    Chain(Box<Expr>, Vec<(BinOp, Expr)>),
    Fold(Fold, Vec<Expr>),
    List(Vec<Expr>),
    Comprehension(Box<Comprehension>),
    Index(Box<Expr>, Box<Expr>),
    Slice(Box<Expr>, Option<Box<Expr>>, Option<Box<Expr>>),
    Field(Box<Expr>, Field),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comprehension {
    pub item: Expr,
    pub var: Name,
    pub from: Expr,
    pub to: Expr,
}

words! { Fold { Min = "min", Max = "max", Sum = "sum", Len = "len" } }
words! { Field { Rank = "rank", Size = "size" } }
words! {
    BinOp {
        Or = "||", And = "&&", Eq = "==", Ne = "!=", Lt = "<", Le = "<=", Gt = ">", Ge = ">=",
        Add = "+", Sub = "-", Mul = "*", Div = "/", Rem = "%",
    }
}

impl BinOp {
    pub(super) const COMPARISON: u8 = 2;
    pub(super) const UNARY: u8 = 5;

    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Or => 0,
            Self::And => 1,
            Self::Add | Self::Sub => 3,
            Self::Mul | Self::Div | Self::Rem => 4,
            _ => Self::COMPARISON,
        }
    }
}
