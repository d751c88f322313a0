//! A hang, saved so that it can be replayed.
//!
//! The conditions of a run say all, with the few moves that must come late: no list of steps is
//! needed. A witness holds its schedule, and names things as that does, not by the simulator's ids.

use std::sync::Arc;

use collcheck_sim::machine::{ChoicePolicy, CommOrder, Conditions, Machine, Turn};
use collcheck_sim::plan::{Job, Slots, StepKind};
use collcheck_sim::program::Program;
use collcheck_sim::syntax::json;
use collcheck_sim::{CallPos, CommId, Favour, IndexMap, OpId, Problem, Result, Source, StepId, WorldRank};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

const FORMAT: u64 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    format: u64,
    pub without: Vec<Favour>,
    buffer_limit: u64,
    /// Whether the other favours go only as far as NCCL's channels are sure to let them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    tight: bool,
    /// Where the order of a kernel's peers matters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ranks_per_host: Option<u32>,
    /// The operation whose data never arrives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lost: Option<Lost>,
    #[serde(default)]
    slots: Option<u32>,
    /// A crash that is not in the schedule.
    #[serde(default)]
    crash: Option<Crash>,
    /// `None` is the order of first use.
    communicator_order: Option<Vec<NamedComm>>,
    #[serde(default)]
    late: Vec<LateMove>,
    /// Canonical text, with overrides applied.
    pub schedule: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Crash {
    rank: u32,
    before_call: u32,
}

/// A move of the call at this position; for a launch or a kernel, its first call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LateMove {
    rank: u32,
    call: u32,
    what: Moment,
    #[serde(default, skip_serializing_if = "is_zero")]
    part: u32,
}

fn is_zero(part: &u32) -> bool {
    *part == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Moment {
    /// The call takes effect.
    Effect,
    /// Its kernel starts.
    Start,
    /// The host comes to a barrier, an `init`, a `finalize` or a `destroy`.
    Arrival,
    /// An abort or a crash happens.
    Stop,
}

impl Moment {
    fn of(kind: StepKind) -> Option<Self> {
        match kind {
            StepKind::Launch(_) | StepKind::Issue => Some(Self::Effect),
            StepKind::Kernel(_) => Some(Self::Start),
            StepKind::Meet { .. } => Some(Self::Arrival),
            StepKind::Stop(_) | StepKind::Crash => Some(Self::Stop),
            _ => None,
        }
    }
}

/// The communicator that `name` stands for on `rank`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedComm {
    name: String,
    rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Lost {
    rank: u32,
    call: u32,
    part: u32,
}

impl Witness {
    pub(crate) fn new(stuck: &Machine<'_>, schedule: String) -> Self {
        let (job, conditions) = (stuck.job, stuck.conditions());
        let communicator_order = match &conditions.comm_order {
            CommOrder::Shared(places) => Some(named_order(job, places)),
            _ => None,
        };
        let named = |&Turn { rank, step, part }: &Turn| {
            let step = job.plan(rank).step(step);
            Some(LateMove { rank: rank.0, call: step.call.0, what: Moment::of(step.kind)?, part })
        };
        let late = match &conditions.choice_policy {
            ChoicePolicy::Picked { late, .. } => late.iter().filter_map(named).collect(),
            _ => Vec::new(),
        };
        Self {
            format: FORMAT,
            without: conditions.withheld.iter().collect(),
            buffer_limit: conditions.buffer_limit_bytes,
            tight: conditions.is_tight,
            ranks_per_host: job.ranks_per_host,
            lost: conditions.lost.map(|(rank, op)| {
                let op = job.plan(rank).op(op);
                Lost { rank: rank.0, call: op.call.0, part: op.part }
            }),
            slots: conditions.active_slots().map(|slots| slots.count),
            crash: None,
            communicator_order,
            late,
            schedule,
        }
    }

    pub(crate) fn with_crash(self, rank: WorldRank, at: CallPos) -> Self {
        Self { crash: Some(Crash { rank: rank.0, before_call: at.0 }), ..self }
    }

    pub fn to_json(&self) -> String {
        json::write(self)
    }

    pub fn from_json(source: &Source) -> Result<Self> {
        let witness: Self = json::read(source, "witness", FORMAT)?;
        match witness.slots {
            Some(0) => Err(Problem::new("the witness has 0 slots")),
            _ => Ok(witness),
        }
    }

    pub fn adds_crash(&self) -> bool {
        self.crash.is_some()
    }

    /// Whether the two are of the same calls, with the same crash if any.
    pub fn crashes_like(&self, other: &Self) -> bool {
        self.crash == other.crash
    }

    /// Calls `visit` with the program that hangs: the schedule's, with the witness's crash.
    pub fn with_program<T>(&self, program: &mut Program, visit: impl FnOnce(&Program) -> T) -> Result<T> {
        let Some(Crash { rank, before_call }) = self.crash else { return Ok(visit(program)) };
        match program.can_crash(WorldRank(rank), CallPos(before_call)) {
            true => Ok(program.with_crash(WorldRank(rank), CallPos(before_call), visit)),
            false => Err(Problem::new(format!(
                "the witness has rank {rank} crash before its call {before_call}, which it cannot"
            ))),
        }
    }

    /// The job as it is placed on hosts, and the conditions of the run.
    pub fn setting<'j>(&self, job: &'j Job<'j>) -> Result<(&'j Job<'j>, Conditions)> {
        let Some(size) = self.ranks_per_host else { return Ok((job, self.conditions(job)?)) };
        let placed = job.placements.iter().find(|placed| placed.ranks_per_host == Some(size));
        let placed = placed.ok_or_else(|| {
            Problem::new(format!(
                "the witness has {size} ranks on each host, which is no placement of its schedule"
            ))
        })?;
        Ok((placed, self.conditions(placed)?))
    }

    fn conditions(&self, job: &Job<'_>) -> Result<Conditions> {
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
        let mut steps: FxHashMap<usize, FxHashMap<(u32, Moment), StepId>> = FxHashMap::default();
        let turn = |&LateMove { rank, call, what, part }: &LateMove| {
            let found = world_rank(rank).and_then(|rank| {
                let steps = steps.entry(job.plan_index(rank)).or_insert_with(|| {
                    let all = job.plan(rank).steps.iter().enumerate();
                    all.filter_map(|(id, step)| {
                        Some(((step.call.0, Moment::of(step.kind)?), StepId::new(id)))
                    })
                    .collect()
                });
                Some(Turn { rank, step: *steps.get(&(call, what))?, part })
            });
            found.ok_or_else(|| {
                Problem::new(format!(
                    "the witness delays a move of rank {rank}'s call {call}, and there is none"
                ))
            })
        };
        let lost = |Lost { rank, call, part }| {
            let found = world_rank(rank).and_then(|rank| {
                let op = job.plan(rank).ops.iter().position(|op| (op.call.0, op.part) == (call, part))?;
                job.stops_of_senders(rank, OpId::new(op)).next().map(|_| (rank, OpId::new(op)))
            });
            found.ok_or_else(|| {
                Problem::new(format!(
                    "the witness has rank {rank}'s call {call} lose its data, and no stop can do that"
                ))
            })
        };
        Ok(Conditions {
            comm_order,
            lost: self.lost.map(lost).transpose()?,
            is_tight: self.tight,
            slots: self.slots.map(|count| Arc::new(Slots::new(job, count))),
            choice_policy: ChoicePolicy::late(self.late.iter().map(turn).collect::<Result<_>>()?),
            ..Conditions::new(self.without.iter().copied().collect(), self.buffer_limit)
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
