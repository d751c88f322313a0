//! The verdict.

use std::collections::BTreeSet;
use std::sync::Arc;

use collcheck_sim::machine::Machine;
use collcheck_sim::plan::{Job, Plan, StepKind, clocks};
use collcheck_sim::program::Program;
use collcheck_sim::progress::{BufferLimit, LINK_SLOTS};
use collcheck_sim::syntax::Ast;
use collcheck_sim::{CommId, Favour, Favours, Problem, Source};
use serde::Serialize;

use crate::decide::{self, Decision, FewestSlots};
use crate::finding::Findings;
use crate::invalid::{checked_job, find_races};
use crate::phrase::{CallDescriber, bytes, count};
use crate::{CrashPoints, Finding, Sites, Witness, errors, explain, unanswered};

/// What `check` concludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// No run gets stuck, whichever favours are withheld, bar those that are assumed.
    Safe,
    /// Some run gets stuck, and it is not certain that every run does.
    MayHang,
    /// Every run gets stuck, even with all favours.
    Hangs,
    /// There is a mismatch, a misuse or a race, so NCCL promises nothing.
    Invalid,
    /// There is no answer, as when a search ran out of budget.
    Inconclusive,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Safe => "safe",
            Self::MayHang => "may-hang",
            Self::Hangs => "hangs",
            Self::Invalid => "invalid",
            Self::Inconclusive => "inconclusive",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub assumed: Favours,
    pub buffer_limit: BufferLimit,
    pub slots: Option<u32>,
    /// By default it grows with the schedule.
    pub budget: Option<u64>,
    /// The memory that a search must keep within, which lowers its budget.
    pub spare_bytes: Option<u64>,
    /// With a baseline, the races that are no findings. The others are then told apart by their stacks.
    pub known_races: Option<Arc<BTreeSet<Sites>>>,
}

impl Settings {
    pub fn new(assumed: Favours, buffer_limit: BufferLimit) -> Self {
        Self { assumed, buffer_limit, slots: None, budget: None, spare_bytes: None, known_races: None }
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// One for each minimal set of favours whose absence lets a run get stuck, sorted by the sets.
    pub witnesses: Vec<Witness>,
    pub findings: Vec<Finding>,
    pub omitted_findings: usize,
    pub warnings: Vec<Problem>,
    /// What a `safe` verdict rests on.
    pub assumptions: Vec<String>,
    /// What could not be decided. With `may-hang`, there may be further sets of favours.
    pub undecided: Option<String>,
    /// Where NCCL may report an error in place of the hang.
    pub possible_error: Option<String>,
    /// The slots that the verdict is for.
    pub slots: Option<u32>,
    /// If it was asked for and found, the fewest slots with which the schedule is safe.
    pub slots_needed: Option<u32>,
    /// If a crash was tried at every point.
    pub crashes: Vec<CrashPoints>,
    /// If there are any, the judgement is void: the `all_to_all_v` calls of these must be taken apart.
    pub doubted_exchanges: Vec<CommId>,
}

pub fn check(ast: &Ast, source: &Source, program: &Program, settings: &Settings) -> Judgement {
    let with = |sketch| {
        judge(CallDescriber::new(program, source), sketch, settings, |judgement, describer, job| {
            judgement.adopt(describer, ast, job, settings, &decide::decide(job, settings));
        })
    };
    let quick = Job::sketch(program).map(|sketch| with(Some(sketch)));
    quick.filter(|judgement| judgement.verdict == Verdict::Safe).unwrap_or_else(|| with(None))
}

/// The verdict is for the fewest slots that make it `safe`, or else for as many as it can use.
pub fn check_with_fewest_slots(
    ast: &Ast,
    source: &Source,
    program: &Program,
    settings: &Settings,
) -> Judgement {
    judge(CallDescriber::new(program, source), None, settings, |judgement, describer, job| {
        let FewestSlots { count: slots, decision, is_exact } = decide::fewest_slots(job, settings);
        judgement.adopt(describer, ast, job, &Settings { slots: Some(slots), ..settings.clone() }, &decision);
        judgement.slots_needed = (is_exact && decision.verdict == Verdict::Safe).then_some(slots);
        if let Some(finding) = judgement.findings.first_mut() {
            finding.notes.push("more slots would not help".to_owned());
        }
        if !is_exact {
            let fewer = count(u64::from(slots) - 1, "slot");
            judgement.undecided = Some(format!("whether {fewer} would do was not settled; raise `--budget`"));
        }
    })
}

/// Calls `progress` unless the schedule is invalid.
pub(crate) fn judge<'p>(
    describer: CallDescriber<'p>,
    sketch: Option<Job<'p>>,
    settings: &Settings,
    progress: impl FnOnce(&mut Judgement, CallDescriber<'_>, &Job<'_>),
) -> Judgement {
    let mut findings = Findings::default();
    let job = checked_job(describer, sketch, &mut findings).map(|(job, _)| job.with_placements());
    let unsettled = job.as_ref().filter(|job| !find_races(describer, job, settings, &mut findings));
    let unsettled = unsettled.map(|job| decide::budget(job, settings));
    let mut judgement = Judgement {
        verdict: Verdict::Invalid,
        witnesses: Vec::new(),
        findings: findings.shown,
        omitted_findings: findings.omitted,
        warnings: Vec::new(),
        assumptions: Vec::new(),
        undecided: None,
        possible_error: None,
        slots: None,
        slots_needed: None,
        crashes: Vec::new(),
        doubted_exchanges: Vec::new(),
    };
    if let Some(job) = job.as_ref().filter(|_| judgement.findings.is_empty()) {
        progress(&mut judgement, describer, job);
    }
    if let Some(budget) = unsettled.filter(|_| judgement.verdict == Verdict::Safe) {
        let question = "no run gets stuck, but whether a `put` races with its peer";
        (judgement.verdict, judgement.undecided) =
            (Verdict::Inconclusive, Some(decide::past_budget(question, budget)));
        (judgement.assumptions, judgement.slots_needed) = Default::default();
    }
    judgement.findings.iter_mut().for_each(|finding| finding.show_replays(describer));
    judgement
}

