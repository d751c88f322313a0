//! What is legal, and probably not what was meant.

use rustc_hash::FxHashSet;

use crate::Problem;
use crate::program::{Action, Program};
use crate::syntax::suggest;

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
