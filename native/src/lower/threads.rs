//! From a process's threads to those of its ranks.
//!
//! A thread is cut into *stretches* wherever it starts, joins or meets another. Each rank's main thread spawns the
//! stretches that concern that rank, after joining those that come before them. A stretch that runs alone is
//! written in place. Where one thread drives several ranks, a `host_barrier` of theirs stands between a call that
//! can hold it and its next call on another rank.

use std::collections::{BTreeSet, HashMap, HashSet};

use collcheck_sim::IndexMap;
use serde_json::{Value, json};

use super::barriers::{Barriers, SAME_THREAD};
use super::observed::Observed;
use super::steps::{Kind, Role, Step};
use crate::sites::Stacks;

/// That a schedule lets one rank have at once.
pub(super) const MOST_THREADS: usize = 64;

/// By thread, the ranks that it drives, or that threads do which it starts or joins.
pub(super) struct Reach(HashMap<u32, BTreeSet<usize>>);

impl Reach {
    pub fn new(steps: &[Step]) -> Self {
        let mut reach = Self(HashMap::new());
        // A thread's own steps come after its start and before its join.
        for step in steps.iter().chain(steps.iter().rev()) {
            let ranks = match &step.kind {
                Kind::Events(events, _) => events.iter().map(|(rank, _)| *rank).collect(),
                Kind::Spawn(other) | Kind::Join(other) => reach.of(*other),
                Kind::Barrier(_) => continue,
            };
            reach.0.entry(step.thread).or_default().extend(ranks);
        }
        reach
    }

    pub fn of(&self, thread: u32) -> BTreeSet<usize> {
        self.0.get(&thread).cloned().unwrap_or_default()
    }
}

struct Stretch {
    thread: u32,
    /// Those that it follows directly. They are earlier in the list.
    after: Vec<usize>,
    events: IndexMap<usize, Vec<Value>>,
}

pub(super) struct Threads<'a> {
    process: usize,
    reach: &'a Reach,
    stacks: &'a Stacks,
    stretches: Vec<Stretch>,
    /// By thread.
    current: HashMap<u32, usize>,
    /// By thread, the ranks on which it may have been held since its ranks last met.
    held: HashMap<u32, BTreeSet<usize>>,
    /// The ranks that have called NCCL. Before that, nothing can hold them for long.
    active: HashSet<usize>,
    /// By rank.
    pub observed: HashMap<usize, Vec<Observed>>,
}

/// For each step, whether its thread is midway through ending a communicator on several ranks. NCCL lets those calls
/// return, and does their work in the last (`commReclaim`).
fn midway(steps: &[Step]) -> Vec<bool> {
    let leaves = |step: &Step| match &step.kind {
        Kind::Events(_, Role::Leave { seats, .. }) => seats.clone(),
        _ => Vec::new(),
    };
    // By thread and communicator: the last such step, and for each rank how many it has had.
    let mut all = HashMap::<_, (usize, HashMap<usize, usize>)>::new();
    for (index, step) in steps.iter().enumerate() {
        for (comm, rank) in leaves(step) {
            let (last, counts) = all.entry((step.thread, comm)).or_default();
            *last = index;
            counts.insert(rank, 0);
        }
    }
    let mut open = HashSet::<(u32, usize)>::new();
    let look = |(index, step): (usize, &Step)| {
        let is_midway = open.iter().any(|&(thread, _)| thread == step.thread);
        for (comm, rank) in leaves(step) {
            let (last, counts) = all.get_mut(&(step.thread, comm)).expect("it was listed");
            *counts.entry(rank).or_default() += 1;
            match index == *last || counts.values().all(|count| *count == counts[&rank]) {
                true => open.remove(&(step.thread, comm)),
                false => open.insert((step.thread, comm)),
            };
        }
        is_midway
    };
    steps.iter().enumerate().map(look).collect()
}

impl<'a> Threads<'a> {
    pub fn new(
        process: usize,
        steps: &[Step],
        reach: &'a Reach,
        stacks: &'a Stacks,
        barriers: &mut Barriers,
    ) -> Self {
        let (stretches, current, held, active, observed) = Default::default();
        let mut threads = Self { process, reach, stacks, stretches, current, held, active, observed };
        // Those that wait at a barrier for others of this process.
        let mut waiting = HashSet::new();
        for (step @ &Step { thread, .. }, is_midway) in steps.iter().zip(midway(steps)) {
            match step.kind {
                Kind::Events(ref events, ref role) => {
                    let ranks = BTreeSet::from_iter(events.iter().map(|(rank, _)| *rank));
                    let is_finalize = matches!(role, Role::Leave { seats, .. } if seats.is_empty());
                    if *role != Role::Work && (is_finalize || !is_midway) {
                        threads.catch_up(step, &ranks, barriers);
                    }
                    let stretch = threads.stretch(thread);
                    events.iter().for_each(|(rank, event)| threads.add(stretch, step, *rank, event.clone()));
                    threads.active.extend(ranks.iter().filter(|_| *role == Role::Init));
                    if *role != Role::Work {
                        threads.hold(thread, ranks);
                    }
                }
                Kind::Spawn(child) => {
                    threads.catch_up(step, &reach.of(child), barriers);
                    let before = threads.stretch(thread);
                    [child, thread].into_iter().for_each(|thread| _ = threads.start(thread, vec![before]));
                }
                Kind::Join(child) => {
                    let before = vec![threads.stretch(thread), threads.stretch(child)];
                    threads.start(thread, before);
                    threads.hold(thread, reach.of(child));
                }
                Kind::Barrier(call) => {
                    let Some(round) = barriers.round(process, call) else { continue };
                    let ranks = Vec::from_iter(round.threads.iter().flat_map(|&thread| reach.of(thread)));
                    let distinct = BTreeSet::from_iter(ranks.iter().copied());
                    threads.held.remove(&thread);
                    if distinct.len() == ranks.len() {
                        let stretch = threads.stretch(thread);
                        threads.meet(stretch, step, round.comm, reach.of(thread));
                        continue;
                    }
                    // Threads of one rank can only meet by ending and starting anew.
                    waiting.insert(thread);
                    if round.threads.iter().all(|thread| waiting.contains(thread)) {
                        waiting.retain(|thread| !round.threads.contains(thread));
                        let before = round.threads.iter().map(|&thread| threads.stretch(thread)).collect();
                        let meeting = threads.start(thread, before);
                        threads.meet(meeting, step, round.comm, distinct);
                        round.threads.iter().for_each(|&thread| _ = threads.start(thread, vec![meeting]));
                    }
                }
            }
        }
        threads
    }

