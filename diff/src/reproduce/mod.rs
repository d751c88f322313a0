//! Makes a finding happen on real NCCL on the software device.

mod attempts;

use collcheck_backend_nccl::protocol::{Cause, Transport};
use collcheck_sim::Favour;
use collcheck_sim::text::count;
use collcheck_verify::{
    Course, Delay, Finding, FindingKind, Judgement, Settings, Verdict, Witness, race_orders,
};
use serde::Serialize;

use crate::supervisor::{Supervisor, Unavailable};
use crate::trial::{Ending, Handling, Outcome, Skip, Subject, Trial, TrialSettings, predict};
use attempts::Attempt;

/// Each worker is a process with NCCL's buffers for all its peers.
pub const MOST_RANKS: usize = 16;

/// A verdict, with what it was reached under.
pub struct Claim<'a> {
    pub subject: &'a Subject,
    pub settings: &'a Settings,
    pub judgement: &'a Judgement,
    pub witnesses: Vec<&'a Witness>,
}

#[derive(Default, Serialize)]
pub struct Reproduction {
    /// Whether the finding happened.
    pub reproduced: bool,
    /// Of the last run, as are the next three.
    pub outcome: Option<Ending>,
    pub settings: Vec<String>,
    pub variables: Vec<String>,
    /// Where each rank stands, or NCCL's error, or what differs between two orders.
    pub notes: Vec<String>,
    pub runs: u64,
    /// Why nothing was shown. `None` too for a `safe` schedule that finished.
    pub undecided: Option<String>,
}

pub struct Reproducer<'a> {
    pub supervisor: &'a mut Supervisor,
    pub settings: TrialSettings,
    /// Called before each run, with no worker left of the one before.
    pub before_run: &'a mut dyn FnMut(),
}

/// Why the runs stopped early.
enum Stop {
    Skip(Skip),
    Unavailable(Unavailable),
}

