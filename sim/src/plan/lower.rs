//! One rank's calls to a [`Plan`]: streams, events and the host. Launches are in `lower_launch`.
//!
//! Calls that NCCL would refuse are left out, so that any program has a plan.

use rustc_hash::FxHashMap;

use super::{Dep, HOST, Lane, Plan, Port, PortKind, Role, Step, StepKind, Why, Window};
use crate::program::{Action, Program};
use crate::{CallPos, CommName, IndexMap, LaneId, NameId, PortId, StepId, Verb, WorldRank};

pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub plan: Plan,
    lanes: FxHashMap<Role, LaneId>,
    /// For each stream, the kernels at its tail, if its last work was a launch.
    pub kernel_tails: Vec<Vec<Dep>>,
    /// For each lane, how many of its steps a `sync_device` has waited for.
    synced: Vec<u32>,
    events: FxHashMap<NameId, Dep>,
    /// The background step that `poll` waits for.
    pub unpolled: FxHashMap<CommName, StepId>,
    /// Where each unpolled launch stands in `window`.
    unpolled_launches: FxHashMap<StepId, usize>,
    window: Window,
    /// For each communicator, its `all_to_all`, `gather` and `scatter` calls so far, and whether
    /// one was an `all_to_all`.
    pub queue_sharers: FxHashMap<CommName, (u32, bool)>,
}

pub(super) fn lower(program: &Program, rank: WorldRank) -> Plan {
    let mut lowering = Lowering::new(program, rank);
    let mut grouped = Vec::new();
    let mut open_groups = 0;
    for (at, call) in program.calls(rank) {
        match &call.action {
            Action::GroupStart => open_groups += 1,
            Action::GroupEnd => open_groups -= 1,
            action if action.whole().is_some() => {
                for (part, transfer) in action.parts().enumerate() {
                    if transfer.is_launched() {
                        grouped.push((at, part as u32, transfer));
                    } else if transfer.target_exists && transfer.count > 0 {
                        lowering.stream_work(at, transfer.stream, None);
                    }
                }
            }
            action => lowering.local(at, action),
        }
        if open_groups == 0 && !grouped.is_empty() {
            lowering.launch(&grouped, at);
            grouped.clear();
        }
    }
    lowering.plan
}

impl<'a> Lowering<'a> {
    fn new(program: &'a Program, example: WorldRank) -> Self {
        let plan = Plan {
            example,
            lanes: Vec::new(),
            steps: Vec::new(),
            launches: Vec::new(),
            kernels: Vec::new(),
            ops: Vec::new(),
            ports: IndexMap::default(),
            windows: Vec::new(),
            window_of: FxHashMap::default(),
            deps: Vec::new(),
            kernel_streams: Vec::new(),
            linking: Vec::new(),
        };
        let mut lowering = Self {
            program,
            plan,
            lanes: FxHashMap::default(),
            kernel_tails: Vec::new(),
            synced: Vec::new(),
            events: FxHashMap::default(),
            unpolled: FxHashMap::default(),
            unpolled_launches: FxHashMap::default(),
            window: Window::default(),
            queue_sharers: FxHashMap::default(),
        };
        lowering.lane(Role::Host);
        lowering
    }

    pub fn lane(&mut self, role: Role) -> LaneId {
        *self.lanes.entry(role).or_insert_with(|| {
            self.plan.lanes.push(Lane { role, steps: Vec::new() });
            self.kernel_tails.push(Vec::new());
            self.synced.push(0);
            LaneId::new(self.plan.lanes.len() - 1)
        })
    }

