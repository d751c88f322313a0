//! What a crowded device may add to the waits: other work behind a kernel, and a host behind a full queue.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::lower::Lowering;
use super::sharing::Resource;
use super::{Dep, StepKind, Why};
use crate::program::Program;
use crate::{CallPos, Favour, NameId, WorldRank};

/// CUDA does not say how much work can be queued. A host is held until all kernels that are so many
/// entries back have finished, and never for one that is less than three quarters as far back.
pub const QUEUE_DEPTH: u32 = 512;
/// The entries between two looks at the queue.
const STRIDE: u32 = QUEUE_DEPTH / 8;

pub(super) struct Backlog {
    /// Kernels, and all other work on streams.
    pub entries: u32,
    /// The entries at each recent look, and the kernels that were queued then.
    looks: VecDeque<(u32, Vec<Dep>)>,
    /// For a strand, how many steps of each lane it has waited for to get room.
    awaited: FxHashMap<usize, Vec<u32>>,
    /// The stream of all the rank's kernels, if they have but one. Work on it follows them anyway.
    only_stream: Option<NameId>,
}

impl Backlog {
    pub fn new(program: &Program, rank: WorldRank) -> Self {
        let mut streams = program.calls(rank).filter_map(|(_, call)| Some(call.action.whole()?.stream));
        let only_stream = streams.next().filter(|&first| streams.all(|other| other == first));
        Self { entries: 0, looks: VecDeque::new(), awaited: FxHashMap::default(), only_stream }
    }
}

impl Lowering<'_> {
    /// The kernels that are sure to be launched before work on `stream`, less those that it follows anyway;
    /// and whether another thread or the background can launch more.
    pub fn kernels_beside(&self, at: CallPos, stream: NameId) -> (Vec<Dep>, bool) {
        if self.backlog.only_stream == Some(stream) && self.unpolled.is_empty() {
            return (Vec::new(), false);
        }
        if self.sharing.is_some() {
            return (
                self.unsynced(at, Why::Crowded),
                self.plan.threads.are_several() || !self.unpolled.is_empty(),
            );
        }
        // Kernels run one at a time, so those of the last launch stand for all.
        let plan = &self.plan;
        let kernels =
            plan.queued_before(plan.launches.len()).take(1).flat_map(|launch| launch.kernels.clone());
        let beside = kernels
            .map(|kernel| plan.kernel(kernel))
            .filter(|kernel| !plan.streams(kernel).contains(&stream));
        (beside.map(|kernel| plan.until(kernel.step, Why::Crowded)).collect(), false)
    }

    /// Makes the latest step wait for `ahead`, and for what other threads launch before `effect`.
    pub fn crowd(&mut self, effect: Option<u32>, ahead: Vec<Dep>) {
        if effect.is_some() || !ahead.is_empty() {
            self.plan.crowded_without = self.plan.crowded_without.with(Favour::Concurrency);
        }
        ahead.into_iter().for_each(|dep| self.depend(dep));
        self.watch(effect, Resource::Device, Why::Crowded);
    }

    /// For the end of every call.
    pub fn await_room(&mut self) {
        let entries = self.backlog.entries;
        if entries < self.backlog.looks.back().map_or(0, |look| look.0) + STRIDE {
            return;
        }
        let at = self.plan.step(self.latest()).call;
        self.backlog.looks.push_back((entries, self.unsynced(at, Why::Teardown)));
        while let Some((_, mut old)) =
            self.backlog.looks.pop_front_if(|look| look.0 + QUEUE_DEPTH - 2 * STRIDE <= entries)
        {
            let mut awaited = self.backlog.awaited.remove(&self.strand).unwrap_or_default();
            awaited.resize(self.plan.lanes.len(), 0);
            old.retain(|&dep| {
                dep.count > awaited[dep.lane.index()]
                    && self.is_surely_queued(self.plan.awaited(dep), at, Why::Teardown)
            });
            old.iter().for_each(|dep| awaited[dep.lane.index()] = dep.count);
            self.backlog.awaited.insert(self.strand, awaited);
            if !old.is_empty() {
                self.plan.crowded_without = self.plan.crowded_without.with(Favour::AsyncHost);
                self.step(at, self.host, StepKind::Room);
                old.into_iter().for_each(|dep| self.depend(Dep { why: Why::FullQueue, ..dep }));
            }
        }
    }
}
