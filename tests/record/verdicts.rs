//! The scripts in `scripts/`, each run as its header says:
//!
//! ```text
//! # run: RANKS ARGUMENT... => VERDICT [KIND][; finishes][; torch VERSION...]
//! ```
//!
//! The first finding must point at each line that ends in `# here`. For each argument, one finding must point
//! at all lines that end in `# here: ARGUMENT`, or without a verdict, what is missing must name them. The
//! expectations are model-labelled: they follow from PyTorch's source, not from runs on GPUs.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::{Ran, collcheck, record, scripts, torch};

/// Such as `2.13`.
fn version(python: &str) -> &'static str {
    static VERSION: OnceLock<String> = OnceLock::new();
    VERSION.get_or_init(|| {
        let probe = "from importlib.metadata import version; print(*version('torch').split('.')[:2], sep='.', end='')";
        String::from_utf8(Command::new(python).args(["-c", probe]).output().unwrap().stdout).unwrap()
    })
}

pub fn run_all(name: &str) {
    let python = torch::python();
    let file = format!("{name}.py");
    let source = fs::read_to_string(scripts().join(&file)).unwrap();
    let runs: Vec<_> =
        source.lines().filter_map(|line| line.strip_prefix("# run: ")?.split_once(" => ")).collect();
    assert!(!runs.is_empty());
    for (arguments, expected) in runs {
        let versions = expected.split_once("; torch ").map(|(_, versions)| versions);
        if versions.is_some_and(|versions| !versions.split(' ').any(|each| each == version(python))) {
            _ = writeln!(
                std::io::stderr(),
                "SKIPPED {file} {arguments}: not for PyTorch {}",
                version(python)
            );
            continue;
        }
        println!("{file} {arguments}");
        run(python, &file, &source, &arguments.split(' ').collect::<Vec<_>>(), expected);
    }
}

fn run(python: &str, file: &str, source: &str, arguments: &[&str], expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("job.sched");
    let flags = ["--format=json", "--ranks", arguments[0], "-o", saved.to_str().unwrap(), "--", file];
    let words: Vec<_> = expected.split(';').next().unwrap().split(' ').collect();
    let status = match words[0] {
        "safe" => 0,
        "inconclusive" => 3,
        _ => 1,
    };
    // With one seed, the ranks share one import of PyTorch.
    let seed = if file == "set_order.py" { "" } else { "0" };
    let ran = Ran::new(record(python, &scripts(), &flags).args(&arguments[1..]).env("PYTHONHASHSEED", seed))
        .expect(status, words[0]);
    assert!(ran.json.get("errors").is_none() && ran.json["warnings"] == serde_json::json!([]), "{ran}");
    if status == 0 || expected.contains("; finishes") {
        assert!(ran.json["recording"]["complete"] == true && ran.json["calls"].as_u64() > Some(0), "{ran}");
    }
    let marked = |mark: &str| -> Vec<String> {
        let lines = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with(mark));
        lines.map(|(number, _)| format!("{file}:{number}")).collect()
    };
    let mut cases: Vec<_> = arguments.iter().map(|word| marked(&format!("# here: {word}"))).collect();
    cases.retain(|lines| !lines.is_empty());
    if status == 1 {
        let findings = ran.json["findings"].as_array().unwrap();
        let points_at = |finding: &Value, lines: &[String]| {
            let places = finding["places"].as_array().unwrap();
            words.get(1).is_none_or(|kind| finding["kind"] == *kind)
                && lines.iter().all(|at| places.iter().any(|place| place["at"] == *at))
        };
        let mut first = marked("# here");
        if let [only] = cases.as_slice() {
            first.extend(only.iter().cloned());
        }
        assert!(cases.len() > 1 || !first.is_empty());
        assert!(points_at(&findings[0], &first), "the first finding does not point at {first:?}\n{ran}");
        for lines in &cases {
            assert!(findings.iter().any(|it| points_at(it, lines)), "nothing points at {lines:?}\n{ran}");
        }
        let text = ran.json["recording"]["text"].as_str().unwrap();
        assert!(first.iter().all(|at| text.contains(at)), "{ran}");
    } else if status == 3 {
        let schedule = fs::read_to_string(&saved).unwrap();
        for at in cases.concat() {
            let is_named = |line: &str| line.starts_with("incomplete") && line.contains(&format!("{at}:"));
            assert!(schedule.lines().any(is_named), "nothing is missing at {at}\n{ran}");
        }
    }
    // The saved schedule says the same, away from the script.
    let later = Ran::new(collcheck(folder.path()).args(["check", "--format=json", "job.sched"]));
    assert_eq!(later.expect(status, words[0]).json["findings"], ran.json["findings"]);
}

macro_rules! scripts {
    ($($name:ident)*) => {
        $(#[test] #[ignore = "needs PyTorch: run tests/run"] fn $name() { run_all(stringify!($name)) })*

        #[test]
        fn every_script_with_a_header_is_run() {
            for path in fs::read_dir(scripts()).unwrap().map(|entry| entry.unwrap().path()) {
                if fs::read_to_string(&path).is_ok_and(|source| source.starts_with("# run: ")) {
                    let name = path.file_stem().unwrap().to_str().unwrap();
                    assert!([$(stringify!($name)),*].contains(&name), "{name}");
                }
            }
        }
    };
}

scripts! {
    collectives cuda_api ddp groups overlap pipeline serving sharded spawned transformer
    bystanders disagreement missing_wait one_name_two_groups opposite_orders rank_zero_alone send_first
    compiled early_exit gpus graphs lifetimes orders threads
    set_order skipped_group uneven_batches unseen
}
