//! What each verb of the language is. [`Verb::spec`] is the one table, and has no wildcard, so a new
//! verb does not compile until it has a row. `docs/internals/architecture.md` has the other steps.

use crate::words::words;
use crate::{Attr, Namespace};

words! {
    /// The first word of a call.
    Verb {
        AllReduce = "all_reduce", ReduceScatter = "reduce_scatter", AllGather = "all_gather",
        AllToAll = "all_to_all", Broadcast = "broadcast", Gather = "gather", Scatter = "scatter",
        Reduce = "reduce", Send = "send", Recv = "recv", AllGatherV = "all_gather_v",
        ReduceScatterV = "reduce_scatter_v", AllToAllV = "all_to_all_v", Compute = "compute",
        Copy = "copy", Record = "record", Wait = "wait", Sync = "sync", SyncEvent = "sync_event",
        SyncDevice = "sync_device", HostBarrier = "host_barrier", Init = "init",
        Destroy = "destroy", Poll = "poll", Finalize = "finalize", Abort = "abort", Crash = "crash",
        Alloc = "alloc", Free = "free", RecordStream = "record_stream", HostAccess = "host_access",
        BeginCapture = "begin_capture", EndCapture = "end_capture", Replay = "replay",
        DestroyGraph = "destroy_graph", Register = "register", Deregister = "deregister",
        Put = "put", Signal = "signal", WaitSignal = "wait_signal", Revoke = "revoke",
    }
}

/// What sort of call a verb makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbClass {
    Collective,
    /// A send or a recv.
    Message,
    /// A `put`, a `signal` or a `wait_signal`.
    OneSided,
    /// A `_v` form, which stands for so many calls for each member.
    Uneven {
        parts_per_member: u32,
    },
    /// Work on a stream that needs no other rank, and never holds the host.
    StreamWork,
    /// It changes no values and waits for nothing, and so matters only to races.
    Memory,
    /// The host waits for its own device.
    HostWait,
    /// A step in a communicator's life.
    Comm(CommOp),
    /// A step in a CUDA graph's life.
    Graph,
    Crash,
}

/// A call on a communicator that moves no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CommOp {
    HostBarrier,
    Init,
    Poll,
    Finalize,
    Destroy,
    Abort,
    Revoke,
    Register,
    Deregister,
}

/// Whether a call may stand inside a `group`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InGroup {
    Allowed,
    /// As `ncclCommInitAll` does for the devices of one thread.
    WithSharedThread,
    Refused,
}

pub(crate) struct VerbSpec {
    pub class: VerbClass,
    /// What the word after the verb names.
    pub subject: Option<Namespace>,
    pub required: &'static [Attr],
    pub optional: &'static [Attr],
    pub in_group: InGroup,
}

impl Verb {
    #[inline]
    #[deny(clippy::wildcard_enum_match_arm)]
    #[rustfmt::skip]
    pub(crate) fn spec(self) -> VerbSpec {
        use Attr::*;
        use InGroup::*;
        use VerbClass::*;
        const MOVES: &[Attr] = &[Dtype, In, Out, Tag, Stream];
        const REDUCES: &[Attr] = &[Op, Dtype, In, Out, Tag, Stream];
        let [comm, event, whole, graph] = [Namespace::Comm, Namespace::Event, Namespace::Buffer, Namespace::Graph].map(Some);
        let [rooted_parts, paired_parts] = [1, 2].map(|parts_per_member| Uneven { parts_per_member });
        let row = |class, subject, required, optional, in_group| VerbSpec { class, subject, required, optional, in_group };
        match self {
            Self::AllReduce      => row(Collective,                comm,  &[Count][..],              REDUCES,                     Allowed),
            Self::ReduceScatter  => row(Collective,                comm,  &[Count],                  REDUCES,                     Allowed),
            Self::AllGather      => row(Collective,                comm,  &[Count],                  MOVES,                       Allowed),
            Self::AllToAll       => row(Collective,                comm,  &[Count],                  MOVES,                       Allowed),
            Self::Broadcast      => row(Collective,                comm,  &[Count, Root],            MOVES,                       Allowed),
            Self::Gather         => row(Collective,                comm,  &[Count, Root],            MOVES,                       Allowed),
            Self::Scatter        => row(Collective,                comm,  &[Count, Root],            MOVES,                       Allowed),
            Self::Reduce         => row(Collective,                comm,  &[Count, Root],            REDUCES,                     Allowed),
            Self::Send           => row(Message,                   comm,  &[Peer, Count],            MOVES,                       Allowed),
            Self::Recv           => row(Message,                   comm,  &[Peer, Count],            MOVES,                       Allowed),
            Self::AllGatherV     => row(rooted_parts,              comm,  &[Counts],                 MOVES,                       Allowed),
            Self::ReduceScatterV => row(rooted_parts,              comm,  &[Counts],                 REDUCES,                     Allowed),
            Self::AllToAllV      => row(paired_parts,              comm,  &[SendCounts, RecvCounts], MOVES,                       Allowed),
            Self::Compute        => row(StreamWork,                None,  &[],                       &[Read, Write, Tag, Stream], Allowed),
            Self::Copy           => row(StreamWork,                None,  &[From, To],               &[Stream],                   Allowed),
            Self::Record         => row(StreamWork,                event, &[],                       &[Stream],                   Allowed),
            Self::Wait           => row(StreamWork,                event, &[],                       &[Stream],                   Allowed),
            Self::Sync           => row(HostWait,                  None,  &[],                       &[Stream, Timeout],          Allowed),
            Self::SyncEvent      => row(HostWait,                  event, &[],                       &[Timeout],                  Allowed),
            Self::SyncDevice     => row(HostWait,                  None,  &[],                       &[],                         Allowed),
            Self::HostBarrier    => row(Comm(CommOp::HostBarrier), comm,  &[],                       &[],                         Allowed),
            Self::Init           => row(Comm(CommOp::Init),        comm,  &[],                       &[Gpu],                      WithSharedThread),
            Self::Destroy        => row(Comm(CommOp::Destroy),     comm,  &[],                       &[],                         Refused),
            Self::Poll           => row(Comm(CommOp::Poll),        comm,  &[],                       &[Timeout],                  Refused),
            Self::Finalize       => row(Comm(CommOp::Finalize),    comm,  &[],                       &[],                         WithSharedThread),
            Self::Abort          => row(Comm(CommOp::Abort),       comm,  &[],                       &[],                         Allowed),
            Self::Crash          => row(Crash,                     None,  &[],                       &[],                         Refused),
            Self::Alloc          => row(Memory,                    whole, &[],                       &[Stream],                   Refused),
            Self::Free           => row(Memory,                    whole, &[],                       &[Stream],                   Refused),
            Self::RecordStream   => row(Memory,                    whole, &[],                       &[Stream],                   Allowed),
            Self::HostAccess     => row(Memory,                    None,  &[],                       &[Read, Write],              Allowed),
            Self::BeginCapture   => row(Graph,                     graph, &[],                       &[Stream, Mixing, Ordering], Refused),
            Self::EndCapture     => row(Graph,                     graph, &[],                       &[],                         Refused),
            Self::Replay         => row(Graph,                     graph, &[],                       &[Stream],                   Refused),
            Self::DestroyGraph   => row(Graph,                     graph, &[],                       &[],                         Refused),
            Self::Register       => row(Comm(CommOp::Register),    comm,  &[Window],                 &[],                         WithSharedThread),
            Self::Deregister     => row(Comm(CommOp::Deregister),  comm,  &[Window],                 &[],                         Refused),
            Self::Put            => row(OneSided,                  comm,  &[Peer, Count],            &[Dtype, In, Out, Stream],   Allowed),
            Self::Signal         => row(OneSided,                  comm,  &[Peer],                   &[Stream],                   Allowed),
            Self::WaitSignal     => row(OneSided,                  comm,  &[Peer],                   &[Count, Stream],            Allowed),
            Self::Revoke         => row(Comm(CommOp::Revoke),      comm,  &[],                       &[],                         Refused),
        }
    }

