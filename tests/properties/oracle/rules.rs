//! What every step waits for, given one communicator order and one set of
//! withheld favours (docs/model.md, sections 3 and 4).
//!
//! `compute`, copies, `record` and `wait` always finish, so they appear only
//! as the kernels that they make later work follow.

use crate::small::{Call, EVENTS, Rank, STREAMS, Small};
use crate::terms::Favour;
use crate::transfer::Kind;

use super::matching::Matching;
use super::orders::Order;
use super::steps::Step;

pub const MAX_KERNELS: usize = 24;
/// A set of kernels.
pub type Kernels = u32;
/// A set of operations.
pub type Ops = u128;
/// Stands for a counterpart that nobody calls, and so is never posted.
const MISSING: Ops = 1 << 127;

#[derive(PartialEq)]
pub struct Rules {
    /// For each rank, the steps that can hold its host.
    pub hosts: Vec<Vec<HostStep>>,
    pub launches: Vec<LaunchRule>,
    pub kernels: Vec<KernelRule>,
    pub one_at_a_time: bool,
}

#[derive(Default, PartialEq)]
pub struct HostStep {
    /// An index into the rank's steps.
    pub step: usize,
    pub finished: Kernels,
    /// These must be finished only if they have been queued by then.
    pub finished_if_queued: Kernels,
    pub queued: Kernels,
    pub arrivals: Vec<Arrival>,
}

#[derive(PartialEq)]
pub struct LaunchRule {
    pub rank: Rank,
    pub step: usize,
    pub blocking: bool,
    pub kernels: Vec<usize>,
    /// Passed one after another, the last as the kernels are queued.
    pub gates: Vec<Vec<Arrival>>,
}

#[derive(PartialEq)]
pub struct KernelRule {
    /// All kernels of the same rank.
    pub neighbours: Kernels,
    pub follows: Kernels,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stage {
    pub posts: Ops,
    /// Includes `posts`.
    pub needs: Ops,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    AtStep { rank: Rank, step: usize },
    AtGate { launch: usize, gate: usize },
    Never,
}

struct Reader<'a> {
    small: &'a Small,
    steps: &'a [Vec<Step>],
    matching: &'a Matching,
    order: &'a Order,
    withheld: &'a [Favour],
    limit_bytes: u64,
}

impl Rules {
    /// `None` if the schedule does not fit the sets above.
    pub fn new(
        small: &Small,
        steps: &[Vec<Step>],
        matching: &Matching,
        order: &Order,
        withheld: &[Favour],
        limit_bytes: u64,
    ) -> Option<Self> {
        if matching.kernels.len() > MAX_KERNELS || matching.ops.len() >= Ops::BITS as usize {
            return None;
        }
        let reader = Reader { small, steps, matching, order, withheld, limit_bytes };
        let mut kernels: Vec<_> = (0..matching.kernels.len()).map(|kernel| reader.kernel(kernel)).collect();
        Some(Self {
            hosts: (0..small.ranks()).map(|rank| reader.host(rank, &mut kernels)).collect(),
            launches: (0..order.len()).map(|launch| reader.launch(launch)).collect(),
            kernels,
            one_at_a_time: withheld.contains(&Favour::Concurrency),
        })
    }
}

