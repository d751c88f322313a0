//! Who waits for whom. Ranks wait in meetings, and meetings wait for ranks, so a collective costs
//! one edge a member and not one a pair.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::candidate::Candidate;
use super::fronts::{self, Front};
use super::mismatch::{Mismatch, Where};
use super::report::{Reason, Wait};
use super::{View, members, tell};
use crate::job::{Entry, Job, NONE, State};
use crate::words::{agree, ranks, sorted};

/// One collective, or one message of one rank.
pub(super) struct Meeting {
    /// A rank that issued it, and the position of its entry.
    pub sample: (u32, usize),
    /// The ranks that are held in it. None are, if it is only queued.
    pub waiters: Vec<u32>,
    /// The ranks that are known not to have reached it.
    pub blockers: Vec<(u32, Reason)>,
    /// The members of which that is not known.
    pub unknown: Vec<u32>,
    /// Ranks that may be members.
    pub outsiders: Vec<u32>,
    /// The mismatch that explains it.
    pub mismatch: Option<usize>,
}

pub(super) struct Graph<'a> {
    pub job: &'a Job,
    pub fronts: Vec<Front>,
    pub meetings: Vec<Meeting>,
    /// For each rank, the meetings that it waits in, and those that wait for it.
    pub waits_in: Vec<Vec<usize>>,
    pub blocks: Vec<Vec<usize>>,
    pub collectives: FxHashMap<(u32, u64), usize>,
}

impl Meeting {
    /// It lacks no rank that is known, and no mismatch explains it.
    pub fn is_end(&self) -> bool {
        self.blockers.is_empty() && self.mismatch.is_none()
    }

    pub fn entry<'a>(&self, job: &'a Job) -> &'a Entry {
        &job.rank(self.sample.0).entries[self.sample.1]
    }
}

impl<'a> Graph<'a> {
    pub fn new(view: &View<'a>, mismatches: &[Mismatch]) -> Self {
        let job = view.job;
        let (waits_in, blocks) = (vec![Vec::new(); job.ranks.len()], vec![Vec::new(); job.ranks.len()]);
        let mut graph = Self {
            job,
            fronts: fronts::of_all(view),
            meetings: Vec::new(),
            waits_in,
            blocks,
            collectives: FxHashMap::default(),
        };
        let mut clashes = FxHashMap::default();
        for (k, mismatch) in mismatches.iter().enumerate() {
            let Where::Message(ends) = mismatch.place else { continue };
            clashes.extend([
                ((mismatch.group, ends[0].0, ends[1].0), k),
                ((mismatch.group, ends[1].0, ends[0].0), k),
            ]);
        }
        for (id, rank) in job.all_ranks() {
            let mut own = graph.fronts[id as usize].entries.clone();
            // A rank that got out of a mismatched call, and did nothing more, most likely crashed in it.
            let is_poisoned =
                |last: &Entry| view.poisoned[last.group as usize].is_some_and(|(from, _)| last.seq >= from);
            if graph.is_idle(id)
                && rank.entries.last().is_some_and(|last| {
                    is_poisoned(last) || clashes.contains_key(&(last.group, id, last.peer))
                })
            {
                own.push(rank.entries.len() - 1);
            }
            let own: Vec<_> = own
                .into_iter()
                .filter(|&at| !job.group(rank.entries[at].group).unaligned)
                .map(|at| {
                    let meeting = graph.meeting(view, id, at);
                    let entry = &rank.entries[at];
                    if let Some(&mismatch) = clashes.get(&(entry.group, id, entry.peer)) {
                        graph.meetings[meeting].mismatch = Some(mismatch);
                        graph.meetings[meeting].blockers.clear();
                    }
                    meeting
                })
                .collect();
            // A call that lacks nobody may be waiting for one that does, on the same rank.
            let lacks = |meeting: &Meeting| !meeting.is_end() || !meeting.unknown.is_empty();
            let is_explained = own.iter().any(|&meeting| lacks(&graph.meetings[meeting]));
            for (k, meeting) in own.into_iter().enumerate() {
                let is_first_collective =
                    k == 0 && !job.call(graph.meetings[meeting].entry(job)).op.is_message();
                if lacks(&graph.meetings[meeting]) || is_first_collective || (k == 0 && !is_explained) {
                    graph.meetings[meeting].waiters.push(id);
                    graph.waits_in[id as usize].push(meeting);
                }
            }
        }
        graph.add_queued(view);
        for (k, meeting) in graph.meetings.iter().enumerate() {
            meeting.blockers.iter().for_each(|&(rank, _)| graph.blocks[rank as usize].push(k));
        }
        graph
    }

    /// It has no unfinished call.
    pub fn is_idle(&self, id: u32) -> bool {
        let (rank, front) = (self.job.rank(id), &self.fronts[id as usize]);
        rank.is_present()
            && !rank.busy_unseen
            && front.entries.is_empty()
            && front.stop.is_none()
            && self.waits_in[id as usize].is_empty()
    }

