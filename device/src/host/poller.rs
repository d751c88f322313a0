//! Puts a thread to sleep that polls in vain, and wakes it when there is news.
//!
//! A loop's misses are counted by what it tried. Once one thing has been missed often enough with no
//! success in between, the thread sleeps on the sockets that it tried and on news. Stores of other
//! host threads make no news, so it also wakes after naps of growing length.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::sockets::wait_for_any;
use crate::gpu::machine;
use crate::{Fault, lock};

/// A sleeper wakes for its own kind of news, and for all that come after it here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum News {
    /// A kernel has stored to memory, or work has been handed to a proxy thread.
    Stores,
    /// A stream's work or a thread has ended.
    Completion,
    /// A thread waits for others, and may have set a flag that tells them to stop.
    Stop,
    /// Nothing else can happen, so time may as well pass.
    Hurry,
}

/// One failed attempt of a loop.
pub(super) enum Miss<'a> {
    /// A socket was not ready.
    Socket(RawFd, i16),
    /// A `poll` found nothing. It would have waited this long.
    Poll(&'a [libc::pollfd], Duration),
    /// It gave up the processor, having looked at memory.
    Yield,
    /// It slept for an instant, having looked at memory that changes when something ends.
    Nap,
}

/// The weight of one thing's misses at which a thread goes to sleep.
const BUDGET: u32 = 32;
/// The same after a stir. One round of NCCL's connecting tries one socket for each of its connections.
const STIRRED_BUDGET: u32 = 1024;
const FIRST_NAP: Duration = Duration::from_millis(1);
/// Naps grow to this. Were threads to keep waking by themselves, a slow machine might never find
/// all asleep at once.
pub(crate) const DEEP_SLEEP: Duration = Duration::from_secs(10);

/// For each kind of news, how often there has been some that wakes its sleepers.
static NEWS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
static STIRS: AtomicU64 = AtomicU64::new(0);
/// What each waits for, and the `eventfd` that wakes it.
static SLEEPERS: Mutex<Vec<(News, Arc<OwnedFd>)>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Poller {
    /// What has been missed since the last success or sleep: sockets, and -1 for all else.
    tried: Vec<(RawFd, i16, u32)>,
    wants: Option<News>,
    /// [`NEWS`] at the first of these misses.
    heard: [u64; 4],
    /// [`STIRS`] at the first of the misses before the last sleep, and of these.
    stirs: (u64, u64),
    /// How many times it has slept with no success.
    naps: u32,
    alarm: Option<Arc<OwnedFd>>,
}

thread_local! {
    static POLLER: RefCell<Poller> = RefCell::default();
}

pub(crate) fn sleepers() -> std::sync::MutexGuard<'static, Vec<(News, Arc<OwnedFd>)>> {
    lock(&SLEEPERS)
}

pub(crate) fn announce(news: News) {
    NEWS[..=news as usize].iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
    let woken: Vec<_> = lock(&SLEEPERS).extract_if(.., |(wants, _)| *wants <= news).collect();
    woken.iter().for_each(|(_, alarm)| _ = rustix::io::write(alarm, &1u64.to_ne_bytes()));
}

/// Has every loop that waits go round many more times, and every kernel that dozes looked at closely.
pub fn stir() {
    STIRS.fetch_add(1, SeqCst);
    announce(News::Stop);
    ring_engine();
}

/// The same, and it also ends the library's longer sleeps, such as that before it tries to connect again.
pub fn hurry() {
    stir();
    announce(News::Hurry);
}

pub(crate) fn stirs() -> u64 {
    STIRS.load(SeqCst)
}

/// For a program's own loop that waits for the device or the library, in place of a sleep.
pub fn pause() {
    miss(Miss::Nap);
}

pub(super) fn ring_engine() {
    machine().inspect(|machine| machine.bell.ring());
}

/// The thread has got somewhere.
pub(super) fn succeed() {
    _ = POLLER.try_with(|poller| {
        let mut poller = poller.borrow_mut();
        poller.forget();
        poller.naps = 0;
    });
}

pub(super) fn miss(miss: Miss) {
    _ = POLLER.try_with(|poller| poller.borrow_mut().miss(miss));
}

