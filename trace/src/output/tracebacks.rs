//! Python's tracebacks, and whether each exception is a process's own.

use rustc_hash::FxHashMap;

use super::scan::{self, after};
use super::{Clues, Failure, Way, What, Writer};
use crate::job::{Frame, Site};
use crate::limits;
use crate::words::clean;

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

pub(super) fn exception(text: &str, is_fatal: bool) -> Failure {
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
    open: FxHashMap<Writer, Traceback>,
    /// The line of Python's "Exception ignored in".
    ignored: Option<u64>,
}

impl Reader {
    /// `quoted` gives the process that a launcher quotes a traceback for, from what stands before its first line.
    pub fn line(&mut self, text: &str, clues: &mut Clues, quoted: impl FnOnce(&str) -> Option<Writer>) {
        const START: &str = "Traceback (most recent call last)";
        if let Some(rest) = after(text, START).filter(|rest| rest.starts_with(':') || rest.starts_with(" ─"))
        {
            // The package `rich` draws a box around the frames.
            let prefix = &text[..text.len() - rest.len() - START.len()];
            let prefix = prefix.split('╭').next().unwrap_or(prefix);
            let by = Writer::of(prefix);
            let quoted = quoted(prefix);
            // PyTorch puts `[rank3]: ` before the exception that ends a process, and before no other.
            let is_last = by.rank.is_some_and(|rank| prefix.ends_with(&format!("[rank{rank}]: ")));
            let traceback = Traceback {
                prefix_bytes: prefix.strip_suffix("traceback : ").unwrap_or(prefix).len(),
                is_fatal: is_last || quoted.is_some(),
                about: quoted.unwrap_or(by.clone()),
                frames: Default::default(),
            };
            if self.ignored.is_none_or(|line| line + 1 < clues.line) {
                self.open.insert(thread_of(&by), traceback);
            }
            return;
        }
        if text.contains("Exception ignored ") {
            self.ignored = Some(clues.line);
        }
        if self.open.is_empty() {
            return;
        }
        let by = thread_of(&Writer::of_line(text));
        let Some(traceback) = self.open.get_mut(&by) else { return };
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
            && let Some(Traceback { about, is_fatal, frames, .. }) = self.open.remove(&by)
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
}