    /// Adds the calls that idle ranks owe, and that nobody is held in yet.
    fn add_queued(&mut self, view: &View<'_>) {
        let job = self.job;
        for group in (0..job.groups.len() as u32).filter(|&group| !job.group(group).unaligned) {
            let Some((leader, rank, seat)) = job.seats(group).max_by_key(|(_, _, seat)| seat.least) else {
                continue;
            };
            for (id, _, other) in job.seats(group).filter(|(_, _, other)| other.most < seat.least) {
                let owed = seat.collectives.iter().find(|&&at| rank.entries[at as usize].seq > other.most);
                if let Some(&at) = owed.filter(|_| self.is_idle(id)) {
                    self.meeting(view, leader, at as usize);
                }
            }
        }
        for (&(_, from, to), link) in view.links.0.iter().filter(|(_, link)| link.is_exact) {
            let owed =
                [(from, to, link.sends.get(link.recvs.len())), (to, from, link.recvs.get(link.sends.len()))];
            for (rank, peer, at) in owed {
                let is_new = |&&at: &&u32| !self.fronts[rank as usize].entries.contains(&(at as usize));
                if let Some(&at) = at.filter(is_new).filter(|_| self.is_idle(peer)) {
                    self.meeting(view, rank, at as usize);
                }
            }
        }
    }

    /// Why a rank that has issued a call has not reached it.
    fn delay(&self, id: u32, at: usize) -> Option<Reason> {
        let front = &self.fronts[id as usize];
        match self.job.rank(id).entries[at].state {
            State::Finished => None,
            _ if front.stop.is_some() => Some(Reason::Stopped),
            State::Issued if at >= front.reach => Some(Reason::Queued),
            _ => None,
        }
    }

    fn meeting(&mut self, view: &View<'_>, id: u32, at: usize) -> usize {
        let (job, entry) = (self.job, &self.job.rank(id).entries[at]);
        let (waiters, blockers, unknown, outsiders) = Default::default();
        let mut meeting = Meeting { sample: (id, at), waiters, blockers, unknown, outsiders, mismatch: None };
        if job.call(entry).op.is_message() {
            self.pair(view, &mut meeting);
        } else if let Some(&known) = self.collectives.get(&(entry.group, entry.seq)) {
            return known;
        } else {
            self.collectives.insert((entry.group, entry.seq), self.meetings.len());
            meeting.mismatch =
                view.poisoned[entry.group as usize].filter(|&(from, _)| entry.seq >= from).map(|(_, k)| k);
            if meeting.mismatch.is_none() {
                self.convene(view, &mut meeting);
            }
        }
        self.meetings.push(meeting);
        self.meetings.len() - 1
    }

    fn pair(&self, view: &View<'_>, meeting: &mut Meeting) {
        let (job, (id, at), peer) = (self.job, meeting.sample, meeting.entry(self.job).peer);
        let Some((link, counterpart)) = view.links.counterpart(job, id, at) else {
            meeting.outsiders = if peer == NONE { view.absent.clone() } else { Vec::new() };
            return;
        };
        let (rank, other) = (job.rank(id), job.rank(peer));
        let reason = match counterpart {
            _ if !other.is_present() => return meeting.unknown.push(peer),
            Some(counterpart) => self.delay(peer, counterpart),
            None if link.is_exact => Some(Reason::NotIssued),
            // A batch is unfinished until all its messages are through, so this one may be.
            None if other.busy_unseen || rank.busy_unseen || rank.launch(at).len() > 1 => {
                Some(Reason::Unmatched)
            }
            None => Some(Reason::NotIssued),
        };
        meeting.blockers.extend(reason.map(|reason| (peer, reason)));
    }

    fn convene(&self, view: &View<'_>, meeting: &mut Meeting) {
        let (job, entry) = (self.job, meeting.entry(self.job));
        for (id, rank, seat) in job.seats(entry.group) {
            match rank.find(entry.group, entry.seq) {
                Some(at) => meeting.blockers.extend(self.delay(id, at).map(|reason| (id, reason))),
                None if seat.most < entry.seq => meeting.blockers.push((id, Reason::NotIssued)),
                None if seat.least < entry.seq => meeting.unknown.push(id),
                None => {}
            }
        }
        // Had a member finished the call, the many that are in it would have finished it too.
        let slot = view.series[entry.group as usize].slot(entry.seq);
        let silent = || meeting.unknown.iter().copied().filter(|&id| job.rank(id).is_present());
        let is_untouched = job.seats(entry.group).all(|(_, _, seat)| seat.finished < entry.seq);
        if job.call(entry).needs_all()
            && is_untouched
            && slot.is_some_and(|slot| slot.holders as usize > silent().count().max(1))
        {
            let is_late = |id: u32| job.rank(id).is_present() && !job.rank(id).busy_unseen;
            meeting.blockers.extend(
                silent().filter(|&id| is_late(id)).map(|id| (id, Reason::NotIssued)).collect::<Vec<_>>(),
            );
            meeting.unknown.retain(|&id| !is_late(id));
        }
        let group = job.group(entry.group);
        if meeting.blockers.is_empty()
            && group.open
            && group.size.is_none_or(|size| size > group.members.len())
        {
            meeting.outsiders = members::candidates(job, view.series, &view.siblings, entry.group);
        }
    }

