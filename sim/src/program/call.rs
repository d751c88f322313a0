//! One call, with every argument known.

use std::ops::Range;
use std::sync::Arc;

use crate::{BufferId, CommName, CommOp, CommRank, DType, NameId, ReduceOp, Span, Verb};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub span: Span,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Transfer(Transfer),
    Uneven(Box<Uneven>),
    Put(Box<Put>),
    Compute {
        stream: NameId,
        reads: Box<[Region]>,
        writes: Box<[Region]>,
        tag: Option<NameId>,
    },
    Copy {
        stream: NameId,
        from: Region,
        to: Region,
    },
    /// An `alloc`, a `free` or a `record_stream` of a whole buffer.
    Lifetime {
        verb: Verb,
        whole: Region,
        stream: NameId,
    },
    HostAccess {
        reads: Box<[Region]>,
        writes: Box<[Region]>,
    },
    Record {
        event: NameId,
        stream: NameId,
    },
    Wait {
        event: NameId,
        stream: NameId,
    },
    Sync {
        stream: NameId,
    },
    SyncEvent(NameId),
    SyncDevice,
    /// A `sync`, `sync_event` or `poll` that may give up.
    Timed {
        wait: Box<Action>,
        timeout_ms: u64,
    },
    Crash,
    /// A call on a communicator that moves no data. The flags say whether the caller is in the
    /// communicator, and in the parent that it is split from.
    Manage {
        op: CommOp,
        comm: CommName,
        member: bool,
        in_parent: bool,
        /// Where an `init` says that the rank is.
        gpu: Option<u32>,
        /// What is registered or deregistered.
        window: Option<BufferId>,
    },
    BeginCapture {
        graph: NameId,
        stream: NameId,
        mixing: bool,
        ordering: bool,
    },
    /// A call that goes into a graph. It touches no memory and has no parts.
    Captured {
        graph: NameId,
        call: Box<Action>,
    },
    EndCapture(NameId),
    /// Copies of the graph's calls follow, up to a `ReplayEnd`. Those on the stream that began the capture are
    /// on this `stream`. Their other streams and their events have names that nothing written can have.
    Replay {
        graph: NameId,
        stream: NameId,
    },
    ReplayEnd {
        graph: NameId,
        stream: NameId,
    },
    DestroyGraph(NameId),
    GroupStart,
    GroupEnd,
    SpawnStart(NameId),
    SpawnEnd,
    Join(NameId),
}

/// Elements of one buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub buffer: BufferId,
    pub start: u64,
    pub len: u64,
}

/// A collective, a message or a one-sided call; or an `all_to_all_v` that is [taken whole](super::Exchanges), with a count of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub verb: Verb,
    pub comm: CommName,
    /// The communicator's size, or 0 if the caller is not in it.
    pub members: u32,
    pub stream: NameId,
    pub count: u64,
    pub dtype: DType,
    /// `Sum` where nothing is reduced.
    pub op: ReduceOp,
    /// The root; or the peer less the caller's own rank, so that a ring's ranks share their calls.
    pub target: i64,
    pub target_exists: bool,
    pub is_root: bool,
    pub tag: Option<NameId>,
    /// Exactly what this rank reads and writes.
    pub input: Option<Region>,
    pub output: Option<Region>,
    /// Whether those two overlap other than in the in-place form.
    pub bad_overlap: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Put {
    /// It has no output on its own rank.
    pub whole: Transfer,
    /// What it writes on its peer.
    pub into: Option<Region>,
}

/// One of the `_v` forms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uneven {
    /// What the parts have in common, with all that they read and write.
    pub whole: Transfer,
    pub me: CommRank,
    /// Running totals from 0 of `counts` or `send_counts`, and of `counts` or `recv_counts`.
    pub send_offsets: Arc<[u64]>,
    pub recv_offsets: Arc<[u64]>,
}

impl Region {
    pub fn range(self) -> Range<u64> {
        self.start..self.start + self.len
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.start < other.range().end && other.start < self.range().end
    }

    fn part(self, offset: u64, len: u64) -> Option<Self> {
        (len > 0).then_some(Self { start: self.start + offset, len, ..self })
    }
}

