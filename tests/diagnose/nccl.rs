//! What only NCCL's dumps have: hosts that run ahead, messages, batches, and only active entries.
//! They are written from PyTorch's source, not by a GPU.

use serde_json::{Value, json};

use crate::writer::Backend::{Gloo, Nccl, NcclTimed};
use crate::writer::State::{Completed, Scheduled, Started};
use crate::writer::{Group, Recorder, State, dumps, pickle, world};
use crate::{answer, diagnosis};

/// Pairs, in groups 1 and up.
fn pairs(size: u32) -> Vec<Group> {
    [world(size)]
        .into_iter()
        .chain((0..size / 2).map(|k| Group { desc: "tp", members: vec![2 * k, 2 * k + 1] }))
        .collect()
}

fn tp(rank: u32) -> usize {
    1 + rank as usize / 2
}

fn steps(recorder: &mut Recorder<'_>, group: usize, issued: u32, finished: u32) {
    for step in 0..issued {
        recorder.collective(group, "all_reduce", 8, 1, if step < finished { Completed } else { Scheduled });
    }
}

#[test]
fn independent_roots_of_different_kinds_are_all_named() {
    let files = dumps(Nccl, &pairs(10), false, |rank, it| {
        steps(it, tp(rank), 3, 3);
        if rank != 1 {
            it.collective(
                tp(rank),
                "all_reduce",
                if rank == 4 { 9 } else { 8 },
                1,
                if rank >= 6 || rank / 2 == 1 { Completed } else { Scheduled },
            );
            it.collective(0, "all_reduce", 1, 2, Scheduled);
        }
    });
    let found = diagnosis(&files);
    let kinds: Vec<_> =
        found.findings.iter().map(|finding| (finding.kind.name(), finding.ranks.clone())).collect();
    assert_eq!(kinds, [("mismatch", vec![4]), ("stalled-rank", vec![1])]);
}

#[test]
fn a_gpu_that_stopped_is_named_and_a_running_job_is_not_accused() {
    for only_active in [false, true] {
        let stopped = dumps(Nccl, &[world(4)], only_active, |rank, it| {
            if rank == 2 { steps(it, 0, 9, 5) } else { steps(it, 0, 14, 9) }
        });
        assert_eq!(answer(&stopped), (Some(false), "gpu-stopped", vec![2]));
        for ahead in [2, 40] {
            let running = dumps(Nccl, &[world(4)], only_active, |rank, it| {
                steps(it, 0, 5 + 3 * rank + ahead, 5 + 3 * rank)
            });
            assert!(
                matches!(answer(&running), (None, _, culprits) if culprits.is_empty()),
                "{:?}",
                answer(&running)
            );
        }
    }
}

#[test]
fn only_timing_shows_a_gpu_that_is_stuck_before_a_call() {
    let program = |rank, it: &mut Recorder<'_>| {
        _ = it.collective(0, "all_reduce", 8, 1, if rank == 1 { Scheduled } else { Started })
    };
    assert_eq!(answer(&dumps(NcclTimed, &[world(3)], false, program)), (Some(false), "gpu-stopped", vec![1]));
    assert_eq!(answer(&dumps(Nccl, &[world(3)], false, program)), (None, "unexplained", vec![]));
}

#[test]
fn sibling_groups_break_a_tie_in_a_cycle_and_without_them_all_members_are_suspected() {
    let program = |odd| {
        move |rank, it: &mut Recorder<'_>| {
            let own = (tp(rank), if rank / 2 == odd / 2 { Scheduled } else { Completed });
            for (group, state) in if rank == odd { [(0, Scheduled), own] } else { [own, (0, Scheduled)] } {
                it.collective(group, "all_reduce", 8, u32::from(group == 0), state);
            }
        }
    };
    assert_eq!(answer(&dumps(Nccl, &pairs(8), false, program(5))), (Some(false), "order-cycle", vec![5]));
    let found = diagnosis(&dumps(Nccl, &pairs(2), false, program(1)));
    assert_eq!((found.healthy, found.culprits, found.suspects), (Some(false), vec![], vec![0, 1]));
}

#[test]
fn a_mismatch_of_two_ranks_needs_their_habit_to_name_one() {
    let job = |before| {
        dumps(Nccl, &[world(2)], false, |rank, it| {
            steps(it, 0, before, before);
            it.collective(0, "all_reduce", 8 + u64::from(rank), 1, Scheduled);
        })
    };
    assert_eq!(answer(&job(4)), (Some(false), "mismatch", vec![1]));
    assert_eq!(
        (answer(&job(0)), diagnosis(&job(0)).suspects),
        ((Some(false), "mismatch", vec![]), vec![0, 1])
    );
}