/// Sleeps for that long, or until a [`hurry`].
pub(super) fn sleep(time: Duration) {
    let heard = NEWS[News::Hurry as usize].load(SeqCst);
    _ = POLLER.try_with(|poller| poller.borrow_mut().sleep(Vec::new(), News::Hurry, heard, time));
}

impl Poller {
    fn forget(&mut self) {
        self.tried.clear();
        self.wants = None;
    }

    /// Returns the weight that it now has.
    fn add(&mut self, socket: RawFd, events: i16, weight: u32) -> u32 {
        let known = self.tried.iter().position(|tried| (tried.0, tried.1) == (socket, events));
        let index = known.unwrap_or_else(|| {
            self.tried.push((socket, events, 0));
            self.tried.len() - 1
        });
        self.tried[index].2 += weight;
        self.tried[index].2
    }

    fn miss(&mut self, miss: Miss) {
        if self.tried.is_empty() {
            self.heard = NEWS.each_ref().map(|count| count.load(SeqCst));
            self.stirs.1 = stirs();
        }
        // A loop goes round at least three times, as it may look at a flag and act on it a round later.
        const A_ROUND: u32 = BUDGET.div_ceil(3);
        let (weight, wants, timeout) = match miss {
            Miss::Socket(socket, events) => (self.add(socket, events, 4), News::Stop, None),
            Miss::Poll(sockets, timeout) => {
                sockets
                    .iter()
                    .filter(|each| each.fd >= 0)
                    .for_each(|each| _ = self.add(each.fd, each.events, 0));
                match timeout {
                    Duration::ZERO => (self.add(-1, 0, 4), News::Stop, None),
                    _ => (self.add(-1, 0, A_ROUND), News::Stop, Some(timeout)),
                }
            }
            Miss::Yield => (self.add(-1, 0, A_ROUND), News::Stores, None),
            Miss::Nap => (self.add(-1, 0, A_ROUND), News::Completion, None),
        };
        let wants = *self.wants.insert(self.wants.map_or(wants, |before| before.min(wants)));
        let was_stirred = self.stirs.0 != self.stirs.1;
        if weight < if was_stirred { STIRRED_BUDGET } else { BUDGET } {
            return;
        }

        if wants == News::Stores {
            // It is a proxy thread, and may have told a kernel to go on.
            ring_engine();
        }
        let nap =
            if was_stirred { DEEP_SLEEP } else { DEEP_SLEEP.min(FIRST_NAP * (1 << (2 * self.naps.min(8)))) };
        let time = nap.max(timeout.unwrap_or_default());
        let sockets =
            self.tried.iter().map(|&(fd, events, _)| libc::pollfd { fd, events, revents: 0 }).collect();
        let was_woken = self.sleep(sockets, wants, self.heard[wants as usize], time);
        self.naps = if was_woken { 0 } else { self.naps.saturating_add(1) };
        self.stirs.0 = self.stirs.1;
        self.forget();
    }

    /// Returns whether it woke before its time. It does at once if there has been news since `heard`.
    fn sleep(&mut self, mut sockets: Vec<libc::pollfd>, wants: News, heard: u64, time: Duration) -> bool {
        let alarm = self.alarm.get_or_insert_with(|| {
            match eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK) {
                Ok(alarm) => Arc::new(alarm),
                Err(cause) => crate::api::fail(Fault::Lacks(format!(
                    "a file descriptor for a thread to sleep on: {cause}"
                ))),
            }
        });
        lock(&SLEEPERS).push((wants, alarm.clone()));
        sockets.push(libc::pollfd { fd: alarm.as_raw_fd(), events: libc::POLLIN, revents: 0 });
        let was_woken = NEWS[wants as usize].load(SeqCst) != heard || wait_for_any(&mut sockets, time);
        lock(&SLEEPERS).retain(|(_, other)| !Arc::ptr_eq(other, alarm));
        if sockets.last().is_some_and(|alarm| alarm.revents != 0) {
            _ = rustix::io::read(&*alarm, &mut [0; 8]);
        }
        was_woken
    }
}

impl Drop for Poller {
    /// NCCL's threads for non-blocking calls store their result and end.
    fn drop(&mut self) {
        announce(News::Completion);
    }
}
