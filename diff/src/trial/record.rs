//! Real runs, kept so that the simulator can be held to them again without the library.
//!
//! A file of records has one a line. Outputs are kept as a digest a rank, which rests on the
//! layout of a trial's buffers and on which floats are exact: a change to either is a new format.

use collcheck_backend_nccl::protocol::Transport;
use collcheck_sim::{Problem, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::bound::UNBOUNDED;
use super::layout::{Area, Layout};
use super::{Backend, Comparison, Disagreement, DisagreementKind, Ending, Hardware, Mode, Outcome, Trial};

/// Of each rank's floats that are only bounded, about this many are kept.
const SAMPLES: usize = 16;

/// One schedule, with all its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub backend: Backend,
    /// For people and other programs. It follows from `backend` and `library`, so it is not read.
    #[serde(skip_deserializing)]
    pub hardware: Hardware,
    /// These three are as the workers gave them.
    pub library: String,
    pub version: String,
    pub devices: Vec<String>,
    pub name: String,
    pub schedule: String,
    /// A string, since many readers of JSON round 64-bit numbers.
    pub data_seed: String,
    pub large_bytes: u64,
    pub runs: Vec<RecordedRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedRun {
    pub mode: Mode,
    /// On the software device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    pub outcome: Ending,
    /// Whether it failed because a kernel was stopped or a worker died.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fault: bool,
    /// Each rank's last call, or the error. Replay does not compare these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// By rank, if the run finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<RankOutput>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RankOutput {
    /// XXH3 of all guards and of the elements that must be exact, in hexadecimal.
    digest: String,
    /// Some of the other elements, as buffer, index and little-endian bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    samples: Vec<(usize, usize, Vec<u8>)>,
}

impl Record {
    pub const FORMAT: u32 = 1;

    pub fn from_json(line: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let malformed = |cause| Problem::new(format!("this is not a record of `collcheck diff`: {cause}"));
        let Versioned { format } = serde_json::from_str(line).map_err(malformed)?;
        if format != Self::FORMAT {
            let message = format!("the record has format {format}, and this version reads {}", Self::FORMAT);
            return Err(Problem::new(message).help("replay it with the version of collcheck that wrote it"));
        }
        let record: Self = serde_json::from_str(line).map_err(malformed)?;
        Ok(Self { hardware: record.backend.hardware(&record.library), ..record })
    }
}

impl Trial {
    pub fn record(
        &self,
        mode: Mode,
        transport: Option<Transport>,
        outcome: &Outcome,
        notes: Vec<String>,
    ) -> RecordedRun {
        let outputs = match outcome {
            Outcome::Finished(ranks) => {
                let output = |(layout, real): (&Layout, &Vec<u8>)| RankOutput {
                    digest: layout.digest(real),
                    samples: layout.samples(real),
                };
                self.layouts.iter().zip(ranks).map(output).collect()
            }
            _ => Vec::new(),
        };
        RecordedRun { mode, transport, outcome: outcome.ending(), fault: outcome.is_fault(), notes, outputs }
    }

    /// As [`judge`](Self::judge), for a run that was recorded.
    pub fn replay(&self, run: &RecordedRun) -> std::result::Result<Comparison, Disagreement> {
        self.judge_ending(run.outcome, run.fault)?;
        if run.outcome != Ending::Finished {
            return Ok(Comparison::default());
        }
        if run.outputs.len() != self.layouts.len() {
            let message =
                format!("the record has outputs of {} ranks, not {}", run.outputs.len(), self.layouts.len());
            return Err(Disagreement { kind: DisagreementKind::Values, message, details: Vec::new() });
        }
        let all = self.judge_values(|rank, layout| layout.recorded_differences(&run.outputs[rank]))?;
        let bounded = all.bounded.min(run.outputs.iter().map(|output| output.samples.len() as u64).sum());
        Ok(Comparison { bounded, unchecked: all.unchecked + all.bounded - bounded, ..all })
    }
}

impl Layout {
    fn digest(&self, contents: &[u8]) -> String {
        let (mut hash, mut from) = (Xxh3::new(), 0);
        for area in &self.areas {
            let scratch = area.is_scratch.then(|| area.bytes.clone());
            for left_out in scratch.into_iter().chain(area.inexact().map(|index| area.element(index))) {
                hash.update(&contents[from..left_out.start]);
                from = left_out.end;
            }
        }
        hash.update(&contents[from..]);
        format!("{:016x}", hash.digest())
    }

    /// Evenly spaced, and with the first that is out of its bound, so that a replay says so too.
    fn samples(&self, real: &[u8]) -> Vec<(usize, usize, Vec<u8>)> {
        let bounded = || {
            self.areas.iter().enumerate().flat_map(|(buffer, area)| {
                let indices = area.inexact().filter(move |&index| area.radius(index) != UNBOUNDED);
                indices.map(move |index| (buffer, index, &real[area.element(index)]))
            })
        };
        let wrong = bounded().find(|&(buffer, index, bytes)| !self.allows(&self.areas[buffer], index, bytes));
        let spaced = bounded().step_by(bounded().count().div_ceil(SAMPLES).max(1));
        spaced.chain(wrong).map(|(buffer, index, bytes)| (buffer, index, bytes.to_vec())).collect()
    }

    fn recorded_differences(&self, output: &RankOutput) -> Vec<String> {
        let expected = self.digest(&self.expected);
        let digests = (output.digest != expected).then(|| {
            format!("the digest of its buffers is {}, not {expected}", output.digest.escape_debug())
        });
        let samples = output.samples.iter().filter_map(|&(buffer, index, ref bytes)| {
            let fits = |area: &&Area| index < area.len() && bytes.len() == area.dtype.size_bytes();
            let Some(area) = self.areas.get(buffer).filter(fits) else {
                return Some(format!(
                    "the record has an element {index} of buffer {buffer}, and the schedule has none"
                ));
            };
            (!self.allows(area, index, bytes)).then(|| self.show_difference(area, index, bytes))
        });
        digests.into_iter().chain(samples).collect()
    }
}
