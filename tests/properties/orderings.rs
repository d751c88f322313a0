//! The properties, on schedules whose verdicts need a search.

use crate::generate::orderings::{case_from, timeouts_from};
use crate::harness::for_cases_from;
use crate::{classes, laws, product};

#[test]
fn verdicts_equal_the_enumeration() {
    let tally = for_cases_from(case_from, 1500, laws::verdict_is_the_oracles);
    let skipped = tally.count("skipped");
    assert!(skipped <= 1 + tally.cases / 100, "{skipped} cases were too large for the oracle");
    tally.assert_reached(3, &classes::with_each_verdict());
    tally.assert_reached(1, classes::RARE_ORDERINGS);
}

#[test]
fn verdicts_after_timeouts_equal_the_enumeration() {
    let tally = for_cases_from(timeouts_from, 250, laws::verdict_is_the_oracles);
    assert!(tally.count("skipped") <= tally.cases / 20, "too many cases were too large for the oracle");
    tally.assert_reached(10, &["Safe", "may hang without [AsyncHost]"]);
}

#[test]
fn every_witness_replays_to_a_stuck_run() {
    for_cases_from(case_from, 1500, laws::witnesses_get_stuck).assert_reached(100, &["Hangs", "MayHang"]);
}

#[test]
fn runs_bear_out_the_verdict() {
    let tally = for_cases_from(case_from, 1000, laws::runs_bear_out_the_verdict);
    tally.assert_reached(20, &["Safe", "Safe with buffers", "MayHang", "Hangs"]);
}

#[test]
fn text_and_json_round_trip() {
    let round_trips =
        |case: &crate::terms::Case, _| product::round_trips(&case.small).map(|()| vec!["same".to_owned()]);
    let tally = for_cases_from(case_from, 300, round_trips);
    assert_eq!(tally.count("same"), tally.cases);
}
