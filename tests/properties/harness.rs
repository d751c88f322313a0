//! Runs a property over seeds, shrinks a failure, and counts what was reached.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

use proptest::prelude::any;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::dice::Dice;
use crate::generate;
use crate::laws::Outcome;
use crate::small::{Call, Name};
use crate::terms::Case;

/// Each can hold some hundred MiB of the explorer's states.
const MOST_THREADS: usize = 4;

pub struct Tally {
    pub cases: u32,
    /// Whether `PROPTEST_CASES` left enough cases to expect the rare classes.
    full: bool,
    counts: BTreeMap<String, u32>,
}

/// Tries `default_cases` seeds, or `PROPTEST_CASES`: the same ones every time.
pub fn for_seeds(default_cases: u32, property: impl Fn(u64) -> Outcome + Sync) -> Tally {
    let cases = std::env::var("PROPTEST_CASES")
        .map_or(default_cases, |cases| cases.parse().expect("PROPTEST_CASES is a number"));
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let seeds = RefCell::new(Vec::new());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let note = |seed| {
        seeds.borrow_mut().push(seed);
        Ok(())
    };
    TestRunner::new_with_rng(config, rng).run(&any::<u64>(), note).expect("no seed fails");

    let (seeds, counts) = (Mutex::new(seeds.into_inner().into_iter()), Mutex::new(BTreeMap::new()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            match property(seed) {
                Ok(classes) => {
                    classes.into_iter().for_each(|c| *counts.lock().unwrap().entry(c).or_default() += 1)
                }
                Err(failure) => {
                    seeds.lock().unwrap().by_ref().for_each(drop);
                    panic!("with seed {seed}: {failure}");
                }
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores.min(MOST_THREADS)).for_each(|_| _ = scope.spawn(work)));
    let counts = counts.into_inner().unwrap();
    // Shown with `--nocapture`.
    println!("{cases} cases: {counts:#?}");
    Tally { cases, full: cases >= default_cases, counts }
}

/// Tries generated cases. The property is also given the seed, for its own choices.
pub fn for_cases(default_cases: u32, property: impl Fn(&Case, u64) -> Outcome + Sync) -> Tally {
    for_cases_from(generate::case_from, default_cases, property)
}

pub fn for_cases_from(
    generator: fn(Dice) -> Case,
    default_cases: u32,
    property: impl Fn(&Case, u64) -> Outcome + Sync,
) -> Tally {
    for_seeds(default_cases, |seed| {
        let attempt = |case: &Case| without_panic(|| property(case, seed));
        let mut case = generator(Dice::new(seed));
        attempt(&case).map_err(|mut failure| {
            while let Some(found) = smaller(&case).find_map(|case| Some((attempt(&case).err()?, case))) {
                (failure, case) = found;
            }
            format!("{failure}\n\n{case}")
        })
    })
}

/// Turns a panic into a failure, so that its schedule is still shown.
pub fn without_panic(attempt: impl FnOnce() -> Outcome) -> Outcome {
    catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| Err("panicked".to_owned()))
}

/// The case with one call left out, or all on one communicator, which is never bad input.
fn smaller(case: &Case) -> impl Iterator<Item = Case> + use<> {
    let mut cases = Vec::new();
    for (rank, program) in case.small.programs.iter().enumerate() {
        for program in shorter(program) {
            let mut case = case.clone();
            case.small.programs[rank] = program;
            case.small.tidy();
            cases.push(case);
        }
    }
    // Often a call can only go together with its counterparts.
    for name in 0..case.small.comms.len() {
        let mut without = case.clone();
        without.small.programs.iter_mut().for_each(|program| leave_out(program, name));
        cases.extend((without.small != case.small).then_some(without));
    }
    cases.into_iter()
}

fn leave_out(calls: &mut Vec<Call>, name: Name) {
    calls.retain(|call| call.comm() != Some(name));
    for call in calls {
        if let Call::Group(inner) | Call::Spawn(_, inner) = call {
            leave_out(inner, name);
        }
    }
}

fn shorter(calls: &[Call]) -> Vec<Vec<Call>> {
    let mut lists = Vec::new();
    for (at, call) in calls.iter().enumerate() {
        let (before, after) = (&calls[..at], &calls[at + 1..]);
        lists.push([before, after].concat());
        let variants = match call {
            Call::Group(inner) => shorter(inner).into_iter().map(Call::Group).collect(),
            Call::Spawn(thread, inner) => {
                lists.push([before, inner, after].concat());
                shorter(inner).into_iter().map(|inner| Call::Spawn(*thread, inner)).collect()
            }
            _ => Vec::new(),
        };
        lists.extend(variants.into_iter().map(|call| [before, &[call], after].concat()));
    }
    lists
}

impl Tally {
    pub fn count(&self, class: &str) -> u32 {
        self.counts.get(class).copied().unwrap_or(0)
    }

    /// A property that passes proves little about a class it never met.
    #[track_caller]
    pub fn assert_reached(&self, times: u32, classes: &[impl AsRef<str>]) {
        let classes = classes.iter().map(AsRef::as_ref);
        let missed: Vec<&str> = classes.filter(|class| self.count(class) < times).collect();
        assert!(
            !self.full || missed.is_empty(),
            "{missed:?} came up less than {times} times in {} cases: {:#?}",
            self.cases,
            self.counts
        );
    }
}
