//! What each operation delivers, and when it touches memory.
//!
//! An operation reads its input at some moment between being posted and finishing, and writes its
//! output when it finishes. The seed picks the moment, so that races show. Private memory is zeros.

use rustc_hash::FxHashMap;

use super::element::{Element, with_element};
use super::{ExchangeId, Memory, Route, Seeded};
use crate::machine::Event;
use crate::plan::Job;
use crate::program::{Action, Region, Transfer};
use crate::{DType, OpId, ReduceOp, Verb, WorldRank};

pub(super) struct Data<'j> {
    job: &'j Job<'j>,
    pub memory: Memory,
    in_flight: FxHashMap<ExchangeId, Exchange>,
}

#[derive(Default)]
struct Exchange {
    /// By communicator rank; a message has one.
    inputs: Vec<Input>,
    unfinished: usize,
    /// An all-reduce is computed once, so all ranks get the same bits.
    reduced: Option<Vec<u8>>,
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

pub(super) fn put(to: &mut [u8], from: Option<&[u8]>) {
    match from {
        Some(from) => to.copy_from_slice(from),
        None => to.fill(0),
    }
}

impl<'j> Data<'j> {
    pub fn new(job: &'j Job<'j>, memory: Memory) -> Self {
        Self { job, memory, in_flight: FxHashMap::default() }
    }

    pub fn observe(&mut self, event: Event, seeded: &mut Seeded) {
        match event {
            Event::Stepped(rank, step) => {
                let (program, at) = (self.job.program, self.job.plan(rank).step(step).call);
                match &program.call(rank, at).action {
                    Action::Compute { reads, writes, tag, .. } => {
                        // Without a tag each is a function of its own, so that two writers differ.
                        let function = tag.map_or(at.0.to_string(), |tag| program.names.show(tag));
                        self.memory.compute(rank, &function, reads, writes);
                    }
                    Action::Copy { from, to, .. } => self.memory.copy(rank, Some(*from), *to),
                    // A collective of one member.
                    other => other.parts().for_each(|part| {
                        part.output.into_iter().for_each(|to| self.memory.copy(rank, part.input, to))
                    }),
                }
            }
            Event::Posted(rank, ops) => ops.for_each(|op| self.post(rank, OpId(op), seeded.below(2) == 0)),
            Event::Finished(rank, ops) => {
                seeded.shuffled(ops.map(OpId)).into_iter().for_each(|op| self.finish(rank, op))
            }
        }
    }

    /// The op's route, to an exchange that is then in flight.
    fn exchange(&mut self, rank: WorldRank, id: OpId, transfer: &Transfer) -> Option<Route> {
        let route = Route::of(self.job, rank, id, transfer)?;
        self.in_flight.entry(route.exchange).or_insert_with(|| Exchange {
            inputs: vec![Input::Zeros; route.inputs],
            unfinished: route.parties,
            reduced: None,
        });
        Some(route)
    }

    fn post(&mut self, rank: WorldRank, op: OpId, read_now: bool) {
        let transfer = self.job.transfer(rank, op);
        let Some((region, route)) = transfer.input.zip(self.exchange(rank, op, &transfer)) else {
            return;
        };
        let input = &mut self.in_flight.entry(route.exchange).or_default().inputs[route.place];
        *input = Input::Unread(rank, region);
        if read_now {
            input.read(&self.memory);
        }
    }

    fn finish(&mut self, rank: WorldRank, op: OpId) {
        let transfer = self.job.transfer(rank, op);
        let Some(route) = self.exchange(rank, op, &transfer) else { return };
        let (key, me) = (route.exchange, route.place);
        let exchange = self.in_flight.entry(key).or_default();
        let result = transfer.output.map(|output| (output, exchange.result(&self.memory, &transfer, &route)));
        exchange.unfinished -= 1;
        if exchange.unfinished == 0 {
            self.in_flight.remove(&key);
        } else if transfer.input.is_some() && exchange.reduced.is_none() {
            // Once this op is over, its rank may write where its input was.
            exchange.inputs[me].read(&self.memory);
        }
        if let Some((output, bytes)) = result {
            self.memory.write(rank, output).copy_from_slice(&bytes);
        }
    }
}

impl Exchange {
    fn result(&mut self, memory: &Memory, transfer: &Transfer, route: &Route) -> Vec<u8> {
        let size = transfer.size_bytes() as usize;
        let parts =
            || self.inputs[route.sources.clone()].iter().map(|input| input.part(memory, route.part, size));
        let reduced = || reduce(transfer.dtype, transfer.op, &Vec::from_iter(parts()), size);
        match transfer.verb {
            Verb::AllReduce => self.reduced.get_or_insert_with(reduced).clone(),
            verb if verb.reduces() => reduced(),
            _ => {
                let mut bytes = vec![0; route.sources.len() * size];
                bytes.chunks_exact_mut(size).zip(parts()).for_each(|(to, from)| put(to, from));
                bytes
            }
        }
    }
}

/// Folds in communicator-rank order. NCCL's order varies with its algorithm and the offset.
fn reduce(dtype: DType, op: ReduceOp, inputs: &[Option<&[u8]>], size_bytes: usize) -> Vec<u8> {
    let (zeros, members) = (vec![0; size_bytes], inputs.len() as u32);
    let mut result = vec![0; size_bytes];
    with_element!(dtype, T => {
        let scaled = |bytes: &[u8]| if op == ReduceOp::Avg { T::load(bytes).before_avg(members) } else { T::load(bytes) };
        for (member, input) in inputs.iter().enumerate() {
            for (sum, next) in result.chunks_exact_mut(T::SIZE).zip(input.unwrap_or(&zeros).chunks_exact(T::SIZE)) {
                let value = if member == 0 { scaled(next) } else { T::load(sum).combine(op, scaled(next)) };
                value.store(sum);
            }
        }
        if op == ReduceOp::Avg {
            result.chunks_exact_mut(T::SIZE).for_each(|sum| T::load(sum).after_avg(members).store(sum));
        }
    });
    result
}
