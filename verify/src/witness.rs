//! A hang, saved so that it can be replayed.
//!
//! The machine is confluent, so the conditions of a run say all: no list of steps is needed. A
//! witness holds its schedule, and names things as the schedule does, not by the simulator's ids.

use std::sync::Arc;

use collcheck_sim::machine::{CommOrder, Conditions, Turns};
use collcheck_sim::plan::Job;
use collcheck_sim::syntax::json;
use collcheck_sim::{CommId, Favour, IndexMap, Problem, Result, Source, WorldRank};
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    format: u64,
    pub without: Vec<Favour>,
    buffer_limit: u64,
    /// `None` is the order of first use.
    communicator_order: Option<Vec<NamedComm>>,
    launch_orders: Vec<LaunchOrder>,
    /// Canonical text, with overrides applied.
    pub schedule: String,
}

/// The communicator that `name` stands for on `rank`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedComm {
    name: String,
    rank: u32,
}

/// Overlapping launches of `rank` in the order that they take effect, each by the position of its
/// first call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchOrder {
    rank: u32,
    calls: Vec<u32>,
}

impl Witness {
    pub(crate) fn new(job: &Job<'_>, conditions: &Conditions, schedule: String) -> Self {
        let communicator_order = match &conditions.comm_order {
            CommOrder::Shared(places) => Some(named_order(job, places)),
            _ => None,
        };
        let mut launch_orders = Vec::new();
        if let Turns::Preferred(orders) = &conditions.turns {
            for (&(rank, _), order) in orders.iter().filter(|(_, order)| !order.is_sorted()) {
                let calls = order.iter().map(|&step| job.plan(rank).step(step).call.0).collect();
                launch_orders.push(LaunchOrder { rank: rank.0, calls });
            }
        }
        launch_orders.sort_by(|a, b| (a.rank, &a.calls).cmp(&(b.rank, &b.calls)));
        let (without, buffer_limit) = (conditions.withheld.iter().collect(), conditions.buffer_limit_bytes);
        Self { format: FORMAT, without, buffer_limit, communicator_order, launch_orders, schedule }
    }

    pub fn to_json(&self) -> String {
        json::write(self)
    }

    pub fn from_json(source: &Source) -> Result<Self> {
        json::read(source, "witness", FORMAT)
    }

    pub(crate) fn conditions(&self, job: &Job<'_>) -> Result<Conditions> {
        let comms = &job.program.comms;
        let names: IndexMap<_, _> =
            comms.names().map(|name| (comms.decl(name).name.as_str(), name)).collect();
        let world_rank =
            |rank: u32| Some(WorldRank(rank)).filter(|rank| rank.index() < job.program.world_size());
        let comm = |NamedComm { name, rank }: &NamedComm| {
            let found = names
                .get(name.as_str())
                .zip(world_rank(*rank))
                .and_then(|(&name, rank)| comms.meaning(name, rank));
            found.ok_or_else(|| {
                Problem::new(format!(
                    "the witness names a communicator {name:?} on rank {rank}, and there is none"
                ))
            })
        };
        let comm_order = match &self.communicator_order {
            None => CommOrder::FirstUse,
            Some(order) => CommOrder::starting_with(
                order.iter().map(comm).collect::<Result<Vec<_>>>()?,
                comms.ids().len(),
            ),
        };
        let window = |LaunchOrder { rank, calls }: &LaunchOrder| {
            let found = world_rank(*rank).and_then(|rank| {
                let plan = job.plan(rank);
                plan.windows.iter().enumerate().find_map(|(id, window)| {
                    let mut steps: IndexMap<_, _> =
                        window.steps.iter().map(|(step, _)| (plan.step(*step).call.0, *step)).collect();
                    let order =
                        calls.iter().map(|call| steps.swap_remove(call)).collect::<Option<Vec<_>>>()?;
                    steps.is_empty().then_some(((rank, id as u32), order))
                })
            });
            found.ok_or_else(|| {
                Problem::new(format!(
                    "the witness orders the calls {calls:?} of rank {rank}, which are no overlapping launches"
                ))
            })
        };
        let turns = Turns::Preferred(Arc::new(self.launch_orders.iter().map(window).collect::<Result<_>>()?));
        Ok(Conditions {
            withheld: self.without.iter().copied().collect(),
            buffer_limit_bytes: self.buffer_limit,
            comm_order,
            turns,
        })
    }
}

/// Only the communicators that share a launch with another.
fn named_order(job: &Job<'_>, places: &[u32]) -> Vec<NamedComm> {
    let mut grouped = vec![Vec::new(); job.plans.len()];
    for (plan, names) in job.plans.iter().zip(&mut grouped) {
        names.extend(
            plan.kernels
                .iter()
                .filter(|kernel| plan.launch(kernel.launch).kernels.len() > 1)
                .map(|kernel| kernel.comm),
        );
        names.sort_unstable();
        names.dedup();
    }
    let mut comms: IndexMap<CommId, NamedComm> = IndexMap::default();
    for rank in job.program.ranks() {
        for &name in &grouped[job.plan_index(rank)] {
            let named = || NamedComm { name: job.program.comms.decl(name).name.clone(), rank: rank.0 };
            comms.entry(job.comm(rank, name)).or_insert_with(named);
        }
    }
    comms.sort_by_cached_key(|comm, _| places[comm.index()]);
    comms.into_values().collect()
}
