//! Ranges of this process's addresses.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;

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

    /// Zeros of this process's own.
    pub(super) fn private(size_bytes: u64) -> io::Result<Self> {
        // SAFETY: without a fixed address, it replaces nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), size_bytes as usize, READ_WRITE, UNCOUNTED) }?;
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

/// As `memset` to zero, but whole pages of a long range are given back in place of being written.
/// NCCL clears tens of megabytes for each communicator, and a small schedule touches almost none.
///
/// # Safety
/// The range must be valid for writes.
pub unsafe fn zero_lazily(start: *mut u8, size_bytes: usize) {
    const LEAST_BYTES: usize = 64 << 10;
    let head = start.align_offset(PAGE_BYTES as usize);
    let body = size_bytes.saturating_sub(head) / PAGE_BYTES as usize * PAGE_BYTES as usize;
    // SAFETY: all three parts lie in the range. `LinuxRemove` zeroes shared memory, and gives
    // `INVAL` for private memory with no file behind it, which is the kind that `LinuxDontNeed` zeroes.
    unsafe {
        let pages = start.wrapping_add(head).cast();
        let is_dropped = body >= LEAST_BYTES
            && match madvise(pages, body, Advice::LinuxRemove) {
                Err(Errno::INVAL) => madvise(pages, body, Advice::LinuxDontNeed).is_ok(),
                removed => removed.is_ok(),
            };
        if is_dropped {
            start.write_bytes(0, head);
            start.add(head + body).write_bytes(0, size_bytes - head - body);
        } else {
            start.write_bytes(0, size_bytes);
        }
    }
}
