//! The first failure. Once one process has died, all others time out, lose their connections or are
//! ended by their launchers, and a launcher calls whichever it sees first the root cause.

use collcheck_sim::IndexMap;

use super::{FOR_DUMPS, ranks_of, who};
use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::{Kind, Severity};
use crate::job::Job;
use crate::output::{Clue, Failure, Output, Trouble, Way, What, Writer};
use crate::words::sorted;

/// How one process ended, as far as its most telling message shows.
struct End<'a> {
    /// The message that gives the cause, and the one that gives the process.
    cause: &'a Clue,
    about: &'a Clue,
    way: Way,
    text: String,
    /// Another process was in trouble before it.
    is_late: bool,
}

fn failure(clue: &Clue) -> Option<(Way, String)> {
    match &clue.what {
        What::Failure(Failure { way, text, .. }) => Some((*way, text.clone())),
        What::Warning { text, trouble: Trouble::Memory } => {
            Some((Way::Raised, format!("ran out of memory in NCCL: {text}")))
        }
        What::Warning { text, trouble: Trouble::Cuda } => {
            Some((Way::Printed, format!("met an error in NCCL: {text}")))
        }
        _ => None,
    }
}

fn is_anonymous(clue: &Clue) -> bool {
    clue.rank.is_none() && clue.by.pid.is_none() && clue.by.local.is_none()
}

/// The end of each process that did not first wait for another.
fn ends(output: &Output, sole_silent: Option<u32>) -> Vec<End<'_>> {
    // For each file, the first few victims and the first timeout.
    let mut victims = vec![Vec::<&Clue>::new(); output.files.len()];
    let mut first_timeouts = vec![u64::MAX; output.files.len()];
    let mut processes = IndexMap::<_, Vec<&Clue>>::default();
    for clue in &output.clues {
        let firsts = &mut victims[clue.file];
        if clue.is_of_a_victim() && firsts.len() < 2 && firsts.iter().all(|first| first.rank != clue.rank) {
            firsts.push(clue);
        }
        if matches!(clue.what, What::Timeout(_)) {
            first_timeouts[clue.file] = first_timeouts[clue.file].min(clue.line);
        }
        let process = clue.rank.ok_or((clue.file, Writer { host: None, ..clue.by.clone() }));
        processes.entry(process).or_default().push(clue);
    }
    let end = |clues: Vec<_>| {
        let failures = || clues.iter().filter_map(|&clue| Some((failure(clue)?, clue)));
        let ((mut way, mut text), cause) =
            failures().min_by_key(|((way, _), clue)| (*way, clue.site.is_none()))?;
        // Of a chain of exceptions, the first is the cause and the last often says more.
        if way == Way::Raised
            && let Some(((_, last), clue)) =
                failures().rfind(|((own, _), it)| *own == way && it.site.is_some())
            && (clue.file == cause.file && clue.line > cause.line)
        {
            text = format!("{text}, and then {last}");
        }
        let is_own_message = matches!(way, Way::Raised | Way::Printed);
        let excuses = |it: &&Clue| {
            // NCCL's own failure reaches the program as an error in communication.
            let is_its_echo = matches!((&cause.what, &it.what), (What::Warning { .. }, What::Failure(_)));
            it.is_of_a_victim()
                && !is_its_echo
                && !(is_own_message && it.file == cause.file && it.line > cause.line)
        };
        let is_victim = !is_anonymous(cause) && clues.iter().any(excuses);
        // A traceback that is followed by the death of its process was that process's last.
        if way == Way::Printed && failures().any(|((way, _), _)| way == Way::Exited) && !is_anonymous(cause) {
            way = Way::Raised;
        }
        let is_late = match way {
            Way::OutOfMemory => false,
            // Peers notice a death before its launcher does.
            Way::Crashed | Way::Killed => {
                first_timeouts[cause.file] < cause.line && (cause.rank.is_none() || cause.rank != sole_silent)
            }
            _ => victims[cause.file]
                .iter()
                .any(|it| it.line < cause.line && (it.rank.is_none() || it.rank != cause.rank)),
        };
        (way < Way::Victim && !is_victim).then_some(End { cause, about: cause, way, text, is_late })
    };
    processes.into_values().filter_map(end).collect()
}

