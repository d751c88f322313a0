//! NCCL's logs, written from the format strings in its source.

use collcheck::Verdict;

use crate::{Files, answer, diagnosis, verdict};

/// One rank's log. Communicator 0 is the world, 1 a split into pairs, and 2 a second one of all ranks.
struct Log {
    rank: u32,
    is_trace: bool,
    lines: Vec<String>,
}

impl Log {
    fn comm(&self, comm: u32) -> String {
        format!("{:#x}", 0x5500 + 16 * comm + 256 * self.rank)
    }

    fn put(&mut self, info: Option<String>, call: Option<String>) -> &mut Self {
        let (who, device) = (format!("node{}:{}:77", self.rank / 2, 900 - self.rank), self.rank % 2);
        match self.is_trace {
            true => self.lines.extend(call.map(|call| format!("{who} NCCL CALL nccl{call}"))),
            false => self.lines.extend(info.map(|info| format!("{who} [{device}] NCCL INFO {info}"))),
        }
        self
    }

    fn new(rank: u32, is_trace: bool) -> Self {
        let mut log = Self { rank, is_trace, lines: Vec::new() };
        let (device, colour, world, pair) = (rank % 2, rank / 2, log.comm(0), log.comm(1));
        for (comm, id) in [(log.comm(0), 0xabc), (log.comm(2), 0xdef)] {
            let info = format!(
                "ncclCommInitRank comm {comm} rank {rank} nranks 4 cudaDev {device} nvmlDev 0 busId 1 commId {id:#x} - Init"
            );
            log.put(Some(format!("{info} START")), None);
            log.put(
                Some(format!("{info} COMPLETE")),
                Some(format!("CommInitRank({comm}, 4, {id:#x}, {rank}, {device})")),
            );
        }
        let split = format!(
            "ncclCommSplit comm {pair} rank {device} nranks 2 cudaDev {device} nvmlDev 0 busId 1 parent {world} splitCount 1 color {colour} key 0 - Init COMPLETE"
        );
        log.put(Some(split), Some(format!("CommSplit({world}, {colour}, 0, {pair}, {device}, 2)")));
        log
    }

    fn call(&mut self, name: &str, comm: u32, (count, op, root): (u32, u32, u32), stream: u32) -> &mut Self {
        let (size, comm) = (if comm == 1 { 2 } else { 4 }, self.comm(comm));
        let info = format!(
            "{name}: opCount {:x} sendbuff (nil) recvbuff 0x7f count {count} datatype 7 op {op} root {root} comm {comm} [nranks={size}] stream {stream:#x}",
            self.lines.iter().filter(|line| line.contains(&format!("comm {comm} ["))).count()
        );
        self.put(Some(info), Some(format!("{name}(0,7f,{count},7,{op},{root},{comm},{stream:#x})")))
    }

    fn sum(&mut self, comm: u32) -> &mut Self {
        self.call("AllReduce", comm, (8, 0, 0), 1)
    }

    fn mark(&mut self, name: &str) -> &mut Self {
        self.put(None, Some(format!("Group{name}()")))
    }
}

/// The same job as one file a process, and as one file behind a launcher's prefixes.
fn forms(is_trace: bool, program: impl Fn(u32, &mut Log)) -> [Files; 2] {
    let logs = (0..4).map(|rank| {
        let mut log = Log::new(rank, is_trace);
        program(rank, &mut log);
        log.lines
    });
    let logs: Vec<_> = logs.collect();
    let apart = logs
        .iter()
        .zip(0..)
        .map(|(lines, k)| (format!("nccl.{}.log", 900 - k), (lines.join("\n") + "\n").into_bytes()));
    let mut together = "\u{feff}Epoch 1: 10%|#\r\n".to_owned();
    for k in 0..logs.iter().map(Vec::len).max().unwrap() {
        together.extend(logs.iter().enumerate().filter_map(|(rank, lines)| {
            Some(format!("[rank{rank}]:[2026-03-04 10:11:12] {}\r\n", lines.get(k)?))
        }));
    }
    [apart.collect(), vec![("slurm-81.out".to_owned(), together.into_bytes())]]
}

