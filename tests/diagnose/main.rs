//! `collcheck diagnose` and `collcheck import`.

mod cases;
mod files;
mod imports;
mod live;
mod logs;
mod mutations;
mod nccl;
mod output;
mod property;
mod samples;
mod simulation;
use collcheck_test_support::torch;
mod writer;

use collcheck::{Schedule, Verdict};
use collcheck_trace::Job;
use collcheck_trace::diagnose::{Diagnosis, diagnose};
use collcheck_trace::input::{Input, read_memory};
use serde_json::Value;

type Files = Vec<(String, Vec<u8>)>;

fn job(files: &Files) -> Box<Job> {
    match read_memory(files, None).unwrap() {
        Input::Job(job) => job,
        Input::Pipeline(_) => panic!("a pipeline"),
    }
}

fn diagnosis(files: &Files) -> Diagnosis {
    diagnose(&mut job(files))
}

/// The verdict, the first finding's kind, and the culprits.
fn answer(files: &Files) -> (Option<bool>, &'static str, Vec<u32>) {
    let found = diagnosis(files);
    (found.healthy, found.findings.first().map_or("", |finding| finding.kind.name()), found.culprits)
}

/// What `check` says of the imported schedule.
fn verdict(files: &Files) -> Verdict {
    let (import, _) = collcheck_trace::import::import(&mut job(files)).unwrap();
    Schedule::parse(&import.text).unwrap().check().unwrap().verdict()
}

/// The status and the object of `collcheck diagnose --format json`.
fn command(paths: &[&std::path::Path]) -> (i32, Value) {
    let mut args = vec!["diagnose", "--format", "json"];
    args.extend(paths.iter().map(|path| path.to_str().unwrap()));
    let outcome = collcheck_test_harness::collcheck(&args, "");
    (outcome.status, outcome.json())
}

/// The pickles of one case of `tests/dumps`.
fn sample(case: &str) -> Files {
    let names = (0..8).map(|rank| format!("comm_lib_trace_rank_{rank}"));
    names
        .filter_map(|name| {
            std::fs::read(format!("tests/dumps/{case}/{name}")).ok().map(|bytes| (name, bytes))
        })
        .collect()
}
