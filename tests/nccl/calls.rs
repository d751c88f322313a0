//! Each kind of call that a worker makes, judged by what real NCCL then does.

use collcheck_test_support::wheel;

use crate::device::{Device, Ran};

const ONCE: &str = "--modes=cold --transport=shm";

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn every_type_and_operator() {
    let types = ["i8", "u8", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2"];
    let call = |dtype| {
        ["sum", "prod", "min", "max", "avg"]
            .map(|op| format!("all_reduce world count=37 dtype={dtype} op={op}\n"))
    };
    let schedule = format!("ranks 3\n{}", types.map(call).as_flattened().concat());
    for device in Device::both() {
        let ran = device.diff(&schedule, ONCE);
        let elements = &ran.agrees("safe", "finished")["elements"];
        assert!(
            elements["exact"].as_u64().unwrap() > 50 * elements["unchecked"].as_u64().unwrap(),
            "{elements}"
        );
    }
}

/// NCCL's own log tells whether they were its calls, or our sends and recvs.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn rooted_uneven_and_exchanging_calls_with_and_without_nccls_own() {
    let schedule = "ranks 3
        let sizes = [1, 0, 2]
        broadcast world count=2 root=2
        reduce world count=2 root=2 op=min
        reduce_scatter world count=2 op=avg
        all_to_all world count=2
        gather world count=2 root=1
        scatter world count=2 root=1
        all_gather_v world counts=sizes dtype=f16
        reduce_scatter_v world counts=sizes
        all_to_all_v world send_counts=sizes recv_counts=[sizes[rank], sizes[rank], sizes[rank]]";
    for (version, is_native) in [(wheel::WITHOUT_EXCHANGES, false), (wheel::OLDEST, true)] {
        let device = Device::new(version);
        let mut command = device.with_file(schedule, &format!("{ONCE} --show-worker-output"));
        let ran = Ran::of(command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "COLL")]));
        assert_eq!(ran.agrees("safe", "finished")["elements"]["unchecked"], 0);
        assert_eq!(
            [" AlltoAll: ", " Gather: ", " Scatter: "].map(|call| ran.stderr.contains(call)),
            [is_native; 3]
        );
    }
}

/// Each rank receives first, which only a group survives.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn groups_stay_as_written() {
    let device = Device::newest();
    let (recv, send) = ("recv world peer=(1 - rank) count=2", "send world peer=(1 - rank) count=2");
    let flags = "--modes=warm --transport=shm";
    let nested = format!(
        "ranks 2\ngroup {{ {recv}; group {{ {send}; all_reduce world count=0 }}; all_gather world count=2 }}"
    );
    device.diff(&nested, flags).agrees("safe", "finished");
    device.diff(&format!("ranks 2\ngroup {{ {recv} }}\ngroup {{ {send} }}"), flags).agrees("hangs", "hung");
}

/// Rank 1 comes late, so a copy that did not wait would find the sum missing.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn streams_and_events_order_copies() {
    let device = Device::newest();
    let schedule = "ranks 2
        buffer x i32 64 = i + rank
        buffer y i32 64
        buffer z i32 64
        on 1 { host_barrier world }
        all_reduce world count=64 in=x out=x stream=a
        record summed stream=a
        wait summed stream=b
        copy from=x to=y stream=b
        on 0 { host_barrier world }
        sync_event summed
        copy from=x to=z
        sync_device";
    let ran = device.diff(schedule, "--modes=warm --transport=p2p");
    assert_eq!(ran.agrees("may-hang", "finished")["elements"]["exact"], 2 * 3 * 64);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn init_split_poll_and_destroy() {
    let schedule = "ranks 3
        comm late = [2, 1, 0] nonblocking
        comm lazy = split late by (rank < 2) - 1 nonblocking
        comm eager = split world by rank % 2
        init late; poll late
        init lazy
        on 0, 1 { poll lazy; all_gather lazy count=1; poll lazy; sync; destroy lazy }
        init eager
        all_gather eager count=1
        all_gather late count=1; poll late";
    Device::both().for_each(|device| _ = device.diff(schedule, ONCE).agrees("safe", "finished"));
}

/// A launch that must connect holds its host until the peer launches too.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_warm_run_has_connected_and_a_cold_one_has_not() {
    let device = Device::newest();
    let schedule = "ranks 2
        on 1 { host_barrier world }
        all_reduce world count=1
        send world peer=(1 - rank) count=1; recv world peer=(1 - rank) count=1
        on 0 { host_barrier world }";
    device.diff(schedule, "--modes=cold,warm --transport=socket").agrees("may-hang", "hung finished");
}
