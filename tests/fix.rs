//! Repairs: `fix`, and the help of `check`.

use collcheck::{EditAction, Schedule, Verdict};
use collcheck_generate::{Mix, generate};
use collcheck_test_harness::{check, collcheck, read};

fn fixed(text: &str) -> String {
    let fix = Schedule::parse(text).unwrap().fix().unwrap();
    let repaired = fix.text().unwrap_or_else(|| panic!("{fix}"));
    check(repaired).assert_verdict(Verdict::Safe);
    repaired.to_owned()
}

/// `None` if the run does not finish.
fn values(text: &str) -> Option<serde_json::Value> {
    let run = collcheck(&["run", "-", "--format=json"], text);
    (run.status == 0).then(|| run.json()["buffers"].take())
}

#[test]
fn nine_in_ten_generated_faults_are_mended_and_keep_their_values() {
    let mix = Mix { fault_percent: 100, max_count: 64, ..Mix::default() };
    let texts = (0..).map(|seed| (seed, generate(seed, &mix).text()));
    let faulty =
        texts.map(|(seed, text)| (seed, check(&text).verdict(), text)).filter(|it| it.1 != Verdict::Safe);
    let mut left = Vec::new();
    for (seed, verdict, text) in faulty.take(1000) {
        let fix = Schedule::parse(&text).unwrap().fix().unwrap();
        let Some(repaired) = fix.text() else {
            left.push(format!("seed {seed}, {verdict}: {fix}"));
            continue;
        };
        check(repaired).assert_verdict(Verdict::Safe);
        if let (Verdict::MayHang, Some(before)) = (verdict, values(&text)) {
            assert!(Some(before) == values(repaired), "seed {seed}:\n{text}\n{fix}");
        }
    }
    println!("{}{} of 1000 were mended", left.concat(), 1000 - left.len());
    assert!(left.len() <= 100);
}

#[test]
fn loops_and_comments_stay() {
    let ring = "# A ring.\nranks 8\nfor step in 0..50 {\n  compute # the work\n  send world peer=((rank + 1) % ranks) count=4\n  recv world peer=((rank - 1) % ranks) count=4\n}\n";
    let logging = "ranks 4\nfor step in 0..5 {\n  all_reduce world count=8\n  # Only rank 0 logs.\n  if rank == 0 { all_reduce world count=1 dtype=i64 }\n}\n";
    let one_step =
        "ranks 4\nfor step in 0..9 {\n  all_reduce world count=(8 + (rank == 2 && step == 7))\n}\n";
    let race = "ranks 2\nbuffer x f32 8\nfor step in 0..3 {\n  all_reduce world count=8 in=x out=x stream=comm\n  compute read=x # the norm\n}\n";
    let examples = ["crossed-communicators", "one-thread"].map(|name| read(format!("examples/{name}.sched")));
    let all = [ring, logging, one_step, race, &examples[0], &examples[1]]
        .map(|text| Schedule::parse(text).unwrap().fix().unwrap().to_string());
    insta::assert_snapshot!(all.join("\n"));
}

#[test]
fn graphs_windows_and_memory_are_told_what_is_missing() {
    let graphs = "ranks 2
begin_capture small\nall_reduce world count=1\nend_capture small
begin_capture large\nall_reduce world count=8\nend_capture large\n";
    let windows =
        "ranks 2; buffer x f32 4; buffer y f32 4\nregister world window=x\nregister world window=y\n";
    let put = "put world peer=(1 - rank) count=4 in=x out=y\n";
    let wait = "wait_signal world peer=(1 - rank)\n";
    let texts = [
        format!("{graphs}on 0 {{ replay small }}\nall_gather world count=2"),
        format!("{graphs}on 0 {{ replay small }}\non 1 {{ replay large }}"),
        format!("{graphs}on 0 {{ replay small }}\non 1 {{ all_reduce world count=1 }}"),
        format!("{graphs}on 0 {{\nbegin_capture more\nall_reduce world count=2\nend_capture more\n}}"),
        format!("{graphs}replay small\ndestroy world"),
        format!("{windows}on 0 {{ {put} }}\non 1 {{ signal world peer=0 }}\ncompute read=y"),
        format!("{windows}{put}{wait}compute read=y\non 0 {{ {put} }}\non 1 {{ {wait} }}"),
        format!("{windows}for step in 0..2 {{\n{put}{wait}compute read=y\n}}"),
        format!("{windows}{wait}{put}"),
        format!("{}on 0 {{ replay small }}", graphs.replace("ranks 2", "ranks 4")),
        "ranks 1; buffer x f32 4\ncompute read=x stream=side\nfree x".to_owned(),
        "ranks 1; buffer x f32 4\ncompute write=x\nhost_access read=x".to_owned(),
    ];
    let help = |text: &String| {
        fixed(text);
        check(text).findings()[0].help.clone()
    };
    insta::assert_snapshot!(texts.iter().map(help).collect::<Vec<_>>().join("\n"));
}

#[test]
fn messages_of_one_link_keep_their_order() {
    let text = "ranks 2; buffer x i32 9 = i + rank; buffer y i32 5 = 7 * i
        on 0 { all_reduce world count=9; recv world peer=1 count=5 out=x; recv world peer=1 count=5 out=y }
        on 1 { group { all_reduce world count=9; send world peer=0 count=5 in=x; send world peer=0 count=5 in=y } }";
    assert_eq!(values(&fixed(text)).unwrap(), values(text).unwrap());
}

