//! The races of docs/reference/graphs-and-windows.md, "Races with a put": every put against every
//! use on its peer, by a search of one graph of the moments of all ranks.

use std::collections::{BTreeMap, BTreeSet};

use crate::small::{Call, Name, Place, Rank, Shape, Small};
use crate::transfer::Kind;

use super::captures;
use super::matching::Matching;
use super::misuse::window;
use super::race::{History, footprint};
use super::steps::{Act, Step};
use super::turns;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    /// Of a rank's step.
    Made(Rank, usize),
    Returned(Rank, usize),
    /// Of a rank's piece of work.
    Started(Rank, usize),
    Ended(Rank, usize),
    /// Of an operation.
    Posted(usize),
    Read(usize),
    Finished(usize),
    /// Of a counterpart that nobody calls.
    Missing,
    /// The end of a put that nobody waits for.
    Never,
}
use Moment::{Ended, Finished, Made, Missing, Never, Posted, Read, Returned, Started};

struct Use {
    rank: Rank,
    place: Place,
    from: Moment,
    until: Moment,
    put: Option<usize>,
    /// The window that a put writes, or the only one that an ended window's use is about.
    window: Option<(Name, usize)>,
}

#[derive(Default)]
struct Order {
    /// For each moment, those that it waits for.
    after: BTreeMap<Moment, Vec<Moment>>,
    /// For the end of an operation that can be stopped: that call, and what it waits for unless it is.
    stops: BTreeMap<Moment, (Moment, Vec<Moment>)>,
}

pub fn find(small: &Small, steps: &[Vec<Step>], histories: &[History]) -> Option<&'static str> {
    if !small.calls().any(Call::is_one_sided) {
        return None;
    }
    let matching = Matching::new(small, steps);
    let mut order = Order::default();
    histories.iter().enumerate().for_each(|(rank, history)| order.add_rank(rank, &steps[rank], history));
    // So far the order has only what each rank knows by itself.
    let stop = |index: usize| {
        let op = Some(&matching.ops[index])
            .filter(|op| !op.call.kind.is_one_sided() && !matching.is_captured(index))?;
        let at = steps[op.rank].iter().position(|step| step.act.stops(small, op.rank, op.call.comm))?;
        Some(Made(op.rank, at))
            .filter(|&stop| !order.leads(Ended(op.rank, work(&matching, histories, index)), stop))
    };
    let stops = Vec::from_iter((0..matching.ops.len()).map(stop));
    for (rank, own) in steps.iter().enumerate() {
        (0..own.len()).for_each(|at| order.add_meeting(small, steps, rank, at));
    }
    for op in (0..matching.ops.len()).filter(|&op| !matching.is_captured(op)) {
        order.add_operation(&matching, histories, op, stops[op]);
    }
    for turns in turns::as_written(small, steps, true) {
        for (index, turn) in turns.iter().enumerate() {
            for &(mate, earlier) in turns[..index].iter().flatten() {
                turn.iter().for_each(|&(rank, at)| order.add(Returned(mate, earlier), Made(rank, at)));
            }
        }
    }

    let (mut uses, reached) = (uses(small, steps, histories, &matching), order.reached());
    uses.retain(|it| reached.contains(&it.from) || !order.after.contains_key(&it.from));
    let stream_of_puts =
        |op: usize| (matching.ops[op].rank, matching.comm(op), matching.source(op).is_some());
    for landing in &uses {
        let Some(put) = landing.put else { continue };
        for other in uses.iter().filter(|it| it.rank == landing.rank && it.place.overlaps(landing.place)) {
            let is_in_line = other.put.is_some_and(|it| stream_of_puts(it) == stream_of_puts(put));
            let is_elsewhere =
                other.put.is_none() && other.window.is_some_and(|it| landing.window != Some(it));
            if !is_in_line
                && !is_elsewhere
                && !order.leads(other.until, landing.from)
                && !order.leads(landing.until, other.from)
            {
                return Some(if other.put.is_some() { "race of two puts" } else { "race with a put" });
            }
        }
    }
    None
}

