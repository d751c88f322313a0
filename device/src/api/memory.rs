//! Allocating, copying and filling.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Mutex;

use super::devices::{context, current};
use super::streams::{Stream, synchronize_device};
use super::{Error, List, Out, Result, calls, lacks, machine};
use crate::gpu::{Mark, MemoryWork, Work};
use crate::lock;
use crate::memory::{AddressSpace, Backing, Location, Physical};

/// No pool has any state: each allocation is made on its own.
const POOL: u64 = 0x3000;
/// More than this cannot be meant, and is the program's error.
const MOST_BYTES: u64 = 1 << 40;

/// `cudaIpcMemHandle_t`: where another process finds an allocation's file.
#[derive(Clone, Copy)]
#[repr(C)]
struct IpcHandle {
    process: u32,
    descriptor: i32,
    device: u32,
    unused: [u32; 13],
}

/// `cudaPointerAttributes`
#[repr(C)]
struct PointerAttributes {
    kind: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
}

pub(super) type Allocator = fn(&mut AddressSpace, u64, Location) -> std::io::Result<u64>;

pub(super) fn allocate(
    address: Out<u64>,
    size_bytes: u64,
    location: Location,
    allocator: Allocator,
) -> Result {
    match size_bytes {
        0 => address.set(0),
        MOST_BYTES.. => Err(Error::OUT_OF_MEMORY),
        _ => {
            let start = allocator(&mut machine().memory_mut(), size_bytes, location);
            address.set(start?)
        }
    }
}

/// Whether an allocation starts there that the program may free, and not unmap or unregister.
fn is_allocation(start: u64) -> bool {
    let memory = machine().memory();
    let region = memory.find(start).filter(|region| region.start == start);
    region.is_some_and(|region| matches!(region.backing, Backing::Private(_) | Backing::Shareable(..)))
}

/// The one place where memory is taken away at a host's call.
pub(super) fn release(start: u64) {
    if machine().settings.policy.free_waits {
        synchronize_device(current());
    }
    machine().memory_mut().remove(start);
}

/// Allocations that were freed, each with the ends of the work that was queued then.
static LINGERING: Mutex<Vec<(u64, Vec<Mark>)>> = Mutex::new(Vec::new());

/// CUDA lets work that is queued before a free use the memory, even where the host does not wait for it.
fn release_after_queued_work(start: u64) {
    let (mut lingering, streams) = (lock(&LINGERING), machine().streams());
    lingering.push((start, streams.marks(current())));
    let unused: Vec<_> =
        lingering.extract_if(.., |(_, marks)| marks.iter().all(|&mark| streams.has_passed(mark))).collect();
    drop(streams);
    unused.into_iter().for_each(|(start, _)| release(start));
}

fn free(start: u64) -> Result {
    match start {
        0 => {}
        _ if lock(&LINGERING).iter().any(|freed| freed.0 == start) => return Err(Error::INVALID_VALUE),
        _ if is_allocation(start) && !machine().settings.policy.free_waits => {
            release_after_queued_work(start)
        }
        _ if is_allocation(start) => release(start),
        _ => return Err(Error::INVALID_VALUE),
    }
    Ok(())
}

/// Whether the range is the device's to touch. If not, it is pageable memory of the program's.
fn is_known(start: u64, size_bytes: u64) -> Result<bool> {
    let memory = machine().memory();
    match memory.covering(start, size_bytes) {
        Some(_) => Ok(true),
        None if start == 0 || memory.find(start).is_some() => Err(Error::INVALID_VALUE),
        None => Ok(false),
    }
}

/// As in CUDA, pageable memory is read before this returns, and a copy to it waits for its stream.
pub(super) fn copy(to: u64, from: u64, size_bytes: u64, stream: Stream) -> Result {
    if size_bytes == 0 {
        return Ok(());
    }
    let (size, is_target_known) = (size_bytes as usize, is_known(to, size_bytes)?);
    // SAFETY: what no allocation holds is the caller's own memory of this size, as CUDA requires.
    let source = || unsafe { std::slice::from_raw_parts(with_exposed_provenance::<u8>(from as usize), size) };
    // SAFETY: the same.
    let target =
        || unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut::<u8>(to as usize), size) };
    match (is_target_known, is_known(from, size_bytes)?) {
        (true, true) => stream.submit(Work::Memory(MemoryWork::Copy { to, from, size_bytes })),
        _ if stream.is_capturing() => lacks("a captured copy of pageable memory".to_owned()),
        (true, false) if stream.is_idle()? => {
            machine().memory().write(to, source()).ok_or(Error::INVALID_VALUE)
        }
        (true, false) => stream.submit(Work::Memory(MemoryWork::Write { to, bytes: source().to_vec() })),
        (false, true) => stream
            .synchronize()
            .and_then(|()| machine().memory().read(from, target()).ok_or(Error::INVALID_VALUE)),
        (false, false) => stream.synchronize().map(|()| target().copy_from_slice(source())),
    }
}

fn copy_all(to: &[u64], from: &[u64], sizes: &[u64], stream: Stream) -> Result {
    to.iter().zip(from).zip(sizes).try_for_each(|((&to, &from), &size)| copy(to, from, size, stream))
}

fn fill(start: u64, byte: i32, size_bytes: u64, stream: Stream) -> Result {
    match size_bytes {
        0 => Ok(()),
        _ if is_known(start, size_bytes)? => {
            stream.submit(Work::Memory(MemoryWork::Fill { start, byte: byte as u8, size_bytes }))
        }
        _ => Err(Error::INVALID_VALUE),
    }
}

fn location(address: u64) -> Option<Location> {
    machine().memory().find(address).map(|region| region.location)
}

