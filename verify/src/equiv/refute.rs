//! The search for inputs on which two elements differ. Different terms may still be equal, so only
//! such inputs make a difference.

use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Result;
use super::number::Number;
use super::prove::{Doubt, Prover};
use super::sample::{Apart, Band, Probes, Sample};
use super::slices::aligned;
use super::terms::{Application, At, Marks, Terms};

/// Of the ranges in which the arguments of two `compute`s may differ, this many are looked at.
const MOST_PROBED: usize = 4;

/// The element of a doubt that differs, and its two values.
#[derive(Clone, Copy)]
pub(super) struct Refutation {
    pub index: u64,
    pub values: [Number; 2],
}

pub(super) struct Refuter {
    probes: Probes,
    /// It shows nearly all differences, so its values are kept from one to the next.
    usual: Sample,
}

impl Refuter {
    pub fn new() -> Self {
        Self { probes: Probes::default(), usual: Sample::new(0, Band::Small) }
    }

    pub fn refute(
        &mut self,
        terms: &mut Terms,
        prover: &mut Prover,
        doubt: &Doubt,
    ) -> Result<Option<Refutation>> {
        let mut indices = vec![0];
        if [doubt.first, doubt.second].iter().any(|&at| terms.marks(at).any(Marks::GIVEN)) {
            indices.extend((1..doubt.len.min(8)).chain((doubt.len > 8).then_some(doubt.len - 1)));
            indices.extend((1..16).filter(|_| doubt.len > 16).map(|k| doubt.len / 16 * k + k % 3));
        }
        for index in indices.into_iter().filter(|&index| index < doubt.len) {
            let pair = [doubt.first, doubt.second].map(|at| at.plus(index as i64));
            if let Some(values) = self.element(terms, prover, pair)? {
                return Ok(Some(Refutation { index, values }));
            }
        }
        Ok(None)
    }

    /// Whether a doubt that was not refuted would be, if these were told apart.
    pub fn rests_on(&self, apart: Apart, terms: &mut Terms, doubt: &Doubt) -> bool {
        let pair = [doubt.first, doubt.second];
        let is_free = pair.iter().all(|&at| terms.marks(at).any(Marks::FREE));
        let shows =
            |seed| differs(&mut Sample::new(seed, Band::Odd).with_apart(apart), terms, &self.probes, pair);
        is_free && (0..4).map(shows).any(|found| matches!(found, Ok(Some(_))))
    }

    fn element(
        &mut self,
        terms: &mut Terms,
        prover: &mut Prover,
        pair: [At; 2],
    ) -> Result<Option<[Number; 2]>> {
        let found = differs(&mut self.usual, terms, &self.probes, pair)?;
        if pair.iter().all(|&at| !terms.marks(at).any(Marks::FREE)) {
            return Ok(found.filter(|[a, b]| !a.may_round_alike(terms.dtype(pair[0]), *b)));
        }
        if found.is_some() {
            return Ok(found);
        }
        let one_sided = self.contrast(terms, prover, pair)?;
        for round in 1..=6 {
            let bands = [Band::Small, Band::Any, Band::Odd, Band::Signed, Band::High, Band::Low];
            let plain = bands.into_iter().map(|band| Sample::new(round, band));
            let directed = one_sided.iter().filter(|own| !own.is_empty()).flat_map(|own| {
                let around = [(Band::Small, Band::High), (Band::High, Band::Low), (Band::Low, Band::High)];
                around
                    .into_iter()
                    .map(|(rest, band)| Sample::new(round, rest).with_outliers(own.clone(), band))
            });
            for mut sample in directed.chain(plain) {
                if let Some(values) = differs(&mut sample, terms, &self.probes, pair)? {
                    return Ok(Some(values));
                }
            }
        }
        Ok(None)
    }

