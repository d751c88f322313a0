//! The CUDA runtime's and the driver's calls on memory, streams, events and graphs.

use collcheck_notes::{Target, What};

use super::{Call, Pointer, noted, passed_on};
use crate::process::process;
use crate::software;

const OUT_OF_MEMORY: u32 = 2;
const NOT_READY: u32 = 600;
const NON_BLOCKING: u32 = 1;

type Out = Pointer<u64>;

pub(super) fn allocate(
    call: &Call,
    start: Out,
    size_bytes: u64,
    is_pinned: bool,
    stream: Option<u64>,
) -> u32 {
    if !software::has_room() {
        process().journal.write_call(call.note(What::Refused {}));
        // NCCL's code for a failed call of CUDA's is 1.
        return if call.name.starts_with("nccl") { 1 } else { OUT_OF_MEMORY };
    }
    call.then(|| What::Alloc { start: start.made(), size_bytes, is_pinned, stream })
}

fn query(call: &Call, target: Target) -> u32 {
    let status = call.pass_on();
    if matches!(status, 0 | NOT_READY) {
        call.answered(target, status == 0);
    }
    status
}

fn new_stream(call: &Call, stream: Out, flags: u32) -> u32 {
    call.then(|| What::NewStream { stream: stream.made(), is_blocking: flags & NON_BLOCKING == 0 })
}

/// In a capture, a flag makes the event one that the graph shares with the outside.
fn unless_flagged(flags: u32, what: What) -> What {
    if flags == 0 { what } else { What::Unseen {} }
}

fn is_on(variable: &str) -> bool {
    std::env::var_os(variable).is_none_or(|value| value != "0")
}

noted! {
    fn cudaMalloc | cuMemAlloc_v2(start: Out, size: u64) => |call| allocate(call, start, size, false, None);
    fn cudaMallocManaged | cuMemAllocManaged(start: Out, size: u64, flags: u32) => |call| allocate(call, start, size, false, None);
    fn cudaMallocHost | cuMemAllocHost_v2(start: Out, size: u64) => |call| allocate(call, start, size, true, None);
    fn cudaHostAlloc | cuMemHostAlloc(start: Out, size: u64, flags: u32) => |call| allocate(call, start, size, true, None);
    fn cudaMallocAsync | cuMemAllocAsync(start: Out, size: u64, stream: u64) => |call| allocate(call, start, size, false, Some(stream));
    fn cudaHostRegister(start: u64, size_bytes: u64, flags: u32)
        => |call| call.then(|| What::Alloc { start, size_bytes, is_pinned: true, stream: None });
    fn cudaFree | cudaFreeHost | cudaHostUnregister | cuMemFree_v2 | cuMemFreeHost(start: u64)
        => |call| call.holding(What::Free { start, stream: None });
    fn cudaFreeAsync | cuMemFreeAsync(start: u64, stream: u64) => |call| call.then(|| What::Free { start, stream: Some(stream) });

    fn cudaMemcpy(to: u64, from: u64, size_bytes: u64, kind: u32)
        => |call| call.holding(What::Copy { to, from, size_bytes, stream: 0, is_async: false });
    fn cuMemcpy | cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 | cuMemcpyDtoD_v2(to: u64, from: u64, size_bytes: u64)
        => |call| call.holding(What::Copy { to, from, size_bytes, stream: 0, is_async: false });
    fn cudaMemcpyAsync(to: u64, from: u64, size_bytes: u64, kind: u32, stream: u64)
        => |call| call.holding(What::Copy { to, from, size_bytes, stream, is_async: true });
    fn cuMemcpyAsync | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoDAsync_v2(to: u64, from: u64, size_bytes: u64, stream: u64)
        => |call| call.holding(What::Copy { to, from, size_bytes, stream, is_async: true });
    fn cudaMemcpyPeerAsync | cuMemcpyPeerAsync(to: u64, to_device: u64, from: u64, from_device: u64, size_bytes: u64, stream: u64)
        => |call| call.holding(What::Copy { to, from, size_bytes, stream, is_async: true });
    fn cudaMemset | cuMemsetD8_v2(start: u64, byte: i32, size_bytes: u64) => |call| call.then(|| What::Fill { start, size_bytes, stream: 0 });
    fn cudaMemsetAsync | cuMemsetD8Async(start: u64, byte: i32, size_bytes: u64, stream: u64)
        => |call| call.then(|| What::Fill { start, size_bytes, stream });

    fn cudaStreamCreate(made: Out) => |call| new_stream(call, made, 0);
    fn cudaStreamCreateWithFlags | cuStreamCreate(made: Out, flags: u32) => |call| new_stream(call, made, flags);
    fn cudaStreamCreateWithPriority | cuStreamCreateWithPriority(made: Out, flags: u32, priority: i32) => |call| new_stream(call, made, flags);
    fn cudaStreamSynchronize | cuStreamSynchronize(stream: u64) => |call| call.holding(What::Sync(Target::Stream(stream)));
    fn cudaStreamQuery | cuStreamQuery(stream: u64) => |call| query(call, Target::Stream(stream));
    fn cudaStreamWaitEvent | cuStreamWaitEvent(stream: u64, event: u64, flags: u32)
        => |call| call.then(|| unless_flagged(flags, What::Wait { event, stream }));
    fn cudaDeviceSynchronize | cudaDeviceReset | cuCtxSynchronize() => |call| call.holding(What::SyncDevice {});

    fn cudaEventCreate(event: Out) => |call| call.then(|| What::NewEvent { event: event.made() });
    fn cudaEventCreateWithFlags | cuEventCreate(event: Out, flags: u32) => |call| call.then(|| What::NewEvent { event: event.made() });
    fn cudaEventRecord | cuEventRecord(event: u64, stream: u64) => |call| call.then(|| What::Record { event, stream });
    fn cudaEventRecordWithFlags(event: u64, stream: u64, flags: u32)
        => |call| call.then(|| unless_flagged(flags, What::Record { event, stream }));
    fn cudaEventSynchronize | cuEventSynchronize(event: u64) => |call| call.holding(What::Sync(Target::Event(event)));
    fn cudaEventQuery | cuEventQuery(event: u64) => |call| query(call, Target::Event(event));

    fn cudaStreamBeginCapture | cuStreamBeginCapture_v2(stream: u64, mode: u32) => |call| call.then(|| {
        What::BeginCapture { stream, mixing: is_on("NCCL_GRAPH_MIXING_SUPPORT"), ordering: is_on("NCCL_GRAPH_STREAM_ORDERING") }
    });
    /// A capture that ends with an error has ended all the same.
    fn cudaStreamEndCapture | cuStreamEndCapture(stream: u64, graph: Out) => |call| {
        let status = call.pass_on();
        let graph = if status == 0 { graph.made() } else { 0 };
        process().journal.write_call(call.note(What::EndCapture { stream, graph }));
        status
    };
    /// CUDA 11 has five arguments for the first, and later versions three.
    fn cudaGraphInstantiate | cudaGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(executable: Out, graph: u64, a: u64, b: u64, c: u64)
        => |call| call.then(|| What::Instantiate { graph, executable: executable.made() });
    fn cudaGraphLaunch | cuGraphLaunch(executable: u64, stream: u64) => |call| call.holding(What::Replay { executable, stream });
    fn cudaGraphDestroy | cudaGraphExecDestroy | cuGraphDestroy | cuGraphExecDestroy(handle: u64)
        => |call| call.then(|| What::DestroyGraph { handle });
}

