//! Schedules that were taken from a job. Those in `tests/frozen/headings` say so only in comments.

use collcheck::{CheckOptions, Schedule, Verdict, Witness};

use collcheck_test_harness::{check, collcheck, load, read};

const WHOLE: &str = "ranks 2\nmade_from \"a recording of train.py\" ranks=2\nall_reduce world count=1\n";

#[test]
fn an_incomplete_schedule_is_never_safe_and_keeps_its_findings() {
    let cut = format!("{WHOLE}incomplete \"rank 1 stops at train.py:7\"\n");
    check(WHOLE).assert_verdict(Verdict::Safe);
    let schedule = Schedule::parse(&cut).unwrap();
    for copy in [Schedule::parse(&schedule.to_string()), Schedule::from_json(&schedule.to_json())] {
        let report = copy.unwrap().check_with(&CheckOptions::new().fewest_slots()).unwrap();
        assert_eq!((report.verdict(), report.slots_needed()), (Verdict::Inconclusive, None));
        assert!(report.to_string().contains("rank 1 stops at train.py:7"), "{report}");
    }
    check(&format!("{cut}on 0 {{ all_reduce world count=1 }}")).assert_verdict(Verdict::Hangs);
    assert_eq!(collcheck(&["check", "-"], &cut).status, 3);
}

#[test]
fn a_recording_without_communication_checks_nothing() {
    check(&WHOLE.replace("all_reduce world count=1", "init world; destroy world"))
        .assert_verdict(Verdict::Inconclusive);
    check(&WHOLE.replace("all_reduce world count=1", "host_barrier world")).assert_verdict(Verdict::Safe);
}

#[test]
fn the_number_of_ranks_cannot_be_changed() {
    let imported = collcheck(&["import", "tests/dumps/ok_ddp_buckets"], "").stdout;
    let old =
        ["recording", "import", "pipeline"].map(|name| read(format!("tests/frozen/headings/{name}.sched")));
    for text in [WHOLE.to_owned(), imported].iter().chain(&old) {
        for command in ["check", "run", "expand", "print", "shrink"] {
            let outcome = collcheck(&[command, "-", "--ranks", "1024"], text);
            assert!(
                outcome.status == 2 && outcome.stderr.contains("says nothing of 1024"),
                "{}",
                outcome.stderr
            );
        }
        let own = collcheck(&["check", "-", "--format=json"], text).json();
        let same = collcheck(&["check", "-", "--format=json", &format!("--ranks={}", own["ranks"])], text);
        assert_eq!(same.json(), own);

        let mut schedule = Schedule::parse(text).unwrap();
        schedule.set_ranks(1);
        assert!(schedule.check().unwrap_err().message().contains("says nothing of 1"));
    }
}

#[test]
fn an_import_that_guesses_a_ranks_calls_is_not_safe() {
    let dumps = [0, 1, 3].map(|rank| format!("tests/dumps/ok_ddp_buckets/comm_lib_trace_rank_{rank}"));
    let imported = collcheck(&["import", &dumps[0], &dumps[1], &dumps[2]], "").stdout;
    let report = check(&imported);
    assert!(report.to_string().contains("the calls of rank 2, without a dump, are guessed"), "{report}");
    report.assert_verdict(Verdict::Inconclusive);
}

#[test]
fn a_heading_alone_says_as_much() {
    load("tests/frozen/headings/import.sched").check().unwrap().assert_verdict(Verdict::Safe);
    let cut = read("tests/frozen/headings/cut-short.sched");
    for text in [cut.clone(), format!("\u{feff}{}", cut.replace('\n', "\r\n"))] {
        let report = check(&Schedule::parse(&text).unwrap().to_string());
        report.assert_verdict(Verdict::Inconclusive);
        assert!(report.to_string().contains("the recording of rank 0 stops"), "{report}");
    }
    let witness = Witness::from_json(&read("tests/frozen/headings/recording-witness.json")).unwrap();
    assert!(!load("tests/frozen/headings/recording.sched").replay(&witness).unwrap().finished());
}

#[test]
fn the_users_own_remarks_and_names_mean_nothing() {
    let text = "# Imported from my notes of last week.\nranks 2\nproc incomplete() { sync }\nincomplete()";
    assert_eq!(collcheck(&["check", "-", "--ranks=4"], text).status, 0);
}

#[test]
fn a_recording_shrinks_to_fewer_ranks() {
    let text = WHOLE.replace('2', "8") + "on 0 { all_reduce world count=1 }";
    assert_eq!(collcheck(&["shrink", "-", "--format=json"], text).json()["after"]["ranks"], 2);
}
