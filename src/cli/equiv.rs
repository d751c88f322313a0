//! `collcheck equiv`

use std::path::{Path, PathBuf};

use collcheck_sim::Problem;

use super::input::{self, Overrides};
use super::{Format, Output, Status};
use crate::error::plain;
use crate::render::{self, Style};
use crate::{EquivOptions, Error};

#[derive(clap::Args)]
#[command(after_help = "\
`--ranks` applies to both schedules, and `--set` to each that has the variable.

Exit status: 0 equivalent; 1 they differ, or one is invalid or hangs; 2 bad input or usage;
3 no answer.

Examples:
  collcheck equiv examples/all-reduce.sched examples/all-reduce-in-two-levels.sched
  collcheck equiv before.sched after.sched --ranks 64 --buffers grads")]
pub(super) struct Args {
    /// The schedule that is taken to be right, as text or JSON; `-` is standard input
    #[arg(value_name = "A")]
    first: PathBuf,
    /// Its rewrite
    #[arg(value_name = "B")]
    second: PathBuf,
    /// Compare only these buffers [default: all that both declare]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    buffers: Vec<String>,
    #[command(flatten)]
    overrides: Overrides,
    /// The steps that the comparison, and each search for a hang, may take [default for the comparison: 200
    /// million, and more for large schedules]
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let paths = [args.first.as_path(), args.second.as_path()];
    if paths == [Path::new("-"); 2] {
        return Err(plain(Problem::new("only one of the two schedules can come from standard input")));
    }
    let schedules = input::load_all(&paths, &args.overrides.axes())?;
    let options = EquivOptions { buffers: args.buffers.clone(), budget: args.budget };
    let equivalence = schedules[0].equiv_with(&schedules[1], &options)?;
    match output.format {
        Format::Text => output.text(&render::equiv::text(&equivalence, Style::Coloured)),
        Format::Json => output.json(&render::equiv::json(&equivalence)),
    }
    Ok(match equivalence.equivalent() {
        Some(true) => Status::AllWell,
        Some(false) => Status::Found,
        None => Status::NoAnswer,
    })
}
