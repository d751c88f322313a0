//! Signs that a process has waited for another in a way that is not noted. Each is in words for the user.

use std::collections::HashSet;

use collcheck_notes::{Leaving, What};

use super::threads::Reach;
use crate::notes::Process;

fn import(process: &Process) -> Option<String> {
    let objects = process.objects.values().filter_map(|it| Some((it.path.file_name()?, it.syncs.as_ref()?)));
    objects.min().map(|(file, function)| format!("{} uses `{function}`", file.display()))
}

/// Before it aborts a communicator.
pub(super) fn before_abort(process: &Process) -> Option<String> {
    // Since the last communication call: whether it may have heard of another. A second thread may have too.
    let (mut has_waited, mut threads) = (false, 0);
    let is_in_doubt = process.calls.iter().map(|call| &call.note).any(|note| {
        has_waited |= note.has_waited;
        match note.what {
            What::Transfer(_) => has_waited = threads > 0,
            What::Spawn { .. } => (threads, has_waited) = (threads + 1, true),
            What::Join { .. } => threads -= 1,
            _ => {}
        }
        has_waited && matches!(note.what, What::Leave { how: Leaving::Abort, .. })
    });
    let doubt = "the process reads, shares memory or has other threads before the abort";
    import(process).or(is_in_doubt.then(|| doubt.to_owned()))
}

/// In a job with windows, after the first is registered.
pub(super) fn around_puts(processes: &[Process], reach: &[Reach]) -> Option<String> {
    processes.iter().zip(reach).find_map(|(process, reach)| {
        let notes = || process.calls.iter().map(|call| &call.note);
        let first = notes().position(|note| matches!(note.what, What::Register { .. }))?;
        // What a thread reads is known only from its next call.
        let callers: HashSet<_> =
            notes().filter(|note| !note.call.is_empty()).map(|note| note.thread).collect();
        let is_in_doubt = reach.of(0).len() > 1
            || notes().skip(first + 1).any(|note| note.has_waited)
            || notes().any(|note| matches!(note.what, What::Spawn { thread } if !callers.contains(&thread)));
        let doubt = "a process reads, shares memory, or has several ranks or other threads";
        import(process).or(is_in_doubt.then(|| doubt.to_owned()))
    })
}
