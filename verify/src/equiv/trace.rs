//! A run of the simulator's machine in which terms move, in place of bytes.
//!
//! A schedule without a race leaves the same in every run that finishes, so one run will do.

use collcheck_sim::float::is_float;
use collcheck_sim::machine::{Conditions, Driver, Event, Machine};
use collcheck_sim::plan::Job;
use collcheck_sim::program::{Action, Region, Transfer};
use collcheck_sim::run::{ExchangeId, Route};
use collcheck_sim::{CallPos, DType, NameId, OpId, ReduceOp, Verb, WorldRank};
use rustc_hash::FxHashMap;

use super::budget::{Exhausted, Result};
use super::memory::Memory;
use super::prove::Prover;
use super::slices::{Slice, aligned};
use super::terms::{Application, Function, Node, Terms};

/// Arguments of up to this many pieces are joined into one term. Joining an all-gather's result to
/// each rank's own data would cost the square of the ranks.
const MOST_JOINED: usize = 32;

/// What the runs of both schedules have seen.
#[derive(Default)]
pub(super) struct Seen {
    /// Whether floats were added or multiplied.
    pub rounds: bool,
    /// For each function, its applications in the first schedule, in order.
    applications: FxHashMap<usize, Vec<usize>>,
}

pub(super) struct Tracer<'a, 'p> {
    job: &'a Job<'p>,
    terms: &'a mut Terms,
    prover: &'a mut Prover,
    memory: &'a mut Memory<'p>,
    seen: &'a mut Seen,
    /// In the second schedule: how often each function has been applied.
    applied: Option<FxHashMap<usize, usize>>,
    in_flight: FxHashMap<ExchangeId, Exchange>,
    /// [`Function::repeat`] where it is not 0, for each rank that has been asked about.
    repeats: FxHashMap<WorldRank, FxHashMap<CallPos, u32>>,
    outcome: Result<()>,
}

struct Exchange {
    inputs: Vec<Option<Slice>>,
    unfinished: usize,
    /// Where every member gets the same, or a part of the same.
    shared: Option<Slice>,
}

impl Driver for Tracer<'_, '_> {
    const GREEDY: bool = true;

    fn pick(&mut self, ready: usize) -> usize {
        ready - 1
    }

    fn observe(&mut self, event: Event) {
        self.outcome = self.outcome.and_then(|()| match event {
            Event::Stepped(rank, step) => self.step(rank, self.job.plan(rank).step(step).call),
            Event::Posted(rank, mut ops) => ops.try_for_each(|op| self.post(rank, OpId(op))),
            Event::Finished(rank, mut ops) => ops.try_for_each(|op| self.finish(rank, OpId(op))),
        });
    }
}

