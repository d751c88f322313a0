//! The reports of NCCL's RAS subsystem, as text (2.24 on) and as JSON (2.28 on). The forms are those
//! of its `ras/client_support.cc`. The text lists only the ranks that stand out; JSON lists all.

use std::collections::BTreeMap;

use collcheck_sim::IndexMap;
use serde::Deserialize;

use super::scan::{self, after, number_after, word_after};
use crate::limits;
use crate::words::clean;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    /// Only JSON has one.
    pub time: Option<String>,
    /// The number of GPUs in the job.
    pub gpus: Option<u32>,
    pub comms: Vec<Comm>,
    /// The processes that did not answer, each with whether RAS considers it dead.
    pub lost: IndexMap<Process, bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Process {
    pub host: String,
    pub pid: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Comm {
    pub hash: String,
    pub size: Option<u32>,
    /// The ranks that the report lists, each with its process and GPU.
    pub members: BTreeMap<u32, (Process, u32)>,
    /// For each collective, the ranks by how many of it they have launched.
    pub counts: IndexMap<String, BTreeMap<u64, Tally>>,
    /// Ranks that have not come to its creation, or have left it.
    pub strays: Vec<u32>,
    /// Ranks that report an error.
    pub failed: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub size: u32,
    /// Those of them that the report lists.
    pub seats: Vec<u32>,
}

impl Tally {
    fn add(&mut self, seat: u32) {
        self.size = self.size.saturating_add(1);
        self.seats.push(seat);
    }
}

pub(super) fn of_json(bytes: &[u8]) -> Option<Report> {
    #[derive(Deserialize)]
    struct Whole {
        timestamp: Option<String>,
        communicators: Vec<Communicator>,
    }
    #[derive(Deserialize)]
    struct Communicator {
        hash: String,
        size: u32,
        ranks: Vec<Member>,
        #[serde(default)]
        missing_ranks: Vec<Member>,
    }
    #[derive(Deserialize)]
    struct Member {
        rank: u32,
        host: String,
        pid: u64,
        cuda_dev: i64,
        #[serde(default)]
        status: Status,
        #[serde(default)]
        collective_counts: BTreeMap<String, u64>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        init_state: u32,
        async_error: u32,
        finalize_called: bool,
        destroy_flag: bool,
        abort_flag: bool,
        unresponsive: bool,
        considered_dead: bool,
    }
    const IN_PROGRESS: u32 = 7;
    let whole: Whole = serde_json::from_slice(bytes).ok()?;
    let mut report = Report { time: whole.timestamp.as_deref().map(clean), ..Report::default() };
    for Communicator { hash, size, ranks, missing_ranks } in whole.communicators {
        let size = Some(size).filter(|&size| u64::from(size) <= limits::RANKS)?;
        let hash = clean(hash.trim_start_matches("0x"));
        let mut comm = Comm { hash, size: Some(size), ..Comm::default() };
        let (mut leavers, present) = (Vec::new(), ranks.len());
        for (k, member) in ranks.into_iter().chain(missing_ranks).enumerate().filter(|(_, it)| it.rank < size)
        {
            let (seat, status) = (member.rank, member.status);
            let process = Process { host: clean(&member.host), pid: member.pid };
            if status.unresponsive || status.considered_dead {
                report.lost.insert(process.clone(), status.considered_dead);
            } else if k >= present {
                comm.strays.push(seat);
            } else if status.finalize_called || status.destroy_flag || status.abort_flag {
                leavers.push(seat);
            }
            if [status.init_state, status.async_error].iter().any(|code| ![0, IN_PROGRESS].contains(code)) {
                comm.failed.push(seat);
            }
            for (op, count) in member.collective_counts {
                comm.counts.entry(clean(&op)).or_default().entry(count).or_default().add(seat);
            }
            comm.members.insert(seat, (process, member.cuda_dev as u32));
        }
        if leavers.len() < present {
            comm.strays.extend(leavers);
        }
        comm.counts.retain(|_, tallies| tallies.len() > 1);
        report.comms.push(comm);
    }
    let gpus = report.comms.iter().flat_map(|comm| comm.members.values());
    report.gpus = Some(gpus.collect::<collcheck_sim::IndexSet<_>>().len() as u32);
    Some(report)
}

/// What the lines that are being read are about.
#[derive(Clone, Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    /// The line of totals comes next.
    Totals,
    Table,
    Lost {
        is_dead: bool,
    },
    Errors,
    /// The ranks that follow have the usual status, or not.
    Status {
        is_stray: bool,
    },
    /// The ranks that follow have launched so many of this collective.
    Counts(String, u64),
    /// Ranks that the communicator has no data from.
    Missing,
}

#[derive(Default)]
pub(super) struct Reader {
    part: Part,
    /// The ranks of each communicator in each group of the table.
    sizes: BTreeMap<u32, u32>,
    /// The position of the communicator that the lines are about.
    comm: Option<usize>,
    is_open: bool,
    json: Option<Json>,
}

/// A JSON report within other output.
struct Json {
    text: String,
    prefix_bytes: usize,
    depth: usize,
}

/// The numbers that a line ends in, the last first.
fn last_numbers(text: &str) -> Vec<u32> {
    text.split_ascii_whitespace().rev().map_while(scan::rank).collect()
}

