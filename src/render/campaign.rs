//! What `diff` found, as text and as JSON.

use std::fmt::Write;

use collcheck_diff::campaign::{CaseResult, Saved, Standing, Summary};
use collcheck_diff::trial::{Comparison, Hardware, Skip};
use collcheck_sim::text::{count, printable};
use serde_json::json;

pub(crate) fn text(summary: &Summary) -> String {
    let mut text = String::new();
    let is_named = |result: &CaseResult| summary.backend.is_some() && result.seed.is_none();
    let listed =
        summary.results.iter().filter(|result| is_named(result) || result.standing() == Standing::Disagreed);
    listed.for_each(|result| case_text(result, &mut text));
    if !text.is_empty() {
        text.push('\n');
    }

    let outcomes = summary.outcomes();
    let rows = outcomes.iter().map(|((mode, verdict, outcome), runs)| {
        format!("{runs:6}  {:10}  {verdict:8}  {}", mode.name(), outcome.name())
    });
    section(&mut text, "Runs, by mode, verdict and what really happened:", rows);
    let reasons =
        summary.skip_reasons().into_iter().map(|(reason, schedules)| format!("{schedules:6}  {reason}"));
    section(&mut text, "Schedules skipped:", reasons);
    let rows = summary
        .skipped_modes()
        .into_iter()
        .map(|((mode, reason), runs)| format!("{runs:6}  {mode}: {reason}"));
    section(&mut text, "Single modes skipped:", rows);
    if let Some(coverage) = &summary.coverage {
        _ = write!(text, "Random schedules compared that have each thing:\n{coverage}");
    }
    let Comparison { exact, bounded, unchecked } = summary.elements();
    if exact + bounded + unchecked > 0 {
        _ = writeln!(
            text,
            "Elements: {exact} bit for bit, {bounded} within a bound, {unchecked} not compared"
        );
    }
    let transports: Vec<_> =
        summary.transports().iter().map(|(way, runs)| format!("{runs} {}", way.name())).collect();
    if !transports.is_empty() {
        _ = writeln!(text, "Runs by transport: {}", transports.join(", "));
    }
    summary.library.iter().for_each(|library| _ = writeln!(text, "Ran on {library}"));
    summary.recorded_on.iter().for_each(|library| _ = writeln!(text, "Recorded on {library}"));
    if summary
        .library
        .iter()
        .chain(&summary.recorded_on)
        .any(|library| library.hardware == Hardware::SoftwareDevice)
    {
        text +=
            "The software device is evidence about NCCL's code, and none about a real driver's scheduling.\n";
    }

    _ = write!(text, "{}: {}", count(summary.results.len() as u64, "schedule"), summary.counts());
    if summary.not_started > 0 {
        let cause = if summary.unavailable.is_some() { "" } else { " within the time limit" };
        _ = write!(text, "; {} more not started{cause}", summary.not_started);
    }
    if !summary.results.iter().any(CaseResult::was_compared) {
        text += "; nothing was compared, so this is no pass";
    }
    // Names and notes come from files and from workers.
    text.lines().map(|line| printable(line) + "\n").collect()
}

pub(crate) fn json(summary: &Summary) -> serde_json::Value {
    let outcomes = summary.outcomes().into_iter().map(|((mode, verdict, outcome), runs)| {
        json!({ "mode": mode, "verdict": verdict, "outcome": outcome, "runs": runs })
    });
    json!({
        "format": super::json::FORMAT,
        "backend": summary.backend,
        "library": summary.library,
        "recorded_on": summary.recorded_on,
        "unavailable": summary.unavailable,
        "schedules": summary.results.len(),
        "agreed": summary.count(Standing::Agreed),
        "disagreed": summary.count(Standing::Disagreed),
        "skipped": summary.count(Standing::Skipped),
        "not_started": summary.not_started,
        "skip_reasons": summary.skip_reasons(),
        "outcomes": outcomes.collect::<Vec<_>>(),
        "transports": summary.transports(),
        "elements": summary.elements(),
        "coverage": summary.coverage,
        "results": summary.results.iter().map(case_json).collect::<Vec<_>>(),
    })
}

fn case_text(case: &CaseResult, text: &mut String) {
    let Some((way, found)) = case.disagreement() else {
        let runs = case.runs.iter().map(|run| format!("{} {}", run.way, run.outcome.name()));
        let mut parts: Vec<_> = runs.collect();
        parts.extend(case.skip_reason().map(|reason| format!("skipped: {reason}")));
        let verdict = case.runs.first().map_or(String::new(), |run| format!("`{}`; ", run.verdict));
        _ = writeln!(text, "{}: {verdict}{}", printable(&case.name), parts.join(", "));
        let notes = case.runs.iter().map(|run| &run.notes).find(|notes| !notes.is_empty());
        return notes.into_iter().flatten().for_each(|note| _ = writeln!(text, "  {note}"));
    };
    _ = writeln!(text, "disagreement: {}, {way}: {}", printable(&case.name), found.message);
    let shown = case.saved.as_ref().map_or(&found, |saved| &saved.disagreement);
    match &case.saved {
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
    case.saved.iter().for_each(|saved| _ = writeln!(text, "  reproduce with: {}", saved.command));
}

fn case_json(case: &CaseResult) -> serde_json::Value {
    let skips = case.skips.iter().map(|(mode, Skip(reason))| json!({ "mode": mode, "reason": reason }));
    json!({
        "name": case.name,
        // A string, since many readers of JSON round 64-bit numbers.
        "seed": case.seed.map(|seed| seed.to_string()),
        "status": case.standing(),
        "skip_reason": case.skip_reason(),
        "runs": case.runs,
        "skipped_modes": skips.collect::<Vec<_>>(),
        "saved": case.saved,
    })
}

fn section(text: &mut String, title: &str, rows: impl Iterator<Item = String>) {
    for (k, row) in rows.enumerate() {
        if k == 0 {
            _ = writeln!(text, "{title}");
        }
        _ = writeln!(text, "{row}");
    }
}
