//! `collcheck gen`

use std::path::PathBuf;

use collcheck_generate::{BATCH, Coverage};
use collcheck_sim::Problem;
use collcheck_sim::text::count;
use rayon::prelude::*;

use super::recipe::{Made, MixArgs, Recipe};
use super::{Format, Output, Status, files};
use crate::error::plain;
use crate::files::{Destination, Kind, NO_INPUTS};
use crate::render::json::FORMAT;
use crate::{Error, Schedule};

/// Schedules that could have more messages are made one at a time, since many at once might fill the memory.
const MOST_SMALL_MESSAGES: u64 = 1000;
/// Enough to keep many cores busy.
const BATCHES_AT_ONCE: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  collcheck gen --seed 7 --fault swap | collcheck check -
  collcheck gen --pattern bucketed-all-reduce --ranks 8
  collcheck gen --count 500 --out corpus")]
pub(super) struct Args {
    /// The same seed and flags give the same schedule on every machine
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Generate this many, from consecutive seeds, and report what they cover instead of printing
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Save each schedule as DIR/seed-S.sched, and report what they cover
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    mix: MixArgs,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let recipe = args.mix.recipe()?;
    if args.count.is_some() || args.out.is_some() {
        return survey(args, &recipe, output);
    }
    let made = recipe.make(args.seed, None);
    if made.fault().is_none() && args.mix.names_faults() && recipe.mix.fault_percent == 100 {
        let problem = Problem::new("this seed and these flags leave no place for the fault")
            .help("allow more ranks, calls or features, or a larger `--size`");
        return Err(plain(problem));
    }
    if let Made::Free(generated) = &made
        && !recipe.mix.wanted.is_empty()
        && recipe.mix.wanted.is_disjoint(&generated.features())
    {
        let problem = Problem::new("this seed and these flags leave no place for a feature of `--with`")
            .help("allow more ranks or features, or a larger `--size`");
        return Err(plain(problem));
    }
    output.text(&match output.format {
        Format::Text => text(args.seed, &recipe, &made),
        Format::Json => Schedule::parse(&made.text())?.to_json(),
    });
    Ok(Status::AllWell)
}

fn text(seed: u64, recipe: &Recipe, made: &Made) -> String {
    let contents = match made {
        Made::Pattern(random) => format!("pattern: {}", random.kind),
        Made::Free(generated) => {
            let names = Vec::from_iter(generated.features().iter().map(|feature| feature.name())).join(", ");
            format!("features: {}", if names.is_empty() { "none" } else { &names })
        }
    };
    let (flags, fault) = (recipe.flags(), made.fault().unwrap_or("none"));
    format!("# collcheck gen --seed {seed}{flags}\n# fault: {fault}\n# {contents}\n{}", made.text())
}

fn survey(args: &Args, recipe: &Recipe, output: &mut Output) -> Result<Status, Error> {
    let schedules = args.count.unwrap_or(1);
    if let Some(out) = &args.out {
        std::fs::create_dir_all(out).map_err(|cause| files::failure("create", &files::name(out), &cause))?;
    }
    let pairs = u64::from(*recipe.mix.ranks.end()).pow(2);
    let is_small = pairs * u64::from(recipe.mix.size) <= MOST_SMALL_MESSAGES;
    let (batch, at_once) = if is_small { (BATCH, BATCH * BATCHES_AT_ONCE) } else { (1, 1) };
    let mut coverage = recipe.coverage();
    for first in (0..schedules).step_by(at_once) {
        let seeds = Vec::from_iter((first..schedules).take(at_once).map(|k| args.seed.wrapping_add(k)));
        let parts: Vec<_> = seeds.par_chunks(batch).map(|seeds| cover(args, recipe, seeds)).collect();
        for part in parts {
            coverage = coverage.joined(part?);
        }
    }
    match output.format {
        Format::Text => {
            let saved =
                args.out.as_deref().map_or(String::new(), |out| format!(", saved in {}", files::shown(out)));
            let made = count(schedules, "schedule");
            output.text(&format!(
                "{made} from seed {}{saved}; how many have each thing:\n{coverage}",
                args.seed
            ));
        }
        Format::Json => output.json(&serde_json::json!({
            "format": FORMAT,
            "seed": args.seed.to_string(),
            "schedules": schedules,
            "coverage": coverage,
        })),
    }
    Ok(Status::AllWell)
}

/// Makes, saves and counts the schedules of these seeds.
fn cover(args: &Args, recipe: &Recipe, seeds: &[u64]) -> Result<Coverage, Error> {
    let (mut batch, mut coverage) = (Vec::new(), Coverage::default());
    for &seed in seeds {
        let made = recipe.make(seed, None);
        if let Some(out) = &args.out {
            Destination::new(&out.join(format!("seed-{seed}.sched")), Kind::Schedule, NO_INPUTS)?
                .write(&text(seed, recipe, &made))?;
        }
        batch.push(made);
    }
    for (made, verdict) in batch.iter().zip(Made::verdicts(&batch)?) {
        made.add_to(&mut coverage);
        coverage.count("verdicts", &verdict.to_string());
    }
    Ok(coverage)
}
