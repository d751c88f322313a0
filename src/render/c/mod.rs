//! A schedule as a plain NCCL program in C, with a function for each rank and each of its threads.

use collcheck_sim::program::{Action, Program, Region, Transfer};
use collcheck_sim::{
    BufferId, CallPos, CommId, CommName, CommOp, DType, IndexMap, IndexSet, NameId, Problem, ReduceOp,
    Result, Source, Verb, WorldRank,
};

pub(crate) const START: &str = "/* A schedule as a plain NCCL program, written by `collcheck reproduce`.\n";
const PRELUDE: &str = include_str!("prelude.c");
/// Of all ranks together. Compilers take minutes over more.
const MOST_CALLS: u64 = 200_000;

pub(crate) fn program(program: &Program, source: &Source) -> Result<String> {
    if program.call_count() > MOST_CALLS {
        let problem = Problem::new(format!("a C program is written for at most {MOST_CALLS} calls"));
        return Err(problem.help("cut the schedule down with `--ranks`, `--set` or `collcheck shrink`"));
    }
    if !program.shared_threads.is_empty() {
        return Err(Problem::new("the C program has a process for each rank, and so no `shared_thread`"));
    }
    let mut names = Names::default();
    let lengths = window_lengths(program)?;
    let write = |rank: WorldRank| {
        let lengths = lengths.iter().map(|by_rank| by_rank[rank.index()]).collect();
        Writer::new(program, source, rank, lengths, &mut names).functions()
    };
    let functions = Vec::from_iter(program.ranks().map(write));
    let list = |item: &dyn Fn(WorldRank) -> String| Vec::from_iter(program.ranks().map(item)).join(", ");
    let crashes =
        |rank| u8::from(program.calls(rank).any(|(_, call)| call.action == Action::Crash)).to_string();
    let ranks = format!(
        "{}static void (*const ranks[])(void) = {{{}}};\nstatic const int crashes[] = {{{}}};\nstatic const int barrier_members[] = {{{}1}};",
        functions.concat(),
        list(&|rank| format!("rank_{rank}")),
        list(&crashes),
        String::from_iter(
            names.barriers.iter().map(|&comm| format!("{}, ", program.comms.members(comm).len()))
        )
    );
    let sizes = [
        ("RANKS", program.world_size()),
        ("COMMS", program.comms.names().count()),
        ("STREAMS", names.streams.len()),
        ("EVENTS", names.events.len()),
        ("GRAPHS", names.graphs.len()),
        ("THREADS", names.threads.len()),
        ("BARRIERS", names.barriers.len()),
        ("PRIVATES", names.most_privates),
        ("BUFFERS", program.buffers.len()),
    ];
    let sizes = sizes.map(|(name, size)| format!("#define {name} {}", size.max(1))).join("\n");
    Ok(START.to_owned() + &PRELUDE.replace("@SIZES@", &sizes).replace("@RANKS@", &ranks))
}

/// By buffer and rank, how many elements it has as a window. NCCL sees no names, so no two buffers get the same size:
/// members that register them in different orders then differ in what NCCL is told. A buffer whose length differs
/// from rank to rank keeps it, since a put may be meant to run past its end.
fn window_lengths(program: &Program) -> Result<Vec<Vec<u64>>> {
    let (mut all, mut sizes) = (program.buffer_lengths()?, IndexSet::default());
    for (buffer, lengths) in program.buffers.iter().zip(&mut all) {
        let mut length = lengths[0];
        if lengths.iter().all(|&other| other == length) {
            while !sizes.insert(length * buffer.dtype.size_bytes() as u64) {
                length += 1;
            }
            lengths.fill(length);
        }
    }
    Ok(all)
}

/// Each has its index in an array of the program's. No name of the user's reaches the C text but in comments.
#[derive(Default)]
struct Names {
    streams: IndexSet<NameId>,
    events: IndexSet<NameId>,
    graphs: IndexSet<NameId>,
    threads: IndexSet<NameId>,
    barriers: IndexSet<CommId>,
    /// Of one rank.
    most_privates: usize,
}

/// Memory for a call that names none. Calls share it only if one stream orders them, so that none races.
#[derive(PartialEq, Eq, Hash)]
enum Private {
    Input(DType),
    Output {
        dtype: DType,
        stream: NameId,
        thread: String,
        captures: usize,
        place_in_group: usize,
    },
    /// What a `compute` reads is copied here, and is never read again.
    Sink,
}

