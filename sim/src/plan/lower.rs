//! One rank's calls to a [`Plan`]: streams, events and the host. Launches, threads, graphs and a
//! communicator's life have files of their own.
//!
//! Calls that NCCL would refuse are left out, so that any program has a plan.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::batches::Rounds;
use super::lower_crowding::Backlog;
use super::lower_graph::Graphs;
use super::lower_launch::Tally;
use super::lower_threads::Survey;
use super::sharing::{Resource, Sharing};
use super::{Dep, HOST, Lane, MANY_LANES, Plan, Port, PortKind, Role, Step, StepKind, Why};
use crate::program::{Action, Program};
use crate::{CallPos, CommName, CommOp, IndexMap, IndexSet, LaneId, NameId, PortId, StepId, Verb, WorldRank};

/// What a plan depends on, beside its rank's calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading<'a> {
    /// The communicators on which `all_to_all`, `gather` and `scatter` are taken as messages.
    pub as_messages: Option<&'a IndexSet<CommName>>,
    /// By communicator, where messages go batch by batch.
    pub rounds: Option<&'a [Option<Rounds>]>,
}

impl Reading<'_> {
    pub fn batch(self, program: &Program, rank: WorldRank, port: Port) -> u32 {
        let (Some(rounds), Some(seat)) = (self.rounds, program.comms.seat(port.comm, rank)) else { return 0 };
        rounds[seat.comm.index()].as_ref().map_or(0, |rounds| rounds.batch(seat.rank, port.kind))
    }
}

pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub reading: Reading<'a>,
    pub plan: Plan,
    /// Hosts and streams have a lane for each strand.
    lanes: FxHashMap<(Role, usize), LaneId>,
    /// The thread whose call is being lowered, and its lane.
    pub strand: usize,
    pub host: LaneId,
    /// For each stream, the kernels at its tail, if its last work was a launch.
    pub kernel_tails: Vec<SmallVec<[Dep; 2]>>,
    /// For a strand and a lane, how many of its steps a `sync_device` has waited for.
    synced: FxHashMap<(usize, LaneId), u32>,
    events: FxHashMap<NameId, Dep>,
    recorded_streams: IndexSet<NameId>,
    /// The background step that `poll` waits for.
    pub unpolled: FxHashMap<CommName, StepId>,
    /// Those with an unpolled launch that spans other communicators too.
    pub spanning: FxHashSet<CommName>,
    /// For a parent, the child whose `init` is left to the background.
    pub splitting: FxHashMap<CommName, (CommName, StepId)>,
    pub finalized: FxHashSet<CommName>,
    /// Those whose `revoke` is left to the background.
    pub revoking: FxHashSet<CommName>,
    pub graphs: Graphs,
    /// Those of the open group.
    pub aborts: Vec<(CallPos, CommName)>,
    pub survey: Survey,
    pub backlog: Backlog,
    /// `None` if there can be no threads and no unpolled launches.
    pub sharing: Option<Sharing>,
    pub thread_ends: FxHashMap<NameId, Dep>,
    /// For each communicator, its `all_to_all`, `gather` and `scatter` calls so far: those that were
    /// queued, and those that were captured.
    pub queue_sharers: FxHashMap<CommName, [u32; 2]>,
    /// Those that have had an `all_to_all`, or a whole `all_to_all_v`.
    pub connected: FxHashSet<CommName>,
    pub queued_kernels: u32,
    /// By port.
    pub tallies: Vec<Tally>,
}

