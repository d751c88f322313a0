//! Signs that a process may be woken by a timer or a signal, or may hear from another in a way that is not noted.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use collcheck_device::Code;
use collcheck_device::library::imports;

use crate::lookup::next;
use crate::objects::{Object, SYSTEM};
use crate::process::SOFTWARE;
use crate::threads::Inside;

/// Of the memory that the program has mapped as shared, and of the barriers that it has made to be shared.
static SHARED_BYTES: AtomicUsize = AtomicUsize::new(0);
static BARRIER_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static WAITS: Cell<u64> = const { Cell::new(0) };
}

/// What the process does on this signal.
pub fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, which the call fills in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action
    }
}

fn is_handled(signal: c_int) -> bool {
    !matches!(action(signal).sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
}

/// Whether the thread seems to be in the handler of a signal that is sent to end a job. It takes no lock and no memory.
pub fn is_interrupted() -> bool {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    // SAFETY: zeros are a valid set, which the first call fills in.
    let is_blocked = |signal| unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    };
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM]
        .into_iter()
        .any(|it| is_blocked(it) && is_handled(it))
}

/// Whether a timer of the kernel's will wake the process. An alarm that only kills it does not count.
pub fn has_timer() -> bool {
    let is_set = |(timer, signal): (c_int, c_int)| {
        // SAFETY: zeros are a valid time, which the call fills in.
        let left = unsafe {
            let mut time: libc::itimerval = std::mem::zeroed();
            libc::syscall(libc::SYS_getitimer, timer, &raw mut time);
            time.it_value
        };
        (left.tv_sec, left.tv_usec) != (0, 0) && is_handled(signal)
    };
    // These are as in proc_pid_timers(5) and proc_pid_fdinfo(5).
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let is_armed = |line: &str| line.strip_prefix("it_value: ").is_some_and(|left| left != "(0, 0)");
    let mut files = fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten();
    [
        (libc::ITIMER_REAL, libc::SIGALRM),
        (libc::ITIMER_VIRTUAL, libc::SIGVTALRM),
        (libc::ITIMER_PROF, libc::SIGPROF),
    ]
    .into_iter()
    .any(is_set)
        || !read("/proc/self/timers".into()).is_empty()
        || files.any(|file| read(file.path()).lines().any(is_armed))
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

unsafe extern "C-unwind" fn wait(status: *mut c_int) -> libc::pid_t {
    WAITS.set(WAITS.get() + u64::from(is_program()));
    next!(wait(*mut c_int) -> libc::pid_t)(status)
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
        "wait" => Some(wait as Code),
        _ => None,
    }
}
