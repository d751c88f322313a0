//! Work on a communicator that runs on a thread of ours, on the software device only.
//!
//! A run that hangs lacks its later calls, and `check` needs those to say what is wrong. So we grant `async-host`,
//! which `check` then withholds: links are connected when their communicator is made, and if the job hangs while a
//! thread waits for that or for a teardown, the thread is let go. Its later calls on that communicator still wait.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::lock;
use crate::lookup::next;
use crate::process::process;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Connect,
    Leave,
}

/// A communicator's handle, or 0 until NCCL has given it out.
pub type Handle = Arc<AtomicU64>;

#[derive(Default)]
pub struct Background {
    /// Those that have not ended, the oldest first.
    tasks: Mutex<Vec<Arc<Task>>>,
    changed: Condvar,
}

pub struct Task {
    purpose: Purpose,
    comm: Handle,
    /// A parent that counts as busy until this task ends, or 0.
    parent: u64,
    device: u32,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    status: Option<u32>,
    /// The call that started it has not returned.
    is_blocking: bool,
    is_polled: bool,
    /// A later call on the communicator waits for it.
    is_needed: bool,
    is_let_go: bool,
    is_cancelled: bool,
    /// The system's id for its thread, while that polls.
    poller: Option<i32>,
}

fn tasks() -> MutexGuard<'static, Vec<Arc<Task>>> {
    lock(&process().background.tasks)
}

fn wait_while(mut holds: impl FnMut(&[Arc<Task>]) -> bool) {
    let waited = process().background.changed.wait_while(tasks(), |tasks| holds(tasks));
    drop(waited.unwrap_or_else(PoisonError::into_inner));
}

impl Task {
    /// `work` runs on a thread that has `device` as its own, once the earlier tasks on that communicator have ended.
    pub fn start(
        purpose: Purpose,
        (comm, parent): (Handle, u64),
        device: u32,
        work: impl FnOnce(&Self) -> u32 + Send + 'static,
    ) -> Arc<Self> {
        let task = Arc::new(Self { purpose, comm, parent, device, state: Mutex::default() });
        tasks().push(task.clone());
        let own = task.clone();
        let run = move || {
            next!(cudaSetDevice(u32) -> u32)(device);
            wait_while(|all| {
                all.iter().take_while(|other| !Arc::ptr_eq(other, &own)).any(|other| other.holds(own.comm()))
            });
            let status = work(&own);
            let mut all = tasks();
            lock(&own.state).status = Some(status);
            all.retain(|other| !Arc::ptr_eq(other, &own));
            process().background.changed.notify_all();
        };
        // NCCL's calls expect the stack of a C thread.
        std::thread::Builder::new().stack_size(8 << 20).spawn(run).expect("a thread can be started");
        task
    }

    pub fn comm(&self) -> u64 {
        self.comm.load(SeqCst)
    }

    fn holds(&self, comm: u64) -> bool {
        comm != 0 && (self.comm() == comm || (self.parent == comm && !self.state().is_cancelled))
    }

    fn state(&self) -> State {
        *lock(&self.state)
    }

    pub fn is_cancelled(&self) -> bool {
        self.state().is_cancelled
    }

    /// Its status, or `None` if the thread has been let go.
    pub fn wait(&self) -> Option<u32> {
        lock(&self.state).is_blocking = true;
        wait_while(|_| matches!(self.state(), State { status: None, is_let_go: false, .. }));
        lock(&self.state).is_blocking = false;
        self.state().status
    }

    /// For its own thread.
    pub fn poll_while(&self, mut is_pending: impl FnMut() -> bool) {
        while is_pending() {
            // SAFETY: it takes no argument.
            lock(&self.state).poller = Some(unsafe { libc::syscall(libc::SYS_gettid) } as i32);
            std::thread::sleep(Duration::from_millis(1));
        }
        lock(&self.state).poller = None;
    }

    /// While kernels are unfinished, a program that went on could read results that are not there.
    fn can_let_go(&self) -> bool {
        let State { is_blocking, is_polled, is_let_go, .. } = self.state();
        (is_blocking || is_polled)
            && !is_let_go
            && (self.purpose == Purpose::Connect || collcheck_device::is_idle(self.device))
    }
}

/// Waits until no task has the communicator.
pub fn wait_for(comm: u64) {
    wait_while(|all| {
        all.iter().filter(|task| task.holds(comm)).map(|task| lock(&task.state).is_needed = true).count() > 0
    });
}

/// Has the communicator's tasks stop waiting, as before an abort.
pub fn cancel(comm: u64) {
    for task in tasks().iter().filter(|task| task.comm() == comm || (task.parent == comm && task.comm() == 0))
    {
        lock(&task.state).is_cancelled = true;
    }
}

/// What a poll of the program's finds.
pub enum Poll {
    /// No task has the communicator, so NCCL may be asked.
    Free,
    /// NCCL may be asked for an error, but a child is still being connected.
    BusyParent,
    Busy,
    /// The task is hidden from the program: its call blocks, or else the thread is let go.
    Hidden {
        has_hung: bool,
    },
}

pub fn poll(comm: u64) -> Poll {
    let all = tasks();
    let Some(task) = all.iter().rfind(|task| task.holds(comm)) else { return Poll::Free };
    let mut state = lock(&task.state);
    if state.is_blocking || state.is_let_go {
        let is_first = state.is_let_go && std::mem::take(&mut state.is_polled);
        return Poll::Hidden { has_hung: is_first && task.purpose == Purpose::Leave };
    }
    state.is_polled = true;
    if task.comm() == comm { Poll::Busy } else { Poll::BusyParent }
}

pub fn let_go() {
    for task in tasks().iter().filter(|task| task.can_let_go()) {
        lock(&task.state).is_let_go = true;
    }
    process().background.changed.notify_all();
}

pub fn can_let_go() -> bool {
    tasks().iter().any(|task| task.can_let_go())
}

pub fn is_connecting() -> bool {
    tasks()
        .iter()
        .any(|task| task.purpose == Purpose::Connect && task.state().is_needed && task.state().is_let_go)
}

pub fn pollers() -> Vec<i32> {
    tasks().iter().filter_map(|task| task.state().poller).collect()
}
