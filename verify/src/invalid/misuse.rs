//! Rules of NCCL's API that one rank breaks by itself.

use std::mem::discriminant;

use collcheck_sim::program::{Action, Comms, Program, Region, Threads, Transfer};
use collcheck_sim::{CallPos, CommName, CommOp, IndexMap, NameId, Verb, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::misuse_text::explain;
use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber};

#[derive(Clone, Copy)]
pub(super) enum Misuse {
    NotAMember(CommName),
    BeforeInit(CommName),
    /// After the call that ended the communicator, or all new work on it.
    AfterEnd(CommName, At),
    /// Another thread's call on the same communicator.
    Unordered(CommName, At),
    NoSuchTarget,
    Overlap,
    /// `cudaMemcpyAsync` is undefined if its ranges overlap. A copy onto itself changes nothing.
    OverlappingCopy(Region, Region),
    /// How many sends to and recvs from itself one kernel has.
    UnpairedSelf(u64, u64),
    /// The call touches something of the launch or `init` that is still in progress.
    InProgress(CommName, At, Option<NameId>),
    NeverPolled(CommName),
    /// No abort follows this `poll`, which has a timeout.
    GivenUp(CommName),
    MixedBlocking(At),
    /// A shrink that leaves out no member of its parent.
    NobodyLeftOut(CommName),
    /// A call on the parent, or the end, after this `abort` of a child that may have no handle yet.
    AbandonedSplit(CommName, At),
}

/// What a launch asks of one of its operations.
#[derive(Clone, Copy)]
struct Part {
    at: At,
    comm: CommName,
    stream: NameId,
    /// The verb, if it is a message to the rank itself.
    to_self: Option<Verb>,
}

/// One rank's state as its calls are read.
struct Scan<'a, F> {
    describer: CallDescriber<'a>,
    report: F,
    initialised: FxHashSet<CommName>,
    threads: Threads,
    ended: FxHashMap<CommName, At>,
    /// With threads, the latest call on each communicator.
    latest: FxHashMap<CommName, At>,
    /// With threads, for each stream (`None` is a `sync_device`) and strand: its latest use, and the
    /// latest `poll` that ended a span in which it was barred, with that span's launch.
    uses: IndexMap<(Option<NameId>, usize), At>,
    spans: IndexMap<(Option<NameId>, usize), (At, CommName, At)>,
    /// What a `poll` with a timeout may have left in progress, with that poll.
    given_up: IndexMap<CommName, (At, At)>,
    /// What awaits a `poll`, with the streams that it named.
    unpolled: IndexMap<CommName, (At, Vec<NameId>)>,
    /// For a parent, the child that keeps it busy, and that one's `init`.
    splitting: IndexMap<CommName, (CommName, At)>,
    /// For a parent, the `abort` of a child that kept it busy.
    abandoned: IndexMap<CommName, At>,
    /// The polls with a timeout after which the program goes on either way, and so settle nothing.
    idle_polls: FxHashSet<CallPos>,
    grouped: Vec<Part>,
}

pub(super) fn find(describer: CallDescriber<'_>, findings: &mut Findings) {
    let comms = &describer.program.comms;
    let resized = Vec::from_iter(comms.names().filter_map(|name| {
        let decl = comms.decl(name);
        Some((name, decl.shrink.map(|shrink| shrink.parent).or(decl.grown_from)?))
    }));
    // Ranks that make the same calls can differ in what a shrink or a grow means to them.
    let situation = |rank| {
        let size = |name| comms.seat(name, rank).map(|seat| comms.members(seat.comm).len());
        Vec::from_iter(resized.iter().map(|&(name, parent)| size(parent).map(|old| Some(old) == size(name))))
    };
    let found = describer.program.each_call_list(|call_list| {
        if resized.is_empty() {
            let misuses = Some(on_rank(describer, call_list.ranks[0])).filter(|found| !found.is_empty());
            return Vec::from_iter(misuses.map(|misuses| (misuses, call_list.ranks.clone())));
        }
        let mut alike = IndexMap::<_, Vec<WorldRank>>::default();
        call_list.ranks.iter().for_each(|&rank| alike.entry(situation(rank)).or_default().push(rank));
        Vec::from_iter(alike.into_values().map(|ranks| (on_rank(describer, ranks[0]), ranks)))
    });
    let mut folded = Folded::new();
    for (misuses, ranks) in found.into_iter().flatten() {
        for (at, misuse) in misuses {
            folded.add((describer.span(at), discriminant(&misuse)), (at, misuse), &ranks);
        }
    }
    folded.explain(findings, |(at, misuse), who| explain(describer, at, misuse, who));
}

