//! What NCCL's RAS reports show: processes that no longer answer, and ranks that have launched fewer
//! collectives than their peers. RAS counts no sends and recvs, and no call as finished.

use collcheck_sim::{IndexMap, IndexSet};

use super::FOR_LOGS;
use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::Kind;
use crate::output::Output;
use crate::output::ras::{Comm, Process, Report, Tally};
use crate::words::{count, ranks, some_of, sorted};

const ASK_AGAIN: &str =
    "save `ncclras -f json` (or `ncclras -v` before NCCL 2.28) twice, a minute apart, and diagnose both";

struct Reading<'a> {
    output: &'a Output,
    report: &'a Report,
    /// An earlier report has the same counts.
    is_still: bool,
}

/// One collective of one communicator, of which ranks have launched different numbers.
struct Spread<'a> {
    comm: &'a Comm,
    op: &'a str,
    least: (u64, &'a Tally),
    ahead: Vec<(u64, &'a Tally)>,
}

impl Reading<'_> {
    fn rank(&self, comm: &Comm, seat: u32) -> Option<u32> {
        let of_process =
            comm.members.get(&seat).and_then(|(it, _)| self.output.roster.of_process(Some(&it.host), it.pid));
        let is_world = self.report.world().is_some_and(|world| world.hash == comm.hash);
        of_process.or(Some(seat).filter(|_| is_world))
    }

    /// The members in a tally. One that lists none has all that no other lists, if it is the only such.
    fn seats(&self, comm: &Comm, op: &str, tally: &Tally) -> Vec<u32> {
        let listed: IndexSet<_> = comm.counts[op].values().flat_map(|tally| &tally.seats).collect();
        if tally.seats.is_empty() && comm.size == Some(tally.size.saturating_add(listed.len() as u32)) {
            return (0..comm.size.unwrap_or(0)).filter(|seat| !listed.contains(seat)).collect();
        }
        tally.seats.clone()
    }

    fn ranks(&self, comm: &Comm, seats: &[u32]) -> Vec<u32> {
        sorted(seats.iter().filter_map(|&seat| self.rank(comm, seat)))
    }

    fn who(&self, comm: &Comm, tally: &Tally) -> String {
        let known = self.ranks(comm, &tally.seats);
        if known.len() == tally.size as usize {
            return ranks(&known);
        }
        let processes: Vec<_> =
            tally.seats.iter().filter_map(|seat| comm.members.get(seat)).map(|it| name(&it.0)).collect();
        if processes.is_empty() { count(tally.size.into(), "rank") } else { some_of(&processes, 2) }
    }

    fn text(&self, spread: &Spread<'_>) -> String {
        let Spread { comm, op, least: (least, tally), ahead } = spread;
        let has = if tally.size == 1 { "has" } else { "have" };
        let ahead: Vec<_> =
            ahead.iter().map(|(count, tally)| format!("{count} on {}", self.who(comm, tally))).collect();
        let (who, ahead, hash) = (self.who(comm, tally), some_of(&ahead, 2), &comm.hash);
        format!("{who} {has} launched {least} {op} operations on communicator {hash}, against {ahead}")
    }

    fn lost(&self) -> Option<Candidate> {
        let is_dead = self.report.lost.values().any(|&is_dead| is_dead);
        let lost: Vec<_> =
            self.report.lost.iter().filter(|(_, own)| **own == is_dead).map(|(it, _)| it).collect();
        let accused =
            sorted(lost.iter().filter_map(|it| self.output.roster.of_process(Some(&it.host), it.pid)));
        let names = some_of(&lost.iter().map(|it| name(it)).collect::<Vec<_>>(), 3);
        let who = if accused.len() == lost.len() { ranks(&accused) } else { names };
        let message = format!(
            "RAS {} {who}{}",
            if is_dead { "considers" } else { "gets no answer from" },
            if is_dead { " dead" } else { "" }
        );
        let help =
            format!("look at the output and the `dmesg` of {} for a crash or a kill", lost.first()?.host);
        let has_laggard = self.report.comms.iter().flat_map(|comm| comm.counts.values()).any(|tallies| {
            let mut sizes = tallies.values().map(|tally| tally.size);
            sizes.next().is_some_and(|least| sizes.any(|size| size >= least))
        });
        let candidate = Candidate::new(Kind::DeadRank, &accused, message, help)
            .doubt_if(has_laggard, Doubt::LookAlike, "it may have given up waiting for a rank that is behind")
            .doubt_if(
                !is_dead && !self.is_still,
                Doubt::NotStuck,
                "a process may be slow to answer; RAS gives it up after a minute",
            )
            .doubt_if(!is_dead, Doubt::LookAlike, "RAS has not given it up")
            .doubt_if(
                self.report.lost.len() > 1,
                Doubt::Tie,
                "one death is enough, and the others may have been ended for it",
            );
        Some(candidate)
    }

    fn counts(&self) -> Option<Candidate> {
        let spreads = self.report.comms.iter().flat_map(|comm| {
            comm.counts.iter().filter_map(move |(op, tallies)| {
                let mut tallies = tallies.iter().map(|(&count, tally)| (count, tally));
                let (least, ahead) = (tallies.next()?, tallies.collect::<Vec<_>>());
                (!ahead.is_empty()).then_some(Spread { comm, op, least, ahead })
            })
        });
        let spreads: Vec<_> = spreads.collect();
        // A member is known by its process and GPU if it is listed, and else by its world rank.
        let key = |comm: &'_ Comm, seat: u32| self.rank(comm, seat).ok_or(comm.members.get(&seat).cloned());
        let (mut ahead, mut behind) = (IndexSet::default(), IndexMap::<_, Vec<usize>>::default());
        for (k, Spread { comm, op, least, ahead: tallies }) in spreads.iter().enumerate() {
            ahead.extend(
                tallies.iter().flat_map(|(_, it)| self.seats(comm, op, it)).map(|seat| key(comm, seat)),
            );
            self.seats(comm, op, least.1)
                .into_iter()
                .for_each(|seat| behind.entry(key(comm, seat)).or_default().push(k));
        }
        let roots: Vec<_> = behind.iter().filter(|(key, _)| !ahead.contains(*key)).collect();
        let main = match roots.first() {
            Some((_, owed)) => owed.iter().map(|&k| &spreads[k]).min_by_key(|spread| spread.least.1.size)?,
            None => spreads.iter().min_by_key(|spread| spread.least.1.size)?,
        };
        let help = |first: &str| {
            if self.is_still { format!("{first}; or {FOR_LOGS}") } else { ASK_AGAIN.to_owned() }
        };
        let is_few = |spread: &Spread<'_>| {
            spread.least.1.size <= spread.ahead.iter().map(|(_, it)| it.size).fold(0, u32::saturating_add)
        };
        let mut candidate = if roots.is_empty() && !behind.is_empty() {
            // Each rank that is behind in one count is ahead in another.
            let few =
                spreads.iter().filter(|it| is_few(it)).flat_map(|it| self.ranks(it.comm, &it.least.1.seats));
            let is_one_comm = spreads.iter().all(|spread| spread.comm.hash == main.comm.hash);
            let kind = if is_one_comm { Kind::Mismatch } else { Kind::OrderCycle };
            let (few, help) = (sorted(few), help("look for a call that only some ranks make"));
            let is_tie = !is_one_comm || few.len() != 1 || main.comm.size.is_none_or(|size| size < 3);
            Candidate::new(kind, &few, self.text(main), help).doubt_if(
                is_tie,
                Doubt::Tie,
                "counts do not show which side left the usual order",
            )
        } else if is_few(main) {
            let accused = sorted(roots.iter().filter_map(|(key, _)| key.as_ref().ok().copied()));
            // The text does not list the many, so a root may be among the many that are ahead elsewhere.
            let may_be_ahead = |(k, spread): (usize, &Spread<'_>)| {
                let is_unlisted = spread.ahead.iter().any(|(_, it)| {
                    self.ranks(spread.comm, &self.seats(spread.comm, spread.op, it)).len() < it.size as usize
                        && it.seats.is_empty()
                });
                is_unlisted && roots.iter().any(|(_, owed)| !owed.contains(&k))
            };
            let level = self.report.gpus.is_some_and(|gpus| {
                gpus as usize > ahead.len() + behind.len()
                    && spreads.iter().all(|it| it.comm.size < Some(gpus))
            });
            let mut candidate = Candidate::new(Kind::StalledRank, &accused, self.text(main), help("run `py-spy dump --pid PID` or `gdb` on the rank that is behind"))
                .doubt_if(roots.len() != 1, Doubt::HiddenWait, "one of them may wait for another in a send or a recv, which RAS does not count")
                .doubt_if(level, Doubt::HiddenWait, "it may wait in a send or a recv, which RAS does not count, for a rank that is level with its peers")
                .doubt_if(spreads.iter().enumerate().any(may_be_ahead), Doubt::HiddenWait, "it may be waiting on another communicator, whose ranks the report does not list");
            candidate.victims = sorted(ahead.iter().filter_map(|key| key.as_ref().ok().copied()));
            candidate
        } else {
            let note = "the ranks that are ahead may only be waiting for the others, or may have made a call too many";
            let few = sorted(main.ahead.iter().flat_map(|(_, tally)| self.ranks(main.comm, &tally.seats)));
            let candidate = Candidate::new(
                Kind::Unexplained,
                &[],
                self.text(main),
                help("run `py-spy dump --pid PID` on a rank of each side"),
            );
            candidate.suspecting(if self.is_still { &few } else { &[] }).note(note.to_owned())
        };
        for other in spreads.iter().filter(|other| !std::ptr::eq(*other, main)).take(2) {
            candidate = candidate.note(self.text(other));
        }
        candidate.groups.push(main.comm.hash.clone());
        let why = "a report of a running job can look the same, and no earlier one has these counts";
        Some(candidate.doubt_if(!self.is_still, Doubt::NotStuck, why).doubt_if(
            !self.report.lost.is_empty(),
            Doubt::HeldUp,
            "it may be waiting for a process that does not answer",
        ))
    }

    /// Ranks that report an error, or whose communicator is not in the others' state.
    fn states(&self) -> Candidate {
        let odd = self.report.comms.iter().find_map(|comm| {
            let lists = [(&comm.strays, "not joined, or left,"), (&comm.failed, "reported an error on")];
            lists.into_iter().find(|(seats, _)| !seats.is_empty()).map(|(seats, what)| (comm, seats, what))
        });
        let Some((comm, seats, what)) = odd else {
            let message = "RAS shows no difference between the ranks".to_owned();
            let help =
                format!("it counts no sends and recvs, and compares no sizes; if the job hangs, {FOR_LOGS}");
            return Candidate::new(Kind::Unexplained, &[], message, help);
        };
        let who = self.who(comm, &Tally { size: seats.len() as u32, seats: seats.clone() });
        let message = format!(
            "{who} {} {what} communicator {}",
            if seats.len() == 1 { "has" } else { "have" },
            comm.hash
        );
        let candidate =
            Candidate::new(Kind::Unexplained, &[], message, format!("look at their output; or {FOR_LOGS}"));
        candidate.suspecting(&self.ranks(comm, seats))
    }
}

