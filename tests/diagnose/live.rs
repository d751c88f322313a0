//! Dumps and schedules that the installed PyTorch writes now, on Gloo.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{command, torch};
use collcheck_test_harness::{collcheck, read};

/// A dump in JSON, without its clocks and the numbers of its threads.
fn timeless(path: &Path) -> Value {
    let mut dump: Value = serde_json::from_str(&read(path)).unwrap();
    for entry in dump["entries"].as_array_mut().unwrap() {
        entry.as_object_mut().unwrap().retain(|key, _| !key.starts_with("time_") && key != "thread_id");
    }
    dump
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn what_pytorch_writes_is_read() {
    let python = torch::python();
    let folder = tempfile::tempdir().unwrap();
    let ran = Command::new(python).arg("tests/diagnose/live.py").arg(folder.path()).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let forms = ["pickle", "json", "protocol2", "protocol3", "protocol4", "protocol5"];
    for (case, culprits, suspects) in [
        ("wrapped", json!([]), json!([])),
        // These two leave the same dumps, and in the second rank 1 is innocent.
        ("two_stalls", json!([]), json!([1, 4])),
        ("message", json!([]), json!([1, 4])),
        ("first_step", json!([3]), json!([])),
        ("timed_out", json!([2]), json!([])),
        ("killed", json!([5]), json!([])),
    ] {
        for form in forms {
            let (_, found) = command(&[&folder.path().join(case).join(form)]);
            assert_eq!(
                (&found["culprits"], &found["suspects"], &found["healthy"]),
                (&culprits, &suspects, &json!(case == "wrapped")),
                "{case}/{form}: {}",
                found["findings"]
            );
        }
    }
    for rank in 0..6 {
        let [stalled, waiting] = ["two_stalls", "message"]
            .map(|case| timeless(&folder.path().join(format!("{case}/json/trace_{rank}"))));
        assert_eq!(stalled, waiting, "rank {rank}");
    }
    for (name, verdict) in [
        ("Interleaved1F1B", "safe"),
        ("Interleaved1F1B-deferred", "may-hang"),
        ("ZBVZeroBubble", "safe"),
        ("ZBVZeroBubble-deferred", "invalid"),
    ] {
        let imported =
            collcheck(&["import", folder.path().join(format!("{name}.csv")).to_str().unwrap()], "");
        assert_eq!(
            collcheck(&["check", "-", "--format", "json"], &imported.stdout).json()["verdict"],
            verdict,
            "{name}: {}",
            imported.stderr
        );
    }
}
