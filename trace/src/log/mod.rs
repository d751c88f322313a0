//! NCCL's `INFO` and `TRACE` logs. They show what each host issued, and never what finished.

mod assemble;
mod line;
mod numbering;
mod placing;
mod process;
mod settle;

use std::io::{self, BufRead, Read};

pub(crate) use assemble::assemble;
use collcheck_sim::{DType, ReduceOp};
use rustc_hash::FxHashMap;
pub(crate) use settle::{Favours, Settled, settle};

use self::line::{Arguments, Event, Header};
use self::process::Process;
use crate::job::{Call, Op, Part, Tables};
use crate::limits;
use crate::output::{self, Output, Writer, without_colours};
use crate::words::clean;

/// One file.
#[derive(Default)]
pub(crate) struct Log {
    processes: Vec<Process>,
    pub output: Output,
    lines: u64,
    size_bytes: usize,
    /// It has a line, or a prefix, that NCCL did not write.
    is_shared: bool,
    /// Why lines are missing that belong to no known process.
    gap: Option<&'static str>,
}

/// In the order of `ncclDataType_t`.
const DTYPES: [DType; 12] = {
    use DType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
};
/// In the order of `ncclRedOp_t`. Later numbers are sums with a factor, and differ between processes.
const REDUCTIONS: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min, ReduceOp::Avg];
/// What is longer than this, and stands before a line of NCCL's, may be a message of its own.
const LONGEST_PREFIX_BYTES: usize = 120;
const DAMAGED: &str = "some lines are damaged, and belong to no known process";

impl Log {
    pub fn has_processes(&self) -> bool {
        self.processes.iter().any(|process| !process.comms.is_empty())
    }

