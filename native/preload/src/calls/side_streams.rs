//! Lets the kernels of one group run side by side although they share a stream, on the software device only.
//!
//! NCCL queues a group's communicators in an order that it picks at random, and a run can hang in one of those orders.
//! It would then lack its later calls. So each communicator but the first gets a stream of ours, which starts where the
//! program's stream stands and which that stream then waits for. `check` tries the orders.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::{current_device, first_use};
use crate::lookup::next;

/// A stream that the open group uses for one communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Use {
    device: u32,
    stream: u64,
    comm: u64,
}

thread_local! {
    /// Each with the stream that NCCL is given for it.
    static GROUP: RefCell<Vec<(Use, u64)>> = const { RefCell::new(Vec::new()) };
    /// Ours. None is destroyed, since NCCL remembers the last stream of a communicator.
    static SIDES: RefCell<HashMap<Use, u64>> = RefCell::default();
    static PASSED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The stream that the present call is passed on with.
pub fn passed(stream: u64) -> u64 {
    PASSED.take().unwrap_or(stream)
}

fn on_device<T>(device: u32, work: impl FnOnce() -> T) -> T {
    let (set, before) = (next!(cudaSetDevice(u32) -> u32), current_device());
    set(device);
    let result = collcheck_device::keeping_last_error(work);
    set(before);
    result
}

fn follow(device: u32, later: u64, earlier: u64) {
    on_device(device, || {
        let mut event = 0;
        next!(cudaEventCreate(*mut u64) -> u32)(&raw mut event);
        next!(cudaEventRecord(u64, u64) -> u32)(event, earlier);
        next!(cudaStreamWaitEvent(u64, u64, u32) -> u32)(later, event, 0);
        next!(cudaEventDestroy(u64) -> u32)(event);
    });
}

/// Before a call in a group is passed on. A non-blocking launch is left alone, since it queues its kernels later.
pub fn choose(device: u32, stream: u64, comm: u64) {
    if !first_use::is_blocking(comm) {
        return;
    }
    let own = Use { device, stream, comm };
    let chosen = GROUP.with_borrow_mut(|group| {
        if let Some(&(_, chosen)) = group.iter().find(|(other, _)| *other == own) {
            return chosen;
        }
        let mut chosen = stream;
        if group.iter().any(|(other, _)| (other.device, other.stream) == (device, stream)) {
            let create = || {
                let mut side = 0;
                next!(cudaStreamCreateWithFlags(*mut u64, u32) -> u32)(&raw mut side, 1);
                side
            };
            chosen =
                SIDES.with_borrow_mut(|sides| *sides.entry(own).or_insert_with(|| on_device(device, create)));
            // This brings it into the stream's capture, which NCCL asks about at once.
            follow(device, chosen, stream);
        }
        group.push((own, chosen));
        chosen
    });
    PASSED.set(Some(chosen));
}

/// Passes on a call outside any group, which may be the end of one.
pub fn around(call: impl FnOnce() -> u32) -> u32 {
    let mut sides = GROUP.take();
    sides.retain(|(own, chosen)| own.stream != *chosen);
    sides.iter().for_each(|(own, side)| follow(own.device, *side, own.stream));
    let status = call();
    sides.iter().for_each(|(own, side)| follow(own.device, own.stream, *side));
    status
}