impl Action {
    /// The call as it is in the text, whether or not it is captured.
    #[inline]
    pub fn written(&self) -> &Self {
        if let Self::Captured { call, .. } = self { call } else { self }
    }

    /// `None` for the marks of groups, threads and replays.
    pub fn verb(&self) -> Option<Verb> {
        Some(match self {
            Self::Transfer(_) | Self::Uneven(_) | Self::Put(_) => self.whole()?.verb,
            Self::BeginCapture { .. } => Verb::BeginCapture,
            Self::Captured { call, .. } => call.verb()?,
            Self::EndCapture(_) => Verb::EndCapture,
            Self::Replay { .. } => Verb::Replay,
            Self::DestroyGraph(_) => Verb::DestroyGraph,
            Self::Compute { .. } => Verb::Compute,
            Self::Copy { .. } => Verb::Copy,
            Self::Lifetime { verb, .. } => *verb,
            Self::HostAccess { .. } => Verb::HostAccess,
            Self::Record { .. } => Verb::Record,
            Self::Wait { .. } => Verb::Wait,
            Self::Sync { .. } => Verb::Sync,
            Self::SyncEvent(_) => Verb::SyncEvent,
            Self::SyncDevice => Verb::SyncDevice,
            Self::Manage { op, .. } => op.verb(),
            Self::Timed { wait, .. } => wait.verb()?,
            Self::Crash => Verb::Crash,
            Self::GroupStart
            | Self::GroupEnd
            | Self::SpawnStart(_)
            | Self::SpawnEnd
            | Self::Join(_)
            | Self::ReplayEnd { .. } => {
                return None;
            }
        })
    }

    /// A communication call as it was written, unless it is captured.
    pub fn whole(&self) -> Option<&Transfer> {
        match self {
            Self::Transfer(transfer) => Some(transfer),
            Self::Uneven(uneven) => Some(&uneven.whole),
            Self::Put(put) => Some(&put.whole),
            _ => None,
        }
    }

    /// The communicator of an `all_to_all_v` that is taken whole.
    pub fn whole_exchange(&self) -> Option<CommName> {
        match *self {
            Self::Transfer(Transfer { verb: Verb::AllToAllV, comm, .. }) => Some(comm),
            _ => None,
        }
    }

    pub fn comm(&self) -> Option<CommName> {
        match self {
            Self::Manage { comm, .. } => Some(*comm),
            Self::Timed { wait: call, .. } | Self::Captured { call, .. } => call.comm(),
            _ => self.whole().map(|whole| whole.comm),
        }
    }

    /// The graph that it is about, or goes into.
    pub fn graph(&self) -> Option<NameId> {
        match *self {
            Self::BeginCapture { graph, .. }
            | Self::Captured { graph, .. }
            | Self::EndCapture(graph)
            | Self::Replay { graph, .. }
            | Self::ReplayEnd { graph, .. }
            | Self::DestroyGraph(graph) => Some(graph),
            _ => None,
        }
    }

    pub fn stream(&self) -> Option<NameId> {
        match self {
            Self::Compute { stream, .. }
            | Self::Copy { stream, .. }
            | Self::Lifetime { stream, .. }
            | Self::Record { stream, .. }
            | Self::Wait { stream, .. }
            | Self::BeginCapture { stream, .. }
            | Self::Replay { stream, .. }
            | Self::ReplayEnd { stream, .. }
            | Self::Sync { stream } => Some(*stream),
            Self::Timed { wait: call, .. } | Self::Captured { call, .. } => call.stream(),
            _ => self.whole().map(|whole| whole.stream),
        }
    }

    /// All that the call reads, and all that it writes.
    pub fn regions(&self) -> (&[Region], &[Region]) {
        match self {
            Self::Compute { reads, writes, .. } => (reads, writes),
            Self::Copy { from, to, .. } => (std::slice::from_ref(from), std::slice::from_ref(to)),
            _ => self.whole().map_or((&[], &[]), |whole| (whole.input.as_slice(), whole.output.as_slice())),
        }
    }

