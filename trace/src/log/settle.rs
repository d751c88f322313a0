//! Which of a log's calls can finish. A launch starts once the earlier ones on its streams and
//! communicators have finished. Whom each call then waits for is the model's rule, `sim::progress`.
//!
//! A log is not run on the simulator's machine, since it need not be a valid schedule: its calls may
//! mismatch, and its ranks may be absent.

use collcheck_sim::Verb;
use collcheck_sim::progress::BufferLimit;
use collcheck_sim::progress::{Awaited, Operation};
use rustc_hash::FxHashMap;

use crate::job::{Entry, Job, NONE, Op, Rank, Seat, State};

/// Whether NCCL buffers sends, and runs a rank's kernels side by side.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Favours {
    Granted,
    Withheld,
}

/// A collective of a group, or a message from one rank to another, with its number.
type Key = (u32, u32, u32, u64);

struct Launch {
    rank: u32,
    entries: std::ops::Range<usize>,
    /// Earlier launches that it waits for, and then its own calls.
    before: u32,
    unfinished: u32,
    next: Vec<u32>,
}

#[derive(Default)]
struct Meeting {
    expected: u32,
    arrived: u32,
    /// Members that made the call, and whose line is missing.
    lost: u32,
    /// A member never issues it.
    is_hopeless: bool,
    has_root: bool,
    /// Launches that wait for all members, and for the root alone.
    waiting: Vec<u32>,
    waiting_for_root: Vec<u32>,
}

/// `None` if the call has no root, or the log does not show which rank that is.
fn root(job: &Job, entry: &Entry) -> Option<u32> {
    let group = job.group(entry.group);
    job.call(entry).root.filter(|_| !group.open).and_then(|root| group.members.get(root as usize).copied())
}

fn awaited(job: &Job, rank: u32, entry: &Entry, favours: Favours) -> Awaited {
    if entry.is_finished() {
        return Awaited::Nobody;
    }
    let (call, root) = (job.call(entry), root(job, entry));
    // The creation of a communicator, or a call of which too little is known.
    let Some(verb) = Verb::from_name(call.op.name())
        .filter(|verb| verb.communicates() && (root.is_some() || !verb.has_root()))
    else {
        return Awaited::Everyone;
    };
    let operation = Operation { verb, is_root: root == Some(rank), size_bytes: call.size_bytes() };
    let awaited = match favours {
        Favours::Granted => operation.awaits_with_buffering(BufferLimit::default().most_bytes()),
        Favours::Withheld => operation.awaits_without_buffering(),
    };
    match awaited {
        Awaited::Root if root.is_some_and(|root| !job.rank(root).is_present()) => Awaited::Nobody,
        awaited => awaited,
    }
}

pub(crate) struct Settled {
    /// The furthest state of each entry. One without all its counterparts never counts as finished.
    pub states: Vec<Vec<State>>,
    /// For each rank, whether it is held up if all that may hold it up does.
    pub may_wait: Vec<bool>,
}

impl Settled {
    pub fn is_stuck(&self) -> bool {
        self.states.iter().flatten().any(|&state| state != State::Finished)
    }
}

