//! The stacks that `py-spy dump` and Python's `faulthandler` print. Both put the innermost frame first.

use collcheck_sim::IndexMap;
use serde::Deserialize;

use super::scan::{self, after, number_after};
use super::tracebacks::python_frame;
use super::{Clues, What, Writer};
use crate::job::{Frame, Site};
use crate::limits;
use crate::words::clean;

/// Where one process stands: its thread that communicates, or else its main thread.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stack {
    /// The function of `torch.distributed`, or of a wrapper of NCCL, that it is in.
    pub call: Option<String>,
    /// It waits for its GPU, and so perhaps for a collective.
    pub is_in_sync: bool,
    pub innermost: Frame,
}

#[derive(Default)]
struct Thread {
    is_main: bool,
    frames: Vec<Frame>,
}

impl Thread {
    fn call(&self) -> Option<&str> {
        const FILES: [&str; 4] =
            ["distributed_c10d.py", "_functional_collectives.py", "pynccl.py", "pynccl_wrapper.py"];
        let is_call = |frame: &&Frame| {
            FILES.iter().any(|file| frame.file.ends_with(file)) && !frame.function.starts_with(['_', '<'])
        };
        self.frames.iter().find(is_call).map(|frame| frame.function.as_str())
    }

    fn worth(&self) -> (bool, bool, bool) {
        (!self.frames.is_empty(), self.call().is_some(), self.is_main)
    }

    fn push(&mut self, frame: Frame) {
        self.is_main |= frame.function == "<module>";
        if self.frames.len() < limits::FRAMES {
            self.frames.push(frame);
        }
    }
}

/// A process whose threads are being printed.
#[derive(Default)]
struct Process {
    by: Writer,
    /// The most telling of the threads that have ended.
    best: Thread,
    current: Thread,
    /// The line of its last frame or heading.
    line: u64,
    is_py_spy: bool,
}

impl Process {
    fn end_thread(&mut self) {
        let thread = std::mem::take(&mut self.current);
        // `faulthandler` names no thread, and prints the main one last.
        if thread.worth() > self.best.worth() || (thread.worth() == self.best.worth() && !self.is_py_spy) {
            self.best = thread;
        }
    }

    fn finish(mut self, clues: &mut Clues) {
        self.end_thread();
        let frames = &self.best.frames;
        let Some(innermost) = frames.iter().find(|frame| frame.file.ends_with(".py")).or(frames.first())
        else {
            return;
        };
        let stack = Stack {
            call: self.best.call().map(str::to_owned),
            is_in_sync: frames
                .iter()
                .any(|frame| frame.function.to_ascii_lowercase().ends_with("synchronize")),
            innermost: innermost.clone(),
        };
        let at = clues.push(self.by, What::Stack(stack), Site::new(self.best.frames));
        clues.output.clues[at].line = self.line;
    }
}

/// The number behind the word "rank" in a heading or a command line, and whether it is a local one.
fn named_rank(text: &str) -> Option<(u32, bool)> {
    let lower = text.to_ascii_lowercase();
    lower.match_indices("rank").find_map(|(at, _)| {
        let rank = scan::rank(lower[at + 4..].trim_start_matches([' ', '=', ':', '_', '-']))?;
        let is_word = !lower[..at].trim_end_matches(['_', '-']).ends_with(|c: char| c.is_ascii_alphabetic());
        let is_local = lower[..at].trim_end_matches(['_', '-', ' ']).ends_with("local");
        (is_word || is_local).then_some((rank, is_local))
    })
}

/// A line such as `    all_reduce (torch/distributed/distributed_c10d.py:3075)`.
fn py_spy_frame(text: &str) -> Option<Frame> {
    let (before, place) = text.strip_suffix(')')?.rsplit_once(" (")?;
    let (_, function) = before.rsplit_once("    ").filter(|(_, function)| !function.contains(": "))?;
    let (file, line) = place.rsplit_once(':').unwrap_or((place, ""));
    Some(Frame { file: clean(file), line: line.parse().unwrap_or(0), function: clean(function) })
}