    /// The ranks that wait for these meetings, nearest first, each with the meeting that it waits
    /// in and the rank through which that leads here.
    pub fn upstream(&self, roots: &[usize]) -> Vec<(u32, usize, Option<usize>)> {
        let (mut seen_ranks, mut seen_meetings) =
            (rustc_hash::FxHashSet::default(), rustc_hash::FxHashSet::default());
        let mut queue: VecDeque<_> =
            roots.iter().filter(|&&root| seen_meetings.insert(root)).map(|&root| (root, None)).collect();
        let mut found = Vec::new();
        while let Some((meeting, through)) = queue.pop_front() {
            for &rank in self.meetings[meeting].waiters.iter().filter(|&&rank| seen_ranks.insert(rank)) {
                let next = self.blocks[rank as usize].iter().filter(|&&next| seen_meetings.insert(next));
                queue.extend(next.map(|&next| (next, Some(found.len()))));
                found.push((rank, meeting, through));
            }
        }
        found
    }

    /// A meeting as an edge, towards those of its blockers that are `wanted` if there are any.
    pub fn wait(&self, meeting: usize, wanted: impl Fn(u32) -> bool) -> Wait {
        let (job, meeting) = (self.job, &self.meetings[meeting]);
        let first = meeting
            .waiters
            .first()
            .and_then(|&first| job.rank(first).entry(meeting.entry(job).group, meeting.entry(job).seq));
        let entry =
            first.filter(|_| !job.call(meeting.entry(job)).op.is_message()).unwrap_or(meeting.entry(job));
        let any_wanted = meeting.blockers.iter().any(|&(rank, _)| wanted(rank));
        let blockers = || meeting.blockers.iter().filter(|&&(rank, _)| !any_wanted || wanted(rank));
        let (waits_for, reason) = match blockers().map(|&(_, reason)| reason).max() {
            Some(reason) => (sorted(blockers().map(|&(rank, _)| rank)), reason),
            None if meeting.mismatch.is_some() => (Vec::new(), Reason::Mismatch),
            None if meeting.unknown.is_empty() => (Vec::new(), Reason::Arrived),
            None => (sorted(meeting.unknown.iter().copied()), Reason::Unknown),
        };
        let who = if meeting.waiters.is_empty() { vec![meeting.sample.0] } else { meeting.waiters.clone() };
        let has_left = |&id: &u32| match job.call(entry).op.is_message() {
            // In a log a call counts as finished once its counterparts are there, even if they differ.
            _ if !job.shows.completion => false,
            true => entry.is_finished(),
            false => job.rank(id).entry(entry.group, entry.seq).is_some_and(Entry::is_finished),
        };
        let (left, inside): (Vec<_>, Vec<_>) = who.iter().copied().partition(has_left);
        let (call, have_left) =
            (tell::text(job, entry), format!("{} {} left", ranks(&left), agree(&left, "has", "have")));
        let lacking = |link| {
            if waits_for.is_empty() { String::new() } else { format!(" {link} {}", ranks(&waits_for)) }
        };
        let waiting =
            format!("{} {} in {call}{}", ranks(&inside), agree(&inside, "waits", "wait"), lacking("for"));
        let text = match () {
            () if meeting.waiters.is_empty() => {
                format!("{} has issued {call}{}", ranks(&who), lacking("without"))
            }
            () if inside.is_empty() => format!("{have_left} {call}{}", lacking("without")),
            () if left.is_empty() => waiting,
            () => format!("{waiting}; {have_left} it"),
        };
        Wait { ranks: who, call: tell::call(job, entry), waits_for, reason, text }
    }

    /// Adds to a finding the ranks that wait for its meetings, and the longest chain of them. The
    /// chain ends in the first of the meetings if any leads there.
    pub fn with_victims(&self, mut finding: Candidate, roots: &[usize]) -> Candidate {
        let is_root = |rank: u32| {
            finding.accused.binary_search(&rank).is_ok() || finding.suspects.binary_search(&rank).is_ok()
        };
        let victims = sorted(
            self.upstream(roots)
                .iter()
                .map(|&(rank, ..)| rank)
                .filter(|&rank| !finding.doubts.is_empty() || finding.accused.binary_search(&rank).is_err()),
        );
        if let (Some(&first), true) = (roots.first(), finding.chain.is_empty()) {
            let upstream = self.upstream(&[first]);
            let mut step = upstream.last().map_or((first, None), |&(_, meeting, through)| (meeting, through));
            let mut chain = Vec::new();
            while let (meeting, Some(through)) = step {
                step = (upstream[through].1, upstream[through].2);
                chain.push(self.wait(meeting, |rank| self.waits_in[rank as usize].contains(&step.0)));
            }
            chain.push(self.wait(step.0, is_root));
            finding.chain = chain;
        }
        Candidate { victims, ..finding }
    }
}
