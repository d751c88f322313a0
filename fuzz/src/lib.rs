//! What must hold of every schedule that a reader accepts.

use collcheck::{CheckOptions, Error, RunOptions, Schedule, Verdict, Witness};

const BUDGET_STEPS: u64 = 50_000;
const MEMORY_LIMIT_BYTES: u64 = 1 << 16;

/// Bad input is no fault, but its message must be printable.
pub fn accepted<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| assert!(!error.to_string().is_empty())).ok()
}

pub fn exercise(schedule: &Schedule) {
    assert_eq!(&Schedule::parse(&schedule.to_string()).unwrap(), schedule, "the text does not read back");
    assert_eq!(&Schedule::from_json(&schedule.to_json()).unwrap(), schedule, "the JSON does not read back");

    let Some(report) = accepted(schedule.check_with(&CheckOptions::new().budget(BUDGET_STEPS))) else {
        return;
    };
    let verdict = report.verdict();
    assert!(!report.to_string().is_empty());
    if verdict != Verdict::Inconclusive {
        assert_eq!(report.findings().is_empty(), verdict == Verdict::Safe, "{report}");
    }
    let options = RunOptions::new().memory_limit(MEMORY_LIMIT_BYTES);
    let Some(run) = accepted(schedule.run_with(&options)) else { return };
    assert!(!run.to_string().is_empty());
    match verdict {
        Verdict::Safe => assert!(run.finished(), "{report}\n{run}"),
        Verdict::Hangs => assert!(!run.finished(), "{report}\n{run}"),
        _ => {}
    }
    for witness in report.witnesses() {
        let witness = Witness::from_json(&witness.to_json()).unwrap();
        assert!(!schedule.replay(&witness).unwrap().finished(), "a witness finishes for\n{report}");
    }
}

/// A replay takes as much memory as its buffers ask for, so only small ones get one.
pub fn replay(schedule: &Schedule, witness: &Witness) {
    if accepted(schedule.run_with(&RunOptions::new().memory_limit(MEMORY_LIMIT_BYTES))).is_some()
        && let Some(run) = accepted(schedule.replay(witness))
    {
        assert!(!run.to_string().is_empty());
    }
}