pub(super) fn lower(program: &Program, rank: WorldRank, reading: Reading<'_>) -> Plan {
    let mut lowering = Lowering::new(program, rank, reading);
    let mut visits = program.shared_threads.visits(rank).iter().peekable();
    let mut grouped = SmallVec::<[_; 16]>::new();
    let mut open_groups = 0;
    for (at, call) in program.calls(rank) {
        if let Some(visit) = visits.peek().filter(|visit| *visit.calls.start() == at) {
            lowering.step(at, HOST, StepKind::Resume(visit.after));
        }
        let is_captured = matches!(call.action, Action::Captured { .. });
        match call.action.written() {
            Action::GroupStart => open_groups += 1,
            Action::GroupEnd => open_groups -= 1,
            Action::Transfer(whole)
                if whole.verb.is_made_of_messages()
                    && whole.is_launched()
                    && reading.as_messages.is_some_and(|names| names.contains(&whole.comm)) =>
            {
                let me = program.comms.seat(whole.comm, rank).expect("a member's call").rank;
                grouped.extend(whole.messages(me).map(|(part, message)| (at, part, message)));
            }
            action if action.whole().is_some() => {
                for (part, transfer) in action.parts().enumerate() {
                    if transfer.is_launched() {
                        grouped.push((at, part as u32, transfer));
                    } else if transfer.target_exists && transfer.count > 0 && !is_captured {
                        lowering.plain_work(at, transfer.stream);
                    }
                }
            }
            _ => lowering.local(at, &call.action),
        }
        if open_groups == 0 && !grouped.is_empty() {
            lowering.launch(&grouped);
            grouped.clear();
        }
        if open_groups == 0 && !lowering.aborts.is_empty() {
            lowering.abort(visits.peek().is_some_and(|visit| visit.is_deferred && visit.calls.contains(&at)));
        }
        lowering.await_room();
        if visits.next_if(|visit| *visit.calls.end() == at).is_some() {
            lowering.step(at, HOST, StepKind::Yield);
        }
    }
    lowering.exit();
    lowering.finish()
}

impl<'a> Lowering<'a> {
    fn new(program: &'a Program, example: WorldRank, reading: Reading<'a>) -> Self {
        let threads = program.threads(example);
        let may_share = threads.are_several() || program.comms.decls.iter().any(|decl| decl.nonblocking);
        let survey = Survey::new(program, example, &threads);
        // Small schedules come by the thousand, and would spend their time growing these lists.
        let calls = program.calls(example).size_hint().0.min(64);
        let plan = Plan {
            example,
            threads,
            lanes: Vec::with_capacity(8),
            steps: Vec::with_capacity(2 * calls),
            launches: Vec::with_capacity(calls / 2),
            kernels: Vec::with_capacity(calls / 2),
            ops: Vec::with_capacity(calls),
            ports: IndexMap::with_capacity_and_hasher(calls.min(12), Default::default()),
            graphs: Vec::new(),
            sharing: None,
            stops: Default::default(),
            crowded_without: crate::Favours::NONE,
            deps: Vec::with_capacity(2 * calls),
            kernel_streams: Vec::with_capacity(calls),
            linking: Vec::new(),
        };
        let mut lowering = Self {
            program,
            reading,
            plan,
            lanes: FxHashMap::with_capacity_and_hasher(8, Default::default()),
            strand: 0,
            host: HOST,
            kernel_tails: Vec::with_capacity(8),
            synced: FxHashMap::default(),
            events: FxHashMap::default(),
            recorded_streams: IndexSet::default(),
            unpolled: FxHashMap::default(),
            spanning: FxHashSet::default(),
            splitting: FxHashMap::default(),
            finalized: FxHashSet::default(),
            revoking: FxHashSet::default(),
            graphs: Graphs::default(),
            aborts: Vec::new(),
            survey,
            backlog: Backlog::new(program, example),
            sharing: may_share.then(Sharing::default),
            thread_ends: FxHashMap::default(),
            queue_sharers: FxHashMap::default(),
            connected: FxHashSet::default(),
            queued_kernels: 0,
            tallies: Vec::with_capacity(calls),
        };
        lowering.lane(Role::Host);
        lowering
    }

    fn finish(self) -> Plan {
        let mut plan = self.plan;
        if let Some(mut sharing) = self.sharing {
            plan.find_contests(&mut sharing);
            let matters = plan.threads.are_several() || sharing.contests != Default::default();
            plan.sharing = matters.then(|| Box::new(sharing));
        }
        if plan.stops.any() {
            plan.stops.fragile = plan.find_fragile();
        }
        plan
    }

    pub fn lane(&mut self, role: Role) -> LaneId {
        let strand = if matches!(role, Role::Thread | Role::Stream(_)) { self.strand } else { 0 };
        *self.lanes.entry((role, strand)).or_insert_with(|| {
            self.plan.lanes.push(Lane { role, steps: SmallVec::new() });
            self.kernel_tails.push(SmallVec::new());
            LaneId::new(self.plan.lanes.len() - 1)
        })
    }

    pub fn port(&mut self, comm: CommName, kind: PortKind) -> PortId {
        self.port_id(Port::new(comm, kind))
    }

    pub fn port_id(&mut self, port: Port) -> PortId {
        let entry = self.plan.ports.entry(port);
        let port = PortId::new(entry.index());
        entry.or_default();
        port
    }

