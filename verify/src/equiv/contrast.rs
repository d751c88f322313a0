//! How the second schedule's contents differ from the first's, in a few words.

use collcheck_sim::{IndexMap, ReduceOp, WorldRank};

use super::budget::Result;
use super::describe::{TermDescriber, function};
use super::prove::{Doubt, Prover};
use super::refute::{Refutation, argument_doubts, own_leaves, twins};
use super::scale::Scale;
use super::slices::Slice;
use super::terms::{At, Marks, Node, Share, Terms};
use crate::phrase::ranks;

/// A term as a weighted reduction. Any other term is its own one operand.
struct Recipe {
    op: Option<ReduceOp>,
    factor: Scale,
    shares: IndexMap<At, i128>,
}

impl Recipe {
    fn of(terms: &Terms, at: At) -> Self {
        let (factor, at) = match terms.node(at) {
            Node::Scaled { of, by } => (by.clone(), at.of(*of)),
            Node::Divided { of, by } => (Scale::default().over(&Scale::of(*by)), at.of(*of)),
            _ => (Scale::default(), at),
        };
        let Node::Reduced { op, shares } = terms.node(at) else {
            return Self { op: None, factor, shares: IndexMap::from_iter([(at, 1)]) };
        };
        Self {
            op: Some(*op),
            factor,
            shares: shares.iter().map(|share| (share.at.plus(at.offset), share.times)).collect(),
        }
    }

    fn without(&self, other: &Self) -> Vec<Share> {
        let own = self.shares.iter().filter(|(at, _)| !other.shares.contains_key(*at));
        own.map(|(&at, &times)| Share { at, times }).collect()
    }

    fn weight(&self, at: At) -> Scale {
        self.factor.times(&Scale::of(self.shares[&at].saturating_abs().max(1)))
    }

    fn name(&self) -> &'static str {
        let is_average = self.factor.fraction().is_some_and(|(above, below)| above == 1 && below > 1);
        self.op.map_or("", |op| if op == ReduceOp::Sum && is_average { ReduceOp::Avg } else { op }.name())
    }
}

