//! What the library gets in place of some functions of the C library.
//!
//! Each has the type of the function that it replaces, and is called by the library with arguments
//! that are valid for that function. That is why every unsafe call here is sound.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use libc::{POLLIN, POLLOUT, msghdr, pollfd, size_t, sockaddr, socklen_t, ssize_t};

use super::activity::{Timer, note_move};
use super::poller::{self, Miss, News, announce};
use super::{Code, heap, shared_memory, sockets};
use crate::{Fault, api};

/// A longer sleep is a wait for time to pass, and no part of a polling loop.
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub(crate) fn replacement(name: &str) -> Option<Code> {
    Some(match name {
        "socket" => socket as Code,
        "bind" => bind as Code,
        "open" | "open64" => open as Code,
        "mkstemp" | "mkstemp64" => mkstemp as Code,
        "recv" => recv as Code,
        "recvmsg" => recvmsg as Code,
        "send" => send as Code,
        "sendmsg" => sendmsg as Code,
        "accept" => accept as Code,
        "connect" => connect as Code,
        "shutdown" => shutdown as Code,
        "poll" => poll as Code,
        "sched_yield" => sched_yield as Code,
        "nanosleep" => nanosleep as Code,
        "usleep" => usleep as Code,
        "pthread_join" => pthread_join as Code,
        "_ZNSt6thread4joinEv" => thread_join as Code,
        "pthread_cond_timedwait" => pthread_cond_timedwait as Code,
        "fallocate" | "fallocate64" => fallocate as Code,
        "dlopen" => dlopen as Code,
        "dlsym" => dlsym as Code,
        _ => return heap::replacement(name).or_else(|| shared_memory::replacement(name)),
    })
}

/// Runs our own code, and leaves `errno` as the library's call had left it.
fn keeping_errno(ours: impl FnOnce(c_int)) {
    // SAFETY: the thread's `errno` is valid as long as the thread.
    unsafe {
        let errno = *libc::__errno_location();
        ours(errno);
        *libc::__errno_location() = errno;
    }
}

/// Whether this error says that the machine has run out of something, and nothing about the program.
fn is_limit(errno: c_int) -> bool {
    use libc::{EADDRINUSE, EADDRNOTAVAIL, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    [EMFILE, ENFILE, ENOMEM, ENOBUFS, EADDRINUSE, EADDRNOTAVAIL].contains(&errno)
}

fn out_of(what: &str, errno: c_int) -> ! {
    api::fail(Fault::Lacks(format!(
        "room for the library's {what}: {}",
        std::io::Error::from_raw_os_error(errno)
    )))
}

/// Passes a call's result on, unless that is such an error.
fn within_limits(what: &str, result: c_int) -> c_int {
    keeping_errno(|errno| {
        if result == -1 && is_limit(errno) {
            out_of(what, errno)
        }
    });
    result
}

extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    within_limits("sockets", unsafe { libc::socket(family, kind, protocol) })
}

unsafe extern "C" fn bind(socket: c_int, address: *const sockaddr, size: socklen_t) -> c_int {
    // SAFETY: see the module's comment.
    let takes_any_port = unsafe {
        let is_ip = [libc::AF_INET, libc::AF_INET6].contains(&(*address).sa_family.into());
        is_ip && matches!((*address).sa_data, [0, 0, ..])
    };
    // SAFETY: as above.
    let bind = || unsafe { libc::bind(socket, address, size) };
    within_limits(
        "sockets",
        if takes_any_port { sockets::await_port(libc::EADDRINUSE, bind) } else { bind() },
    )
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: see the module's comment.
    within_limits("files", unsafe { shared_memory::open(path, flags, mode) })
}

unsafe extern "C" fn mkstemp(path: *mut c_char) -> c_int {
    // SAFETY: see the module's comment.
    within_limits("files", unsafe { shared_memory::mkstemp(path) })
}

/// Takes note of a call on a socket, and passes its result on.
fn attempted(socket: c_int, events: i16, result: ssize_t) -> ssize_t {
    keeping_errno(|errno| match result {
        -1 if errno == libc::EAGAIN => poller::miss(Miss::Socket(socket, events)),
        -1 if is_limit(errno) => out_of("sockets", errno),
        // No other process can tell that an error or the end of the input was read.
        -1 | 0 => poller::succeed(),
        _ => {
            note_move();
            poller::succeed();
        }
    });
    result
}

unsafe extern "C" fn recv(socket: c_int, to: *mut c_void, size: size_t, flags: c_int) -> ssize_t {
    // SAFETY: see the module's comment.
    attempted(socket, POLLIN, unsafe { libc::recv(socket, to, size, flags) })
}

unsafe extern "C" fn recvmsg(socket: c_int, message: *mut msghdr, flags: c_int) -> ssize_t {
    // SAFETY: see the module's comment.
    let (result, flags) = unsafe { (libc::recvmsg(socket, message, flags), (*message).msg_flags) };
    // A descriptor that there is no room for is dropped, with only this flag to say so.
    if result > 0 && flags & libc::MSG_CTRUNC != 0 {
        out_of("files", libc::EMFILE);
    }
    attempted(socket, POLLIN, result)
}

