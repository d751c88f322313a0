//! Shows that two threads of one device do not wait for one another, on the software device only.
//!
//! No library sees a thread read a flag. But while one thread is in a call, it cannot tell another that the call is
//! made. So a thread that has noted a launch is held there, and whatever the others note meanwhile is unordered with it.
//! How long it is held changes only how much is shown.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use collcheck_device::Timer;

use crate::lock;
use crate::process::{SOFTWARE, process};
use crate::threads::{Doing, Thread};

const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// Of all holds of a process together.
const MOST_MILLISECONDS: u64 = 3000;
/// After so long in one call of CUDA's, or asleep in the program's own code, a thread is taken to wait for the held one.
const LONG_CALL: Duration = Duration::from_millis(250);
const LONG_SLEEP: Duration = Duration::from_millis(20);

static HELD_MILLISECONDS: AtomicU64 = AtomicU64::new(0);

/// Holds the thread while another may be on its way to a call on one of these devices.
pub fn hold(own: &Thread, devices: &BTreeSet<u32>) {
    if SOFTWARE.is_none() || devices.is_empty() {
        return;
    }
    let others = || {
        let all = lock(&process().threads.all).clone();
        all.into_iter().filter(|other| other.id != own.id)
    };
    // Of two that come at once, the later one sees the earlier and goes on.
    lock(&own.state).held_on = devices.clone();
    if others().all(|other| lock(&other.state).held_on.is_disjoint(devices)) {
        let (_timer, start) = (Timer::start(), Instant::now());
        while start.elapsed() < LONGEST_HOLD
            && HELD_MILLISECONDS.load(SeqCst) < MOST_MILLISECONDS
            && others().any(|other| is_on_its_way(other, devices))
        {
            std::thread::sleep(Duration::from_millis(1));
            HELD_MILLISECONDS.fetch_add(1, SeqCst);
        }
    }
    lock(&own.state).held_on.clear();
}

fn is_on_its_way(thread: &Thread, devices: &BTreeSet<u32>) -> bool {
    let (task, state) = (thread.task.load(SeqCst), lock(&thread.state));
    let time = state.since.map_or(Duration::ZERO, |since| since.elapsed());
    if state.has_ended || state.device.is_some_and(|device| !devices.contains(&device)) {
        return false;
    }
    match state.doing {
        Doing::Wait | Doing::MpiWait => time < LONG_SLEEP,
        Doing::Helping => false,
        Doing::Call | Doing::MpiCall => time < LONG_CALL,
        Doing::OwnWork if state.last_miss.is_some() => time < LONG_CALL,
        Doing::OwnWork if task == 0 || time < LONG_SLEEP => true,
        // It runs, or is in `nanosleep` or `clock_nanosleep` (proc_pid_syscall(5)).
        Doing::OwnWork => std::fs::read_to_string(format!("/proc/self/task/{task}/syscall"))
            .is_ok_and(|call| ["running", "35 ", "230 "].iter().any(|start| call.starts_with(start))),
    }
}
