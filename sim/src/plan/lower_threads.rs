//! Host threads, and the streams and events that several of them use.

use rustc_hash::{FxHashMap, FxHashSet};

use super::lower::Lowering;
use super::sharing::{Effect, Item, Resource};
use super::{Dep, Role, StepKind, Why};
use crate::program::{Action, Program, Threads};
use crate::{CallPos, IndexMap, IndexSet, LaneId, NameId, StepId, Verb, WorldRank};

/// What is known of the threads before any call is lowered.
#[derive(Default)]
pub(super) struct Survey {
    shared: FxHashSet<Resource>,
    /// Where each event is recorded, by strand and stream.
    records: FxHashMap<NameId, IndexMap<(usize, NameId), Vec<CallPos>>>,
}

impl Survey {
    pub fn new(program: &Program, rank: WorldRank, threads: &Threads) -> Self {
        let (mut survey, mut users) = (Self::default(), FxHashMap::default());
        let mut recorded = IndexSet::default();
        for (at, call) in program.calls(rank).take(if threads.are_several() { usize::MAX } else { 0 }) {
            let strand = threads.strand(at);
            let event = match call.action {
                Action::Record { event, stream } => {
                    survey.records.entry(event).or_default().entry((strand, stream)).or_default().push(at);
                    Some(event)
                }
                Action::Wait { event, .. } | Action::SyncEvent(event) => Some(event),
                _ => None,
            };
            if let Action::Lifetime { verb: Verb::RecordStream, stream, .. } = call.action {
                recorded.insert(stream);
            }
            let is_free = call.action.verb() == Some(Verb::Free);
            let streams = recorded.iter().copied().take_while(|_| is_free).chain(call.action.stream());
            for resource in streams.map(Resource::Stream).chain(event.map(Resource::Event)) {
                if *users.entry(resource).or_insert(strand) != strand {
                    survey.shared.insert(resource);
                }
            }
        }
        survey
    }

    pub fn is_shared(&self, resource: Resource) -> bool {
        self.shared.contains(&resource)
    }
}

