//! From each rank's events to its calls, with the communicators and buffers that those name.

use collcheck_sim::flat::{self, Comm, Flat, Item, Shape};
use collcheck_sim::syntax::{OriginTable, within_limit};
use collcheck_sim::{Attr, IndexMap, IndexSet, ReduceOp, Verb, VerbClass};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::buffers::Buffers;
use super::captures::Captures;
use super::events::{At, Call, Event, Region};
use super::names::Names;
use super::stacks::Stacks;
use super::streams::Streams;

/// One statement of one rank, by its places in [`Steps::items`] and [`Steps::meetings`].
pub(super) struct Step {
    pub item: u32,
    pub meetings: Vec<u32>,
}

/// The k-th calls of these ranks here belong together.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Meeting {
    comm: usize,
    /// `None` for collectives. `Send` and `Signal` go from the first rank to the second.
    verb: Option<Verb>,
    pub ranks: Vec<usize>,
}

pub(super) struct Steps {
    /// The declarations, bar the buffers.
    flat: Flat,
    buffers: Buffers,
    /// Ranks that make the same call share it.
    pub items: IndexSet<Item>,
    pub meetings: IndexSet<Meeting>,
    /// What the ends of some ranks' processes add to their steps.
    pub exits: Vec<(usize, Vec<Step>)>,
    comm_of_id: FxHashMap<String, usize>,
    /// The members of each communicator that the present rank has declared.
    members: FxHashMap<usize, Vec<usize>>,
    captures: Captures,
    comm_names: Names,
    pub stacks: Stacks,
    streams: Streams,
    events: Names,
    graphs: Names,
    tags: Names,
    threads: Names,
}

const MOST_SIGNALS: u64 = 4096;

type Result<T> = std::result::Result<T, String>;

impl Steps {
    pub fn new(ranks: usize) -> Self {
        let (buffers, items, meetings, exits, comm_of_id, members, captures, events, graphs, tags, threads) =
            Default::default();
        let (flat, comm_names, streams) = (Flat::new(ranks), Names::reserving("world"), Streams::new());
        Self {
            flat,
            buffers,
            items,
            meetings,
            exits,
            comm_of_id,
            members,
            captures,
            comm_names,
            stacks: Stacks::default(),
            streams,
            events,
            graphs,
            tags,
            threads,
        }
    }

    pub fn declarations(&self) -> Flat {
        let mut origins = OriginTable { streams: self.streams.makers.clone(), ..self.stacks.table() };
        self.buffers.add_names(&mut origins);
        Flat { buffers: self.buffers.all.clone(), origins, ..self.flat.clone() }
    }

    /// Each event has its line, which an error is returned with.
    pub fn of_rank(
        &mut self,
        rank: usize,
        events: &[(usize, Event)],
    ) -> std::result::Result<Vec<Step>, (usize, String)> {
        self.members.clear();
        self.captures = Captures::default();
        self.buffers.enter(events.iter().map(|(_, event)| event));
        self.streams.enter(events.iter().map(|(_, event)| event));
        self.stacks.next_rank();
        let awaited: FxHashSet<_> = (events.iter())
            .filter_map(|(_, event)| match event {
                Event::Control { verb: Verb::Wait | Verb::SyncEvent, event, .. } => event.as_ref(),
                _ => None,
            })
            .collect();
        // While a thread is read: its name and line, and the main thread's steps.
        let (mut steps, mut spawned) = (Vec::new(), None);
        for (line, event) in events {
            match (event, spawned.take()) {
                (Event::Spawn { thread }, None) => {
                    spawned = Some((thread, *line, std::mem::take(&mut steps)))
                }
                (Event::SpawnEnd {}, Some((thread, _, main))) => {
                    let inner = std::mem::replace(&mut steps, main);
                    self.spawn(thread, &inner, &mut steps);
                }
                (Event::Spawn { .. } | Event::SpawnEnd {}, _) => {
                    return Err((*line, "`spawn` and `spawn_end` must take turns".to_owned()));
                }
                (_, open) => {
                    spawned = open;
                    if !matches!(event, Event::Control { verb: Verb::Record, event: Some(name), .. } if !awaited.contains(name))
                    {
                        self.add(rank, event, &mut steps).map_err(|message| (*line, message))?;
                    }
                }
            }
        }
        spawned.map_or(Ok(steps), |(_, line, _)| Err((line, "this `spawn` has no `spawn_end`".to_owned())))
    }

