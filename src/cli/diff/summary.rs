//! What a campaign found, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use collcheck_sim::backend::Transport;
use collcheck_sim::program::printable;
use collcheck_verify::diff::{Backend, Comparison, Disagreement, Ending, Hardware, Mode, Skip, Trial};
use collcheck_verify::generate::Coverage;
use collcheck_verify::{Verdict, count};
use serde::Serialize;
use serde_json::json;

use super::save::Saved;
use crate::cli::Status;
use crate::supervisor::{Library, Unavailable};

pub(super) struct Summary {
    /// `None` in a replay.
    backend: Option<Backend>,
    pub library: Option<Library>,
    pub recorded_on: BTreeSet<Library>,
    pub results: Vec<CaseResult>,
    pub not_started: u64,
    pub coverage: Option<Coverage>,
    /// Why the campaign could not go on.
    pub unavailable: Option<Unavailable>,
}

pub(super) struct CaseResult {
    name: String,
    seed: Option<u64>,
    pub runs: Vec<RunResult>,
    pub skips: Vec<(Mode, Skip)>,
    pub saved: Option<Saved>,
}

/// How one run of a schedule is made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Way {
    pub mode: Mode,
    /// On the software device.
    pub transport: Option<Transport>,
}

#[derive(Serialize)]
pub(super) struct RunResult {
    #[serde(flatten)]
    way: Way,
    verdict: Verdict,
    outcome: Ending,
    /// Each rank's last call after a hang, or the error.
    notes: Vec<String>,
    elements: Comparison,
    disagreement: Option<Disagreement>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Standing {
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

    fn standing(&self) -> Standing {
        match () {
            () if self.runs.iter().any(|run| run.disagreement.is_some()) => Standing::Disagreed,
            () if self.was_compared() => Standing::Agreed,
            () => Standing::Skipped,
        }
    }

    fn skip_reason(&self) -> Option<&str> {
        (!self.was_compared()).then(|| match (self.runs.is_empty(), self.skips.first()) {
            (false, _) => "invalid, so it was run and nothing was compared",
            (true, Some((_, Skip(reason)))) => reason,
            (true, None) => "none of the `--modes` applies to it",
        })
    }

    fn text(&self, text: &mut String) {
        let Some((way, found)) = self.disagreement() else {
            let runs = self.runs.iter().map(|run| format!("{} {}", run.way, run.outcome.name()));
            let mut parts: Vec<_> = runs.collect();
            parts.extend(self.skip_reason().map(|reason| format!("skipped: {reason}")));
            let verdict = self.runs.first().map_or(String::new(), |run| format!("`{}`; ", run.verdict));
            _ = writeln!(text, "{}: {verdict}{}", printable(&self.name), parts.join(", "));
            let notes = self.runs.iter().map(|run| &run.notes).find(|notes| !notes.is_empty());
            return notes.into_iter().flatten().for_each(|note| _ = writeln!(text, "  {note}"));
        };
        _ = writeln!(text, "disagreement: {}, {way}: {}", printable(&self.name), found.message);
        let shown = self.saved.as_ref().map_or(&found, |saved| &saved.disagreement);
        match &self.saved {
            Some(Saved { original: Some(_), original_calls, calls, file, .. }) => {
                _ = writeln!(
                    text,
                    "  shrunk from {} to {calls}, in {}:",
                    count(*original_calls, "call"),
                    printable(file)
                );
            }
            Some(Saved { file, .. }) => _ = writeln!(text, "  saved as it is, in {}:", printable(file)),
            None => {}
        }
        shown.details.iter().for_each(|detail| _ = writeln!(text, "  {detail}"));
        self.saved.iter().for_each(|saved| _ = writeln!(text, "  reproduce with: {}", saved.command));
    }

    fn json(&self) -> serde_json::Value {
        let skips = self.skips.iter().map(|(mode, Skip(reason))| json!({ "mode": mode, "reason": reason }));
        json!({
            "name": self.name,
            // A string, since many readers of JSON round 64-bit numbers.
            "seed": self.seed.map(|seed| seed.to_string()),
            "status": self.standing(),
            "skip_reason": self.skip_reason(),
            "runs": self.runs,
            "skipped_modes": skips.collect::<Vec<_>>(),
            "saved": self.saved,
        })
    }
}

impl Summary {
    pub fn new(backend: Option<Backend>) -> Self {
        let (library, recorded_on, results, not_started, coverage, unavailable) = Default::default();
        Self { backend, library, recorded_on, results, not_started, coverage, unavailable }
    }

    fn count(&self, standing: Standing) -> usize {
        self.results.iter().filter(|result| result.standing() == standing).count()
    }

    pub fn counts(&self) -> String {
        let [agreed, disagreed, skipped] =
            [Standing::Agreed, Standing::Disagreed, Standing::Skipped].map(|standing| self.count(standing));
        format!("{agreed} agreed, {disagreed} disagreed, {skipped} skipped")
    }

