//! What `record` says beside the verdict: how each rank ended, and what a run on CPUs cannot show.

use anstream::adapter::strip_str;
use collcheck_sim::syntax::{Ast, Stmt, Term, within_limit};
use collcheck_sim::text::printable;
use collcheck_sim::{IndexMap, Problem, WorldRank};
use collcheck_trace::recording::{Ending, Recording, State};
use serde_json::{Value, json};

use super::subject::Subject;
use super::{Args, Recorded};
use crate::cli::baseline::Gate;
use crate::cli::pictures::Pictures;
use crate::cli::{Format, Output, Status, complain, files};
use crate::error::plain;
use crate::render::batch::Case;
use crate::render::{self, Style};
use crate::{Error, Report, Schedule, Verdict};
use collcheck_diff::supervisor::Unavailable;

const MOST_NOTES: usize = 20;

/// For SARIF, which then says that the run did not succeed.
pub(super) fn failure_case(args: &Args, error: Error) -> Case {
    Case { file: 1, path: args.script().to_owned(), point: Vec::new(), outcome: Err(error) }
}

pub(super) fn unavailable(args: &Args, unavailable: &Unavailable, output: &mut Output) -> Status {
    let error = plain(unavailable.problem());
    complain(&error);
    if output.sarif {
        output.sarif(&[failure_case(args, error)]);
    } else if output.format == Format::Json {
        let mut object = json!(render::json::error(&error));
        object["verdict"] = json!(Verdict::Inconclusive);
        object["hangs_without"] = json!([]);
        object["findings"] = json!([]);
        output.json(&object);
    }
    Status::NoAnswer
}

/// The top of the saved schedule, which says what it is of and what it lacks.
pub(super) fn heading(args: &Args, Recorded { recording, version }: &Recorded) -> String {
    let (script, subject, ranks) = (args.script().display(), args.subject(), recording.endings.len() as u32);
    let mut lines = vec![format!("Recorded from {script} on CPUs, with {} {version}.", subject.library())];
    lines.push(format!("It covers {}.", subject.covers()));
    lines.extend(remarks(args, recording).into_iter().map(|remark| format!("Note: {remark}.")));
    let comments: String = lines.iter().map(|line| format!("# {}\n", one_line(line))).collect();

    let source = within_limit(&format!("a recording of {script}"));
    let size = [Stmt::Ranks(Term::Int(ranks.into()).into()), Stmt::MadeFrom { source, ranks }];
    let gaps = recording.notes.iter().filter(|(_, is_gap)| **is_gap).map(|(text, _)| text.clone());
    let gaps = early_ends(args.subject().noun(), recording).chain(gaps.take(MOST_NOTES));
    let gaps = gaps.map(|gap| Stmt::Incomplete(within_limit(&one_line(&gap))));
    comments + &Ast { body: size.into_iter().chain(gaps).map(Into::into).collect() }.to_string()
}

pub(super) fn print(
    args: &Args,
    recorded @ Recorded { recording, version }: &Recorded,
    (schedule, mut report): (&str, Report),
    (pictures, gate): (&Pictures, &Gate),
    output: &mut Output,
) -> Result<Status, Error> {
    let failures = alike(recording, |ending| ending.state == State::Failed);
    let is_complete = recording.endings.iter().all(|ending| ending.state == State::Finished);
    let baseline = gate.close(vec![&mut report], !failures.is_empty())?;
    let status = match report.verdict() {
        Verdict::Safe => Status::AllWell,
        Verdict::Inconclusive if failures.is_empty() => Status::NoAnswer,
        Verdict::Inconclusive => Status::BadInput,
        _ => Status::Found,
    };
    if pictures.are_wanted() {
        let script = args.script().display();
        let title = format!("{script}, recorded on CPUs; it covers {}", args.subject().covers());
        let schedule = Schedule::read(&report.document.name, schedule)?;
        pictures.save(&title, &schedule, &with_remarks(args, recording, report.clone()))?;
    }
    let mut errors = Vec::new();
    for (ranks, ending) in failures {
        let message = format!("the {} failed on {}", args.subject().noun(), names(&ranks));
        let detail = ending.detail.as_deref().unwrap_or_default();
        complain(&plain(Problem::new(&message)));
        let lines: String = detail.lines().map(|line| format!("  {}\n", one_line(line))).collect();
        _ = std::io::Write::write_all(&mut std::io::stderr(), (lines + "\n").as_bytes());
        errors.push((format!("{message}: {detail}"), ranks));
    }
    match output.format {
        _ if output.sarif => {
            let path = args.output.as_deref().unwrap_or(args.script()).to_owned();
            let outcome = Ok(with_remarks(args, recording, report));
            let mut cases = vec![Case { file: 0, path, point: Vec::new(), outcome }];
            if !errors.is_empty() {
                let problems = errors.into_iter().map(|(message, _)| *Problem::new(message)).collect();
                cases.push(failure_case(args, Error { problems, document: None }));
            }
            output.sarif(&cases);
        }
        Format::Text => output
            .text(&(render::text::report(&report, Style::Coloured) + &baseline.text + &text(args, recorded))),
        Format::Json => {
            let mut object = baseline.added_to(&render::json::report(&report));
            object["file"] = json!(args.output.as_ref().map(|path| path.to_string_lossy()));
            object["recording"] = json!({
                "complete": is_complete,
                "torch": (args.subject() == Subject::Script).then_some(version),
                "nccl": (args.subject() == Subject::Program).then_some(version),
                "endings": recording.endings.iter().enumerate().map(ending_json).collect::<Vec<_>>(),
                "notes": recording.notes.keys().collect::<Vec<_>>(),
                "covers": args.subject().covers(),
                "unseen": args.subject().unseen(),
                "text": report.to_string() + &baseline.text + &text(args, recorded),
            });
            if !errors.is_empty() {
                let error = |(message, ranks)| json!({ "message": message, "ranks": ranks });
                object["errors"] = errors.into_iter().map(error).collect();
            }
            output.json(&object);
        }
    }
    Ok(status)
}

