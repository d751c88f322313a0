//! The calls of `nvcc --default-stream per-thread`. Each is the plain one, with stream 0 taken for the thread's own.

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;

use crate::lookup::{cached, entry};

/// `cudaStreamPerThread`
const OWN_STREAM: u64 = 2;

/// Every argument of these is passed in words, of which none has more than eight.
type Words = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

macro_rules! plain {
    ($name:expr, $words:expr) => {{
        static PLAIN: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        let [a, b, c, d, e, f, g, h] = $words;
        // SAFETY: see `Words`.
        let plain = unsafe { std::mem::transmute::<*const c_void, Words>(cached(&PLAIN, || entry($name))) };
        plain(a, b, c, d, e, f, g, h)
    }};
}

/// Each with the number of the word that holds its stream.
macro_rules! per_thread {
    ($($name:ident $stream:literal)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64) -> u32 {
            let mut words = [a, b, c, d, e, f, g, h];
            if words[$stream] == 0 {
                words[$stream] = OWN_STREAM;
            }
            plain!(stringify!($name).trim_end_matches("_ptsz"), words)
        }
    )*};
}

per_thread! {
    cudaStreamSynchronize_ptsz 0 cudaStreamQuery_ptsz 0 cudaStreamWaitEvent_ptsz 0 cudaStreamBeginCapture_ptsz 0
    cudaStreamEndCapture_ptsz 0 cudaStreamIsCapturing_ptsz 0 cudaEventRecord_ptsz 1 cudaEventRecordWithFlags_ptsz 1
    cudaFreeAsync_ptsz 1 cudaGraphLaunch_ptsz 1 cudaMallocAsync_ptsz 2 cudaMemsetAsync_ptsz 3 cudaMemcpyAsync_ptsz 4
    cudaMemcpyToSymbolAsync_ptsz 5 cudaMemcpyFromSymbolAsync_ptsz 5 cudaLaunchKernel_ptsz 7 __cudaLaunchKernel_ptsz 7
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemset_ptds(start: u64, byte: u64, size_bytes: u64) -> u32 {
    plain!("cudaMemsetAsync", [start, byte, size_bytes, OWN_STREAM, 0, 0, 0, 0])
}

/// A copy holds the host unless it is from device to device.
fn after_copy(status: u32, kind: u32) -> u32 {
    const DEVICE_TO_DEVICE: u32 = 3;
    match status {
        0 if kind != DEVICE_TO_DEVICE => plain!("cudaStreamSynchronize", [OWN_STREAM, 0, 0, 0, 0, 0, 0, 0]),
        status => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy_ptds(to: u64, from: u64, size_bytes: u64, kind: u32) -> u32 {
    after_copy(plain!("cudaMemcpyAsync", [to, from, size_bytes, kind.into(), OWN_STREAM, 0, 0, 0]), kind)
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyToSymbol_ptds(to: u64, from: u64, size: u64, offset: u64, kind: u32) -> u32 {
    after_copy(
        plain!("cudaMemcpyToSymbolAsync", [to, from, size, offset, kind.into(), OWN_STREAM, 0, 0]),
        kind,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyFromSymbol_ptds(to: u64, from: u64, size: u64, offset: u64, kind: u32) -> u32 {
    after_copy(
        plain!("cudaMemcpyFromSymbolAsync", [to, from, size, offset, kind.into(), OWN_STREAM, 0, 0]),
        kind,
    )
}
