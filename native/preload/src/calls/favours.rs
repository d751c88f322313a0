//! What NCCL is asked on threads of ours: to connect all links of a new communicator, and to end one (`background.rs`).

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use collcheck_notes::{Leaving, What};

use super::Call;
use super::first_use::{self, Identity};
use super::nccl::{IN_PROGRESS, collect_handles};
use crate::background::{self, Handle, Poll, Purpose, Task};
use crate::lock;
use crate::lookup::next;
use crate::process::{SOFTWARE, process};

/// Of a communicator that is connected beforehand. The work grows with the square of this.
const MOST_MEMBERS: i32 = 16;

thread_local! {
    /// The communicators that the thread's present call or group makes, each with its parent and its device.
    static NEW: RefCell<Vec<(Handle, u64, u32, Identity)>> = const { RefCell::new(Vec::new()) };
}

/// Returns where its handle is to be put.
pub fn expect(parent: u64, device: u32, identity: Identity) -> Handle {
    let handle = Handle::default();
    // With this variable, NCCL itself connects the collectives beforehand.
    if SOFTWARE.is_some() && std::env::var("NCCL_RUNTIME_CONNECT").is_ok_and(|value| value == "0") {
        NEW.with_borrow_mut(|new| new.push((handle.clone(), parent, device, identity)));
    }
    handle
}

/// After a call outside any group, which has returned this status.
pub fn connect_new(status: u32) {
    let (new, mut awaited) = (NEW.take(), Vec::new());
    for (handle, parent, device, identity) in new.into_iter().filter(|_| matches!(status, 0 | IN_PROGRESS)) {
        let is_made = handle.load(SeqCst) != 0;
        let task =
            Task::start(Purpose::Connect, (handle, if is_made { 0 } else { parent }), device, |task| {
                connect(task, identity)
            });
        if is_made && status == 0 {
            awaited.push(task);
        }
    }
    awaited.iter().for_each(|task| _ = task.wait());
}

fn state(comm: u64) -> u32 {
    // Communicators that are made in one group share what this call cleans up.
    static ASKING: Mutex<()> = Mutex::new(());
    let (_asking, mut state) = (lock(&ASKING), 0);
    match next!(ncclCommGetAsyncError(u64, *mut u32) -> u32)(comm, &raw mut state) {
        0 => state,
        error => error,
    }
}

/// An empty message to and from each member connects every link. They are captured in a graph that is never
/// launched, so no kernel runs and nothing is on its way afterwards.
fn connect(task: &Task, identity: Identity) -> u32 {
    task.poll_while(|| {
        collect_handles();
        !task.is_cancelled() && (task.comm() == 0 || state(task.comm()) == IN_PROGRESS)
    });
    let (comm, mut rank, mut size, mut stream, mut graph) = (task.comm(), 0, 0, 0, 0);
    if task.is_cancelled() || state(comm) != 0 {
        return 0;
    }
    next!(ncclCommCount(u64, *mut i32) -> u32)(comm, &raw mut size);
    next!(ncclCommUserRank(u64, *mut i32) -> u32)(comm, &raw mut rank);
    first_use::add(comm, identity, rank, size);
    if !(2..=MOST_MEMBERS).contains(&size) {
        return 0;
    }
    next!(cudaStreamCreateWithFlags(*mut u64, u32) -> u32)(&raw mut stream, 1);
    collcheck_device::begin_hidden_capture(stream);
    next!(ncclGroupStart() -> u32)();
    for peer in 0..size {
        next!(ncclSend(u64, u64, u32, i32, u64, u64) -> u32)(0, 0, 0, peer, comm, stream);
        next!(ncclRecv(u64, u64, u32, i32, u64, u64) -> u32)(0, 0, 0, peer, comm, stream);
    }
    // A failure is left for the program's own calls to meet.
    next!(ncclGroupEnd() -> u32)();
    task.poll_while(|| state(comm) == IN_PROGRESS);
    next!(cudaStreamEndCapture(u64, *mut u64) -> u32)(stream, &raw mut graph);
    next!(cudaGraphDestroy(u64) -> u32)(graph);
    next!(cudaStreamDestroy(u64) -> u32)(stream)
}

fn note_hang(call: &Call) {
    process().journal.write_call(call.note(What::LetGo {}));
}

/// Passes on a teardown that is in no group.
pub fn leave(call: &Call, (comm, device): (u64, u32), how: Leaving, flags: i32) -> u32 {
    let real = move |_: &Task| match how {
        Leaving::Finalize => next!(ncclCommFinalize(u64) -> u32)(comm),
        Leaving::Destroy => next!(ncclCommDestroy(u64) -> u32)(comm),
        Leaving::Abort => next!(ncclCommAbort(u64) -> u32)(comm),
        Leaving::Revoke => next!(ncclCommRevoke(u64, i32) -> u32)(comm, flags),
    };
    let comms = || (Arc::new(AtomicU64::new(comm)), 0);
    let Some(status) = Task::start(Purpose::Leave, comms(), device, real).wait() else {
        note_hang(call);
        return 0;
    };
    if status == IN_PROGRESS && matches!(how, Leaving::Finalize | Leaving::Revoke) {
        Task::start(Purpose::Leave, comms(), device, move |task| {
            task.poll_while(|| !task.is_cancelled() && state(comm) == IN_PROGRESS);
            0
        });
    }
    status
}

/// The status and the state that the program's `ncclCommGetAsyncError` gets. `real` gives NCCL's.
pub fn poll(call: &Call, comm: u64, real: impl FnOnce() -> (u32, u32)) -> (u32, u32) {
    match background::poll(comm) {
        Poll::Free => real(),
        Poll::BusyParent => match real() {
            (0, 0) => (0, IN_PROGRESS),
            other => other,
        },
        Poll::Busy => (0, IN_PROGRESS),
        Poll::Hidden { has_hung } => {
            if has_hung {
                note_hang(call);
            }
            (0, 0)
        }
    }
}
