//! The simulator against a real library: what to ask of each rank's worker, and what the answers
//! must be. Processes, clocks and files belong to the caller.
//!
//! A [`Subject`] in some [`Mode`] gets a [`Prediction`], and the two make a [`Trial`]. The trial
//! holds the workers' tasks, and judges the [`Outcome`].

mod bound;
mod compare;
mod drivers;
mod handling;
mod layout;
mod mode;
mod predict;
mod record;
mod rewrite;
mod run;
mod shadow;
mod support;
#[cfg(test)]
mod tests;
mod translate;
mod undefined;

use collcheck_sim::expand::expand;
use collcheck_sim::program::{Action, Program};
use collcheck_sim::syntax::{self, Ast};
use collcheck_sim::{CallPos, Result, Source, WorldRank};

pub use compare::{Comparison, Disagreement, DisagreementKind};
pub use handling::{Change, Handling};
pub use mode::Mode;
pub use predict::{Prediction, Simulator, predict};
pub use record::{Record, RecordedRun};
pub use rewrite::rewrite;
pub use run::{Assignment, Ending, Outcome, Position, Trial};
pub use support::{Backend, Hardware};

/// A schedule in all the forms that a trial needs.
pub struct Subject {
    pub ast: Ast,
    pub source: Source,
    pub program: Program,
}

impl Subject {
    /// The spans of `ast` point into `source`.
    pub fn new(ast: Ast, source: Source) -> Result<Self> {
        Ok(Self { program: expand(&ast)?, ast, source })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let source = Source::new(text);
        let ast = syntax::parse(source.text()).map_err(|mut problems| problems.swap_remove(0))?;
        Self::new(ast, source)
    }

    /// Such as "`sync` on line 7".
    pub fn show(&self, rank: WorldRank, at: CallPos) -> String {
        let call = self.program.call(rank, at);
        let place = match self.program.origin(call.span) {
            Some(origin) => format!("at {origin}"),
            None => format!("on line {}", self.source.line(call.span)),
        };
        match call.action {
            Action::GroupEnd => format!("the end of the group {place}"),
            _ => format!("`{}` {place}", self.program.show_action(rank, &call.action)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TrialSettings {
    pub backend: Backend,
    pub data_seed: u64,
    /// What [`Mode::Large`] adds to each message that could be buffered.
    pub large_bytes: u64,
    /// For the buffers of all ranks together, with those that the trial adds.
    pub memory_limit_bytes: u64,
    pub run_invalid: bool,
}

/// Why a schedule is not run. Like cases have the same words, so that they can be counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip(pub String);

impl Skip {
    pub fn because(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}
