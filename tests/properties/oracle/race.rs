//! The races of docs/reference/model.md, "Misuse and races": every pair of touches on a
//! rank, against the transitive closure of what that rank orders.
//!
//! A step learns only from the steps that `before` lists, so nothing is ordered
//! through the way in which threads happen to interleave.

use std::collections::{BTreeMap, BTreeSet};

use crate::small::{Call, Event, Name, Place, Rank, Small, Stream};
use crate::transfer::Transfer;

use super::captures;
use super::steps::{Act, Sort, Step};

pub fn histories<'a>(small: &'a Small, steps: &'a [Vec<Step>]) -> Vec<History<'a>> {
    let of_rank = |(rank, steps): (Rank, &'a Vec<Step>)| {
        let (effects, before, made_by, calls, freed, users, found, misuse) = Default::default();
        let mut history =
            History { small, rank, steps, effects, before, made_by, calls, freed, users, found, misuse };
        for _ in steps {
            let effect = history.take();
            history.effects.push(effect);
        }
        history.found = history.found.or(history.race());
        history
    };
    steps.iter().enumerate().map(of_rank).collect()
}

/// A piece of work is a kernel, a `compute` or a copy, numbered as written.
type Works = BTreeSet<usize>;

pub struct History<'a> {
    small: &'a Small,
    rank: Rank,
    steps: &'a [Step],
    /// One for each step taken so far. The next step is the current one.
    pub effects: Vec<Effect>,
    /// For each piece of work, all that is over before it starts.
    pub before: Vec<Works>,
    /// For each piece of work, its step.
    pub made_by: Vec<usize>,
    pub calls: Vec<Footprint>,
    /// For each buffer, how many of the calls came before its latest `free`.
    freed: BTreeMap<usize, usize>,
    /// Each buffer that a launched call names, with its communicator and its piece of work.
    users: Vec<(Name, usize, usize)>,
    /// The first race.
    pub found: Option<&'static str>,
    /// The first misuse that is a lack of order.
    pub misuse: Option<&'static str>,
}

#[derive(Default)]
pub struct Effect {
    /// What the host has waited for.
    pub host: Works,
    /// What later work on a stream follows.
    streams: Vec<(Stream, usize)>,
    pub kernels: Vec<(Name, usize)>,
    recorded: Works,
}

pub struct Footprint {
    pub step: usize,
    pub work: usize,
    pub read: Vec<Place>,
    pub write: Vec<Place>,
}