    pub fn port(&mut self, comm: CommName, kind: PortKind) -> PortId {
        let entry = self.plan.ports.entry(Port { comm, kind });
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

    pub fn depend_on_stream(&mut self, stream: LaneId, why: Why) {
        if self.kernel_tails[stream.index()].is_empty() {
            self.depend(self.all_of(stream, why));
        }
        for k in 0..self.kernel_tails[stream.index()].len() {
            self.depend(Dep { why, ..self.kernel_tails[stream.index()][k] });
        }
    }

    /// A step of the host, or on a non-blocking communicator, of its background thread.
    pub fn host_or_background(&mut self, at: CallPos, comm: CommName, kind: StepKind) -> StepId {
        let nonblocking = self.program.comms.decl(comm).nonblocking;
        let lane = if nonblocking { self.lane(Role::Background(comm)) } else { HOST };
        let step = self.step(at, lane, kind);
        self.depend(self.all_of(HOST, Why::Issued));
        step
    }

    fn stream_work(&mut self, at: CallPos, stream: NameId, event: Option<Dep>) -> LaneId {
        let lane = self.lane(Role::Stream(stream));
        self.step(at, lane, StepKind::Local);
        self.depend(self.all_of(HOST, Why::Issued));
        self.depend_on_stream(lane, Why::StreamOrder);
        self.kernel_tails[lane.index()].clear();
        event.into_iter().for_each(|dep| self.depend(dep));
        lane
    }

    fn local(&mut self, at: CallPos, action: &Action) {
        match *action {
            Action::Compute { stream, .. } | Action::Copy { stream, .. } => {
                _ = self.stream_work(at, stream, None)
            }
            Action::Record { event, stream } => {
                let lane = self.stream_work(at, stream, None);
                self.events.insert(event, self.all_of(lane, Why::Event));
            }
            Action::Wait { event, stream } => {
                if let Some(&record) = self.events.get(&event) {
                    self.stream_work(at, stream, Some(record));
                }
            }
            Action::Sync { stream } => {
                let lane = self.lane(Role::Stream(stream));
                self.step(at, HOST, StepKind::Local);
                self.depend_on_stream(lane, Why::HostWait);
            }
            Action::SyncEvent(event) => {
                if let Some(&record) = self.events.get(&event) {
                    self.step(at, HOST, StepKind::Local);
                    self.depend(Dep { why: Why::HostWait, ..record });
                }
            }
            Action::SyncDevice => {
                self.step(at, HOST, StepKind::Local);
                for dep in self.unsynced(Why::HostWait) {
                    self.synced[dep.lane.index()] = dep.count;
                    self.depend(dep);
                }
            }
            Action::Manage { verb, comm, member, in_parent }
                if member || (verb == Verb::Init && in_parent) =>
            {
                self.manage(at, verb, comm);
            }
            _ => {}
        }
    }

    /// The device's lanes that have had work since the last `sync_device`.
    fn unsynced(&self, why: Why) -> Vec<Dep> {
        let lanes = self.plan.lanes.iter().enumerate();
        let device = lanes.filter(|(_, lane)| matches!(lane.role, Role::Stream(_) | Role::Comm(_)));
        let deps = device.map(|(lane, _)| self.all_of(LaneId::new(lane), why));
        deps.filter(|dep| dep.count > self.synced[dep.lane.index()]).collect()
    }

    fn meeting(&mut self, comm: CommName, kind: PortKind) -> StepKind {
        let port = self.port(comm, kind);
        let steps = &mut self.plan.ports[port.index()].steps;
        steps.push(StepId::new(self.plan.steps.len()));
        StepKind::Meet { port, index: steps.len() as u32 - 1 }
    }

    fn manage(&mut self, at: CallPos, verb: Verb, comm: CommName) {
        match verb {
            Verb::HostBarrier => {
                let kind = self.meeting(comm, PortKind::Barrier);
                self.step(at, HOST, kind);
            }
            Verb::Init => {
                let kind = self.meeting(comm, PortKind::Init);
                let step = self.host_or_background(at, comm, kind);
                if self.plan.step(step).lane != HOST {
                    self.unpolled.insert(comm, step);
                }
            }
            Verb::Destroy => self.destroy(at, comm),
            _ => self.poll(at, comm),
        }
    }

    fn destroy(&mut self, at: CallPos, comm: CommName) {
        let (kind, own) = (self.meeting(comm, PortKind::Destroy), self.lane(Role::Comm(comm)));
        let step = self.step(at, HOST, kind);
        self.depend(self.all_of(own, Why::HostWait));
        for dep in self.unsynced(Why::Teardown) {
            // The machine skips a kernel that is not queued yet; the one before it always counts.
            if matches!(self.plan.lanes[dep.lane.index()].role, Role::Comm(other) if self.unpolled.contains_key(&other))
            {
                self.depend(Dep { count: dep.count - 1, ..dep });
            }
            self.depend(dep);
        }
        self.contend(step, at);
    }

    fn poll(&mut self, at: CallPos, comm: CommName) {
        let Some(pending) = self.unpolled.remove(&comm) else { return };
        let Step { lane, ordinal, .. } = *self.plan.step(pending);
        self.step(at, HOST, StepKind::Local);
        self.depend(Dep { lane, count: ordinal + 1, why: Why::HostWait });
        let Some(place) = self.unpolled_launches.remove(&pending) else { return };
        self.window.steps[place].1.end = at;
        if self.unpolled_launches.is_empty() {
            let window = std::mem::take(&mut self.window);
            if window.steps.len() > 1 {
                let id = self.plan.windows.len() as u32;
                self.plan.window_of.extend(window.steps.iter().map(|(step, _)| (*step, id)));
                self.plan.windows.push(window);
            }
        }
    }

    /// Notes a launch or a destroy, whose order against an unpolled launch is open.
    pub fn contend(&mut self, step: StepId, at: CallPos) {
        if self.plan.step(step).lane != HOST {
            self.unpolled_launches.insert(step, self.window.steps.len());
        }
        if !self.unpolled_launches.is_empty() {
            self.window.steps.push((step, at..at));
        }
    }
}
