//! One schedule in one mode: each worker's task, and what became of them.

use std::sync::Arc;

use collcheck_backend_nccl::Controls;
use collcheck_backend_nccl::protocol::{Call, Cause, Task, Transport};
use collcheck_sim::program::{Action, Program};
use collcheck_sim::run::Memory;
use collcheck_sim::{CallPos, Problem, WorldRank};
use serde::{Deserialize, Serialize};

use super::drivers::Drivers;
use super::layout::{GUARD_BYTES, Layout};
use super::rewrite::declare_private_memory;
use super::support::{graph_settings, has_windows};
use super::translate::{private_bytes, translate};
use super::undefined::Undefined;
use super::{Backend, Handling, Mode, Simulator, Skip, Subject, TrialSettings};
use collcheck_sim::text::bytes;
use collcheck_verify::Verdict;

pub struct Trial {
    /// Of the schedule as the mode has changed it.
    pub verdict: Verdict,
    /// By rank.
    pub assignments: Vec<Assignment>,
    /// With a `shared_thread`, what its workers get in place of those.
    pub drivers: Option<Drivers>,
    pub controls: Controls,
    needs_sockets: bool,
    /// Only there does NCCL make windows and one-sided calls on the software device.
    pub needs_peer_memory: bool,
    pub(super) may_fail: bool,
    pub(super) layouts: Vec<Layout>,
    origins: Vec<Vec<CallPos>>,
}

pub struct Assignment {
    pub task: Task,
    /// The first contents of the task's buffers, end to end.
    pub contents: Arc<Vec<u8>>,
}

/// What the workers did.
#[derive(Debug)]
pub enum Outcome {
    /// With each rank's buffers, end to end; none for one that crashed.
    Finished(Vec<Vec<u8>>),
    /// With each rank's position at the deadline.
    Hung(Vec<Position>),
    /// The library reported an error, or a worker died.
    Failed { rank: u32, position: Position, message: String, cause: Cause },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Finished,
    Hung,
    Failed,
}

/// How far a worker has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    SetUp,
    /// An index into its task's calls; their number stands for the last wait for the device.
    At(u32),
    /// Its shared thread is at a call of this other rank.
    Behind(u32),
    Finished,
    Crashed,
}

impl Outcome {
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Failed { cause: Cause::Fault, .. })
    }

    pub fn ending(&self) -> Ending {
        match self {
            Self::Finished(_) => Ending::Finished,
            Self::Hung(_) => Ending::Hung,
            Self::Failed { .. } => Ending::Failed,
        }
    }
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Hung => "hung",
            Self::Failed => "failed",
        }
    }
}

impl Trial {
    pub fn new(
        subject: &Subject,
        mode: Mode,
        settings: &TrialSettings,
        simulator: Simulator,
    ) -> Result<Self, Skip> {
        Self::handled(subject, &mode.handling(&subject.program, settings)?, settings, simulator)
    }

    pub fn handled(
        subject: &Subject,
        handling: &Handling,
        settings: &TrialSettings,
        simulator: Simulator,
    ) -> Result<Self, Skip> {
        let unfit = |problem: Box<Problem>| Skip::because(format!("cannot be set up: {}", problem.message));
        settings.backend.admit(&subject.program)?;
        let variant = handling.change.variant(subject).map_err(unfit)?;
        let changed = variant.as_ref().unwrap_or(subject);
        let (declared, shared_bytes) = match handling.shares_private_memory {
            true => (
                None,
                changed
                    .program
                    .ranks()
                    .map(|rank| 2 * private_bytes(&changed.program, rank))
                    .fold(0, u64::saturating_add),
            ),
            false => (declare_private_memory(changed).map_err(unfit)?, 0),
        };
        let complete = declared.as_ref().unwrap_or(changed);
        let program = &complete.program;
        let limit = settings.memory_limit_bytes;
        if Memory::size_bytes(program)
            .map_err(unfit)?
            .saturating_add(added_bytes(program))
            .saturating_add(shared_bytes)
            > limit
        {
            return Err(Skip::because(format!(
                "its buffers are past the `--memory-limit` of {}",
                bytes(limit)
            )));
        }

        let prediction = simulator(complete, settings.data_seed, handling.assumed).map_err(unfit)?;
        match prediction.verdict {
            Verdict::Inconclusive => return Err(Skip::because("the simulator has no verdict")),
            Verdict::Invalid if !settings.run_invalid => {
                return Err(Skip::because("invalid, which only `--run-invalid` runs"));
            }
            _ => {}
        }
        let needs_peer_memory = settings.backend == Backend::NcclCpu && has_windows(program);
        if needs_peer_memory && handling.needs_sockets {
            return Err(Skip::because(
                "its windows need peer memory, over which a warm teardown would wait for more",
            ));
        }
        let [without_graph_mixing, without_graph_ordering] = graph_settings(program)?.map(|is_on| !is_on);
        let (assignments, layouts, origins) = Default::default();
        let mut trial = Self {
            verdict: prediction.verdict,
            controls: Controls { without_graph_mixing, without_graph_ordering, ..handling.controls },
            needs_sockets: handling.needs_sockets,
            needs_peer_memory,
            may_fail: prediction.may_fail,
            assignments,
            drivers: None,
            layouts,
            origins,
        };
        let undefined = Undefined::find(program, prediction.has_values);
        for rank in program.ranks() {
            let line = |at| subject.source.line(subject.program.call(rank, at).span);
            let translation = translate(
                program,
                &prediction,
                &undefined,
                rank,
                handling,
                subject.program.buffers.len(),
                line,
            );
            let contents = Arc::new(translation.memory.first);
            trial.assignments.push(Assignment { task: translation.task, contents });
            trial.layouts.push(translation.memory.layout);
            trial.origins.push(translation.origins);
        }
        trial.drivers = Drivers::new(program, &trial.assignments, &trial.origins);
        Ok(trial)
    }

