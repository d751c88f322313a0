//! The flags that say which random schedules to make, for `gen` and `diff`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use collcheck_diff::trial::Backend;
use collcheck_generate::{Coverage, Fault, Feature, Generated, Mix, generate, verdicts};
use collcheck_sim::{Problem, Verb};

use super::one_of;
use crate::error::plain;
use crate::patterns::Kind;
use crate::patterns::random::{self, RandomPattern};
use crate::{DType, Error, ReduceOp, Schedule, Verdict};

const DEFAULT_PATTERN_PERCENT: u8 = 10;
/// The flags that no pattern can keep to.
const NOT_FOR_PATTERNS: [&str; 7] = ["size", "fault", "with", "without", "free_floats", "calls", "ops"];

#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    pub mix: Mix,
    patterns: Vec<Kind>,
    pattern_percent: u8,
}

/// One random schedule.
#[expect(clippy::large_enum_variant, reason = "most are the larger kind")]
pub(super) enum Made {
    Free(Generated),
    Pattern(RandomPattern),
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
    /// Give each schedule at least one of these features
    #[arg(long, value_name = "FEATURE,...", value_delimiter = ',', value_parser = one_of(Feature::ALL, Feature::name))]
    with: Vec<Feature>,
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
    /// Make only these patterns from real projects, with random parameters
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    #[arg(conflicts_with_all = NOT_FOR_PATTERNS)]
    pattern: Vec<Kind>,
    /// How many of 100 schedules are patterns [default: 10; 100 with --pattern; 0 with a flag that
    /// patterns cannot keep to]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    pattern_percent: Option<u8>,
}

fn rank_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let range = low.parse().ok().zip(high.parse().ok()).map(|(low, high)| low..=high);
    range.ok_or("write a number such as 4, or the least and the most, such as 2-8")
}

impl MixArgs {
    pub fn names_faults(&self) -> bool {
        !self.fault.is_empty()
    }

    pub fn recipe(&self) -> Result<Recipe, Error> {
        let (mix, is_named) = (self.mix()?, !self.pattern.is_empty());
        let patterns =
            Kind::ALL.iter().copied().filter(|kind| !is_named || self.pattern.contains(kind)).collect();
        let pattern_percent =
            self.pattern_percent.unwrap_or(if is_named { 100 } else { default_pattern_percent(&mix) });
        Ok(Recipe { mix, patterns, pattern_percent })
    }

    fn mix(&self) -> Result<Mix, Error> {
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
            wanted: self.with.iter().copied().collect(),
            calls: only(&self.calls, default.calls),
            dtypes: only(&self.dtypes, default.dtypes),
            ops: only(&self.ops, default.ops),
        };
        if let Some(feature) = mix.wanted.difference(&mix.features).next() {
            let problem = Problem::new(format!("`--with` names `{feature}`, which is switched off"));
            return Err(plain(
                problem.help("take it out of `--without`; `free-floats` needs `--free-floats`"),
            ));
        }
        mix.validate().map_err(plain)?;
        Ok(mix)
    }
}

fn mix_flags(mix: &Mix) -> String {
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
        (!mix.wanted.is_empty(), format!("with {}", list(&mix.wanted))),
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

impl Default for Recipe {
    fn default() -> Self {
        Self { mix: Mix::default(), patterns: Kind::ALL.to_vec(), pattern_percent: DEFAULT_PATTERN_PERCENT }
    }
}

impl Recipe {
    /// With a backend, it keeps to what that can run.
    pub fn make(&self, seed: u64, backend: Option<Backend>) -> Made {
        let mix = backend.map_or_else(|| self.mix.clone(), |backend| backend.narrow_dtypes(&self.mix));
        match random::pattern(seed, &mix, &self.patterns, self.pattern_percent) {
            Some(pattern) => Made::Pattern(pattern),
            None => {
                Made::Free(generate(seed, &backend.map_or(mix, |backend| backend.narrow(&self.mix, seed))))
            }
        }
    }

    /// The flags that give this recipe, each after a space.
    pub fn flags(&self) -> String {
        let is_named = self.patterns != Kind::ALL;
        let names = is_named.then(|| format!(" --pattern {}", list(&self.patterns)));
        let usual = if is_named { 100 } else { default_pattern_percent(&self.mix) };
        let percent =
            (self.pattern_percent != usual).then(|| format!(" --pattern-percent {}", self.pattern_percent));
        mix_flags(&self.mix) + &names.unwrap_or_default() + &percent.unwrap_or_default()
    }

    /// With nothing counted yet.
    pub fn coverage(&self) -> Coverage {
        let mut coverage =
            if self.pattern_percent < 100 { Coverage::new(&self.mix) } else { Coverage::default() };
        let patterns = self.patterns.iter().filter(|_| self.pattern_percent > 0);
        patterns.for_each(|kind| coverage.expect("patterns", kind.name()));
        coverage
    }
}

impl Made {
    pub fn text(&self) -> String {
        match self {
            Self::Free(generated) => generated.text(),
            Self::Pattern(random) => random.pattern.text().expect("random parameters make sense"),
        }
    }

    /// In the order of `batch`.
    pub fn verdicts(batch: &[Self]) -> Result<Vec<Verdict>, Error> {
        let free = batch.iter().filter_map(|made| match made {
            Self::Free(generated) => Some(generated),
            Self::Pattern(_) => None,
        });
        let mut of_free = verdicts(free).map_err(plain)?.into_iter();
        let verdict = |made: &Self| match made {
            Self::Free(_) => Ok(of_free.next().expect("a verdict for each")),
            Self::Pattern(_) => Ok(Schedule::parse(&made.text())?.check()?.verdict()),
        };
        batch.iter().map(verdict).collect()
    }

    pub fn fault(&self) -> Option<&'static str> {
        match self {
            Self::Free(generated) => generated.fault.map(Fault::name),
            Self::Pattern(random) => random.fault.map(|fault| fault.variable()),
        }
    }

    pub fn add_to(&self, coverage: &mut Coverage) {
        match self {
            Self::Free(generated) => coverage.add(generated),
            Self::Pattern(random) => {
                coverage.count("patterns", random.kind.name());
                coverage.count("faults", self.fault().unwrap_or("none"));
            }
        }
    }
}

/// Patterns come up by themselves only where they can keep to all that was asked for.
fn default_pattern_percent(mix: &Mix) -> u8 {
    let Mix { ranks, max_count, fault_percent, dtypes, .. } = mix.clone();
    let is_open = *mix == Mix { ranks, max_count, fault_percent, dtypes, ..Mix::default() };
    if is_open { DEFAULT_PATTERN_PERCENT } else { 0 }
}

fn list<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}
