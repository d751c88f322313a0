//! How processes ended: Python's tracebacks, and what torchrun, Slurm, mpirun, `torch.multiprocessing`
//! and the kernel's out-of-memory killer report.

use rustc_hash::{FxHashMap, FxHashSet};

use super::scan::{self, after, number_after, rank_after, word_after};
use super::{Clue, Clues, What, Writer};
use crate::job::{Frame, Site};
use crate::limits;
use crate::words::clean;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub way: Way,
    /// Such as "raised ValueError: no such key".
    pub text: String,
    /// torchrun calls it the root cause.
    pub is_called_root: bool,
}

/// The more telling ways come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    OutOfMemory,
    /// An exception of its own that nothing caught.
    Raised,
    /// A signal for a fault of its own, such as SIGSEGV.
    Crashed,
    /// SIGKILL, for which no sender is known.
    Killed,
    /// A traceback that the program may have printed, and then gone on.
    Printed,
    /// A status or a SIGABRT, which does not say why.
    Exited,
    /// An error in communication, or in waiting for it.
    Victim,
    /// A launcher or a user ended it.
    Ended,
}

/// Errors that come of another process's fault, in lower case.
const OF_OTHERS: [&str; 23] = [
    "distbackenderror",
    "distnetworkerror",
    "diststoreerror",
    "nccl",
    "gloo",
    "tcpstore",
    "connection",
    "broken pipe",
    "brokenpipe",
    "eoferror",
    "timeout",
    "timed out",
    "monitoredbarrier",
    "monitored barrier",
    "mismatch between collectives",
    "rendezvous",
    "failed to recv",
    "across all processes",
    "across ranks",
    "peer gpu memory",
    "more than 1eb memory",
    "unpicklingerror",
    "checkpointexception",
];
/// The errors of these packages are of a download, even if they speak of a connection or a timeout.
const OF_DOWNLOADS: [&str; 8] =
    ["requests.", "urllib", "botocore.", "aiohttp.", "httpx.", "httpcore.", "huggingface_hub.", "wandb."];
/// Errors by which a process is ended, or a launcher passes on its child's, in lower case.
const OF_LAUNCHERS: [&str; 13] = [
    "childfailederror",
    "signalexception",
    "keyboardinterrupt",
    "systemexit",
    "processexitedexception",
    "processraisedexception",
    "calledprocesserror",
    "killed by signal: terminated",
    "actordiederror",
    "rayactorerror",
    "raytaskerror",
    "enginedeaderror",
    "cancelled",
];

fn exception(text: &str, is_fatal: bool) -> Failure {
    let lower = text.to_ascii_lowercase();
    let has = |list: &[&str]| list.iter().any(|words| lower.contains(words));
    let is_of_data =
        lower.contains("dataloader timed out") || OF_DOWNLOADS.iter().any(|start| lower.starts_with(start));
    let way = if has(&OF_LAUNCHERS) {
        Way::Ended
    } else if has(&OF_OTHERS) && !is_of_data {
        Way::Victim
    } else if is_fatal {
        Way::Raised
    } else {
        Way::Printed
    };
    Failure { way, text: format!("raised {}", clean(text)), is_called_root: false }
}

/// From an exit code, which is a signal's number if it is negative.
fn exit(code: i32) -> Failure {
    let (way, signal) = match -i64::from(code) {
        4 => (Way::Crashed, "SIGILL"),
        7 => (Way::Crashed, "SIGBUS"),
        8 => (Way::Crashed, "SIGFPE"),
        11 => (Way::Crashed, "SIGSEGV"),
        9 => (Way::Killed, "SIGKILL, which most often means that its host ran out of memory"),
        6 => (Way::Exited, "SIGABRT"),
        1 | 2 | 10 | 12 | 15 => (Way::Ended, "a signal from outside"),
        _ => return plain(Way::Exited, &format!("exited with status {code}")),
    };
    plain(way, &format!("died of {signal}"))
}

fn plain(way: Way, text: &str) -> Failure {
    Failure { way, text: text.to_owned(), is_called_root: false }
}

/// From the words for a signal, as `strsignal` or its macro has them.
fn named_signal(text: &str) -> Option<Failure> {
    const NAMES: [(&str, &str, i32); 8] = [
        ("Illegal instruction", "SIGILL", 4),
        ("Aborted", "SIGABRT", 6),
        ("Bus error", "SIGBUS", 7),
        ("Floating", "SIGFPE", 8),
        ("Killed", "SIGKILL", 9),
        ("Segmentation fault", "SIGSEGV", 11),
        ("Terminated", "SIGTERM", 15),
        ("Interrupt", "SIGINT", 2),
    ];
    let known = NAMES.iter().find(|(words, name, _)| text.starts_with(words) || text.starts_with(name));
    known.map(|&(.., number)| exit(-number))
}

