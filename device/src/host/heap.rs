//! The library's large blocks of the heap.
//!
//! For each communicator NCCL allocates and clears some hundred megabytes, and then writes a word to
//! a few thousand of those pages. Faulting them in took more time than all else. So a large block
//! that is freed is kept for the next request of its size, and clearing it writes only to the pages
//! that are in memory already.
//!
//! Each function has the type of the one that it replaces, and is called with arguments that are valid
//! for that. Every block comes from the C library, so any other code may free or resize it.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use libc::size_t;

use super::Code;
use crate::lock;
use crate::memory::{PAGE_BYTES, zero_lazily};

const LEAST_BYTES: usize = 128 << 10;
const MOST_KEPT_BLOCKS: usize = 32;

/// Each block's address and usable size, oldest first.
static KEPT: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

pub(super) fn replacement(name: &str) -> Option<Code> {
    Some(match name {
        "malloc" => malloc as Code,
        "calloc" => calloc as Code,
        "free" => free as Code,
        "memset" => memset as Code,
        _ => return None,
    })
}

fn take(size: size_t) -> Option<*mut c_void> {
    if size < LEAST_BYTES {
        return None;
    }
    let mut kept = lock(&KEPT);
    let fits = |&(_, usable): &(usize, usize)| usable >= size && usable - size <= PAGE_BYTES as usize;
    let index = kept.iter().rposition(fits)?;
    Some(std::ptr::with_exposed_provenance_mut(kept.remove(index).0))
}

extern "C" fn malloc(size: size_t) -> *mut c_void {
    // SAFETY: it takes no pointer.
    take(size).unwrap_or_else(|| unsafe { libc::malloc(size) })
}

extern "C" fn calloc(count: size_t, size: size_t) -> *mut c_void {
    // SAFETY: a block that was kept has at least that size.
    unsafe {
        match take(count.saturating_mul(size)) {
            Some(block) => memset(block, 0, count * size),
            None => libc::calloc(count, size),
        }
    }
}

unsafe extern "C" fn free(mut block: *mut c_void) {
    // SAFETY: the block is null or from `malloc`, and so is any that was kept.
    unsafe {
        let usable = libc::malloc_usable_size(block);
        if usable >= LEAST_BYTES {
            let mut kept = lock(&KEPT);
            kept.push((block.expose_provenance(), usable));
            if kept.len() <= MOST_KEPT_BLOCKS {
                return;
            }
            block = std::ptr::with_exposed_provenance_mut(kept.remove(0).0);
        }
        libc::free(block);
    }
}

unsafe extern "C" fn memset(start: *mut c_void, byte: c_int, size: size_t) -> *mut c_void {
    // SAFETY: the range is valid for writes.
    unsafe {
        if byte != 0 || size < LEAST_BYTES {
            return libc::memset(start, byte, size);
        }
        zero_lazily(start.cast(), size);
    }
    start
}