impl Reader<'_> {
    fn without(&self, favour: Favour) -> bool {
        self.withheld.contains(&favour)
    }

    fn kernels_of(&self, rank: Rank) -> Kernels {
        let launches = self.matching.launches.iter().filter(|launch| launch.rank == rank);
        launches.map(|launch| set(&launch.kernels)).sum()
    }

    fn kernel(&self, index: usize) -> KernelRule {
        let kernel = &self.matching.kernels[index];
        let mut stages = vec![Stage::default(); kernel.ops.len() + 1];
        for &op in &kernel.ops {
            let staged = self.without(Favour::Concurrency) && self.matching.ops[op].call.kind.is_message();
            let ahead = self.matching.ahead_in_queue(op).filter(|other| kernel.ops.contains(other));
            let stage = &mut stages[if staged { 1 + ahead.count() } else { 0 }];
            stage.posts |= 1 << op;
            stage.needs |= 1 << op | self.needs(op);
        }
        stages.retain(|stage| stage.posts != 0);
        KernelRule {
            neighbours: self.kernels_of(self.matching.launches[kernel.launch].rank),
            follows: 0,
            stages,
        }
    }

    fn needs(&self, index: usize) -> Ops {
        let op = &self.matching.ops[index];
        let posted = |counterpart: &Option<usize>| counterpart.map_or(MISSING, |op| 1 << op);
        let everyone = op.counterparts.iter().fold(0, |all, one| all | posted(one));
        if self.without(Favour::Buffering) {
            return everyone;
        }
        let large = (op.call.count * op.call.dtype.size_bytes()) as u64 > self.limit_bytes;
        let is_root = || self.matching.target(index) == op.rank;
        let root = || posted(&op.counterparts[op.call.target]);
        match op.call.kind {
            Kind::Broadcast | Kind::Scatter if !is_root() => root(),
            Kind::Reduce | Kind::Gather if is_root() => everyone,
            Kind::Reduce | Kind::Gather if large => root(),
            Kind::Broadcast | Kind::Scatter | Kind::Send if large => everyone,
            Kind::Broadcast | Kind::Scatter | Kind::Reduce | Kind::Gather | Kind::Send => 0,
            Kind::Recv if op.call.count == 0 => 0,
            _ => everyone,
        }
    }

    fn launch(&self, index: usize) -> LaunchRule {
        let launch = &self.matching.launches[index];
        let mut gates = Vec::new();
        if self.without(Favour::AsyncHost) {
            gates.extend(self.links(index));
            for op in self.first_collectives(index) {
                let counterparts = self.matching.ops[op].counterparts.iter();
                gates.push(
                    counterparts.map(|other| other.map_or(Arrival::Never, |op| self.gate_of(op))).collect(),
                );
            }
        }
        if gates.is_empty() {
            gates.push(Vec::new());
        }
        let name = self.matching.kernels[launch.kernels[0]].comm.name;
        let kernels = if self.without(Favour::Concurrency) { &self.order[index] } else { &launch.kernels };
        LaunchRule {
            rank: launch.rank,
            step: launch.step,
            blocking: !self.small.comms[name].nonblocking,
            kernels: kernels.clone(),
            gates,
        }
    }

    /// One for each kernel that has a collective, in the launch's order.
    fn first_collectives(&self, launch: usize) -> impl Iterator<Item = usize> {
        self.order[launch].iter().filter_map(|&kernel| {
            let mut ops = self.matching.kernels[kernel].ops.iter().copied();
            ops.find(|&op| self.matching.ops[op].call.kind.is_collective())
        })
    }

    fn gate_of(&self, collective: usize) -> Arrival {
        let kernel = self.matching.ops[collective].kernel;
        let launch = self.matching.kernels[kernel].launch;
        let place = self.first_collectives(launch).position(|op| self.matching.ops[op].kernel == kernel);
        let link_gates = usize::from(self.links(launch).is_some());
        Arrival::AtGate { launch, gate: link_gates + place.expect("the kernel has a collective") }
    }

    /// The gate of the first phase, unless the launch has no new link.
    fn links(&self, launch: usize) -> Option<Vec<Arrival>> {
        let mut arrivals = Vec::new();
        let mut joined = self.order[launch].clone();
        while let Some(&kernel) = joined.get(arrivals.len()) {
            let kernel = &self.matching.kernels[kernel];
            arrivals.push(Arrival::AtGate { launch: kernel.launch, gate: 0 });
            for &op in kernel.ops.iter().filter(|&&op| self.is_on_new_link(op)) {
                let Some(other) = self.matching.ops[op].counterparts[0] else {
                    return Some(vec![Arrival::Never]);
                };
                let other = self.matching.ops[other].kernel;
                if !joined.contains(&other) {
                    joined.push(other);
                }
            }
        }
        (joined.len() > self.order[launch].len()).then_some(arrivals)
    }

    fn is_on_new_link(&self, op: usize) -> bool {
        let ops = &self.matching.ops;
        ops[op].call.kind.is_message()
            && self.matching.target(op) != ops[op].rank
            && self.matching.ahead_in_queue(op).next().is_none()
            && !self.matching.earlier(op).any(|other| ops[other].call.kind == Kind::AllToAll)
    }

    /// Also fills in what each of the rank's kernels follows. That does not
    /// depend on when a background launch happens, since its streams and
    /// communicators are barred until it has.
    fn host(&self, rank: Rank, kernels: &mut [KernelRule]) -> Vec<HostStep> {
        let mut streams: [Kernels; STREAMS] = [0; STREAMS];
        let mut events: [Kernels; EVENTS] = [0; EVENTS];
        let mut on_comm: Vec<Kernels> = vec![0; self.small.comms.len()];
        let mut initialising = vec![Vec::new(); self.small.comms.len()];
        let mut launches =
            (0..self.order.len()).filter(|&launch| self.matching.launches[launch].rank == rank);
        let mut host = Vec::new();
        for (index, step) in self.steps[rank].iter().enumerate() {
            let mut waits = HostStep { step: index, ..HostStep::default() };
            match step {
                Step::Launch(calls) => {
                    let order = &self.order[launches.next().expect("launches are numbered")];
                    for &kernel in order {
                        let name = self.matching.kernels[kernel].comm.name;
                        let ops = self.matching.kernels[kernel].ops.iter();
                        let named: Vec<_> = ops.map(|&op| self.matching.ops[op].call.stream).collect();
                        kernels[kernel].follows =
                            named.iter().fold(on_comm[name], |all, &stream| all | streams[stream]);
                        on_comm[name] |= 1 << kernel;
                        for stream in named {
                            streams[stream] |= 1 << kernel;
                        }
                    }
                    if !self.small.comms[calls[0][0].comm].nonblocking {
                        waits.queued = set(order);
                    }
                }
                Step::Plain(Call::Poll(name)) => {
                    waits.queued = on_comm[*name];
                    waits.arrivals = std::mem::take(&mut initialising[*name]);
                }
                Step::Plain(Call::Init(name)) => {
                    let meeting = self.small.parent(*name).unwrap_or(*name);
                    waits.arrivals = self.meet(rank, index, self.small.members(meeting, rank));
                    if self.small.comms[*name].nonblocking {
                        initialising[*name] = std::mem::take(&mut waits.arrivals);
                    }
                }
                Step::Plain(Call::Destroy(name)) => {
                    waits.finished = on_comm[*name];
                    if self.without(Favour::AsyncHost) {
                        waits.finished_if_queued = self.kernels_of(rank);
                        waits.arrivals = self.meet(rank, index, self.small.members(*name, rank));
                    }
                }
                Step::Plain(Call::HostBarrier(name)) => {
                    waits.arrivals = self.meet(rank, index, self.small.members(*name, rank));
                }
                Step::Plain(Call::Sync(stream)) => waits.finished = streams[*stream],
                Step::Plain(Call::SyncEvent(event)) => waits.finished = events[*event],
                Step::Plain(Call::SyncDevice) => waits.finished = on_comm.iter().sum(),
                Step::Plain(Call::Record(event, stream)) => events[*event] = streams[*stream],
                Step::Plain(Call::Wait(event, stream)) => streams[*stream] |= events[*event],
                _ => {}
            }
            if waits.finished | waits.finished_if_queued | waits.queued != 0 || !waits.arrivals.is_empty() {
                host.push(waits);
            }
        }
        host
    }

    /// Each member's arrival at its own k-th call like this one.
    fn meet(&self, rank: Rank, step: usize, members: Option<Vec<Rank>>) -> Vec<Arrival> {
        let like_this = |member: Rank| {
            let steps = &self.steps[member];
            (0..steps.len()).filter(move |&other| {
                matches!((&steps[other], &self.steps[rank][step]), (Step::Plain(a), Step::Plain(b)) if a == b)
            })
        };
        let position = like_this(rank).filter(|&other| other < step).count();
        let arrival = |rank| match like_this(rank).nth(position) {
            Some(step) => Arrival::AtStep { rank, step },
            None => Arrival::Never,
        };
        members.into_iter().flatten().map(arrival).collect()
    }
}

fn set(kernels: &[usize]) -> Kernels {
    kernels.iter().map(|kernel| 1 << kernel).sum()
}
