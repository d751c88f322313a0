//! The double's stand-ins for the CUDA driver's functions.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicI32, Ordering};

use crate::device::{Address, EVENTS, Flag, MEMORY, STREAMS, Stream, finished};
use crate::{log, setting};

const INVALID_VALUE: c_int = 1;
const NO_DEVICE: c_int = 100;
const NOT_READY: c_int = 600;

/// The device whose context is current, or -1.
pub(crate) static DEVICE: AtomicI32 = AtomicI32::new(-1);

thread_local! {
    pub(crate) static HAS_CONTEXT: Cell<bool> = const { Cell::new(false) };
}

fn status<T>(outcome: Option<T>) -> c_int {
    outcome.map_or(INVALID_VALUE, |_| 0)
}

fn query(flag: Option<Flag>) -> c_int {
    flag.map_or(INVALID_VALUE, |flag| flag.get().map_or(NOT_READY, |()| 0))
}

fn give<T>(place: &mut T, value: T) -> c_int {
    *place = value;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> c_int {
    if setting("NCCL_DOUBLE_GPUS", 1) == 0 { NO_DEVICE } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: c_int, name: &mut *const c_char) -> c_int {
    give(
        name,
        if error == NO_DEVICE { c"CUDA_ERROR_NO_DEVICE" } else { c"CUDA_ERROR_INVALID_VALUE" }.as_ptr(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut c_int) -> c_int {
    give(version, 13000)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    give(count, setting("NCCL_DOUBLE_GPUS", 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> c_int {
    give(device, ordinal)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, room: c_int, _device: c_int) -> c_int {
    let text = c"TEST DOUBLE, not a GPU".to_bytes_with_nul();
    // SAFETY: the caller has that much room.
    unsafe { name.copy_from(text.as_ptr(), text.len().min(room as usize)) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, _device: c_int) -> c_int {
    const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    give(value, if attribute == COMPUTE_CAPABILITY_MAJOR { 9 } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, device: c_int) -> c_int {
    give(context, device as usize + 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> c_int {
    log(format!("cuCtxSetCurrent device={}", context - 1));
    HAS_CONTEXT.set(true);
    DEVICE.store(context as i32 - 1, Ordering::SeqCst);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> c_int {
    log("cuCtxSynchronize".to_owned());
    STREAMS.map(|stream| stream.tail.clone()).iter().for_each(|tail| _ = tail.wait());
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut Address, size_bytes: usize) -> c_int {
    if size_bytes == 0 {
        return INVALID_VALUE;
    }
    *address = Address::of(MEMORY.add(vec![0xcd; size_bytes]));
    log(format!("cuMemAlloc {address} bytes={size_bytes}"));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: Address) -> c_int {
    log(format!("cuMemFree {address}"));
    status(MEMORY.remove(address.split().0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: Address, from: *const u8, size_bytes: usize) -> c_int {
    log(format!("cuMemcpyHtoD {to} bytes={size_bytes}"));
    // SAFETY: the caller has that many bytes.
    status(to.write(unsafe { std::slice::from_raw_parts(from, size_bytes) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: Address, size_bytes: usize) -> c_int {
    log(format!("cuMemcpyDtoH {from} bytes={size_bytes}"));
    // SAFETY: the caller has that much room.
    status(from.read(size_bytes).map(|bytes| unsafe { to.copy_from(bytes.as_ptr(), size_bytes) }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: Address, from: Address, size_bytes: usize, stream: usize) -> c_int {
    log(format!("cuMemcpyDtoDAsync from={from} to={to} bytes={size_bytes} s{stream}"));
    let copy =
        move || from.read(size_bytes).and_then(|bytes| to.write(&bytes)).expect("a copy within bounds");
    status(STREAMS.with(stream, |stream| stream.push(copy)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut usize, flags: u32) -> c_int {
    *stream = STREAMS.add(Stream::new());
    log(format!("cuStreamCreate s{stream} flags={flags}"));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: usize) -> c_int {
    log(format!("cuStreamDestroy s{stream}"));
    status(STREAMS.remove(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: usize) -> c_int {
    query(STREAMS.with(stream, |stream| stream.tail.clone()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> c_int {
    log(format!("cuStreamWaitEvent s{stream} e{event}"));
    let record = EVENTS.with(event, |record| record.clone());
    status(record.and_then(|record| STREAMS.with(stream, |stream| stream.wait(record))))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: &mut usize, flags: u32) -> c_int {
    *event = EVENTS.add(finished());
    log(format!("cuEventCreate e{event} flags={flags}"));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: usize) -> c_int {
    log(format!("cuEventDestroy e{event}"));
    status(EVENTS.remove(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> c_int {
    log(format!("cuEventRecord e{event} s{stream}"));
    let tail = STREAMS.with(stream, |stream| stream.tail.clone());
    status(tail.and_then(|tail| EVENTS.with(event, |record| *record = tail)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> c_int {
    query(EVENTS.with(event, |record| record.clone()))
}
