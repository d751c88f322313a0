//! How a worker starts, fails and ends, on real NCCL.

use collcheck_backend_nccl::protocol::Call::{self, Communicate};
use collcheck_backend_nccl::protocol::{Communication, Reply};
use collcheck_sim::Verb;

use crate::job::{at, op, run, task, workers};

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn it_meets_on_loopback_and_ends_with_its_input_even_inside_the_library() {
    let mut workers = workers(1, 2, &[("NCCL_DEBUG", "INFO")]);
    let worker = &mut workers[0];
    // Rank 1 never comes, so the init never returns.
    worker.give(&task(0, 2, Vec::new()));
    let Reply::Put { value, .. } = worker.reply() else { panic!() };
    // An `ncclBootstrapHandle`: eight bytes of magic, then a `sockaddr_in`.
    assert_eq!((value.len(), &value[24..32]), (256, "7f000001"));
    // This also shows that NCCL's log goes to standard error.
    while !worker.stderr().contains("Init START") {
        assert!(worker.process.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    drop(worker.process.stdin.take());
    assert_eq!(worker.process.wait().unwrap().code(), Some(0));
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_malformed_request_is_an_error() {
    let mut workers = workers(1, 1, &[]);
    workers[0].write(b"hello\n");
    assert_eq!(workers[0].process.wait().unwrap().code(), Some(2));
    assert!(workers[0].stderr().contains("cannot read its request"));
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn an_asynchronous_error_ends_a_wait() {
    let mut workers = workers(2, 2, &[]);
    let outcomes = run(&mut workers, |rank| {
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
#[ignore = "needs NCCL: run tests/run"]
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
        let mut workers = workers(1, 1, &[]);
        let outcome = run(&mut workers, |rank| task(rank, 1, vec![Call::SyncDevice, call.clone()]));
        let (position, message) = outcome[0].clone().unwrap_err();
        assert!(position == Some(1) && message.contains(expected), "{call:?}: {message}");
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_destroyed_communicator_is_passed_as_null() {
    let mut workers = workers(1, 1, &[]);
    let calls = vec![Call::Destroy { comm: 0 }, Communicate(op(Verb::AllReduce, 1))];
    let (call, message) = run(&mut workers, |rank| task(rank, 1, calls.clone())).remove(0).unwrap_err();
    assert!(call == Some(1) && message.contains("comm argument is NULL"), "{message}");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_failed_set_up_names_no_call() {
    let mut workers = workers(2, 2, &[("NCCL_HOSTID", "same")]);
    for outcome in run(&mut workers, |rank| task(rank, 2, Vec::new())) {
        let (call, message) = outcome.unwrap_err();
        assert!(call.is_none() && message.contains("Duplicate GPU"), "{message}");
    }
}
