//! `record --on-gpus`, and `import` and `diagnose` on its folder. An outer `record` stands in for the GPUs.

use std::fs;

use crate::{Bench, Checks, Ran, root};

fn run(bench: &Bench, arguments: &str) -> Ran {
    Ran::new(&mut bench.collcheck(arguments))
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
}

#[test]
fn the_frozen_notes_open_and_damaged_ones_are_refused() {
    let bench = Bench::new();
    let (frozen, copy) = (root().join("tests/frozen/notes-1"), bench.path("notes"));
    fs::create_dir(&copy).unwrap();
    for entry in fs::read_dir(frozen).unwrap().flatten() {
        fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
    }
    let run = |arguments: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_collcheck"));
        Ran::new(command.args(["--format", "json"]).args(arguments.split(' ')).current_dir(bench.0.path()))
    };
    let schedule = run("import notes").json["schedule"].as_str().unwrap().to_owned();
    for word in ["all_reduce", "split", "nonblocking", "poll", "begin_capture", "replay", "recv"] {
        assert!(schedule.contains(word), "no {word} in {schedule}");
    }
    run("diagnose notes").expect(0, "safe");
    for (text, cause) in [
        ("{\"notes\":2}\n", "x.notes:1: these notes have format 2"),
        ("{\"notes\":1}\n{\"what\":{\"jump\":{}}}\n", "x.notes:2: unknown variant `jump`"),
        ("{\"notes\":1}\n{\"what\":{\"returned\":{\"status\":0}}}\n", "x.notes:2: its thread is in no call"),
    ] {
        fs::write(copy.join("x.notes"), text).unwrap();
        assert_eq!(run("import notes").says(cause).status, 2);
    }
}