    /// The same, with the calls that change no values. An `alloc` and a `free` count as writes.
    pub fn touched_regions(&self) -> (&[Region], &[Region]) {
        match self {
            Self::Lifetime { verb: Verb::Alloc | Verb::Free, whole, .. } => {
                (&[], std::slice::from_ref(whole))
            }
            Self::HostAccess { reads, writes } => (reads, writes),
            _ => self.regions(),
        }
    }

    /// The operations that this call stands for. A `wait_signal` has one for each signal.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = Transfer> {
        let count = match self {
            Self::Uneven(uneven) => uneven.whole.verb.parts_per_member() * uneven.whole.members,
            Self::Transfer(Transfer { verb: Verb::WaitSignal, count, .. }) => *count as u32,
            _ => u32::from(matches!(self, Self::Transfer(_) | Self::Put(_))),
        };
        (0..count).map(|part| self.part(part))
    }

    #[inline(always)]
    pub fn part(&self, part: u32) -> Transfer {
        match self {
            Self::Transfer(transfer) => *transfer,
            Self::Uneven(uneven) => uneven.part(part as usize),
            Self::Put(put) => put.whole,
            _ => unreachable!("only communication calls have parts"),
        }
    }

    /// How many elements a communication call reads and writes, on a member of its communicator.
    pub fn touched_elements(&self) -> (u64, u64) {
        match self {
            Self::Transfer(transfer) => {
                let (reads, writes) = transfer.multiples();
                (reads * transfer.count, writes * transfer.count)
            }
            Self::Uneven(uneven) => uneven.touched_elements(),
            Self::Put(put) => (put.whole.count, 0),
            _ => (0, 0),
        }
    }

    /// By how much it changes the number of open groups.
    pub fn opens_groups(&self) -> i32 {
        i32::from(matches!(self, Self::GroupStart)) - i32::from(matches!(self, Self::GroupEnd))
    }

    /// The same for groups, threads and replays together.
    pub fn opens_blocks(&self) -> i32 {
        self.opens_groups() + i32::from(matches!(self, Self::SpawnStart(_) | Self::Replay { .. }))
            - i32::from(matches!(self, Self::SpawnEnd | Self::ReplayEnd { .. }))
    }

    /// Whether it only queues work that needs no other rank, or only concerns memory, and so never holds the host.
    pub fn is_stream_work(&self) -> bool {
        matches!(self, Self::Compute { .. } | Self::Copy { .. } | Self::Record { .. } | Self::Wait { .. })
            || matches!(self, Self::Lifetime { .. } | Self::HostAccess { .. })
    }

    pub(crate) fn rename(&mut self, new: &impl Fn(NameId) -> NameId) {
        let (name, other) = match self {
            Self::Transfer(Transfer { stream, tag, .. }) | Self::Compute { stream, tag, .. } => {
                (stream, tag.as_mut())
            }
            Self::Uneven(uneven) => (&mut uneven.whole.stream, uneven.whole.tag.as_mut()),
            Self::Put(put) => (&mut put.whole.stream, None),
            Self::Record { event: name, stream }
            | Self::Wait { event: name, stream }
            | Self::BeginCapture { graph: name, stream, .. }
            | Self::Replay { graph: name, stream }
            | Self::ReplayEnd { graph: name, stream } => (stream, Some(name)),
            Self::Captured { graph, call } => {
                call.rename(new);
                (graph, None)
            }
            Self::Copy { stream: name, .. }
            | Self::Lifetime { stream: name, .. }
            | Self::Sync { stream: name }
            | Self::SyncEvent(name)
            | Self::EndCapture(name)
            | Self::DestroyGraph(name)
            | Self::SpawnStart(name)
            | Self::Join(name) => (name, None),
            Self::Timed { wait, .. } => return wait.rename(new),
            Self::SyncDevice
            | Self::HostAccess { .. }
            | Self::Crash
            | Self::Manage { .. }
            | Self::GroupStart
            | Self::GroupEnd
            | Self::SpawnEnd => return,
        };
        other.into_iter().chain([name]).for_each(|name| *name = new(*name));
    }

    /// A call that can be captured, on another stream, and with another event if it has one.
    pub(crate) fn moved(&self, to: NameId, mut new_event: impl FnMut(NameId) -> NameId) -> Self {
        let mut moved = self.clone();
        match &mut moved {
            Self::Transfer(Transfer { stream, .. })
            | Self::Compute { stream, .. }
            | Self::Copy { stream, .. }
            | Self::Lifetime { stream, .. } => *stream = to,
            Self::Uneven(uneven) => uneven.whole.stream = to,
            Self::Put(put) => put.whole.stream = to,
            Self::Record { event, stream } | Self::Wait { event, stream } => {
                (*event, *stream) = (new_event(*event), to)
            }
            _ => {}
        }
        moved
    }

    /// This call without what has no bearing on who waits for whom: its buffers, some counts, and whether
    /// its rank is the root, which the job knows.
    pub(crate) fn shape(&self) -> Self {
        let bare = |whole: Transfer| {
            let count = if whole.awaits_everyone() { whole.count.min(1) } else { whole.count };
            let members = if whole.ignores_members() { whole.members.min(2) } else { whole.members };
            let is_root = whole.is_root && whole.verb.is_made_of_messages();
            Transfer { count, members, is_root, input: None, output: None, bad_overlap: false, ..whole }
        };
        match self {
            Self::Transfer(transfer) => Self::Transfer(bare(*transfer)),
            Self::Uneven(uneven) => {
                let me = if uneven.whole.verb == Verb::AllToAllV { uneven.me } else { CommRank(0) };
                Self::Uneven(Box::new(Uneven { whole: bare(uneven.whole), me, ..(**uneven).clone() }))
            }
            Self::Put(put) => Self::Put(Box::new(Put { whole: bare(put.whole), into: None })),
            Self::Captured { graph, call } => Self::Captured { graph: *graph, call: Box::new(call.shape()) },
            &Self::Compute { stream, .. } | &Self::Copy { stream, .. } => {
                Self::Compute { stream, reads: Box::default(), writes: Box::default(), tag: None }
            }
            &Self::Lifetime { verb, stream, .. } => {
                Self::Lifetime { verb, stream, whole: Region { buffer: BufferId(0), start: 0, len: 0 } }
            }
            Self::HostAccess { .. } => Self::HostAccess { reads: Box::default(), writes: Box::default() },
            &Self::Manage { op, comm, member, in_parent, .. } => {
                Self::Manage { op, comm, member, in_parent, gpu: None, window: None }
            }
            other => other.clone(),
        }
    }
}

