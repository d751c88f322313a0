//! What a job prints besides NCCL's calls: timeouts, warnings, tracebacks, launchers' summaries,
//! stacks and RAS reports. Each message becomes a [`Clue`], and `diagnose` draws the conclusions.
//!
//! A message is found by its own words, so anything may stand before it on its line. Lines that
//! hold no clue are not kept.

mod failures;
mod fingerprint;
mod prefix;
pub(crate) mod ras;
mod roster;
mod scan;
mod stacks;
mod tracebacks;
mod warnings;
mod watchdog;

use rustc_hash::FxHashMap;

pub(crate) use self::failures::{Failure, Way};
pub(crate) use self::fingerprint::Fingerprint;
pub(crate) use self::prefix::{Writer, without_colours};
pub(crate) use self::roster::{Placed, Roster};
pub(crate) use self::stacks::Stack;
pub(crate) use self::warnings::Trouble;
pub(crate) use self::watchdog::{GroupName, Progress, Timeout};
use crate::job::Site;
use crate::limits;

pub(crate) const FOLDED: &str = "Ray has left out lines that look alike, which RAY_DEDUP_LOGS=0 prevents";

/// Whether a line stands for several that Ray has left out.
pub(crate) fn is_folded(line: &str) -> bool {
    line.contains("x across cluster]")
}

/// One message.
#[derive(Clone, Debug)]
pub(crate) struct Clue {
    /// A position in [`Output::files`].
    pub file: usize,
    pub line: u64,
    /// The process that it is about. That is its writer, unless a launcher reports on a process.
    pub by: Writer,
    /// The world rank of that process, once [`Roster`] has worked it out.
    pub rank: Option<u32>,
    /// What had to be guessed for `rank`.
    pub guess: Option<&'static str>,
    pub what: What,
    /// The user's frames, where the message has a stack.
    pub site: Option<Site>,
    /// How often it was printed.
    pub times: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum What {
    Timeout(Timeout),
    Progress(Progress),
    /// PyTorch's watchdog itself has stopped.
    StuckWatchdog,
    /// Ranks of some group that a desync report or a monitored barrier found lacking.
    Absent {
        seats: Vec<u32>,
        from: &'static str,
    },
    /// The writer's own collective, and the first that differs from it.
    Fingerprints([Fingerprint; 2]),
    Failure(Failure),
    /// A process, or all of a node's, came to the end of the program.
    Exit,
    Warning {
        text: String,
        trouble: Trouble,
    },
    /// An address of the writer's host.
    Address(String),
    Stack(Stack),
}

/// The clues of one file, or of all.
#[derive(Default)]
pub(crate) struct Output {
    pub files: Vec<String>,
    /// In the order of their files and lines.
    pub clues: Vec<Clue>,
    pub reports: Vec<ras::Report>,
    /// Ray has left out lines that look alike.
    pub is_folded: bool,
    /// A launcher of each node's processes has spoken, so Slurm's tasks are nodes and not ranks.
    pub has_node_launcher: bool,
    /// The job has at least this many ranks, by its launchers' account.
    pub least_size: u32,
    pub roster: Roster,
}

impl What {
    /// Its rank in its group, which tells processes apart where no prefix does.
    fn seat(&self) -> Option<u32> {
        match self {
            Self::Timeout(timeout) => timeout.seat,
            Self::Progress(progress) => progress.seat,
            Self::Fingerprints([own, _]) => Some(own.seat),
            _ => None,
        }
    }
}

impl Output {
    /// Whether it says nothing of a job's trouble.
    pub fn is_empty(&self) -> bool {
        self.reports.is_empty() && self.clues.iter().all(|clue| matches!(clue.what, What::Address(_)))
    }

    /// Adds the clues of one more file, from `first_line` on.
    pub fn add(&mut self, name: &str, other: Self, first_line: u64) {
        let file = self.files.len();
        self.files.push(name.to_owned());
        let clues = other.clues.into_iter();
        let current = clues.filter(|clue| clue.line >= first_line || matches!(clue.what, What::Address(_)));
        self.clues.extend(current.map(|clue| Clue { file, ..clue }));
        self.reports.extend(other.reports);
        self.is_folded |= other.is_folded;
        self.least_size = self.least_size.max(other.least_size);
        self.has_node_launcher |= other.has_node_launcher;
    }

