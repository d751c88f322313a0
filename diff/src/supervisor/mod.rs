//! The one supervisor of every backend's workers: their processes, deadlines and clean-up.
//!
//! Each worker has one socket to the supervisor, and exits when that closes. So none outlives the
//! command even if it is killed, and no signal handler is needed. What the workers are asked, and
//! whether they were right, is decided in `crate::trial`.

mod agent;
mod exchange;
mod fork_server;
mod launcher;
mod link;
mod local_workers;
mod log;
mod rendezvous;
mod stillness;
mod worker_set;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use crate::trial::{Assignment, Backend, Hardware, Outcome, Position, Trial};
use collcheck_backend_nccl::protocol::Cause;
use collcheck_backend_nccl::{Placement, Topology};
use collcheck_verify::Verdict;
use serde::Serialize;

pub use agent::serve;
pub use collcheck_backend_nccl::Unavailable;
pub use launcher::Launch;

use local_workers::LocalWorkers;
use worker_set::{Kind, WorkerSet};

/// Idle sets are ended, oldest first, to keep the number of all their workers within this.
const MOST_KEPT_WORKERS: usize = 24;
/// Sets of workers on the software device differ by transport too, so more are kept, but only within this memory.
const MOST_KEPT_SOFTWARE_WORKERS: usize = 54;
const MOST_IDLE_SOFTWARE_BYTES: u64 = 3 << 30;

/// How many deadlines a run gets before a hang is held against a `safe` verdict.
const PATIENCE: u32 = 6;

#[derive(Clone, Debug)]
pub struct WorkerSettings {
    pub backend: Backend,
    /// The `collcheck` binary, which is also the NCCL worker.
    pub exe: PathBuf,
    pub python: PathBuf,
    pub nccl_library: Option<PathBuf>,
    /// Whether workers write to our standard error.
    pub show_output: bool,
    /// By rank, where NCCL writes its log. A rank past the end has none.
    pub logs: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// For a run in which no rank gets any further. The software device needs none.
    pub hang: Duration,
    /// For starting a worker, and for each step of setting up and tearing down.
    pub setup: Duration,
}

/// What the workers say that they run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Library {
    pub hardware: Hardware,
    pub name: String,
    pub version: String,
    pub devices: BTreeSet<String>,
}

/// A machine that can run workers: this one, or another's by way of its agent.
trait Site {
    /// The worker's id, and the socket to it.
    fn start(&mut self, place: Placement) -> Result<(u32, OwnedFd), Unavailable>;
    /// Whether the worker is known to be computing, or waiting for a processor.
    fn is_busy(&mut self, worker: u32) -> bool;
    /// Kills the worker and waits for it. Says how it ended, with the last of its output.
    fn end(&mut self, worker: u32) -> String;
}

/// This machine alone, or one site for each of a launcher's ranks.
struct Sites {
    all: Vec<Box<dyn Site>>,
    launch: Option<Launch>,
}

pub struct Supervisor {
    backend: Backend,
    sites: Sites,
    deadlines: Deadlines,
    /// The most recently used is last.
    worker_sets: Vec<WorkerSet>,
    library: Option<Library>,
}

fn setup_failure(reason: String) -> Unavailable {
    Unavailable::new(reason, "`--show-worker-output` shows all that the workers print")
}

impl std::fmt::Display for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let devices = Vec::from_iter(self.devices.clone()).join(", ");
        write!(f, "{} ({}), ", self.name, self.version)?;
        match self.hardware {
            Hardware::Gpu => write!(f, "on a GPU: {devices}"),
            Hardware::SoftwareDevice => write!(f, "on the software device, not a GPU"),
            Hardware::Cpu | Hardware::TestDouble => write!(f, "{devices}"),
        }
    }
}

impl Sites {
    fn of(&mut self, rank: usize) -> &mut dyn Site {
        self.all[if self.launch.is_some() { rank } else { 0 }].as_mut()
    }
}

impl Supervisor {
    /// No worker starts until one is needed. Under a launcher this waits for the other ranks.
    pub fn new(
        settings: &WorkerSettings,
        deadlines: Deadlines,
        launch: Option<Launch>,
    ) -> Result<Self, Unavailable> {
        let mut all: Vec<Box<dyn Site>> =
            vec![Box::new(LocalWorkers::new(settings, deadlines, launch.as_ref()))];
        if let Some(launch) = &launch {
            all.extend(
                agent::gather(launch, deadlines)?.into_iter().map(|agent| Box::new(agent) as Box<dyn Site>),
            );
        }
        Ok(Self {
            backend: settings.backend,
            sites: Sites { all, launch },
            deadlines,
            worker_sets: Vec::new(),
            library: None,
        })
    }