/// The page and SARIF have no part for the recording, so there its remarks are warnings.
fn with_remarks(args: &Args, recording: &Recording, mut report: Report) -> Report {
    let context = format!("in the recording of {}", args.script().display());
    let warning =
        |remark: String| Problem { context: Some(context.clone()), ..*Problem::new(one_line(&remark)) };
    report.warnings.extend(remarks(args, recording).into_iter().map(warning));
    report
}

fn ending_json((rank, ending): (usize, &Ending)) -> Value {
    json!({ "rank": rank, "state": ending.state, "at": place(ending), "detail": ending.detail })
}

fn text(args: &Args, Recorded { recording, version }: &Recorded) -> String {
    let mut text = format!("\nrecorded on CPUs with {} {}", args.subject().library(), one_line(version));
    text.extend(args.output.iter().map(|path| format!(", and saved as {}", files::shown(path))));
    text.extend(remarks(args, recording).iter().map(|remark| format!("\n  note: {}", one_line(remark))));
    text += &format!("\n  it covers {}\n  a run on CPUs cannot see\n", args.subject().covers());
    text.extend(args.subject().unseen().iter().map(|unseen| format!("    - {unseen}\n")));
    text
}

/// How ranks ended that did not finish, and the recorder's notes.
fn remarks(args: &Args, recording: &Recording) -> Vec<String> {
    early_ends(args.subject().noun(), recording)
        .chain(recording.notes.keys().take(MOST_NOTES).cloned())
        .collect()
}

fn early_ends(noun: &'static str, recording: &Recording) -> impl Iterator<Item = String> {
    let remark = move |(ranks, ending): (Vec<u32>, &Ending)| {
        let at = place(ending).map_or(String::new(), |place| format!(" at {place}"));
        let detail = ending.detail.as_deref().unwrap_or_default();
        let reason = match ending.state {
            State::Stuck => format!("the host waits for {detail}, and no rank can go on"),
            State::Unsupported => format!("`record` does not support {detail}"),
            State::Limit => detail.to_owned(),
            State::Timeout if !detail.is_empty() => format!("`--timeout` ran out, and {detail}"),
            State::Timeout => "`--timeout` ran out".to_owned(),
            State::Failed => format!("the {noun} failed"),
            State::Stopped | State::Finished => "the rest could not change the outcome".to_owned(),
        };
        format!("the recording of {} stops{at}: {reason}", names(&ranks))
    };
    let endings = alike(recording, |ending| ending.state != State::Finished).into_iter().map(remark);
    endings.take(MOST_NOTES)
}

/// The wanted endings, with the ranks that share each.
fn alike(recording: &Recording, is_wanted: impl Fn(&Ending) -> bool) -> Vec<(Vec<u32>, &Ending)> {
    let mut groups: IndexMap<_, (Vec<u32>, &Ending)> = IndexMap::default();
    for (rank, ending) in (0..).zip(&recording.endings).filter(|(_, ending)| is_wanted(ending)) {
        let key = (ending.state, &ending.at, &ending.detail);
        groups.entry(key).or_insert((Vec::new(), ending)).0.push(rank);
    }
    groups.into_values().collect()
}

fn names(ranks: &[u32]) -> String {
    collcheck_sim::text::ranks(&ranks.iter().copied().map(WorldRank).collect::<Vec<_>>())
}

/// Without the line's code.
pub(super) fn place(ending: &Ending) -> Option<&str> {
    ending.at.as_deref().and_then(|at| at.split(": ").next()).filter(|place| !place.is_empty())
}

/// The script's text, with nothing that a terminal would obey or that would end a comment.
fn one_line(text: &str) -> String {
    printable(&strip_str(text).to_string().replace(char::is_control, " "))
}
