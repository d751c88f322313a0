//! `collcheck shrink`

use std::path::PathBuf;

use collcheck_generate::minimize::shrink_within;
use collcheck_sim::Problem;
use collcheck_sim::syntax::{self, Ast, Stmt, Term};
use collcheck_sim::text::count;

use super::check_flags::CheckFlags;
use super::input::{FILE_HELP, Overrides};
use super::{Format, Output, Status, files};
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::render::json::FORMAT;
use crate::{CheckOptions, Error, Finding, FindingKind, Report, Schedule, Verdict};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  collcheck shrink job.sched | collcheck check -")]
pub(super) struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    flags: CheckFlags,
    /// Which finding to keep, counted from 1 in the order that `check` prints them
    #[arg(long, value_name = "N", default_value_t = 1)]
    finding: usize,
    /// The most smaller schedules to check
    #[arg(long, value_name = "N", default_value_t = 5000)]
    tries: usize,
    /// Save the small schedule, and print only a summary
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// What a smaller schedule must still be found to have. Removing calls easily makes a new fault,
/// so the kind alone would not do.
struct Symptom<'r> {
    finding: &'r Finding,
    /// The first word of the finding's main call.
    verb: Option<&'r str>,
}

fn verbs<'s>(schedule: &'s Schedule, finding: &Finding) -> impl Iterator<Item = &'s str> {
    let text = schedule.document.source.text();
    finding.places.iter().filter_map(|place| text.get(place.bytes.clone())?.split_whitespace().next())
}

/// Which misuse it is: the words of the repair, without names, numbers and plurals.
fn rule(finding: &Finding) -> impl Iterator<Item = &str> {
    let words = finding.help.split('`').step_by(2).flat_map(str::split_whitespace);
    let is_plain = |word: &&str| word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_lowercase());
    words.filter(is_plain).map(|word| word.trim_end_matches('s'))
}

impl Symptom<'_> {
    fn shows_in(&self, schedule: &Schedule, finding: &Finding) -> bool {
        (finding.kind, &finding.without) == (self.finding.kind, &self.finding.without)
            && self.verb.is_none_or(|wanted| verbs(schedule, finding).any(|verb| verb == wanted))
            && (finding.kind != FindingKind::Misuse || rule(finding).eq(rule(self.finding)))
    }
}

#[derive(serde::Serialize)]
struct Size {
    ranks: usize,
    calls: u64,
}

impl Size {
    fn of(schedule: &Schedule) -> Result<Self, Error> {
        schedule.expand().map(|program| Self { ranks: program.world_size(), calls: program.call_count() })
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", count(self.calls, "call"), count(self.ranks as u64, "rank"))
    }
}

/// The schedule with the flags written into it, so that the small one needs none bar `--slots` and `--crash`.
fn with_flags(args: &Args, schedule: &Schedule) -> Ast {
    let mut ast = syntax::parse(&schedule.to_string()).expect("canonical text parses");
    if let Some(bytes) = args.flags.buffer_limit {
        ast.body.retain(|stmt| !matches!(stmt.node, Stmt::BufferLimit(_)));
        ast.body.insert(0, Stmt::BufferLimit(Term::Int(bytes.try_into().unwrap_or(i64::MAX)).into()).into());
    }
    // What is left is no longer that job, and may have fewer ranks.
    ast.body.retain(|stmt| !matches!(stmt.node, Stmt::MadeFrom { .. }));
    ast.body.retain(|stmt| !(args.flags.ignore_assumptions && matches!(stmt.node, Stmt::Assume(_))));
    if !args.flags.assume.is_empty() {
        ast.body.insert(0, Stmt::Assume(args.flags.assume.clone()).into());
    }
    ast
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let out = Destination::if_given(&args.out, Kind::Schedule, &[&args.file])?;
    let original = args.overrides.load(&args.file)?;
    let busy = super::progress::Progress::spinner("checking");
    let (before, ast) = (Size::of(&original)?, with_flags(args, &original));
    let schedule = Schedule::parse(&ast.to_string())?;
    // What was written into the schedule must count from there, or the shrinker would drop it.
    let CheckOptions { slots, crash, budget, .. } = args.flags.options();
    let options = CheckOptions { slots, crash, budget, ..CheckOptions::new() };
    let report = schedule.check_with(&options)?;
    let verdict = report.verdict();
    let Some(finding) = report.judgement.findings.get(args.finding.wrapping_sub(1)) else {
        drop(busy);
        return nothing_to_keep(args, &report, output);
    };
    let symptom = Symptom { finding, verb: verbs(&schedule, finding).next() };
    let shrunk = shrink_within(&ast, args.tries, |candidate| {
        let Ok(smaller) = Schedule::parse(&candidate.to_string()) else { return false };
        let kept = smaller.check_with(&options).ok().filter(|report| {
            report.verdict() == verdict
                && report.judgement.findings.iter().any(|found| symptom.shows_in(&smaller, found))
        });
        let size = kept.map(|report| Size { ranks: report.ranks, calls: report.calls });
        size.inspect(|size| busy.bar.set_message(format!("shrunk to {size}"))).is_some()
    });
    drop(busy);
    let after = Size::of(&Schedule::parse(&shrunk.ast.to_string())?)?;
    let mut summary = format!("{verdict} ({}): shrunk from {before} to {after}", finding.kind.name());
    if !shrunk.complete {
        summary += "; more `--tries` may make it smaller";
    }
    let text = format!("# {summary}\n{}", shrunk.ast);
    if let Some(out) = out {
        out.write(&text)?;
    }
    match (output.format, &args.out) {
        (Format::Text, None) => output.text(&text),
        (Format::Text, Some(out)) => output.text(&format!("{summary}\n  saved in {}\n", files::shown(out))),
        (Format::Json, _) => output.json(&serde_json::json!({
            "format": FORMAT,
            "verdict": verdict,
            "kind": finding.kind,
            "before": before,
            "after": after,
            "tries": shrunk.tries,
            "complete": shrunk.complete,
            "text": shrunk.ast.to_string(),
        })),
    }
    Ok(Status::AllWell)
}

fn nothing_to_keep(args: &Args, report: &Report, output: &mut Output) -> Result<Status, Error> {
    let verdict = report.verdict();
    let error = plain(Problem::new(match report.judgement.findings.len() {
        0 => format!("the verdict is `{verdict}`, so there is no finding to keep"),
        found => format!(
            "there is no finding {}: the schedule has {}",
            args.finding,
            count(found as u64, "finding")
        ),
    }));
    if verdict != Verdict::Inconclusive {
        return Err(error);
    }
    super::complain(&error);
    if output.format == Format::Json {
        output.json(&crate::render::json::error(&error));
    }
    Ok(Status::NoAnswer)
}
