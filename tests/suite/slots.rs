//! Slots and threads, at sizes that only a proof can reach.

use collcheck::{CheckOptions, Favour, Report, RunOptions, Schedule, Verdict};

use collcheck_test_harness::{check, collcheck, load};

fn with_slots(schedule: &Schedule, slots: u32) -> Report {
    let report = schedule.check_with(&CheckOptions::new().slots(slots)).unwrap();
    assert!(report.witnesses().iter().all(|witness| !schedule.replay(witness).unwrap().finished()));
    report
}

fn slots_needed(text: &str) -> Option<u32> {
    Schedule::parse(text).unwrap().check_with(&CheckOptions::new().fewest_slots()).unwrap().slots_needed()
}

/// Each rank all-reduces on all of `comms` side by side, twice.
fn grid(ranks: u32, comms: &[&str]) -> String {
    let each = |line: fn(usize, &str) -> String| {
        comms.iter().enumerate().map(|(k, colour)| line(k, colour)).collect::<String>()
    };
    let declared = each(|k, colour| format!("comm c{k} = split {colour}\n"));
    let calls = each(|k, _| format!("all_reduce c{k} count=8 stream=s{k}\n"));
    format!("ranks {ranks}\n{declared}for step in 0..2 {{\n{calls}sync_device\n}}")
}

#[test]
fn a_grid_on_two_streams_needs_two_slots() {
    let schedule = Schedule::parse(&grid(512, &["rank / 2", "rank % 2"])).unwrap();
    with_slots(&schedule, 2).assert_verdict(Verdict::Safe);
    let report = with_slots(&schedule, 1);
    assert_eq!(report.hangs_without(), [[Favour::Concurrency]]);
    let witness: serde_json::Value = serde_json::from_str(&report.witnesses()[0].to_json()).unwrap();
    assert!(witness["late"].as_array().unwrap().len() <= 4, "{witness}");
}

#[test]
fn two_ranks_with_two_of_three_slots_always_share_a_kernel() {
    assert_eq!(slots_needed(&grid(2, &["0"; 3])), Some(2));
    assert_eq!(slots_needed(&grid(2, &["0"; 5])), Some(3));
    assert_eq!(slots_needed(&grid(3, &["0"; 3])), Some(3));
    assert_eq!(slots_needed(&grid(256, &["rank / 2"; 3])), Some(2));
}

#[test]
fn a_local_argument_on_every_pair_adds_up_to_a_global_one() {
    // A pair can be stuck only if both its ranks run the data kernel, which then has all it needs.
    assert_eq!(slots_needed(&grid(256, &["rank / 2", "rank / 2", "rank % 2"])), Some(2));
}

#[test]
fn a_hang_that_random_runs_miss_is_found() {
    // Each rank must leave out another kernel, which happens in 12!/12^12 of all cases: one in 18,000.
    let schedule = Schedule::parse(&grid(12, &["0"; 12])).unwrap();
    with_slots(&schedule, 11).assert_verdict(Verdict::MayHang);
}

#[test]
fn no_number_of_slots_mends_another_fault() {
    assert_eq!(slots_needed(&collcheck_test_harness::read("examples/send-first.sched")), None);
}

#[test]
fn training_steps_are_decided_with_one_and_two_slots() {
    let (mut prefetch, mut train) =
        (load("tests/cases/hsdp-prefetch.sched"), load("tests/cases/train-3d.sched"));
    for schedule in [&mut prefetch, &mut train] {
        schedule.set("shards", 8).unwrap();
    }
    prefetch.set("replicas", 128).unwrap();
    train.set("replicas", 32).unwrap();
    let verdicts =
        [&prefetch, &train].map(|schedule| [1, 2].map(|slots| with_slots(schedule, slots).verdict()));
    assert_eq!(verdicts, [[Verdict::MayHang, Verdict::Safe], [Verdict::Safe; 2]]);
}

