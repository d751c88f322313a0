//! Pictures, as data: timelines, wait graphs and traces. The root crate draws them.

mod calls;
mod graph;
mod scene;
mod timeline;
mod trace;

use collcheck_sim::machine::Machine;
use collcheck_sim::plan::Job;
use collcheck_sim::program::Program;
use collcheck_sim::{Favour, Source};

pub(crate) use calls::state;
pub use graph::{Edge, Graph, Node};
pub use scene::{Arrow, Fate, Mark, MarkId, Piece, Row, Scene, State, Tie};
pub use trace::{Slice, Trace, Track};

use crate::phrase::CallDescriber;
use crate::search::{pass, stuck_in_any_order};
use crate::{Finding, FindingKind, Verdict, Witness, explain};

/// A verdict with all that it takes to draw it.
pub struct Subject<'a> {
    pub source: &'a Source,
    pub program: &'a Program,
    pub verdict: Verdict,
    pub findings: &'a [Finding],
    pub witnesses: Vec<&'a Witness>,
}

impl Subject<'_> {
    fn describer(&self) -> CallDescriber<'_> {
        CallDescriber::new(self.program, self.source)
    }

    /// The end of the run that the findings of `witness` tell of.
    fn replay<'j>(&self, job: &'j Job<'j>, witness: &Witness) -> Option<Machine<'j>> {
        let (job, conditions) = witness.setting(job).ok()?;
        let machine =
            (self.verdict == Verdict::Hangs).then(|| stuck_in_any_order(job, conditions.clone())).flatten();
        Some(machine.unwrap_or_else(|| pass(job, conditions))).filter(|machine| !machine.is_finished())
    }

    /// One for each of the first findings; or without findings, one of how the schedule begins.
    pub fn scenes(&self) -> Vec<Scene> {
        let job = Job::new(self.program).with_placements();
        if self.findings.is_empty() {
            return vec![timeline::scene(self.describer(), &job, None, None)];
        }
        let mut replayed: Option<(&[Favour], Option<Machine<'_>>)> = None;
        let mut scenes = Vec::new();
        for finding in self.findings.iter().take(Scene::MOST) {
            if replayed.as_ref().is_none_or(|(without, _)| *without != finding.without) {
                let witness = self.witnesses.iter().find(|witness| witness.without == finding.without);
                replayed = Some((&finding.without, witness.and_then(|witness| self.replay(&job, witness))));
            }
            let is_hang = matches!(finding.kind, FindingKind::Deadlock | FindingKind::MissingCall);
            let machine = replayed.as_ref().and_then(|(_, machine)| machine.as_ref()).filter(|_| is_hang);
            scenes.push(timeline::scene(self.describer(), &job, Some(finding), machine));
        }
        scenes
    }

    /// Who waits for whom in each hang.
    pub fn graphs(&self) -> Vec<Graph> {
        let job = Job::new(self.program).with_placements();
        let machines = self.witnesses.iter().filter_map(|witness| self.replay(&job, witness));
        machines.map(|machine| explain::folded_waits(self.describer(), &machine)).collect()
    }
}
