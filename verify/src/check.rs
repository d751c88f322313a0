//! The verdict.

use collcheck_sim::machine::{CommOrder, Machine};
use collcheck_sim::plan::{Job, Plan, Role, StepKind};
use collcheck_sim::program::Program;
use collcheck_sim::syntax::Ast;
use collcheck_sim::{Favour, Favours, Source};
use serde::Serialize;

use crate::finding::Findings;
use crate::invalid::{mismatch, misuse, race};
use crate::phrase::{Teller, bytes};
use crate::search::{Answer, Goal, Search, pass};
use crate::{Finding, Witness, clocks, explain};

/// What `check` concludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// No run gets stuck, whichever favours are withheld, bar those that are assumed.
    Safe,
    /// Some run gets stuck, and some run finishes.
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
    pub buffer_limit_bytes: u64,
    /// By default it grows with the schedule.
    pub budget: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// One for each minimal set of favours whose absence lets a run get stuck, sorted by the sets.
    pub witnesses: Vec<Witness>,
    pub findings: Vec<Finding>,
    pub omitted_findings: usize,
    /// What a `safe` verdict rests on.
    pub assumptions: Vec<String>,
    /// What could not be decided. With `may-hang`, there may be further sets of favours.
    pub undecided: Option<String>,
}

/// Host threads share streams in no fixed order, which the machine does not model.
pub(crate) fn unsupported(teller: Teller<'_>) -> Option<String> {
    let line = teller.source.line(teller.program.first_spawn()?);
    Some(format!(
        "the `spawn` on line {line} starts a host thread, and this version does not model host threads"
    ))
}

pub fn check(ast: &Ast, source: &Source, program: &Program, settings: &Settings) -> Judgement {
    let teller = Teller { program, source };
    let mut findings = Findings::default();
    let (witnesses, assumptions) = (Vec::new(), Vec::new());
    let undecided = unsupported(teller);
    let mut judgement = Judgement {
        verdict: Verdict::Inconclusive,
        witnesses,
        findings: Vec::new(),
        omitted_findings: 0,
        assumptions,
        undecided,
    };
    if judgement.undecided.is_some() {
        return judgement;
    }
    judgement.verdict = Verdict::Invalid;
    // After a misuse, which calls match is anyone's guess.
    misuse::find(teller, &mut findings);
    if findings.shown.is_empty() {
        let job = Job::new(program);
        mismatch::find(teller, &job, &mut findings);
        race::find(teller, &job, &mut findings);
        if findings.shown.is_empty() {
            judgement.progress(teller, ast, &job, settings, &mut findings);
        }
    }
    Judgement { findings: findings.shown, omitted_findings: findings.omitted, ..judgement }
}

impl Judgement {
    fn progress(
        &mut self,
        teller: Teller<'_>,
        ast: &Ast,
        job: &Job<'_>,
        settings: &Settings,
        findings: &mut Findings,
    ) {
        let budget = settings.budget.unwrap_or_else(|| 20_000_000 + 40 * job.step_count());
        let search = Search { job, buffer_limit_bytes: settings.buffer_limit_bytes, budget };
        let (hangs, mut complete) = minimal_hangs(&search, settings.assumed.complement());
        let with_all_favours = hangs.first().is_some_and(|hang| hang.conditions().withheld == Favours::NONE);
        self.verdict = match () {
            () if hangs.is_empty() && complete => Verdict::Safe,
            () if hangs.is_empty() => Verdict::Inconclusive,
            () if !with_all_favours => Verdict::MayHang,
            () if !search.spans_communicators() => Verdict::Hangs,
            () => match search.find(Goal::Finished, Favours::NONE) {
                Answer::Found(_) => Verdict::MayHang,
                Answer::Impossible => Verdict::Hangs,
                Answer::OutOfBudget => Verdict::Inconclusive,
            },
        };
        complete &= self.verdict != Verdict::Inconclusive;
        self.undecided = (!complete).then(|| {
            let question = match (with_all_favours, hangs.is_empty()) {
                (true, _) => "some order hangs, but whether every one does",
                (_, true) => "no order that was tried hangs, but whether another does",
                _ => "whether it also hangs without other favours",
            };
            format!(
                "{question} was not settled within the budget of {budget} steps; raise it with `--budget`"
            )
        });
        if self.verdict == Verdict::Safe {
            self.assumptions = assumptions(job, settings);
        }
        for hang in &hangs {
            self.witnesses.push(Witness::new(job, hang.conditions(), ast.to_string()));
            // A hang in every order is best told without reference to one.
            let any_order = (self.verdict == Verdict::Hangs && search.spans_communicators())
                .then(|| pass(job, search.conditions(Favours::NONE, CommOrder::Ignored)));
            explain::hang(
                teller,
                any_order.as_ref().filter(|machine| !machine.is_finished()).unwrap_or(hang),
                findings,
            );
        }
    }
}

