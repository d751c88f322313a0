//! How processes ended, as torchrun, Slurm, mpirun, other launchers and the kernel's out-of-memory killer
//! report it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::scan::{self, after, number_after, rank_after, word_after};
use super::tracebacks::{self, exception};
use super::{Clue, Clues, What, Writer};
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

#[derive(Default)]
pub(super) struct Reader {
    tracebacks: tracebacks::Reader,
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
}

impl Reader {
    pub fn line(&mut self, text: &str, clues: &mut Clues) {
        let line = clues.line;
        self.tracebacks.line(text, clues, |prefix| {
            let heading = self.heading.take().filter(|(at, _)| line <= at + 2).map(|(_, it)| it);
            let summary =
                self.summaries.get(&Writer::of(prefix)).filter(|_| prefix.ends_with("traceback : "));
            summary.map(|(process, _)| process.clone()).or(heading)
        });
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
