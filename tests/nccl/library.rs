//! The Rust library's way to real NCCL.

use collcheck::{Nccl, Schedule};
use collcheck_test_support::wheel;

fn nccl() -> Nccl {
    Nccl::library(wheel::library(wheel::NEWEST)).command(env!("CARGO_BIN_EXE_collcheck")).modes("cold")
}

fn schedule(calls: &str) -> Schedule {
    Schedule::parse(&format!("ranks 2\n{calls}")).unwrap()
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_schedule_is_compared_and_a_finding_shown() {
    let comparison = nccl().diff(&schedule("all_reduce world count=8")).unwrap();
    comparison.assert_agrees();
    assert!(comparison.to_string().contains("<schedule>: `safe`; cold"), "{comparison}");
    let crossed = schedule("recv world peer=(1 - rank) count=8; send world peer=(1 - rank) count=8");
    assert!(nccl().reproduce(&crossed).unwrap().reproduced());
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_disagreement_is_told_and_what_was_not_compared_is_an_error() {
    // NCCL 2.32.7's PAT algorithm does not divide.
    let wrong = nccl().modes("hostile").diff(&schedule("reduce_scatter world count=1 op=avg")).unwrap();
    assert!(!wrong.agrees() && wrong.to_string().contains("other values"), "{wrong}");
    let error = nccl().diff(&schedule("all_reduce world count=(8 + rank)")).unwrap_err();
    assert!(error.to_string().contains("invalid"), "{error}");
}

#[test]
fn a_missing_command_is_named() {
    let error = Nccl::version("2.32.7").command("no-such-collcheck").diff(&schedule("")).unwrap_err();
    assert!(error.message().contains("`no-such-collcheck`"), "{error}");
}
