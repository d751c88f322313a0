//! Each group's collectives, and each link's messages, lined up between ranks.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::job::{Entry, Job, NONE, Op};
use crate::words::sorted;

/// One collective, over the members whose windows hold it.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub seq: u64,
    /// As one of the members made it.
    pub call: u32,
    pub site: u32,
    pub holders: u32,
    pub finishers: u32,
    pub calls_differ: bool,
    pub sites_differ: bool,
    /// The members whose shapes make them its root.
    pub roots: u32,
    /// Elements sent less elements received.
    pub balance: i128,
}

/// One group's collectives, by rising number.
pub(crate) struct Series(pub Vec<Slot>);

impl Series {
    pub fn of_all(job: &Job) -> Vec<Self> {
        (0..job.groups.len() as u32).into_par_iter().map(|group| Self::new(job, group)).collect()
    }

    fn new(job: &Job, group: u32) -> Self {
        let mut seqs = Vec::new();
        let mut last_range = None;
        for (_, rank, seat) in job.seats(group).filter(|_| !job.group(group).unaligned) {
            let own = seat.collectives.iter().map(|&at| rank.entries[at as usize].seq);
            let range = own.clone().next().zip(own.clone().next_back());
            let range = range.filter(|(first, last)| last - first + 1 == own.len() as u64);
            if range.is_none() || range != last_range {
                seqs.extend(own);
            }
            last_range = range;
        }
        seqs.sort_unstable();
        seqs.dedup();
        let (holders, finishers, calls_differ, sites_differ, roots, balance) = Default::default();
        let slot = |seq| Slot {
            seq,
            call: NONE,
            site: NONE,
            holders,
            finishers,
            calls_differ,
            sites_differ,
            roots,
            balance,
        };
        let mut series = Self(seqs.into_iter().map(slot).collect());
        for (_, rank, seat) in job.seats(group) {
            for entry in seat.collectives.iter().map(|&at| &rank.entries[at as usize]) {
                if let Some(at) = series.position(entry.seq) {
                    series.0[at].add(job, entry);
                }
            }
        }
        series
    }

    pub fn position(&self, seq: u64) -> Option<usize> {
        let guess = seq.checked_sub(self.0.first()?.seq)? as usize;
        match self.0.get(guess) {
            Some(slot) if slot.seq == seq => Some(guess),
            _ => self.0.binary_search_by_key(&seq, |slot| slot.seq).ok(),
        }
    }

    pub fn slot(&self, seq: u64) -> Option<&Slot> {
        self.position(seq).map(|at| &self.0[at])
    }
}

impl Slot {
    fn add(&mut self, job: &Job, entry: &Entry) {
        let call = job.call(entry);
        if self.call == NONE {
            self.call = entry.call;
        } else if self.call != entry.call {
            let known = &job.calls[self.call as usize];
            self.calls_differ |= !known.agrees(call);
            if known.parts.is_empty() && call.op != Op::Lost {
                self.call = entry.call;
            }
        }
        if self.site == NONE {
            self.site = entry.site;
        }
        self.sites_differ |= entry.site != NONE && entry.site != self.site;
        self.holders += 1;
        self.finishers += u32::from(entry.is_finished());
        self.roots += u32::from(call.is_root == Some(true));
        self.balance += call.totals.map_or(0, |(sent, received)| i128::from(sent) - i128::from(received));
    }
}

/// The messages from one rank to another in one group. The k-th send matches the k-th recv.
#[derive(Default)]
pub(crate) struct Link {
    /// Positions among the two ranks' entries.
    pub sends: Vec<u32>,
    pub recvs: Vec<u32>,
    /// Both ends' histories are whole. Otherwise only unfinished messages are listed, as the ends
    /// of a link that has come to rest have finished the same number.
    pub is_exact: bool,
}

/// By group, sender and receiver.
pub(crate) struct Links(pub collcheck_sim::IndexMap<(u32, u32, u32), Link>);

impl Links {
    pub fn key(job: &Job, rank: u32, entry: &Entry) -> Option<(u32, u32, u32)> {
        match job.call(entry).op {
            _ if entry.peer == NONE => None,
            Op::Send => Some((entry.group, rank, entry.peer)),
            Op::Recv => Some((entry.group, entry.peer, rank)),
            _ => None,
        }
    }

