//! Streams, events, and waiting for them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::devices::{context, current};
use super::{Error, Out, Result, calls, lacks, machine};
use crate::gpu::{Mark, StreamId, Work};
use crate::host::{self, News};
use crate::lock;

const NON_BLOCKING: u32 = 1;

/// `CUstream` or `cudaStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Stream(u64);

/// Each event's last record, if it has had one.
static EVENTS: Mutex<BTreeMap<u64, Option<Mark>>> = Mutex::new(BTreeMap::new());

impl Stream {
    pub const DEFAULT: Self = Self(0);

    fn id(self) -> StreamId {
        match self.0 {
            // Null, and `cudaStreamLegacy`.
            0 | 1 => StreamId(current().into()),
            2 => lacks("a default stream for each thread".to_owned()),
            id => StreamId(id),
        }
    }

    pub fn submit(self, work: Work) -> Result {
        if machine().submit(self.id(), work) { Ok(()) } else { Err(Error::INVALID_HANDLE) }
    }

    /// The end of a kernel on its device, with 0 for the last that was launched. `None` if that has ended.
    pub fn kernel_before(self, back: usize) -> Option<Mark> {
        machine().streams().kernel_before(self.id(), back)
    }

    /// The end of all that it has been given, and of what it implicitly waits for.
    fn end(self) -> Result<Mark> {
        machine().streams().join(self.id()).ok_or(Error::INVALID_HANDLE)
    }

    pub fn is_idle(self) -> Result<bool> {
        self.end().map(|mark| machine().streams().has_passed(mark))
    }

    pub fn synchronize(self) -> Result {
        self.end().map(|mark| machine().wait_for(&[mark]))
    }
}

/// Holds the stream with this handle until `wait` returns, as slow work would. False if there is no such stream.
pub fn hold(stream: u64, wait: impl Fn() + Send + Sync + 'static) -> bool {
    Stream(stream).submit(Work::Host(Arc::new(wait))).is_ok()
}

pub(super) fn synchronize_device(device: u32) {
    let marks = machine().streams().marks(device);
    machine().wait_for(&marks);
}

fn create_stream(device: u32, flags: u32) -> Stream {
    Stream(machine().streams().create(device, flags & NON_BLOCKING == 0).0)
}

fn create_event() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1 << 32);
    let event = LAST.fetch_add(1, Ordering::Relaxed);
    lock(&EVENTS).insert(event, None);
    event
}

fn recorded(event: u64) -> Result<Option<Mark>> {
    lock(&EVENTS).get(&event).copied().ok_or(Error::INVALID_HANDLE)
}

pub(super) fn record(event: u64, stream: Stream) -> Result {
    let mark = stream.end()?;
    *lock(&EVENTS).get_mut(&event).ok_or(Error::INVALID_HANDLE)? = Some(mark);
    // NCCL records an event after each launch, once it has handed the launch to its proxy thread.
    host::announce(News::Stores);
    Ok(())
}

fn query(mark: Option<Mark>) -> Result {
    if mark.is_none_or(|mark| machine().streams().has_passed(mark)) { Ok(()) } else { Err(Error::NOT_READY) }
}

calls! {
    fn cuStreamCreate(stream: Out<Stream>, flags: u32) { stream.set(create_stream(context()?, flags)) }
    fn cudaStreamCreateWithFlags(stream: Out<Stream>, flags: u32) { stream.set(create_stream(current(), flags)) }
    fn cudaStreamCreate(stream: Out<Stream>) { stream.set(create_stream(current(), 0)) }
    fn cuStreamDestroy_v2 | cudaStreamDestroy(stream: Stream) {
        if machine().streams().destroy(stream.id()) { Ok(()) } else { Err(Error::INVALID_HANDLE) }
    }
    fn cudaStreamGetId(stream: Stream, id: Out<u64>) { id.set(stream.id().0) }
    fn cuStreamQuery | cudaStreamQuery(stream: Stream) {
        let mark = machine().streams().mark(stream.id());
        query(Some(mark.ok_or(Error::INVALID_HANDLE)?))
    }
    fn cuStreamSynchronize | cudaStreamSynchronize(stream: Stream) { stream.synchronize() }
    fn cuCtxSynchronize() { context().map(synchronize_device) }
    fn cudaDeviceSynchronize() {
        synchronize_device(current());
        Ok(())
    }
    /// The flag matters only while a graph is captured.
    fn cuStreamWaitEvent | cudaStreamWaitEvent(stream: Stream, event: u64) {
        recorded(event)?.map_or(Ok(()), |mark| stream.submit(Work::Wait(mark)))
    }
    fn cudaLaunchHostFunc(stream: Stream, function: Option<extern "C" fn(usize)>, data: usize) {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        stream.submit(Work::Host(Arc::new(move || function(data))))
    }

    /// The device lacks the call that begins a capture, so no stream is ever in one.
    fn cudaStreamIsCapturing | cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v2
        | cudaStreamGetCaptureInfo_v3(_: Stream, status: Out<u32>) { status.set(0) }
    fn cudaThreadExchangeStreamCaptureMode() { Ok(()) }

    /// The flags choose how to wait and whether to keep the time, which no call here asks for.
    fn cudaEventCreate | cudaEventCreateWithFlags(event: Out<u64>) { event.set(create_event()) }
    fn cuEventCreate(event: Out<u64>) { context().and_then(|_| event.set(create_event())) }
    fn cuEventDestroy_v2 | cudaEventDestroy(event: u64) { lock(&EVENTS).remove(&event).map(drop).ok_or(Error::INVALID_HANDLE) }
    fn cuEventRecord | cudaEventRecord(event: u64, stream: Stream) { record(event, stream) }
    fn cuEventQuery | cudaEventQuery(event: u64) { query(recorded(event)?) }
    fn cuEventSynchronize | cudaEventSynchronize(event: u64) { recorded(event).map(|mark| machine().wait_for(mark.as_slice())) }
}
