//! All ranks' plans, with each port wired to the ports that it is matched with.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::batches::{RANKS_PER_HOST, Rounds};
use super::fold::{Classes, Folded};
use super::layout::Layout;
use super::links::Clusters;
use super::lower::{Reading, lower};
use super::shapes::Shapes;
use super::{Op, Plan, Port, PortKind};
use crate::program::{Program, Transfer};
use crate::progress::Operation;
use crate::{CommId, CommName, IndexMap, IndexSet, LaneId, OpId, PortId, WorldRank};

#[derive(Debug)]
pub struct Job<'p> {
    pub program: &'p Program,
    pub plans: Arc<[Plan]>,
    /// The communicators on which `all_to_all`, `gather` and `scatter` are taken as messages.
    pub as_messages: IndexSet<CommName>,
    /// If it is given, messages go batch by batch, as they do with so many ranks on each host.
    pub ranks_per_host: Option<u32>,
    /// The job in each placement on hosts that orders its messages differently. Most jobs have none.
    pub placements: Vec<Job<'p>>,
    /// All ranks, unless this is a folded job.
    pub(crate) acting: Vec<WorldRank>,
    pub(crate) layout: Layout,
    wires: Vec<Wire>,
    pub(crate) gates: IndexSet<Gate>,
    pub(crate) gate_sizes: Vec<u32>,
    pub(crate) clusters: Clusters,
    /// `None` unless folding is likely to pay.
    pub(crate) folded: Option<Box<Folded<'p>>>,
}

/// Where all members of `among` meet, each at its own `port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gate {
    pub port: Port,
    pub among: CommId,
}

/// What is at the other end of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Gate(u32),
    /// The peer, with its opposite port if it has one.
    Peer(WorldRank, Option<PortId>),
}

impl<'p> Job<'p> {
    pub fn new(program: &'p Program) -> Self {
        let written = Self::as_written(program);
        written.with_messages().unwrap_or(written)
    }

    /// With each collective as one operation.
    pub fn as_written(program: &'p Program) -> Self {
        let Shapes { examples, plan_of, .. } = Shapes::of(program);
        Self::lowered(program, &examples, &plan_of)
    }

    /// With a plan for each of `examples`.
    pub(super) fn lowered(program: &'p Program, examples: &[WorldRank], plan_of: &[u32]) -> Self {
        let plans = program.each_of(examples, |rank| lower(program, rank, Reading::default()));
        Self::wired(program, plans, plan_of, IndexSet::default(), None)
    }

    /// The job that NCCL runs in place of one [as written](Self::as_written), if it is another.
    pub fn with_messages(&self) -> Option<Self> {
        let names = Some(self.entangled_names()).filter(|names| !names.is_empty())?;
        // A message's size bears on whom it waits for, though that of a whole `all_to_all` does not.
        let counts = self.program.count_classes();
        let key = |rank: WorldRank| {
            let seat = |&name| self.program.comms.seat(name, rank).map_or(0, |seat| seat.rank.0);
            names.iter().map(seat).chain([counts[rank.index()]]).collect()
        };
        Some(self.lowered_again(Reading { as_messages: Some(&names), rounds: None }, None, key))
    }

    /// Fills in [`placements`](Self::placements), which only verdicts and their witnesses need.
    #[must_use]
    pub fn with_placements(self) -> Self {
        let (names, comms) = (self.batched_names(), &self.program.comms);
        let mut distinct = IndexMap::default();
        for size in RANKS_PER_HOST.into_iter().filter(|_| !names.is_empty()) {
            let rounds_of =
                |comm| names.contains(&comms.name_of(comm)).then(|| Rounds::new(comms.members(comm), size));
            distinct.entry(Vec::from_iter(comms.ids().map(rounds_of))).or_insert(size);
        }
        let on_hosts = |(rounds, size): (Vec<Option<Rounds>>, u32)| {
            let reading = Reading { as_messages: Some(&self.as_messages), rounds: Some(&rounds) };
            let batches = |rank| {
                let ports = self.plan(rank).ports.keys();
                ports.map(|&port| reading.batch(self.program, rank, port)).collect()
            };
            self.lowered_again(reading, Some(size.min(self.program.world_size() as u32)), batches)
        };
        Self { placements: distinct.into_iter().map(on_hosts).collect(), ..self }
    }

