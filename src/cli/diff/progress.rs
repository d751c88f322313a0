//! What the progress bar of `diff` says.

use super::summary::Summary;
use crate::cli::progress;

pub(super) struct Progress(progress::Progress);

impl Progress {
    pub fn new(total: u64) -> Self {
        Self(progress::Progress::bar(total))
    }

    pub fn show(&self, summary: &Summary, doing: &str) {
        if self.0.is_shown() {
            self.0.bar.set_position(summary.results.len() as u64);
            self.0.bar.set_message(format!("{}; {doing}", summary.counts()));
        }
    }
}
