//! `collcheck gen`, and the flags that say what to generate.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use collcheck_sim::syntax::json;
use collcheck_sim::{Problem, Verb};
use collcheck_verify::count;
use collcheck_verify::generate::{Coverage, Fault, Feature, Generated, Mix, generate};

use super::{Format, Output, Status, files};
use crate::error::plain;
use crate::{DType, Error, ReduceOp, Schedule};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  collcheck gen --seed 7 --fault swap | collcheck check -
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

#[derive(clap::Args)]
#[group(id = "mix")]
#[command(next_help_heading = "What to generate")]
pub(super) struct MixArgs {
    /// The number of ranks, or the least and the most [default: 2-4]
    #[arg(long, value_name = "N|LOW-HIGH", value_parser = rank_range)]
    ranks: Option<RangeInclusive<u32>>,
    /// The most operations in a schedule [default: 10]
    #[arg(long, value_name = "N")]
    size: Option<u32>,
    /// The largest count of a call, in elements [default: 1100000]
    #[arg(long, value_name = "N")]
    max_count: Option<u64>,
    /// How many of 100 schedules get a fault [default: 30, or 100 with --fault]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    fault_percent: Option<u8>,
    /// Plant only these faults
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',', value_parser = one_of(Fault::ALL, Fault::name))]
    fault: Vec<Fault>,
    /// Leave out these features
    #[arg(long, value_name = "FEATURE,...", value_delimiter = ',', value_parser = one_of(Feature::ALL, Feature::name))]
    without: Vec<Feature>,
    /// Also use float inputs whose sums round, so that results depend on the order of reduction
    #[arg(long)]
    free_floats: bool,
    /// Use only these communication calls; `send` brings `recv` with it
    #[arg(long, value_name = "CALL,...", value_delimiter = ',', value_parser = one_of(&Vec::from_iter(Mix::calls()), Verb::name))]
    calls: Vec<Verb>,
    /// Use only these dtypes
    #[arg(long, value_name = "DTYPE,...", value_delimiter = ',', value_parser = one_of(DType::ALL, DType::name))]
    dtypes: Vec<DType>,
    /// Use only these operators
    #[arg(long, value_name = "OP,...", value_delimiter = ',', value_parser = one_of(ReduceOp::ALL, ReduceOp::name))]
    ops: Vec<ReduceOp>,
}

fn one_of<T: Copy + Send + Sync + 'static>(
    all: &[T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> + use<T> {
    let all = all.to_vec();
    PossibleValuesParser::new(all.iter().map(|&value| name(value))).map(move |text| {
        all.iter().copied().find(|&value| name(value) == text).expect("one of the possible values")
    })
}

fn rank_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let range = low.parse().ok().zip(high.parse().ok()).map(|(low, high)| low..=high);
    range.ok_or("write a number such as 4, or the least and the most, such as 2-8")
}

impl MixArgs {
    pub fn mix(&self) -> Result<Mix, Error> {
        fn only<T: Ord + Copy>(given: &[T], all: BTreeSet<T>) -> BTreeSet<T> {
            if given.is_empty() { all } else { given.iter().copied().collect() }
        }
        let default = Mix::default();
        let features = default.features.into_iter().chain(self.free_floats.then_some(Feature::FreeFloats));
        let mix = Mix {
            ranks: self.ranks.clone().unwrap_or(default.ranks),
            size: self.size.unwrap_or(default.size),
            max_count: self.max_count.unwrap_or(default.max_count),
            fault_percent: (self.fault_percent).unwrap_or(if self.fault.is_empty() {
                default.fault_percent
            } else {
                100
            }),
            faults: only(&self.fault, default.faults),
            features: features.filter(|feature| !self.without.contains(feature)).collect(),
            calls: only(&self.calls, default.calls),
            dtypes: only(&self.dtypes, default.dtypes),
            ops: only(&self.ops, default.ops),
        };
        mix.validate().map_err(plain)?;
        Ok(mix)
    }
}

