//! What stands in the way of a real run.

use collcheck_sim::Problem;
use serde::{Deserialize, Serialize};

/// Why a backend cannot work here, and what to do about it. That says nothing about any schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unavailable {
    pub reason: String,
    pub remedy: String,
}

impl Unavailable {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    pub fn problem(&self) -> Box<Problem> {
        Problem::new(&self.reason).help(&self.remedy)
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.reason, self.remedy)
    }
}
