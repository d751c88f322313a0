//! What scripts rely on: flags, exit statuses and JSON fields. A release adds files to `tests/frozen`,
//! and never edits one.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use collcheck_test_harness::{collcheck, files, read};

fn frozen(prefix: &str, extension: &str) -> Vec<String> {
    let paths = files("tests/frozen", extension).into_iter();
    let texts: Vec<_> = paths
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(prefix))
        .map(read)
        .collect();
    assert!(!texts.is_empty(), "nothing frozen starts with {prefix}");
    texts
}

/// The first words of the entries in one section or more of a help text.
fn entries(help: &str, is_wanted: fn(&str) -> bool) -> Vec<String> {
    let is_entry = |line: &&str| matches!(line.find(|c| c != ' '), Some(2 | 6));
    let lines = help.split("\n\n").filter(|section| is_wanted(section)).flat_map(str::lines).filter(is_entry);
    lines.map(|line| line.trim().split("  ").next().unwrap().to_owned()).collect()
}

#[test]
fn the_flags_are_the_frozen_ones() {
    let mut current = BTreeSet::new();
    for command in entries(&collcheck(&["-h"], "").stdout, |section| section.starts_with("Commands:")) {
        let help = if command == "help" { continue } else { collcheck(&[&command, "-h"], "").stdout };
        for entry in entries(&help, |_| true).iter().filter(|entry| entry.starts_with('-')) {
            let flags = entry.split([' ', ',']).filter(|word| word.starts_with('-'));
            current.extend(flags.map(|flag| format!("{command} {flag}")));
        }
    }
    let mut known = BTreeSet::new();
    for line in frozen("flags-", "txt").iter().flat_map(|text| text.lines()) {
        let (command, flags) = line.split_once(' ').unwrap();
        known.extend(flags.split(' ').map(|flag| format!("{command} {flag}")));
    }
    let (gone, new) =
        (Vec::from_iter(known.difference(&current)), Vec::from_iter(current.difference(&known)));
    assert!(gone.is_empty(), "released flags are gone: {gone:?}");
    assert!(new.is_empty(), "list these in a new tests/frozen/flags-N.txt: {new:?}");
}

#[derive(Deserialize)]
struct Answer {
    command: String,
    status: i32,
    fields: BTreeSet<String>,
}

/// Such as `.findings[].ranks[] number`. A null has no type to keep.
fn fields(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    found.insert(path.to_owned());
    match value {
        Value::Object(object) => {
            object.iter().for_each(|(key, it)| fields(&format!("{path}.{key}"), it, found))
        }
        Value::Array(items) => items.iter().for_each(|item| fields(&format!("{path}[]"), item, found)),
        Value::String(_) => _ = found.insert(format!("{path} string")),
        Value::Number(_) => _ = found.insert(format!("{path} number")),
        Value::Bool(_) => _ = found.insert(format!("{path} bool")),
        Value::Null => {}
    }
}

#[test]
fn statuses_and_json_fields_stay() {
    for line in frozen("answers-", "jsonl").iter().flat_map(|text| text.lines()) {
        let answer: Answer = serde_json::from_str(line).unwrap();
        let outcome = collcheck(&Vec::from_iter(answer.command.split(' ').chain(["--format", "json"])), "");
        let mut found = BTreeSet::new();
        fields("", &outcome.json(), &mut found);
        let gone = Vec::from_iter(answer.fields.difference(&found));
        assert_eq!((outcome.status, gone), (answer.status, Vec::new()), "{}", answer.command);
    }
}
