//! Crashes, aborts and what survives them.

use collcheck::{CheckOptions, Favour, Report, Schedule, Verdict, Witness};

use collcheck_test_harness::{check, collcheck, load, read};

fn crashing(schedule: &Schedule, rank: u32) -> Report {
    let report = schedule.check_with(&CheckOptions::new().crash(rank)).unwrap();
    for witness in report.witnesses() {
        assert!(!schedule.replay(&Witness::from_json(&witness.to_json()).unwrap()).unwrap().finished());
    }
    report
}

#[test]
fn the_recovery_is_safe_wherever_its_rank_crashes() {
    let report = crashing(&load("examples/recovery.sched"), 3);
    report.assert_verdict(Verdict::Safe);
    assert_eq!(report.crashes().iter().map(|stretch| stretch.points).sum::<usize>(), 13);
}

#[test]
fn it_does_not_outlive_a_rank_that_it_counts_on() {
    let report = crashing(&load("examples/recovery.sched"), 1);
    report.assert_verdict(Verdict::MayHang);
    assert_eq!((&report.crashes()[0].waiting, &report.findings()[0].ranks), (&vec![0, 2], &vec![1]));
}

#[test]
fn aborts_must_share_a_group() {
    let text = read("tests/schedules/aborts-one-after-the-other.sched");
    assert_eq!(check(&text).hangs_without(), [[Favour::AsyncHost]]);
    check(&text.replace("abort a\nabort b", "group { abort a; abort b }")).assert_verdict(Verdict::Safe);
}

#[test]
fn a_crash_harms_nobody_once_the_others_have_all_that_they_need() {
    let text = "ranks 4\nall_reduce world count=8\nsync\nhost_barrier world\nif rank < 3 { compute }\n";
    let outcome = collcheck(&["check", "-", "--crash", "3"], text);
    assert_eq!(outcome.status, 1);
    insta::assert_snapshot!(outcome.stdout);
}

#[test]
fn work_that_a_peer_has_seen_finish_cannot_be_cut_short() {
    let text =
        "ranks 64; all_reduce world count=8; on 1..64 { sync }; host_barrier world; on 0 { abort world }";
    check(text).assert_verdict(Verdict::Safe);
    assert_eq!(check(&text.replace("host_barrier world;", "")).hangs_without(), [[]]);
}

#[test]
fn a_recovery_is_proved_at_scale() {
    let text = "ranks 256
                comm c = split 0 nonblocking
                comm rest = split -(rank == 0)
                for k in 0..4 { all_reduce c count=8; poll c timeout=10 }
                on 0 { crash }
                abort c
                all_reduce rest count=8";
    check(text).assert_verdict(Verdict::Safe);
}

#[test]
fn a_shrink_renumbers_the_survivors_and_needs_only_them() {
    let text = "ranks 4; comm rest = shrink world without [1]; buffer x i32 1 = rank
                on 1 { crash }
                init rest; broadcast rest count=1 root=1 in=x out=x";
    assert_eq!(collcheck_test_harness::x_after(text, 3), [2.0]);
}

#[test]
fn destroy_waits_for_nobody_after_a_finalize() {
    let ending = |first: &str| {
        check(&format!(
            "ranks 2; comm c = [0, 1]; {first}; on 0 {{ destroy c; host_barrier world }}; on 1 {{ host_barrier world; destroy c }}"
        ))
    };
    ending("finalize c").assert_verdict(Verdict::Safe);
    ending("sync").assert_verdict(Verdict::MayHang);
}

#[test]
fn a_crash_that_cannot_be_tried_is_bad_usage() {
    for (text, rank) in [("ranks 2; sync", "2"), ("ranks 2; shared_thread 0; sync", "0")] {
        assert_eq!(collcheck(&["check", "-", "--crash", rank], text).status, 2);
    }
    assert_eq!(collcheck(&["check", "-", "--crash", "0"], "ranks 2").status, 0);
}

#[test]
fn a_teardown_does_not_count_on_a_poll_that_may_have_timed_out() {
    let text = read("tests/schedules/aborts-after-a-timeout.sched");
    for later_work in ["", "compute\n"] {
        let report = check(&text.replace("abort tp", &format!("{later_work}abort tp")));
        assert_eq!(report.hangs_without(), [[Favour::AsyncHost]], "{report}");
    }
    // The barrier keeps a peer from dropping the data that the first abort waits for.
    let patient = text.replace(" timeout=1000", "");
    assert_eq!(check(&patient).hangs_without(), [[Favour::AsyncHost]]);
    check(&patient.replace("\nabort dp", "\nhost_barrier world\nabort dp")).assert_verdict(Verdict::Safe);
    check(&text.replace("abort tp\nabort dp", "group { abort tp; abort dp }")).assert_verdict(Verdict::Safe);
    // A launch that never connects queues nothing to wait for.
    let alone = text.replace("all_reduce", "on 0 { all_reduce").replace("=1000", "=1000 }");
    check(&alone).assert_verdict(Verdict::Safe);
}

#[test]
fn a_hang_that_takes_no_crash_says_so() {
    let schedule =
        Schedule::parse("ranks 2; all_reduce world count=8; host_barrier world; on 0 { abort world }");
    let text = crashing(&schedule.unwrap(), 1).to_string();
    assert!(text.contains("this takes no crash") && text.contains("stuck in some orders"), "{text}");
}