/// A shared standard output may lack any line, so there the culprits may be only suspects.
fn gives(expected: (Option<bool>, &str, &[u32]), checked: Verdict, program: impl Fn(u32, &mut Log)) {
    for [apart, together] in [false, true].map(|is_trace| forms(is_trace, &program)) {
        let (healthy, kind, culprits) = answer(&apart);
        assert_eq!((healthy, kind, &culprits[..]), expected, "{:#?}", diagnosis(&apart).findings);
        assert_eq!((verdict(&apart), verdict(&together)), (checked, checked));
        let found = diagnosis(&together);
        if (found.healthy, &found.culprits[..]) != (healthy, &culprits[..]) {
            assert!(found.healthy.is_none() && found.culprits.is_empty() && kind != "mismatch", "{found:#?}");
            assert!(!culprits.is_empty() && culprits.iter().all(|rank| found.suspects.contains(rank)));
        }
    }
}

#[test]
fn a_healthy_job_with_an_exchange_and_an_empty_collective() {
    gives((Some(true), "", &[]), Verdict::Safe, |rank, log| {
        log.sum(1)
            .mark("Start")
            .call("Recv", 0, (4, 0, (rank + 3) % 4), 1)
            .call("Send", 0, (4, 0, (rank + 1) % 4), 1)
            .mark("End");
        if rank == 0 {
            log.call("AllReduce", 0, (0, 0, 0), 1);
        }
        log.sum(0);
    });
}

#[test]
fn a_stall_that_only_one_rank_bears_out_may_be_a_log_that_was_cut() {
    let [whole, _] = forms(false, stall);
    assert_eq!(answer(&whole), (Some(false), "stalled-rank", vec![]));
    assert_eq!(diagnosis(&whole).suspects, [2, 3]);
    // Here rank 2 stalls after the pair's call, and the copy of rank 3's log lacks two lines.
    let [other, _] = forms(false, |rank, log| {
        log.sum(1).sum(0).sum(1);
        if rank != 2 {
            log.sum(0);
        }
    });
    assert_eq!(answer(&other), (Some(false), "stalled-rank", vec![2]));
    let cut = edited(&other, |rank, lines| lines[..lines.len() - 2 * usize::from(rank == 3)].to_vec());
    assert_eq!(cut, whole);
}

#[test]
fn a_log_that_ends_early_is_the_root_and_its_partner_is_not() {
    gives((Some(false), "stalled-rank", &[3]), Verdict::Hangs, stall_and_run_ahead);
}

#[test]
fn a_log_that_ends_with_the_end_of_its_communicators_is_whole() {
    let [files, _] = forms(false, |rank, log| {
        stall(rank, log);
        for comm in (0..3).filter(|_| rank == 3) {
            log.put(Some(format!("comm {} rank 0 nranks 4 - Abort COMPLETE", log.comm(comm))), None);
        }
    });
    assert_eq!(answer(&files), (Some(false), "stalled-rank", vec![3]));
}

#[test]
fn a_rank_down_the_pipeline_from_a_stall_bears_no_other_log_out() {
    // Rank 1 stalls before its messages, and the copy of rank 0's log lacks the pair's last call.
    let [files, _] = forms(false, |rank, log| {
        let pass = |log: &mut Log| {
            if rank > 1 {
                log.call("Recv", 0, (4, 0, rank - 1), 1);
            }
            if matches!(rank, 1 | 2) {
                log.call("Send", 0, (4, 0, rank + 1), 1);
            }
        };
        pass(log);
        log.sum(1);
        if rank > 0 {
            log.sum(1);
        }
        if rank > 1 {
            pass(log);
        }
    });
    let found = diagnosis(&files);
    assert!(found.culprits.is_empty() && found.suspects.contains(&1), "{found:#?}");
}

