//! How a worker starts, fails and ends, on the TEST DOUBLE.

use std::fs;

use collcheck_sim::Verb;
use collcheck_sim::backend::Call::{self, Communicate};
use collcheck_sim::backend::{Communication, Reply};

use crate::double::Double;
use crate::job::{Worker, at, op, run, task, workers};

#[test]
fn a_double_is_labelled_in_every_field() {
    let Reply::Ready { library, version, device } = &Worker::start(&Double::new(), 0, &[]).greeting else {
        panic!()
    };
    assert_eq!(
        [library, version, device],
        ["nccl-test-double", "2.28.9-test-double", "TEST DOUBLE, not a GPU"]
    );
}

#[test]
fn without_a_gpu_or_a_library_it_gives_a_remedy() {
    for (double, gpus, expected) in
        [(Double::new(), "0", "CUDA_ERROR_NO_DEVICE"), (Double::driver_only(), "1", "cannot load NCCL")]
    {
        let mut worker = Worker::start(&double, 0, &[("NCCL_DOUBLE_GPUS", gpus)]);
        let Reply::Unavailable { reason, remedy } = worker.greeting.clone() else { panic!() };
        assert!(reason.contains(expected) && !remedy.is_empty(), "{reason}");
        // Waiting would close its input, which is another way to end.
        let _input = worker.process.stdin.take();
        assert_eq!(worker.process.wait().unwrap().code(), Some(3));
    }
}

#[test]
fn it_ends_with_its_input_even_inside_the_library() {
    let double = Double::new();
    let mut worker = Worker::start(&double, 0, &[]);
    // Rank 1 never comes, so the init never returns.
    worker.give(&task(0, 2, Vec::new()));
    assert!(matches!(worker.reply(), Reply::Put { .. }));
    while !fs::read_to_string(double.path("calls-0")).unwrap().contains("ncclCommInitRankConfig") {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    drop(worker.process.stdin.take());
    assert_eq!(worker.process.wait().unwrap().code(), Some(0));
}

#[test]
fn a_malformed_request_is_an_error() {
    let double = Double::new();
    let mut worker = Worker::start(&double, 0, &[]);
    worker.write(b"hello\n");
    assert_eq!(worker.process.wait().unwrap().code(), Some(2));
    assert!(fs::read_to_string(double.path("stderr-0")).unwrap().contains("cannot read its request"));
}

#[test]
fn the_library_s_chatter_goes_to_standard_error() {
    let double = Double::new();
    run(&mut workers(&double, 1, &[("NCCL_DEBUG", "INFO")]), |rank| task(rank, 1, Vec::new()))
        .remove(0)
        .unwrap();
    assert!(fs::read_to_string(double.path("stderr-0")).unwrap().contains("init of rank 0 of 1"));
}

#[test]
fn an_asynchronous_error_ends_a_wait() {
    let double = Double::new();
    let outcomes = run(&mut workers(&double, 2, &[]), |rank| {
        let call =
            if rank == 0 { Communication { target: 1, ..op(Verb::Send, 4) } } else { op(Verb::Recv, 2) };
        task(rank, 2, vec![Communicate(call), Call::Sync { stream: 0 }])
    });
    let (call, message) = outcomes[1].clone().unwrap_err();
    assert_eq!(call, Some(1));
    assert!(
        message.starts_with("communicator `world` gave error 5") && message.contains("truncated"),
        "{message}"
    );
}

#[test]
fn a_bad_call_fails_with_its_position() {
    let reduce = || op(Verb::Reduce, 1);
    let cases = [
        (Communicate(Communication { target: 1 << 32, ..reduce() }), "ncclReduce gave error 4"),
        (Communicate(Communication { count: 9, ..reduce() }), "needs 9 bytes where its buffer has 8"),
        (Communicate(Communication { count: u64::MAX, ..reduce() }), "where its buffer has 8"),
        (Communicate(Communication { output: None, ..reduce() }), "where its buffer has 0"),
        (Communicate(Communication { input: Some(at(2, 0)), ..reduce() }), "no buffer 2"),
        (Communicate(Communication { comm: 1, ..reduce() }), "no communicator 1"),
        (Communicate(op(Verb::AllGatherV, 0)), "0 counts for 1 members"),
        (Communicate(op(Verb::Poll, 0)), "no call for `poll`"),
        (Call::Copy { stream: 0, from: at(0, 9), to: at(1, 0), size_bytes: 0 }, "needs 9 bytes"),
        (Call::Sync { stream: 2 }, "no stream 2"),
        (Call::Init { comm: 0 }, "initialised twice"),
        (Call::GroupEnd, "ncclGroupEnd gave error 5"),
    ];
    for (call, expected) in cases {
        let double = Double::new();
        let outcome =
            run(&mut workers(&double, 1, &[]), |rank| task(rank, 1, vec![Call::SyncDevice, call.clone()]));
        let (position, message) = outcome[0].clone().unwrap_err();
        assert!(position == Some(1) && message.contains(expected), "{call:?}: {message}");
    }
}

#[test]
fn a_destroyed_communicator_is_passed_as_null() {
    let double = Double::new();
    let mut workers = workers(&double, 1, &[]);
    let calls = vec![Call::Destroy { comm: 0 }, Communicate(op(Verb::AllReduce, 1))];
    assert_eq!(run(&mut workers, |rank| task(rank, 1, calls.clone())).remove(0).unwrap_err().0, Some(1));
    assert!(workers[0].calls().ends_with("sum c0 s1\n"));
}

#[test]
fn a_failed_set_up_names_no_call() {
    let double = Double::new();
    for outcome in run(&mut workers(&double, 2, &[("NCCL_HOSTID", "same")]), |rank| task(rank, 2, Vec::new()))
    {
        let (call, message) = outcome.unwrap_err();
        assert!(call.is_none() && message.contains("Duplicate GPU"), "{message}");
    }
}
