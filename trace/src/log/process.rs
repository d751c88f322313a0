//! What one process has logged: its communicators, and its calls in their order.

use std::hash::Hash;
use std::ops::RangeInclusive;

use collcheck_sim::IndexSet;
use rustc_hash::FxHashMap;

use super::line::{Creation, Issue};
use super::numbering::Counts;
use crate::job::{Entry, NONE, State};

#[derive(Default)]
pub(super) struct Process {
    pub host: String,
    pub pid: u64,
    pub label: Option<(u32, bool)>,
    /// The GPU in the header of its first call.
    pub device: Option<u64>,
    pub comms: Vec<Comm>,
    /// Their groups are positions in `comms`, or `NONE` if they were never launched. They have no numbers yet.
    pub entries: Vec<Entry>,
    /// From its first creation or call to its last, in the file.
    pub lines: Option<RangeInclusive<u64>>,
    /// The line of its last call.
    pub last_call: u64,
    pub shows_groups: bool,
    pub damaged: bool,
    /// It has finalized or destroyed a communicator since its last call or creation.
    pub is_closing: bool,
    /// Pointers are used again after a communicator is destroyed.
    live: FxHashMap<u64, u32>,
    streams: IndexSet<u64>,
    /// Each thread's depth of groups, and the positions of the entries of its group.
    threads: FxHashMap<u64, (u32, Vec<usize>)>,
    /// The communicators that it has aborted since its last call or creation.
    aborted: Vec<u32>,
    /// At the `TRACE` level a call has an `INFO` line and then a `CALL` line.
    echoes: FxHashMap<u64, Issue>,
}

#[derive(Clone, Default)]
pub(super) struct Comm {
    /// `None` if the log has no line on its creation.
    pub creation: Option<Creation>,
    pub counts: Counts,
    /// Its parent's position in `comms`.
    pub parent: Option<u32>,
    pub size: Option<u32>,
    pub is_used: bool,
    pub is_destroyed: bool,
    /// The process aborted it and went on, as one that recovers does. One that gives up also aborts,
    /// and then its calls still show where it was stuck.
    pub is_abandoned: bool,
    pub waits_for_signals: bool,
}

impl Process {
    pub fn new(host: &str, pid: u64) -> Self {
        Self { host: host.to_owned(), pid, ..Self::default() }
    }

    /// The same for two files that hold one process's output.
    pub fn identity(&self) -> Option<impl Hash + Eq> {
        self.comms.first()?.creation.map(|first| (&self.host, self.pid, first.comm, first.id, first.rank))
    }

    pub fn knows(&self, comm: u64) -> bool {
        self.live.contains_key(&comm)
    }

    /// False if the pointer looks like the start of one that it has used.
    pub fn may_have_stream(&self, stream: u64) -> bool {
        self.streams.contains(&stream)
            || (stream != u64::MAX && self.streams.iter().all(|&own| own >> 4 < stream))
    }

    /// Whether it is another member of the communicator that `new` creates.
    pub fn is_peer_in(&self, new: &Creation) -> bool {
        let mut made = self.comms.iter().filter_map(|comm| comm.creation);
        made.any(|own| {
            own.id == new.id && own.size == new.size && own.rank != new.rank && new.parent.is_none()
        })
    }

    /// Whether it has destroyed or aborted all its communicators, so that no call can follow.
    pub fn has_ended(&self) -> bool {
        let is_over =
            |(id, comm): (u32, &Comm)| comm.is_destroyed || comm.is_abandoned || self.aborted.contains(&id);
        (0..).zip(&self.comms).all(is_over)
    }

    fn go_on(&mut self) {
        self.is_closing = false;
        self.aborted.drain(..).for_each(|id| self.comms[id as usize].is_abandoned = true);
    }

    pub fn create(&mut self, new: Creation) {
        let parent = new.parent.and_then(|parent| self.live.get(&parent)).copied();
        self.aborted.extend(parent.filter(|_| new.is_shrink));
        self.go_on();
        let is_over = self.live.get(&new.comm).is_some_and(|&id| self.comms[id as usize].is_abandoned);
        // One creation has up to three lines, which each say part of it.
        if let Some(&id) = self.live.get(&new.comm)
            && let Comm { creation: Some(old), parent: old_parent, .. } = &mut self.comms[id as usize]
            && new.is_complete
            && !is_over
            && (old.rank, old.size) == (new.rank, new.size)
            && old.id.zip(new.id).is_none_or(|(a, b)| a == b)
        {
            (old.device, old.id) = (old.device.or(new.device), old.id.or(new.id));
            (old.split, old.colour) = (old.split.or(new.split), old.colour.or(new.colour));
            old.is_complete = true;
            *old_parent = old_parent.or(parent.filter(|&parent| parent < id));
            return;
        }
        self.live.insert(new.comm, self.comms.len() as u32);
        self.comms.push(Comm { creation: Some(new), parent, size: Some(new.size), ..Comm::default() });
    }

    pub fn destroy(&mut self, comm: u64) {
        if let Some(id) = self.live.remove(&comm).filter(|id| !self.aborted.contains(id)) {
            self.comms[id as usize].is_destroyed = true;
            self.is_closing = true;
        }
    }

    pub fn abort(&mut self, comm: u64) {
        self.aborted.extend(self.live.get(&comm).filter(|id| self.aborted.last() != Some(id)).copied());
    }

    pub fn wait_for_signals(&mut self, comm: u64) {
        self.live.get(&comm).inspect(|&&id| self.comms[id as usize].waits_for_signals = true);
    }

    /// Whether this is the `CALL` line of a call that has had its `INFO` line.
    pub fn is_echo(&mut self, thread: u64, issue: Issue, is_trace: bool) -> bool {
        if !is_trace {
            self.echoes.insert(thread, issue);
            return false;
        }
        self.echoes.remove(&thread).is_some_and(|it| (it.arguments, it.comm) == (issue.arguments, issue.comm))
    }

    pub fn call(&mut self, thread: u64, issue: Issue, call: u32) {
        let Issue { arguments, comm, size, stream, launches_before } = issue;
        self.go_on();
        let id = *self.live.entry(comm).or_insert_with(|| {
            self.comms.push(Comm { size, ..Comm::default() });
            self.comms.len() as u32 - 1
        });
        let (comm, is_message) = (&mut self.comms[id as usize], arguments.op.is_message());
        comm.is_used = true;
        // NCCL drops an empty collective before it takes a place in the order.
        if arguments.count == 0 && !is_message {
            return comm.counts.add_empty(launches_before);
        }
        comm.counts.add(launches_before, is_message);
        let (depth, group) = self.threads.entry(thread).or_default();
        self.entries.push(Entry {
            peer: if is_message { arguments.root } else { NONE },
            stream: self.streams.insert_full(stream).0.min(usize::from(u16::MAX)) as u16,
            joined: !group.is_empty(),
            ..Entry::new(id, call, 0, State::Issued)
        });
        group.extend((*depth > 0).then_some(self.entries.len() - 1));
    }

    pub fn start_group(&mut self, thread: u64) {
        self.threads.entry(thread).or_default().0 += 1;
    }

    pub fn end_group(&mut self, thread: u64, is_simulated: bool) {
        let (depth, group) = self.threads.entry(thread).or_default();
        *depth = depth.saturating_sub(1);
        if *depth == 0 {
            group.drain(..).filter(|_| is_simulated).for_each(|at| self.entries[at].group = NONE);
        }
    }
}