    fn start(&mut self, thread: u32, after: Vec<usize>) -> usize {
        self.stretches.push(Stretch { thread, after, events: IndexMap::default() });
        self.current.insert(thread, self.stretches.len() - 1);
        self.stretches.len() - 1
    }

    fn stretch(&mut self, thread: u32) -> usize {
        self.current.get(&thread).copied().unwrap_or_else(|| self.start(thread, Vec::new()))
    }

    fn add(&mut self, stretch: usize, step: &Step, rank: usize, event: Value) {
        let is_teardown = matches!(step.kind, Kind::Events(_, Role::Leave { is_rescue: false, .. }));
        let calls = self.observed.entry(rank).or_default();
        match calls.last_mut().filter(|last| (last.thread, &last.lines) == (step.thread, &step.lines)) {
            Some(last) => last.events.push(event.clone()),
            None => {
                let (thread, lines, events) = (step.thread, step.lines.clone(), vec![event.clone()]);
                calls.push(Observed { thread, lines, is_teardown, events });
            }
        }
        self.stretches[stretch].events.entry(rank).or_default().push(event);
    }

    fn hold(&mut self, thread: u32, ranks: BTreeSet<usize>) {
        self.held
            .entry(thread)
            .or_default()
            .extend(ranks.into_iter().filter(|rank| self.active.contains(rank)));
    }

    fn meet(&mut self, stretch: usize, step: &Step, comm: Option<String>, ranks: BTreeSet<usize>) {
        let Some(comm) = comm else { return };
        let event = json!({ "control": { "verb": "host_barrier", "comm": comm, "at": super::at(self.stacks, step.stack) } });
        ranks.into_iter().for_each(|rank| self.add(stretch, step, rank, event.clone()));
    }

    /// Keeps these ranks from going on while the step's thread is held on another.
    fn catch_up(&mut self, step: &Step, ranks: &BTreeSet<usize>, barriers: &mut Barriers) {
        let held = self.held.entry(step.thread).or_default();
        if held.iter().any(|held| ranks.iter().any(|rank| rank != held)) {
            held.clear();
            let (all, stretch) = (self.reach.of(step.thread), self.stretch(step.thread));
            let comm = barriers.comm(SAME_THREAD, format!("{}-{}", self.process, step.thread), &all);
            self.meet(stretch, step, comm, all);
        }
    }

    /// Which of the stretches from `oldest` on come before this one.
    fn before(&self, stretch: usize, oldest: usize) -> HashSet<usize> {
        let (mut found, mut next) = (HashSet::new(), vec![stretch]);
        while let Some(stretch) = next.pop() {
            next.extend(
                self.stretches[stretch].after.iter().filter(|&&other| other >= oldest && found.insert(other)),
            );
        }
        found
    }

    /// The rank's events, and whether some of its threads run side by side. `None` if spawns and joins by one thread
    /// cannot say how they are ordered.
    pub fn events(&self, rank: usize) -> Option<(Vec<Value>, bool)> {
        let own = Vec::from_iter(
            (0..self.stretches.len()).filter(|&it| self.stretches[it].events.contains_key(&rank)),
        );
        let name = |stretch: usize| {
            let thread = self.stretches[stretch].thread;
            match own
                .iter()
                .filter(|&&other| other < stretch && self.stretches[other].thread == thread)
                .count()
            {
                0 => format!("thread{thread}"),
                earlier => format!("thread{thread}_part{}", earlier + 1),
            }
        };
        // `joined` has those that no later one which has been joined is known to follow.
        let (mut events, mut running, mut joined, mut has_threads) =
            (Vec::new(), Vec::new(), Vec::<usize>::new(), false);
        for (place, &stretch) in own.iter().enumerate() {
            let before =
                self.before(stretch, running.iter().chain(&joined).copied().min().unwrap_or(stretch));
            if !joined.iter().all(|other| before.contains(other)) || running.len() >= MOST_THREADS {
                return None;
            }
            for other in running.extract_if(.., |other| before.contains(other)) {
                events.push(json!({ "join": { "thread": name(other) } }));
                joined.push(other);
            }
            let inner = self.stretches[stretch].events[&rank].iter().cloned();
            if own.get(place + 1).is_none_or(|&next| self.before(next, stretch).contains(&stretch)) {
                events.extend(inner);
                joined = vec![stretch];
            } else {
                events.push(json!({ "spawn": { "thread": name(stretch) } }));
                events.extend(inner.chain([json!({ "spawn_end": {} })]));
                running.push(stretch);
                has_threads = true;
            }
        }
        Some((events, has_threads))
    }
}