/// The worst that the calls which cannot finish may do: none of a rank's later calls starts, though
/// they are on other streams or were guessed to be in the same group, and no call finishes before all
/// its counterparts have started. This spreads only from those calls, so it invents no deadlock.
///
/// `is_first_pass` if the entries that are marked as finished are known to be, and not merely settled.
fn may_wait(
    job: &Job,
    states: &[Vec<State>],
    meeting_of: &[Vec<u32>],
    meetings: usize,
    is_first_pass: bool,
) -> Vec<bool> {
    let first_stuck = |states: &Vec<State>| states.iter().position(|&state| state != State::Finished);
    let mut held: Vec<_> =
        states.iter().enumerate().filter_map(|(id, own)| Some((id, first_stuck(own)?))).collect();
    let mut may_wait = vec![false; job.ranks.len()];
    if held.is_empty() {
        return may_wait;
    }
    let mut members = vec![Vec::new(); meetings];
    for (id, own) in meeting_of.iter().enumerate() {
        own.iter()
            .enumerate()
            .for_each(|(at, &meeting)| members[meeting as usize].push((id as u32, at as u32)));
    }
    // Each rank's entries from here on may not have started.
    let mut unstarted: Vec<_> = meeting_of.iter().map(Vec::len).collect();
    while let Some((id, at)) = held.pop() {
        let rank = &job.ranks[id];
        may_wait[id] = true;
        if at >= unstarted[id] {
            continue;
        }
        // The first message to a peer connects to it, and its whole group waits for that.
        let link = |entry: &Entry| (entry.group, entry.peer, job.call(entry).op);
        let connects = rank.entries[at].peer != NONE
            && rank.entries[..at].iter().all(|it| link(it) != link(&rank.entries[at]));
        let from = if connects {
            rank.launch(at).start
        } else if job.shows.group_ends {
            rank.launch(at).end
        } else {
            at + 1
        };
        for &meeting in meeting_of[id].get(from..unstarted[id]).unwrap_or_default() {
            let members = std::mem::take(&mut members[meeting as usize]).into_iter();
            let members = members.map(|(id, at)| (id as usize, at as usize));
            let is_through =
                |other: usize, at: usize| is_first_pass && job.ranks[other].entries[at].is_finished();
            held.extend(members.filter(|&(other, at)| other != id && !is_through(other, at)));
        }
        unstarted[id] = unstarted[id].min(from);
    }
    may_wait
}

