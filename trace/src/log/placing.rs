//! Which world rank each process is. NCCL knows only ranks within communicators.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use collcheck_sim::{Problem, Result};

use crate::input::{Naming, number_in};
use crate::words::{clean, some_of, sorted};

/// One GPU of one process.
pub(super) struct Unit<'a> {
    pub file: &'a str,
    pub host: &'a str,
    pub pid: u64,
    pub lines: RangeInclusive<u64>,
    pub device: Option<u64>,
    pub label: Option<(u32, bool)>,
    /// Its identified communicators, each with its size and the unit's rank in it.
    pub seats: Vec<(u32, u32, u32)>,
    /// The size of its largest communicator.
    pub largest: u32,
    /// Its rank in the first of that size, which NCCL gave before it gave ids.
    pub in_largest: Option<u32>,
}

fn are_distinct(ranks: &[u32]) -> bool {
    sorted(ranks.iter().copied()).len() == ranks.len()
}

/// Keeps the units of one job. Logs that a restarted job went on writing give their last attempt.
pub(super) fn one_job(units: &[Unit<'_>], warnings: &mut Vec<String>) -> Result<Vec<usize>> {
    let mut parts = petgraph::unionfind::UnionFind::<usize>::new(units.len());
    let mut first_in = BTreeMap::new();
    for (k, unit) in units.iter().enumerate() {
        for &(comm, ..) in &unit.seats {
            parts.union(k, *first_in.entry(comm).or_insert(k));
        }
    }
    let mut jobs = BTreeMap::<_, Vec<usize>>::new();
    (0..units.len()).for_each(|k| jobs.entry(parts.find(k)).or_default().push(k));
    let labels = units.iter().map(|unit| unit.label.filter(|label| label.1).map(|label| label.0));
    let is_labelled = labels.collect::<Option<Vec<_>>>().is_some_and(|labels| are_distinct(&labels));
    if jobs.len() == 1 || is_labelled || units.iter().any(|unit| unit.seats.is_empty()) {
        return Ok((0..units.len()).collect());
    }
    let mut jobs: Vec<_> = jobs.into_values().collect();
    jobs.sort_by_key(|job| job[0]);
    let last = jobs.pop().unwrap_or_default();
    let mut starts = BTreeMap::new();
    for unit in last.iter().map(|&k| &units[k]) {
        let start = starts.entry(unit.file).or_insert(u64::MAX);
        *start = (*start).min(*unit.lines.start());
    }
    if let Some(apart) = jobs.iter().find(|job| job.iter().all(|&k| !starts.contains_key(units[k].file))) {
        let files = [apart[0], last[0]].map(|k| clean(units[k].file));
        return Err(Problem::new(format!(
            "there are logs of several jobs, which share no communicator: {}",
            some_of(&files, 2)
        ))
        .help("name the folder or the files of one of them"));
    }
    // Replicas that share no communicator write side by side, where attempts write in turn.
    let overlaps = |&k: &usize| starts.get(units[k].file).is_some_and(|start| units[k].lines.end() >= start);
    if jobs.iter().flatten().any(overlaps) {
        return Ok((0..units.len()).collect());
    }
    warnings.push(format!("the logs hold {} attempts, and only the last was read", jobs.len() + 1));
    Ok(last)
}

pub(super) const NUMBERED: &str =
    "nothing gives the world ranks, so they are numbered by host, GPU and process";

/// Each unit's rank, and what had to be assumed for it.
pub(super) fn ranks(units: &[&Unit<'_>], naming: &Naming) -> (Vec<u32>, Option<&'static str>) {
    let size = units.iter().map(|unit| unit.largest as usize).max().unwrap_or(0).max(units.len());
    let labels = |only_ranks: bool| {
        let labels =
            units.iter().map(|unit| unit.label.filter(|label| label.1 || !only_ranks).map(|label| label.0));
        labels.collect::<Option<Vec<_>>>().filter(|ranks| are_distinct(ranks))
    };
    let in_world = || {
        let &(world, ..) = units.iter().flat_map(|unit| &unit.seats).find(|seat| seat.1 as usize == size)?;
        let of = |unit: &&Unit<'_>| unit.seats.iter().find(|seat| seat.0 == world).map(|seat| seat.2);
        let mut ranks: Vec<_> = units.iter().map(of).collect();
        let taken = sorted(ranks.iter().flatten().copied());
        // One process that has not come to the world's communicator can only be the rank that is left.
        if taken.len() + 1 == size {
            let left = (0..size as u32).find(|rank| taken.binary_search(rank).is_err());
            ranks.iter_mut().for_each(|rank| *rank = rank.or(left));
        }
        ranks.into_iter().collect::<Option<Vec<_>>>().filter(|ranks| are_distinct(ranks))
    };
    let in_largest = || {
        let ranks = units.iter().map(|unit| unit.in_largest.filter(|_| unit.largest as usize == size));
        ranks.collect::<Option<Vec<_>>>().filter(|ranks| are_distinct(ranks))
    };
    if let Some(ranks) = in_world().or_else(in_largest).or_else(|| labels(true)) {
        return (ranks, None);
    }
    if let Some(ranks) = labels(false) {
        return (ranks, Some("the launcher's numbers before the lines are the world ranks"));
    }
    if let Some(ranks) = number_in(&units.iter().map(|unit| unit.file).collect::<Vec<_>>(), size, naming) {
        return (ranks, Some("the numbers in the files' names are the world ranks"));
    }
    let mut order: Vec<_> = (0..units.len()).collect();
    order.sort_by_key(|&k| (units[k].host.len(), units[k].host, units[k].device, units[k].pid));
    let mut ranks = vec![0; units.len()];
    order.into_iter().zip(0..).for_each(|(k, rank)| ranks[k] = rank);
    (ranks, Some(NUMBERED))
}
