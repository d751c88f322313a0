//! A line on standard error during long work, if that is a terminal.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that is over by then shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(120);

/// The line is cleared when this is dropped.
pub(super) struct Progress {
    pub bar: ProgressBar,
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn bar(total: u64) -> Self {
        Self::new(Some(total), "{elapsed:>4} {bar:24} {pos}/{len} {wide_msg}")
    }

    /// For work whose length is not known.
    pub fn spinner(doing: &'static str) -> Self {
        let progress = Self::new(None, "{elapsed:>4} {spinner} {wide_msg}");
        progress.bar.set_message(doing);
        progress
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("a good template");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style);
        let target = ProgressDrawTarget::stderr();
        let ticker = (!target.is_hidden()).then(|| {
            let ((stop, stopped), bar) = (mpsc::channel(), bar.clone());
            let goes_on = move |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let tick = move || {
                if goes_on(PATIENCE) {
                    bar.set_draw_target(target);
                    while goes_on(TICK) {
                        bar.tick();
                    }
                }
            };
            (stop, std::thread::spawn(tick))
        });
        Self { bar, ticker }
    }

    pub fn is_shown(&self) -> bool {
        self.ticker.is_some()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            _ = ticker.join();
        }
        self.bar.finish_and_clear();
    }
}
