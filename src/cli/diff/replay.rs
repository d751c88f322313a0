//! `collcheck diff --replay`

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use collcheck_diff::trial::{Record, Trial, TrialSettings, predict};
use collcheck_sim::{Problem, limits};

use super::Args;
use super::cases::Case;
use crate::Error;
use crate::cli::files;
use crate::error::plain;
use collcheck_diff::campaign::{CaseResult, RunResult, Summary, Way};
use collcheck_diff::supervisor::Library;

/// Room for the largest schedule, with every character escaped, and its outputs.
const MOST_LINE_BYTES: u64 = 4 * limits::FILE_BYTES as u64;

pub(super) fn run(args: &Args) -> Result<Summary, Error> {
    let mut records = Vec::new();
    for path in &args.replay {
        read(path, &mut records)?;
    }
    let mut summary = Summary::new(None);
    for number in args.shard.of(records.len() as u64) {
        let (place, record) = &records[number as usize];
        summary.results.push(replay(args, place, record)?);
        let devices = record.devices.iter().cloned().collect();
        summary.recorded_on.insert(Library {
            hardware: record.hardware,
            name: record.library.clone(),
            version: record.version.clone(),
            devices,
        });
    }
    Ok(summary)
}

/// Adds each record with its place, such as `runs.jsonl:3`.
fn read(path: &Path, records: &mut Vec<(String, Record)>) -> Result<(), Error> {
    let failure = |cause| files::failure("read", &path.display().to_string(), &cause);
    let mut reader = BufReader::new(File::open(path).map_err(failure)?);
    for number in 1u64.. {
        let mut line = String::new();
        if reader.by_ref().take(MOST_LINE_BYTES).read_line(&mut line).map_err(failure)? == 0 {
            break;
        }
        if !line.trim().is_empty() {
            let place = format!("{}:{number}", files::shown(path));
            let record = Record::from_json(&line).map_err(|problem| at(&place, *problem))?;
            records.push((place, record));
        }
    }
    Ok(())
}

fn at(place: &str, problem: Problem) -> Error {
    plain(Box::new(Problem { message: format!("{place}: {}", problem.message), ..problem }))
}

fn replay(args: &Args, place: &str, record: &Record) -> Result<CaseResult, Error> {
    let case = Case::read(&format!("{place} ({})", record.name), "", &record.schedule)?;
    let data_seed =
        record.data_seed.parse().map_err(|_| at(place, *Problem::new("`data_seed` is not a number")))?;
    let settings = TrialSettings {
        data_seed,
        large_bytes: record.large_bytes,
        run_invalid: true,
        ..args.trials(record.backend)
    };
    let mut result = CaseResult::new(&case.name, None);
    for run in &record.runs {
        match Trial::new(&case.subject, run.mode, &settings, predict) {
            Ok(trial) => {
                result.runs.push(RunResult::new(
                    Way { mode: run.mode, transport: run.transport },
                    &trial,
                    run.outcome,
                    run.notes.clone(),
                    trial.replay(run),
                ));
            }
            Err(skip) => result.skips.push((run.mode, skip)),
        }
    }
    Ok(result)
}
