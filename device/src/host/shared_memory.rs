//! Keeps NCCL's shared memory out of `/dev/shm`, on a GPU too.
//!
//! NCCL makes files of up to 73 MB there, and removes each only when all its users have opened it or
//! ended in order. A worker that is killed would leave them until the machine restarts. So they are
//! memory files here, which end with their last user however that ends. The six letters that
//! `mkstemp` chooses say which process has the file, and a peer asks that process for it (`lender.rs`).
//!
//! The functions that the library gets have the types of those that they replace, and are called with
//! arguments that are valid for those. That is why every unsafe call here is sound.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{Code, Loaded, lender};
use crate::library::imports;

const PREFIX: &[u8] = b"/dev/shm/nccl-";
const TEMPLATE: &[u8; 6] = b"XXXXXX";
/// Six of these hold the number of a lender, and a serial number.
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+_";
const SERIAL_BITS: u32 = 14;

/// Call this before the library's first call. [`attach`](crate::attach) does it too.
pub fn keep_shared_memory_nameless(library: &Path) -> Result<(), String> {
    let file = File::open(library).map_err(|cause| cause.to_string())?;
    Loaded::open(library)?.redirect_imports(&imports(&file)?, replacement)
}

pub(super) fn replacement(name: &str) -> Option<Code> {
    Some(match name {
        "mkstemp" | "mkstemp64" => mkstemp as Code,
        "open" | "open64" => open as Code,
        "unlink" => unlink as Code,
        _ => return None,
    })
}

/// The six letters, if this is the path of such a file or its template.
unsafe fn letters<'a>(path: *const c_char) -> Option<&'a [u8; 6]> {
    // NCCL opens a null path for a network interface that is no PCI device, and expects an error.
    if path.is_null() {
        return None;
    }
    // SAFETY: see the module's comment.
    unsafe { CStr::from_ptr(path) }.to_bytes().strip_prefix(PREFIX)?.try_into().ok()
}

fn memory_name(letters: &[u8]) -> String {
    format!("nccl-{}", String::from_utf8_lossy(letters))
}

fn descriptor(file: io::Result<File>) -> c_int {
    file.map(IntoRawFd::into_raw_fd).unwrap_or_else(|cause| {
        // SAFETY: the thread's `errno` is valid as long as the thread.
        unsafe { *libc::__errno_location() = cause.raw_os_error().unwrap_or(libc::ENOENT) };
        -1
    })
}

pub(super) unsafe extern "C" fn mkstemp(path: *mut c_char) -> c_int {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    // SAFETY: see the module's comment.
    if unsafe { letters(path) } != Some(TEMPLATE) {
        // SAFETY: see the module's comment.
        return unsafe { libc::mkstemp(path) };
    }
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed) % (1 << SERIAL_BITS);
    let number = match lender::start() {
        Ok(lender) => u64::from(lender) << SERIAL_BITS | serial,
        Err(cause) => return descriptor(Err(cause)),
    };
    let letters: [u8; 6] = std::array::from_fn(|place| DIGITS[(number >> (6 * place)) as usize % 64]);
    // SAFETY: the template is there to be overwritten.
    unsafe { path.add(PREFIX.len()).copy_from(letters.as_ptr().cast(), letters.len()) };
    descriptor(memfd_create(memory_name(&letters), MemfdFlags::CLOEXEC).map(File::from).map_err(Into::into))
}

/// The C function is variadic. On Linux for x86-64 and Arm, `mode` is passed as a fixed argument is.
pub(super) unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: see the module's comment.
    match unsafe { letters(path) } {
        Some(letters) if flags & libc::O_CREAT == 0 => descriptor(find(letters)),
        // SAFETY: see the module's comment.
        _ => unsafe { libc::open(path, flags, mode) },
    }
}

fn find(letters: &[u8; 6]) -> io::Result<File> {
    let digit = |letter| DIGITS.iter().position(|digit| digit == letter).unwrap_or(0) as u64;
    let lender = letters.iter().rfold(0, |number, letter| number << 6 | digit(letter)) >> SERIAL_BITS;
    lender::borrow(lender as u32, &memory_name(letters))
}

/// A file of that name in `/dev/shm` would be somebody else's.
unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: see the module's comment.
    unsafe { if letters(path).is_some() { 0 } else { libc::unlink(path) } }
}
