//! Several files, sweeps, SARIF, `explain`, and good manners on pipes and terminals.

use std::process::{Command, Stdio};

use collcheck::Schedule;
use serde_json::{Value, json};

use collcheck_test_harness::{Outcome, collcheck, read};

const SAFE: &str = "examples/values.sched";
const MAY_HANG: &str = "examples/send-first.sched";
const HANGS: &str = "examples/crossed-communicators.sched";
/// Rank 0 makes too few calls if `k` is a multiple of 5, and 7 is bad input.
const SWEPT: &str = "ranks 2; let k = 1; let other = 0; let x = 1 / (k - 7)
if rank > 0 || k % 5 != 0 { all_reduce world count=1 }";

fn words(line: &str, stdin: &str) -> Outcome {
    collcheck(&line.split(' ').collect::<Vec<_>>(), stdin)
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn several_files_give_one_object_and_the_gravest_status() {
    let outcome = words(&format!("check {SAFE} - {MAY_HANG} --format=json"), &read(HANGS));
    let all = outcome.json();
    assert_eq!((outcome.status, &all["format"], &all["verdict"]), (1, &json!(1), &json!("hangs")));
    assert_eq!(column(&all["results"], "verdict"), json!(["safe", "hangs", "may-hang"]));
    assert_eq!(column(&all["findings"], "file"), json!(["<stdin>", MAY_HANG]));
    assert_eq!(all["hangs_without"], json!([[], ["buffering"]]));
    let mut alone = words(&format!("check {MAY_HANG} --format=json"), "").json();
    alone["set"] = json!({});
    assert_eq!(all["results"][2], alone);

    assert_eq!(words(&format!("check {SAFE} {SAFE}"), "").status, 0);
    assert_eq!(words("check - -", "").status, 2);
}

#[test]
fn a_bad_file_stops_no_other_and_is_never_safe() {
    let outcome = words(&format!("check nothing.sched {SAFE} --format=json"), "");
    assert_eq!((outcome.status, &outcome.json()["verdict"]), (2, &json!("inconclusive")));
    assert_eq!(outcome.json()["failed"], json!([{ "verdict": null, "file": "nothing.sched", "set": {} }]));
    assert_eq!(outcome.json()["results"][1]["verdict"], "safe");
    assert!(outcome.stderr.contains("cannot read nothing.sched"), "{}", outcome.stderr);
}

#[test]
fn a_sweep_says_which_values_fail() {
    let outcome = words("check - --set k=-1..15 --ranks 2..5", SWEPT);
    assert_eq!(outcome.status, 2);
    assert_eq!(outcome.stdout.matches("error[").count(), 1, "{}", outcome.stdout);
    let summary = "\
<stdin>:
  hangs      ranks = 2 to 4; k = 0, 5, 10
  bad input  ranks = 2 to 4; k = 7
  safe       ranks = 2 to 4; k = -1, 1 to 4, 6, 8, 9, 11 to 14
48 cases: 36 safe, 12 failed
";
    assert!(outcome.stdout.ends_with(summary), "{}", outcome.stdout);
    assert!(outcome.stderr.contains("with ranks = 2, k = 7"), "{}", outcome.stderr);

    let outcome = words("check - --set k=1..3 --set other=4 --set k=20,4..6 --format=json", SWEPT);
    assert_eq!(
        (outcome.status, column(&outcome.json()["failed"], "set")),
        (1, json!([{ "k": 5 }, { "k": 20 }]))
    );
    assert_eq!(words("check - --set k=1..5", SWEPT).status, 0);
}

#[test]
fn lists_and_calls_are_no_sweeps() {
    for value in ["max(1,2)", "sum([p for p in 0..3])"] {
        let outcome = collcheck(&["check", "-", "--format=json", "--set", &format!("k={value}")], SWEPT);
        assert_eq!((outcome.status, outcome.json().get("results")), (0, None), "{value}");
    }
}

#[test]
fn bad_sweeps_are_refused_once() {
    for (line, cause) in [
        ("check - --set k=4..4", "is empty"),
        ("check - --set k=1..=4", "leaves out its end"),
        ("check - --set k=1..", "write numbers and ranges"),
        ("check - --set k=0..9223372036854775807", "up to 65536"),
        ("check - --set k=0..300 --set other=0..300", "up to 65536"),
        ("check - --ranks=-1..3", "a number of ranks"),
        ("check - --set j=1..9", "no top-level `let j`"),
        ("run - --set k=1..3", "only `check` sweeps"),
        ("run - --format=sarif", "is for `check`"),
    ] {
        let outcome = words(line, SWEPT);
        assert_eq!(
            (outcome.status, outcome.stderr.matches(cause).count()),
            (2, 1),
            "{line}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn the_witness_of_a_sweep_is_of_its_first_hang() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("hang.json");
    collcheck(&["check", "-", "--set=k=3..7", "--witness", path.to_str().unwrap()], SWEPT);
    assert!(read(&path).contains("let k = 5"));
}

#[test]
fn sarif_points_at_the_users_own_line() {
    let text = "ranks 3\nif rank > 0 { all_reduce world count=1 at=\"./src/a {b}.py:42: f({})\" }";
    let outcome = words(&format!("check - {MAY_HANG} {SAFE} nothing.sched --format=sarif"), text);
    let (log, run) = (outcome.json(), &outcome.json()["runs"][0]);
    assert_eq!((outcome.status, &log["version"]), (2, &json!("2.1.0")));
    assert_eq!(column(&run["results"], "ruleId"), json!(["missing-call", "deadlock", "bad-input"]));
    assert_eq!(
        column(&run["tool"]["driver"]["rules"], "id"),
        json!(["deadlock", "missing-call", "bad-input"])
    );
    let place = |k: usize| &run["results"][k]["locations"][0]["physicalLocation"];
    assert_eq!(
        place(0),
        &json!({ "artifactLocation": { "uri": "src/a%20%7Bb%7D.py" }, "region": { "startLine": 42 } })
    );
    let region = json!({ "startLine": 6, "startColumn": 1, "endLine": 6, "endColumn": 45 });
    assert_eq!(place(1), &json!({ "artifactLocation": { "uri": MAY_HANG }, "region": region }));
    assert!(run["results"][0]["message"]["text"].as_str().unwrap().contains("a {{b}}.py"));

    let safe = words(&format!("check {SAFE} --format=sarif"), "");
    assert_eq!((safe.status, &safe.json()["runs"][0]["results"]), (0, &json!([])));
}

#[test]
fn every_explanation_shows_its_fault_and_a_repair() {
    let topics = words("explain --format=json", "").json()["topics"].clone();
    assert!(topics.as_array().unwrap().len() >= 13);
    for name in column(&topics, "name").as_array().unwrap() {
        let topic = collcheck(&["explain", name.as_str().unwrap(), "--format=json"], "").json();
        let check = |which: &str| {
            let flags = topic["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap());
            let args: Vec<_> = ["check", "-", "--format=json"].into_iter().chain(flags).collect();
            collcheck(&args, topic[which].as_str().unwrap()).json()
        };
        let faulty = check("faulty");
        match topic["sort"].as_str().unwrap() {
            "verdict" if name != "safe" => assert_eq!(&faulty["verdict"], name),
            "finding" => assert_eq!(column(&faulty["findings"], "kind"), json!([name])),
            "difference" => {
                let parse = |which: &str| Schedule::parse(topic[which].as_str().unwrap()).unwrap();
                let answer = |which| parse("original").equiv(&parse(which)).unwrap().equivalent();
                assert_eq!([answer("faulty"), answer("repaired")], [Some(false), Some(true)]);
                assert_eq!([&faulty["verdict"], &check("original")["verdict"]], ["safe"; 2]);
            }
            "favour" => assert_eq!(faulty["hangs_without"], json!([[name]])),
            _ => assert_ne!(faulty["findings"].as_array().unwrap().len(), 0, "{name}"),
        }
        assert_eq!(check("repaired")["verdict"], "safe", "{name}");
    }
    assert!(words("explain deadlok", "").stderr.contains("'deadlock'"));
}

#[test]
fn completions_know_commands_flags_and_values() {
    for shell in ["bash", "zsh", "fish"] {
        let script = collcheck(&["completions", shell], "").stdout;
        assert!(["explain", "html", "async-host"].iter().all(|word| script.contains(word)), "{shell}");
        assert!(script.contains("sarif") && !script.contains("nccl-worker"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_changes_no_status_and_says_nothing() {
    for (line, status) in [
        (format!("check {HANGS}"), 1),
        (format!("check {HANGS} {SAFE} --format=sarif"), 1),
        (format!("check {SAFE} --html /dev/stdout"), 0),
        (format!("run {SAFE} --trace /dev/stdout --format=json"), 0),
        (format!("expand {SAFE}"), 0),
        (format!("print {SAFE}"), 0),
        (format!("shrink {MAY_HANG}"), 0),
        ("gen".to_owned(), 0),
        ("explain".to_owned(), 0),
        ("completions bash".to_owned(), 0),
        ("schema".to_owned(), 0),
        ("check --help".to_owned(), 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_collcheck"));
        let output = command.args(line.split(' ')).stdout(writer).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &*said), (Some(status), ""), "{line}");
    }
}

/// All that a shell command writes to a terminal, which Python lends it.
fn on_a_terminal(line: &str) -> String {
    let spawn = "import pty, sys; pty.spawn(['sh', '-c', 'stty cols 80 rows 24; ' + sys.argv[1]])";
    let mut python = Command::new("python3");
    python.args(["-c", spawn, line]).stdin(Stdio::null()).env("TERM", "xterm");
    for name in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"] {
        python.env_remove(name);
    }
    let output = python.env("COLLCHECK", env!("CARGO_BIN_EXE_collcheck")).output().expect("python3 on PATH");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn colour_is_for_terminals_without_no_color() {
    for command in [format!("check {HANGS}"), "check nothing.sched".to_owned(), "--help".to_owned()] {
        let coloured = on_a_terminal(&format!("\"$COLLCHECK\" {command}"));
        assert!(coloured.contains("\x1b[1m"), "{coloured}");
        let plain = on_a_terminal(&format!("NO_COLOR=1 \"$COLLCHECK\" {command}"));
        assert!(plain.len() > 20 && !plain.contains("\x1b[1m"), "{plain}");
    }
}

#[test]
fn progress_is_for_terminals() {
    // Waiting for input is long work on any machine.
    let slow = format!("(sleep 4; cat {SAFE}) | \"$COLLCHECK\" run -");
    let shown = on_a_terminal(&slow);
    assert!(shown.contains("running") && shown.contains("\x1b[2Kfinished:"), "{shown:?}");
    let piped = on_a_terminal(&format!("{slow} 2>&1 | cat"));
    assert!(piped.starts_with("finished:"), "{piped:?}");
}
