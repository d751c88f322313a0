//! Whether the job is healthy, and why that is what can be said.

use super::report::{Diagnosis, Severity};
use crate::job::Job;
use crate::words::{agree, ranks};

/// Why a job without a finding may be stuck all the same.
fn reservation(job: &Job, diagnosis: &Diagnosis, has_errors: bool) -> Option<String> {
    let is_busy = job
        .ranks
        .iter()
        .any(|rank| rank.busy_unseen || rank.entries.iter().any(|entry| !entry.is_finished()));
    if !diagnosis.missing.is_empty() {
        let (missing, medium) = (ranks(&diagnosis.missing), job.medium());
        return Some(format!("the others show no fault, but {missing} left no usable {medium}"));
    }
    let why = if is_busy || !job.behind().is_empty() {
        "some calls are unfinished, and nothing shows why"
    } else if !job.shows.calls {
        "the logs show no fault, and have no calls, which take NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL"
    } else if diagnosis.calls == 0 && job.shows.completion {
        "the dumps have no entries: either recording is off, or they leave out finished calls"
    } else if job.groups.iter().any(|group| group.unaligned) || !job.loose_ends.is_empty() {
        "some calls cannot be matched between ranks"
    } else if has_errors || job.gap.is_some() {
        "every call has its counterparts, but the logs report errors or lack lines"
    } else {
        return None;
    };
    Some(why.to_owned())
}

pub(super) fn of(job: &Job, diagnosis: &Diagnosis, has_errors: bool) -> (Option<bool>, String) {
    let Diagnosis { culprits, suspects, findings, source, .. } = diagnosis;
    let suspected = if suspects.is_empty() {
        String::new()
    } else {
        format!("; {} {} suspected", ranks(suspects), agree(suspects, "is", "are"))
    };
    if !culprits.is_empty() {
        let roots = agree(culprits, "root is", "roots are");
        return (Some(false), format!("the {roots} {}{suspected}", ranks(culprits)));
    }
    match findings.first().map(|finding| finding.severity) {
        Some(Severity::Error) => {
            (Some(false), format!("the {source} do not show whose fault it is{suspected}"))
        }
        Some(Severity::Unsure) => {
            (None, format!("the {source} do not show whether the job is stuck, or why{suspected}"))
        }
        _ => match reservation(job, diagnosis, has_errors) {
            Some(why) => (None, why),
            None => (Some(true), job.shows.healthy.to_owned()),
        },
    }
}
