//! `--nodes` and `--shapes-only`, on the scripts in `scripts/size/`.

use std::fs;

use crate::{Ran, record, scripts, torch};

/// `line` has the flags, `--`, the script and its arguments.
fn run(line: &str) -> Ran {
    let flags: Vec<_> = ["--format=json"].into_iter().chain(line.split(' ')).collect();
    Ran::new(record(torch::python(), &scripts().join("size"), &flags).env("PYTHONHASHSEED", "0"))
}

/// The places of the script's lines that end so.
fn marked(file: &str, mark: &str) -> Vec<String> {
    let source = fs::read_to_string(scripts().join("size").join(file)).unwrap();
    let lines = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with(mark));
    lines.map(|(number, _)| format!("{file}:{number}")).collect()
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn subclasses_and_pinned_memory() {
    run("--ranks=2 -- tensor_kinds.py").expect(0, "safe");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn each_node_has_its_own_ranks_and_gpus() {
    run("--ranks=4 --nodes=2 -- nodes.py").expect(0, "safe");
    let ran = run("--ranks=4 --nodes=2 -- nodes.py root").expect(1, "invalid");
    assert_eq!(ran.json["findings"][0]["kind"], "mismatch", "{ran}");
    let ran = run("--ranks=4 --nodes=2 -- nodes.py ordinal");
    let error = ran.json["errors"][0]["message"].as_str().unwrap();
    assert!(ran.status == 2 && error.contains("no cuda:2, since rank 2 is on node 1"), "{ran}");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn shapes_alone_give_the_schedule_of_a_full_recording() {
    let folder = tempfile::tempdir().unwrap();
    let calls = |flags: &str| {
        let path = folder.path().join("job.sched");
        let ran = run(&format!("{flags} --out={} -- same.py", path.display())).expect(0, "safe");
        let text = fs::read_to_string(path).unwrap();
        let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect();
        (lines, ran.stderr.contains("loss <missing>"))
    };
    let (full, shapes) = (calls("--ranks=2"), calls("--ranks=2 --shapes-only"));
    assert!(!full.1 && shapes.1);
    assert_eq!(full.0, shapes.0);
    run("--ranks=2 --shapes-only -- same.py large").expect(0, "safe");
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn missing_contents_are_logged_but_decide_nothing() {
    let ran = run("--ranks=8 --shapes-only -- missing.py uses").expect(3, "inconclusive");
    let endings = ran.json["recording"]["endings"].as_array().unwrap();
    let uses = marked("missing.py", "# stops");
    assert_eq!(uses.len(), endings.len());
    for (ending, at) in endings.iter().zip(uses) {
        let detail = ending["detail"].as_str().unwrap_or_default();
        assert!(ending["at"] == at && detail.contains("missing contents"), "{at}\n{ran}");
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn ranks_that_share_their_start_still_differ() {
    for first in ["random", "torch"] {
        run(&format!("--ranks=2 --shapes-only -- late_fork.py {first}")).expect(0, "safe");
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn fake_and_meta_tensors_are_recorded() {
    let ran = run("--ranks=2 --shapes-only -- fakes.py faulty").expect(1, "invalid");
    let findings = ran.json["findings"].as_array().unwrap();
    let places: Vec<_> = findings.iter().map(|it| it["places"][0]["at"].as_str().unwrap()).collect();
    assert_eq!(places, marked("fakes.py", "# races"), "{ran}");
    assert_eq!(ran.json["recording"]["complete"], true, "{ran}");
}
