//! A baseline as it is stored.

use collcheck_sim::Problem;
use collcheck_verify::Sites;
use serde::{Deserialize, Serialize};

use crate::Finding;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File<T> {
    format: u32,
    accepted: T,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// For the reader. It is not compared.
    #[serde(default)]
    pub message: String,
    /// The user's own words, which are kept when the file is written again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub count: usize,
    #[serde(flatten)]
    pub key: Key,
}

/// What a finding must share with an entry.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub kind: String,
    without: Vec<String>,
    /// Each with its frames.
    calls: Vec<Vec<String>>,
}

impl Key {
    pub(super) fn new(finding: &Finding, sites: &Sites) -> Self {
        let mut calls = Vec::from_iter(sites.iter().map(|site| site.frames.clone()));
        calls.dedup();
        let without = finding.without.iter().map(ToString::to_string).collect();
        Self { kind: finding.kind.name().to_owned(), without, calls }
    }
}

pub(crate) fn parse(text: &str) -> Result<Vec<Entry>, Box<Problem>> {
    let text = text.trim_start_matches('\u{feff}');
    let refuse = |cause| {
        Problem::new(format!("it is not a baseline: {cause}")).help("make one with `--write-baseline`")
    };
    let File { format, .. } = serde_json::from_str::<File<serde::de::IgnoredAny>>(text).map_err(refuse)?;
    if format != FORMAT {
        return Err(Problem::new(format!("it has format {format}, and this version reads format {FORMAT}")));
    }
    Ok(serde_json::from_str::<File<_>>(text).map_err(refuse)?.accepted)
}

pub(crate) fn to_json(entries: &[Entry]) -> String {
    let file = File { format: FORMAT, accepted: entries };
    serde_json::to_string_pretty(&file).expect("it has only texts and numbers") + "\n"
}
