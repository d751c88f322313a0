//! Checked access to memory that other threads and processes change at the same time.
//!
//! Every load and store of a kernel goes through a [`Window`]. Each is one atomic access, so a
//! word that NCCL's proxy thread or a peer writes is never seen half-written.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Memory that belongs to the device alone, such as a block's shared memory. It starts as zeros.
#[derive(Default)]
pub struct Words {
    words: Box<[AtomicU64]>,
    size_bytes: u64,
}

/// A range of addresses, and the bytes behind it.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    start: u64,
    size_bytes: u64,
    /// Valid for `size_bytes` while `'a` lasts.
    bytes: *mut u8,
    owner: PhantomData<&'a [AtomicU64]>,
}

impl Words {
    pub fn zeroed(size_bytes: u64) -> Self {
        Self { words: (0..size_bytes.div_ceil(8)).map(|_| AtomicU64::new(0)).collect(), size_bytes }
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        let word =
            |chunk: &[u8]| AtomicU64::new(chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        Self { words: bytes.chunks(8).map(word).collect(), size_bytes: bytes.len() as u64 }
    }

    /// All of it, at the address `start`, which must be a multiple of 8.
    #[inline(always)]
    pub fn window(&self, start: u64) -> Window<'_> {
        self.part(start, 0, self.size_bytes)
    }

    /// The bytes from `offset` on, at the address `start`. Both must be multiples of 8.
    #[inline(always)]
    pub fn part(&self, start: u64, offset: u64, size_bytes: u64) -> Window<'_> {
        assert!(
            (start | offset).is_multiple_of(8) && size_bytes <= self.size_bytes - offset.min(self.size_bytes)
        );
        let bytes = self.words.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset as usize);
        Window { start, size_bytes, bytes, owner: PhantomData }
    }
}

impl Window<'_> {
    pub const EMPTY: Self = Self { start: 0, size_bytes: 0, bytes: std::ptr::null_mut(), owner: PhantomData };

    /// Host memory at its own address.
    ///
    /// # Safety
    /// The range must stay mapped for reading and writing while the window lives.
    pub(super) unsafe fn host(start: u64, size_bytes: u64) -> Self {
        Self {
            start,
            size_bytes,
            bytes: std::ptr::with_exposed_provenance_mut(start as usize),
            owner: PhantomData,
        }
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size_bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.size_bytes && size_bytes <= self.size_bytes - offset
    }

    /// A part of it, at the address 0. It must start at a multiple of the size of its elements.
    #[inline(always)]
    pub fn run(&self, address: u64, size_bytes: u64) -> Self {
        assert!(self.holds(address, size_bytes));
        Self {
            start: 0,
            size_bytes,
            bytes: self.bytes.wrapping_add((address - self.start) as usize),
            owner: PhantomData,
        }
    }

    #[inline(always)]
    fn pointer(&self, address: u64, size_bytes: u64) -> *mut u8 {
        let pointer = self.bytes.wrapping_add(address.wrapping_sub(self.start) as usize);
        assert!(self.holds(address, size_bytes) && pointer.addr() as u64 & (size_bytes - 1) == 0);
        pointer
    }

    /// `size_bytes` is 1, 2, 4 or 8. It panics unless the window holds the element, and that is aligned.
    #[inline(always)]
    pub fn load(&self, address: u64, size_bytes: u64) -> u64 {
        let pointer = self.pointer(address, size_bytes);
        // SAFETY: `pointer` has checked the range and the alignment, and the memory outlives the window.
        unsafe {
            match size_bytes {
                1 => AtomicU8::from_ptr(pointer).load(Acquire).into(),
                2 => AtomicU16::from_ptr(pointer.cast()).load(Acquire).into(),
                4 => AtomicU32::from_ptr(pointer.cast()).load(Acquire).into(),
                8 => AtomicU64::from_ptr(pointer.cast()).load(Acquire),
                _ => unreachable!("no element has {size_bytes} bytes"),
            }
        }
    }

    /// Stores the low bytes of `value`, under the conditions of [`load`](Self::load).
    #[inline(always)]
    pub fn store(&self, address: u64, size_bytes: u64, value: u64) {
        let pointer = self.pointer(address, size_bytes);
        // SAFETY: as for `load`.
        unsafe {
            match size_bytes {
                1 => AtomicU8::from_ptr(pointer).store(value as u8, Release),
                2 => AtomicU16::from_ptr(pointer.cast()).store(value as u16, Release),
                4 => AtomicU32::from_ptr(pointer.cast()).store(value as u32, Release),
                8 => AtomicU64::from_ptr(pointer.cast()).store(value, Release),
                _ => unreachable!("no element has {size_bytes} bytes"),
            }
        }
    }

    /// Changes an element of 2, 4 or 8 bytes in one step, and returns what it was.
    pub fn update(&self, address: u64, size_bytes: u64, change: impl Fn(u64) -> u64) -> u64 {
        let pointer = self.pointer(address, size_bytes);
        // SAFETY: as for `load`.
        unsafe {
            match size_bytes {
                2 => AtomicU16::from_ptr(pointer.cast())
                    .update(AcqRel, Acquire, |old| change(old.into()) as u16)
                    .into(),
                4 => AtomicU32::from_ptr(pointer.cast())
                    .update(AcqRel, Acquire, |old| change(old.into()) as u32)
                    .into(),
                8 => AtomicU64::from_ptr(pointer.cast()).update(AcqRel, Acquire, change),
                _ => unreachable!("no atomic has {size_bytes} bytes"),
            }
        }
    }
}