    /// Adds a step. The dependencies that are added next are its own.
    pub fn step(&mut self, call: CallPos, lane: LaneId, kind: StepKind) -> StepId {
        let id = StepId::new(self.plan.steps.len());
        let steps = &mut self.plan.lanes[lane.index()].steps;
        let first_dep = self.plan.deps.len() as u32;
        self.plan.steps.push(Step { call, lane, ordinal: steps.len() as u32, kind, first_dep });
        steps.push(id);
        id
    }

    pub fn latest(&self) -> StepId {
        StepId::new(self.plan.steps.len() - 1)
    }

    /// A wait for all of `lane`'s steps so far.
    pub fn all_of(&self, lane: LaneId, why: Why) -> Dep {
        Dep { lane, count: self.plan.lanes[lane.index()].steps.len() as u32, why }
    }

    /// Makes the latest step wait for `dep`, unless its lane's own order says as much.
    pub fn depend(&mut self, dep: Dep) {
        if dep.count > 0 && self.plan.steps.last().is_some_and(|step| step.lane != dep.lane) {
            self.plan.deps.push(dep);
        }
    }

    /// Makes the latest step wait for what is on `stream` when `effect` happens.
    pub fn depend_on_stream(&mut self, effect: Option<u32>, stream: NameId, why: Why) -> LaneId {
        let lane = self.lane(Role::Stream(stream));
        if self.kernel_tails[lane.index()].is_empty() {
            self.depend(self.all_of(lane, why));
        }
        for k in 0..self.kernel_tails[lane.index()].len() {
            self.depend(Dep { why, ..self.kernel_tails[lane.index()][k] });
        }
        self.depend_on_shared(effect, stream, why);
        lane
    }

    pub fn lane_for(&mut self, comm: CommName, nonblocking: bool) -> LaneId {
        if nonblocking { self.lane(Role::Background(comm)) } else { self.host }
    }

    /// A step of the host, or else of the communicator's background thread.
    pub fn host_or_background(
        &mut self,
        at: CallPos,
        comm: CommName,
        nonblocking: bool,
        kind: StepKind,
    ) -> StepId {
        let lane = self.lane_for(comm, nonblocking);
        let step = self.step(at, lane, kind);
        self.depend(self.all_of(self.host, Why::Issued));
        step
    }

    /// The call's effect, if it uses something that another thread does too.
    pub fn issue_if_shared(
        &mut self,
        at: CallPos,
        used: &[Resource],
        records: Option<NameId>,
    ) -> Option<u32> {
        used.iter().any(|&resource| self.survey.is_shared(resource)).then(|| self.issue(at, records))?
    }

    pub fn stream_work(
        &mut self,
        at: CallPos,
        effect: Option<u32>,
        stream: NameId,
        can_block: bool,
    ) -> LaneId {
        let lane = self.lane(Role::Stream(stream));
        self.step(at, lane, StepKind::Local);
        self.backlog.entries += 1;
        self.depend(self.all_of(self.host, Why::Issued));
        self.depend_on_stream(effect, stream, Why::StreamOrder);
        self.kernel_tails[lane.index()].clear();
        self.enqueue(effect, Resource::Stream(stream), can_block);
        lane
    }

    fn plain_work(&mut self, at: CallPos, stream: NameId) {
        let (ahead, has_rivals) = self.kernels_beside(at, stream);
        let effect = match has_rivals {
            true => self.issue(at, None),
            false => self.issue_if_shared(at, &[Resource::Stream(stream)], None),
        };
        self.stream_work(at, effect, stream, has_rivals || !ahead.is_empty());
        self.crowd(effect.filter(|_| has_rivals), ahead);
    }

    /// A `free` also has a step on each stream that a `record_stream` has named, since plans know no buffers.
    fn lifetime(&mut self, at: CallPos, verb: Verb, stream: NameId) {
        if verb == Verb::RecordStream {
            self.recorded_streams.insert(stream);
            self.step(at, self.host, StepKind::Local);
            return;
        }
        let others = self.recorded_streams.iter().filter(|&&other| verb == Verb::Free && other != stream);
        let entries = self.backlog.entries;
        for stream in Vec::from_iter(others.copied().chain([stream])) {
            let effect = self.issue_if_shared(at, &[Resource::Stream(stream)], None);
            self.stream_work(at, effect, stream, false);
        }
        self.backlog.entries = entries;
    }

