//! Runs one schedule in each mode, and shrinks one that disagrees.

use std::time::Instant;

use collcheck_sim::syntax::Ast;
use collcheck_verify::Verdict;
use collcheck_verify::diff::{
    Backend, Disagreement, DisagreementKind, Mode, Outcome, Record, RecordedRun, Simulator, Skip, Subject,
    Trial, TrialSettings,
};
use collcheck_verify::shrink::shrink;

use super::Args;
use super::cases::Case;
use super::summary::{CaseResult, RunResult, Way};
use crate::supervisor::{Library, Supervisor, Unavailable};

pub(super) struct Tester<'a> {
    args: &'a Args,
    pub settings: TrialSettings,
    supervisor: Supervisor,
    launched_ranks: Option<u32>,
    pub simulator: Simulator,
}

impl<'a> Tester<'a> {
    pub fn new(
        args: &'a Args,
        backend: Backend,
        supervisor: Supervisor,
        launched_ranks: Option<u32>,
        simulator: Simulator,
    ) -> Self {
        Self { args, settings: args.trials(backend), supervisor, launched_ranks, simulator }
    }

    pub fn library(&self) -> Option<&Library> {
        self.supervisor.library()
    }

    fn trial(&self, subject: &Subject, mode: Mode) -> Result<Trial, Skip> {
        let most = self.launched_ranks.unwrap_or(self.args.max_workers);
        if subject.program.world_size() > most as usize {
            let limit =
                if self.launched_ranks.is_some() { "the launcher's" } else { "the `--max-workers` of" };
            return Err(Skip(format!("more ranks than {limit} {most}")));
        }
        Trial::new(subject, mode, &self.settings, self.simulator)
    }

    /// Stops at the first run that disagrees.
    pub fn test(&mut self, case: &Case) -> Result<(CaseResult, Vec<RecordedRun>), Unavailable> {
        let (mut result, mut recorded) = (CaseResult::new(&case.name, case.seed), Vec::new());
        let modes = self.args.modes(self.settings.backend).into_iter().enumerate();
        for (index, mode) in modes.filter(|(_, mode)| mode.applies_to(&case.subject.program)) {
            match self.trial(&case.subject, mode) {
                Err(skip) => result.skips.push((mode, skip)),
                Ok(trial) => {
                    for topology in self.args.topologies(self.settings.backend, case.seed, index) {
                        let way = Way { mode, transport: topology.map(|topology| topology.transport) };
                        let outcome = self.supervisor.run(&trial, topology)?;
                        if let Some(skip) = trial.excuse(&outcome) {
                            result.skips.push((mode, skip));
                            continue;
                        }
                        let notes = notes(&trial, &case.subject, &outcome);
                        if self.args.record.is_some() {
                            recorded.push(trial.record(mode, way.transport, &outcome, notes.clone()));
                        }
                        result.runs.push(RunResult::new(
                            way,
                            &trial,
                            outcome.ending(),
                            notes,
                            trial.judge(&outcome),
                        ));
                        if result.disagreement().is_some() {
                            break;
                        }
                    }
                }
            }
            // The other modes would change a schedule that has no meaning.
            if result.disagreement().is_some() || (result.runs.is_empty() && !result.skips.is_empty()) {
                break;
            }
        }
        Ok((result, recorded))
    }

    /// `None` if nothing ran.
    pub fn record(&self, case: &Case, runs: Vec<RecordedRun>) -> Option<Record> {
        let library = self.library().filter(|_| !runs.is_empty())?;
        Some(Record {
            format: Record::FORMAT,
            backend: self.settings.backend,
            hardware: library.hardware,
            library: library.name.clone(),
            version: library.version.clone(),
            devices: library.devices.iter().cloned().collect(),
            name: case.name.clone(),
            schedule: case.subject.ast.to_string(),
            data_seed: self.settings.data_seed.to_string(),
            large_bytes: self.settings.large_bytes,
            runs,
        })
    }

    /// A smaller schedule with the same kind of disagreement, which has shown it once more.
    pub fn shrink(
        &mut self,
        subject: &Subject,
        way: Way,
        kind: DisagreementKind,
    ) -> Option<(Subject, Disagreement)> {
        let (started, budget) = (Instant::now(), self.args.shrink_time);
        if budget.is_zero() {
            return None;
        }
        let keep = |ast: &Ast| started.elapsed() < budget && self.reproduce(ast, way, kind, false).is_some();
        let smallest = shrink(&subject.ast, keep);
        self.reproduce(&smallest, way, kind, true)
    }

    fn reproduce(
        &mut self,
        ast: &Ast,
        way: Way,
        kind: DisagreementKind,
        patient: bool,
    ) -> Option<(Subject, Disagreement)> {
        let (mode, topology) = (way.mode, way.transport.map(|transport| self.args.topology(transport)));
        let subject =
            Subject::parse(&ast.to_string()).ok().filter(|subject| mode.applies_to(&subject.program))?;
        let trial = self.trial(&subject, mode).ok().filter(|trial| can_show(trial.verdict, kind))?;
        let outcome = if patient {
            self.supervisor.run(&trial, topology)
        } else {
            self.supervisor.run_within(&trial, topology, 1)
        }
        .ok()?;
        let mut disagreement = trial
            .judge(&outcome)
            .err()
            .filter(|found| found.kind == kind && trial.excuse(&outcome).is_none())?;
        disagreement.details.extend(notes(&trial, &subject, &outcome));
        Some((subject, disagreement))
    }
}

/// Spares the shrinker runs that cannot succeed, many of which would last a whole deadline.
fn can_show(verdict: Verdict, kind: DisagreementKind) -> bool {
    match kind {
        DisagreementKind::Hung => verdict == Verdict::Safe,
        DisagreementKind::Finished => verdict == Verdict::Hangs,
        DisagreementKind::Values => matches!(verdict, Verdict::Safe | Verdict::MayHang),
        DisagreementKind::Failed => verdict != Verdict::Invalid,
    }
}

/// Each rank's last call after a hang, or the error.
fn notes(trial: &Trial, subject: &Subject, outcome: &Outcome) -> Vec<String> {
    match outcome {
        Outcome::Finished(_) => Vec::new(),
        Outcome::Hung(positions) => {
            (0..).zip(positions).map(|(rank, &position)| trial.describe(subject, rank, position)).collect()
        }
        Outcome::Failed { rank, position, message, .. } => {
            vec![format!("{}: {message}", trial.describe(subject, *rank, *position))]
        }
    }
}
