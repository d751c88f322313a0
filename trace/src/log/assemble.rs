//! From processes' logs to one job. A pointer means nothing in another process, so a communicator
//! is known by its id, or by its parent, its number among that parent's splits and its colour.

use collcheck_sim::{IndexSet, Result};
use rustc_hash::FxHashMap;

use super::placing::{self, Unit};
use super::{Log, Process};
use crate::job::{self, Absence, Call, Entry, Group, Job, LogFacts, NONE, Op, Rank, State};
use crate::words::{count, ranks, sorted};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Id(u64),
    Split {
        parent: u32,
        number: Option<u64>,
        colour: Option<i64>,
    },
    /// Only the order of first use is left to go by.
    Unknown,
}

/// The origin, the size, and how many such the same GPU has had before.
type Identity = (Origin, Option<u32>, u32);

/// The GPU of each communicator of a process, and its position in `identities`.
fn identify(process: &Process, identities: &mut IndexSet<Identity>) -> Vec<(Option<u64>, u32)> {
    let mut known: Vec<(Option<u64>, u32)> = Vec::new();
    let mut earlier = FxHashMap::default();
    let only_device = process.comms.iter().find_map(|comm| comm.creation?.device);
    for comm in &process.comms {
        let parent = comm.parent.map(|parent| known[parent as usize]);
        let creation = comm.creation.unwrap_or_default();
        let device = creation.device.or(parent.and_then(|parent| parent.0)).or(only_device);
        let origin = match (parent, creation.id) {
            (Some((_, parent)), _) => {
                Origin::Split { parent, number: creation.split, colour: creation.colour }
            }
            (None, Some(id)) => Origin::Id(id),
            (None, None) => Origin::Unknown,
        };
        let before =
            earlier.entry((device, origin, comm.size)).and_modify(|before| *before += 1).or_insert(0);
        known.push((device, identities.insert_full((origin, comm.size, *before)).0 as u32));
    }
    known
}

fn name(identities: &IndexSet<Identity>, id: u32) -> String {
    match identities[id as usize] {
        (Origin::Id(id), ..) => format!("{id:#x}"),
        (Origin::Split { number: Some(number), colour: Some(colour), .. }, ..) => {
            format!("split {number}, colour {colour}")
        }
        (Origin::Split { colour: Some(colour), .. }, ..) => format!("split of colour {colour}"),
        _ => format!("communicator {id}"),
    }
}

/// Without `CALL` lines, a run of sends and recvs may be one group, as in an `all_to_all`.
fn guess_groups(entries: &mut [Entry], calls: &[Call]) -> bool {
    let mut guessed = false;
    for k in 1..entries.len() {
        let (before, entry) = (entries[k - 1], &mut entries[k]);
        let are_messages = [before.call, entry.call].iter().all(|&call| calls[call as usize].op.is_message());
        entry.joined = are_messages && (before.group == entry.group || before.stream == entry.stream);
        guessed |= entry.joined;
    }
    guessed
}

