//! What each operation delivers, and when it touches memory.
//!
//! An operation reads its input at some moment between being posted and finishing, and writes its
//! output when it finishes. The seed picks the moment, so that races show. Private memory is zeros.
//! A large all-reduce writes all outputs as soon as one member finishes, as NCCL's may.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::bulk::{Member, all_reduce, put, reduce};
use super::{ExchangeId, Memory, Route, Seeded};
use crate::machine::Event;
use crate::plan::Job;
use crate::program::{Action, Region, Transfer};
use crate::{OpId, Verb, WorldRank};

/// A shorter input is copied as soon as it is read.
const LAZY_ELEMENTS: u64 = 1 << 12;

pub(super) struct Data<'j> {
    job: &'j Job<'j>,
    pub memory: Memory,
    in_flight: FxHashMap<ExchangeId, Exchange>,
    /// Each rank's inputs that count as read. They are copied only if something is about to overwrite them.
    borrowed: FxHashMap<WorldRank, Vec<(ExchangeId, usize, Region)>>,
    /// The last result's room. Fresh memory for a large one costs more than computing it.
    spare: Vec<u8>,
    /// False if work can be stopped, which must leave its output as it was.
    may_write_early: bool,
}

#[derive(Default)]
struct Exchange {
    /// By communicator rank; a message has one.
    inputs: Vec<Input>,
    unfinished: usize,
    /// An all-reduce is computed once, so all ranks get the same bits.
    reduced: Option<Rc<Vec<u8>>>,
    /// The output of each member that has posted a large all-reduce, with its place.
    outputs: Vec<(usize, Region)>,
    is_delivered: bool,
}

#[derive(Clone)]
enum Input {
    Zeros,
    Unread(WorldRank, Region),
    Read(Vec<u8>),
}

impl Input {
    fn read(&mut self, memory: &Memory) {
        if let Self::Unread(rank, region) = *self {
            *self = Self::Read(memory.read(rank, region).to_vec());
        }
    }

    fn part<'a>(&'a self, memory: &'a Memory, part: usize, size_bytes: usize) -> Option<&'a [u8]> {
        let all = match self {
            Self::Zeros => return None,
            Self::Unread(rank, region) => memory.read(*rank, *region),
            Self::Read(bytes) => bytes,
        };
        Some(&all[part * size_bytes..][..size_bytes])
    }
}

impl<'j> Data<'j> {
    pub fn new(job: &'j Job<'j>, memory: Memory) -> Self {
        Self {
            job,
            memory,
            in_flight: FxHashMap::default(),
            borrowed: FxHashMap::default(),
            spare: Vec::new(),
            may_write_early: !job.program.stops_work(),
        }
    }

    pub fn observe(&mut self, event: Event, seeded: &mut Seeded) {
        match event {
            Event::Stepped(rank, step) => {
                let (program, at) = (self.job.program, self.job.plan(rank).step(step).call);
                match &program.call(rank, at).action {
                    Action::Compute { reads, writes, tag, .. } => {
                        // Without a tag each is a function of its own, so that two writers differ.
                        let function = tag.map_or(at.0.to_string(), |tag| program.names.show(tag));
                        writes.iter().for_each(|&to| self.before_write(rank, to));
                        self.memory.compute(rank, &function, reads, writes);
                    }
                    Action::Copy { from, to, .. } => self.copy(rank, Some(*from), *to),
                    // A collective of one member.
                    other => other.parts().for_each(|part| {
                        part.output.into_iter().for_each(|to| self.copy(rank, part.input, to))
                    }),
                }
            }
            Event::Posted(rank, ops) => ops.for_each(|op| self.post(rank, OpId(op), seeded.below(2) == 0)),
            Event::Finished(rank, ops) => {
                seeded.shuffled(ops.map(OpId)).into_iter().for_each(|op| self.finish(rank, op))
            }
        }
    }

    fn copy(&mut self, rank: WorldRank, from: Option<Region>, to: Region) {
        self.before_write(rank, to);
        self.memory.copy(rank, from, to);
    }

    /// Fixes an input at what its memory holds now.
    fn read(&mut self, key: ExchangeId, place: usize) {
        let input = &mut self.in_flight.entry(key).or_default().inputs[place];
        match *input {
            Input::Unread(rank, region) if region.len >= LAZY_ELEMENTS => {
                self.borrowed.entry(rank).or_default().push((key, place, region));
            }
            _ => input.read(&self.memory),
        }
    }

    fn before_write(&mut self, rank: WorldRank, to: Region) {
        let Some(borrowed) = self.borrowed.get_mut(&rank) else { return };
        borrowed.retain(|&(key, place, from)| {
            let Some(exchange) = self.in_flight.get_mut(&key) else { return false };
            let overlaps = from.overlaps(to);
            if overlaps {
                exchange.inputs[place].read(&self.memory);
            }
            !overlaps
        });
    }

