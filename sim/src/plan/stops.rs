//! The work that an `abort` or a `crash` can cut short.

use rustc_hash::FxHashMap;

use super::{Job, Op, Plan, Port, PortKind, Role, StepKind, Wire, clocks};
use crate::{CommName, LaneId, OpId, StepId, Verb, WorldRank};

#[derive(Debug, Default)]
pub(crate) struct Stops {
    /// The communicators of each `StepKind::Stop`.
    pub comms: Vec<Vec<CommName>>,
    pub crash: Option<StepId>,
    /// The first of those for each communicator.
    pub first: FxHashMap<CommName, StepId>,
    /// Whether a `poll` can give up on a launch.
    pub gives_up: bool,
    /// Whether an `abort` waits for a graph, although its shared thread has more ranks to abort.
    pub awaits_graph_early: bool,
    /// Each step that other ranks can need, and that may be unfinished at a stop or at the crash;
    /// with that stop.
    pub fragile: FxHashMap<StepId, Option<StepId>>,
}

impl Stops {
    pub fn any(&self) -> bool {
        !self.comms.is_empty() || self.crash.is_some()
    }
}

impl Job<'_> {
    /// Each other rank that may have data for `op` and stops its communicator, with that stop.
    pub fn stops_of_senders(&self, rank: WorldRank, op: OpId) -> impl Iterator<Item = (WorldRank, StepId)> {
        let Op { port, verb, root, is_relayed, .. } = *self.plan(rank).op(op);
        let sends = move |member: usize| match verb {
            Verb::Scatter if !is_relayed => member == root.index(),
            Verb::Reduce => member != root.index(),
            _ => true,
        };
        let name = self.plan(rank).port(port).0.comm;
        let (members, peer) = match self.wire(rank, port) {
            Wire::Peer(peer, _) => (&[][..], Some(peer)),
            Wire::Gate(_) => (self.program.comms.members(self.comm(rank, name)), None),
        };
        let senders = members.iter().enumerate().filter(move |&(member, _)| sends(member));
        let others = senders.map(|(_, &sender)| sender).chain(peer).filter(move |&other| other != rank);
        others.filter_map(move |other| Some((other, self.plan(other).stop_of_comm(name)?)))
    }
}

impl Plan {
    /// The step at which it drops what it has yet to send there. A `finalize` or a `destroy` that has
    /// surely ended has sent everything.
    pub fn stop_of_comm(&self, comm: CommName) -> Option<StepId> {
        let stop = self.stops.first.get(&comm).copied().or(self.stops.crash)?;
        let flush = self.offer(Port::new(comm, PortKind::Destroy), 0);
        flush.is_none_or(|(flush, _)| stop < flush || self.is_fragile(flush)).then_some(stop)
    }

    pub fn crash(&self) -> Option<StepId> {
        self.stops.crash
    }

    pub fn has_fragile_steps(&self) -> bool {
        !self.stops.fragile.is_empty()
    }

    pub fn is_fragile(&self, step: StepId) -> bool {
        self.stops.fragile.contains_key(&step)
    }

    /// The step that stops `step`, if it is not over by then.
    pub fn stop_of(&self, step: StepId) -> Option<StepId> {
        *self.stops.fragile.get(&step)?
    }

    pub(super) fn find_fragile(&self) -> FxHashMap<StepId, Option<StepId>> {
        let mut fragile: FxHashMap<StepId, Option<StepId>> = FxHashMap::default();
        clocks::walk(
            self,
            |_| true,
            |end, clock| {
                let stopped = match self.step(end).kind {
                    StepKind::Stop(stop) => Some(&self.stops.comms[stop as usize]),
                    StepKind::Crash => None,
                    _ => return,
                };
                for (id, lane) in self.lanes.iter().enumerate() {
                    let is_cut = match (stopped, lane.role) {
                        (None, _) => true,
                        (Some(comms), Role::Comm(comm) | Role::Background(comm)) => comms.contains(&comm),
                        _ => false,
                    };
                    for &step in lane.steps[clock.count(LaneId::new(id)) as usize..].iter().filter(|_| is_cut)
                    {
                        if matches!(
                            self.step(step).kind,
                            StepKind::Kernel(_) | StepKind::Launch(_) | StepKind::Meet { .. }
                        ) {
                            let stop = fragile.entry(step).or_default();
                            *stop = stop.or(stopped.map(|_| end));
                        }
                    }
                }
            },
        );
        // A launch goes on connecting as long as one of its communicators is alive.
        for launch in &self.launches {
            let stops = launch
                .kernels
                .clone()
                .map(|kernel| fragile.get(&self.kernel(kernel).step).copied().flatten());
            let last = stops.collect::<Option<Vec<_>>>().and_then(|stops| stops.into_iter().max());
            if let Some(stop) = fragile.get_mut(&launch.step).filter(|stop| stop.is_some()) {
                *stop = last;
            }
        }
        // One-sided calls are operations of the stream, which look at no abort flag (`ncclRmaCeWaitLaunch`).
        for kernel in
            self.kernels.iter().filter(|kernel| kernel.is_one_sided && self.kernel_at(kernel.step).is_some())
        {
            if fragile.remove(&kernel.step).is_some() && self.stops.crash.is_some() {
                fragile.insert(kernel.step, None);
            }
        }
        fragile
    }
}
