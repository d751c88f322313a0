//! What each rank calls, after all expressions are evaluated.
//!
//! Calls are interned and relative to the caller, so ranks that behave alike share one [`CallList`].

mod call;
mod captures;
mod comms;
mod display;
mod exchanges;
mod frame;
mod names;
mod origin;
mod shared_threads;
mod threads;

pub use call::{Action, Call, Put, Region, Transfer, Uneven};
pub use captures::{Captures, Refusal};
pub(crate) use comms::Seats;
pub use comms::{CommDecl, Comms, Seat, Shrink};
pub use exchanges::{Exchanges, UnequalPart};
pub use frame::{Condition, ConditionKind, Frame, own_frame, shared_frames, without_wrappers};
pub use names::Names;
pub use origin::{Origin, Origins, origin_at};
pub use shared_threads::{SharedThreads, Visit};
pub use threads::Threads;

use rayon::prelude::*;

use crate::code::Code;
use crate::{CallPos, CommOp, DType, Favours, IndexSet, Problem, Span, Verb, WorldRank};

/// Fewer calls than this, in all call lists, are not worth threads.
const THREADED_CALLS: usize = 1 << 16;

#[derive(Debug)]
pub struct Program {
    pub comms: Comms,
    pub buffers: Vec<BufferDecl>,
    pub names: Names,
    pub call_lists: Vec<CallList>,
    /// What the file's `assume` statements grant.
    pub assumed: Favours,
    pub buffer_limit: crate::progress::BufferLimit,
    pub warnings: Vec<Problem>,
    pub shared_threads: SharedThreads,
    pub exchanges: Exchanges,
    pub(crate) has_threads: bool,
    pub(crate) calls: IndexSet<Call>,
    pub(crate) call_list_of: Vec<u32>,
    /// What the calls were made from. A report walks it again to find a call's loop variables.
    pub(crate) code: Code,
    pub origins: Origins,
}

/// One list of calls, with every rank that makes exactly these.
#[derive(Debug)]
pub struct CallList {
    pub(crate) calls: Vec<u32>,
    pub ranks: Vec<WorldRank>,
}

#[derive(Clone, Debug)]
pub struct BufferDecl {
    pub name: String,
    pub dtype: DType,
    pub span: Span,
}

fn spread<I: Sync, T: Send>(
    items: &[I],
    calls: impl Fn(&I) -> usize,
    work: impl Fn(&I) -> T + Send + Sync,
) -> Vec<T> {
    match items.iter().map(calls).sum::<usize>() < THREADED_CALLS {
        true => items.iter().map(work).collect(),
        false => items.par_iter().map(work).collect(),
    }
}

impl Program {
    pub fn world_size(&self) -> usize {
        self.call_list_of.len()
    }

    pub fn ranks(&self) -> impl Iterator<Item = WorldRank> + use<> {
        (0..self.world_size()).map(WorldRank::new)
    }

    fn call_list(&self, rank: WorldRank) -> &CallList {
        &self.call_lists[self.call_list_of[rank.index()] as usize]
    }

    /// For each rank, a number that is equal where the counts that plans leave out are.
    pub fn count_classes(&self) -> Vec<u32> {
        let count = |&id: &u32| {
            self.calls[id as usize]
                .action
                .written()
                .whole()
                .filter(|it| it.awaits_everyone())
                .map(|it| it.count)
        };
        let mut known = IndexSet::<Vec<u64>>::default();
        let mut class = |list: &CallList| known.insert_full(list.calls.iter().filter_map(count).collect()).0;
        let classes = Vec::from_iter(self.call_lists.iter().map(&mut class));
        self.call_list_of.iter().map(|&list| classes[list as usize] as u32).collect()
    }

    pub fn call(&self, rank: WorldRank, at: CallPos) -> &Call {
        &self.calls[self.call_list(rank).calls[at.index()] as usize]
    }

    /// One of the collectives, sends and recvs that a communication call stands for.
    #[inline]
    pub fn part(&self, rank: WorldRank, at: CallPos, part: u32) -> Transfer {
        match self.call(rank, at).action.written() {
            Action::Transfer(whole) if part > 0 && whole.verb.is_made_of_messages() => {
                whole.message(self.comms.seat(whole.comm, rank).expect("a member's call").rank, part)
            }
            action => action.part(part),
        }
    }

    pub fn calls(&self, rank: WorldRank) -> impl Iterator<Item = (CallPos, &Call)> {
        let ids = self.call_list(rank).calls.iter().enumerate();
        ids.map(|(at, &id)| (CallPos::new(at), &self.calls[id as usize]))
    }

    /// Those that stand in the text: all but the copies after a `replay`, and the mark of their end.
    pub fn written_calls(&self, rank: WorldRank) -> impl Iterator<Item = (CallPos, &Call)> {
        let mut is_copy = false;
        self.calls(rank).filter(move |(_, call)| {
            let next_is_copy = match call.action {
                Action::Replay { .. } => true,
                Action::ReplayEnd { .. } => false,
                _ => is_copy,
            };
            !std::mem::replace(&mut is_copy, next_is_copy)
        })
    }

    /// The `replay` that makes the call `at`, if that is a copy.
    pub fn replay_of(&self, rank: WorldRank, at: CallPos) -> Option<CallPos> {
        let earlier = (0..at.0).rev().map(CallPos).take_while(|_| self.has_graphs());
        let mut open =
            earlier.take_while(|&at| !matches!(self.call(rank, at).action, Action::ReplayEnd { .. }));
        open.find(|&at| matches!(self.call(rank, at).action, Action::Replay { .. }))
    }

