//! Signs that a thread reads a clock, or may hear from another process in a way that is not noted.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use collcheck_device::Code;
use collcheck_device::library::imports;

use crate::objects::{Object, SYSTEM};
use crate::process::SOFTWARE;
use crate::threads::Inside;

/// Of the memory that the program has mapped as shared, and of the barriers that it has made to be shared.
static SHARED_BYTES: AtomicUsize = AtomicUsize::new(0);
static BARRIER_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CLOCK_READS: Cell<u64> = const { Cell::new(0) };
    static WAITS: Cell<u64> = const { Cell::new(0) };
}

/// How often the thread's own code has read one.
pub fn clock_reads() -> u64 {
    CLOCK_READS.get()
}

/// How often the thread has read a file or a pipe, or waited for a child. Asking counts as one.
pub fn reads() -> Option<u64> {
    SOFTWARE.as_ref()?;
    let mut text = [0; 256];
    let size = File::open("/proc/thread-self/io").and_then(|mut file| file.read(&mut text)).ok()?;
    let count = str::from_utf8(&text[..size]).ok()?.lines().find_map(|line| line.strip_prefix("syscr: "))?;
    Some(count.parse::<u64>().ok()? + WAITS.get())
}

/// It does not on a real driver, where every call would pay for it.
pub fn counts_reads() -> bool {
    reads().is_some()
}

/// Whether the program shares memory in which there is room for a flag.
pub fn shares_memory() -> bool {
    SHARED_BYTES.load(SeqCst) > BARRIER_BYTES.load(SeqCst)
}

/// A function that the object imports, by which processes could wait for one another with no other sign.
pub fn unseen_sync(object: &Object) -> Option<String> {
    const PREFIXES: &str = "recv __recv poll ppoll select pselect epoll_ accept waitpid waitid wait4 access faccessat \
        stat lstat fstat __xstat opendir flock lockf sem msgrcv mq_ shmat sigwait sigtimedwait sigsuspend sigaction \
        signal pause syscall MPI_Recv MPI_Wait MPI_Test MPI_Probe MPI_Iprobe MPI_Sendrecv MPI_Ssend MPI_Bcast \
        MPI_Reduce MPI_Gather MPI_Scatter MPI_Scan MPI_Allgatherv MPI_Alltoallv MPI_Win_ MPI_Comm_";
    if object.is_one_of(SYSTEM) {
        return None;
    }
    let imports = imports(&File::open(&object.path).ok()?).ok()?;
    let find = |prefix| imports.iter().find(|import| import.name.starts_with(prefix));
    PREFIXES.split(' ').find_map(find).map(|import| import.name.clone())
}

fn is_program() -> bool {
    Inside::now() == Inside::Program
}

/// For each function, which has at most two arguments: its name, and one that counts its calls.
macro_rules! counted {
    ($count:ident: $($name:ident)*) => {
        [$({
            extern "C-unwind" fn counting(first: u64, second: u64) -> u64 {
                unsafe extern "C-unwind" {
                    fn $name(first: u64, second: u64) -> u64;
                }
                $count.set($count.get() + u64::from(is_program()));
                // SAFETY: the caller's contract.
                unsafe { $name(first, second) }
            }
            (stringify!($name), counting as Code)
        }),*]
    };
}

unsafe extern "C" fn map(
    at: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    if flags & libc::MAP_SHARED != 0 && is_program() {
        SHARED_BYTES.fetch_add(size, SeqCst);
    }
    // SAFETY: the caller's contract.
    unsafe { libc::mmap(at, size, access, flags, file, offset) }
}

unsafe extern "C" fn init_barrier(
    barrier: *mut libc::pthread_barrier_t,
    kind: *const libc::pthread_barrierattr_t,
    count: u32,
) -> c_int {
    let mut sharing = libc::PTHREAD_PROCESS_PRIVATE;
    // SAFETY: the caller's contract.
    unsafe {
        if !kind.is_null() && libc::pthread_barrierattr_getpshared(kind, &mut sharing) == 0 && sharing != 0 {
            BARRIER_BYTES.fetch_add(size_of::<libc::pthread_barrier_t>(), SeqCst);
        }
        libc::pthread_barrier_init(barrier, kind, count)
    }
}

/// What an import of this name is led to, on the software device.
pub fn replacement(name: &str) -> Option<Code> {
    match name {
        _ if SOFTWARE.is_none() => None,
        "mmap" | "mmap64" => Some(map as Code),
        "pthread_barrier_init" => Some(init_barrier as Code),
        _ => {
            let clocks = counted!(CLOCK_READS: clock_gettime gettimeofday time clock times timespec_get);
            clocks.into_iter().chain(counted!(WAITS: wait)).find(|known| known.0 == name).map(|known| known.1)
        }
    }
}
