//! What an engine sleeps on. Its own process wakes it, and so does the engine of any other process
//! of the job, which may have stored to memory that they share.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use rustix::thread::futex::{self, Flags};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::memory::{Mapping, PAGE_BYTES};

/// In the futex's bit set, for engines that want to hear from their peers.
const PEERS: NonZeroU32 = NonZeroU32::new(1 << 31).unwrap();

/// The first page of the job's image. A process that is killed leaves nothing in it that matters.
#[repr(C)]
struct Page {
    /// The futex. It changes with every ring.
    rings: AtomicU32,
    members: AtomicU32,
    peer_rings: AtomicU32,
    /// Not 0 if an engine may have gone to sleep for its peers since they last rang.
    has_listeners: AtomicU32,
}

pub(crate) struct Bell {
    page: &'static Page,
    /// This process's bit. Sharing it with another only causes needless wake-ups.
    bit: NonZeroU32,
    own_rings: AtomicU32,
    is_asleep: AtomicBool,
}

/// The rings that an engine has heard, before it looks for work.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    own: u32,
    peers: u32,
}

impl Bell {
    pub fn in_file(file: &File) -> io::Result<Self> {
        let mapping = Box::leak(Box::new(Mapping::shared(file.as_fd(), PAGE_BYTES)?));
        // SAFETY: the page is never unmapped, any bits are a valid `Page`, and all users take it as one.
        let page: &Page = unsafe { &*std::ptr::with_exposed_provenance(mapping.start() as usize) };
        let bit = NonZeroU32::new(1 << (page.members.fetch_add(1, SeqCst) % 31)).expect("one bit is set");
        Ok(Self { page, bit, own_rings: AtomicU32::new(0), is_asleep: AtomicBool::new(false) })
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { own: self.own_rings.load(SeqCst), peers: self.page.peer_rings.load(SeqCst) }
    }

    /// Wakes this process's engine.
    pub fn ring(&self) {
        self.own_rings.fetch_add(1, SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            self.wake(self.bit);
        }
    }

    pub fn ring_peers(&self) {
        self.page.peer_rings.fetch_add(1, SeqCst);
        if self.page.has_listeners.swap(0, SeqCst) != 0 {
            self.wake(PEERS);
        }
    }

    fn wake(&self, bits: NonZeroU32) {
        self.page.rings.fetch_add(1, SeqCst);
        _ = futex::wake_bitset(&self.page.rings, Flags::empty(), i32::MAX as u32, bits);
    }

    /// Sleeps unless it has rung since the ticket was taken. It may wake for no reason.
    pub fn wait(&self, ticket: Ticket, hears_peers: bool, timeout: Option<Duration>) {
        let rings = self.page.rings.load(SeqCst);
        self.is_asleep.store(true, SeqCst);
        if hears_peers {
            self.page.has_listeners.store(1, SeqCst);
        }
        let now = self.ticket();
        if now.own == ticket.own && (now.peers == ticket.peers || !hears_peers) {
            let until = timeout.and_then(|timeout| {
                clock_gettime(ClockId::Monotonic).checked_add(Timespec::try_from(timeout).ok()?)
            });
            let bits = if hears_peers { self.bit | PEERS } else { self.bit };
            _ = futex::wait_bitset(&self.page.rings, Flags::empty(), rings, until.as_ref(), bits);
        }
        self.is_asleep.store(false, SeqCst);
    }
}
