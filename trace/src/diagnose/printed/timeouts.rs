//! What PyTorch's timeouts show. Each is written by a rank that waits, so the cause is with those that
//! write none, or with the few whose call differs.

use std::collections::BTreeMap;

use collcheck_sim::{IndexMap, IndexSet};

use super::{FOR_DUMPS, standing};
use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::{Kind, Severity, Standing};
use crate::job::{Job, Op};
use crate::output::{Clue, GroupName, Progress, Timeout, What};
use crate::words::{agree, count, ranks, some_of, sorted};

/// One rank in the first call of a group that it has not finished.
#[derive(Clone)]
struct Stuck<'a> {
    clue: &'a Clue,
    rank: Option<u32>,
    seat: Option<u32>,
    group: Option<&'a GroupName>,
    seq: u64,
    /// `None` if only counters show the call.
    timeout: Option<&'a Timeout>,
}

impl Stuck<'_> {
    fn op(&self) -> Option<Op> {
        self.timeout.map(|timeout| crate::dump::operation(&timeout.op))
    }

    /// What all members of one collective must have alike, where the message shows that.
    fn signature(&self) -> Option<(Op, Option<u64>)> {
        let sizes = self.timeout?.sizes;
        match self.op()? {
            op @ (Op::AllReduce | Op::Broadcast | Op::Reduce | Op::AllGather) => {
                Some((op, sizes.map(|it| it.0)))
            }
            op @ Op::ReduceScatter => Some((op, sizes.map(|it| it.1))),
            op @ (Op::AllToAll | Op::Gather | Op::Scatter) => Some((op, None)),
            Op::Barrier => Some((Op::AllReduce, Some(1))),
            _ => None,
        }
    }

    /// The size of the group, as the sizes of an `all_gather` or a `reduce_scatter` show it.
    fn group_size(&self) -> Option<u32> {
        let (inputs, outputs) = self.timeout?.sizes?;
        let (part, whole) = match self.op()? {
            Op::AllGather => (inputs, outputs),
            Op::ReduceScatter => (outputs, inputs),
            _ => return None,
        };
        let size = whole.checked_div(part).filter(|&size| size > 1 && size <= crate::limits::RANKS);
        size.filter(|_| whole % part == 0).map(|size| size as u32)
    }

    fn name(&self) -> String {
        match (self.op(), self.timeout) {
            (Some(Op::Other), Some(timeout)) => timeout.op.to_ascii_lowercase(),
            (Some(op), _) => op.name().to_owned(),
            (None, _) => "call".to_owned(),
        }
    }

    fn on(&self) -> String {
        self.group.map_or(String::new(), |group| format!(" on {}", group.text()))
    }

    /// Such as "all_reduce #4631 on `tp`".
    fn what(&self) -> String {
        format!("{} #{}{}", self.name(), self.seq, self.on())
    }

    fn in_full(&self) -> String {
        let elements = self.signature().and_then(|(_, elements)| elements);
        elements.map_or(self.name(), |elements| format!("{} of {}", self.name(), count(elements, "element")))
    }
}

