//! A process's start, its forks and its end.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, Once};

use collcheck_notes::control::{JOB, Job};

use crate::background::Background;
use crate::journal::Journal;
use crate::lookup::next;
use crate::threads::{self, Inside, Threads};
use crate::{calls, lock, objects, signs, software};

/// All that the child of a fork starts anew. It gets another, since threads that it lacks may hold the locks.
pub struct Process {
    pub id: u32,
    pub journal: Journal,
    pub threads: Threads,
    pub background: Background,
    pub watcher: Once,
    /// Held while the watcher looks at the device.
    pub watching: Mutex<()>,
    pub has_stopped: AtomicBool,
    /// As of the last `Probe::Begin`.
    pub has_timer: AtomicBool,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

/// The folder that this library was loaded from.
pub static FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| objects::own().path.parent().unwrap_or(Path::new(".")).to_owned());

/// `None` on a real driver.
pub static SOFTWARE: LazyLock<Option<Job>> =
    LazyLock::new(|| serde_json::from_slice(&std::fs::read(FOLDER.join(JOB)).ok()?).ok());

pub fn process() -> &'static Process {
    if PROCESS.load(SeqCst).is_null() {
        let new = Process {
            id: std::process::id(),
            journal: Journal::default(),
            threads: Threads::default(),
            background: Background::default(),
            watcher: Once::new(),
            watching: Mutex::new(()),
            has_stopped: AtomicBool::new(false),
            has_timer: AtomicBool::new(false),
        };
        _ = PROCESS.compare_exchange(std::ptr::null_mut(), Box::into_raw(Box::new(new)), SeqCst, SeqCst);
    }
    // SAFETY: it is set, and none is ever freed.
    unsafe { &*PROCESS.load(SeqCst) }
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}

pub extern "C" fn on_load() {
    let _inside = Inside::Cuda.enter();
    threads::own();
    // SAFETY: both take functions that last as long as the process.
    unsafe {
        on_exit(exiting, std::ptr::null_mut());
        libc::pthread_atfork(None, None, Some(forked));
    }
    software::pose_as_node();
    objects::scan();
}

extern "C" fn forked() {
    PROCESS.store(std::ptr::null_mut(), SeqCst);
    threads::start_over();
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    if status == 0 {
        calls::finish_kernels();
    }
    note_exit(status);
}

/// It takes no lock and no memory, since a signal's handler or the child of a `vfork` may call it.
fn note_exit(status: c_int) {
    // A process that is told to end has not made all its calls, whatever its status.
    if status == 0 && SOFTWARE.is_none() && signs::is_interrupted() {
        return;
    }
    // SAFETY: none is ever freed.
    let process = unsafe { PROCESS.load(SeqCst).as_ref() };
    process.filter(|process| process.id == std::process::id()).inspect(|it| it.journal.exit(status & 0xff));
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    note_exit(status);
    loop {
        // SAFETY: it takes no pointer.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Programs often make NCCL's id first, and then fork their ranks.
#[unsafe(no_mangle)]
extern "C" fn fork() -> libc::pid_t {
    // A thread that a driver starts anew in the child is not the program's.
    let (real, _inside) = (next!(fork() -> libc::pid_t), Inside::Cuda.enter());
    if !software::is_attached() {
        return real();
    }
    let _unwatched = lock(&process().watching);
    collcheck_device::around_fork(|| real())
}
