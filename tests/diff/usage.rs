//! Flags, bad input and missing backends. None of this needs a library.

use std::os::unix::fs::PermissionsExt;

use crate::{Folder, assert_has, case, counts, json, text};

#[test]
fn a_missing_backend_is_no_answer_and_has_a_remedy() {
    let folder = Folder::new();
    let said = text(&mut folder.diff("--backend gloo --python ./none"), 3);
    assert_has(&said, "cannot run ./none");
    assert_has(&said, "pip install torch");
    assert_has(&text(&mut folder.diff("--backend nccl --nccl-library none.so"), 3), "none.so");

    folder.write("broken", "#!/bin/sh\necho 'out of order' >&2\n");
    std::fs::set_permissions(folder.path("broken"), PermissionsExt::from_mode(0o755)).unwrap();
    let report = json(&mut folder.diff("--backend gloo --python ./broken --count 9 --fault-percent 0"), 3);
    assert_eq!((counts(&report), report["not_started"].as_u64()), ([0; 4], Some(9)));
    assert_has(report["unavailable"]["reason"].as_str().unwrap(), "./broken");
}

#[test]
fn what_cannot_run_is_skipped_with_its_reason_and_is_no_pass() {
    let folder = Folder::new();
    folder
        .write("fp8.sched", "ranks 2; all_reduce world count=1 dtype=f8e4m3")
        .write("wide.sched", "ranks 17");
    folder.write("large.sched", "ranks 2; all_reduce world count=1000000000");
    let said =
        text(folder.diff("--backend gloo fp8.sched wide.sched large.sched").arg(case("missing-wait")), 3);
    for reason in
        ["Gloo does not reduce fp8", "`--max-workers` of 16", "`--memory-limit` of 1 GiB", "`--run-invalid`"]
    {
        assert_has(&said, reason);
    }
    assert_has(&said, "0 agreed, 0 disagreed, 4 skipped; nothing was compared");
}

#[test]
fn shards_share_out_the_files_and_the_seeds() {
    let folder = Folder::new();
    folder.write("a.sched", "ranks 2");
    let names = |shard: &str| {
        let report = json(
            folder.diff("--backend gloo --max-workers 1 a.sched --seed 10 --count 4 --shard").arg(shard),
            3,
        );
        Vec::from_iter(report["results"].as_array().unwrap().iter().map(|result| result["name"].clone()))
    };
    assert_eq!(names("0/2"), ["a.sched", "seed 11", "seed 13"]);
    assert_eq!(names("1/2"), ["seed 10", "seed 12"]);
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let folder = Folder::new();
    folder.write("good.sched", "ranks 2").write("bad.sched", "ranks 2; all_reduse world");
    for (flags, message) in [
        ("--shard 2/2", "I from 0 to N - 1"),
        ("--deadline 0", "more than 0"),
        ("--deadline nan", "a number of seconds"),
        ("--modes hot", "one-stream"),
        ("--replay runs.jsonl", "cannot be used with"),
        ("good.sched bad.sched", "all_reduse"),
        ("good.sched --ranks 8", "shape random schedules"),
        ("good.sched --set n=1", "no top-level `let n`"),
        ("--set n=1", "FILE"),
        ("good.sched --record good.sched", "would overwrite the input"),
        ("good.sched --record .", "it is a folder"),
        ("--out good.sched/found", "cannot save in good.sched"),
        ("good.sched --record no/such/folder", "cannot write no/such/folder"),
    ] {
        assert_has(&text(&mut folder.diff(&format!("--backend gloo {flags}")), 2), message);
    }
}

#[test]
fn set_changes_each_file_that_has_the_variable() {
    let folder = Folder::new();
    folder
        .write("a.sched", "let n = 1; ranks n")
        .write("b.sched", "ranks 2; buffer x f8e5m2 1; all_reduce world count=1 in=x");
    let report = json(&mut folder.diff("--backend gloo a.sched b.sched --set n=17"), 3);
    assert_has(report["results"][0]["skip_reason"].as_str().unwrap(), "more ranks than");
    assert_has(report["results"][1]["skip_reason"].as_str().unwrap(), "fp8");
}

#[test]
fn doctor_does_not_take_the_working_directory_for_pytorch() {
    let folder = Folder::new();
    folder.write("torch.py", "raise SystemExit('the wrong torch')");
    let mut doctor = std::process::Command::new(env!("CARGO_BIN_EXE_collcheck"));
    let said =
        doctor.args(["doctor", "--backend=gloo"]).current_dir(folder.path(".")).output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    assert!(said.starts_with("gloo: ") && !said.contains("the wrong torch"), "{said}");
}