    /// A thread is one step of the main thread's.
    fn spawn(&mut self, thread: &str, inner: &[Step], steps: &mut Vec<Step>) {
        let items = inner.iter().map(|step| self.items[step.item as usize].clone()).collect();
        let meetings = inner.iter().flat_map(|step| step.meetings.iter().copied()).collect();
        let item = Item::Spawn(self.threads.of(thread), items);
        self.push(item, meetings, steps);
    }

    fn add(&mut self, rank: usize, event: &Event, steps: &mut Vec<Step>) -> Result<()> {
        match event {
            Event::Comm { id, desc, parent, grown_from, shrunk_from, aborting, nonblocking, members } => {
                let shape = self.shape([parent, grown_from, shrunk_from], *aborting, members)?;
                self.declare(id, desc, shape, *nonblocking, members)?
            }
            Event::Frame(frame) => self.stacks.add_frame(frame)?,
            Event::Stack { id, frames, at } => self.stacks.add_stack(*id, frames, at.as_deref())?,
            Event::Stream { id, at, .. } => {
                let maker = self.stacks.resolve(at.as_ref())?.1.and_then(|caller| caller.stack);
                if let Some((stream, maker)) = self.streams.name(id).zip(maker) {
                    self.streams.makers.entry(stream).or_insert(maker);
                }
            }
            Event::Abort { comms, .. } if comms.is_empty() => {}
            Event::Abort { at, comms } => {
                let aborts = self.aborts(at, comms)?;
                self.push(aborts, Vec::new(), steps);
            }
            Event::Graph { at, verb, graph, stream, mixing, ordering } => {
                if verb.class() != VerbClass::Graph {
                    return Err(format!("`{verb}` is no step in a graph's life"));
                }
                let call = flat::Call {
                    graph: Some(self.graphs.of(graph)),
                    mixing: mixing.unwrap_or(true),
                    ordering: ordering.unwrap_or(true),
                    ..self.placed(*verb, at, stream)?
                };
                let meetings = self.captures.follow(&call);
                self.push(Item::Call(call), meetings, steps);
            }
            Event::Window { at, verb, comm, block, size_bytes } => {
                if !verb.takes(Attr::Window) {
                    return Err(format!("`{verb}` is no step in a window's life"));
                }
                let whole = self.buffers.range(Region { block: *block, start: 0, end: *size_bytes });
                let placed = self.placed(*verb, at, &None)?;
                let call = flat::Call { comm: Some(self.comm(comm)?), writes: smallvec![whole], ..placed };
                let meetings = self.meetings_of(rank, &call)?;
                self.push(Item::Call(call), meetings, steps);
            }
            Event::Access { at, stream, reads, writes, on_host } => {
                let placed =
                    self.placed(if *on_host { Verb::HostAccess } else { Verb::Compute }, at, stream)?;
                self.access(placed, reads.clone(), writes.clone(), steps)
            }
            Event::Lifetime { at, verb, block, stream } => {
                if !matches!(verb, Verb::Alloc | Verb::Free | Verb::RecordStream) {
                    return Err(format!("`{verb}` is no step in a block's life"));
                }
                if let Some(whole) = self.buffers.whole(*block) {
                    let call = flat::Call { writes: smallvec![whole], ..self.placed(*verb, at, stream)? };
                    self.push(Item::Call(call), Vec::new(), steps);
                }
            }
            Event::Join { thread } => {
                let item = Item::Join(self.threads.of(thread));
                self.push(item, Vec::new(), steps);
            }
            Event::Exit { at, comms } => {
                let aborts = self.aborts(at, comms)?;
                let joins = steps.iter().filter_map(|step| match &self.items[step.item as usize] {
                    Item::Spawn(thread, _) => Some(Item::Join(thread.clone())),
                    _ => None,
                });
                let mut exit = Vec::new();
                for item in
                    Vec::from_iter(joins.chain(self.captures.destroy_all().map(Item::Call)).chain([aborts]))
                {
                    self.push(item, Vec::new(), &mut exit);
                }
                self.exits.push((rank, exit));
            }
            Event::Launch { at, stream, calls } => self.launch(rank, at, stream, calls, steps)?,
            Event::Control { at, verb, stream, event, comm, gpu } => {
                let mut call = flat::Call { gpu: *gpu, ..self.placed(*verb, at, stream)? };
                match (verb.class(), event, comm) {
                    (VerbClass::Comm(_), None, Some(comm)) if !verb.takes(Attr::Window) => {
                        call.comm = Some(self.comm(comm)?)
                    }
                    (_, Some(event), None) if matches!(verb, Verb::Record | Verb::Wait | Verb::SyncEvent) => {
                        call.event = Some(self.events.of(event));
                    }
                    (_, None, None) if matches!(verb, Verb::Sync | Verb::SyncDevice) => {}
                    _ => {
                        return Err(format!(
                            "`{verb}` is no control call, or has the wrong `event` or `comm`"
                        ));
                    }
                }
                self.captures.follow(&call);
                let meetings = self.meetings_of(rank, &call)?;
                self.push(Item::Call(call), meetings, steps);
            }
            Event::Block { .. }
            | Event::Spawn { .. }
            | Event::SpawnEnd {}
            | Event::Note { .. }
            | Event::End(_) => {}
        }
        Ok(())
    }

