//! The steps of NCCL's calls.

use std::collections::{HashMap, HashSet};

use collcheck_notes::{Leaving, Note, Origin, Transfer, What};
use collcheck_sim::IndexMap;
use serde_json::{Value, json};

use super::comms::Holder;
use super::memory::Region;
use super::steps::{Kind, Reader, Role};
use super::windows::Registered;
use crate::notes::{Call, Process};

/// By `ncclDataType_t`, each with its size.
pub(super) const DTYPES: [(&str, u64); 12] = [
    ("i8", 1),
    ("u8", 1),
    ("i32", 4),
    ("u32", 4),
    ("i64", 8),
    ("u64", 8),
    ("f16", 2),
    ("f32", 4),
    ("f64", 8),
    ("bf16", 2),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
];
/// By `ncclRedOp_t`. One that the program has made is a sum of products.
const OPS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];
/// No buffer is larger, and a schedule's counts are bounded.
const MOST_ELEMENTS: u64 = 1 << 40;

/// A communicator, and the rank that has it.
type Seat = (usize, usize);

#[derive(Default)]
pub(super) struct Nccl<'a> {
    handles: HashMap<u64, Seat>,
    /// By thread, how deep its group is and the calls in it.
    groups: HashMap<u32, (usize, Vec<&'a Note>)>,
    pending: IndexMap<Seat, Pending>,
    /// The streams that each has launched on, with how much work they had then.
    streams: HashMap<Seat, HashMap<usize, u64>>,
    windows: HashMap<(Seat, u64), Region>,
    window_counts: HashMap<Seat, usize>,
    /// The threads that do more than watch communicators for errors.
    users: HashSet<u32>,
}

/// What goes on in the background until a poll.
#[derive(Default)]
struct Pending {
    /// The communicators that are ready then, which for a parent include its child.
    seats: Vec<Seat>,
    streams: Vec<usize>,
    /// Each stream with what a call reads and writes there in another dtype than the buffer's. A schedule says
    /// that by a `compute`, which may not come before the poll.
    accesses: Vec<(usize, Value)>,
}

/// What one outermost group, or one call outside any, gives the ranks.
#[derive(Default)]
struct Batch {
    inits: Vec<(usize, usize, Value)>,
    launches: IndexMap<usize, Vec<Value>>,
    others: Vec<(usize, Value)>,
    aborts: IndexMap<usize, Vec<String>>,
    leaves: Option<Vec<Seat>>,
    is_rescue: bool,
    /// Those that may go on in the background.
    seats: Vec<Seat>,
    needs_poll: bool,
    streams: Vec<(Seat, usize)>,
}

impl Nccl<'_> {
    pub fn new(process: &Process) -> Self {
        let is_use = |note: &&Note| note.call.starts_with("nccl") && !matches!(note.what, What::Query { .. });
        let users = process.calls.iter().map(|call| &call.note).filter(is_use).map(|note| note.thread);
        Self { users: users.collect(), ..Self::default() }
    }

    pub fn is_busy(&self, rank: usize) -> bool {
        self.pending.keys().any(|seat| seat.1 == rank)
    }
}

impl<'a> Reader<'a> {
    pub fn nccl_call(&mut self, call: &'a Call) {
        let note = &call.note;
        if let Some(error) = call.nccl_error() {
            self.gap(&format!("`{}` returned the error {error}", note.call));
        }
        let (depth, calls) = self.nccl.groups.entry(note.thread).or_default();
        match note.what {
            What::Handle { seat, comm } => {
                self.nccl.handles.extend(self.comms.seat(self.index, seat).map(|it| (comm, it)))
            }
            What::Window { comm, start, window } => {
                if let Some(&seat) = self.nccl.handles.get(&comm)
                    && let Some(region) = self.nccl.windows.remove(&(seat, start))
                {
                    self.nccl.windows.insert((seat, window), region);
                }
            }
            What::GroupStart {} => *depth += 1,
            What::GroupEnd {} if *depth > 1 => *depth -= 1,
            What::GroupEnd {} => {
                *depth = 0;
                let calls = std::mem::take(calls);
                self.batch(&calls, call);
            }
            What::Init { .. }
            | What::Leave { .. }
            | What::Transfer(_)
            | What::Register { .. }
            | What::Deregister { .. } => {
                calls.push(note);
                // A call that never returns takes effect although its group has no end.
                if *depth == 0 || call.status.is_none() {
                    let calls = calls.split_off(calls.len() - 1);
                    self.batch(&calls, call);
                }
            }
            _ => {}
        }
    }

