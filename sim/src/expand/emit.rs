//! Collects each rank's calls, and refuses sequences that are bad input.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Afford;
use super::action::Evaluator;
use super::walk::{Detail, Position, Sink};
use crate::code::{Cost, Site};
use crate::program::{Action, BufferDecl, Call, Program};
use crate::verb::InGroup;
use crate::{CallPos, CommId, CommName, CommOp, IndexSet, NameId, Problem, Result, Verb, WorldRank, limits};

/// Memory is asked for before each stretch of so many calls, but the first.
const STRETCH_CALLS: u64 = 1 << 14;
/// What one call may add, beside its place in the lists.
const CALL_BYTES: u64 = 256;

pub(super) struct Emitter<'a> {
    afford: Afford,
    /// The calls so far at which the next stretch begins.
    next_stretch: u64,
    buffers: &'a [BufferDecl],
    offsets: FxHashSet<Arc<[u64]>>,
    apart: Option<&'a IndexSet<CommId>>,
    /// What each site gave when it was last evaluated.
    latest: Vec<Option<Evaluated>>,
    pub calls: IndexSet<Call>,
    pub call_list: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Evaluated {
    call: u32,
    clock: u64,
    default_stream: NameId,
    extra_parts: u32,
}

impl<'a> Emitter<'a> {
    pub fn new(
        buffers: &'a [BufferDecl],
        sites: usize,
        afford: Afford,
        apart: Option<&'a IndexSet<CommId>>,
    ) -> Self {
        Self {
            afford,
            next_stretch: STRETCH_CALLS,
            buffers,
            apart,
            offsets: FxHashSet::default(),
            latest: vec![None; sites],
            calls: IndexSet::default(),
            call_list: Vec::new(),
        }
    }

    /// The two lists may double, and are copied once when shares are joined.
    #[cold]
    fn begin_stretch(&mut self, calls: u64) -> Result<()> {
        // Asking is slow, so stretches grow with the schedule.
        self.next_stretch = calls + STRETCH_CALLS.max(calls / 256);
        let listed = self.calls.len() * (size_of::<Call>() + 24) + self.call_list.len() * size_of::<u32>();
        (self.afford)(2 * listed as u64 + (self.next_stretch - calls) * CALL_BYTES)
    }

    /// For when there are `calls` so far.
    #[inline]
    pub fn make_room(&mut self, calls: u64) -> Result<()> {
        if calls >= self.next_stretch { self.begin_stretch(calls) } else { Ok(()) }
    }

    pub fn intern(&mut self, call: Call) -> Result<u32> {
        let (span, id) = (call.span, self.calls.insert_full(call).0);
        if self.calls.len() > limits::DISTINCT_CALLS {
            let message =
                format!("there are more different calls than the limit of {}", limits::DISTINCT_CALLS);
            return Err(Problem::at(span, message));
        }
        Ok(id as u32)
    }

    pub fn end_at_crash(&mut self) {
        let is_crash = |&call: &u32| matches!(self.calls[call as usize].action, Action::Crash);
        if let Some(crash) = self.call_list.iter().position(is_crash) {
            self.call_list.truncate(crash + 1);
        }
    }

    pub fn evaluator<'e, 'p>(&'e mut self, at: &'e mut Position<'p>) -> Evaluator<'e, 'p> {
        Evaluator { at, buffers: self.buffers, offsets: &mut self.offsets, apart: self.apart }
    }

    #[inline(never)]
    fn evaluate(&mut self, site: &Site, at: &mut Position<'_>) -> Result<Evaluated> {
        let action = self.evaluator(at).action(&site.what)?;
        let extra_parts = action.parts().len().saturating_sub(1) as u32;
        let call = Call { span: site.span, action };
        let call = match self.latest[site.id] {
            Some(latest) if self.calls[latest.call as usize] == call => latest.call,
            _ => self.intern(call)?,
        };
        Ok(*self.latest[site.id].insert(Evaluated {
            call,
            clock: at.clock,
            default_stream: at.stream,
            extra_parts,
        }))
    }
}