    /// `None` until a worker has started.
    pub fn library(&self) -> Option<&Library> {
        self.library.as_ref()
    }

    /// Runs a trial, and waits the longer for it if the simulator says that it must finish. The
    /// software device takes a topology.
    pub fn run(&mut self, trial: &Trial, topology: Option<Topology>) -> Result<Outcome, Unavailable> {
        self.run_within(trial, topology, if trial.verdict == Verdict::Safe { PATIENCE } else { 1 })
    }

    /// Calls it a hang after so many deadlines.
    pub fn run_within(
        &mut self,
        trial: &Trial,
        topology: Option<Topology>,
        patience: u32,
    ) -> Result<Outcome, Unavailable> {
        let deadlines = Deadlines { hang: self.deadlines.hang * patience, ..self.deadlines };
        let (controls, shares_threads) = (trial.controls, trial.drivers.is_some());
        let topology = topology.map(|topology| Topology { controls, shares_threads, ..topology });
        let assignments = trial.drivers.as_ref().map_or(&trial.assignments, |drivers| &drivers.assignments);
        let kind = Kind { size: trial.assignments.len(), warm: trial.assignments[0].task.warm, topology };
        loop {
            let (mut worker_set, is_new) = self.workers_for(kind, assignments)?;
            let outcome = exchange::run(&mut worker_set, &mut self.sites, assignments, deadlines);
            let outcome = outcome.map(|outcome| trial.by_rank(outcome));
            if matches!(outcome, Ok(Outcome::Finished(_))) && !trial.has_crash() && !shares_threads {
                self.worker_sets.push(worker_set);
                return outcome;
            }
            worker_set.end(&mut self.sites);
            match outcome? {
                outcome @ Outcome::Failed { cause: Cause::Unsupported, .. } => return Ok(outcome),
                // Workers that were used before get the benefit of the doubt.
                Outcome::Failed { position: Position::SetUp, .. } if !is_new => {}
                Outcome::Failed { position: Position::SetUp, rank, message, .. } => {
                    return Err(setup_failure(format!("rank {rank} could not set up: {message}")));
                }
                outcome => return Ok(outcome),
            }
        }
    }

    pub fn end_idle_workers(&mut self) {
        self.worker_sets.drain(..).for_each(|worker_set| worker_set.end(&mut self.sites));
    }

    /// Also says whether it is new.
    fn workers_for(
        &mut self,
        kind: Kind,
        assignments: &[Assignment],
    ) -> Result<(WorkerSet, bool), Unavailable> {
        let found = self
            .worker_sets
            .iter()
            .position(|worker_set| worker_set.kind == kind)
            .map(|found| self.worker_sets.remove(found));
        while !self.worker_sets.is_empty() && self.keeps_too_many(kind) {
            self.worker_sets.remove(0).end(&mut self.sites);
        }
        if let Some(worker_set) = found {
            return Ok((worker_set, false));
        }
        let ranks = assignments.iter().map(|assignment| assignment.task.rank);
        let (worker_set, library) = WorkerSet::start(&mut self.sites, kind, ranks, self.deadlines.setup)?;
        let hardware = self.backend.hardware(&library.name);
        let known = self.library.get_or_insert_with(|| Library { hardware, ..library.clone() });
        known.devices.extend(library.devices);
        Ok((worker_set, true))
    }

    /// Beside a set of workers of this kind.
    fn keeps_too_many(&self, kind: Kind) -> bool {
        let workers = self.worker_sets.iter().map(WorkerSet::size).sum::<usize>() + kind.size;
        if kind.topology.is_none() {
            return workers > MOST_KEPT_WORKERS;
        }
        let idle_bytes: u64 =
            self.worker_sets.iter().flat_map(WorkerSet::workers).map(local_workers::memory_bytes).sum();
        workers > MOST_KEPT_SOFTWARE_WORKERS || idle_bytes > MOST_IDLE_SOFTWARE_BYTES
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.end_idle_workers();
    }
}
