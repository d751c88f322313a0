//! Repairing one finding after another, until the schedule is safe.

use collcheck_sim::flat::Call;
use collcheck_sim::program::Action;
use collcheck_sim::text::count;
use collcheck_sim::{CallPos, IndexSet, Verb, WorldRank};

use super::calls::{Calls, Change, Changes, Origins};
use super::propose::Intent;
use super::{Faulty, Loaded, Repair, describe, rechecking, text};
use crate::{Settings, Verdict};

pub const MOST_CALLS_TO_FIX: u64 = 200_000;
pub const MOST_RANKS: usize = 1024;
const MOST_ROUNDS: usize = 64;

#[derive(Clone, Debug)]
pub struct Fixed {
    /// After the last repair that was found. It is safe unless there is an `obstacle`.
    pub text: String,
    /// In the order in which they were made. The lines of each are those of the text before it.
    pub repairs: Vec<Repair>,
    /// Whether each rank's calls were written out, since some repair could not be made in the text.
    pub is_written_out: bool,
    pub notes: Vec<String>,
    /// Why it is not safe.
    pub obstacle: Option<String>,
}

/// `text` must be good input.
pub fn fix(text: &str, settings: &Settings) -> Fixed {
    let mut fixed = Fixed {
        text: text.to_owned(),
        repairs: Vec::new(),
        is_written_out: false,
        notes: Vec::new(),
        obstacle: None,
    };
    fixed.obstacle = fixed.repair_all(settings).err();
    fixed
}

impl Fixed {
    fn repair_all(&mut self, settings: &Settings) -> Result<(), String> {
        let mut loaded = Loaded::new(&self.text).ok_or("it is not good input")?;
        let mut judgement = loaded.check(settings);
        let (can_finish, size) = (judgement.verdict == Verdict::MayHang, loaded.program.call_count());
        let (settings, mut seen) = (&rechecking(settings), IndexSet::default());
        // Where each call stood in the schedule that was given.
        let mut first_origins: Option<Origins> = None;
        while judgement.verdict != Verdict::Safe {
            if judgement.verdict == Verdict::Inconclusive {
                return Err(judgement.undecided.unwrap_or_default());
            }
            if size > MOST_CALLS_TO_FIX || loaded.program.world_size() > MOST_RANKS {
                return Err(format!(
                    "repairs are tried on up to {MOST_CALLS_TO_FIX} calls and {MOST_RANKS} ranks; make it smaller with `--ranks` or `--set`"
                ));
            }
            if self.repairs.len() == MOST_ROUNDS || !seen.insert(self.text.clone()) {
                return Err(format!(
                    "findings are left after {}",
                    count(self.repairs.len() as u64, "repair")
                ));
            }
            let calls = Calls::read(&loaded).ok_or("its buffers cannot be read")?;
            let faulty = Faulty { loaded: &loaded, calls: &calls, judgement: &judgement, settings };
            let (finding, verified) = (judgement.findings.iter())
                .find_map(|finding| {
                    let repairs = faulty.repairs(finding, super::most_tries(size)).into_iter();
                    // Which of several ranks' calls should go is for the author to say.
                    let allowed = repairs
                        .filter(|it| !matches!(it.proposal.intent, Intent::Remove { is_alone: false, .. }));
                    Some((finding, allowed.min_by_key(|it| it.verdict != Verdict::Safe)?))
                })
                .ok_or_else(|| format!("no repair was found for this: {}", judgement.findings[0].message))?;
            self.repairs.push(describe::repair(&loaded, &calls, &verified, finding));
            let (next, origins) = self
                .apply(&loaded, &calls, &verified.proposal.changes, true)
                .ok_or("a repair could not be written")?;
            first_origins = Some(through(first_origins, origins));
            (judgement, loaded) = (next.check(settings), next);
        }
        if let Some(origins) = first_origins.filter(|_| can_finish) {
            self.keep_values(&loaded, &origins);
        }
        Ok(())
    }

    fn apply(
        &mut self,
        loaded: &Loaded,
        calls: &Calls,
        changes: &Changes,
        may_write_out: bool,
    ) -> Option<(Loaded, Origins)> {
        let (edited, origins) = calls.apply(changes)?;
        let next = match text::edit(loaded, calls, changes, &edited) {
            Some(next) => next,
            None if may_write_out => {
                self.is_written_out = true;
                Loaded::new(&edited.to_text()?)?
            }
            None => return None,
        };
        self.text = next.source.text().to_owned();
        // The calls that a `replay` makes have positions too.
        let spread = |(rank, written): (WorldRank, Vec<Option<usize>>)| {
            let mut row = vec![None; next.program.calls(rank).count()];
            next.program
                .written_calls(rank)
                .zip(written)
                .for_each(|((at, _), origin)| row[at.index()] = origin);
            row
        };
        let origins = next.program.ranks().zip(origins).map(spread).collect();
        Some((next, origins))
    }

    /// A run gives a `compute` without a tag numbers by its position. One that has moved gets its old
    /// position as its tag, and so the same numbers.
    fn keep_values(&mut self, loaded: &Loaded, origins: &Origins) {
        let Some(calls) = Calls::read(loaded) else { return };
        let mut changes = Changes::new();
        let mut is_replayed = false;
        for (rank, origins) in origins.iter().enumerate() {
            let is_captured = |call| {
                let action = &loaded.program.call(WorldRank::new(rank), CallPos::new(call)).action;
                matches!(action, Action::Captured { .. })
            };
            // Each replay of a `compute` has a position of its own, and no tag stands for them all.
            let has_moved = |&replay: &usize| origins[replay] != Some(replay);
            is_replayed |= calls.positions(rank, is_untagged).into_iter().any(is_captured)
                && calls.positions(rank, |call| call.verb == Verb::Replay).iter().any(has_moved);
            for (call, &origin) in origins.iter().enumerate() {
                if let (Some(old), Some(origin)) =
                    (calls.call(rank, call), origin.filter(|&origin| origin != call))
                    && is_untagged(old)
                    && !is_captured(call)
                {
                    changes.push((
                        rank,
                        Change::Replace { call, with: Call { tag: Some(origin.to_string()), ..old.clone() } },
                    ));
                }
            }
        }
        if is_replayed {
            self.notes.push("`run` gives other values for a captured `compute` that has no `tag`, since its replay has moved".to_owned());
        }
        if changes.is_empty() {
            return;
        }
        // A recording's numbers are not the job's, and a loop is worth more than these numbers.
        let is_kept = calls.flat.provenance.is_empty()
            && self.apply(loaded, &calls, &changes, self.is_written_out).is_some();
        self.notes.push(match is_kept {
            true => "a `compute` that has moved has its old position as its `tag`, so that `run` gives the same values".to_owned(),
            false => "`run` gives other values for a `compute` that has no `tag` and has moved; what it reads is the same".to_owned(),
        });
    }
}

fn is_untagged(call: &Call) -> bool {
    call.verb == Verb::Compute && call.tag.is_none() && !call.writes.is_empty()
}

/// Where each call stood before two rounds.
fn through(first: Option<Origins>, second: Origins) -> Origins {
    let Some(first) = first else { return second };
    let row = |(first, second): (Vec<Option<usize>>, Vec<Option<usize>>)| {
        second.into_iter().map(|at| first[at?]).collect()
    };
    first.into_iter().zip(second).map(row).collect()
}
