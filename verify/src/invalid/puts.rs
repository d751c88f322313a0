//! A `put` that writes memory which its peer, or another `put`, uses in no fixed order.
//!
//! Its data can land at any time from its start to the end of the `wait_signal` that takes its signal.

use collcheck_sim::plan::{Job, Role, StepKind};
use collcheck_sim::program::{Action, Region};
use collcheck_sim::{BufferId, CallPos, CommName, IndexMap, LaneId, OpId, StepId, Verb, WorldRank};
use rustc_hash::FxHashMap;

use super::precedence::{ClockId, History, Precedence, Time, times};
use super::race::accesses;
use super::windows::Windows;
use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber};
use crate::{Finding, FindingKind};

/// One use of a rank's memory.
#[derive(Clone, Copy)]
struct Use {
    at: At,
    region: Region,
    writes: bool,
    start: ClockId,
    /// The point of that rank at which it is over, if there is one.
    end: Option<(LaneId, Time)>,
    /// For a `put`, the `wait_signal` that takes its signal.
    wait: Option<CallPos>,
    /// The window that a `put` writes or that a `deregister` ends, by its position on its communicator.
    window: Option<(CommName, usize)>,
}

/// Uses that start in order and end in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Series {
    Own(LaneId, bool),
    /// The times from a `free` to the next `alloc`, and from a `deregister` on.
    Gone(LaneId),
    /// By the sender, the communicator, and whether they are replayed.
    Puts(WorldRank, CommName, bool),
}

/// False if that takes more than `budget` steps, and was left unfinished.
pub(crate) fn find(
    describer: CallDescriber<'_>,
    job: &Job<'_>,
    mut budget: u64,
    findings: &mut Findings,
) -> bool {
    if !job.program.any_call(|action| matches!(action, Action::Put(put) if put.into.is_some())) {
        return true;
    }
    let mut incoming: IndexMap<WorldRank, Vec<(WorldRank, OpId, Region)>> = IndexMap::default();
    for rank in job.program.ranks() {
        for op in (0..job.plan(rank).ops.len()).map(OpId::new) {
            if let Some((peer, into)) = job.put_target(rank, op) {
                incoming.entry(peer).or_default().push((rank, op, into));
            }
        }
    }
    let (history, mut folded) = (History::of(job), Folded::new());
    let is_finished = incoming.iter().all(|(&target, puts)| {
        let precedence = Precedence::new(job, &history, target);
        let mut work = history.len() as u64;
        for series in uses(job, &precedence, target, puts).values() {
            work += scan(&precedence, series, budget, |put, other| {
                let key = [put.at, other.at].map(|at| describer.origin(at).ok_or(describer.span(at)));
                let is_early = put.wait.is_some_and(|wait| other.at.call < wait);
                folded.add(key, (*put, *other, target, is_early), &[put.at.rank, other.at.rank]);
            });
        }
        budget = budget.saturating_sub(work);
        budget > 0
    });
    folded.explain(findings, |(put, other, target, is_early), who| {
        explain(describer, &put, &other, target, is_early).also_on(who)
    });
    is_finished
}

/// By buffer.
fn uses(
    job: &Job<'_>,
    precedence: &Precedence<'_>,
    target: WorldRank,
    puts: &[(WorldRank, OpId, Region)],
) -> IndexMap<BufferId, IndexMap<Series, Vec<Use>>> {
    let plan = job.plan(target);
    let mut all: IndexMap<BufferId, IndexMap<Series, Vec<Use>>> = IndexMap::default();
    let mut windows = FxHashMap::default();
    let mut window_of = |rank, comm, buffer, at| {
        let own = windows.entry(rank).or_insert_with(|| Windows::of(job.program, rank));
        Some((comm, own.find(comm, buffer, at)?))
    };
    for &(sender, id, region) in puts {
        let theirs = job.plan(sender);
        let (op, port) = (theirs.op(id), theirs.port(theirs.op(id).port).0);
        let Some(start) = precedence.start(sender, theirs.kernel(op.kernel).step, Some(id)) else { continue };
        let wait = plan.offer(port.opposite(), op.index);
        let end = wait.map(|(step, op)| (plan.step(step).lane, times(plan, step, op)[1]));
        let wait = wait.and_then(|(_, op)| Some(plan.op(op?).call));
        let series = Series::Puts(sender, port.comm, op.captured_as.is_some());
        let window = window_of(sender, port.comm, region.buffer, op.call);
        let put = Use { at: At::op(job, sender, id), region, writes: true, start, end, wait, window };
        all.entry(region.buffer).or_default().entry(series).or_default().push(put);
    }
    // For each buffer that is freed, the lane whose last `Gone` use lasts until its next `alloc`.
    let mut freed = FxHashMap::default();
    for step in (0..plan.steps.len()).map(StepId::new) {
        let (lane, mut ops) =
            (plan.step(step).lane, plan.kernel_at(step).map_or(0..0, |it| plan.kernel(it).ops.clone()));
        let own = |at, op: Option<OpId>, region, writes: bool| {
            let (start, end) =
                (precedence.start(target, step, op)?, times(plan, step, op)[usize::from(writes)]);
            Some(Use { at, region, writes, start, end: Some((lane, end)), wait: None, window: None })
        };
        let mut add = |series, found: Option<Use>| {
            if let Some((found, all)) =
                found.and_then(|found| Some((found, all.get_mut(&found.region.buffer)?)))
            {
                all.entry(series).or_default().push(found);
            }
        };
        accesses(job, target, step, |at, reads, writes| {
            let op = ops.next().map(OpId);
            for (regions, writes) in [(reads, false), (writes, true)] {
                regions
                    .iter()
                    .for_each(|&region| add(Series::Own(lane, writes), own(at, op, region, writes)));
            }
        });
        let at = At::step(job, target, step, None);
        let whole = |buffer| own(at, None, Region { buffer, start: 0, len: u64::MAX }, true);
        match job.program.call(target, at.call).action {
            _ if plan.step(step).kind != StepKind::Local => {}
            Action::Lifetime { verb: Verb::Free, whole: Region { buffer, .. }, stream }
                if plan.role(step) == Role::Stream(stream) =>
            {
                add(Series::Gone(lane), whole(buffer).map(|free| Use { end: None, ..free }));
                freed.insert(buffer, lane);
            }
            Action::Lifetime { verb: Verb::Alloc, whole: Region { buffer, .. }, .. } => {
                let gone =
                    freed.remove(&buffer).and_then(|lane| all.get_mut(&buffer)?.get_mut(&Series::Gone(lane)));
                if let Some(free) = gone.and_then(|gone| gone.last_mut()) {
                    free.end = Some((lane, times(plan, step, None)[1]));
                }
            }
            Action::Manage { comm, window: Some(buffer), .. } => {
                let window = window_of(target, comm, buffer, at.call);
                add(Series::Own(lane, true), whole(buffer));
                add(Series::Gone(lane), whole(buffer).map(|closing| Use { end: None, window, ..closing }));
            }
            _ => {}
        }
    }
    all
}

