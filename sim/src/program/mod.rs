//! What each rank calls, after all expressions are evaluated.
//!
//! Calls are interned and relative to the caller, so ranks that behave alike share one [`Script`].

mod call;
mod comms;
mod display;
mod names;
mod origin;
mod threads;

pub use call::{Action, Call, Region, Transfer, Uneven};
pub(crate) use comms::Seats;
pub use comms::{CommDecl, Comms, Seat, Shrink};
pub use names::Names;
pub use origin::{Origin, origin_at, printable};
pub use threads::Threads;

use rayon::prelude::*;

use crate::expand::{Code, Teams};
use crate::{CallPos, DType, Favours, IndexSet, Problem, Span, Verb, WorldRank};

/// The largest message that is buffered, unless the schedule or the user says otherwise.
pub const DEFAULT_BUFFER_LIMIT_BYTES: u64 = 256 << 20;

/// Fewer calls than this, in all scripts, are not worth threads.
const THREADED_CALLS: usize = 1 << 16;

#[derive(Debug)]
pub struct Program {
    pub comms: Comms,
    pub buffers: Vec<BufferDecl>,
    pub names: Names,
    pub scripts: Vec<Script>,
    /// What the file's `assume` statements grant.
    pub assumed: Favours,
    pub buffer_limit_bytes: u64,
    pub warnings: Vec<Problem>,
    pub teams: Teams,
    pub(crate) has_threads: bool,
    pub(crate) calls: IndexSet<Call>,
    pub(crate) script_of: Vec<u32>,
    pub(crate) code: Code,
}

/// One list of calls, with every rank that makes exactly these.
#[derive(Debug)]
pub struct Script {
    pub(crate) calls: Vec<u32>,
    pub ranks: Vec<WorldRank>,
}

#[derive(Clone, Debug)]
pub struct BufferDecl {
    pub name: String,
    pub dtype: DType,
    pub span: Span,
}

impl Program {
    pub fn world_size(&self) -> usize {
        self.script_of.len()
    }

    pub fn ranks(&self) -> impl Iterator<Item = WorldRank> + use<> {
        (0..self.world_size()).map(WorldRank::new)
    }

    fn script(&self, rank: WorldRank) -> &Script {
        &self.scripts[self.script_of[rank.index()] as usize]
    }

    pub fn call(&self, rank: WorldRank, at: CallPos) -> &Call {
        &self.calls[self.script(rank).calls[at.index()] as usize]
    }

    pub fn calls(&self, rank: WorldRank) -> impl Iterator<Item = (CallPos, &Call)> {
        let ids = self.script(rank).calls.iter().enumerate();
        ids.map(|(at, &id)| (CallPos::new(at), &self.calls[id as usize]))
    }

    /// The result of `work` on each script, in order. Long scripts are spread over threads.
    pub fn each_script<T: Send>(&self, work: impl Fn(&Script) -> T + Send + Sync) -> Vec<T> {
        match self.scripts.iter().map(|script| script.calls.len()).sum::<usize>() < THREADED_CALLS {
            true => self.scripts.iter().map(work).collect(),
            false => self.scripts.par_iter().map(work).collect(),
        }
    }

    /// What the `at` of the call at `span` says. A group or an `async` block has its first call's.
    pub fn origin(&self, span: Span) -> Option<&Origin> {
        self.code.origins.get(&span.start)
    }

    /// Of all ranks together, without the marks of groups and threads.
    pub fn call_count(&self) -> u64 {
        let is_call: Vec<_> = self.calls.iter().map(|call| call.action.verb().is_some()).collect();
        let per_rank = |script: &Script| script.calls.iter().filter(|&&id| is_call[id as usize]).count();
        self.scripts.iter().map(|script| per_rank(script) as u64 * script.ranks.len() as u64).sum()
    }

    /// Whether some rank makes a collective, a send, a recv or a `host_barrier`.
    pub fn communicates(&self) -> bool {
        self.calls
            .iter()
            .any(|call| call.action.whole().is_some() || call.action.verb() == Some(Verb::HostBarrier))
    }

    /// Whether some rank crashes or stops work, which leaves outputs undefined.
    pub fn stops_work(&self) -> bool {
        self.calls.iter().any(|call| match call.action {
            Action::Crash | Action::Manage { verb: Verb::Abort, .. } => true,
            Action::Manage { verb: Verb::Init, comm, .. } => {
                self.comms.decl(comm).shrink.is_some_and(|shrink| shrink.aborting)
            }
            _ => false,
        })
    }

    /// Whether it has a `crash`, an `abort`, a `finalize`, a shrink, a timeout or a shared thread.
    pub fn has_recovery_or_teams(&self) -> bool {
        let is_recovery = |call: &Call| {
            matches!(call.action, Action::Timed { .. }) || call.action.verb() > Some(Verb::Poll)
        };
        !self.teams.is_empty()
            || self.calls.iter().any(is_recovery)
            || self.comms.decls.iter().any(|decl| decl.shrink.is_some())
    }

    /// Whether `rank` could crash in place of its call `at`, which may be one past its last.
    pub fn can_crash(&self, rank: WorldRank, at: CallPos) -> bool {
        rank.index() < self.world_size()
            && self.teams.is_empty()
            && (1.max(at.index())..).contains(&self.script(rank).calls.len())
            && self.calls(rank).take(at.index()).all(|(_, call)| call.action != Action::Crash)
            && self.calls(rank).take(at.index()).map(|(_, call)| call.action.opens_blocks()).sum::<i32>() == 0
    }

    /// Calls `visit` with `rank` crashing in place of its call `at`, as it [can](Self::can_crash).
    pub fn with_crash<T>(&mut self, rank: WorldRank, at: CallPos, visit: impl FnOnce(&Self) -> T) -> T {
        if self.script(rank).ranks.len() > 1 {
            let shared = &mut self.scripts[self.script_of[rank.index()] as usize];
            shared.ranks.retain(|&other| other != rank);
            let own = Script { calls: shared.calls.clone(), ranks: vec![rank] };
            self.script_of[rank.index()] = self.scripts.len() as u32;
            self.scripts.push(own);
        }
        let script = self.script_of[rank.index()] as usize;
        let whole = std::mem::take(&mut self.scripts[script].calls);
        // It stands at the start of the call that it replaces, or at the end of the last.
        let near = self.calls[whole[at.index().min(whole.len() - 1)] as usize].span;
        let byte = if at.index() < whole.len() { near.start } else { near.end };
        let span = Span { start: byte, end: byte };
        let (crash, is_new) = self.calls.insert_full(Call { span, action: Action::Crash });
        self.scripts[script].calls = [&whole[..at.index()], &[crash as u32]].concat();
        let result = visit(self);
        self.scripts[script].calls = whole;
        self.calls.truncate(self.calls.len() - usize::from(is_new));
        result
    }
}