#[test]
fn a_lone_caller_is_the_minority() {
    let files = dumps(Nccl, &[world(4)], false, |rank, it| steps(it, 0, 3 + u32::from(rank == 0), 3));
    assert_eq!(answer(&files), (Some(false), "extra-call", vec![0]));
}

#[test]
fn ranks_that_both_receive_first_are_a_cycle() {
    let files = dumps(Nccl, &[world(4)], false, |rank, it| {
        for is_send in [false, true].into_iter().filter(|_| matches!(rank, 1 | 2)) {
            it.messages(0, &[(is_send, 3 - rank, 8)], false, 1, Scheduled);
        }
        steps(it, 0, 1, 0);
    });
    assert_eq!(
        (answer(&files), diagnosis(&files).suspects),
        ((Some(false), "order-cycle", vec![]), vec![1, 2])
    );
}

#[test]
fn a_stalled_rank_is_named_although_it_has_posted_a_recv() {
    let files = dumps(Nccl, &pairs(4), false, |rank, it| {
        match rank {
            0 => it.messages(0, &[(false, 2, 8)], false, 1, Scheduled).collective(
                1,
                "all_reduce",
                8,
                2,
                Completed,
            ),
            1 => it.collective(1, "all_reduce", 8, 2, Completed).collective(1, "all_reduce", 8, 2, Scheduled),
            2 => it.messages(0, &[(false, 1, 8)], false, 3, Scheduled),
            _ => it,
        };
    });
    assert_eq!(answer(&files), (Some(false), "stalled-rank", vec![0]));
}

#[test]
fn members_of_finished_batches_and_uneven_calls_are_finished() {
    let job = |only_active, counts: [u64; 3], state: State| {
        dumps(Nccl, &[world(3)], only_active, |rank, it| {
            it.uneven(0, &[1, 2, 3], Completed);
            it.messages(0, &[(true, (rank + 1) % 3, 8), (false, (rank + 2) % 3, 8)], true, 1, Completed);
            it.uneven(0, &if rank == 1 { counts } else { [4, 5, 6] }, state);
        })
    };
    assert_eq!(answer(&job(false, [4, 5, 6], Completed)), (Some(true), "", vec![]));
    assert_eq!(answer(&job(true, [4, 5, 6], Completed)), (Some(true), "", vec![]));
    assert_eq!(answer(&job(false, [4, 6, 5], Scheduled)), (Some(false), "mismatch", vec![1]));
    assert_eq!(crate::verdict(&job(false, [4, 5, 6], Completed)), collcheck::Verdict::Safe);
}

#[test]
fn a_file_from_an_earlier_run_counts_as_missing() {
    let groups = [world(4)];
    let mut files = dumps(Nccl, &groups, false, |_, it| steps(it, 0, 6, 5));
    let mut old = Recorder::new(3, Nccl, &groups);
    steps(&mut old, 0, 50, 50);
    old.entries.iter_mut().for_each(|entry| entry["time_created_ns"] = 1_600_000_000_000_000_000_i64.into());
    files[3].1 = pickle(&old.dump(usize::MAX, false));
    assert_eq!((answer(&files), diagnosis(&files).suspects), ((Some(false), "dead-rank", vec![]), vec![3]));
}

#[test]
fn a_rank_without_a_dump_is_dead_if_timing_or_its_own_output_shows_it() {
    let job = |backend, output: &str| {
        let mut files =
            dumps(backend, &[world(4)], false, |_, it| _ = it.collective(0, "all_reduce", 8, 1, Started));
        files[2] = ("train.log".to_owned(), output.into());
        let found = diagnosis(&files);
        (found.findings.len(), found.culprits, found.suspects, found.findings[0].victims.len())
    };
    assert_eq!(job(Nccl, ""), (1, vec![], vec![2], 3));
    assert_eq!(job(NcclTimed, ""), (1, vec![2], vec![], 3));
    assert_eq!(
        job(Nccl, &crate::output::traceback("[rank2]: ", "KeyError: 'label'")),
        (1, vec![2], vec![], 3)
    );
}

#[test]
fn many_faults_fit_one_screen_and_their_text_stays_text() {
    let mut groups = pairs(400);
    groups[1].desc = "\u{1b}[2J\nforged";
    let files = dumps(Nccl, &groups, false, |rank, it| {
        steps(it, tp(rank), 2, 2);
        if rank % 2 == 0 {
            it.collective(tp(rank), "all_reduce", 8, rank, Scheduled);
        }
    });
    let folder = crate::files::folder(&files);
    let text = collcheck_test_harness::collcheck(&["diagnose", folder.path().to_str().unwrap()], "").stdout;
    assert!(text.lines().count() <= 36 && text.contains("(200 in all)"), "{text}");
    assert!(text.contains(r"`\u{1b}[2J\nforged`"), "{text}");
}