    /// `wanted`, unless that would add a wait which the verdict does not have.
    pub fn transport(&self, wanted: Transport) -> Transport {
        match wanted {
            _ if self.needs_peer_memory => Transport::P2p,
            _ if self.needs_sockets => Transport::Socket,
            _ => wanted,
        }
    }

    /// From what the workers did.
    pub fn by_rank(&self, outcome: Outcome) -> Outcome {
        match &self.drivers {
            Some(drivers) => drivers.by_rank(outcome, &self.assignments),
            None => outcome,
        }
    }

    /// Why this run can be neither held against the verdict nor counted for it. `safe` says that no
    /// rank gets stuck, and leaves open whether NCCL notices a lost peer first.
    pub fn excuse(&self, outcome: &Outcome) -> Option<Skip> {
        if let Outcome::Failed { cause: Cause::Unsupported, message, .. } = outcome {
            return Some(Skip::because(message));
        }
        let is_cut_short =
            self.verdict == Verdict::Safe && matches!(outcome, Outcome::Failed { cause: Cause::Loss, .. });
        is_cut_short.then(|| {
            Skip::because("NCCL noticed a lost peer, and failed a later call, such as an aborting shrink, with that asynchronous error")
        })
    }

    /// Whether a worker is gone after it.
    pub fn has_crash(&self) -> bool {
        self.assignments.iter().any(|assignment| assignment.task.calls.contains(&Call::Crash))
    }

    /// Each rank's last call after a hang, or the error.
    pub fn notes(&self, subject: &Subject, outcome: &Outcome) -> Vec<String> {
        match outcome {
            Outcome::Finished(_) => Vec::new(),
            Outcome::Hung(positions) => {
                (0..).zip(positions).map(|(rank, &position)| self.describe(subject, rank, position)).collect()
            }
            Outcome::Failed { rank, position, message, .. } => {
                vec![format!("{}: {message}", self.describe(subject, *rank, *position))]
            }
        }
    }

    /// Such as "rank 1 is in `sync` on line 7". `subject` is the one that the trial was made from.
    fn describe(&self, subject: &Subject, rank: u32, position: Position) -> String {
        let (origins, rank) = (&self.origins[rank as usize], WorldRank(rank));
        let show = |at| subject.show(rank, at);
        match position {
            Position::SetUp => format!("rank {rank} is setting up"),
            Position::Behind(other) => format!("rank {rank} waits for its thread, which rank {other} holds"),
            Position::Finished => format!("rank {rank} has finished"),
            Position::Crashed => format!("rank {rank} has crashed"),
            Position::At(index) => match (origins.get(index as usize), origins.last()) {
                (Some(&at), _) => format!("rank {rank} is in {}", show(at)),
                (None, Some(&last)) => {
                    format!("rank {rank} waits for its streams after its last call, {}", show(last))
                }
                (None, None) => format!("rank {rank} has no calls"),
            },
        }
    }
}

/// At most what the translation adds to the declared buffers: guards, and room for copies.
fn added_bytes(program: &Program) -> u64 {
    let guards = 2 * GUARD_BYTES as u64;
    let calls = program.ranks().flat_map(|rank| program.calls(rank));
    let regions = calls.flat_map(|(_, call)| match call.action.written() {
        Action::Compute { reads, writes, .. } => reads.iter().chain(&writes[..]),
        Action::Copy { from, to, .. } if from.buffer == to.buffer => {
            std::slice::from_ref(from).iter().chain(&[][..])
        }
        _ => [].iter().chain(&[][..]),
    });
    let declared = guards * (program.buffers.len() * program.world_size()) as u64;
    regions.fold(declared, |total, region| {
        total.saturating_add(
            guards + region.len * program.buffers[region.buffer.index()].dtype.size_bytes() as u64,
        )
    })
}
