//! One command for each rank, with the variables that a launcher would set.
#![cfg(target_os = "linux")]

use std::process::{Command, Stdio};

use crate::life::{Marked, signal};
use crate::{Folder, assert_has, counts, json, text, text_of};

fn under_srun(mut command: Command, rank: u32, ranks: u32) -> Command {
    let numbers = [
        ("PROCID", rank),
        ("LOCALID", rank),
        ("NODEID", 0),
        ("STEP_NUM_TASKS", ranks),
        ("STEP_TASKS_PER_NODE", ranks),
    ];
    command.envs(numbers.map(|(name, number)| (format!("SLURM_{name}"), number.to_string())));
    command
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn rank_0_reports_for_all() {
    let folder = Folder::new();
    folder.write("hang.sched", "ranks 3; on 2 { all_reduce world count=1 }").write("wide.sched", "ranks 4");
    let rank = |rank| under_srun(folder.gloo("hang.sched wide.sched --count 6 --fault-percent 0"), rank, 3);
    let mut first = rank(0);
    let others = [1, 2].map(|at| rank(at).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let report = json(&mut first, 0);
    assert_eq!(counts(&report), [8, 7, 0, 1]);
    assert_eq!(report["results"][0]["runs"][1]["outcome"], "hung");
    assert_eq!(report["results"][1]["skip_reason"], "more ranks than the launcher's 3");
    for other in others {
        assert_eq!(text_of(&other.wait_with_output().unwrap(), 0), "");
    }
    assert!(!folder.path(".collcheck-rendezvous").exists());
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn on_one_node_all_is_on_loopback_and_ends_with_rank_0() {
    let folder = Folder::new();
    folder.write("hang.sched", "ranks 2; on 1 { all_reduce world count=1 }");
    let rank =
        |rank| Marked::spawn(&folder, &mut under_srun(folder.gloo("hang.sched --deadline 3600"), rank, 2));
    let (mut first, mut second) = (rank(0), rank(1));
    first.await_listeners(3);
    signal("KILL", first.command.id());
    first.command.wait().unwrap();
    second.command.wait().unwrap();
    first.await_the_end_of_all();
}

#[test]
fn a_rank_that_is_alone_gives_up_with_a_remedy() {
    for (rank, reason) in [(0, "the launcher's rank 1 did not join"), (1, "rank 1 cannot reach rank 0")] {
        let folder = Folder::new();
        let said = text(&mut under_srun(folder.diff("--backend gloo --setup-deadline 0.2"), rank, 2), 3);
        assert_has(&said, reason);
        assert_has(&said, "--no-launcher");
    }
}

#[test]
fn the_rendezvous_replaces_no_other_file() {
    let folder = Folder::new();
    let diff = folder.write("notes", "mine").diff("--backend gloo --rendezvous notes");
    assert_has(&text(&mut under_srun(diff, 0, 2), 3), "cannot write notes");
    assert_eq!(std::fs::read_to_string(folder.path("notes")).unwrap(), "mine");
}

/// Two ranks that each take themselves for a node, and are told to meet on loopback.
#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn ranks_on_different_nodes_meet_where_they_are_told() {
    let folder = Folder::new();
    let rank = |rank: u32| {
        let mut command = folder.gloo("--count 3 --fault-percent 0 --rendezvous-host 127.0.0.1");
        command.env("RANK", rank.to_string()).env("GLOO_SOCKET_IFNAME", "lo");
        command.envs([("WORLD_SIZE", "2"), ("LOCAL_RANK", "0"), ("LOCAL_WORLD_SIZE", "1")]);
        command
    };
    let (mut first, mut second) = (rank(0), rank(1));
    let mut second = second.spawn().unwrap();
    assert_eq!(counts(&json(&mut first, 0)), [3, 3, 0, 0]);
    assert!(second.wait().unwrap().success());
}
