//! Whether an outcome is one that the verdict allows, down to the last element and guard byte.

use collcheck_sim::run::{Value, decode};
use serde::Serialize;

use super::bound::{UNBOUNDED, float};
use super::layout::{Area, GUARD_BYTES, Layout, poison};
use super::{Ending, Outcome, Trial};
use collcheck_sim::text::count;
use collcheck_verify::Verdict;

/// Differences beyond this many are counted, not described.
const MOST_DETAILS: usize = 6;

/// How many elements were held to each standard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Comparison {
    pub exact: u64,
    pub bounded: u64,
    /// Floats that overflow in some order of operations, and what stopped work leaves undefined.
    pub unchecked: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Disagreement {
    pub kind: DisagreementKind,
    pub message: String,
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DisagreementKind {
    /// A `safe` schedule did not finish.
    Hung,
    /// A schedule that `hangs` did.
    Finished,
    Failed,
    Values,
}

impl std::ops::AddAssign for Comparison {
    fn add_assign(&mut self, other: Self) {
        self.exact += other.exact;
        self.bounded += other.bounded;
        self.unchecked += other.unchecked;
    }
}

impl Trial {
    /// Nothing disagrees with `invalid`.
    pub fn judge(&self, outcome: &Outcome) -> Result<Comparison, Disagreement> {
        self.judge_ending(outcome.ending(), outcome.is_fault())?;
        match outcome {
            Outcome::Finished(ranks) => self.judge_values(|rank, layout| layout.differences(&ranks[rank])),
            _ => Ok(Comparison::default()),
        }
    }

    /// Where the model has a rank wait for a peer that is gone, NCCL may report the loss. Unlike first
    /// messages have it read one thing as another, which can end in any way.
    pub fn allows_failure(&self, is_fault: bool) -> bool {
        let may_lose = self.assignments[0].task.expects_loss && !is_fault;
        self.may_fail || (may_lose && matches!(self.verdict, Verdict::MayHang | Verdict::Hangs))
    }

    /// What differs between the ranks' buffers after two runs.
    pub fn contrast(&self, first: &[Vec<u8>], second: &[Vec<u8>]) -> Vec<String> {
        let areas = self
            .layouts
            .iter()
            .enumerate()
            .flat_map(|(rank, layout)| layout.areas.iter().map(move |area| (rank, area)));
        let differences = areas.filter_map(|(rank, area)| {
            let at = |index| [first, second].map(|run| &run[rank][area.element(index)]);
            let index = (0..area.len()).find(|&index| at(index)[0] != at(index)[1])?;
            let [first, second] = at(index).map(|element| area.show(element));
            Some(format!(
                "rank {rank}: element {index} of {} is {first} in the first, and {second} in the second",
                area.label
            ))
        });
        differences.take(MOST_DETAILS).collect()
    }

    pub(super) fn judge_ending(&self, ending: Ending, is_fault: bool) -> Result<(), Disagreement> {
        let (kind, what) = match (self.verdict, ending) {
            (Verdict::Invalid, _) => return Ok(()),
            (Verdict::Safe, Ending::Hung) => (DisagreementKind::Hung, "did not finish"),
            (Verdict::Hangs, Ending::Finished) => (DisagreementKind::Finished, "finished"),
            (_, Ending::Failed) if self.allows_failure(is_fault) => return Ok(()),
            (_, Ending::Failed) => (DisagreementKind::Failed, "failed"),
            _ => return Ok(()),
        };
        let message = format!("the simulator says `{}`, and the real run {what}", self.verdict);
        Err(Disagreement { kind, message, details: Vec::new() })
    }

    pub(super) fn judge_values(
        &self,
        differences: impl Fn(usize, &Layout) -> Vec<String>,
    ) -> Result<Comparison, Disagreement> {
        let (mut comparison, mut details) = (Comparison::default(), Vec::new());
        if self.verdict == Verdict::Invalid {
            return Ok(comparison);
        }
        for (rank, layout) in self.layouts.iter().enumerate() {
            details.extend(differences(rank, layout).iter().map(|text| format!("rank {rank}: {text}")));
            layout.areas.iter().for_each(|area| comparison += area.standards());
        }
        if details.is_empty() {
            return Ok(comparison);
        }
        let more = details.len().saturating_sub(MOST_DETAILS);
        details.truncate(MOST_DETAILS);
        details.extend((more > 0).then(|| format!("and {}", count(more as u64, "more difference"))));
        let message = "the real run left other values than the simulator's".to_owned();
        Err(Disagreement { kind: DisagreementKind::Values, message, details })
    }
}

impl Layout {
    fn differences(&self, real: &[u8]) -> Vec<String> {
        let mut found = Vec::new();
        for area in &self.areas {
            let (start, end) = (area.bytes.start, area.bytes.end);
            for (side, guard) in [("before", start - GUARD_BYTES..start), ("after", end..end + GUARD_BYTES)] {
                let changed = guard.filter(|&at| real[at] != self.expected[at]).count() as u64;
                found.extend(
                    (changed > 0)
                        .then(|| format!("{} changed {side} {}", count(changed, "guard byte"), area.label)),
                );
            }
            if area.is_scratch || real[start..end] == self.expected[start..end] {
                continue;
            }
            let mut wrong =
                (0..area.len()).filter(|&index| !self.allows(area, index, &real[area.element(index)]));
            if let Some(first) = wrong.next() {
                let shown = self.show_difference(area, first, &real[area.element(first)]);
                found.push(format!("{shown} ({} of {} differ)", 1 + wrong.count(), area.len()));
            }
        }
        found
    }

    pub fn allows(&self, area: &Area, index: usize, real: &[u8]) -> bool {
        let (expected, radius) = (&self.expected[area.element(index)], area.radius(index));
        real == expected
            || radius == UNBOUNDED
            || (radius > 0.0 && (float(area.dtype, real) - float(area.dtype, expected)).abs() <= radius)
    }

    pub fn show_difference(&self, area: &Area, index: usize, real: &[u8]) -> String {
        let unwritten = real.iter().all(|&byte| byte == poison(area.dtype));
        let real = if unwritten { "still poison".to_owned() } else { area.show(real) };
        let radius = area.radius(index);
        let bound = if radius > 0.0 { format!(" ± {radius:.2e}") } else { String::new() };
        format!(
            "element {index} of {} is {real}, not {}{bound}",
            area.label,
            area.show(&self.expected[area.element(index)])
        )
    }
}

impl Area {
    fn show(&self, element: &[u8]) -> String {
        match decode(self.dtype, element) {
            Value::Int(value) => value.to_string(),
            _ => format!("{:?}", float(self.dtype, element)),
        }
    }

    fn standards(&self) -> Comparison {
        let inexact = self.inexact().count() as u64;
        let unchecked = self.radii.iter().filter(|&&radius| radius == UNBOUNDED).count() as u64;
        let exact = if self.is_scratch { 0 } else { self.len() as u64 - inexact };
        Comparison { exact, bounded: inexact - unchecked, unchecked }
    }
}
