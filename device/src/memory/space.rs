//! The allocations that kernels can reach. All devices of a process share them, as under CUDA's
//! unified addressing.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use super::{Mapping, Window, zero_lazily};

/// Kernels read whole aligned vectors around the last element, so an allocation ends at a multiple of this.
const LARGEST_ACCESS_BYTES: u64 = 16;

#[derive(Default)]
pub struct AddressSpace {
    /// Sorted, and disjoint. Each is mapped for reading and writing while it is here.
    regions: Vec<Region>,
}

pub struct Region {
    pub start: u64,
    pub size_bytes: u64,
    pub location: Location,
    pub backing: Backing,
    /// A mapping of `cuMemMap` is out of a kernel's reach until `cuMemSetAccess`.
    pub is_accessible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    Device(u32),
}

pub enum Backing {
    /// Of this process alone.
    Private(Mapping),
    /// In a file, which another process can map.
    Shareable(Mapping, Arc<Physical>),
    /// A part of a reservation, into which a file is mapped.
    Mapped(Arc<Mapping>, Arc<Physical>),
    /// Memory of the program's own, which it has registered.
    Registered,
}

/// Memory without an address.
pub struct Physical {
    pub file: File,
    pub size_bytes: u64,
    pub location: Location,
}

impl Physical {
    pub fn new(size_bytes: u64, location: Location) -> io::Result<Self> {
        let file = File::from(memfd_create("collcheck-memory", MemfdFlags::CLOEXEC)?);
        file.set_len(size_bytes)?;
        Ok(Self { file, size_bytes, location })
    }
}

impl Region {
    pub fn end(&self) -> u64 {
        self.start + self.size_bytes
    }
}

impl AddressSpace {
    /// Returns the address.
    pub fn allocate(&mut self, size_bytes: u64, location: Location) -> io::Result<u64> {
        let size_bytes = padded(size_bytes)?;
        // These are a program's buffers on a device, and on the host those that NCCL uses sparsely.
        let mapping = Mapping::private(size_bytes, location != Location::Host)?;
        self.insert(mapping.start(), size_bytes, location, Backing::Private(mapping))
    }

    /// The same, for memory that another process may be given.
    pub fn allocate_shareable(&mut self, size_bytes: u64, location: Location) -> io::Result<u64> {
        self.attach(Physical::new(padded(size_bytes)?, location)?)
    }

    /// Gives it an address of its own.
    pub fn attach(&mut self, physical: Physical) -> io::Result<u64> {
        let (size_bytes, location) = (physical.size_bytes, physical.location);
        let mapping = Mapping::shared(physical.file.as_fd(), size_bytes)?;
        self.insert(mapping.start(), size_bytes, location, Backing::Shareable(mapping, Arc::new(physical)))
    }

    pub fn map(&mut self, reservation: Arc<Mapping>, start: u64, physical: Arc<Physical>) -> io::Result<()> {
        let size_bytes = physical.size_bytes;
        let is_inside = start >= reservation.start() && start.saturating_add(size_bytes) <= reservation.end();
        let place = self.gap(start, size_bytes).filter(|_| is_inside).ok_or(ErrorKind::InvalidInput)?;
        reservation.replace(start, size_bytes, Some(physical.file.as_fd()))?;
        let (location, backing) = (physical.location, Backing::Mapped(reservation, physical));
        self.regions.insert(place, Region { start, size_bytes, location, backing, is_accessible: false });
        Ok(())
    }

    /// # Safety
    /// The range must stay mapped for reading and writing until it is removed.
    pub unsafe fn register(&mut self, start: u64, size_bytes: u64) -> io::Result<()> {
        self.insert(start, size_bytes, Location::Host, Backing::Registered).map(drop)
    }

    fn insert(
        &mut self,
        start: u64,
        size_bytes: u64,
        location: Location,
        backing: Backing,
    ) -> io::Result<u64> {
        let place = self.gap(start, size_bytes).ok_or(ErrorKind::AlreadyExists)?;
        self.regions.insert(place, Region { start, size_bytes, location, backing, is_accessible: true });
        Ok(start)
    }