    fn launch(
        &mut self,
        rank: usize,
        at: &Option<At>,
        stream: &Option<String>,
        calls: &[Call],
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let (mut items, mut meetings) = (Vec::new(), Vec::new());
        // The work that stands for the calls' other memory, with what it reads and writes.
        let mut copies: IndexMap<flat::Call, [Vec<Region>; 2]> = IndexMap::default();
        for call in calls {
            let at = if call.at.is_some() { &call.at } else { at };
            let stream = if call.stream.is_some() { &call.stream } else { stream };
            let others = copies.entry(self.placed(Verb::Compute, at, stream)?).or_default();
            let placed = self.placed(call.verb, at, stream)?;
            let call = self.communication(placed, call, others)?;
            let own = self.meetings_of(rank, &call)?;
            meetings.extend(self.captures.launch(&call.stream, own));
            items.push(Item::Call(call));
        }
        let item = if items.len() == 1 { items.remove(0) } else { Item::Group(items) };
        self.push(item, meetings, steps);
        for (placed, [reads, writes]) in copies {
            self.access(placed, reads, writes, steps);
        }
        Ok(())
    }

    fn aborts(&mut self, at: &Option<At>, comms: &[String]) -> Result<Item> {
        let placed = self.placed(Verb::Abort, at, &None)?;
        let abort = |id: &String| Ok(Item::Call(flat::Call { comm: Some(self.comm(id)?), ..placed.clone() }));
        Ok(Item::Group(comms.iter().map(abort).collect::<Result<_>>()?))
    }

    /// A call is left out if it repeats the step before it, from any stack, and that changes nothing.
    fn push(&mut self, mut item: Item, meetings: Vec<u32>, steps: &mut Vec<Step>) {
        if let (Item::Call(call), Some(last)) = (&mut item, steps.last())
            && let Item::Call(last) = &self.items[last.item as usize]
            && (call.verb, call.comm, &call.graph) == (last.verb, None, &None)
        {
            let own = std::mem::replace(&mut call.caller, last.caller.clone());
            if call == last {
                return;
            }
            call.caller = own;
        }
        steps.push(Step { item: self.items.insert_full(item).0 as u32, meetings });
    }