impl History<'_> {
    fn take(&mut self) -> Effect {
        let (step, mut effect) = (self.effects.len(), Effect::default());
        match &self.steps[step].act {
            _ if self.steps[step].sort == Sort::Captured => {}
            Act::Hold(_) | Act::Misuse(_) => {}
            // Its wait for all streams happens only without a favour, so a schedule cannot count on it.
            Act::Dropped(_) | Act::Free | Act::Stop(_) | Act::Leave { .. } | Act::End | Act::Exit => {}
            Act::Alone(call) => {
                let work = self.stream_work(call.stream, &mut effect);
                self.calls.push(footprint(self.small, self.rank, call, step, work));
            }
            Act::Launch(kernels) => {
                for kernel in kernels {
                    self.check_mixing(kernel);
                    let mut follows = self.kernels_on(kernel[0].comm);
                    follows.extend(kernel.iter().flat_map(|call| self.on_stream(call.stream)));
                    let one_sided = self.work(follows.clone());
                    follows.insert(one_sided);
                    let work = self.work(follows);
                    effect.kernels.push((kernel[0].comm, work));
                    for call in kernel {
                        let own = if call.kind.is_one_sided() { one_sided } else { work };
                        let print = footprint(self.small, self.rank, call, step, own);
                        let on_peer = call.output.filter(|_| call.kind.is_one_sided() && call.count > 0);
                        let places =
                            print.read.iter().chain(&print.write).filter(|it| !it.range().is_empty());
                        self.users.extend(places.chain(&on_peer).map(|place| (call.comm, place.buffer, own)));
                        self.calls.push(print);
                        effect.streams.push((call.stream, work));
                    }
                }
            }
            Act::Abort(names) => effect.host = names.iter().flat_map(|&name| self.torn_down(name)).collect(),
            Act::Plain(call) => self.plain(call, &mut effect),
        }
        effect
    }

    fn plain(&mut self, call: &Call, effect: &mut Effect) {
        let step = self.effects.len();
        match call {
            Call::Compute { read, write, stream } => {
                let work = self.stream_work(*stream, effect);
                self.calls.push(Footprint { step, work, read: read.clone(), write: write.clone() });
            }
            Call::Copy { from, to, stream } => {
                let work = self.stream_work(*stream, effect);
                let write = vec![to.first(from.range().len())];
                self.calls.push(Footprint { step, work, read: vec![*from], write });
            }
            &Call::Alloc(buffer, stream) => {
                let work = self.stream_work(stream, effect);
                self.calls.push(Footprint {
                    step,
                    work,
                    read: Vec::new(),
                    write: vec![Place::at(buffer, 0)],
                });
            }
            &Call::Free(buffer, stream) => self.free(buffer, stream),
            Call::HostAccess { read, write } => {
                let work = self.work(Works::new());
                effect.host.insert(work);
                self.calls.push(Footprint { step, work, read: read.clone(), write: write.clone() });
            }
            Call::Record(_, stream) => effect.recorded = self.on_stream(*stream),
            Call::Wait(event, stream) => {
                effect.streams = self.on_event(*event).into_iter().map(|work| (*stream, work)).collect();
            }
            Call::Sync(stream) => effect.host = self.on_stream(*stream),
            Call::SyncEvent(event) => effect.host = self.on_event(*event),
            Call::SyncDevice => {
                effect.host =
                    self.known().flat_map(|effect| &effect.streams).map(|&(_, work)| work).collect();
            }
            Call::Destroy(name) => effect.host = self.torn_down(*name),
            Call::Finalize(name) | Call::Revoke(name) if !self.small.comms[*name].nonblocking => {
                effect.host = self.torn_down(*name)
            }
            Call::Poll(name)
                if self.steps[..step]
                    .iter()
                    .any(|step| step.act.is(&Call::Finalize(*name)) || step.act.is(&Call::Revoke(*name))) =>
            {
                effect.host = self.torn_down(*name);
            }
            &Call::Deregister(name, buffer) => {
                let over = self.behind(Works::new());
                if self
                    .users
                    .iter()
                    .any(|&(comm, used, work)| (comm, used) == (name, buffer) && !over.contains(&work))
                {
                    self.misuse = self.misuse.or(Some("deregister of a window in use"));
                }
            }
            Call::Init(name) => {
                if let Some(parent) = self.small.parent(*name).filter(|_| self.small.is_grown(*name))
                    && !self.kernels_on(parent).is_subset(&self.behind(Works::new()))
                {
                    self.misuse = self.misuse.or(Some("grow of a busy communicator"));
                }
                let parent = self.small.stopped_by_init(*name, self.rank);
                effect.host = parent.map(|parent| self.kernels_on(parent)).unwrap_or_default();
            }
            _ => {}
        }
    }

    fn free(&mut self, buffer: usize, stream: Stream) {
        let (step, mut follows) = (self.effects.len(), self.on_stream(stream));
        for earlier in (0..step).rev().filter(|&at| self.steps[at].sort != Sort::Captured) {
            match self.steps[earlier].act {
                Act::Plain(Call::Free(other, _)) if other == buffer => break,
                Act::Plain(Call::RecordStream(other, named))
                    if other == buffer && self.steps[step].before.contains(&earlier) =>
                {
                    follows.extend(self.on_stream(named));
                }
                _ => {}
            }
        }
        self.found = self.found.or(self.race());
        let work = self.work(follows);
        self.calls.push(Footprint { step, work, read: Vec::new(), write: vec![Place::at(buffer, 0)] });
        self.found = self.found.or(self.race().map(|_| "freed too early"));
        self.freed.insert(buffer, self.calls.len());
    }

    /// docs/reference/graphs-and-windows.md, on `mixing=0`.
    fn check_mixing(&mut self, kernel: &[Transfer]) {
        let Some(&previous) = self.kernels_on(kernel[0].comm).last() else { return };
        let (earlier, later) = (&self.steps[self.made_by[previous]], &self.steps[self.effects.len()]);
        // The replay, and whether its graph has `mixing` and `ordering`.
        let replay = |step: &Step| {
            let Sort::Replayed { replay, .. } = step.sort else { return None };
            match self.steps.iter().find(|it| it.capture == step.capture)?.act {
                Act::Plain(Call::BeginCapture { mixing, ordering, .. }) => Some((replay, mixing, ordering)),
                _ => None,
            }
        };
        let needs_order = match (replay(earlier), replay(later)) {
            (Some((one, mixing, ordering)), Some((other, ..))) if one == other => !mixing && !ordering,
            (one, other) => one.into_iter().chain(other).any(|(_, mixing, _)| !mixing),
        };
        let streams =
            kernel.iter().filter(|_| later.is_replayed()).flat_map(|call| self.on_stream(call.stream));
        if needs_order && !self.behind(streams.collect()).contains(&previous) {
            self.misuse = self.misuse.or(Some("unordered kernels without mixing"));
        }
    }

    /// The communicator's kernels, and the replays of the graphs that hold it.
    fn torn_down(&self, name: Name) -> Works {
        let holders = captures::holding(self.steps, name).into_iter();
        holders.flat_map(|it| self.on_event(captures::end_event(it))).chain(self.kernels_on(name)).collect()
    }

    fn known(&self) -> impl Iterator<Item = &Effect> {
        self.steps[self.effects.len()].before.iter().map(|&at| &self.effects[at])
    }

    fn on_stream(&self, stream: Stream) -> Works {
        let all = self.known().flat_map(|effect| &effect.streams);
        all.filter(|(other, _)| *other == stream).map(|&(_, work)| work).collect()
    }

    fn kernels_on(&self, name: Name) -> Works {
        let all = self.known().flat_map(|effect| &effect.kernels);
        all.filter(|(comm, _)| *comm == name).map(|&(_, work)| work).collect()
    }

    /// What the event stands for, whichever record is the latest.
    fn on_event(&self, event: Event) -> Works {
        let now = self.effects.len();
        let precedes = |a: usize, b: usize| self.steps[b].before.contains(&a);
        let is_record = |at: usize| {
            self.steps[at].sort != Sort::Captured
                && matches!(self.steps[at].act, Act::Plain(Call::Record(e, _)) if e == event)
        };
        let records = || (0..self.steps.len()).filter(|&at| is_record(at));
        let is_replaced = |at| records().any(|other| precedes(at, other) && precedes(other, now));
        let latest: Vec<usize> = records().filter(|&at| !precedes(now, at) && !is_replaced(at)).collect();
        if latest.iter().any(|&at| self.steps[at].act.streams() != self.steps[latest[0]].act.streams()) {
            return Works::new();
        }
        let certain = latest.into_iter().filter(|&at| precedes(at, now));
        certain.flat_map(|at| self.effects[at].recorded.clone()).collect()
    }

    fn stream_work(&mut self, stream: Stream, effect: &mut Effect) -> usize {
        let work = self.work(self.on_stream(stream));
        effect.streams.push((stream, work));
        work
    }

    fn work(&mut self, follows: Works) -> usize {
        self.before.push(self.behind(follows));
        self.made_by.push(self.effects.len());
        self.before.len() - 1
    }

    /// All that is over once these are, and what the host has waited for.
    fn behind(&self, mut follows: Works) -> Works {
        follows.extend(self.known().flat_map(|effect| &effect.host));
        for earlier in follows.clone() {
            follows.extend(&self.before[earlier]);
        }
        follows
    }

    fn race(&self) -> Option<&'static str> {
        for (index, later) in self.calls.iter().enumerate() {
            for (nth, earlier) in self.calls[..index].iter().enumerate() {
                let is_live = |place: &Place| self.freed.get(&place.buffer).is_none_or(|&calls| nth >= calls);
                let conflict = earlier.disturbs(later, is_live) || later.disturbs(earlier, is_live);
                if conflict && !self.before[later.work].contains(&earlier.work) {
                    return Some(if earlier.work == later.work {
                        "race within a kernel"
                    } else if self.steps[earlier.step].thread != self.steps[later.step].thread {
                        "race between threads"
                    } else {
                        "race between streams"
                    });
                }
            }
        }
        None
    }
}

impl Footprint {
    fn disturbs(&self, other: &Footprint, is_live: impl Fn(&Place) -> bool) -> bool {
        let mut touched = other.read.iter().chain(&other.write).filter(|place| is_live(place));
        touched.any(|place| self.write.iter().any(|written| written.overlaps(*place)))
    }
}

pub fn footprint(small: &Small, rank: Rank, call: &Transfer, step: usize, work: usize) -> Footprint {
    let (me, size) = small.seat(call.comm, rank).expect("a member");
    let (read, written) = call.lengths(me, size);
    Footprint {
        step,
        work,
        read: call.input.iter().map(|place| place.first(read)).collect(),
        write: call.output.iter().map(|place| place.first(written)).collect(),
    }
}
