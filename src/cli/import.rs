//! `collcheck import`

use std::io::Write;
use std::path::PathBuf;

use collcheck_sim::Problem;
use collcheck_sim::text::count;
use collcheck_trace::import::{Import, import};
use collcheck_trace::input::{self, Input};
use serde_json::json;

use super::diagnose::{Evidence, Reading};
use super::record::folder;
use super::{Format, Output, Status, files};
use crate::Error;
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::render::{self, Style};

#[derive(clap::Args)]
#[command(after_help = "\
A PATH may also be the CSV of a PyTorch pipeline schedule, saved with format=\"compute_comms\".

Examples:
  collcheck import dumps/ -o job.sched
  collcheck import schedule.csv --lazy-init | collcheck check -")]
pub(super) struct Args {
    #[command(flatten)]
    evidence: Evidence,
    /// Write the schedule here, and not to standard output
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// For a pipeline's CSV: the job has no `device_id`, so each pair of ranks gets a communicator
    #[arg(long)]
    lazy_init: bool,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let Evidence { paths, ranks, .. } = &args.evidence;
    let out = Destination::if_given(&args.out, Kind::Schedule, paths)?;
    let (schedule, warnings) = match folder::import(paths, *ranks)? {
        Some(_) if args.lazy_init => {
            return Err(plain(Problem::new("`--lazy-init` is only for a pipeline's CSV")));
        }
        Some(folder::Imported { text, report, assumptions, .. }) => {
            let (ranks, calls) = (report.ranks as _, report.calls);
            (Import { text, ranks, calls, assumptions }, Vec::new())
        }
        None => {
            let reading = Reading::new();
            match input::read(paths, args.evidence.hints()?, &reading).map_err(plain)? {
                Input::Pipeline(_) if ranks.is_some() => {
                    Err(Problem::new("`--ranks` is not for a pipeline's CSV, which has a row for each rank"))
                }
                Input::Pipeline(pipeline) => {
                    pipeline.import(args.lazy_init).map(|schedule| (schedule, Vec::new()))
                }
                Input::Job(_) if args.lazy_init => {
                    Err(Problem::new("`--lazy-init` is only for a pipeline's CSV"))
                }
                Input::Job(mut job) => {
                    import(&mut job).map(|(schedule, diagnosis)| (schedule, diagnosis.warnings))
                }
            }
            .map_err(plain)?
        }
    };
    if let Some(out) = out {
        out.write(&schedule.text)?;
    }
    if output.format == Format::Json {
        output.json(&json!({
            "format": render::json::FORMAT,
            "file": args.out.as_ref().map(|out| out.to_string_lossy()),
            "schedule": args.out.is_none().then_some(&schedule.text),
            "ranks": schedule.ranks,
            "calls": schedule.calls,
            "assumptions": schedule.assumptions,
            "warnings": warnings,
        }));
        return Ok(Status::AllWell);
    }
    if args.out.is_none() {
        output.text(&schedule.text);
    }
    let mut report = render::diagnosis::warnings(&warnings, false, Style::Coloured);
    let place = args.out.as_ref().map_or(String::new(), |out| format!(" into {}", files::shown(out)));
    report += &format!(
        "imported {} of {}{place}\n",
        count(schedule.calls, "call"),
        count(schedule.ranks as u64, "rank")
    );
    report.extend(schedule.assumptions.iter().map(|assumption| format!("  assumed: {assumption}\n")));
    _ = anstream::stderr().write_all(report.as_bytes());
    Ok(Status::AllWell)
}
