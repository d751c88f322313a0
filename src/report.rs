//! What `check` found.

use std::fmt;
use std::sync::{Arc, OnceLock};

use collcheck_sim::Problem;
use collcheck_sim::program::Program;
use collcheck_sim::syntax::Ast;
use collcheck_verify::repair::advise;
use collcheck_verify::{Judgement, Settings};

use crate::baseline::Entry;
use crate::render::{self, Document, Style};
use crate::{CrashPoints, Favour, Finding, Schedule, Verdict, Witness};

/// A verdict with its reasons. It displays as `collcheck check` prints it.
#[derive(Clone)]
pub struct Report {
    pub(crate) document: Arc<Document>,
    pub(crate) judgement: Judgement,
    pub(crate) settings: Settings,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) ranks: usize,
    pub(crate) calls: u64,
    /// The findings that a baseline has taken out.
    pub(crate) accepted: Vec<Entry>,
    witnesses: Vec<Witness>,
    /// The schedule, if it has findings.
    ast: Option<Arc<Ast>>,
    /// Trying repairs takes many checks, so it waits until the findings are asked for.
    advised: OnceLock<Vec<Finding>>,
}

impl Report {
    pub(crate) fn new(
        schedule: &Schedule,
        program: &Program,
        settings: Settings,
        mut judgement: Judgement,
    ) -> Self {
        let witnesses = judgement.witnesses.drain(..).map(Witness).collect();
        let (ranks, calls) = (program.world_size(), program.call_count());
        let warnings = program.warnings.iter().cloned().chain(judgement.warnings.drain(..)).collect();
        let ast = if judgement.findings.is_empty() { None } else { Some(schedule.ast.clone()) };
        Self {
            document: schedule.document.clone(),
            ast,
            accepted: Vec::new(),
            advised: OnceLock::new(),
            judgement,
            settings,
            warnings,
            ranks,
            calls,
            witnesses,
        }
    }

    /// Drops the findings, for a reason that `undecided` gives.
    pub(crate) fn give_no_answer(&mut self) {
        let Judgement { verdict, findings, omitted_findings, possible_error, crashes, .. } =
            &mut self.judgement;
        *verdict = Verdict::Inconclusive;
        (*findings, *omitted_findings, *possible_error, *crashes) = Default::default();
        (self.witnesses, self.ast) = Default::default();
    }

    /// The schedule that its findings are of. With a baseline, that can be a mended copy.
    pub(crate) fn subject(&self) -> Option<Schedule> {
        Some(Schedule { ast: self.ast.clone()?, document: self.document.clone() })
    }

    /// The conclusion.
    pub fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }

    /// The minimal sets of favours whose absence lets some run get stuck, sorted. It holds the
    /// empty set if a run gets stuck with all favours.
    pub fn hangs_without(&self) -> Vec<Vec<Favour>> {
        self.witnesses.iter().map(|witness| witness.without().to_vec()).collect()
    }

    /// The faults, each with its explanation and repair.
    pub fn findings(&self) -> &[Finding] {
        let Some(ast) = &self.ast else { return &[] };
        self.advised
            .get_or_init(|| advise(ast, &self.document.source, &self.settings, &self.judgement, self.calls))
    }

    /// One hang for each set of [`hangs_without`](Self::hangs_without), in the same order.
    pub fn witnesses(&self) -> &[Witness] {
        &self.witnesses
    }

    /// After [`fewest_slots`](crate::CheckOptions::fewest_slots): the schedule is safe with this
    /// many, and not with one fewer. `None` if no number is enough, or the budget ran out.
    pub fn slots_needed(&self) -> Option<u32> {
        self.judgement.slots_needed
    }

    /// After [`crash`](crate::CheckOptions::crash): what a crash at each point leads to.
    pub fn crashes(&self) -> &[CrashPoints] {
        &self.judgement.crashes
    }

    /// What `check --format json` prints.
    pub fn to_json(&self) -> String {
        collcheck_sim::syntax::json::write(&render::json::report(self))
    }

    /// For tests.
    ///
    /// # Panics
    /// With the whole explanation, if the verdict is another.
    #[track_caller]
    pub fn assert_verdict(&self, expected: Verdict) {
        assert!(self.verdict() == expected, "expected the verdict `{expected}`, but:\n{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::text::report(self, Style::Plain))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
