//! Recorded runs against today's simulator. None of this needs a library.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Folder, assert_has, counts, json, root, text};

/// Written by a real run on Gloo, in format 1. It must never be edited.
const SAMPLE: &str = include_str!("gloo-format-1.jsonl");

fn record_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { record_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")).collect()
}

/// A file whose path has `known-bug` in it holds a fault of the library, and must still disagree.
#[test]
fn every_committed_record_replays() {
    let records = root().join("records");
    let files = record_files(&records);
    let is_software = |file: &PathBuf| file.starts_with(records.join("software-device"));
    if files.iter().all(is_software) {
        _ = writeln!(std::io::stderr(), "NO GPU RUNS REPLAYED: records/ holds no runs from a GPU");
    }
    for file in files {
        let is_known_bug = file.strip_prefix(&records).unwrap().to_string_lossy().contains("known-bug");
        let report = json(Folder::new().diff("--replay").arg(&file), is_known_bug.into());
        for library in report["recorded_on"].as_array().unwrap() {
            let hardware = if is_software(&file) { "software-device" } else { "gpu" };
            assert!(library["hardware"] == hardware, "{} is in the wrong folder: {library}", file.display());
        }
    }
}

#[test]
fn format_1_still_replays() {
    let folder = Folder::new();
    let report = json(&mut folder.write("runs.jsonl", SAMPLE).diff("--replay runs.jsonl"), 0);
    assert_eq!(counts(&report), [4, 4, 0, 0]);
    assert_eq!(report["recorded_on"][0]["name"], "gloo");
    assert!(report["elements"]["bounded"].as_u64() > Some(0));
}

/// Written by a real run on the software device, with one hang. It must never be edited.
#[test]
fn format_1_from_the_software_device_still_replays_and_says_so() {
    let folder = Folder::new();
    folder.write("runs.jsonl", include_str!("nccl-cpu-format-1.jsonl"));
    let report = json(&mut folder.diff("--replay runs.jsonl"), 0);
    assert_eq!(counts(&report), [2, 2, 0, 0]);
    assert_eq!(report["recorded_on"][0]["hardware"], "software-device");
    assert_has(&text(&mut folder.diff("--replay runs.jsonl"), 0), "not a GPU");
}

fn replay_changed(line: usize, change: impl FnOnce(&mut Value), status: i32) -> String {
    let mut record = serde_json::from_str(SAMPLE.lines().nth(line).unwrap()).unwrap();
    change(&mut record);
    text(&mut Folder::new().write("runs.jsonl", &record.to_string()).diff("--replay runs.jsonl"), status)
}

#[test]
fn a_record_that_the_simulator_does_not_match_disagrees() {
    let other_sum = |record: &mut Value| {
        record["schedule"] = record["schedule"].as_str().unwrap().replace("avg", "sum").into()
    };
    assert_has(&replay_changed(0, other_sum, 1), "the digest of its buffers");
    let other_float = |record: &mut Value| record["runs"][0]["outputs"][1]["samples"][0][2][1] = 0.into();
    assert_has(&replay_changed(0, other_float, 1), "rank 1: element");
    let hung = |record: &mut Value| record["runs"][0]["outcome"] = "hung".into();
    assert_has(&replay_changed(0, hung, 1), "says `safe`, and the real run did not finish");
    let finished = |record: &mut Value| record["runs"][0]["outcome"] = "finished".into();
    assert_has(&replay_changed(1, finished, 1), "says `hangs`, and the real run finished");
}

#[test]
fn a_damaged_record_is_never_a_pass() {
    assert_has(
        &replay_changed(0, |record| record["format"] = 2.into(), 2),
        "runs.jsonl:1: the record has format 2",
    );
    assert_has(&replay_changed(0, |record| record["schedule"] = "ranks".into(), 2), "runs.jsonl:1");
    assert_has(
        &replay_changed(0, |record| record["runs"][0]["outputs"] = Value::Array(Vec::new()), 1),
        "0 ranks",
    );
    let far = |record: &mut Value| record["runs"][0]["outputs"][0]["samples"][0][1] = u64::MAX.into();
    assert_has(&replay_changed(0, far, 1), "the schedule has none");
    assert_has(&replay_changed(0, |record| record["runs"] = Value::Array(Vec::new()), 3), "no pass");

    let folder = Folder::new();
    folder.write("cut.jsonl", &SAMPLE[..SAMPLE.len() - 9]).write("empty.jsonl", "");
    assert_has(&text(&mut folder.diff("--replay cut.jsonl"), 2), "cut.jsonl:4: this is not a record");
    assert_has(&text(&mut folder.diff("--replay empty.jsonl"), 3), "no pass");
}

#[test]
fn a_record_cannot_steer_the_terminal() {
    let said = replay_changed(0, |record| record["library"] = "gloo\u{1b}[2J".into(), 0);
    assert_has(&said, r"gloo\u{1b}[2J");
}
