//! Events, and waiting for them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::capture::{self, Frontier};
use super::devices::context;
use super::streams::{Stream, query};
use super::{Error, Out, Result, calls, machine, new_handle};
use crate::gpu::{Events, Mark, Step, Work};
use crate::host::{self, News};
use crate::lock;

/// `cudaEventWaitExternal`, and `cudaEventRecordExternal`: in a capture, the call becomes a node.
const EXTERNAL: u32 = 1;

static EVENTS: Mutex<BTreeMap<u64, Record>> = Mutex::new(BTreeMap::new());

/// An event's last record.
#[derive(Clone)]
enum Record {
    None,
    At(Mark),
    Captured(Frontier),
}

/// All events, for the launch of a graph.
pub(super) struct Records(MutexGuard<'static, BTreeMap<u64, Record>>);

impl Records {
    pub fn lock() -> Self {
        Self(lock(&EVENTS))
    }
}

impl Events for Records {
    fn get(&self, event: u64) -> Option<Mark> {
        if let Some(&Record::At(mark)) = self.0.get(&event) { Some(mark) } else { None }
    }

    fn set(&mut self, event: u64, mark: Mark) {
        self.0.entry(event).and_modify(|record| *record = Record::At(mark));
    }
}

fn create() -> u64 {
    let event = new_handle();
    lock(&EVENTS).insert(event, Record::None);
    event
}

fn last_record(event: u64) -> Result<Record> {
    lock(&EVENTS).get(&event).cloned().ok_or(Error::INVALID_HANDLE)
}

/// What a host waits for.
pub(super) fn mark(event: u64) -> Result<Option<Mark>> {
    match last_record(event)? {
        Record::None => Ok(None),
        Record::At(mark) => Ok(Some(mark)),
        Record::Captured(frontier) => Err(capture::refuse_event(&frontier)),
    }
}

pub(super) fn record(event: u64, stream: Stream, flags: u32) -> Result {
    if flags == EXTERNAL && capture::is_capturing(stream.id()) {
        return capture::add(stream.id(), Step::Record(event));
    }
    let record = match capture::frontier(stream.id())? {
        Some(frontier) => Record::Captured(frontier),
        None => Record::At(stream.end()?),
    };
    *lock(&EVENTS).get_mut(&event).ok_or(Error::INVALID_HANDLE)? = record;
    // NCCL records an event after each launch, once it has handed the launch to its proxy thread.
    host::announce(News::Stores);
    Ok(())
}

fn wait(stream: Stream, event: u64, flags: u32) -> Result {
    match last_record(event)? {
        _ if flags == EXTERNAL && capture::is_capturing(stream.id()) => {
            capture::add(stream.id(), Step::Wait(event))
        }
        Record::None => Ok(()),
        Record::At(mark) => {
            capture::refuse(stream.id(), Error::CAPTURE_ISOLATION)?;
            stream.submit(Work::Wait(mark))
        }
        Record::Captured(frontier) => stream.device().and_then(|_| capture::follow(stream.id(), &frontier)),
    }
}

calls! {
    /// The flags choose how to wait and whether to keep the time, which no call here asks for.
    fn cudaEventCreate | cudaEventCreateWithFlags(event: Out<u64>) { event.set(create()) }
    fn cuEventCreate(event: Out<u64>) { context().and_then(|_| event.set(create())) }
    fn cuEventDestroy_v2 | cudaEventDestroy(event: u64) { lock(&EVENTS).remove(&event).map(drop).ok_or(Error::INVALID_HANDLE) }
    fn cuEventRecord | cudaEventRecord(event: u64, stream: Stream) { record(event, stream, 0) }
    fn cudaEventRecordWithFlags(event: u64, stream: Stream, flags: u32) { record(event, stream, flags) }
    fn cuStreamWaitEvent | cudaStreamWaitEvent(stream: Stream, event: u64, flags: u32) { wait(stream, event, flags) }
    fn cuEventQuery | cudaEventQuery(event: u64) { query(mark(event)?) }
    fn cuEventSynchronize | cudaEventSynchronize(event: u64) { mark(event).map(|mark| machine().wait_for(mark.as_slice())) }
}
