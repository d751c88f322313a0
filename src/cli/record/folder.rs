//! `import` and `diagnose` on the notes that `record --on-gpus` has left in a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use annotate_snippets::Level;
use collcheck_native::{End, Notes};
use collcheck_sim::Problem;
use collcheck_sim::syntax::{Ast, Stmt, Term, within_limit};
use collcheck_sim::text::printable;
use collcheck_trace::recording::{Recording, State};
use serde_json::json;

use super::accounts::Accounts;
use super::report::place;
use super::{Subject, decide};
use crate::cli::pictures::Pictures;
use crate::cli::{Format, Output, Status, files};
use crate::error::plain;
use crate::files::Destination;
use crate::render::{self, Style};
use crate::{Error, Finding, Report, Schedule, Verdict};

const MOST_GAPS: usize = 20;
const IF_STOPPED: &str =
    "If the job had stopped moving when its notes end, and was not killed while it worked, this is why";

/// A job's notes as a schedule, and the report on that.
pub(in crate::cli) struct Imported {
    pub text: String,
    pub report: Report,
    pub assumptions: Vec<String>,
    /// A fault that the notes show only if no rank was still on its way.
    if_stopped: Option<Report>,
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
    let judge = |recording| of_recording(folder, &recording);
    let accounts = Accounts { judge: &judge, report: |imported| &imported.report };
    let (mut imported, if_stopped) = accounts.of_notes(&notes, &End::Unknown, ranks.unwrap_or(0))?;
    let assumption = "a rank that may have been on its way would have made the calls that it lacks, so their counterparts \
        are left out; `diagnose` says what is wrong if it would not";
    imported.assumptions.extend(if_stopped.is_some().then(|| assumption.to_owned()));
    imported.if_stopped = if_stopped.map(|it| it.report);
    Ok(Some(imported))
}

fn of_recording(folder: &Path, recording: &Recording) -> Result<Imported, Error> {
    let (mut standings, mut gaps) = (Vec::new(), Vec::new());
    for (rank, ending) in recording.endings.iter().enumerate().filter(|(_, it)| it.state != State::Finished) {
        let at = place(ending).map_or(String::new(), |at| format!(" at {at}"));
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
    let (text, report) = decide(recording, Subject::Program, |calls, _| {
        let text = heading.clone() + calls;
        let report = Schedule::read("<notes>", &text)?.check()?;
        Ok((text, report))
    })?;
    Ok(Imported { text, report, assumptions: Vec::new(), if_stopped: None, standings, source })
}

/// The notes have every call and every wait, so the diagnosis is the check of their schedule.
pub(in crate::cli) fn diagnose(
    imported: &Imported,
    page: Option<Destination>,
    output: &mut Output,
) -> Result<Status, Error> {
    let Imported { text, report, if_stopped, standings, source, .. } = imported;
    let (healthy, status, summary) = match report.verdict() {
        Verdict::Invalid => (Some(false), Status::Found, "faulty: its calls are invalid"),
        _ if standings.is_empty() && report.calls > 0 => {
            (Some(true), Status::AllWell, "healthy: every rank finished")
        }
        _ if if_stopped.is_some() => {
            (None, Status::NoAnswer, "cannot tell: some rank may still have been on its way")
        }
        Verdict::Safe | Verdict::Inconclusive => {
            (None, Status::NoAnswer, "cannot tell: the notes show no fault")
        }
        _ => (Some(false), Status::Found, "faulty: its calls can hang"),
    };
    let suspected = if_stopped.as_ref().map_or(&[][..], Report::findings);
    if let Some(page) = page {
        let mut report = report.clone();
        let suspicions = suspected.iter().map(|finding| format!("{IF_STOPPED}: {}", finding.message));
        let remarks = standings.iter().take(MOST_GAPS).cloned().chain(suspicions);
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
            text += "\n";
            match if_stopped {
                Some(Report { document, .. }) => {
                    text += &format!("{IF_STOPPED}:\n\n");
                    let shown =
                        |finding| render::text::finding(document, finding, Level::WARNING, Style::Coloured);
                    text.extend(suspected.iter().map(shown));
                }
                None => text += &render::text::report(report, Style::Coloured),
            }
            output.text(&text);
        }
        Format::Json => {
            let mut object = json!(render::json::report(report));
            let ranks =
                |findings: &[Finding]| BTreeSet::from_iter(findings.iter().flat_map(|it| it.ranks.clone()));
            let culprits = ranks(if healthy == Some(false) { report.findings() } else { &[] });
            let fields = json!({
                "healthy": healthy, "culprits": culprits, "suspects": ranks(suspected), "summary": summary,
                "source": "notes", "unfinished": standings, "if_stopped": suspected,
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
