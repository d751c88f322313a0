//! A descriptor that this process was started with.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};

/// The copy shares the descriptor's position. Opening `/dev/fd/N` on Linux would not, and so what
/// the shell writes there next would land on top of our output.
pub fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: the call touches no memory, and fails if the descriptor is not open.
    match unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so nothing else owns it.
        copy => Ok(unsafe { File::from_raw_fd(copy) }),
    }
}