impl<'a, 'p> Tracer<'a, 'p> {
    pub fn new(
        job: &'a Job<'p>,
        (terms, prover, seen): (&'a mut Terms, &'a mut Prover, &'a mut Seen),
        memory: &'a mut Memory<'p>,
        is_second: bool,
    ) -> Self {
        let (applied, in_flight) = (is_second.then(FxHashMap::default), FxHashMap::default());
        Self {
            job,
            terms,
            prover,
            memory,
            seen,
            applied,
            in_flight,
            repeats: FxHashMap::default(),
            outcome: Ok(()),
        }
    }

    /// Whether the run finished.
    pub fn run(mut self, conditions: Conditions) -> Result<bool> {
        let mut machine = Machine::new(self.job, conditions);
        machine.drive(&mut self);
        self.outcome.map(|()| machine.is_finished())
    }

    fn step(&mut self, rank: WorldRank, at: CallPos) -> Result<()> {
        match &self.job.program.call(rank, at).action {
            Action::Compute { reads, writes, tag, .. } => self.compute(rank, at, *tag, reads, writes),
            Action::Copy { from, to, .. } => self.copy([rank; 2], at, Some(*from), *to),
            // A collective of one member.
            other => other.parts().try_for_each(|part| {
                part.output.map_or(Ok(()), |to| self.copy([rank; 2], at, part.input, to))
            }),
        }
    }

    fn dtype(&self, region: &Region) -> DType {
        self.job.program.buffers[region.buffer.index()].dtype
    }

    fn copy(
        &mut self,
        [source, rank]: [WorldRank; 2],
        at: CallPos,
        from: Option<Region>,
        to: Region,
    ) -> Result<()> {
        let value = match from {
            Some(from) => self.memory.read(self.terms, source, from)?.map(|slice| slice.at),
            None => Some(self.terms.add(self.dtype(&to), Node::Private)?),
        };
        value.map_or(Ok(()), |value| self.memory.write(self.terms, rank, to, value, at))
    }

    fn compute(
        &mut self,
        rank: WorldRank,
        at: CallPos,
        tag: Option<NameId>,
        reads: &[Region],
        writes: &[Region],
    ) -> Result<()> {
        let shape = |regions: &[Region]| -> Vec<_> {
            regions
                .iter()
                .filter(|region| region.len > 0)
                .map(|region| (self.dtype(region), region.len))
                .collect()
        };
        let (read, written) = (shape(reads), shape(writes));
        if written.is_empty() {
            return Ok(());
        }
        // Positions within the arguments and the results are 64-bit numbers too.
        let total = |shape: &[(DType, u64)]| shape.iter().fold(0u64, |sum, part| sum.saturating_add(part.1));
        if total(&read).max(total(&written)) >= 1 << 61 {
            return Err(Exhausted::Memory);
        }
        let mut arguments = Vec::new();
        for &region in reads {
            arguments.extend(self.memory.read(self.terms, rank, region)?);
        }
        if (1..=MOST_JOINED).contains(&arguments.iter().map(|&slice| self.terms.pieces(slice).len()).sum()) {
            arguments = vec![self.terms.rejoin(&arguments)?];
        }
        let runs = read.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, total(run)));
        let repeat = if read.is_empty() && tag.is_some() { self.repeat(rank, at) } else { 0 };
        let tag = tag.map(|tag| self.terms.name(&self.job.program.names.show(tag)));
        let own = Function { tag, rank, reads: runs.collect(), repeat };
        let shared =
            Function { rank: if read.is_empty() { rank } else { WorldRank(0) }, repeat: 0, ..own.clone() };
        let [function, family] = [own, shared].map(|function| self.terms.functions.insert_full(function).0);
        let application =
            Application { function, family, writes: written.into(), arguments: arguments.into() };
        let application = self.apply(application)?;
        let mut position = 0;
        for region in writes.iter().filter(|region| region.len > 0) {
            let result = self.terms.add(self.dtype(region), Node::Computed(application))?;
            self.memory.write(self.terms, rank, *region, result.plus(position), at)?;
            position += region.len as i64;
        }
        Ok(())
    }

    /// Counted in the order of the text, which does not depend on how streams interleave.
    fn repeat(&mut self, rank: WorldRank, at: CallPos) -> u32 {
        let of_rank = self.repeats.entry(rank).or_insert_with(|| {
            let (mut counts, mut repeats) = (FxHashMap::default(), FxHashMap::default());
            for (at, call) in self.job.program.calls(rank) {
                let is_empty = |regions: &[Region]| regions.iter().all(|region| region.len == 0);
                if let Action::Compute { reads, writes, tag: Some(tag), .. } = &call.action
                    && is_empty(reads)
                    && !is_empty(writes)
                    && let repeat @ 1.. = *counts.entry(*tag).and_modify(|count| *count += 1).or_default()
                {
                    repeats.insert(at, repeat);
                }
            }
            repeats
        });
        of_rank.get(&at).copied().unwrap_or(0)
    }

    /// Equal arguments can be different terms. So a new application in the second schedule is
    /// compared with the one that had its turn in the first, and is that one if they are equal.
    fn apply(&mut self, application: Application) -> Result<usize> {
        let (function, size) = (application.function, 6 + application.arguments.len() as u64);
        let turn = self
            .applied
            .as_mut()
            .map(|applied| *applied.entry(function).and_modify(|turn| *turn += 1).or_default());
        let twin = turn.and_then(|turn| self.seen.applications.get(&function)?.get(turn).copied());
        if let Some(twin) = twin.filter(|_| !self.terms.applications.contains(&application))
            && self.terms.applications[twin].writes == application.writes
        {
            let mut is_same = true;
            for (_, a, b) in aligned(&self.terms.applications[twin].arguments, &application.arguments) {
                is_same = is_same && self.prover.doubts(self.terms, a, b)?.is_empty();
            }
            if is_same {
                return Ok(twin);
            }
        }
        let (index, is_new) = self.terms.applications.insert_full(application);
        self.terms.budget.hold(if is_new { size } else { 0 })?;
        if turn.is_none() {
            self.seen.applications.entry(function).or_default().push(index);
        }
        Ok(index)
    }

    fn post(&mut self, rank: WorldRank, op: OpId) -> Result<()> {
        let transfer = self.job.transfer(rank, op);
        if let Some((peer, into)) = self.job.put_target(rank, op) {
            // On the peer, the call that stands for it is the wait for its signal, or else the first.
            let (plan, theirs) = (self.job.plan(rank), self.job.plan(peer));
            let wait = theirs.offer(plan.port(plan.op(op).port).0.opposite(), plan.op(op).index);
            let at = wait.and_then(|(_, op)| Some(theirs.op(op?).call)).unwrap_or(CallPos(0));
            return self.copy([rank, peer], at, transfer.input, into);
        }
        let Some(route) = Route::of(self.job, rank, op, &transfer) else { return Ok(()) };
        let input = transfer.input.map_or(Ok(None), |region| self.memory.read(self.terms, rank, region))?;
        let new = || Exchange { inputs: vec![None; route.inputs], unfinished: route.parties, shared: None };
        let slot = &mut self.in_flight.entry(route.exchange).or_insert_with(new).inputs[route.place];
        *slot = input.or(*slot);
        Ok(())
    }

    fn finish(&mut self, rank: WorldRank, op: OpId) -> Result<()> {
        let transfer = self.job.transfer(rank, op);
        let Some(route) = Route::of(self.job, rank, op, &transfer) else { return Ok(()) };
        let exchange = self.in_flight.get_mut(&route.exchange).expect("it was posted");
        if let Some(output) = transfer.output.filter(|output| output.len > 0) {
            let result = exchange.result(self.terms, &transfer, &route)?;
            self.memory.write(self.terms, rank, output, result.at, self.job.plan(rank).op(op).call)?;
            let is_exact = matches!(transfer.op, ReduceOp::Min | ReduceOp::Max) || !is_float(transfer.dtype);
            self.seen.rounds |= transfer.verb.reduces() && !is_exact;
        }
        exchange.unfinished -= 1;
        if exchange.unfinished == 0 {
            self.in_flight.remove(&route.exchange);
        }
        Ok(())
    }
}

impl Exchange {
    fn result(&mut self, terms: &mut Terms, transfer: &Transfer, route: &Route) -> Result<Slice> {
        let (count, start) = (transfer.count, route.part as u64 * transfer.count);
        // All parts are reduced at once, as each would cost as much as the whole.
        let (from, len) = if transfer.verb == Verb::ReduceScatter {
            (0, count * route.inputs as u64)
        } else {
            (start, count)
        };
        let whole = match self.shared {
            Some(shared) => shared,
            None => {
                let private = Slice { at: terms.add(transfer.dtype, Node::Private)?, len };
                let sources = self.inputs[route.sources.clone()].iter();
                let parts: Vec<_> = sources.map(|input| input.unwrap_or(private).part(from, len)).collect();
                if transfer.verb.reduces() {
                    terms.reduce_slices(transfer.op, &parts)?
                } else {
                    terms.join(&parts)?
                }
            }
        };
        if !matches!(transfer.verb, Verb::AllToAll | Verb::Scatter) {
            self.shared = Some(whole);
        }
        Ok(if transfer.verb == Verb::ReduceScatter {
            terms.narrowed(whole.part(start, count))
        } else {
            whole
        })
    }
}
