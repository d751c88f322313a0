//! `--baseline` accepts what was known, and never what is new.

use std::fs;

use collcheck_test_harness::{Outcome, collcheck};
use tempfile::TempDir;

const HEAD: &str = "ranks 2\nbuffer x f32 8\nbuffer y f32 8\nbuffer z f32 8\n";
const RACE: &str = "all_reduce world count=8 in=x out=x stream=s\ncompute read=x\n";
const OTHER_RACE: &str = "all_reduce world count=8 in=y out=y stream=t\ncompute read=y\n";
const HANG: &str = "send world peer=(1 - rank) count=8\nrecv world peer=(1 - rank) count=8\n";
const OTHER_HANG: &str = "send world peer=(1 - rank) count=4\nrecv world peer=(1 - rank) count=4\n";
const MISMATCH: &str = "all_reduce world count=(1 + rank)\n";
const OTHER_MISMATCH: &str = "all_gather world count=(5 + rank)\n";

struct Folder(TempDir);

impl Folder {
    fn accepting(calls: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let outcome = folder.run(calls, "--write-baseline", &[]);
        assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
        folder
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn run(&self, calls: &str, flag: &str, more: &[&str]) -> Outcome {
        fs::write(self.path("job.sched"), format!("{HEAD}{calls}")).unwrap();
        collcheck(&[&["check", &self.path("job.sched"), flag, &self.path("known.json")], more].concat(), "")
    }

    fn check(&self, calls: &str) -> Outcome {
        self.run(calls, "--baseline", &["--format=json"])
    }
}

#[test]
fn an_entry_survives_lines_that_move() {
    for known in [RACE, HANG, MISMATCH, &[RACE, HANG, MISMATCH, OTHER_HANG].concat()] {
        let outcome =
            Folder::accepting(known).check(&format!("# new\n\nsync\n{}", known.replace('\n', "\n\n")));
        let report = outcome.json();
        assert!(outcome.status == 0 && report["warnings"].as_array().unwrap().is_empty(), "{report:#}");
        assert!(report["assumptions"].to_string().contains("baseline"), "{report:#}");
    }
}

#[test]
fn a_known_finding_hides_no_new_one() {
    let new = [(OTHER_RACE, "race"), (OTHER_HANG, "deadlock"), (OTHER_MISMATCH, "mismatch")];
    for known in [RACE, HANG, MISMATCH] {
        let folder = Folder::accepting(known);
        for (new, kind) in new {
            for calls in [[known, new], [new, known]] {
                let outcome = folder.check(&calls.concat());
                let findings = outcome.json()["findings"].as_array().unwrap().clone();
                assert!(
                    outcome.status == 1 && findings.iter().all(|it| it["kind"] == kind),
                    "{}",
                    outcome.stdout
                );
                let first =
                    1 + HEAD.lines().count() + if calls[0] == new { 0 } else { known.lines().count() };
                let place = &findings[0]["places"][0];
                let line = place["origin"]["line"].as_u64().or(place["line"].as_u64()).unwrap() as usize;
                assert!((first..first + new.lines().count()).contains(&line), "{}", outcome.stdout);
            }
        }
    }
}

#[test]
fn a_second_finding_that_reads_alike_is_new() {
    for known in [RACE, HANG] {
        let twice = format!("{known}sync_device\n{known}");
        assert_eq!(Folder::accepting(known).check(&twice).status, 1, "{known}");
        assert_eq!(Folder::accepting(&twice).check(&twice).status, 0, "{known}");
    }
}

#[test]
fn more_races_are_accepted_than_a_report_shows() {
    let races: String = (0..20)
        .map(|at| format!("compute write=x stream=s tag=t{at}\ncompute read=x\nsync_device\n"))
        .collect();
    let folder = Folder::accepting(&races);
    assert_eq!(folder.check(&races).json()["baseline"]["accepted"].as_array().unwrap().len(), 20);
    assert_eq!(folder.check(&(races + OTHER_RACE)).status, 1);
}

#[test]
fn an_entry_that_matches_nothing_is_reported() {
    let outcome = Folder::accepting(&[RACE, HANG].concat()).check(HANG);
    let report = outcome.json();
    assert_eq!((outcome.status, &report["baseline"]["unmatched"][0]["kind"]), (0, &"race".into()));
    assert!(report["warnings"][0]["message"].as_str().unwrap().contains("no longer matches"));
}

#[test]
fn what_cannot_be_looked_past_is_no_answer() {
    let folder = Folder(tempfile::tempdir().unwrap());
    let large = ["--ranks=2000", "--format=json"];
    let ring = "send world peer=((rank + 1) % ranks) count=8\nrecv world peer=((rank - 1) % ranks) count=8";
    assert_eq!(folder.run(ring, "--write-baseline", &large).status, 3);
    let outcome = folder.run(ring, "--baseline", &large);
    assert!(outcome.status == 3 && outcome.json()["undecided"].as_str().unwrap().contains("may hide"));
}

#[test]
fn writing_again_keeps_reasons_and_loses_nothing() {
    let folder = Folder::accepting(RACE);
    let read = || fs::read_to_string(folder.path("known.json")).unwrap();
    fs::write(folder.path("known.json"), read().replace("\"count\"", "\"reason\": \"theirs\", \"count\""))
        .unwrap();
    assert_eq!(folder.run(&[RACE, HANG].concat(), "--write-baseline", &[]).status, 0);
    let written = read();
    assert!(written.contains("theirs") && written.contains("deadlock"), "{written}");
    assert_eq!(folder.run("nonsense(", "--write-baseline", &[]).status, 2);
    assert_eq!(folder.run("incomplete \"cut\"", "--write-baseline", &[]).status, 3);
    assert_eq!(read(), written);

    for (other, cause) in
        [("{\"name\": 1}", "not a baseline"), ("{\"format\": 2, \"accepted\": 0}", "format 2")]
    {
        fs::write(folder.path("known.json"), other).unwrap();
        assert_eq!(folder.run(RACE, "--write-baseline", &[]).status, 2);
        let outcome = folder.run(RACE, "--baseline", &[]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
        assert_eq!(read(), other);
    }
}

#[test]
fn format_1_baselines_open() {
    let files = ["tests/frozen/baseline-1/job.sched", "tests/frozen/baseline-1/known.json"];
    assert_eq!(collcheck(&["check", files[0]], "").status, 1);
    let outcome = collcheck(&["check", files[0], "--baseline", files[1], "--format=json"], "");
    assert_eq!((outcome.status, outcome.json()["baseline"]["accepted"].as_array().unwrap().len()), (0, 3));
}