#[test]
fn a_rank_that_has_only_just_finished_a_call_is_late_and_not_stalled() {
    let job = |fresh: u32, seconds: i64| {
        dumps(Nccl, &[world(4)], false, |rank, it| {
            steps(it, 0, if rank == 2 { 5 } else { 6 }, 5);
            if rank == fresh {
                let last = &mut it.entries[4];
                let seen = last["time_created_ns"].as_i64().unwrap() + seconds * 1_000_000_000;
                (last["retired"], last["time_discovered_completed_ns"]) = (json!(false), json!(seen));
            }
        })
    };
    for fresh in [0, 2] {
        let found = diagnosis(&job(fresh, 1));
        assert_eq!((found.healthy, found.culprits, found.suspects), (None, vec![], vec![2]));
        // Its watchdog has been stuck for a whole timeout.
        assert_eq!(answer(&job(fresh, 600)), (Some(false), "stalled-rank", vec![2]));
    }
}

#[test]
fn ranks_that_have_yet_to_create_their_pair_may_wait_for_each_other() {
    let job = |before| {
        let files = dumps(Nccl, &pairs(6), false, |rank, it| {
            for step in 0..before + u32::from(rank < 4) {
                steps(it, tp(rank), 1, 1);
                steps(it, 0, 1, u32::from(step < before));
            }
        });
        let found = diagnosis(&files);
        (found.culprits, found.suspects)
    };
    assert_eq!((job(0), job(1)), ((vec![], vec![4, 5]), (vec![4, 5], vec![])));
}

#[test]
fn batches_that_take_collectives_numbers_are_counted_out() {
    // As in PyTorch 2.4 and 2.5: `p2p_seq_id` counts only unbatched messages.
    let files = dumps(Nccl, &[world(3)], false, |rank, it| {
        for is_batch in [false, true].into_iter().filter(|_| rank < 2) {
            it.messages(0, &[(rank == 0, 1 - rank, 8)], is_batch, 1, Completed);
        }
        steps(it, 0, 2, 2);
        for entry in it.entries.iter_mut().skip(1).filter(|_| rank < 2) {
            let seq = entry["collective_seq_id"].as_i64().unwrap() + 1;
            (entry["collective_seq_id"], entry["p2p_seq_id"]) = (json!(seq), json!(1));
        }
    });
    assert_eq!(answer(&files), (Some(true), "", vec![]));
}

#[test]
fn a_coalesced_call_may_be_its_trailer_alone() {
    let files = dumps(Nccl, &[world(3)], false, |rank, it| {
        for _ in 0..if rank == 1 { 2 } else { 3 } {
            let state = if it.entries.len() < 2 { Completed } else { Scheduled };
            it.uneven(0, &[], state).entries.last_mut().unwrap()["profiling_name"] = json!("nccl:coalesced");
        }
    });
    assert_eq!(answer(&files), (Some(false), "stalled-rank", vec![1]));
}

#[test]
fn one_of_two_idle_ranks_may_wait_for_the_other_in_a_message_of_gloos() {
    let job = |dp: usize| {
        let found = diagnosis(&dumps(Gloo, &[world(5), world(5), world(5)], false, |rank, it| {
            steps(it, 0, 1, 1);
            steps(it, dp, if rank < 2 { 2 } else { 3 }, 2);
        }));
        (found.culprits, found.suspects)
    };
    assert_eq!((job(1), job(2)), ((vec![], vec![0, 1]), (vec![], vec![0, 1])));
}

#[test]
fn a_size_that_is_no_number_spoils_the_file_and_makes_no_mismatch() {
    let found = diagnosis(&dumps(Nccl, &[world(3)], false, |rank, it| {
        steps(it, 0, 2, 2);
        if rank == 1 {
            it.entries[1]["input_sizes"][0][0] = Value::Null;
        }
    }));
    assert_eq!((found.healthy, found.missing), (None, vec![1]));
    assert!(found.warnings[0].message.ends_with("a size is no whole number, in entry 1"));
}

#[test]
fn a_rank_that_is_idle_with_all_others_is_no_root_for_one_that_has_gone_on() {
    // Where ranks 2 and 3 have made no third call either, they may wait with rank 1 in a barrier that rank 0 skipped.
    for (calls, culprits, suspects) in [([3, 2, 2, 2], vec![], vec![0, 1]), ([3, 2, 3, 3], vec![1], vec![])] {
        let files = dumps(Nccl, &pairs(4), false, |rank, it| {
            it.collective(0, "all_reduce", 8, 1, Completed);
            for k in 0..calls[rank as usize] {
                let state = if (rank, k) == (0, 2) { Scheduled } else { Completed };
                it.collective(1 + rank as usize / 2, "all_reduce", 8, 2, state);
            }
        });
        let found = diagnosis(&files);
        assert_eq!((found.healthy, found.culprits, found.suspects), (Some(false), culprits, suspects));
    }
}