fn uses(small: &Small, steps: &[Vec<Step>], histories: &[History], matching: &Matching) -> Vec<Use> {
    let mut uses = Vec::new();
    let mut add = |rank, places: &[Place], from, until, put, window| {
        uses.extend(places.iter().map(|&place| Use { rank, place, from, until, put, window }));
    };
    for (rank, history) in histories.iter().enumerate() {
        for call in history.calls.iter().filter(|call| !matches!(steps[rank][call.step].act, Act::Launch(_)))
        {
            let places = [&call.read[..], &call.write].concat();
            let until = match steps[rank][call.step].act {
                Act::Plain(Call::Free(buffer, _)) => {
                    let renews = |step: usize| matches!(steps[rank][step].act, Act::Plain(Call::Alloc(it, _)) if it == buffer);
                    let next =
                        history.calls.iter().find(|later| later.step > call.step && renews(later.step));
                    next.map_or(Never, |alloc| Ended(rank, alloc.work))
                }
                _ => Ended(rank, call.work),
            };
            add(rank, &places, Started(rank, call.work), until, None, None);
        }
        for (at, step) in steps[rank].iter().enumerate() {
            if let Act::Plain(Call::Deregister(name, buffer)) = step.act {
                let ended = window(&steps[rank][..at], name, buffer).map(|position| (name, position));
                add(rank, &[Place::at(buffer, 0)], Made(rank, at), Never, None, ended);
                add(rank, &[Place::at(buffer, 0)], Made(rank, at), Returned(rank, at), None, None);
            }
        }
    }
    for (index, op) in matching.ops.iter().enumerate().filter(|&(index, _)| !matching.is_captured(index)) {
        let own = footprint(small, op.rank, &op.call, 0, 0);
        add(op.rank, &own.read, Posted(index), Read(index), None, None);
        add(op.rank, &own.write, Posted(index), Finished(index), None, None);
        if let (Kind::Put, Some(out)) = (op.call.kind, op.call.output) {
            let until = op.counterparts[0].map_or(Never, Finished);
            let position = window(&steps[op.rank][..matching.launch(index).step], op.call.comm, out.buffer);
            let into = position.map(|position| (op.call.comm, position));
            add(matching.target(index), &[out.first(op.call.count)], Posted(index), until, Some(index), into);
        }
    }
    uses
}

impl Order {
    fn add(&mut self, earlier: Moment, later: Moment) {
        self.after.entry(later).or_default().push(earlier);
    }

    /// The moments that a run with all favours comes to.
    fn reached(&self) -> BTreeSet<Moment> {
        let mut reached = BTreeSet::new();
        loop {
            let known = reached.len();
            for (&moment, after) in &self.after {
                let has_come =
                    |it: &Moment| reached.contains(it) || (*it != Missing && !self.after.contains_key(it));
                let can_end = self
                    .stops
                    .get(&moment)
                    .is_none_or(|(stop, needs)| has_come(stop) || needs.iter().all(has_come));
                if can_end && after.iter().all(has_come) {
                    reached.insert(moment);
                }
            }
            if reached.len() == known {
                return reached;
            }
        }
    }

    fn leads(&self, earlier: Moment, later: Moment) -> bool {
        let (mut open, mut seen) = (vec![later], BTreeSet::new());
        while let Some(moment) = open.pop() {
            open.extend(self.after.get(&moment).into_iter().flatten().filter(|&&next| seen.insert(next)));
        }
        seen.contains(&earlier)
    }

    fn add_rank(&mut self, rank: Rank, steps: &[Step], history: &History) {
        for (at, step) in steps.iter().enumerate() {
            self.add(Made(rank, at), Returned(rank, at));
            let ended = match &step.act {
                Act::Abort(names) => names.clone(),
                Act::Plain(Call::Destroy(name) | Call::Finalize(name)) => vec![*name],
                _ => Vec::new(),
            };
            for capture in ended.into_iter().flat_map(|name| captures::holding(steps, name)) {
                let gone = captures::destroyed(steps, capture).map_or(Missing, |it| Made(rank, it));
                self.add(gone, Returned(rank, at));
            }
            step.before.iter().for_each(|&earlier| self.add(Returned(rank, earlier), Made(rank, at)));
            history.effects[at].host.iter().for_each(|&work| self.add(Ended(rank, work), Returned(rank, at)));
        }
        for (work, before) in history.before.iter().enumerate() {
            self.add(Made(rank, history.made_by[work]), Started(rank, work));
            self.add(Started(rank, work), Ended(rank, work));
            before.iter().for_each(|&earlier| self.add(Ended(rank, earlier), Started(rank, work)));
        }
    }