impl Judgement {
    pub(crate) fn adopt(
        &mut self,
        describer: CallDescriber<'_>,
        ast: &Ast,
        job: &Job<'_>,
        settings: &Settings,
        decision: &Decision<'_>,
    ) {
        (self.verdict, self.undecided, self.slots) = (decision.verdict, decision.undecided(), settings.slots);
        self.doubted_exchanges = decision.doubted_exchanges();
        if !self.doubted_exchanges.is_empty() {
            return;
        }
        if self.verdict == Verdict::Safe {
            self.assumptions = assumptions(job, settings);
            if settings.assumed != Favours::NONE {
                self.warnings = unanswered::warnings(describer, job);
            }
            // An abort ends the hang, and the error can come first.
            if job.program.stops_work() && !settings.assumed.contains(Favour::AsyncHost) {
                self.possible_error = errors::unlike_first_messages(describer, job);
                self.warnings.extend(self.possible_error.iter().map(|error| *Problem::new(error)));
            }
        }
        self.witnesses = decision.hangs.iter().map(|hang| Witness::new(hang, ast.to_string())).collect();
        match &decision.in_any_order {
            Some(hang) => self.explain(describer, [hang]),
            None => self.explain(describer, &decision.hangs),
        }
        if let Some(finding) = self.findings.first_mut() {
            self.possible_error = errors::possible(describer, job);
            finding.notes.extend(self.possible_error.clone());
        }
    }

    /// Replaces the findings with those of these stuck runs.
    pub(crate) fn explain<'m>(
        &mut self,
        describer: CallDescriber<'_>,
        hangs: impl IntoIterator<Item = &'m Machine<'m>>,
    ) {
        let mut findings = Findings::default();
        hangs.into_iter().for_each(|hang| explain::hang(describer, hang, &mut findings));
        (self.findings, self.omitted_findings) = (findings.shown, findings.omitted);
    }
}

fn assumptions(job: &Job<'_>, settings: &Settings) -> Vec<String> {
    let describe = |favour| match favour {
        Favour::Buffering => {
            let limit = bytes(settings.buffer_limit.sure_bytes());
            format!(
                "`buffering`: a link holds {LINK_SLOTS} messages, and {limit} in all, before its sender waits"
            )
        }
        Favour::Concurrency => "`concurrency`: a rank's kernels run side by side".to_owned(),
        _ => format!("`{favour}`: no launch or teardown holds the host"),
    };
    let mut assumptions: Vec<_> = settings.assumed.iter().map(describe).collect();
    match settings.slots {
        _ if settings.assumed.contains(Favour::Concurrency) => {}
        Some(slots @ 2..) => assumptions.push(format!("a device can run {slots} kernels side by side")),
        None if job.plans.iter().any(rests_on_launch_order) => assumptions.push(
            "kernels on different streams start in launch order, as with NCCL_LAUNCH_ORDER_IMPLICIT=1"
                .to_owned(),
        ),
        _ => {}
    }
    let placed = "consecutive ranks share a host, 1, 2, 4 or 8 to each, or all are on one";
    assumptions.extend((!job.placements.is_empty()).then(|| placed.to_owned()));
    assumptions
}

/// Whether some kernel could be ready while one that was launched before it has not finished.
fn rests_on_launch_order(plan: &Plan) -> bool {
    let is_on_one_stream =
        |first| plan.kernels.iter().all(|kernel| plan.streams(kernel) == plan.streams(first));
    if plan.is_in_text_order() && plan.graphs.is_empty() && plan.kernels.first().is_none_or(is_on_one_stream)
    {
        return false;
    }
    let mut unordered = false;
    clocks::walk_comms(plan, |step, clock| {
        let StepKind::Kernel(kernel) = plan.step(step).kind else { return };
        let own = plan.kernel(kernel);
        let mut previous =
            plan.queued_before(own.launch as usize).next().map_or(0..0, |launch| launch.kernels.clone());
        let mut siblings = plan.launch(own.launch).kernels.start..kernel;
        unordered = unordered
            || previous.any(|other| !clock.follows(plan.kernel(other).step))
            || siblings.any(|other| !plan.share_stream(own, plan.kernel(other)));
    });
    unordered
}
