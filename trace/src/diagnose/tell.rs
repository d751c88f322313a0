//! The words for calls, places and groups, so that every finding uses the same ones.

use super::candidate::Candidate;
use super::report::{Call, Location, Place};
use crate::job::{Entry, Frame, Job, NONE, Op};
use crate::words::{count, ranks};

pub(super) fn location(frame: &Frame) -> Location {
    Location { file: frame.file.clone(), line: frame.line, function: frame.function.clone() }
}

/// Such as "train.py:42". The folders are in the finding's main place.
pub(super) fn short(frame: &Frame) -> String {
    format!("{}:{}", frame.file.rsplit(['/', '\\']).next().unwrap_or(""), frame.line)
}

/// Such as "`tp`", or "group `3`" for one without a description.
pub(super) fn group(job: &Job, id: u32) -> String {
    let group = job.group(id);
    format!("{}`{}`", if group.is_described() || job.shows.streams { "" } else { "group " }, group.label())
}

/// Such as "all_reduce #3 on `tp`" or "recv from rank 2 on `pp`".
pub(super) fn what(job: &Job, entry: &Entry) -> String {
    let (call, on) = (job.call(entry), group(job, entry.group));
    match call.op {
        Op::Init => format!("the creation of {on}"),
        Op::Send | Op::Recv if entry.peer == NONE => format!("{} on {on}", call.name),
        Op::Send => format!("send to rank {} on {on}", entry.peer),
        Op::Recv => format!("recv from rank {} on {on}", entry.peer),
        _ => format!("{} {} on {on}", call.name, number(job, entry.group, entry.seq)),
    }
}

/// Such as "#3", or "at opCount 3a7" where a log lacks the calls that "#" would count.
pub(super) fn number(job: &Job, group: u32, seq: u64) -> String {
    if job.group(group).by_op_count {
        format!("at opCount {:x}", seq.saturating_sub(1))
    } else {
        format!("#{seq}")
    }
}

/// Such as " (train.py:42)", or nothing.
pub(super) fn at(job: &Job, entry: &Entry) -> String {
    job.site(entry).map_or(String::new(), |site| format!(" ({})", short(site.own())))
}

/// What and where.
pub(super) fn text(job: &Job, entry: &Entry) -> String {
    what(job, entry) + &at(job, entry)
}

pub(super) fn call(job: &Job, entry: &Entry) -> Call {
    let (call, site) = (job.call(entry), job.site(entry));
    Call {
        op: call.name.clone(),
        group: job.group(entry.group).label().to_owned(),
        group_index: entry.group,
        seq: (!call.op.is_message()).then_some(entry.seq),
        peer: (entry.peer != NONE).then_some(entry.peer),
        arguments: call.arguments(),
        finished: entry.is_finished(),
        at: site.map(|site| location(site.own())),
        via: site.and_then(|site| site.library()).map(location),
        text: text(job, entry),
    }
}

/// Such as "`tp` (group 3) is ranks 4 and 5 here". Nothing for a group of all ranks.
fn membership(job: &Job, id: u32) -> Option<String> {
    let each = job.group(id);
    let name = if each.is_described() { format!(" (group {})", each.name) } else { String::new() };
    let lacking = each.size.filter(|&size| size > each.members.len());
    let lacking = lacking.map_or(String::new(), |size| format!(", and has {}", count(size as u64, "member")));
    let how = if each.open { "is used by" } else { "is" };
    (each.members.len() < job.ranks.len())
        .then(|| format!("{}{name} {how} {} here{lacking}", group(job, id), ranks(&each.members)))
}

impl Candidate {
    /// Adds the line of a call, if the input has frames.
    pub(super) fn at(mut self, job: &Job, entry: &Entry, label: impl Into<String>) -> Self {
        let Some(site) = job.site(entry) else { return self };
        let via = site.library().filter(|_| self.places.is_empty());
        self.places.push(Place { location: location(site.own()), label: label.into() });
        self.note(via.map(|frame| format!("the call is made for that line at {}:{}", frame.file, frame.line)))
    }

    /// Adds a group at the root, with its members.
    pub(super) fn on(mut self, job: &Job, id: u32) -> Self {
        let (label, note) = (job.group(id).label(), membership(job, id));
        if !self.groups.iter().any(|known| known == label) {
            self.groups.push(label.to_owned());
        }
        let is_new = note.as_ref().is_some_and(|note| !self.notes.contains(note));
        self.note(note.filter(|_| is_new))
    }
}
