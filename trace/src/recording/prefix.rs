//! The part of a recording that can be judged when ranks were cut short.
//!
//! A rank that was stopped would have made more calls, so it must not be blamed for lacking them. The
//! same goes for a stuck rank, and the calls that mere bystanders wait for. This only counts calls.
//! Whether those that are left can finish is for `check` to say.

use collcheck_sim::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::events::State;
use super::steps::{Meeting, Step};

/// The k-th meeting of some ranks, with the step at which each comes to it, if it does.
struct Visit<'a> {
    ranks: &'a [usize],
    steps: IndexMap<usize, usize>,
}

/// How many of each rank's steps can be judged.
pub(super) fn judged_lengths(
    ranks: &[Vec<Step>],
    meetings: &IndexSet<Meeting>,
    states: &[State],
) -> Vec<usize> {
    let mut lengths: Vec<_> = ranks.iter().map(Vec::len).collect();
    let is_cut: Vec<_> = states.iter().map(|state| state.is_cut_short()).collect();
    if is_cut.contains(&true) {
        lengths = shorten(&visits(ranks, &lengths, meetings), lengths, is_cut, &vec![false; ranks.len()]);
    }
    let is_stuck: Vec<_> = states.iter().map(|&state| state == State::Stuck).collect();
    if is_stuck.contains(&true) {
        let visits = visits(ranks, &lengths, meetings);
        let is_root = roots(&visits, ranks.len());
        let shorter = shorten(&visits, lengths.clone(), is_stuck.clone(), &is_root);
        // The ranks at the root of a hang must keep all that shows it.
        let roots = || (0..ranks.len()).filter(|&rank| is_root[rank]);
        if roots().all(|rank| shorter[rank] == lengths[rank]) && roots().any(|rank| is_stuck[rank]) {
            return shorter;
        }
    }
    lengths
}

fn visits<'a>(ranks: &[Vec<Step>], lengths: &[usize], meetings: &'a IndexSet<Meeting>) -> Vec<Visit<'a>> {
    let mut visits = IndexMap::default();
    for (rank, steps) in ranks.iter().enumerate() {
        let mut seen: FxHashMap<u32, usize> = FxHashMap::default();
        for (index, step) in steps[..lengths[rank]].iter().enumerate() {
            for &meeting in &step.meetings {
                let number = seen.entry(meeting).or_default();
                let new = || Visit { ranks: &meetings[meeting as usize].ranks, steps: IndexMap::default() };
                visits.entry((meeting, *number)).or_insert_with(new).steps.insert(rank, index);
                *number += 1;
            }
        }
    }
    visits.into_values().collect()
}

/// Ends each rank before its first call whose counterpart a cut rank lacks. It is then cut too.
fn shorten(
    visits: &[Visit<'_>],
    mut lengths: Vec<usize>,
    mut is_cut: Vec<bool>,
    is_spared: &[bool],
) -> Vec<usize> {
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        // Backwards, since a cut mostly takes earlier calls with it.
        for Visit { ranks, steps } in visits.iter().rev() {
            let lacks = |rank: &usize| steps.get(rank).is_none_or(|&index| index >= lengths[*rank]);
            if !ranks.iter().any(|rank| is_cut[*rank] && lacks(rank)) {
                continue;
            }
            let was_whole = ranks.iter().any(|rank| lacks(rank) && steps.contains_key(rank));
            for (&rank, &index) in steps {
                if index < lengths[rank] && (was_whole || !is_spared[rank]) {
                    (lengths[rank], is_cut[rank], has_changed) = (index, true, true);
                }
            }
        }
    }
    lengths
}

/// For each rank, whether it waits for nobody who does not also wait for it.
fn roots(visits: &[Visit<'_>], ranks: usize) -> Vec<bool> {
    // Each rank's first step that lacks a counterpart, with those who lack it.
    let mut first_gaps = vec![(usize::MAX, Vec::new()); ranks];
    for Visit { ranks, steps } in visits {
        let lackers: Vec<_> = ranks.iter().copied().filter(|rank| !steps.contains_key(rank)).collect();
        for (&rank, &index) in steps {
            if !lackers.is_empty() && index < first_gaps[rank].0 {
                first_gaps[rank] = (index, lackers.clone());
            }
        }
    }
    let reach = |start: usize| {
        let (mut reached, mut next) = (IndexSet::from_iter([start]), 0);
        while let Some(&rank) = reached.get_index(next) {
            reached.extend(&first_gaps[rank].1);
            next += 1;
        }
        reached
    };
    let reached: Vec<IndexSet<usize>> = (0..ranks).map(reach).collect();
    (0..ranks).map(|rank| reached[rank].iter().all(|&other| reached[other].contains(&rank))).collect()
}
