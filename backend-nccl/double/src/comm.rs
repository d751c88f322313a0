//! The double's communicators, and how their members meet.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::c_int;
use std::hash::Hash;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use crate::cuda::DEVICE;
use crate::device::{Flag, finished};
use crate::nccl::{IN_PROGRESS, INVALID_USAGE, SYSTEM_ERROR, warn};
use crate::post::{self, HERE, Stop};

pub(crate) struct Comm {
    pub(crate) blocking: bool,
    /// What `ncclCommGetAsyncError` reports.
    pub(crate) state: AtomicI32,
    pub(crate) team: OnceLock<Team>,
    pub(crate) stop: Stop,
    /// Of its latest job in the background.
    pub(crate) last_job: Mutex<Flag>,
    pub(crate) last_kernel: Mutex<Flag>,
    /// How many calls it has had of each kind and peer.
    counts: Mutex<HashMap<(&'static str, usize), u64>>,
}

pub(crate) struct Team {
    pub(crate) id: u64,
    pub(crate) rank: usize,
    /// Each member's address.
    pub(crate) members: Vec<u32>,
    stop: Stop,
}

impl Comm {
    pub(crate) fn new(blocking: bool) -> Arc<Self> {
        let (state, team, stop, counts) = Default::default();
        let [last_job, last_kernel] = [(); 2].map(|()| Mutex::new(finished()));
        Arc::new(Self { blocking, state, team, stop, last_job, last_kernel, counts })
    }

    pub(crate) fn team(&self) -> &Team {
        self.team.get().expect("an initialised communicator")
    }

    pub(crate) fn drain(&self) {
        let last = self.last_kernel.lock().unwrap().clone();
        last.wait();
    }

    pub(crate) fn next(&self, kind: &'static str, peer: usize) -> u64 {
        *self.counts.lock().unwrap().entry((kind, peer)).and_modify(|count| *count += 1).or_default()
    }
}

/// Does a job at once, or late and in the background, so that a missing poll shows.
pub(crate) fn perform(comms: Vec<Arc<Comm>>, job: impl FnOnce() -> c_int + Send + 'static) -> c_int {
    if comms.last().is_none_or(|comm| comm.blocking) {
        return job();
    }
    let done = Flag::default();
    for comm in &comms {
        comm.state.store(IN_PROGRESS, Ordering::SeqCst);
        *comm.last_job.lock().unwrap() = done.clone();
    }
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(5));
        let status = job();
        for comm in comms {
            _ = comm.state.compare_exchange(IN_PROGRESS, status, Ordering::SeqCst, Ordering::SeqCst);
        }
        _ = done.set(());
    });
    IN_PROGRESS
}

impl Team {
    /// `host` is rank 0's address. As NCCL does, this refuses two ranks on one host's one device.
    pub(crate) fn meet(id: u64, host: u32, rank: usize, size: usize, stop: Stop) -> Result<Self, c_int> {
        let receive = |label| post::receive(label, &stop).ok_or(SYSTEM_ERROR);
        post::send(host, (id, "hello", rank), &HERE.to_le_bytes());
        if rank == 0 {
            let all =
                (0..size).map(|rank| receive((id, "hello", rank))).collect::<Result<Vec<_>, _>>()?.concat();
            words(&all).for_each(|member| post::send(member, (id, "members", size), &all));
        }
        let members = words(&receive((id, "members", size))?).collect();
        let team = Self { id, rank, members, stop };

        let place = format!("{:?} {}", env::var("NCCL_HOSTID"), DEVICE.load(Ordering::SeqCst));
        let places = team.exchange("place", place.as_bytes()).ok_or(SYSTEM_ERROR)?;
        if places.into_iter().collect::<HashSet<_>>().len() < size {
            return Err(warn(INVALID_USAGE, "Duplicate GPU detected"));
        }
        let needs = env::var("NCCL_DOUBLE_NEEDS").unwrap_or_default();
        match needs.split_once('=') {
            Some((name, value)) if size > 1 && env::var(name).as_deref() != Ok(value) => {
                Err(warn(SYSTEM_ERROR, "told to fail by NCCL_DOUBLE_NEEDS"))
            }
            _ => Ok(team),
        }
    }

    pub(crate) fn split(&self, turn: u64, colour: c_int, key: c_int, stop: Stop) -> Option<Self> {
        let all = self.exchange(("split", turn), [colour, key].map(i32::to_le_bytes).as_flattened())?;
        let word = |rank: usize, index| words(&all[rank]).nth(index).unwrap() as c_int;
        let mut ranks: Vec<_> =
            (0..all.len()).filter(|&rank| colour != -1 && word(rank, 0) == colour).collect();
        ranks.sort_by_key(|&rank| word(rank, 1));
        self.part(post::digest((self.id, turn, colour)), &ranks, stop)
    }

    /// Returns once all who remain have come.
    pub(crate) fn shrink(&self, turn: u64, excluded: &[c_int], stop: Stop) -> Option<Self> {
        let ranks: Vec<_> =
            (0..self.members.len()).filter(|&rank| !excluded.contains(&(rank as c_int))).collect();
        let team = self.part(post::digest((self.id, turn, &ranks)), &ranks, stop)?;
        team.exchange("shrink", &[]).map(|_| team)
    }

    fn part(&self, id: u64, ranks: &[usize], stop: Stop) -> Option<Self> {
        Some(Self {
            id,
            stop,
            rank: ranks.iter().position(|&rank| rank == self.rank)?,
            members: ranks.iter().map(|&rank| self.members[rank]).collect(),
        })
    }

    /// Every member's bytes, in rank order, unless it is stopped.
    pub(crate) fn exchange(&self, label: impl Hash + Copy, bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
        (0..self.members.len()).for_each(|to| self.send(to, label, bytes));
        (0..self.members.len()).map(|from| self.receive(from, label)).collect()
    }

    pub(crate) fn send(&self, to: usize, label: impl Hash, bytes: &[u8]) {
        post::send(self.members[to], (self.id, self.rank, label), bytes);
    }

    pub(crate) fn receive(&self, from: usize, label: impl Hash) -> Option<Vec<u8>> {
        post::receive((self.id, from, label), &self.stop)
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}
