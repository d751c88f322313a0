//! `--html` and `--dot`, for the commands that end in a verdict.

use std::path::{Path, PathBuf};

use collcheck_verify::picture::Subject;

use super::files;
use super::progress::Progress;
use crate::render::{dot, html};
use crate::{Error, Report, Schedule};

#[derive(clap::Args)]
#[group(id = "pictures")]
pub(super) struct Pictures {
    /// Save a page with the verdict and a timeline, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Save who waits for whom in a hang, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
}

impl Pictures {
    pub fn are_wanted(&self) -> bool {
        self.html.is_some() || self.dot.is_some()
    }

    pub fn keep_apart_from(&self, inputs: &[impl AsRef<Path>]) -> Result<(), Error> {
        self.html.iter().chain(&self.dot).try_for_each(|path| files::keep_apart("picture", path, inputs))
    }

    /// `title` says what was checked, and `report` is of `schedule`.
    pub fn save(&self, title: &str, schedule: &Schedule, report: &Report) -> Result<(), Error> {
        if !self.are_wanted() {
            return Ok(());
        }
        let progress = Progress::spinner("drawing");
        let subject = Subject {
            source: &schedule.document.source,
            program: &schedule.expand()?,
            verdict: report.verdict(),
            findings: report.findings(),
            witnesses: report.witnesses().iter().map(|witness| &witness.0).collect(),
        };
        let page = self.html.as_ref().map(|path| (path, html::report(title, report, subject.scenes())));
        let graph = self.dot.as_ref().map(|path| (path, dot::graphs(report.verdict(), &subject.graphs())));
        drop(progress);
        page.iter().chain(&graph).try_for_each(|(path, text)| files::write(path, text))
    }
}
