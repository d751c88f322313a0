//! From a recorder's events to a schedule, with no recorder.

use collcheck::{Schedule, Verdict};
use collcheck_test_harness::read;
use collcheck_trace::recording::{self, Recording, State};

const ANY_SIZE: usize = usize::MAX;

/// The frozen sample, after `edit` has had the lines of rank 1.
fn edited(most_bytes: usize, edit: impl Fn(&mut Vec<String>)) -> Result<Recording, String> {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..2 {
        let name = format!("rank-{rank}.jsonl");
        let mut lines = read(format!("tests/frozen/events-1/{name}")).lines().map(str::to_owned).collect();
        if rank == 1 {
            edit(&mut lines);
        }
        std::fs::write(folder.path().join(name), lines.join("\n")).unwrap();
    }
    recording::read(folder.path(), most_bytes).map_err(|problem| problem.message)
}

fn verdict(calls: &str) -> Verdict {
    Schedule::parse(&format!("ranks 2\n{calls}")).unwrap().check().unwrap().verdict()
}

#[test]
fn format_1_opens_whole() {
    let recording = edited(ANY_SIZE, |_| {}).unwrap();
    assert_eq!((verdict(&recording.schedule), &recording.whole), (Verdict::Safe, &None));
    assert_eq!(Vec::from_iter(recording.notes), [("a remark".to_owned(), false)]);
    insta::assert_snapshot!(recording.schedule);
}

#[test]
fn a_missing_wait_is_a_race_and_a_missing_call_a_hang() {
    let without = |place: &'static str| edited(ANY_SIZE, |lines| lines.retain(|line| !line.contains(place)));
    assert_eq!(
        verdict(&without("\"wait\", \"event\": \"ready\", \"stream").unwrap().schedule),
        Verdict::Invalid
    );
    assert_eq!(verdict(&without("job.c:24").unwrap().schedule), Verdict::Hangs);
}

/// With these lines before rank 1's last `sync_device`.
fn with(added: &[&str]) -> Result<Recording, String> {
    edited(ANY_SIZE, |lines| drop(lines.splice(14..14, added.iter().map(|&line| line.to_owned()))))
}