    /// A file that is one JSON text, if that is a RAS report or the stacks of `py-spy dump --json`.
    pub fn of_json(bytes: &[u8]) -> Option<Self> {
        if let Some(report) = ras::of_json(bytes) {
            return Some(Self { reports: vec![report], ..Self::default() });
        }
        let mut clues = Clues::default();
        stacks::of_json(bytes, &mut clues)?;
        Some(clues.finish())
    }
}

/// The clues of the file that is being read.
#[derive(Default)]
struct Clues {
    output: Output,
    line: u64,
    /// The positions of each process's clues of each kind.
    kept: FxHashMap<(Writer, std::mem::Discriminant<What>, Option<u32>), Vec<usize>>,
    /// The clues before this line are of an attempt that the launcher gave up.
    attempt_start: u64,
    /// The last line on which each process completed a creation, and that of its last call before.
    created: FxHashMap<Writer, (u64, u64)>,
}

impl Clues {
    /// Gives its position. Of a process's many clues of one kind, the first few and the last are kept.
    fn push(&mut self, by: Writer, what: What, site: Option<Site>) -> usize {
        let clues = &mut self.output.clues;
        let kept = self.kept.entry((by.clone(), std::mem::discriminant(&what), what.seat())).or_default();
        if let Some(&at) = kept.iter().find(|&&at| clues[at].what == what && clues[at].site == site) {
            clues[at].times = clues[at].times.saturating_add(1);
            return at;
        }
        let clue = Clue { file: 0, line: self.line, by, rank: None, guess: None, what, site, times: 1 };
        if let Some(&last) = kept.get(limits::CLUES_OF_A_KIND - 1) {
            clues[last] = clue;
            return last;
        }
        kept.push(clues.len());
        clues.push(clue);
        clues.len() - 1
    }

    fn start_attempt(&mut self) {
        self.attempt_start = self.line;
        self.kept.clear();
    }

    fn finish(mut self) -> Output {
        self.output.clues.retain(|clue| match clue.what {
            What::Address(_) => true,
            _ if clue.line < self.attempt_start => false,
            // NCCL warns of plugins and devices that it then does without.
            What::Warning { .. } => (self.created.get(&clue.by.process()))
                .is_none_or(|&(created, last_call)| !(last_call..created).contains(&clue.line)),
            _ => true,
        });
        self.output.clues.sort_by_key(|clue| clue.line);
        self.output
    }
}

/// Takes one file's lines in turn.
#[derive(Default)]
pub(crate) struct Reader {
    clues: Clues,
    watchdog: watchdog::Reader,
    failures: failures::Reader,
    stacks: stacks::Reader,
    ras: ras::Reader,
}

impl Reader {
    /// A line that is not NCCL's, or what stands before NCCL's part of one.
    pub fn line(&mut self, number: u64, text: &str) {
        let clues = &mut self.clues;
        clues.line = number;
        if self.ras.line(text, &mut clues.output.reports) {
            return;
        }
        let text = text.trim_end();
        let count = clues.output.clues.len();
        self.watchdog.line(text, clues);
        fingerprint::line(text, clues);
        warnings::quoted(text, clues);
        self.failures.line(text, clues);
        self.stacks.line(text, clues);
        if clues.output.clues.len() > count && is_folded(text) {
            clues.output.is_folded = true;
        }
    }

    /// What follows `NCCL WARN`.
    pub fn warning(&mut self, number: u64, by: Writer, body: &str) {
        self.clues.line = number;
        warnings::logged(body, by, &mut self.clues);
    }

    /// What follows `NCCL INFO`, if that is no call or creation.
    pub fn info(&mut self, number: u64, by: impl Fn() -> Writer, body: &str) {
        self.clues.line = number;
        for address in warnings::addresses(body) {
            self.clues.push(by(), What::Address(address), None);
        }
    }

    /// A process has completed a creation, so its warnings since `last_call` did no harm.
    pub fn created(&mut self, number: u64, by: &Writer, last_call: u64) {
        let since = self.clues.created.entry(by.process()).or_insert((number, last_call));
        *since = (number, if last_call < since.0 { since.1 } else { last_call });
    }

    pub fn finish(mut self) -> Output {
        self.stacks.finish(&mut self.clues);
        self.failures.finish(&mut self.clues);
        self.clues.finish()
    }
}