impl Reader {
    /// Whether the line is within a JSON report.
    pub fn line(&mut self, text: &str, reports: &mut Vec<Report>) -> bool {
        if self.json.is_none() && text.contains("\"nccl_version\"") {
            let start = text.find("\"nccl_version\"").unwrap_or(0);
            let before = &text[..start];
            let prefix_bytes = if before.trim_end().ends_with('{') { 0 } else { start.saturating_sub(2) };
            self.json = Some(Json { text: "{".to_owned(), prefix_bytes, depth: 1 });
            self.json_line(&text[start..], reports);
            return true;
        }
        if let Some(json) = &self.json {
            self.json_line(text.get(json.prefix_bytes..).unwrap_or(""), reports);
            return true;
        }
        self.text_line(text.trim_end(), reports);
        false
    }

    fn json_line(&mut self, text: &str, reports: &mut Vec<Report>) {
        let Some(mut json) = self.json.take() else { return };
        for c in text.chars() {
            json.text.push(c);
            json.depth = json.depth + usize::from(c == '{') - usize::from(c == '}');
            if json.depth == 0 {
                return keep(reports, of_json(json.text.as_bytes()));
            }
        }
        // Other JSON names NCCL's version too, and may be cut off.
        let is_report = json.text.len() < 1024
            || json.text[..json.text.floor_char_boundary(1024)].contains("\"communicators");
        self.json = (is_report && json.text.len() < limits::REPORT_BYTES).then_some(json);
    }

    fn text_line(&mut self, text: &str, reports: &mut Vec<Report>) {
        let heading = after(text, "#").and_then(|rest| {
            let (group, (_, rest)) = (scan::rank(rest)?, rest.split_once('-')?.1.split_once(" (")?);
            let (hash, kind) = rest.split_once(") ")?;
            ["MISMATCH", "INCOMPLETE", "ERROR"].contains(&kind).then_some((group, hash, kind))
        });
        let is_lost = text.contains(" job process")
            && (text.contains("considered dead") || text.contains("Missing communicator data from"));
        if text.ends_with("Job summary") || (!self.is_open && (heading.is_some() || is_lost)) {
            *self = Self { is_open: true, ..Self::default() };
            keep(reports, Some(Report::default()));
        }
        let Some(report) = reports.last_mut().filter(|_| self.is_open) else { return };
        if let Some((group, hash, kind)) = heading {
            let hash = clean(hash.trim_start_matches('0'));
            let at = report.comms.iter().rposition(|comm| comm.hash == hash).unwrap_or_else(|| {
                report.comms.push(Comm { hash, size: self.sizes.get(&group).copied(), ..Comm::default() });
                report.comms.len() - 1
            });
            self.comm = Some(at);
            self.part = if kind == "INCOMPLETE" { Part::Missing } else { Part::Errors };
        } else if is_lost {
            self.part = Part::Lost { is_dead: text.contains("considered dead") };
        } else if text.ends_with("(total)") {
            self.part = Part::Totals;
        } else if text.ends_with("per comm  in group") {
            self.part = Part::Table;
        } else if text.is_empty() {
            self.part = Part::Outside;
        } else {
            self.detail(text, report);
        }
    }

    fn detail(&mut self, text: &str, report: &mut Report) -> Option<()> {
        match self.part {
            Part::Outside => return None,
            Part::Totals => {
                report.gpus = Some(*last_numbers(text).first()?);
                self.part = Part::Outside;
                return None;
            }
            Part::Table => {
                let numbers = last_numbers(text.trim_end_matches(|c: char| !c.is_ascii_digit()));
                self.sizes.insert(*numbers.get(5)?, numbers[1]);
                return None;
            }
            Part::Lost { is_dead } => {
                let host = clean(word_after(text, " on node ", &[' '])?);
                *report.lost.entry(Process { host, pid: number_after(text, "Process ")? }).or_default() |=
                    is_dead;
                return None;
            }
            _ => {}
        }
        let comm = report.comms.get_mut(self.comm?)?;
        if let Some(rest) = after(text, "Communicator ranks have different ") {
            self.part = match rest.strip_suffix(" operation counts") {
                Some(op) => Part::Counts(clean(op), 0),
                None => Part::Status { is_stray: false },
            };
            return None;
        }
        let seat = scan::rank_after(text, "  Rank ");
        let launched =
            number_after(text, "launched up to operation ").or(after(text, " not launched").map(|_| 0));
        match &mut self.part {
            Part::Counts(op, count) => {
                *count = launched.unwrap_or(*count);
                let size = text.split_once(" ranks have ").and_then(|(before, _)| last_numbers(before).pop());
                size.or(seat)?;
                let tally = comm.counts.entry(op.clone()).or_default().entry(*count).or_default();
                tally.seats.extend(seat);
                tally.size = size.unwrap_or(tally.size).max(tally.seats.len() as u32);
            }
            Part::Status { is_stray } => {
                if let Some(status) = word_after(text, " status ", &[' ']) {
                    *is_stray = ["NOCOMM", "ABORT", "FINALIZE"].contains(&status);
                }
                comm.strays.extend(seat.filter(|_| *is_stray));
            }
            Part::Errors => comm.failed.extend(seat),
            _ => {}
        }
        let host = clean(word_after(text, " on node ", &[' '])?);
        let process = Process { host, pid: number_after(text, "managed by process ")? };
        if self.part == Part::Missing {
            report.lost.entry(process.clone()).or_default();
        }
        comm.members.insert(seat?, (process, number_after(text, "-- GPU ").unwrap_or(0)));
        None
    }
}

/// Of a file of many reports, the last few are kept.
fn keep(reports: &mut Vec<Report>, report: Option<Report>) {
    reports.extend(report);
    if reports.len() > limits::CLUES_OF_A_KIND {
        reports.remove(0);
    }
}
