//! A run in Chrome's Trace Event Format, which Perfetto opens: a rank is a process, and a stream a thread.

use collcheck_verify::picture::{Slice, Trace};
use serde_json::{Value, json};

/// How every trace starts, by which an earlier one is known.
pub(crate) const START: &str =
    r#"{"format":1,"otherData":{"time":"the order of events, not a duration"},"traceEvents":["#;

/// Microseconds from one event of the run to the next. A flow must start and end inside its slices.
const TICK: u64 = 10;

pub(crate) fn trace(trace: &Trace) -> String {
    // Perfetto takes 0 for the idle task, and a thread with its process's number for the main one.
    let ranks = trace.tracks.iter().map(|track| track.rank as usize + 1).max().unwrap_or(0);
    let ids = |track: usize| (trace.tracks[track].rank + 1, ranks + 1 + track);
    let mut text = START.to_owned();
    let mut separator = "\n";
    let mut add = |event: Value| text.extend([std::mem::replace(&mut separator, ",\n"), &event.to_string()]);

    let mut is_named = vec![false; ranks];
    for (index, track) in trace.tracks.iter().enumerate() {
        let (pid, tid) = ids(index);
        if !std::mem::replace(&mut is_named[track.rank as usize], true) {
            let name = format!("rank {}", track.rank);
            add(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }));
            add(
                json!({ "ph": "M", "name": "process_sort_index", "pid": pid, "args": { "sort_index": pid } }),
            );
        }
        add(
            json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": { "name": track.name } }),
        );
    }
    for slice in &trace.slices {
        let (pid, tid) = ids(slice.track);
        let mut args = json!({ "call": slice.calls, "line": slice.line });
        slice.origin.iter().for_each(|origin| args["at"] = origin.to_string().into());
        add(json!({
            "ph": "X",
            "name": if slice.stuck { format!("{} (stuck)", slice.name) } else { slice.name.clone() },
            "cat": if slice.stuck { "stuck" } else { "done" },
            "pid": pid,
            "tid": tid,
            "ts": slice.time.start * TICK,
            "dur": (slice.time.end - slice.time.start) * TICK,
            "args": args,
        }));
    }
    for (id, &(from, to)) in trace.flows.iter().enumerate() {
        let end = |phase, slice: &Slice, time| {
            let (pid, tid) = ids(slice.track);
            json!({ "ph": phase, "name": "flow", "cat": "flow", "id": id + 1, "bp": "e", "pid": pid, "tid": tid, "ts": time })
        };
        let (from, to) = (&trace.slices[from], &trace.slices[to]);
        let (start, finish) = (from.time.start * TICK + 1, to.time.end * TICK - 1);
        // An empty message can be received before it is sent, and a flow cannot go back in time.
        if start < finish {
            add(end("s", from, start));
            add(end("f", to, finish));
        }
    }
    text + "\n]}\n"
}
