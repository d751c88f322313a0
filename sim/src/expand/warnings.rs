//! What is legal, and probably not what was meant.

use rustc_hash::FxHashSet;

use crate::program::{Action, Program};
use crate::syntax::suggest;
use crate::{CommOp, IndexSet, Problem, Verb};

/// A split's `init` that is not polled at once. In NCCL the parent's mode decides whether a split
/// blocks, and it is the parent that is busy meanwhile (`ncclCommInitChildComm`).
pub(super) fn overlapped_splits(program: &Program) -> Vec<Problem> {
    let is_affected =
        |comm| program.comms.decl(comm).nonblocking && program.comms.decl(comm).parent.is_some();
    let mut spans = IndexSet::default();
    for call_list in program.call_lists.iter().filter(|_| program.comms.names().any(is_affected)) {
        let calls = || program.calls(call_list.ranks[0]).map(|(_, call)| call);
        for (call, next) in calls().zip(calls().skip(1)) {
            if let Action::Manage { op: CommOp::Init, comm, member: true, .. } = call.action
                && is_affected(comm)
                && (next.action.verb(), next.action.comm()) != (Some(Verb::Poll), Some(comm))
            {
                spans.insert(call.span);
            }
        }
    }
    let warn = |span| {
        *Problem::at(span, "the verdict takes this split to return at once and leave its parent free")
            .help("NCCL holds the host if the parent is blocking, and otherwise keeps the parent busy; `poll` right after the `init`")
    };
    spans.into_iter().map(warn).collect()
}

pub(super) fn unrecorded_events(program: &Program) -> Vec<Problem> {
    const MOST_WARNINGS: usize = 10;
    let recorded: FxHashSet<_> = (program.calls.iter())
        .filter_map(|call| match call.action {
            Action::Record { event, .. } => Some(event),
            _ => None,
        })
        .collect();
    let mut warned = FxHashSet::default();
    let unrecorded = program.calls.iter().filter_map(|call| match call.action {
        Action::Wait { event, .. } | Action::SyncEvent(event)
            if !recorded.contains(&event) && warned.insert(call.span) =>
        {
            Some((call.span, program.names.show(event)))
        }
        _ => None,
    });
    let warn = |(span, name): (_, String)| {
        let known: Vec<_> = recorded.iter().map(|&event| program.names.show(event)).collect();
        let help =
            suggest::did_you_mean(&name, known.iter().map(String::as_str)).filter(|_| !name.contains('['));
        *Problem::at(span, format!("no rank records `{name}`, so waiting for it does nothing"))
            .maybe_help(help)
    };
    unrecorded.take(MOST_WARNINGS).map(warn).collect()
}
