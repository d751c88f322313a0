//! A run with its preconditions: only a schedule whose calls fit together can be run.

use std::sync::Arc;

use collcheck_sim::machine::{ChoicePolicy, Conditions, Prefer};
use collcheck_sim::plan::{Job, Slots};
use collcheck_sim::program::Program;
use collcheck_sim::run::{self, Memory, Seeded};
use collcheck_sim::{Favours, Result, Source};

use crate::finding::Findings;
use crate::invalid::{checked_job, find_races};
use crate::phrase::CallDescriber;
use crate::picture::Trace;
use crate::search::pass;
use crate::{Finding, Settings, Standing, Witness, explain};

#[derive(Clone, Debug)]
pub struct RunSettings<'a> {
    pub seed: u64,
    /// `None` runs without values.
    pub data_seed: Option<u64>,
    pub withheld: Favours,
    pub buffer_limit_bytes: u64,
    pub slots: Option<u32>,
    /// Replaces the three above, and fixes the choices that the seed would make.
    pub witness: Option<&'a Witness>,
    pub trace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Stuck,
    /// A misuse or a mismatch leaves the calls without a meaning.
    Refused,
}

#[derive(Clone, Debug)]
pub struct Simulation {
    pub ending: Ending,
    pub withheld: Favours,
    pub memory: Option<Memory>,
    /// What makes the schedule invalid, and why the run is stuck.
    pub findings: Vec<Finding>,
    pub standings: Vec<Standing>,
    pub trace: Option<Trace>,
}

impl RunSettings<'_> {
    fn base(&self, job: &Job<'_>) -> Conditions {
        let slots = self.slots.map(|count| Arc::new(Slots::new(job, count)));
        Conditions { slots, ..Conditions::new(self.withheld, self.buffer_limit_bytes) }
    }
}

fn seeded_conditions(job: &Job<'_>, base: &Conditions, seed: u64, seeded: &mut Seeded) -> Conditions {
    Conditions {
        comm_order: seeded.comm_order(job),
        choice_policy: ChoicePolicy::prefer(Prefer::Seeded(seed)),
        ..base.clone()
    }
}

fn runnable<'p>(describer: CallDescriber<'p>, findings: &mut Findings) -> Option<Job<'p>> {
    let (job, fits) = checked_job(describer, None, findings)?;
    fits.then_some(job)
}

/// Those of `seeds` with which [`simulate`] gets stuck.
pub fn stuck_seeds(
    source: &Source,
    program: &Program,
    settings: &RunSettings<'_>,
    seeds: impl Iterator<Item = u64>,
) -> Vec<u64> {
    let Some(job) = runnable(CallDescriber::new(program, source), &mut Findings::default()) else {
        return Vec::new();
    };
    let base = settings.base(&job);
    seeds
        .filter(|&seed| {
            !pass(&job, seeded_conditions(&job, &base, seed, &mut Seeded::new(seed))).is_finished()
        })
        .collect()
}

pub fn simulate(source: &Source, program: &Program, settings: &RunSettings<'_>) -> Result<Simulation> {
    let describer = CallDescriber::new(program, source);
    let not_run = |ending, findings: Findings| {
        Ok(Simulation {
            ending,
            withheld: settings.withheld,
            memory: None,
            findings: findings.shown,
            standings: Vec::new(),
            trace: None,
        })
    };
    let mut findings = Findings::default();
    let Some(job) = runnable(describer, &mut findings) else { return not_run(Ending::Refused, findings) };
    find_races(describer, &job, &Settings::new(program.assumed, program.buffer_limit), &mut findings);

    let mut seeded = Seeded::new(settings.seed);
    let job = if settings.witness.is_some() { job.with_placements() } else { job };
    let (job, conditions) = match settings.witness {
        Some(witness) => witness.setting(&job)?,
        None => (&job, seeded_conditions(&job, &settings.base(&job), settings.seed, &mut seeded)),
    };
    let memory = settings.data_seed.map(|seed| Memory::new(program, seed)).transpose()?;
    let mut log = settings.trace.then(Vec::new);
    let (machine, memory) = run::run(job, conditions, seeded, memory, log.as_mut());
    let (mut ending, mut standings) = (Ending::Finished, Vec::new());
    if !machine.is_finished() {
        explain::stuck(describer, &machine, &mut findings);
        (ending, standings) = (Ending::Stuck, explain::standings(describer, &machine));
    }
    Ok(Simulation {
        ending,
        withheld: machine.conditions().withheld,
        memory,
        findings: findings.shown,
        standings,
        trace: log.map(|log| Trace::new(describer, &machine, &log)),
    })
}