impl Sink<'_> for Emitter<'_> {
    fn detail(&self) -> Detail {
        Detail::Everything
    }

    #[inline(always)]
    fn call(&mut self, site: &Site, at: &mut Position<'_>) -> Result<()> {
        let evaluated = match self.latest[site.id] {
            Some(latest) if latest.clock >= at.changed[site.depth] && latest.default_stream == at.stream => {
                latest
            }
            _ => self.evaluate(site, at)?,
        };
        if evaluated.extra_parts > 0 {
            at.env.spend(Cost::CALL.times(evaluated.extra_parts.into()), site.span)?;
        }
        self.make_room(at.env.spent.calls)?;
        self.call_list.push(evaluated.call);
        Ok(())
    }
}

/// Checks one list of calls. On a fault, also returns the position of the call.
pub(super) fn check_sequence(
    program: &Program,
    rank: WorldRank,
    shares_threads: bool,
) -> std::result::Result<(), (CallPos, Box<Problem>)> {
    let counts_lanes = program.names.len() + program.comms.decls.len() > limits::LANES;
    let mut sequence = Sequence { shares_threads, counts_lanes, ..Sequence::default() };
    program.calls(rank).try_for_each(|(at, call)| sequence.next(call).map_err(|problem| (at, problem)))
}

#[derive(Default)]
struct Sequence {
    open_groups: usize,
    first_in_group: Option<Verb>,
    initialised: FxHashSet<CommName>,
    shares_threads: bool,
    /// Whether the schedule has enough names for one rank to pass the limit.
    counts_lanes: bool,
    streams: FxHashSet<NameId>,
    comms: FxHashSet<CommName>,
}

impl Sequence {
    fn next(&mut self, call: &Call) -> Result<()> {
        let fault = |message: &str| Problem::at(call.span, message);
        let grouped = self.open_groups > 0;
        let may_be_grouped = |verb: &Verb| match verb.spec().in_group {
            InGroup::Allowed => true,
            InGroup::WithSharedThread => self.shares_threads,
            InGroup::Refused => false,
        };
        if grouped && let Some(verb) = call.action.verb().filter(|verb| !may_be_grouped(verb)) {
            return Err(
                fault(&format!("`{verb}` cannot stand inside a group")).help("move it out of the group")
            );
        }
        if !grouped {
            self.first_in_group = None;
        } else if let Some(verb) = call.action.verb() {
            // NCCL runs a group's `finalize` calls side by side, and ahead of its launch.
            if self.first_in_group.is_some_and(|first| [first, verb].contains(&Verb::Finalize)) {
                return Err(fault("a `finalize` must be its rank's only call in a group")
                    .help("give each `finalize` a group of its own"));
            }
            self.first_in_group.get_or_insert(verb);
        }
        match call.action {
            Action::GroupStart => self.open_groups += 1,
            Action::GroupEnd => self.open_groups -= 1,
            Action::Crash if self.shares_threads => {
                return Err(fault("`crash` ends one rank, and so cannot be used with `shared_thread`"));
            }
            Action::Manage { op: CommOp::Init, comm, .. } if !self.initialised.insert(comm) => {
                return Err(fault("a second `init` of one communicator")
                    .help("declare another `comm` for the second one"));
            }
            Action::SpawnStart(_) | Action::Join(_) if grouped => {
                return Err(fault("a thread cannot be started or joined inside a group"));
            }
            _ => {}
        }
        if self.counts_lanes {
            self.streams.extend(call.action.stream());
            self.comms.extend(call.action.comm());
        }
        if self.streams.len() + self.comms.len() > limits::LANES {
            return Err(fault(&format!(
                "one rank uses more streams and communicators than the limit of {}",
                limits::LANES
            )));
        }
        Ok(())
    }
}