/// Gives a traceback or a kill that names no process to the one process that it can be of.
fn attribute(output: &Output, ends: &mut Vec<End<'_>>) {
    let is_plain_exit = |end: &End<'_>| end.way == Way::Exited && !is_anonymous(end.cause);
    for file in 0..output.files.len() {
        let exits: Vec<_> =
            (0..ends.len()).filter(|&k| is_plain_exit(&ends[k]) && ends[k].cause.file == file).collect();
        let [exit] = exits[..] else { continue };
        let is_near =
            |clue: &Clue| is_anonymous(clue) && clue.file == file && clue.by.task == ends[exit].cause.by.task;
        let Some(k) = ends.iter().position(|end| is_near(end.cause) && end.way <= Way::Printed) else {
            continue;
        };
        // The process that exited may be the one that printed a victim's traceback.
        if !output.clues.iter().any(|clue| is_near(clue) && clue.is_of_a_victim())
            && ends[k].way != Way::OutOfMemory
        {
            let End { cause, way, is_late, .. } = ends[k];
            let way = if way == Way::Printed { Way::Raised } else { way };
            ends[exit] = End { cause, about: ends[exit].about, way, text: ends[k].text.clone(), is_late };
            ends.remove(k);
        }
    }
    let killed: Vec<_> =
        (0..ends.len()).filter(|&k| ends[k].way == Way::Killed && !is_anonymous(ends[k].cause)).collect();
    let kill = ends.iter().position(|end| end.way == Way::OutOfMemory && end.about.rank.is_none());
    if let (Some(kill), [_, ..]) = (kill, &killed[..]) {
        let text = ends[kill].text.clone();
        killed.into_iter().for_each(|k| (ends[k].way, ends[k].text) = (Way::OutOfMemory, text.clone()));
    }
}

/// The ranks that a process whose own rank is not known may be.
fn possible(output: &Output, clue: &Clue) -> Vec<u32> {
    let of_host = clue.by.host.as_deref().map(|host| output.roster.on_host(host));
    let of_task = clue.by.task.map(|task| output.roster.of_task(task));
    sorted(of_host.into_iter().chain(of_task).flatten())
}

