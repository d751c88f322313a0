//! Random schedules for [proptest](https://docs.rs/proptest), from the generator behind
//! `collcheck gen`. A failing one is shrunk by its calls, ranks, communicators and elements.
//!
//! ```
//! use collcheck::strategy;
//! use proptest::prelude::*;
//!
//! proptest!(ProptestConfig::with_cases(16), |(schedule in strategy::safe().ranks(2..=3))| {
//!     prop_assert!(schedule.run()?.finished());
//! });
//! ```

use std::ops::RangeInclusive;
use std::sync::mpsc::{self, Receiver, Sender};

use collcheck_generate::minimize::shrink;
use collcheck_generate::{Mix, generate};
use collcheck_sim::syntax::Ast;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::{Schedule, Verdict};

/// Schedules that are `safe`, and stay so as they shrink.
pub fn safe() -> Schedules {
    Schedules::new(0)
}

/// Schedules with one planted fault. Most can hang or are `invalid`; a few are still `safe`.
pub fn faulty() -> Schedules {
    Schedules::new(100)
}

/// A strategy for [`Schedule`]s. Settings that are out of range fail the test with the reason.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedules(Mix);

impl Schedules {
    fn new(fault_percent: u8) -> Self {
        Self(Mix { fault_percent, max_count: 300, ..Mix::default() }.plain())
    }

    /// The least and the most ranks, in place of 2 to 4. Shrinking keeps to them.
    pub fn ranks(self, ranks: RangeInclusive<u32>) -> Self {
        Self(Mix { ranks, ..self.0 })
    }

    /// The most collectives and exchanges of messages in a schedule, in place of 10.
    pub fn size(self, size: u32) -> Self {
        Self(Mix { size, ..self.0 })
    }

    /// The largest `count` of a call, in place of 300.
    pub fn max_count(self, max_count: u64) -> Self {
        Self(Mix { max_count, ..self.0 })
    }

    /// Whether a smaller schedule is still one that this strategy promises.
    fn admits(&self, schedule: &Schedule) -> bool {
        schedule.expand().is_ok_and(|program| self.0.ranks.contains(&(program.world_size() as u32)))
            && (self.0.fault_percent > 0
                || schedule.check().is_ok_and(|report| report.verdict() == Verdict::Safe))
    }
}

impl Strategy for Schedules {
    type Tree = Tree;
    type Value = Schedule;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        self.0.validate().map_err(|problem| problem.message)?;
        let text = generate(proptest::num::u64::ANY.new_tree(runner)?.current(), &self.0).text();
        let failing = Schedule::parse(&text).expect("canonical text parses");
        Ok(Tree { failing, candidate: None, start: Some(self.clone()), shrinker: None })
    }
}

fn schedule(ast: &Ast) -> Schedule {
    Schedule::parse(&ast.to_string()).expect("canonical text parses")
}

/// The shrinker asks and proptest wants to be the one who asks, so the shrinker waits on a thread.
#[doc(hidden)]
pub struct Tree {
    failing: Schedule,
    candidate: Option<Schedule>,
    start: Option<Schedules>,
    shrinker: Option<(Receiver<Schedule>, Sender<bool>)>,
}

impl Tree {
    /// Says whether the candidate failed the test, and fetches the next.
    fn answer(&mut self, fails: bool) {
        let Some((candidates, answers)) = &self.shrinker else { return };
        if let Some(candidate) = self.candidate.take() {
            _ = answers.send(fails);
            if fails {
                self.failing = candidate;
            }
        }
        self.candidate = candidates.recv().ok();
    }
}

impl ValueTree for Tree {
    type Value = Schedule;

    fn current(&self) -> Schedule {
        self.candidate.as_ref().unwrap_or(&self.failing).clone()
    }

    fn simplify(&mut self) -> bool {
        if let Some(strategy) = self.start.take() {
            let ast = self.failing.ast.clone();
            let ((offer, candidates), (answers, answer)) = (mpsc::channel(), mpsc::channel());
            self.shrinker = Some((candidates, answers));
            std::thread::spawn(move || {
                shrink(&ast, |candidate| {
                    let candidate = schedule(candidate);
                    strategy.admits(&candidate) && offer.send(candidate).is_ok() && answer.recv() == Ok(true)
                })
            });
        }
        self.answer(true);
        self.candidate.is_some()
    }

    fn complicate(&mut self) -> bool {
        let had_candidate = self.candidate.is_some();
        self.answer(false);
        had_candidate
    }
}
