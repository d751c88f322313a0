//! What jobs print: forms and mixtures that `tests/logs` lacks, written from the source of PyTorch,
//! NCCL and the launchers.

use crate::diagnosis;

const NONE: [u32; 0] = [];

/// As PyTorch 2.7 writes a timeout on the default group.
pub fn timeout(rank: u32, seq: u64, op: &str, elements: u64) -> String {
    timeout_in(rank, &format!("PG ID 0 PG GUID 0(default_pg) Rank {rank}"), seq, op, elements)
}

fn timeout_in(rank: u32, group: &str, seq: u64, op: &str, elements: u64) -> String {
    let (start, seat) =
        (format!("[rank{rank}]:[E101 10:11:12.5 ProcessGroupNCCL.cpp:1]"), group.rsplit(' ').next().unwrap());
    format!(
        "{start} [Rank {seat}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={seq}, OpType={op}, \
         NumelIn={elements}, NumelOut={elements}, Timeout(ms)=600000) ran for 600066 milliseconds before timing out.\n\
         {start} [{group}]  failure detected by watchdog at work sequence id: {seq} PG status: last enqueued work: \
         {seq}, last completed work: {}\n",
        seq - 1
    )
}

fn timeouts(ranks: impl IntoIterator<Item = u32>) -> String {
    ranks.into_iter().map(|rank| timeout(rank, 9, "ALLREDUCE", 8)).collect()
}

fn signalled(rank: u32, enqueued: i64, completed: i64) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:1] [PG 0 (default_pg) Rank {rank}] Received a global dump signal from rank 1, \
         and will start to dump the debug info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )
}

pub fn traceback(prefix: &str, exception: &str) -> String {
    let lines = [
        "Traceback (most recent call last):",
        "  File \"/job/train.py\", line 7, in main",
        "    step()",
        exception,
    ];
    lines.map(|line| format!("{prefix}{line}\n")).concat()
}

