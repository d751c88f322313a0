//! The candidates that a job's own output gives. Output shows few calls, and a rank's silence may
//! mean only that its lines were not pasted, so most of these have suspects alone.

mod failures;
mod fingerprints;
mod peers;
mod ras;
mod stacks;
mod timeouts;

use collcheck_sim::{IndexMap, IndexSet};

use super::candidate::{Basis, Candidate, Doubt};
use super::decide::Witnesses;
use super::report::{Finding, Kind, Place, Standing};
use super::tell;
use crate::job::Job;
use crate::output::{Clue, FOLDED, Failure, Output, Trouble, Way, What};
use crate::words::{ranks, sorted};

/// What makes the next hang show its cause.
const FOR_DUMPS: &str = "run again with TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_TRACE_BUFFER_SIZE=2000 \
    TORCH_NCCL_DUMP_ON_TIMEOUT=1 TORCH_NCCL_DEBUG_INFO_TEMP_FILE=dumps/rank_, and diagnose `dumps/`";
const FOR_LOGS: &str = "run again with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL,DESTROY \
    NCCL_DEBUG_FILE=logs/%h.%p, and diagnose `logs/`";

pub(super) struct Examined {
    pub candidates: Vec<Candidate>,
    pub witnesses: Witnesses,
    pub standings: Vec<Standing>,
    pub warnings: Vec<String>,
    pub assumptions: Vec<String>,
    /// The kinds of messages that there are.
    pub evidence: Vec<&'static str>,
}

impl Clue {
    /// Such as "rank 3", or "process 1873 on node-a".
    fn who(&self) -> String {
        self.rank.map_or_else(|| self.by.name(), |rank| format!("rank {rank}"))
    }

    /// It shows that its process was waiting for another.
    fn is_of_a_victim(&self) -> bool {
        matches!(
            self.what,
            What::Timeout(_)
                | What::Fingerprints(_)
                | What::Failure(Failure { way: Way::Victim, .. })
                | What::Warning { trouble: Trouble::LostPeer(_) | Trouble::Sizes(_), .. }
        )
    }
}

impl Candidate {
    /// Adds the user's line, if the message has a stack.
    fn at_clue(mut self, clue: &Clue, label: impl Into<String>) -> Self {
        let place = clue
            .site
            .as_ref()
            .map(|site| Place { location: tell::location(site.own()), label: label.into() });
        self.places.extend(place);
        self
    }

    fn unless_guessed<'a>(mut self, clues: impl IntoIterator<Item = &'a Clue>) -> Self {
        let guess = clues.into_iter().find_map(|clue| clue.guess);
        self.doubts.extend(guess.map(|guess| (Doubt::Identity, format!("it is a guess that {guess}"))));
        self
    }
}

fn ranks_of<'a>(clues: impl IntoIterator<Item = &'a Clue>) -> Vec<u32> {
    sorted(clues.into_iter().filter_map(|clue| clue.rank))
}

/// The ranks that are seen to have waited for another.
fn victims(output: &Output) -> Vec<u32> {
    ranks_of(output.clues.iter().filter(|clue| clue.is_of_a_victim()))
}

/// Such as "ranks 0-2", with the processes whose ranks are not known.
fn who<'a>(clues: impl IntoIterator<Item = &'a Clue> + Clone) -> String {
    let known = ranks_of(clues.clone());
    let others: IndexSet<_> =
        clues.into_iter().filter(|clue| clue.rank.is_none()).map(|clue| clue.by.name()).collect();
    let names: Vec<_> = (!known.is_empty()).then(|| ranks(&known)).into_iter().chain(others).collect();
    crate::words::some_of(&names, 3)
}

fn standing(who: Vec<u32>, state: &'static str, text: String) -> Standing {
    Standing { ranks: who, state, last_calls: Vec::new(), text }
}

/// Whether the output rules out `healthy`.
pub(super) fn has_errors(output: &Output) -> bool {
    output.clues.iter().any(|clue| match &clue.what {
        What::Address(_) | What::Exit | What::Stack(_) => false,
        What::Failure(failure) => failure.way != Way::Printed,
        _ => true,
    })
}

/// Whether some process gave up waiting for another.
pub(super) fn has_victims(output: &Output) -> bool {
    output.clues.iter().any(Clue::is_of_a_victim)
}

/// What shows that the job did not stand waiting for the ranks `idle`.
pub(super) fn sign_of_progress(output: &Output, idle: &[u32]) -> Option<String> {
    let is_of_another = |clue: &&Clue| {
        clue.what == What::Exit && clue.rank.is_none_or(|rank| idle.binary_search(&rank).is_err())
    };
    let exit = output.clues.iter().find(is_of_another);
    let moved =
        (ras::is_still(output) == Some(false)).then(|| "the counts in RAS's reports have moved".to_owned());
    exit.map(|clue| format!("the output shows that {} came to its end", clue.who())).or(moved)
}

/// Whether two files tell of different ends of one rank, as the output of two runs does.
fn is_of_several_runs(output: &Output) -> bool {
    let mut seen = IndexMap::<_, &Clue>::default();
    output.clues.iter().any(|clue| {
        let key = match (&clue.what, clue.rank) {
            (What::Timeout(timeout), Some(rank)) if !timeout.is_echo => (rank, true),
            (What::Failure(Failure { way: Way::Raised, .. }), Some(rank)) => (rank, false),
            _ => return false,
        };
        let first = seen.entry(key).or_insert(clue);
        first.file != clue.file
            && !output.clues.iter().any(|it| it.file == clue.file && it.what == first.what)
    })
}

