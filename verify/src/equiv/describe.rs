//! Terms in words.

use std::cell::OnceCell;

use collcheck_sim::{IndexMap, ReduceOp, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Memory;
use super::number::Number;
use super::scale::Scale;
use super::slices::Slice;
use super::terms::{At, Marks, Node, Share, Term, Terms};
use crate::phrase::ranks;

/// Of the operands of one reduction, this many sorts are named.
const MOST_NAMED: usize = 3;
/// Reductions within reductions are named to this depth.
const DEPTH: usize = 2;

pub(super) struct TermDescriber<'a> {
    memories: [&'a Memory<'a>; 2],
    /// For each schedule, a buffer that starts out as each term. Those that it alone declares go first.
    origins: [OnceCell<FxHashMap<Term, Origin<'a>>>; 2],
}

#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    name: &'a str,
    /// `None` if other ranks start out with it too.
    rank: Option<WorldRank>,
    /// The other schedule has no such buffer.
    pub is_scratch: bool,
}

impl<'a> TermDescriber<'a> {
    pub fn new(memories: [&'a Memory<'a>; 2]) -> Self {
        Self { memories, origins: Default::default() }
    }

    pub fn origin(&self, side: usize, at: At) -> Option<Origin<'a>> {
        let origins = self.origins[side].get_or_init(|| {
            let (memory, theirs) =
                (self.memories[side], FxHashSet::from_iter(self.memories[1 - side].ids().into_keys()));
            let mut buffers = Vec::from_iter(memory.ids());
            buffers.sort_by_key(|&(name, id)| (theirs.contains(name), id));
            let mut origins = FxHashMap::<Term, Origin<'a>>::default();
            for (name, id) in buffers {
                for rank in memory.program.ranks() {
                    let origin = Origin { name, rank: Some(rank), is_scratch: !theirs.contains(name) };
                    let known = origins.entry(memory.initial(rank, id).at.term).or_insert(origin);
                    known.rank = known.rank.filter(|&first| first == rank || known.name != name);
                }
            }
            origins
        });
        origins.get(&at.term).copied()
    }

    /// One element, which has this value for some input.
    pub fn element(&self, terms: &Terms, side: usize, at: At, value: Number) -> String {
        let words = self.slice(terms, side, Slice { at, len: 1 });
        let marks = terms.marks(at);
        if marks.any(Marks::GIVEN) && !marks.any(Marks::FREE) { format!("{value}, {words}") } else { words }
    }

    pub fn slice(&self, terms: &Terms, side: usize, slice: Slice) -> String {
        self.within(terms, side, slice, DEPTH)
    }

    fn within(&self, terms: &Terms, side: usize, Slice { at, len }: Slice, depth: usize) -> String {
        if let Some((what, rank)) = self.leaf(terms, side, at, len) {
            return rank
                .map_or(what.clone(), |rank| format!("rank {rank}'s {}", what.trim_start_matches("the ")));
        }
        let (divisor, inner) = match terms.node(at) {
            Node::Scaled { of, by } => (Scale::default().over(by), at.of(*of)),
            Node::Divided { of, by } => (Scale::of(*by), at.of(*of)),
            _ => (Scale::default(), at),
        };
        let factor = match divisor.is_one() {
            true => String::new(),
            false => format!("{} times ", Scale::default().over(&divisor)),
        };
        let Node::Reduced { op, shares } = terms.node(inner) else {
            return match depth.checked_sub(1) {
                Some(depth) => factor + &self.within(terms, side, Slice { at: inner, len }, depth),
                None => "an average".to_owned(),
            };
        };
        let members = shares.iter().try_fold(0i128, |sum, share| sum.checked_add(share.times));
        let is_average =
            *op == ReduceOp::Sum && !divisor.is_one() && divisor.fraction() == members.map(|all| (all, 1));
        let (factor, noun) = match op {
            _ if is_average => (String::new(), "average"),
            ReduceOp::Prod => (factor, "product"),
            ReduceOp::Min => (factor, "minimum"),
            ReduceOp::Max => (factor, "maximum"),
            _ => (factor, "sum"),
        };
        let Some(depth) = depth.checked_sub(1) else { return format!("{factor}another {noun}") };
        let shares: Vec<_> =
            shares.iter().map(|&share| Share { at: share.at.plus(inner.offset), ..share }).collect();
        let operands = self.operands(terms, side, &shares, len, depth);
        if depth + 1 < DEPTH {
            format!("({factor}the {noun} of {operands})")
        } else {
            format!("{factor}the {noun} of {operands}")
        }
    }

    /// Such as "`x[0..4]` over ranks 0-3".
    pub fn operands(&self, terms: &Terms, side: usize, shares: &[Share], len: u64, depth: usize) -> String {
        let (mut sorts, mut unnamed) = (IndexMap::<(String, i128), Vec<WorldRank>>::default(), 0);
        for &Share { at, times } in shares {
            let (sort, rank) = match self.leaf(terms, side, at, len) {
                _ if terms.fraction(at) == Some((1, 1)) => (("a constant".to_owned(), 1), None),
                Some((what, rank)) => ((what, times), rank),
                None if sorts.len() < MOST_NAMED => {
                    ((self.within(terms, side, Slice { at, len }, depth), times), None)
                }
                None => ((String::new(), times), None),
            };
            if sorts.len() < MOST_NAMED || sorts.contains_key(&sort) {
                sorts.entry(sort).or_default().extend(rank);
            } else {
                unnamed += 1;
            }
        }
        let named = sorts.into_iter().map(|((what, times), who)| {
            let what = match who[..] {
                [] => what,
                [rank] => format!("rank {rank}'s {}", what.trim_start_matches("the ")),
                _ => format!("{what} over {}", ranks(&who)),
            };
            match times {
                1 => what,
                2 => format!("{what} (twice)"),
                _ => format!("{what} ({times} times)"),
            }
        });
        named.chain((unnamed > 0).then(|| format!("{unnamed} more"))).collect::<Vec<_>>().join(" and ")
    }

    /// A term without operands, and whose it is.
    pub fn leaf(&self, terms: &Terms, side: usize, at: At, len: u64) -> Option<(String, Option<WorldRank>)> {
        let range = || {
            if len == 1 {
                at.offset.to_string()
            } else {
                format!("{}..{}", at.offset, at.offset + len as i64)
            }
        };
        Some(match terms.node(at) {
            &Node::Input { name, rank } => (format!("`{}[{}]`", terms.names[name], range()), Some(rank)),
            Node::Given(_) => {
                let origin = self.origin(side, at).or_else(|| self.origin(1 - side, at))?;
                (format!("the given `{}[{}]`", origin.name, range()), origin.rank)
            }
            Node::Const { numerator, denominator: 1 } => (numerator.to_string(), None),
            Node::Const { numerator, denominator } => (format!("{numerator}/{denominator}"), None),
            &Node::Infinite { negative } => (Number::Infinite { negative }.to_string(), None),
            Node::Private => ("private memory".to_owned(), None),
            Node::Computed(_) => {
                let (name, rank) = function(terms, at)?;
                (format!("the result [{}] of {name}", range()), Some(rank))
            }
            _ => return None,
        })
    }
}

/// The `compute` that wrote this, and its rank.
pub(super) fn function(terms: &Terms, at: At) -> Option<(String, WorldRank)> {
    let function = &terms.functions[terms.application(at)?.function];
    let name = function.tag.map_or("a `compute`".to_owned(), |tag| format!("`{}`", terms.names[tag]));
    match function.repeat {
        0 => Some((name, function.rank)),
        repeat => Some((format!("run {} of {name}", repeat + 1), function.rank)),
    }
}