    /// The op's route, to an exchange that is then in flight.
    fn exchange(&mut self, rank: WorldRank, id: OpId, transfer: &Transfer) -> Option<Route> {
        let route = Route::of(self.job, rank, id, transfer)?;
        self.in_flight.entry(route.exchange).or_insert_with(|| Exchange {
            inputs: vec![Input::Zeros; route.inputs],
            unfinished: route.parties,
            ..Exchange::default()
        });
        Some(route)
    }

    fn post(&mut self, rank: WorldRank, op: OpId, read_now: bool) {
        let transfer = self.job.transfer(rank, op);
        if let Some((peer, into)) = self.job.put_target(rank, op) {
            let bytes = transfer.input.map(|from| self.memory.read(rank, from).to_vec());
            self.before_write(peer, into);
            return put(self.memory.write(peer, into), bytes.as_deref());
        }
        let Some((region, route)) = transfer.input.zip(self.exchange(rank, op, &transfer)) else {
            return;
        };
        let exchange = self.in_flight.entry(route.exchange).or_default();
        exchange.inputs[route.place] = Input::Unread(rank, region);
        let is_large = transfer.verb == Verb::AllReduce && region.len >= LAZY_ELEMENTS;
        exchange.outputs.extend(transfer.output.filter(|_| is_large).map(|output| (route.place, output)));
        if read_now {
            self.read(route.exchange, route.place);
        }
    }

    /// Does nothing unless every member has an output, and its input still in its memory.
    fn deliver_to_all(&mut self, key: ExchangeId, transfer: &Transfer) {
        let exchange = self.in_flight.entry(key).or_default();
        let mut outputs = std::mem::take(&mut exchange.outputs);
        if !self.may_write_early || outputs.len() < exchange.inputs.len() {
            return;
        }
        outputs.sort_unstable_by_key(|&(place, _)| place);
        let member = |(input, (_, output)): (&Input, _)| match *input {
            Input::Unread(rank, input) => Some((rank, output, Some(input).filter(|&input| input != output))),
            _ => None,
        };
        let members: Option<Vec<_>> = exchange.inputs.iter().zip(outputs).map(member).collect();
        let Some(members) = members else { return };
        exchange.inputs.fill(Input::Zeros);
        exchange.is_delivered = true;
        let mut regions = Vec::new();
        for &(rank, output, input) in &members {
            self.before_write(rank, output);
            regions.extend([output].into_iter().chain(input).map(|region| (rank, region)));
        }
        let mut slices = self.memory.write_all(&regions).into_iter();
        let mut next = || slices.next().expect("one for each region");
        let members =
            members.iter().map(|member| Member { output: next(), input: member.2.map(|_| &*next()) });
        all_reduce(transfer.dtype, transfer.op, members.collect());
    }

    fn finish(&mut self, rank: WorldRank, op: OpId) {
        let transfer = self.job.transfer(rank, op);
        let Some(route) = self.exchange(rank, op, &transfer) else { return };
        let (key, me) = (route.exchange, route.place);
        if transfer.verb == Verb::AllReduce {
            self.deliver_to_all(key, &transfer);
        }
        let exchange = self.in_flight.entry(key).or_default();
        let result = (transfer.output.filter(|_| !exchange.is_delivered))
            .map(|output| (output, exchange.result(&self.memory, &transfer, &route, &mut self.spare)));
        exchange.unfinished -= 1;
        if exchange.unfinished == 0 {
            self.in_flight.remove(&key);
        } else if transfer.input.is_some() && exchange.reduced.is_none() {
            // Once this op is over, its rank may write where its input was.
            self.read(key, me);
        }
        if let Some((output, bytes)) = result {
            self.before_write(rank, output);
            put(self.memory.write(rank, output), Some(&bytes));
            Rc::into_inner(bytes).into_iter().for_each(|bytes| self.spare = bytes);
        }
    }
}

impl Exchange {
    fn result(
        &mut self,
        memory: &Memory,
        transfer: &Transfer,
        route: &Route,
        spare: &mut Vec<u8>,
    ) -> Rc<Vec<u8>> {
        if let Some(result) = &self.reduced {
            return result.clone();
        }
        let size = transfer.size_bytes() as usize;
        let parts =
            self.inputs[route.sources.clone()].iter().map(|input| input.part(memory, route.part, size));
        let total = if transfer.verb.reduces() { size } else { parts.len() * size };
        let mut bytes = if spare.len() == total { std::mem::take(spare) } else { vec![0; total] };
        match transfer.verb.reduces() {
            true => reduce(transfer.dtype, transfer.op, &Vec::from_iter(parts), &mut bytes),
            false => bytes.chunks_exact_mut(size).zip(parts).for_each(|(to, from)| put(to, from)),
        }
        if transfer.verb != Verb::AllReduce {
            return Rc::new(bytes);
        }
        // Nobody needs the inputs any more.
        self.inputs.fill(Input::Zeros);
        self.reduced.insert(Rc::new(bytes)).clone()
    }
}
