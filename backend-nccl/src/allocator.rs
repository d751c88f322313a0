//! Large pages for the buffers of `diff`.
//!
//! Its supervisor and workers each hold several copies of a schedule's buffers, and touch them once.
//! With messages of 64 MiB, faulting those in page by page took half of the time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

const LEAST_BYTES: usize = 4 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// The system's allocator, which asks for large pages once [`Self::use_large_pages`] has been called.
pub struct Allocator;

impl Allocator {
    pub fn use_large_pages() {
        IS_ON.store(true, Ordering::Relaxed);
    }
}

#[inline]
fn advised(block: *mut u8, size_bytes: usize) -> *mut u8 {
    if size_bytes >= LEAST_BYTES && !block.is_null() && IS_ON.load(Ordering::Relaxed) {
        // From the start of its first page: a mapping that is advised in part can no longer be resized.
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents.
        unsafe {
            let offset = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(offset).cast(), offset + size_bytes, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: every call goes to `System` unchanged, and its result is returned unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size_bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        advised(unsafe { System.realloc(block, layout, size_bytes) }, size_bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}
