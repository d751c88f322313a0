//! Random jobs on a mesh, with one planted fault, run until they stop. It shares nothing with the
//! diagnosis: each GPU has one stream, and each call waits for all its peers.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::Files;
use crate::writer::{Backend, Group, Recorder, State, pickle, world};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.0.next_u64() % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Stall,
    Death,
    /// The GPU reports nothing as finished from some call on, and stops a few calls later.
    GpuError,
    /// The GPU hangs before a call.
    GpuHang,
    Skip,
    Shape,
    Swap,
}

#[derive(Clone, Debug, PartialEq)]
struct Call {
    group: usize,
    name: &'static str,
    count: u64,
    line: u32,
    messages: Vec<(bool, u32, u64)>,
}

#[derive(Debug)]
pub struct Case {
    pub backend: Backend,
    pub fault: Fault,
    pub culprit: u32,
    /// Ranks whose files were lost by chance.
    pub lost: Vec<u32>,
    /// No file is lost, no ring has wrapped, and no finished entry is left out.
    pub is_whole: bool,
    pub is_stuck: bool,
    pub has_messages: bool,
    pub smallest_group: usize,
}

/// The groups of a mesh, and each dimension's group for each rank.
fn mesh(dice: &mut Dice) -> (Vec<Group>, Vec<Vec<usize>>) {
    let shape =
        dice.pick(&[&[4][..], &[2, 2], &[2, 3], &[3, 2], &[4, 2], &[3, 3], &[2, 2, 2], &[2, 3, 2], &[3, 4]]);
    let (size, is_named) = (shape.iter().product::<u32>(), dice.below(3) > 0);
    let (mut groups, mut dimensions, mut stride) = (vec![world(size)], vec![vec![0; size as usize]], 1);
    for (&extent, desc) in shape.iter().zip(["tp", "dp", "pp"]).filter(|_| shape.len() > 1) {
        let mut of_rank = vec![0; size as usize];
        for first in (0..size).filter(|rank| rank / stride % extent == 0) {
            let members: Vec<_> = (0..extent).map(|k| first + k * stride).collect();
            members.iter().for_each(|&member| of_rank[member as usize] = groups.len());
            groups.push(Group { desc: if is_named { desc } else { "undefined" }, members });
        }
        dimensions.push(of_rank);
        stride *= extent;
    }
    (groups, dimensions)
}

fn programs(
    dice: &mut Dice,
    groups: &[Group],
    dimensions: &[Vec<usize>],
    has_messages: bool,
) -> Vec<Vec<Call>> {
    let mut programs = vec![Vec::new(); groups[0].members.len()];
    // Each step uses every dimension, and ends on the world.
    let mut step: Vec<_> =
        (1..dimensions.len()).chain((0..1 + dice.below(4)).map(|_| dice.below(dimensions.len()))).collect();
    (0..step.len()).for_each(|k| step.swap(k, dice.below(k + 1)));
    step.push(0);
    let last = step.len() - 1;
    for (line, dimension) in step.into_iter().enumerate() {
        let kinds = ["all_reduce", "all_reduce", "broadcast", "_reduce_scatter_base", "chain", "ring"];
        let name =
            if line == last { "all_reduce" } else { dice.pick(&kinds[..if has_messages { 6 } else { 4 }]) };
        let count = dice.pick(&[8, 8, 64]);
        for (rank, program) in programs.iter_mut().enumerate() {
            let group = dimensions[dimension][rank];
            let members = &groups[group].members;
            let (at, n) = (members.iter().position(|&member| member == rank as u32).unwrap(), members.len());
            let call = |messages| Call { group, name, count, line: 10 + line as u32, messages };
            let (before, after) =
                ((false, members[(at + n - 1) % n], count), (true, members[(at + 1) % n], count));
            match name {
                "chain" => program.extend(
                    [(at > 0).then(|| call(vec![before])), (at + 1 < n).then(|| call(vec![after]))]
                        .into_iter()
                        .flatten(),
                ),
                "ring" => program.push(call(vec![after, before])),
                _ => program.push(call(Vec::new())),
            }
        }
    }
    let steps = 3 + dice.below(3);
    programs.into_iter().map(|step| std::iter::repeat_n(step, steps).flatten().collect()).collect()
}

/// Whether all that the call at a rank's cursor needs is there. `ends` bound what each GPU reaches.
fn can_finish(
    groups: &[Group],
    programs: &[Vec<Call>],
    cursors: &[usize],
    ends: &[usize],
    rank: usize,
) -> bool {
    let reached = |other: usize| &programs[other][..(cursors[other] + 1).min(ends[other])];
    let call = &programs[rank][cursors[rank]];
    let collectives =
        |other: usize| reached(other).iter().filter(|it| it.group == call.group && it.messages.is_empty());
    let messages = |other: usize, end: (bool, u32)| {
        reached(other)
            .iter()
            .filter(|it| it.group == call.group)
            .flat_map(|it| &it.messages)
            .filter(|it| (it.0, it.1) == end)
            .count()
    };
    if !call.messages.is_empty() {
        return call.messages.iter().all(|&(is_send, peer, _)| {
            messages(peer as usize, (!is_send, rank as u32)) >= messages(rank, (is_send, peer))
        });
    }
    let number = collectives(rank).count() - 1;
    let agrees = |it: &Call| (it.name, it.count) == (call.name, call.count);
    groups[call.group]
        .members
        .iter()
        .all(|&member| collectives(member as usize).nth(number).is_some_and(agrees))
}

