//! From an expanded program back to a flat schedule that makes the same calls.

use smallvec::smallvec;

use crate::program::{self, Action, Names, Program, Region, Shrink};
use crate::syntax::{Ast, Stmt, Term};
use crate::{CallPos, CommName, IndexSet, NameId, Verb, WorldRank};

use super::{Buffer, Call, Comm, Flat, Item, Range, Shape, Variable};

impl Flat {
    /// `program` is the expansion of `ast`.
    pub fn read(ast: &Ast, program: &Program) -> Option<Self> {
        let mut flat = Self::new(program.world_size());
        flat.assumed = program.assumed;
        flat.origins = program.origins.table().clone();
        flat.comms.extend(program.comms.names().skip(1).map(|name| comm(program, name)));
        if ast.body.iter().any(|stmt| matches!(stmt.node, Stmt::SharedThread(_))) {
            let colour = |rank| program.shared_threads.shared_thread(rank).map_or(-1, |thread| thread as i64);
            flat.shared_threads = program.ranks().map(colour).collect();
        }
        let mut lengths = program.buffer_lengths().ok()?.into_iter();
        let (mut lists, mut buffers_before) = (IndexSet::default(), 0);
        for stmt in &ast.body {
            match &stmt.node {
                Stmt::MadeFrom { .. } | Stmt::Incomplete(_) => flat.provenance.push(stmt.node.clone()),
                Stmt::BufferLimit(_) => flat.buffer_limit_bytes = program.buffer_limit.0,
                Stmt::Let { name, value } => {
                    let name = name.as_str();
                    let mut contents = flat.buffers.iter().filter_map(|buffer| buffer.contents.as_deref());
                    if contents.any(|text| mentions(text, name)) {
                        buffers_before = flat.buffers.len();
                    }
                    _ = if is_list(&value.node, &lists) {
                        lists.insert(name)
                    } else {
                        lists.swap_remove(name)
                    };
                    flat.variables.push(Variable {
                        name: name.to_owned(),
                        value: value.to_string(),
                        buffers_before,
                    });
                }
                Stmt::Buffer { name, dtype, contents, .. } => {
                    // A list would tie the buffer to its length.
                    let contents = contents.as_ref().map(|contents| match is_list(&contents.node, &lists) {
                        true => format!("{contents}[i]"),
                        false => contents.to_string(),
                    });
                    let mut len_by_rank = lengths.next()?;
                    let len = len_by_rank.iter().copied().max()?;
                    if len_by_rank.iter().all(|&own| own == len) {
                        len_by_rank = Vec::new();
                    }
                    flat.buffers.push(Buffer {
                        name: name.to_string(),
                        dtype: *dtype,
                        len,
                        len_by_rank,
                        contents,
                    });
                }
                _ => {}
            }
        }
        flat.drop_unused_variables();
        for (rank, own) in program.ranks().zip(&mut flat.rank_items) {
            *own = items(program, rank, &mut program.written_calls(rank));
        }
        Some(flat)
    }

    pub fn drop_unused_variables(&mut self) {
        let mut users: Vec<String> =
            self.buffers.iter().filter_map(|buffer| buffer.contents.clone()).collect();
        for at in (0..self.variables.len()).rev() {
            let Variable { name, value, .. } = &self.variables[at];
            match users.iter().any(|text| mentions(text, name)) {
                true => users.push(value.clone()),
                false => drop(self.variables.remove(at)),
            }
        }
    }
}

