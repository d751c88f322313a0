//! The objects that `--format json` prints. `docs/reference/commands.md` lists their fields, which later
//! versions keep.

use collcheck_sim::run::Memory;
use collcheck_sim::{BufferId, Problem, WorldRank};
use collcheck_verify::Ending;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Document;
use crate::{Error, Favour, Finding, Report, Run, Standing, Value};

pub(crate) const FORMAT: u32 = 1;

fn problems(document: Option<&Document>, problems: &[Problem]) -> Vec<serde_json::Value> {
    let one = |problem: &Problem| {
        let place = document.map(|document| &document.source).zip(problem.span);
        json!({
            "message": problem.message,
            "line": place.map(|(source, span)| source.line(span)),
            "column": place.map(|(source, span)| source.column(span)),
            "context": problem.context,
            "help": problem.help,
        })
    };
    problems.iter().map(one).collect()
}

pub(crate) fn error(error: &Error) -> impl Serialize {
    let document = error.document.as_deref();
    json!({ "format": FORMAT, "file": document.map(|document| &document.name), "errors": problems(document, &error.problems) })
}

pub(crate) fn report(report: &Report) -> impl Serialize {
    let judgement = &report.judgement;
    json!({
        "format": FORMAT,
        "file": report.document.name,
        "verdict": report.verdict(),
        "hangs_without": report.hangs_without(),
        "findings": report.findings(),
        "omitted_findings": judgement.omitted_findings,
        "assumed": report.settings.assumed.iter().collect::<Vec<_>>(),
        "assumptions": judgement.assumptions,
        "buffer_limit": report.settings.buffer_limit.most_bytes(),
        "slots": judgement.slots,
        "slots_needed": judgement.slots_needed,
        "crashes": judgement.crashes,
        "undecided": judgement.undecided,
        "possible_error": judgement.possible_error,
        "ranks": report.ranks,
        "calls": report.calls,
        "warnings": problems(Some(&report.document), &report.warnings),
    })
}

/// Buffers can be large, so they are written as they are read.
#[derive(Serialize)]
struct RunJson<'a> {
    format: u32,
    file: &'a str,
    finished: bool,
    ending: &'static str,
    /// A string, since many readers of JSON round 64-bit numbers.
    seed: String,
    withheld: Vec<Favour>,
    findings: &'a [Finding],
    standings: &'a [Standing],
    warnings: Vec<serde_json::Value>,
    buffers: Buffers<'a>,
}

pub(crate) fn run<'a>(run: &'a Run, buffers: &'a [BufferId]) -> impl Serialize {
    let ending = match run.simulation.ending {
        Ending::Finished => "finished",
        Ending::Stuck => "stuck",
        Ending::Refused => "invalid",
    };
    RunJson {
        format: FORMAT,
        file: &run.document.name,
        finished: run.finished(),
        ending,
        seed: run.seed.to_string(),
        withheld: run.simulation.withheld.iter().collect(),
        findings: run.findings(),
        standings: run.standings(),
        warnings: problems(Some(&run.document), &run.warnings),
        buffers: Buffers(run, buffers),
    }
}

struct Buffers<'a>(&'a Run, &'a [BufferId]);
struct Contents<'a>(&'a Memory, WorldRank, BufferId);
struct Element(Value);

impl Serialize for Buffers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(run, buffers) = *self;
        serializer.collect_map(run.simulation.memory.iter().flat_map(|memory| {
            buffers.iter().map(move |&buffer| {
                let by_rank: Vec<_> =
                    (0..run.ranks).map(|rank| Contents(memory, WorldRank::new(rank), buffer)).collect();
                (&run.buffers[buffer.index()].name, by_rank)
            })
        }))
    }
}

impl Serialize for Contents<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values(self.1, self.2).map(Element))
    }
}

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Int(int) => serializer.serialize_i128(int),
            Value::Float(float) if float.is_finite() => serializer.serialize_f64(float),
            // JSON has no such numbers. Python's `float` and JavaScript's `Number` read these.
            Value::Float(f64::INFINITY) => serializer.serialize_str("Infinity"),
            Value::Float(f64::NEG_INFINITY) => serializer.serialize_str("-Infinity"),
            _ => serializer.serialize_str("NaN"),
        }
    }
}
