//! Several checks as one report: several files, or a sweep over values.

use std::path::PathBuf;

use collcheck_sim::text::count;
use collcheck_sim::text::printable;
use collcheck_sim::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};

use super::json::{self, FORMAT};
use super::{Style, text};
use crate::{Error, Report, Verdict, files};

/// Of one file's failures that differ, this many are explained.
const MOST_EXPLAINED: usize = 3;
/// Of one outcome's values.
const MOST_LINES: usize = 12;

/// One file, at one value for each swept name.
pub(crate) struct Case {
    /// Its place among the arguments.
    pub file: usize,
    pub path: PathBuf,
    pub point: Vec<(String, i64)>,
    pub outcome: Result<Report, Error>,
}

impl Case {
    pub fn verdict(&self) -> Option<Verdict> {
        self.outcome.as_ref().ok().map(Report::verdict)
    }

    pub fn is_safe(&self) -> bool {
        self.verdict() == Some(Verdict::Safe)
    }

    fn file_name(&self) -> String {
        files::name(&self.path)
    }

    /// Such as "job.sched with ranks = 4, micro = 2".
    pub fn title(&self) -> String {
        let with = if self.point.is_empty() { "" } else { " with " };
        printable(&format!("{}{with}{}", self.file_name(), assignments(&self.point)))
    }

    /// The verdict, with the favours that it depends on.
    fn label(&self) -> String {
        let report = match &self.outcome {
            Ok(report) => report,
            Err(error) if error.is_shortage() => return "not enough memory".to_owned(),
            Err(_) => return "bad input".to_owned(),
        };
        let sets = report.hangs_without().into_iter().filter(|set| !set.is_empty());
        match sets.map(|set| text::favours(&set)).collect::<Vec<_>>().join(" or ") {
            sets if sets.is_empty() => report.verdict().to_string(),
            sets => format!("{} without {sets}", report.verdict()),
        }
    }

    fn located(&self, fields: impl serde::Serialize) -> Value {
        let mut object = serde_json::to_value(fields).expect("plain data");
        let set: Map<_, _> = self.point.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        (object["file"], object["set"]) = (self.file_name().into(), set.into());
        object
    }
}