unsafe extern "C" fn send(socket: c_int, from: *const c_void, size: size_t, flags: c_int) -> ssize_t {
    // SAFETY: see the module's comment.
    attempted(socket, POLLOUT, unsafe { libc::send(socket, from, size, flags) })
}

unsafe extern "C" fn sendmsg(socket: c_int, message: *const msghdr, flags: c_int) -> ssize_t {
    // SAFETY: see the module's comment.
    attempted(socket, POLLOUT, unsafe { libc::sendmsg(socket, message, flags) })
}

unsafe extern "C" fn accept(socket: c_int, address: *mut sockaddr, size: *mut socklen_t) -> c_int {
    // SAFETY: see the module's comment.
    attempted(socket, POLLIN, unsafe { libc::accept(socket, address, size) } as ssize_t) as c_int
}

unsafe extern "C" fn connect(socket: c_int, address: *const sockaddr, size: socklen_t) -> c_int {
    note_move();
    // SAFETY: see the module's comment.
    let connect = || unsafe { libc::connect(socket, address, size) };
    attempted(socket, POLLOUT, sockets::await_port(libc::EADDRNOTAVAIL, connect) as ssize_t) as c_int
}

unsafe extern "C" fn shutdown(socket: c_int, how: c_int) -> c_int {
    if socket >= 0 {
        // SAFETY: the library keeps it open during this call.
        sockets::note_shutdown(unsafe { BorrowedFd::borrow_raw(socket) });
    }
    note_move();
    // SAFETY: it takes no pointer.
    unsafe { libc::shutdown(socket, how) }
}

/// It may return before its time. NCCL's threads look at their abort flags only when it does.
unsafe extern "C" fn poll(sockets: *mut pollfd, count: libc::nfds_t, timeout_ms: c_int) -> c_int {
    // SAFETY: see the module's comment.
    unsafe {
        let ready = libc::poll(sockets, count, timeout_ms.min(0));
        if ready == 0 {
            let sockets = if count == 0 { &[] } else { std::slice::from_raw_parts(sockets, count as usize) };
            poller::miss(Miss::Poll(sockets, Duration::from_millis(timeout_ms as u64)));
        }
        ready
    }
}

extern "C" fn sched_yield() -> c_int {
    poller::ring_engine();
    poller::miss(Miss::Yield);
    0
}

fn sleep(time: Duration) -> c_int {
    if time <= LONGEST_NAP {
        poller::miss(Miss::Nap);
    } else {
        poller::sleep(time);
        // Time has passed, and the thread may act on that only after another sleep.
        note_move();
    }
    0
}

extern "C" fn nanosleep(time: &libc::timespec, _left: *mut libc::timespec) -> c_int {
    sleep(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

extern "C" fn usleep(microseconds: libc::useconds_t) -> c_int {
    sleep(Duration::from_micros(microseconds.into()))
}

unsafe extern "C" fn pthread_join(thread: libc::pthread_t, result: *mut *mut c_void) -> c_int {
    announce(News::Stop);
    poller::ring_engine();
    // SAFETY: see the module's comment.
    unsafe { libc::pthread_join(thread, result) }
}

/// C++'s `std::thread::join`. Such a thread is its `pthread_t`, which is 0 once it has been joined.
unsafe extern "C" fn thread_join(thread: &mut libc::pthread_t) {
    // SAFETY: see the module's comment.
    if *thread == 0 || unsafe { pthread_join(*thread, std::ptr::null_mut()) } != 0 {
        api::fail(Fault::Lacks("the exception of a `std::thread::join` that fails".to_owned()));
    }
    *thread = 0;
}

unsafe extern "C" fn pthread_cond_timedwait(
    condition: *mut libc::pthread_cond_t,
    mutex: *mut libc::pthread_mutex_t,
    until: *const libc::timespec,
) -> c_int {
    let _timer = Timer::start();
    // SAFETY: see the module's comment.
    unsafe { libc::pthread_cond_timedwait(condition, mutex, until) }
}

/// NCCL sizes its shared memory with this, which would take every page at once.
unsafe extern "C" fn fallocate(file: c_int, mode: c_int, offset: libc::off_t, size: libc::off_t) -> c_int {
    // SAFETY: none of these takes a pointer.
    unsafe {
        let is_new = mode == 0 && libc::lseek(file, 0, libc::SEEK_END) == 0;
        if is_new { libc::ftruncate(file, offset + size) } else { libc::fallocate(file, mode, offset, size) }
    }
}

/// For the driver and NVML it opens the program itself, since [`dlsym`] answers for them.
unsafe extern "C" fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: see the module's comment.
    unsafe {
        let file = if path.is_null() { "".into() } else { CStr::from_ptr(path).to_string_lossy() };
        let file = file.rsplit('/').next().unwrap_or_default();
        let is_ours = file.starts_with("libcuda.so") || file.starts_with("libnvidia-ml.so");
        libc::dlopen(if is_ours { std::ptr::null() } else { path }, flags)
    }
}

unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> Code {
    // SAFETY: see the module's comment.
    unsafe {
        match CStr::from_ptr(name).to_str() {
            Ok(name) if api::is_call(name) => api::function(name),
            _ => libc::dlsym(library, name),
        }
    }
}