impl Lowering<'_> {
    pub fn spawn(&mut self, at: CallPos) {
        let parent = self.all_of(self.host, Why::Issued);
        self.enter(CallPos(at.0 + 1));
        self.step(at, self.host, StepKind::Local);
        self.depend(parent);
    }

    pub fn end_thread(&mut self, at: CallPos) {
        let name = self.plan.threads.name(at).expect("a spawned thread");
        self.thread_ends.insert(name, self.all_of(self.host, Why::Join));
        self.enter(CallPos(at.0 + 1));
    }

    pub fn join(&mut self, at: CallPos, name: NameId) {
        self.step(at, self.host, StepKind::Local);
        self.depend(self.thread_ends[&name]);
    }

    /// Goes on in the thread that makes the call `at`.
    fn enter(&mut self, at: CallPos) {
        self.strand = self.plan.threads.strand(at);
        self.host = self.lane(if self.strand == 0 { Role::Host } else { Role::Thread });
    }

    /// Notes that `step`, the latest, is when a call takes effect.
    pub fn effect(&mut self, step: StepId, records: Option<NameId>) -> Option<u32> {
        let over_by = Some(step).filter(|&step| self.plan.step(step).lane == self.host);
        let sharing = self.sharing.as_mut()?;
        let effect = sharing.effects.len() as u32;
        sharing.effects.push(Effect {
            step,
            forced_by: None,
            over_by,
            queued_by: over_by,
            records,
            contests: Default::default(),
        });
        sharing.effect_at.insert(step, effect);
        Some(effect)
    }

    /// Adds the moment at which the call that is lowered next takes effect.
    pub fn issue(&mut self, at: CallPos, records: Option<NameId>) -> Option<u32> {
        let step = self.step(at, self.host, StepKind::Issue);
        self.effect(step, records)
    }

    /// Puts the latest step in a queue.
    pub fn enqueue(&mut self, effect: Option<u32>, resource: Resource, can_block: bool) {
        let step = self.latest();
        if let (Some(sharing), Some(effect)) = (&mut self.sharing, effect) {
            let lane = self.plan.step(step).lane;
            let items = sharing.queues.entry(resource).or_default().entry(lane).or_default();
            let blocking =
                if can_block { items.len() as u32 + 1 } else { items.last().map_or(0, |last| last.blocking) };
            items.push(Item { step, can_block, blocking, effect });
        }
    }

    /// Makes the latest step wait for what is in a queue when `effect` happens.
    pub fn watch(&mut self, effect: Option<u32>, resource: Resource, why: Why) {
        let step = self.latest();
        if let (Some(sharing), Some(effect)) = (&mut self.sharing, effect) {
            sharing.watches.entry(step).or_insert((effect, Default::default())).1.push((resource, why));
        }
    }

    /// In each lane, the last of a resource's work that is there in every run when `effect` happens.
    fn surely_queued(&self, effect: Option<u32>, resource: Resource, why: Why) -> Vec<StepId> {
        let (Some(sharing), Some(effect)) = (&self.sharing, effect) else { return Vec::new() };
        let is_over =
            |item: &Item| self.plan.is_over_at(sharing.effect(item.effect), sharing.effect(effect).step, why);
        let last = |(_, items): (LaneId, &[Item])| Some(items[..items.partition_point(is_over)].last()?.step);
        sharing.queues(resource).filter_map(last).collect()
    }

    /// Makes the latest step wait for the other threads' work on `stream`.
    pub fn depend_on_shared(&mut self, effect: Option<u32>, stream: NameId, why: Why) {
        if !self.survey.is_shared(Resource::Stream(stream)) {
            return;
        }
        for step in self.surely_queued(effect, Resource::Stream(stream), why) {
            if self.plan.threads.strand(self.plan.step(step).call) != self.strand {
                self.depend(self.plan.until(step, why));
            }
        }
        // Nobody can tell from a hang where a `compute` stood, as whatever follows it looks for itself.
        if !matches!(
            self.program.call(self.plan.example, self.plan.step(self.latest()).call).action,
            Action::Compute { .. } | Action::Copy { .. } | Action::Lifetime { .. }
        ) {
            self.watch(effect, Resource::Stream(stream), why);
        }
    }

    /// The records that a wait at `at` is sure to follow. If all that could be the latest are on
    /// one stream, that one follows the earlier ones. If not, nothing is sure.
    pub fn sure_records(&self, at: CallPos, effect: Option<u32>, event: NameId, why: Why) -> Vec<Dep> {
        let threads = &self.plan.threads;
        let (mut open, mut earlier) = (Vec::new(), Vec::new());
        for (&(_, stream), calls) in self.survey.records.get(&event).into_iter().flatten() {
            let (before, rest) = calls.split_at(calls.partition_point(|&call| threads.is_before(call, at)));
            earlier.extend(before.last().map(|&call| (call, stream)));
            open.extend(rest.first().filter(|&&call| !threads.is_before(at, call)).map(|_| stream));
        }
        let is_latest = |call| earlier.iter().all(|&(other, _)| !threads.is_before(call, other));
        open.extend(earlier.iter().filter(|&&(call, _)| is_latest(call)).map(|&(_, stream)| stream));
        let mut records = self.surely_queued(effect, Resource::Event(event), why);
        records.retain(|&step| {
            is_latest(self.plan.step(step).call) && open.iter().all(|&stream| stream == open[0])
        });
        records.into_iter().map(|step| self.plan.until(step, why)).collect()
    }

    /// Whether a step of the device has been queued, in every run, when the host is at `at`.
    pub fn is_surely_queued(&self, step: StepId, at: CallPos, why: Why) -> bool {
        let Some(sharing) = &self.sharing else { return true };
        let issuer = match self.plan.kernel_at(step) {
            Some(kernel) => {
                let launch = self.plan.launch(self.plan.kernel(kernel).launch).step;
                sharing.effect(sharing.effect_at[&launch]).over_for(why)
            }
            None => Some(step),
        };
        issuer.is_some_and(|issuer| self.plan.threads.order(self.plan.step(issuer).call, at))
    }
}