calls! {
    fn cuMemAlloc_v2(address: Out<u64>, size: u64) { allocate(address, size, Location::Device(context()?), AddressSpace::allocate) }
    fn cudaMalloc(address: Out<u64>, size: u64) { allocate(address, size, Location::Device(current()), AddressSpace::allocate_shareable) }
    fn cudaHostAlloc | cudaMallocHost(address: Out<u64>, size: u64) { allocate(address, size, Location::Host, AddressSpace::allocate) }
    fn cuMemFree_v2 | cudaFree | cudaFreeHost | cudaIpcCloseMemHandle(address: u64) { free(address) }

    fn cudaMemPoolCreate(pool: Out<u64>) { pool.set(POOL) }
    fn cudaMemPoolSetAttribute | cudaMemPoolDestroy(pool: u64) { if pool == POOL { Ok(()) } else { Err(Error::INVALID_VALUE) } }
    fn cudaMallocFromPoolAsync(address: Out<u64>, size: u64) { allocate(address, size, Location::Device(current()), AddressSpace::allocate) }
    fn cudaFreeAsync(start: u64, stream: Stream) {
        if stream.is_capturing() {
            lacks("a captured `cudaFreeAsync`".to_owned());
        }
        if is_allocation(start) { stream.submit(Work::Memory(MemoryWork::Free { start })) } else { Err(Error::INVALID_VALUE) }
    }

    fn cudaHostRegister(start: u64, size: u64) {
        // SAFETY: CUDA requires that the memory stays until it is unregistered.
        let registered = unsafe { machine().memory_mut().register(start, size) };
        Ok(registered?)
    }
    fn cudaHostUnregister(start: u64) {
        let is_registered = machine().memory().find(start).is_some_and(|region| matches!(region.backing, Backing::Registered));
        is_registered.then(|| release(start)).ok_or(Error::NOT_REGISTERED)
    }
    fn cudaHostGetDevicePointer(on_device: Out<u64>, address: u64) {
        if location(address) == Some(Location::Host) { on_device.set(address) } else { Err(Error::INVALID_VALUE) }
    }
    fn cudaPointerGetAttributes(attributes: Out<PointerAttributes>, address: u64) {
        // The kinds are those of `cudaMemoryType`.
        attributes.set(match location(address) {
            None => PointerAttributes { kind: 0, device: -2, device_pointer: 0, host_pointer: address },
            Some(Location::Host) => PointerAttributes { kind: 1, device: current() as i32, device_pointer: address, host_pointer: address },
            Some(Location::Device(device)) => PointerAttributes { kind: 2, device: device as i32, device_pointer: address, host_pointer: 0 },
        })
    }
    fn cuPointerGetAttribute(value: Out<u32>, attribute: u32, address: u64) {
        let memory = machine().memory();
        let region = memory.find(address).ok_or(Error::INVALID_VALUE)?;
        // The kind of memory, its device, and whether `cudaIpcGetMemHandle` is for it.
        value.set(match (attribute, region.location) {
            (2, Location::Host) => 1,
            (2, Location::Device(_)) => 2,
            (9, Location::Host) => current(),
            (9, Location::Device(device)) => device,
            (10, location) => (location != Location::Host && !matches!(region.backing, Backing::Mapped(..))).into(),
            _ => lacks(format!("the pointer attribute {attribute}")),
        })
    }

    fn cudaIpcGetMemHandle(handle: Out<IpcHandle>, address: u64) {
        let memory = machine().memory();
        let region = memory.find(address).ok_or(Error::INVALID_VALUE)?;
        let (Backing::Shareable(_, physical), Location::Device(device)) = (&region.backing, region.location) else {
            lacks("`cudaIpcGetMemHandle` of memory that is not from `cudaMalloc`".to_owned())
        };
        handle.set(IpcHandle { process: std::process::id(), descriptor: physical.file.as_raw_fd(), device, unused: [0; 13] })
    }
    fn cudaIpcOpenMemHandle(address: Out<u64>, handle: IpcHandle) {
        let file = File::options().read(true).write(true).open(format!("/proc/{}/fd/{}", handle.process, handle.descriptor))?;
        let physical = Physical { size_bytes: file.metadata()?.len(), file, location: Location::Device(handle.device) };
        let start = machine().memory_mut().attach(physical);
        address.set(start?)
    }

    /// The addresses say which way a copy goes.
    fn cudaMemcpyAsync(to: u64, from: u64, size: u64, _: u32, stream: Stream) { copy(to, from, size, stream) }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: u64, stream: Stream) {
        stream.take_turn().and_then(|()| copy(to, from, size, stream))
    }
    /// The attributes say how early a source may be read, and stream order is always allowed.
    fn cudaMemcpyBatchAsync(to: List<u64>, from: List<u64>, sizes: List<u64>, count: usize, _: usize, _: usize,
        _: usize, stream: Stream) {
        copy_all(to.get(count)?, from.get(count)?, sizes.get(count)?, stream)
    }
    fn cudaMemcpyBatchAsync_v1(to: List<u64>, from: List<u64>, sizes: List<u64>, count: usize, _: usize, _: usize,
        _: usize, _: usize, stream: Stream) {
        copy_all(to.get(count)?, from.get(count)?, sizes.get(count)?, stream)
    }
    fn cudaMemcpy | cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2(to: u64, from: u64, size: u64) {
        copy(to, from, size, Stream::DEFAULT).and_then(|()| Stream::DEFAULT.synchronize())
    }
    fn cudaMemsetAsync(start: u64, byte: i32, size: u64, stream: Stream) { fill(start, byte, size, stream) }
    fn cudaMemset(start: u64, byte: i32, size: u64) { fill(start, byte, size, Stream::DEFAULT) }
}