pub(crate) fn assemble(
    logs: Vec<(String, Log)>,
    mut calls: Vec<Call>,
    given_size: Option<u32>,
) -> Result<Job> {
    let (mut identities, mut units, mut sources) = (IndexSet::default(), Vec::new(), Vec::new());
    for (file_id, (file, log)) in logs.iter().enumerate() {
        for (process_id, process) in log.processes.iter().enumerate() {
            let known = identify(process, &mut identities);
            for device in known.iter().map(|&(device, _)| device).collect::<IndexSet<_>>() {
                let comms = || process.comms.iter().zip(&known).filter(|(_, known)| known.0 == device);
                let identified =
                    comms().filter(|(_, known)| identities[known.1 as usize].0 != Origin::Unknown);
                let seats = identified
                    .filter_map(|(comm, known)| comm.creation.map(|made| (known.1, made.size, made.rank)));
                let largest = comms().filter_map(|(comm, _)| comm.size).max().unwrap_or(0);
                let Process { host, pid, label, .. } = process;
                units.push(Unit {
                    file,
                    host,
                    pid: *pid,
                    device,
                    label: *label,
                    seats: seats.collect(),
                    largest,
                });
                let own: Vec<_> = known.iter().map(|&(of, id)| (of == device).then_some(id)).collect();
                sources.push(((file_id, process_id), process, own));
            }
        }
    }
    let mut job = Job::default();
    let kept = placing::one_job(&units, &mut job.warnings)?;
    let (placed, assumption) = placing::ranks(&kept.iter().map(|&k| &units[k]).collect::<Vec<_>>());
    job.assumed.extend(assumption.map(str::to_owned));
    let largest = kept.iter().map(|&k| units[k].largest).max().unwrap_or(0);
    let size = placed.iter().map(|&rank| u64::from(rank) + 1).fold(u64::from(largest), u64::max);
    let size = job::world_size(size, given_size)?;
    job.size_known = given_size.is_some() || largest as usize == size;

    // Each communicator's members: their ranks in it, and in the world.
    let mut seats = vec![Vec::new(); identities.len()];
    let mut is_made = vec![false; identities.len()];
    for (&k, &rank) in kept.iter().zip(&placed) {
        let (_, process, own) = &sources[k];
        for (comm, id) in process.comms.iter().zip(own).filter_map(|(comm, id)| Some((comm, (*id)? as usize)))
        {
            seats[id].push((comm.creation.map_or(rank, |made| made.rank), rank));
            is_made[id] |= comm.is_used || comm.creation.is_some_and(|made| made.is_complete);
        }
    }
    let mut has_world = false;
    for (id, seats) in (0..).zip(&mut seats) {
        seats.sort_unstable();
        let (origin, comm_size, _) = identities[id as usize];
        let comm_size = comm_size.map_or(size, |size| size as usize);
        let is_world =
            comm_size == size && !seats.is_empty() && seats.iter().all(|(seat, rank)| seat == rank);
        let clashes = seats.windows(2).any(|pair| pair[0].0 == pair[1].0)
            || seats.last().is_some_and(|last| last.0 as usize >= comm_size);
        let unaligned =
            clashes || (origin == Origin::Unknown && !is_world && comm_size > 1 && !seats.is_empty());
        if is_world {
            job::check_seats(size * (id as usize + 1))?;
            *seats = (0..size as u32).map(|rank| (rank, rank)).collect();
        }
        let members = seats.iter().map(|&(_, rank)| rank);
        job.groups.push(Group {
            name: name(&identities, id),
            desc: if is_world && !has_world { "world".to_owned() } else { String::new() },
            members: if unaligned { sorted(members) } else { members.collect() },
            open: unaligned || seats.len() < comm_size,
            size: Some(comm_size).filter(|_| !unaligned && !seats.is_empty()),
            has_messages: false,
            unaligned,
        });
        has_world |= is_world;
    }
    if identities
        .iter()
        .zip(&job.groups)
        .any(|(identity, group)| identity.0 == Origin::Unknown && group.members.len() > 1 && !group.unaligned)
    {
        job.assumed.push("no line gives the communicators' ids, so those of all ranks were matched by their order of first use".to_owned());
    }

    let init = calls.len() as u32;
    calls.push(Call::new(Op::Init, Vec::new()));
    let mut facts = LogFacts { damaged: logs.iter().any(|(_, log)| log.damaged), ..LogFacts::default() };
    let (mut rank_of, mut cut) = (FxHashMap::default(), Vec::new());
    job.ranks.resize_with(size, || Rank::absent(Absence::NoFile));
    for (&k, &id) in kept.iter().zip(&placed) {
        let (key, process, own) = &sources[k];
        rank_of.entry(*key).or_insert(id);
        let mut entries = Vec::with_capacity(process.entries.len());
        let mut joined = false;
        for entry in &process.entries {
            joined &= entry.joined;
            let Some(group) = own[entry.group as usize] else { continue };
            let seats = &seats[group as usize];
            let peer = seats.binary_search_by_key(&entry.peer, |seat| seat.0).map_or(NONE, |at| seats[at].1);
            // Destroying a communicator waits for its kernels.
            let state = if process.comms[entry.group as usize].is_destroyed {
                State::Finished
            } else {
                State::Issued
            };
            job.groups[group as usize].has_messages |= entry.peer != NONE;
            entries.push(Entry { group, peer, state, joined, ..*entry });
            joined = true;
        }
        facts.groups_guessed |= !process.shows_groups && guess_groups(&mut entries, &calls);
        let unmade = own.iter().flatten().filter(|&&group| !is_made[group as usize]);
        entries.extend(unmade.map(|&group| Entry::new(group, init, 1, State::Issued)));
        job.ranks[id as usize] = Rank { entries, whole: true, ..Rank::default() };
        if process.damaged {
            job.ranks[id as usize] = Rank::absent(Absence::Unreadable);
            cut.push(id);
        }
    }
    job.seat_members()?;
    for rank in job.ranks.iter_mut().filter(|rank| rank.is_present()) {
        rank.index(&calls);
        rank.seats.iter_mut().for_each(|seat| seat.most = seat.least);
    }
    for (file_id, (_, log)) in logs.iter().enumerate() {
        for (process, named, text) in &log.trouble {
            let rank = process.map(|process| rank_of.get(&(file_id, process)).copied());
            facts.trouble.extend((rank != Some(None)).then(|| (rank.flatten().or(*named), text.clone())));
        }
    }
    if !cut.is_empty() {
        job.warnings.push(format!(
            "the log of {} is cut short or has a damaged line, so its calls cannot be counted",
            ranks(&cut)
        ));
    }
    if facts.damaged {
        job.warnings.push("some lines are damaged, and belong to no known process".to_owned());
    }
    let unaligned = job.groups.iter().filter(|group| group.unaligned).count();
    if unaligned > 0 {
        job.warnings.push(format!(
            "{} cannot be matched between ranks; that takes the lines of NCCL_DEBUG_SUBSYS=INIT",
            count(unaligned as u64, "communicator")
        ));
    }
    (job.calls, job.log) = (calls, Some(facts));
    Ok(job)
}
