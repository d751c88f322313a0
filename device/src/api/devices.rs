//! Which devices there are, what they are like, and which one a thread uses.

use std::cell::Cell;
use std::ffi::c_char;

use super::{Error, LAST_ERROR, Out, Result, Text, TextOut, calls, function, lacks, machine};
use crate::exec::{MOST_RESIDENT_BLOCKS, MOST_SHARED_BYTES};
use crate::gpu::NAME;
use crate::host::Code;

/// CUDA 13.0.
const VERSION: i32 = 13000;
pub(super) const MEMORY_BYTES: u64 = 8 << 30;
/// No real machine has this PCI domain, so NCCL finds nothing about our devices under `/sys`.
pub(super) const PCI_DOMAIN: u32 = 0xc0c0;
/// Device `d`'s one context is this plus `d`.
const FIRST_CONTEXT: u64 = 0x1000;

thread_local! {
    static CURRENT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The thread's device. The runtime's calls take the first if it has chosen none.
pub(super) fn current() -> u32 {
    let device = CURRENT.get().unwrap_or(0);
    CURRENT.set(Some(device));
    device
}

/// The same for the driver's calls, which need a context.
pub(super) fn context() -> Result<u32> {
    CURRENT.get().ok_or(Error::INVALID_CONTEXT)
}

pub(super) fn checked(device: impl TryInto<u32>) -> Result<u32> {
    device.try_into().ok().filter(|&device| device < machine().settings.devices).ok_or(Error::INVALID_DEVICE)
}

pub(super) fn bus_id(device: u32) -> String {
    format!("{PCI_DOMAIN:04x}:{:02x}:00.0", device + 1)
}

pub(super) fn at_bus(id: &str) -> Result<u32> {
    let is_it = |&device: &u32| id.trim_start_matches('0').eq_ignore_ascii_case(&bus_id(device));
    (0..machine().settings.devices).find(is_it).ok_or(Error::INVALID_DEVICE)
}

/// Major and minor: those that the library's PTX is for.
pub(super) fn compute_capability() -> (i32, i32) {
    let target = machine().catalog.target as i32;
    (target / 10, target % 10)
}

/// The numbers are those of `CUdevice_attribute`, which `cudaDeviceAttr` shares.
pub(super) fn attribute(number: u32, device: u32) -> i32 {
    match number {
        // The most threads of a block, the multiprocessors, and the size of a warp.
        1 => 1024,
        16 => MOST_RESIDENT_BLOCKS as i32,
        10 => 32,
        // The compute mode, which is the default.
        20 => 0,
        // PCI bus, device and domain.
        33 => device as i32 + 1,
        34 => 0,
        50 => PCI_DOMAIN as i32,
        75 => compute_capability().0,
        76 => compute_capability().1,
        97 => MOST_SHARED_BYTES as i32,
        // It has virtual memory management, handles that are file descriptors, and memory pools.
        102 | 103 | 115 => 1,
        // It has no GPUDirect RDMA in any form, DMA-BUF, fabric handles or multicast.
        110 | 116..=118 | 124 | 128 | 132 | 143 | 146 => 0,
        // Its host's NUMA node.
        134 => 0,
        _ => lacks(format!("the device attribute {number}")),
    }
}

/// The start of `cudaDeviceProp`, which is the same in CUDA 11 to 13.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    luid: [u32; 3],
    memory_bytes: u64,
    limits: [u64; 8],
    major: i32,
    minor: i32,
}

pub(super) fn uuid(device: u32) -> [u8; 16] {
    // NCCL takes two devices with one UUID to be the same, even on different hosts.
    let host = std::env::var("NCCL_HOSTID").unwrap_or_default();
    let host = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, host);
    (u128::from(host) << 64 | u128::from(device + 1)).to_le_bytes()
}

extern "C" fn last_error() -> u32 {
    LAST_ERROR.replace(0)
}

extern "C" fn error_name(code: u32) -> *const c_char {
    Error(code).name().as_ptr()
}

