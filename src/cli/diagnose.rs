//! `collcheck diagnose`

use std::path::PathBuf;

use collcheck_trace::input;

use super::progress::Progress;
use super::record::folder;
use super::{Format, Output, Status};
use crate::files::{Destination, Kind};
use crate::render::{self, Style};
use crate::{Diagnosis, Error};

/// The arguments that say which job a command is about.
#[derive(clap::Args)]
#[group(id = "evidence")]
pub(super) struct Evidence {
    /// Flight Recorder dumps, NCCL logs or the job's output: folders, files or archives; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// The job's number of ranks, if its highest ranks may have left no file
    #[arg(long, value_name = "N")]
    pub ranks: Option<u32>,
    /// Where the files' names have the rank, such as `trace_{rank}_pid`, if other numbers fit too
    #[arg(long, value_name = "PATTERN")]
    rank_pattern: Option<String>,
}

impl Evidence {
    pub fn hints(&self) -> Result<input::Hints, Error> {
        let naming = input::Naming::new(self.rank_pattern.as_deref()).map_err(crate::error::plain)?;
        Ok(input::Hints { ranks: self.ranks, naming })
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 healthy; 1 faulty; 2 bad input or usage; 3 cannot tell.

Examples:
  collcheck diagnose dumps/
  collcheck diagnose dumps.tar.gz --format json
  collcheck diagnose slurm-1234.out --all
  collcheck diagnose train.log stacks/ ncclras.json")]
pub(super) struct Args {
    #[command(flatten)]
    evidence: Evidence,
    /// Show every finding in full and where every rank stands, past one screen
    #[arg(long)]
    all: bool,
    /// Save a page with the verdict and a timeline, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// Counts the files that have been read.
pub(super) struct Reading(Progress);

impl Reading {
    pub fn new() -> Self {
        let progress = Progress::bar(0);
        progress.bar.set_message("files read");
        Self(progress)
    }
}

impl input::Progress for Reading {
    fn found(&self, files: u64) {
        self.0.bar.inc_length(files);
    }

    fn read(&self) {
        self.0.bar.inc(1);
    }
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let page = Destination::if_given(&args.html, Kind::Page, &args.evidence.paths)?;
    if let Some(imported) = folder::import(&args.evidence.paths, args.evidence.ranks)? {
        return folder::diagnose(&imported, page, output);
    }
    let Diagnosis(diagnosis) =
        Diagnosis::read(&args.evidence.paths, args.evidence.hints()?, &Reading::new())?;
    if let Some(page) = page {
        let title: Vec<_> = args.evidence.paths.iter().map(|path| path.to_string_lossy()).collect();
        page.write(&render::html::diagnosis::page(&title.join(" "), &diagnosis))?;
    }
    match output.format {
        Format::Text => output.text(&render::diagnosis::text(&diagnosis, args.all, Style::Coloured)),
        Format::Json => output.json(&render::diagnosis::json(&diagnosis)),
    }
    Ok(match diagnosis.healthy {
        Some(true) => Status::AllWell,
        Some(false) => Status::Found,
        None => Status::NoAnswer,
    })
}
