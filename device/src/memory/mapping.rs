//! Ranges of this process's addresses.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::{io, ptr};

use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

pub const PAGE_BYTES: u64 = 4096;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const UNCOUNTED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Pages that are unmapped when this is dropped. No page takes memory until it is written.
pub struct Mapping {
    start: u64,
    size_bytes: u64,
}

fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Mapping {
    /// Addresses alone. It starts at a multiple of `alignment`, a power of two.
    pub fn reserve(size_bytes: u64, alignment: u64) -> io::Result<Self> {
        let padded =
            size_bytes.checked_next_multiple_of(PAGE_BYTES).and_then(|size| size.checked_add(alignment));
        let padded = padded.ok_or(Errno::NOMEM)?;
        // SAFETY: without a fixed address, it replaces nothing.
        let first =
            unsafe { mmap_anonymous(ptr::null_mut(), padded as usize, ProtFlags::empty(), UNCOUNTED) }?;
        let first = first.expose_provenance() as u64;
        let kept = Self { start: first.next_multiple_of(alignment), size_bytes: padded - alignment };
        drop(Self { start: first, size_bytes: kept.start - first });
        drop(Self { start: kept.end(), size_bytes: first + padded - kept.end() });
        Ok(kept)
    }

    /// Zeros of this process's own. If all of it will be used, large pages save most of the faults.
    pub(super) fn private(size_bytes: u64, is_dense: bool) -> io::Result<Self> {
        // SAFETY: without a fixed address, it replaces nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), size_bytes as usize, READ_WRITE, UNCOUNTED) }?;
        if is_dense {
            // SAFETY: the range is new, and this advice changes no contents.
            _ = unsafe { madvise(start, size_bytes as usize, Advice::LinuxHugepage) };
        }
        Ok(Self { start: start.expose_provenance() as u64, size_bytes })
    }

    /// The start of a file, shared with all that map it.
    pub fn shared(file: BorrowedFd<'_>, size_bytes: u64) -> io::Result<Self> {
        // SAFETY: without a fixed address, it replaces nothing.
        let start =
            unsafe { mmap(ptr::null_mut(), size_bytes as usize, READ_WRITE, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.expose_provenance() as u64, size_bytes })
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.size_bytes
    }

    /// Puts the start of `file` at these addresses, or with `None` takes it away again.
    pub(super) fn replace(
        &self,
        start: u64,
        size_bytes: u64,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        assert!(start >= self.start && size_bytes <= self.end() - start);
        let (at, size) = (pointer(start), size_bytes as usize);
        // SAFETY: the range is this mapping's own. Only `AddressSpace` calls this, with no window open.
        unsafe {
            match file {
                Some(file) => mmap(at, size, READ_WRITE, MapFlags::SHARED | MapFlags::FIXED, file, 0),
                None => mmap_anonymous(at, size, ProtFlags::empty(), UNCOUNTED | MapFlags::FIXED),
            }
        }?;
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.size_bytes > 0 {
            // SAFETY: it owns the range.
            _ = unsafe { munmap(pointer(self.start), self.size_bytes as usize) };
        }
    }
}

/// As `memset` to zero, but it brings no page into memory for that. NCCL clears tens of megabytes for
/// each communicator, and a small schedule touches almost none.
///
/// # Safety
/// The range must be valid for reads and writes.
pub unsafe fn zero_lazily(start: *mut u8, size_bytes: usize) {
    const PAGE: usize = PAGE_BYTES as usize;
    const LEAST_PAGES: usize = 16;
    let head = start.align_offset(PAGE);
    let (first, pages) = (start.wrapping_add(head), size_bytes.saturating_sub(head) / PAGE);
    // SAFETY: all parts lie in the range.
    unsafe {
        if pages < LEAST_PAGES || zero_pages(first, pages).is_err() {
            return start.write_bytes(0, size_bytes);
        }
        start.write_bytes(0, head);
        first.add(pages * PAGE).write_bytes(0, size_bytes - head - pages * PAGE);
    }
}

/// # Safety
/// As for [`zero_lazily`].
unsafe fn zero_pages(first: *mut u8, pages: usize) -> io::Result<()> {
    const PAGE: usize = PAGE_BYTES as usize;
    // SAFETY: every call is on whole pages of the range.
    unsafe {
        // This zeroes shared memory. It gives `INVAL` just for private memory with no file behind it.
        match madvise(first.cast(), pages * PAGE, Advice::LinuxRemove) {
            Err(Errno::INVAL) => {}
            removed => return Ok(removed?),
        }
        if !*HAS_PAGE_MAP {
            return Err(Errno::NOENT.into());
        }
        for (page, _) in are_in_use(first.addr(), pages)?.enumerate().filter(|&(_, is_in_use)| is_in_use) {
            first.add(page * PAGE).write_bytes(0, PAGE);
        }
    }
    Ok(())
}

/// Whether it shows a page that we know to be in use: some sandboxes only pretend to have it.
static HAS_PAGE_MAP: LazyLock<bool> = LazyLock::new(|| {
    let on_stack = std::hint::black_box(1u8);
    are_in_use((&raw const on_stack).addr(), 1).is_ok_and(|mut pages| pages.all(|is_in_use| is_in_use))
});

/// Whether each page is in memory or swapped out (proc_pid_pagemap(5)). A private one that is neither is zero.
fn are_in_use(address: usize, pages: usize) -> io::Result<impl Iterator<Item = bool>> {
    let mut entries = vec![[0u8; 8]; pages];
    // It is opened each time, since after a fork it would still show the parent's pages.
    File::open("/proc/self/pagemap")?
        .read_exact_at(entries.as_flattened_mut(), address as u64 / PAGE_BYTES * 8)?;
    Ok(entries.into_iter().map(|entry| u64::from_ne_bytes(entry) >> 62 != 0))
}