    fn placed(&mut self, verb: Verb, at: &Option<At>, stream: &Option<String>) -> Result<flat::Call> {
        let stream =
            stream.as_deref().filter(|_| verb.takes(Attr::Stream)).and_then(|id| self.streams.name(id));
        let (origin, caller) = self.stacks.resolve(at.as_ref())?;
        Ok(flat::Call { origin, caller, stream, ..flat::Call::new(verb) })
    }

    fn access(&mut self, placed: flat::Call, reads: Vec<Region>, writes: Vec<Region>, steps: &mut Vec<Step>) {
        let (reads, writes) = (self.buffers.ranges(reads), self.buffers.ranges(writes));
        if !reads.is_empty() || !writes.is_empty() {
            let call = flat::Call { reads: reads.into(), writes: writes.into(), ..placed };
            self.push(Item::Call(call), Vec::new(), steps);
        }
    }

    /// Memory that the call cannot name as its `in` or `out` is added to `others`, which are read and written.
    fn communication(
        &mut self,
        placed: flat::Call,
        call: &Call,
        others: &mut [Vec<Region>; 2],
    ) -> Result<flat::Call> {
        let has_data = call.verb.takes(Attr::Dtype);
        let lacks_count = call.counts.is_empty() && call.verb != Verb::Signal;
        if !call.verb.communicates() || lacks_count || (has_data && call.dtype.is_none()) {
            return Err(format!("`{}` is no communication call, or has no count or no dtype", call.verb));
        }
        let dtype = call.dtype.unwrap_or(placed.dtype);
        let mut own = [Vec::new(), Vec::new()];
        for (side, (region, copied)) in
            [(call.input, &call.reads), (call.output, &call.writes)].into_iter().enumerate()
        {
            match region {
                Some(region) if self.buffers.fits(region, dtype) => {
                    own[side].push(self.buffers.range(region))
                }
                Some(_) if call.verb == Verb::Put => {
                    return Err("a `put` must have the dtype of its windows' first calls".to_owned());
                }
                _ => others[side].extend(region),
            }
            others[side].extend(copied);
        }
        let [reads, writes] = own.map(Into::into);
        Ok(flat::Call {
            comm: Some(self.comm(&call.comm)?),
            counts: call.counts.as_slice().into(),
            recv_counts: call.recv_counts.as_slice().into(),
            target: call.target.unwrap_or(0),
            op: call.op.unwrap_or(ReduceOp::Sum),
            dtype,
            tag: call.tag.as_deref().map(|tag| self.tags.of(tag)),
            reads,
            writes,
            ..placed
        })
    }

    fn comm(&self, id: &str) -> Result<usize> {
        let comm = self.comm_of_id.get(id).copied().filter(|comm| self.members.contains_key(comm));
        comm.ok_or_else(|| format!("this rank has no `comm` event for {id:?}"))
    }

    /// `sources` are its `parent`, `grown_from` and `shrunk_from`.
    fn shape(&self, sources: [&Option<String>; 3], aborting: bool, members: &[usize]) -> Result<Shape> {
        let ranks = self.flat.ranks();
        if let Some(stranger) = members.iter().find(|member| !ranks.contains(member)) {
            return Err(format!("there is no rank {stranger} in a job of {}", ranks.len()));
        }
        match sources {
            [None, None, None] => Ok(Shape::Lists(vec![members.to_vec()])),
            [Some(parent), None, None] => {
                Ok(Shape::Split { parent: self.comm(parent)?, colours: vec![-1; ranks.len()] })
            }
            [None, Some(old), None] => {
                let parent = self.comm(old)?;
                let added = members.strip_prefix(self.members[&parent].as_slice());
                let added = added.ok_or_else(|| format!("the members must start with those of {old:?}"))?;
                Ok(Shape::Grow { parent, added: added.to_vec() })
            }
            [None, None, Some(old)] => {
                let (parent, mut stays) = (self.comm(old)?, vec![false; ranks.len()]);
                members.iter().for_each(|&member| stays[member] = true);
                if !self.members[&parent].iter().filter(|&&member| stays[member]).eq(members) {
                    return Err(format!("the members must be some of those of {old:?}, in their order"));
                }
                Ok(Shape::Shrink { parent, stays, aborting })
            }
            _ => {
                Err("a communicator can have only one of `parent`, `grown_from` and `shrunk_from`".to_owned())
            }
        }
    }

