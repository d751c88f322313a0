//! Random schedules: a correct one, and sometimes one named fault planted in it. This crate is internal to
//! `collcheck`.
//!
//! [`generate`] takes a seed and a [`Mix`], and [`minimize`] cuts a schedule down while it keeps its fault. Both
//! work on `sim`'s `Flat`. One seed gives one schedule on every machine.
//!
//! A schedule is built as one sequence of rounds that all ranks follow, which is why it is safe.
//! Only `edge` asks the checker, so elsewhere a mistake in it cannot steer the generator away from that
//! mistake. Each seed switches some features off, as in Groce et al., "Swarm Testing" (2012).

mod builder;
mod comms;
mod counts;
mod coverage;
mod dice;
mod edge;
mod faults;
mod features;
mod fences;
mod graphs;
mod interludes;
mod life_faults;
mod memory;
pub mod minimize;
mod mix;
mod recovery;
mod rounds;
mod threads;
mod values;
mod windows;

use std::collections::BTreeSet;

use collcheck_sim::Result;
use collcheck_sim::expand::expand_flat;
use collcheck_sim::program::Program;
use collcheck_sim::syntax::Ast;
use collcheck_verify::{Settings, Verdict};

pub use coverage::Coverage;
pub use mix::{Fault, Feature, Mix};

use builder::Builder;
use collcheck_sim::flat::Flat;
use dice::Dice;
use values::Contents;

/// How many schedules are built in search of one that has a place for the chosen fault, or the wanted feature.
const ATTEMPTS: usize = 24;

/// [`verdicts`] is quickest with about so many small schedules. More would not fit in the processor's cache.
pub const BATCH: usize = 100;

#[derive(Clone, Debug)]
pub struct Generated {
    /// Without one the schedule is safe. With one it may have any verdict.
    pub fault: Option<Fault>,
    used: BTreeSet<Feature>,
    flat: Flat,
    contents: Vec<Contents>,
}

impl Generated {
    /// Those that the schedule really has.
    pub fn features(&self) -> BTreeSet<Feature> {
        features::of(&self.flat, &self.used)
    }

    /// In canonical form.
    pub fn text(&self) -> String {
        let mut flat = self.flat.clone();
        for (buffer, contents) in flat.buffers.iter_mut().zip(&self.contents) {
            buffer.contents = Some(contents.to_string());
        }
        flat.to_string()
    }

    pub fn ast(&self) -> Ast {
        collcheck_sim::syntax::parse(&self.text()).expect("a generated schedule parses")
    }
}

/// The same seed and mix give the same schedule on every machine.
///
/// # Panics
///
/// If `mix` does not pass [`Mix::validate`].
pub fn generate(seed: u64, mix: &Mix) -> Generated {
    if let Err(problem) = mix.validate() {
        panic!("{}", problem.message);
    }
    let mut dice = Dice::new(seed);
    let wanted =
        if dice.chance(mix.fault_percent.into()) { faults::order(&mut dice, mix) } else { Vec::new() };
    let mut attempts = wanted.into_iter().map(Some).chain([None]).flat_map(|fault| [fault; ATTEMPTS]);
    let mut build = |fault| Some((Builder::new(&mut dice, mix, fault).build(&mut dice, fault)?, fault));
    let is_wanted = |builder: &Builder<'_>| {
        mix.wanted.is_empty() || !mix.wanted.is_disjoint(&features::of(&builder.flat, &builder.used))
    };
    let (builder, fault) = attempts
        .find_map(|fault| build(fault).filter(|(builder, _)| is_wanted(builder)))
        .or_else(|| build(None))
        .expect("a schedule without a fault is always built");
    Generated { fault, used: builder.used, flat: builder.flat, contents: builder.contents }
}

/// What `check` says of each one's text, found without that. It is an error only past the limits on size.
pub fn verdicts<'a>(batch: impl IntoIterator<Item = &'a Generated>) -> Result<Vec<Verdict>> {
    let programs: Result<Vec<_>> = batch.into_iter().map(|generated| expand_flat(&generated.flat)).collect();
    Ok(collcheck_verify::verdicts(&programs?, own_settings))
}

fn own_settings(program: &Program) -> Settings {
    Settings::new(program.assumed, program.buffer_limit)
}
