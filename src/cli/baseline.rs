//! `--baseline` and `--write-baseline`.

use std::path::{Path, PathBuf};

use collcheck_sim::Problem;
use collcheck_sim::text::{count, printable};
use serde::Serialize;
use serde_json::{Value, json};

use crate::baseline::{self, Baseline, Entry};
use crate::error::plain;
use crate::files::{self, Destination, Kind};
use crate::{CheckOptions, Error, Report, Schedule, Verdict};

#[derive(clap::Args)]
#[group(id = "baseline_flags")]
pub(super) struct BaselineFlags {
    /// Accept the findings in this file, so that only new ones fail
    #[arg(long, value_name = "FILE", conflicts_with = "write_baseline")]
    baseline: Option<PathBuf>,
    /// Accept all that is found now, and save it for `--baseline`
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
}

/// Checks schedules against the baseline, if there is one.
pub(super) struct Gate {
    baseline: Option<(PathBuf, Baseline)>,
    destination: Option<Destination>,
}

/// What is said of the baseline after the reports.
#[derive(Default)]
pub(super) struct Summary {
    pub text: String,
    json: Option<Value>,
}

impl BaselineFlags {
    /// Reads the file, or refuses now a place where it could not be written.
    pub fn open(&self, inputs: &[impl AsRef<Path>]) -> Result<Gate, Error> {
        let destination = Destination::if_given(&self.write_baseline, Kind::Baseline, inputs)?;
        let baseline = match (&self.baseline, &self.write_baseline) {
            (Some(path), _) => Some((path.clone(), Baseline { entries: read(path)?, accepts_all: false })),
            (_, Some(path)) => {
                let is_there = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
                let entries = if is_there { read(path)? } else { Vec::new() };
                Some((path.clone(), Baseline { entries, accepts_all: true }))
            }
            _ => None,
        };
        Ok(Gate { baseline, destination })
    }
}

fn read(path: &Path) -> Result<Vec<Entry>, Error> {
    baseline::parse(&files::read(path)?.1).map_err(|mut problem| {
        problem.message = format!("cannot read {}: {}", files::shown(path), printable(&problem.message));
        plain(problem)
    })
}

impl Gate {
    /// The file that it writes, with its flag.
    pub fn output(&self) -> (&str, &Option<Destination>) {
        ("--write-baseline", &self.destination)
    }

    /// With `is_cut_short`, only what makes the schedule `invalid` is accepted.
    pub fn check(
        &self,
        schedule: &Schedule,
        options: &CheckOptions,
        is_cut_short: bool,
    ) -> Result<Report, Error> {
        match &self.baseline {
            Some((_, baseline)) => baseline.check(schedule, options, is_cut_short),
            None => schedule.check_with(options),
        }
    }

    /// After the last check. It writes the file, unless some input `has_failed`, or else warns in the first
    /// report of the entries that nothing matched.
    pub fn close(&self, mut reports: Vec<&mut Report>, has_failed: bool) -> Result<Summary, Error> {
        let Some((path, baseline)) = &self.baseline else { return Ok(Summary::default()) };
        let (name, met) = (files::shown(path), baseline.met(&reports));
        let is_whole = !has_failed && reports.iter().all(|report| report.verdict() == Verdict::Safe);
        let found = |entry: &Entry| met.iter().find(|it| it.key == entry.key).map_or(0, |it| it.count);
        let unmatched = Vec::from_iter(baseline.entries.iter().filter(|entry| found(entry) < entry.count));
        let (mut text, mut is_written) = (String::new(), false);
        match &self.destination {
            // What was not seen this time may still be there.
            Some(_) if !is_whole && (has_failed || !unmatched.is_empty()) => {
                text = format!("  {name} was not written, as not everything could be checked\n");
            }
            Some(destination) => {
                destination.write(&baseline::to_json(&met))?;
                let findings = count(met.iter().map(|entry| entry.count as u64).sum(), "finding");
                (text, is_written) = (format!("  saved {findings} in {name}\n"), true);
            }
            None => {
                let warning = |entry: &&Entry| {
                    let matches = match found(entry) {
                        0 => "no longer matches a finding".to_owned(),
                        some => format!("matches {some} of its {} findings", entry.count),
                    };
                    let message = printable(&format!("an entry of {name} {matches}: {}", entry.message));
                    *Problem::new(message).help(match is_whole {
                        true => "delete it, or write the file again with `--write-baseline`",
                        false => "it may only be hidden, as long as the verdict is not `safe`",
                    })
                };
                reports.iter_mut().take(1).for_each(|it| it.warnings.extend(unmatched.iter().map(warning)));
            }
        }
        let file = path.to_string_lossy();
        let json = json!({ "file": file, "written": is_written, "accepted": met, "unmatched": unmatched });
        Ok(Summary { text, json: Some(json) })
    }
}

impl Summary {
    /// The command's JSON, with the field `baseline` if there is one.
    pub fn added_to(&self, object: &impl Serialize) -> Value {
        let mut object = json!(object);
        self.json.iter().for_each(|summary| object["baseline"] = summary.clone());
        object
    }
}
