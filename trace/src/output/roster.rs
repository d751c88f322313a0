//! Which world rank a message is about. Each source knows a process by something else, and a line
//! that has two of its names ties them together for all the others.

use std::collections::BTreeMap;

use collcheck_sim::{IndexMap, IndexSet};

use super::{Clue, Output, What, Writer, ras};
use crate::input::{Naming, number_in};
use crate::words::sorted;

/// A process whose rank NCCL's log gives.
pub(crate) struct Placed {
    pub host: String,
    pub pid: u64,
    pub rank: u32,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// For each process number, the hosts that have such a process, with its ranks there.
    pids: IndexMap<u64, IndexSet<(Option<String>, u32)>>,
    /// The ranks on each host, by each of its names and addresses.
    hosts: BTreeMap<String, IndexSet<u32>>,
    tasks: BTreeMap<u32, IndexSet<u32>>,
    /// By file, task and local rank.
    locals: IndexMap<(usize, Option<u32>, u32), IndexSet<u32>>,
    /// The name of the host that has each address.
    names: BTreeMap<String, String>,
}

const BY_TASK: &str = "Slurm's task numbers are the world ranks";
const BY_LOCAL: &str = "the ranks on a node are the world ranks";
const BY_FILE: &str = "the numbers in the files' names are the world ranks";
const BY_HOST: &str = "the ranks go by host and GPU";
const BY_PID: &str = "the processes' numbers rise with their ranks";

/// A host's name without its domain. An address stays whole.
fn short(host: &str) -> &str {
    if host.parse::<std::net::IpAddr>().is_ok() { host } else { host.split('.').next().unwrap_or(host) }
}

fn only(ranks: &IndexSet<u32>) -> Option<u32> {
    ranks.first().copied().filter(|_| ranks.len() == 1)
}

impl Roster {
    fn name<'a>(&'a self, host: &'a str) -> &'a str {
        self.names.get(host).map_or(short(host), String::as_str)
    }

    fn add(&mut self, host: Option<&str>, pid: Option<u64>, rank: u32) {
        let host = host.map(|host| self.name(host).to_owned());
        if let Some(pid) = pid {
            self.pids.entry(pid).or_default().insert((host.clone(), rank));
        }
        if let Some(host) = host {
            self.hosts.entry(host).or_default().insert(rank);
        }
    }

    /// The known ranks of the host with this name or address.
    pub fn on_host(&self, host: &str) -> Vec<u32> {
        sorted(self.hosts.get(self.name(host)).into_iter().flatten().copied())
    }

    pub fn of_task(&self, task: u32) -> Vec<u32> {
        sorted(self.tasks.get(&task).into_iter().flatten().copied())
    }

    /// Such as "process 1873 on node-a".
    pub fn process_of(&self, rank: u32) -> Option<String> {
        self.pids.iter().find_map(|(&pid, known)| {
            let (host, _) = known.iter().find(|known| known.1 == rank)?;
            Some(Writer { pid: Some(pid), host: host.clone(), ..Writer::default() }.name())
        })
    }

    pub fn of_process(&self, host: Option<&str>, pid: u64) -> Option<u32> {
        let (known, host) = (self.pids.get(&pid)?, host.map(|host| self.name(host)));
        let is_address = |host: &str| host.parse::<std::net::IpAddr>().is_ok();
        // Nothing shows that a name and an address are of different hosts.
        let may_be = |other: &Option<String>| {
            other.as_deref().zip(host).is_none_or(|(a, b)| a == b || is_address(a) != is_address(b))
        };
        only(&known.iter().filter(|(other, _)| may_be(other)).map(|&(_, rank)| rank).collect())
    }

    /// The ranks that a RAS report gives: those in a communicator of all the job's GPUs.
    fn add_report(&mut self, report: &ras::Report) {
        let Some(world) = report.world() else { return };
        for (&seat, (process, _)) in &world.members {
            self.add(Some(&process.host), Some(process.pid), seat);
        }
    }
}

impl ras::Report {
    /// An excerpt does not give the job's size, and then its only communicator is taken to be all.
    pub fn world(&self) -> Option<&ras::Comm> {
        let is_all =
            |comm: &&ras::Comm| comm.size == self.gpus && (comm.size.is_some() || self.comms.len() == 1);
        let mut worlds = self.comms.iter().filter(is_all);
        let first = worlds.next()?;
        let agrees = |other: &ras::Comm| {
            other.members.iter().all(|(seat, member)| first.members.get(seat).is_none_or(|own| own == member))
        };
        worlds.all(agrees).then_some(first)
    }
}

