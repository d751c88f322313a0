//! From processes' logs to one job. A pointer means nothing in another process, so a communicator
//! is known by its id, or by its parent, its number among that parent's splits and its colour.

use collcheck_sim::{IndexMap, IndexSet, Result};
use rustc_hash::FxHashMap;

use super::Log;
use super::numbering::{Counts, Numbering};
use super::placing::{self, Unit};
use super::process::{Comm, Process};
use crate::input::Naming;
use crate::job::{self, Absence, Call, Entry, Group, Hidden, Job, NONE, Op, Rank, State, Visibility};
use crate::output::Placed;
use crate::words::{clean, count, ranks, sorted};

/// File systems and buffers write multiples of this.
const BLOCK_BYTES: usize = 4096;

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
            // The ranks that a grow adds have no parent.
            (_, Some(id)) if creation.is_grow => Origin::Id(id),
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

/// What a [`Unit`] is of.
struct Source<'a> {
    process: &'a Process,
    log: &'a Log,
    /// For each communicator of the process that is on this GPU, its position in the identities.
    own: Vec<Option<u32>>,
}

/// Each process once. A launcher's own output often repeats what each process's file holds.
fn processes(logs: &[(String, Log)]) -> Vec<(&(String, Log), &Process)> {
    let all = logs.iter().flat_map(|file| file.1.processes.iter().map(move |it| (file, it)));
    let mut fullest = IndexMap::default();
    for (k, (file, process)) in all.enumerate() {
        let kept = fullest.entry(process.identity().ok_or(k)).or_insert((file, process));
        let worth = |(file, it): (&(String, Log), &Process)| {
            (!it.damaged, it.entries.len(), it.comms.len(), file.1.is_debug_file())
        };
        if worth((file, process)) > worth(*kept) {
            *kept = (file, process);
        }
    }
    fullest.into_values().collect()
}

fn units<'a>(
    logs: &'a [(String, Log)],
    identities: &mut IndexSet<Identity>,
) -> (Vec<Unit<'a>>, Vec<Source<'a>>) {
    let (mut units, mut sources) = (Vec::new(), Vec::new());
    for ((file, log), process) in processes(logs) {
        let known = identify(process, identities);
        for device in known.iter().map(|&(device, _)| device).collect::<IndexSet<_>>() {
            let comms = || process.comms.iter().zip(&known).filter(|(_, known)| known.0 == device);
            let made = || comms().filter_map(|(comm, known)| Some((known.1, comm.creation?)));
            let identified = made().filter(|&(id, _)| identities[id as usize].0 != Origin::Unknown);
            let largest = comms().filter_map(|(comm, _)| comm.size).max().unwrap_or(0);
            units.push(Unit {
                file,
                host: &process.host,
                pid: process.pid,
                lines: process.lines.clone().unwrap_or(0..=0),
                device: device.or(process.device),
                label: process.label,
                seats: identified.map(|(id, made)| (id, made.size, made.rank)).collect(),
                largest,
                in_largest: made().find(|(_, made)| made.size == largest).map(|(_, made)| made.rank),
            });
            let own = known.iter().map(|&(of, id)| (of == device).then_some(id)).collect();
            sources.push(Source { process, log, own });
        }
    }
    (units, sources)
}

/// What the members' logs say of one communicator.
#[derive(Clone, Default)]
struct Roll {
    /// The members' ranks in it, and in the world.
    seats: Vec<(u32, u32)>,
    is_made: bool,
    /// Some member gave it up and went on, so its calls hold nobody up who did so too.
    is_abandoned: bool,
    numbering: Numbering,
    /// Its calls are to be matched by `opCount`, since counting the lines would go wrong.
    by_op_count: bool,
}

