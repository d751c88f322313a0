//! A window on a real job: the calls that each rank is known to have issued. What the input does
//! not say stays unknown.

mod call;
mod site;
mod tables;
mod visibility;

pub(crate) use call::{Call, Op, Part};
use collcheck_sim::{Problem, Result};
pub(crate) use site::{Frame, Site};
pub(crate) use tables::Tables;
pub(crate) use visibility::{Hidden, Visibility};

use crate::limits;
use crate::output::{Output, Placed};
use crate::words::sorted;

/// What dumps or logs say of one job.
#[derive(Default)]
pub struct Job {
    pub(crate) ranks: Vec<Rank>,
    pub(crate) groups: Vec<Group>,
    /// Numbered in the order in which threads met them, so nothing may be sorted by their numbers.
    pub(crate) calls: Vec<Call>,
    pub(crate) sites: Vec<Site>,
    /// Whether anything but the files' names gave the number of ranks.
    pub(crate) size_known: bool,
    pub(crate) shows: Visibility,
    /// Why calls are known to be missing.
    pub(crate) gap: Option<&'static str>,
    /// What had to be guessed to tell which process is which rank.
    pub(crate) guess: Option<&'static str>,
    /// Waits of which it cannot be worked out whether they end. They rule out `healthy`.
    pub(crate) loose_ends: Vec<String>,
    pub(crate) processes: Vec<Placed>,
    /// What the job printed besides its calls.
    pub(crate) output: Output,
    /// NCCL's log of the same job, where `ranks` are from dumps.
    pub(crate) logged: Option<Box<Job>>,
    pub(crate) assumed: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Rank {
    pub absence: Option<Absence>,
    /// In the order of issue.
    pub entries: Vec<Entry>,
    /// Sorted by group.
    pub seats: Vec<Seat>,
    /// `entries` has every call since the start of the job.
    pub whole: bool,
    pub hides: Hidden,
    /// Counters show an unfinished call that has no entry.
    pub busy_unseen: bool,
    /// It has made calls that its counters leave out, so they may hide an unfinished one.
    pub has_uncounted: bool,
    /// A call finished within one round of the watchdog before the dump, so the rank was not at rest.
    pub recently_active: bool,
    /// Its log shows a communicator finalized or destroyed after its last call.
    pub is_closing: bool,
    /// Its log's size is a multiple of a block's, as a full disk or a broken copy leaves it.
    pub fills_blocks: bool,
    /// The host's clock at its last call, or 0.
    pub last_ns: u64,
    /// Counters that could not be tied to a group.
    pub spare: Vec<Counters>,
}

/// Why nothing is known of a rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Absence {
    NoFile,
    Unreadable,
    /// Its dump is of another time than the others'.
    Stale,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counters {
    pub enqueued: u64,
    pub completed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Issued,
    Started,
    Finished,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// A collective's number in its group, from 1.
    pub seq: u64,
    pub group: u32,
    pub call: u32,
    pub site: u32,
    /// A message's other end: a rank of the group while it is read, and then of the world.
    pub peer: u32,
    /// Only logs name streams.
    pub stream: u16,
    /// Operations of the group since its previous entry that left none, as Gloo's messages do.
    pub unrecorded: u8,
    /// The low bits of its number among all its process's records. Only dumps number those.
    pub record: u8,
    pub state: State,
    /// In one launch with the entry before.
    pub joined: bool,
    /// Finished calls between this and the entry before were left out of the dump.
    pub after_gap: bool,
    /// Issued a whole timeout after the entry before.
    pub after_timeout: bool,
}

/// No site, or no peer.
pub(crate) const NONE: u32 = u32::MAX;

/// One rank in one group.
#[derive(Clone, Default)]
pub(crate) struct Seat {
    pub group: u32,
    /// The process's own number for the group.
    pub local_id: Option<u64>,
    /// Bounds on the number of collectives that it has issued.
    pub least: u64,
    pub most: u64,
    /// It has finished this collective.
    pub finished: u64,
    /// The entries of its collectives, by rising number.
    pub collectives: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct Group {
    pub name: String,
    pub desc: String,
    /// World ranks, in the group's order unless it is `open`.
    pub members: Vec<u32>,
    /// Its members are those seen to use it, and there may be more.
    pub open: bool,
    pub size: Option<usize>,
    pub has_messages: bool,
    /// Its calls cannot be matched between ranks.
    pub unaligned: bool,
    /// Each member's log numbers its calls, so that a lost line shows.
    pub is_numbered: bool,
    /// A call's `seq` is its `opCount` and one, which is how the user can find it.
    pub by_op_count: bool,
}

impl Entry {
    pub fn new(group: u32, call: u32, seq: u64, state: State) -> Self {
        let (joined, after_gap, after_timeout) = Default::default();
        let (site, peer) = (NONE, NONE);
        Self {
            seq,
            group,
            call,
            site,
            peer,
            stream: 0,
            unrecorded: 0,
            record: 0,
            state,
            joined,
            after_gap,
            after_timeout,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Finished
    }
}

impl Seat {
    pub fn unknown(group: u32) -> Self {
        Self { group, most: u64::MAX, ..Self::default() }
    }
}

impl Group {
    pub fn is_described(&self) -> bool {
        !matches!(self.desc.as_str(), "" | "undefined")
    }

    /// What its users call it.
    pub fn label(&self) -> &str {
        if self.is_described() { &self.desc } else { &self.name }
    }
}

impl Rank {
    pub fn absent(absence: Absence) -> Self {
        Self { absence: Some(absence), ..Self::default() }
    }