#[test]
fn a_group_over_three_communicators_is_mended_at_once() {
    let calls = "all_reduce world count=1; all_reduce b count=1; all_reduce a count=1";
    let report = check(&format!(
        "ranks 2; comm a = split 0; comm b = split 0; on 0 {{ {calls} }}; on 1 {{ group {{ {calls} }} }}"
    ));
    assert_eq!(report.findings()[0].repairs[0].verdict, Verdict::Safe, "{report}");
}

#[test]
fn an_uneven_form_is_told_its_own_arguments() {
    let report = check("ranks 3; all_gather_v world counts=[4, 4 * (rank == 2), 4 * (rank != 2)]");
    assert_eq!(
        report.findings()[0].help,
        "on rank 2, give all_gather_v on `world` (line 1) `counts=[4, 0, 4]`"
    );
}

#[test]
fn a_call_on_one_rank_has_both_ways_out_and_a_call_on_most_has_one() {
    let ways = |condition: &str| {
        let report = check(&format!(
            "ranks 4\nif {condition} {{ all_reduce world count=1 dtype=i64 }}\nall_reduce world count=8"
        ));
        let edits = report.findings()[0].repairs.iter().map(|repair| &repair.edits[0]);
        edits.map(|edit| (edit.action, edit.ranks.clone())).collect::<Vec<_>>()
    };
    assert_eq!(ways("rank == 0"), [(EditAction::Insert, vec![1, 2, 3]), (EditAction::Remove, vec![0])]);
    assert_eq!(ways("rank != 0"), [(EditAction::Insert, vec![0])]);
}

#[test]
fn a_repair_that_leaves_other_findings_says_so() {
    let text = "ranks 3; buffer x f32 4\nall_reduce world count=(1 + (rank == 0))\ncompute write=x stream=side\ncompute read=x";
    assert!(
        check(text).findings().iter().all(|finding| finding.help.contains("other findings are left")),
        "{}",
        check(text)
    );
    fixed(text);
}

#[test]
fn the_command_writes_only_what_is_safe() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out.sched");
    let fix = |text: &str, flags: &[&str]| {
        collcheck(&[&["fix", "-", "-o", out.to_str().unwrap()], flags].concat(), text)
    };

    let hopeless = "ranks 1; buffer x f32 8; copy from=x[..6] to=x[2..]";
    let outcome = fix(hopeless, &[]);
    assert!(
        outcome.status == 3 && outcome.stdout.starts_with("not repaired") && !out.exists(),
        "{}",
        outcome.stdout
    );
    assert!(check(hopeless).findings()[0].help.ends_with("(not verified)"));

    let ring = read("examples/send-first.sched");
    assert_eq!(fix(&format!("{ring}incomplete \"cut short\""), &[]).status, 3);
    assert!(!out.exists());
    for flags in [&[][..], &["--assume=buffering,async-host"], &["--ranks=3", "--set=n=5"]] {
        let outcome = fix(&ring, &[flags, &["--format=json"]].concat());
        assert_eq!((outcome.status, outcome.json()["text"].as_str()), (0, Some(&*read(&out))));
        check(&read(&out)).assert_verdict(Verdict::Safe);
    }
    let json = Schedule::parse(&ring).unwrap().to_json();
    Schedule::from_json(&collcheck(&["fix", "-"], json).stdout)
        .unwrap()
        .check()
        .unwrap()
        .assert_verdict(Verdict::Safe);
}

#[test]
fn a_recording_is_told_the_programs_lines() {
    let outcome = collcheck(&["fix", "tests/frozen/headings/recording.sched"], "");
    assert_eq!(outcome.status, 0);
    insta::assert_snapshot!(outcome.stderr);
}

#[test]
fn a_change_that_only_makes_the_verdict_milder_is_not_offered() {
    for name in ["lists-that-differ", "sync-inside-the-device-loop", "sync-keeps-a-rank-from-its-abort"] {
        let report = check(&read(format!("tests/schedules/{name}.sched")));
        let mut repairs = report.findings().iter().flat_map(|finding| &finding.repairs);
        assert!(repairs.all(|repair| repair.verdict == Verdict::Safe), "{report}");
    }
}

#[test]
fn a_shared_threads_finalize_is_grouped() {
    let repaired = fixed(
        "ranks 2\nshared_thread 0\ngroup { all_reduce world count=8 }\nsync\nfinalize world\ndestroy world\n",
    );
    assert!(repaired.contains("group { finalize world }"), "{repaired}");
}

#[test]
fn calls_that_are_written_out_keep_a_variable_that_is_defined_twice() {
    let text = "ranks 2
        let v = 1; buffer x i32 1 = v
        let v = 2; buffer y i32 1 = v; buffer z i32 1 = v
        proc tx() { send world peer=(1 - rank) count=1 in=x }
        proc rx() { recv world peer=(1 - rank) count=1 out=y }
        tx(); rx()
        if rank == 0 { tx(); rx() } else { rx(); tx() }";
    let repaired = fixed(text);
    assert!(!repaired.contains("proc") && values(text).is_some(), "{repaired}");
    assert_eq!(values(&repaired), values(text));
}
