//! NCCL's `INFO` and `TRACE` logs. They show what each host issued, and never what finished.

mod assemble;
mod line;
mod placing;
mod settle;

use std::io::{self, BufRead, Read};

pub(crate) use assemble::assemble;
use collcheck_sim::{DType, IndexSet, ReduceOp};
use rustc_hash::FxHashMap;
pub(crate) use settle::{Favours, settle};

use self::line::{Arguments, Creation, Event, Header};
use crate::job::{Call, Entry, NONE, Op, Part, State, Tables};
use crate::limits;
use crate::words::clean;

/// One file.
#[derive(Default)]
pub(crate) struct Log {
    processes: Vec<Process>,
    /// Errors, each with its process or else the rank that it names.
    trouble: Vec<(Option<usize>, Option<u32>, String)>,
    damaged: bool,
}

#[derive(Default)]
struct Process {
    host: String,
    pid: u64,
    label: Option<(u32, bool)>,
    comms: Vec<Comm>,
    /// Pointers are used again after a communicator is destroyed.
    live: FxHashMap<u64, u32>,
    /// Their groups are positions in `comms`.
    entries: Vec<Entry>,
    streams: IndexSet<u64>,
    /// Each thread's depth of groups, and whether its group has a call yet.
    threads: FxHashMap<u64, (u32, bool)>,
    /// At the `TRACE` level a call has an `INFO` line and then a `CALL` line.
    echoes: FxHashMap<u64, (Arguments, u64)>,
    shows_groups: bool,
    damaged: bool,
}

#[derive(Clone, Default)]
struct Comm {
    /// `None` if the log has no line on its creation.
    creation: Option<Creation>,
    /// Its parent's position in `comms`.
    parent: Option<u32>,
    size: Option<u32>,
    collectives: u64,
    is_used: bool,
    is_destroyed: bool,
}

/// In the order of `ncclDataType_t`.
const DTYPES: [DType; 12] = {
    use DType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
};
/// In the order of `ncclRedOp_t`. Later numbers are sums with a factor, and differ between processes.
const REDUCTIONS: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min, ReduceOp::Avg];
/// What PyTorch prints when it gives up on a job.
const ALARMS: [&str; 2] = ["Watchdog caught collective operation timeout", "watchdog got stuck"];
const MOST_TROUBLE: usize = 64;

impl Log {
    pub fn has_processes(&self) -> bool {
        self.processes.iter().any(|process| !process.comms.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_processes() && self.trouble.is_empty()
    }

    fn complain(&mut self, process: Option<usize>, rank: Option<u32>, text: &str) {
        if self.trouble.len() < MOST_TROUBLE {
            self.trouble.push((process, rank, clean(text.trim())));
        }
    }
}

fn describe(arguments: Arguments) -> Call {
    let Arguments { op, count, dtype, reduction, root } = arguments;
    let dtype = DTYPES.get(dtype as usize).map_or(format!("type {dtype}"), |dtype| dtype.name().to_owned());
    let reduces = matches!(op, Op::AllReduce | Op::Reduce | Op::ReduceScatter);
    Call {
        root: op.has_root().then_some(root),
        reduction: reduces.then(|| REDUCTIONS.get(reduction as usize).copied().unwrap_or(ReduceOp::Sum)),
        ..Call::new(op, vec![Part { op, count: Some(count), dtype }])
    }
}

impl Process {
    fn create(&mut self, new: Creation) {
        let parent = new.parent.and_then(|parent| self.live.get(&parent)).copied();
        let known = self
            .live
            .get(&new.comm)
            .and_then(|&id| self.comms[id as usize].creation.as_mut().map(|old| (id, old)));
        match known {
            // One creation has up to three lines, which each say part of it.
            Some((_, old))
                if new.is_complete
                    && (old.rank, old.size) == (new.rank, new.size)
                    && old.id.zip(new.id).is_none_or(|(a, b)| a == b) =>
            {
                (old.device, old.id) = (old.device.or(new.device), old.id.or(new.id));
                (old.split, old.colour) = (old.split.or(new.split), old.colour.or(new.colour));
                old.is_complete = true;
                let comm = &mut self.comms[self.live[&new.comm] as usize];
                comm.parent = comm.parent.or(parent.filter(|&parent| parent < self.live[&new.comm]));
            }
            _ => {
                self.live.insert(new.comm, self.comms.len() as u32);
                self.comms.push(Comm {
                    creation: Some(new),
                    parent,
                    size: Some(new.size),
                    ..Comm::default()
                });
            }
        }
    }

    fn call(
        &mut self,
        thread: u64,
        arguments: Arguments,
        call: u32,
        (comm, size): (u64, Option<u32>),
        stream: u64,
    ) {
        let id = *self.live.entry(comm).or_insert_with(|| {
            self.comms.push(Comm { size, ..Comm::default() });
            self.comms.len() as u32 - 1
        });
        let (comm, is_message) = (&mut self.comms[id as usize], arguments.op.is_message());
        comm.is_used = true;
        // NCCL drops an empty collective before it takes a place in the order.
        if arguments.count == 0 && !is_message {
            return;
        }
        comm.collectives += u64::from(!is_message);
        let (depth, has_call) = self.threads.entry(thread).or_default();
        self.entries.push(Entry {
            peer: if is_message { arguments.root } else { NONE },
            stream: self.streams.insert_full(stream).0.min(usize::from(u16::MAX)) as u16,
            joined: *has_call,
            ..Entry::new(id, call, comm.collectives, State::Issued)
        });
        *has_call = *depth > 0;
    }
}

struct Reader<'a> {
    log: Log,
    tables: &'a Tables,
    by_pid: FxHashMap<u64, Vec<usize>>,
    calls: FxHashMap<Arguments, u32>,
}