#[test]
fn files_of_one_length_seem_to_be_cut() {
    let [whole, _] = forms(false, |rank, log| {
        log.put((rank == 0).then(|| "Channel 00/02 : 0 1 2 3".to_owned()), None);
        steps(rank, log);
    });
    assert_eq!(answer(&edited(&whole, |_, lines| lines[..10].to_vec())), (None, "stalled-rank", vec![]));
}

#[test]
fn logs_show_roots_and_operators() {
    gives((Some(false), "mismatch", &[2]), Verdict::Invalid, |rank, log| {
        _ = log.call("Broadcast", 0, (8, 0, u32::from(rank == 2)), 1)
    });
    gives((Some(false), "mismatch", &[1]), Verdict::Invalid, |rank, log| {
        _ = log.call("AllReduce", 0, (8, 2 * u32::from(rank == 1), 0), 1)
    });
}

#[test]
fn an_inversion_hangs_on_one_stream_and_may_pass_on_two() {
    let order = |rank| if rank == 1 { [2, 0] } else { [0, 2] };
    gives((Some(false), "order-cycle", &[1]), Verdict::Hangs, |rank, log| {
        order(rank).into_iter().for_each(|comm| _ = log.sum(comm))
    });
    let apart = |rank, log: &mut Log| {
        order(rank).into_iter().for_each(|comm| _ = log.call("AllReduce", comm, (8, 0, 0), comm))
    };
    gives((None, "order-cycle", &[]), Verdict::MayHang, apart);
    let [finished, _] = forms(false, |rank, log| {
        apart(rank, log);
        [0, 2].into_iter().for_each(|comm| {
            _ = log.put(
                Some(format!(
                    "comm {} rank {rank} nranks 4 cudaDev 0 busId 1 - Destroy COMPLETE",
                    log.comm(comm)
                )),
                None,
            )
        });
    });
    assert_eq!(answer(&finished), (Some(true), "order-inversion", vec![]));
}

#[test]
fn only_call_lines_show_that_two_recvs_came_first() {
    let program = |rank, log: &mut Log| {
        _ = log.call("Recv", 1, (4, 0, 1 - rank % 2), 1).call("Send", 1, (4, 0, 1 - rank % 2), 1)
    };
    let found = diagnosis(&forms(true, program)[0]);
    assert_eq!((found.healthy, found.culprits, found.suspects), (Some(false), vec![], vec![0, 1, 2, 3]));
    assert!(diagnosis(&forms(false, program)[0]).not_recorded.contains("where groups end"));
}

#[test]
fn a_cut_or_missing_log_or_a_warning_is_never_healthy_and_accuses_nobody() {
    let [whole, _] = forms(false, |_, log| _ = log.sum(0).sum(0));
    let (mut cut, mut missing, mut warned) = (whole.clone(), whole.clone(), whole);
    let length = cut[1].1.len();
    cut[1].1.truncate(length - 40);
    missing.remove(2);
    warned[0].1.extend(b"\n[2026-03-04 10:11:12] node0:900:77 [0] net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12\n");
    for files in [cut, missing, warned] {
        assert_eq!((answer(&files), diagnosis(&files).warnings.len()), ((None, "", vec![]), 1));
    }
}

#[test]
fn a_rank_that_never_comes_to_a_creation_is_named() {
    let [files, _] = forms(false, |rank, log| {
        let start = format!(
            "ncclCommInitRank comm 0x9 rank {rank} nranks 4 cudaDev {} nvmlDev 0 busId 1 commId 0x99 - Init START",
            rank % 2
        );
        log.sum(0).put((rank != 2).then_some(start), None);
    });
    assert_eq!(answer(&files), (Some(false), "stalled-rank", vec![2]));
}

/// With the lines of each file replaced by what `edit` makes of them.
fn edited(files: &Files, edit: impl Fn(usize, Vec<String>) -> Vec<String>) -> Files {
    let file = |(k, (name, bytes)): (usize, &(String, Vec<u8>))| {
        let lines = String::from_utf8_lossy(bytes).lines().map(str::to_owned).collect();
        (name.clone(), (edit(k, lines).join("\n") + "\n").into_bytes())
    };
    files.iter().enumerate().map(file).collect()
}

