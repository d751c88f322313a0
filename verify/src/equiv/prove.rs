//! Proofs that two ranges hold the same for all inputs.
//!
//! Mostly they are the same term. Otherwise given contents are put in as constants, at as many
//! elements as their trends call for, and the terms must be the same at each.

use std::ops::Range;
use std::rc::Rc;

use collcheck_sim::ReduceOp;
use collcheck_sim::float::is_float;
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Result;
use super::number::{significant_bits, whole};
use super::slices::{Slice, aligned};
use super::terms::{At, Marks, Node, Share, Terms};
use super::trend::{Form, Trend};

/// Elements that were not proved the same. Neither term is a joined one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Doubt {
    pub start: u64,
    pub len: u64,
    pub first: At,
    pub second: At,
    /// The proof was given up at its first element, for lack of steps.
    pub is_unfinished: bool,
}

pub(super) struct Prover {
    doubts: FxHashMap<(Slice, At), Rc<[Doubt]>>,
    /// What all proofs may still spend. The rest of the budget is kept for finding differences.
    allowance: u64,
}

/// Two ranges whose elements can be compared one by one.
trait Pair {
    /// A form that their difference has over `range`.
    fn form(&self, terms: &mut Terms, range: &Range<u64>) -> Result<Option<Form>>;
    fn is_same_at(&self, terms: &mut Terms, index: u64) -> Result<bool>;
}

/// Two of `Terms::formulas`, each from an offset, before they are converted to a dtype.
struct Formulas([(usize, i64); 2]);

struct Pinned {
    sides: [At; 2],
    /// The terms that have given contents in them, each after its operands.
    with_given: Vec<At>,
    /// Those that reach the result through more than sums.
    nonlinear: FxHashSet<At>,
}

impl Prover {
    pub fn new(allowance: u64) -> Self {
        Self { doubts: FxHashMap::default(), allowance }
    }

    /// Where two slices of one length are not proved the same, in order.
    pub fn doubts(&mut self, terms: &mut Terms, a: Slice, b: Slice) -> Result<Rc<[Doubt]>> {
        let (a, b) = (terms.narrowed(a), terms.narrowed(b));
        terms.budget.spend(1)?;
        if a == b {
            return Ok(Rc::default());
        }
        if let Some(known) = self.doubts.get(&(a, b.at)) {
            return Ok(known.clone());
        }
        let pairs = aligned(&Vec::from_iter(terms.pieces(a)), &Vec::from_iter(terms.pieces(b)));
        terms.budget.spend(4 * pairs.len() as u64)?;
        let mut doubts = Vec::new();
        for (start, a, b) in pairs.into_iter().filter(|(_, a, b)| a != b) {
            let doubt = self.doubt(terms, a.at, b.at, a.len);
            doubts.extend(doubt.map(|doubt| Doubt { start: start + doubt.start, ..doubt }));
        }
        terms.budget.hold(3 + 2 * doubts.len() as u64)?;
        Ok(self.doubts.entry((a, b.at)).or_insert(doubts.into()).clone())
    }

    /// Whether the first `len` values of two formulas are proved the same.
    pub fn same_formulas(&mut self, terms: &mut Terms, a: usize, b: usize, len: u64) -> bool {
        let pair = Formulas([(a, 0), (b, 0)]);
        a == b || self.attempt(terms, |terms| outermost(terms, &pair, 0..len, false)) == Ok(None)
    }

    fn attempt<T>(&mut self, terms: &mut Terms, prove: impl FnOnce(&mut Terms) -> Result<T>) -> Result<T> {
        let rest = terms.budget.set_aside_all_but(self.allowance);
        let before = terms.budget.left();
        let outcome = prove(terms);
        self.allowance -= before - terms.budget.left();
        terms.budget.refund(rest);
        outcome
    }

    /// From the first element in doubt to the last.
    fn doubt(&mut self, terms: &mut Terms, a: At, b: At, len: u64) -> Option<Doubt> {
        let found = self.attempt(terms, |terms| {
            if !terms.marks(a).any(Marks::GIVEN) && !terms.marks(b).any(Marks::GIVEN) {
                return Ok((terms.opened(a)? != terms.opened(b)?).then_some(0..len));
            }
            if let (&Node::Given(x), &Node::Given(y)) = (terms.node(a), terms.node(b))
                && outermost(terms, &Formulas([(x, a.offset), (y, b.offset)]), 0..len, false)?.is_none()
            {
                return Ok(None);
            }
            let pair = Pinned::new(terms, [a, b])?;
            let Some(start) = outermost(terms, &pair, 0..len, false)? else { return Ok(None) };
            // The end only makes the report more exact, and so is worth few steps.
            let rest = terms.budget.set_aside_all_but(1 << 18);
            let last = outermost(terms, &pair, start..len, true);
            terms.budget.refund(rest);
            Ok(Some(start..last.ok().flatten().map_or(len, |last| last + 1)))
        });
        let Range { start, end } = found.clone().unwrap_or(Some(0..len))?;
        let (first, second) = (a.plus(start as i64), b.plus(start as i64));
        Some(Doubt { start, len: end - start, first, second, is_unfinished: found.is_err() })
    }
}

