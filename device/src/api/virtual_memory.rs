//! The driver's `cuMem` calls, by which NCCL allocates and shares its buffers. Physical memory is a
//! memory file, and its shareable handle is a descriptor of that file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use super::devices::checked;
use super::memory::release;
use super::{Error, Out, Result, calls, lacks, machine};
use crate::lock;
use crate::memory::{Backing, Location, Mapping, Physical};

const GRANULARITY_BYTES: u64 = 2 << 20;
/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`
const FILE_DESCRIPTOR: u32 = 1;
/// `CU_MEM_ALLOCATION_TYPE_PINNED`
const PINNED: u32 = 1;

/// By the address of the `Physical`, with the program's count of references.
static HANDLES: Mutex<BTreeMap<u64, (Arc<Physical>, u64)>> = Mutex::new(BTreeMap::new());
/// By their start.
static RESERVATIONS: Mutex<BTreeMap<u64, Arc<Mapping>>> = Mutex::new(BTreeMap::new());

/// `CUmemLocation`
#[derive(Clone, Copy)]
#[repr(C)]
struct Place {
    kind: u32,
    id: u32,
}

/// `CUmemAllocationProp`
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    place: Place,
    unused: [u64; 2],
}

/// `CUmemAccessDesc`
#[repr(C)]
struct Permission {
    place: Place,
    flags: u32,
}

impl Place {
    const DEVICE: u32 = 1;
    const HOST: u32 = 2;
    const HOST_NUMA: u32 = 3;

    fn location(self) -> Result<Location> {
        match self.kind {
            Self::DEVICE => checked(self.id).map(Location::Device),
            Self::HOST | Self::HOST_NUMA => Ok(Location::Host),
            other => lacks(format!("memory at a location of type {other}")),
        }
    }

    fn of(location: Location) -> Self {
        match location {
            Location::Device(id) => Self { kind: Self::DEVICE, id },
            Location::Host => Self { kind: Self::HOST_NUMA, id: 0 },
        }
    }
}

fn retain(physical: Arc<Physical>) -> u64 {
    let handle = Arc::as_ptr(&physical).addr() as u64;
    lock(&HANDLES).entry(handle).or_insert((physical, 0)).1 += 1;
    handle
}

fn physical(handle: u64) -> Result<Arc<Physical>> {
    Ok(lock(&HANDLES).get(&handle).ok_or(Error::INVALID_VALUE)?.0.clone())
}

fn require(is_valid: bool) -> Result {
    if is_valid { Ok(()) } else { Err(Error::INVALID_VALUE) }
}

/// The importer learns where the memory is from eight bytes that follow it in the file.
fn export(physical: &Physical) -> Result<File> {
    let Place { kind, id } = Place::of(physical.location);
    physical.file.write_all_at([kind, id].map(u32::to_le_bytes).as_flattened(), physical.size_bytes)?;
    Ok(physical.file.try_clone()?)
}

fn import(descriptor: i32) -> Result<Physical> {
    let file = File::options().read(true).write(true).open(format!("/proc/self/fd/{descriptor}"))?;
    let (size_bytes, mut place) =
        (file.metadata()?.len().checked_sub(8).ok_or(Error::INVALID_VALUE)?, [[0; 4]; 2]);
    file.read_exact_at(place.as_flattened_mut(), size_bytes)?;
    let [kind, id] = place.map(u32::from_le_bytes);
    Ok(Physical { file, size_bytes, location: Place { kind, id }.location()? })
}

calls! {
    fn cuMemGetAllocationGranularity(bytes: Out<u64>) { bytes.set(GRANULARITY_BYTES) }
    fn cuMemCreate(handle: Out<u64>, size: u64, properties: Option<&Properties>) {
        let properties = properties.ok_or(Error::INVALID_VALUE)?;
        require(size > 0 && size.is_multiple_of(GRANULARITY_BYTES) && properties.kind == PINNED)?;
        if properties.handle_types & !FILE_DESCRIPTOR != 0 {
            return Err(Error::NOT_SUPPORTED);
        }
        handle.set(retain(Arc::new(Physical::new(size, properties.place.location()?)?)))
    }
    fn cuMemRetainAllocationHandle(handle: Out<u64>, address: u64) {
        match machine().memory().find(address).map(|region| &region.backing) {
            Some(Backing::Mapped(_, physical)) => handle.set(retain(physical.clone())),
            _ => Err(Error::INVALID_VALUE),
        }
    }
    fn cuMemRelease(handle: u64) {
        let mut handles = lock(&HANDLES);
        let (_, references) = handles.get_mut(&handle).ok_or(Error::INVALID_VALUE)?;
        *references -= 1;
        if *references == 0 {
            handles.remove(&handle);
        }
        Ok(())
    }
    fn cuMemGetAllocationPropertiesFromHandle(properties: Out<Properties>, handle: u64) {
        let place = Place::of(physical(handle)?.location);
        properties.set(Properties { kind: PINNED, handle_types: FILE_DESCRIPTOR, place, unused: [0; 2] })
    }
    fn cuMemExportToShareableHandle(descriptor: Out<i32>, handle: u64, kind: u32) {
        require(kind == FILE_DESCRIPTOR)?;
        descriptor.set(export(&*physical(handle)?)?.into_raw_fd())
    }
    fn cuMemImportFromShareableHandle(handle: Out<u64>, descriptor: usize, kind: u32) {
        require(kind == FILE_DESCRIPTOR)?;
        handle.set(retain(Arc::new(import(descriptor as i32)?)))
    }

    /// The address that the program would like is only a hint.
    fn cuMemAddressReserve(address: Out<u64>, size: u64, alignment: u64) {
        require(size > 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        let reservation = Mapping::reserve(size, alignment.max(GRANULARITY_BYTES))?;
        address.set(reservation.start())?;
        lock(&RESERVATIONS).insert(reservation.start(), Arc::new(reservation));
        Ok(())
    }
    fn cuMemAddressFree(start: u64) { require(lock(&RESERVATIONS).remove(&start).is_some()) }
    fn cuMemMap(start: u64, size: u64, offset: u64, handle: u64) {
        let reservation = lock(&RESERVATIONS).range(..=start).next_back().ok_or(Error::INVALID_VALUE)?.1.clone();
        let physical = physical(handle)?;
        if (offset, size) != (0, physical.size_bytes) {
            lacks("`cuMemMap` of a part of an allocation".to_owned());
        }
        let mapped = machine().memory_mut().map(reservation, start, physical);
        Ok(mapped?)
    }
    fn cuMemUnmap(start: u64, size: u64) {
        let starts: Option<Vec<u64>> = machine().memory().covering(start, size).and_then(|regions| {
            regions.iter().map(|region| matches!(region.backing, Backing::Mapped(..)).then_some(region.start)).collect()
        });
        starts.ok_or(Error::INVALID_VALUE)?.into_iter().for_each(release);
        Ok(())
    }
    /// What one device or the host may reach, all may.
    fn cuMemSetAccess(start: u64, size: u64, permission: Option<&Permission>, count: usize) {
        const READ_WRITE: u32 = 3;
        let permission = permission.ok_or(Error::INVALID_VALUE)?;
        permission.place.location()?;
        if (count, permission.flags) != (1, READ_WRITE) {
            lacks("`cuMemSetAccess` for anything but reading and writing from one place".to_owned());
        }
        require(machine().memory_mut().make_accessible(start, size))
    }
    fn cuMemGetAddressRange | cuMemGetAddressRange_v2(start: Out<u64>, size: Out<u64>, address: u64) {
        let memory = machine().memory();
        let region = memory.find(address).ok_or(Error::INVALID_VALUE)?;
        start.offer(region.start);
        size.offer(region.size_bytes);
        Ok(())
    }
}
