//! Stored formats. The files in `tests/frozen` were written by a release, and are never edited.

use collcheck::{Schedule, Verdict};
use serde_json::{Value, json};

use collcheck_test_harness::{collcheck, files, load, read};

#[test]
fn format_1_schedules_open_whole() {
    for path in files("tests/frozen", "sched") {
        let schedule = Schedule::from_file(&path).unwrap();
        assert_eq!(Schedule::from_file(path.with_extension("json")).unwrap(), schedule);
        let is_whole = !path.ends_with("schedule-1-incomplete.sched");
        schedule.check().unwrap().assert_verdict(if is_whole {
            Verdict::Safe
        } else {
            Verdict::Inconclusive
        });
    }
}

#[test]
fn the_frozen_schedules_have_every_word_of_the_schema() {
    let samples: String =
        files("tests/frozen", "sched").iter().map(|path| read(path.with_extension("json"))).collect();
    let schema: Value = serde_json::from_str(&read("docs/schedule.schema.json")).unwrap();
    let words = ["Stmt", "Members", "Verb", "CallStmt"].map(|name| words_of(&schema["$defs"][name])).concat();
    assert!(words.len() > 60, "{words:?}");
    let missing: Vec<_> = words.iter().filter(|word| !samples.contains(&format!("\"{word}\""))).collect();
    assert!(missing.is_empty(), "freeze a sample with {missing:?}");
}

/// The fields and the constants that a part of the schema allows.
fn words_of(schema: &Value) -> Vec<String> {
    let items = |key| schema[key].as_array().into_iter().flatten();
    let fields = schema["properties"].as_object().into_iter().flatten();
    (fields.flat_map(|(name, inner)| [vec![name.clone()], words_of(inner)].concat()))
        .chain(items("enum").filter_map(|word| Some(word.as_str()?.to_owned())))
        .chain(items("oneOf").flat_map(words_of))
        .collect()
}

#[test]
fn a_whole_number_may_have_a_point_in_json() {
    let schedule = Schedule::from_json(r#"{"format": 1, "schedule": [{"ranks": 8.0}]}"#).unwrap();
    assert_eq!(schedule.to_string(), "ranks 8\n");
}

#[test]
fn format_2_witnesses_replay() {
    for (name, field) in [
        ("slots", "late"),
        ("threads", "late"),
        ("crash", "crash"),
        ("communicators", "communicator_order"),
        ("lost", "lost"),
        ("tight", "tight"),
        ("hosts", "ranks_per_host"),
    ] {
        let mut witness: Value =
            serde_json::from_str(&read(format!("tests/frozen/witness-2-{name}.json"))).unwrap();
        let status = |witness: &Value| collcheck(&["run", "--witness", "-"], witness.to_string()).status;
        assert_eq!(status(&witness), 1, "{name}");
        witness.as_object_mut().unwrap().remove(field);
        assert_eq!(status(&witness), 0, "{name}");
    }
}

#[test]
fn a_witness_that_does_not_fit_its_schedule_is_refused() {
    let edits = [
        ("format", json!(1)),
        ("format", json!(3)),
        ("slots", json!(0)),
        ("crash", json!({"rank": 0, "before_call": 99})),
        ("late", json!([{"rank": 0, "call": 2, "what": "start"}])),
        ("schedule", json!("ranks")),
        ("without", json!(["luck"])),
        ("communicator_order", json!([{"name": "nobody", "rank": 0}])),
        ("communicator_order", json!([{"name": "a", "rank": 99}])),
        ("late", json!([{"rank": 0, "call": 9, "what": "effect"}])),
        ("late", json!([{"rank": 99, "call": 0, "what": "effect"}])),
    ];
    for (field, value) in edits {
        let mut witness: Value = serde_json::from_str(&read("tests/frozen/witness-2-threads.json")).unwrap();
        witness[field] = value;
        assert_eq!(collcheck(&["run", "--witness", "-"], witness.to_string()).status, 2, "{witness}");
    }
}

#[test]
fn the_published_schema_is_current_and_true() {
    let schema = read("docs/schedule.schema.json");
    assert!(
        schema == collcheck(&["schema"], "").stdout,
        "run `cargo run -- schema > docs/schedule.schema.json`"
    );
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    for path in [files("tests/cases", "sched"), files("tests/frozen", "sched")].concat() {
        validator.validate(&serde_json::from_str(&load(&path).to_json()).unwrap()).unwrap();
    }
    let call = |call: Value| json!({"format": 1, "schedule": [{"call": call}]});
    assert!(validator.is_valid(&call(json!({"name": "sync", "attrs": {"stream": "s"}}))));
    assert!(!validator.is_valid(&call(json!({"name": "sync", "attrs": {"straem": "s"}}))));
    assert!(!validator.is_valid(&call(json!({"name": "snyc"}))));
}