    /// Where in the list such a range belongs, unless it overlaps a region.
    fn gap(&self, start: u64, size_bytes: u64) -> Option<usize> {
        let (place, end) = (self.first_past(start), start.checked_add(size_bytes)?);
        self.regions.get(place).is_none_or(|next| next.start >= end).then_some(place)
    }

    /// The index of the first region that ends after this address.
    fn first_past(&self, address: u64) -> usize {
        self.regions.partition_point(|region| region.end() <= address)
    }

    /// Removes the region that starts there, if there is one.
    pub fn remove(&mut self, start: u64) {
        if self.find(start).is_some_and(|region| region.start == start) {
            let region = self.regions.remove(self.first_past(start));
            if let Backing::Mapped(reservation, _) = &region.backing {
                // If this fails the memory stays mapped until the reservation is freed, out of reach.
                _ = reservation.replace(start, region.size_bytes, None);
            }
        }
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        self.regions.get(self.first_past(address)).filter(|region| region.start <= address)
    }

    /// The regions that cover a range, or `None` if part of it is in none.
    pub fn covering(&self, start: u64, size_bytes: u64) -> Option<&[Region]> {
        let (first, end) = (self.first_past(start), start.checked_add(size_bytes)?);
        let regions = &self.regions[first..];
        let regions = &regions[..regions.partition_point(|region| region.start < end)];
        let is_whole = regions.first()?.start <= start
            && regions.last()?.end() >= end
            && regions.windows(2).all(|pair| pair[0].end() == pair[1].start);
        is_whole.then_some(regions)
    }

    /// Returns false, and changes nothing, if part of the range is in no region.
    pub fn make_accessible(&mut self, start: u64, size_bytes: u64) -> bool {
        let Some(count) = self.covering(start, size_bytes).map(<[Region]>::len) else { return false };
        let first = self.first_past(start);
        self.regions[first..][..count].iter_mut().for_each(|region| region.is_accessible = true);
        true
    }

    /// The region around this address, for a kernel.
    pub fn window(&self, address: u64) -> Option<Window<'_>> {
        let region = self.find(address).filter(|region| region.is_accessible)?;
        // SAFETY: a region is mapped while it is in the list, and removing it takes `&mut self`.
        Some(unsafe { Window::host(region.start, region.size_bytes) })
    }

    /// Where a copy or a fill may touch these bytes.
    fn pointer(&self, start: u64, size_bytes: u64) -> Option<*mut u8> {
        self.covering(start, size_bytes).map(|_| std::ptr::with_exposed_provenance_mut(start as usize))
    }

    /// This and the next three give `None`, and do nothing, if a byte is outside all regions.
    pub fn copy(&self, to: u64, from: u64, size_bytes: u64) -> Option<()> {
        let (to, from) = (self.pointer(to, size_bytes)?, self.pointer(from, size_bytes)?);
        // SAFETY: both ranges are mapped, and no Rust reference points into a region.
        unsafe { to.copy_from(from, size_bytes as usize) };
        Some(())
    }

    pub fn write(&self, to: u64, bytes: &[u8]) -> Option<()> {
        let to = self.pointer(to, bytes.len() as u64)?;
        // SAFETY: as for `copy`.
        unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
        Some(())
    }

    pub fn read(&self, from: u64, bytes: &mut [u8]) -> Option<()> {
        let from = self.pointer(from, bytes.len() as u64)?;
        // SAFETY: as for `copy`.
        unsafe { from.copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }

    pub fn fill(&self, start: u64, byte: u8, size_bytes: u64) -> Option<()> {
        let start = self.pointer(start, size_bytes)?;
        // SAFETY: as for `copy`.
        unsafe {
            match byte {
                0 => zero_lazily(start, size_bytes as usize),
                _ => start.write_bytes(byte, size_bytes as usize),
            }
        }
        Some(())
    }
}

fn padded(size_bytes: u64) -> io::Result<u64> {
    Ok(size_bytes.checked_next_multiple_of(LARGEST_ACCESS_BYTES).ok_or(ErrorKind::OutOfMemory)?)
}
