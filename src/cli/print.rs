//! `collcheck print`

use std::path::PathBuf;

use super::input::{FILE_HELP, Overrides};
use super::{Format, Output, Status};
use crate::Error;

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let schedule = args.overrides.load(&args.file)?;
    output.text(&match output.format {
        Format::Text => schedule.to_string(),
        Format::Json => schedule.to_json(),
    });
    Ok(Status::AllWell)
}