#[test]
fn a_thread_whose_work_always_finishes_is_safe_at_any_size() {
    let loader = "ranks 256
                  spawn loader { for k in 0..20 { compute; record loaded; sync } }
                  for k in 0..20 { all_reduce world count=8; sync }";
    check(loader).assert_verdict(Verdict::Safe);
    let aside = loader.replace("compute; record loaded; sync", "compute stream=l; sync stream=l");
    check(&(aside + "; join loader; host_barrier world")).assert_verdict(Verdict::Safe);
    let reporter = "ranks 256
                    assume buffering, async-host
                    comm logs = split rank / 2
                    spawn reporter { for k in 0..8 { if logs.rank == 1 { send logs peer=0 count=1 } } }
                    for k in 0..8 { all_reduce world count=8 }
                    join reporter
                    for k in 0..8 { if logs.rank == 0 { recv logs peer=1 count=1 } }";
    check(reporter).assert_verdict(Verdict::Safe);
}

#[test]
fn a_search_that_gives_up_says_what_it_covered() {
    let schedule = Schedule::parse(&grid(2, &["0"; 5])).unwrap();
    let report = schedule.check_with(&CheckOptions::new().slots(3).budget(10)).unwrap();
    report.assert_verdict(Verdict::Inconclusive);
    insta::assert_snapshot!(report.to_string());
}

#[test]
fn the_story_of_a_slot() {
    let args = ["check", "-", "--slots", "1"];
    insta::assert_snapshot!(collcheck(&args, grid(4, &["rank / 2", "rank % 2"])).stdout);
}

#[test]
fn repeated_runs_count_the_seeds_that_get_stuck() {
    let text = grid(4, &["rank / 2", "rank % 2"]);
    let outcome = collcheck(&["run", "-", "--slots=1", "--repeat=200", "--format=json"], &text);
    let schedule = Schedule::parse(&text).unwrap();
    let is_stuck =
        |&seed: &u64| !schedule.run_with(&RunOptions::new().slots(1).seed(seed)).unwrap().finished();
    let stuck = (0..200).filter(is_stuck).count();
    assert!((1..200).contains(&stuck));
    assert_eq!((outcome.status, &outcome.json()["stuck_runs"]), (1, &stuck.into()));
    assert_eq!(collcheck(&["run", "-", "--slots=2", "--repeat=200"], &text).status, 0);
}

#[test]
fn grouping_makes_one_thread_safe_for_several_ranks() {
    let mut schedule = load("examples/one-thread.sched");
    schedule.set("grouped", 1).unwrap();
    schedule.check().unwrap().assert_verdict(Verdict::Safe);
    let two_nodes =
        "ranks 16; shared_thread rank / 8; group { init world }; group { all_reduce world count=1 }";
    check(two_nodes).assert_verdict(Verdict::Safe);
    check("ranks 2; shared_thread 0; init world").assert_verdict(Verdict::Hangs);
}

#[test]
fn threads_are_checked_for_bad_input() {
    let many: String = (0..65).map(|k| format!("spawn t{k} {{}}\n")).collect();
    let faults = [
        ("spawn t { join t }", "inside its own block"),
        ("spawn t {}; spawn t {}", "still running"),
        ("spawn t { crash }", "main thread"),
        ("shared_thread 0; crash", "shared_thread"),
        (&many, "limit of 64"),
    ];
    for (text, cause) in faults {
        let outcome = collcheck(&["check", "-"], format!("ranks 2\n{text}"));
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    check("ranks 2; for k in 0..1000 { spawn t { all_reduce world count=1 }; join t }")
        .assert_verdict(Verdict::Safe);
    assert_eq!(collcheck(&["check", "-", "--slots=0"], "ranks 1").status, 2);
}

#[test]
fn a_long_pipeline_is_safe_with_one_slot() {
    let pairs: String = (0..7).map(|k| format!("comm pair{k} = [{k}, {}]\n", k + 1)).collect();
    let stage = |k: usize| {
        let recv =
            format!("async got[m] stream=left {{ recv pair{} peer=0 count=8 }}; wait got[m]", k.max(1) - 1);
        let send = format!("async sent[m] stream=right {{ send pair{k} peer=1 count=8 }}");
        let (recv, send) = (if k > 0 { &recv[..] } else { "" }, if k < 7 { &send[..] } else { "" });
        format!("on {k} {{ for m in 0..64 {{\n{recv}\ncompute\n{send}\n}} }}\n")
    };
    let text = format!("ranks 8\nassume buffering\n{pairs}{}", (0..8).map(stage).collect::<String>());
    let options = CheckOptions::new().slots(1).budget(5_000_000);
    Schedule::parse(&text).unwrap().check_with(&options).unwrap().assert_verdict(Verdict::Safe);
}
