//! `collcheck import`, and what `check` makes of its schedules.

use collcheck::Verdict;
use serde_json::json;

use crate::writer::{Backend, Group, State, dumps, world};
use crate::{job, sample, verdict};
use collcheck_test_harness::{Outcome, collcheck};

#[test]
fn real_dumps_keep_their_faults() {
    for (expected, cases) in [
        (
            Verdict::Safe,
            &["ok_ddp_buckets", "ok_every_collective", "ok_moe_uneven_all_to_all", "ok_pipeline_send_recv"][..],
        ),
        (Verdict::MayHang, &["ok_async_opposite_order"]),
        (
            Verdict::Hangs,
            &["dead_rank_no_dump", "skip_last", "stuck_rank_transitive", "two_groups_opposite_order"],
        ),
        (Verdict::Invalid, &["all_to_all_split_mismatch", "kind_mismatch", "shape_mismatch"]),
    ] {
        cases.iter().for_each(|case| assert_eq!(verdict(&sample(case)), expected, "{case}"));
    }
}

#[test]
fn the_schedule_names_lines_groups_and_assumptions() {
    let imported = collcheck(&["import", "tests/dumps/stuck_rank_transitive"], "");
    insta::assert_snapshot!(imported.stdout);
    assert!(imported.stderr.contains("assumed: every reduction is a sum"), "{}", imported.stderr);
    assert!(collcheck(&["check", "-"], &imported.stdout).stdout.contains("/srv/job/cases.py:299"));
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("job.sched");
    let saved = collcheck(
        &["import", "tests/dumps/stuck_rank_transitive", "-o", out.to_str().unwrap(), "--format", "json"],
        "",
    )
    .json();
    assert_eq!((std::fs::read_to_string(out).unwrap(), &saved["calls"]), (imported.stdout, &json!(45)));
}

#[test]
fn like_ranks_and_steps_are_written_once() {
    let groups: Vec<_> = [world(64)]
        .into_iter()
        .chain((0..8).map(|k| Group { desc: "Tensor \"parallel\"", members: (8 * k..8 * k + 8).collect() }))
        .collect();
    let files = dumps(Backend::Nccl, &groups, false, |rank, it| {
        for call in 0..50 {
            it.collective(
                if call % 5 == 4 { 0 } else { 1 + rank as usize / 8 },
                "all_reduce",
                8,
                1,
                State::Completed,
            );
        }
    });
    let (import, _) = collcheck_trace::import::import(&mut job(&files)).unwrap();
    let lines = import.text.lines().filter(|line| !line.starts_with('#')).count();
    assert_eq!((import.calls, lines, verdict(&files)), (3200, 9, Verdict::Safe), "{}", import.text);
}

fn pipeline(csv: &str, flags: &[&str]) -> Outcome {
    let imported = collcheck(&[&["import", "-"], flags].concat(), csv);
    if imported.status == 0 {
        collcheck(&["check", "-", "--format", "json"], imported.stdout)
    } else {
        imported
    }
}

#[test]
fn a_pipelines_csv_is_checked_message_by_message() {
    let first = "0UNSHARD,0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0I1,0W1,0REDUCE_GRAD\r\n";
    let second = "1RECV_F0,1F0,1RECV_F1,(1F1;1B0)OVERLAP_F_B,1SEND_B0,,1B1,1SEND_B1\r\n";
    let verdict =
        |second: &str, flags| pipeline(&format!("{first}{second}"), flags).json()["verdict"].clone();
    assert_eq!((verdict(second, &[]), verdict(second, &["--lazy-init"])), (json!("safe"), json!("safe")));
    assert_eq!(verdict("1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1", &[]), "may-hang");
    assert_eq!(verdict("1RECV_F1,1RECV_F0,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1", &[]), "invalid");
    assert_eq!(verdict(&format!("\r\n,,\n{second}"), &[]), "safe");
    assert!(pipeline("0F0,0B0\n1F0,1B0\n", &[]).stderr.contains("compute_comms"));
    assert!(
        pipeline("0F0,0SEND_F0\n1RECV_F0,1X0\n", &[]).stderr.contains("row 2, column 2: `1X0` is no action")
    );
}

#[test]
fn a_csv_from_a_spreadsheet_is_the_same_pipeline() {
    let import = |csv: &str| collcheck(&["import", "-"], csv);
    let plain = import("0F0,0SEND_F0\n1RECV_F0,1F0\n");
    for csv in [
        "0F0\t0SEND_F0\n1RECV_F0\t1F0\n",
        "step 1,step 2\n0F0,0SEND_F0\n1RECV_F0,1F0\n",
        ",0,1\nRank 0,0F0,0SEND_F0\nRank 1,1RECV_F0,1F0\n",
    ] {
        let outcome = import(csv);
        // The calls carry their rows' numbers, which a row of titles shifts.
        let calls = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        assert_eq!((&outcome.stderr, calls(&outcome.stdout)), (&plain.stderr, calls(&plain.stdout)));
    }
}
