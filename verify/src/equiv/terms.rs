//! What a range of elements holds, as a function of the position in it.
//!
//! Equal terms are stored once, so comparing them is comparing numbers, and all ranks share the
//! result of a collective. A term refers only to earlier ones, by number: nothing here recurses.

use collcheck_sim::expand::Formula;
use collcheck_sim::{DType, IndexSet, ReduceOp, WorldRank};
use rustc_hash::FxHashMap;

use super::budget::{Budget, Result};
use super::scale::Scale;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(u32);

/// A term from one of its elements on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct At {
    pub term: Term,
    pub offset: i64,
}

/// An operand of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Share {
    pub at: At,
    pub times: i128,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// What one rank's buffer without given contents starts with. The name is in `Terms::names`.
    Input { name: usize, rank: WorldRank },
    /// One of `Terms::formulas`, converted to the dtype.
    Given(usize),
    /// In lowest terms.
    Const { numerator: i128, denominator: i128 },
    /// A given value that is too large for its float.
    Infinite { negative: bool },
    /// What a call without `in` contributes.
    Private,
    /// The writes of one of `Terms::applications`, end to end.
    Computed(usize),
    /// Sorted operands, under any operator but `avg`. Offsets count from the first one's.
    Reduced { op: ReduceOp, shares: Box<[Share]> },
    /// Floats times a fraction.
    Scaled { of: Term, by: Scale },
    /// Integers divided toward zero.
    Divided { of: Term, by: i128 },
    /// Other terms end to end, each with its end. None is itself joined, or continues the last.
    Joined(Box<[(At, u64)]>),
}

/// One `compute` on one set of arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Application {
    /// In `Terms::functions`.
    pub function: usize,
    /// What it would be if all ranks had the same function. One that reads nothing is each rank's own.
    pub family: usize,
    pub writes: Box<[(DType, u64)]>,
    pub arguments: Box<[super::slices::Slice]>,
}

/// The unknown function of a `compute`. Each rank has its own, as in a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Function {
    /// In `Terms::names`.
    pub tag: Option<usize>,
    pub rank: WorldRank,
    /// How many elements of each dtype it reads, in order.
    pub reads: Box<[(DType, u64)]>,
    /// If it reads nothing, how often its rank has run its tag so before. It may load new data each time.
    pub repeat: u32,
}

/// What a term has in it, at any depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Marks(u8);

impl Marks {
    /// Its elements are not all the same.
    const VARIES: Self = Self(1);
    /// An input or a `compute`, so that its value is not known.
    pub const FREE: Self = Self(2);
    /// A formula, other than among the arguments of a `compute`.
    pub const GIVEN: Self = Self(4);
    /// A `compute` without a tag, which may be any other such `compute`, or not.
    pub const UNTAGGED: Self = Self(8);
    pub const PRIVATE: Self = Self(16);
    /// Its being the same term proves nothing.
    pub const VAGUE: Self = Self(Self::UNTAGGED.0 | Self::PRIVATE.0);

    pub fn any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }
}

impl At {
    /// The offset into a term whose elements are all the same.
    const ANYWHERE: i64 = i64::MIN;

    pub fn is_uniform(self) -> bool {
        self.offset == Self::ANYWHERE
    }

    /// Nothing moves a uniform term, and its own offset moves nothing.
    #[must_use]
    pub fn plus(self, shift: i64) -> Self {
        if self.is_uniform() || shift == Self::ANYWHERE {
            self
        } else {
            Self { offset: self.offset + shift, ..self }
        }
    }

    /// The same elements of the term that this one scales or divides.
    #[must_use]
    pub fn of(self, term: Term) -> Self {
        Self { term, ..self }
    }
}

