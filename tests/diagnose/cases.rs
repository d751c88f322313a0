//! What people have after a hang. `tests/logs/README.md` explains each case's `expected.json`.

use std::path::Path;

use collcheck_test_harness::{collcheck, read};
use serde_json::Value;

use crate::{Files, command, diagnosis};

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

#[test]
fn a_real_log_that_is_cut_at_the_end_of_any_line_names_no_other_rank() {
    let mut cuts = 0;
    for case in std::fs::read_dir("tests/logs").unwrap().map(|case| case.unwrap().path()) {
        if !case.file_name().unwrap().to_str().unwrap().starts_with("whole-nccl") {
            continue;
        }
        let expected: Value = serde_json::from_str(&read(case.join("expected.json"))).unwrap();
        let paths = std::fs::read_dir(case.join("input")).unwrap().map(|file| file.unwrap().path());
        let whole: Files = paths.map(|path| (path.display().to_string(), read(&path).into_bytes())).collect();
        for (k, (_, text)) in whole.iter().enumerate() {
            for end in (0..text.len()).filter(|&at| text[at] == b'\n').rev().take(30) {
                let mut files = whole.clone();
                files[k].1.truncate(end + 1);
                let culprits = diagnosis(&files).culprits;
                let is_fair = culprits.iter().all(|&rank| list(&expected["may_name"]).contains(&rank.into()));
                assert!(is_fair, "{} up to byte {end}: {culprits:?}", files[k].0);
                cuts += 1;
            }
        }
    }
    assert!(cuts > 500, "{cuts}");
}
