//! From one process's calls to steps: the events that each call gives the ranks which it concerns.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use collcheck_notes::{Note, Target, What};
use collcheck_sim::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::comms::Comms;
use super::memory::{Memory, Region};
use super::nccl::{DTYPES, Nccl};
use super::streams::Streams;
use super::windows::Registered;
use crate::notes::{Call, Process};
use crate::sites::{Stacks, with_plain_names};

pub(super) struct Step {
    pub thread: u32,
    pub stack: Option<u32>,
    /// As its call's. What other threads note between the two is not ordered with it.
    pub lines: Range<usize>,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// Each with its rank. Those of different ranks take place at once.
    Events(Vec<(usize, Value)>, Role),
    Spawn(u32),
    Join(u32),
    /// With the index of its call.
    Barrier(usize),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Role {
    /// It never holds the host.
    Work,
    Wait,
    Init,
    /// Each communicator with the rank that leaves it and need not wait for its own thread. An abort that may have work to stop `is_rescue`.
    Leave {
        seats: Vec<(usize, usize)>,
        is_rescue: bool,
    },
}

#[derive(Default)]
pub(super) struct Steps {
    pub all: Vec<Step>,
    /// By rank, its `block` and `stream` events.
    pub names: Vec<(usize, Value)>,
    /// By rank and block, each window's name and the dtype of its first call.
    pub windows: IndexMap<(usize, usize), (String, Option<&'static str>)>,
    /// In the order of their registration.
    pub registered: Vec<Registered>,
    pub gaps: IndexSet<String>,
    /// Something orders work that is not in the steps, so a race in them might be none.
    is_blind: bool,
    /// A rank aborts a communicator, after its own work there, that it shares with another process.
    pub aborts_early: bool,
}

pub(super) struct Reader<'a> {
    pub index: usize,
    pub process: &'a Process,
    pub comms: &'a Comms,
    stacks: &'a Stacks,
    /// The call that is being read.
    pub note: &'a Note,
    lines: Range<usize>,
    pub steps: Steps,
    pub memory: Memory,
    pub streams: Streams,
    pub nccl: Nccl<'a>,
    /// By handle.
    events: HashMap<u64, Event>,
    event_counts: HashMap<u32, usize>,
    /// Each graph's rank, and how many handles keep it.
    graphs: Vec<(usize, usize)>,
    graph_handles: HashMap<u64, usize>,
    /// By kernel, what all its runs have read and written.
    touched: HashMap<u64, Option<[IndexSet<[u64; 2]>; 2]>>,
    named: HashSet<(usize, usize)>,
    shows_memory: bool,
}

#[derive(Clone)]
struct Event {
    id: String,
    /// Of its last record: the stream, its work then, and the graph that captured it.
    stream: usize,
    work: u64,
    capture: Option<usize>,
}

/// If the process `is_stuck`, what it still polls for is what it waits for.
pub(super) fn read(index: usize, process: &Process, comms: &Comms, stacks: &Stacks, is_stuck: bool) -> Steps {
    let Some(first) = process.calls.first() else { return Steps::default() };
    let attempt = |shows_memory| {
        let (steps, memory, streams, events, event_counts, graphs, graph_handles, touched, named) =
            Default::default();
        let (note, nccl) = (&first.note, Nccl::new(process));
        let reader = Reader {
            index,
            process,
            comms,
            stacks,
            note,
            lines: 0..0,
            steps,
            memory,
            streams,
            nccl,
            events,
            event_counts,
            graphs,
            graph_handles,
            touched,
            named,
            shows_memory,
        };
        reader.read(is_stuck)
    };
    Some(attempt(true)).filter(|steps| !steps.is_blind).unwrap_or_else(|| attempt(false))
}

/// The queries that their threads were still repeating when the notes end.
pub(super) fn last_misses(process: &Process) -> Vec<&Note> {
    let (mut has_gone_on, mut answered, mut misses) = (HashSet::new(), HashSet::new(), Vec::new());
    for Call { note, .. } in process.calls.iter().rev() {
        match note.what {
            What::Ended {} => _ = has_gone_on.insert(note.thread),
            _ if note.call.is_empty() || has_gone_on.contains(&note.thread) => {}
            What::Query { target, is_ready, .. } => {
                misses.extend((answered.insert((note.thread, target)) && !is_ready).then_some(note))
            }
            _ => _ = has_gone_on.insert(note.thread),
        }
    }
    misses.reverse();
    misses
}

impl<'a> Reader<'a> {
    fn read(mut self, is_stuck: bool) -> Steps {
        for call in &self.process.calls {
            if let What::Touched { id, reads, writes } = &call.note.what {
                let all = self.touched.entry(*id).or_insert(Some(Default::default()));
                match (all.as_mut(), reads, writes) {
                    (Some(all), Some(reads), Some(writes)) => {
                        _ = (all[0].extend(reads), all[1].extend(writes))
                    }
                    _ => *all = None,
                }
            }
        }
        for (index, call) in self.process.calls.iter().enumerate() {
            // A schedule keeps a capture within one thread.
            let is_capturing = self.streams.all.iter().any(|stream| stream.capture.is_some());
            self.note = &call.note;
            self.lines = call.lines.start..if is_capturing { call.lines.start } else { call.lines.end };
            self.call(index, call);
        }
        for note in last_misses(self.process).into_iter().filter(|_| is_stuck) {
            (self.note, self.lines) = (note, usize::MAX..usize::MAX);
            if let What::Query { target, .. } = note.what {
                self.wait_for(target);
            }
        }
        for (&(rank, block), (_, dtype)) in &mut self.steps.windows {
            *dtype = self.memory.blocks[block].dtype.map(|dtype| DTYPES[dtype as usize].0);
            self.steps.names.retain(|(own, event)| *own != rank || event["block"]["id"] != block);
        }
        self.steps
    }

