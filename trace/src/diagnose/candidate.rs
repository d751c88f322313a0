//! A possible cause, with the reasons to doubt it. Only `decide` makes a culprit of its accused.

use super::report::{Kind, Place, Severity, Wait};
use crate::words::sorted;

#[derive(Clone)]
pub(super) struct Candidate {
    pub kind: Kind,
    pub basis: Basis,
    /// How grave it is if no doubt holds.
    pub severity: Severity,
    /// The ranks at fault if no doubt holds. Sorted.
    pub accused: Vec<u32>,
    /// Other ranks that may be at fault, unless the accused are proved to be. Sorted.
    pub suspects: Vec<u32>,
    pub doubts: Vec<(Doubt, String)>,
    // The rest is as in a `Finding`.
    pub victims: Vec<u32>,
    pub message: String,
    pub groups: Vec<String>,
    pub places: Vec<Place>,
    pub chain: Vec<Wait>,
    pub is_cycle: bool,
    pub notes: Vec<String>,
    pub help: String,
}

/// What a candidate rests on, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    /// How a process ended.
    Failure,
    /// Each rank's calls, from dumps or NCCL's log.
    Calls,
    Fingerprints,
    Timeouts,
    Ras,
    Warnings,
    Stacks,
}

/// Why the accused may be innocent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doubt {
    /// The fault is certain, but not which side has it.
    Tie,
    /// Another rank's fault would have left the same input.
    LookAlike,
    /// The accused may be waiting in something that is not recorded.
    HiddenWait,
    /// The accused may be one more victim of another candidate.
    HeldUp,
    /// The same, but only if there is another candidate or a second accused.
    HeldUpIfOthers,
    /// It is a guess that the process has this rank.
    Identity,
    /// The accused may have made calls whose lines are still in its buffer.
    Unflushed,
    /// Its log may have been cut at the end of a line, and then another rank is the root.
    Cut,
    /// Calls may have been lost or miscounted, so that there is no fault at all.
    Miscounted,
    /// The job may have been running, or may have got through.
    NotStuck,
}

impl Doubt {
    /// Whether `decide` can find that it does not hold.
    pub fn may_be_answered(self) -> bool {
        matches!(self, Self::HeldUpIfOthers | Self::Unflushed | Self::Cut)
    }
}

impl Candidate {
    pub fn new(kind: Kind, accused: &[u32], message: String, help: impl Into<String>) -> Self {
        let severity = match kind {
            Kind::Unexplained => Severity::Unsure,
            Kind::OrderInversion | Kind::CallSites => Severity::Warning,
            _ => Severity::Error,
        };
        Self {
            kind,
            basis: Basis::Calls,
            severity,
            accused: sorted(accused.iter().copied()),
            suspects: Vec::new(),
            doubts: Vec::new(),
            victims: Vec::new(),
            message,
            groups: Vec::new(),
            places: Vec::new(),
            chain: Vec::new(),
            is_cycle: false,
            notes: Vec::new(),
            help: help.into(),
        }
    }

    pub fn note(mut self, note: impl Into<Option<String>>) -> Self {
        self.notes.extend(note.into());
        self
    }

    pub fn suspecting(mut self, ranks: &[u32]) -> Self {
        self.suspects = sorted(self.suspects.iter().chain(ranks).copied());
        self
    }

    pub fn doubt(mut self, doubt: Doubt, why: impl Into<String>) -> Self {
        self.doubts.push((doubt, why.into()));
        self
    }

    pub fn doubt_if(self, holds: bool, doubt: Doubt, why: impl Into<String>) -> Self {
        if holds { self.doubt(doubt, why) } else { self }
    }

    pub fn has(&self, doubt: Doubt) -> bool {
        self.doubts.iter().any(|(own, _)| *own == doubt)
    }

    /// The accused and the suspects.
    pub fn involved(&self) -> impl Iterator<Item = u32> + Clone {
        self.accused.iter().chain(&self.suspects).copied()
    }
}
