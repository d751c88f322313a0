//! `import` and `diagnose` on the notes that `record --on-gpus` has left in a folder.

use std::path::{Path, PathBuf};

use collcheck_native::lower::{Events, lower};
use collcheck_native::{End, Notes};
use collcheck_sim::Problem;
use collcheck_sim::syntax::{Ast, Stmt, Term, within_limit};
use collcheck_sim::text::printable;
use collcheck_trace::recording::State;
use serde_json::json;

use super::{Subject, decide, program};
use crate::cli::pictures::Pictures;
use crate::cli::{Format, Output, Status, files};
use crate::error::plain;
use crate::files::Destination;
use crate::render::{self, Style};
use crate::{Error, Report, Schedule, Verdict};

const MOST_GAPS: usize = 20;
const STOPPED: &str = "the job had stopped moving when its notes end, and was not merely killed on its way";

/// A job's notes as a schedule, and the report on that.
pub(in crate::cli) struct Imported {
    pub text: String,
    pub report: Report,
    pub assumptions: Vec<String>,
    /// Where the ranks are that have not finished.
    standings: Vec<String>,
    /// As in "the notes in job/".
    source: String,
}

/// `None` unless the paths are one folder of notes.
pub(in crate::cli) fn import(paths: &[PathBuf], ranks: Option<u32>) -> Result<Option<Imported>, Error> {
    let Some(folder) = paths.iter().find(|path| Notes::are_in(path)) else { return Ok(None) };
    if paths.len() > 1 {
        return Err(plain(Problem::new(format!(
            "{} holds a job's notes, and must be the only path",
            files::shown(folder)
        ))));
    }
    let notes = Notes::read(folder).map_err(plain)?;
    let lowered = lower(&notes, &End::Unknown, ranks.unwrap_or(0) as usize).map_err(plain)?;
    program::judge_accounts(lowered, |events| of_events(folder, events), |imported| &imported.report)
        .map(Some)
}

fn of_events(folder: &Path, events: &Events) -> Result<Imported, Error> {
    let recording = program::read(events)?;
    let (mut standings, mut gaps) = (Vec::new(), Vec::new());
    for (rank, ending) in recording.endings.iter().enumerate().filter(|(_, it)| it.state != State::Finished) {
        let at = ending
            .at
            .as_deref()
            .and_then(|at| at.split(": ").next())
            .map_or(String::new(), |at| format!(" at {at}"));
        let detail = ending.detail.as_deref().unwrap_or_default();
        standings.push(printable(&match ending.state {
            State::Stuck => format!("rank {rank} waits for {detail}{at}"),
            State::Unsupported => format!("rank {rank} calls {detail}{at}, which `record` does not support"),
            _ => format!("rank {rank} stops{at}: {detail}"),
        }));
    }
    gaps.extend(
        standings.iter().cloned().chain(recording.notes.keys().map(|note| printable(note))).take(MOST_GAPS),
    );
    let (ranks, source) =
        (recording.endings.len() as u32, within_limit(&format!("the notes in {}", files::shown(folder))));
    let size =
        [Stmt::Ranks(Term::Int(ranks.into()).into()), Stmt::MadeFrom { source: source.clone(), ranks }];
    let gaps = gaps.iter().map(|gap| Stmt::Incomplete(within_limit(gap)));
    let heading = Ast { body: size.into_iter().chain(gaps).map(Into::into).collect() }.to_string();
    let (text, report) = decide(&recording, Subject::Program, |calls, _| {
        let text = heading.clone() + calls;
        let report = Schedule::read("<notes>", &text)?.check()?;
        Ok((text, report))
    })?;
    let is_stuck = recording.endings.iter().any(|ending| ending.state == State::Stuck);
    Ok(Imported {
        text,
        report,
        assumptions: Vec::from_iter(is_stuck.then(|| STOPPED.to_owned())),
        standings,
        source,
    })
}

/// The notes have every call and every wait, so the diagnosis is the check of their schedule.
pub(in crate::cli) fn diagnose(
    imported: &Imported,
    page: Option<Destination>,
    output: &mut Output,
) -> Result<Status, Error> {
    let Imported { text, report, assumptions, standings, source } = imported;
    let (healthy, status, summary) = match report.verdict() {
        Verdict::Invalid => (Some(false), Status::Found, "faulty: its calls are invalid"),
        _ if standings.is_empty() && report.calls > 0 => {
            (Some(true), Status::AllWell, "healthy: every rank finished")
        }
        Verdict::Safe | Verdict::Inconclusive => {
            (None, Status::NoAnswer, "cannot tell: the notes show no fault")
        }
        _ => (Some(false), Status::Found, "faulty: its calls can hang"),
    };
    if let Some(page) = page {
        let mut report = report.clone();
        let assumed = assumptions.iter().map(|assumption| format!("assumed: {assumption}"));
        let remarks = standings.iter().take(MOST_GAPS).cloned().chain(assumed);
        report.warnings.extend(remarks.map(|remark| *Problem::new(remark)));
        Pictures::of_page(page).save(
            &format!("{source}; {summary}"),
            &Schedule::read("<notes>", text)?,
            &report,
        )?;
    }
    match output.format {
        Format::Text => {
            let mut text = format!("{summary}\n");
            text.extend(standings.iter().take(MOST_GAPS).map(|standing| format!("  {standing}\n")));
            text.extend(assumptions.iter().map(|assumption| format!("  assumed: {assumption}\n")));
            output.text(&format!("{text}\n{}", render::text::report(report, Style::Coloured)));
        }
        Format::Json => {
            let mut object = json!(render::json::report(report));
            let findings =
                object["findings"].as_array().into_iter().flatten().filter(|_| healthy == Some(false));
            let culprits = findings.filter_map(|finding| finding["ranks"].as_array()).flatten();
            let culprits =
                std::collections::BTreeSet::from_iter(culprits.filter_map(serde_json::Value::as_u64));
            let fields = json!({
                "healthy": healthy, "culprits": culprits, "summary": summary, "source": "notes",
                "unfinished": standings, "assumptions": assumptions,
            });
            object
                .as_object_mut()
                .expect("a report is one")
                .extend(fields.as_object().cloned().unwrap_or_default());
            output.json(&object);
        }
    }
    Ok(status)
}
