//! The calls that programs make and NCCL does not.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use super::devices::{MEMORY_BYTES, attribute, checked, context, current, uuid};
use super::launch::Sizes;
use super::memory::{allocate, copy};
use super::streams::{Stream, query, synchronize_device};
use super::{Error, LAST_ERROR, Out, Result, calls, events, function};
use crate::gpu::NAME;
use crate::host::Code;
use crate::lock;
use crate::memory::{AddressSpace, Location};

/// When each event was last recorded, by the host's clock.
static TIMES: Mutex<BTreeMap<u64, Instant>> = Mutex::new(BTreeMap::new());

/// The grid, the block, the bytes of shared memory and the stream of a `<<<...>>>`.
type Configuration = ([u32; 3], [u32; 3], u64, u64);

thread_local! {
    /// Of each launch whose arguments are being evaluated.
    static CONFIGURATIONS: RefCell<Vec<Configuration>> = const { RefCell::new(Vec::new()) };
}

/// As [`function`], for the program's own calls.
pub fn function_for_program(name: &str) -> Code {
    // The first arguments of each are those of another, and the rest change nothing here.
    let like = match name {
        "cuStreamCreateWithPriority" => "cuStreamCreate",
        "cudaStreamCreateWithPriority" => "cudaStreamCreateWithFlags",
        "cuStreamIsCapturing" => "cudaStreamIsCapturing",
        "cudaGraphInstantiate" => "cudaGraphInstantiateWithFlags",
        "cuMemHostAlloc" | "cuMemAllocHost_v2" => "cudaHostAlloc",
        "cuMemFreeHost" => "cudaFreeHost",
        "cuMemFreeAsync" => "cudaFreeAsync",
        "cuMemAllocManaged" | "cudaMallocManaged" => "cudaMalloc",
        "cuMemcpy" | "cuMemcpyDtoD_v2" => "cudaMemcpy",
        "cuMemsetD8_v2" => "cudaMemset",
        "cuMemsetD8Async" => "cudaMemsetAsync",
        "cuDeviceCanAccessPeer" => "cudaDeviceCanAccessPeer",
        "cuFuncSetAttribute" => "cudaFuncSetAttribute",
        _ => name,
    };
    find(name).unwrap_or_else(|| function(like))
}

/// The program and NCCL each have a runtime, and neither sees the other's errors.
pub fn keeping_last_error<T>(call_of_nccl: impl FnOnce() -> T) -> T {
    let error = LAST_ERROR.replace(0);
    let result = call_of_nccl();
    LAST_ERROR.set(error);
    result
}

fn program_attribute(number: u32, device: u32) -> i32 {
    match number {
        // The largest block and grid along each axis.
        2 | 3 => 1024,
        4 => 64,
        5 => i32::MAX,
        6 | 7 => 65535,
        // A block's shared memory and registers, and a multiprocessor's threads.
        8 => 48 << 10,
        12 => 64 << 10,
        39 => 1536,
        // It maps host memory, runs kernels side by side, and has unified addresses and managed memory.
        19 | 31 | 41 | 83 | 89 => 1,
        // It is not integrated, and has no time limit and no cooperative launch.
        17 | 18 | 95 => 0,
        _ => attribute(number, device),
    }
}

/// `cudaDeviceProp`, with these attributes at these offsets. The fields up to `minor` are the same in all versions.
fn properties<const BYTES: usize>(device: u32, later: &[(usize, u32)]) -> [u8; BYTES] {
    const FIRST: [(usize, u32); 12] = [
        (296, 8),
        (304, 12),
        (308, 10),
        (320, 1),
        (324, 2),
        (328, 3),
        (332, 4),
        (336, 5),
        (340, 6),
        (344, 7),
        (360, 75),
        (364, 76),
    ];
    let mut bytes = [0; BYTES];
    let mut set = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    set(0, NAME.as_bytes());
    set(256, &uuid(device));
    set(288, &MEMORY_BYTES.to_ne_bytes());
    for &(at, number) in FIRST.iter().chain(later) {
        set(at, &program_attribute(number, device).to_ne_bytes());
    }
    bytes
}

fn record(event: u64, stream: Stream, flags: u32) -> Result {
    events::record(event, stream, flags).map(|()| _ = lock(&TIMES).insert(event, Instant::now()))
}

extern "C" fn peek_at_last_error() -> u32 {
    LAST_ERROR.get()
}