    pub fn status(&self) -> Status {
        match () {
            () if self.count(Standing::Disagreed) > 0 => Status::Found,
            () if self.unavailable.is_some() || self.count(Standing::Agreed) == 0 => Status::NoAnswer,
            () => Status::AllWell,
        }
    }

    fn runs(&self) -> impl Iterator<Item = &RunResult> {
        self.results.iter().flat_map(|result| &result.runs)
    }

    /// How many runs had each mode, verdict and outcome.
    fn outcomes(&self) -> BTreeMap<(Mode, String, Ending), u64> {
        tally(self.runs().map(|run| (run.way.mode, run.verdict.to_string(), run.outcome)))
    }

    /// How many runs took each transport.
    fn transports(&self) -> BTreeMap<Transport, u64> {
        tally(self.runs().filter_map(|run| run.way.transport))
    }

    fn elements(&self) -> Comparison {
        let mut all = Comparison::default();
        self.runs().for_each(|run| all += run.elements);
        all
    }

    fn skip_reasons(&self) -> BTreeMap<&str, u64> {
        tally(self.results.iter().filter_map(CaseResult::skip_reason))
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let is_named = |result: &CaseResult| self.backend.is_some() && result.seed.is_none();
        let listed =
            self.results.iter().filter(|result| is_named(result) || result.standing() == Standing::Disagreed);
        listed.for_each(|result| result.text(&mut text));
        if !text.is_empty() {
            text.push('\n');
        }

        let outcomes = self.outcomes();
        let rows = outcomes.iter().map(|((mode, verdict, outcome), runs)| {
            format!("{runs:6}  {:10}  {verdict:8}  {}", mode.name(), outcome.name())
        });
        section(&mut text, "Runs, by mode, verdict and what really happened:", rows);
        let reasons =
            self.skip_reasons().into_iter().map(|(reason, schedules)| format!("{schedules:6}  {reason}"));
        section(&mut text, "Schedules skipped:", reasons);
        let compared = self.results.iter().filter(|result| result.was_compared());
        let skips =
            tally(compared.flat_map(|result| &result.skips).map(|(mode, skip)| (mode.name(), &skip.0)));
        let rows = skips.into_iter().map(|((mode, reason), runs)| format!("{runs:6}  {mode}: {reason}"));
        section(&mut text, "Single modes skipped:", rows);
        if let Some(coverage) = &self.coverage {
            _ = write!(text, "Random schedules compared that have each thing:\n{coverage}");
        }
        let Comparison { exact, bounded, unchecked } = self.elements();
        if exact + bounded + unchecked > 0 {
            _ = writeln!(
                text,
                "Elements: {exact} bit for bit, {bounded} within a bound, {unchecked} not compared"
            );
        }
        let transports: Vec<_> =
            self.transports().iter().map(|(way, runs)| format!("{runs} {}", way.name())).collect();
        if !transports.is_empty() {
            _ = writeln!(text, "Runs by transport: {}", transports.join(", "));
        }
        self.library.iter().for_each(|library| _ = writeln!(text, "Ran on {library}"));
        self.recorded_on.iter().for_each(|library| _ = writeln!(text, "Recorded on {library}"));
        if self
            .library
            .iter()
            .chain(&self.recorded_on)
            .any(|library| library.hardware == Hardware::SoftwareDevice)
        {
            text += "The software device is evidence about NCCL's code, and none about a real driver's scheduling.\n";
        }

        _ = write!(text, "{}: {}", count(self.results.len() as u64, "schedule"), self.counts());
        if self.not_started > 0 {
            let cause = if self.unavailable.is_some() { "" } else { " within the time limit" };
            _ = write!(text, "; {} more not started{cause}", self.not_started);
        }
        if !self.results.iter().any(CaseResult::was_compared) {
            text += "; nothing was compared, so this is no pass";
        }
        // Names and notes come from files and from workers.
        text.lines().map(|line| printable(line) + "\n").collect()
    }

    pub fn json(&self) -> serde_json::Value {
        let outcomes = self.outcomes().into_iter().map(|((mode, verdict, outcome), runs)| {
            json!({ "mode": mode, "verdict": verdict, "outcome": outcome, "runs": runs })
        });
        json!({
            "format": crate::render::json::FORMAT,
            "backend": self.backend,
            "library": self.library,
            "recorded_on": self.recorded_on,
            "unavailable": self.unavailable,
            "schedules": self.results.len(),
            "agreed": self.count(Standing::Agreed),
            "disagreed": self.count(Standing::Disagreed),
            "skipped": self.count(Standing::Skipped),
            "not_started": self.not_started,
            "skip_reasons": self.skip_reasons(),
            "outcomes": outcomes.collect::<Vec<_>>(),
            "transports": self.transports(),
            "elements": self.elements(),
            "coverage": self.coverage,
            "results": self.results.iter().map(CaseResult::json).collect::<Vec<_>>(),
        })
    }
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, u64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

fn section(text: &mut String, title: &str, rows: impl Iterator<Item = String>) {
    for (k, row) in rows.enumerate() {
        if k == 0 {
            _ = writeln!(text, "{title}");
        }
        _ = writeln!(text, "{row}");
    }
}