fn ranks_of(set: &[&Stuck<'_>]) -> Vec<u32> {
    sorted(set.iter().filter_map(|stuck| stuck.rank))
}

/// Such as "ranks 1-7", or "rank 1 of its group" where no prefix gives the world rank.
fn who(set: &[&Stuck<'_>]) -> String {
    let (known, seats) = (ranks_of(set), sorted(set.iter().filter_map(|stuck| stuck.seat)));
    match (known.is_empty(), seats.is_empty()) {
        (false, _) => ranks(&known),
        (true, false) => format!("{} of a group", ranks(&seats)),
        (true, true) => "a rank".to_owned(),
    }
}

fn waiting(set: &[&Stuck<'_>]) -> String {
    let call = set.iter().find(|stuck| stuck.timeout.is_some()).unwrap_or(&set[0]);
    format!("{} {} in {}", who(set), if set.len() == 1 { "waits" } else { "wait" }, call.what())
}

pub(super) struct Timeouts<'a> {
    job: &'a Job,
    stuck: Vec<Stuck<'a>>,
    /// The ranks that said that they had no unfinished call in a group, with their counters.
    idle: BTreeMap<u32, (&'a Clue, &'a Progress)>,
    /// The least size of the job.
    size: u32,
    /// A rank timed out again after it had ended, so the output is of several attempts.
    has_attempts: bool,
    pub guess: Option<&'static str>,
}

/// The calls that messages show as unfinished. A timeout's first line has no group, and the next has.
fn gather(clues: &[Clue]) -> Vec<Stuck<'_>> {
    let mut all: Vec<_> = (clues.iter())
        .filter_map(|clue| {
            let (seat, group, seq, timeout) = match &clue.what {
                What::Timeout(it) => (it.seat, it.group.as_ref(), it.seq, Some(it)),
                What::Progress(it) => {
                    let next = (it.enqueued > it.completed).then_some(it.completed + 1);
                    (it.seat, it.group.as_ref(), it.failed.or(next)?, None)
                }
                _ => return None,
            };
            Some(Stuck { clue, rank: clue.rank, seat, group, seq, timeout })
        })
        .collect();
    let key = |stuck: &Stuck<'_>| (stuck.rank, stuck.seat, stuck.seq);
    let groups: IndexMap<_, _> = all.iter().rev().filter_map(|it| Some((key(it), it.group?))).collect();
    all.iter_mut().for_each(|stuck| stuck.group = stuck.group.or(groups.get(&key(stuck)).copied()));
    // The exception that ends a process repeats its timeout without the prefix.
    let named: IndexSet<_> = all.iter().filter(|it| it.rank.is_some()).map(|it| (it.seat, it.seq)).collect();
    // A line that was wrapped has lost the rank in the group too.
    let numbers: IndexSet<_> = named.iter().map(|&(_, seq)| (None, seq)).collect();
    all.retain(|it| {
        it.rank.is_some() || ![&named, &numbers].iter().any(|set| set.contains(&(it.seat, it.seq)))
    });
    all
}

impl<'a> Timeouts<'a> {
    pub fn new(job: &'a Job) -> Self {
        let clues = &job.output.clues;
        let mut all = gather(clues);
        // Without prefixes, a job in which no two processes have one rank has only one group in trouble.
        let mut lines = BTreeMap::<_, u32>::new();
        for stuck in all.iter().filter(|it| it.timeout.is_some_and(|timeout| !timeout.is_echo)) {
            *lines.entry((stuck.seat, stuck.seq)).or_default() += stuck.clue.times.min(2);
        }
        let is_one_group =
            all.iter().all(|it| it.rank.is_none() && it.group.is_none_or(GroupName::is_default))
                && lines.values().all(|&lines| lines == 1);
        let guess =
            (is_one_group && !all.is_empty()).then_some("the ranks in the timeouts are the world ranks");
        all.iter_mut().filter(|_| is_one_group).for_each(|stuck| stuck.rank = stuck.seat);

        let (mut firsts, mut ended) = (IndexMap::<_, Stuck<'a>>::default(), IndexMap::default());
        let mut has_attempts = false;
        for stuck in all {
            let process = (stuck.rank, stuck.seat.filter(|_| stuck.rank.is_none()));
            let key = (process, stuck.group.map(|group| &group.name));
            let is_echo = stuck.timeout.map(|timeout| timeout.is_echo);
            if is_echo == Some(true) {
                ended.insert(key, (stuck.clue.file, stuck.seq));
            }
            let is_again = stuck.rank.is_some()
                && is_echo == Some(false)
                && ended.get(&key).is_some_and(|&(file, seq)| file == stuck.clue.file && seq != stuck.seq);
            has_attempts |= is_again;
            let first = firsts.entry(key).or_insert(stuck.clone());
            let worth =
                |it: &Stuck<'_>| (it.timeout.is_some(), std::cmp::Reverse(it.seq), it.clue.site.is_some());
            if is_again || worth(&stuck) > worth(first) {
                *first = stuck;
            }
        }
        let mut stuck: Vec<_> = firsts.into_values().collect();

        let mut idle = BTreeMap::new();
        for clue in clues {
            if let (What::Progress(progress), Some(rank)) = (&clue.what, clue.rank)
                && progress.failed.is_none()
                && progress.enqueued <= progress.completed
            {
                idle.entry(rank).or_insert((clue, progress));
            }
        }
        // A rank that comes to the call after the others gave up times out a whole timeout later.
        const MOST_LINES_OF_ONE_TIMEOUT: u64 = 8;
        stuck.retain(|it| {
            it.rank.and_then(|rank| idle.get(&rank)).is_none_or(|(clue, progress)| {
                it.group != progress.group.as_ref()
                    || it.clue.file != clue.file
                    || it.clue.line < clue.line + MOST_LINES_OF_ONE_TIMEOUT
            })
        });
        let busy: IndexSet<_> = stuck.iter().filter_map(|it| it.rank).collect();
        idle.retain(|rank, _| !busy.contains(rank));
        let of_world = stuck.iter().filter(|it| it.group.map_or(is_one_group, GroupName::is_default));
        let size = of_world.filter_map(Stuck::group_size).chain(busy.iter().map(|rank| rank + 1)).max();
        let size = if job.size_known || !job.groups.is_empty() { 0 } else { size.unwrap_or(0) }
            .max(job.ranks.len() as u32);
        Self { job, stuck, idle, size, has_attempts, guess }
    }

    /// The least size of the job that the messages show.
    pub fn least_size(&self) -> u32 {
        self.size
    }

    pub fn waiting(&self) -> Vec<u32> {
        sorted(self.stuck.iter().filter_map(|stuck| stuck.rank))
    }

    pub fn was_idle(&self, rank: u32) -> bool {
        self.idle.contains_key(&rank)
    }

    /// The ranks of which no call is known to be unfinished. None, if lines are known to be missing.
    fn silent(&self) -> Vec<u32> {
        if self.job.output.is_folded || self.stuck.is_empty() || self.stuck.iter().any(|it| it.rank.is_none())
        {
            return self.idle.keys().copied().collect();
        }
        let waiting = self.waiting();
        (0..self.size).filter(|rank| waiting.binary_search(rank).is_err()).collect()
    }

    pub fn sole_silent(&self) -> Option<u32> {
        let silent = self.silent();
        silent
            .first()
            .copied()
            .filter(|_| self.waiting().len() + 1 == self.size as usize && !self.has_attempts)
    }

    /// The ranks in each call, the most first.
    fn calls(&self) -> Vec<Vec<&Stuck<'a>>> {
        let mut calls = IndexMap::<_, Vec<_>>::default();
        for stuck in &self.stuck {
            // Messages are numbered apart from collectives.
            let is_message = stuck.op().is_some_and(Op::is_message);
            calls.entry((stuck.group.map(|it| &it.name), stuck.seq, is_message)).or_default().push(stuck);
        }
        let mut calls: Vec<_> = calls.into_values().collect();
        calls.sort_by_key(|set| std::cmp::Reverse(set.len()));
        calls
    }

    /// The same, with like calls of like groups taken for one.
    fn like_calls(&self) -> Vec<Vec<&Stuck<'a>>> {
        let mut sets = IndexMap::<_, Vec<_>>::default();
        for set in self.calls() {
            let call = set.iter().find(|stuck| stuck.timeout.is_some()).unwrap_or(&set[0]);
            for &stuck in &set {
                let what = if stuck.timeout.is_some() { stuck.what() } else { call.what() };
                sets.entry(what).or_default().push(stuck);
            }
        }
        sets.into_values().collect()
    }

    fn waits_text(&self) -> String {
        let sets: Vec<_> = self.like_calls().iter().map(|set| waiting(set)).collect();
        let more = if sets.len() > 3 { format!("; and {} more", sets.len() - 3) } else { String::new() };
        sets[..sets.len().min(3)].join("; ") + &more
    }

    fn mismatch(&self, set: &[&Stuck<'a>]) -> Option<Candidate> {
        let mut sides = IndexMap::<_, Vec<_>>::default();
        for &stuck in set {
            stuck.signature().inspect(|&signature| sides.entry(signature).or_default().push(stuck));
        }
        let seats = sorted(set.iter().filter_map(|stuck| stuck.seat));
        let is_world = set.iter().all(|stuck| stuck.rank.is_some() && stuck.rank == stuck.seat);
        // Groups of different ranks may have one name, or none.
        let is_one_group =
            seats.len() == set.len() && (is_world || set[0].group.is_some_and(|it| it.is_unique));
        if sides.len() < 2 || !is_one_group {
            return None;
        }
        let mut sides: Vec<_> = sides.into_values().collect();
        sides.sort_by_key(|side| std::cmp::Reverse(side.len()));
        let (usual, odd) = (&sides[0], &sides[1]);
        let shown = usual[0].group_size();
        let world = Some(self.size).filter(|_| set[0].group.map_or(shown.is_none(), GroupName::is_default));
        let size = [shown, world, seats.last().map(|last| last + 1)].into_iter().flatten().max()? as usize;
        let unseen = size.saturating_sub(sides.iter().map(Vec::len).sum());
        let message = format!(
            "call #{}{} is {} on {}, but {} on {}",
            odd[0].seq,
            odd[0].on(),
            odd[0].in_full(),
            who(odd),
            usual[0].in_full(),
            who(usual)
        );
        let help =
            format!("look for what differs on these ranks; to see the lines of the calls, {FOR_DUMPS}");
        let others: Vec<_> = sides[1..].concat();
        let mut candidate = Candidate::new(Kind::Mismatch, &ranks_of(&others), message, help)
            .at_clue(odd[0].clue, who(odd))
            .at_clue(usual[0].clue, who(usual))
            .unless_guessed(others.iter().map(|stuck| stuck.clue));
        candidate.victims = ranks_of(usual);
        if usual.len() < odd.len() + unseen.max(1) {
            let why = "too few members' calls are known, or they are too evenly split, to show a minority";
            candidate = candidate.suspecting(&ranks_of(usual)).doubt(Doubt::Tie, why);
        }
        // Ranks of two groups can be at the same number, but hardly all ranks of one size of group.
        let is_unnamed = set[0].group.is_none() && (unseen > 0 || (shown.is_none() && size < 4));
        Some(candidate.doubt_if(is_unnamed, Doubt::LookAlike, "these messages do not name their group"))
    }

    /// The ranks that say, or of which a desync report says, that they never issued a call that others
    /// wait in. Each comes with the words for that.
    fn behind(&self) -> BTreeMap<u32, String> {
        let mut furthest = IndexMap::<_, u64>::default();
        for stuck in self.stuck.iter().filter(|stuck| !stuck.op().is_some_and(Op::is_message)) {
            let seq = furthest.entry(stuck.group.map(|group| &group.name)).or_default();
            *seq = stuck.seq.max(*seq);
        }
        let mut behind = BTreeMap::new();
        for (&rank, (_, progress)) in &self.idle {
            if furthest
                .get(&progress.group.as_ref().map(|it| &it.name))
                .is_some_and(|&seq| seq > progress.enqueued)
            {
                let last = progress.enqueued;
                behind.insert(
                    rank,
                    format!("rank {rank} says that the last call that it enqueued and completed is #{last}"),
                );
            }
        }
        let (silent, is_world) = (self.silent(), self.stuck.iter().all(|stuck| stuck.rank == stuck.seat));
        for clue in self.job.output.clues.iter().filter(|_| is_world) {
            let What::Absent { seats, from } = &clue.what else { continue };
            for &rank in seats.iter().filter(|rank| silent.binary_search(rank).is_ok()) {
                behind.entry(rank).or_insert(format!("{from} says that rank {rank} never joined"));
            }
        }
        behind
    }

    fn absence(&self, calls: &[Vec<&Stuck<'a>>]) -> Option<Candidate> {
        let (silent, behind, waiting) = (self.silent(), self.behind(), self.waiting());
        let main =
            calls[0].iter().max_by_key(|stuck| (stuck.timeout.is_some(), stuck.clue.site.is_some()))?;
        let help = |who: &[u32]| {
            let (who, its) = (ranks(who), agree(who, "its", "their"));
            format!(
                "see what {who} did, in {its} own output, or with `py-spy dump --pid PID` during the hang; or {FOR_DUMPS}"
            )
        };
        let candidate = if let Some(statement) = behind.values().next() {
            let accused: Vec<_> = behind.keys().copied().collect();
            let message = format!("{} never issued {}", ranks(&accused), main.what());
            let others: Vec<_> = silent.iter().copied().filter(|rank| !behind.contains_key(rank)).collect();
            // The few that wait may have made a call too many.
            let few = if waiting.len() < accused.len() { &waiting[..] } else { &[] };
            Candidate::new(Kind::StalledRank, &accused, message, help(&accused))
                .note(self.waits_text())
                .note(statement.clone())
                .suspecting(few)
                .suspecting(if others.len() <= waiting.len() { &others } else { &[] })
                .doubt_if(
                    self.sole_silent().is_none(),
                    Doubt::HiddenWait,
                    "not all other ranks are known to wait, and a rank may be held up by one of them in another group",
                )
        } else {
            // The output of a few ranks of a subgroup says nothing of the rest of the job.
            let is_world = main.group.is_none_or(GroupName::is_default) && main.rank == main.seat;
            if silent.is_empty() || (silent.len() > waiting.len() && !is_world) {
                return None;
            }
            let message = format!("{}, and {} printed no timeout", self.waits_text(), ranks(&silent));
            let few = if 2 * waiting.len() < silent.len() { &waiting[..] } else { &[] };
            let why =
                "silence does not show whether a rank never came, came late, or wrote its lines elsewhere";
            Candidate::new(Kind::StalledRank, &silent, message, help(&silent))
                .suspecting(few)
                .doubt(Doubt::HiddenWait, why)
        };
        Some(Candidate {
            victims: waiting,
            ..candidate.at_clue(main.clue, format!("{} issued it here", who(&calls[0])))
        })
    }

    /// No rank is known to be lacking.
    fn unexplained(&self, calls: &[Vec<&Stuck<'a>>]) -> Candidate {
        let sets = self.like_calls();
        let is_whole = self.waiting().len() == self.size as usize && !self.job.output.is_folded;
        let few = ranks_of(&sets[1..].concat());
        let note = if !is_whole {
            "the messages do not name the members of a group, so nothing shows which of them are lacking"
        } else if calls.len() == 1 && !self.job.size_known {
            "if the job has more ranks than these, `--ranks` makes them suspects; if not, no rank is lacking, as when a link or a GPU has failed, or roots, dtypes or split sizes differ"
        } else if calls.len() == 1 {
            "no rank is lacking, as when a link or a GPU has failed, or roots, dtypes or split sizes differ"
        } else {
            "ranks that wait in different calls may wait for one another, or one's GPU may have stopped"
        };
        let help = format!("{FOR_DUMPS}; TORCH_NCCL_ENABLE_TIMING=1 also shows a GPU that is stuck");
        let candidate = Candidate::new(Kind::Unexplained, &[], self.waits_text(), help)
            .suspecting(if is_whole { &few } else { &[] })
            .at_clue(sets[0][0].clue, "the call")
            .note(note.to_owned());
        Candidate { severity: Severity::Error, victims: self.waiting(), ..candidate }
    }

    /// Messages that come without a timeout: a stuck watchdog, or a monitored barrier that failed.
    fn others(&self) -> Vec<Candidate> {
        let clues = &self.job.output.clues;
        let mut found = Vec::new();
        let stuck: Vec<_> = clues.iter().filter(|clue| clue.what == What::StuckWatchdog).collect();
        if !stuck.is_empty() {
            let message = format!("PyTorch's watchdog got stuck on {}", super::who(stuck.iter().copied()));
            let help = format!(
                "a call to CUDA, or the GIL, holds it up; run `py-spy dump --native --pid PID` there, or {FOR_DUMPS}"
            );
            let (mut suspects, waiting) = (super::ranks_of(stuck), self.waiting());
            suspects.retain(|rank| waiting.binary_search(rank).is_err());
            found.push(Candidate::new(Kind::Unexplained, &[], message, help).suspecting(&suspects));
        }
        let absent = clues.iter().find_map(|clue| match &clue.what {
            What::Absent { seats, from } if self.stuck.is_empty() && !seats.is_empty() => {
                Some((clue, seats, from))
            }
            _ => None,
        });
        if let Some((clue, seats, from)) = absent {
            let message = format!("{from} on {} found {} of its group lacking", clue.who(), ranks(seats));
            // Rank 0 of the group writes the message.
            let mut suspects =
                if clue.rank.is_none_or(|rank| rank == 0) { seats.clone() } else { Vec::new() };
            suspects.retain(|&rank| rank < self.size);
            let help = format!("run `py-spy dump --pid PID` on them during the hang; or {FOR_DUMPS}");
            let why = "the message does not name its group, nor say what those ranks were doing";
            found.push(
                Candidate::new(Kind::StalledRank, &suspects, message, help).doubt(Doubt::HiddenWait, why),
            );
        }
        if self.stuck.is_empty() && found.is_empty() && !self.idle.is_empty() {
            let idle: Vec<_> = self.idle.keys().copied().collect();
            let message =
                format!("{} heard of a timeout whose own message is not in the input", ranks(&idle));
            found.push(Candidate::new(Kind::Unexplained, &[], message, "give the output of all ranks"));
        }
        found
    }

    pub fn find(&self) -> Vec<Candidate> {
        let calls = self.calls();
        let mut found: Vec<_> = calls.iter().filter_map(|set| self.mismatch(set)).collect();
        if found.is_empty() && !calls.is_empty() {
            found.push(self.absence(&calls).unwrap_or_else(|| self.unexplained(&calls)));
        }
        found.extend(self.others());
        let labels: IndexSet<_> =
            self.stuck.iter().filter_map(|stuck| Some(stuck.group?.label().to_owned())).collect();
        let why = "the output is of several attempts; give the lines of one";
        let finish = |candidate: Candidate| Candidate {
            groups: labels.iter().take(1).cloned().collect(),
            ..candidate.doubt_if(self.has_attempts, Doubt::LookAlike, why)
        };
        found.into_iter().map(finish).collect()
    }

    pub fn standings(&self) -> Vec<Standing> {
        let sets = self.like_calls();
        let known = sets.iter().filter(|set| !ranks_of(set).is_empty());
        let mut standings: Vec<_> =
            known.map(|set| standing(ranks_of(set), "waiting", waiting(set))).collect();
        let (idle, silent): (Vec<_>, Vec<_>) =
            self.silent().into_iter().partition(|&rank| self.was_idle(rank));
        if !idle.is_empty() {
            let groups: IndexSet<_> =
                self.idle.values().filter_map(|(_, it)| Some(it.group.as_ref()?.text())).collect();
            let groups = some_of(&groups.into_iter().collect::<Vec<_>>(), 2);
            let text = format!("{} {} in no call on {groups}", ranks(&idle), agree(&idle, "is", "are"));
            standings.push(standing(idle, "idle", text));
        }
        if !silent.is_empty() {
            let text = format!("{} printed no timeout", ranks(&silent));
            standings.push(standing(silent, "unknown", text));
        }
        standings
    }
}
