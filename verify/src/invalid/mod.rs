//! What makes a schedule `invalid`, whatever the order of events.

mod captures;
mod exchanges;
mod freed;
mod gpus;
pub(crate) mod idle;
mod mismatch;
mod mismatch_text;
pub(crate) mod misuse;
mod misuse_text;
mod orphans;
mod precedence;
pub(crate) mod puts;
pub(crate) mod race;
mod race_text;
mod replays;
mod splits;
pub(crate) mod windows;

use collcheck_sim::plan::Job;

use crate::finding::Findings;
use crate::phrase::CallDescriber;

/// The job of a schedule without misuse, and whether its data fits so that a run has a meaning.
/// Its mismatches are added to `findings`.
pub(crate) fn matched_job<'p>(describer: CallDescriber<'p>, findings: &mut Findings) -> (Job<'p>, bool) {
    let written = Job::as_written(describer.program);
    let (job, fits) = match written.with_messages() {
        None => {
            let fits = mismatch::find(describer, &written, findings);
            (written, fits)
        }
        // The messages decide, but a fault is best told in the calls as they were written.
        Some(exact) => {
            let mut faults = Findings::default();
            let mut fits = mismatch::find(describer, &exact, &mut faults);
            if faults.shown.is_empty() {
                fits &= mismatch::among_collectives(describer, &written, &exact, findings);
            } else {
                mismatch::find(describer, &written, findings);
                if findings.shown.is_empty() {
                    *findings = faults;
                }
            }
            (exact, fits)
        }
    };
    let before = findings.shown.len();
    exchanges::find(describer, &job, findings);
    splits::find(describer, &job, findings);
    windows::find_mismatches(describer, &job, findings);
    let fits = fits && findings.shown.len() == before;
    (job, fits)
}
