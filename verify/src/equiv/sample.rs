//! The value of one element under one choice of all inputs and all unknown functions.
//!
//! A function's result is a hash of its arguments' values at a few positions. That is a function
//! like any other, so two results differ only if the arguments really do. All `compute`s without a
//! tag are taken for the same function, and private memory for zeros, so neither makes a difference.
//! Nor does the rank on which a function is applied.

use std::collections::BTreeSet;

use collcheck_sim::DType;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::budget::Result;
use super::number::{Number, limits};
use super::terms::{Application, At, Node, Terms};

/// Where a sample's values lie among those of their dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Band {
    Small,
    /// Products of these never wrap to 0.
    Odd,
    Signed,
    Any,
    High,
    Low,
}

/// For each family of functions, the positions in its arguments that it looks at, beside the two ends.
pub(super) type Probes = FxHashMap<usize, BTreeSet<u64>>;

pub(super) struct Sample {
    seed: u64,
    band: Band,
    /// These lie in another band, so that they show through a `min` or a `max`.
    outliers: (FxHashSet<At>, Band),
    /// With outliers, the band of each result that has been drawn, so that equal arguments keep it.
    bands: FxHashMap<u64, Band>,
    apart: Option<Apart>,
    /// `None` where the value could not be told.
    values: FxHashMap<At, Option<Number>>,
}

/// What a proof allows to differ, and a sample usually takes to be the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Apart {
    /// One tag's function on different ranks.
    Ranks,
    /// The results of a `compute` that reads nothing, from one time to the next.
    Repeats,
}

impl Sample {
    /// Values are dropped past this many, between elements.
    const MOST_KEPT: usize = 1 << 21;

    pub fn new(seed: u64, band: Band) -> Self {
        let (outliers, bands, values) = Default::default();
        Self { seed, band, outliers: (outliers, band), bands, apart: None, values }
    }

    pub fn with_outliers(self, outliers: FxHashSet<At>, band: Band) -> Self {
        Self { outliers: (outliers, band), ..self }
    }

    pub fn with_apart(self, apart: Apart) -> Self {
        Self { apart: Some(apart), ..self }
    }

    /// `probes` must be the same in all calls.
    pub fn value(&mut self, terms: &mut Terms, probes: &Probes, element: At) -> Result<Option<Number>> {
        if self.values.len() > Self::MOST_KEPT {
            self.values.clear();
        }
        let mut todo = vec![element];
        while let Some(&at) = todo.last() {
            if self.values.contains_key(&at) {
                todo.pop();
                continue;
            }
            let (needed, waiting) = (needs(terms, probes, at), todo.len());
            terms.budget.spend(8 + 2 * needed.len() as u64)?;
            todo.extend(needed.iter().filter(|need| !self.values.contains_key(need)));
            if todo.len() == waiting {
                let operands: Option<Vec<_>> = needed.iter().map(|need| self.values[need]).collect();
                let value = operands.and_then(|operands| self.evaluate(terms, at, &operands));
                self.values.insert(at, value);
            }
        }
        Ok(self.values[&element])
    }

    fn evaluate(&mut self, terms: &Terms, at: At, operands: &[Number]) -> Option<Number> {
        let dtype = terms.dtype(at);
        match terms.node(at) {
            &Node::Input { name, rank } => {
                Some(self.draw(terms, at, [0, name as u64, rank.0.into()].into_iter()))
            }
            &Node::Computed(application) => {
                let Application { function, family, .. } = terms.applications[application];
                let own =
                    if terms.functions[function].reads.is_empty() { Apart::Repeats } else { Apart::Ranks };
                let function =
                    [1, if self.apart == Some(own) { function } else { family } as u64].into_iter();
                Some(self.draw(terms, at, function.chain(operands.iter().map(|value| value.fingerprint()))))
            }
            &Node::Given(formula) => Some(Number::given(dtype, terms.formulas[formula].at(at.offset)?)),
            &Node::Const { numerator, denominator } => Number::fraction(dtype, numerator, denominator),
            &Node::Infinite { negative } => Some(Number::Infinite { negative }),
            Node::Private => Some(Number::given(dtype, 0)),
            Node::Reduced { op, shares } => {
                let repeated =
                    operands.iter().zip(shares).map(|(value, share)| value.repeated(dtype, *op, share.times));
                repeated.reduce(|a, b| a?.combine(dtype, *op, b?))?
            }
            Node::Scaled { by, .. } => operands[0].scaled(by),
            Node::Divided { by, .. } => match operands[0] {
                Number::Int(sum) => Some(Number::Int(sum / by)),
                _ => None,
            },
            Node::Joined(_) => unreachable!("an element lies in one piece"),
        }
    }

    fn draw(&mut self, terms: &Terms, at: At, key: impl Iterator<Item = u64>) -> Number {
        let bytes: Vec<u8> = key.chain([at.offset as u64]).flat_map(u64::to_le_bytes).collect();
        let (hash, (outliers, outlying)) = (xxh3_64_with_seed(&bytes, self.seed), &self.outliers);
        let band = match outliers.is_empty() {
            true => self.band,
            false => {
                *self.bands.entry(hash).or_insert(if outliers.contains(&at) { *outlying } else { self.band })
            }
        };
        Number::given(terms.dtype(at), band.value(terms.dtype(at), hash))
    }
}

impl Band {
    fn value(self, dtype: DType, hash: u64) -> i64 {
        let (least, most) = limits(dtype);
        let below = |bound: i128| i128::from(hash) % bound;
        let small = (most / 4).min(1 << 16);
        (match self {
            Self::Small => 1 + below(small),
            Self::Odd => below(small) | 1,
            Self::Signed => below(2 * small) - small,
            Self::Any => least + below(most - least + 1),
            Self::High => most - below(most / 2),
            Self::Low => least + below(if least < 0 { most / 2 } else { 2 }),
        }) as i64
    }
}

/// The elements from whose values that of `at` follows.
fn needs(terms: &Terms, probes: &Probes, at: At) -> Vec<At> {
    let Some(application) = terms.application(at) else { return terms.operands(at).collect() };
    let len: u64 = application.arguments.iter().map(|slice| slice.len).sum();
    let ends = len.checked_sub(1).into_iter().flat_map(|last| [0, last]);
    let positions = ends.chain(probes.get(&application.family).into_iter().flatten().copied());
    positions.map(|position| terms.element(&application.arguments, position)).collect()
}
