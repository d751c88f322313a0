//! What the kernel's TCP may still do by itself, while every thread sleeps.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use super::activity::{Timer, note_move};
use crate::lock;

/// A closed connection holds its port for a minute, so a long campaign can use them all up.
const PORT_TRIES: u32 = 700;
const PORT_PAUSE: Duration = Duration::from_millis(100);

/// Copies of sockets that were shut down with bytes on their way, so that those can be asked about.
static CLOSING: Mutex<Vec<OwnedFd>> = Mutex::new(Vec::new());

/// Repeats a call of the C library while it fails with `no_port`, until old connections must have given theirs back.
pub(super) fn await_port(no_port: libc::c_int, mut call: impl FnMut() -> libc::c_int) -> libc::c_int {
    for _ in 0..PORT_TRIES {
        let result = call();
        if result != -1 || std::io::Error::last_os_error().raw_os_error() != Some(no_port) {
            return result;
        }
        let _timer = Timer::start();
        std::thread::sleep(PORT_PAUSE);
        note_move();
    }
    call()
}

/// Returns whether one became ready in that time.
pub(super) fn wait_for_any(sockets: &mut [libc::pollfd], time: Duration) -> bool {
    let time = libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
    // SAFETY: the slice is valid for its length. A descriptor that is closed only ends the wait.
    unsafe { libc::ppoll(sockets.as_mut_ptr(), sockets.len() as _, &time, std::ptr::null()) > 0 }
}

/// `None` for anything but a TCP socket that is connecting, or has bytes which its peer has not confirmed.
fn sending(socket: RawFd) -> Option<libc::tcp_info> {
    // The states of Linux's `tcp_states.h`. One that was refused or reset still counts its bytes.
    const CONNECTING: [u8; 2] = [2, 3];
    const CLOSED: u8 = 7;
    let (mut size, mut queued_bytes) = (size_of::<libc::tcp_info>() as libc::socklen_t, 0);
    // SAFETY: zeros are a valid `tcp_info`, and both calls write no more than they are given room for.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        if libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut size) != 0
        {
            return None;
        }
        libc::ioctl(socket, libc::TIOCOUTQ, &mut queued_bytes as *mut libc::c_int);
        let is_sending =
            CONNECTING.contains(&info.tcpi_state) || (queued_bytes > 0 && info.tcpi_state != CLOSED);
        is_sending.then_some(info)
    }
}

pub(super) fn note_shutdown(socket: BorrowedFd) {
    let mut closing = lock(&CLOSING);
    closing.retain(|socket| sending(socket.as_raw_fd()).is_some());
    if sending(socket.as_raw_fd()).is_some() {
        closing.extend(socket.try_clone_to_owned());
    }
}

/// Whether no socket of this process has bytes on their way. Those behind a full receiver are not,
/// once that has answered a probe within the time for which this process has been `quiet`.
pub(super) fn are_settled(quiet: Duration) -> bool {
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else { return false };
    let descriptors = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    descriptors.fold(true, |are_settled, socket: RawFd| {
        // The peer's check should not have to wait for a delayed acknowledgement.
        // SAFETY: it reads one integer, and does nothing to a descriptor that is no TCP socket.
        unsafe {
            libc::setsockopt(
                socket,
                libc::IPPROTO_TCP,
                libc::TCP_QUICKACK,
                (&1 as *const libc::c_int).cast(),
                4,
            )
        };
        let is_blocked = |info: libc::tcp_info| {
            info.tcpi_unacked == 0
                && info.tcpi_backoff > 0
                && u128::from(info.tcpi_last_ack_recv) < quiet.as_millis()
        };
        are_settled && sending(socket).is_none_or(is_blocked)
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, listen, socket_with};

    use super::*;

    #[test]
    fn only_the_lack_of_a_port_is_waited_out() {
        for (errors, result) in
            [([libc::EADDRINUSE, libc::EADDRINUSE, 0], 0), ([libc::EADDRINUSE, libc::EACCES, 0], -1)]
        {
            let mut errors = errors.into_iter();
            let call = || {
                let error = errors.next().unwrap();
                // SAFETY: the thread's `errno` is valid as long as the thread.
                unsafe { *libc::__errno_location() = error };
                -i32::from(error != 0)
            };
            assert_eq!(await_port(libc::EADDRINUSE, call), result);
        }
    }

    /// A listener whose queue is full drops a SYN, and the kernel sends that again a second later.
    #[test]
    fn a_socket_that_is_still_connecting_is_not_settled() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listen(&listener, 0).unwrap();
        let sockets = [(); 4].map(|()| {
            let socket =
                socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK, None).unwrap();
            _ = connect(&socket, &listener.local_addr().unwrap());
            socket
        });
        assert!(!are_settled(Duration::MAX));
        drop(sockets);
        assert!(are_settled(Duration::MAX));
    }
}
