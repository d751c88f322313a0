//! `--html`, `--dot` and `--trace`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::browser::look;
use collcheck_test_harness::{collcheck, files, read};

const CROSSED: &str = "examples/crossed-communicators.sched";
const MARKUP: &str = r#"ranks 2 # </p><script>alert(1)</script>
comm c = [0, 1] desc="<img src=x onerror=alert(1)> `<u>` \" onclick=\"x \u001b[2J"
on 0 { all_reduce c count=1 at="<q>\\\"].py:3: </samp><iframe src=y> &amp;" }"#;

/// The file that `flag` saves.
fn saved(flag: &str, args: &[&str], stdin: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved");
    let outcome = collcheck(&[args, &[flag, path.to_str().unwrap()]].concat(), stdin);
    assert!(outcome.status != 2 && outcome.stderr.is_empty(), "{args:?}: {}", outcome.stderr);
    read(path)
}

fn page(file: &str) -> String {
    saved("--html", &["check", file], "")
}

fn every_schedule() -> Vec<String> {
    let paths = ["examples", "tests/cases", "tests/schedules"].into_iter().flat_map(|it| files(it, "sched"));
    paths.map(|path| path.to_str().unwrap().to_owned()).collect()
}

fn assert_whole(name: &str, seen: &Value, verdict: &str) {
    let flaws = ["overlaps", "heads_on_tails", "dead_links", "requests", "too_wide"].map(|flaw| &seen[flaw]);
    assert_eq!((&seen["verdict"], json!(flaws)), (&json!(verdict), json!([0, 0, 0, 0, false])), "{name}");
    assert_ne!(seen["rows"], json!([]), "{name}");
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn the_cycle_is_drawn_between_its_calls_in_light_and_dark() {
    for dark in [false, true] {
        let seen = look(&[&page(CROSSED)], dark);
        let seen = &seen[0];
        assert_eq!((&seen["verdict"], &seen["dark"]), (&json!("hangs"), &json!(dark)));
        assert_eq!(seen["rows"], json!(["rank 4", "rank 5", "rank 0 also ranks 1-3, 6, 7"]));
        let [a, b, c, d] = [(4, "tp"), (5, "tp"), (5, "world"), (4, "world")]
            .map(|(rank, comm)| format!("rank {rank}: all_reduce {comm}"));
        assert_eq!(seen["arrows"], json!([[a, b], [b, c], [c, d], [d, a]]));
        for link in seen["links"].as_array().unwrap() {
            let call = link[0].as_str().unwrap().split_once(": ").unwrap().1;
            assert!(link[1].as_str().unwrap().contains(call), "{link}");
        }
    }
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn every_page_is_whole() {
    let names = every_schedule();
    let pages: Vec<_> = names.iter().map(|name| page(name)).collect();
    let seen = look(&pages.iter().map(String::as_str).collect::<Vec<_>>(), false);
    assert_eq!(seen.len(), names.len());
    for (name, seen) in names.iter().zip(seen) {
        let report = collcheck(&["check", name, "--format=json"], "").json();
        assert_whole(name, &seen, report["verdict"].as_str().unwrap());
        let arrows = seen["arrows"].as_array().unwrap();
        let waits =
            report["findings"].as_array().unwrap().iter().map(|it| it["cycle"].as_array().unwrap().len());
        assert!(arrows.len() >= waits.sum(), "{name}");
        assert!(arrows.iter().all(|ends| ends[0].is_string() && ends[1].is_string()), "{name}: {arrows:?}");
    }
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn every_diagnosis_has_a_whole_page() {
    let folders = std::fs::read_dir("tests/dumps").unwrap().map(|entry| entry.unwrap().path());
    let names: Vec<_> = folders.filter(|it| it.is_dir()).map(|it| it.to_str().unwrap().to_owned()).collect();
    let pages: Vec<_> = names.iter().map(|name| saved("--html", &["diagnose", name], "")).collect();
    assert!(pages.iter().any(|page| page.contains("class=\"arrow\"")));
    let seen = look(&pages.iter().map(String::as_str).collect::<Vec<_>>(), false);
    for (name, seen) in names.iter().zip(seen) {
        let healthy = collcheck(&["diagnose", name, "--format=json"], "").json()["healthy"].as_bool();
        let verdict = healthy.map_or("cannot tell", |healthy| if healthy { "healthy" } else { "faulty" });
        assert_whole(name, &seen, verdict);
    }
}

#[test]
fn the_headline_is_the_verdict_after_tried_crashes_too() {
    let page = saved("--html", &["check", "examples/values.sched", "--crash=1"], "");
    let headline = page.lines().find(|line| line.starts_with("<h1>")).unwrap();
    assert!(headline.contains("it gets stuck after some crashes"), "{headline}");
    assert!(page.contains("a crash was tried at 3 points") && !page.contains("\"remark\"></p>"));
}

#[test]
fn an_unlucky_order_is_told_on_the_page_and_in_sarif() {
    let args = ["check", "tests/cases/hsdp-prefetch.sched", "--slots=1"];
    let report = collcheck(&[&args[..], &["--format=json"]].concat(), "").json();
    let story = report["findings"][0]["story"].as_array().unwrap();
    let log = collcheck(&[&args[..], &["--format=sarif"]].concat(), "").json();
    let message = log["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(!story.is_empty() && story.iter().all(|event| message.contains(event.as_str().unwrap())));
    assert!(saved("--html", &args, "").contains("how it happens: "));
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn names_stay_text() {
    let page = saved("--html", &["check", "-"], MARKUP);
    assert!(!page.contains('\x1b') && !page.contains("<script"));
    let graph = saved("--dot", &["check", "-"], MARKUP);
    assert!(graph.contains(r#"\n<q>\\\"].py:3""#), "{graph}");
    let seen = look(&[&page], false);
    let has = |list: &str, item: &str| seen[0][list].as_array().unwrap().contains(&item.into());
    assert!(has("tags", "svg") && !["script", "img", "u", "q", "iframe"].iter().any(|tag| has("tags", tag)));
    assert!(!has("attributes", "onclick") && !has("attributes", "onerror"));
    for text in ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "</samp><iframe src=y> &amp;"] {
        assert!(seen[0]["text"].as_str().unwrap().contains(text), "{text}");
    }
}

#[test]
#[ignore = "needs Chromium: run tests/run"]
fn sixteen_thousand_ranks_fold_into_a_few_rows() {
    let sizes = "replicas=128 stages=16 shards=8 layers=1 micro=1 skipper=9001".split(' ');
    let sizes: Vec<_> = sizes.flat_map(|size| ["--set", size]).collect();
    let args = [&["check", "tests/cases/train-3d.sched"], &sizes[..]].concat();
    let page = saved("--html", &args, "");
    assert!(page.len() < 100_000 && saved("--dot", &args, "").lines().count() < 30);
    let seen = look(&[&page], false);
    assert_eq!(seen[0]["rows"], json!(["rank 41 and 126 like it", "rank 9001", "rank 0 and 16255 like it"]));
    assert_eq!(seen[0]["arrows"], json!([["rank 41: reduce_scatter dp", "rank 9001: reduce_scatter dp"]]));
}

#[test]
fn ranks_that_all_differ_keep_the_page_small() {
    let origin = format!("at=\"{}.py:1: {}\"", "<".repeat(1500), "&".repeat(1500));
    let block =
        |k| format!("if rank % 200 == {k} {{ for j in 0..60 {{ compute stream=s[j % 9] {origin} }} }}\n");
    let text = format!("ranks 16384\n{}", (0..200).map(block).collect::<String>());
    let page = saved("--html", &["check", "-"], &text);
    assert!(page.len() < 2_000_000, "{}", page.len());
    assert!(page.contains("more ranks not drawn") && page.contains("class=\"call written"));
}

#[test]
fn the_wait_graph_marks_the_cycle() {
    let graph = saved("--dot", &["check", CROSSED], "");
    assert_eq!(graph.matches("penwidth=2").count(), 4, "{graph}");
    assert!(graph.contains(r#"[label="rank 5\nall_reduce on `world`\nline 7, step = 42""#), "{graph}");
    assert!(saved("--dot", &["check", "examples/values.sched"], "").contains("safe: there is no hang"));
    for name in every_schedule() {
        let graph = saved("--dot", &["check", &name], "");
        assert_eq!(graph.contains(" -> "), !graph.contains("there is no hang"), "{name}");
    }
}

#[test]
fn the_wait_graph_leaves_out_what_nobody_waits_for() {
    // Each of the two hangs is a cycle of four calls.
    let graph = saved("--dot", &["check", "tests/cases/crossed-streams.sched"], "");
    assert_eq!(
        [" -> ", "penwidth=2", "\\nall_reduce"].map(|it| graph.matches(it).count()),
        [8; 3],
        "{graph}"
    );
}

#[test]
fn a_picture_never_replaces_its_schedule() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, "ranks 1").unwrap();
    for (command, flag) in [("check", "--html"), ("check", "--dot"), ("run", "--trace")] {
        assert_eq!(
            (collcheck(&[command, path, flag, path], "").status, read(path)),
            (2, "ranks 1".to_owned())
        );
    }
}

fn events(args: &[&str], phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(&saved("--trace", &[&["run"], args].concat(), "")).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

fn time(slice: &Value) -> (u64, u64) {
    let start = slice["ts"].as_u64().unwrap();
    (start, start + slice["dur"].as_u64().unwrap())
}

#[test]
fn a_trace_has_each_call_once_and_its_collectives_overlap() {
    let slices = events(&["examples/values.sched", "--seed=3"], "X");
    for name in ["reduce_scatter world", "all_gather world"] {
        let times: Vec<_> = slices.iter().filter(|slice| slice["name"] == name).map(time).collect();
        assert_eq!(times.len(), 4);
        assert!(times.iter().all(|a| times.iter().all(|b| a.0 < b.1)), "{times:?}");
    }
    assert_ne!(slices, events(&["examples/values.sched", "--seed=4"], "X"));
    assert_eq!(["s", "f"].map(|end| events(&["examples/send-first.sched"], end).len()), [4, 4]);
}

#[test]
fn a_trace_has_the_host_stream_work_and_events() {
    let text = "ranks 1; compute stream=s; record e stream=s; wait e; sync";
    let trace: Value = serde_json::from_str(&saved("--trace", &["run", "-"], text)).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let track = |event: &Value| {
        let naming = events.iter().find(|it| it["name"] == "thread_name" && it["tid"] == event["tid"]);
        naming.unwrap()["args"]["name"].as_str().unwrap()
    };
    let shown = events.iter().filter(|event| event["ph"] != "M");
    let shown = Vec::from_iter(shown.map(|it| format!("{}: {}", track(it), it["name"].as_str().unwrap())));
    for wanted in [
        "stream s: compute",
        "stream s: record e",
        "stream s: flow",
        "stream main: flow",
        "stream main: wait e",
        "host: sync",
    ] {
        assert!(shown.iter().any(|it| it == wanted), "{wanted}: {shown:?}");
    }
}

#[test]
fn a_trace_shows_what_is_stuck() {
    let slices = events(&["examples/send-first.sched", "--ranks=2", "--withhold=buffering"], "X");
    let stuck: Vec<_> = slices.iter().filter(|slice| slice["cat"] == "stuck").map(|it| &it["name"]).collect();
    assert_eq!(stuck, ["send world → 1 (stuck)", "send world → 0 (stuck)"]);
    let large = collcheck(&["run", CROSSED, "--ranks=8192", "--trace=/dev/null"], "");
    assert!(large.status == 2 && large.stderr.contains("up to 1048576 calls"), "{}", large.stderr);
}

/// Perfetto drops a slice that overlaps another, and a flow with an end outside every slice.
#[test]
fn slices_of_one_track_never_overlap_and_hold_the_ends_of_flows() {
    for name in files("tests/cases", "sched").iter().filter(|path| path.to_str().unwrap().contains("-fixed"))
    {
        let mut ends = BTreeMap::new();
        let [slices, starts, finishes] =
            ["X", "s", "f"].map(|phase| events(&[name.to_str().unwrap(), "--no-values"], phase));
        for slice in &slices {
            let ((start, end), track) = (time(slice), slice["tid"].as_u64().unwrap());
            assert!(start < end && ends.insert(track, end).unwrap_or(0) <= start, "{name:?}: {slice}");
        }
        for flow in starts.iter().chain(&finishes) {
            let at = flow["ts"].as_u64().unwrap();
            let mut times = slices.iter().filter(|slice| slice["tid"] == flow["tid"]).map(time);
            assert!(times.any(|(start, end)| start < at && at < end), "{name:?}: {flow}");
        }
    }
}