    fn declare(
        &mut self,
        id: &str,
        desc: &Option<String>,
        shape: Shape,
        nonblocking: bool,
        members: &[usize],
    ) -> Result<()> {
        let comm = match self.comm_of_id.get(id) {
            Some(&comm) => comm,
            None if id == "world" && shape == Shape::Lists(vec![self.flat.ranks().collect()]) => Flat::WORLD,
            None => {
                let (name, desc) = (self.comm_names.fresh(id), desc.as_deref().map(within_limit));
                self.flat.comms.push(Comm { name, shape: shape.clone(), nonblocking, desc });
                self.flat.comms.len() - 1
            }
        };
        match (&mut self.flat.comms[comm].shape, shape) {
            (Shape::World, Shape::Lists(_)) if members.iter().copied().eq(0..self.flat.rank_items.len()) => {}
            (Shape::Split { parent, colours }, Shape::Split { parent: own, .. }) if *parent == own => {
                // A member that never gets to the split is still waited for by those that do.
                let colour = colours.iter().max().map_or(0, |most| most + 1);
                for &member in members {
                    colours[member] = if colours[member] < 0 { colour } else { colours[member] };
                }
            }
            // Each part of a split is shrunk by its own members.
            (Shape::Shrink { parent, stays, .. }, Shape::Shrink { parent: own, .. }) if *parent == own => {
                members.iter().for_each(|&member| stays[member] = true);
            }
            (known, own) if *known == own => {}
            _ => return Err(format!("another rank has other members or another parent for {id:?}")),
        }
        self.comm_of_id.insert(id.to_owned(), comm);
        self.members.insert(comm, members.to_vec());
        Ok(())
    }

    fn meetings_of(&mut self, rank: usize, call: &flat::Call) -> Result<Vec<u32>> {
        let Some(comm) = call.comm else { return Ok(Vec::new()) };
        let members = &self.members[&comm];
        let (verb, ranks) = match (call.verb, &self.flat.comms[comm].shape) {
            (Verb::Poll | Verb::Abort | Verb::Revoke | Verb::Deregister, _) => return Ok(Vec::new()),
            (verb, _) if verb.has_peer() => {
                let peer = usize::try_from(call.target).ok().and_then(|peer| members.get(peer));
                let &peer = peer.ok_or_else(|| {
                    format!("there is no peer {} among {} members", call.target, members.len())
                })?;
                let ends =
                    if matches!(verb, Verb::Recv | Verb::WaitSignal) { [peer, rank] } else { [rank, peer] };
                (Some(if verb.is_message() { Verb::Send } else { Verb::Signal }), ends.to_vec())
            }
            (Verb::Init, Shape::Split { parent, .. }) => (Some(Verb::Init), self.members[parent].clone()),
            (verb, _) if verb.communicates() => (None, members.clone()),
            (verb, _) => (Some(verb), members.clone()),
        };
        let times = if call.verb == Verb::WaitSignal { call.counts[0] } else { 1 };
        if times > MOST_SIGNALS {
            return Err(format!("a `wait_signal` can wait for at most {MOST_SIGNALS} signals"));
        }
        Ok(vec![self.meetings.insert_full(Meeting { comm, verb, ranks }).0 as u32; times as usize])
    }
}
