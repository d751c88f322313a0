//! The words for calls and places, so that every finding uses the same ones.

use collcheck_sim::expand::Frame;
use collcheck_sim::plan::Job;
use collcheck_sim::program::{self, Action, Origin, Program, Region, Threads, Transfer};
use collcheck_sim::syntax::Caller;
use collcheck_sim::{
    BufferId, CallPos, CommId, CommName, NameId, OpId, Source, Span, StepId, Verb, WorldRank,
};

pub(crate) use collcheck_sim::text::{bytes, count, ranks};

use crate::Place;
use crate::focus::Focus;

/// One call of one rank; or one part of it, if it is an uneven form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct At {
    pub rank: WorldRank,
    pub call: CallPos,
    pub part: Option<u32>,
}

impl At {
    pub fn new(rank: WorldRank, call: CallPos) -> Self {
        Self { rank, call, part: None }
    }

    pub fn op(job: &Job<'_>, rank: WorldRank, op: OpId) -> Self {
        let op = job.plan(rank).op(op);
        Self { rank, call: op.call, part: Some(op.part) }
    }

    pub fn step(job: &Job<'_>, rank: WorldRank, step: StepId, op: Option<OpId>) -> Self {
        op.map_or(Self::new(rank, job.plan(rank).step(step).call), |op| Self::op(job, rank, op))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CallDescriber<'a> {
    pub program: &'a Program,
    pub source: &'a Source,
    pub focus: Focus<'a>,
}

impl<'a> CallDescriber<'a> {
    pub fn new(program: &'a Program, source: &'a Source) -> Self {
        Self { program, source, focus: Focus::User }
    }

    pub fn action(self, at: At) -> &'a Action {
        self.program.call(at.rank, at.call).action.written()
    }

    /// The `replay` that makes the call, if one does.
    pub fn replay(self, at: At) -> Option<At> {
        self.program.replay_of(at.rank, at.call).map(|replay| At::new(at.rank, replay))
    }

    pub fn is_captured(self, at: At) -> bool {
        matches!(self.program.call(at.rank, at.call).action, Action::Captured { .. })
    }

    /// Whether the call was recorded from Python, so that advice must be in PyTorch's terms.
    pub fn is_python(self, at: At) -> bool {
        self.origin(at).is_some_and(|origin| origin.file.ends_with(".py"))
    }

    pub fn transfer(self, at: At) -> Option<Transfer> {
        at.part.map(|part| self.program.part(at.rank, at.call, part)).or(self.action(at).whole().copied())
    }

    pub fn span(self, at: At) -> Span {
        self.program.call(at.rank, at.call).span
    }

    pub fn line(self, at: At) -> usize {
        self.source.line(self.span(at))
    }

