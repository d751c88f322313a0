//! One-sided calls whose windows are not registered, are not the same on both ranks, or end too early.

use collcheck_sim::plan::{Job, StepKind, Wire, clocks};
use collcheck_sim::program::{Action, Program};
use collcheck_sim::{BufferId, CallPos, CommName, CommOp, IndexMap, OpId, Verb, WorldRank};
use rustc_hash::FxHashMap;

use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber, ordinal, ranks, ranks_do};
use crate::{Finding, FindingKind};

/// One `register` of one rank.
struct Window {
    buffer: BufferId,
    registered: CallPos,
    deregistered: Option<CallPos>,
}

/// One rank's, by communicator, in the order of their registration, which is how NCCL pairs them.
pub(super) struct Windows(FxHashMap<CommName, Vec<Window>>);

impl Windows {
    pub fn of(program: &Program, rank: WorldRank) -> Self {
        let mut all = FxHashMap::<CommName, Vec<Window>>::default();
        for (at, call) in program.calls(rank) {
            let Action::Manage { op, comm, window: Some(buffer), .. } = call.action else { continue };
            let own = all.entry(comm).or_default();
            if op == CommOp::Register {
                own.push(Window { buffer, registered: at, deregistered: None });
            } else if let Some(window) =
                own.iter_mut().rfind(|it| it.buffer == buffer && it.deregistered.is_none())
            {
                window.deregistered = Some(at);
            }
        }
        Self(all)
    }

    fn on(&self, comm: CommName) -> &[Window] {
        self.0.get(&comm).map_or(&[], Vec::as_slice)
    }

    /// The position of the window that the call `at` means by `buffer`.
    pub fn find(&self, comm: CommName, buffer: BufferId, at: CallPos) -> Option<usize> {
        let is_open = |it: &Window| it.registered < at && it.deregistered.is_none_or(|end| at <= end);
        self.on(comm).iter().rposition(|window| window.buffer == buffer && is_open(window))
    }
}

fn uses_windows(program: &Program) -> bool {
    program
        .any_call(|action| action.verb().is_some_and(|verb| verb.is_one_sided() || verb == Verb::Deregister))
}

pub(super) fn find_misuse(describer: CallDescriber<'_>, findings: &mut Findings) {
    let program = describer.program;
    let mut folded = Folded::new();
    for call_list in program.call_lists.iter().take(if uses_windows(program) { usize::MAX } else { 0 }) {
        let rank = call_list.ranks[0];
        let windows = Windows::of(program, rank);
        let fault = |at: CallPos, action: &Action| {
            let comm = action.comm().filter(|&comm| program.comms.seat(comm, rank).is_some())?;
            let needed = match action {
                Action::Put(put) => {
                    [put.whole.input, put.into].map(|region| region.map(|region| region.buffer))
                }
                &Action::Manage { op: CommOp::Deregister, window, .. } => [window, None],
                _ if action.verb()?.is_one_sided() => [None, None],
                _ => return None,
            };
            let missing =
                needed.into_iter().flatten().find(|&buffer| windows.find(comm, buffer, at).is_none());
            let has_any = windows.on(comm).first().is_some_and(|first| first.registered < at);
            (missing.is_some() || !has_any).then_some((At::new(rank, at), comm, missing))
        };
        if let Some(found) = program.calls(rank).find_map(|(at, call)| fault(at, call.action.written())) {
            folded.add(describer.span(found.0), found, &call_list.ranks);
        }
    }
    folded.explain(findings, |(at, comm, buffer), who| {
        let (call, comm) =
            (format!("{} {}", ranks_do(who, "call"), describer.sort(at)), describer.comm(comm));
        let (message, name) = match buffer.map(|buffer| program.buffers[buffer.index()].name.as_str()) {
            Some(name) => (format!("{call} with `{name}`, which is no window of `{comm}`"), name),
            None => (format!("{call} before `{comm}` has any window"), "BUFFER"),
        };
        let help = format!("have every member call `register {comm} window={name}` first");
        Finding::new(
            FindingKind::Misuse,
            who,
            message,
            vec![describer.place(at, "NCCL returns an error")],
            help,
        )
    });
}