    pub fn push(&mut self, kind: Kind) {
        self.steps.all.push(Step {
            thread: self.note.thread,
            stack: self.note.stack,
            lines: self.lines.clone(),
            kind,
        });
    }

    /// An event of this kind, at the present call.
    pub fn event(&self, kind: &str, mut fields: Value) -> Value {
        fields["at"] = super::at(self.stacks, self.note.stack);
        json!({ kind: fields })
    }

    fn emit(&mut self, device: u32, role: Role, kind: &str, fields: Value) {
        if let Some(rank) = self.comms.rank(self.index, device) {
            self.push(Kind::Events(vec![(rank, self.event(kind, fields))], role));
        }
    }

    pub fn gap(&mut self, what: &str) {
        let place = self.stacks.place(self.note.stack).unwrap_or_default();
        let place = place.split(": ").next().filter(|place| !place.is_empty());
        self.steps.gaps.insert(place.map_or(what.to_owned(), |place| format!("{what} ({place})")));
    }

    /// For something that may order work.
    pub fn unseen(&mut self, what: &str) {
        self.steps.is_blind = true;
        self.gap(&format!("{what}, so races are not looked for"));
    }

    /// `device` is for a default stream, and for one whose creation was not seen.
    pub fn stream(&mut self, handle: u64, device: u32) -> usize {
        self.streams.find(handle, device, self.note.thread).unwrap_or_else(|| {
            self.unseen("the making of a stream was not seen");
            self.streams.create(handle, device, false)
        })
    }

    /// Writes out what the stream waits for without being told.
    pub fn order(&mut self, stream: usize) {
        let (device, event) =
            (self.streams.all[stream].device, format!("default_stream{}", self.note.thread));
        for other in self.streams.implied(self.note.thread, stream) {
            for (verb, stream) in [("record", other), ("wait", stream)] {
                let fields = json!({ "verb": verb, "event": event, "stream": self.streams.all[stream].id });
                self.emit(device, Role::Work, "control", fields);
            }
        }
    }