passed_on! {
    cudaDeviceCanAccessPeer cudaDeviceDisablePeerAccess cudaDeviceEnablePeerAccess cudaDeviceGetAttribute
    cudaDeviceGetByPCIBusId cudaDeviceGetPCIBusId cudaDeviceGetStreamPriorityRange cudaDeviceSetLimit
    cudaDriverGetVersion cudaEventDestroy cudaEventElapsedTime cudaEventElapsedTime_v2 cudaFuncGetAttributes
    cudaFuncSetAttribute cudaGetDevice cudaGetDeviceCount cudaGetDeviceProperties cudaGetDeviceProperties_v2
    cudaGetErrorName cudaGetErrorString cudaGetLastError cudaGraphUpload cudaHostGetDevicePointer cudaMemGetInfo
    cudaPeekAtLastError cudaPointerGetAttributes cudaRuntimeGetVersion cudaSetDevice cudaSetDeviceFlags
    cudaStreamDestroy cudaStreamGetId cudaStreamIsCapturing cudaThreadExchangeStreamCaptureMode
    cudaFuncSetCacheConfig cudaOccupancyMaxActiveBlocksPerMultiprocessor cudaProfilerStart cudaProfilerStop
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags

    cuCtxGetCurrent cuCtxGetDevice cuCtxGetStreamPriorityRange cuCtxSetCurrent cuCtxSetFlags cuDeviceCanAccessPeer
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceGetUuid cuDeviceGetUuid_v2
    cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuDeviceTotalMem_v2
    cuDriverGetVersion cuEventDestroy_v2 cuEventElapsedTime cuEventElapsedTime_v2 cuFuncSetAttribute cuGetErrorName
    cuGetErrorString cuGraphUpload cuInit cuMemGetAddressRange_v2 cuMemGetInfo_v2 cuPointerGetAttribute
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuStreamDestroy_v2 cuStreamIsCapturing
}