impl Reproducer<'_> {
    pub fn run(&mut self, claim: &Claim<'_>) -> Result<Reproduction, Unavailable> {
        let mut result = Reproduction::default();
        let obstacle = match claim.judgement.verdict {
            _ if claim.subject.program.world_size() > MOST_RANKS => Ok(Some(format!(
                "it has more than {MOST_RANKS} ranks; cut it down with `--ranks` or `collcheck shrink`"
            ))),
            Verdict::Safe => self.safe(claim, &mut result),
            Verdict::MayHang | Verdict::Hangs => self.hang(claim, &mut result),
            Verdict::Invalid => self.invalid(claim, &mut result),
            _ => Ok(Some(format!(
                "there is no finding: {}",
                claim.judgement.undecided.as_deref().unwrap_or("no verdict")
            ))),
        };
        result.undecided = match obstacle {
            Ok(obstacle) => obstacle,
            Err(Stop::Skip(Skip(reason))) => Some(format!("it cannot be run: {reason}")),
            Err(Stop::Unavailable(unavailable)) => return Err(unavailable),
        };
        result.reproduced = result.undecided.is_none() && claim.judgement.verdict != Verdict::Safe;
        Ok(result)
    }

    /// Makes one run, and notes it in `result`.
    fn attempt(
        &mut self,
        subject: &Subject,
        attempt: &Attempt,
        result: &mut Reproduction,
    ) -> Result<(Trial, Outcome), Stop> {
        let trial =
            Trial::handled(subject, &attempt.handling, &self.settings, predict).map_err(Stop::Skip)?;
        let attempt = &if trial.needs_peer_memory {
            Attempt::new(attempt.handling.clone()).on(Transport::P2p)
        } else {
            attempt.clone()
        };
        self.supervisor.end_idle_workers();
        (self.before_run)();
        let outcome = self.supervisor.run(&trial, Some(attempt.topology)).map_err(Stop::Unavailable)?;
        if let Outcome::Failed { cause: Cause::Unsupported, message, .. } = outcome {
            return Err(Stop::Skip(Skip(message)));
        }
        let held = |delay: &Delay| {
            let (what, call) =
                (if delay.is_of_stream { "stream" } else { "thread" }, subject.show(delay.rank, delay.call));
            format!("rank {}'s {what} is held back at {call}, until nothing else can move", delay.rank)
        };
        result.settings = attempt.settings(subject.program.world_size());
        result.settings.extend(attempt.handling.delays.iter().map(held));
        result.variables =
            trial.controls.variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
        (result.outcome, result.notes) = (Some(outcome.ending()), trial.notes(subject, &outcome));
        result.runs += 1;
        Ok((trial, outcome))
    }

    fn safe(&mut self, claim: &Claim<'_>, result: &mut Reproduction) -> Result<Option<String>, Stop> {
        let Settings { assumed, buffer_limit, slots, .. } = *claim.settings;
        let mut handling =
            Handling::hostile(&claim.subject.program, assumed, buffer_limit).map_err(Stop::Skip)?;
        if slots.is_some() {
            (handling.controls.slots, handling.controls.in_launch_order) = (slots, false);
        }
        let on_one_host = if handling.controls.abort_waits { Transport::P2p } else { Transport::Shm };
        for transport in
            [Transport::Socket].into_iter().chain((!handling.needs_sockets).then_some(on_one_host))
        {
            let (trial, outcome) =
                self.attempt(claim.subject, &Attempt::new(handling.clone()).on(transport), result)?;
            if let Some(skip) = trial.excuse(&outcome) {
                return Err(Stop::Skip(skip));
            }
            let wrong = trial.judge(&outcome).err();
            result.notes.extend(wrong.iter().flat_map(|wrong| wrong.details.clone()));
            if wrong.is_some() {
                return Ok(Some("the run contradicts `safe`, which is a fault of collcheck's or of NCCL's; please report it".to_owned()));
            }
            if outcome.ending() != Ending::Finished {
                return Ok(Some("NCCL returned the error that `check` warns of".to_owned()));
            }
        }
        Ok(None)
    }

    fn hang(&mut self, claim: &Claim<'_>, result: &mut Reproduction) -> Result<Option<String>, Stop> {
        let (program, mut doubts) = (&claim.subject.program, Vec::new());
        let link_bytes = Handling::link_bytes(claim.settings.buffer_limit).map_err(Stop::Skip)?;
        for witness in &claim.witnesses {
            let course =
                Course::of_hang(program, witness).map_err(|problem| Stop::Skip(Skip(problem.message)))?;
            for attempt in attempts::of_hang(program, &course, link_bytes) {
                let (trial, outcome) = self.attempt(claim.subject, &attempt, result)?;
                match outcome.ending() {
                    Ending::Finished => {}
                    Ending::Failed if attempt.may_be_refused() => {}
                    Ending::Failed if !trial.allows_failure(outcome.is_fault()) => {
                        return Ok(Some("NCCL failed in a way that the finding does not predict".to_owned()));
                    }
                    Ending::Hung | Ending::Failed => return Ok(None),
                }
            }
            doubts.push(doubt(&course));
        }
        doubts.dedup();
        Ok(Some(format!("NCCL finished in {}: {}", count(result.runs, "run"), doubts.join("; "))))
    }

    fn invalid(&mut self, claim: &Claim<'_>, result: &mut Reproduction) -> Result<Option<String>, Stop> {
        let findings = &claim.judgement.findings;
        if findings.iter().any(|finding| finding.kind != FindingKind::Race) {
            let mut contents = Vec::new();
            for is_warm in [false, true] {
                let attempt = Attempt::new(Handling { is_warm, ..Handling::default() });
                let (trial, Outcome::Finished(values)) = self.attempt(claim.subject, &attempt, result)?
                else {
                    return Ok(None);
                };
                if is_warm {
                    result.notes = trial.contrast(&contents, &values);
                }
                contents = values;
            }
            if result.notes.is_empty() {
                return Ok(Some(
                    "NCCL finished and reported nothing, which does not make the results right".to_owned(),
                ));
            }
            result.settings[1] =
                "communicators connect at first use in the first run, and beforehand in the second"
                    .to_owned();
            return Ok(None);
        }
        for finding in findings {
            if self.race(claim.subject, finding, result)? {
                return Ok(None);
            }
        }
        Ok(Some("no two orders of the racing calls were found to leave other values".to_owned()))
    }

    /// Whether its two orders leave other values.
    fn race(
        &mut self,
        subject: &Subject,
        finding: &Finding,
        result: &mut Reproduction,
    ) -> Result<bool, Stop> {
        let Some(delays) = race_orders(&subject.program, finding) else { return Ok(false) };
        let last = |delay| {
            Attempt::new(Handling {
                is_warm: true,
                delays: vec![delay],
                racing: Some(delays),
                ..Handling::default()
            })
        };
        let (_, first) = self.attempt(subject, &last(delays[0]), result)?;
        let held = result.settings.pop();
        let (trial, second) = self.attempt(subject, &last(delays[1]), result)?;
        let (Outcome::Finished(first), Outcome::Finished(second)) = (first, second) else { return Ok(false) };
        let runs = [("first", held), ("second", result.settings.pop())];
        result
            .settings
            .extend(runs.into_iter().filter_map(|(run, held)| Some(format!("in the {run} run, {}", held?))));
        result.notes = trial.contrast(&first, &second);
        Ok(!result.notes.is_empty())
    }
}

/// What the witness needs that a run cannot be made to give.
fn doubt(course: &Course) -> &'static str {
    match course.withheld {
        _ if course.loses_data => {
            "the hang needs data to be still on its way at the abort or the crash, as on a busy machine"
        }
        withheld if withheld.contains(Favour::AsyncHost) => {
            "the hang needs a call to hold the host that did not. Another version may show it: every collective can be made to from NCCL 2.29.7, a teardown does from 2.31, and a first one-sided call before 2.32"
        }
        withheld if withheld.contains(Favour::Buffering) => {
            "the hang needs a call to wait for a member that comes after it on NCCL's ring, or an empty send to wait"
        }
        _ => "the hang needs an order that these runs did not take",
    }
}