pub fn simulate(seed: u64) -> (Case, Files) {
    let dice = &mut Dice::new(seed);
    let backend = dice.pick(&[Backend::Nccl, Backend::Nccl, Backend::NcclTimed, Backend::Gloo]);
    let faults = [
        Fault::None,
        Fault::Stall,
        Fault::Stall,
        Fault::Death,
        Fault::Skip,
        Fault::Shape,
        Fault::Swap,
        Fault::GpuError,
        Fault::GpuHang,
    ];
    let mut fault = dice.pick(&faults[..if backend == Backend::Gloo { 7 } else { 9 }]);
    let (groups, dimensions) = mesh(dice);
    let has_messages = dice.below(3) == 0;
    let mut programs = programs(dice, &groups, &dimensions, has_messages);
    let culprit = dice.below(programs.len());
    let own = &mut programs[culprit];
    // Gloo records no message, so before its first collective nothing shows that a job has any.
    let earliest = if backend == Backend::Gloo && has_messages { own.len() / 3 } else { 0 };
    let at = earliest + dice.below(own.len() - 1 - earliest);
    let is_collective = |k: usize| own[k].messages.is_empty();
    match fault {
        Fault::Skip if is_collective(at) => _ = own.remove(at),
        Fault::Shape if is_collective(at) => own[at].count += 1,
        Fault::Swap if is_collective(at) && is_collective(at + 1) => own.swap(at, at + 1),
        Fault::Skip | Fault::Shape | Fault::Swap => fault = Fault::Stall,
        _ => {}
    }
    let mut ends: Vec<_> = programs.iter().map(Vec::len).collect();
    match fault {
        Fault::Stall | Fault::Death | Fault::GpuHang => ends[culprit] = at,
        Fault::GpuError => ends[culprit] = ends[culprit].min(at + 2 + dice.below(8)),
        _ => {}
    }
    let mut cursors = vec![0; programs.len()];
    while let Some(rank) = (0..programs.len())
        .find(|&rank| cursors[rank] < ends[rank] && can_finish(&groups, &programs, &cursors, &ends, rank))
    {
        cursors[rank] += 1;
    }

    let (may_lose, may_wrap, only_active) =
        (dice.below(3) == 0, dice.below(2) == 0, backend != Backend::Gloo && dice.below(4) == 0);
    let lost: Vec<_> = (0..if may_lose { 1 + dice.below(2) } else { 0 })
        .map(|_| dice.below(programs.len()) as u32)
        .collect();
    let mut files = Vec::new();
    for (rank, program) in programs.iter().enumerate() {
        let ahead = if backend == Backend::Gloo { 1 } else { 1 + dice.pick(&[0, 1, 3, 12]) };
        let (issued, finished) = match fault {
            Fault::Stall if rank == culprit => ((cursors[rank] + ahead).min(at), cursors[rank]),
            Fault::GpuError if rank == culprit => {
                (ends[rank].min(cursors[rank] + ahead), at.min(cursors[rank]))
            }
            _ => ((cursors[rank] + ahead).min(program.len()), cursors[rank]),
        };
        let mut recorder = Recorder::new(rank as u32, backend, &groups);
        for (k, call) in program[..issued].iter().enumerate() {
            let is_running = k == cursors[rank] && k < ends[rank] && k == finished;
            let state = if k < finished {
                State::Completed
            } else if is_running {
                State::Started
            } else {
                State::Scheduled
            };
            match call.messages.is_empty() {
                true => recorder.collective(call.group, call.name, call.count, call.line, state),
                false => recorder.messages(call.group, &call.messages, call.name == "ring", call.line, state),
            };
        }
        let dump = recorder.dump(if may_wrap { 1 + dice.below(24) } else { usize::MAX }, only_active);
        let bytes = if seed.is_multiple_of(4) { serde_json::to_vec(&dump).unwrap() } else { pickle(&dump) };
        if !(lost.contains(&(rank as u32)) || (fault == Fault::Death && rank == culprit)) {
            files.push((format!("trace_{rank}"), bytes));
        }
    }
    let case = Case {
        backend,
        fault,
        culprit: culprit as u32,
        lost,
        is_whole: !(may_lose || may_wrap || only_active),
        is_stuck: cursors.iter().zip(&programs).any(|(&cursor, program)| cursor < program.len()),
        has_messages: programs[0].iter().any(|call| !call.messages.is_empty()),
        smallest_group: groups.iter().map(|group| group.members.len()).min().unwrap(),
    };
    (case, files)
}
