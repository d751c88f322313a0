//! Two calls of one rank that touch the same element, one writing, in no fixed order.
//!
//! Steps of one lane are ordered, so the accesses of a lane that are not over yet are its last
//! ones, and for each element only the lane's latest read and latest write matter.

use std::collections::BTreeSet;
use std::ops::Range;

use collcheck_sim::plan::clocks::{self, Clock};
use collcheck_sim::plan::{Job, Role, StepKind};
use collcheck_sim::program::{Action, Region};
use collcheck_sim::{IndexMap, LaneId, NameId, OpId, StepId, Verb, WorldRank};
use rangemap::RangeMap;
use smallvec::SmallVec;

use super::race_text::{explain, lines};
use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber};
use crate::{Site, Sites};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub at: At,
    pub step: StepId,
    pub writes: bool,
}

/// One lane's reads, or its writes, of one buffer.
struct History {
    lane: LaneId,
    writes: bool,
    in_order: SmallVec<[(Range<u64>, Access); 2]>,
    /// The latest access of each element, among the first `mapped`. It is brought up to date when it is needed.
    elements: RangeMap<u64, Access>,
    mapped: usize,
}

/// So many open accesses are quicker to go through than to map.
const FEW_ACCESSES: usize = 16;

/// What is known of one buffer since it was last freed.
#[derive(Default)]
struct Life {
    histories: Vec<History>,
    /// The `record_stream` calls, with the streams that they name.
    recorded: Vec<(NameId, At)>,
}

pub(super) struct Race {
    pub earlier: Access,
    pub later: Access,
    pub region: Region,
}

pub(crate) fn find(
    describer: CallDescriber<'_>,
    job: &Job<'_>,
    known: Option<&BTreeSet<Sites>>,
    findings: &mut Findings,
) {
    if job.program.buffers.is_empty() {
        return;
    }
    let found = job.program.each_call_list(|call_list| {
        let mut races = IndexMap::default();
        scan(job, call_list.ranks[0], |race| {
            let calls = [race.earlier.at, race.later.at];
            let sites = known.map(|_| Sites::from(calls.map(|at| Site::of_call(describer, at))));
            if !known.zip(sites.as_ref()).is_some_and(|(known, sites)| known.contains(sites)) {
                races.entry((lines(describer, &race), sites)).or_insert(race);
            }
        });
        races
    });
    let mut folded = Folded::new();
    for (call_list, races) in job.program.call_lists.iter().zip(found) {
        races.into_iter().for_each(|(lines, race)| folded.add(lines, race, &call_list.ranks));
    }
    folded.explain(findings, |race, who| explain(describer, job.plan(race.later.at.rank), &race, who));
}

fn scan(job: &Job<'_>, rank: WorldRank, mut report: impl FnMut(Race)) {
    let plan = job.plan(rank);
    let mut touches = vec![false; plan.lanes.len()];
    let has_regions = |at| {
        let (reads, writes) = job.program.call(rank, at).action.written().touched_regions();
        reads.len() + writes.len() > 0
    };
    let is_lifetime = |at| matches!(job.program.call(rank, at).action, Action::Lifetime { .. });
    // The first step that has to do with a buffer.
    let mut first = None;
    for (index, step) in plan.steps.iter().enumerate() {
        let touches = &mut touches[step.lane.index()];
        *touches = *touches
            || match step.kind {
                StepKind::Kernel(kernel) => {
                    plan.kernel(kernel).ops.clone().any(|op| has_regions(plan.op(OpId(op)).call))
                }
                StepKind::Local => has_regions(step.call),
                _ => false,
            };
        if first.is_none() && (*touches || (step.kind == StepKind::Local && is_lifetime(step.call))) {
            first = Some(index);
        }
    }
    let Some(first) = first else { return };
    let mut buffers: Vec<Life> = job.program.buffers.iter().map(|_| Life::default()).collect();
    clocks::walk_from(
        plan,
        first,
        |lane| touches[lane.index()],
        |step, clock| {
            let lane = plan.step(step).lane;
            let at = At::new(rank, plan.step(step).call);
            if plan.step(step).kind == StepKind::Local
                && let Action::Lifetime { verb, whole, stream } = job.program.call(rank, at.call).action
            {
                let life = &mut buffers[whole.buffer.index()];
                match (verb, plan.role(step)) {
                    (Verb::RecordStream, _) => life.recorded.push((stream, at)),
                    (Verb::Free, Role::Stream(other)) if other != stream => {
                        let is_sure = |&(named, by): &(NameId, At)| {
                            named == other && plan.threads.order(by.call, at.call)
                        };
                        if life.recorded.iter().any(is_sure) {
                            life.forget(clock);
                        }
                    }
                    (Verb::Free, _) => {
                        life.forget(clock);
                        for (Range { start, end }, earlier) in std::mem::take(life).last_accesses() {
                            let region = Region { start, len: end - start, ..whole };
                            report(Race { earlier, later: Access { at, step, writes: true }, region });
                        }
                    }
                    _ => {}
                }
            }
            if !touches[lane.index()] {
                return;
            }
            accesses(job, rank, step, |at, reads, writes| {
                let tagged = |regions, writes| {
                    <[Region]>::iter(regions).map(move |&region| (region, Access { at, step, writes }))
                };
                let all =
                    || tagged(writes, true).chain(tagged(reads, false)).filter(|(region, _)| region.len > 0);
                // All of a call is checked before any is entered, so that it cannot race with itself.
                for (region, later) in all() {
                    let histories = buffers[region.buffer.index()]
                        .histories
                        .iter_mut()
                        .filter(|history| history.writes || later.writes);
                    for (Range { start, end }, earlier) in
                        histories.filter_map(|history| history.unordered(region, clock))
                    {
                        // The messages of one collective share elements only in its in-place form.
                        let is_in_place = earlier.at.call == at.call
                            && matches!(job.program.call(rank, at.call).action, Action::Transfer(_));
                        if !is_in_place {
                            report(Race {
                                earlier,
                                later,
                                region: Region { start, len: end - start, ..region },
                            });
                        }
                    }
                }
                for (region, access) in all() {
                    let history = buffers[region.buffer.index()].history(lane, access.writes);
                    history.in_order.push((region.range(), access));
                }
            });
        },
    );
}