fn without(files: &Files, word: &str) -> Files {
    edited(files, |_, lines| lines.into_iter().filter(|line| !line.contains(word)).collect())
}

fn steps(_: u32, log: &mut Log) {
    (0..9).for_each(|step| _ = log.call("AllReduce", 0, (8 + step % 3, 0, 0), 1));
}

/// Rank 3 stalls, rank 2 waits for it in their pair, and the others wait for both.
fn stall(rank: u32, log: &mut Log) {
    log.sum(1).sum(0);
    if rank < 3 {
        log.sum(1);
    }
    if rank < 2 {
        log.sum(0);
    }
}

/// The same, but rank 2's host goes on to the next call.
fn stall_and_run_ahead(rank: u32, log: &mut Log) {
    stall(rank, log);
    if rank == 2 {
        log.sum(0);
    }
}

const TIMEOUT: &str = "[rank3]:[E304 10:11:12.5 ProcessGroupNCCL.cpp:1] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n";

#[test]
fn logs_that_lack_lines_accuse_nobody() {
    let [apart, together] = forms(false, steps);
    let folded = edited(&together, |_, lines| {
        let (start, rest) = lines.split_at(37);
        let kept = rest.iter().step_by(4).map(|line| format!("{line} [repeated 3x across cluster]"));
        start.iter().cloned().chain(kept).collect()
    });
    let tail = |first: fn(usize) -> usize| edited(&apart, |rank, lines| lines[first(rank)..].to_vec());
    for (files, cause) in [
        (tail(|rank| 6 + rank / 2), "lack their first lines"),
        (tail(|rank| if rank == 1 { 5 } else { 0 }), "lack their first lines"),
        (folded, "RAY_DEDUP_LOGS=0"),
    ] {
        let found = diagnosis(&files);
        assert_eq!((found.healthy, &found.culprits[..]), (None, &[][..]), "{cause}");
        assert!(found.warnings.iter().any(|it| it.message.contains(cause)), "{:?}", found.warnings);
    }
    assert_eq!(answer(&tail(|_| 7)), (Some(true), "", vec![]));
}

#[test]
fn a_rank_in_a_call_that_cannot_be_matched_is_only_suspected() {
    let [apart, _] = forms(false, stall);
    // Before 2.17 a creation has one line, without an id.
    let old = edited(&without(&apart, "START"), |_, lines| {
        let bare = |line: String| match line.split_once(" busId") {
            Some((start, _)) => format!("{start} busId 1 - Init COMPLETE"),
            None => line,
        };
        lines.into_iter().map(bare).collect()
    });
    let reversed = edited(&old, |_, lines| lines.iter().map(|line| line.replace("node0", "node7")).collect());
    for files in [without(&apart, " - Init "), old, reversed] {
        let found = diagnosis(&files);
        assert_eq!((found.culprits, found.suspects), (vec![], vec![2, 3]));
    }
}

#[test]
fn without_the_lines_of_calls_ranks_that_miss_a_creation_may_wait_for_each_other() {
    let [files, _] = forms(false, |rank, log| {
        let start =
            format!("comm 0x9 rank {rank} nranks 4 cudaDev {} busId 1 commId 0x99 - Init START", rank % 2);
        log.put((rank < 2).then_some(start), None);
    });
    let found = diagnosis(&files);
    assert_eq!((found.healthy, found.culprits, found.suspects), (Some(false), vec![], vec![2, 3]));
}

#[test]
fn a_process_that_is_in_two_files_counts_once() {
    assert_eq!(answer(&forms(false, stall_and_run_ahead).concat()), (Some(false), "stalled-rank", vec![3]));
}

#[test]
fn a_line_with_no_break_spaces_still_counts() {
    let files = edited(&forms(false, steps)[0], |rank, mut lines| {
        lines[5 + rank] = lines[5 + rank].replace(' ', "\u{a0}");
        lines
    });
    assert_eq!(answer(&files), (Some(true), "", vec![]));
}