    /// What each element depends on that the other does not, down through the arguments of the
    /// functions that both apply. Those functions look from now on at where the arguments differ.
    fn contrast(
        &mut self,
        terms: &mut Terms,
        prover: &mut Prover,
        pair: [At; 2],
    ) -> Result<[FxHashSet<At>; 2]> {
        let mut one_sided: [FxHashSet<At>; 2] = Default::default();
        let (mut todo, mut seen, mut is_changed) = (vec![pair], FxHashSet::from_iter([pair]), false);
        let outcome = (|| {
            while let Some(pair) = todo.pop() {
                let own = own_leaves(terms, pair)?;
                for (all, own) in one_sided.iter_mut().zip(&own) {
                    all.extend(own);
                }
                let on_one_rank = twins(terms, &own, |application| application.function);
                for twins in
                    on_one_rank.into_iter().chain(twins(terms, &own, |application| application.family))
                {
                    for doubt in argument_doubts(terms, prover, twins)? {
                        let family = terms.application(twins[0]).expect("a compute").family;
                        is_changed |= self.probes.entry(family).or_default().insert(doubt.start);
                        todo.extend(Some([doubt.first, doubt.second]).filter(|&pair| seen.insert(pair)));
                    }
                }
            }
            Ok(one_sided)
        })();
        if is_changed {
            self.usual = Sample::new(0, Band::Small);
        }
        outcome
    }
}

fn differs(
    sample: &mut Sample,
    terms: &mut Terms,
    probes: &Probes,
    pair: [At; 2],
) -> Result<Option<[Number; 2]>> {
    let [a, b] = pair.map(|at| sample.value(terms, probes, at));
    Ok(a?.zip(b?).filter(|(a, b)| a.fingerprint() != b.fingerprint()).map(<[Number; 2]>::from))
}

/// For each element, the leaves of its reductions that the other lacks, in order.
pub(super) fn own_leaves(terms: &mut Terms, pair: [At; 2]) -> Result<[Vec<At>; 2]> {
    let mut reached: [FxHashSet<At>; 2] = Default::default();
    for (top, reached) in pair.into_iter().zip(&mut reached) {
        let mut todo = vec![top];
        while let Some(at) = todo.pop() {
            terms.budget.spend(2)?;
            if reached.insert(at) {
                todo.extend(terms.operands(at));
            }
        }
    }
    Ok([0, 1].map(|side| {
        let own = reached[side].difference(&reached[1 - side]).copied();
        let mut leaves: Vec<_> = own.filter(|&at| terms.operands(at).next().is_none()).collect();
        leaves.sort_unstable();
        leaves
    }))
}

/// Pairs of the same element of one function's results, one from each side.
pub(super) fn twins(
    terms: &Terms,
    sides: &[Vec<At>; 2],
    function: fn(&Application) -> usize,
) -> Vec<[At; 2]> {
    let key = |at: At| Some((function(terms.application(at)?), at.offset));
    let mut waiting: FxHashMap<_, Vec<At>> = FxHashMap::default();
    for (key, at) in sides[1].iter().rev().filter_map(|&at| Some((key(at)?, at))) {
        waiting.entry(key).or_default().push(at);
    }
    sides[0].iter().filter_map(|&at| Some([at, waiting.get_mut(&key(at)?)?.pop()?])).collect()
}

/// The first few ranges in which the arguments of two applications of one function may differ.
pub(super) fn argument_doubts(terms: &mut Terms, prover: &mut Prover, twins: [At; 2]) -> Result<Vec<Doubt>> {
    let [a, b] = twins.map(|at| &terms.application(at).expect("a compute").arguments);
    let mut doubts = Vec::new();
    for (start, a, b) in aligned(a, b) {
        let within = prover.doubts(terms, a, b)?;
        let wanted = within.iter().take(MOST_PROBED - doubts.len());
        doubts.extend(wanted.map(|doubt| Doubt { start: start + doubt.start, ..*doubt }));
    }
    Ok(doubts)
}
