//! Communicators: which one a name stands for on each rank, and who is in it.

use rustc_hash::FxHashMap;

use crate::{CommId, CommName, CommRank, Span, WorldRank};

#[derive(Debug, Default)]
pub struct Comms {
    pub(crate) decls: Vec<CommDecl>,
    instances: Vec<(CommName, Vec<WorldRank>)>,
}

#[derive(Debug)]
pub struct CommDecl {
    pub name: String,
    /// `None` for `world`.
    pub span: Option<Span>,
    /// The parent, if this is a split.
    pub parent: Option<CommName>,
    pub shrink: Option<Shrink>,
    /// The parent, if this is that with more members.
    pub grown_from: Option<CommName>,
    pub nonblocking: bool,
    /// Whether any rank calls `init` on this name.
    pub needs_init: bool,
    /// Whether some rank aborts or revokes it.
    pub is_aborted: bool,
    pub desc: Option<String>,
    pub(crate) seats: Seats,
}

/// How a communicator is made from the members that remain of another.
#[derive(Clone, Copy, Debug)]
pub struct Shrink {
    pub parent: CommName,
    /// Whether its `init` first stops the work on the parent.
    pub aborting: bool,
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub comm: CommId,
    pub rank: CommRank,
}

#[derive(Debug)]
pub(crate) enum Seats {
    /// One list for all ranks, most of which may be outside it.
    Listed(CommId, FxHashMap<WorldRank, CommRank>),
    /// For each world rank, what the name stands for there and the rank's place in it.
    PerRank(Vec<Option<(CommId, Option<CommRank>)>>),
}

impl Comms {
    pub const WORLD: CommName = CommName(0);

    pub fn decl(&self, name: CommName) -> &CommDecl {
        &self.decls[name.index()]
    }

    /// Whether `init` returns at once. For a split or a shrink that takes a `nonblocking` parent too, as
    /// NCCL goes by the parent's mode (`ncclCommInitChildComm`).
    pub fn inits_in_background(&self, name: CommName) -> bool {
        self.decl(name).nonblocking && self.made_from(name).is_none_or(|parent| self.decl(parent).nonblocking)
    }

    /// The parent that stays busy until the `init` of `name` is polled.
    pub fn kept_busy_by_init(&self, name: CommName) -> Option<CommName> {
        self.made_from(name).filter(|_| self.inits_in_background(name))
    }

    /// The parent of a split or a shrink.
    pub fn made_from(&self, name: CommName) -> Option<CommName> {
        self.decl(name).parent.or(self.decl(name).shrink.map(|shrink| shrink.parent))
    }

    pub fn names(&self) -> impl Iterator<Item = CommName> + use<> {
        (0..self.decls.len()).map(CommName::new)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = CommId> + ExactSizeIterator + use<> {
        (0..self.instances.len()).map(CommId::new)
    }

    pub fn name_of(&self, comm: CommId) -> CommName {
        self.instances[comm.index()].0
    }

    /// In communicator-rank order.
    pub fn members(&self, comm: CommId) -> &[WorldRank] {
        &self.instances[comm.index()].1
    }

    /// What `name` stands for on `rank`, which need not be a member of it.
    pub fn meaning(&self, name: CommName, rank: WorldRank) -> Option<CommId> {
        self.lookup(name, rank).map(|(comm, _)| comm)
    }

    pub fn seat(&self, name: CommName, rank: WorldRank) -> Option<Seat> {
        let (comm, rank) = self.lookup(name, rank)?;
        Some(Seat { comm, rank: rank? })
    }

    #[inline]
    fn lookup(&self, name: CommName, rank: WorldRank) -> Option<(CommId, Option<CommRank>)> {
        match &self.decl(name).seats {
            Seats::Listed(comm, places) => Some((*comm, places.get(&rank).copied())),
            Seats::PerRank(seats) => seats[rank.index()],
        }
    }

    /// Adds a communicator to the name that will be declared next.
    pub(crate) fn add_instance(&mut self, members: Vec<WorldRank>) -> CommId {
        self.instances.push((CommName::new(self.decls.len()), members));
        CommId::new(self.instances.len() - 1)
    }
}
