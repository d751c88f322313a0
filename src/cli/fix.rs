//! `collcheck fix`

use std::io::Write;
use std::path::PathBuf;

use super::input::{FILE_HELP, Overrides};
use super::{Format, Output, Status, favour_parser, files};
use crate::files::{Destination, Kind};
use crate::{CheckOptions, Error, Favour, render};

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 the schedule is now safe; 2 bad input or usage; 3 no repair was verified, and nothing
was written.

Examples:
  collcheck fix job.sched -o fixed.sched
  collcheck fix job.sched --assume buffering | collcheck check -")]
pub(super) struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    /// Save the repaired schedule here. Without it, it goes to standard output
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Take these favours as granted, and write that into the schedule
    #[arg(long, value_name = "FAVOUR,...", value_delimiter = ',', value_parser = favour_parser())]
    assume: Vec<Favour>,
    /// A device runs N kernels at once, started in any order
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// The steps that each search may take
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let out = Destination::if_given(&args.out, Kind::Schedule, &[&args.file])?;
    let options = args.assume.iter().copied().fold(CheckOptions::new(), CheckOptions::assume);
    let options =
        args.slots.into_iter().fold(CheckOptions { budget: args.budget, ..options }, CheckOptions::slots);
    let fix = args.overrides.load(&args.file)?.fix_with(&options)?;
    if let (Some(out), Some(text)) = (&out, fix.text()) {
        out.write(text)?;
    }
    match (output.format, &args.out) {
        (Format::Json, _) => output.json(&render::fix::json(&fix, args.out.as_deref())),
        (Format::Text, Some(out)) => {
            let saved = fix.text().map_or(String::new(), |_| format!("  saved in {}\n", files::shown(out)));
            output.text(&format!("{fix}{saved}"));
        }
        (Format::Text, None) => {
            output.stream(|out| out.write_all(fix.text().unwrap_or_default().as_bytes()));
            _ = write!(std::io::stderr(), "{fix}");
        }
    }
    Ok(if fix.text().is_some() { Status::AllWell } else { Status::NoAnswer })
}
