//! Streams, and waiting for them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::devices::{context, current};
use super::{Error, Out, Result, calls, capture, machine};
use crate::gpu::{Mark, Step, StreamId, Work};

const NON_BLOCKING: u32 = 1;

thread_local! {
    /// The thread's own default stream on each device.
    static OWN_STREAMS: RefCell<BTreeMap<u32, StreamId>> = const { RefCell::new(BTreeMap::new()) };
}

/// `CUstream` or `cudaStream_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Stream(pub u64);

impl Stream {
    pub const DEFAULT: Self = Self(0);

    pub fn id(self) -> StreamId {
        match self.0 {
            // Null, and `cudaStreamLegacy`.
            0 | 1 => StreamId(current().into()),
            // `cudaStreamPerThread`
            2 => OWN_STREAMS.with_borrow_mut(|own| {
                *own.entry(current()).or_insert_with(|| machine().streams().create(current(), true))
            }),
            id => StreamId(id),
        }
    }

    pub fn device(self) -> Result<u32> {
        let id = self.id();
        machine().streams().device(id).ok_or(Error::INVALID_HANDLE)
    }

    pub fn is_capturing(self) -> bool {
        capture::is_capturing(self.id())
    }

    pub fn submit(self, work: Work) -> Result {
        if self.is_capturing() {
            return capture::add(self.id(), Step::Work(work));
        }
        if machine().submit(self.id(), work) { Ok(()) } else { Err(Error::INVALID_HANDLE) }
    }

    /// Where work runs in launch order, puts the stream behind the last kernel of its device.
    pub fn take_turn(self) -> Result {
        if machine().settings.policy.in_launch_order { self.submit(Work::AfterKernels) } else { Ok(()) }
    }

    /// Holds the thread while its device's queue is full. A capture queues nothing.
    pub fn wait_for_room(self) {
        let depth = machine().settings.policy.queue_depth.filter(|_| !self.is_capturing());
        let oldest = depth.and_then(|depth| machine().streams().kernel_before(self.id(), depth - 1));
        machine().wait_for(oldest.as_slice());
    }

    /// The end of all that it has been given, and of what it implicitly waits for. A capture has none.
    pub fn end(self) -> Result<Mark> {
        capture::refuse(self.id(), Error::CAPTURE_UNSUPPORTED)?;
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

/// Whether all that the device's streams have been given is over.
pub fn is_idle(device: u32) -> bool {
    let streams = machine().streams();
    streams.marks(device).into_iter().all(|mark| streams.has_passed(mark))
}

pub(super) fn synchronize_device(device: u32) {
    let marks = machine().streams().marks(device);
    machine().wait_for(&marks);
}

fn create_stream(device: u32, flags: u32) -> Stream {
    Stream(machine().streams().create(device, flags & NON_BLOCKING == 0).0)
}

fn synchronize_unless_capturing(device: u32) -> Result {
    capture::refuse_device(device).map(|()| synchronize_device(device))
}

pub(super) fn query(mark: Option<Mark>) -> Result {
    if mark.is_none_or(|mark| machine().streams().has_passed(mark)) { Ok(()) } else { Err(Error::NOT_READY) }
}

calls! {
    fn cuStreamCreate(stream: Out<Stream>, flags: u32) { stream.set(create_stream(context()?, flags)) }
    fn cudaStreamCreateWithFlags(stream: Out<Stream>, flags: u32) { stream.set(create_stream(current(), flags)) }
    fn cudaStreamCreate(stream: Out<Stream>) { stream.set(create_stream(current(), 0)) }
    fn cuStreamDestroy_v2 | cudaStreamDestroy(stream: Stream) {
        capture::forget(stream.id());
        if machine().streams().destroy(stream.id()) { Ok(()) } else { Err(Error::INVALID_HANDLE) }
    }
    fn cudaStreamGetId(stream: Stream, id: Out<u64>) { id.set(stream.id().0) }
    fn cuStreamQuery | cudaStreamQuery(stream: Stream) {
        capture::refuse(stream.id(), Error::CAPTURE_UNSUPPORTED)?;
        let mark = machine().streams().mark(stream.id());
        query(Some(mark.ok_or(Error::INVALID_HANDLE)?))
    }
    fn cuStreamSynchronize | cudaStreamSynchronize(stream: Stream) { stream.synchronize() }
    fn cuCtxSynchronize() { synchronize_unless_capturing(context()?) }
    fn cudaDeviceSynchronize() { synchronize_unless_capturing(current()) }
    fn cudaLaunchHostFunc(stream: Stream, function: Option<extern "C" fn(usize)>, data: usize) {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        stream.submit(Work::Host(Arc::new(move || function(data))))
    }
}