/// A line such as `  File "train.py", line 41, in average`, with or without the last comma.
pub(super) fn python_frame(text: &str) -> Option<Frame> {
    let (file, rest) = after(text, "File \"")?.split_once("\", line ")?;
    let function = after(rest, " in ").unwrap_or("");
    Some(Frame { file: clean(file), line: scan::leading(rest)?, function: clean(function) })
}

/// Whether a line starts with the class of an exception, such as `KeyError` or `struct.error`.
fn is_exception(line: &str) -> bool {
    let name = line.split(':').next().unwrap_or("");
    let class = name.rsplit('.').next().unwrap_or("");
    let is_class = class.starts_with(|c: char| c.is_ascii_uppercase()) && class.contains(char::is_lowercase);
    name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_' || c == b'.')
        && (is_class || name.ends_with(".error"))
}

/// What all lines of one traceback have in common. A line's number may look like a task's.
fn thread_of(by: &Writer) -> Writer {
    Writer { task: by.task.filter(|_| by.rank.is_none()), ..by.clone() }
}

/// The launcher that wrote a line. Each of Slurm's tasks may have one.
fn launcher(line: &str) -> Writer {
    Writer { task: Writer::of_line(line).task, ..Writer::default() }
}

/// The process that a line shows to have come to its end. The lines are DeepSpeed's, torchrun's, and the
/// warnings of `~ProcessGroupNCCL`.
fn exited(text: &str) -> Option<Writer> {
    if text.ends_with(" exits successfully.") {
        return Some(Writer { pid: number_after(text, "Process "), ..Writer::default() });
    }
    if text.contains("worker group successfully finished") {
        return Some(Writer::default());
    }
    let warnings = ["was not called before program exit", "has NOT been destroyed before we destruct"];
    warnings.iter().any(|words| text.contains(words)).then(|| Writer::of_line(text))
}

/// A traceback whose last line has not come yet.
struct Traceback {
    /// The length of what stands before each of its lines.
    prefix_bytes: usize,
    /// The process that a launcher quotes it for.
    about: Writer,
    is_fatal: bool,
    /// The innermost, outermost first.
    frames: std::collections::VecDeque<Frame>,
}

#[derive(Default)]
pub(super) struct Reader {
    /// By their writers.
    tracebacks: FxHashMap<Writer, Traceback>,
    /// The process that each launcher's summary has come to, and whether that is its root cause.
    summaries: FxHashMap<Writer, (Writer, bool)>,
    /// The processes that a launcher has sent a signal to.
    ended: FxHashSet<(Writer, u64)>,
    /// The line on which torchrun first saw that each process had failed.
    noticed: FxHashMap<(Writer, u64), u64>,
    /// Slurm or a user is ending the job, so a SIGKILL is theirs.
    is_ending: bool,
    /// The line of a heading that says whose traceback follows, and that process.
    heading: Option<(u64, Writer)>,
    /// The line on which mpirun said that a process had exited on a signal, and that process.
    signalled: Option<(u64, Writer)>,
    /// The line of Python's "Exception ignored in".
    ignored: Option<u64>,
}

impl Reader {
    pub fn line(&mut self, text: &str, clues: &mut Clues) {
        self.traceback(text, clues);
        self.torchrun(text, clues);
        self.slurm(text, clues);
        if let Some(by) = exited(text) {
            clues.push(by, What::Exit, None);
        }
        if let Some((by, failure)) = self.mpirun(text, clues).or_else(|| self.others(text, clues)) {
            clues.push(by, What::Failure(self.unless_ended(failure, None)), None);
        }
    }

