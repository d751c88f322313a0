//! What makes a schedule `invalid`, whatever the order of events.

mod captures;
mod exchanges;
mod freed;
mod gpus;
mod idle;
mod mismatch;
mod mismatch_text;
mod misuse;
mod misuse_text;
mod orphans;
mod precedence;
mod puts;
pub(crate) mod race;
mod race_text;
mod replays;
mod splits;
mod windows;

use collcheck_sim::plan::Job;

use crate::Settings;
use crate::finding::Findings;
use crate::phrase::CallDescriber;

/// The job of a schedule, and whether a run of it has a meaning. Misuse and mismatches are added to `findings`.
/// After most misuse there is no job, since which calls match is anyone's guess. A `sketch` stands in for the job as written.
pub(crate) fn checked_job<'p>(
    describer: CallDescriber<'p>,
    sketch: Option<Job<'p>>,
    findings: &mut Findings,
) -> Option<(Job<'p>, bool)> {
    captures::find(describer, findings);
    misuse::find(describer, findings);
    freed::find(describer, findings);
    orphans::find(describer, findings);
    gpus::find(describer, findings);
    windows::find_misuse(describer, findings);
    let written =
        (findings.count() == 0).then(|| sketch.unwrap_or_else(|| Job::as_written(describer.program)))?;
    let (job, fits) = matched_job(describer, written, findings);
    let before = findings.count();
    idle::find(describer, &job, findings);
    windows::find_early_ends(describer, &job, findings);
    Some((job, fits && findings.count() == before))
}

/// False if the budget ran out before the races with puts were settled.
pub(crate) fn find_races(
    describer: CallDescriber<'_>,
    job: &Job<'_>,
    settings: &Settings,
    findings: &mut Findings,
) -> bool {
    race::find(describer, job, settings.known_races.as_deref(), findings);
    puts::find(describer, job, crate::decide::budget(job, settings), findings)
}

/// With whether its data fits.
fn matched_job<'p>(
    describer: CallDescriber<'p>,
    written: Job<'p>,
    findings: &mut Findings,
) -> (Job<'p>, bool) {
    let (job, fits) = match written.with_messages() {
        None => {
            let fits = mismatch::find(describer, &written, findings);
            (written, fits)
        }
        // The messages decide, but a fault is best told in the calls as they were written.
        Some(exact) => {
            let mut faults = Findings { is_silent: findings.is_silent, ..Findings::default() };
            let mut fits = mismatch::find(describer, &exact, &mut faults);
            if faults.count() == 0 {
                fits &= mismatch::among_collectives(describer, &written, &exact, findings);
            } else {
                mismatch::find(describer, &written, findings);
                if findings.count() == 0 {
                    *findings = faults;
                }
            }
            (exact, fits)
        }
    };
    let before = findings.count();
    exchanges::find(describer, &job, findings);
    splits::find(describer, &job, findings);
    windows::find_mismatches(describer, &job, findings);
    let fits = fits && findings.count() == before;
    (job, fits)
}