struct Writer<'a> {
    program: &'a Program,
    source: &'a Source,
    rank: WorldRank,
    /// Of each buffer as a window, in elements.
    lengths: Vec<u64>,
    names: &'a mut Names,
    /// The functions that are open, the innermost last, and the text of those that are finished.
    open: Vec<(String, Vec<String>)>,
    done: String,
    barriers: IndexMap<CommName, u32>,
    /// The threads that have not been joined.
    running: IndexSet<usize>,
    /// How far the calls reach into each buffer, and into private memory.
    buffer_bytes: IndexMap<BufferId, u64>,
    private_bytes: IndexMap<Private, u64>,
    /// How many groups are open, and how many calls have come since none was.
    group: (usize, usize),
    /// How many have begun or ended.
    captures: usize,
    windows: IndexSet<BufferId>,
    /// NCCL's variables that its captures set to 0.
    variables: IndexSet<&'static str>,
}

impl<'a> Writer<'a> {
    fn new(
        program: &'a Program,
        source: &'a Source,
        rank: WorldRank,
        lengths: Vec<u64>,
        names: &'a mut Names,
    ) -> Self {
        let (done, barriers, running, buffer_bytes, windows, variables) = Default::default();
        let open = vec![(String::new(), Vec::new())];
        Self {
            program,
            source,
            rank,
            lengths,
            names,
            open,
            done,
            barriers,
            running,
            buffer_bytes,
            private_bytes: IndexMap::default(),
            group: (0, 0),
            captures: 0,
            windows,
            variables,
        }
    }

    fn functions(mut self) -> String {
        let (program, rank) = (self.program, self.rank);
        for (at, call) in program.written_calls(rank) {
            let code = self.call(at, &call.action);
            let shown =
                program.statement(rank, &call.action).map(|_| program.show_action(rank, &call.action));
            let plain = |letter: char| {
                if letter.is_ascii_graphic() && !"*/\\?@".contains(letter) { letter } else { ' ' }
            };
            let comment = shown.map(|shown| {
                format!(
                    "/* line {}: {} */",
                    self.source.line(call.span),
                    String::from_iter(shown.chars().map(plain))
                )
            });
            self.open.last_mut().expect("the rank's own function").1.extend(comment.into_iter().chain(code));
        }
        let mut lines =
            Vec::from_iter(self.variables.iter().map(|name| format!("setenv(\"{name}\", \"0\", 1);")));
        for (buffer, size) in &self.buffer_bytes {
            let is_window = self.windows.contains(buffer);
            lines.push(format!("buffers[{}] = allocate({size}, {});", buffer.0, u8::from(is_window)));
        }
        let privates = self.private_bytes.values().enumerate();
        lines.extend(privates.map(|(index, size)| format!("privates[{index}] = allocate({size}, 0);")));
        self.names.most_privates = self.names.most_privates.max(self.private_bytes.len());
        lines.push("CUDA(cudaDeviceSynchronize());".to_owned());
        for comm in program.comms.names() {
            let Some(seat) = program.comms.seat(comm, rank) else { continue };
            let decl = program.comms.decl(comm);
            if !decl.needs_init || program.comms.made_from(comm).or(decl.grown_from).is_none() {
                lines.push(format!("ids[{}] = shared_id({}, {});", comm.0, seat.comm.0, seat.rank.0));
            }
            if !decl.needs_init {
                lines.extend(self.create(comm).into_iter().chain([format!("await(comms[{}]);", comm.0)]));
            }
        }
        lines.extend(self.open.remove(0).1);
        lines.extend(self.running.iter().map(|thread| format!("pthread_join(threads[{thread}], NULL);")));
        self.done + &function(&format!("static void rank_{rank}(void)"), &lines)
    }

    fn stream(&mut self, name: NameId) -> String {
        format!("streams[{}]", self.names.streams.insert_full(name).0)
    }

    fn event(&mut self, name: NameId) -> String {
        format!("events[{}]", self.names.events.insert_full(name).0)
    }

    fn graph(&mut self, name: NameId) -> usize {
        self.names.graphs.insert_full(name).0
    }

