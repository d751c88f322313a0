//! How much of one rank's work is over, in every run, at each point of every rank.
//!
//! These are vector clocks over that rank's lanes. They pass along all waits that no favour removes, on any rank,
//! and are worked out in the order of one run.

use collcheck_sim::machine::{Conditions, Driver, Event, Machine};
use collcheck_sim::plan::{Job, Plan, Port, StepKind, Why, Wire};
use collcheck_sim::progress::Awaited;
use collcheck_sim::{Favours, IndexSet, LaneId, OpId, StepId, Verb, WorldRank};
use rustc_hash::FxHashMap;

/// A point in a lane: so many steps, and then twice as many operations of the next, with one more if the
/// operation after those has read its input.
pub(super) type Time = (u32, u32);

/// One of the clocks of a [`Precedence`]. The default knows nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct ClockId(u32);

enum Happening {
    Posted(std::ops::Range<u32>),
    Finished(std::ops::Range<u32>),
    Ended(StepId),
}

/// What happens in a run with all favours, as far as that gets.
pub(super) struct History(Vec<(WorldRank, Happening)>);

impl Driver for History {
    const GREEDY: bool = true;

    fn pick(&mut self, ready: usize) -> usize {
        ready - 1
    }

    fn observe(&mut self, event: Event) {
        match event {
            Event::Posted(rank, ops) => self.0.push((rank, Happening::Posted(ops))),
            Event::Finished(rank, ops) => self.0.push((rank, Happening::Finished(ops))),
            Event::Stepped(..) => {}
        }
    }

    fn ended(&mut self, rank: WorldRank, step: StepId) {
        self.0.push((rank, Happening::Ended(step)));
    }
}

impl History {
    pub fn of(job: &Job<'_>) -> Self {
        let mut history = Self(Vec::new());
        Machine::new(job, Conditions::new(Favours::NONE, u64::MAX).in_no_order()).drive(&mut history);
        history
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// When an operation, or else a whole step, has read its input, and when it is over.
pub(super) fn times(plan: &Plan, step: StepId, op: Option<OpId>) -> [Time; 2] {
    let ordinal = plan.step(step).ordinal;
    let Some(op) = op else { return [(ordinal + 1, 0); 2] };
    let before = 2 * (op.0 - plan.kernel(plan.op(op).kernel).ops.start);
    [(ordinal, before + 1), (ordinal, before + 2)]
}

#[derive(Clone, Default)]
struct RankClocks {
    lanes: Vec<ClockId>,
    /// By step, when it is over; or for an operation, when it is posted. `None` if the run does not get there.
    steps: Vec<Option<ClockId>>,
    ops: Vec<Option<ClockId>>,
}

pub(super) struct Precedence<'j> {
    job: &'j Job<'j>,
    subject: WorldRank,
    clocks: IndexSet<Vec<Time>>,
    ranks: Vec<RankClocks>,
    /// By gate and position.
    meetings: FxHashMap<(u32, u32), ClockId>,
    shared_threads: FxHashMap<usize, ClockId>,
}

impl<'j> Precedence<'j> {
    pub fn new(job: &'j Job<'j>, history: &History, subject: WorldRank) -> Self {
        let of_rank = |rank| {
            let plan = job.plan(rank);
            let lanes = vec![ClockId::default(); plan.lanes.len()];
            RankClocks { lanes, steps: vec![None; plan.steps.len()], ops: vec![None; plan.ops.len()] }
        };
        let clocks = IndexSet::from_iter([vec![(0, 0); job.plan(subject).lanes.len()]]);
        let (meetings, shared_threads) = Default::default();
        let ranks = job.program.ranks().map(of_rank).collect();
        let mut precedence = Self { job, subject, clocks, ranks, meetings, shared_threads };
        for &(rank, ref happening) in &history.0 {
            match happening {
                Happening::Posted(ops) => precedence.post(rank, ops.clone()),
                Happening::Finished(ops) => ops.clone().for_each(|op| precedence.finish(rank, OpId(op))),
                Happening::Ended(step) => precedence.end(rank, *step),
            }
        }
        precedence
    }

    /// The clock with which an operation, or else a step that meets no other rank, starts.
    pub fn start(&self, rank: WorldRank, step: StepId, op: Option<OpId>) -> Option<ClockId> {
        let own = &self.ranks[rank.index()];
        op.map_or(own.steps[step.index()], |op| own.ops[op.index()])
    }

    /// Whether the subject has come to `time` in `lane` by then.
    pub fn knows(&self, clock: ClockId, lane: LaneId, time: Time) -> bool {
        self.clocks[clock.0 as usize][lane.index()] >= time
    }

    fn join(&mut self, a: ClockId, b: ClockId) -> ClockId {
        if a == b || b == ClockId::default() {
            return a;
        }
        let pairs = self.clocks[a.0 as usize].iter().zip(&self.clocks[b.0 as usize]);
        let joined = pairs.map(|(a, b)| *a.max(b)).collect();
        ClockId(self.clocks.insert_full(joined).0 as u32)
    }

    /// Adds that `rank` has come to `time` in the lane of `step`.
    fn advanced(&mut self, clock: ClockId, rank: WorldRank, step: StepId, time: Time) -> ClockId {
        if rank != self.subject {
            return clock;
        }
        let mut times = self.clocks[clock.0 as usize].clone();
        let own = &mut times[self.job.plan(rank).step(step).lane.index()];
        *own = time.max(*own);
        ClockId(self.clocks.insert_full(times).0 as u32)
    }