    /// torchrun's first word of a failure has no rank, and its summary has no place in time. This makes
    /// one of the two, and so moves the clues.
    pub fn finish(&mut self, clues: &mut Clues) {
        for clue in clues.output.clues.iter_mut().filter(|clue| matches!(clue.what, What::Failure(_))) {
            let launcher = Writer { task: clue.by.task, ..Writer::default() };
            let noticed = clue.by.pid.and_then(|pid| self.noticed.get(&(launcher, pid)));
            clue.line = noticed.map_or(clue.line, |&line| line.min(clue.line));
        }
        clues.output.least_size = self.least_size(&clues.output.clues);
        let key = |by: &Writer| (by.task, by.local, by.pid);
        let failures = clues.output.clues.iter().filter(|clue| matches!(clue.what, What::Failure(_)));
        let summed_up: FxHashSet<_> =
            failures.filter(|it| it.by.rank.is_some() && it.by.pid.is_some()).map(|it| key(&it.by)).collect();
        clues
            .output
            .clues
            .retain(|it| it.by.rank.is_some() || it.by.local.is_none() || !summed_up.contains(&key(&it.by)));
    }

    /// torchrun names each process that has failed or that it ends, so their number shows a highest rank
    /// that printed nothing. Gives 0 unless the file has one summary of each host, as one attempt leaves.
    fn least_size(&self, clues: &[Clue]) -> u32 {
        let listed = clues.iter().filter(|clue| matches!(clue.what, What::Failure(_))).filter_map(|clue| {
            let Writer { rank, task, local, host, pid } = &clue.by;
            let first_rank = rank.zip(*local).and_then(|(rank, local)| rank.checked_sub(local))?;
            Some((host.as_ref()?, first_rank, (*task, (*pid)?)))
        });
        let hosts: FxHashSet<_> = listed.clone().map(|(host, ..)| host).collect();
        let Some(first_rank) = listed.clone().map(|(_, first_rank, _)| first_rank).min() else { return 0 };
        if hosts.len() != self.noticed.len() {
            return 0;
        }
        let ended = self.ended.iter().map(|(launcher, pid)| (launcher.task, *pid));
        let processes: FxHashSet<_> = listed.map(|(.., process)| process).chain(ended).collect();
        // Processes of a node without a summary may have lower ranks, but ranks start at 0.
        let size = processes.len() as u64
            + if hosts.len() == 1 && self.has_one_burst() { first_rank.into() } else { 0 };
        size.min(limits::RANKS) as u32
    }

    /// Whether the processes that were ended are numbered as closely as one launcher's children are.
    fn has_one_burst(&self) -> bool {
        const MOST_APART: u64 = 64;
        let Some((launcher, pid)) = self.noticed.keys().next() else { return false };
        self.ended.iter().all(|other| other.0 == *launcher && other.1.abs_diff(*pid) <= MOST_APART)
    }

    fn traceback(&mut self, text: &str, clues: &mut Clues) {
        const START: &str = "Traceback (most recent call last)";
        if let Some(rest) = after(text, START).filter(|rest| rest.starts_with(':') || rest.starts_with(" ─"))
        {
            // The package `rich` draws a box around the frames.
            let prefix = &text[..text.len() - rest.len() - START.len()];
            let prefix = prefix.split('╭').next().unwrap_or(prefix);
            let by = Writer::of(prefix);
            let heading = self.heading.take().filter(|(line, _)| clues.line <= line + 2).map(|(_, it)| it);
            let summary = self.summaries.get(&by).filter(|_| prefix.ends_with("traceback : "));
            let quoted = summary.map(|(process, _)| process.clone()).or(heading);
            // PyTorch puts `[rank3]: ` before the exception that ends a process, and before no other.
            let is_last = by.rank.is_some_and(|rank| prefix.ends_with(&format!("[rank{rank}]: ")));
            let traceback = Traceback {
                prefix_bytes: prefix.strip_suffix("traceback : ").unwrap_or(prefix).len(),
                is_fatal: is_last || quoted.is_some(),
                about: quoted.unwrap_or(by.clone()),
                frames: Default::default(),
            };
            if self.ignored.is_none_or(|line| line + 1 < clues.line) {
                self.tracebacks.insert(thread_of(&by), traceback);
            }
            return;
        }
        if text.contains("Exception ignored ") {
            self.ignored = Some(clues.line);
        }
        if self.tracebacks.is_empty() {
            return;
        }
        let by = thread_of(&Writer::of_line(text));
        let Some(traceback) = self.tracebacks.get_mut(&by) else { return };
        if let Some(frame) = python_frame(text) {
            // A progress bar may have stood before the first line.
            let indent = text.find("  File \"").unwrap_or(0);
            traceback.prefix_bytes = traceback.prefix_bytes.min(indent);
            traceback.frames.push_back(frame);
            if traceback.frames.len() > limits::FRAMES {
                traceback.frames.pop_front();
            }
            return;
        }
        // What stands before PyTorch's own prefix need not keep its length.
        let marked = by.rank.and_then(|rank| after(text, &format!("[rank{rank}]: ")));
        let body = marked.filter(|body| traceback.is_fatal && is_exception(body));
        let body = body.or(text.get(traceback.prefix_bytes..)).unwrap_or("");
        if is_exception(body)
            && let Some(Traceback { about, is_fatal, frames, .. }) = self.tracebacks.remove(&by)
        {
            let mut failure = exception(body, is_fatal);
            // Whatever fails while a rank waits in a collective may be the work of another.
            let is_in_call = |frame: &Frame| frame.file.ends_with("distributed_c10d.py");
            if failure.way < Way::Victim && !body.contains("ut of memory") && frames.iter().any(is_in_call) {
                failure.way = failure.way.max(Way::Exited);
            }
            clues.push(about, What::Failure(failure), Site::new(frames.into_iter().rev().collect()));
        }
    }

