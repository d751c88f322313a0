//! One rank's calls as a worker's task.
//!
//! Communication calls and groups go through as they were written. A `compute` becomes copies on
//! its stream: of what it reads into buffers that are compared afterwards, and of what the
//! simulator had it write from buffers that are staged beforehand.
//!
//! A captured `compute` reads and writes other values in each replay, while its copies have fixed
//! addresses. So they go by way of scratch, which is filled before each replay and saved after it.

use collcheck_backend_nccl::protocol::{self, Call, Communication, Pointer, Task};
use collcheck_sim::program::{Action, Program, Region, Transfer};
use collcheck_sim::{
    BufferId, CallPos, CommName, CommOp, DType, IndexMap, IndexSet, NameId, Verb, WorldRank,
};
use collcheck_verify::Delay;
use rustc_hash::FxHashMap;

use super::layout::{GUARD_BYTES, Layout, LayoutBuilder, poison};
use super::shadow::Radii;
use super::undefined::Undefined;
use super::{Handling, Prediction};

pub(super) struct Translation {
    pub task: Task,
    pub memory: LayoutBuilder,
    /// The schedule's call behind each of the task's.
    pub origins: Vec<CallPos>,
}

struct Translator<'a> {
    program: &'a Program,
    prediction: &'a Prediction,
    undefined: &'a Undefined,
    rank: WorldRank,
    memory: LayoutBuilder,
    calls: Vec<Call>,
    streams: IndexSet<NameId>,
    events: IndexSet<Event>,
    /// Where each name's latest thread starts among the task's calls.
    threads: FxHashMap<NameId, u32>,
    /// What calls without buffers read and write, if they share that.
    private: Option<[Pointer; 2]>,
    /// With the scratch of each one's `compute` calls.
    graphs: IndexMap<NameId, Vec<Places>>,
}

/// A place for each range that a `compute` reads, and for each that it writes.
#[derive(Clone)]
struct Places {
    reads: Vec<Pointer>,
    writes: Vec<Pointer>,
}

#[derive(PartialEq, Eq, Hash)]
enum Event {
    Written(NameId),
    /// After the scratch of this graph's last replay has been saved.
    Replayed(NameId),
}

/// `program` has no calls from outside a communicator, and only shared private memory.
/// `line` gives a call's line for messages, and buffers past the first `declared` stand for private memory.
pub(super) fn translate(
    program: &Program,
    prediction: &Prediction,
    undefined: &Undefined,
    rank: WorldRank,
    handling: &Handling,
    declared: usize,
    line: impl Fn(CallPos) -> usize,
) -> Translation {
    let (memory, calls, streams, events, threads, graphs) = Default::default();
    let mut translator = Translator {
        program,
        prediction,
        undefined,
        rank,
        memory,
        calls,
        streams,
        events,
        threads,
        private: None,
        graphs,
    };
    (0..program.buffers.len()).for_each(|buffer| translator.declare(BufferId::new(buffer)));
    let size_bytes = private_bytes(program, rank);
    let mut scratch =
        |side| translator.memory.add_scratch(format!("the private {side}"), DType::U8, size_bytes);
    translator.private = (size_bytes > 0).then(|| ["input", "output"].map(&mut scratch));
    let mut origins = Vec::new();
    for (at, call) in program.written_calls(rank) {
        // What a replay makes can only be held back as a whole.
        let is_here = |delay: &Delay| {
            delay.rank == rank && program.replay_of(rank, delay.call).unwrap_or(delay.call) == at
        };
        for (turn, delay) in (0..).zip(&handling.delays).filter(|(_, delay)| is_here(delay)) {
            let is_of_stream = delay.is_of_stream && !matches!(call.action, Action::Captured { .. });
            let stream = call.action.stream().filter(|_| is_of_stream).map(|name| translator.stream(name));
            translator.calls.push(Call::Hold { turn, stream });
        }
        if let Action::Lifetime { whole, stream, .. } = *call.action.written()
            && handling.racing.iter().flatten().any(is_here)
        {
            let size_bytes = translator.size_bytes(whole.buffer, whole.len);
            let zeros =
                translator.memory.add_scratch("another user's data".to_owned(), DType::U8, size_bytes);
            translator.push_copy(stream, zeros, translator.pointer(whole), size_bytes);
        }
        // NCCL drops an empty collective, but only after that check.
        if !(handling.controls.checks_collectives && is_empty_collective(call.action.written())) {
            translator.call(at, &call.action, &line);
        }
        let sides =
            call.action.written().whole().map(|whole| [("input", whole.input), ("output", whole.output)]);
        for (side, region) in sides.into_iter().flatten() {
            if let Some(region) = region.filter(|region| region.buffer.index() >= declared) {
                translator.memory.layout.areas[region.buffer.index()].label =
                    format!("the private {side} of line {}", line(at));
            }
        }
        origins.resize(translator.calls.len(), at);
    }
    let areas = &translator.memory.layout.areas;
    let is_window = |&buffer: &u32| {
        program.any_call(
            |action| matches!(*action, Action::Manage { window, .. } if window == Some(BufferId(buffer))),
        )
    };
    let task = Task {
        rank: rank.0,
        world_size: program.world_size() as u32,
        warm: handling.is_warm,
        expects_loss: program.stops_work(),
        comms: program.comms.names().map(|name| comm(program, name, rank)).collect(),
        buffer_bytes: areas.iter().map(|area| (area.bytes.len() + 2 * GUARD_BYTES) as u64).collect(),
        streams: translator.streams.len() as u32,
        events: translator.events.len() as u32,
        calls: translator.calls,
        windows: (0..program.buffers.len() as u32).filter(is_window).collect(),
        needs: needs(program),
        ..Task::default()
    };
    if task.calls.contains(&Call::Crash) {
        translator.memory.layout = Layout::default();
    }
    Translation { task, memory: translator.memory, origins }
}

