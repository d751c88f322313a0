//! The sequence of calls that a worker makes, as the TEST DOUBLE logs it. In a log `m1+4` is a
//! place in the first allocation, and `c1`, `s1` and `e1` are a communicator, a stream and an event.

use collcheck_sim::backend::Call::{self, Communicate, GroupEnd, GroupStart};
use collcheck_sim::backend::{Comm, Communication, Task};
use collcheck_sim::{DType, ReduceOp, Verb};

use crate::double::Double;
use crate::job::{at, comm, op, run, task, workers};

/// Every rank's calls and last contents. Without `whole`, set-up and download are left out.
fn transcript(
    ranks: u32,
    variables: &[(&str, &str)],
    whole: bool,
    tasks: &[&(dyn Fn(u32) -> Task + Sync)],
) -> String {
    let double = Double::new();
    let mut workers = workers(&double, ranks, variables);
    let mut text = "Calls on a TEST DOUBLE, not on NCCL.\n".to_owned();
    for task in tasks {
        for (rank, outcome) in run(&mut workers, task).into_iter().enumerate() {
            text += &format!("\nrank {rank} ends with {:?}\n", outcome.unwrap());
            let calls = workers[rank].calls();
            for call in calls.lines().filter(|call| whole || call.starts_with("nccl")) {
                text += &format!("  {call}\n");
            }
        }
    }
    text
}

#[test]
fn streams_events_and_teardown() {
    let first = |rank| {
        let calls = vec![
            Call::Copy { stream: 1, from: at(0, 6), to: at(0, 0), size_bytes: 2 },
            Call::Record { event: 0, stream: 1 },
            Call::Wait { event: 0, stream: 0 },
            Communicate(op(Verb::AllReduce, 3)),
            Call::Sync { stream: 0 },
            Call::Copy { stream: 1, from: at(1, 0), to: at(1, 7), size_bytes: 1 },
            Call::SyncEvent { event: 0 },
            Call::HostBarrier { comm: 0 },
            Call::SyncDevice,
        ];
        task(rank, 2, calls)
    };
    let second = |rank| Task { buffer_bytes: vec![0], streams: 0, events: 0, ..task(rank, 2, Vec::new()) };
    insta::assert_snapshot!(transcript(2, &[], true, &[&first, &second]));
}

#[test]
fn groups_stay_as_written() {
    let exchange = |rank: u32| {
        let target = (1 - rank).into();
        let calls = vec![
            GroupStart,
            Communicate(Communication { target, ..op(Verb::Recv, 2) }),
            GroupStart,
            Communicate(Communication { target, stream: 1, ..op(Verb::Send, 2) }),
            Communicate(Communication { input: None, output: None, ..op(Verb::AllReduce, 0) }),
            GroupEnd,
            Communicate(Communication { output: Some(at(1, 4)), ..op(Verb::AllGather, 2) }),
            GroupEnd,
        ];
        task(rank, 2, calls)
    };
    insta::assert_snapshot!(transcript(2, &[], false, &[&exchange]));
}

#[test]
fn every_type_and_operator() {
    let all = |rank| {
        let pairs = DType::ALL.iter().zip(ReduceOp::ALL.iter().cycle());
        let call = |(&dtype, &reduction)| {
            Communicate(Communication { dtype, op: reduction, ..op(Verb::AllReduce, 1) })
        };
        task(rank, 1, pairs.map(call).collect())
    };
    insta::assert_snapshot!(transcript(1, &[], false, &[&all]));
}

/// Each call writes a buffer of its own.
fn apart(rank: u32, calls: Vec<Communication>) -> Task {
    let buffer_bytes = vec![6; calls.len() + 1];
    let own = |(buffer, call): (u32, Communication)| {
        Communicate(Communication { output: call.output.map(|_| at(buffer, 0)), ..call })
    };
    Task { buffer_bytes, ..task(rank, 3, (1..).zip(calls).map(own).collect()) }
}

