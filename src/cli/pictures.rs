//! `--html` and `--dot`, for the commands that end in a verdict.

use std::path::{Path, PathBuf};

use collcheck_sim::Problem;
use collcheck_sim::program::Program;
use collcheck_verify::picture::Subject;

use super::progress::Progress;
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::render::{dot, html};
use crate::{Error, Report, Schedule};

#[derive(clap::Args)]
#[group(id = "pictures")]
pub(super) struct PictureFlags {
    /// Save a page with the verdict and a timeline, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save who waits for whom in a hang, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
}

pub(super) struct Pictures {
    html: Option<Destination>,
    dot: Option<Destination>,
}

impl PictureFlags {
    /// `others` are the files that the command writes beside them, with their flags.
    pub fn destinations(
        &self,
        inputs: &[impl AsRef<Path>],
        others: [(&str, &Option<Destination>); 2],
    ) -> Result<Pictures, Error> {
        let html = Destination::if_given(&self.html, Kind::Page, inputs)?;
        let dot = Destination::if_given(&self.dot, Kind::Graph, inputs)?;
        let all = [others[0], others[1], ("--html", &html), ("--dot", &dot)];
        let pairs = (0..all.len()).flat_map(|second| (0..second).map(move |first| (all[first], all[second])));
        for ((flag, file), (other_flag, other_file)) in pairs {
            if let (Some(file), Some(other_file)) = (file, other_file)
                && file.collides_with(other_file)
            {
                return Err(plain(Problem::new(format!("`{flag}` and `{other_flag}` name the same file"))));
            }
        }
        Ok(Pictures { html, dot })
    }
}

impl Pictures {
    pub fn of_page(page: Destination) -> Self {
        Self { html: Some(page), dot: None }
    }

    pub fn are_wanted(&self) -> bool {
        self.html.is_some() || self.dot.is_some()
    }

    /// `title` says what was checked, and `report` is of `schedule`.
    pub fn save(&self, title: &str, schedule: &Schedule, report: &Report) -> Result<(), Error> {
        if !self.are_wanted() {
            return Ok(());
        }
        let progress = Progress::spinner("drawing");
        let subject = report.subject();
        let schedule = subject.as_ref().unwrap_or(schedule);
        // The findings of a crash that was tried are of the calls up to that crash.
        let witnesses = || report.witnesses().iter().map(|witness| &witness.0);
        let shown = witnesses()
            .find(|witness| report.findings().first().is_some_and(|first| first.without == witness.without));
        let draw = |program: &Program| {
            let subject = Subject {
                source: &schedule.document.source,
                program,
                verdict: report.verdict(),
                findings: report.findings(),
                witnesses: witnesses()
                    .filter(|witness| shown.is_none_or(|shown| shown.crashes_like(witness)))
                    .collect(),
            };
            (
                self.html.as_ref().map(|file| (file, html::report(title, report, subject.scenes()))),
                self.dot.as_ref().map(|file| (file, dot::graphs(report.verdict(), &subject.graphs()))),
            )
        };
        let mut program = schedule.expand()?;
        let (page, graph) = match shown {
            Some(witness) => {
                witness.with_program(&mut program, draw).map_err(|problem| schedule.error(*problem))?
            }
            None => draw(&program),
        };
        drop(progress);
        page.iter().chain(&graph).try_for_each(|(file, text)| file.write(text).map(drop))
    }
}