impl Transfer {
    pub fn peer(&self, me: CommRank) -> i64 {
        self.target.wrapping_add(me.0.into())
    }

    pub fn size_bytes(&self) -> u64 {
        self.count * self.dtype.size_bytes() as u64
    }

    /// Whether this takes part in a kernel. NCCL drops a collective of count 0, and makes one on a
    /// single rank a plain copy (`taskAppend` in enqueue.cc).
    pub fn is_launched(&self) -> bool {
        self.target_exists && (self.verb.has_peer() || (self.count > 0 && self.members > 1))
    }

    /// Whether it waits for every member, whatever its size.
    pub(crate) fn awaits_everyone(&self) -> bool {
        matches!(self.verb, Verb::AllReduce | Verb::AllGather | Verb::ReduceScatter | Verb::AllToAll)
    }

    /// Whether a plan asks only if it has other members, and not how many.
    pub(crate) fn ignores_members(&self) -> bool {
        self.awaits_everyone() && !self.verb.is_made_of_messages()
    }

    /// How many times `count` this rank reads and writes.
    pub fn multiples(&self) -> (u64, u64) {
        let (all, root) = (u64::from(self.members), u64::from(self.is_root));
        match self.verb {
            Verb::AllReduce => (1, 1),
            Verb::AllGather => (1, all),
            Verb::ReduceScatter => (all, 1),
            Verb::AllToAll => (all, all),
            Verb::Broadcast => (root, 1),
            Verb::Reduce => (1, root),
            Verb::Gather => (1, root * all),
            Verb::Scatter => (root * all, 1),
            Verb::Send | Verb::Put => (1, 0),
            Verb::Signal | Verb::WaitSignal => (0, 0),
            Verb::Recv => (0, 1),
            other => unreachable!("`{other}` is no single transfer"),
        }
    }