impl TermDescriber<'_> {
    /// Such as "lacks rank 3's share". It follows a difference back to the `compute` that first read it.
    pub fn headline(
        &self,
        terms: &mut Terms,
        prover: &mut Prover,
        doubt: &Doubt,
        shown: &Refutation,
        is_written: [bool; 2],
    ) -> String {
        let top = [doubt.first, doubt.second];
        if let Ok(Some((compute, read))) = root_cause(terms, prover, top) {
            let (name, rank) = function(terms, compute).expect("a compute");
            let how = self.contrast(terms, [read.first, read.second], read.len);
            return format!("comes from {name} on rank {rank}, whose input {how}");
        }
        let is_known = top.iter().all(|&at| !terms.marks(at).any(Marks::FREE));
        let [right, wrong] = shown.values;
        let at_first = if top.iter().all(|at| at.is_uniform()) || doubt.len == 1 || shown.index > 0 {
            ""
        } else {
            " at first"
        };
        let by_value = format!("holds {wrong}{at_first}, not {right}");
        if is_written == [true, false] {
            // These words fit every rank, so that they fold.
            let others = Recipe::of(terms, top[0]).shares.len() - 1;
            let how =
                self.by_shares(terms, top, doubt.len).filter(|how| how.starts_with("lacks")).map(|how| {
                    if how.starts_with("lacks the shares of") {
                        format!("lacks {others} other ranks' shares")
                    } else {
                        how
                    }
                });
            let lost = || format!("lacks {}", self.slice(terms, 0, Slice { at: top[0], len: doubt.len }));
            return format!(
                "is never written, and so {}",
                how.unwrap_or_else(|| if is_known { by_value } else { lost() })
            );
        }
        if !is_written[1] || (is_known && !self.is_padding(terms, top)) {
            let how = self.by_shares(terms, top, doubt.len);
            return how
                .unwrap_or_else(|| if is_known { by_value } else { self.plainly(terms, top, doubt.len) });
        }
        self.contrast(terms, top, doubt.len)
    }

    fn contrast(&self, terms: &mut Terms, pair: [At; 2], len: u64) -> String {
        if self.is_padding(terms, pair) {
            let [right, wrong] = [0, 1].map(|side| self.slice(terms, side, Slice { at: pair[side], len }));
            let unwritten = if terms.marks(pair[1]).any(Marks::FREE) { ", which nothing wrote" } else { "" };
            return format!("holds padding ({wrong}{unwritten}), not {right}");
        }
        self.by_shares(terms, pair, len).unwrap_or_else(|| self.plainly(terms, pair, len))
    }

    fn plainly(&self, terms: &Terms, pair: [At; 2], len: u64) -> String {
        let [right, wrong] = [0, 1].map(|side| self.slice(terms, side, Slice { at: pair[side], len }));
        if right == wrong {
            format!("holds {wrong}, made from other data")
        } else {
            format!("holds {wrong}, not {right}")
        }
    }

    /// What a buffer was filled with, or what one that only the second schedule has started with.
    fn is_padding(&self, terms: &Terms, [right, wrong]: [At; 2]) -> bool {
        self.origin(1, wrong).is_some_and(|origin| match terms.node(wrong) {
            Node::Input { .. } => origin.is_scratch,
            _ => wrong.is_uniform() && (origin.is_scratch || !right.is_uniform()),
        })
    }

    /// `None` unless the two have an operand in common.
    fn by_shares(&self, terms: &mut Terms, pair: [At; 2], len: u64) -> Option<String> {
        let pair = pair.map(|at| terms.opened(at).unwrap_or(at));
        let [right, wrong] = pair.map(|at| Recipe::of(terms, at));
        let (missing, extra) = (right.without(&wrong), wrong.without(&right));
        if missing.len() == right.shares.len() {
            return None;
        }
        if right.op.zip(wrong.op).is_some_and(|(a, b)| a != b) {
            return Some(format!("is reduced with `{}`, not `{}`", wrong.name(), right.name()));
        }
        let lacks = (!missing.is_empty()).then(|| self.shares(terms, 0, &missing, &wrong, len));
        let has = (!extra.is_empty()).then(|| self.shares(terms, 1, &extra, &right, len));
        match (lacks, has) {
            (Some(lacks), Some(has)) if lacks == has => None,
            (Some(lacks), Some(has)) => Some(format!("lacks {lacks}, and has {has} instead")),
            (Some(lacks), None) => Some(format!("lacks {lacks}")),
            (None, Some(has)) => Some(format!("also has {has}")),
            (None, None) => self.by_weights(terms, &right, &wrong, len),
        }
    }

    fn by_weights(&self, terms: &Terms, right: &Recipe, wrong: &Recipe, len: u64) -> Option<String> {
        let mut by_ratio = IndexMap::<Scale, Vec<Share>>::default();
        for &at in right.shares.keys() {
            by_ratio
                .entry(wrong.weight(at).over(&right.weight(at)))
                .or_default()
                .push(Share { at, times: 1 });
        }
        let (ratio, shares) =
            by_ratio.iter().filter(|(ratio, _)| !ratio.is_one()).min_by_key(|(_, shares)| shares.len())?;
        let is_all = by_ratio.len() == 1;
        if is_all && right.name() != wrong.name() && right.op == wrong.op && right.shares == wrong.shares {
            let [right, wrong] = [right, wrong].map(Recipe::name);
            return Some(format!(
                "is reduced with `{wrong}`, not `{right}`, and so is {ratio} times as large"
            ));
        }
        let nothing = Recipe { op: None, factor: Scale::default(), shares: IndexMap::default() };
        let whose = if is_all && shares.len() > 1 {
            "every share".to_owned()
        } else {
            self.shares(terms, 1, shares, &nothing, len)
        };
        Some(format!("counts {whose} {ratio} times as much"))
    }

    /// Such as "rank 3's share", unless `other` has another share of that rank's.
    fn shares(&self, terms: &Terms, side: usize, shares: &[Share], other: &Recipe, len: u64) -> String {
        let owner = |side, at| self.leaf(terms, side, at, len)?.1;
        let is_scratch = |at| side == 1 && self.origin(1, at).is_some_and(|origin| origin.is_scratch);
        if shares.iter().all(|share| is_scratch(share.at) && !share.at.is_uniform()) {
            return format!("padding ({})", self.operands(terms, side, shares, len, 1));
        }
        let owners: Option<Vec<WorldRank>> = shares.iter().map(|share| owner(side, share.at)).collect();
        let theirs: rustc_hash::FxHashSet<_> =
            other.shares.keys().filter_map(|&at| owner(1 - side, at)).collect();
        match owners.filter(|owners| !owners.iter().any(|rank| theirs.contains(rank))).as_deref() {
            Some([rank]) => format!("rank {rank}'s share"),
            Some(owners) => format!("the shares of {}", ranks(owners)),
            None => self.operands(terms, side, shares, len, 1),
        }
    }
}

/// If two elements differ only in what their `compute`s read: the earliest of those, and what it reads.
fn root_cause(terms: &mut Terms, prover: &mut Prover, mut pair: [At; 2]) -> Result<Option<(At, Doubt)>> {
    let mut cause = None;
    loop {
        let own = own_leaves(terms, pair)?;
        let twins = twins(terms, &own, |application| application.function);
        let Some(&twin) = twins.first().filter(|_| own.iter().all(|own| own.len() == twins.len())) else {
            return Ok(cause);
        };
        let Some(&read) = argument_doubts(terms, prover, twin)?.first() else { return Ok(cause) };
        (cause, pair) = (Some((twin[1], read)), [read.first, read.second]);
    }
}