    pub fn new(job: &Job) -> Self {
        let mut links = collcheck_sim::IndexMap::<_, Link>::default();
        for (id, rank) in job.all_ranks() {
            for (entry, at) in rank.entries.iter().zip(0..).filter(|(entry, _)| entry.peer != NONE) {
                let Some(key) = Self::key(job, id, entry) else { continue };
                let is_exact = rank.whole && job.rank(entry.peer).whole;
                if is_exact || !entry.is_finished() {
                    let link = links.entry(key).or_insert(Link { is_exact, ..Link::default() });
                    if job.call(entry).op == Op::Send { &mut link.sends } else { &mut link.recvs }.push(at);
                }
            }
        }
        Self(links)
    }

    /// A message's link, and the position of its counterpart among its peer's entries.
    pub fn counterpart(&self, job: &Job, rank: u32, at: usize) -> Option<(&Link, Option<usize>)> {
        let entry = &job.rank(rank).entries[at];
        let link = self.0.get(&Self::key(job, rank, entry)?)?;
        let (own, other) = if job.call(entry).op == Op::Send {
            (&link.sends, &link.recvs)
        } else {
            (&link.recvs, &link.sends)
        };
        let number = own.binary_search(&(at as u32)).ok()?;
        Some((link, other.get(number).map(|&at| at as usize)))
    }
}

/// Groups that play one part for different ranks, such as all those of one dimension of a mesh.
/// They show what is usual where a group's own members are too few.
pub(crate) struct Siblings<'a> {
    job: &'a Job,
    series: &'a [Series],
    known: std::cell::RefCell<FxHashMap<u32, std::rc::Rc<[u32]>>>,
}

impl<'a> Siblings<'a> {
    pub fn new(job: &'a Job, series: &'a [Series]) -> Self {
        Self { job, series, known: Default::default() }
    }

    /// Sorted.
    pub fn of(&self, group: u32) -> std::rc::Rc<[u32]> {
        let all = || sorted((0..self.job.groups.len() as u32).filter(|&other| self.are(group, other))).into();
        self.known.borrow_mut().entry(group).or_insert_with(all).clone()
    }

    /// The group's sibling that a rank is in, if there is just one.
    pub fn held_by(&self, group: u32, rank: u32) -> Option<u32> {
        let siblings = self.of(group);
        let groups = self.job.rank(rank).seats.iter().map(|seat| seat.group);
        let mut held = groups.filter(|group| siblings.binary_search(group).is_ok());
        held.next().filter(|_| held.next().is_none())
    }

    fn are(&self, a: u32, b: u32) -> bool {
        let (job, first, second) = (self.job, self.job.group(a), self.job.group(b));
        let local_id = |group| job.seats(group).find_map(|(_, _, seat)| seat.local_id);
        let is_alike = match first.open || second.open {
            true => local_id(a) == local_id(b) && first.size.zip(second.size).is_none_or(|(a, b)| a == b),
            false => {
                let is_made_alike =
                    first.is_described() || local_id(a).zip(local_id(b)).is_none_or(|(a, b)| a == b);
                first.members.len() == second.members.len() && is_made_alike
            }
        };
        if a == b
            || first.desc != second.desc
            || !is_alike
            || job.seats(a).any(|(_, rank, _)| rank.seat(b).is_some())
        {
            return false;
        }
        let (mine, theirs) = (&self.series[a as usize], &self.series[b as usize]);
        let start = mine.0.first().zip(theirs.0.first()).map(|(a, b)| a.seq.max(b.seq));
        match start.and_then(|seq| mine.slot(seq).zip(theirs.slot(seq))) {
            Some((x, y)) if !x.calls_differ && !y.calls_differ => {
                let (p, q) = (&job.calls[x.call as usize], &job.calls[y.call as usize]);
                let same_site = x.site == y.site || x.site == NONE || y.site == NONE;
                first.is_described() && p.op == q.op || (p.agrees(q) && same_site)
            }
            Some(_) => true,
            None => first.is_described(),
        }
    }
}