    /// The sends and recvs that NCCL makes of an `all_to_all`, a `gather` or a `scatter` on the member
    /// `me`, each with its number as a part of the call. Part 0 is the whole.
    pub(crate) fn messages(self, me: CommRank) -> impl Iterator<Item = (u32, Self)> {
        let root = self.target as u32;
        let members = if self.is_root || !self.verb.has_root() { 0..self.members } else { root..root + 1 };
        let parts = members.flat_map(|member| [2 * member + 1, 2 * member + 2]);
        parts.map(move |part| (part, self.message(me, part))).filter(move |(_, message)| {
            let is_with_root = message.peer(me) == self.target;
            match (self.verb, message.verb) {
                (Verb::Gather, Verb::Send) | (Verb::Scatter, Verb::Recv) => is_with_root,
                (Verb::Gather | Verb::Scatter, _) => self.is_root,
                _ => true,
            }
        })
    }

    pub(crate) fn message(self, me: CommRank, part: u32) -> Self {
        let (member, sends) = (u64::from((part - 1) / 2), part % 2 == 1);
        let (verb, region, multiple) = match sends {
            true => (Verb::Send, self.input, self.multiples().0),
            false => (Verb::Recv, self.output, self.multiples().1),
        };
        let offset = if multiple > 1 { member * self.count } else { 0 };
        let region = region.and_then(|region| region.part(offset, self.count));
        let (input, output) = if sends { (region, None) } else { (None, region) };
        Self { verb, target: member as i64 - i64::from(me.0), is_root: false, input, output, ..self }
    }

    /// How far `in` starts after `out` in the in-place form, if there is one (NCCL's manual,
    /// "In-place Operations").
    pub fn in_place_shift(&self, me: CommRank) -> Option<i64> {
        let own_part = (self.count as i64).saturating_mul(me.0.into());
        match self.verb {
            Verb::AllGather | Verb::Gather => Some(own_part),
            Verb::ReduceScatter | Verb::Scatter => Some(-own_part),
            Verb::AllToAll => None,
            _ => Some(0),
        }
    }

    #[must_use]
    pub(crate) fn with_regions(
        mut self,
        me: CommRank,
        input: Option<Region>,
        output: Option<Region>,
    ) -> Self {
        (self.input, self.output) = (input, output);
        self.bad_overlap = input.zip(output).is_some_and(|(a, b)| {
            a.overlaps(b) && self.in_place_shift(me) != Some(a.start as i64 - b.start as i64)
        });
        self
    }
}

impl Uneven {
    pub(crate) fn touched_elements(&self) -> (u64, u64) {
        let (sent, received, me) = (&self.send_offsets, &self.recv_offsets, self.me.index());
        let (own, members) = (sent[me + 1] - sent[me], sent.len() - 1);
        match self.whole.verb {
            Verb::AllGatherV => (own, received[members]),
            Verb::ReduceScatterV => (sent[members], own),
            _ => (sent[members], received[members]),
        }
    }

    fn part(&self, part: usize) -> Transfer {
        let Transfer { input, output, .. } = self.whole;
        let (verb, member, offsets) = match self.whole.verb {
            Verb::AllGatherV => (Verb::Broadcast, part, &self.recv_offsets),
            Verb::ReduceScatterV => (Verb::Reduce, part, &self.send_offsets),
            _ if part.is_multiple_of(2) => (Verb::Send, part / 2, &self.send_offsets),
            _ => (Verb::Recv, part / 2, &self.recv_offsets),
        };
        let count = offsets[member + 1] - offsets[member];
        let is_root = verb.has_root() && member == self.me.index();
        let own = |region: Option<Region>| region.filter(|_| is_root);
        let members_part = |region: Option<Region>| region?.part(offsets[member], count);
        let (input, output) = match verb {
            Verb::Broadcast => (own(input), members_part(output)),
            Verb::Reduce => (members_part(input), own(output)),
            Verb::Send => (members_part(input), None),
            _ => (None, members_part(output)),
        };
        let target = member as i64 - if verb.is_message() { i64::from(self.me.0) } else { 0 };
        Transfer { verb, count, target, is_root, ..self.whole }.with_regions(self.me, input, output)
    }
}
