//! The double's memory, streams and events. Handles count up from 1, so that logs can be compared.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

/// Set once some work is over.
pub(crate) type Flag = Arc<OnceLock<()>>;

pub(crate) fn finished() -> Flag {
    Arc::new(OnceLock::from(()))
}

pub(crate) struct Table<T>(Mutex<(usize, BTreeMap<usize, T>)>);

impl<T> Table<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((0, BTreeMap::new())))
    }

    pub(crate) fn add(&self, value: T) -> usize {
        let (last, values) = &mut *self.0.lock().unwrap();
        *last += 1;
        values.insert(*last, value);
        *last
    }

    pub(crate) fn with<R>(&self, handle: usize, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.lock().unwrap().1.get_mut(&handle).map(action)
    }

    pub(crate) fn map<R>(&self, action: impl Fn(&T) -> R) -> Vec<R> {
        self.0.lock().unwrap().1.values().map(action).collect()
    }

    pub(crate) fn remove(&self, handle: usize) -> Option<T> {
        self.0.lock().unwrap().1.remove(&handle)
    }
}

pub(crate) static MEMORY: Table<Vec<u8>> = Table::new();
pub(crate) static STREAMS: Table<Stream> = Table::new();
/// Each event's latest record.
pub(crate) static EVENTS: Table<Flag> = Table::new();

/// An allocation's handle and an offset in it.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Address(u64);

impl Address {
    pub(crate) const NULL: Self = Self(0);
    const OFFSET_BITS: u32 = 40;

    pub(crate) fn of(handle: usize) -> Self {
        Self((handle as u64) << Self::OFFSET_BITS)
    }

    pub(crate) fn split(self) -> (usize, usize) {
        ((self.0 >> Self::OFFSET_BITS) as usize, (self.0 % (1 << Self::OFFSET_BITS)) as usize)
    }

    /// `None` if the range leaves its allocation, as for `write`.
    pub(crate) fn read(self, size_bytes: usize) -> Option<Vec<u8>> {
        let (handle, offset) = self.split();
        if size_bytes == 0 {
            return Some(Vec::new());
        }
        MEMORY.with(handle, |bytes| bytes.get(offset..offset + size_bytes).map(<[u8]>::to_vec))?
    }

    pub(crate) fn write(self, new: &[u8]) -> Option<()> {
        let (handle, offset) = self.split();
        if new.is_empty() {
            return Some(());
        }
        MEMORY.with(handle, |bytes| {
            bytes.get_mut(offset..offset + new.len()).map(|old| old.copy_from_slice(new))
        })?
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.split() {
            (0, 0) => write!(f, "null"),
            (handle, offset) => write!(f, "m{handle}+{offset}"),
        }
    }
}

pub(crate) struct Stream {
    queue: Sender<Box<dyn FnOnce() + Send>>,
    /// Of the latest work.
    pub(crate) tail: Flag,
}

impl Stream {
    pub(crate) fn new() -> Self {
        let (queue, work) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || work.into_iter().for_each(|work| work()));
        Self { queue, tail: finished() }
    }

    pub(crate) fn push(&mut self, work: impl FnOnce() + Send + 'static) {
        let done = Flag::default();
        self.tail = done.clone();
        _ = self.queue.send(Box::new(move || {
            work();
            _ = done.set(());
        }));
    }

    pub(crate) fn wait(&mut self, flag: Flag) {
        self.push(move || _ = flag.wait());
    }
}