#[derive(Default)]
pub(super) struct Reader {
    /// By what stands before their lines.
    open: IndexMap<Writer, Process>,
    /// The last short line that names a rank, as a script prints one before each process's stacks.
    heading: Option<(u64, (u32, bool))>,
}

impl Reader {
    /// Other output may come between a process's lines, but not this many.
    const MOST_LINES_BETWEEN: u64 = 4096;
    const HEADING_BYTES: usize = 100;

    fn start(&mut self, prefix: &str, title: Option<&str>, clues: &mut Clues) {
        let key = Writer::of(prefix);
        let heading = self.heading.take().filter(|(line, _)| clues.line <= line + 3).map(|(_, rank)| rank);
        let mut by = Writer { pid: title.and_then(scan::leading).or(key.pid), ..key.clone() };
        match heading.or(title.and_then(named_rank)) {
            Some((rank, false)) => by.rank = by.rank.or(Some(rank)),
            Some((rank, true)) => by.local = Some(rank),
            None => by.local = by.local.or(title.and_then(|title| scan::rank_after(title, "_TP"))),
        }
        let process = Process { by, line: clues.line, is_py_spy: title.is_some(), ..Process::default() };
        if let Some(earlier) = self.open.insert(key, process) {
            earlier.finish(clues);
        }
    }

    pub fn line(&mut self, text: &str, clues: &mut Clues) {
        let is_title = |rest: &&str| rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(": ");
        if let Some(title) = after(text, "Process ").filter(is_title) {
            return self.start(&text[..text.len() - title.len()], Some(title), clues);
        }
        if text.ends_with("(most recent call first):") && !text.contains("Exception raised") {
            let prefix = text.split("hread 0x").next().unwrap_or(text);
            let is_over = |process: &Process| process.current.is_main || process.is_py_spy;
            if self.open.get(&Writer::of(prefix)).is_none_or(is_over) {
                self.start(prefix, None, clues);
            }
        } else if text.len() < Self::HEADING_BYTES
            && (text.contains("ank") || text.contains("ANK"))
            && !text.contains(".py")
            && !text.contains("]:")
        {
            self.heading = named_rank(text).map(|rank| (clues.line, rank)).or(self.heading);
        }
        if self.open.is_empty() {
            return;
        }
        let Some(process) = self.open.get_mut(&Writer::of_line(text)) else { return };
        if clues.line > process.line + Self::MOST_LINES_BETWEEN {
            return;
        }
        let frame = match process.is_py_spy {
            true => py_spy_frame(text),
            // A traceback's frames have a comma before the function.
            false => python_frame(text).filter(|_| !text.contains(", in ")),
        };
        if let Some(frame) = frame {
            process.current.push(frame);
            process.line = clues.line;
        } else if text.contains("hread ") && (text.contains(" (") || text.contains("hread 0x")) {
            process.end_thread();
            process.current.is_main = text.contains("\"MainThread\"")
                || (process.is_py_spy && number_after(text, "Thread ") == process.by.pid);
            process.line = clues.line;
        }
    }

    pub fn finish(&mut self, clues: &mut Clues) {
        self.open.drain(..).for_each(|(_, process)| process.finish(clues));
    }
}

/// The threads that `py-spy dump --json` prints.
pub(super) fn of_json(bytes: &[u8], clues: &mut Clues) -> Option<()> {
    #[derive(Deserialize)]
    struct Trace {
        pid: u64,
        thread_name: Option<String>,
        frames: Vec<Place>,
    }
    #[derive(Deserialize)]
    struct Place {
        name: String,
        filename: String,
        line: u64,
    }
    let mut processes = IndexMap::<u64, Process>::default();
    for Trace { pid, thread_name, frames } in serde_json::from_slice::<Vec<Trace>>(bytes).ok()? {
        let process = processes.entry(pid).or_default();
        (process.by.pid, process.is_py_spy) = (Some(pid), true);
        process.current.is_main = thread_name.as_deref() == Some("MainThread");
        for Place { name, filename, line } in frames {
            process.current.push(Frame { file: clean(&filename), line, function: clean(&name) });
        }
        process.end_thread();
    }
    processes.into_values().for_each(|process| process.finish(clues));
    Some(())
}
