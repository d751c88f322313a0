//! A run with its preconditions: only a schedule whose calls fit together can be run.

use collcheck_sim::machine::{Conditions, Turns};
use collcheck_sim::plan::Job;
use collcheck_sim::program::Program;
use collcheck_sim::run::{self, Memory, Seeded};
use collcheck_sim::{Favours, Result, Source};

use crate::finding::Findings;
use crate::invalid::{mismatch, misuse, race};
use crate::phrase::Teller;
use crate::picture::Trace;
use crate::{Finding, Standing, Witness, check, explain};

#[derive(Clone, Debug)]
pub struct RunSettings<'a> {
    pub seed: u64,
    /// `None` runs without values.
    pub data_seed: Option<u64>,
    pub withheld: Favours,
    pub buffer_limit_bytes: u64,
    /// Replaces the two above, and fixes the choices that the seed would make.
    pub witness: Option<&'a Witness>,
    pub trace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Stuck,
    /// A misuse or a mismatch leaves the calls without a meaning.
    Refused,
    Unsupported(String),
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

pub fn simulate(source: &Source, program: &Program, settings: &RunSettings<'_>) -> Result<Simulation> {
    let teller = Teller { program, source };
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
    if let Some(reason) = check::unsupported(teller) {
        return not_run(Ending::Unsupported(reason), findings);
    }
    misuse::find(teller, &mut findings);
    if !findings.shown.is_empty() {
        return not_run(Ending::Refused, findings);
    }
    let job = Job::new(program);
    if !mismatch::find(teller, &job, &mut findings) {
        return not_run(Ending::Refused, findings);
    }
    race::find(teller, &job, &mut findings);

    let mut seeded = Seeded::new(settings.seed);
    let conditions = match settings.witness {
        Some(witness) => witness.conditions(&job)?,
        None => {
            let RunSettings { withheld, buffer_limit_bytes, .. } = *settings;
            Conditions {
                withheld,
                buffer_limit_bytes,
                comm_order: seeded.comm_order(&job),
                turns: Turns::Free,
            }
        }
    };
    let memory = settings.data_seed.map(|seed| Memory::new(program, seed)).transpose()?;
    let mut log = settings.trace.then(Vec::new);
    let (machine, memory) = run::run(&job, conditions, seeded, memory, log.as_mut());
    let (mut ending, mut standings) = (Ending::Finished, Vec::new());
    if !machine.is_finished() {
        explain::stuck(teller, &machine, &mut findings);
        (ending, standings) = (Ending::Stuck, explain::standings(teller, &machine));
    }
    Ok(Simulation {
        ending,
        withheld: machine.conditions().withheld,
        memory,
        findings: findings.shown,
        standings,
        trace: log.map(|log| Trace::new(teller, &machine, &log)),
    })
}
