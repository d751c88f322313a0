//! Which kernels can compete for a device's slots.

use std::ops::Range;

use super::{Job, Plan, StepKind, clocks};
use crate::{LaneId, StepId, WorldRank};

/// A limit on the kernels that each rank runs at once.
#[derive(Debug)]
pub struct Slots {
    pub count: u32,
    /// By plan.
    overlaps: Vec<Overlaps>,
}

#[derive(Debug, Default)]
struct Overlaps {
    /// The communicators' lanes.
    lanes: Vec<LaneId>,
    /// For each kernel and each of those lanes, how many of its kernels are over before that one starts.
    before: Vec<u32>,
    /// For each kernel, how many lanes have one that could run beside it.
    crowds: Vec<u32>,
}

impl Slots {
    pub fn new(job: &Job<'_>, count: u32) -> Self {
        Self { count, overlaps: job.plans.iter().map(|plan| Overlaps::new(plan, count)).collect() }
    }

    /// A number of slots with which no kernel ever waits for one.
    pub fn plenty(job: &Job<'_>) -> u32 {
        1 + Self::new(job, 1).overlaps.iter().flat_map(|overlaps| &overlaps.crowds).max().unwrap_or(&0)
    }

    /// Whether the kernel could wait for a slot, or keep another waiting.
    pub fn is_crowded(&self, job: &Job<'_>, rank: WorldRank, kernel: u32) -> bool {
        self.overlaps[job.plan_index(rank)]
            .crowds
            .get(kernel as usize)
            .is_some_and(|&crowd| crowd >= self.count)
    }

    pub fn is_any_crowded(&self) -> bool {
        self.overlaps.iter().flat_map(|overlaps| &overlaps.crowds).any(|&crowd| crowd >= self.count)
    }

    /// The kernels that could run beside a crowded one, as ranges of their lanes.
    pub fn beside(&self, job: &Job<'_>, rank: WorldRank, kernel: u32) -> Vec<(LaneId, Range<u32>)> {
        let beside = self.overlaps[job.plan_index(rank)].beside(job.plan(rank), kernel);
        beside.take(if self.is_crowded(job, rank, kernel) { usize::MAX } else { 0 }).collect()
    }
}

impl Overlaps {
    fn new(plan: &Plan, slots: u32) -> Self {
        let lanes: Vec<_> =
            (0..plan.lanes.len()).map(LaneId::new).filter(|&lane| plan.holds_kernels(lane)).collect();
        if lanes.len() <= slots as usize {
            return Self::default();
        }
        let mut before = Vec::new();
        clocks::walk_comms(plan, |step, clock| {
            if let StepKind::Kernel(kernel) = plan.step(step).kind {
                before.resize(kernel as usize * lanes.len(), 0);
                before.extend(lanes.iter().map(|&lane| clock.count(lane)));
            }
        });
        let overlaps = Self { lanes, before, crowds: Vec::new() };
        let crowds =
            (0..plan.kernels.len() as u32).map(|kernel| match plan.kernel_at(plan.kernel(kernel).step) {
                Some(_) => overlaps.beside(plan, kernel).count() as u32,
                None => 0,
            });
        Self { crowds: crowds.collect(), ..overlaps }
    }

    fn beside<'a>(&'a self, plan: &'a Plan, kernel: u32) -> impl Iterator<Item = (LaneId, Range<u32>)> + 'a {
        let (own, step) = (plan.kernel(kernel), plan.step(plan.kernel(kernel).step));
        let place = self.lanes.partition_point(|&lane| lane < step.lane);
        let before = |kernel: u32, place: usize| self.before[kernel as usize * self.lanes.len() + place];
        let kernel_at = |other: StepId| plan.kernel_at(other).expect("a communicator's lane holds kernels");
        self.lanes.iter().enumerate().filter(move |&(other, _)| other != place).filter_map(
            move |(other, &lane)| {
                let (steps, first) = (&plan.lanes[lane.index()].steps, before(kernel, other));
                let open = &steps[first as usize..];
                let open =
                    &open[..open.partition_point(|&other| before(kernel_at(other), place) <= step.ordinal)];
                // Kernels of one launch on one stream run in some order, though in no known one.
                let takes_turns = |other: StepId| {
                    let other = plan.kernel(kernel_at(other));
                    other.launch == own.launch && plan.share_stream(own, other)
                };
                (!open.iter().all(|&other| takes_turns(other)))
                    .then_some((lane, first..first + open.len() as u32))
            },
        )
    }
}
