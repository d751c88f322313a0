//! From the notes of all processes to the events of each rank, as `docs/internals/events.md` describes them.
//!
//! `comms` finds the ranks, `steps` and `nccl` give each call its events, `barriers`, `threads` and `observed` put those
//! in order, and `endings` and `waits` say how each rank ends. `unseen` finds signs of waits that are not noted.

mod barriers;
mod comms;
mod endings;
mod memory;
mod nccl;
mod observed;
mod steps;
mod streams;
mod threads;
mod unseen;
mod waits;
mod windows;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use collcheck_notes::What;
use collcheck_sim::{IndexSet, Problem, Result};
use collcheck_trace::recording::{Ending, State};
use serde_json::{Value, json};

use crate::notes::Process;
use crate::sites::{Sites, Stacks};
use crate::{End, Notes};
use barriers::Barriers;
use comms::{Comms, MOST_RANKS};
use threads::{Reach, Threads};
use waits::{Waiter, Waits};

/// One account of a job: each rank's events.
pub struct Events {
    pub ranks: Vec<Vec<Value>>,
}

pub struct Lowered {
    /// With threads in every order that starts, joins and barriers allow.
    pub events: Events,
    /// If something unseen may rule out some of those orders: those that the run showed to be possible. Only a fault
    /// in this one is certain.
    pub observed: Option<Events>,
    /// A sign that something unseen may order a put and what its peer does.
    pub doubt_of_puts: Option<String>,
    pub waits: Waits,
}

fn at(stacks: &Stacks, stack: Option<u32>) -> Value {
    json!(
        stack
            .filter(|id| stacks.0.get(id).is_some_and(|frames| !frames.is_empty()))
            .map(|id| json!({ "stack": id }))
    )
}

/// `expected` is how many ranks the job should have, or 0. The processes that are `moving` are cut short.
pub fn lower(
    Notes { processes }: &Notes,
    end: &End,
    expected: usize,
    moving: &BTreeSet<usize>,
) -> Result<Lowered> {
    let comms = Comms::new(processes, expected);
    if comms.ranks.len() > MOST_RANKS {
        return Err(Problem::new(format!(
            "the program has {} ranks, and a recording at most {MOST_RANKS}",
            comms.ranks.len()
        )));
    }
    let mut sites = Sites::default();
    let stacks = Vec::from_iter(processes.iter().map(|process| sites.stacks(process)));
    let ending = |index: usize, is_wanted: &dyn Fn(u32) -> bool| {
        endings::of_process(&processes[index], &stacks[index], end, moving.contains(&index), is_wanted)
    };
    let ends = Vec::from_iter((0..processes.len()).map(|index| ending(index, &|_| true)));
    let read = |index: usize| {
        steps::read(index, &processes[index], &comms, &stacks[index], ends[index].state == State::Stuck)
    };
    let mut steps = Vec::from_iter((0..processes.len()).map(read));
    windows::pair(processes, &mut steps);
    let reach = Vec::from_iter(steps.iter().map(|steps| Reach::new(&steps.all)));
    let mut barriers = Barriers::new(processes, &comms, &reach);
    let arrange =
        |index: usize| Threads::new(index, &steps[index].all, &reach[index], &stacks[index], &mut barriers);
    let threads = Vec::from_iter((0..processes.len()).map(arrange));

    let ranks = 0..comms.ranks.len().max(1);
    let process = |rank: usize| (rank < comms.ranks.len()).then(|| comms.process(rank)).flatten();
    let of_rank = |rank: usize| match process(rank) {
        Some(index) => ending(index, &|thread| reach[index].of(thread).contains(&rank)),
        None => endings::of_absent(end),
    };
    let mut endings = Vec::from_iter(ranks.clone().map(of_rank));
    let is_moving =
        |rank: usize| !matches!(endings[rank].state, State::Finished | State::Failed | State::Stuck);
    let mut waits = Waits { processes: Vec::new(), are_others_moving: ranks.clone().any(is_moving) };
    if end.may_be_early() {
        for index in (0..processes.len()).filter(|&index| ends[index].state == State::Stuck) {
            let calls = waits::of_threads(&processes[index], &steps[index].all, &reach[index]);
            let count = ranks.clone().filter(|&rank| process(rank) == Some(index)).count();
            waits.processes.extend((count > 0).then_some(Waiter {
                index,
                has_several_ranks: count > 1,
                calls,
            }));
        }
    }
    // What has ended the recording must be said, also if it befell a process that is no rank.
    if endings.iter().all(|it| matches!(it.state, State::Finished | State::Stopped)) {
        let failure = matches!(end, End::Exited(Some(_)) | End::Timeout | End::Limit(_))
            .then(|| endings::of_absent(end));
        if let Some(ending) =
            processes.iter().zip(&stacks).find_map(|(it, stacks)| endings::of_stop(it, stacks)).or(failure)
        {
            endings.fill(ending);
        }
    }
    let gaps = IndexSet::from_iter(steps.iter().flat_map(|steps| steps.gaps.iter().cloned()));
    let stuck = (0..processes.len()).filter(|&index| ends[index].state == State::Stuck);
    let hints = IndexSet::from_iter(stuck.filter_map(|index| lone_call(&processes[index], &reach[index])));
    let windows = || steps.iter().flat_map(|steps| &steps.windows);
    let account = |bodies: Vec<Vec<Value>>, doubt: Option<String>| {
        let whole = |(rank, mut body): (usize, Vec<Value>)| {
            let mut events = if rank < comms.ranks.len() { comms.declarations(rank) } else { Vec::new() };
            events.extend(barriers.declarations(rank));
            events.extend(process(rank).into_iter().flat_map(|it| stacks[it].declarations()));
            let names = process(rank).into_iter().flat_map(|it| &steps[it].names);
            events.extend(names.filter(|name| name.0 == rank).map(|name| name.1.clone()));
            for (&(_, id), (name, own)) in windows().filter(|(key, _)| key.0 == rank) {
                // A member that only receives has no call that says it.
                let dtype =
                    own.or_else(|| windows().find_map(|(_, other)| other.1.filter(|_| other.0 == *name)));
                events.push(json!({ "block": { "id": id, "name": name, "dtype": dtype } }));
                let size_bytes = nccl::DTYPES.iter().find(|it| Some(it.0) == dtype).map_or(1, |it| it.1);
                body.iter_mut().for_each(|event| widen(event, id, size_bytes));
            }
            events.extend(body);
            let gaps = doubt.iter().chain(&gaps).filter(|_| rank == 0);
            events.extend(gaps.map(|text| json!({ "note": { "text": text, "is_gap": true } })));
            let hints = hints.iter().filter(|_| rank == 0);
            events.extend(hints.map(|text| json!({ "note": { "text": text } })));
            let Ending { state, at, detail } = &endings[rank];
            events.push(json!({ "end": { "state": state, "at": at, "detail": detail } }));
            events
        };
        Events { ranks: bodies.into_iter().enumerate().map(whole).collect() }
    };
    let early = (0..processes.len()).filter(|&index| steps[index].aborts_early);
    let sign = early.filter_map(|index| unseen::before_abort(&processes[index])).next();
    let doubt_of_puts = unseen::around_puts(processes, &reach);
    let observed = |doubt: String| {
        let calls = |rank| threads[process(rank)?].observed.get(&rank);
        let body = |rank| calls(rank).map_or(Vec::new(), |calls| observed::events(calls, sign.is_none()));
        account(ranks.clone().map(body).collect(), Some(doubt))
    };

    let arranged = ranks
        .clone()
        .map(|rank| process(rank).map_or(Some((Vec::new(), false)), |it| threads[it].events(rank)));
    let Some(arranged) = arranged.collect::<Option<Vec<_>>>() else {
        let doubt = "a rank's threads are too many, or start and join one another in a way that no schedule can say, \
            so only the order of this run was checked";
        return Ok(Lowered { events: observed(doubt.to_owned()), observed: None, doubt_of_puts, waits });
    };
    let doubt = match &sign {
        Some(sign) => Some(format!(
            "teardowns were not checked. Something that is not seen may keep an abort from overtaking its peers, since {sign}"
        )),
        None if arranged.iter().any(|(_, has_threads)| *has_threads) => Some(
            "a flag, a lock or a channel may order one device's threads, so only the orders that this run showed to be \
            possible were checked"
                .to_owned(),
        ),
        None => None,
    };
    let observed = doubt.map(observed);
    Ok(Lowered {
        events: account(arranged.into_iter().map(|(body, _)| body).collect(), None),
        observed,
        doubt_of_puts,
        waits,
    })
}

