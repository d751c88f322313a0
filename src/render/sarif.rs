//! Findings for code review, in OASIS's Static Analysis Results Interchange Format 2.1.0.

use std::ops::Range;
use std::path::Path;

use collcheck_sim::{IndexSet, Problem, Span};
use serde_json::{Value, json};

use super::batch::{self, Case};
use super::{Document, text};
use crate::{Error, Finding, Frame, Origin, Place, Verdict};

/// A kind of result: its name, a summary, and a longer text.
pub(crate) type Rule = (&'static str, &'static str, &'static str);

const OWN_RULES: [Rule; 2] = [
    ("bad-input", "the input could not be checked", "Nothing in this file was checked."),
    (
        "warning",
        "the schedule is legal, but perhaps not what was meant",
        "This has no effect on the verdict.",
    ),
];

/// Braces would be placeholders, and `[a](b)` a link (sections 3.11.5 and 3.11.6).
fn message(text: &str) -> Value {
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "] (") })
}

/// Review tools find a file by its path within the checkout, which is where CI runs.
fn uri(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(here).or(path.strip_prefix(".")).unwrap_or(path);
    let mut uri = String::from(if path.is_absolute() { "file://" } else { "" });
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            true => uri.push(byte.into()),
            false => uri += &format!("%{byte:02X}"),
        }
    }
    uri
}

fn location(path: &Path, region: Option<Value>) -> Value {
    let mut location = json!({ "physicalLocation": { "artifactLocation": { "uri": uri(path) } } });
    region.into_iter().for_each(|region| location["physicalLocation"]["region"] = region);
    location
}

fn in_program(origin: &Origin) -> Value {
    let region = origin.line.filter(|&line| line > 0).map(|line| json!({ "startLine": line }));
    location(Path::new(&origin.file), region)
}

fn in_schedule(case: &Case, document: Option<&Document>, bytes: Option<Range<usize>>) -> Value {
    // The lines of a schedule in JSON are those of its canonical text, which is in no file.
    let source = document.filter(|it| !it.is_converted).map(|it| &it.source);
    let region = source.zip(bytes).map(|(source, bytes)| {
        let [start, end] = [bytes.start as u32, bytes.end as u32].map(|at| Span { start: at, end: at });
        json!({
            "startLine": source.line(start),
            "startColumn": source.column(start),
            "endLine": source.line(end),
            "endColumn": source.column(end),
        })
    });
    location(if case.path == Path::new("-") { Path::new("stdin") } else { &case.path }, region)
}

fn result(case: &Case, rule: &str, level: &str, lines: Vec<String>, location: Value) -> Value {
    let with = (!case.point.is_empty()).then(|| format!("This is {}.", case.title()));
    let text = lines.into_iter().chain(with).collect::<Vec<_>>().join("\n");
    json!({ "ruleId": rule, "level": level, "message": message(&text), "locations": [location] })
}

/// SARIF has the innermost frame first.
fn stack(place: &Place) -> Value {
    let frame = |frame: &Frame| {
        let region = frame.line.filter(|&line| line > 0).map(|line| json!({ "startLine": line }));
        let mut location = frame.file.as_ref().map_or(json!({}), |file| location(Path::new(file), region));
        location["message"] = message(&frame.to_string());
        json!({ "location": location })
    };
    let label = message(&format!("rank {}: {}", place.rank, place.label));
    json!({ "message": label, "frames": Vec::from_iter(place.stack.iter().rev().map(frame)) })
}

fn finding(case: &Case, document: &Document, finding: &Finding) -> Value {
    let locate = |place: &Place| {
        let own = || in_schedule(case, Some(document), Some(place.bytes.clone()));
        place.origin.as_ref().map_or_else(own, in_program)
    };
    let related = |(id, place): (usize, &Place)| {
        let mut location = locate(place);
        (location["id"], location["message"]) = (id.into(), message(&place.label));
        location
    };
    let waits =
        finding.cycle.iter().map(|wait| format!("rank {}'s {} {}", wait.rank, wait.call, wait.reason));
    let cycle =
        finding.cycle.first().map(|_| format!("cycle: {} the first", waits.collect::<Vec<_>>().join("\n")));
    let notes = finding.notes.iter().map(|note| format!("note: {note}"));
    let story = finding.story.first().map(|_| format!("how it happens: {}", finding.story.join("\n")));
    let lines = [text::title(finding)].into_iter().chain(story).chain(cycle).chain(notes);
    let lines = lines.chain([format!("help: {}", finding.help)]).collect();
    let main = finding.places.first().map_or_else(|| in_schedule(case, None, None), locate);
    let mut result = result(case, finding.kind.name(), "error", lines, main);
    result["relatedLocations"] = finding.places.iter().enumerate().map(related).collect();
    let stacks = Vec::from_iter(finding.places.iter().filter(|place| !place.stack.is_empty()).map(stack));
    if !stacks.is_empty() {
        result["stacks"] = stacks.into();
    }
    result["properties"] =
        json!({ "verdict": case.verdict(), "ranks": finding.ranks, "without": finding.without });
    result
}

fn results(case: &Case) -> Vec<Value> {
    let problem = |rule, level, document, problem: &Problem| {
        let lines = [&problem.message].into_iter().chain(&problem.context).chain(&problem.help).cloned();
        result(case, rule, level, lines.collect(), in_schedule(case, document, problem.span.map(Span::range)))
    };
    let report = match &case.outcome {
        Ok(report) => report,
        Err(Error { problems, document }) => {
            return problems
                .iter()
                .map(|it| problem("bad-input", "error", document.as_deref(), it))
                .collect();
        }
    };
    let mut results: Vec<_> =
        report.findings().iter().map(|it| finding(case, &report.document, it)).collect();
    if report.verdict() == Verdict::Inconclusive {
        let lines = text::verdict(report).lines().map(str::to_owned).collect();
        results.push(result(
            case,
            "inconclusive",
            "warning",
            lines,
            in_schedule(case, Some(&report.document), Some(0..0)),
        ));
    }
    results
        .extend(report.warnings.iter().map(|it| problem("warning", "warning", Some(&report.document), it)));
    results
}

pub(crate) fn log(cases: &[Case], rules: impl Iterator<Item = Rule>) -> Value {
    let results: Vec<_> = batch::explained(cases).into_iter().flat_map(results).collect();
    let used: IndexSet<_> = results.iter().filter_map(|result| result["ruleId"].as_str()).collect();
    let rule = |(id, summary, text): Rule| json!({ "id": id, "shortDescription": message(summary), "fullDescription": message(text), "help": message(text) });
    let rules: Vec<_> = rules.chain(OWN_RULES).filter(|rule| used.contains(rule.0)).map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "collcheck", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{ "executionSuccessful": cases.iter().all(|case| case.outcome.is_ok()) }],
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}