fn on_rank(describer: CallDescriber<'_>, rank: WorldRank) -> Vec<(At, Misuse)> {
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    let report = |at: At, misuse: Misuse| {
        // One missing `poll` or `init` spoils every later call; the first says it all.
        let cause = match misuse {
            Misuse::InProgress(_, launch, _) => (Some(describer.span(launch)), None, None),
            Misuse::NeverPolled(_) => (Some(describer.span(at)), None, None),
            Misuse::NotAMember(comm)
            | Misuse::BeforeInit(comm)
            | Misuse::AfterEnd(comm, _)
            | Misuse::Unordered(comm, _) => (None, Some(comm), Some(discriminant(&misuse))),
            _ => (Some(describer.span(at)), None, Some(discriminant(&misuse))),
        };
        found.extend(seen.insert(cause).then_some((at, misuse)));
    };
    let (initialised, ended, latest, uses, spans, given_up, unpolled, splitting, abandoned, grouped) =
        Default::default();
    let (threads, idle_polls) = (describer.program.threads(rank), idle_polls(describer.program, rank));
    Scan {
        describer,
        report,
        initialised,
        threads,
        ended,
        latest,
        uses,
        spans,
        given_up,
        unpolled,
        splitting,
        abandoned,
        idle_polls,
        grouped,
    }
    .rank(rank);
    found
}

/// Those that a plain `poll` follows, with no `abort` between.
fn idle_polls(program: &Program, rank: WorldRank) -> FxHashSet<CallPos> {
    let (mut open, mut idle) = (FxHashMap::<CommName, Vec<CallPos>>::default(), FxHashSet::default());
    let can_poll = program.comms.names().any(|name| program.comms.decl(name).nonblocking);
    for (at, call) in program.calls(rank).take_while(|(_, call)| can_poll && call.action != Action::Crash) {
        match call.action {
            Action::Timed { ref wait, .. } => {
                wait.comm().into_iter().for_each(|comm| open.entry(comm).or_default().push(at))
            }
            Action::Manage { op: CommOp::Poll, comm, .. } => {
                idle.extend(open.remove(&comm).unwrap_or_default())
            }
            Action::Manage { op: CommOp::Abort | CommOp::Revoke, comm, .. } => _ = open.remove(&comm),
            _ => {}
        }
    }
    idle
}

