//! Who is blamed.

use collcheck_test_harness::load;

#[test]
fn findings_name_the_root_cause_and_not_its_victims() {
    let culprits: [(&str, &[u32]); 28] = [
        ("race-in-each-pass-of-a-recorded-loop", &[0, 1]),
        ("additions-in-different-iterations", &[2, 3]),
        ("skipped-exchange-of-uneven-counts", &[2]),
        ("skips-in-different-iterations", &[1, 2]),
        ("skipped-exchange-before-an-all-to-all", &[2]),
        ("one-end-groups-its-first-messages", &[1]),
        ("added-call", &[3]),
        ("cycle-through-an-event", &[3]),
        ("destroyed-in-opposite-orders", &[2]),
        ("grouped-differently", &[3]),
        ("odd-count-in-a-ring", &[5]),
        ("one-rank-of-a-grid-ungrouped", &[37]),
        ("one-rank-swaps-communicators", &[5]),
        ("same-fault-in-every-group", &[7, 15, 23, 31, 39, 47, 55, 63]),
        ("skip-among-equal-calls", &[17]),
        ("skip-closes-a-cycle", &[2]),
        ("skip-shifts-later-calls", &[6]),
        ("skip-within-a-pair", &[4]),
        ("skip-on-a-line-of-its-own", &[2]),
        ("skipped-all-to-all-shifts-messages", &[1]),
        ("skipped-send-in-a-pipeline", &[6]),
        ("first-stage-differs", &[0, 1]),
        ("two-receivers-differ", &[0, 2, 3]),
        ("wrong-count-twice", &[3]),
        ("wrong-peer-in-a-ring", &[2]),
        ("zero-in-one-ranks-counts", &[1]),
        ("skipped-uneven-exchange", &[9]),
        ("skipped-send-in-a-ring", &[5]),
    ];
    for (name, ranks) in culprits {
        let report = load(format!("tests/schedules/{name}.sched")).check().unwrap();
        let blamed: Vec<_> = report.findings().iter().map(|finding| finding.ranks.as_slice()).collect();
        assert_eq!(blamed, [ranks], "{report}");
    }
}

#[test]
fn a_skipper_among_a_thousand_ranks_is_named_on_one_screen() {
    let mut schedule = load("tests/cases/train-3d.sched");
    for (name, value) in [("replicas", 32), ("stages", 4), ("shards", 8), ("skipper", 901)] {
        schedule.set(name, value).unwrap();
    }
    let report = schedule.check().unwrap();
    assert_eq!(report.findings()[0].ranks, [901]);
    insta::assert_snapshot!(report.to_string());
}