/// The first element of `range` that is not the same, or the last.
fn outermost(terms: &mut Terms, pair: &impl Pair, range: Range<u64>, last: bool) -> Result<Option<u64>> {
    let mut ranges = vec![range];
    while let Some(range) = ranges.pop() {
        let len = range.end - range.start;
        let form = if len > 2 { pair.form(terms, &range)? } else { None };
        let points = form.map_or(len, |form| form.points().min(len));
        // Halving may find a shorter form: within one long period, `i % period` is a line.
        if points > 64 && points.saturating_mul(points) > len.saturating_mul(16) {
            let halves = [range.start + len / 2..range.end, range.start..range.start + len / 2];
            ranges.extend([halves[usize::from(last)].clone(), halves[usize::from(!last)].clone()]);
            continue;
        }
        for k in 0..points {
            let index = if last { range.end - 1 - k } else { range.start + k };
            if !pair.is_same_at(terms, index)? {
                return Ok(Some(index));
            }
        }
    }
    Ok(None)
}

fn trend(terms: &mut Terms, formula: usize, offset: i64, range: &Range<u64>) -> Result<Trend> {
    let (size, listed) = (terms.formulas[formula].size(), terms.formulas[formula].listed());
    terms.budget.spend(4 * size + listed.min(range.end - range.start) / 16)?;
    Ok(Trend::of(&terms.formulas[formula], &(offset + range.start as i64..offset + range.end as i64)))
}

fn value(terms: &mut Terms, formula: usize, index: i64) -> Result<Option<i64>> {
    terms.budget.spend(terms.formulas[formula].size().div_ceil(4))?;
    Ok(terms.formulas[formula].at(index))
}

impl Pair for Formulas {
    fn form(&self, terms: &mut Terms, range: &Range<u64>) -> Result<Option<Form>> {
        let [a, b] = self.0.map(|(formula, offset)| trend(terms, formula, offset, range));
        Ok(a?.form.zip(b?.form).and_then(|(a, b)| a.with(b)))
    }

    fn is_same_at(&self, terms: &mut Terms, index: u64) -> Result<bool> {
        let [a, b] = self.0.map(|(formula, offset)| value(terms, formula, offset + index as i64));
        Ok(a?.zip(b?).is_some_and(|(a, b)| a == b))
    }
}

impl Pinned {
    fn new(terms: &mut Terms, sides: [At; 2]) -> Result<Self> {
        let (mut seen, mut todo) = (FxHashSet::default(), sides.map(|at| (at, true)).to_vec());
        while let Some((at, is_linear)) = todo.pop() {
            terms.budget.spend(2)?;
            if terms.marks(at).any(Marks::GIVEN) && seen.insert((at, is_linear)) {
                let adds =
                    matches!(terms.node(at), Node::Reduced { op: ReduceOp::Sum, .. } | Node::Scaled { .. });
                todo.extend(terms.operands(at).map(|operand| (operand, is_linear && adds)));
            }
        }
        let mut with_given: Vec<_> = seen.iter().map(|&(at, _)| at).collect();
        with_given.sort_unstable();
        with_given.dedup();
        let nonlinear = seen.into_iter().filter_map(|(at, is_linear)| (!is_linear).then_some(at)).collect();
        Ok(Self { sides, with_given, nonlinear })
    }
}

impl Pair for Pinned {
    fn form(&self, terms: &mut Terms, range: &Range<u64>) -> Result<Option<Form>> {
        let mut all = Some(Form::CONSTANT);
        for &at in &self.with_given {
            let (&Node::Given(formula), dtype) = (terms.node(at), terms.dtype(at)) else { continue };
            let Trend { least, most, form } = trend(terms, formula, at.offset, range)?;
            // Wrapping keeps a polynomial one, for a sum that wraps alike. Rounding does not.
            let is_exact = !is_float(dtype) || most.max(-least) <= 1 << significant_bits(dtype);
            let form = form.filter(|form| form.degree == 0 || (is_exact && !self.nonlinear.contains(&at)));
            // Rounding keeps order, so bounds that round alike hold just one value.
            let is_flat = is_float(dtype) && whole(dtype, least as i64) == whole(dtype, most as i64);
            all = all.zip(if is_flat { Some(Form::CONSTANT) } else { form }).and_then(|(a, b)| a.with(b));
        }
        Ok(all)
    }

    fn is_same_at(&self, terms: &mut Terms, index: u64) -> Result<bool> {
        let mut pinned: FxHashMap<At, At> = FxHashMap::default();
        for &at in &self.with_given {
            let (dtype, known) = (terms.dtype(at), |at: At| pinned.get(&at).copied().unwrap_or(at));
            let result = match terms.node(at).clone() {
                Node::Given(formula) => {
                    match value(terms, formula, at.offset + index as i64)?.map(|given| whole(dtype, given)) {
                        None => return Ok(false),
                        Some(Ok(value)) => terms.constant(dtype, value)?,
                        Some(Err(negative)) => terms.add(dtype, Node::Infinite { negative })?,
                    }
                }
                Node::Reduced { op, shares } => {
                    let shares =
                        shares.iter().map(|&share| Share { at: known(share.at.plus(at.offset)), ..share });
                    terms.reduce(op, shares.collect())?
                }
                Node::Scaled { of, by } => terms.scale(known(at.of(of)), &by)?,
                Node::Divided { of, by } => terms.divide(known(at.of(of)), by)?,
                _ => at,
            };
            pinned.insert(at, result);
        }
        let [a, b] = self.sides.map(|at| pinned.get(&at).copied().unwrap_or(at));
        Ok(a == b || terms.opened(a)? == terms.opened(b)?)
    }
}