fn mentions(expression: &str, name: &str) -> bool {
    expression.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

/// `lists` are the variables that hold lists.
fn is_list(term: &Term, lists: &IndexSet<&str>) -> bool {
    match term {
        Term::List(_) | Term::Comprehension(_) | Term::Slice(..) => true,
        Term::Name(name) => lists.contains(name.as_str()),
        _ => false,
    }
}

fn comm(program: &Program, name: CommName) -> Comm {
    let (comms, mut seen) = (&program.comms, IndexSet::default());
    let decl = comms.decl(name);
    let meanings: Vec<_> = program.ranks().map(|rank| comms.meaning(name, rank)).collect();
    let shape = match (decl.parent, decl.shrink) {
        (_, Some(Shrink { parent, aborting })) => {
            let stays = program.ranks().map(|rank| comms.seat(name, rank).is_some()).collect();
            Shape::Shrink { parent: parent.index(), stays, aborting }
        }
        (Some(parent), None) => {
            let colour = |meaning: &Option<_>| meaning.map_or(-1, |comm| seen.insert_full(comm).0 as i64);
            Shape::Split { parent: parent.index(), colours: meanings.iter().map(colour).collect() }
        }
        (None, None) if let Some(parent) = decl.grown_from => {
            let members = meanings[0].map_or(&[][..], |comm| comms.members(comm)).iter();
            let added = members.filter(|&&member| comms.seat(parent, member).is_none());
            Shape::Grow { parent: parent.index(), added: added.map(|member| member.index()).collect() }
        }
        (None, None) => {
            let distinct =
                if meanings.iter().all(|meaning| *meaning == meanings[0]) { 1 } else { meanings.len() };
            let members = |meaning: &Option<_>| meaning.map_or(&[][..], |comm| comms.members(comm));
            let list = |meaning| members(meaning).iter().map(|member| member.index()).collect();
            Shape::Lists(meanings[..distinct].iter().map(list).collect())
        }
    };
    Comm { name: decl.name.clone(), shape, nonblocking: decl.nonblocking, desc: decl.desc.clone() }
}

/// Reads up to the end of the enclosing group or thread.
fn items(
    program: &Program,
    rank: WorldRank,
    calls: &mut dyn Iterator<Item = (CallPos, &program::Call)>,
) -> Vec<Item> {
    let mut found = Vec::new();
    let visits = program.shared_threads.visits(rank);
    while let Some((at, program::Call { action, span })) = calls.next() {
        if let Ok(visit) = visits.binary_search_by_key(&at, |visit| *visit.calls.start()) {
            found.push(Item::Visit(visits[visit].after));
        }
        let origin = program.origin(*span).map(|origin| match &origin.code {
            Some(code) => format!("{origin}: {code}"),
            None => origin.to_string(),
        });
        let caller = program.origins.caller(*span).cloned().map(Box::new);
        found.push(match (action.verb(), action) {
            (Some(verb), _) => {
                Item::Call(Call { origin, caller, ..call(program, rank, verb, action.written()) })
            }
            (_, Action::GroupStart) => Item::Group(items(program, rank, calls)),
            (_, &Action::SpawnStart(name)) => {
                Item::Spawn(program.names.show(name), items(program, rank, calls))
            }
            (_, &Action::Join(name)) => Item::Join(program.names.show(name)),
            _ => break,
        });
    }
    found
}

fn call(program: &Program, rank: WorldRank, verb: Verb, action: &Action) -> Call {
    if let Action::Timed { wait, timeout_ms } = action {
        return Call { timeout_ms: Some(*timeout_ms), ..call(program, rank, verb, wait) };
    }
    let name = |name: NameId| program.names.show(name);
    let open = |region: &Region| Range { buffer: region.buffer.index(), start: region.start, len: None };
    let closed = |region: &Region| Range { len: Some(region.len), ..open(region) };
    let counts = |offsets: &[u64]| offsets.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let mut call = Call {
        comm: action.comm().map(CommName::index),
        stream: action.stream().filter(|&stream| stream != Names::MAIN).map(name),
        graph: action.graph().map(name),
        ..Call::new(verb)
    };
    match action {
        Action::Transfer(transfer) if verb != Verb::Signal => call.counts = smallvec![transfer.count],
        Action::Put(put) => call.counts = smallvec![put.whole.count],
        &Action::BeginCapture { mixing, ordering, .. } => (call.mixing, call.ordering) = (mixing, ordering),
        Action::Uneven(uneven) => {
            call.counts = counts(&uneven.send_offsets);
            if verb == Verb::AllToAllV {
                call.recv_counts = counts(&uneven.recv_offsets);
            }
        }
        Action::Compute { reads, writes, tag, .. } => {
            (call.reads, call.writes) =
                (reads.iter().map(closed).collect(), writes.iter().map(closed).collect());
            call.tag = tag.map(name);
        }
        Action::HostAccess { reads, writes } => {
            (call.reads, call.writes) =
                (reads.iter().map(closed).collect(), writes.iter().map(closed).collect());
        }
        Action::Lifetime { whole, .. } => call.writes = smallvec![Range { start: 0, ..open(whole) }],
        Action::Manage { gpu, window, .. } => {
            call.gpu = *gpu;
            call.writes.extend(window.map(|whole| Range { buffer: whole.index(), start: 0, len: None }));
        }
        Action::Copy { from, to, .. } => {
            (call.reads, call.writes) = (smallvec![closed(from)], smallvec![open(to)])
        }
        Action::Record { .. } | Action::Wait { .. } | Action::SyncEvent(_) => {
            call.event = program.subject(action)
        }
        _ => {}
    }
    let Some(whole) = action.whole() else { return call };
    (call.op, call.dtype, call.tag) = (whole.op, whole.dtype, whole.tag.map(name));
    let output = if let Action::Put(put) = action { put.into } else { whole.output };
    (call.reads, call.writes) = (whole.input.iter().map(open).collect(), output.iter().map(open).collect());
    if verb.has_root() || verb.has_peer() {
        call.target = program.written_target(rank, whole);
    }
    let offsets =
        program.comms.seat(whole.comm, rank).and_then(|seat| call.in_place_offsets(seat.rank.index()));
    if let (Some((skip_in, skip_out)), [input], [output]) =
        (offsets, &mut call.reads[..], &mut call.writes[..])
        && input.buffer == output.buffer
        && input.start + skip_out == output.start + skip_in
    {
        let start = input.start.min(output.start);
        (input.start, output.start, call.in_place) = (start, start, true);
    }
    call
}