    /// The forms are those of `torch/distributed/elastic/multiprocessing`.
    fn torchrun(&mut self, text: &str, clues: &mut Clues) {
        if text.contains("will restart worker group") {
            clues.start_attempt();
            *self = Self::default();
        } else if text.contains("death signal, shutting down workers") {
            self.is_ending = true;
        } else if text.contains(" closing signal ") || text.contains(", forcefully exiting via ") {
            self.ended.extend(number_after(text, " process ").map(|pid| (launcher(text), pid)));
            clues.output.has_node_launcher = true;
        } else if let Some(rest) = after(text, "failed (exitcode: ") {
            let (local, pid) = (rank_after(rest, "local_rank:"), number_after(rest, "(pid:"));
            let Some((code, pid)) = scan::leading(rest).zip(pid) else { return };
            self.noticed.insert((launcher(text), pid), clues.line);
            clues.output.has_node_launcher = true;
            let failure = self.unless_ended(exit(code), Some((launcher(text), pid)));
            clues.push(Writer { local, pid: Some(pid), ..launcher(text) }, What::Failure(failure), None);
        } else if text.contains("Root Cause (first observed failure)") {
            self.summaries.entry(Writer::of_line(text)).or_default().1 = true;
        } else if let Some(host) = after(text, "  host      : ") {
            let process = Writer { host: Some(clean(host.trim())), ..launcher(text) };
            self.summaries.entry(Writer::of_line(text)).or_default().0 = process;
        } else if let Some(rest) = after(text, "  rank      : ") {
            let (process, _) = self.summaries.entry(Writer::of_line(text)).or_default();
            (process.rank, process.local) = (scan::rank(rest), rank_after(rest, "local_rank:"));
        } else if let Some(rest) = after(text, "  exitcode  : ") {
            let (process, is_root) = self.summaries.entry(Writer::of_line(text)).or_default();
            process.pid = number_after(rest, "(pid:");
            let (process, is_called_root) = (process.clone(), std::mem::take(is_root));
            let Some((code, pid)) = scan::leading(rest).zip(process.pid) else { return };
            clues.output.has_node_launcher = true;
            let failure =
                Failure { is_called_root, ..self.unless_ended(exit(code), Some((launcher(text), pid))) };
            clues.push(process, What::Failure(failure), None);
        }
    }

    /// `process` is its launcher and its number, where the message has them.
    fn unless_ended(&self, failure: Failure, process: Option<(Writer, u64)>) -> Failure {
        let is_sent_a_signal = process.is_some_and(|process| self.ended.contains(&process));
        if is_sent_a_signal || (self.is_ending && failure.way == Way::Killed) {
            return plain(Way::Ended, "was ended by its launcher");
        }
        failure
    }