/// The flags that give `mix`, each after a space.
pub(super) fn flags(mix: &Mix) -> String {
    fn list<T: Display>(values: impl IntoIterator<Item = T>) -> String {
        values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
    }
    let default = Mix::default();
    let (low, high) = (mix.ranks.start(), mix.ranks.end());
    let names_faults = mix.faults != default.faults && !mix.faults.is_empty();
    let percent = if mix.faults.is_empty() { 0 } else { mix.fault_percent };
    let without = list(default.features.difference(&mix.features));
    let flags = [
        (
            mix.ranks != default.ranks,
            if low == high { format!("ranks {low}") } else { format!("ranks {low}-{high}") },
        ),
        (mix.size != default.size, format!("size {}", mix.size)),
        (mix.max_count != default.max_count, format!("max-count {}", mix.max_count)),
        (names_faults, format!("fault {}", list(&mix.faults))),
        (
            percent != if names_faults { 100 } else { default.fault_percent },
            format!("fault-percent {percent}"),
        ),
        (!without.is_empty(), format!("without {without}")),
        (mix.features.contains(&Feature::FreeFloats), "free-floats".to_owned()),
        (
            mix.calls != default.calls,
            format!("calls {}", list(Mix::calls().filter(|verb| mix.calls.contains(verb)))),
        ),
        (mix.dtypes != default.dtypes, format!("dtypes {}", list(&mix.dtypes))),
        (mix.ops != default.ops, format!("ops {}", list(&mix.ops))),
    ];
    flags.into_iter().filter(|flag| flag.0).map(|(_, flag)| format!(" --{flag}")).collect()
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let mix = args.mix.mix()?;
    if args.count.is_some() || args.out.is_some() {
        return survey(args, &mix, output);
    }
    let generated = generate(args.seed, &mix);
    if generated.fault.is_none() && !args.mix.fault.is_empty() && mix.fault_percent == 100 {
        let problem = Problem::new("this seed and these flags leave no place for the fault")
            .help("allow more ranks, calls or features, or a larger `--size`");
        return Err(plain(problem));
    }
    output.text(&match output.format {
        Format::Text => text(args.seed, &mix, &generated),
        Format::Json => json::to_json(&generated.ast),
    });
    Ok(Status::AllWell)
}

fn text(seed: u64, mix: &Mix, generated: &Generated) -> String {
    let features: Vec<_> = generated.features.iter().map(|feature| feature.name()).collect();
    format!(
        "# collcheck gen --seed {seed}{}\n# fault: {}\n# features: {}\n{}",
        flags(mix),
        generated.fault.map_or("none", Fault::name),
        if features.is_empty() { "none".to_owned() } else { features.join(", ") },
        generated.ast
    )
}

fn survey(args: &Args, mix: &Mix, output: &mut Output) -> Result<Status, Error> {
    let schedules = args.count.unwrap_or(1);
    let folder = |folder: &Path| folder.display().to_string();
    if let Some(out) = &args.out {
        std::fs::create_dir_all(out).map_err(|cause| files::failure("create", &folder(out), &cause))?;
    }
    let mut coverage = Coverage::new(mix);
    for seed in (0..schedules).map(|offset| args.seed.wrapping_add(offset)) {
        let generated = generate(seed, mix);
        let text = text(seed, mix, &generated);
        if let Some(out) = &args.out {
            files::write(&out.join(format!("seed-{seed}.sched")), &text)?;
        }
        coverage.add(&generated);
        coverage.count("verdicts", &Schedule::parse(&text)?.check()?.verdict().to_string());
    }
    match output.format {
        Format::Text => {
            let saved =
                args.out.as_deref().map_or(String::new(), |out| format!(", saved in {}", folder(out)));
            let made = count(schedules, "schedule");
            output.text(&format!(
                "{made} from seed {}{saved}; how many have each thing:\n{coverage}",
                args.seed
            ));
        }
        Format::Json => output.json(&serde_json::json!({
            "format": 1,
            "seed": args.seed.to_string(),
            "schedules": schedules,
            "coverage": coverage,
        })),
    }
    Ok(Status::AllWell)
}