/// Makes an access to the block one of whole elements. Otherwise a window would be of bytes on some members alone.
fn widen(event: &mut Value, block: usize, size_bytes: u64) {
    let fields = event.get_mut("access").and_then(Value::as_object_mut).into_iter().flatten();
    for region in
        fields.filter_map(|(_, list)| list.as_array_mut()).flatten().filter(|region| region[0] == block)
    {
        let [start, end] = [1, 2].map(|index| region[index].as_u64().unwrap_or(0));
        *region =
            json!([block, start - start % size_bytes, end.div_ceil(size_bytes).saturating_mul(size_bytes)]);
    }
}

/// Advice for a thread that is held on one device, and so never comes to make the same call on the others.
fn lone_call(process: &Process, reach: &Reach) -> Option<String> {
    let open = process.calls.iter().filter(|call| call.status.is_none()).map(|call| &call.note);
    let mut lone = open
        .filter(|note| matches!(note.what, What::Transfer(_) | What::Leave { .. } | What::Register { .. }));
    let call = &lone.find(|note| reach.of(note.thread).len() > 1)?.call;
    Some(format!(
        "one thread drives several ranks, and is held in `{call}` on one of them. \
        Calls that must meet belong between ncclGroupStart and ncclGroupEnd"
    ))
}

impl Events {
    /// Adds a note, before the first rank's `end`.
    pub fn remark(&mut self, text: &str, is_gap: bool) {
        let events = &mut self.ranks[0];
        events.insert(events.len() - 1, json!({ "note": { "text": text, "is_gap": is_gap } }));
    }

    /// Leaves each put as the signal that it gives.
    pub fn forget_what_puts_touch(&mut self) {
        let launches = self.ranks.iter_mut().flatten().filter_map(|event| event.pointer_mut("/launch/calls"));
        for call in launches.filter_map(Value::as_array_mut).flatten().filter(|call| call["verb"] == "put") {
            (call["input"], call["output"]) = (Value::Null, Value::Null);
        }
    }

    /// Writes `rank-0.jsonl` and the rest.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        self.ranks.iter().enumerate().try_for_each(|(rank, events)| {
            let mut file = BufWriter::new(File::create(folder.join(format!("rank-{rank}.jsonl")))?);
            let header = json!({ "format": 1, "rank": rank, "ranks": self.ranks.len() });
            [&header].into_iter().chain(events).try_for_each(|event| writeln!(file, "{event}"))?;
            file.flush()
        })
    }
}
