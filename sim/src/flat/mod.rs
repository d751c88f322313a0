//! A schedule with every rank's calls written out, in a form that is easy to edit.
//!
//! It can hold any schedule. The generator builds one, the minimiser cuts one down, and a repair is an
//! edit of one. It need not make sense: whether it is good input is settled by printing it and reading
//! it back. One that does can also be [expanded as it is](crate::expand::expand_flat).

mod call;
mod print;
mod read;

pub use call::{Call, Item, Range, calls, calls_mut, retain_calls};

use smallvec::SmallVec;

use crate::syntax::{OriginTable, Stmt};
use crate::{DType, Favours};

/// World ranks, in the order of a communicator.
pub type Members = SmallVec<[usize; 8]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Flat {
    /// Its `made_from` and `incomplete` statements.
    pub provenance: Vec<Stmt>,
    /// Only what the calls and buffers need of it is printed.
    pub origins: OriginTable,
    pub assumed: Favours,
    /// The colour of `shared_thread` on each rank. Empty if no thread is shared.
    pub shared_threads: Vec<i64>,
    pub buffer_limit_bytes: Option<u64>,
    /// `world` is first, and a parent comes before its splits.
    pub comms: Vec<Comm>,
    /// The `let` statements that buffers' contents need.
    pub variables: Vec<Variable>,
    pub buffers: Vec<Buffer>,
    /// By world rank.
    pub rank_items: Vec<Vec<Item>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comm {
    pub name: String,
    pub shape: Shape,
    pub nonblocking: bool,
    pub desc: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    World,
    /// One list for all ranks, or one for each.
    Lists(Vec<Vec<usize>>),
    /// There is a colour for every world rank.
    Split {
        parent: usize,
        colours: Vec<i64>,
    },
    /// `stays` is by world rank.
    Shrink {
        parent: usize,
        stays: Vec<bool>,
        aborting: bool,
    },
    /// The parent is one communicator. `added` are world ranks.
    Grow {
        parent: usize,
        added: Vec<usize>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    /// An expression.
    pub value: String,
    /// How many buffers stand before it. That is 0 until one's contents use a name that is then defined again.
    pub buffers_before: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    /// If it is empty, the buffer is printed as `x` and its index.
    pub name: String,
    pub dtype: DType,
    /// The most on any rank.
    pub len: u64,
    /// Empty if every rank has `len`.
    pub len_by_rank: Vec<u64>,
    /// An expression.
    pub contents: Option<String>,
}

impl Buffer {
    pub fn len_on(&self, rank: usize) -> u64 {
        self.len_by_rank.get(rank).copied().unwrap_or(self.len)
    }
}

impl Flat {
    pub const WORLD: usize = 0;

    pub fn new(ranks: usize) -> Self {
        Self {
            provenance: Vec::new(),
            origins: OriginTable::default(),
            assumed: Favours::NONE,
            shared_threads: Vec::new(),
            buffer_limit_bytes: None,
            comms: vec![Comm {
                name: "world".to_owned(),
                shape: Shape::World,
                nonblocking: false,
                desc: None,
            }],
            variables: Vec::new(),
            buffers: Vec::new(),
            rank_items: vec![Vec::new(); ranks],
        }
    }

    pub fn ranks(&self) -> std::ops::Range<usize> {
        0..self.rank_items.len()
    }

    /// The members of what `comm` stands for on `rank`; none if that rank is not among them.
    pub fn members(&self, comm: usize, rank: usize) -> Members {
        let mut members: Members = match &self.comms[comm].shape {
            Shape::World => self.ranks().collect(),
            Shape::Lists(lists) => Members::from_slice(&lists[rank % lists.len()]),
            Shape::Split { parent, colours } => {
                let mut members = self.members(*parent, rank);
                members.retain(|&mut member| colours[member] == colours[rank] && colours[rank] >= 0);
                members
            }
            Shape::Shrink { parent, stays, .. } => {
                let mut members = self.members(*parent, rank);
                members.retain(|&mut member| stays[member]);
                members
            }
            Shape::Grow { parent, added } => {
                let mut old = self.ranks().map(|rank| self.members(*parent, rank));
                let old = old.find(|members| !members.is_empty()).unwrap_or_default();
                old.iter().chain(added).copied().collect()
            }
        };
        if !members.contains(&rank) {
            members.clear();
        }
        members
    }

    /// The rank's place among the members, and their number.
    pub fn seat(&self, comm: usize, rank: usize) -> Option<(usize, usize)> {
        let members = self.members(comm, rank);
        Some((members.iter().position(|&member| member == rank)?, members.len()))
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.rank_items.iter().flat_map(|items| calls(items))
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.rank_items.iter_mut().flat_map(|items| calls_mut(items))
    }
}
