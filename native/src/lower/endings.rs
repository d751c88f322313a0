//! How each rank's recording ends.

use collcheck_notes::{Cause, What};
use collcheck_trace::recording::{Ending, State};

use super::steps::last_misses;
use crate::End;
use crate::notes::Process;
use crate::sites::{Stacks, with_plain_names};

pub(super) fn plain(state: State, detail: Option<String>) -> Ending {
    Ending { state, at: None, detail }
}

/// Why the process cannot go on, if it has said so.
pub(super) fn of_stop(process: &Process, stacks: &Stacks) -> Option<Ending> {
    let (cause, detail, stack) = process.stop.as_ref()?;
    let state = match cause {
        Cause::Unsupported => State::Unsupported,
        Cause::Failed => State::Failed,
        Cause::Limit => State::Limit,
    };
    Some(Ending { state, at: stacks.place(*stack), detail: Some(with_plain_names(detail)) })
}

/// A call of NCCL's that is not followed may be the counterpart of any other.
fn of_unseen_call(process: &Process, stacks: &Stacks) -> Option<Ending> {
    let mut notes = process.calls.iter().map(|call| &call.note);
    let note = notes.find(|note| matches!(note.what, What::Unseen {}) && note.call.contains("nccl"))?;
    Some(Ending {
        state: State::Unsupported,
        at: stacks.place(note.stack),
        detail: Some(format!("`{}`", note.call)),
    })
}

/// For a rank that no process is known of.
pub(super) fn of_absent(end: &End) -> Ending {
    match end {
        End::Exited(None) => plain(State::Finished, None),
        End::Exited(Some(failure)) => plain(State::Failed, Some(failure.clone())),
        End::Still { busy, .. } if busy.is_empty() => plain(State::Finished, None),
        End::Still { .. } | End::Stopped => plain(State::Stopped, None),
        End::Timeout => plain(State::Timeout, None),
        End::Limit(detail) => plain(State::Limit, Some(detail.clone())),
        End::Unknown => plain(State::Limit, Some("it has left no notes".to_owned())),
    }
}

/// With `is_moving`, it is never stuck. Its place is that of a thread which `is_wanted`, if one of those is in a call.
pub(super) fn of_process(
    process: &Process,
    stacks: &Stacks,
    end: &End,
    is_moving: bool,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Ending {
    if let Some(ending) = of_stop(process, stacks).or_else(|| of_unseen_call(process, stacks)) {
        return ending;
    }
    // A join only waits for another of these.
    let open = process.calls.iter().filter(|call| call.status.is_none()).map(|call| &call.note);
    let held = open
        .chain(last_misses(process))
        .min_by_key(|note| (!is_wanted(note.thread), matches!(note.what, What::Join { .. })));
    let at = held.and_then(|note| stacks.place(note.stack));
    let killed = || plain(State::Failed, Some("its process was killed, or ran another program".to_owned()));
    let stuck = || {
        let detail =
            held.map_or("something that is not recorded".to_owned(), |note| format!("`{}`", note.call));
        Ending { state: State::Stuck, at: at.clone(), detail: Some(detail) }
    };
    let id = process.header.process;
    // Another thread has ended the process in the middle of a call.
    let is_cut_off = matches!(end, End::Unknown) && process.calls.iter().any(|call| call.status.is_none());
    match (process.exit.filter(|&status| status != 0 || !is_cut_off), end) {
        (Some(0), End::Still { living, .. }) if living.contains(&id) => plain(State::Stopped, None),
        (Some(0), _) => plain(State::Finished, None),
        _ if process.calls.iter().any(|call| matches!(call.note.what, What::Refused {})) => {
            plain(State::Limit, Some("it needs more memory than `--memory-limit`".to_owned()))
        }
        (Some(status), _) => {
            let failed = process.calls.iter().rfind(|call| call.nccl_error().is_some());
            let after = failed.map(|call| format!(", after `{}` had returned an error", call.note.call));
            let detail = format!("its process exited with status {status}{}", after.unwrap_or_default());
            Ending {
                state: State::Failed,
                at: failed.and_then(|call| stacks.place(call.note.stack)),
                detail: Some(detail),
            }
        }
        (None, End::Exited(_)) => killed(),
        (None, End::Still { living, .. }) if !living.contains(&id) => killed(),
        (None, End::Still { busy, .. }) if !busy.contains(&id) && !is_moving => stuck(),
        (None, End::Still { waited: Some(time), .. }) => {
            let detail = format!(
                "the host waits for {}, and nothing has moved for {} s. The program may still give up or go on, \
                so no hang is claimed. A longer `--timeout` waits longer",
                stuck().detail.unwrap_or_default(),
                time.as_secs()
            );
            Ending { state: State::Limit, at, detail: Some(detail) }
        }
        (None, End::Still { .. }) => plain(State::Stopped, None),
        (None, End::Unknown) if is_moving => {
            let place = held.map_or("outside any call".to_owned(), |note| format!("in `{}`", note.call));
            Ending { state: State::Limit, at, detail: Some(format!("its notes end {place}")) }
        }
        (None, End::Unknown) => stuck(),
        (None, _) => Ending { at, ..of_absent(end) },
    }
}