fn rolls(communicators: usize, placed: &[(u32, &Source<'_>)]) -> Vec<Roll> {
    let mut rolls = vec![Roll::default(); communicators];
    let mut counts: Vec<(Vec<&Counts>, bool)> = vec![(Vec::new(), true); communicators];
    for &(rank, Source { process, own, .. }) in placed {
        for (comm, id) in process.comms.iter().zip(own).filter_map(|(comm, id)| Some((comm, (*id)?))) {
            let roll = &mut rolls[id as usize];
            roll.seats.push((comm.creation.map_or(rank, |made| made.rank), rank));
            roll.is_made |= comm.is_used || comm.creation.is_some_and(|made| made.is_complete);
            roll.is_abandoned |= comm.is_abandoned;
            counts[id as usize].0.push(&comm.counts);
            counts[id as usize].1 &= comm.creation.is_some();
        }
    }
    for (roll, (counts, is_from_start)) in rolls.iter_mut().zip(counts) {
        roll.seats.sort_unstable();
        roll.numbering = Numbering::new(&counts, is_from_start);
        let starts_late = counts.iter().any(|it| it.first() > Some(0));
        roll.by_op_count = roll.numbering.is_numbered && (roll.numbering.has_hole || starts_late);
    }
    rolls
}

/// Also seats the ranks without a log in the communicators of all ranks.
fn groups(identities: &IndexSet<Identity>, rolls: &mut [Roll], size: usize) -> Result<Vec<Group>> {
    let (mut groups, mut worlds) = (Vec::new(), 0);
    for (id, Roll { seats, numbering, by_op_count, .. }) in (0..).zip(rolls) {
        let (origin, comm_size, _) = identities[id as usize];
        let comm_size = comm_size.map_or(size, |size| size as usize);
        let is_world =
            comm_size == size && !seats.is_empty() && seats.iter().all(|(seat, rank)| seat == rank);
        let clashes = seats.windows(2).any(|pair| pair[0].0 == pair[1].0)
            || seats.last().is_some_and(|last| last.0 as usize >= comm_size);
        let unaligned =
            clashes || (origin == Origin::Unknown && !is_world && comm_size > 1 && !seats.is_empty());
        if is_world {
            worlds += 1;
            job::check_seats(size * worlds)?;
            *seats = (0..size as u32).map(|rank| (rank, rank)).collect();
        }
        let members = seats.iter().map(|&(_, rank)| rank);
        groups.push(Group {
            name: name(identities, id),
            desc: if is_world && worlds == 1 { "world".to_owned() } else { String::new() },
            members: if unaligned { sorted(members) } else { members.collect() },
            open: unaligned || seats.len() < comm_size,
            size: Some(comm_size).filter(|_| !unaligned && !seats.is_empty()),
            has_messages: false,
            unaligned,
            is_numbered: numbering.is_numbered,
            by_op_count: *by_op_count,
        });
    }
    Ok(groups)
}

/// A unit's calls, on the job's groups and with world ranks for peers.
fn entries(Source { process, own, .. }: &Source<'_>, rolls: &[Roll], calls: &[Call]) -> Vec<Entry> {
    let (mut entries, mut joined) = (Vec::with_capacity(process.entries.len()), false);
    // Each communicator's last number, and its `opCount`s.
    let mut numbers: Vec<_> = process.comms.iter().map(|comm| (0, comm.counts.values())).collect();
    for entry in &process.entries {
        joined &= entry.joined;
        let Some(&Some(group)) = own.get(entry.group as usize) else { continue };
        let (roll, (seq, op_counts)) = (&rolls[group as usize], &mut numbers[entry.group as usize]);
        if roll.is_abandoned {
            continue;
        }
        let next = *seq + u64::from(!calls[entry.call as usize].op.is_message());
        *seq = op_counts.next().filter(|_| roll.by_op_count).map_or(next, |count| count + 1);
        let peer =
            roll.seats.binary_search_by_key(&entry.peer, |seat| seat.0).map_or(NONE, |at| roll.seats[at].1);
        // Destroying a communicator waits for its kernels.
        let is_over = process.comms[entry.group as usize].is_destroyed;
        let state = if is_over { State::Finished } else { State::Issued };
        entries.push(Entry { group, peer, state, joined, seq: *seq, ..*entry });
        joined = true;
    }
    entries
}

/// Calls are matched by counting them, so logs that start at different calls would all disagree.
fn gap(placed: &[(u32, &Source<'_>)], rolls: &[Roll], groups: &[Group]) -> Option<&'static str> {
    let comms = || placed.iter().flat_map(|(_, source)| &source.process.comms);
    let matched =
        || rolls.iter().zip(groups).filter(|(_, group)| !group.unaligned).map(|(roll, _)| roll.numbering);
    if matched().any(|numbering| numbering.has_hole) {
        return Some("`opCount` shows that the logs lack lines");
    }
    let is_mixed = comms().any(|comm| comm.creation.is_none()) && comms().any(|comm| comm.creation.is_some());
    (is_mixed || matched().any(|numbering| numbering.starts_differ))
        .then_some("the logs lack their first lines")
}

/// `head -n` gives every file one length, though some ranks print more than others at their start.
fn even_cut(logs: &[(String, Log)]) -> Option<&'static str> {
    let own: Vec<_> = logs.iter().map(|(_, log)| log).filter(|log| log.is_debug_file()).collect();
    let calls = |log: &Log| log.processes[0].entries.len();
    let is_cut = own.iter().all(|log| log.lines == own[0].lines && !log.processes[0].has_ended())
        && own.iter().all(|log| !log.processes[0].damaged)
        && own.iter().any(|log| calls(log) != calls(own[0]));
    is_cut.then_some("the logs all have the same number of lines, and so seem to have been cut")
}

/// Whether a member lacks a call that needs all members, and that another is known to have finished.
fn ends_early(job: &Job, calls: &[Call]) -> bool {
    (0..job.groups.len() as u32).filter(|&group| !job.group(group).unaligned).any(|group| {
        let issued = job.seats(group).map(|(_, _, seat)| seat.most).min().unwrap_or(u64::MAX);
        job.seats(group).filter(|(_, _, seat)| seat.finished > issued).any(|(_, rank, _)| {
            let is_proof = |entry: &Entry| entry.seq > issued && calls[entry.call as usize].needs_all();
            rank.entries.iter().any(|entry| entry.group == group && entry.is_finished() && is_proof(entry))
        })
    })
}

/// What a unit's log may leave out.
fn hidden(Source { process, own, log }: &Source<'_>, rolls: &[Roll]) -> Hidden {
    let comms =
        || process.comms.iter().zip(own).filter_map(|(comm, id)| Some((comm, &rolls[(*id)? as usize])));
    let open = || comms().filter(|(comm, _)| !comm.is_destroyed && !comm.is_abandoned);
    let wait = if open().any(|(comm, _)| comm.waits_for_signals) {
        Some("it waits for signals, and a log does not say whose or how many")
    } else if open().any(|(_, roll)| roll.is_abandoned) {
        Some("it may still be waiting on a communicator that others have aborted")
    } else {
        None
    };
    // Without a creation, only an `opCount` that rises from 0 shows that this is the first call.
    let starts_late = |(comm, roll): (&Comm, &Roll)| {
        comm.creation.is_none() && (comm.counts.first() != Some(0) || !roll.numbering.is_numbered)
    };
    Hidden {
        start: comms().any(starts_late),
        lines: !log.is_debug_file(),
        end: !process.has_ended(),
        wait,
        ..Hidden::default()
    }
}

fn visibility(calls: bool, group_ends: bool) -> Visibility {
    Visibility {
        medium: "log",
        calls,
        completion: false,
        creations: true,
        streams: true,
        group_ends,
        not_recorded: match (calls, group_ends) {
            (false, _) => "each rank's calls",
            (_, true) => {
                "whether a call finished (so a GPU or link that stopped), host waits, events and source lines"
            }
            (_, false) => {
                "whether a call finished (so a GPU or link that stopped), host waits, events, source lines, and where groups end"
            }
        },
        healthy: "every logged call has its counterparts, which does not show that it finished, nor rule out a \
            hang in a split or outside NCCL; if the job did hang, run `py-spy dump` or `gdb` on each rank, and \
            ask NCCL with `ncclras`",
    }
}

/// Also gives the line of each file on which the last of several attempts starts.
pub(crate) fn assemble(
    logs: &[(String, Log)],
    mut calls: Vec<Call>,
    given_size: Option<u32>,
    naming: &Naming,
) -> Result<(Job, IndexMap<String, u64>)> {
    let (mut job, mut identities) = (Job::default(), IndexSet::default());
    let (units, sources) = units(logs, &mut identities);
    let kept = placing::one_job(&units, &mut job.warnings)?;
    let units: Vec<_> = kept.iter().map(|&k| &units[k]).collect();
    let (world_ranks, assumption) = placing::ranks(&units, naming);
    job.assumed.extend(assumption.map(str::to_owned));
    job.guess = assumption.filter(|&assumption| assumption == placing::NUMBERED);
    let largest = units.iter().map(|unit| unit.largest).max().unwrap_or(0);
    let size = world_ranks.iter().map(|&rank| u64::from(rank) + 1).fold(u64::from(largest), u64::max);
    let size = job::world_size(size, given_size)?;
    job.size_known = given_size.is_some() || largest as usize == size;
    let placed: Vec<_> = world_ranks.into_iter().zip(kept.iter().map(|&k| &sources[k])).collect();

    let mut rolls = rolls(identities.len(), &placed);
    job.groups = groups(&identities, &mut rolls, size)?;
    let is_guessed = |(identity, group): (&Identity, &Group)| {
        identity.0 == Origin::Unknown && group.members.len() > 1 && !group.unaligned
    };
    job.assumed.extend(identities.iter().zip(&job.groups).any(is_guessed).then(|| {
        "no line gives the communicators' ids, so those of all ranks were matched by their order of first use".to_owned()
    }));
    job.gap =
        logs.iter().find_map(|(_, log)| log.gap).or(gap(&placed, &rolls, &job.groups)).or(even_cut(logs));

    let (init, mut cut, mut waits) = (calls.len() as u32, Vec::new(), IndexMap::<_, Vec<_>>::default());
    let (mut has_calls, mut groups_guessed) = (false, false);
    calls.push(Call::new(Op::Init, Vec::new()));
    job.ranks.resize_with(size, || Rank::absent(Absence::NoFile));
    for &(id, source @ Source { process, own, log }) in &placed {
        let mut entries = entries(source, &rolls, &calls);
        for entry in entries.iter().filter(|entry| calls[entry.call as usize].op.is_message()) {
            job.groups[entry.group as usize].has_messages = true;
        }
        has_calls |= !process.entries.is_empty();
        groups_guessed |= !process.shows_groups && guess_groups(&mut entries, &calls);
        let is_unmade =
            |&&group: &&u32| !rolls[group as usize].is_made && !rolls[group as usize].is_abandoned;
        entries.extend(
            own.iter().flatten().filter(is_unmade).map(|&group| Entry::new(group, init, 1, State::Issued)),
        );
        let hides = hidden(source, &rolls);
        hides.wait.inspect(|&why| waits.entry(why).or_default().push(id));
        let (is_closing, fills_blocks) = (process.is_closing, log.size_bytes.is_multiple_of(BLOCK_BYTES));
        job.ranks[id as usize] =
            Rank { entries, whole: true, hides, is_closing, fills_blocks, ..Rank::default() };
        // Like communicators of a mesh have one place in their processes' orders of creation.
        for (&group, place) in own.iter().flatten().zip(0..) {
            job.ranks[id as usize].seat_mut(group).local_id = Some(place);
        }
        if process.damaged {
            job.ranks[id as usize] = Rank::absent(Absence::Unreadable);
            cut.push(id);
        }
        job.processes.push(Placed { host: clean(&process.host), pid: process.pid, rank: id });
    }
    job.seat_members()?;
    for rank in job.ranks.iter_mut().filter(|rank| rank.is_present()) {
        rank.index(&calls);
        rank.seats.iter_mut().for_each(|seat| seat.most = seat.least);
    }
    job.gap =
        job.gap.or(ends_early(&job, &calls).then_some("a log ends before calls that others have finished"));
    let lacks_members =
        |(group, roll): (&Group, &Roll)| group.size > Some(group.members.len()) && roll.is_made;
    if placed.len() == size && job.groups.iter().zip(&rolls).any(lacks_members) {
        job.gap = job.gap.or(Some("a log lacks the creation of a communicator that others have completed"));
    }
    job.loose_ends =
        waits.into_iter().map(|(why, who)| format!("on {}: {why}", ranks(&sorted(who)))).collect();
    if !cut.is_empty() {
        job.warnings.push(format!(
            "the log of {} is cut short or has a damaged line, so its calls cannot be counted",
            ranks(&sorted(cut))
        ));
    }
    job.warnings.extend(job.gap.map(str::to_owned));
    let abandoned = rolls.iter().filter(|roll| roll.is_abandoned).count();
    if abandoned > 0 {
        let what = count(abandoned as u64, "communicator");
        job.assumed
            .push(format!("the job gave up {what} and went on, so the calls made there hold nobody up"));
    }
    let unaligned = job.groups.iter().filter(|group| group.unaligned).count();
    if unaligned > 0 {
        job.warnings.push(format!(
            "{} cannot be matched between ranks; that takes NCCL 2.17 and the lines of NCCL_DEBUG_SUBSYS=INIT",
            count(unaligned as u64, "communicator")
        ));
    }
    (job.calls, job.shows) = (calls, visibility(has_calls, !groups_guessed));
    let mut starts = IndexMap::default();
    for unit in units.iter().filter(|_| kept.len() < sources.len()) {
        let start = starts.entry(unit.file.to_owned()).or_insert(u64::MAX);
        *start = (*start).min(*unit.lines.start());
    }
    Ok((job, starts))
}