    /// For such a copy, the last call that its statement put in the graph.
    pub fn captured_at(&self, rank: WorldRank, at: CallPos) -> Option<CallPos> {
        let (replay, span) = (self.replay_of(rank, at)?, self.call(rank, at).span);
        let graph = self.call(rank, replay).action.graph();
        let is_it = |call: &Call| call.span == span && call.action.graph() == graph;
        (0..replay.0).map(CallPos).rfind(|&earlier| is_it(self.call(rank, earlier)))
    }

    /// How many calls and marks the call `at` adds to those of the text. `at` may be past the last.
    pub(crate) fn copies_after(&self, rank: WorldRank, at: CallPos) -> usize {
        let later = self.call_list(rank).calls.get(at.index()..).unwrap_or_default();
        let mut actions = later.iter().map(|&id| &self.calls[id as usize].action);
        match actions.next() {
            Some(Action::Replay { .. }) => {
                1 + actions.take_while(|action| !matches!(action, Action::ReplayEnd { .. })).count()
            }
            _ => 0,
        }
    }

    pub fn has_graphs(&self) -> bool {
        self.code.has_graphs
    }

    /// The result of `work` on each call list, in order. Long call lists are spread over threads.
    pub fn each_call_list<T: Send>(&self, work: impl Fn(&CallList) -> T + Send + Sync) -> Vec<T> {
        spread(&self.call_lists, |call_list| call_list.calls.len(), work)
    }

    /// The same for some ranks.
    pub(crate) fn each_of<T: Send>(
        &self,
        ranks: &[WorldRank],
        work: impl Fn(WorldRank) -> T + Sync,
    ) -> Vec<T> {
        spread(ranks, |&rank| self.call_list(rank).calls.len(), |&rank| work(rank))
    }

    /// What the `at` of the call at `span` says. A group or an `async` block has its first call's.
    pub fn origin(&self, span: Span) -> Option<&Origin> {
        self.origins.origin(span)
    }

    /// Of all ranks together, without the marks of groups and threads.
    pub fn call_count(&self) -> u64 {
        let is_call: Vec<_> = self.calls.iter().map(|call| call.action.verb().is_some()).collect();
        let per_rank =
            |call_list: &CallList| call_list.calls.iter().filter(|&&id| is_call[id as usize]).count();
        self.call_lists
            .iter()
            .map(|call_list| per_rank(call_list) as u64 * call_list.ranks.len() as u64)
            .sum()
    }

    /// Whether some rank makes a collective, a send, a recv or a `host_barrier`.
    pub fn communicates(&self) -> bool {
        self.calls.iter().any(|call| {
            call.action.written().whole().is_some() || call.action.verb() == Some(Verb::HostBarrier)
        })
    }

    pub fn any_call(&self, test: impl Fn(&Action) -> bool) -> bool {
        self.calls.iter().any(|call| test(&call.action))
    }

    pub fn has_abort(&self) -> bool {
        self.comms.decls.iter().any(|decl| decl.is_aborted)
    }

    /// Whether some rank crashes or stops work, which leaves outputs undefined.
    pub fn stops_work(&self) -> bool {
        self.calls.iter().any(|call| match call.action {
            Action::Crash | Action::Manage { op: CommOp::Abort | CommOp::Revoke, .. } => true,
            Action::Manage { op: CommOp::Init, comm, .. } => {
                self.comms.decl(comm).shrink.is_some_and(|shrink| shrink.aborting)
            }
            _ => false,
        })
    }

    /// Whether `rank` could crash in place of its call `at`, which may be one past its last.
    pub fn can_crash(&self, rank: WorldRank, at: CallPos) -> bool {
        rank.index() < self.world_size()
            && self.shared_threads.is_empty()
            && (1.max(at.index())..).contains(&self.call_list(rank).calls.len())
            && self.calls(rank).take(at.index()).all(|(_, call)| call.action != Action::Crash)
            && self.calls(rank).take(at.index()).map(|(_, call)| call.action.opens_blocks()).sum::<i32>() == 0
    }

    /// Calls `visit` with `rank` crashing in place of its call `at`, as it [can](Self::can_crash).
    pub fn with_crash<T>(&mut self, rank: WorldRank, at: CallPos, visit: impl FnOnce(&Self) -> T) -> T {
        if self.call_list(rank).ranks.len() > 1 {
            let shared = &mut self.call_lists[self.call_list_of[rank.index()] as usize];
            shared.ranks.retain(|&other| other != rank);
            let own = CallList { calls: shared.calls.clone(), ranks: vec![rank] };
            self.call_list_of[rank.index()] = self.call_lists.len() as u32;
            self.call_lists.push(own);
        }
        let call_list = self.call_list_of[rank.index()] as usize;
        let whole = std::mem::take(&mut self.call_lists[call_list].calls);
        // It stands at the start of the call that it replaces, or at the end of the last.
        let near = self.calls[whole[at.index().min(whole.len() - 1)] as usize].span;
        let byte = if at.index() < whole.len() { near.start } else { near.end };
        let span = Span { start: byte, end: byte };
        let (crash, is_new) = self.calls.insert_full(Call { span, action: Action::Crash });
        self.call_lists[call_list].calls = [&whole[..at.index()], &[crash as u32]].concat();
        let result = visit(self);
        self.call_lists[call_list].calls = whole;
        self.calls.truncate(self.calls.len() - usize::from(is_new));
        result
    }
}
