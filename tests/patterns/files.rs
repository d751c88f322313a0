//! The files in `examples/patterns/`, the builders and the generator.

use collcheck::patterns::{Fault, Pattern};
use collcheck::{DType, Schedule, Verdict};

use crate::{examples, paths};
use collcheck_test_harness::{collcheck, files, load};

/// Each rank's calls, without their places.
pub fn calls(schedule: &Schedule) -> Vec<String> {
    let json = collcheck(&["expand", "-", "--format", "json"], schedule.to_string()).json();
    let of_ranks = |program: &serde_json::Value| {
        let calls = program["calls"].as_array().unwrap().iter().map(|call| call["call"].as_str().unwrap());
        format!("{}: {}", program["ranks"], Vec::from_iter(calls).join("; "))
    };
    json["programs"].as_array().unwrap().iter().map(of_ranks).collect()
}

#[test]
fn each_file_is_safe_and_is_what_its_builder_builds() {
    assert_eq!(files("examples/patterns", "sched").len(), 2 * examples().len());
    for (name, pattern) in examples() {
        for (path, built) in paths(name).into_iter().zip([pattern.plain(), pattern.build()]) {
            load(&path).check().unwrap().assert_verdict(Verdict::Safe);
            assert_eq!(calls(&load(&path)), calls(&built.unwrap()), "{path}");
        }
    }
}

#[test]
fn each_file_follows_the_number_of_ranks() {
    for (name, _) in examples() {
        let [plain, rewrite] = paths(name);
        for ranks in [1, 2, 3, 8, 13] {
            let flag = if name == "grid-groups" {
                format!("--set=per_node={ranks}")
            } else {
                format!("--ranks={ranks}")
            };
            let outcome = collcheck(&["equiv", &plain, &rewrite, &flag], "");
            assert_eq!(outcome.status, 0, "{name} {flag}: {}{}", outcome.stdout, outcome.stderr);
        }
    }
}

#[test]
fn each_fault_is_named() {
    for (name, pattern) in examples() {
        let [plain, rewrite] = paths(name);
        for fault in pattern.faults() {
            let outcome = collcheck(&["equiv", &plain, &rewrite, "--set", &format!("{fault}=1")], "");
            assert_eq!(outcome.status, 1, "{fault}");
            insta::assert_snapshot!(
                format!("{name}-{fault}"),
                outcome.stdout,
                &format!("{name} with {fault}")
            );
        }
    }
}

#[test]
fn three_tensors_of_3_under_a_cap_of_5_lose_one() {
    let pattern = Pattern::bucketed_all_reduce(2, &[3, 3, 3], 5).fault(Fault::OffsetByCap);
    pattern.build().unwrap().check().unwrap().assert_verdict(Verdict::Safe);
    let found = pattern.plain().unwrap().equiv(&pattern.build().unwrap()).unwrap();
    let messages = Vec::from_iter(found.differences().iter().map(|difference| difference.message.as_str()));
    assert_eq!(
        messages,
        [
            "rank 0, grads[6..9]: is never written, and so lacks rank 1's share",
            "rank 1, grads[6..9]: is never written, and so lacks rank 0's share"
        ]
    );
}

#[test]
fn the_file_refuses_more_buckets_than_it_can_count_and_the_builder_has_no_such_limit() {
    let [plain, rewrite] = paths("bucketed-all-reduce");
    let status = |tensors| {
        collcheck(&["equiv", &plain, &rewrite, &format!("--set=sizes=[5 for t in 0..{tensors}]")], "").status
    };
    assert_eq!([status(63), status(64)], [0, 2]);
    let pattern = Pattern::bucketed_all_reduce(8, &[1 << 30; 300], 1 << 31).dtype(DType::Bf16);
    pattern.plain().unwrap().equiv(&pattern.build().unwrap()).unwrap().assert_equivalent();
}

#[test]
fn bad_parameters_are_errors() {
    let cases = [
        (Pattern::uneven_all_gather(&[]), "at least one rank"),
        (Pattern::grid_groups(2, 0, 2, 1), "at least one rank"),
        (Pattern::padded_all_to_all(&[vec![1, 2], vec![3]], 3), "needs a count for each rank"),
        (Pattern::nonblocking_group_end(&[1, 2], &[[1]]), "sizes for 2 ranks, and counts for 1"),
        (Pattern::bucketed_all_reduce(2, &[1], 0), "the cap must be at least 1"),
        (Pattern::uneven_all_gather(&[1, 2]).fault(Fault::Overflow), "no fault `overflow`"),
        (Pattern::uneven_all_gather(&[1, 2]).culprit(2), "no rank 2"),
        (Pattern::uneven_all_gather(&[u64::MAX]), "64"),
    ];
    for (pattern, message) in cases {
        let error = pattern.build().unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}

#[test]
fn the_generator_makes_every_pattern_and_says_how() {
    let survey = |flags: &[&str]| {
        collcheck(&[&["gen", "--format=json", "--max-count=50"], flags].concat(), "").json()["coverage"]
            .take()
    };
    let usual = survey(&["--count=300", "--fault-percent=0"]);
    assert!(examples().iter().all(|(name, _)| usual["patterns"][name].as_u64() > Some(0)), "{usual}");
    assert_eq!(usual["verdicts"], serde_json::json!({ "safe": 300 }));
    assert!(survey(&["--count=50", "--calls=broadcast"])["patterns"].is_null());

    let faulty = survey(&["--count=300", "--pattern-percent=100", "--fault-percent=100", "--ranks=1-9"]);
    let faults = examples().map(|(_, pattern)| pattern.faults()).concat();
    assert!(faults.iter().all(|fault| faulty["faults"][fault.to_string()].as_u64() > Some(0)), "{faulty}");

    for flags in [
        "--pattern=grid-groups --ranks=12",
        "--pattern-percent=100 --dtypes=i32",
        "--pattern=padded-all-to-all --pattern-percent=99",
    ] {
        let text = collcheck(&Vec::from_iter(format!("gen --seed=5 {flags}").split(' ')), "").stdout;
        let command = text.lines().next().unwrap().strip_prefix("# collcheck ").unwrap();
        assert!(text.contains("# pattern: "), "{text}");
        assert_eq!(collcheck(&Vec::from_iter(command.split(' ')), "").stdout, text);
    }
}
