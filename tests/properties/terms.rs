//! The question put to the oracle and the product, and the form of their answers.

use std::fmt;

use crate::small::Small;

#[derive(Clone, Debug)]
pub struct Case {
    pub small: Small,
    pub assumed: Vec<Favour>,
    pub buffer_limit_bytes: Option<u64>,
    pub slots: Option<u32>,
}

/// In the order of their names, which is how `hangs_without` is sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Favour {
    AsyncHost,
    Buffering,
    Concurrency,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub verdict: Verdict,
    pub hangs_without: Vec<Vec<Favour>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Safe,
    MayHang,
    Hangs,
    /// With the gravest kind of finding, which a report must include.
    Invalid(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Misuse,
    Mismatch,
    Race,
}

impl Case {
    pub fn plain(small: Small) -> Self {
        Self { small, assumed: Vec::new(), buffer_limit_bytes: None, slots: None }
    }

    /// Every set of favours that may be withheld, each after its subsets.
    pub fn withholdings(&self) -> Vec<Vec<Favour>> {
        let mut sets = vec![Vec::new()];
        for favour in [Favour::AsyncHost, Favour::Buffering, Favour::Concurrency] {
            if !self.assumed.contains(&favour) {
                for set in sets.clone() {
                    sets.push([set, vec![favour]].concat());
                }
            }
        }
        sets
    }
}

/// A `.sched` file, with the flags to check it under in a comment.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "# collcheck check FILE")?;
        if !self.assumed.is_empty() {
            let names: Vec<_> = self.assumed.iter().map(|favour| favour.name()).collect();
            write!(f, " --assume {}", names.join(","))?;
        }
        if let Some(limit) = self.buffer_limit_bytes {
            write!(f, " --buffer-limit {limit}")?;
        }
        if let Some(slots) = self.slots {
            write!(f, " --slots {slots}")?;
        }
        write!(f, "\n{}", self.small)
    }
}

impl Favour {
    fn name(self) -> &'static str {
        match self {
            Favour::AsyncHost => "async-host",
            Favour::Buffering => "buffering",
            Favour::Concurrency => "concurrency",
        }
    }
}

impl Answer {
    /// Whether `withheld` includes a set in `hangs_without`.
    pub fn may_hang_without(&self, withheld: &[Favour]) -> bool {
        let included = |set: &Vec<Favour>| set.iter().all(|favour| withheld.contains(favour));
        self.hangs_without.iter().any(included)
    }
}
