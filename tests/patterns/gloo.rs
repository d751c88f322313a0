//! The correct patterns on real Gloo.

use crate::{examples, paths, torch};
use collcheck_test_harness::collcheck;

fn agree(flags: &[&str], schedules: usize) -> serde_json::Value {
    let python = torch::python();
    let out = tempfile::tempdir().unwrap();
    let common = [
        "diff",
        "--backend=gloo",
        "--format=json",
        "--python",
        python,
        "--out",
        out.path().to_str().unwrap(),
    ];
    let outcome = collcheck(&[&common, flags].concat(), "");
    let json = outcome.json();
    assert_eq!((outcome.status, json["agreed"].as_u64()), (0, Some(schedules as u64)), "{json:#}");
    assert!(json["elements"]["exact"].as_u64() > Some(0) && json["elements"]["unchecked"] == 0, "{json:#}");
    json
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn the_files_agree_with_gloo() {
    let files = examples().map(|(name, _)| paths(name)).concat();
    let flags = ["--set=replicas=1", "--set=sizes=[2, 2, 0, 5]"];
    agree(&Vec::from_iter(files.iter().map(String::as_str).chain(flags)), files.len());
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn random_parameters_agree_with_gloo() {
    let json = agree(&["--count=20", "--pattern-percent=100", "--fault-percent=0", "--modes=cold"], 20);
    assert!(
        json.is_null()
            || examples().iter().all(|(name, _)| json["coverage"]["patterns"][name].as_u64() > Some(0)),
        "{json:#}"
    );
}