#[test]
fn rooted_collectives() {
    let rooted = |rank| {
        let at_root = (rank == 2).then_some(at(0, 0));
        let calls = vec![
            Communication { target: 2, input: at_root, ..op(Verb::Broadcast, 2) },
            Communication { target: 2, output: at_root, op: ReduceOp::Min, ..op(Verb::Reduce, 2) },
            Communication { op: ReduceOp::Avg, ..op(Verb::ReduceScatter, 2) },
        ];
        apart(rank, calls)
    };
    insta::assert_snapshot!(transcript(3, &[], false, &[&rooted]));
}

#[test]
fn uneven_forms_become_groups() {
    let uneven = |rank: u32| {
        let counts = vec![1, 0, 2];
        let mine = vec![counts[rank as usize]; 3];
        let both =
            |verb| Communication { send_counts: counts.clone(), recv_counts: counts.clone(), ..op(verb, 0) };
        let calls = vec![
            Communication { recv_counts: mine, ..both(Verb::AllToAllV) },
            Communication { dtype: DType::F16, ..both(Verb::AllGatherV) },
            both(Verb::ReduceScatterV),
        ];
        apart(rank, calls)
    };
    insta::assert_snapshot!(transcript(3, &[], false, &[&uneven]));
}

#[test]
fn exchanges_are_native_where_the_library_has_them() {
    let exchanges = |rank| {
        let at_root = (rank == 1).then_some(at(0, 0));
        let calls = vec![
            op(Verb::AllToAll, 2),
            Communication { target: 1, output: at_root, ..op(Verb::Gather, 2) },
            Communication { target: 1, input: at_root, ..op(Verb::Scatter, 2) },
        ];
        apart(rank, calls)
    };
    let native = transcript(3, &[], false, &[&exchanges]);
    let by_messages = transcript(3, &[("NCCL_DOUBLE_VERSION", "22707")], false, &[&exchanges]);
    let endings = |text: &str| text.lines().filter(|line| line.starts_with("rank")).collect::<String>();
    assert_eq!(endings(&native), endings(&by_messages));
    insta::assert_snapshot!("exchanges_native", native);
    insta::assert_snapshot!("exchanges_by_messages", by_messages);
}

/// The double refuses a call that follows a missing or misdirected poll.
#[test]
fn init_split_poll_and_destroy() {
    let lifecycle = |rank| {
        let late = Comm { nonblocking: true, needs_init: true, ..comm("late", 1, &[2, 1, 0], rank) };
        let child = |name, id, members: &[u32]| Comm {
            parent: Some(1),
            needs_init: true,
            ..comm(name, id, members, rank)
        };
        let (lazy, eager) =
            (Comm { nonblocking: true, ..child("lazy", 2, &[1, 0]) }, child("eager", 3, &[2, 0]));
        let on = |comm, offset| {
            Communicate(Communication { comm, output: Some(at(1, offset)), ..op(Verb::AllGather, 1) })
        };
        let mut calls = vec![Call::Init { comm: 1 }, Call::Poll { comm: 1 }, Call::Init { comm: 2 }];
        if rank != 2 {
            calls.extend([
                Call::Poll { comm: 2 },
                on(2, 0),
                Call::Poll { comm: 2 },
                Call::Destroy { comm: 2 },
            ]);
        }
        calls.push(Call::Init { comm: 3 });
        calls.extend((rank != 1).then(|| on(3, 2)));
        calls.extend([on(1, 4), Call::Poll { comm: 1 }]);
        let mut task = task(rank, 3, calls);
        task.comms.extend([late, lazy, eager]);
        task
    };
    insta::assert_snapshot!(transcript(3, &[], false, &[&lifecycle]));
}

#[test]
fn a_warm_task_connects_each_communicator_first() {
    let warm = |rank| {
        let mut task = Task { warm: true, ..task(rank, 2, vec![Call::Init { comm: 2 }]) };
        let split = Comm { parent: Some(0), needs_init: true, ..comm("split", 2, &[1, 0], rank) };
        task.comms.extend([comm("alone", 1, &[0], rank), split]);
        task
    };
    insta::assert_snapshot!(transcript(2, &[], false, &[&warm]));
}