    pub fn on_stream(&mut self, stream: usize, role: Role, kind: &str, mut fields: Value) {
        self.order(stream);
        fields["stream"] = json!(self.streams.all[stream].id);
        self.emit(self.streams.all[stream].device, role, kind, fields);
        self.streams.add_work(stream);
    }

    /// Gives the block its name on that device's rank.
    pub fn name(&mut self, (id, ..): Region, device: u32) {
        let (block, Some(rank)) = (&self.memory.blocks[id], self.comms.rank(self.index, device)) else {
            return;
        };
        let owner = block.device.and_then(|device| self.comms.rank(self.index, device));
        if self.named.insert((rank, id)) {
            let name = self.stacks.variable(block.stack).unwrap_or("buffer");
            self.steps.names.push((rank, json!({ "block": { "id": id, "name": name } })));
        }
        if owner.is_some_and(|owner| owner != rank) {
            self.gap("one device touches another's memory, and races between devices are not looked for");
        }
    }

    /// The region, unless races are not looked for.
    pub fn shown(&mut self, region: Region, device: u32) -> Option<Region> {
        self.name(region, device);
        self.shows_memory.then_some(region)
    }

    fn access(&mut self, stream: usize, reads: &[[u64; 2]], writes: &[[u64; 2]]) {
        let device = self.streams.all[stream].device;
        let [reads, writes] = [reads, writes].map(|ranges| {
            let regions = Vec::from_iter(ranges.iter().flat_map(|&range| self.memory.regions(range)));
            Vec::from_iter(regions.into_iter().filter_map(|region| self.shown(region, device)))
        });
        self.on_stream(stream, Role::Work, "access", json!({ "reads": reads, "writes": writes }));
    }

    fn sync(&mut self, stream: usize) {
        self.on_stream(stream, Role::Wait, "control", json!({ "verb": "sync" }));
        self.streams.finish(self.note.thread, stream);
    }

    fn sync_device(&mut self, device: u32) {
        self.emit(device, Role::Wait, "control", json!({ "verb": "sync_device" }));
        for stream in 0..self.streams.all.len() {
            if self.streams.all[stream].device == device {
                self.streams.finish(self.note.thread, stream);
            }
        }
    }

    fn wait_for(&mut self, target: Target) {
        match target {
            Target::Stream(handle) => {
                let stream = self.stream(handle, self.note.device);
                self.sync(stream);
            }
            Target::Event(handle) => {
                if let Some(Event { id, stream, work, .. }) = self.events.get(&handle) {
                    self.streams.reach(*stream, *work);
                    let fields = json!({ "verb": "sync_event", "event": id });
                    self.emit(self.streams.all[*stream].device, Role::Wait, "control", fields);
                }
            }
            Target::Comm(handle) => self.poll(handle),
        }
    }