/// Of two ranks that have declared `world`, with the lines that `of_rank` gives each.
fn written(of_rank: impl Fn(usize) -> Vec<String>) -> Result<Recording, String> {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..2 {
        let head = format!(r#"{{"format": 1, "rank": {rank}, "ranks": 2}}"#);
        let world = r#"{"comm": {"id": "world", "members": [0, 1]}}"#.to_owned();
        let lines = [vec![head, world], of_rank(rank)].concat();
        std::fs::write(folder.path().join(format!("rank-{rank}.jsonl")), lines.join("\n")).unwrap();
    }
    recording::read(folder.path(), ANY_SIZE).map_err(|problem| problem.message)
}

fn end(state: &str) -> String {
    format!(r#"{{"end": {{"state": "{state}"}}}}"#)
}

#[test]
fn captured_calls_meet_at_each_replay() {
    let graph = |verb| format!(r#"{{"graph": {{"verb": "{verb}", "graph": "step", "stream": "side"}}}}"#);
    let call = r#"{"launch": {"stream": "side", "calls": [{"verb": "all_reduce", "comm": "world", "dtype": "f32", "counts": [4]}]}}"#;
    let recorded = |replays: [usize; 2], state: &str| {
        let capture = vec![graph("begin_capture"), call.to_owned(), call.to_owned(), graph("end_capture")];
        let exit = r#"{"exit": {"comms": ["world"]}}"#.to_owned();
        let barrier = r#"{"control": {"verb": "host_barrier", "comm": "world"}}"#.to_owned();
        let rest = vec![r#"{"control": {"verb": "sync_device"}}"#.to_owned(), barrier, exit, end(state)];
        written(|rank| [capture.clone(), vec![graph("replay"); replays[rank]], rest.clone()].concat())
            .unwrap()
    };
    let even = recorded([2, 2], "finished");
    assert_eq!(even.schedule.matches("all_reduce").count(), 2);
    assert_eq!([&even.schedule, &even.with_exits.unwrap()].map(|calls| verdict(calls)), [Verdict::Safe; 2]);
    assert_eq!(verdict(&recorded([2, 1], "finished").schedule), Verdict::Hangs);
    assert_eq!(verdict(&recorded([2, 1], "timeout").schedule), Verdict::Safe);
}

#[test]
fn windows_signals_and_a_grown_communicator_are_carried() {
    let control = |verb, comm| format!(r#"{{"control": {{"verb": "{verb}", "comm": "{comm}"}}}}"#);
    let window =
        |verb| format!(r#"{{"window": {{"verb": "{verb}", "comm": "both", "block": 1, "size_bytes": 32}}}}"#);
    let launch = |fields: &str| format!(r#"{{"launch": {{"calls": [{{"comm": "both", {fields}}}]}}}}"#);
    let put = r#""verb": "put", "target": 1, "dtype": "f32", "counts": [4], "input": [1, 0, 16], "output": [1, 16, 32]"#;
    let recorded = |signals: usize| {
        let recording = written(|rank| {
            let mut lines = vec![
                r#"{"comm": {"id": "first", "members": [0]}}"#.to_owned(),
                r#"{"comm": {"id": "both", "grown_from": "first", "members": [0, 1]}}"#.to_owned(),
                r#"{"block": {"id": 1, "name": "inbox", "dtype": "f32"}}"#.to_owned(),
            ];
            lines.extend((rank == 0).then(|| control("init", "first")));
            lines.extend([control("init", "both"), window("register")]);
            if rank == 0 {
                lines.push(launch(put));
                lines.extend(vec![launch(r#""verb": "signal", "target": 1"#); 2]);
            } else {
                lines.push(launch(&format!(r#""verb": "wait_signal", "target": 0, "counts": [{signals}]"#)));
            }
            lines.push(r#"{"control": {"verb": "sync"}}"#.to_owned());
            lines.extend([control("host_barrier", "both"), window("deregister"), control("revoke", "both")]);
            lines.push(end("finished"));
            lines
        });
        recording.unwrap().schedule
    };
    assert_eq!([3, 4].map(|signals| verdict(&recorded(signals))), [Verdict::Safe, Verdict::Hangs]);
}

#[test]
fn frees_the_host_and_threads_race_until_something_orders_them() {
    let block = r#"{"block": {"id": 50, "name": "scale", "dtype": "f32"}}"#;
    let write = r#"{"access": {"stream": "side", "reads": [], "writes": [[50, 0, 8]]}}"#;
    let free = r#"{"lifetime": {"verb": "free", "block": 50}}"#;
    let record_stream = r#"{"lifetime": {"verb": "record_stream", "block": 50, "stream": "side"}}"#;
    let host_read = r#"{"access": {"on_host": true, "reads": [[50, 0, 4]], "writes": []}}"#;
    let sync = r#"{"control": {"verb": "sync", "stream": "side"}}"#;
    let [spawn, end, join] =
        [r#"{"spawn": {"thread": "t"}}"#, r#"{"spawn_end": {}}"#, r#"{"join": {"thread": "t"}}"#];
    for (first, repair, second) in [
        (vec![block, write], record_stream, free),
        (vec![block, write], sync, host_read),
        (vec![block, spawn, write, end], join, write),
    ] {
        let verdict_with = |rest: &[&str]| verdict(&with(&[&first, rest].concat()).unwrap().schedule);
        assert_eq!(
            [verdict_with(&[second]), verdict_with(&[repair, second])],
            [Verdict::Invalid, Verdict::Safe]
        );
    }
    assert!(with(&[spawn]).err().unwrap().contains(":15: this `spawn` has no `spawn_end`"));
    assert!(with(&[end]).err().unwrap().contains(":15: `spawn` and `spawn_end` must take turns"));
}

#[test]
fn an_exit_is_kept_apart_from_the_schedule() {
    let recording = with(&[r#"{"exit": {"comms": ["world"]}}"#]).unwrap();
    assert_eq!(verdict(&recording.schedule), Verdict::Safe);
    assert_eq!(verdict(&recording.with_exits.unwrap()), Verdict::MayHang);
}

#[test]
fn a_rank_that_was_killed_is_not_blamed_for_the_calls_that_it_lacks() {
    let recording = edited(ANY_SIZE, |lines| lines.truncate(13)).unwrap();
    assert_eq!(recording.endings[1].state, State::Failed);
    assert!(recording.schedule.contains("all_reduce") && !recording.schedule.contains("send"));
    assert_eq!(verdict(&recording.schedule), Verdict::Safe);
    assert_eq!(verdict(&recording.whole.unwrap()), Verdict::Hangs);
}

#[test]
fn a_recording_that_is_too_long_is_cut_and_says_so() {
    let recording = edited(600, |_| {}).unwrap();
    assert!(recording.schedule.len() <= 600 && recording.schedule.contains("init"));
    assert!(recording.endings.iter().all(|ending| ending.state == State::Limit));
    assert_eq!(verdict(&recording.schedule), Verdict::Safe);
}

#[test]
fn a_recording_that_is_a_little_too_long_loses_only_the_lines_that_its_stacks_imply() {
    let whole = edited(ANY_SIZE, |_| {}).unwrap().schedule;
    let terse = edited(whole.len() - 1, |_| {}).unwrap();
    assert_eq!(terse.schedule, whole.replace(" at=\"job.c:26: report(grads);\"", ""));
    assert!(terse.endings.iter().all(|ending| ending.state == State::Finished));
}

#[test]
fn names_stay_names() {
    let hostile = |lines: &mut Vec<String>| {
        for line in lines {
            *line = line.replace("\"grads", "\"}; crash #\\n").replace("\"side", "\"1] {");
        }
    };
    assert_eq!(verdict(&edited(ANY_SIZE, hostile).unwrap().schedule), Verdict::Safe);
}

#[test]
fn bad_events_are_refused_with_their_place() {
    for (from, to, message) in [
        ("\"format\": 1", "\"format\": 2", ":1: these events have format 2"),
        ("\"rank\": 1", "\"rank\": 0", ":1: it is of rank 0 of 2"),
        ("[0, 1]", "[0, 2]", ":2: there is no rank 2"),
        ("[0, 1]", "[1, 0]", ":2: another rank has other members"),
        ("\"id\": \"own half", "\"id\": \"other", ":5: this rank has no `comm` event"),
        ("all_reduce", "sync", ":10: `sync` is no communication call"),
        ("\"target\": 0", "\"target\": 2", ":14: there is no peer 2"),
        ("sync_device", "send", ":15: `send` is no control call"),
        ("\"note", "\"remark", ":16: unknown variant `remark`"),
        ("\"function\": \"log_norm\", ", "", ":18: a frame needs a `file` or a `function`"),
        ("[0, 6]", "[0, 5]", ":19: this rank has no `frame` event for 5"),
        ("[0, 6]", "[]", ":19: a stack must have from 1 to 256 frames"),
        ("\"stack\": 1}", "\"stack\": 0}", ":20: this rank has no `stack` event for 0"),
        ("\"step\"", "\"steps\"", ":21: `at` must be text, or an object"),
    ] {
        let edit = |lines: &mut Vec<String>| lines.iter_mut().for_each(|line| *line = line.replace(from, to));
        let said = edited(ANY_SIZE, edit).err().unwrap();
        assert!(said.contains(&format!("rank-1.jsonl{message}")), "{said}");
    }
}
