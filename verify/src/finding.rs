//! A fault, as an argument that the reader can check.

use std::hash::Hash;
use std::ops::Range;

use collcheck_sim::program::{Frame, Origin};
use collcheck_sim::{Favour, IndexMap, WorldRank};
use serde::Serialize;

use crate::odd::OddCalls;
use crate::phrase::{At, CallDescriber};
use crate::repair::Repair;

/// Findings of one sort beyond this many are counted, not explained.
const MOST_FINDINGS: usize = 8;

/// One fault of a schedule. Like faults on other ranks are folded into it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of fault it is.
    pub kind: FindingKind,
    /// The world ranks at the root of the fault, in order. Where most ranks agree, these are the
    /// others; ranks that only wait for them are left out.
    pub ranks: Vec<u32>,
    /// The fault in one sentence.
    pub message: String,
    /// The calls that show it. The first is the main one.
    pub places: Vec<Place>,
    /// For a deadlock, the shortest cycle: each call waits for the next, and the last for the first.
    pub cycle: Vec<Wait>,
    /// If it takes an unlucky order to hang: what happens, on one rank after another.
    pub story: Vec<String>,
    /// The favours whose absence it takes for this to hang.
    pub without: Vec<Favour>,
    /// For a hang without `buffering`, how many bytes must be buffered on one link to avoid it.
    pub buffered_bytes: Option<u64>,
    /// What else the reader should know, such as what the schedule relies on.
    pub notes: Vec<String>,
    /// What to do. It tells of the `repairs`, or else ends in "(not verified)".
    pub help: String,
    /// Ways to mend it, each of which has been applied and checked.
    pub repairs: Vec<Repair>,
    /// What to change in the recorded program, where that is not a call. It goes into `help`.
    #[serde(skip)]
    pub(crate) advice: Option<String>,
    #[serde(skip)]
    pub(crate) odd_calls: Option<OddCalls>,
    /// Whether the calls that disagree were never meant to meet, so that other arguments are no repair.
    #[serde(skip)]
    pub(crate) keeps_arguments: bool,
}

/// The sorts of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Calls wait for one another in a cycle.
    Deadlock,
    /// A call waits for a counterpart that is never made.
    MissingCall,
    /// Matched calls disagree.
    Mismatch,
    /// A rank breaks a rule of NCCL's API.
    Misuse,
    /// Two calls touch the same memory in no fixed order.
    Race,
}

/// A call in the schedule's text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    /// A world rank that makes the call.
    pub rank: u32,
    /// The enclosing loops' variables and procedures on that rank, outermost first.
    pub context: Vec<String>,
    /// The call's part in the fault.
    pub label: String,
    /// Where the call came from, if it has an `at`.
    pub origin: Option<Origin>,
    /// The same as one string, for scripts.
    pub(crate) at: Option<String>,
    /// The frames that led to the call, outermost first. Empty if it has no `stack`.
    pub stack: Vec<Frame>,
    /// The training step, counted from 1, if it is known.
    pub step: Option<u32>,
    /// The module that was running, or the parameter whose gradient was ready, if it is known.
    pub module: Option<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub bytes: Range<usize>,
    #[serde(skip)]
    pub(crate) description: Option<String>,
    #[serde(skip)]
    pub(crate) position: At,
}

/// One call of a cycle.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// The world rank that makes the call.
    pub rank: u32,
    /// Counted from 1.
    pub line: usize,
    /// The call in words.
    pub call: String,
    /// Why it waits for the next one.
    pub reason: String,
    #[serde(skip)]
    pub(crate) position: At,
}

impl Place {
    /// The members of the call's communicator, if that has a description.
    #[doc(hidden)]
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }
}

impl FindingKind {
    /// The spelling in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::MissingCall => "missing-call",
            Self::Mismatch => "mismatch",
            Self::Misuse => "misuse",
            Self::Race => "race",
        }
    }
}

impl Finding {
    pub(crate) fn new(
        kind: FindingKind,
        ranks: &[WorldRank],
        message: String,
        places: Vec<Place>,
        help: String,
    ) -> Self {
        let (cycle, story, without, notes) = Default::default();
        let mut finding = Self {
            kind,
            ranks: Vec::new(),
            message,
            places,
            cycle,
            story,
            without,
            buffered_bytes: None,
            notes,
            help,
            repairs: Vec::new(),
            advice: None,
            odd_calls: None,
            keeps_arguments: false,
        };
        finding.blame(ranks);
        finding
    }

    pub(crate) fn note(mut self, note: impl Into<Option<String>>) -> Self {
        self.notes.extend(note.into());
        self
    }

    /// Adds the description of each communicator that its places name.
    fn described(mut self) -> Self {
        for description in self.places.iter().filter_map(|place| place.description.as_ref()) {
            if !self.notes.contains(description)
                && self.places.iter().all(|place| place.label != *description)
            {
                self.notes.push(description.clone());
            }
        }
        self
    }

    /// A replayed call stands in the text where it was captured, so its `replay` is shown too.
    pub(crate) fn show_replays(&mut self, describer: CallDescriber<'_>) {
        let replays =
            Vec::from_iter(self.places.iter().take(2).filter_map(|place| describer.replay(place.position)));
        for replay in replays {
            if self.places.iter().all(|place| place.bytes != describer.span(replay).range()) {
                self.places.push(describer.place(replay, format!("rank {} replays it here", replay.rank)));
            }
        }
    }

    fn blame(&mut self, ranks: &[WorldRank]) {
        self.ranks.extend(ranks.iter().map(|rank| rank.0));
        self.ranks.sort_unstable();
        self.ranks.dedup();
    }

    /// Folds in the ranks of like faults elsewhere.
    pub(crate) fn also_on(mut self, ranks: &[WorldRank]) -> Self {
        let others: Vec<_> =
            ranks.iter().copied().filter(|rank| self.ranks.binary_search(&rank.0).is_err()).collect();
        self.blame(&others);
        self.note(
            (!others.is_empty()).then(|| format!("the same happens on {}", crate::phrase::ranks(&others))),
        )
    }
}

/// The findings so far, and how many were left out.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub shown: Vec<Finding>,
    pub omitted: usize,
    /// Whether all are left out, where only the verdict is wanted.
    pub is_silent: bool,
}

impl Findings {
    pub fn count(&self) -> usize {
        self.shown.len() + self.omitted
    }
}

/// Faults grouped by likeness: the first of each group, with the ranks of all.
pub(crate) struct Folded<K, T>(IndexMap<K, (T, Vec<WorldRank>)>);

impl<K: Hash + Eq, T> Folded<K, T> {
    pub fn new() -> Self {
        Self(IndexMap::default())
    }

    pub fn add(&mut self, key: K, fault: T, ranks: &[WorldRank]) {
        self.0.entry(key).or_insert((fault, Vec::new())).1.extend(ranks);
    }

    /// Explaining can cost a walk over a rank's calls, so only the first groups get it.
    pub fn explain(self, into: &mut Findings, mut explain: impl FnMut(T, &[WorldRank]) -> Finding) {
        let most = if into.is_silent { 0 } else { MOST_FINDINGS };
        into.omitted += self.0.len().saturating_sub(most);
        let first = into.shown.len();
        for (fault, mut ranks) in self.0.into_values().take(most) {
            ranks.sort_unstable();
            ranks.dedup();
            into.shown.push(explain(fault, &ranks).described());
        }
        into.shown[first..].sort_by_key(|finding| finding.places[0].bytes.start);
    }
}