    fn call(&mut self, index: usize, call: &'a Call) {
        let device = call.note.device;
        let range = |start: u64, size_bytes: u64| [start, start.saturating_add(size_bytes)];
        match call.note.what {
            What::Spawn { thread } => self.push(Kind::Spawn(thread)),
            What::Join { thread } if call.status.is_none_or(|status| status == 0) => {
                self.push(Kind::Join(thread))
            }
            What::Barrier { .. } | What::MpiBarrier { .. } => self.push(Kind::Barrier(index)),
            What::Refused {} => {
                self.gap("an allocation failed, since the program had reached `--memory-limit`")
            }
            What::LetGo {} => self.gap(&format!(
                "the run hung in `{}`, which waited for other members. It was let go on to see its later calls",
                call.note.call
            )),
            What::Unseen {} => self.unseen(&format!("`record` does not follow `{}`", call.note.call)),

            What::Alloc { start, size_bytes, is_pinned, stream } => {
                let stream = stream.map(|handle| self.stream(handle, device));
                let device = stream.map_or(device, |stream| self.streams.all[stream].device);
                let block =
                    self.memory.allocate(start, size_bytes, (!is_pinned).then_some(device), call.note.stack);
                if let Some(stream) = stream {
                    self.on_stream(
                        stream,
                        Role::Work,
                        "lifetime",
                        json!({ "verb": "alloc", "block": block }),
                    );
                }
            }
            What::Free { start, stream: Some(handle) } => {
                if let Some(block) = self.memory.free(start).filter(|_| self.shows_memory) {
                    let stream = self.stream(handle, device);
                    self.on_stream(stream, Role::Work, "lifetime", json!({ "verb": "free", "block": block }));
                }
            }
            // It waits for the device. During a capture or a launch in the background, no schedule may say that.
            What::Free { start, stream: None } => {
                let Some(block) = self.memory.free(start) else { return };
                let device = self.memory.blocks[block].device.unwrap_or(device);
                let is_capturing =
                    self.streams.all.iter().any(|it| it.device == device && it.capture.is_some());
                if !is_capturing
                    && !self.comms.rank(self.index, device).is_some_and(|rank| self.nccl.is_busy(rank))
                {
                    self.sync_device(device);
                }
            }
            What::Copy { to, from, size_bytes, stream, is_async }
                if call.status.is_none_or(|status| status == 0) =>
            {
                let stream = self.stream(stream, device);
                self.access(stream, &[range(from, size_bytes)], &[range(to, size_bytes)]);
                // `None` for pageable memory, and `Some(None)` for pinned. The rules are those of the CUDA
                // runtime's manual, under "API synchronization behavior".
                let [to, from] = [to, from]
                    .map(|start| self.memory.region(start, 0).map(|it| self.memory.blocks[it.0].device));
                let holds =
                    if is_async { to.is_none() } else { to.flatten().is_none() || from.flatten().is_none() };
                // Memory that was allocated unseen looks pageable.
                if holds
                    && size_bytes > 0
                    && (self.shows_memory
                        || call.note.call.contains("DtoH")
                        || !is_async && to.or(from).is_some())
                {
                    self.sync(stream);
                }
            }
            What::Fill { start, size_bytes, stream } => {
                let stream = self.stream(stream, device);
                self.access(stream, &[], &[range(start, size_bytes)]);
            }
            What::Kernel { id, ref name, stream } => self.kernel(id, name, stream),

            What::NewStream { stream, is_blocking } => {
                let stream = self.streams.create(stream, device, is_blocking);
                if let Some((rank, name)) =
                    self.comms.rank(self.index, device).zip(self.stacks.variable(call.note.stack))
                {
                    let event =
                        self.event("stream", json!({ "id": self.streams.all[stream].id, "name": name }));
                    self.steps.names.push((rank, event));
                }
            }
            What::NewEvent { event } => _ = self.events.remove(&event),
            What::Record { event, stream } => self.record(event, stream),
            What::Wait { event, stream } => self.wait(event, stream),
            What::Sync(target) | What::Query { target, is_ready: true, .. } => self.wait_for(target),
            What::SyncDevice {} => self.sync_device(device),

            What::BeginCapture { .. }
            | What::EndCapture { .. }
            | What::Instantiate { .. }
            | What::Replay { .. }
            | What::DestroyGraph { .. } => _ = self.graph(call),
            _ => self.nccl_call(call),
        }
    }

    fn kernel(&mut self, id: u64, name: &str, stream: u64) {
        let stream = self.stream(stream, self.note.device);
        let is_captured = self.streams.all[stream].capture.is_some();
        let touched = self.touched.remove(&id);
        match touched {
            _ if !self.process.header.on_software_device => {
                self.steps
                    .gaps
                    .insert("what the program's own kernels touch is not seen on a GPU".to_owned());
            }
            Some(None) => self.gap(&with_plain_names(&format!(
                "the kernel `{name}` touches too many separate ranges to list"
            ))),
            None if !is_captured && self.process.exit == Some(0) => {
                self.gap(&with_plain_names(&format!("the process ended before its kernel `{name}` had")));
            }
            _ => {}
        }
        let [reads, writes] = touched.flatten().unwrap_or_default().map(Vec::from_iter);
        self.access(stream, &reads, &writes);
    }

