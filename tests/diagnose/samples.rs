//! Real dumps of programs with planted faults. Each `expected.json` is true by construction.

use std::path::Path;

use serde_json::{Value, json};

use crate::{answer, command, diagnosis, sample};
use collcheck_test_harness::{collcheck, read};

fn judge_all(folder: &Path) -> usize {
    let cases = std::fs::read_dir(folder).unwrap().map(|case| case.unwrap().path());
    let cases: Vec<_> = cases.filter(|case| case.join("expected.json").exists()).collect();
    for case in &cases {
        let expected: Value = serde_json::from_str(&read(case.join("expected.json"))).unwrap();
        let (status, found) = command(&[case]);
        let (planted, culprits) =
            (expected["culprit_ranks"].as_array().unwrap(), found["culprits"].as_array().unwrap());
        if matches!(expected["dump_is_enough"].as_str(), None | Some("yes")) || expected["healthy"] == true {
            assert_eq!((&found["healthy"], culprits), (&expected["healthy"], planted), "{case:?}");
        }
        assert!(culprits.iter().all(|rank| planted.contains(rank)), "{case:?}: {found}");
        assert_eq!(status, found["healthy"].as_bool().map_or(3, |healthy| i32::from(!healthy)), "{case:?}");
        assert_eq!((&found["format"], &found["ranks"]), (&json!(1), &expected["world_size"]), "{case:?}");
    }
    cases.len()
}

#[test]
fn gloo_dumps_give_their_culprits() {
    assert_eq!(judge_all(Path::new("tests/dumps")), 18);
    // Further cases, such as NVIDIA's, which the repository cannot hold.
    if let Some(folder) = std::env::var_os("COLLCHECK_DUMPS") {
        assert!(judge_all(Path::new(&folder)) > 0);
    }
}

#[test]
fn explanations() {
    let cases = [
        "all_to_all_split_mismatch",
        "dead_rank_no_dump",
        "kind_mismatch",
        "ok_async_opposite_order",
        "root_mismatch",
        "skip_shifts_equal_shapes",
        "two_groups_opposite_order",
    ];
    let texts = cases.map(|case| {
        format!("== {case}\n{}", collcheck(&["diagnose", &format!("tests/dumps/{case}")], "").stdout)
    });
    insta::assert_snapshot!(texts.join("\n"));
}

#[test]
fn the_chain_of_waits_is_data() {
    let (_, found) = command(&[Path::new("tests/dumps/stuck_rank_transitive")]);
    let finding = &found["findings"][0];
    assert_eq!(finding["victims"], json!([0, 1, 2, 3, 4, 6, 7]));
    let step = |wait: &Value| {
        json!([
            wait["ranks"],
            wait["call"]["group"],
            wait["call"]["at"]["line"],
            wait["waits_for"],
            wait["reason"]
        ])
    };
    let chain: Vec<_> = finding["chain"].as_array().unwrap().iter().map(step).collect();
    assert_eq!(
        json!(chain),
        json!([[[0, 2, 6], "dp", 300, [4], "not-issued"], [[4], "tp", 299, [5], "not-issued"]])
    );
    assert_eq!(
        (found["waits"].as_array().unwrap().len(), found["standings"].as_array().unwrap().len()),
        (3, 3)
    );
}

#[test]
fn the_json_form_gives_the_same_answer() {
    for case in ["skip_last", "ok_every_collective"] {
        let case = Path::new("tests/dumps").join(case);
        let [(_, json), (_, both)] = [command(&[&case.join("json")]), command(&[&case])];
        assert!(["healthy", "culprits", "calls"].iter().all(|&field| json[field] == both[field]), "{json}");
    }
}

#[test]
fn losing_any_one_file_blames_no_other_rank_and_is_never_healthy() {
    for (case, culprit) in [
        ("stuck_rank_transitive", 5),
        ("two_groups_opposite_order", 3),
        ("shape_mismatch", 2),
        ("skip_shifts_equal_shapes", 1),
        ("ok_ddp_buckets", 9),
    ] {
        for lost in 0..sample(case).len() {
            let mut files = sample(case);
            files.remove(lost);
            let (healthy, _, culprits) = answer(&files);
            assert!(
                healthy != Some(true) && culprits.iter().all(|&rank| rank == culprit),
                "{case} without {lost}: {culprits:?}"
            );
        }
    }
    let mut files = sample("stuck_rank_transitive");
    files.remove(5);
    assert_eq!(answer(&files), (Some(false), "dead-rank", vec![5]));
}

#[test]
fn the_names_of_groups_give_the_size_unless_they_leave_room() {
    let files = sample("stuck_rank_transitive");
    let is_sized = |files: &[_]| diagnosis(&files.to_vec()).assumptions.concat().contains("without room");
    assert_eq!((is_sized(&files), is_sized(&files[..6])), (true, false));
}

#[test]
fn of_two_missing_ranks_in_one_call_either_may_be_a_victim() {
    let found = diagnosis(&sample("dead_rank_no_dump")[..2].to_vec());
    assert_eq!((found.healthy, found.culprits, found.suspects), (Some(false), vec![], vec![2, 3]));
}