#[test]
fn replicas_are_read_together_and_of_attempts_the_last() {
    let [apart, together] = forms(false, |rank, log| {
        log.lines.clear();
        let (comm, seat, id) = (log.comm(1), rank % 2, rank / 2 + 1);
        log.put(
            Some(format!("comm {comm} rank {seat} nranks 2 cudaDev {seat} commId {id:#x} - Init COMPLETE")),
            None,
        );
        (0..if rank == 0 { 2 } else { 3 }).for_each(|_| _ = log.sum(1));
    });
    let unlabelled =
        edited(&together, |_, lines| lines.iter().map(|line| line.replace("[rank", "[")).collect());
    let found = diagnosis(&unlabelled);
    assert_eq!((found.ranks, found.culprits, found.suspects), (4, vec![], vec![0, 1]));
    let in_turn = [&apart[0].1, &apart[1].1, TIMEOUT.as_bytes(), &apart[2].1, &apart[3].1].concat();
    let found = diagnosis(&vec![("out".to_owned(), in_turn)]);
    assert_eq!((found.healthy, found.ranks, found.warnings.len()), (Some(true), 2, 1));
}

#[test]
fn a_warning_during_a_creation_that_completes_is_harmless() {
    let files = edited(&forms(false, steps)[0], |_, mut lines| {
        let who = lines[0].split(" NCCL").next().unwrap().to_owned();
        lines.insert(1, format!("{who} ibv.cc:6 (load) NCCL WARN no verbs library"));
        lines
    });
    assert_eq!(answer(&files), (Some(true), "", vec![]));
}

#[test]
fn a_timeout_names_its_world_rank_and_condemns_only_an_inversion_that_came_last() {
    let job = |rounds| {
        let [mut files, _] = forms(false, |rank, log| {
            for comm in (0..rounds).flat_map(|_| if rank == 1 { [2, 0] } else { [0, 2] }) {
                log.call("AllReduce", comm, (8, 0, 0), comm);
            }
        });
        files.push(("err".to_owned(), TIMEOUT.repeat(2).into()));
        diagnosis(&files)
    };
    let (once, often) = (job(1), job(20));
    assert_eq!((once.culprits, often.culprits, often.suspects), (vec![1], vec![], vec![1]));
    let alone = diagnosis(&vec![("err".to_owned(), TIMEOUT.into())]);
    assert_eq!((&alone.findings[0].message[..], alone.suspects), ("rank 3 waits in all_reduce #9", vec![]));
}

/// The model finishes these with its favours, so the logs cannot show that they hung.
#[test]
fn logs_are_read_by_the_models_rules() {
    let a_broadcast_needs_only_its_root = |rank, log: &mut Log| {
        if rank == 2 {
            log.call("Recv", 0, (8, 0, 1), 1);
        }
        log.call("Broadcast", 0, (8, 0, 0), 1);
        if rank == 1 {
            log.call("Send", 0, (8, 0, 2), 1);
        }
    };
    let an_empty_recv_needs_nobody = |rank, log: &mut Log| {
        let (received, sent) = if rank % 2 == 0 { (0, 8) } else { (8, 0) };
        log.call("Recv", 0, (received, 0, rank ^ 1), 1).call("Send", 0, (sent, 0, rank ^ 1), 1);
    };
    let files =
        [forms(true, a_broadcast_needs_only_its_root), forms(true, an_empty_recv_needs_nobody)].concat();
    for files in files {
        let (healthy, _, culprits) = answer(&files);
        assert_eq!((healthy, culprits, verdict(&files)), (None, vec![], Verdict::MayHang));
    }
}

#[test]
fn timeouts_of_all_other_ranks_show_that_no_line_is_in_a_buffer() {
    let [_, mut files] =
        forms(false, |rank, log| (0..if rank == 2 { 3 } else { 4 }).for_each(|_| _ = log.sum(0)));
    assert_eq!(answer(&files), (None, "stalled-rank", vec![]));
    for rank in [0, 1, 3] {
        files[0].1.extend(crate::output::timeout(rank, 4, "ALLREDUCE", 8).bytes());
    }
    assert_eq!(answer(&files), (Some(false), "stalled-rank", vec![2]));
}

