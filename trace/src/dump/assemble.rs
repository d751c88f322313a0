//! From each rank's dump to one job: which groups there are, and who is in them.

use collcheck_sim::{IndexMap, Result};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Dump, bounds, empty, names};
use crate::job::{self, Absence, Call, Group, Job, NONE, Rank, Site, State, Visibility};
use crate::limits;
use crate::words::{some_of, sorted};

/// The ranks in a text such as `[0, 4, 8]`. Empty unless they are all ranks, and all different.
pub(crate) fn member_list(text: &str) -> Vec<u32> {
    let words = text.trim().trim_matches(['[', ']', '(', ')']).split(',');
    let list = words.map(|word| word.trim().parse().ok().filter(|&rank| u64::from(rank) < limits::RANKS));
    let list: Vec<u32> = list.collect::<Option<_>>().unwrap_or_default();
    if sorted(list.iter().copied()).len() == list.len() { list } else { Vec::new() }
}

/// One name may stand for several groups, so a group is its name and its list of members, if any.
struct Groups<'a> {
    all: IndexMap<(String, Option<u32>), Group>,
    lists: &'a [Vec<u32>],
    /// The group of each name that each rank is listed in.
    listed: FxHashMap<(String, u32), u32>,
    seats: usize,
}

impl Groups<'_> {
    fn add(&mut self, name: &str, desc: &str, list: Option<u32>) -> Result<u32> {
        let key = (name.to_owned(), list);
        if let Some(id) = self.all.get_index_of(&key) {
            return Ok(id as u32);
        }
        let (id, members) =
            (self.all.len() as u32, list.map_or(Vec::new(), |list| self.lists[list as usize].clone()));
        self.seats += members.len();
        job::check_seats(self.seats)?;
        self.listed.extend(members.iter().map(|&member| ((name.to_owned(), member), id)));
        let (name, desc) = (name.to_owned(), desc.to_owned());
        self.all.insert(key, Group { name, desc, members, open: list.is_none(), ..Group::default() });
        Ok(id)
    }

    fn of(&mut self, rank: u32, name: &str, desc: &str) -> Result<u32> {
        match self.listed.get(&(name.to_owned(), rank)) {
            Some(&id) => Ok(id),
            None => self.add(name, desc, None),
        }
    }
}

fn is_world(group: &Group) -> bool {
    group.desc == "default_pg" || (group.name == "0" && !group.is_described())
}

fn visibility(has_gloo: bool) -> Visibility {
    Visibility {
        medium: "dump",
        calls: true,
        completion: true,
        creations: false,
        streams: false,
        group_ends: true,
        not_recorded: if has_gloo {
            "roots, operators, split sizes, sends and recvs, the creation of groups, and whether a call failed"
        } else {
            "roots, operators, split sizes, streams, host waits, the creation of groups, and calls on other backends"
        },
        healthy: "every recorded call matches and has finished, which does not rule out a hang in creating a \
            group or outside these calls; if the job did hang, run `py-spy dump` on each rank, and look for \
            `new_group` or `init_process_group`",
    }
}