    /// The clock of the step's lane, with that of each step that it waits for.
    fn after(&mut self, rank: WorldRank, step: StepId, counts: impl Fn(Why) -> bool) -> ClockId {
        let plan = self.job.plan(rank);
        let mut clock = self.ranks[rank.index()].lanes[plan.step(step).lane.index()];
        for &dep in plan.deps(step).iter().filter(|dep| counts(dep.why)) {
            clock = self
                .join(clock, self.ranks[rank.index()].steps[plan.awaited(dep).index()].unwrap_or_default());
        }
        clock
    }

    fn set(&mut self, rank: WorldRank, step: StepId, clock: ClockId) {
        self.ranks[rank.index()].lanes[self.job.plan(rank).step(step).lane.index()] = clock;
    }

    fn post(&mut self, rank: WorldRank, ops: std::ops::Range<u32>) {
        let plan = self.job.plan(rank);
        let kernel = plan.kernel(plan.op(OpId(ops.start)).kernel);
        let clock = self.after(rank, kernel.step, Why::is_certain);
        let time = (plan.step(kernel.step).ordinal, 2 * (ops.start - kernel.ops.start));
        let clock = self.advanced(clock, rank, kernel.step, time);
        self.set(rank, kernel.step, clock);
        ops.for_each(|op| self.ranks[rank.index()].ops[op as usize] = Some(clock));
    }

    /// What those learn who wait for the offer of `rank` at a port.
    fn offered(&mut self, rank: WorldRank, port: Port, index: u32, gets_all: bool) -> ClockId {
        let plan = self.job.plan(rank);
        match plan.offer(port, index) {
            Some((step, Some(op))) => {
                let Some(clock) = self.ranks[rank.index()].ops[op.index()] else { return ClockId::default() };
                let is_alone = plan.posted_with(op, false).len() == 1;
                if gets_all && is_alone {
                    self.advanced(clock, rank, step, times(plan, step, Some(op))[0])
                } else {
                    clock
                }
            }
            Some((step, None)) if self.ranks[rank.index()].steps[step.index()].is_none() => {
                self.after(rank, step, |why| why == Why::Issued)
            }
            _ => ClockId::default(),
        }
    }

    /// For the first member to leave a meeting; the others learn the same.
    fn meeting(&mut self, rank: WorldRank, gate: u32, port: Port, index: u32, gets_all: bool) -> ClockId {
        if let Some(&known) = self.meetings.get(&(gate, index)) {
            return known;
        }
        let mut clock = ClockId::default();
        for member in self.job.awaited_at(self.job.comm_at(rank, port), port) {
            let offered = self.offered(member, port, index, gets_all);
            clock = self.join(clock, offered);
        }
        *self.meetings.entry((gate, index)).or_insert(clock)
    }

    fn finish(&mut self, rank: WorldRank, id: OpId) {
        let (job, plan) = (self.job, self.job.plan(rank));
        let (op, step) = (plan.op(id), plan.kernel(plan.op(id).kernel).step);
        // A stop can end it without its counterparts, though it has not in this run.
        if plan.stop_of(step).is_some() && !op.verb.is_one_sided() {
            return;
        }
        let port = plan.port(op.port).0;
        // A result that has all of a rank's input shows that all of it has been read.
        let gets_all = !matches!(op.verb, Verb::ReduceScatter | Verb::AllToAll | Verb::Scatter);
        let learnt = match (job.operation(rank, op).always_awaits(), job.wire(rank, op.port)) {
            (Awaited::Peer, Wire::Peer(peer, _)) => self.offered(peer, port.opposite(), op.index, gets_all),
            (Awaited::Everyone, Wire::Gate(gate)) => self.meeting(rank, gate, port, op.index, gets_all),
            (Awaited::Root, _) => {
                let root = job.program.comms.members(job.comm(rank, port.comm))[op.root.index()];
                self.offered(root, port, op.index, gets_all)
            }
            _ => return,
        };
        let clock = self.join(self.ranks[rank.index()].lanes[plan.step(step).lane.index()], learnt);
        self.set(rank, step, clock);
    }

    fn end(&mut self, rank: WorldRank, step: StepId) {
        let (job, plan) = (self.job, self.job.plan(rank));
        let mut clock = self.after(rank, step, Why::is_certain);
        let thread = job.program.shared_threads.shared_thread(rank).unwrap_or_default();
        match plan.step(step).kind {
            StepKind::Meet { port, index } if plan.port(port).0.kind.always_meets() => {
                if let Wire::Gate(gate) = job.wire(rank, port) {
                    let learnt = self.meeting(rank, gate, plan.port(port).0, index, false);
                    clock = self.join(clock, learnt);
                }
            }
            StepKind::Resume(_) | StepKind::Yield => {
                clock = self.join(clock, self.shared_threads.get(&thread).copied().unwrap_or_default());
                self.shared_threads.insert(thread, clock);
            }
            _ => {}
        }
        clock = self.advanced(clock, rank, step, times(plan, step, None)[1]);
        self.set(rank, step, clock);
        self.ranks[rank.index()].steps[step.index()] = Some(clock);
    }
}