    fn add_meeting(&mut self, small: &Small, steps: &[Vec<Step>], rank: Rank, at: usize) {
        let Some(call) = steps[rank][at].act.call() else { return };
        let (name, in_background) = match *call {
            Call::HostBarrier(name) => (name, false),
            Call::Register(name, _) => (name, small.comms[name].nonblocking),
            Call::Init(name) => (name, small.inits_in_background(name)),
            _ => return,
        };
        let meeting = match (call, &small.comms[name].shape) {
            (Call::Init(_), &Shape::Split { parent, .. }) => parent,
            _ => name,
        };
        let is_alike = |step: &Step| match (step.act.call(), call) {
            (Some(Call::Register(other, _)), Call::Register(..)) => *other == name,
            (other, _) => other == Some(call),
        };
        let is_over = |&later: &usize| {
            !in_background || [name, meeting].iter().any(|&it| steps[rank][later].act.is(&Call::Poll(it)))
        };
        let Some(end) = (at..steps[rank].len()).find(is_over) else { return };
        let passed = steps[rank][..at].iter().filter(|step| is_alike(step)).count();
        for member in small.members(meeting, rank).into_iter().flatten() {
            let theirs = (0..steps[member].len()).filter(|&it| is_alike(&steps[member][it])).nth(passed);
            self.add(theirs.map_or(Missing, |it| Made(member, it)), Returned(rank, end));
        }
    }

    fn add_operation(
        &mut self,
        matching: &Matching,
        histories: &[History],
        index: usize,
        stop: Option<Moment>,
    ) {
        let (op, work) = (&matching.ops[index], work(matching, histories, index));
        let life =
            [Started(op.rank, work), Posted(index), Read(index), Finished(index), Ended(op.rank, work)];
        life.windows(2).for_each(|pair| self.add(pair[0], pair[1]));
        let is_in_launch = |&it: &usize| matching.launch(it).step == matching.launch(index).step;
        for earlier in matching
            .earlier(index)
            .filter(is_in_launch)
            .filter(|&it| matching.ops[it].call.kind.is_one_sided())
        {
            self.add(Finished(earlier), Posted(index));
        }
        let is_root = op.call.kind.has_root() && matching.target(index) == op.rank;
        let needed = match (op.call.kind, is_root) {
            (Kind::Broadcast | Kind::Scatter, false) => &op.counterparts[op.call.target..=op.call.target],
            (Kind::Broadcast | Kind::Scatter, true) | (Kind::Reduce | Kind::Gather, false) => &[],
            (Kind::Send | Kind::Put | Kind::Signal, _) => &[],
            (Kind::Recv, _) if op.call.count == 0 => &[],
            _ => &op.counterparts[..],
        };
        let awaited = |other: usize| {
            let (kind, kernel) =
                (matching.ops[other].call.kind, &matching.kernels[matching.ops[other].kernel]);
            let is_read_whole = (kind.is_one_sided() || kernel.ops.len() == 1)
                && !matches!(kind, Kind::ReduceScatter | Kind::AllToAll | Kind::Scatter);
            if is_read_whole { Read(other) } else { Posted(other) }
        };
        let needs = needed.iter().map(|other| other.map_or(Missing, awaited));
        match stop {
            Some(stop) => _ = self.stops.insert(Finished(index), (stop, needs.collect())),
            None => needs.for_each(|moment| self.add(moment, Finished(index))),
        }
    }
}

/// The piece of work that an operation is part of.
fn work(matching: &Matching, histories: &[History], index: usize) -> usize {
    let op = &matching.ops[index];
    let kernels = &histories[op.rank].effects[matching.launch(index).step].kernels;
    kernels.iter().find(|(name, _)| *name == op.call.comm).expect("it is launched").1
}