calls! {
    /// Of CUDA 13, and then of CUDA 12.
    fn cudaGetDeviceProperties(out: Out<[u8; 1008]>, device: i32) {
        out.set(properties(checked(device)?, &[(384, 16), (560, 31), (568, 33), (576, 50), (588, 41), (604, 39), (672, 97)]))
    }
    fn cudaGetDeviceProperties_v2(out: Out<[u8; 1032]>, device: i32) {
        out.set(properties(checked(device)?, &[(388, 16), (576, 31), (584, 33), (592, 50), (604, 41), (624, 39), (696, 97)]))
    }
    fn cuDeviceGetAttribute | cudaDeviceGetAttribute(value: Out<i32>, number: u32, device: i32) {
        value.set(program_attribute(number, checked(device)?))
    }
    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) { checked(device).and_then(|_| bytes.set(MEMORY_BYTES)) }
    fn cuMemGetInfo_v2 | cudaMemGetInfo(free: Out<u64>, total: Out<u64>) {
        free.offer(MEMORY_BYTES);
        total.offer(MEMORY_BYTES);
        Ok(())
    }
    fn cuCtxGetStreamPriorityRange | cudaDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        least.offer(0);
        greatest.offer(0);
        Ok(())
    }
    /// How the host waits, a copy of a graph that is made ahead of time, a hint for the cache, and a profiler's marks.
    fn cudaSetDeviceFlags | cuCtxSetFlags | cuGraphUpload | cudaGraphUpload | cudaFuncSetCacheConfig | cudaProfilerStart
        | cudaProfilerStop() { Ok(()) }
    /// Only the threads of a multiprocessor limit it here.
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        | cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<i32>, _: u64, threads: i32) {
        blocks.set(program_attribute(39, current()).checked_div(threads).ok_or(Error::INVALID_VALUE)?)
    }
    /// What it would destroy is left until the process ends.
    fn cudaDeviceReset() {
        synchronize_device(current());
        Ok(())
    }

    fn cuMemAllocAsync | cudaMallocAsync(address: Out<u64>, size: u64, stream: Stream) {
        if stream.is_capturing() {
            super::lacks("a captured `cudaMallocAsync` or `cuMemAllocAsync`".to_owned());
        }
        allocate(address, size, Location::Device(stream.device()?), AddressSpace::allocate_shareable)
    }
    /// NCCL may hand a program's buffer to a peer, and a page that is never touched must cost nothing.
    fn cuMemAlloc_v2(address: Out<u64>, size: u64) {
        allocate(address, size, Location::Device(context()?), AddressSpace::allocate_shareable)
    }
    fn cuMemcpyAsync | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: u64, stream: Stream) {
        copy(to, from, size, stream)
    }
    fn cuMemcpyPeerAsync | cudaMemcpyPeerAsync(to: u64, _: u64, from: u64, _: u64, size: u64, stream: Stream) {
        copy(to, from, size, stream)
    }

    fn cuEventRecord | cudaEventRecord(event: u64, stream: Stream) { record(event, stream, 0) }
    fn cudaEventRecordWithFlags(event: u64, stream: Stream, flags: u32) { record(event, stream, flags) }
    /// The time between the two calls that recorded them.
    fn cuEventElapsedTime | cuEventElapsedTime_v2 | cudaEventElapsedTime | cudaEventElapsedTime_v2(
        milliseconds: Out<f32>, start: u64, end: u64) {
        query(events::mark(start)?).and(query(events::mark(end)?))?;
        let time = |event| lock(&TIMES).get(&event).copied().ok_or(Error::INVALID_HANDLE);
        milliseconds.set(time(end)?.saturating_duration_since(time(start)?).as_secs_f32() * 1e3)
    }

    fn __cudaPushCallConfiguration(grid: Sizes, block: Sizes, shared_bytes: u64, stream: u64) {
        CONFIGURATIONS.with_borrow_mut(|all| all.push((grid.0, block.0, shared_bytes, stream)));
        Ok(())
    }
    fn __cudaPopCallConfiguration(grid: Out<[u32; 3]>, block: Out<[u32; 3]>, shared_bytes: Out<u64>, stream: Out<u64>) {
        let last = CONFIGURATIONS.with_borrow_mut(Vec::pop).ok_or(Error::INVALID_VALUE)?;
        grid.set(last.0).and(block.set(last.1)).and(shared_bytes.set(last.2)).and(stream.set(last.3))
    }
    /// A kernel's handle is the address of its host function.
    fn __cudaGetKernel | cudaGetKernel(kernel: Out<u64>, function: u64) { kernel.set(function) }

    else cudaPeekAtLastError => peek_at_last_error;
}