    /// Whether NCCL can skip a wait that the model has with all favours: for a launch whose `poll` has
    /// timed out, or in a shared thread's `destroy` or `abort` that is not the last of its communicator. Or in a
    /// `register`, on a machine without symmetric memory, which one-sided calls rule out.
    pub fn has_doubtful_waits(&self) -> bool {
        let has = |kind| self.plans.iter().any(|plan| plan.ports.keys().any(|port| port.kind == kind));
        self.plans.iter().any(|plan| plan.stops.gives_up || plan.stops.awaits_graph_early)
            || (has(PortKind::Register) && !has(PortKind::FirstOneSided))
            || self.program.shared_threads.destroys_apart
    }

    /// Ranks go on sharing a plan if their `key`s are equal.
    fn lowered_again(
        &self,
        reading: Reading<'_>,
        ranks_per_host: Option<u32>,
        key: impl Fn(WorldRank) -> Vec<u32>,
    ) -> Self {
        let (program, mut plans, mut known) = (self.program, Vec::new(), FxHashMap::default());
        let plan_of = |rank| {
            *known.entry((self.plan_index(rank), key(rank))).or_insert_with(|| {
                plans.push(lower(program, rank, reading));
                plans.len() as u32 - 1
            })
        };
        let plan_of: Vec<_> = program.ranks().map(plan_of).collect();
        Self::wired(
            program,
            plans,
            &plan_of,
            reading.as_messages.cloned().unwrap_or_default(),
            ranks_per_host,
        )
    }

    fn wired(
        program: &'p Program,
        plans: Vec<Plan>,
        plan_of: &[u32],
        as_messages: IndexSet<CommName>,
        ranks_per_host: Option<u32>,
    ) -> Self {
        let layout = Layout::new(&plans, plan_of);
        let mut job = Self {
            program,
            plans: plans.into(),
            as_messages,
            ranks_per_host,
            placements: Vec::new(),
            acting: program.ranks().collect(),
            gate_sizes: Vec::new(),
            folded: None,
            layout,
            wires: Vec::new(),
            gates: IndexSet::default(),
            clusters: Clusters::default(),
        };
        let (mut wires, mut gates) = (vec![Wire::Gate(0); job.layout.ports], IndexSet::default());
        gates.reserve(job.plans[0].ports.len());
        job.each_port(|rank, port| {
            wires[job.layout.port(rank, port)] = job.connect(rank, job.plan(rank).port(port).0, &mut gates);
        });
        job.gate_sizes =
            gates.iter().map(|gate| job.awaited_at(gate.among, gate.port).count() as u32).collect();
        (job.wires, job.gates) = (wires, gates);
        job.clusters = Clusters::new(&job);
        job.folded = Classes::find(&job, job.step_count() / 2).map(|classes| Box::new(job.fold(classes)));
        job
    }

