//! Tells a loop that polls for ever from one that may give up, on the software device only.
//!
//! A loop gives up by a clock or by a count. So it is endless if a lap reads no clock, and leaves all of these as
//! they were: the caller's registers, its stack, its globals, and the start of whatever those two point to.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use collcheck_notes::Target;

use crate::process::process;
use crate::threads::Thread;
use crate::{lock, objects, signs};

const PAGE_BYTES: u64 = 4096;
/// Of what a pointer points to.
const POINTED_BYTES: u64 = 1024;
/// Of a stack, and of one file's globals. With more, the loop may give up for all we know.
const MOST_BYTES: u64 = 16 << 20;
const MOST_LAPS: usize = 32;

/// Of the loop that a thread is in. None of it is on the heap, where it would lie among what the program points to.
#[derive(Default)]
pub struct Laps {
    /// Laps are compared only once the job seems to hang.
    pub are_wanted: bool,
    pub is_endless: bool,
    /// The digests of those that have been compared.
    digests: [Option<u64>; MOST_LAPS],
    count: usize,
}

/// After the thread has found the target not ready.
pub fn end_lap(thread: &Thread, target: Target) {
    if !matches!(
        lock(&thread.state).laps,
        Laps { are_wanted: true, is_endless: false, count: ..MOST_LAPS, .. }
    ) {
        return;
    }
    let now = digest(target);
    let laps = &mut lock(&thread.state).laps;
    laps.is_endless = now.is_some() && laps.digests.contains(&now);
    laps.digests[laps.count] = now;
    laps.count += 1;
}

/// The frames that are not this library's.
#[derive(Default)]
struct Caller {
    /// Of the innermost: the start of its stack, and the registers that a call keeps.
    stack: u64,
    registers: [u64; 6],
    code: Vec<u64>,
    /// Where the outermost starts.
    stack_end: u64,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    fn _Unwind_GetCFA(frame: *mut c_void) -> u64;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> u64;
}

unsafe extern "C" fn visit(frame: *mut c_void, caller: *mut c_void) -> c_int {
    // SAFETY: the unwinder gives a valid frame, and `caller` is the one in `digest`.
    unsafe {
        let (caller, code) = (&mut *caller.cast::<Caller>(), _Unwind_GetIP(frame));
        if !objects::own().holds(code) {
            if caller.code.is_empty() {
                // DWARF's numbers for rbx, rbp and r12 to r15.
                caller.registers = [3, 6, 12, 13, 14, 15].map(|number| _Unwind_GetGR(frame, number));
                caller.stack = _Unwind_GetCFA(frame);
            }
            caller.code.push(code);
            caller.stack_end = _Unwind_GetCFA(frame);
        }
    }
    0
}

/// Gives `take` the range piece by piece. `None` if it is too long or cannot be read.
fn read(range: Range<u64>, mut take: impl FnMut(&[u8])) -> Option<()> {
    range.end.checked_sub(range.start).filter(|&size| size <= MOST_BYTES)?;
    let mut room = [0u8; PAGE_BYTES as usize];
    for start in range.clone().step_by(room.len()) {
        let bytes = &mut room[..PAGE_BYTES.min(range.end - start) as usize];
        let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let from = libc::iovec { iov_base: std::ptr::with_exposed_provenance_mut(start as usize), ..to };
        // SAFETY: it writes only to `bytes`.
        if unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) } != bytes.len() as isize {
            return None;
        }
        take(bytes);
    }
    Some(())
}

fn digest(target: Target) -> Option<u64> {
    let (mut caller, mut hasher) = (Caller::default(), DefaultHasher::new());
    // SAFETY: `caller` outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut caller).cast()) };
    let mut words = BTreeSet::from(caller.registers);
    read(caller.stack..caller.stack_end, |bytes| {
        hasher.write(bytes);
        words.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
    })?;
    (target, signs::clock_reads(), caller.registers).hash(&mut hasher);

    let loaded = objects::loaded();
    let is_caller = |object: &&objects::Object| caller.code.iter().any(|&code| object.holds(code));
    for object in loaded.iter().filter(is_caller).filter(|object| !object.is_one_of(objects::SYSTEM)) {
        object.globals.iter().try_for_each(|globals| read(globals.clone(), |bytes| hasher.write(bytes)))?;
    }

    // A stack has stale words too. Those may point to what this library changes in every lap.
    let threads = lock(&process().threads.all).clone();
    let is_ours = |address: u64| {
        let is_thread =
            |&thread: &&Thread| std::ptr::from_ref(thread).addr() as u64 / PAGE_BYTES == address / PAGE_BYTES;
        (caller.stack.saturating_sub(1 << 20)..caller.stack_end).contains(&address)
            || threads.iter().any(is_thread)
            || loaded.iter().any(|object| object.holds(address))
    };
    for &start in words.range(1 << 16..1 << 47).filter(|&&address| !is_ours(address)) {
        let end = (start + POINTED_BYTES).min((start + 1).next_multiple_of(PAGE_BYTES));
        read(start..end, |bytes| hasher.write(bytes));
    }
    Some(hasher.finish())
}