/// Reports the first race of each `put` with each other series. Returns the work, and stops soon after `budget`.
fn scan(
    precedence: &Precedence<'_>,
    all: &IndexMap<Series, Vec<Use>>,
    budget: u64,
    mut report: impl FnMut(&Use, &Use),
) -> u64 {
    let is_before =
        |a: &Use, b: &Use| a.end.is_some_and(|(lane, time)| precedence.knows(b.start, lane, time));
    let mut work = 0;
    // The series of puts come first, so each pair of those is looked at once.
    for (own, (_, puts)) in
        all.iter().enumerate().take_while(|(_, (series, _))| matches!(series, Series::Puts(..)))
    {
        for (put, (series, others)) in
            puts.iter().flat_map(|put| all[own + 1..].iter().map(move |others| (put, others)))
        {
            let open = &others[others.partition_point(|other| is_before(other, put))..];
            let open = &open[..open.partition_point(|other| !is_before(put, other))];
            let is_hit = |other: &&Use| {
                let is_elsewhere = matches!(series, Series::Gone(_))
                    && other.window.is_some_and(|it| put.window != Some(it));
                other.region.len > 0 && other.region.overlaps(put.region) && !is_elsewhere
            };
            if let Some(other) = open.iter().find(is_hit) {
                report(put, other);
            }
            work += 1 + open.len() as u64 / 8;
            if work > budget {
                return work;
            }
        }
    }
    work
}

fn explain(
    describer: CallDescriber<'_>,
    put: &Use,
    other: &Use,
    target: WorldRank,
    is_early: bool,
) -> Finding {
    let (sender, range) = (put.at.rank, describer.region(put.region));
    let buffer = describer.buffer(put.region.buffer);
    let is_put = other.writes && describer.action(other.at).verb() == Some(Verb::Put);
    let is_end = matches!(describer.action(other.at).verb(), Some(Verb::Free | Verb::Deregister));
    let (when, does) = match (is_end, other.writes) {
        (true, _) => ("after", "releases"),
        (_, true) => ("while", "writes"),
        _ => ("while", "reads"),
    };
    let message = format!(
        "rank {sender}'s {} can write `{buffer}` {when} rank {}'s {} {does} it",
        describer.what(put.at),
        other.at.rank,
        describer.what(other.at)
    );
    let places = vec![
        describer.place(put.at, format!("writes {range} on rank {target}")),
        describer.place(other.at, format!("rank {} {does} it here", other.at.rank)),
    ];
    let spot = describer.spot(other.at);
    let help = match (is_put, is_early && !is_end) {
        (true, _) => format!(
            "give each `put` its own range, or have rank {target} wait for one and then `signal` the other's rank"
        ),
        (_, true) => format!(
            "have rank {target} `signal` rank {sender} after {spot}, and rank {sender} `wait_signal` before its `put`"
        ),
        _ => format!("have rank {target} `wait_signal` for this `put` before {spot}"),
    };
    let note = "a put waits for nothing on its peer, and its data is sure to be there only after the `wait_signal` for it";
    Finding::new(FindingKind::Race, &[sender, other.at.rank], message, places, help).note(note.to_owned())
}