impl<F: FnMut(At, Misuse)> Scan<'_, F> {
    fn rank(mut self, rank: WorldRank) {
        let (mut open_groups, mut is_replayed) = (0, false);
        for (call, made) in self.describer.program.calls(rank) {
            let at = At::new(rank, call);
            match made.action {
                Action::GroupStart => open_groups += 1,
                Action::GroupEnd => open_groups -= 1,
                Action::Manage { op, comm, member, in_parent, .. } => {
                    self.manage(at, op.verb(), comm, member, in_parent)
                }
                Action::Timed { ref wait, .. } => self.timed(at, wait),
                Action::Crash => return,
                Action::ReplayEnd { .. } => is_replayed = false,
                Action::EndCapture(graph) => self.end_capture(at, graph),
                ref action => self.work(at, action.written()),
            }
            // A replay makes no call of NCCL's, and so leaves nothing to poll.
            is_replayed |= matches!(made.action, Action::Replay { .. });
            if is_replayed {
                self.grouped.clear();
            }
            if open_groups == 0 && !self.grouped.is_empty() {
                self.launch();
            }
        }
        for (&comm, &(at, _)) in &self.unpolled {
            (self.report)(at, Misuse::NeverPolled(comm));
        }
        for (&comm, &(_, poll)) in &self.given_up {
            (self.report)(poll, Misuse::GivenUp(comm));
        }
        for (&parent, &abort) in &self.abandoned {
            (self.report)(abort, Misuse::AbandonedSplit(parent, abort));
        }
    }

    fn end_capture(&mut self, at: At, graph: NameId) {
        let pending = self.unpolled.iter().map(|(&comm, pending)| (comm, pending.0));
        for (comm, launch) in pending.chain(self.given_up.iter().map(|(&comm, pending)| (comm, pending.0))) {
            if self.describer.program.call(at.rank, launch.call).action.graph() == Some(graph) {
                (self.report)(at, Misuse::InProgress(comm, launch, None));
            }
        }
    }

    /// Checks that a member may call on `comm` now. For a call on a parent, `verb` is `Init`.
    fn usable(&mut self, at: At, comm: CommName, verb: Verb) {
        let describer = self.describer;
        let shrinks = || {
            describer
                .action(at)
                .comm()
                .is_some_and(|child| describer.program.comms.decl(child).shrink.is_some())
        };
        let may_follow = |end: At| match describer.action(end).verb() {
            Some(Verb::Finalize) => {
                matches!(verb, Verb::Poll | Verb::Deregister | Verb::Destroy | Verb::Abort)
            }
            Some(Verb::Revoke) => {
                !verb.communicates() && !matches!(verb, Verb::Register | Verb::Finalize | Verb::Revoke)
            }
            Some(Verb::Init) => {
                matches!(verb, Verb::Deregister | Verb::Destroy | Verb::Abort)
                    || (verb == Verb::Init && shrinks())
            }
            _ => false,
        };
        let pending = self.unpolled.get(&comm).map(|pending| pending.0);
        let pending =
            pending.or(self.given_up.get(&comm).map(|pending| pending.0).filter(|_| !verb.communicates()));
        let split = self.splitting.get(&comm).copied();
        let split = split.filter(|(child, _)| !(self.given_up.contains_key(child) && verb.communicates()));
        let latest = self.threads.are_several().then(|| self.latest.insert(comm, at)).flatten();
        if let Some(other) = latest.filter(|other| !self.threads.order(other.call, at.call)) {
            (self.report)(at, Misuse::Unordered(comm, other));
        } else if let Some(&end) = self.ended.get(&comm).filter(|&&end| !may_follow(end)) {
            (self.report)(at, Misuse::AfterEnd(comm, end));
        } else if describer.program.comms.decl(comm).needs_init && !self.initialised.contains(&comm) {
            (self.report)(at, Misuse::BeforeInit(comm));
        } else if let Some(launch) =
            pending.filter(|_| !matches!(verb, Verb::Poll | Verb::Abort | Verb::Revoke))
        {
            (self.report)(at, Misuse::InProgress(comm, launch, None));
        } else if let Some((child, init)) = split.filter(|_| !matches!(verb, Verb::Poll | Verb::Abort)) {
            (self.report)(at, Misuse::InProgress(child, init, None));
        } else if let Some(abort) = self.abandoned.shift_remove(&comm).filter(|_| verb != Verb::Abort) {
            (self.report)(at, Misuse::AbandonedSplit(comm, abort));
        }
    }

    fn manage(&mut self, at: At, verb: Verb, comm: CommName, member: bool, in_parent: bool) {
        let comms = &self.describer.program.comms;
        let decl = comms.decl(comm);
        if verb == Verb::Init {
            self.initialised.insert(comm);
            // `ncclCommSplit`, `ncclCommShrink` and an old member's `ncclCommGrow` are calls on the parent.
            let grown = decl.grown_from.filter(|&parent| comms.seat(parent, at.rank).is_some());
            let shrink = decl.shrink.filter(|_| member);
            for parent in decl
                .parent
                .filter(|_| in_parent)
                .into_iter()
                .chain(shrink.map(|shrink| shrink.parent))
                .chain(grown)
            {
                self.usable(at, parent, verb);
            }
            if let Some(shrink) = shrink.filter(|shrink| shrink.aborting) {
                self.ended.entry(shrink.parent).or_insert(at);
            }
            let size = |name| comms.seat(name, at.rank).map(|seat| comms.members(seat.comm).len());
            if let Some(shrink) = shrink.filter(|shrink| size(shrink.parent) == size(comm)) {
                (self.report)(at, Misuse::NobodyLeftOut(shrink.parent));
            }
        }
        if !member {
            if verb != Verb::Init || (decl.parent.is_none() && decl.shrink.is_none()) {
                (self.report)(at, Misuse::NotAMember(comm));
            }
            return;
        }
        self.usable(at, comm, verb);
        if verb == Verb::Revoke {
            self.end_span(comm, at);
            self.given_up.shift_remove(&comm);
        }
        if (verb == Verb::Init && comms.inits_in_background(comm))
            || (matches!(verb, Verb::Finalize | Verb::Register | Verb::Revoke) && decl.nonblocking)
        {
            self.begin_span(comm, at, Vec::new());
        }
        if let Some(parent) = comms.kept_busy_by_init(comm).filter(|_| verb == Verb::Init) {
            self.splitting.insert(parent, (comm, at));
        }
        if matches!(verb, Verb::Poll | Verb::Abort) {
            self.end_split(at, verb, comm);
            self.end_span(comm, at);
            self.given_up.shift_remove(&comm);
        }
        if matches!(verb, Verb::Finalize | Verb::Revoke | Verb::Destroy | Verb::Abort) {
            self.ended.insert(comm, at);
        }
    }

    /// A `poll` of either ends a split or a shrink, and so does the parent's `abort`. The child's does not.
    fn end_split(&mut self, at: At, verb: Verb, comm: CommName) {
        self.splitting.shift_remove(&comm);
        let parent = self.describer.program.comms.made_from(comm);
        if let Some(parent) =
            parent.filter(|parent| self.splitting.get(parent).is_some_and(|split| split.0 == comm))
        {
            self.splitting.shift_remove(&parent);
            self.abandoned.extend((verb == Verb::Abort).then_some((parent, at)));
        }
    }

    fn timed(&mut self, at: At, wait: &Action) {
        match *wait {
            Action::Manage { comm, member: false, .. } => (self.report)(at, Misuse::NotAMember(comm)),
            Action::Manage { comm, .. } => {
                self.usable(at, comm, Verb::Poll);
                if !self.idle_polls.contains(&at.call)
                    && let Some(launch) = self.end_span(comm, at)
                {
                    self.given_up.insert(comm, (launch, at));
                }
            }
            _ => self.work(at, wait),
        }
    }

    /// From here to its `poll`, `launch` is in progress.
    fn begin_span(&mut self, comm: CommName, launch: At, streams: Vec<NameId>) {
        for (&(stream, _), &other) in &self.uses {
            if stream.is_none_or(|stream| streams.contains(&stream))
                && !self.threads.order(other.call, launch.call)
            {
                (self.report)(other, Misuse::InProgress(comm, launch, stream));
            }
        }
        self.unpolled.entry(comm).or_insert((launch, streams));
    }

    fn end_span(&mut self, comm: CommName, poll: At) -> Option<At> {
        let (launch, streams) = self.unpolled.shift_remove(&comm)?;
        for stream in streams.into_iter().map(Some).chain([None]).filter(|_| self.threads.are_several()) {
            self.spans.insert((stream, self.threads.strand(poll.call)), (poll, comm, launch));
        }
        Some(launch)
    }

    fn work(&mut self, at: At, action: &Action) {
        if let Some(whole) = action.whole() {
            if whole.members == 0 {
                return (self.report)(at, Misuse::NotAMember(whole.comm));
            }
            self.usable(at, whole.comm, whole.verb);
            if !whole.target_exists {
                (self.report)(at, Misuse::NoSuchTarget);
            }
            match action {
                Action::Uneven(_) => action.parts().zip(0..).for_each(|(it, part)| self.part(at, part, &it)),
                _ => self.part(at, 0, whole),
            }
        }
        if let Action::Copy { from, to, .. } = *action
            && from.overlaps(to)
            && from != to
        {
            (self.report)(at, Misuse::OverlappingCopy(from, to));
        }
        let stream = action.stream();
        if stream.is_none() && *action != Action::SyncDevice {
            return;
        }
        for (&comm, (launch, streams)) in &self.unpolled {
            if stream.is_none_or(|stream| streams.contains(&stream)) {
                (self.report)(at, Misuse::InProgress(comm, *launch, stream));
            }
        }
        if self.threads.are_several() {
            self.uses.insert((stream, self.threads.strand(at.call)), at);
            for (&(barred, _), &(poll, comm, launch)) in &self.spans {
                if barred == stream && !self.threads.order(poll.call, at.call) {
                    (self.report)(at, Misuse::InProgress(comm, launch, stream));
                }
            }
        }
    }

    #[inline]
    fn part(&mut self, at: At, part: u32, transfer: &Transfer) {
        let (at, &Transfer { verb, comm, stream, .. }) = (At { part: Some(part), ..at }, transfer);
        if transfer.bad_overlap {
            (self.report)(at, Misuse::Overlap);
        }
        if transfer.is_launched() {
            let to_self = (transfer.target == 0 && verb.is_message()).then_some(verb);
            self.grouped.push(Part { at, comm, stream, to_self });
        }
    }

    fn launch(&mut self) {
        let comms: &Comms = &self.describer.program.comms;
        let nonblocking = |part: &Part| comms.decl(part.comm).nonblocking;
        let first = self.grouped[0];
        if let Some(other) = self.grouped.iter().find(|part| nonblocking(part) != nonblocking(&first)) {
            (self.report)(other.at, Misuse::MixedBlocking(first.at));
        }

        if self.grouped.iter().any(|part| part.to_self.is_some()) {
            self.pair_with_self();
        }
        if self.grouped.iter().all(nonblocking) {
            let mut streams: Vec<_> = self.grouped.iter().map(|part| part.stream).collect();
            streams.sort_unstable();
            streams.dedup();
            for part in std::mem::take(&mut self.grouped) {
                // An abort in the same group comes after the launch.
                let is_aborted = self.ended.contains_key(&part.comm);
                if !self.unpolled.contains_key(&part.comm) && !is_aborted {
                    self.begin_span(part.comm, At { part: None, ..part.at }, streams.clone());
                }
            }
        }
        self.grouped.clear();
    }

    fn pair_with_self(&mut self) {
        let mut counts: IndexMap<CommName, (At, u64, u64)> = IndexMap::default();
        for part in self.grouped.iter().filter(|part| part.to_self.is_some()) {
            let (_, sends, recvs) = counts.entry(part.comm).or_insert((part.at, 0, 0));
            *(if part.to_self == Some(Verb::Send) { sends } else { recvs }) += 1;
        }
        for (at, sends, recvs) in counts.into_values().filter(|(_, sends, recvs)| sends != recvs) {
            (self.report)(at, Misuse::UnpairedSelf(sends, recvs));
        }
    }
}
