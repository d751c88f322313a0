//! Which processes are stuck, if some of the job may still have been moving when the notes end.
//!
//! That a process is in a call says little: the call may have been about to return. It is stuck only if each of its
//! threads is in a call, and the model has a run in which none of those returns. No later call can then be made.

use std::collections::{BTreeSet, HashMap};

use collcheck_notes::What;
use collcheck_sim::machine::{Conditions, Machine};
use collcheck_sim::plan::{HOST, Job};
use collcheck_sim::program::Program;
use collcheck_sim::progress::BufferLimit;
use collcheck_sim::{Favours, WorldRank};

use super::steps::{Kind, Step, last_misses};
use super::threads::Reach;
use crate::notes::Process;

/// The processes that were taken to be stuck without proof.
#[derive(Default)]
pub struct Waits {
    pub(super) processes: Vec<Waiter>,
    /// Whether some other rank may go on.
    pub(super) are_others_moving: bool,
}

pub(super) struct Waiter {
    pub index: usize,
    pub has_several_ranks: bool,
    /// As [`of_threads`] gives them.
    pub calls: Option<Vec<BTreeSet<usize>>>,
}

/// For each thread that waits for more than a thread of its process, the ranks that it waits on. `None` if some thread
/// is in no such call.
pub(super) fn of_threads(process: &Process, steps: &[Step], reach: &Reach) -> Option<Vec<BTreeSet<usize>>> {
    let (mut living, mut ended, mut joins) = (BTreeSet::from([0]), BTreeSet::new(), HashMap::new());
    for call in &process.calls {
        living.insert(call.note.thread);
        match (&call.note.what, call.status) {
            (&What::Spawn { thread }, _) => _ = living.insert(thread),
            (&What::Join { thread }, Some(0)) => _ = ended.insert(thread),
            (&What::Join { thread }, None) => _ = joins.insert(call.note.thread, thread),
            (What::Ended {}, _) => _ = ended.insert(call.note.thread),
            _ => {}
        }
    }
    let is_brief = |what: &What| matches!(what, What::Query { is_lasting: false, .. });
    if joins.values().any(|thread| ended.contains(thread))
        || last_misses(process).iter().any(|note| is_brief(&note.what))
    {
        return None;
    }
    let mut open = HashMap::<u32, BTreeSet<usize>>::new();
    for step in steps.iter().filter(|step| step.lines.end == usize::MAX) {
        let ranks = open.entry(step.thread).or_default();
        match &step.kind {
            Kind::Events(events, _) => ranks.extend(events.iter().map(|(rank, _)| *rank)),
            Kind::Barrier(_) => ranks.extend(reach.of(step.thread)),
            Kind::Spawn(_) | Kind::Join(_) => {}
        }
    }
    let waiting = living.difference(&ended).filter(|thread| !joins.contains_key(thread));
    waiting.map(|thread| open.remove(thread)).collect()
}

impl Waits {
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Those that may go on. `program` has all the calls of the notes, if those are valid and can hang.
    pub fn moving(&self, program: Option<&Program>) -> BTreeSet<usize> {
        let all = || self.processes.iter().map(|it| it.index).collect();
        let Some(job) = program.map(Job::new) else { return all() };
        let run = |withheld| Machine::at_end(&job, Conditions::new(withheld, BufferLimit(None).sure_bytes()));
        let each = Favours::NONE.complement().subsets().map(|withheld| self.moving_in(&run(withheld)));
        each.min_by_key(BTreeSet::len).unwrap_or_else(all)
    }

    fn moving_in(&self, end: &Machine<'_>) -> BTreeSet<usize> {
        let is_stuck = |waiter: &Waiter| {
            let Some(calls) = &waiter.calls else { return false };
            let is_held = |&rank: &usize| {
                held_threads(end, WorldRank(rank as u32))
                    >= calls.iter().filter(|it| it.contains(&rank)).count()
            };
            calls.iter().all(|ranks| ranks.iter().any(is_held))
        };
        // A rank that waits for one that may go on is cut short later, but not the other ranks of its process.
        let is_any_moving = self.are_others_moving || !self.processes.iter().all(is_stuck);
        let moving =
            self.processes.iter().filter(|it| !is_stuck(it) || (is_any_moving && it.has_several_ranks));
        moving.map(|it| it.index).collect()
    }
}

/// How many of the rank's threads are in their last call at the end of the run.
fn held_threads(end: &Machine<'_>, rank: WorldRank) -> usize {
    let plan = end.job.plan(rank);
    let held = end.actors_of(rank).filter(|&actor| {
        let lane = &plan.lanes[actor.lane.index()];
        let steps = end.current(actor).zip(lane.steps.last()).filter(|_| lane.role.is_thread());
        steps.is_some_and(|(current, &last)| plan.step(current).call == plan.step(last).call)
    });
    // The main thread may only be waiting for the others.
    let (main, others): (Vec<_>, Vec<_>) = held.partition(|actor| actor.lane == HOST);
    main.len().max(others.len())
}