#[test]
fn an_abort_at_the_end_hides_no_stall_and_a_revoke_that_the_job_survives_is_none() {
    let job = |word: &str, goes_on: bool| {
        let [apart, _] = forms(false, |rank, log| {
            (0..if rank == 1 { 1 } else { 2 }).for_each(|_| _ = log.sum(0));
            let line = format!("comm {} rank {rank} nRanks 4 cudaDev 0 busId 1 - {word} START", log.comm(0));
            log.put((goes_on || rank != 1).then_some(line), None);
            (0..u32::from(goes_on)).for_each(|_| _ = log.sum(2));
        });
        answer(&apart)
    };
    assert_eq!(job("Abort", false), (Some(false), "stalled-rank", vec![1]));
    assert_eq!(job("Revoke", true), (Some(true), "", vec![]));
}

#[test]
fn a_log_beside_dumps_shows_the_root_that_they_do_not_record() {
    use crate::writer::{Backend, State, dumps, world};
    let dumps = dumps(Backend::Nccl, &[world(4)], false, |_, it| {
        _ = it.collective(0, "broadcast", 8, 1, State::Scheduled)
    });
    let [logs, _] = forms(false, |rank, log| _ = log.call("Broadcast", 0, (8, 0, u32::from(rank == 2)), 1));
    assert_eq!(answer(&dumps), (None, "unexplained", vec![]));
    assert_eq!(answer(&[dumps, logs].concat()), (Some(false), "mismatch", vec![2]));
}

#[test]
fn a_stall_rests_on_the_premise_of_a_hang_and_yields_to_any_sign_against_it() {
    let job = |calls: u32| {
        forms(false, |rank, log| (0..if rank == 2 { 3 } else { calls }).for_each(|_| _ = log.sum(0)))
    };
    let [files, _] = job(4);
    let found = diagnosis(&files);
    let premise =
        "the job hung, and not on a GPU or a link; if it finished, the log of rank 2 has lost its last lines";
    assert_eq!((found.culprits, found.assumptions), (vec![2], vec![premise.to_owned()]));
    assert!(found.findings[0].notes.iter().any(|note| note.ends_with(premise)));

    let beside = |text: &str| [files.clone(), vec![("out".to_owned(), text.into())]].concat();
    let warning = "[rank0]:[W1 ProcessGroupNCCL.cpp:1] Warning: WARNING: destroy_process_group() was not called before program exit\n";
    let success = "[INFO] [launch.py:367:main] Process 900 exits successfully.\n";
    let report = |count: u32| {
        format!(
            "Job summary\n#0-0 (c0ffee) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n  \
             4 ranks have launched up to operation {count}\n\n"
        )
    };
    for (files, sign) in [
        (beside(warning), "rank 0 came to its end"),
        (beside(success), "rank 0 came to its end"),
        (beside(&(report(1) + &report(2))), "RAS's reports have moved"),
    ] {
        let found = diagnosis(&files);
        assert_eq!(
            (found.healthy, &found.culprits[..], &found.suspects[..]),
            (None, &[][..], &[2][..]),
            "{sign}"
        );
        assert!(found.findings[0].notes.concat().contains(sign), "{found:#?}");
    }
    // No host gets this far ahead of its GPU.
    let line = |rank| Log::new(rank, true).sum(0).lines.pop().unwrap();
    let [traced, _] =
        forms(true, |rank, log| log.lines.extend(vec![line(rank); if rank == 2 { 3 } else { 5000 }]));
    assert_eq!(answer(&traced), (None, "stalled-rank", vec![]));

    // A rank that ends early is the root, and a timeout shows that the job hung.
    assert_eq!(answer(&beside(&warning.replace("rank0", "rank2"))).2, [2]);
    let found = diagnosis(&beside(&format!("{warning}{TIMEOUT}")));
    assert_eq!((found.culprits, found.assumptions), (vec![2], vec![]));
}
