//! The processes that descend from this one, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid};

/// For a launcher to remove its files, before all are killed.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Process {
    pub id: u32,
    pub has_children: bool,
}

/// A process whose parent ends then stays a descendant.
pub(super) fn adopt_orphans() {
    _ = set_child_subreaper(Some(getpid()));
}

fn numbers(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The state and the parent in a `stat` file (proc_pid_stat(5)).
fn stat(path: &str) -> Option<(char, u32)> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

/// Those that have not ended.
pub(super) fn descendants() -> Vec<Process> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for id in numbers("/proc") {
        // The first thread can end before the others.
        let is_living =
            |&(state, _): &(char, u32)| state != 'Z' || numbers(&format!("/proc/{id}/task")).count() > 1;
        if let Some((_, parent)) = stat(&format!("/proc/{id}/stat")).filter(is_living) {
            children.entry(parent).or_default().push(id);
        }
    }
    let (mut found, mut next) = (Vec::new(), children.remove(&std::process::id()).unwrap_or_default());
    while let Some(id) = next.pop() {
        found.push(Process { id, has_children: children.contains_key(&id) });
        next.extend(children.remove(&id).unwrap_or_default());
    }
    found
}

impl Process {
    /// What it has in memory that no file on disk stands behind.
    pub fn memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let field = |line: &str| {
            let rest =
                ["RssAnon:", "RssShmem:", "VmSwap:"].iter().find_map(|name| line.strip_prefix(name))?;
            rest.split_whitespace().next()?.parse::<u64>().ok()
        };
        status.lines().filter_map(field).sum::<u64>() << 10
    }

    pub fn threads(&self) -> Vec<u32> {
        numbers(&format!("/proc/{}/task", self.id)).collect()
    }

    pub fn is_asleep(&self, thread: u32) -> bool {
        stat(&format!("/proc/{}/task/{thread}/stat", self.id)).is_some_and(|(state, _)| state == 'S')
    }

    /// Whether the thread has ended, or sleeps until another thread or process wakes it. A launcher's loop of events
    /// counts too, although it has a timeout. Each answer has how often the thread has slept, if that should stay so.
    pub fn rest(&self, thread: u32, is_launcher: bool) -> Option<u64> {
        let folder = format!("/proc/{}/task/{thread}", self.id);
        let Ok(status) = fs::read_to_string(format!("{folder}/status")) else { return Some(0) };
        let field = |name| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        if field("State:")?.starts_with('Z') {
            return Some(0);
        }
        // The call's number for x86-64, and its arguments (proc_pid_syscall(5)).
        let call = fs::read_to_string(format!("{folder}/syscall")).ok()?;
        let words = Vec::from_iter(call.split_whitespace());
        let argument = |index: usize| u64::from_str_radix(words.get(index + 1)?.strip_prefix("0x")?, 16).ok();
        let has_timeout = match words.first()?.parse().ok()? {
            // `read` and `readv`, unless they wait for the user.
            0 | 19 => argument(0)? == 0,
            // `pause`, `accept`, `recvfrom`, `recvmsg`, `wait4`, `rt_sigsuspend`, `waitid` and `accept4`.
            34 | 43 | 45 | 47 | 61 | 130 | 247 | 288 => false,
            // `poll`, `select`, `epoll_wait`, `pselect6`, `ppoll` and `epoll_pwait`.
            7 | 23 | 232 | 270 | 271 | 281 if is_launcher => return Some(0),
            7 => argument(2)? as i32 >= 0,
            23 | 270 => argument(4)? != 0,
            232 | 281 => argument(3)? as i32 >= 0,
            271 => argument(2)? != 0,
            // `futex`
            202 => argument(3)? != 0,
            _ => true,
        };
        field("voluntary_ctxt_switches:")?
            .parse()
            .ok()
            .filter(|_| !has_timeout && field("State:").is_some_and(|it| it.starts_with('S')))
    }
}

pub(super) fn end_all() {
    let (start, mut all) = (Instant::now(), Vec::new());
    let pid = |id: u32| Pid::from_raw(id as i32).expect("no process has the id 0");
    loop {
        let living = descendants();
        for &Process { id, .. } in &living {
            if start.elapsed() > GRACE {
                _ = kill_process(pid(id), Signal::KILL);
            } else if !all.contains(&id) {
                _ = kill_process(pid(id), Signal::TERM);
                all.push(id);
            }
        }
        // One that the kernel cannot end is left.
        if living.is_empty() || start.elapsed() > 10 * GRACE {
            return all.into_iter().for_each(|id| _ = waitpid(Some(pid(id)), WaitOptions::NOHANG));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
