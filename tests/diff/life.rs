//! No worker outlives the command, and none listens beyond loopback. These tests read `/proc`.
#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Folder, assert_has, text_of};

const HANG: &str = "ranks 2; host_barrier world; on 0 { all_reduce world count=1 }";

/// A command whose processes, and no others, have a mark in their environment.
pub struct Marked {
    pub command: Child,
    mark: String,
}

/// Far longer than anything takes; it only keeps a failure from hanging the suite.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let until = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < until, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Marked {
    pub fn spawn(folder: &Folder, command: &mut Command) -> Self {
        let mark = folder.path("mark").display().to_string();
        command.env("COLLCHECK_TEST_MARK", &mark).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command: command.spawn().unwrap(), mark }
    }

    fn processes(mark: &str) -> Vec<u32> {
        let ids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_marked = |id: &u32| {
            fs::read(format!("/proc/{id}/environ"))
                .is_ok_and(|all| String::from_utf8_lossy(&all).contains(mark))
        };
        ids.filter(is_marked).collect()
    }

    /// Each process that listens on TCP, with the address as `/proc/net` shows it.
    pub fn listeners(&self) -> Vec<(u32, String)> {
        let tables =
            ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
        let rows =
            tables.iter().flat_map(|table| table.lines()).map(|row| Vec::from_iter(row.split_whitespace()));
        let listening: Vec<_> = rows.filter(|row| row[3] == "0A").collect();
        let mut found = Vec::new();
        for id in Self::processes(&self.mark) {
            let files = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten();
            for file in files.filter_map(|file| fs::read_link(file.path()).ok()) {
                let own =
                    listening.iter().filter(|row| file.to_string_lossy() == format!("socket:[{}]", row[9]));
                found.extend(own.map(|row| (id, row[1].to_owned())));
            }
        }
        found
    }

    /// Waits for so many listeners, all of which must be on 127.0.0.1.
    pub fn await_listeners(&self, count: usize) -> Vec<u32> {
        let found =
            eventually("the workers listen", || Some(self.listeners()).filter(|found| found.len() >= count));
        assert!(found.iter().all(|(_, address)| address.starts_with("0100007F:")), "{found:?}");
        found.into_iter().map(|(id, _)| id).collect()
    }

    pub fn await_the_end_of_all(&self) {
        eventually("no process is left", || Self::processes(&self.mark).is_empty().then_some(()));
    }
}

pub fn signal(name: &str, process: u32) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status().unwrap().success()
    );
}

fn hanging(folder: &Folder, flags: &str) -> Marked {
    Marked::spawn(folder, folder.write("hang.sched", HANG).gloo(flags).args(["hang.sched", "--modes=cold"]))
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn none_is_left_after_a_hang() {
    let folder = Folder::new();
    let Marked { command, mark } = hanging(&folder, "");
    assert_has(&text_of(&command.wait_with_output().unwrap(), 0), "cold hung");
    assert_eq!(Marked::processes(&mark), [0; 0]);
}

fn shared_memory_files() -> HashSet<String> {
    fs::read_dir("/dev/shm").unwrap().map(|file| file.unwrap().file_name().display().to_string()).collect()
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn none_is_left_after_an_interrupt_or_a_kill() {
    let before = shared_memory_files();
    for name in ["INT", "KILL"] {
        let folder = Folder::new();
        let mut job = hanging(&folder, "--deadline 3600");
        job.await_listeners(2);
        let processes = Marked::processes(&job.mark);
        signal(name, job.command.id());
        // A shell starts background jobs with SIGINT ignored, and their children inherit that.
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        if ignored.unwrap() & 2 != 0 {
            signal("TERM", job.command.id());
        }
        assert!(!job.command.wait().unwrap().success());
        job.await_the_end_of_all();
        for name in shared_memory_files().difference(&before) {
            assert!(!processes.iter().any(|id| name.contains(&format!("_{id}_"))), "{name} is left");
        }
    }
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn a_crash_is_reported_and_leaves_none() {
    let folder = Folder::new();
    let job = hanging(&folder, "--deadline 3600 --shrink-time 0");
    signal("KILL", job.await_listeners(2)[0]);
    let output = job.command.wait_with_output().unwrap();
    // In set-up it is the backend's fault, and in a call a disagreement.
    let status = output.status.code().filter(|code| [1, 3].contains(code)).unwrap_or(1);
    assert_has(&text_of(&output, status), "the worker died: signal: 9");
    assert_eq!(Marked::processes(&job.mark), [0; 0]);
}
