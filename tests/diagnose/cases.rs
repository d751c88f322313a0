//! What people have after a hang. `tests/logs/README.md` explains each case's `expected.json`.

use std::path::Path;

use collcheck_test_harness::{collcheck, read};
use serde_json::Value;

use crate::command;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// How the answer to a case falls short.
fn shortcoming(case: &Path) -> Option<String> {
    let expected: Value = serde_json::from_str(&read(case.join("expected.json"))).unwrap();
    let input = case.join("input");
    let (_, found) = command(&[&input]);
    let page = tempfile::TempDir::new().unwrap();
    let page = page.path().join("page.html");
    let text = collcheck(&["diagnose", input.to_str().unwrap(), "--html", page.to_str().unwrap()], "").stdout;
    let (culprits, suspects) = (list(&found["culprits"]), list(&found["suspects"]));
    let is_fair =
        |verdict: &Value| found["healthy"] == *verdict || (verdict.is_null() && found["healthy"] == false);
    let mentions = |words: &Value| text.to_lowercase().contains(&words.as_str().unwrap().to_lowercase());
    let checks = [
        ("culprits", list(&expected["culprits"]).iter().all(|rank| culprits.contains(rank))),
        ("may_name", culprits.iter().all(|rank| list(&expected["may_name"]).contains(rank))),
        (
            "suspects_include",
            list(&expected["suspects_include"])
                .iter()
                .all(|rank| culprits.contains(rank) || suspects.contains(rank)),
        ),
        ("healthy", list(&expected["healthy"]).iter().any(is_fair)),
        ("must_mention", list(&expected["must_mention"]).iter().all(mentions)),
        ("one screen and a page", text.lines().count() <= 36 && page.exists()),
    ];
    checks.iter().find(|(_, holds)| !holds).map(|(field, _)| format!("{}: {field}\n{text}", case.display()))
}

#[test]
fn every_case_meets_its_expectations() {
    let cases = std::fs::read_dir("tests/logs").unwrap().map(|case| case.unwrap().path());
    let cases: Vec<_> = cases.filter(|case| case.is_dir()).collect();
    let wrong: Vec<_> = cases.iter().filter_map(|case| shortcoming(case)).collect();
    assert!(cases.len() >= 25 && wrong.is_empty(), "{}", wrong.join("\n"));
}