impl Output {
    /// Gives each clue its rank, and returns the least size of the job. `guess` is what had to be
    /// guessed for the ranks of `placed`.
    pub fn identify(&mut self, placed: &[Placed], guess: Option<&'static str>, naming: &Naming) -> u32 {
        let roster = &mut self.roster;
        for Clue { by, what, .. } in &self.clues {
            if let (What::Address(address), Some(host)) = (what, &by.host)
                && !address.starts_with("127.")
            {
                roster.names.insert(address.clone(), short(host).to_owned());
            }
        }
        placed.iter().for_each(|it| roster.add(Some(&it.host), Some(it.pid), it.rank));
        for Clue { by, file, .. } in &self.clues {
            let Some(rank) = by.rank else { continue };
            roster.add(by.host.as_deref(), by.pid, rank);
            by.task.inspect(|&task| _ = roster.tasks.entry(task).or_default().insert(rank));
            by.local
                .inspect(|&local| _ = roster.locals.entry((*file, by.task, local)).or_default().insert(rank));
        }
        if placed.is_empty() {
            self.reports.last().inspect(|report| roster.add_report(report));
        }

        let tasks_are_ranks =
            !self.has_node_launcher && roster.tasks.iter().all(|(&task, ranks)| only(ranks) == Some(task));
        // Task 0 has rank 0 however many processes each task starts.
        let last_task = self.clues.iter().filter_map(|clue| clue.by.task).max();
        let last_rank =
            self.clues.iter().filter_map(|clue| clue.by.rank).chain(placed.iter().map(|it| it.rank));
        let are_tasks_shown = roster.tasks.keys().any(|&task| task > 0)
            || last_rank.max().is_some_and(|last| last > 0 && last_task >= Some(last));
        for clue in &mut self.clues {
            let by = &clue.by;
            let known = (by.rank)
                .or_else(|| roster.of_process(by.host.as_deref(), by.pid?))
                .or_else(|| only(roster.locals.get(&(clue.file, by.task, by.local?))?));
            (clue.rank, clue.guess) = match (known, by.local, by.task) {
                (Some(rank), ..) => (Some(rank), guess.filter(|_| by.rank.is_none()).map(|_| BY_HOST)),
                (_, Some(local), None) => (Some(local), Some(BY_LOCAL)),
                (_, None, Some(task)) if tasks_are_ranks => {
                    (Some(task), Some(BY_TASK).filter(|_| !are_tasks_shown))
                }
                _ => (None, None),
            };
        }
        self.by_file_names(naming);
        self.stacks_by_pid();
        let ranks = self.clues.iter().filter_map(|clue| clue.rank.map(|rank| rank + 1));
        ranks
            .chain(self.reports.last().and_then(|report| report.gpus.or(report.world()?.least_size())))
            .fold(self.least_size, u32::max)
    }

    /// For files of one process each, in which no line gives a rank.
    fn by_file_names(&mut self, naming: &Naming) {
        let mut is_single = vec![true; self.files.len()];
        let mut firsts: Vec<Option<&Clue>> = vec![None; self.files.len()];
        for clue in &self.clues {
            let first = firsts[clue.file].get_or_insert(clue);
            is_single[clue.file] &= (clue.rank.is_none() || clue.guess.is_some())
                && first.by.pid.zip(clue.by.pid).is_none_or(|(a, b)| a == b)
                && first.what.seat().zip(clue.what.seat()).is_none_or(|(a, b)| a == b)
                && first.rank == clue.rank;
        }
        let files: Vec<_> = (0..self.files.len()).filter(|&k| is_single[k] && firsts[k].is_some()).collect();
        let names: Vec<_> = files.iter().map(|&k| self.files[k].as_str()).collect();
        let ranks: Vec<_> = match names.iter().map(|name| naming.stated_rank(name)).collect::<Vec<_>>() {
            stated if stated.iter().any(Option::is_some) => {
                stated.into_iter().map(|rank| (rank, None)).collect()
            }
            _ if names.len() < 2 || self.has_node_launcher => return,
            _ => {
                let numbers = number_in(&names, 2 * names.len(), naming).unwrap_or_default();
                numbers.into_iter().map(|rank| (Some(rank), Some(BY_FILE))).collect()
            }
        };
        let ranks: BTreeMap<_, _> =
            files.into_iter().zip(ranks).filter(|(_, (rank, _))| rank.is_some()).collect();
        for clue in &mut self.clues {
            (clue.rank, clue.guess) = ranks.get(&clue.file).copied().unwrap_or((clue.rank, clue.guess));
        }
    }

    /// A launcher starts a node's processes in the order of their ranks.
    fn stacks_by_pid(&mut self) {
        let is_stack = |clue: &Clue| matches!(clue.what, What::Stack(_));
        let pids = self
            .clues
            .iter()
            .filter(|clue| is_stack(clue))
            .map(|clue| clue.by.pid.filter(|_| clue.rank.is_none()));
        let Some(mut pids) = pids.collect::<Option<Vec<_>>>() else { return };
        pids.sort_unstable();
        pids.dedup();
        // Beside ranks that are known, made-up numbers would mislead.
        if pids.len() < 2 || !self.roster.pids.is_empty() || self.clues.iter().any(|clue| clue.rank.is_some())
        {
            return;
        }
        for clue in self.clues.iter_mut().filter(|clue| is_stack(clue)) {
            clue.rank = clue.by.pid.and_then(|pid| pids.binary_search(&pid).ok()).map(|at| at as u32);
            clue.guess = Some(BY_PID);
        }
    }
}

impl ras::Comm {
    fn least_size(&self) -> Option<u32> {
        self.members.last_key_value().map(|(&seat, _)| seat + 1)
    }
}