    /// A range's address, and its size in bytes.
    fn range(&mut self, region: Region) -> (String, u64) {
        let size = self.program.buffers[region.buffer.index()].dtype.size_bytes() as u64;
        let end = self.buffer_bytes.entry(region.buffer).or_default();
        *end = (*end).max(region.range().end * size);
        (format!("buffers[{}] + {}", region.buffer.0, region.start * size), region.len * size)
    }

    fn private(&mut self, private: Private, size_bytes: u64) -> String {
        let entry = self.private_bytes.entry(private);
        let index = entry.index();
        entry.and_modify(|size| *size = size_bytes.max(*size)).or_insert(size_bytes);
        format!("privates[{index}]")
    }

    /// Opens a group, or closes it.
    fn group(&mut self, opens: bool) -> String {
        self.group = match self.group {
            (depth, calls) if opens => (depth + 1, calls),
            (0 | 1, _) => (0, 0),
            (depth, calls) => (depth - 1, calls),
        };
        format!("NCCL(ncclGroup{}());", if opens { "Start" } else { "End" })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn call(&mut self, at: CallPos, action: &Action) -> Vec<String> {
        let one = match *action {
            Action::Transfer(ref whole) => self.transfer(whole),
            Action::Put(ref put) => match put.into.zip(put.whole.input) {
                Some((into, from)) => {
                    let (whole, size) = (&put.whole, put.whole.dtype.size_bytes() as u64);
                    let source = format!("{}, {}, {}", self.range(from).0, whole.count, dtype(whole.dtype));
                    let window =
                        format!("windows[{}][{}], {}", whole.comm.0, into.buffer.0, into.start * size);
                    let peer = self.program.written_target(self.rank, whole);
                    self.launch(whole, &format!("ncclPutSignal({source}, {peer}, {window}, 0, 0, 0"))
                }
                None => self.transfer(&Transfer { verb: Verb::Signal, ..put.whole }),
            },
            Action::Captured { ref call, .. } => return self.call(at, call),
            Action::BeginCapture { graph, stream, mixing, ordering } => {
                self.variables.extend((!mixing).then_some("NCCL_GRAPH_MIXING_SUPPORT"));
                self.variables.extend((!ordering).then_some("NCCL_GRAPH_STREAM_ORDERING"));
                self.captures += 1;
                format!("begin_capture({}, {});", self.graph(graph), self.stream(stream))
            }
            Action::EndCapture(graph) => {
                self.captures += 1;
                format!("end_capture({});", self.graph(graph))
            }
            Action::Replay { graph, stream } => {
                format!("CUDA(cudaGraphLaunch(graphs[{}], {}));", self.graph(graph), self.stream(stream))
            }
            Action::DestroyGraph(graph) => {
                format!("CUDA(cudaGraphExecDestroy(graphs[{}]));", self.graph(graph))
            }
            Action::Uneven(_) => {
                let mut lines = vec![self.group(true)];
                lines.extend(action.parts().map(|part| self.transfer(&part)));
                lines.push(self.group(false));
                return lines;
            }
            Action::Compute { stream, ref reads, ref writes, .. } => {
                let (stream, mut lines) = (self.stream(stream), Vec::new());
                for &region in reads.iter() {
                    let (from, size) = self.range(region);
                    let to = self.private(Private::Sink, size);
                    lines.push(format!(
                        "CUDA(cudaMemcpyAsync({to}, {from}, {size}, cudaMemcpyDeviceToDevice, {stream}));"
                    ));
                }
                let ranges = writes.iter().map(|&region| self.range(region));
                lines.extend(
                    ranges.map(|(to, size)| format!("CUDA(cudaMemsetAsync({to}, 1, {size}, {stream}));")),
                );
                return lines;
            }
            Action::Copy { stream, from, to } => {
                let ((from, size), (to, _), stream) = (self.range(from), self.range(to), self.stream(stream));
                format!("CUDA(cudaMemcpyAsync({to}, {from}, {size}, cudaMemcpyDeviceToDevice, {stream}));")
            }
            Action::Record { event, stream } => {
                format!("CUDA(cudaEventRecord({}, {}));", self.event(event), self.stream(stream))
            }
            Action::Wait { event, stream } => {
                format!("CUDA(cudaStreamWaitEvent({}, {}, 0));", self.stream(stream), self.event(event))
            }
            Action::Sync { stream } => format!("CUDA(cudaStreamSynchronize({}));", self.stream(stream)),
            Action::SyncEvent(event) => format!("CUDA(cudaEventSynchronize({}));", self.event(event)),
            Action::SyncDevice => "CUDA(cudaDeviceSynchronize());".to_owned(),
            Action::Timed { ref wait, timeout_ms } => self.timed(wait, timeout_ms),
            Action::Lifetime { .. } | Action::HostAccess { .. } | Action::ReplayEnd { .. } => {
                return Vec::new();
            }
            Action::Crash => "_exit(0);".to_owned(),
            Action::Manage { op, comm, in_parent, window, .. } => {
                return self.manage(op, comm, in_parent, window);
            }
            Action::GroupStart => self.group(true),
            Action::GroupEnd => self.group(false),
            Action::SpawnStart(name) => {
                let (thread, body) =
                    (self.names.threads.insert_full(name).0, format!("rank_{}_thread_{}", self.rank, at.0));
                self.running.insert(thread);
                let start = format!("pthread_create(&threads[{thread}], NULL, {body}, NULL);");
                self.open.last_mut().expect("the rank's own function").1.push(start);
                self.open.push((body, Vec::new()));
                "CUDA(cudaSetDevice(device));".to_owned()
            }
            Action::SpawnEnd => {
                let (name, mut lines) = self.open.pop().expect("a thread that ends has started");
                lines.push("return unused;".to_owned());
                self.done += &function(&format!("static void *{name}(void *unused)"), &lines);
                return Vec::new();
            }
            Action::Join(name) => {
                let thread = self.names.threads.insert_full(name).0;
                return Vec::from_iter(
                    self.running
                        .shift_remove(&thread)
                        .then(|| format!("pthread_join(threads[{thread}], NULL);")),
                );
            }
        };
        vec![one]
    }

    fn timed(&mut self, wait: &Action, timeout_ms: u64) -> String {
        match *wait {
            Action::Sync { stream } => format!(
                "WITHIN({timeout_ms}, cudaStreamQuery({}) != cudaErrorNotReady);",
                self.stream(stream)
            ),
            Action::SyncEvent(event) => {
                format!("WITHIN({timeout_ms}, cudaEventQuery({}) != cudaErrorNotReady);", self.event(event))
            }
            _ => {
                let comm = wait.comm().expect("only a poll is left");
                let busy = self.program.comms.kept_busy_by_init(comm).into_iter().chain([comm]);
                let is_ready =
                    Vec::from_iter(busy.map(|comm| format!("is_ready(comms[{}], 1)", comm.0))).join(" && ");
                format!("WITHIN({timeout_ms}, {is_ready}); given_up[{}] |= !({is_ready});", comm.0)
            }
        }
    }

    fn manage(
        &mut self,
        op: CommOp,
        comm: CommName,
        in_parent: bool,
        window: Option<BufferId>,
    ) -> Vec<String> {
        let (comms, own) = (&self.program.comms, format!("comms[{}]", comm.0));
        let parent = comms.made_from(comm).map(|parent| format!("comms[{}]", parent.0));
        match op {
            CommOp::HostBarrier => {
                let Some(seat) = comms.seat(comm, self.rank) else { return Vec::new() };
                let passed = *self.barriers.entry(comm).and_modify(|count| *count += 1).or_default();
                vec![format!(
                    "host_barrier({}, \"barrier-{}-{passed}\", {}, {});",
                    self.names.barriers.insert_full(seat.comm).0,
                    seat.comm.0,
                    seat.rank.0,
                    comms.members(seat.comm).len()
                )]
            }
            CommOp::Init if comms.decl(comm).grown_from.is_some() => Vec::from_iter(self.grow(comm)),
            CommOp::Init => {
                let (decl, seat) = (comms.decl(comm), comms.seat(comm, self.rank));
                let (Some(parent), config) =
                    (parent, format!("ncclConfig_t own = config({});", u8::from(!decl.nonblocking)))
                else {
                    return self.create(comm).into_iter().collect();
                };
                let call = match (decl.shrink, seat) {
                    (Some(shrink), Some(seat)) => {
                        let of_parent = comms
                            .meaning(shrink.parent, self.rank)
                            .map_or(&[][..], |parent| comms.members(parent));
                        let left_out = (0..)
                            .zip(of_parent)
                            .filter(|(_, member)| !comms.members(seat.comm).contains(member));
                        let left_out =
                            Vec::from_iter(left_out.map(|(place, _): (u32, _)| format!("{place}, ")));
                        let flags = if shrink.aborting { "NCCL_SHRINK_ABORT" } else { "NCCL_SHRINK_DEFAULT" };
                        format!(
                            "ncclCommShrink({parent}, (int[]){{{}-1}}, {}, &{own}, &own, {flags})",
                            left_out.concat(),
                            left_out.len()
                        )
                    }
                    (None, Some(seat)) => {
                        format!("ncclCommSplit({parent}, {}, {}, &{own}, &own)", seat.comm.0, seat.rank.0)
                    }
                    (None, None) if in_parent => {
                        format!("ncclCommSplit({parent}, NCCL_SPLIT_NOCOLOR, 0, &{own}, &own)")
                    }
                    _ => return Vec::new(),
                };
                let waits = (!decl.nonblocking || seat.is_none()).then(|| format!("await({parent});"));
                [format!("{{ {config} NCCL({call}); }}")].into_iter().chain(waits).collect()
            }
            CommOp::Poll => {
                let parent = parent.filter(|_| comms.inits_in_background(comm));
                let waits = parent.map(|parent| format!("if (!{own}) await({parent});"));
                waits.into_iter().chain([format!("await({own});")]).collect()
            }
            CommOp::Finalize => vec![format!("NCCL(ncclCommFinalize({own}));")],
            CommOp::Revoke => {
                vec![format!("release_peers(); NCCL(ncclCommRevoke({own}, NCCL_REVOKE_DEFAULT));")]
            }
            CommOp::Register => Vec::from_iter(window.map(|buffer| {
                self.windows.insert(buffer);
                let (start, size) =
                    self.range(Region { buffer, start: 0, len: self.lengths[buffer.index()] });
                let window = format!("&windows[{}][{}]", comm.0, buffer.0);
                format!(
                    "NCCL(ncclCommWindowRegister({own}, {start}, {size}, {window}, NCCL_WIN_COLL_SYMMETRIC));"
                )
            })),
            CommOp::Deregister => Vec::from_iter(window.map(|buffer| {
                format!("NCCL(ncclCommWindowDeregister({own}, windows[{}][{}]));", comm.0, buffer.0)
            })),
            CommOp::Destroy => vec![format!("NCCL(ncclCommDestroy({own})); {own} = NULL;")],
            CommOp::Abort => vec![format!("release_peers(); NCCL(ncclCommAbort({own})); {own} = NULL;")],
        }
    }

    /// The parent's first member makes the id, for which the new members wait.
    fn grow(&self, comm: CommName) -> Option<String> {
        let (comms, seat) = (&self.program.comms, self.program.comms.seat(comm, self.rank)?);
        let (decl, size, id) = (comms.decl(comm), comms.members(seat.comm).len(), format!("ids[{}]", comm.0));
        let parent = decl.grown_from.filter(|&parent| comms.seat(parent, self.rank).is_some());
        let key = seat.comm.0;
        let (before, arguments) = match parent.map(|parent| format!("comms[{}]", parent.0)) {
            Some(parent) if seat.rank.0 == 0 => (
                format!("NCCL(ncclCommGetUniqueId({parent}, &{id})); put_id({key}, &{id}); "),
                format!("{parent}, {size}, &{id}, -1"),
            ),
            Some(parent) => (String::new(), format!("{parent}, {size}, NULL, -1")),
            None => (format!("{id} = get_id({key}); "), format!("NULL, {size}, &{id}, {}", seat.rank.0)),
        };
        let config = format!("ncclConfig_t own = config({});", u8::from(!decl.nonblocking));
        Some(format!("{{ {config} {before}NCCL(ncclCommGrow({arguments}, &comms[{}], &own)); }}", comm.0))
    }

    /// From an id, if this rank is a member.
    fn create(&self, comm: CommName) -> Option<String> {
        let (comms, seat) = (&self.program.comms, self.program.comms.seat(comm, self.rank)?);
        Some(format!(
            "{{ ncclConfig_t own = config({}); NCCL(ncclCommInitRankConfig(&comms[{}], {}, ids[{}], {}, &own)); }}",
            u8::from(!comms.decl(comm).nonblocking),
            comm.0,
            comms.members(seat.comm).len(),
            comm.0,
            seat.rank.0
        ))
    }

    fn transfer(&mut self, transfer: &Transfer) -> String {
        let (reads, writes) = transfer.multiples();
        let (dtype_used, thread) =
            (transfer.dtype, self.open.last().expect("the rank's own function").0.clone());
        self.group.1 = if self.group.0 == 0 { 0 } else { self.group.1 + 1 };
        let (stream, captures, place_in_group) = (transfer.stream, self.captures, self.group.1);
        let output = Private::Output { dtype: dtype_used, stream, thread, captures, place_in_group };
        let sides = [(transfer.input, Private::Input(dtype_used), reads), (transfer.output, output, writes)];
        let [input, output] = sides.map(|(region, private, times)| match region {
            Some(region) => self.range(region).0,
            None => self.private(private, times * transfer.size_bytes()),
        });
        let (sized, op) = (format!("{}, {}", transfer.count, dtype(transfer.dtype)), operator(transfer.op));
        let target = self.program.written_target(self.rank, transfer);
        let call = match transfer.verb {
            Verb::AllReduce => format!("ncclAllReduce({input}, {output}, {sized}, {op}"),
            Verb::AllGather => format!("ncclAllGather({input}, {output}, {sized}"),
            Verb::ReduceScatter => format!("ncclReduceScatter({input}, {output}, {sized}, {op}"),
            Verb::AllToAll => format!("ncclAlltoAll({input}, {output}, {sized}"),
            Verb::Broadcast => format!("ncclBroadcast({input}, {output}, {sized}, {target}"),
            Verb::Reduce => format!("ncclReduce({input}, {output}, {sized}, {op}, {target}"),
            Verb::Gather => format!("ncclGather({input}, {output}, {sized}, {target}"),
            Verb::Scatter => format!("ncclScatter({input}, {output}, {sized}, {target}"),
            Verb::Send => format!("ncclSend({input}, {sized}, {target}"),
            Verb::Recv => format!("ncclRecv({output}, {sized}, {target}"),
            Verb::Signal => format!("ncclSignal({target}, 0, 0, 0"),
            Verb::WaitSignal => {
                format!("ncclWaitSignal(1, (&(ncclWaitSignalDesc_t){{{}, {target}, 0, 0}})", transfer.count)
            }
            other => unreachable!("`{other}` is no single transfer"),
        };
        self.launch(transfer, &call)
    }

    /// `call` lacks its last two arguments.
    fn launch(&mut self, transfer: &Transfer, call: &str) -> String {
        let comm = transfer.comm;
        let guard = if self.program.comms.decl(comm).nonblocking {
            format!("if (!given_up[{}]) ", comm.0)
        } else {
            String::new()
        };
        format!("{guard}NCCL({call}, comms[{}], {}));", comm.0, self.stream(transfer.stream))
    }
}

fn function(heading: &str, lines: &[String]) -> String {
    format!("{heading} {{\n  {}\n}}\n\n", lines.join("\n  "))
}

fn dtype(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "ncclInt8",
        DType::U8 => "ncclUint8",
        DType::I32 => "ncclInt32",
        DType::U32 => "ncclUint32",
        DType::I64 => "ncclInt64",
        DType::U64 => "ncclUint64",
        DType::F16 => "ncclFloat16",
        DType::Bf16 => "ncclBfloat16",
        DType::F32 => "ncclFloat32",
        DType::F64 => "ncclFloat64",
        DType::F8E4M3 => "ncclFloat8e4m3",
        DType::F8E5M2 => "ncclFloat8e5m2",
        other => unreachable!("NCCL has no `{other}`"),
    }
}

fn operator(op: ReduceOp) -> &'static str {
    match op {
        ReduceOp::Sum => "ncclSum",
        ReduceOp::Prod => "ncclProd",
        ReduceOp::Min => "ncclMin",
        ReduceOp::Max => "ncclMax",
        ReduceOp::Avg => "ncclAvg",
        other => unreachable!("NCCL has no `{other}`"),
    }
}
