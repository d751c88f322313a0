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

/// The groups of a mesh, and each dimension's group for each rank. Its last dimension is longer by `growth`.
fn mesh(dice: &mut Dice, growth: u32) -> (Vec<Group>, Vec<Vec<usize>>) {
    let shape =
        dice.pick(&[&[4][..], &[2, 2], &[2, 3], &[3, 2], &[4, 2], &[3, 3], &[2, 2, 2], &[2, 3, 2], &[3, 4]]);
    let mut shape = shape.to_vec();
    *shape.last_mut().unwrap() += growth;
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

/// What goes wrong in a job.
#[derive(Clone, Copy, Debug)]
pub struct Plant {
    pub fault: Fault,
    pub culprit: usize,
    /// The position of the call in the culprit's program.
    pub at: usize,
    /// How many calls from there on a GPU with an error still runs.
    pub lasts: usize,
}

/// A sound job, its fault, and how its dumps are written.
pub struct Plan {
    backend: Backend,
    groups: Vec<Group>,
    programs: Vec<Vec<Call>>,
    pub plant: Plant,
    /// Ranks whose files are lost by chance.
    lost: Vec<u32>,
    /// For each rank, how many unfinished calls its host may issue.
    ahead: Vec<usize>,
    /// For each rank, how many entries its recorder keeps.
    rings: Vec<usize>,
    only_active: bool,
    is_whole: bool,
    seed: u64,
}

/// What all hosts of a job do alike, as far as their logs show it.
#[derive(Clone, Copy)]
struct Hosts {
    /// How many unfinished calls each may issue. Without a number it waits at the end of each step.
    ahead: Option<usize>,
    /// `opCount` rises, as it does between nodes.
    are_numbered: bool,
    /// What a rank that is through logs for each communicator.
    end: Option<&'static str>,
}

/// A job that has come to rest.
struct Outcome {
    plant: Plant,
    programs: Vec<Vec<Call>>,
    /// For each rank, the first call that its GPU has not finished, and the first that it cannot reach.
    cursors: Vec<usize>,
    ends: Vec<usize>,
}

/// Whether the fault can be planted at that call of the program.
fn fits(fault: Fault, program: &[Call], at: usize) -> bool {
    let is_collective = |k: usize| program.get(k).is_some_and(|call| call.messages.is_empty());
    match fault {
        Fault::Skip | Fault::Shape => is_collective(at),
        Fault::Swap => is_collective(at) && is_collective(at + 1),
        _ => at < program.len(),
    }
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        Self::grown(seed, 0)
    }

    /// With the same step on a larger mesh.
    fn grown(seed: u64, growth: u32) -> Self {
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
        let is_gloo = backend == Backend::Gloo;
        let fault = dice.pick(&faults[..if is_gloo { 7 } else { 9 }]);
        let (groups, dimensions) = mesh(dice, growth);
        let has_messages = dice.below(3) == 0;
        let programs = programs(dice, &groups, &dimensions, has_messages);
        let culprit = dice.below(programs.len());
        let own = &programs[culprit];
        // Gloo records no message, so before its first collective nothing shows that a job has any.
        let earliest = if is_gloo && has_messages { own.len() / 3 } else { 0 };
        let at = earliest + dice.below(own.len() - 1 - earliest);
        let fault = if fits(fault, own, at) { fault } else { Fault::Stall };
        let lasts = if fault == Fault::GpuError { 2 + dice.below(8) } else { 0 };

        let (may_lose, may_wrap, only_active) =
            (dice.below(3) == 0, dice.below(2) == 0, !is_gloo && dice.below(4) == 0);
        let lost = (0..if may_lose { 1 + dice.below(2) } else { 0 })
            .map(|_| dice.below(programs.len()) as u32)
            .collect();
        let (mut ahead, mut rings) = (Vec::new(), Vec::new());
        for _ in &programs {
            ahead.push(if is_gloo { 1 } else { 1 + dice.pick(&[0, 1, 3, 12]) });
            rings.push(if may_wrap { 1 + dice.below(24) } else { usize::MAX });
        }
        Self {
            backend,
            groups,
            programs,
            plant: Plant { fault, culprit, at, lasts },
            lost,
            ahead,
            rings,
            only_active,
            is_whole: !(may_lose || may_wrap || only_active),
            seed,
        }
    }

    fn run(&self, plant: Plant) -> Outcome {
        let Plant { fault, culprit, at, lasts } = plant;
        let mut programs = self.programs.clone();
        match fault {
            Fault::Skip => _ = programs[culprit].remove(at),
            Fault::Shape => programs[culprit][at].count += 1,
            Fault::Swap => programs[culprit].swap(at, at + 1),
            _ => {}
        }
        let mut ends: Vec<_> = programs.iter().map(Vec::len).collect();
        if matches!(fault, Fault::Stall | Fault::Death | Fault::GpuHang | Fault::GpuError) {
            ends[culprit] = ends[culprit].min(at + lasts);
        }
        let mut cursors = vec![0; programs.len()];
        while let Some(rank) = (0..programs.len()).find(|&rank| {
            cursors[rank] < ends[rank] && can_finish(&self.groups, &programs, &cursors, &ends, rank)
        }) {
            cursors[rank] += 1;
        }
        Outcome { plant, programs, cursors, ends }
    }

    fn dump(&self, outcome: &Outcome, rank: usize) -> Vec<u8> {
        let Plant { fault, culprit, at, .. } = outcome.plant;
        let (program, cursor, end) = (&outcome.programs[rank], outcome.cursors[rank], outcome.ends[rank]);
        let reach = cursor + self.ahead[rank];
        let (issued, finished) = match fault {
            Fault::Stall if rank == culprit => (reach.min(at), cursor),
            Fault::GpuError if rank == culprit => (reach.min(end), at.min(cursor)),
            _ => (reach.min(program.len()), cursor),
        };
        let mut recorder = Recorder::new(rank as u32, self.backend, &self.groups);
        for (k, call) in program[..issued].iter().enumerate() {
            let is_running = k == cursor && k < end && k == finished;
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
        let dump = recorder.dump(self.rings[rank], self.only_active);
        if self.seed.is_multiple_of(4) { serde_json::to_vec(&dump).unwrap() } else { pickle(&dump) }
    }

    /// The lines of a rank's `NCCL_DEBUG_FILE`.
    fn log(&self, outcome: &Outcome, rank: usize, hosts: Hosts) -> Vec<String> {
        let (program, cursor) = (&outcome.programs[rank], outcome.cursors[rank]);
        let last_line = self.programs[0].iter().map(|call| call.line).max();
        let reach = match hosts.ahead {
            Some(ahead) => cursor + ahead,
            None => (cursor..program.len())
                .find(|&k| Some(program[k].line) == last_line)
                .map_or(usize::MAX, |k| k + 1),
        };
        let is_host = matches!(outcome.plant.fault, Fault::Stall | Fault::Death);
        let issued = reach.min(if is_host { outcome.ends[rank] } else { program.len() });
        let seat = |group: usize, rank: u32| self.groups[group].members.iter().position(|&it| it == rank);
        let comms = (0..self.groups.len()).filter_map(|group| {
            let (seat, size) = (seat(group, rank as u32)?, self.groups[group].members.len());
            Some(format!(
                "comm {:#x} rank {seat} nranks {size} cudaDev 0 commId {:#x}",
                16 + group,
                1 + group
            ))
        });
        let mut lines: Vec<_> = comms
            .clone()
            .flat_map(|comm| ["START", "COMPLETE"].map(|end| format!("{comm} - Init {end}")))
            .collect();
        let mut launches = vec![0; self.groups.len()];
        for Call { group, name, count, messages, .. } in &program[..issued] {
            let message = |&(is_send, peer, _): &(bool, u32, u64)| {
                (if is_send { "Send" } else { "Recv" }, seat(*group, peer).unwrap())
            };
            let calls = match *name {
                "all_reduce" => vec![("AllReduce", 0)],
                "broadcast" => vec![("Broadcast", 0)],
                "_reduce_scatter_base" => vec![("ReduceScatter", 0)],
                _ => messages.iter().map(message).collect(),
            };
            let (number, comm, size) = (launches[*group], 16 + group, self.groups[*group].members.len());
            lines.extend(calls.iter().map(|(name, root)| {
                format!("{name}: opCount {number:x} count {count} datatype 7 op 0 root {root} comm {comm:#x} [nranks={size}] stream 0x1")
            }));
            launches[*group] += u64::from(hosts.are_numbered);
        }
        if let Some(end) = hosts.end.filter(|_| cursor == program.len()) {
            lines.extend(comms.map(|comm| format!("{comm} - {end} COMPLETE")));
        }
        lines.iter().map(|line| format!("node{rank}:7:7 [0] NCCL INFO {line}\n")).collect()
    }

    fn case(self, Outcome { programs, cursors, plant, .. }: Outcome) -> Case {
        Case {
            backend: self.backend,
            fault: plant.fault,
            culprit: plant.culprit as u32,
            is_whole: self.is_whole,
            is_stuck: cursors.iter().zip(&programs).any(|(&cursor, program)| cursor < program.len()),
            has_messages: programs[0].iter().any(|call| !call.messages.is_empty()),
            smallest_group: self.groups.iter().map(|group| group.members.len()).min().unwrap(),
            lost: self.lost,
        }
    }

    /// The ranks that leave a file.
    fn writers(&self) -> impl Iterator<Item = usize> + Clone {
        let is_dead = |rank: usize| self.plant.fault == Fault::Death && rank == self.plant.culprit;
        (0..self.programs.len()).filter(move |&rank| !self.lost.contains(&(rank as u32)) && !is_dead(rank))
    }

    /// A fault of another rank that leaves the very same files, if the same ones are lost. No reader
    /// can tell the two jobs apart. It tries faults near where each rank has stopped, and stalls of further ranks.
    pub fn twin(&self) -> Option<Plant> {
        let own = self.run(self.plant);
        let files: Vec<_> = self.writers().map(|rank| self.dump(&own, rank)).collect();
        let mut plants = Vec::new();
        for (fault, most_before) in
            [(Fault::GpuHang, 0), (Fault::Stall, 2), (Fault::Swap, 2), (Fault::Skip, 3), (Fault::Shape, 0)]
        {
            for culprit in (0..self.programs.len()).filter(|&rank| rank != self.plant.culprit) {
                let cursor = own.cursors[culprit];
                let near = cursor.saturating_sub(most_before)..=cursor + 1;
                let places = near.filter(|&at| fits(fault, &self.programs[culprit], at));
                plants.extend(places.map(|at| Plant { fault, culprit, at, lasts: 0 }));
            }
        }
        plants.retain(|plant| plant.fault != Fault::GpuHang || self.backend != Backend::Gloo);
        let is_twin = |plan: &Self, plant: Plant| {
            let other = plan.run(plant);
            self.writers().zip(&files).all(|(rank, file)| plan.dump(&other, rank) == *file)
        };
        plants.into_iter().find(|&plant| is_twin(self, plant)).or_else(|| {
            // Only Gloo's dumps do not give the job's size. The ranks that it gains leave no file.
            let larger = Some(Self::grown(self.seed, 1)).filter(|_| self.backend == Backend::Gloo)?;
            let larger = Self { ahead: self.ahead.clone(), rings: self.rings.clone(), ..larger };
            let stalls = (self.programs.len()..larger.programs.len()).flat_map(|culprit| {
                let places = 0..larger.programs[culprit].len();
                places.map(move |at| Plant { fault: Fault::Stall, culprit, at, lasts: 0 })
            });
            stalls.into_iter().find(|&plant| is_twin(&larger, plant))
        })
    }
}

pub fn simulate(seed: u64) -> (Case, Files) {
    let plan = Plan::new(seed);
    let outcome = plan.run(plan.plant);
    let files = plan.writers().map(|rank| (format!("trace_{rank}"), plan.dump(&outcome, rank))).collect();
    (plan.case(outcome), files)
}

/// What became of a job's logs.
#[derive(Debug)]
pub struct Loss {
    /// The rank whose log was cut.
    pub cut: Option<u32>,
    /// If the job has finished, something in its files is a sign of that, or of the cut.
    pub has_sign: bool,
}

/// The same jobs, with NCCL's logs for their files. A quarter more have no fault, and in two of three one log is
/// cut at the end of a line.
pub fn simulate_logs(seed: u64) -> (Case, Loss, Files) {
    let (plan, dice) = (Plan::new(seed), &mut Dice::new(!seed));
    let fault = if dice.below(4) == 0 { Fault::None } else { plan.plant.fault };
    let outcome = plan.run(Plant { fault, ..plan.plant });
    let hosts = Hosts {
        ahead: dice.pick(&[Some(1), Some(1), Some(3), Some(1000), None, None]),
        are_numbered: dice.below(2) == 0,
        end: dice.pick(&[None, None, Some("Destroy"), Some("Finalize"), Some("Abort")]),
    };
    let mut logs: Vec<_> = (0..plan.programs.len()).map(|rank| plan.log(&outcome, rank, hosts)).collect();
    let rank = dice.below(logs.len());
    let lines = logs[rank].len();
    let kept = [lines, lines.saturating_sub(1 + dice.below(4)), dice.below(lines)];
    logs[rank].truncate(dice.pick(&kept).max(1));
    let mut files: Files = logs
        .iter()
        .enumerate()
        .map(|(rank, lines)| (format!("node{rank}.7"), lines.concat().into()))
        .collect();
    let (has_success, fills_blocks) = (fault == Fault::None && dice.below(4) == 0, dice.below(8) == 0);
    if has_success {
        files.push(("out".to_owned(), b"[default] worker group successfully finished. Waiting\n".to_vec()));
    }
    if fills_blocks {
        let text = &mut files[rank].1;
        text.splice(0..0, vec![b'\n'; text.len().next_multiple_of(4096) - text.len()]);
    }
    let cut = (logs[rank].len() < lines).then_some(rank as u32);
    let has_sign = has_success || fills_blocks || hosts.end.is_some_and(|end| end != "Abort");
    (Case { lost: Vec::new(), ..plan.case(outcome) }, Loss { cut, has_sign }, files)
}
