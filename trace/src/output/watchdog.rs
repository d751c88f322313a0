//! The messages of PyTorch's watchdog, from 2.1 on. Their forms are those of `ProcessGroupNCCL.cpp`,
//! `TraceUtils.h` and, for the monitored barrier, `ProcessGroupGloo.cpp`.

use super::scan::{self, after, number_after, word_after};
use super::{Clues, What, Writer};
use crate::job::{Frame, Site};
use crate::limits;
use crate::words::clean;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GroupName {
    pub name: String,
    pub desc: String,
    /// The name is a GUID. Before 2.5 it may be a number that each process counts for itself.
    pub is_unique: bool,
}

/// A call that never finished.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timeout {
    /// The writer's rank in the group.
    pub seat: Option<u32>,
    pub group: Option<GroupName>,
    pub seq: u64,
    /// PyTorch's `OpType`.
    pub op: String,
    /// Elements in and out.
    pub sizes: Option<(u64, u64)>,
    /// It is quoted by the exception that ends the process.
    pub is_echo: bool,
}

/// A group's counters.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Progress {
    pub seat: Option<u32>,
    pub group: Option<GroupName>,
    /// The call that failed, if the message is about one.
    pub failed: Option<u64>,
    pub enqueued: u64,
    pub completed: u64,
}

impl GroupName {
    pub fn is_default(&self) -> bool {
        self.desc == "default_pg" || (self.name == "0" && self.desc.is_empty())
    }

    /// Such as "`tp`", or "group `3`" for one without a description.
    pub fn text(&self) -> String {
        if self.desc.is_empty() && !self.is_default() {
            return format!("group `{}`", self.name);
        }
        format!("`{}`", self.label())
    }

    pub fn label(&self) -> &str {
        match self.desc.as_str() {
            "" if self.is_default() => "default_pg",
            "" => &self.name,
            desc => desc,
        }
    }
}

/// From `[PG ID 4 PG GUID 17(tp) Rank 1]`, `[PG 17 (tp) Rank 1]` or `[PG 4 Rank 1]`.
fn group(before: &str) -> Option<GroupName> {
    let (inside, _) = before.rsplit_once("[PG ")?.1.split_once(" Rank ")?;
    let guid = after(inside, "GUID ");
    let (name, desc) = guid.unwrap_or(inside).split_once('(').unwrap_or((guid.unwrap_or(inside), ""));
    let desc = desc.strip_suffix(')').filter(|&desc| desc != "undefined").unwrap_or("");
    Some(GroupName { name: clean(name.trim()), desc: clean(desc), is_unique: guid.is_some() })
}

/// The writer, its rank in the group and the group, from what stands before a message.
fn origin(before: &str) -> (Writer, Option<u32>, Option<GroupName>) {
    let (mut writer, group) = (Writer::of(before), group(before));
    let seat = before.rsplit_once("Rank ").and_then(|(_, rest)| scan::rank(rest));
    if group.as_ref().is_some_and(GroupName::is_default) {
        writer.rank = writer.rank.or(seat);
    }
    (writer, seat, group)
}

fn timeout(before: &str, work: &str) -> Option<(Writer, What)> {
    let (writer, seat, group) = origin(before);
    let timeout = Timeout {
        seat,
        group,
        seq: scan::leading(work)?,
        op: word_after(work, "OpType=", &[',', ')']).map_or(String::new(), clean),
        sizes: number_after(work, "NumelIn=").zip(number_after(work, "NumelOut=")),
        is_echo: ["exception", "Error", "what()"].iter().any(|word| before.contains(word)),
    };
    Some((writer, What::Timeout(timeout)))
}

fn progress(text: &str) -> Option<(Writer, What)> {
    let (before, rest) = text.split_once("ast enqueued ")?;
    // A counter that has not started is -1, which some versions print without its sign.
    let counter = |text: &str| {
        let number = number_after::<i128>(text, "work:")?;
        Some(i64::try_from(number).map_or(0, |number| number.max(0) as u64))
    };
    let (writer, seat, group) = origin(before);
    let progress = Progress {
        seat,
        group,
        failed: number_after(before, "work: ").or(number_after(before, "work sequence id: ")),
        enqueued: counter(rest)?,
        completed: counter(after(rest, "last completed ")?)?,
    };
    Some((writer, What::Progress(progress)))
}

fn absent(text: &str) -> Option<What> {
    let (list, from) = if text.contains(" failed to pass monitoredBarrier") {
        let (before, _) = text.split_once(" failed to pass")?;
        (before.rsplit_once("Rank")?.1.trim_start_matches('s'), "a monitored barrier")
    } else if text.contains(", but didn't join collective #") {
        (text.split_once("] finished collective")?.0.rsplit_once('[')?.1, "the desync report")
    } else {
        (word_after(text, "To our best knowledge, ranks [", &[']'])?, "the desync report")
    };
    Some(What::Absent { seats: scan::rank_list(list), from })
}

#[derive(Default)]
pub(super) struct Reader {
    /// The position of the last timeout's clue.
    last: Option<usize>,
    /// The frames of "Stack trace of the failed collective", while they come.
    frames: Option<Vec<Frame>>,
}

impl Reader {
    /// A line such as `#2 average from /srv/train.py:41`.
    fn frame(text: &str) -> Option<Frame> {
        let (function, place) = after(text, "#")?.split_once(' ')?.1.split_once(" from ")?;
        let (file, line) = place.rsplit_once(':')?;
        Some(Frame { file: clean(file), line: scan::leading(line)?, function: clean(function) })
    }

    pub fn line(&mut self, text: &str, clues: &mut Clues) {
        if let Some(mut frames) = self.frames.take()
            && let Some(frame) = Self::frame(text).filter(|_| frames.len() < limits::FRAMES)
        {
            frames.push(frame);
            self.last.inspect(|&at| clues.output.clues[at].site = Site::new(frames.clone()));
            self.frames = Some(frames);
            return;
        }
        // Several processes' messages may have run together.
        let mut rest = text;
        while let Some(work) = after(rest, "WorkNCCL(SeqNum=") {
            let before = &rest[..rest.len() - work.len()];
            let is_failure = before.contains("operation timeout")
                || ["timing out", "timed out", "async exception"].iter().any(|words| work.contains(words));
            let end = ["timing out.", "WorkNCCL("].iter().filter_map(|end| work.find(end)).min();
            if let Some((writer, what)) = timeout(before, &work[..end.unwrap_or(work.len())])
                && is_failure
            {
                self.last = Some(clues.push(writer, what, None));
            }
            rest = &work[end.unwrap_or(work.len())..];
        }
        if text.contains("ast enqueued ") && !text.contains("update periodically") {
            if let Some((writer, what)) = progress(rest) {
                clues.push(writer, what, None);
            }
        } else if text.contains("Stack trace of the failed collective:") {
            let is_own = |&at: &usize| clues.output.clues[at].by.rank == Writer::of_line(text).rank;
            self.frames = self.last.filter(is_own).map(|_| Vec::new());
        } else if text.contains("watchdog got stuck for") || text.contains("Heartbeat monitor timed out") {
            clues.push(origin(&text[..text.floor_char_boundary(300)]).0, What::StuckWatchdog, None);
        } else if let Some(what) = absent(text) {
            clues.push(Writer::of_line(text), what, None);
        }
    }
}
