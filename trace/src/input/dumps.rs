//! Which dump is which rank's, and whether they are all of one job.

use std::collections::{BTreeMap, HashSet};

use collcheck_sim::{IndexSet, Problem, Result};

use super::naming::{Naming, Rule, skeleton};
use crate::dump::{self, Dump};
use crate::job::{Job, Tables};
use crate::words::{clean, some_of, sorted};

/// Two dumps are of one process if it made some call at the same nanosecond in both.
fn same_process(a: &Dump, b: &Dump) -> bool {
    let counters =
        |dump: &Dump| dump.counters.values().map(|each| (each.enqueued, each.completed)).collect::<Vec<_>>();
    match a.entries.is_empty() && b.entries.is_empty() {
        true => counters(a) == counters(b),
        false => a.times_ns.0 == b.times_ns.0 || a.times_ns.1 == b.times_ns.1,
    }
}

/// `others` are the files that are no sound dumps, each with the cause and whether it starts like one.
pub(super) fn job(
    dumps: Vec<(String, Dump)>,
    others: &[(String, String, bool)],
    tables: Tables,
    size: Option<u32>,
    naming: &Naming,
) -> Result<Job> {
    let lists: Vec<_> = tables.lists.into_vec().iter().map(|text| dump::member_list(text)).collect();
    let sets: Vec<_> = lists.iter().map(|list| sorted(list.iter().copied())).collect();
    let least = sets.iter().filter_map(|set| set.last()).max().map_or(0, |&last| last as usize + 1);
    // A rank is in the groups that it uses.
    let fits = |k: usize, rank: u32| {
        let dump: &Dump = &dumps[k].1;
        let is_used =
            |name: &String| name.is_empty() || dump.groups.iter().take(16).any(|usage| usage.name == *name);
        let sets =
            dump.configured.iter().filter(|(name, ..)| is_used(name)).map(|(.., list)| &sets[*list as usize]);
        // A message gives the rank's position in its group.
        let is_at_its_position = |usage: &dump::Usage| {
            let list =
                dump.configured.iter().find(|(name, ..)| *name == usage.name).map(|it| &lists[it.2 as usize]);
            usage
                .position
                .zip(list)
                .and_then(|(at, list)| list.get(at as usize))
                .is_none_or(|&own| own == rank)
        };
        sets.filter(|set| !set.is_empty()).all(|set| set.binary_search(&rank).is_ok())
            && dump.groups.iter().take(16).all(is_at_its_position)
    };
    let paths: Vec<_> = dumps.iter().map(|(path, _)| path.as_str()).collect();
    let rule = match Rule::choose(&paths, least, naming, fits)? {
        None => Rule::choose(&paths, least, naming, |_, _| true)?,
        rule => rule,
    };
    let rule = rule.ok_or_else(|| {
        Problem::new(format!("the name of {} does not show its rank", clean(paths[0]))).help(
            "a dump does not say whose it is; end each file's name with the rank, as PyTorch does, or give a `--rank-pattern` that fits",
        )
    })?;

    let skeletons: HashSet<_> = paths.iter().map(|path| skeleton(path)).collect();
    let patterns: IndexSet<_> = paths.iter().map(|path| clean(&rule.pattern(path))).collect();
    let (mut by_rank, mut nameless) = (BTreeMap::<u32, Dump>::new(), Vec::new());
    let fitting: Vec<_> =
        (0..paths.len()).map(|k| rule.rank(paths[k]).filter(|&rank| fits(k, rank))).collect();
    let none_fits = fitting.iter().all(Option::is_none);
    for ((path, dump), rank) in dumps.into_iter().zip(fitting) {
        let Some(rank) = rank.or(rule.rank(&path).filter(|_| none_fits)) else {
            nameless.push(clean(&path));
            continue;
        };
        let worth = |dump: &Dump| {
            (
                dump.times_ns.1,
                dump.entries.iter().filter(|entry| entry.is_finished()).count(),
                dump.has_frames,
            )
        };
        match by_rank.get(&rank) {
            Some(kept) if !same_process(kept, &dump) => {
                let patterns = some_of(&patterns.into_iter().collect::<Vec<_>>(), 4);
                return Err(Problem::new(format!(
                    "there are dumps of several jobs or attempts, for rank {rank} has two: {patterns}"
                ))
                .help("name the folder or the files of one of them; if another number in the names is the rank, give `--rank-pattern`"));
            }
            Some(kept) if worth(kept) >= worth(&dump) => {}
            _ => _ = by_rank.insert(rank, dump),
        }
    }

    // A stray file such as `trace_2026` is no reason to believe in 2,027 ranks.
    let most = size
        .map_or(least.max(2 * by_rank.last_key_value().map_or(0, |(&last, _)| last as usize) + 8), |size| {
            size as usize
        });
    let mut broken = BTreeMap::new();
    for (path, cause, is_likely) in others {
        let rank = rule.rank(path).filter(|&rank| (rank as usize) < most && !by_rank.contains_key(&rank));
        if let Some(rank) = rank.filter(|_| *is_likely || skeletons.contains(&skeleton(path))) {
            broken.insert(rank, format!("rank {rank}'s dump {} is unreadable: {cause}", clean(path)));
        }
    }
    let unreadable: Vec<_> = broken.keys().copied().collect();
    let tables = (tables.calls.into_vec(), tables.sites.into_vec(), &lists[..]);
    let mut job = dump::assemble(by_rank.into_iter().collect(), &unreadable, tables, size)?;
    job.warnings.extend(broken.into_values());
    if !nameless.is_empty() {
        job.warnings.push(format!("no rank fits the name of {}, which went unread", some_of(&nameless, 3)));
    }
    Ok(job)
}
