//! A rank's events in the order of the run, with only those calls side by side that were in progress at the same time.
//!
//! Threads can wait for one another in ways that no library sees, such as by a flag. A fault in this account does not
//! depend on that: a thread that is in a call cannot tell another that the call is made.

use std::ops::Range;

use serde_json::{Value, json};

use super::threads::MOST_THREADS;

/// What one call gives one rank.
pub(super) struct Observed {
    pub thread: u32,
    /// As a step's.
    pub lines: Range<usize>,
    /// It ends a communicator, and has no work to stop.
    pub is_teardown: bool,
    pub events: Vec<Value>,
}

pub(super) fn events(calls: &[Observed], with_teardowns: bool) -> Vec<Value> {
    let calls = Vec::from_iter(calls.iter().filter(|call| with_teardowns || !call.is_teardown));
    // Each thread that has not been joined, with its call.
    let (mut events, mut running) = (Vec::new(), Vec::<(String, &Observed)>::new());
    for (index, &call) in calls.iter().enumerate() {
        let is_over = |other: &Observed| other.thread == call.thread || other.lines.end < call.lines.start;
        for (name, _) in running.extract_if(.., |(_, other)| is_over(other)) {
            events.push(json!({ "join": { "thread": name } }));
        }
        let is_overtaken = calls
            .get(index + 1)
            .is_some_and(|next| next.thread != call.thread && next.lines.start < call.lines.end);
        let overlaps = is_overtaken || (!running.is_empty() && !call.lines.is_empty());
        if overlaps && running.len() < MOST_THREADS {
            let name = format!("thread{}_call{index}", call.thread);
            events.push(json!({ "spawn": { "thread": name } }));
            events.extend(call.events.iter().cloned().chain([json!({ "spawn_end": {} })]));
            running.push((name, call));
        } else {
            events.extend(call.events.iter().cloned());
        }
    }
    events
}