calls! {
    fn cuInit(_: u32) { Ok(()) }
    fn cuDriverGetVersion | cudaDriverGetVersion | cudaRuntimeGetVersion(version: Out<i32>) { version.set(VERSION) }
    fn cuGetErrorName | cuGetErrorString(code: u32, name: Out<*const c_char>) { name.set(error_name(code)) }

    fn cudaGetDriverEntryPointByVersion(name: Text, code: Out<Code>, _: u32, _: u64, status: Out<u32>) {
        status.offer(0);
        code.set(function(name.get()?))
    }
    fn cudaGetDriverEntryPoint(name: Text, code: Out<Code>, _: u64, status: Out<u32>) {
        status.offer(0);
        code.set(function(name.get()?))
    }

    fn cuDeviceGetCount | cudaGetDeviceCount(count: Out<u32>) { count.set(machine().settings.devices) }
    fn cuDeviceGet(device: Out<u32>, ordinal: i32) { device.set(checked(ordinal)?) }
    fn cuDeviceGetName(name: TextOut, size: i32, device: i32) { checked(device).and_then(|_| name.set(NAME, size)) }
    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(id: Out<[u8; 16]>, device: i32) { id.set(uuid(checked(device)?)) }
    fn cuDeviceGetAttribute | cudaDeviceGetAttribute(value: Out<i32>, number: u32, device: i32) {
        value.set(attribute(number, checked(device)?))
    }
    fn cudaGetDeviceProperties | cudaGetDeviceProperties_v2(properties: Out<Properties>, device: i32) {
        let (mut name, (major, minor)) = ([0; 256], compute_capability());
        name[..NAME.len()].copy_from_slice(NAME.as_bytes());
        let (uuid, memory_bytes) = (uuid(checked(device)?), MEMORY_BYTES);
        properties.set(Properties { name, uuid, luid: [0; 3], memory_bytes, limits: [0; 8], major, minor })
    }
    fn cudaDeviceGetPCIBusId(id: TextOut, size: i32, device: i32) { id.set(&bus_id(checked(device)?), size) }
    fn cudaDeviceGetByPCIBusId(device: Out<u32>, id: Text) { device.set(at_bus(id.get()?)?) }
    /// A clique is a set of GPUs on one NVLink fabric.
    fn cuDeviceGetCliqueCount() { Err(Error::NOT_SUPPORTED) }
    /// NCCL sets the size of a thread's stack, which grows as needed here.
    fn cudaDeviceSetLimit(limit: u32, _: usize) {
        if limit == 0 { Ok(()) } else { lacks(format!("the limit {limit} of `cudaDeviceSetLimit`")) }
    }

    fn cudaDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        can.set((checked(device)? != checked(peer)? && machine().settings.has_peer_access).into())
    }
    fn cudaDeviceEnablePeerAccess | cudaDeviceDisablePeerAccess(peer: i32) {
        checked(peer)?;
        if machine().settings.has_peer_access { Ok(()) } else { Err(Error::PEER_ACCESS_UNSUPPORTED) }
    }

    fn cudaGetDevice(device: Out<u32>) { device.set(current()) }
    fn cudaSetDevice(device: i32) { checked(device).map(|device| CURRENT.set(Some(device))) }
    fn cuDevicePrimaryCtxRetain(context: Out<u64>, device: i32) { context.set(FIRST_CONTEXT + u64::from(checked(device)?)) }
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: i32) { checked(device).map(drop) }
    fn cuCtxGetDevice(device: Out<u32>) { device.set(context()?) }
    fn cuCtxGetCurrent(context: Out<u64>) { context.set(CURRENT.get().map_or(0, |device| FIRST_CONTEXT + u64::from(device))) }
    fn cuCtxSetCurrent(context: u64) {
        let device = checked(context.wrapping_sub(FIRST_CONTEXT)).map_err(|_| Error::INVALID_CONTEXT);
        CURRENT.set(if context == 0 { None } else { Some(device?) });
        Ok(())
    }

    else cudaGetLastError => last_error;
    else cudaGetErrorString => error_name;
    else cudaGetErrorName => error_name;
}