    fn fold(&self, classes: Classes) -> Folded<'p> {
        // Classes are numbered in the order of their first ranks.
        let mut acting = Vec::new();
        for (rank, &class) in self.program.ranks().zip(&classes.ranks) {
            acting.extend((class as usize == acting.len()).then_some(rank));
        }
        let plan_of = Vec::from_iter(acting.iter().map(|&rank| self.plan_index(rank) as u32));
        let mut job = Self {
            program: self.program,
            plans: self.plans.clone(),
            as_messages: self.as_messages.clone(),
            ranks_per_host: self.ranks_per_host,
            placements: Vec::new(),
            acting,
            layout: Layout::new(&self.plans, &plan_of).shared_by(&classes.ranks),
            wires: Vec::new(),
            gates: IndexSet::default(),
            gate_sizes: classes.gate_sizes.clone(),
            clusters: self.clusters.folded(&classes),
            folded: None,
        };
        let mut wires = vec![Wire::Gate(0); job.layout.ports];
        job.each_port(|rank, port| {
            wires[job.layout.port(rank, port)] = match self.wire(rank, port) {
                Wire::Gate(gate) => Wire::Gate(classes.gates[gate as usize]),
                peer => peer,
            };
        });
        job.wires = wires;
        Folded { job, classes }
    }

    /// Of the acting ranks, in the order of the layout.
    fn each_port(&self, mut visit: impl FnMut(WorldRank, PortId)) {
        let count = |rank| self.plan(rank).ports.len();
        self.layout.each(&self.acting, count, |rank, port| visit(rank, PortId::new(port)));
    }

    /// Of the acting ranks, in the order of the layout.
    pub(crate) fn each_lane(&self, mut visit: impl FnMut(WorldRank, LaneId)) {
        let count = |rank| self.plan(rank).lanes.len();
        self.layout.each(&self.acting, count, |rank, lane| visit(rank, LaneId::new(lane)));
    }

    fn connect(&self, rank: WorldRank, port: Port, gates: &mut IndexSet<Gate>) -> Wire {
        let seat = self.program.comms.seat(self.meets_on(port), rank).expect("only members have ports");
        let Some(offset) = port.peer_offset() else {
            let gate = Gate { port, among: seat.comm };
            let id = if gates.last() == Some(&gate) { gates.len() - 1 } else { gates.insert_full(gate).0 };
            return Wire::Gate(id as u32);
        };
        let peer = self.program.comms.members(seat.comm)[seat.rank.0.strict_add_signed(offset) as usize];
        Wire::Peer(peer, self.port_on(seat.comm, peer, port.opposite()))
    }

    /// The name of the communicator whose members meet at `port`: a split's `init` is its parent's.
    pub fn meets_on(&self, port: Port) -> CommName {
        let parent = self.program.comms.decl(port.comm).parent;
        parent.filter(|_| port.kind == PortKind::Init).unwrap_or(port.comm)
    }

    /// Whether `member`'s calls at `port` go to `comm`. A list that depends on the rank can name a
    /// member whose own list is another.
    pub fn attends(&self, comm: CommId, member: WorldRank, port: Port) -> bool {
        self.program.comms.meaning(self.meets_on(port), member) == Some(comm)
    }

    pub fn port_on(&self, comm: CommId, member: WorldRank, port: Port) -> Option<PortId> {
        self.plan(member).port_id(port).filter(|_| self.attends(comm, member, port))
    }

    /// The members of `comm` that a meeting at `port` waits for.
    pub fn awaited_at(&self, comm: CommId, port: Port) -> impl Iterator<Item = WorldRank> {
        let members = self.program.comms.members(comm).iter().copied();
        members
            .filter(move |&member| port.kind != PortKind::Leave || self.port_on(comm, member, port).is_some())
    }

    /// The communicator whose members `rank` meets at `port`.
    pub fn comm_at(&self, rank: WorldRank, port: Port) -> CommId {
        self.comm(rank, self.meets_on(port))
    }

    /// The communicator that one of `rank`'s kernels or ports names.
    pub fn comm(&self, rank: WorldRank, name: CommName) -> CommId {
        self.program.comms.meaning(name, rank).expect("plans hold only members' calls")
    }

    pub fn plan_index(&self, rank: WorldRank) -> usize {
        self.layout.plan(rank)
    }

    /// For each rank, the first with the same plan and the same counts.
    pub fn twins(&self) -> Vec<WorldRank> {
        if self.plans.len() == self.program.world_size() {
            return self.program.ranks().collect();
        }
        let (counts, mut firsts) = (self.program.count_classes(), FxHashMap::default());
        let twin =
            |rank: WorldRank| *firsts.entry((self.plan_index(rank), counts[rank.index()])).or_insert(rank);
        self.program.ranks().map(twin).collect()
    }

    pub fn plan(&self, rank: WorldRank) -> &Plan {
        &self.plans[self.plan_index(rank)]
    }

    pub fn transfer(&self, rank: WorldRank, op: OpId) -> Transfer {
        let op = self.plan(rank).op(op);
        self.program.part(rank, op.call, op.part)
    }

    /// The root and the other members share a plan.
    #[inline]
    pub fn is_root(&self, rank: WorldRank, op: &Op) -> bool {
        let seat = || self.program.comms.seat(self.plan(rank).port(op.port).0.comm, rank);
        op.verb.has_root() && seat().is_some_and(|seat| seat.rank == op.root)
    }

    #[inline]
    pub fn operation(&self, rank: WorldRank, op: &Op) -> Operation {
        Operation { verb: op.verb, is_root: self.is_root(rank, op), size_bytes: op.size_bytes }
    }

    /// Whether the data of `op` may pass through other members, or queue behind theirs.
    pub fn is_relayed(&self, rank: WorldRank, op: &Op) -> bool {
        op.is_relayed && !self.is_root(rank, op)
    }

    pub fn wire(&self, rank: WorldRank, port: PortId) -> Wire {
        self.wires[self.layout.port(rank, port)]
    }

    /// Every port at which all members of a communicator meet, with that communicator.
    pub fn meetings(&self) -> impl Iterator<Item = (Port, CommId)> {
        self.gates.iter().map(|gate| (gate.port, gate.among))
    }

    /// The steps of all ranks together.
    pub fn step_count(&self) -> u64 {
        self.program.ranks().map(|rank| self.plan(rank).steps.len() as u64).sum()
    }
}