    fn record(&mut self, handle: u64, stream: u64) {
        let stream = self.stream(stream, self.note.device);
        let id = self.events.remove(&handle).map(|event| event.id).unwrap_or_else(|| {
            let count = self.event_counts.entry(self.streams.all[stream].device).or_default();
            *count += 1;
            format!("event{count}")
        });
        self.on_stream(stream, Role::Work, "control", json!({ "verb": "record", "event": id }));
        self.events.insert(
            handle,
            Event {
                id,
                stream,
                work: self.streams.all[stream].work,
                capture: self.streams.all[stream].capture,
            },
        );
    }

    fn wait(&mut self, handle: u64, stream: u64) {
        let stream = self.stream(stream, self.note.device);
        let Some(event) = self.events.get(&handle).cloned() else { return };
        if self.streams.all[event.stream].device != self.streams.all[stream].device {
            return self.unseen("a stream waits for another device's event, which no schedule can say");
        }
        let is_open = |graph: &usize| self.streams.all.iter().any(|it| it.capture == Some(*graph));
        let joined = event.capture.filter(is_open);
        self.streams.all[stream].capture = self.streams.all[stream].capture.or(joined);
        self.on_stream(stream, Role::Work, "control", json!({ "verb": "wait", "event": event.id }));
    }

    /// Alike on all ranks.
    fn graph_id(&self, graph: usize) -> String {
        format!("graph{}", self.graphs[..=graph].iter().filter(|it| it.0 == self.graphs[graph].0).count())
    }

    /// `None` if it concerns no capture that was seen.
    fn graph(&mut self, call: &Call) -> Option<()> {
        let step = |reader: &mut Self, verb: &str, graph: usize| {
            let event = reader.event("graph", json!({ "verb": verb, "graph": reader.graph_id(graph) }));
            reader.push(Kind::Events(vec![(reader.graphs[graph].0, event)], Role::Work));
        };
        match call.note.what {
            What::BeginCapture { stream, mixing, ordering } => {
                let (stream, graph) = (self.stream(stream, call.note.device), self.graphs.len());
                self.graphs.push((self.comms.rank(self.index, self.streams.all[stream].device)?, 1));
                self.streams.all[stream].capture = Some(graph);
                let fields = json!({ "verb": "begin_capture", "graph": self.graph_id(graph), "mixing": mixing, "ordering": ordering });
                self.on_stream(stream, Role::Work, "graph", fields);
            }
            What::EndCapture { stream, graph: handle } => {
                let stream = self.stream(stream, call.note.device);
                let graph = self.streams.all[stream].capture?;
                self.streams
                    .all
                    .iter_mut()
                    .for_each(|it| it.capture = it.capture.filter(|&own| own != graph));
                self.graph_handles.insert(handle, graph);
                step(self, "end_capture", graph);
            }
            What::Instantiate { graph, executable } => {
                let graph = *self.graph_handles.get(&graph)?;
                self.graphs[graph].1 += 1;
                self.graph_handles.insert(executable, graph);
            }
            What::Replay { executable, stream } if call.status.is_none_or(|status| status == 0) => {
                let (stream, graph) =
                    (self.stream(stream, call.note.device), *self.graph_handles.get(&executable)?);
                if self.comms.rank(self.index, self.streams.all[stream].device) != Some(self.graphs[graph].0)
                {
                    self.unseen("a graph is launched on another device than it was captured on");
                    return None;
                }
                self.on_stream(
                    stream,
                    Role::Work,
                    "graph",
                    json!({ "verb": "replay", "graph": self.graph_id(graph) }),
                );
            }
            // NCCL holds on until the graph and all its executables are gone.
            What::DestroyGraph { handle } => {
                let graph = self.graph_handles.remove(&handle)?;
                self.graphs[graph].1 -= 1;
                if self.graphs[graph].1 == 0 {
                    step(self, "destroy_graph", graph);
                }
            }
            _ => {}
        }
        Some(())
    }
}