/// torchrun's last words on a node whose first rank is `first`.
fn summary(first: u32, local: u32, code: i32) -> String {
    let (rank, pid) = (first + local, 70 + local);
    format!(
        "E0101 10:11:12.4 9 api.py:1] failed (exitcode: {code}) local_rank: {local} (pid: {pid}) of binary: python\n\
         Root Cause (first observed failure):\n[0]:\n  time      : 2026-01-01_10:11:12\n  host      : node{first}\n  \
         rank      : {rank} (local_rank: {local})\n  exitcode  : {code} (pid: {pid})\n  error_file: <N/A>\n"
    )
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

#[track_caller]
fn gives(files: &[&str], culprits: impl AsRef<[u32]>, suspects: impl AsRef<[u32]>, words: &str) {
    let files = files.iter().zip('a'..).map(|(text, name)| (name.to_string(), text.as_bytes().to_vec()));
    let found = diagnosis(&files.collect());
    assert_eq!(
        (&found.culprits[..], &found.suspects[..]),
        (culprits.as_ref(), suspects.as_ref()),
        "{found:#?}"
    );
    assert!(found.healthy != Some(true) && format!("{:?}", found.findings).contains(words), "{found:#?}");
}

#[test]
fn a_rank_that_says_it_is_behind_is_the_root_only_if_all_others_wait() {
    let behind = signalled(2, 8, 8);
    gives(&[&timeouts([0, 1]), &signalled(3, 9, 8), &behind], [2], NONE, "never issued all_reduce #9");
    gives(&[&timeouts([0, 3]), &behind], NONE, [1, 2], "not all other ranks");
    gives(&[&timeouts([0]), &signalled(1, 8, 8), &behind], NONE, [0, 1, 2], "never issued");
    let in_pair = timeout_in(3, "PG ID 1 PG GUID 2(tp) Rank 1", 5, "ALLREDUCE", 8) + &signalled(3, 8, 8);
    gives(&[&timeouts([0, 1]), &in_pair, &behind], [2], NONE, "rank 3 waits in all_reduce #5 on `tp`");
    let desync = "\t     [2] finished collective #8, but didn't join collective #9 (count from 1)\n";
    gives(&[&(timeouts([0, 1, 3]) + desync)], [2], NONE, "the desync report");
}

#[test]
fn timeouts_differ_only_within_one_group() {
    gives(&[&timeouts([0, 1, 3]), &timeout(2, 9, "ALLREDUCE", 7)], [2], NONE, "7 elements");
    gives(&[&timeouts([0]), &timeout(1, 9, "BROADCAST", 8)], NONE, [0, 1], "too evenly split");
    gives(&[&timeouts([0, 1]), &timeout(7, 9, "BROADCAST", 8)], NONE, [0, 1, 7], "too few");
    let pair = |rank: u32| {
        timeout_in(rank, &format!("PG 1 Rank {}", rank % 2), 9, "ALLREDUCE", 8 + u64::from(rank / 3))
    };
    gives(&[&(0..4).map(pair).collect::<String>()], NONE, NONE, "ranks 0-3 wait in all_reduce #9");
    let uneven = |rank: u32| timeout(rank, 9, "ALLTOALL_BASE", 8 + u64::from(rank / 3));
    gives(&[&(0..4).map(uneven).collect::<String>()], NONE, NONE, "no rank is lacking");
}

#[test]
fn the_first_failure_is_the_cause_whatever_torchrun_calls_the_root() {
    let oom =
        traceback("[rank3]: ", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.");
    let (node0, node1) = (timeouts([0, 1]) + &summary(0, 1, -6), oom.clone() + &summary(2, 1, 1));
    gives(&[&node0, &node1], [3], NONE, "torchrun calls rank 1 the root cause");
    for prefix in ["0: ", "node-a: ", "[pod/a/main] 2026-01-01T10:11:12Z ", "\x1b[36m(W pid=7)\x1b[0m "] {
        gives(&[&prefixed(prefix, &(node1.clone() + &node0))], [3], NONE, "all_reduce #9");
    }
    // Both nodes number their processes alike.
    gives(&[&(summary(2, 1, -9) + &node0)], [3], NONE, "SIGKILL");
    gives(&[&(traceback("", "KeyError: 3") + &summary(2, 0, 1)), &node0], [2], NONE, "KeyError");
    let quoted =
        summary(2, 0, 1) + &prefixed("  ", &traceback("", "KeyError: 3")).replacen("  ", "  traceback : ", 1);
    gives(&[&quoted], [2], NONE, "KeyError");
    let cuda = "[rank2]:[E ProcessGroupNCCL.cpp:1] [PG 0 Rank 2] Process group watchdog thread terminated with exception: \
        CUDA error: an illegal memory access was encountered\n";
    gives(&[cuda, &node0], [2], NONE, "illegal memory access");
}

#[test]
fn failures_that_follow_a_wait_are_victims() {
    let garbage = traceback("[rank1]: ", "IndexError: list index out of range");
    gives(&[&(timeouts([0, 1, 3]) + &garbage + &summary(0, 1, -11))], NONE, [2], "printed no timeout");
    let ended = "W0101 api.py:1] Unable to shutdown process 71 via 15, forcefully exiting via 9\n";
    gives(&[&(ended.to_owned() + &summary(0, 1, -9))], NONE, NONE, "ended by its launcher");
    let all: String = (0..3).map(|rank| traceback(&format!("[rank{rank}]: "), "NameError: x")).collect();
    gives(&[&all], NONE, [0, 1, 2], "the whole job's");
    // The program caught this one.
    gives(
        &[&(traceback("[default0]:", "OSError: retry") + &timeouts([0, 2]))],
        NONE,
        [0, 1],
        "printed no timeout",
    );
    let restart =
        "I0101 api.py:1] [default] Worker group FAILED. 3/3 attempts left; will restart worker group\n";
    gives(&[&(garbage + restart + &timeouts([0, 1, 3]))], NONE, [2], "printed no timeout");
    gives(
        &[&traceback("[rank0]: ", "KeyError: 1"), &traceback("[rank0]: ", "KeyError: 2")],
        NONE,
        [0],
        "several runs",
    );
}

#[test]
fn slurms_task_is_a_rank_only_if_the_output_shows_that() {
    let kill = |task| {
        format!(
            "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nsrun: error: node-b: task {task}: Out Of Memory\n"
        )
    };
    let labelled = |ranks: &[u32], each: u32| -> String {
        ranks.iter().map(|&rank| prefixed(&format!("{}: ", rank / each), &timeouts([rank]))).collect()
    };
    gives(&[&(kill(2) + &labelled(&[0, 1, 3], 1))], [2], NONE, "lack of memory");
    gives(&[&(kill(1) + &labelled(&[0, 1, 3], 2))], NONE, [2], "task 1 on node-b");
    gives(&[&kill(1)], NONE, [1], "it is a guess");
    gives(
        &[&(prefixed("1: ", &summary(2, 0, -9)) + &labelled(&[0, 1], 2) + &kill(1))],
        [2],
        NONE,
        "lack of memory",
    );
}

#[test]
fn a_warning_of_memory_names_its_writer_and_one_of_a_peer_its_host() {
    let made = |rank: u32| {
        let who = format!("node{}:{}:5 [0]", rank / 2, 70 + rank);
        format!("{who} NCCL INFO comm 0xa rank {rank} nranks 4 cudaDev 0 busId 1 commId 0x1 - Init START\n")
    };
    let start: String = (0..4).map(made).collect();
    let lost = "node0:70:5 [0] misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer node1.lan<4711>\n";
    let memory = "node1:73:5 [0] include/alloc.h:1 NCCL WARN Cuda failure 2 'out of memory'\n";
    gives(&[&(start.clone() + lost)], NONE, [2, 3], "node1.lan (ranks 2 and 3)");
    gives(&[&(start + memory + lost)], [3], NONE, "ran out of memory in NCCL");
}

fn ras(body: &str) -> String {
    let head = "Job summary\n===========\n\n  Nodes  Processes         GPUs  Processes     GPUs\n\
        (total)   per node  per process    (total)  (total)\n      2          4            1          8        8\n\n\
        Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n    #  in group  per comm  per node  per comm  in group\n    \
        0         1         2       3-4         8         8   RUNNING  MISMATCH\n    1         4         1         2         2         8   RUNNING      OK\n\n";
    format!("{head}{}\n", body.replace("@5", "-- GPU 1 managed by process 75 on node 192.0.2.2"))
}

#[test]
fn ras_proves_a_death_at_once_and_a_stall_if_the_counts_stand_still() {
    let counts = |top: u32| {
        ras(&format!(
            "#0-0 (00c0ffee) MISMATCH\n  Communicator ranks have different collective operation counts\n  \
             7 ranks have launched up to operation {top}\n  Rank 5 has launched up to operation {} @5\n",
            top - 1
        ))
    };
    gives(&[&counts(9)], NONE, [5], "a running job");
    gives(&[&(counts(9) + &counts(12))], NONE, [5], "a running job");
    gives(&[&(counts(9) + &counts(9))], [5], NONE, "has launched 8");
    let missing = "#0-0 (00c0ffee) INCOMPLETE\n  Missing communicator data from 1 rank\n  Rank 5 @5\n";
    let dead = "DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n  Process 75 on node 192.0.2.2 managing GPU 1\n\n";
    gives(&[&ras(missing)], NONE, [5], "no answer");
    gives(&[&ras(&format!("{dead}{missing}"))], [5], NONE, "considers rank 5 dead");
    // Rank 1 of a pair is not the world's rank 1.
    let pair = "#1-2 (0000beef) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n  \
        Rank 0 has launched up to operation 4 -- GPU 0 managed by process 74 on node 192.0.2.2\n  Rank 1 has launched up to operation 3 @5\n";
    gives(&[&ras(pair).repeat(2)], NONE, NONE, "process 75 on 192.0.2.2");
    let json = |name| {
        std::fs::read_to_string(format!("tests/logs/ras-json-rank-behind/input/ras-{name}.json")).unwrap()
    };
    gives(&[&prefixed("3: ", &format!("polling\n{}{}", json(1020), json(1030)))], [2], NONE, "2408");
    gives(&[&json(1020), &json(1020)], NONE, [2], "a running job");
}

#[test]
fn a_stack_in_a_call_clears_a_rank_that_looks_stalled() {
    let stack = |function: &str, file: &str| {
        format!(
            "=== rank 2 ===\nProcess 72: python\nThread 72 (idle): \"MainThread\"\n    {function} ({file}:3)\n    main (train.py:9)\n"
        )
    };
    let waits = timeouts([0, 1, 3]) + &signalled(2, 8, 8);
    gives(&[&waits, &stack("load", "data.py")], [2], NONE, "load (data.py:3)");
    gives(&[&waits, &stack("barrier", "torch/distributed/distributed_c10d.py")], NONE, [2], "waiting too");
}

#[test]
fn the_processes_that_torchrun_ends_show_a_highest_rank_that_printed_nothing() {
    let ended = |pid| format!("W0101 10:11:12.3 9 api.py:1] Sending process {pid} closing signal SIGTERM\n");
    gives(&[&(timeouts([0]) + &ended(71) + &summary(0, 0, -6))], NONE, [1], "rank 1 printed no timeout");
    let second_node = timeouts([2]) + &ended(71) + &summary(2, 0, -6);
    gives(&[&timeouts([0, 1]), &second_node], NONE, [3], "rank 3 printed no timeout");
    gives(&[&timeouts([0, 1])], NONE, NONE, "`--ranks` makes them suspects");
}

#[test]
fn a_traceback_is_read_however_it_is_dressed() {
    let text = traceback("[rank2]: ", "ValueError: bad") + &timeouts([0, 1, 3]);
    let dressed = |dress: fn(usize, &str) -> String| -> String {
        text.lines().enumerate().map(|(k, line)| dress(k + 8, line) + "\n").collect()
    };
    for text in [
        dressed(|number, line| format!("{number} {line}")),
        dressed(|number, line| format!("{number}: {line}")),
        dressed(|_, line| serde_json::json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string()),
        text.replace("Traceback (most recent call last):", "╭── Traceback (most recent call last) ──╮"),
    ] {
        gives(&[&text], [2], NONE, "raised ValueError: bad\"");
    }
    gives(
        &[&timeouts([0, 1, 3]).replace("timeout: Work", "timeout:\nWork")],
        NONE,
        [2],
        "printed no timeout",
    );
}

#[test]
fn an_exception_is_a_ranks_own_unless_another_rank_can_cause_it() {
    let raised = |exception| traceback("[rank2]: ", exception);
    for exception in ["requests.exceptions.ConnectionError: Read timed out.", "struct.error: too short"] {
        gives(&[&(raised(exception) + &timeouts([0, 1, 3]))], [2], NONE, exception);
    }
    let chain = raised("_queue.Empty") + &raised("RuntimeError: DataLoader worker exited");
    gives(&[&chain], [2], NONE, "_queue.Empty, and then raised RuntimeError");
    gives(
        &[&raised("torch.distributed.checkpoint.api.CheckpointException: ranks [3]")],
        NONE,
        NONE,
        "not in these",
    );
}

#[test]
fn other_launchers_say_how_a_job_ended() {
    let mpirun =
        traceback("[1,2]<stderr>:", "ValueError: x") + "  Process name: [[4411,1],2]\n  Exit code:    1\n";
    gives(&[&mpirun], [2], NONE, "ValueError");
    gives(
        &["[rank: 2] Child process with PID 44 terminated with code -9. Forcefully\n"],
        NONE,
        [2],
        "SIGKILL",
    );
    let deepspeed =
        "[ERROR] [launch.py:325:sigkill_handler] ['python', '--local_rank=3'] exits with return code = -9\n";
    gives(&[deepspeed], NONE, NONE, "SIGKILL");
    let slurm = "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 2026-01-01T10:11:12 DUE TO TIME LIMIT ***\n";
    gives(&[slurm], NONE, NONE, "time limit");
    let killed = "mpirun noticed that process rank 2 with PID 0 on node n1 exited on signal 9 (Killed).\n";
    gives(&[killed], [2], NONE, "SIGKILL");
    gives(&[&(slurm.to_owned() + killed)], NONE, NONE, "time limit");
    // Open MPI 5.
    gives(&[&killed.replace("on signal", "on\nsignal")], [2], NONE, "SIGKILL");
    gives(&[&mpirun.replace("[[4411,1],2]", "[prterun-n1-4411@1,2]")], [2], NONE, "ValueError");
    // Here mpirun's process 2 is the torchrun of the third node.
    let ended = "W0101 10:11:12.3 9 api.py:1] Sending process 71 closing signal SIGTERM\n";
    gives(&[&(ended.to_owned() + killed)], NONE, NONE, "task 2 on n1");
}

#[test]
fn of_torchruns_folders_the_last_attempt_is_read() {
    let file = |attempt: u32, rank: u32| {
        let text = if rank == attempt {
            traceback(&format!("[rank{rank}]: "), "KeyError: 1")
        } else {
            timeouts([rank])
        };
        (format!("run/attempt_{attempt}/{rank}/stderr.log"), text.into_bytes())
    };
    let found = diagnosis(&(0..2).flat_map(|attempt| (0..3).map(move |rank| file(attempt, rank))).collect());
    assert_eq!((found.culprits, found.warnings.len()), (vec![1], 1));
}