impl Life {
    fn history(&mut self, lane: LaneId, writes: bool) -> &mut History {
        let known = self.histories.iter().position(|it| (it.lane, it.writes) == (lane, writes));
        let index = known.unwrap_or(self.histories.len());
        if known.is_none() {
            let (in_order, elements, mapped) = Default::default();
            self.histories.push(History { lane, writes, in_order, elements, mapped });
        }
        &mut self.histories[index]
    }

    /// Drops the lanes whose accesses are all over at `clock`.
    fn forget(&mut self, clock: &Clock<'_>) {
        self.histories
            .retain(|history| history.in_order.last().is_some_and(|last| !clock.follows(last.1.step)));
    }

    fn last_accesses(self) -> impl Iterator<Item = (Range<u64>, Access)> {
        self.histories.into_iter().filter_map(|mut history| history.in_order.pop())
    }
}

impl History {
    /// An access within `region` that is not over at `clock`, with the elements they share.
    fn unordered(&mut self, region: Region, clock: &Clock<'_>) -> Option<(Range<u64>, Access)> {
        // Few are open as a rule, so the search starts near the end.
        let (all, is_over) =
            (&self.in_order, |(_, access): &(Range<u64>, Access)| clock.follows(access.step));
        let mut recent = 1;
        while recent < all.len() && !is_over(&all[all.len() - recent]) {
            recent *= 4;
        }
        let recent = &all[all.len().saturating_sub(recent)..];
        let open = Some(&recent[recent.partition_point(is_over)..]).filter(|open| !open.is_empty())?;
        let wanted = region.range();
        let overlaps =
            |(range, _): &&(Range<u64>, Access)| range.start < wanted.end && wanted.start < range.end;
        if open.len() <= FEW_ACCESSES && !open.iter().any(|access| overlaps(&access)) {
            return None;
        }
        self.elements.extend(all[std::mem::replace(&mut self.mapped, all.len())..].iter().cloned());
        // Either list can be long, so look at the elements only as long as that is the shorter way.
        let mut by_element = self.elements.overlapping(&wanted);
        let found = by_element.by_ref().take(open.len()).find(|(_, access)| !clock.follows(access.step));
        let (range, access) = found.or_else(|| {
            by_element.next()?;
            open.iter().rev().find(overlaps).map(|(range, access)| (range, access))
        })?;
        Some((range.start.max(wanted.start)..range.end.min(wanted.end), *access))
    }
}

/// Visits each call of `step` with what it reads and writes.
pub(super) fn accesses(
    job: &Job<'_>,
    rank: WorldRank,
    step: StepId,
    mut visit: impl FnMut(At, &[Region], &[Region]),
) {
    let plan = job.plan(rank);
    let at = At::step(job, rank, step, None);
    match plan.step(step).kind {
        StepKind::Kernel(kernel) => {
            for op in plan.kernel(kernel).ops.clone().map(OpId) {
                let transfer = job.transfer(rank, op);
                visit(At::op(job, rank, op), transfer.input.as_slice(), transfer.output.as_slice());
            }
        }
        StepKind::Local if matches!(plan.role(step), Role::Stream(_)) => {
            match &job.program.call(rank, at.call).action {
                Action::Compute { reads, writes, .. } => visit(at, reads, writes),
                Action::Copy { from, to, .. } => visit(at, &[*from], &[*to]),
                Action::Lifetime { verb: Verb::Alloc, whole, .. } => visit(at, &[], &[*whole]),
                other => {
                    other.parts().for_each(|part| visit(at, part.input.as_slice(), part.output.as_slice()))
                }
            }
        }
        StepKind::Local if plan.role(step).is_thread() => {
            if let Action::HostAccess { reads, writes } = &job.program.call(rank, at.call).action {
                visit(at, reads, writes);
            }
        }
        _ => {}
    }
}