    pub fn origin(self, at: At) -> Option<&'a Origin> {
        self.program.origin(self.span(at))
    }

    pub fn caller(self, at: At) -> Option<&'a Caller> {
        self.program.origins.caller(self.span(at))
    }

    /// Outermost first. Empty if the call has none.
    pub fn stack(self, at: At) -> Vec<&'a program::Frame> {
        let number = self.caller(at).and_then(|caller| caller.stack);
        number.map_or(Vec::new(), |number| self.program.origins.table().stack(number))
    }

    /// What the user's program calls it.
    pub fn buffer(self, buffer: BufferId) -> &'a str {
        self.program.origins.name(&self.program.buffers[buffer.index()].name)
    }

    /// Such as "grads[0..8]".
    pub fn region(self, region: Region) -> String {
        format!("{}[{:?}]", self.buffer(region.buffer), region.range())
    }

    /// Such as "line 8" or "train.py:42".
    pub fn spot(self, at: At) -> String {
        self.focused(at).map_or_else(|| self.spot_of(self.span(at)), program::Frame::spot)
    }

    fn spot_of(self, span: Span) -> String {
        self.program
            .origin(span)
            .map_or_else(|| format!("line {}", self.source.line(span)), Origin::to_string)
    }

    pub fn name(self, name: NameId) -> String {
        format!("`{}`", self.program.names.show(name))
    }

    /// "main thread", or such as "thread `saver`".
    pub fn thread(self, threads: &Threads, at: At) -> String {
        threads.name(at.call).map_or("main thread".to_owned(), |name| format!("thread {}", self.name(name)))
    }

    pub fn comm(self, name: CommName) -> &'a str {
        &self.program.comms.decl(name).name
    }

    /// Such as "`tp` is ranks 8-15 here". Nothing for the whole world, unless it is described.
    pub fn membership(self, comm: CommId) -> Option<String> {
        let decl = self.program.comms.decl(self.program.comms.name_of(comm));
        let members = self.program.comms.members(comm);
        let desc = decl.desc.as_ref().map(|desc| format!(" (\"{desc}\")"));
        (members.len() < self.program.world_size() || desc.is_some())
            .then(|| format!("`{}`{} is {} here", decl.name, desc.unwrap_or_default(), ranks(members)))
    }

    /// The membership of the call's communicator, if that has a description.
    pub fn description(self, at: At) -> Option<String> {
        let name = self.action(at).comm().filter(|&name| self.program.comms.decl(name).desc.is_some())?;
        self.membership(self.program.comms.meaning(name, at.rank)?)
    }

    /// The world rank at the other end of a message.
    pub fn peer(self, rank: WorldRank, transfer: &Transfer) -> Option<WorldRank> {
        let seat = self.program.comms.seat(transfer.comm, rank).filter(|_| transfer.verb.has_peer())?;
        self.program.comms.members(seat.comm).get(usize::try_from(transfer.peer(seat.rank)).ok()?).copied()
    }

    /// [`Self::what`] without the peer or the tag, so that it is true of all ranks that make the call.
    pub fn sort(self, at: At) -> String {
        match self.action(at).whole() {
            Some(whole) => format!("{} on `{}`", whole.verb, self.comm(whole.comm)),
            None => self.what(at),
        }
    }

    /// Such as "all_reduce on `tp`" or "send of `act[0]` to rank 3 on `pp`".
    pub fn what(self, at: At) -> String {
        let action = self.action(at);
        let subject = self.program.subject(action).unwrap_or_default();
        let Some(verb) = action.verb() else {
            return match action {
                Action::SpawnStart(_) => format!("`spawn {subject}`"),
                Action::Join(_) => format!("`join {subject}`"),
                Action::ReplayEnd { .. } => format!("`replay {subject}`"),
                _ => "group".to_owned(),
            };
        };
        let Some(transfer) = self.transfer(at) else {
            return match (action, action.stream()) {
                (
                    Action::Manage { .. }
                    | Action::Lifetime { .. }
                    | Action::Record { .. }
                    | Action::Wait { .. }
                    | Action::SyncEvent(_),
                    _,
                ) => {
                    format!("`{verb} {subject}`")
                }
                _ if action.graph().is_some() => format!("`{verb} {subject}`"),
                (Action::HostAccess { .. }, _) => "the host".to_owned(),
                (Action::Timed { .. }, None) => format!("`{verb} {subject}`"),
                (_, Some(stream)) => format!("{verb} on stream {}", self.name(stream)),
                _ => verb.to_string(),
            };
        };
        let tag = transfer.tag.map_or(String::new(), |tag| format!(" of {}", self.name(tag)));
        let direction = if matches!(transfer.verb, Verb::Recv | Verb::WaitSignal) { "from" } else { "to" };
        let peer =
            self.peer(at.rank, &transfer).map_or(String::new(), |peer| format!(" {direction} rank {peer}"));
        let verb_is_part = transfer.verb == verb;
        let verb = if self.is_captured(at) { format!("captured {verb}") } else { verb.to_string() };
        match transfer.verb {
            _ if verb_is_part => format!("{verb}{tag}{peer} on `{subject}`"),
            part if part.is_message() => format!("{verb}{tag} on `{subject}` (the part{peer})"),
            _ => format!("{verb}{tag} on `{subject}` (the part of member {})", transfer.target),
        }
    }

    fn context(self, at: At) -> Vec<String> {
        let show = |frame: &Frame<'_>| match frame {
            Frame::Proc { used_at, .. } => format!("{frame} from line {}", self.source.line(*used_at)),
            Frame::Loop { .. } => frame.to_string(),
            Frame::Replay { at } => format!("{frame} at {}", self.spot_of(*at)),
        };
        let is_own = |frame: &Frame<'_>| *frame == Frame::Replay { at: self.span(at) };
        let frames = self.program.frames(at.rank, at.call);
        let mut context: Vec<_> = frames.iter().filter(|frame| !is_own(frame)).map(show).collect();
        if let Some(Caller { step, module, .. }) = self.caller(at) {
            context.extend(step.map(|step| format!("step {step}")));
            context.extend(module.as_ref().map(|module| format!("in `{module}`")));
        }
        context
    }

    /// Such as "line 8, step = 2".
    pub fn location(self, at: At) -> String {
        self.context(at).iter().fold(self.spot(at), |text, frame| format!("{text}, {frame}"))
    }

    /// What and where.
    pub fn call(self, at: At) -> String {
        format!("{} ({})", self.what(at), self.location(at))
    }

    pub fn place(self, at: At, label: impl Into<String>) -> Place {
        let span = self.span(at);
        let (line, column) = (self.source.line(span), self.source.column(span));
        Place {
            line,
            column,
            rank: at.rank.0,
            context: self.context(at),
            label: label.into(),
            origin: self.origin(at).cloned(),
            at: self.origin(at).map(Origin::to_string),
            stack: self.stack(at).into_iter().cloned().collect(),
            step: self.caller(at).and_then(|caller| caller.step),
            module: self.caller(at).and_then(|caller| caller.module.clone()),
            bytes: span.range(),
            description: self.description(at),
            position: at,
        }
    }
}

/// The ranks with a verb that agrees: "rank 3 skips", "ranks 0-2 skip".
pub(crate) fn ranks_do(who: &[WorldRank], verb: &str) -> String {
    let verb = match (who.len(), verb) {
        (1, "do") => "does".to_owned(),
        (1, _) => format!("{verb}s"),
        _ => verb.to_owned(),
    };
    format!("{} {verb}", ranks(who))
}

/// Of a position counted from 0.
pub(crate) fn ordinal(index: usize) -> String {
    let n = index + 1;
    let suffix = match (n % 100, n % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{n}{suffix}")
}
