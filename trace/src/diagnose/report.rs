//! A diagnosis as data. `docs/reference/diagnose.md` lists these fields, which later versions keep.

use serde::Serialize;

use crate::words::count;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diagnosis {
    /// `None` if the input cannot tell.
    pub healthy: Option<bool>,
    /// The world ranks at the roots.
    pub culprits: Vec<u32>,
    /// Ranks that may be at a root, where the input cannot show it.
    pub suspects: Vec<u32>,
    /// Why the verdict is what it is.
    pub summary: String,
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub omitted_findings: usize,
    /// Every call that some rank is held in.
    pub waits: Vec<Wait>,
    pub standings: Vec<Standing>,
    pub groups: Vec<Membership>,
    /// "dumps" or "logs".
    pub source: &'static str,
    /// Each kind of evidence that the input has, such as "dumps", "timeouts" or "stacks".
    pub evidence: Vec<&'static str>,
    pub ranks: usize,
    pub calls: u64,
    /// The ranks without a usable file.
    pub missing: Vec<u32>,
    /// What was wrong with the input.
    pub warnings: Vec<Warning>,
    pub assumptions: Vec<String>,
    /// What this kind of input never shows.
    pub not_recorded: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// Its culprits.
    pub ranks: Vec<u32>,
    pub suspects: Vec<u32>,
    /// The ranks that wait for it, directly or not.
    pub victims: Vec<u32>,
    pub message: String,
    /// The groups at the root, as their users call them.
    pub groups: Vec<String>,
    /// The first is the main one.
    pub places: Vec<Place>,
    /// From the furthest victim to the root. Each step waits for a rank of the next.
    pub chain: Vec<Wait>,
    /// The last step of `chain` waits for the first.
    pub is_cycle: bool,
    pub notes: Vec<String>,
    pub help: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    FailedRank,
    DuplicateGpu,
    Mismatch,
    OrderCycle,
    SkippedCall,
    ExtraCall,
    GpuStopped,
    DeadRank,
    StalledRank,
    LostPeer,
    Unexplained,
    OrderInversion,
    CallSites,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The job is faulty.
    Error,
    /// It may be.
    Unsure,
    /// A hazard that did no visible harm.
    Warning,
}

/// A line of the user's program.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Location {
    pub file: String,
    pub line: u64,
    pub function: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    #[serde(flatten)]
    pub location: Location,
    /// Its part in the fault.
    pub label: String,
}

/// One call of one rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Call {
    pub op: String,
    /// The group's description if it has one, and else its name.
    pub group: String,
    /// A position in [`Diagnosis::groups`].
    pub group_index: u32,
    /// A collective's number in its group.
    pub seq: Option<u64>,
    /// The world rank at the other end of a message.
    pub peer: Option<u32>,
    pub arguments: String,
    pub finished: bool,
    pub at: Option<Location>,
    /// The line of an installed package that made the call for `at`.
    pub via: Option<Location>,
    /// All of it in words.
    pub text: String,
}

/// Ranks in one call, and those that it lacks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub ranks: Vec<u32>,
    /// As the first of `ranks` made it.
    pub call: Call,
    pub waits_for: Vec<u32>,
    pub reason: Reason,
    /// All of it in words.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// They have not issued the call.
    NotIssued,
    /// Their GPUs have stopped.
    Stopped,
    /// They have issued it behind another that has not finished.
    Queued,
    /// Their rings have no counterpart, which may also be because it has finished.
    Unmatched,
    /// Nothing shows whether they have issued it.
    Unknown,
    /// The group's calls disagree.
    Mismatch,
    /// It lacks nobody.
    Arrived,
}

/// Ranks that stand alike.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    pub ranks: Vec<u32>,
    /// "waiting", "idle", "stopped", "missing" or "unknown".
    pub state: &'static str,
    /// The first rank's last few calls, up to the one that it waits in.
    pub last_calls: Vec<Call>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Membership {
    pub name: String,
    pub desc: String,
    pub ranks: Vec<u32>,
    pub inferred: bool,
}

impl Diagnosis {
    /// `healthy` in words.
    pub fn verdict(&self) -> &'static str {
        match self.healthy {
            Some(true) => "healthy",
            Some(false) => "faulty",
            None => "cannot tell",
        }
    }

    /// `summary` with the job's size.
    pub fn claim(&self) -> String {
        let (summary, ranks) = (&self.summary, count(self.ranks as u64, "rank"));
        match (self.ranks, self.calls) {
            (0, _) => summary.clone(),
            (_, 0) => format!("{summary} ({ranks})"),
            (_, calls) => format!("{summary} ({ranks}, {})", count(calls, "call")),
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::FailedRank => "failed-rank",
            Self::DuplicateGpu => "duplicate-gpu",
            Self::LostPeer => "lost-peer",
            Self::Mismatch => "mismatch",
            Self::OrderCycle => "order-cycle",
            Self::SkippedCall => "skipped-call",
            Self::ExtraCall => "extra-call",
            Self::GpuStopped => "gpu-stopped",
            Self::DeadRank => "dead-rank",
            Self::StalledRank => "stalled-rank",
            Self::Unexplained => "unexplained",
            Self::OrderInversion => "order-inversion",
            Self::CallSites => "call-sites",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
