//! Whether this process can do anything more by itself.
//!
//! No clock decides that. A thread that merely waits for a processor is runnable, and so not asleep,
//! however loaded the machine is.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use super::sockets;
use crate::gpu::machine;
use crate::lock;

/// A job hangs if, over several [`stir`](crate::stir)s and a [`hurry`](crate::hurry), all its
/// processes come to be still after each and none makes a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    /// Counts all that another process could notice, and all progress of streams.
    pub moves: u64,
    /// There was an instant at which all threads but the asking one slept, no [`Timer`] ran, every
    /// kernel was proved stuck, and no socket had bytes on their way.
    pub is_still: bool,
}

/// While one exists, the process is not still: a thread will go on when its time is up.
pub struct Timer(());

static MOVES: AtomicU64 = AtomicU64::new(0);
static TIMERS: AtomicU64 = AtomicU64::new(0);

impl Timer {
    pub fn start() -> Self {
        TIMERS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        TIMERS.fetch_sub(1, SeqCst);
    }
}

pub(crate) fn note_move() {
    MOVES.fetch_add(1, SeqCst);
}

pub fn activity() -> Activity {
    activity_without(&[])
}

/// The same, as if the threads with these ids were not there.
pub fn activity_without(ignored: &[i32]) -> Activity {
    /// The count of moves when it was last found changed, and the time of that.
    static LAST: Mutex<Option<(u64, Instant)>> = Mutex::new(None);
    let moves = MOVES.load(SeqCst);
    let mut last = lock(&LAST);
    let has_moved = last.is_none_or(|(before, _)| before != moves);
    let (_, since) = if has_moved { *last.insert((moves, Instant::now())) } else { last.expect("it is set") };

    let is_idle = || TIMERS.load(SeqCst) == 0 && machine().is_some_and(|machine| machine.is_settled());
    // Threads are read one by one. If none has run between two readings, all slept in between.
    let is_still = !has_moved
        && is_idle()
        && sleeping_threads(ignored).is_some_and(|before| {
            is_idle() && sockets::are_settled(since.elapsed()) && sleeping_threads(ignored) == Some(before)
        });
    Activity { moves: MOVES.load(SeqCst), is_still }
}

/// Each other thread's id, and how often it has left a processor. `None` unless all are asleep.
fn sleeping_threads(ignored: &[i32]) -> Option<Vec<(i32, [u64; 2])>> {
    let mut threads = Vec::new();
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let entry = entry.ok()?;
        let id = entry.file_name().to_str()?.parse().ok()?;
        if id == rustix::thread::gettid().as_raw_nonzero().get() || ignored.contains(&id) {
            continue;
        }
        // The fields are those of proc_pid_status(5).
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let [freely, by_force] =
            ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|name| field(name)?.parse().ok());
        field("State:").filter(|state| state.starts_with('S'))?;
        threads.push((id, [freely?, by_force?]));
    }
    Some(threads)
}