/// `dumps` is sorted by rank. `unreadable` are the ranks whose files are broken.
pub(crate) fn assemble(
    mut dumps: Vec<(u32, Dump)>,
    unreadable: &[u32],
    (calls, sites, lists): (Vec<Call>, Vec<Site>, &[Vec<u32>]),
    given_size: Option<u32>,
) -> Result<Job> {
    let mut groups = Groups { all: IndexMap::default(), lists, listed: FxHashMap::default(), seats: 0 };
    let shows = visibility(dumps.iter().any(|(_, dump)| dump.is_gloo));
    let mut job = Job { calls, sites, shows, size_known: given_size.is_some(), ..Job::default() };
    names::unite(&mut dumps, lists);
    let ends: Vec<_> =
        lists.iter().map(|list| list.iter().max().map_or(0, |&last| u64::from(last) + 1)).collect();
    let named = dumps.iter().map(|(rank, _)| rank).chain(unreadable);
    let mut size = named.map(|&rank| u64::from(rank) + 1).max().unwrap_or(0);
    for (name, desc, list) in dumps.iter().flat_map(|(_, dump)| &dump.configured) {
        if ends[*list as usize] > 0 {
            size = size.max(ends[*list as usize]);
            // Gloo lists the world under an empty name, and no other group.
            job.size_known |= name.is_empty() || desc == "default_pg";
            if !name.is_empty() {
                groups.add(name, desc, Some(*list))?;
            }
        }
    }
    let mut ids = Vec::new();
    for (rank, dump) in &dumps {
        let of_rank = dump.groups.iter().map(|usage| groups.of(*rank, &usage.name, &usage.desc));
        ids.push(of_rank.collect::<Result<Vec<_>>>()?);
    }
    job.groups = groups.all.into_values().collect();

    let mut positions: Vec<Vec<(u32, Option<u32>)>> = vec![Vec::new(); job.groups.len()];
    let mut has_batches = vec![false; job.groups.len()];
    for ((rank, dump), ids) in dumps.iter().zip(&ids) {
        for (usage, &id) in dump.groups.iter().zip(ids) {
            let group = &mut job.groups[id as usize];
            group.has_messages |= usage.has_messages;
            has_batches[id as usize] |= usage.has_batches;
            group.unaligned |= usage.renumbered && !dump.from_the_start;
            if group.open && group.members.last() != Some(rank) {
                group.members.push(*rank);
                positions[id as usize].push((*rank, usage.position));
            }
        }
        if ids.iter().any(|&id| job.groups[id as usize].open) {
            for entry in &dump.entries {
                let shown = job.calls[entry.call as usize].group_size.filter(|&size| size <= limits::RANKS);
                let group = &mut job.groups[ids[entry.group as usize] as usize];
                group.size = group.size.or(shown.map(|size| size as usize));
            }
        }
    }
    for shown in job.groups.iter().filter(|group| is_world(group)).filter_map(|group| group.size) {
        (size, job.size_known) = (size.max(shown as u64), true);
    }
    let size = job::world_size(size, given_size)?;
    job::check_seats(size * job.groups.iter().filter(|group| group.open && is_world(group)).count())?;
    for group in job.groups.iter_mut().filter(|group| group.open && is_world(group)) {
        (group.members, group.open) = ((0..size as u32).collect(), false);
    }
    let inferred: Vec<_> =
        job.groups.iter().filter(|group| group.open).map(|group| format!("`{}`", group.label())).collect();
    if !inferred.is_empty() {
        let labels: collcheck_sim::IndexSet<_> = inferred.into_iter().collect();
        let labels = some_of(&labels.into_iter().collect::<Vec<_>>(), 4);
        job.assumed.push(format!(
            "the members of {labels} are not recorded, and were inferred from the ranks that use them"
        ));
    }

    job.ranks.resize_with(size, || Rank::absent(Absence::NoFile));
    for &rank in unreadable {
        job.ranks[rank as usize] = Rank::absent(Absence::Unreadable);
    }
    // The members of an open group are placed by what their own messages say.
    let placed: Vec<FxHashMap<u32, u32>> = positions
        .iter()
        .map(|list| list.iter().filter_map(|&(rank, position)| Some((position?, rank))).collect())
        .collect();
    let built: Vec<_> = (dumps.into_par_iter().zip(ids))
        .map(|((rank, mut dump), ids)| {
            for &at in &dump.perhaps_batches {
                let entry = &mut dump.entries[at];
                if has_batches[ids[entry.group as usize] as usize] {
                    entry.state = State::Finished;
                }
            }
            // A group that was made again under its old name has only its later life kept.
            let is_current: Vec<_> = {
                let latest: FxHashMap<_, _> = ids.iter().zip(0..).collect();
                ids.iter().zip(0..).map(|(id, k)| latest[id] == k).collect()
            };
            dump.entries.retain(|entry| is_current[entry.group as usize]);
            for entry in &mut dump.entries {
                entry.group = ids[entry.group as usize];
                let group = job.group(entry.group);
                let peer = match group.open {
                    _ if entry.peer == NONE => None,
                    true => placed[entry.group as usize].get(&entry.peer),
                    false => group.members.get(entry.peer as usize),
                };
                entry.peer = peer.copied().unwrap_or(NONE);
            }
            (rank, bounds::rank(dump, &ids, &job))
        })
        .collect();
    let mut by_name = Vec::new();
    for (id, (rank, counters)) in built {
        job.ranks[id as usize] = rank;
        by_name.push((id, counters));
    }
    job.seat_members()?;
    bounds::complete(&mut job, by_name);
    empty::drop_uneven(&mut job);
    Ok(job)
}