fn is_empty_collective(action: &Action) -> bool {
    action.whole().is_some() && action.parts().all(|part| part.count == 0 && !part.verb.has_peer())
}

/// NCCL 2.29 gives each replay of a signal the same number, and before 2.30.7 it ignores `graphStreamOrdering`.
fn needs(program: &Program) -> Option<(String, i32)> {
    let is_captured_signal = |action: &Action| matches!(action, Action::Captured { call, .. } if call.verb().is_some_and(Verb::is_one_sided));
    if program.any_call(|action| matches!(action, Action::BeginCapture { ordering: false, .. })) {
        return Some(("`ordering=0`".to_owned(), 23007));
    }
    program.any_call(is_captured_signal).then(|| ("a captured one-sided call".to_owned(), 23007))
}

/// The most that one of the rank's calls reads or writes outside the buffers.
pub(super) fn private_bytes(program: &Program, rank: WorldRank) -> u64 {
    let sizes = program.calls(rank).filter_map(|(_, call)| {
        let (whole, (reads, writes)) =
            (call.action.written().whole()?, call.action.written().touched_elements());
        let private = |region: Option<Region>, len| if region.is_none() { len } else { 0 };
        Some(private(whole.input, reads).max(private(whole.output, writes)) * whole.dtype.size_bytes() as u64)
    });
    sizes.max().unwrap_or(0)
}

fn comm(program: &Program, name: CommName, rank: WorldRank) -> protocol::Comm {
    let decl = program.comms.decl(name);
    let seat = program.comms.seat(name, rank).map(|seat| protocol::Seat {
        id: seat.comm.0,
        members: program.comms.members(seat.comm).iter().map(|member| member.0).collect(),
        rank: seat.rank.0,
    });
    let shrink = decl.shrink.map(|shrink| protocol::Shrink {
        excluded: excluded(program, name, rank),
        aborting: shrink.aborting,
    });
    protocol::Comm {
        name: decl.name.clone(),
        seat,
        parent: program.comms.made_from(name).or(decl.grown_from).map(|parent| parent.0),
        shrink,
        is_grown: decl.grown_from.is_some(),
        nonblocking: decl.nonblocking,
        needs_init: decl.needs_init,
        is_aborted: decl.is_aborted,
    }
}

