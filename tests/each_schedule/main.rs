//! One test for each schedule in the repository: it gets the verdict on its `# expect:` line and the
//! explanation in its snapshot, and it keeps the laws that hold for every schedule.

use std::path::Path;

use collcheck::{CheckOptions, Report, Schedule, Verdict};
use collcheck_sim::flat::{Call, Flat};
use collcheck_sim::{expand, syntax};
use collcheck_test_harness::{collcheck, load};
use collcheck_verify::Settings;

datatest_stable::harness! {
    { test = schedule, root = "tests", pattern = r"^(cases|rules|schedules)/.*\.sched$" },
    { test = example, root = "examples", pattern = r"^[^/]*\.sched$" },
}

fn example(path: &Path, text: String) -> datatest_stable::Result<()> {
    schedule(path, text)
}

fn schedule(path: &Path, text: String) -> datatest_stable::Result<()> {
    let (schedule, name) = (load(path), path.to_str().unwrap());
    let report = schedule.check()?;
    assert_eq!(
        text.lines().find_map(|line| line.strip_prefix("# expect: ")),
        Some(&*outcome(&report)),
        "{report}"
    );
    assert_eq!(Schedule::parse(&schedule.to_string())?, schedule);
    assert_eq!(Schedule::from_json(&schedule.to_json())?, schedule);
    for witness in report.witnesses() {
        let replay =
            collcheck(&["run", "--witness", "-", "--no-values", "--format", "json"], witness.to_json());
        assert_eq!(replay.json()["ending"], "stuck");
    }

    let sets = report.hangs_without();
    if sets.first().is_some_and(|set| !set.is_empty()) {
        let favours = sets.iter().fold(CheckOptions::new(), |options, set| options.assume(set[0]));
        let granted = schedule.check_with(&favours)?;
        let is_tight = granted.witnesses().iter().any(|witness| witness.to_json().contains("\"tight\""));
        granted.assert_verdict(if is_tight { Verdict::MayHang } else { Verdict::Safe });
    }

    let ast = syntax::parse(&text).unwrap();
    let flat = Flat::read(&ast, &expand::expand(&ast).unwrap()).unwrap();
    let written_out = flat.to_string();
    let again = Schedule::parse(&written_out)?.check()?;
    assert_eq!((again.verdict(), again.hangs_without()), (report.verdict(), sets), "{written_out}");

    let direct = expand::expand_flat(&flat).unwrap();
    let calls = |flat: &Flat| Vec::from_iter(flat.calls().map(Call::without_origin));
    assert_eq!(calls(&Flat::read(&ast, &direct).unwrap()), calls(&flat));
    let verdict = collcheck_verify::verdicts(&[direct], |it| Settings::new(it.assumed, it.buffer_limit))[0];
    assert!(verdict == report.verdict() || ast.gaps().next().is_some(), "{verdict}");

    if let Some(repaired) = schedule.fix()?.text() {
        Schedule::parse(repaired)?.check()?.assert_verdict(Verdict::Safe);
    }

    let printed = collcheck(&["check", name], "");
    // A safe schedule has no explanation, bar what it assumes.
    if printed.status != 0 || printed.stdout.lines().count() > 2 {
        let id = name.trim_start_matches("tests/").trim_end_matches(".sched").replace('/', "-");
        insta::with_settings!({ prepend_module_to_snapshot => false }, { insta::assert_snapshot!(id, printed.stdout, name) });
    }
    Ok(())
}

/// As an `# expect:` line has it.
fn outcome(report: &Report) -> String {
    match report.verdict() {
        Verdict::MayHang => format!("may-hang {}", serde_json::json!(report.hangs_without())),
        Verdict::Invalid => format!("invalid {}", report.findings()[0].kind.name()),
        verdict => verdict.to_string(),
    }
}