/// A stuck run for each minimal set of withheld favours, and whether every search had an answer.
fn minimal_hangs<'j>(search: &Search<'j>, withholdable: Favours) -> (Vec<Machine<'j>>, bool) {
    let mut worst = Some(search.find(Goal::Stuck, withholdable));
    // Withholding only adds waits, unless holding a host rules out an order of unpolled launches.
    if matches!(worst, Some(Answer::Impossible)) && !search.has_turns(withholdable) {
        return (Vec::new(), true);
    }
    let (mut hangs, mut complete): (Vec<Machine<'j>>, bool) = (Vec::new(), true);
    for withheld in withholdable.subsets() {
        if hangs.iter().any(|hang| hang.conditions().withheld.is_subset(withheld)) {
            continue;
        }
        match worst
            .take_if(|_| withheld == withholdable)
            .unwrap_or_else(|| search.find(Goal::Stuck, withheld))
        {
            Answer::Found(machine) => hangs.push(*machine),
            Answer::Impossible => {}
            Answer::OutOfBudget => complete = false,
        }
    }
    hangs.sort_by_key(|hang| hang.conditions().withheld.iter().collect::<Vec<_>>());
    (hangs, complete)
}

fn assumptions(job: &Job<'_>, settings: &Settings) -> Vec<String> {
    let describe = |favour| match favour {
        Favour::Buffering => {
            format!("`buffering`: a sender of up to {} need not wait", bytes(settings.buffer_limit_bytes))
        }
        Favour::Concurrency => "`concurrency`: a rank's kernels run side by side".to_owned(),
        _ => format!("`{favour}`: no launch or teardown holds the host"),
    };
    let mut assumptions: Vec<_> = settings.assumed.iter().map(describe).collect();
    if !settings.assumed.contains(Favour::Concurrency) && job.plans.iter().any(rests_on_launch_order) {
        assumptions.push(
            "kernels on different streams start in launch order, as with NCCL_LAUNCH_ORDER_IMPLICIT=1"
                .to_owned(),
        );
    }
    assumptions
}

/// Whether some kernel could be ready while one that was launched before it has not finished.
fn rests_on_launch_order(plan: &Plan) -> bool {
    let mut unordered = false;
    let is_comm = |lane: collcheck_sim::LaneId| matches!(plan.lanes[lane.index()].role, Role::Comm(_));
    clocks::walk(plan, is_comm, |step, clock| {
        let StepKind::Kernel(kernel) = plan.step(step).kind else { return };
        let own = plan.kernel(kernel);
        let mut previous =
            own.launch.checked_sub(1).map_or(0..0, |launch| plan.launch(launch).kernels.clone());
        let mut siblings = plan.launch(own.launch).kernels.start..kernel;
        unordered = unordered
            || previous.any(|other| !clock.follows(plan.kernel(other).step))
            || siblings.any(|other| !plan.share_stream(own, plan.kernel(other)));
    });
    unordered
}