/// Absent ranks are taken to play their part. So are members whose line of a call is lost, and the rank
/// `excused`, in the calls that it has not issued.
pub(crate) fn settle(job: &Job, favours: Favours, excused: Option<u32>) -> Settled {
    let mut launches: Vec<Launch> = Vec::new();
    let mut ids = FxHashMap::<Key, u32>::default();
    let mut meetings: Vec<Meeting> = Vec::new();
    let mut meeting_of: Vec<Vec<u32>> = Vec::new();
    let present: Vec<_> = (0..job.groups.len() as u32)
        .map(|group| job.seats(group).filter(|(_, rank, _)| rank.is_present()).count() as u32)
        .collect();
    for (id, rank) in job.all_ranks() {
        let (mut lanes, mut numbers) = (FxHashMap::default(), FxHashMap::default());
        let mut of_rank = Vec::with_capacity(rank.entries.len());
        for entries in rank.entries.chunk_by(|_, entry| entry.joined) {
            let (this, start, mut before) = (launches.len() as u32, of_rank.len(), 0);
            for entry in entries {
                let (op, group) = (job.call(entry).op, job.group(entry.group));
                let stream = if favours == Favours::Granted { entry.stream.into() } else { 0 };
                for lane in [(true, stream), (false, entry.group)] {
                    if let Some(earlier) = lanes.insert(lane, this).filter(|&earlier| earlier != this) {
                        launches[earlier as usize].next.push(this);
                        before += 1;
                    }
                }
                let (from, to) = if op == Op::Send { (id, entry.peer) } else { (entry.peer, id) };
                let (key, needed) = match op.is_message() {
                    _ if group.unaligned => ((NONE, id, 0, of_rank.len() as u64), 1),
                    true => {
                        let number = *numbers
                            .entry((entry.group, entry.peer, op))
                            .and_modify(|n| *n += 1)
                            .or_insert(1);
                        let is_seen = entry.peer != NONE
                            && job.rank(entry.peer).is_present()
                            && ![from, to].map(Some).contains(&excused);
                        ((entry.group, from, to, number), 1 + u32::from(is_seen))
                    }
                    false if op == Op::Init => ((entry.group, NONE, NONE, 1), group.size.unwrap_or(1) as u32),
                    false => ((entry.group, NONE, NONE, entry.seq), present[entry.group as usize]),
                };
                let at = *ids.entry(key).or_insert(meetings.len() as u32);
                if at as usize == meetings.len() {
                    let is_lost = |(_, rank, seat): &(u32, &Rank, &Seat)| {
                        seat.least >= entry.seq && rank.find(entry.group, entry.seq).is_none()
                    };
                    let lost =
                        if group.by_op_count { job.seats(entry.group).filter(is_lost).count() } else { 0 };
                    let is_excused = !op.is_message()
                        && excused
                            .and_then(|other| job.rank(other).seat(entry.group))
                            .map_or(op == Op::Init && excused.is_some(), |seat| seat.least < entry.seq);
                    let has_root = is_excused && root(job, entry) == excused;
                    let lost = lost as u32 + u32::from(is_excused);
                    meetings.push(Meeting { lost, has_root, ..Meeting::default() });
                }
                let meeting = &mut meetings[at as usize];
                meeting.expected += 1;
                meeting.is_hopeless = meeting.expected + meeting.lost < needed;
                of_rank.push(at);
            }
            launches.push(Launch {
                rank: id,
                entries: start..of_rank.len(),
                before,
                unfinished: 1,
                next: Vec::new(),
            });
        }
        meeting_of.push(of_rank);
    }

    let mut ready: Vec<_> =
        (0..launches.len() as u32).filter(|&at| launches[at as usize].before == 0).collect();
    let mut released = Vec::new();
    while let Some(at) = ready.pop() {
        let launch = &mut launches[at as usize];
        for k in launch.entries.clone() {
            let meeting = &mut meetings[meeting_of[launch.rank as usize][k] as usize];
            meeting.arrived += 1;
            let entry = &job.rank(launch.rank).entries[k];
            meeting.has_root |= root(job, entry) == Some(launch.rank);
            let queue = match awaited(job, launch.rank, entry, favours) {
                Awaited::Nobody => None,
                Awaited::Root => Some(&mut meeting.waiting_for_root),
                Awaited::Peer | Awaited::Everyone => Some(&mut meeting.waiting),
            };
            if let Some(queue) = queue {
                launch.unfinished += 1;
                queue.push(at);
            }
            if meeting.has_root {
                released.append(&mut meeting.waiting_for_root);
            }
            if meeting.arrived == meeting.expected && !meeting.is_hopeless {
                // Where members disagree on the root, none of them may be it.
                released.extend(meeting.waiting.drain(..).chain(meeting.waiting_for_root.drain(..)));
            }
        }
        released.push(at);
        for at in released.drain(..) {
            launches[at as usize].unfinished -= 1;
            if launches[at as usize].unfinished == 0 {
                for next in std::mem::take(&mut launches[at as usize].next) {
                    launches[next as usize].before -= 1;
                    ready.extend((launches[next as usize].before == 0).then_some(next));
                }
            }
        }
    }
    let mut states: Vec<Vec<State>> = vec![Vec::new(); job.ranks.len()];
    for launch in &launches {
        let rank = launch.rank as usize;
        states[rank].extend(launch.entries.clone().map(|k| {
            let (entry, meeting) = (&job.ranks[rank].entries[k], &meetings[meeting_of[rank][k] as usize]);
            let can_finish = meeting.arrived == meeting.expected
                || match awaited(job, launch.rank, entry, favours) {
                    Awaited::Nobody => true,
                    Awaited::Root => meeting.has_root,
                    Awaited::Peer | Awaited::Everyone => false,
                };
            match launch.before {
                0 if can_finish && !meeting.is_hopeless => State::Finished,
                0 if !entry.is_finished() => State::Started,
                _ => entry.state,
            }
        }));
    }
    Settled { may_wait: may_wait(job, &states, &meeting_of, meetings.len(), excused.is_none()), states }
}