    /// Lines such as `srun: error: node-b: tasks 4-5: Out Of Memory`.
    fn slurm(&mut self, text: &str, clues: &mut Clues) {
        if text.contains(" CANCELLED AT ") || text.contains("srun: Terminating ") {
            self.is_ending = true;
            if let Some(reason) = word_after(text, " DUE TO ", &['*']) {
                let text = format!("was cancelled by Slurm due to {}", clean(&reason.trim().to_lowercase()));
                clues.push(Writer::default(), What::Failure(plain(Way::Ended, &text)), None);
            }
        }
        if let Some(rest) = after(text, "srun: error: ") {
            if let Some(host) = after(rest, "Node failure on ") {
                let by = Writer { host: Some(clean(host.trim())), ..Writer::default() };
                clues.push(by, What::Failure(plain(Way::Crashed, "was lost with its node")), None);
            }
            let Some((host, rest)) = rest.split_once(": task") else { return };
            let Some((tasks, how)) = rest.trim_start_matches('s').split_once(": ") else { return };
            let failure = match number_after(how, "exit code") {
                _ if how.starts_with("Out Of Memory") => {
                    plain(Way::OutOfMemory, "was killed for lack of memory")
                }
                Some(code) => exit(code),
                None => named_signal(how).unwrap_or_else(|| plain(Way::Exited, "failed")),
            };
            let failure = self.unless_ended(failure, None);
            for task in scan::rank_list(tasks) {
                let by = Writer { task: Some(task), host: Some(clean(host)), ..Writer::default() };
                clues.push(by, What::Failure(failure.clone()), None);
            }
        }
    }

    /// The forms are those of Open MPI's `help-orterun.txt`, and from version 5 on of PRRTE's `help-prun.txt`.
    fn mpirun(&mut self, text: &str, clues: &Clues) -> Option<(Writer, Failure)> {
        // Where each of its processes is a node's launcher, their numbers are no ranks.
        let process = |number: Option<u32>| match clues.output.has_node_launcher {
            true => Writer { task: number, ..Writer::default() },
            false => Writer { rank: number, ..Writer::default() },
        };
        if let Some(rest) = after(text, "Process name: [") {
            let by = process(Some(scan::rank(rest.rsplit_once(',')?.1)?));
            return Some((
                by,
                plain(Way::Exited, "was the first to exit with an error, by mpirun's account"),
            ));
        }
        if let Some(rest) = after(text, " noticed that process rank ") {
            let host = word_after(rest, " on node ", &[' ']).map(clean);
            self.signalled = Some((clues.line, Writer { host, ..process(scan::rank(rest)) }));
        }
        // Version 5 breaks the line before the signal.
        self.signalled.as_ref().filter(|(line, _)| clues.line <= line + 1)?;
        let signal: i32 = number_after(text, "signal ")?;
        Some((self.signalled.take()?.1, exit(signal.checked_neg()?)))
    }

    fn others(&mut self, text: &str, clues: &mut Clues) -> Option<(Writer, Failure)> {
        if let Some(rest) = after(text, "ut of memory: Kill") {
            let by = Writer { pid: number_after(rest, "process "), ..Writer::default() };
            return Some((by, plain(Way::OutOfMemory, "was killed for lack of memory")));
        }
        if text.contains("Detected ")
            && (text.contains(" oom_kill event") || text.contains(" oom-kill event"))
        {
            return Some((Writer::default(), plain(Way::OutOfMemory, "was killed for lack of memory")));
        }
        if let Some(rest) = after(text, "Fatal Python error: ") {
            return Some((Writer::of(&text[..text.len() - rest.len()]), named_signal(rest)?));
        }
        // An error of CUDA's that the watchdog is the first to see.
        if let Some(rest) = after(text, "terminated with exception: CUDA error") {
            let by = Writer::of(&text[..text.len() - rest.len()]);
            return Some((by, exception(&format!("CUDA error{rest}"), true)));
        }
        // Lightning starts a node's other processes from its first.
        if let Some(rest) = after(text, "] Child process with PID ") {
            clues.output.has_node_launcher = true;
            let by = Writer { pid: scan::leading(rest), local: rank_after(text, "[rank:"), ..launcher(text) };
            return Some((by, exit(number_after(rest, "terminated with code")?)));
        }
        // DeepSpeed's launcher prints the command of its last process, whichever has failed.
        if let Some(rest) = after(text, "] exits with return code = ") {
            clues.output.has_node_launcher = true;
            let failure = exit(scan::leading(rest)?);
            return Some((launcher(text), failure)).filter(|(_, failure)| failure.way <= Way::Killed);
        }
        if let Some(rest) = after(text, "ProcessExitedException: process ") {
            clues.output.has_node_launcher = true;
            let failure = after(rest, "with signal ").and_then(named_signal);
            let failure = failure.or_else(|| number_after(rest, "exit code").map(exit))?;
            return Some((Writer { local: scan::rank(rest), ..launcher(text) }, failure));
        }
        if text.contains(" terminated with the following error:") {
            clues.output.has_node_launcher = true;
            self.heading =
                Some((clues.line, Writer { local: rank_after(text, "-- Process "), ..launcher(text) }));
        }
        None
    }
}