/// A `deregister` unmaps the window of every member from this rank, and waits for no kernel (`symWindowDestroy`).
pub(crate) fn find_early_ends(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) {
    let program = job.program;
    if !program.any_call(|action| action.verb() == Some(Verb::Deregister)) {
        return;
    }
    let mut folded = Folded::new();
    for call_list in &program.call_lists {
        if let Some(calls) = first_early_end(job, call_list.ranks[0]) {
            folded.add(calls.map(|at| describer.span(at)), calls, &call_list.ranks);
        }
    }
    folded.explain(findings, |[end, user], who| {
        let message = format!(
            "{} {} while its {} may still use that window",
            ranks_do(who, "call"),
            describer.sort(end),
            describer.sort(user)
        );
        let places =
            vec![describer.place(end, "called here"), describer.place(user, "this may be unfinished")];
        let help = format!("have the host wait for that call before {}", describer.spot(end));
        Finding::new(FindingKind::Misuse, who, message, places, help).note(
            "`ncclCommWindowDeregister` unmaps the window at once, and the peers' windows with it".to_owned(),
        )
    });
}

/// The `deregister`, and the last call on its communicator that names its buffer.
fn first_early_end(job: &Job<'_>, rank: WorldRank) -> Option<[At; 2]> {
    let (plan, mut users, mut found) = (job.plan(rank), FxHashMap::default(), None);
    clocks::walk_comms(plan, |step, clock| {
        if let Some(kernel) = plan.kernel_at(step).map(|kernel| plan.kernel(kernel)) {
            for op in kernel.ops.clone().map(OpId) {
                let (transfer, into) =
                    (job.transfer(rank, op), job.put_target(rank, op).map(|target| target.1));
                for region in [transfer.input, transfer.output, into].into_iter().flatten() {
                    users.insert((kernel.comm, region.buffer), (step, op));
                }
            }
        }
        let at = At::step(job, rank, step, None);
        if let Action::Manage { op: CommOp::Deregister, comm, window: Some(buffer), .. } =
            job.program.call(rank, at.call).action
            && let Some(&(last, op)) = users.get(&(comm, buffer))
            && plan.step(step).kind == StepKind::Local
            && !clock.follows(last)
        {
            found = found.or(Some([at, At::op(job, rank, op)]));
        }
    });
    found
}

/// A `put` names its peer's window by its own, so both must be the same buffer, and hold the range.
pub(super) fn find_mismatches(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) {
    let program = job.program;
    if !program.any_call(|action| matches!(action, Action::Put(_))) {
        return;
    }
    let lengths = program.buffer_lengths().expect("expansion has checked the buffers");
    let windows: IndexMap<_, _> = program.ranks().map(|rank| (rank, Windows::of(program, rank))).collect();
    let mut folded = Folded::new();
    for rank in program.ranks() {
        let plan = job.plan(rank);
        let fault = |op: OpId| {
            let ((peer, into), comm) = (job.put_target(rank, op)?, plan.port(plan.op(op).port).0.comm);
            let position = windows[&rank].find(comm, into.buffer, plan.op(op).call)?;
            let theirs = windows[&peer].on(comm).get(position);
            let len = lengths[into.buffer.index()][peer.index()];
            let calls = [At::op(job, rank, op), At::new(rank, windows[&rank].on(comm)[position].registered)];
            (theirs.is_some_and(|theirs| theirs.buffer != into.buffer) || len < into.range().end).then(|| {
                (calls, peer, theirs.map(|it| (At::new(peer, it.registered), it.buffer)), position, into, len)
            })
        };
        let to_peers =
            plan.ops.iter().enumerate().filter(|(_, op)| matches!(job.wire(rank, op.port), Wire::Peer(..)));
        if let Some(found) = to_peers.map(|(op, _)| OpId::new(op)).find_map(fault) {
            folded.add(describer.span(found.0[0]), found, &[rank, found.1]);
        }
    }
    folded.explain(findings, |([put, own], peer, theirs, position, into, len), who| {
        let name = |buffer: BufferId| &program.buffers[buffer.index()].name;
        let (call, meant) = (format!("rank {}'s {}", put.rank, describer.what(put)), name(into.buffer));
        let mut places = vec![describer.place(put, format!("writes {} on rank {peer}", program.show_region(into)))];
        let (message, help) = match theirs.filter(|theirs| theirs.1 != into.buffer) {
            Some((theirs, other)) => {
                let label = |at: At| format!("the {} window of {}", ordinal(position), ranks(&[at.rank]));
                places.extend([own, theirs].map(|at| describer.place(at, label(at))));
                (
                    format!("{call} is meant for `{meant}`, and lands in `{}`", name(other)),
                    "register the same buffers in the same order on every member, since NCCL pairs windows by position".to_owned(),
                )
            }
            None => (
                format!("{call} writes past the end of `{meant}`, which has {len} elements there"),
                format!("give `{meant}` the same length on every member"),
            ),
        };
        Finding::new(FindingKind::Mismatch, &[put.rank, peer], message, places, help).also_on(who)
    });
}
