//! One job from all its sources. Its calls come from the dumps, or else from NCCL's log, and what it
//! printed goes with either.

use collcheck_sim::{IndexMap, Result};

use super::{Hints, dumps};
use crate::dump::Dump;
use crate::job::{self, Job, Rank, Tables, Visibility};
use crate::log::{self, Log};
use crate::output::Output;

/// torchrun's `--log-dir` has a folder `attempt_N` for each restart. Gives a warning if there are several.
fn keep_last_attempt(logs: &mut Vec<(String, Log)>) -> Option<String> {
    let attempt = |name: &str| {
        name.rsplit('/').skip(1).find_map(|folder| folder.strip_prefix("attempt_")?.parse::<u32>().ok())
    };
    let (count, last) = (logs.len(), logs.iter().filter_map(|(name, _)| attempt(name)).max()?);
    logs.retain(|(name, _)| attempt(name).is_none_or(|number| number == last));
    (logs.len() < count)
        .then(|| format!("the logs hold several attempts, and only `attempt_{last}` was read"))
}

/// `others` are the files that are neither, as `dumps::job` takes them.
pub(super) fn of(
    dumps: Vec<(String, Dump)>,
    mut logs: Vec<(String, Log)>,
    others: &[(String, String, bool)],
    tables: Tables,
    Hints { ranks, naming }: &Hints,
) -> Result<Job> {
    let attempts = keep_last_attempt(&mut logs);
    let has_processes = logs.iter().any(|(_, log)| log.has_processes());
    let logged = has_processes.then(|| log::assemble(&logs, tables.calls.to_vec(), *ranks, naming));
    let mut starts = IndexMap::default();
    let mut job = match logged {
        _ if !dumps.is_empty() => {
            let mut job = dumps::job(dumps, others, tables, *ranks, naming)?;
            match logged {
                Some(Ok((mut logged, own_starts))) if logged.ranks.len() == job.ranks.len() => {
                    starts = own_starts;
                    if logged.guess.is_none() {
                        job.processes = std::mem::take(&mut logged.processes);
                    }
                    job.logged = Some(Box::new(logged));
                }
                Some(Ok((logged, _))) => job.warnings.push(format!(
                    "the calls in NCCL's log went unused, as it is of {} ranks and the dumps are of {}",
                    logged.ranks.len(),
                    job.ranks.len()
                )),
                Some(Err(problem)) => {
                    job.warnings.push(format!("the calls in NCCL's log went unused: {}", problem.message))
                }
                None => {}
            }
            job
        }
        Some(logged) => {
            let job;
            (job, starts) = logged?;
            job
        }
        None => {
            let shows =
                Visibility { medium: "log", not_recorded: "each rank's calls", ..Visibility::default() };
            Job { shows, size_known: ranks.is_some(), ..Job::default() }
        }
    };

    job.warnings.extend(attempts);
    let mut output = Output::default();
    for (name, log) in logs {
        output.add(&name, log.output, starts.get(&name).copied().unwrap_or(0));
    }
    let least = output.identify(&job.processes, job.guess, naming);
    if job.ranks.is_empty() {
        job.ranks.resize_with(job::world_size(least.into(), *ranks)?, Rank::default);
        job.size_known |= output.reports.last().is_some_and(|report| report.gpus == Some(least));
    }
    let size = job.ranks.len() as u32;
    if output.clues.iter().any(|clue| clue.rank >= Some(size)) {
        job.warnings.push(format!("the output names ranks above {}, so it may be of another job", size - 1));
        output.clues.retain(|clue| clue.rank < Some(size));
    }
    Ok(Job { output, ..job })
}
