//! Stacks in reports, and the alignment of ranks by them.

use std::fs;

use collcheck::{EditAction, FindingKind, Schedule, Verdict};
use serde_json::Value;

use crate::{Ran, collcheck, record, scripts, torch};

/// The findings of a script in `scripts/stacks`, and the report's text. The saved schedule must say the same.
fn findings_of(script: &str) -> (Vec<Value>, String) {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("job.sched");
    let flags = ["--format=json", "--ranks=2", "-o", saved.to_str().unwrap(), "--", script];
    let mut command = record(torch::python(), &scripts().join("stacks"), &flags);
    let ran = Ran::new(command.env("PYTHONHASHSEED", "0")).expect(1, "invalid");
    let later = Ran::new(collcheck(folder.path()).args(["check", "--format=json", "job.sched"]));
    assert_eq!(later.json["findings"], ran.json["findings"]);
    let text = ran.json["recording"]["text"].as_str().unwrap().to_owned();
    (ran.json["findings"].as_array().unwrap().clone(), text)
}

/// The one whose message has these words.
#[track_caller]
fn about<'a>(findings: &'a [Value], words: &str) -> &'a Value {
    let found: Vec<_> =
        findings.iter().filter(|it| it["message"].as_str().unwrap().contains(words)).collect();
    let messages: Vec<_> = findings.iter().map(|it| &it["message"]).collect();
    assert_eq!(found.len(), 1, "{words}: {messages:#?}");
    found[0]
}

#[track_caller]
fn assert_has(text: &Value, words: &str) {
    assert!(text.as_str().unwrap().contains(words), "{words} is not in {text}");
}