    fn device(&self, rank: usize) -> u32 {
        if let Holder::Device { device, .. } = self.comms.ranks[rank] { device } else { 0 }
    }

    fn control(&self, verb: &str, (comm, _): Seat) -> Value {
        self.event("control", json!({ "verb": verb, "comm": self.comms.get(comm).id }))
    }

    fn seat(&mut self, handle: u64) -> Option<Seat> {
        let seat = self.nccl.handles.get(&handle).copied();
        if seat.is_none() && handle != 0 {
            self.gap(&format!("`{}` names a communicator whose making was not seen", self.note.call));
        }
        seat
    }

    /// `end` is the call that sets them going.
    fn batch(&mut self, calls: &[&'a Note], end: &'a Call) {
        let mut batch = Batch::default();
        for note in calls {
            self.note = note;
            self.add(&mut batch);
        }
        self.note = &end.note;
        // NCCL makes a group's communicators side by side, which one order for all ranks comes to.
        batch.inits.sort_by_key(|&(comm, ..)| comm);
        let inits = batch.inits.into_iter().map(|(_, rank, event)| (rank, event)).collect();
        let launches = batch
            .launches
            .into_iter()
            .map(|(rank, calls)| (rank, self.event("launch", json!({ "calls": calls }))));
        let launches = launches.collect();
        let aborts = batch.aborts.into_iter().map(|(rank, comms)| match &comms[..] {
            [comm] => (rank, self.event("control", json!({ "verb": "abort", "comm": comm }))),
            _ => (rank, self.event("abort", json!({ "comms": comms }))),
        });
        let others = batch.others.into_iter().chain(aborts).collect();
        let role = batch.leaves.map_or(Role::Wait, |seats| Role::Leave { seats, is_rescue: batch.is_rescue });
        for (events, role) in [(inits, Role::Init), (launches, Role::Wait), (others, role)] {
            if !Vec::is_empty(&events) {
                self.push(Kind::Events(events, role));
            }
        }
        for (seat, stream) in batch.streams {
            match self.comms.get(seat.0).is_nonblocking {
                true => self.nccl.pending.entry(seat).or_default().streams.push(stream),
                false => self.streams.add_work(stream),
            }
        }
        batch.seats.retain(|seat| self.comms.get(seat.0).is_nonblocking);
        batch.seats.iter().for_each(|&seat| self.nccl.pending.entry(seat).or_default().seats.push(seat));
        if end.status == Some(0) && !batch.needs_poll {
            self.settle(&batch.seats);
        }
    }

    /// `None` if the present call is left out.
    fn add(&mut self, batch: &mut Batch) -> Option<()> {
        match &self.note.what {
            What::Init { seats, origin, .. } => {
                for seat in seats.iter().filter_map(|seat| self.comms.seat(self.index, seat.id)) {
                    batch.inits.push((seat.0, seat.1, self.control("init", seat)));
                    let is_member = !matches!(origin, Origin::Split { colour: ..0, .. });
                    batch.seats.extend(is_member.then_some(seat));
                    let parent =
                        self.comms.parent(seat.0).filter(|&parent| self.comms.get(parent).is_nonblocking);
                    if let Some(parent) =
                        parent.filter(|&parent| self.comms.get(parent).members.contains(&seat.1))
                    {
                        self.nccl
                            .pending
                            .entry((parent, seat.1))
                            .or_default()
                            .seats
                            .extend(is_member.then_some(seat));
                        batch.seats.push((parent, seat.1));
                        // A split answers with success while its parent is still busy (`ncclCommSplit`).
                        batch.needs_poll |= is_member && matches!(origin, Origin::Split { .. });
                    }
                }
            }
            What::Leave { comm, how } => self.leave(self.nccl.handles.get(comm).copied()?, *how, batch),
            What::Transfer(transfer) => {
                let seat = self.seat(transfer.comm)?;
                let stream = self.stream(transfer.stream, self.device(seat.1));
                let call = self.transfer(transfer, seat, stream).or_else(|| {
                    self.gap(&format!(
                        "`{}` has a dtype, a count, a peer, a stream or a window that cannot be",
                        self.note.call
                    ));
                    None
                })?;
                self.order(stream);
                self.nccl.streams.entry(seat).or_default().insert(stream, self.streams.all[stream].work);
                batch.launches.entry(seat.1).or_default().push(call);
                batch.streams.push((seat, stream));
                batch.seats.push(seat);
            }
            What::Register { comm, start, size_bytes } => {
                let seat = self.seat(*comm)?;
                let Some(region @ (_, 0, _)) = self.memory.region(*start, *size_bytes) else {
                    self.gap("a window that does not start an allocation is left out");
                    return None;
                };
                // NCCL pairs the members' windows by their order, and a schedule by their names.
                let number = self.nccl.window_counts.entry(seat).and_modify(|count| *count += 1).or_insert(1);
                let name = format!("window{number}_{}", self.comms.get(seat.0).id);
                self.steps.windows.entry((seat.1, region.0)).or_insert((name.clone(), None));
                let (block, allocated_at) = (region.0, self.memory.blocks[region.0].stack);
                self.steps.registered.push(Registered {
                    seat,
                    block,
                    size_bytes: *size_bytes,
                    allocated_at,
                    name,
                });
                self.nccl.windows.insert((seat, *start), region);
                batch.others.push((seat.1, self.window("register", seat, region)));
                batch.seats.push(seat);
            }
            What::Deregister { comm, window } => {
                let seat = self.seat(*comm)?;
                let region = self.nccl.windows.remove(&(seat, *window))?;
                batch.others.push((seat.1, self.window("deregister", seat, region)));
            }
            _ => {}
        }
        Some(())
    }

    fn window(&self, verb: &str, (comm, _): Seat, (block, _, size_bytes): Region) -> Value {
        self.event("window", json!({ "verb": verb, "comm": self.comms.get(comm).id, "block": block, "size_bytes": size_bytes }))
    }

    fn leave(&mut self, seat: Seat, how: Leaving, batch: &mut Batch) {
        let comm = self.comms.get(seat.0);
        let mut streams = self.nccl.streams.get(&seat).into_iter().flatten();
        let is_idle = !self.nccl.pending.contains_key(&seat)
            && streams.all(|(&stream, &work)| self.streams.all[stream].reached > work);
        let is_local = comm.members.iter().all(|&member| self.comms.process(member) == Some(self.index));
        // NCCL 2.32 has a `finalize` wait for the other members, also for those of its own thread.
        batch.leaves.get_or_insert_default().extend((how != Leaving::Finalize).then_some(seat));
        batch.is_rescue |= matches!(how, Leaving::Abort | Leaving::Revoke) && !is_idle;
        let verb = match how {
            Leaving::Finalize => "finalize",
            Leaving::Revoke => "revoke",
            Leaving::Destroy => "destroy",
            // It has nothing to stop, and within a process nothing is on a network to be dropped: the last
            // member's call frees the memory of all (`commReclaim`). cudarc ends every communicator so.
            Leaving::Abort if is_idle && is_local => "destroy",
            Leaving::Abort => {
                self.steps.aborts_early |= is_idle;
                self.nccl.pending.shift_remove(&seat);
                return batch.aborts.entry(seat.1).or_default().push(comm.id.clone());
            }
        };
        batch.others.push((seat.1, self.control(verb, seat)));
        batch.seats.extend((verb == "finalize" || verb == "revoke").then_some(seat));
    }

    /// `None` for arguments that no schedule can have.
    fn transfer(&mut self, transfer: &Transfer, seat: Seat, stream: usize) -> Option<Value> {
        let (comm, device, verb) = (self.comms.get(seat.0), self.device(seat.1), transfer.verb.as_str());
        let (size, own) =
            (comm.members.len() as u64, comm.members.iter().position(|&member| member == seat.1)?);
        let at_root = |times: u64| if transfer.target == own as i32 { times } else { 0 };
        // How many times its count the call reads and writes.
        let (reads, writes) = match verb {
            "all_reduce" | "put" => (1, 1),
            "all_gather" => (1, size),
            "reduce_scatter" => (size, 1),
            "all_to_all" => (size, size),
            "broadcast" => (at_root(1), 1),
            "reduce" => (1, at_root(1)),
            "gather" => (1, at_root(size)),
            "scatter" => (at_root(size), 1),
            "send" => (1, 0),
            "recv" => (0, 1),
            "signal" | "wait_signal" => (0, 0),
            _ => return None,
        };
        let has_peer = matches!(verb, "send" | "recv" | "put" | "signal" | "wait_signal");
        let is_peer = (0..size as i32).contains(&transfer.target);
        if transfer.count > MOST_ELEMENTS
            || (has_peer && !is_peer)
            || self.streams.all[stream].device != device
        {
            return None;
        }
        let (dtype, element_bytes) = *DTYPES.get(transfer.dtype as usize)?;
        let fields = json!({ "verb": verb, "comm": comm.id, "stream": self.streams.all[stream].id });
        let mut call = self.event("call", fields)["call"].take();
        let mut set = |field: &str, value: Value, is_taken: bool| {
            if is_taken {
                call[field] = value;
            }
        };
        set("counts", json!([transfer.count]), verb != "signal");
        set("dtype", json!(dtype), !verb.ends_with("signal"));
        set("op", json!(OPS.get(transfer.op as usize).unwrap_or(&"sum")), verb.contains("reduce"));
        set(
            "target",
            json!(transfer.target),
            has_peer || matches!(verb, "broadcast" | "reduce" | "gather" | "scatter"),
        );
        let size_bytes = transfer.count * element_bytes;
        if verb == "put" {
            let (block, ..) = *self.nccl.windows.get(&(seat, transfer.window))?;
            let input = self.memory.region(transfer.input, size_bytes)?;
            for block in [block, input.0] {
                if *self.memory.blocks[block].dtype.get_or_insert(transfer.dtype) != transfer.dtype {
                    return None;
                }
            }
            set("input", json!(input), true);
            set("output", json!((block, transfer.output, transfer.output.checked_add(size_bytes)?)), true);
            return Some(call);
        }
        let mut later = [Vec::new(), Vec::new()];
        let sides = [("input", transfer.input, reads), ("output", transfer.output, writes)];
        for ((field, start, times), later) in
            sides.into_iter().zip(&mut later).filter(|(side, _)| side.2 * size_bytes > 0)
        {
            let Some(region) =
                self.memory.region(start, times * size_bytes).filter(|&it| self.memory.is_inside(it))
            else {
                self.unseen(&format!("a buffer of `{}` lies in no allocation that was seen", self.note.call));
                continue;
            };
            let fits = *self.memory.blocks[region.0].dtype.get_or_insert(transfer.dtype) == transfer.dtype;
            let Some(region) = self.shown(region, device) else { continue };
            match comm.is_nonblocking && !(fits && region.1.is_multiple_of(element_bytes)) {
                true => later.push(region),
                false => set(field, json!(region), true),
            }
        }
        if later.iter().any(|regions| !regions.is_empty()) {
            let access = json!({ "reads": later[0], "writes": later[1] });
            self.nccl.pending.entry(seat).or_default().accesses.push((stream, access));
        }
        Some(call)
    }

    /// The program has seen that nothing is in progress on the communicator.
    pub fn poll(&mut self, handle: u64) {
        if let Some(&seat) =
            self.nccl.handles.get(&handle).filter(|_| self.nccl.users.contains(&self.note.thread))
        {
            self.settle(&[seat]);
        }
    }

    fn settle(&mut self, seats: &[Seat]) {
        let mut done = Vec::from_iter(seats.iter().filter_map(|seat| self.nccl.pending.shift_remove(seat)));
        let seats =
            collcheck_sim::IndexSet::from_iter(done.iter().flat_map(|pending| pending.seats.iter().copied()));
        done.extend(seats.iter().filter_map(|seat| self.nccl.pending.shift_remove(seat)));
        if !seats.is_empty() {
            self.push(Kind::Events(
                seats.iter().map(|&seat| (seat.1, self.control("poll", seat))).collect(),
                Role::Wait,
            ));
        }
        for Pending { streams, accesses, .. } in done {
            streams.into_iter().for_each(|stream| self.streams.add_work(stream));
            accesses
                .into_iter()
                .for_each(|(stream, access)| self.on_stream(stream, Role::Work, "access", access));
        }
    }
}