fn assignments(point: &[(String, i64)]) -> String {
    point.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

fn by_file(cases: &[Case]) -> impl Iterator<Item = &[Case]> {
    cases.chunk_by(|a, b| a.file == b.file)
}

/// For each file, the first case of each sort that has something to tell.
pub(crate) fn explained(cases: &[Case]) -> Vec<&Case> {
    let sort = |case: &Case| match &case.outcome {
        Ok(report) => {
            let faults = report
                .judgement
                .findings
                .iter()
                .map(|it| (it.kind, it.places.first().map(|place| place.line)));
            (case.label(), faults.collect::<Vec<_>>(), None)
        }
        Err(error) => (case.label(), Vec::new(), error.line()),
    };
    let mut all = Vec::new();
    for cases in by_file(cases) {
        let mut seen = IndexSet::default();
        let failures = cases.iter().filter(|case| !case.is_safe() && seen.insert(sort(case)));
        let (errors, faults): (Vec<_>, Vec<_>) = failures.partition(|case| case.outcome.is_err());
        if errors.is_empty() && faults.is_empty() {
            all.push(&cases[0]);
        }
        all.extend([errors, faults].into_iter().flat_map(|cases| cases.into_iter().take(MOST_EXPLAINED)));
    }
    all
}

/// Bad input is only listed: its explanation goes to standard error.
pub(crate) fn text(cases: &[Case], style: Style) -> String {
    let mut out = String::new();
    for case in explained(cases) {
        if let Some(report) =
            case.outcome.as_ref().ok().filter(|it| !case.is_safe() || !it.warnings.is_empty())
        {
            out += &format!("== {}\n{}\n", case.title(), text::report(report, style));
        }
    }
    let mut assumptions = IndexSet::default();
    for cases in by_file(cases) {
        let name = printable(&cases[0].file_name());
        match cases {
            [case] if case.point.is_empty() => out += &format!("{name}: {}\n", case.label()),
            _ => out += &format!("{name}:\n{}", sweep(cases)),
        }
        assumptions
            .extend(cases.iter().flat_map(|case| &case.outcome).flat_map(|it| &it.judgement.assumptions));
    }
    out.extend(assumptions.iter().map(|assumption| format!("assumed where `safe` needs it: {assumption}\n")));
    let noun = if cases.iter().all(|case| case.point.is_empty()) { "file" } else { "case" };
    let safe = cases.iter().filter(|case| case.is_safe()).count();
    out + &format!("{}: {safe} safe, {} failed\n", count(cases.len() as u64, noun), cases.len() - safe)
}

/// Each outcome, with the values that give it.
fn sweep(cases: &[Case]) -> String {
    let mut outcomes: IndexMap<String, Vec<Block>> = IndexMap::default();
    for case in cases {
        outcomes
            .entry(case.label())
            .or_default()
            .push(case.point.iter().map(|(_, value)| vec![*value]).collect());
    }
    outcomes.sort_by_cached_key(|label, _| label == "safe");
    let (names, width) = (&cases[0].point, outcomes.keys().map(String::len).max().unwrap_or(0));
    let mut out = String::new();
    for (label, blocks) in outcomes {
        let blocks = (0..names.len()).rev().fold(blocks, merge);
        for (k, block) in blocks.iter().enumerate().take(MOST_LINES) {
            let values =
                names.iter().zip(block).map(|((name, _), values)| format!("{name} = {}", series(values)));
            let label = if k == 0 { &label } else { "" };
            out += &format!("  {label:width$}  {}\n", values.collect::<Vec<_>>().join("; "));
        }
        if blocks.len() > MOST_LINES {
            let rest: usize =
                blocks[MOST_LINES..].iter().map(|it| it.iter().map(Vec::len).product::<usize>()).sum();
            out += &format!("  {:width$}  and {rest} more; `--format json` has them all\n", "");
        }
    }
    out
}

/// Some values for each swept name, standing for all their combinations.
type Block = Vec<Vec<i64>>;

/// Joins the blocks that differ in one name alone.
fn merge(blocks: Vec<Block>, name: usize) -> Vec<Block> {
    let mut merged: IndexMap<Block, Vec<i64>> = IndexMap::default();
    for mut block in blocks {
        let values = std::mem::take(&mut block[name]);
        merged.entry(block).or_default().extend(values);
    }
    let restore = |(mut block, mut values): (Block, Vec<i64>)| {
        values.sort_unstable();
        block[name] = values;
        block
    };
    merged.into_iter().map(restore).collect()
}

/// Such as "1, 2, 5 to 31".
fn series(values: &[i64]) -> String {
    const MOST_PIECES: usize = 40;
    let piece = |run: &[i64]| match run {
        [first, _, .., last] => format!("{first} to {last}"),
        _ => run.iter().map(i64::to_string).collect::<Vec<_>>().join(", "),
    };
    let mut pieces: Vec<_> = values.chunk_by(|a, b| a + 1 == *b).map(piece).collect();
    if pieces.len() > MOST_PIECES {
        pieces.truncate(MOST_PIECES);
        pieces.push(format!("... ({} in all)", values.len()));
    }
    pieces.join(", ")
}

pub(crate) fn json(cases: &[Case]) -> Value {
    use Verdict::{Hangs, Inconclusive, Invalid, MayHang, Safe};
    let has = |verdict: &Verdict| cases.iter().any(|case| case.verdict().unwrap_or(Inconclusive) == *verdict);
    let reports = cases.iter().flat_map(|case| &case.outcome);
    let mut hangs_without: Vec<_> = reports.flat_map(Report::hangs_without).collect();
    hangs_without.sort_unstable();
    hangs_without.dedup();
    let mut findings = Vec::new();
    for case in explained(cases) {
        findings.extend(case.outcome.iter().flat_map(Report::findings).map(|finding| case.located(finding)));
    }
    let result = |case: &Case| match &case.outcome {
        Ok(report) => case.located(json::report(report)),
        Err(error) => case.located(json::error(error)),
    };
    let failure = |case: &Case| case.located(json!({ "verdict": case.verdict() }));
    json!({
        "format": FORMAT,
        "verdict": ([Invalid, Hangs, MayHang, Inconclusive].into_iter().find(has).unwrap_or(Safe)),
        "hangs_without": hangs_without,
        "findings": findings,
        "failed": cases.iter().filter(|case| !case.is_safe()).map(failure).collect::<Vec<_>>(),
        "results": cases.iter().map(result).collect::<Vec<_>>(),
    })
}
