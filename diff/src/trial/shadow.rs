//! Follows the float bounds through a simulated run, from each reduction to wherever its result
//! is copied, sent or reduced again.

use collcheck_sim::float::is_float;
use collcheck_sim::plan::Job;
use collcheck_sim::program::Region;
use collcheck_sim::run::{ExchangeId, Memory, Route};
use collcheck_sim::{BufferId, OpId, WorldRank};
use rustc_hash::FxHashMap;

use super::bound::{Operand, Rounding, float};
use super::predict::region_bytes;

/// A radius for each element, or `None` where all are 0.
pub(super) type Radii = Option<Vec<f64>>;

#[derive(Default)]
pub(super) struct Shadow {
    /// A buffer's elements past the end of its entry are exact.
    pub radii: FxHashMap<(WorldRank, BufferId), Vec<f64>>,
    /// By exchange and place. Private memory is zeros, and has no entry.
    inputs: FxHashMap<(ExchangeId, usize), Input>,
}

struct Input {
    /// Empty unless it is reduced.
    bytes: Vec<u8>,
    radii: Radii,
}

impl Shadow {
    pub fn read(&self, rank: WorldRank, region: Region) -> Radii {
        let known = self.radii.get(&(rank, region.buffer))?;
        some_inexact(region.range().map(|at| known.get(at as usize).copied().unwrap_or(0.0)).collect())
    }

    pub fn write(&mut self, rank: WorldRank, region: Region, radii: Radii) {
        let (start, end) = (region.start as usize, region.range().end as usize);
        match radii {
            Some(radii) => {
                let known = self.radii.entry((rank, region.buffer)).or_default();
                known.resize(known.len().max(end), 0.0);
                known[start..end].copy_from_slice(&radii);
            }
            None => {
                let known = self.radii.get_mut(&(rank, region.buffer)).into_iter().flatten();
                known.take(end).skip(start).for_each(|radius| *radius = 0.0);
            }
        }
    }

    pub fn post(&mut self, job: &Job<'_>, rank: WorldRank, id: OpId, memory: &Memory) {
        let transfer = job.transfer(rank, id);
        let Some(region) = transfer.input.filter(|_| is_float(transfer.dtype)) else {
            return;
        };
        let Some(route) = Route::of(job, rank, id, &transfer) else { return };
        let bytes =
            if transfer.verb.reduces() { region_bytes(job.program, memory, rank, region) } else { &[] };
        self.inputs.insert(
            (route.exchange, route.place),
            Input { bytes: bytes.to_vec(), radii: self.read(rank, region) },
        );
    }

    pub fn finish(&mut self, job: &Job<'_>, rank: WorldRank, id: OpId) {
        let transfer = job.transfer(rank, id);
        let Some((output, format)) = transfer.output.zip(Rounding::of(transfer.dtype)) else { return };
        let Some(route) = Route::of(job, rank, id, &transfer) else { return };
        let inputs: Vec<_> = route.sources.map(|place| self.inputs.get(&(route.exchange, place))).collect();
        let count = transfer.count as usize;
        let start = route.part * count;
        let radius = |input: Option<&Input>, at: usize| {
            input.and_then(|input| input.radii.as_ref()).map_or(0.0, |radii| radii[at])
        };
        let radii = if transfer.verb.reduces() {
            let (size, mut operands) = (transfer.dtype.size_bytes(), Vec::new());
            let reduced = (start..start + count).map(|at| {
                operands.clear();
                operands.extend(inputs.iter().map(|&input| Operand {
                    value:
                        input.map_or(0.0, |input| float(transfer.dtype, &input.bytes[at * size..][..size])),
                    radius: radius(input, at),
                }));
                format.radius(transfer.op, &operands)
            });
            some_inexact(reduced.collect())
        } else if inputs.iter().flatten().any(|input| input.radii.is_some()) {
            let part = |&input| (start..start + count).map(move |at| radius(input, at));
            some_inexact(inputs.iter().flat_map(part).collect())
        } else {
            None
        };
        self.write(rank, output, radii);
    }
}

fn some_inexact(radii: Vec<f64>) -> Radii {
    radii.iter().any(|&radius| radius != 0.0).then_some(radii)
}
