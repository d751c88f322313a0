//! One line on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::summary::Summary;

pub(super) struct Progress(ProgressBar);

impl Progress {
    pub fn new(total: u64) -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4} {bar:24} {pos}/{len} {wide_msg}");
        let bar = ProgressBar::new(total).with_style(style.expect("a good template"));
        if !bar.is_hidden() {
            bar.enable_steady_tick(std::time::Duration::from_millis(500));
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, summary: &Summary, doing: &str) {
        if !self.0.is_hidden() {
            self.0.set_position(summary.results.len() as u64);
            self.0.set_message(format!("{}; {doing}", summary.counts()));
        }
    }
}
