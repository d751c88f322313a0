//! `record --on-gpus`, and `import` and `diagnose` on its folder. An outer `record` stands in for the GPUs.

use std::fs;

use serde_json::json;

use crate::{Bench, Checks, Ran, root};

fn run(bench: &Bench, arguments: &str) -> Ran {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_collcheck"));
    Ran::new(command.args(["--format", "json"]).args(arguments.split(' ')).current_dir(bench.0.path()))
}

#[test]
#[ignore = "needs NCCL and CUDA: run tests/run"]
fn notes_survive_a_hang_and_a_kill() {
    let bench = Bench::with_c("processes.c");
    let on_gpus = |folder: &str, variant: &str| {
        let mut command = bench.collcheck("record --ranks 2 --");
        Ran::new(command.arg(env!("CARGO_BIN_EXE_collcheck")).args([
            "record",
            "--on-gpus",
            folder,
            "--",
            "./a.out",
            variant,
        ]))
    };
    on_gpus("good", "all").expect_safe_with(10);
    assert_eq!(run(&bench, "diagnose good").status, 0);
    assert_eq!(run(&bench, "import good -o good.sched").json["ranks"], 2);
    run(&bench, "check good.sched").expect(0, "safe");

    on_gpus("hung", "messages-faulty").ends(&["stuck"; 2]);
    let diagnosed =
        run(&bench, "diagnose hung --html hung.html").expect(1, "hangs").points_at("processes.c", "receive");
    assert_eq!(diagnosed.json["healthy"], false);
    assert!(fs::read_to_string(bench.path("hung.html")).unwrap().contains("rank 1 waits for"));

    on_gpus("ended", "event-told-to-end");
    run(&bench, "diagnose ended")
        .expect(3, "inconclusive")
        .says("rank 1 stops: its notes end outside any call");
}

/// A process that is a rank of two. `calls` are words, and the last does not return if it ends in `...`.
fn process(rank: u32, calls: &str) -> String {
    let transfer = |verb| json!({ "transfer": { "verb": verb, "comm": 1, "target": 1 - rank } });
    let origin = json!({ "id": { "id": 1, "size": 2, "rank": rank } });
    let mut notes = vec![
        json!({ "notes": 1, "process": rank }),
        json!({ "what": { "init": { "seats": [{ "id": 0, "device": 0 }], "origin": origin, "blocking": null } } }),
        json!({ "what": { "handle": { "seat": 0, "comm": 1 } } }),
    ];
    for word in calls.split_whitespace() {
        let call = word.trim_end_matches('.');
        let query = json!({ "target": { "stream": 0 }, "is_ready": false, "is_lasting": call == "polls" });
        let what = match call {
            "sync" => json!({ "sync_device": {} }),
            "asks" | "polls" => json!({ "query": query }),
            "spawn" => json!({ "spawn": { "thread": 1 } }),
            "exit" => json!({ "exit": { "status": 0 } }),
            verb => transfer(verb),
        };
        notes.push(json!({ "call": call, "is_open": call != word, "what": what }));
    }
    notes.iter().map(|note| format!("{note}\n")).collect()
}

#[test]
fn a_rank_is_accused_only_if_it_cannot_have_been_on_its_way() {
    let bench = Bench::new();
    for (first, second, status) in [
        ("recv sync...", "exit", 1),
        ("recv sync...", "recv sync...", 1),
        ("recv polls", "recv sync...", 1),
        ("recv...", "recv...", 1),
        // It computes, waits for work of its own, has asked once, or has another thread.
        ("recv sync...", "", 3),
        ("recv sync...", "sync...", 3),
        ("send recv sync...", "recv sync...", 3),
        ("recv sync...", "recv asks", 3),
        ("recv sync...", "spawn recv sync...", 3),
    ] {
        fs::write(bench.path("0.notes"), process(0, first)).unwrap();
        fs::write(bench.path("1.notes"), process(1, second)).unwrap();
        let ran = run(&bench, "diagnose .");
        let [culprits, suspects] = ["culprits", "suspects"].map(|field| ran.json[field] != json!([]));
        assert_eq!(
            (ran.status, culprits, suspects),
            (status, status == 1, status == 3),
            "{first} | {second}: {ran}"
        );
    }
}

#[test]
fn the_frozen_notes_open_and_damaged_ones_are_refused() {
    let bench = Bench::new();
    let (frozen, copy) = (root().join("tests/frozen/notes-1"), bench.path("notes"));
    fs::create_dir(&copy).unwrap();
    for entry in fs::read_dir(frozen).unwrap().flatten() {
        fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
    }
    let run = |arguments: &str| run(&bench, arguments);
    let schedule = run("import notes").json["schedule"].as_str().unwrap().to_owned();
    for word in ["all_reduce", "split", "nonblocking", "poll", "begin_capture", "replay", "recv"] {
        assert!(schedule.contains(word), "no {word} in {schedule}");
    }
    run("diagnose notes").expect(0, "safe");
    // One thread has ended, one polls, and the first waits for that one.
    std::os::unix::fs::symlink(root().join("tests/frozen/notes-1-threads"), bench.path("threads")).unwrap();
    run("diagnose threads")
        .expect(1, "hangs")
        .says("rank 1 does not")
        .says("rank 1 waits for `pthread_join`");
    for (text, cause) in [
        ("{\"notes\":2}\n", "x.notes:1: these notes have format 2"),
        ("{\"notes\":1}\n{\"what\":{\"jump\":{}}}\n", "x.notes:2: unknown variant `jump`"),
        ("{\"notes\":1}\n{\"what\":{\"returned\":{\"status\":0}}}\n", "x.notes:2: its thread is in no call"),
    ] {
        fs::write(copy.join("x.notes"), text).unwrap();
        assert_eq!(run("import notes").says(cause).status, 2);
    }
}
