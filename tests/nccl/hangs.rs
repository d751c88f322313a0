//! The software device knows a hang because nothing can move. No clock has a say.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::device::{Device, Ran};
use crate::leftovers::{signal, workers_of};

const ALL_HUNG: &str = "hung hung hung hung hung hung";

/// Cold, the hosts hang as they connect. Warm, the kernels do.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_hang_needs_no_deadline() {
    let schedule = "ranks 2\ncomm a = [0, 1]\ncomm b = [0, 1]
        on 0 { all_reduce a count=4; all_reduce b count=4 }
        on 1 { all_reduce b count=4; all_reduce a count=4 }";
    for device in Device::both() {
        let ran = device.diff(schedule, "--deadline=86400");
        let notes = &ran.agrees("hangs", ALL_HUNG)["notes"];
        assert_eq!(notes[1], json!("rank 1 is in `all_reduce b count=4 op=sum dtype=f32` on line 5"));
    }
}

/// Its bytes wait behind a full socket, and are no longer on their way.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_send_too_large_to_buffer_hangs() {
    let device = Device::newest();
    let schedule = "ranks 2\nsend world peer=(1 - rank) count=8\nrecv world peer=(1 - rank) count=8";
    device
        .diff(schedule, "--modes=warm,large --transport=socket --large-size=32MiB")
        .agrees("may-hang", "finished hung");
}

/// NCCL tries for a minute to reach the peer, and then fails. Until then something can still move.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn trying_again_to_connect_is_no_hang() {
    let device = Device::newest();
    let schedule =
        "ranks 2\ncomm c = [0, 1]\non 1 { destroy c }\nhost_barrier world\non 0 { send c peer=1 count=4 }";
    let ran = device.diff(schedule, "--modes=cold --transport=socket");
    assert!(
        ran.runs()[0]["notes"][0].as_str().unwrap().contains("exceeded error retry count"),
        "{:#}",
        ran.report
    );
}

/// Each worker in turn gets no processor for far longer than it takes to know a hang.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_starved_worker_is_no_hang() {
    let device = Device::newest();
    let schedule = "ranks 3\nfor k in 0..30 { all_reduce world count=50000; sync; host_barrier world }";
    let mut command = device.with_file(schedule, "--deadline=0.001");
    let mut job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stops = 0;
    while stops < 12 && job.try_wait().unwrap().is_none() {
        if let Some(&worker) = workers_of(job.id()).iter().rev().nth(stops % 3) {
            signal("STOP", &[worker]);
            thread::sleep(Duration::from_millis(500));
            signal("CONT", &[worker]);
            stops += 1;
        }
        thread::sleep(Duration::from_millis(60));
    }
    Ran::from(job.wait_with_output().unwrap()).agrees("safe", &ALL_HUNG.replace("hung", "finished"));
    assert!(stops > 0);
}
