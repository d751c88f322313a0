//! Putting off the signals that would end the process.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

const SIGNALS: [c_int; 5] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGXFSZ];

static IS_HOLDING: AtomicBool = AtomicBool::new(false);
/// The signal that came meanwhile, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// Runs `work`, which must be short or end once it [`is_interrupted`], and only then lets an interrupt take its usual effect. Past the
/// limit on a file's size, a write fails and the process goes on.
///
/// It swaps handlers, because a mask would hold a signal for this thread alone.
pub fn hold_interrupts<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut noting: libc::sigaction = unsafe { mem::zeroed() };
    (noting.sa_sigaction, noting.sa_flags) = (note as *const () as usize, libc::SA_RESTART);

    IS_HOLDING.store(true, SeqCst);
    let usual = SIGNALS.map(|signal| {
        let mut usual = noting;
        // SAFETY: the pointers are valid, and `note` does only what a handler may.
        unsafe {
            libc::sigaction(signal, ptr::null(), &mut usual);
            // One that is ignored, as under `nohup`, stays so, also for any process that `work` starts.
            if usual.sa_sigaction != libc::SIG_IGN {
                libc::sigaction(signal, &noting, ptr::null_mut());
            }
        }
        usual
    });
    let result = work();
    for (signal, usual) in SIGNALS.iter().zip(&usual) {
        // SAFETY: this is the action that the signal had.
        unsafe { libc::sigaction(*signal, usual, ptr::null_mut()) };
    }
    IS_HOLDING.store(false, SeqCst);
    raise_pending();
    result
}

/// Whether an interrupt is being held.
pub fn is_interrupted() -> bool {
    PENDING.load(SeqCst) != 0
}

extern "C" fn note(signal: c_int) {
    if signal != libc::SIGXFSZ {
        PENDING.store(signal, SeqCst);
    }
    // On another thread, this handler can still be running when the hold ends.
    if !IS_HOLDING.load(SeqCst) {
        raise_pending();
    }
}

fn raise_pending() {
    if let signal @ 1.. = PENDING.swap(0, SeqCst) {
        // SAFETY: `raise` touches no memory, and may be called in a handler.
        unsafe { libc::raise(signal) };
    }
}
