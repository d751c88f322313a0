//! The command: its output, its statuses and its flags.

use collcheck_test_harness::{Outcome, collcheck};

const PLAIN: &str = "examples/patterns/bucketed-all-reduce-plain.sched";
const BUCKETS: &str = "examples/patterns/bucketed-all-reduce.sched";

fn equiv(args: &[&str], stdin: &str) -> Outcome {
    collcheck(&[&["equiv"], args].concat(), stdin)
}

#[test]
fn each_answer_has_its_status_and_its_json() {
    let cases: [(&[&str], _, _); 4] = [
        (&["--ranks", "7", "--set", "cap=9", "--set", "sizes=[4, 0, 5, 11]"], 0, Some(true)),
        (&["--set", "never_unpacked=1"], 1, Some(false)),
        (&["--set", "unpack_before_wait=1"], 1, Some(false)),
        (&["--budget", "10"], 3, None),
    ];
    for (flags, status, equivalent) in cases {
        let outcome = equiv(&[&[PLAIN, BUCKETS, "--format", "json"], flags].concat(), "");
        let json = outcome.json();
        assert_eq!(
            (outcome.status, json["equivalent"].as_bool(), &json["format"]),
            (status, equivalent, &1.into()),
            "{json}"
        );
        assert_eq!(json["differences"].as_array().unwrap().is_empty(), !flags.contains(&"never_unpacked=1"));
        assert_eq!(equiv(&[&[PLAIN, BUCKETS], flags].concat(), "").status, status);
    }
}

#[test]
fn a_difference_in_full() {
    let second = r#"ranks 4
comm most = split (rank < 3) - 1 desc="all but the straggler"
buffer grads f32 29
all_reduce world count=20 op=avg in=grads out=grads
if rank < 3 { all_reduce most count=9 op=avg in=grads[20..] out=grads[20..] at="train.py:42" }
"#;
    insta::assert_snapshot!(equiv(&[PLAIN, "-"], second).stdout);
    let mut json = equiv(&[PLAIN, "-", "--format", "json"], second).json();
    json["schedules"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|report| *report = report["verdict"].take());
    insta::assert_snapshot!(serde_json::to_string_pretty(&json).unwrap());
}

#[test]
fn the_list_of_differences_is_cut_short() {
    let second = "ranks 4; buffer grads f32 300; for k in 0..299 { copy from=grads[299..] to=grads[k..] }";
    let json =
        equiv(&[PLAIN, "-", "--format", "json", "--set", "sizes=[300]", "--ranks", "1"], second).json();
    assert_eq!(
        (json["differences"].as_array().unwrap().len(), &json["unexamined"]),
        (100, &199.into()),
        "{json}"
    );
}

#[test]
fn bad_input_is_named() {
    let cases: [(&[&str], &str, &str); 7] = [
        (
            &[PLAIN, "-"],
            "ranks 2; buffer grads f32 29",
            "the first schedule has 4 ranks, and the second has 2",
        ),
        (&[PLAIN, "-"], "ranks 4; buffer x f32 29", "no buffer in common"),
        (&[PLAIN, "-"], "ranks 4; all_reduse world", "<stdin>:1:10"),
        (&["-", "-"], "ranks 1", "only one of the two"),
        (&[PLAIN, "missing.sched"], "", "cannot read missing.sched"),
        (&[PLAIN, BUCKETS, "--buffers", "grads,flat"], "", "there is no buffer `flat`"),
        (&[PLAIN, BUCKETS, "--set", "cop=3"], "", "there is no top-level `let cop`"),
    ];
    for (args, stdin, message) in cases {
        let outcome = equiv(args, stdin);
        assert!(outcome.status == 2 && outcome.stderr.contains(message), "{args:?}: {}", outcome.stderr);
    }
}
