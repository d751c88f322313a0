//! What launchers put before a line, and what that says of the process that wrote it.

use std::borrow::Cow;

use super::scan::{self, number_after, word_after};
use crate::words::clean;

/// As much of a process's identity as a message gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Writer {
    /// Its world rank: PyTorch's `[rank3]:`, or mpirun's `[1,3]<stdout>:`.
    pub rank: Option<u32>,
    /// The `3: ` of `srun --label`, which is a node if each task starts several processes.
    pub task: Option<u32>,
    /// Its rank on its node, as in torchrun's `[default3]:`.
    pub local: Option<u32>,
    pub host: Option<String>,
    pub pid: Option<u64>,
}

/// No launcher's prefix is longer, though a progress bar before it may be.
const PREFIX_BYTES: usize = 400;

impl Writer {
    /// From the text that stands before a message.
    pub fn of(prefix: &str) -> Self {
        let mut writer = Self::default();
        let start = prefix.trim_start();
        writer.task = scan::rank(start)
            .filter(|_| start.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(": "));
        let end = &prefix[prefix.ceil_char_boundary(prefix.len().saturating_sub(PREFIX_BYTES))..];
        for (inside, rest) in end.split('[').skip(1).filter_map(|piece| piece.split_once(']')) {
            let word = inside.trim_end_matches(|c: char| c.is_ascii_digit());
            let number = scan::rank(&inside[word.len()..]);
            if word == "rank" || (word.ends_with(',') && rest.starts_with("<std")) {
                writer.rank = number.or(writer.rank);
            } else if let Some(pod) = inside.strip_prefix("pod/") {
                writer.host = pod.split('/').next().map(clean);
            } else if rest.starts_with(':') && word.bytes().all(|c| c.is_ascii_alphabetic() || c == b'_') {
                writer.local = number.or(writer.local);
            }
        }
        // Ray's `(Worker pid=1873, ip=192.0.2.21)`, and vLLM's `(VllmWorker rank=1 pid=1873)`.
        if let Some(inside) = word_after(end, "(", &[')']).filter(|inside| inside.contains("pid=")) {
            writer.pid = number_after(inside, "pid=");
            writer.host = word_after(inside, "ip=", &[',']).map(clean).or(writer.host);
            writer.local = writer.local.or(scan::rank_after(inside, " rank="));
            writer.local = writer.local.or(scan::rank_after(inside, "Worker_TP"));
        }
        writer
    }

    /// From a line in which the prefix's end is not known.
    pub fn of_line(line: &str) -> Self {
        const USUAL_BYTES: usize = 120;
        Self::of(&line[..line.floor_char_boundary(USUAL_BYTES)])
    }

    /// The host and the process alone.
    pub fn process(&self) -> Self {
        Self { host: self.host.clone(), pid: self.pid, ..Self::default() }
    }

    /// Such as "process 1873 on node-a", for one whose rank is not known.
    pub fn name(&self) -> String {
        let what = match (self.pid, self.local, self.task) {
            (Some(pid), ..) => format!("process {pid}"),
            (_, Some(local), _) => format!("local rank {local}"),
            (.., Some(task)) => format!("task {task}"),
            _ => "a process".to_owned(),
        };
        self.host.as_ref().map_or(what.clone(), |host| format!("{what} on {host}"))
    }
}

/// Without a terminal's escape sequences, and without the `[36m` that a copy leaves of one.
pub(crate) fn without_colours(line: &str) -> Cow<'_, str> {
    if !line.contains('\x1b') && !line.contains("[0m") {
        return line.into();
    }
    let mut pieces = line.split('[');
    let mut text = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        let is_escape = text.ends_with('\x1b') && rest.starts_with(|c: char| c.is_ascii_alphabetic());
        if is_escape || (rest.len() < piece.len() && rest.starts_with('m')) {
            text.truncate(text.trim_end_matches('\x1b').len());
            text += &rest[1..];
        } else {
            text.push('[');
            text += piece;
        }
    }
    text.into()
}