    /// A `wait` on `stream`, or without one a `sync_event`.
    fn await_event(&mut self, at: CallPos, event: NameId, stream: Option<NameId>) {
        let is_shared = self.survey.is_shared(Resource::Event(event));
        if !is_shared && !self.events.contains_key(&event) {
            return;
        }
        let used = [Resource::Event(event), stream.map_or(Resource::Event(event), Resource::Stream)];
        let effect = self.issue_if_shared(at, &used, None);
        let why = if stream.is_some() { Why::Event } else { Why::HostWait };
        match stream {
            Some(stream) => _ = self.stream_work(at, effect, stream, true),
            None => _ = self.step(at, self.host, StepKind::Local),
        }
        if !is_shared {
            return self.depend(Dep { why, ..self.events[&event] });
        }
        self.sure_records(at, effect, event, why).into_iter().for_each(|dep| self.depend(dep));
        self.watch(effect, Resource::Event(event), why);
    }

    fn local(&mut self, at: CallPos, action: &Action) {
        match *action {
            Action::Compute { stream, .. } | Action::Copy { stream, .. } => self.plain_work(at, stream),
            Action::Lifetime { verb, stream, .. } => self.lifetime(at, verb, stream),
            Action::HostAccess { .. } => _ = self.step(at, self.host, StepKind::Local),
            Action::Record { event, stream } => {
                let shared = Some(event).filter(|&event| self.survey.is_shared(Resource::Event(event)));
                let effect =
                    self.issue_if_shared(at, &[Resource::Event(event), Resource::Stream(stream)], shared);
                let lane = self.stream_work(at, effect, stream, false);
                self.enqueue(shared.and(effect), Resource::Event(event), true);
                self.events.insert(event, self.all_of(lane, Why::Event));
            }
            Action::Wait { event, stream } => self.await_event(at, event, Some(stream)),
            Action::SyncEvent(event) => self.await_event(at, event, None),
            Action::Sync { stream } => {
                let effect = self.issue_if_shared(at, &[Resource::Stream(stream)], None);
                self.step(at, self.host, StepKind::Local);
                self.depend_on_stream(effect, stream, Why::HostWait);
            }
            Action::SyncDevice => {
                let effect = self.plan.threads.are_several().then(|| self.issue(at, None)).flatten();
                self.step(at, self.host, StepKind::Local);
                for dep in self.unsynced(at, Why::HostWait) {
                    self.synced.insert((self.strand, dep.lane), dep.count);
                    self.depend(dep);
                }
                self.watch(effect, Resource::Device, Why::HostWait);
            }
            Action::Manage { op, comm, member, in_parent, .. }
                if member || (op == CommOp::Init && in_parent) =>
            {
                self.manage(at, op, comm);
            }
            Action::Timed { ref wait, .. } => {
                wait.comm().into_iter().for_each(|comm| self.timed_poll(at, comm))
            }
            Action::BeginCapture { graph, .. } => self.begin_capture(at, graph),
            Action::Replay { graph, stream } => self.begin_replay(at, graph, stream),
            Action::ReplayEnd { stream, .. } => self.end_replay(at, stream),
            Action::DestroyGraph(graph) => self.destroy_graph(at, graph),
            Action::Crash => self.crash(at),
            Action::SpawnStart(_) => self.spawn(at),
            Action::SpawnEnd => self.end_thread(at),
            Action::Join(name) => self.join(at, name),
            _ => {}
        }
    }

    /// The device's work that is sure to be queued at `at`, less what a `sync_device` has waited for.
    pub fn unsynced(&self, at: CallPos, why: Why) -> Vec<Dep> {
        let lanes = self.plan.lanes.iter().enumerate();
        // Other work can be held up only by kernels. A teardown must not wait through it for one that is not queued.
        let device = lanes.filter(|(_, lane)| match lane.role {
            Role::Stream(_) => why.is_certain(),
            role => matches!(role, Role::Comm(_)),
        });
        let deps = device.map(|(id, lane)| {
            let count = lane.steps.partition_point(|&step| self.is_surely_queued(step, at, why)) as u32;
            Dep { lane: LaneId::new(id), count, why }
        });
        let is_new = |dep: &Dep| dep.count > self.synced.get(&(self.strand, dep.lane)).copied().unwrap_or(0);
        let mut deps = Vec::from_iter(deps.filter(is_new));
        // The machine goes through them from the start each time that one is met, so the last to be met comes first.
        if deps.len() > MANY_LANES {
            deps.sort_by_key(|&dep| std::cmp::Reverse(self.plan.awaited(dep)));
        }
        deps
    }
}