    #[inline]
    pub fn class(self) -> VerbClass {
        self.spec().class
    }

    #[inline]
    pub fn communicates(self) -> bool {
        match self.class() {
            VerbClass::Collective | VerbClass::Message | VerbClass::OneSided | VerbClass::Uneven { .. } => {
                true
            }
            VerbClass::StreamWork
            | VerbClass::Memory
            | VerbClass::HostWait
            | VerbClass::Comm(_)
            | VerbClass::Graph
            | VerbClass::Crash => false,
        }
    }

    #[inline]
    pub fn is_message(self) -> bool {
        self.class() == VerbClass::Message
    }

    #[inline]
    pub fn is_one_sided(self) -> bool {
        self.class() == VerbClass::OneSided
    }

    #[inline]
    pub fn has_peer(self) -> bool {
        self.is_message() || self.is_one_sided()
    }

    /// Whether it leaves work to the background on a `nonblocking` communicator.
    pub fn needs_poll(self) -> bool {
        self.communicates() || matches!(self, Self::Init | Self::Finalize | Self::Register | Self::Revoke)
    }

    /// The verb of the call that meets this one on another rank.
    #[must_use]
    pub fn counterpart(self) -> Self {
        match self {
            Self::Send => Self::Recv,
            Self::Recv => Self::Send,
            Self::Put | Self::Signal => Self::WaitSignal,
            Self::WaitSignal => Self::Signal,
            same => same,
        }
    }

    /// Whether it is a collective that NCCL makes of sends and recvs, in their queues (`taskAppend`).
    pub fn is_made_of_messages(self) -> bool {
        matches!(self, Self::AllToAll | Self::Gather | Self::Scatter)
    }

    /// How many calls an uneven form stands for, for each member. 0 for any other verb.
    #[inline]
    pub fn parts_per_member(self) -> u32 {
        if let VerbClass::Uneven { parts_per_member } = self.class() { parts_per_member } else { 0 }
    }

    #[inline]
    pub fn has_root(self) -> bool {
        self.spec().required.contains(&Attr::Root)
    }

    #[inline]
    pub fn reduces(self) -> bool {
        self.spec().optional.contains(&Attr::Op)
    }

    #[inline]
    pub fn takes(self, attr: Attr) -> bool {
        self.spec().required.contains(&attr) || self.spec().optional.contains(&attr)
    }
}

impl CommOp {
    pub fn verb(self) -> Verb {
        match self {
            Self::HostBarrier => Verb::HostBarrier,
            Self::Init => Verb::Init,
            Self::Poll => Verb::Poll,
            Self::Finalize => Verb::Finalize,
            Self::Destroy => Verb::Destroy,
            Self::Abort => Verb::Abort,
            Self::Revoke => Verb::Revoke,
            Self::Register => Verb::Register,
            Self::Deregister => Verb::Deregister,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_communicators_verb_and_its_op_name_each_other() {
        for &verb in Verb::ALL {
            if let VerbClass::Comm(op) = verb.class() {
                assert_eq!(op.verb(), verb);
            }
        }
    }
}