fn name(process: &Process) -> String {
    format!("process {} on {}", process.pid, process.host)
}

/// Whether the last report has the counts of the one before it, if there are two.
pub(super) fn is_still(output: &Output) -> Option<bool> {
    let (report, earlier) = output.reports.split_last()?;
    let counts = |report: &'_ Report| {
        let spread = report.comms.iter().filter(|comm| !comm.counts.is_empty());
        let tallies = spread.flat_map(|comm| {
            comm.counts.iter().flat_map(move |(op, tallies)| {
                tallies.iter().map(move |(&count, tally)| (comm.hash.clone(), op.clone(), count, tally.size))
            })
        });
        tallies.collect::<std::collections::BTreeSet<_>>()
    };
    // A report's time is to the second, so two with one time are most likely one, saved twice.
    let before = earlier.iter().rfind(|it| it.time.is_none() || it.time != report.time)?;
    Some(counts(before) == counts(report))
}

pub(super) fn find(output: &Output) -> Vec<Candidate> {
    let Some(report) = output.reports.last() else { return Vec::new() };
    let reading = Reading { output, report, is_still: is_still(output) == Some(true) };
    let mut found: Vec<_> = reading.lost().into_iter().chain(reading.counts()).collect();
    if found.is_empty() {
        found.push(reading.states());
    }
    found
}
