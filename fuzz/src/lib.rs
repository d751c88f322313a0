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

/// Reads the bytes as files, which `<FILE>` parts. What is accepted gets a diagnosis that keeps its
/// own rules, and a schedule that loads.
pub fn exercise_files(mut bytes: &[u8], prefix: &str) {
    use collcheck_trace::input::{Input, read_memory};
    const BETWEEN: &[u8] = b"<FILE>";
    let mut files = Vec::new();
    while !bytes.is_empty() {
        let end = bytes.windows(BETWEEN.len()).position(|window| window == BETWEEN).unwrap_or(bytes.len());
        files.push((format!("{prefix}{}", files.len()), bytes[..end].to_vec()));
        bytes = bytes.get(end + BETWEEN.len()..).unwrap_or(&[]);
    }
    let imported = match read_memory(&files, None) {
        Err(_) => return,
        Ok(Input::Pipeline(pipeline)) => pipeline.import(files[0].1.len() % 2 == 0).ok(),
        Ok(Input::Job(mut job)) => {
            let found = collcheck_trace::diagnose::diagnose(&mut job);
            assert!(found.culprits.is_empty() || found.healthy == Some(false));
            assert!(found.missing.is_empty() || found.healthy != Some(true));
            assert!(found.culprits.iter().chain(&found.suspects).all(|&rank| (rank as usize) < found.ranks));
            match collcheck_trace::import::import(&mut job) {
                Ok((import, _)) => Some(import),
                Err(problem) => {
                    assert!(
                        problem.message.contains("no call") || problem.message.contains("limit"),
                        "{}",
                        problem.message
                    );
                    None
                }
            }
        }
    };
    if let Some(import) = imported {
        Schedule::parse(&import.text).unwrap();
    }
}