/// The terms of both schedules.
pub(super) struct Terms {
    nodes: IndexSet<(DType, Node)>,
    marks: Vec<Marks>,
    /// Of buffers and tags.
    pub names: IndexSet<String>,
    pub formulas: IndexSet<Formula>,
    pub functions: IndexSet<Function>,
    pub applications: IndexSet<Application>,
    /// Reductions that were costly to put in order, by their operands.
    pub reduced: FxHashMap<(ReduceOp, Box<[Share]>), At>,
    /// A reduction of more operands than this is not spelled out within another.
    pub widest: usize,
    pub budget: Budget,
}

impl Terms {
    pub fn new(world_size: usize, budget: Budget) -> Self {
        let (nodes, marks, names, formulas, functions, applications, reduced) = Default::default();
        let widest = (2 * world_size).max(64);
        Self { nodes, marks, names, formulas, functions, applications, reduced, widest, budget }
    }

    pub fn node(&self, at: At) -> &Node {
        &self.nodes[at.term.0 as usize].1
    }

    pub fn dtype(&self, at: At) -> DType {
        self.nodes[at.term.0 as usize].0
    }

    pub fn marks(&self, at: At) -> Marks {
        self.marks[at.term.0 as usize]
    }

    pub fn name(&mut self, name: &str) -> usize {
        self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.to_owned()).0)
    }

    /// The term from its first element on.
    pub fn add(&mut self, dtype: DType, node: Node) -> Result<At> {
        let size = match &node {
            Node::Reduced { shares, .. } => shares.len(),
            Node::Joined(parts) => parts.len(),
            _ => 0,
        };
        self.budget.spend(4 + size as u64)?;
        let (index, is_new) = self.nodes.insert_full((dtype, node));
        if is_new {
            self.marks.push(self.marks_of(&self.nodes[index].1));
            self.budget.hold(3 + size as u64)?;
        }
        let offset = if self.marks[index].any(Marks::VARIES) { 0 } else { At::ANYWHERE };
        Ok(At { term: Term(index as u32), offset })
    }

    pub fn constant(&mut self, dtype: DType, value: i128) -> Result<At> {
        self.add(dtype, Node::Const { numerator: value, denominator: 1 })
    }

    fn marks_of(&self, node: &Node) -> Marks {
        let of = |term: Term| self.marks[term.0 as usize].0;
        Marks(match node {
            Node::Input { .. } => Marks::VARIES.0 | Marks::FREE.0,
            Node::Given(_) => Marks::VARIES.0 | Marks::GIVEN.0,
            Node::Const { .. } | Node::Infinite { .. } => 0,
            Node::Private => Marks::PRIVATE.0,
            Node::Computed(application) => {
                let Application { function, arguments, .. } = &self.applications[*application];
                let own = if self.functions[*function].tag.is_none() { Marks::UNTAGGED.0 } else { 0 };
                let read = arguments.iter().fold(own, |marks, slice| marks | of(slice.at.term));
                Marks::VARIES.0 | Marks::FREE.0 | read & Marks::VAGUE.0
            }
            Node::Reduced { shares, .. } => shares.iter().fold(0, |marks, share| marks | of(share.at.term)),
            Node::Scaled { of: term, .. } | Node::Divided { of: term, .. } => of(*term),
            Node::Joined(parts) => parts.iter().fold(Marks::VARIES.0, |marks, (at, _)| marks | of(at.term)),
        })
    }

    /// The elements that this element is reduced, scaled or divided from.
    pub fn operands(&self, at: At) -> impl Iterator<Item = At> {
        let (shares, single) = match self.node(at) {
            Node::Reduced { shares, .. } => (&shares[..], None),
            Node::Scaled { of, .. } | Node::Divided { of, .. } => (&[][..], Some(at.of(*of))),
            _ => (&[][..], None),
        };
        shares.iter().map(move |share| share.at.plus(at.offset)).chain(single)
    }

    /// The `compute` that wrote this.
    pub fn application(&self, at: At) -> Option<&Application> {
        let Node::Computed(application) = self.node(at) else { return None };
        Some(&self.applications[*application])
    }
}