/// NCCL's warnings, with like ones folded.
fn warnings(output: &Output) -> Vec<String> {
    let mut sets = IndexMap::<String, (&str, Vec<&Clue>)>::default();
    for clue in &output.clues {
        if let What::Warning { text, .. } = &clue.what {
            let words =
                text.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '('));
            sets.entry(words.collect()).or_insert((text, Vec::new())).1.push(clue);
        }
    }
    let line = |(text, clues): (&str, Vec<&Clue>)| {
        let like = if clues.len() > 1 { ", or the like" } else { "" };
        format!("{} logged{like}: {text}", who(clues.iter().copied()))
    };
    sets.into_values().map(line).collect()
}

/// The least size of a job of which there is nothing but its output.
pub(super) fn least_size(job: &Job) -> u32 {
    let seats = job.output.clues.iter().flat_map(|clue| match &clue.what {
        What::Fingerprints(both) => both.iter().map(|print| print.seat).max(),
        What::Absent { seats, .. } => seats.iter().copied().max(),
        _ => None,
    });
    seats.map(|seat| seat + 1).fold(timeouts::Timeouts::new(job).least_size(), u32::max)
}

/// Takes out the ranks that the job does not have, as output of another run may name.
fn within(size: u32, mut candidate: Candidate) -> Candidate {
    let is_foreign = candidate.involved().any(|rank| rank >= size);
    for list in [&mut candidate.accused, &mut candidate.suspects, &mut candidate.victims] {
        list.retain(|&rank| rank < size);
    }
    candidate.doubt_if(is_foreign, Doubt::LookAlike, "the output names ranks that the job does not have")
}

pub(super) fn examine(job: &Job) -> Examined {
    let (output, size) = (&job.output, job.ranks.len() as u32);
    let timeouts = timeouts::Timeouts::new(job);
    let stacks = stacks::Stacks::new(output);
    let sources = [
        (Basis::Failure, "failures", failures::find(job, timeouts.sole_silent())),
        (Basis::Fingerprints, "fingerprints", fingerprints::find(job)),
        (Basis::Timeouts, "timeouts", timeouts.find()),
        (Basis::Ras, "ras", ras::find(output)),
        (Basis::Warnings, "warnings", peers::find(output)),
        (Basis::Stacks, "stacks", stacks.find()),
    ];
    let (mut candidates, mut evidence) = (Vec::new(), Vec::new());
    let is_mixed = is_of_several_runs(output);
    for (basis, name, found) in sources {
        evidence.extend((!found.is_empty()).then_some(name));
        let why = "the files seem to be of several runs; name those of one";
        candidates.extend(
            found
                .into_iter()
                .map(|it| within(size, Candidate { basis, ..it }).doubt_if(is_mixed, Doubt::LookAlike, why)),
        );
    }

    // Dumps show every wait on NCCL, and an error after them is of no account.
    let hides_waits = |&id: &u32| !job.shows.completion || job.rank(id).hides.failures;
    let victims = victims(output).into_iter().filter(hides_waits).filter(|id| !timeouts.was_idle(*id));
    let witnesses = Witnesses {
        timed_out: timeouts.waiting(),
        sole_silent: timeouts.sole_silent(),
        waiting: sorted(victims.chain(stacks.in_calls())),
    };
    let guesses: IndexSet<_> =
        output.clues.iter().filter_map(|clue| clue.guess).chain(timeouts.guess).collect();
    let folded = FOLDED.to_owned();
    let folded = (output.is_folded && !job.warnings.contains(&folded)).then_some(folded);
    let mut standings = timeouts.standings();
    if standings.is_empty() {
        standings = stacks.standings();
    }
    standings.retain(|standing| standing.ranks.iter().all(|&rank| rank < size));
    Examined {
        candidates,
        witnesses,
        standings,
        warnings: folded.into_iter().chain(warnings(output)).collect(),
        assumptions: guesses.into_iter().map(str::to_owned).collect(),
        evidence,
    }
}

/// Adds what the output says of a finding's ranks: where to find the first, and torchrun's view.
pub(super) fn annotate(job: &Job, finding: &mut Finding) {
    let (output, named) =
        (&job.output, if finding.ranks.is_empty() { &finding.suspects } else { &finding.ranks });
    let Some(&first) = named.first().filter(|_| finding.kind != Kind::DuplicateGpu) else { return };
    let stack = stacks::place_of(output, first).filter(|place| !finding.notes.concat().contains(place));
    finding.notes.extend(
        stack
            .filter(|place| !finding.message.contains(place))
            .map(|place| format!("rank {first}'s stack is {place}")),
    );
    let is_miscalled = |clue: &&Clue| {
        matches!(clue.what, What::Failure(Failure { is_called_root: true, .. }))
            && clue
                .rank
                .is_some_and(|rank| named.binary_search(&rank).is_err() && finding.victims.contains(&rank))
    };
    if let Some(clue) = output.clues.iter().find(is_miscalled) {
        finding
            .notes
            .push(format!("torchrun calls {} the root cause, but it only gave up first", clue.who()));
    }
    let processes = named
        .iter()
        .filter(|_| named.len() <= 2)
        .filter_map(|&rank| Some(format!("rank {rank} is {}", output.roster.process_of(rank)?)));
    let processes = processes.collect::<Vec<_>>().join(", and ");
    finding.notes.extend(Some(processes).filter(|text| !text.is_empty()));
}
