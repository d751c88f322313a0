//! The flags that say what a verdict assumes and how hard it is sought.

use super::{favour_parser, parse_bytes};
use crate::options::SlotLimit;
use crate::{CheckOptions, Favour};

#[derive(clap::Args)]
#[group(id = "check_flags")]
pub(super) struct CheckFlags {
    /// Take these favours as granted, beside those that the file assumes
    #[arg(long, value_name = "FAVOUR,...", value_delimiter = ',', value_parser = favour_parser())]
    pub assume: Vec<Favour>,
    /// Disregard the file's `assume` statements
    #[arg(long)]
    pub ignore_assumptions: bool,
    /// How much a link can buffer [default: the file's; or surely 512KiB, and at most 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub buffer_limit: Option<u64>,
    /// A device runs N kernels at once, started in any order; `auto` finds how many the schedule needs
    #[arg(long, value_name = "N|auto", value_parser = slot_limit)]
    slots: Option<SlotLimit>,
    /// Try a crash of this rank at every point, and say who is left waiting
    #[arg(long, value_name = "RANK")]
    crash: Option<u32>,
    /// The steps that each search may take [default: 20 million, and more for a large schedule]
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
}

fn slot_limit(text: &str) -> Result<SlotLimit, &'static str> {
    match (text, text.parse()) {
        ("auto", _) => Ok(SlotLimit::Fewest),
        (_, Ok(count @ 1..)) => Ok(SlotLimit::Count(count)),
        _ => Err("write a number from 1 up, or `auto`"),
    }
}

impl CheckFlags {
    pub fn options(&self) -> CheckOptions {
        CheckOptions {
            assumed: self.assume.iter().copied().collect(),
            ignore_assumptions: self.ignore_assumptions,
            buffer_limit_bytes: self.buffer_limit,
            slots: self.slots,
            crash: self.crash,
            budget: self.budget,
            known_races: None,
        }
    }
}
