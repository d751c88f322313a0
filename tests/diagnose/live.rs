//! Dumps and schedules that the installed PyTorch writes now, on Gloo.

use std::process::Command;

use serde_json::json;

use crate::{command, torch};
use collcheck_test_harness::collcheck;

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
        // Gloo records no message, so either may be waiting for the other.
        ("two_stalls", json!([]), json!([1, 4])),
        ("first_step", json!([3]), json!([])),
        ("timed_out", json!([2]), json!([])),
        // Gloo marks rank 4's failed call as finished, and rank 5's file may only be lost.
        ("killed", json!([]), json!([4, 5])),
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