/// Such as `names.py:12`, for the first line of that file which has the code.
fn line_of(file: &str, code: &str) -> String {
    let source = fs::read_to_string(scripts().join("stacks").join(file)).unwrap();
    let line = 1 + source.lines().position(|line| line.contains(code)).unwrap();
    format!("{}:{line}", file.trim_start_matches("site-packages/"))
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn an_odd_call_is_named_with_its_branch_and_a_wrong_argument_stays_one() {
    let (findings, text) = findings_of("odd_calls.py");
    let line = |code| line_of("odd_calls.py", code);
    for (group, call, cause) in [
        ("`extra`", "            evaluate(group)", "`if rank == 0 and step == 1`"),
        ("`skipped`", "# the skipped one", "`if step != 1 or rank == 0`"),
        ("`uneven`", "# the uneven one", "`for _ in range(3 - rank)`"),
        ("`read_at_once`", "torch.int64).sum().item()", "`if rank == 0`"),
    ] {
        let finding = about(&findings, group);
        assert_has(&finding["message"], &format!("rank 0 makes all_reduce on {group} ({}", line(call)));
        assert_has(&finding["help"], &format!("have {cause}"));
        let repairs = finding["repairs"].as_array().unwrap();
        let mut edits = repairs.iter().flat_map(|repair| repair["edits"].as_array().unwrap());
        assert!(edits.all(|edit| edit["action"] == "insert" || edit["action"] == "remove"), "{finding}");
    }
    let extra = about(&findings, "`extra`");
    let functions =
        extra["places"][0]["stack"].as_array().unwrap().iter().filter(|it| it["is_library"] == false);
    assert_eq!(
        Vec::from_iter(functions.map(|it| &it["function"])),
        ["<module>", "extra", "evaluate", "total"]
    );
    assert_has(&extra["help"], "and the next call");
    assert!(text.contains("the stacks part in `extra`"), "{text}");

    let dropped = &about(&findings, "`dropped_layer`")["places"][0];
    assert!(dropped["step"] == 2 && dropped["module"] == "b", "{dropped}");

    assert_has(&about(&findings, "`branches`")["message"], "with count=");
    assert_has(&about(&findings, "`two_ifs`")["message"], "with dtype=");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn an_odd_message_is_named_with_its_branch_and_a_wrong_size_stays_one() {
    let (findings, text) = findings_of("odd_messages.py");
    for (group, call, cause) in [
        ("`extra_send", "# the extra one", "`if step == 1`"),
        ("`skipped_recv", "# the unreceived one", "`if step != 1`"),
    ] {
        let finding = about(&findings, group);
        assert_eq!(finding["places"][0]["at"], line_of("odd_messages.py", call), "{text}");
        assert!(finding["help"].as_str().unwrap().starts_with(cause), "{text}");
    }
    about(&findings, "rank 0 sends count=4 to rank 1, which expects count=8");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_race_has_the_programs_names_and_a_librarys_lines() {
    let (findings, text) = findings_of("names.py");
    let gradient = about(&findings, "reads `head.weight.grad` while all_reduce");
    assert_eq!(gradient["places"][0]["step"], 2);
    assert_has(&gradient["help"], &format!("before {}", line_of("names.py", "optimizer.step()")));
    about(
        &findings,
        "compute on stream `lanes[1]` reads `batches[1]` while compute on stream `other_stream`",
    );
    // Both stand at one line of the script.
    for (tensor, code) in [("`self.bucket`", "zero_()"), ("`self.norms`", "sqrt()")] {
        let finding = about(&findings, tensor);
        assert_eq!(finding["places"][0]["at"], line_of("names.py", "engine.train()"));
        assert_has(&finding["help"], &format!("before {}", line_of("site-packages/overlapper.py", code)));
    }
    assert!(text.contains("stream `reduce_stream` is a library's, made at overlapper.py:"), "{text}");
}

/// A loop that makes `step`, then `log` under an `if`. Both go through one helper.
const ORIGINS: &str = r#"
origins {
  frame 0 file="t.py" line=11 function="train" code="step()" loop 10 "for batch in loader"
  frame 1 file="t.py" line=13 function="train" code="log()" loop 10 "for batch in loader" if 12 "if rank == 0"
  frame 2 file="t.py" line=3 function="total" code="all_reduce(x) <b>"
  stack 0 = 0, 2
  stack 1 = 1, 2
}"#;

fn with_origins(first: &str, second: &str) -> Schedule {
    let calls = |text: &str| {
        text.replace('S', "all_reduce world count=4 stack=0;").replace('L', "all_reduce world stack=1 count=")
    };
    Schedule::parse(&format!("ranks 2\non 0 {{ {} }}\non 1 {{ {} }}{ORIGINS}", calls(first), calls(second)))
        .unwrap()
}

#[test]
fn the_odd_call_is_found_wherever_its_effect_shows() {
    for (first, second, kind) in [
        // It looks like the others, so only the last call is left over.
        ("S L4; S S", "S S S", FindingKind::MissingCall),
        ("S L1; S S", "S S S", FindingKind::Mismatch),
        // The ranks were stopped after equally many calls.
        ("S L1; S L1;", "S L1; S S", FindingKind::Mismatch),
        // Rank 0 was stopped at once, and rank 1 seems to come to that call later.
        ("S L1;", "S S L1;", FindingKind::Mismatch),
    ] {
        let report = with_origins(first, second).check().unwrap();
        let finding = &report.findings()[0];
        assert!(
            finding.kind == kind
                && finding.message.starts_with("rank 0 makes all_reduce on `world` (t.py:13)"),
            "{report}"
        );
        assert!(finding.help.starts_with("have `if rank == 0` (t.py:12) go the same way"), "{report}");
        let mut edits = finding.repairs.iter().flat_map(|repair| &repair.edits);
        assert!(edits.all(|edit| matches!(edit.action, EditAction::Insert | EditAction::Remove)), "{report}");
    }
}

#[test]
fn calls_that_have_met_their_likes_are_not_taken_for_one_with_other_arguments() {
    let report = |logging: &str, calls: &str| {
        let stepping = "loop 10 \"for batch in loader\"\n";
        let origins = ORIGINS.replacen(stepping, &format!("{} {logging}\n", stepping.trim_end()), 1);
        let (step, log) = ("all_reduce world count=4 stack=0", "all_reduce world count=1 stack=1");
        let text = format!(
            "ranks 2\n{}\non 0 {{ {log} }}; on 1 {{ {step} }}{origins}",
            calls.replace('S', step).replace('L', log)
        );
        Schedule::parse(&text).unwrap().check().unwrap()
    };
    let (own_if, same_if) = ("if 9 \"if is_parallel\"", "unless 12 \"if rank == 0\"");
    for (branch, before, message, help) in [
        (own_if, "S; L; S", "rank 0 makes all_reduce on `world` (t.py:13)", "have `if rank == 0`"),
        (
            same_if,
            "S; L; S",
            "(t.py:11) where rank 0 calls all_reduce on `world` (t.py:13)",
            "have `if rank == 0`",
        ),
        (own_if, "", "with count=4, but rank 0 uses count=1", "on rank 1, give all_reduce"),
    ] {
        let report = report(branch, before);
        let finding = &report.findings()[0];
        assert!(finding.message.contains(message) && finding.help.starts_with(help), "{report}");
        assert_eq!(finding.help.contains("count="), before.is_empty(), "{report}");
    }
}

#[test]
fn an_odd_all_to_all_is_one_finding() {
    let exchange = |count| {
        format!("all_to_all_v world send_counts=[{count} for k in 0..3] recv_counts=[{count} for k in 0..3]")
    };
    let step = format!("{} stack=0", exchange(4));
    let text = format!("ranks 3\n{step}; on 0 {{ {} stack=1 }}; {step}{ORIGINS}", exchange(1));
    let report = Schedule::parse(&text).unwrap().check().unwrap();
    let [finding] = report.findings() else { panic!("{report}") };
    assert!(finding.message.starts_with("only rank 0 makes all_to_all_v on `world` (t.py:13)"), "{report}");
}

#[test]
fn a_call_that_a_whole_group_makes_alone_may_be_on_the_wrong_one() {
    let calls = "on 2, 3 { all_reduce world count=1 stack=1 }; all_reduce world count=4 stack=0";
    let text = format!("ranks 4\ncomm tp = split rank % 2\ncomm dp = split rank / 2\n{calls}{ORIGINS}");
    let report = Schedule::parse(&text).unwrap().check().unwrap();
    let help = &report.findings()[0].help;
    assert!(help.contains("a group that leaves out ranks 0 and 1, in place of `world`"), "{report}");
    // `dp` has just those ranks, but nothing says that it is the group which was meant.
    assert!(!help.contains("`dp`"), "{report}");
}

#[test]
fn a_librarys_odd_call_in_the_last_step_points_at_the_users_loop() {
    let text = r#"ranks 2
all_reduce world count=1 stack=0 step=1; all_reduce world count=4 stack=1 step=1
on 0 { all_reduce world count=1 stack=0 step=2 }
all_reduce world count=4 stack=1 step=2; all_reduce world count=2 stack=2 step=2
origins {
  frame 0 file="t.py" line=5 function="main" code="progress()" loop 4 "while True"
  frame 1 file="lib.py" line=11 function="progress" code="prefetch()" library if 10 "if batches"
  frame 2 file="lib.py" line=12 function="progress" code="step()" library
  frame 3 file="t.py" line=6 function="main" code="finish()"
  stack 0 = 0, 1; stack 1 = 0, 2; stack 2 = 3
}"#;
    let report = Schedule::parse(text).unwrap().check().unwrap();
    let advice = "if `while True` (t.py:4) runs out of data sooner on rank 1";
    assert!(report.findings()[0].help.starts_with(advice), "{report}");
}

#[test]
fn what_a_waiting_rank_never_got_to_is_no_second_finding() {
    let step = "all_reduce world count=4 stack=0";
    let calls = format!("{step}; on 0 {{ all_reduce other count=1 stack=1 }}; on 1 {{ {step} }}");
    let text = format!("ranks 2\ncomm other = [0, 1]\n{calls}{ORIGINS}");
    let report = Schedule::parse(&text).unwrap().check().unwrap();
    let [finding] = report.findings() else { panic!("{report}") };
    assert!(finding.message.starts_with("rank 0 makes all_reduce on `other`"), "{report}");
    assert_eq!(finding.places[1].label, "rank 1 goes on to this instead");
}

#[test]
fn fix_adds_the_odd_call_and_keeps_the_stacks() {
    let fix = with_origins("S L1; S L1;", "S L1; S S").fix().unwrap();
    let edits: Vec<_> = fix.repairs().iter().flat_map(|repair| &repair.edits).collect();
    assert!(edits.iter().all(|edit| edit.action != EditAction::Change), "{fix}");
    let text = fix.text().unwrap();
    assert!(text.contains("stack 1 = 1, 2"), "{text}");
    Schedule::parse(text).unwrap().check().unwrap().assert_verdict(Verdict::Safe);
}

#[test]
fn the_page_has_the_stacks_as_text() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("job.sched"), with_origins("S L1; S", "S S").to_string()).unwrap();
    collcheck(folder.path()).args(["check", "job.sched", "--html=page.html"]).output().unwrap();
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(
        page.contains("the stacks part in <code>train</code>") && page.contains("if rank == 0:"),
        "{page}"
    );
    assert!(!page.contains("(x) <b>"));
}

#[test]
fn bad_origins_are_refused() {
    let many = format!("frame 0 file=\"a\"; stack 0 = 0{}", ", 0".repeat(256));
    for (calls, entries, message) in [
        ("sync stack=1", "", "there is no stack 1"),
        ("sync step=1 step=2", "", "`step` is given twice"),
        ("sync step=-1", "", "expected a number from 0 to"),
        ("origins {}", "", "`origins` is given twice"),
        ("group { origins {} }", "", "must stand at the top level"),
        ("", "stack 0 = 4", "there is no frame 4 above"),
        ("", "frame 0 line=3", "needs a `file` or a `function`"),
        ("", "frame 0 file=\"a\"; frame 0 file=\"b\"", "frame 0 is given twice"),
        ("", "stream \"s\" stack=0", "there is no stack 0 above"),
        ("", "fram 0", "no entry `fram`"),
        ("", &many, "more than the limit of 256 frames"),
    ] {
        let text = format!("ranks 1\n{calls}\norigins {{\n{entries}\n}}");
        let error = Schedule::parse(&text).and_then(|schedule| schedule.check()).unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}
