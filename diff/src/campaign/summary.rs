//! What a campaign found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::trial::{Backend, Comparison, Disagreement, Ending, Mode, Skip, Trial};
use collcheck_backend_nccl::protocol::Transport;
use collcheck_generate::Coverage;
use collcheck_verify::Verdict;
use serde::Serialize;

use crate::supervisor::{Library, Unavailable};

pub struct Summary {
    /// `None` in a replay.
    pub backend: Option<Backend>,
    pub library: Option<Library>,
    pub recorded_on: BTreeSet<Library>,
    pub results: Vec<CaseResult>,
    pub not_started: u64,
    pub coverage: Option<Coverage>,
    /// Why the campaign could not go on.
    pub unavailable: Option<Unavailable>,
}

pub struct CaseResult {
    pub name: String,
    pub seed: Option<u64>,
    pub runs: Vec<RunResult>,
    pub skips: Vec<(Mode, Skip)>,
    pub saved: Option<Saved>,
}

/// Where a disagreement was saved.
#[derive(Serialize)]
pub struct Saved {
    /// The smallest schedule that shows it, with its number of calls and what it showed.
    pub file: String,
    pub calls: u64,
    pub disagreement: Disagreement,
    pub command: String,
    /// The schedule as it was, if it was shrunk.
    pub original: Option<String>,
    pub original_calls: u64,
}

/// How one run of a schedule is made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Way {
    pub mode: Mode,
    /// On the software device.
    pub transport: Option<Transport>,
}

#[derive(Serialize)]
pub struct RunResult {
    #[serde(flatten)]
    pub way: Way,
    pub verdict: Verdict,
    pub outcome: Ending,
    /// Each rank's last call after a hang, or the error.
    pub notes: Vec<String>,
    elements: Comparison,
    disagreement: Option<Disagreement>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Agreed,
    Disagreed,
    Skipped,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.mode.name())?;
        self.transport.map_or(Ok(()), |transport| write!(f, " over {}", transport.name()))
    }
}

impl RunResult {
    pub fn new(
        way: Way,
        trial: &Trial,
        outcome: Ending,
        notes: Vec<String>,
        judged: Result<Comparison, Disagreement>,
    ) -> Self {
        let elements = judged.as_ref().copied().unwrap_or_default();
        Self { way, verdict: trial.verdict, outcome, notes, elements, disagreement: judged.err() }
    }
}

impl CaseResult {
    pub fn new(name: &str, seed: Option<u64>) -> Self {
        Self { name: name.to_owned(), seed, runs: Vec::new(), skips: Vec::new(), saved: None }
    }

    /// The first, with its run's notes among its details.
    pub fn disagreement(&self) -> Option<(Way, Disagreement)> {
        self.runs.iter().find_map(|run| {
            let mut found = run.disagreement.clone()?;
            found.details.extend_from_slice(&run.notes);
            Some((run.way, found))
        })
    }

    pub fn was_compared(&self) -> bool {
        self.runs.iter().any(|run| run.verdict != Verdict::Invalid)
    }

    pub fn standing(&self) -> Standing {
        if self.runs.iter().any(|run| run.disagreement.is_some()) {
            Standing::Disagreed
        } else if self.was_compared() {
            Standing::Agreed
        } else {
            Standing::Skipped
        }
    }

    pub fn skip_reason(&self) -> Option<&str> {
        (!self.was_compared()).then(|| match (self.runs.is_empty(), self.skips.first()) {
            (false, _) => "invalid, so it was run and nothing was compared",
            (true, Some((_, Skip(reason)))) => reason,
            (true, None) => "none of the `--modes` applies to it",
        })
    }
}

impl Summary {
    pub fn new(backend: Option<Backend>) -> Self {
        let (library, recorded_on, results, not_started, coverage, unavailable) = Default::default();
        Self { backend, library, recorded_on, results, not_started, coverage, unavailable }
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.results.iter().filter(|result| result.standing() == standing).count()
    }

    pub fn counts(&self) -> String {
        let [agreed, disagreed, skipped] =
            [Standing::Agreed, Standing::Disagreed, Standing::Skipped].map(|standing| self.count(standing));
        format!("{agreed} agreed, {disagreed} disagreed, {skipped} skipped")
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunResult> {
        self.results.iter().flat_map(|result| &result.runs)
    }

    /// How many runs had each mode, verdict and outcome.
    pub fn outcomes(&self) -> BTreeMap<(Mode, String, Ending), u64> {
        tally(self.runs().map(|run| (run.way.mode, run.verdict.to_string(), run.outcome)))
    }

    /// How many runs took each transport.
    pub fn transports(&self) -> BTreeMap<Transport, u64> {
        tally(self.runs().filter_map(|run| run.way.transport))
    }

    pub fn elements(&self) -> Comparison {
        let mut all = Comparison::default();
        self.runs().for_each(|run| all += run.elements);
        all
    }

    /// How often each mode was skipped for each reason, in schedules that were compared.
    pub fn skipped_modes(&self) -> BTreeMap<(&'static str, &str), u64> {
        let compared = self.results.iter().filter(|result| result.was_compared());
        tally(compared.flat_map(|result| &result.skips).map(|(mode, skip)| (mode.name(), skip.0.as_str())))
    }

    pub fn skip_reasons(&self) -> BTreeMap<&str, u64> {
        tally(self.results.iter().filter_map(CaseResult::skip_reason))
    }
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, u64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}