impl Reader<'_> {
    fn process(&mut self, header: &Header<'_>) -> usize {
        let (label, processes) = (line::label(header.prefix), &mut self.log.processes);
        let known = self.by_pid.entry(header.pid).or_default();
        let may_be =
            |at: &&usize| processes[**at].label.zip(label).is_none_or(|(a, b)| a.1 != b.1 || a.0 == b.0);
        let same = known.iter().filter(may_be).rfind(|&&at| processes[at].host == header.host);
        // Output without a line end may be stuck to the front of the host's name.
        let is_stuck = |at: &&usize| {
            !header.prefix.is_empty()
                && !header.prefix.ends_with(':')
                && header.host.ends_with(&processes[**at].host)
        };
        let at = same.or(known.iter().filter(may_be).rfind(is_stuck)).copied().unwrap_or_else(|| {
            processes.push(Process { host: header.host.to_owned(), pid: header.pid, ..Process::default() });
            known.push(processes.len() - 1);
            processes.len() - 1
        });
        processes[at].label =
            processes[at].label.into_iter().chain(label).rev().max_by_key(|&(_, is_rank)| is_rank);
        at
    }

    /// `is_whole` if the line has its end.
    fn line(&mut self, text: &str, is_whole: bool) {
        if let Some(at) = ALARMS.iter().find_map(|alarm| text.find(alarm)) {
            let rank = line::label(&text[..at]).filter(|&(_, is_rank)| is_rank).map(|(rank, _)| rank);
            self.log.complain(None, rank, &text[at..]);
        }
        let level = |at: usize| {
            text.get(at + 6..at + 11).filter(|level| matches!(*level, "INFO " | "CALL " | "WARN "))
        };
        let mut marks = text.match_indices(" NCCL ").filter_map(|(at, _)| Some((at, level(at)?))).peekable();
        self.log.damaged |=
            marks.peek().is_none() && text.contains(" datatype ") && text.contains("[nranks=");
        let mut start = 0;
        // Lines of several processes may have run together.
        while let Some((at, level)) = marks.next() {
            let end = marks.peek().map_or(text.len(), |&(next, _)| next);
            let (header, body) =
                (text.get(start..at).and_then(line::header), text.get(at + 11..end).unwrap_or(""));
            start = at + 11;
            let event = match level {
                "INFO " => line::info(body.trim_end()),
                "CALL " => line::call(body.trim_end()),
                _ => Event::Other,
            };
            let Some(header) = header else {
                self.log.damaged |= event != Event::Other;
                continue;
            };
            let at = self.process(&header);
            if level == "WARN " {
                self.log.complain(Some(at), None, body);
            }
            self.log.processes[at].damaged |= !is_whole && event == Event::Other;
            self.event(at, header.thread, event, level == "CALL ");
        }
    }

    fn event(&mut self, at: usize, thread: u64, event: Event, is_trace: bool) {
        let process = &mut self.log.processes[at];
        process.shows_groups |= is_trace;
        match event {
            Event::Call { mut arguments, comm, size, stream } => {
                if !is_trace {
                    process.echoes.insert(thread, (arguments, comm));
                } else if process.echoes.remove(&thread) == Some((arguments, comm)) {
                    return;
                }
                arguments.reduction = arguments.reduction.min(REDUCTIONS.len() as u64);
                let call = *self
                    .calls
                    .entry(arguments)
                    .or_insert_with(|| self.tables.calls.add(describe(arguments)));
                process.call(thread, arguments, call, (comm, size), stream);
            }
            Event::Create(creation) => process.create(creation),
            Event::Destroy { comm, is_abort } => {
                if let Some(id) = process.live.remove(&comm) {
                    process.comms[id as usize].is_destroyed = !is_abort;
                }
            }
            Event::GroupStart => process.threads.entry(thread).or_default().0 += 1,
            Event::GroupEnd => {
                let (depth, has_call) = process.threads.entry(thread).or_default();
                *depth = depth.saturating_sub(1);
                *has_call &= *depth > 0;
            }
            Event::Damaged => process.damaged = true,
            Event::Other => {}
        }
    }
}

pub(crate) fn read(input: &mut dyn BufRead, tables: &Tables) -> io::Result<Log> {
    let mut reader =
        Reader { log: Log::default(), tables, by_pid: FxHashMap::default(), calls: FxHashMap::default() };
    let mut bytes = Vec::new();
    while input.take(limits::LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        let is_whole = text.ends_with('\n');
        // A file of one process that ends within a line's header has been cut too.
        if let (false, false, [only]) = (is_whole, text.contains(" NCCL "), &mut reader.log.processes[..]) {
            let end =
                text.rsplit([' ', ']']).find(|word| !word.is_empty() && !word.starts_with('[')).unwrap_or("");
            only.damaged |= text.contains(&format!("{}:", only.host))
                || only.host.starts_with(end.trim_start_matches(':'));
        }
        reader.line(&text, is_whole);
        bytes.clear();
    }
    Ok(reader.log)
}