    pub fn is_present(&self) -> bool {
        self.absence.is_none()
    }

    pub fn seat(&self, group: u32) -> Option<&Seat> {
        self.seats.binary_search_by_key(&group, |seat| seat.group).ok().map(|at| &self.seats[at])
    }

    /// Its seat in the group, which is added if it has none.
    pub fn seat_mut(&mut self, group: u32) -> &mut Seat {
        let at = self.seats.binary_search_by_key(&group, |seat| seat.group).unwrap_or_else(|at| {
            self.seats.insert(at, Seat::unknown(group));
            at
        });
        &mut self.seats[at]
    }

    /// The position of a collective among its entries.
    pub fn find(&self, group: u32, seq: u64) -> Option<usize> {
        let list = &self.seat(group)?.collectives;
        let at = list.binary_search_by_key(&seq, |&at| self.entries[at as usize].seq).ok()?;
        Some(list[at] as usize)
    }

    pub fn entry(&self, group: u32, seq: u64) -> Option<&Entry> {
        self.find(group, seq).map(|at| &self.entries[at])
    }

    /// The positions of the launch that holds an entry.
    pub fn launch(&self, at: usize) -> std::ops::Range<usize> {
        let start = (0..=at).rev().find(|&k| !self.entries[k].joined).unwrap_or(0);
        start..at + 1 + self.entries[at + 1..].iter().take_while(|entry| entry.joined).count()
    }

    /// Lists the collectives in their seats, and raises the seats' lower bounds to them.
    pub fn index(&mut self, calls: &[Call]) {
        self.seats.iter_mut().for_each(|seat| seat.collectives.clear());
        let entries = std::mem::take(&mut self.entries);
        for (at, entry) in entries.iter().enumerate() {
            let seat = self.seat_mut(entry.group);
            let rises = seat.collectives.last().is_none_or(|&last| entries[last as usize].seq < entry.seq);
            if rises && !calls[entry.call as usize].op.is_message() {
                seat.collectives.push(at as u32);
                seat.least = seat.least.max(entry.seq);
                if entry.is_finished() {
                    seat.finished = seat.finished.max(entry.seq);
                }
            }
        }
        self.entries = entries;
    }

    /// Keeps nothing but the groups that it is in.
    pub fn forget(&mut self, absence: Absence) {
        let seats = self.seats.iter().map(|seat| Seat::unknown(seat.group)).collect();
        *self = Self { seats, ..Self::absent(absence) };
    }
}

impl Job {
    pub(crate) fn rank(&self, rank: u32) -> &Rank {
        &self.ranks[rank as usize]
    }

    pub(crate) fn group(&self, group: u32) -> &Group {
        &self.groups[group as usize]
    }

    pub(crate) fn call(&self, entry: &Entry) -> &Call {
        &self.calls[entry.call as usize]
    }

    pub(crate) fn site(&self, entry: &Entry) -> Option<&Site> {
        self.sites.get(entry.site as usize)
    }

    pub(crate) fn all_ranks(&self) -> impl Iterator<Item = (u32, &Rank)> + Clone {
        (0..).zip(&self.ranks)
    }

    /// The members of a group, with their seats in it.
    pub(crate) fn seats(&self, group: u32) -> impl Iterator<Item = (u32, &Rank, &Seat)> + Clone {
        self.group(group).members.iter().filter_map(move |&id| {
            let rank = self.rank(id);
            Some((id, rank, rank.seat(group)?))
        })
    }

    pub(crate) fn absent(&self) -> Vec<u32> {
        self.all_ranks().filter(|(_, rank)| !rank.is_present()).map(|(id, _)| id).collect()
    }

    /// The ranks that are known to lack a collective which another member has issued.
    pub(crate) fn behind(&self) -> Vec<u32> {
        sorted((0..self.groups.len() as u32).flat_map(|group| {
            let top = self.furthest(group);
            self.seats(group).filter(move |(_, _, seat)| seat.most < top).map(|(id, ..)| id)
        }))
    }

    /// The most collectives that a member of the group is known to have issued.
    pub(crate) fn furthest(&self, group: u32) -> u64 {
        self.seats(group).map(|(_, _, seat)| seat.least).max().unwrap_or(0)
    }

    /// "dump" or "log".
    pub(crate) fn medium(&self) -> &'static str {
        self.shows.medium
    }

    /// Gives every member of every group a seat.
    pub(crate) fn seat_members(&mut self) -> Result<()> {
        check_seats(self.groups.iter().map(|group| group.members.len()).sum())?;
        for (id, group) in (0..).zip(&self.groups) {
            for &member in &group.members {
                self.ranks[member as usize].seat_mut(id);
            }
        }
        Ok(())
    }
}

pub(crate) fn check_seats(seats: usize) -> Result<()> {
    if seats > limits::SEATS {
        return Err(Problem::new(format!("the groups have more than {} members in all", limits::SEATS)));
    }
    Ok(())
}

/// The number of ranks: `given` if there is one, which must leave room for the `least` that are seen.
pub(crate) fn world_size(least: u64, given: Option<u32>) -> Result<usize> {
    let size = given.map_or(least, u64::from);
    if size < least {
        return Err(Problem::new(format!("`--ranks {size}` is too few: the input names rank {}", least - 1)));
    }
    if size > limits::RANKS {
        return Err(Problem::new(format!("{size} ranks are past the limit of {}", limits::RANKS)));
    }
    Ok(size as usize)
}
