//! Workers leave nothing in `/dev/shm` however they end, and touch nothing there of anyone else's.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::device::Device;

pub fn workers_of(command: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{command}/task/{command}/children")).unwrap_or_default();
    children.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// One may have ended already.
pub fn signal(name: &str, processes: &[u32]) {
    let ids: Vec<_> = processes.iter().map(u32::to_string).collect();
    Command::new("sh").args(["-c", &format!("kill -s {name} {}", ids.join(" "))]).output().unwrap();
}

/// The last six letters of the name of each of NCCL's files that the process has mapped.
fn mapped_files(process: u32) -> Vec<String> {
    let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap_or_default();
    let names =
        maps.lines().filter_map(|line| line.split_once("memfd:nccl-").or(line.split_once("/dev/shm/nccl-")));
    names.map(|(_, rest)| rest[..6].to_owned()).collect()
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn nothing_is_left_when_the_command_and_all_its_workers_are_killed_at_once() {
    let device = Device::newest();
    let foreign = tempfile::Builder::new().prefix("nccl-").tempfile_in("/dev/shm").unwrap();
    // Without cuMem, NCCL also keeps its transport's buffers there.
    let schedule = "ranks 2\nall_reduce world count=4\non 0 { all_reduce world count=4; for k in 0..999 { sync timeout=2000 } }";
    let mut command = device.with_file(schedule, "--modes=cold --transport=shm");
    let mut job = command.env("NCCL_CUMEM_HOST_ENABLE", "0").stdout(Stdio::null()).spawn().unwrap();
    let mut files = BTreeSet::new();
    while files.len() < 4 {
        assert!(job.try_wait().unwrap().is_none(), "it has ended, with {files:?}");
        files.extend(workers_of(job.id()).into_iter().flat_map(mapped_files));
        std::thread::sleep(Duration::from_millis(20));
    }
    signal("KILL", &[workers_of(job.id()), vec![job.id()]].concat());
    job.wait().unwrap();
    let left: Vec<_> =
        files.iter().filter(|letters| fs::exists(format!("/dev/shm/nccl-{letters}")).unwrap()).collect();
    assert!(left.is_empty() && foreign.path().exists(), "{left:?}");
}