/// The ranks of a shrink's parent that it leaves out, if `rank` remains.
fn excluded(program: &Program, name: CommName, rank: WorldRank) -> Vec<u32> {
    let comms = &program.comms;
    let parent = comms.decl(name).shrink.and_then(|shrink| comms.seat(shrink.parent, rank));
    let Some((parent, own)) = parent.zip(comms.seat(name, rank)) else { return Vec::new() };
    let members = (0..).zip(comms.members(parent.comm));
    members.filter(|(_, member)| !comms.members(own.comm).contains(member)).map(|(at, _)| at).collect()
}

impl Translator<'_> {
    /// The schedule's buffers come first, in its order.
    fn declare(&mut self, buffer: BufferId) {
        let (decl, key) = (&self.program.buffers[buffer.index()], (self.rank, buffer));
        let Prediction { first, last, notes, .. } = self.prediction;
        let (mut first, size) = (first.bytes(self.rank, buffer).to_vec(), decl.dtype.size_bytes());
        for range in notes.uses.get(&key).into_iter().flat_map(|uses| uses.written_first.iter()) {
            first[range.start as usize * size..range.end as usize * size].fill(poison(decl.dtype));
        }
        let (last, radii) = (last.bytes(self.rank, buffer), notes.shadow.radii.get(&key).cloned());
        let radii = self.undefined.mark_last(self.rank, buffer, radii);
        self.memory.add(format!("`{}`", decl.name), decl.dtype, &first, last, radii);
    }

    fn size_bytes(&self, buffer: BufferId, elements: u64) -> u64 {
        elements * self.program.buffers[buffer.index()].dtype.size_bytes() as u64
    }

    fn pointer(&self, region: Region) -> Pointer {
        let offset_bytes = GUARD_BYTES as u64 + self.size_bytes(region.buffer, region.start);
        Pointer { buffer: region.buffer.0, offset_bytes }
    }

    fn stream(&mut self, name: NameId) -> u32 {
        self.streams.insert_full(name).0 as u32
    }

    fn event(&mut self, name: NameId) -> u32 {
        self.events.insert_full(Event::Written(name)).0 as u32
    }

    fn graph(&mut self, name: NameId) -> u32 {
        let entry = self.graphs.entry(name);
        let index = entry.index() as u32;
        entry.or_default();
        index
    }

    fn call(&mut self, at: CallPos, action: &Action, line: &impl Fn(CallPos) -> usize) {
        let call = match *action.written() {
            Action::Transfer(ref transfer) => self.transfer(transfer),
            Action::Put(ref put) => match put.into {
                Some(into) => Call::Put(Communication {
                    output: Some(self.pointer(into)),
                    ..self.communication(&put.whole)
                }),
                // Nobody can read what it would write, and NCCL has no window to write it to.
                None => self.transfer(&Transfer { verb: Verb::Signal, ..put.whole }),
            },
            Action::Uneven(ref uneven) => {
                let counts = |offsets: &[u64]| offsets.windows(2).map(|pair| pair[1] - pair[0]).collect();
                Call::Communicate(Communication {
                    send_counts: counts(&uneven.send_offsets),
                    recv_counts: counts(&uneven.recv_offsets),
                    ..self.communication(&uneven.whole)
                })
            }
            Action::Compute { stream, ref reads, ref writes, .. } => {
                let Places { reads: saved, writes: staged } = match action.graph() {
                    Some(graph) => self.scratch(graph, line(at), reads, writes),
                    None => self.results(at, line(at), reads, writes),
                };
                for (&region, saved) in reads.iter().zip(saved) {
                    self.push_copy(
                        stream,
                        self.pointer(region),
                        saved,
                        self.size_bytes(region.buffer, region.len),
                    );
                }
                for (&region, staged) in writes.iter().zip(staged) {
                    self.push_copy(
                        stream,
                        staged,
                        self.pointer(region),
                        self.size_bytes(region.buffer, region.len),
                    );
                }
                return;
            }
            Action::Replay { graph, stream } => return self.replay(at, graph, stream, line),
            Action::Copy { stream, from, to } => return self.copy(stream, from, to, line(at)),
            Action::Lifetime { .. } | Action::HostAccess { .. } => return,
            _ => self.plain(action.written()),
        };
        self.calls.push(call);
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn plain(&mut self, action: &Action) -> Call {
        match *action {
            Action::Record { event, stream } => {
                Call::Record { event: self.event(event), stream: self.stream(stream) }
            }
            Action::Wait { event, stream } => {
                Call::Wait { event: self.event(event), stream: self.stream(stream) }
            }
            Action::Sync { stream } => Call::Sync { stream: self.stream(stream) },
            Action::SyncEvent(event) => Call::SyncEvent { event: self.event(event) },
            Action::SyncDevice => Call::SyncDevice,
            Action::Manage { op, comm: CommName(comm), window, .. } => {
                match (op, window.map_or(0, |buffer| buffer.0)) {
                    (CommOp::HostBarrier, _) => Call::HostBarrier { comm },
                    (CommOp::Init, _) => Call::Init { comm },
                    (CommOp::Destroy, _) => Call::Destroy { comm },
                    (CommOp::Finalize, _) => Call::Finalize { comm },
                    (CommOp::Abort, _) => Call::Abort { comm },
                    (CommOp::Revoke, _) => Call::Revoke { comm },
                    (CommOp::Poll, _) => Call::Poll { comm },
                    (CommOp::Register, buffer) => Call::Register { comm, buffer },
                    (CommOp::Deregister, buffer) => Call::Deregister { comm, buffer },
                }
            }
            Action::BeginCapture { graph, stream, .. } => {
                self.graphs.insert(graph, Vec::new());
                Call::BeginCapture { graph: self.graph(graph), stream: self.stream(stream) }
            }
            Action::EndCapture(graph) => Call::EndCapture { graph: self.graph(graph) },
            Action::DestroyGraph(graph) => Call::DestroyGraph { graph: self.graph(graph) },
            Action::GroupStart => Call::GroupStart,
            Action::GroupEnd => Call::GroupEnd,
            Action::Timed { ref wait, timeout_ms } => {
                Call::Timed { wait: Box::new(self.plain(wait)), timeout_ms }
            }
            Action::Crash => Call::Crash,
            Action::SpawnStart(name) => {
                self.threads.insert(name, self.calls.len() as u32);
                Call::SpawnStart
            }
            Action::SpawnEnd => Call::SpawnEnd,
            Action::Join(name) => Call::Join { thread: self.threads[&name] },
            Action::Transfer(_)
            | Action::Uneven(_)
            | Action::Put(_)
            | Action::Captured { .. }
            | Action::Replay { .. }
            | Action::ReplayEnd { .. }
            | Action::Compute { .. }
            | Action::Copy { .. }
            | Action::Lifetime { .. }
            | Action::HostAccess { .. } => {
                unreachable!("these touch memory")
            }
        }
    }

    fn transfer(&mut self, transfer: &Transfer) -> Call {
        let call = self.communication(transfer);
        let Communication { comm, stream, target: peer, count, .. } = call;
        match transfer.verb {
            Verb::Signal => Call::Signal { comm, stream, peer },
            Verb::WaitSignal => Call::WaitSignal { comm, stream, peer, count },
            _ => Call::Communicate(call),
        }
    }

    fn communication(&mut self, transfer: &Transfer) -> Communication {
        Communication {
            verb: transfer.verb,
            comm: transfer.comm.0,
            stream: self.stream(transfer.stream),
            dtype: transfer.dtype,
            op: transfer.op,
            count: transfer.count,
            target: self.program.written_target(self.rank, transfer),
            send_counts: Vec::new(),
            recv_counts: Vec::new(),
            input: transfer.input.map(|region| self.pointer(region)).or(self.private.map(|both| both[0])),
            output: transfer.output.map(|region| self.pointer(region)).or(self.private.map(|both| both[1])),
        }
    }

    fn push_copy(&mut self, stream: NameId, from: Pointer, to: Pointer, size_bytes: u64) {
        if size_bytes > 0 {
            let stream = self.stream(stream);
            self.calls.push(Call::Copy { stream, from, to, size_bytes });
        }
    }

    /// A device's copy between overlapping ranges is undefined, even onto itself, so that one goes by
    /// way of scratch.
    fn copy(&mut self, stream: NameId, from: Region, to: Region, line: usize) {
        let (size_bytes, mut source) = (self.size_bytes(from.buffer, from.len), self.pointer(from));
        if from.overlaps(to) {
            let scratch = self.memory.add_scratch(
                format!("the scratch of the `copy` on line {line}"),
                DType::U8,
                size_bytes,
            );
            self.push_copy(stream, source, scratch, size_bytes);
            source = scratch;
        }
        self.push_copy(stream, source, self.pointer(to), size_bytes);
    }

    /// Where a `compute` saves what it reads, and finds what it writes.
    fn results(&mut self, at: CallPos, line: usize, reads: &[Region], writes: &[Region]) -> Places {
        let program = self.program;
        // There is none if the simulated run did not get this far.
        let Some(computed) = self.prediction.notes.computes.get(&(self.rank, at)) else {
            return self.unchecked(line, reads, writes);
        };
        let dtype = |region: Region| program.buffers[region.buffer.index()].dtype;
        let save = |(k, (&region, (bytes, radii))): (usize, (&Region, &(Vec<u8>, Radii)))| {
            let radii = self.undefined.mark_read(self.rank, at, k, radii.clone());
            self.memory.add_output(label(program, region, line, "reads"), dtype(region), bytes, radii)
        };
        let reads = reads.iter().zip(&computed.reads).enumerate().map(save).collect();
        let stage = |(&region, bytes): (&Region, &Vec<u8>)| {
            self.memory.add_input(label(program, region, line, "writes"), dtype(region), bytes)
        };
        Places { reads, writes: writes.iter().zip(&computed.writes).map(stage).collect() }
    }

    fn unchecked(&mut self, line: usize, reads: &[Region], writes: &[Region]) -> Places {
        let [reads, writes] = [(reads, "reads"), (writes, "writes")].map(|(regions, verb)| {
            let add = |&region: &Region| {
                let (dtype, size_bytes) = (
                    self.program.buffers[region.buffer.index()].dtype,
                    self.size_bytes(region.buffer, region.len),
                );
                self.memory.add_scratch(label(self.program, region, line, verb), dtype, size_bytes)
            };
            regions.iter().map(add).collect()
        });
        Places { reads, writes }
    }

    fn scratch(&mut self, graph: NameId, line: usize, reads: &[Region], writes: &[Region]) -> Places {
        let scratch = self.unchecked(line, reads, writes);
        self.graphs.entry(graph).or_default().push(scratch.clone());
        scratch
    }

    fn replay(&mut self, at: CallPos, name: NameId, stream: NameId, line: &impl Fn(CallPos) -> usize) {
        let (program, graph) = (self.program, self.graph(name));
        let copies = (at.0 + 1..).map(|at| (CallPos(at), &program.call(self.rank, CallPos(at)).action));
        let computes = copies
            .take_while(|(_, action)| !matches!(action, Action::ReplayEnd { .. }))
            .filter_map(|(at, action)| match action {
                Action::Compute { reads, writes, .. } => Some((at, reads, writes)),
                _ => None,
            });
        let (mut fills, mut saves) = (Vec::new(), Vec::new());
        for ((at, reads, writes), scratch) in
            Vec::from_iter(computes).into_iter().zip(self.graphs[&name].clone())
        {
            let own = self.results(at, line(at), reads, writes);
            fills.extend(writes.iter().zip(own.writes.into_iter().zip(scratch.writes)));
            saves.extend(reads.iter().zip(scratch.reads.into_iter().zip(own.reads)));
        }
        // CUDA runs a graph's replays in turn, so to wait for the last one adds no order.
        let event = self.events.insert_full(Event::Replayed(name)).0 as u32;
        let (has_scratch, index) = (!fills.is_empty() || !saves.is_empty(), self.stream(stream));
        self.calls.extend(has_scratch.then_some(Call::Wait { event, stream: index }));
        for (region, (from, to)) in fills {
            self.push_copy(stream, from, to, self.size_bytes(region.buffer, region.len));
        }
        self.calls.push(Call::Replay { graph, stream: index });
        for (region, (from, to)) in saves {
            self.push_copy(stream, from, to, self.size_bytes(region.buffer, region.len));
        }
        self.calls.extend(has_scratch.then_some(Call::Record { event, stream: index }));
    }
}

fn label(program: &Program, region: Region, line: usize, verb: &str) -> String {
    format!("`{}` as the `compute` on line {line} {verb} it", program.show_region(region))
}