/// `sole_silent` is the one rank of the job that printed no timeout.
pub(super) fn find(job: &Job, sole_silent: Option<u32>) -> Vec<Candidate> {
    let output = &job.output;
    let victims = super::victims(output);
    let has_victims = super::has_victims(output);
    let mut ends = ends(output, sole_silent);
    attribute(output, &mut ends);
    // An exit that gives no cause, or an error that the program lived through, matters only if
    // nothing else does.
    ends.retain(|end| match end.way {
        Way::Exited => !has_victims || (!end.is_late && end.about.rank.is_some()),
        Way::Printed => !end.is_late && (has_victims || !job.shows.calls),
        _ => true,
    });
    let order = |end: &End<'_>| (end.is_late, end.way > Way::Killed, end.about.rank.is_none());
    let Some(best) = ends.iter().map(order).min() else { return only_victims(job) };
    ends.retain(|end| order(end) == best);
    let first = &ends[0];
    let about = || ends.iter().map(|end| end.about);
    let (accused, is_alike) = (
        ranks_of(about()),
        ends.iter().all(|end| end.text.split(':').next() == first.text.split(':').next()),
    );
    let message = format!("{} {}", if is_alike { who(about()) } else { first.about.who() }, first.text);
    let help = match first.way {
        Way::OutOfMemory | Way::Killed => {
            "look in the host's `dmesg` for the kill, and give the job more memory or have it use less"
        }
        Way::Crashed | Way::Exited => {
            "look at its own output; PYTHONFAULTHANDLER=1 prints its stack when it crashes"
        }
        _ => "repair that error; the other ranks' errors and timeouts come of it",
    };
    let mut candidate = Candidate::new(Kind::FailedRank, &accused, message, help)
        .at_clue(first.cause, format!("{} failed here", first.about.who()))
        .unless_guessed(about());
    for end in ends.iter().skip(1).filter(|_| !is_alike).take(3) {
        candidate = candidate.note(format!("{} {}", end.about.who(), end.text));
    }
    if accused.is_empty() {
        let mut suspects = sorted(about().flat_map(|clue| possible(output, clue)));
        suspects.retain(|rank| victims.binary_search(rank).is_err());
        candidate =
            candidate.suspecting(&suspects).note("the message does not give the process's rank".to_owned());
    }
    let is_printed = ends.iter().any(|end| end.way == Way::Printed);
    let is_seen_waiting = |&id: &u32| {
        job.shows.completion
            && !job.rank(id).hides.failures
            && job.rank(id).entries.last().is_some_and(|last| !last.is_finished())
    };
    let is_each_its_own = is_alike && first.way == Way::Raised && first.text.contains("ut of memory");
    let candidate = candidate
        .doubt_if(is_printed, Doubt::NotStuck, "nothing shows that the process ended with this error")
        .doubt_if(first.is_late, Doubt::HeldUp, "other ranks were in trouble before it failed")
        .doubt_if(first.way == Way::Exited, Doubt::HeldUp, "nothing shows why, and a victim ends in the same way")
        .doubt_if(
            first.way == Way::Killed && accused.iter().any(is_seen_waiting),
            Doubt::HeldUp,
            "its dump shows it in a call, and it may have been killed for waiting",
        )
        .doubt_if(
            ends.len() > 1 && (!is_each_its_own || accused.len() == job.ranks.len()),
            Doubt::Tie,
            "several ranks failed, and one's failure may have caused the others', or the fault may be the whole job's",
        );
    vec![Candidate { victims, ..candidate }]
}

/// Errors that all come of a cause which is not in the input. Timeouts and warnings speak for themselves.
fn only_victims(job: &Job) -> Vec<Candidate> {
    let output = &job.output;
    let is_told = |clue: &Clue| !matches!(clue.what, What::Failure(_) | What::Exit | What::Address(_));
    let ended = output.clues.iter().filter_map(|clue| Some((failure(clue)?, clue)));
    // A launcher's own exception only passes on its child's, unless it is of a signal.
    let is_passed_on = |text: &str| text.starts_with("raised ") && !text.contains("SignalException");
    let is_of_note = |((way, text), clue): &((Way, String), &Clue)| match way {
        Way::Printed => false,
        Way::Ended => !is_anonymous(clue) || !is_passed_on(text),
        _ => true,
    };
    let ended: Vec<_> = ended.filter(is_of_note).collect();
    let first = ended.iter().min_by_key(|((way, _), _)| *way != Way::Victim);
    let Some(((way, text), clue)) = first.filter(|_| !output.clues.iter().any(is_told)) else {
        return Vec::new();
    };
    let victims = super::victims(output);
    let size = job.ranks.len() as u32;
    let mut silent: Vec<_> = (0..size).filter(|rank| victims.binary_search(rank).is_err()).collect();
    if *way != Way::Victim || silent.len() > victims.len() {
        silent.clear();
    }
    let help = format!("the cause is not in these lines; give the output of all ranks, or {FOR_DUMPS}");
    let candidate = Candidate::new(Kind::Unexplained, &[], format!("{} {text}", clue.who()), help);
    let severity = if victims.is_empty() { Severity::Unsure } else { Severity::Error };
    vec![Candidate { victims, severity, ..candidate.suspecting(&silent).at_clue(clue, "here") }]
}