    pub fn has_calls(&self) -> bool {
        self.processes.iter().any(|process| !process.entries.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_processes() && self.output.is_empty()
    }

    pub fn of_output(output: Output) -> Self {
        Self { output, ..Self::default() }
    }

    /// Whether it is what `NCCL_DEBUG_FILE` gives: one process's lines and nothing else. NCCL writes
    /// each line of that file at once, and never flushes standard output.
    fn is_debug_file(&self) -> bool {
        !self.is_shared && self.processes.len() == 1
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

fn writer(process: &Process, header: &Header<'_>) -> Writer {
    Writer { host: Some(clean(&process.host)), pid: Some(process.pid), ..Writer::of(header.prefix) }
}

struct Reader<'a> {
    log: Log,
    tables: &'a Tables,
    by_pid: FxHashMap<u64, Vec<usize>>,
    calls: FxHashMap<Arguments, u32>,
    line_number: u64,
    output: output::Reader,
}

impl Reader<'_> {
    fn process(&mut self, header: &Header<'_>, event: &Event) -> usize {
        let (label, processes) = (line::label(header.prefix), &mut self.log.processes);
        let known = self.by_pid.entry(header.pid).or_default();
        let may_be =
            |at: &&usize| processes[**at].label.zip(label).is_none_or(|(a, b)| a.1 != b.1 || a.0 == b.0);
        let same = known.iter().filter(may_be).rfind(|&&at| processes[at].host == header.host);
        // Output without a line end may be stuck to the front of the host's name, in this line or in
        // the process's first. Hosts whose names merely end alike differ in their communicators.
        let is_stuck = |at: &&usize| {
            let process = &processes[**at];
            let fits = match event {
                Event::Create(creation) => !process.is_peer_in(creation),
                event => event.comm().is_none_or(|comm| process.knows(comm) || process.comms.is_empty()),
            };
            fits && (header.host.ends_with(&process.host) || process.host.ends_with(header.host))
        };
        let stuck = || known.iter().filter(may_be).rfind(is_stuck);
        let at = same.or_else(stuck).copied().unwrap_or_else(|| {
            processes.push(Process::new(header.host, header.pid));
            known.push(processes.len() - 1);
            processes.len() - 1
        });
        if header.host.len() < processes[at].host.len() {
            header.host.clone_into(&mut processes[at].host);
        }
        processes[at].label =
            processes[at].label.into_iter().chain(label).rev().max_by_key(|&(_, is_rank)| is_rank);
        at
    }

    /// `is_whole` if the line has its end.
    fn line(&mut self, text: &str, is_whole: bool) {
        self.line_number += 1;
        let level = |at: usize| {
            text.get(at + 6..at + 11).filter(|level| matches!(*level, "INFO " | "CALL " | "WARN "))
        };
        let mut marks = text.match_indices(" NCCL ").filter_map(|(at, _)| Some((at, level(at)?))).peekable();
        match marks.peek() {
            None if text.contains(" datatype ") && text.contains("[nranks=") => self.log.gap = Some(DAMAGED),
            Some(_) if output::is_folded(text) => self.log.gap = Some(output::FOLDED),
            _ => {}
        }
        if marks.peek().is_none() {
            let is_nccls = text.trim().is_empty() || text.starts_with("NCCL version ");
            self.log.is_shared |= !is_nccls;
            return self.output.line(self.line_number, text);
        }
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
                self.log.gap = self.log.gap.or((event != Event::Other).then_some(DAMAGED));
                continue;
            };
            // NCCL puts the time before some lines itself.
            let is_time = |c: u8| c.is_ascii_digit() || b"[]-:. ".contains(&c);
            let is_own = header.prefix.is_empty()
                || (header.prefix.ends_with("] ") && header.prefix.bytes().all(is_time));
            self.log.is_shared |= !is_own || (!is_whole && level == "WARN ");
            if header.prefix.len() > LONGEST_PREFIX_BYTES {
                self.output.line(self.line_number, header.prefix);
            }
            let at = self.process(&header, &event);
            let by = || writer(&self.log.processes[at], &header);
            if level == "WARN " {
                self.output.warning(self.line_number, by(), body);
            } else if event == Event::Other {
                self.output.info(self.line_number, by, body);
            }
            // A line that was cut within its last word still reads as a call, on a new stream.
            let process = &mut self.log.processes[at];
            process.damaged |= !is_whole
                && marks.peek().is_none()
                && match event {
                    Event::Call(issue) => !process.may_have_stream(issue.stream),
                    _ => event == Event::Other && level != "WARN ",
                };
            self.event(at, &header, event, level == "CALL ");
        }
    }

    fn event(&mut self, at: usize, header: &Header<'_>, event: Event, is_trace: bool) {
        let (process, thread) = (&mut self.log.processes[at], header.thread);
        process.shows_groups |= is_trace;
        if matches!(event, Event::Call(_) | Event::Create(_)) {
            let first = process.lines.as_ref().map_or(self.line_number, |lines| *lines.start());
            process.lines = Some(first..=self.line_number);
        }
        match event {
            Event::Call(issue) => {
                if process.is_echo(thread, issue, is_trace) {
                    return;
                }
                let reduction = issue.arguments.reduction.min(REDUCTIONS.len() as u64);
                let arguments = Arguments { reduction, ..issue.arguments };
                let call =
                    self.calls.entry(arguments).or_insert_with(|| self.tables.calls.add(describe(arguments)));
                process.device = process.device.or(header.device);
                process.last_call = self.line_number;
                process.call(thread, issue, *call);
            }
            Event::Create(creation) => {
                if creation.is_complete {
                    self.output.created(self.line_number, &writer(process, header), process.last_call);
                }
                process.create(creation);
            }
            Event::Destroy(comm) => process.destroy(comm),
            Event::Finalized => process.is_closing = true,
            Event::Abort(comm) => process.abort(comm),
            Event::WaitSignal(comm) => process.wait_for_signals(comm),
            Event::GroupStart => process.start_group(thread),
            Event::GroupEnd => process.end_group(thread, false),
            Event::SimulatedEnd => process.end_group(thread, true),
            Event::Damaged => process.damaged = true,
            Event::Other => {}
        }
    }
}

/// The line in one of Docker's records, such as `{"log":"...","stream":"stderr"}`.
fn from_docker(record: &str) -> Option<String> {
    let rest = record.strip_prefix("{\"log\":")?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
}

pub(crate) fn read(input: &mut dyn BufRead, tables: &Tables) -> io::Result<Log> {
    let (log, by_pid, calls, output) = Default::default();
    let mut reader = Reader { log, tables, by_pid, calls, line_number: 0, output };
    let mut bytes = Vec::new();
    while input.take(limits::LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        let mut text = String::from_utf8_lossy(&bytes);
        if let Some(line) = from_docker(&text) {
            reader.log.is_shared = true;
            text = line.into();
        }
        // A log that was copied from a web page.
        if !text.is_ascii() {
            text = text.replace('\u{a0}', " ").into();
        }
        let is_whole = text.ends_with('\n');
        // A file of one process that ends within a line's header has been cut too.
        if let (false, false, [only]) = (is_whole, text.contains(" NCCL "), &mut reader.log.processes[..]) {
            let end =
                text.rsplit([' ', ']']).find(|word| !word.is_empty() && !word.starts_with('[')).unwrap_or("");
            only.damaged |= text.contains(&format!("{}:", only.host))
                || only.host.starts_with(end.trim_start_matches(':'));
        }
        reader.line(&without_colours(&text), is_whole);
        reader.log.size_bytes += bytes.len();
        bytes.clear();
    }
    Ok(Log { output: reader.output.finish(), lines: reader.line_number, ..reader.log })
}
