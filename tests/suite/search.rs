//! The choices of the model, at sizes that the exhaustive explorer cannot reach.

use collcheck::{CheckOptions, Favour, Schedule, Verdict};

use collcheck_test_harness::{check, collcheck, load};

#[test]
fn a_spent_budget_is_never_safe() {
    let schedule = load("tests/schedules/grid-in-one-group.sched");
    let report = schedule.check_with(&CheckOptions::new().budget(1000)).unwrap();
    report.assert_verdict(Verdict::Inconclusive);
    assert!(report.to_string().contains("--budget"), "{report}");
    assert_eq!(
        collcheck(&["check", "tests/schedules/grid-in-one-group.sched", "--budget=1000"], "").status,
        3
    );
}

#[test]
fn a_doubt_about_dropped_data_advises_what_settles_it() {
    let schedule = |before_stops: &str| {
        format!(
            "ranks 2
             assume async-host, buffering
             comm c1 = [1, 0]
             comm c2 = [0, 1]
             comm c3 = shrink c2 without [1] aborting
             begin_capture g stream=s1
             group {{ all_gather c2 count=2 stream=s1; gather c1 count=1 root=0 stream=s1
                     all_gather c2 count=2 stream=s1; reduce c1 count=2 root=0 stream=s1 }}
             end_capture g
             scatter c2 count=2 root=0
             replay g stream=s3
             group {{ reduce_scatter c1 count=2; gather c2 count=2 root=0 }}
             replay g stream=s1
             {before_stops}
             on 0 {{ init c3 }}
             on 1 {{ revoke c2 }}
             host_barrier world
             revoke c1"
        )
    };
    let report = check(&schedule(""));
    report.assert_verdict(Verdict::Inconclusive);
    let text = report.to_string();
    assert!(text.contains("`host_barrier`") && !text.contains("--budget"), "{text}");
    check(&schedule("sync_device; host_barrier world")).assert_verdict(Verdict::Safe);
}

#[test]
fn a_schedule_without_choices_needs_no_budget() {
    let report = load("tests/cases/train-3d.sched").check_with(&CheckOptions::new().budget(0)).unwrap();
    report.assert_verdict(Verdict::Safe);
}

#[test]
fn a_ring_of_pair_communicators_is_safe_however_its_groups_are_written() {
    let ring = |groups: &str| {
        format!(
            "ranks 512
             comm even = split rank / 2
             comm odd = split (rank + 1) % ranks / 2
             {groups}"
        )
    };
    check(&ring("group { all_reduce even count=1; all_reduce odd count=1 }")).assert_verdict(Verdict::Safe);
    let towards_next = "if rank % 2 { group { all_reduce odd count=1; all_reduce even count=1 } }
                        else { group { all_reduce even count=1; all_reduce odd count=1 } }";
    check(&ring(towards_next)).assert_verdict(Verdict::Safe);
}

#[test]
fn a_hang_in_every_order_is_found_without_listing_the_orders() {
    let text = "ranks 1024
                comm row = split rank / 32
                comm column = split rank % 32
                group { all_reduce row count=8; if rank != 7 { all_reduce column count=8 } }";
    let report = Schedule::parse(text).unwrap().check_with(&CheckOptions::new().budget(0)).unwrap();
    report.assert_verdict(Verdict::Hangs);
    assert_eq!(report.findings()[0].ranks, [7]);
}

#[test]
fn unpolled_launches_may_hang_at_any_size() {
    let text = "ranks 1024
                comm a = split 0 nonblocking
                comm b = split 0 nonblocking
                all_reduce a count=8 stream=s1; all_reduce b count=8 stream=s2; poll a; poll b";
    assert_eq!(check(text).hangs_without(), [[Favour::Concurrency]]);
}

#[test]
fn the_buffer_limit_is_inclusive() {
    let schedule = load("examples/send-first.sched");
    let verdict = |bytes| schedule.check_with(&CheckOptions::new().buffer_limit(bytes)).unwrap().verdict();
    assert_eq!([verdict(4096), verdict(4095)], [Verdict::MayHang, Verdict::Hangs]);
}

#[test]
fn the_bytes_to_buffer_are_those_of_the_worst_moment() {
    let exchange = |count| {
        format!("send world peer=(1 - rank) count={count}; recv world peer=(1 - rank) count={count}\n")
    };
    let report =
        check(&format!("ranks 2; all_to_all world count=1000000\n{}{}", exchange(2), exchange(4096)));
    assert_eq!(report.findings()[0].buffered_bytes, Some(16384), "{report}");
}
