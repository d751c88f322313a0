//! A flat schedule as statements. Ranks that make the same calls share a block.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::{Call, Flat, Item, Range, Shape};
use crate::syntax::build::{self, block, int, name, verbatim};
use crate::syntax::{Ast, BinOp, Block, CallStmt, Comprehension, Expr, Members, Stmt, Term};
use crate::{Attr, DType, Namespace, ReduceOp};

impl Display for Flat {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let calls = if self.shared_threads.is_empty() { self.by_rank() } else { self.by_visit() };
        let origins = self.origins_of(self.calls());
        Ast { body: block(self.declarations().into_iter().chain(calls).chain(origins)) }.fmt(f)
    }
}

fn number(value: u64) -> Expr {
    i64::try_from(value).map_or_else(|_| verbatim(value), int)
}

fn list(values: impl IntoIterator<Item = usize>) -> Expr {
    Term::List(values.into_iter().map(|value| int(value as i64)).collect()).into()
}

fn variable(name: &str) -> Expr {
    Term::Name(name.into()).into()
}

fn element(list: Expr, index: Expr) -> Expr {
    Term::Index(Box::new(list), Box::new(index)).into()
}

/// One value, or a list that each rank takes its own from.
fn for_each_rank<T: Copy + PartialEq>(values: &[T], expr: fn(T) -> Expr) -> Expr {
    if values.iter().all(|value| *value == values[0]) {
        return expr(values[0]);
    }
    element(Term::List(values.iter().copied().map(expr).collect()).into(), variable("rank"))
}

/// Lists do not nest, so each rank takes its stretch of one long list.
fn list_for_each_rank(lists: &[Vec<usize>]) -> Expr {
    if lists.iter().all(|list| *list == lists[0]) {
        return list(lists[0].iter().copied());
    }
    let mut starts = vec![0];
    lists.iter().for_each(|list| starts.push(starts[starts.len() - 1] + list.len()));
    let next_rank = Term::Chain(Box::new(variable("rank")), vec![(BinOp::Add, int(1))]).into();
    Term::Comprehension(Box::new(Comprehension {
        item: element(list(lists.concat()), variable("k")),
        var: name("k"),
        from: element(list(starts.clone()), variable("rank")),
        to: element(list(starts), next_rank),
    }))
    .into()
}

impl Flat {
    /// The declarations up to the buffers. These are as the parser would make them, and need not be printed.
    pub(crate) fn world(&self) -> Vec<Stmt> {
        let mut stmts = vec![Stmt::Ranks(int(self.rank_items.len() as i64))];
        stmts.extend_from_slice(&self.provenance);
        stmts.extend(self.assumed.iter().map(|favour| Stmt::Assume(vec![favour])));
        stmts.extend(self.buffer_limit_bytes.map(|bytes| Stmt::BufferLimit(number(bytes))));
        if !self.shared_threads.is_empty() {
            stmts.push(Stmt::SharedThread(for_each_rank(&self.shared_threads, int)));
        }
        for comm in &self.comms[1..] {
            let (members, nonblocking, desc) =
                (self.members_of(&comm.shape), comm.nonblocking, comm.desc.clone());
            stmts.push(Stmt::Comm { name: name(&comm.name), members, nonblocking, desc });
        }
        stmts
    }

    /// All that comes before the calls, with `ranks` first.
    pub fn declarations(&self) -> Vec<Stmt> {
        let mut stmts = self.world();
        let mut variables = self.variables.iter().peekable();
        for (index, buffer) in self.buffers.iter().enumerate() {
            while let Some(variable) = variables.next_if(|variable| variable.buffers_before <= index) {
                stmts.push(Stmt::Let { name: name(&variable.name), value: verbatim(&variable.value) });
            }
            let len = if buffer.len_by_rank.is_empty() {
                number(buffer.len)
            } else {
                for_each_rank(&buffer.len_by_rank, number)
            };
            let contents = buffer.contents.as_ref().map(verbatim);
            stmts.push(Stmt::Buffer {
                name: name(&self.buffer_name(index)),
                dtype: buffer.dtype,
                len,
                contents,
            });
        }
        stmts
    }

    /// The `origins` block for these calls, if they need one.
    pub fn origins_of<'a>(&self, calls: impl Iterator<Item = &'a Call>) -> Option<Stmt> {
        if self.origins.stacks.is_empty() && self.origins.names.is_empty() {
            return None;
        }
        let (mut stacks, mut streams) = (BTreeSet::new(), BTreeSet::new());
        for call in calls {
            stacks.extend(call.caller.as_ref().and_then(|caller| caller.stack));
            streams.extend(call.stream.as_deref());
        }
        let buffers = self.buffers.iter().map(|buffer| buffer.name.as_str()).collect();
        Some(Stmt::Origins(Box::new(self.origins.part(stacks, &streams, &buffers)?)))
    }

    fn members_of(&self, shape: &Shape) -> Members {
        match *shape {
            Shape::World => Members::List(list(self.ranks())),
            Shape::Lists(ref lists) => Members::List(list_for_each_rank(lists)),
            Shape::Split { parent, ref colours } => {
                let parent = if parent == Self::WORLD { None } else { Some(name(&self.comms[parent].name)) };
                Members::Split { parent, colour: for_each_rank(colours, int) }
            }
            Shape::Shrink { parent, ref stays, aborting } => {
                let gone = |rank| {
                    let members = self.members(parent, rank);
                    (0..members.len()).filter(|&seat| !stays[members[seat]]).collect()
                };
                let without = list_for_each_rank(&self.ranks().map(gone).collect::<Vec<_>>());
                Members::Shrink { parent: name(&self.comms[parent].name), without, aborting }
            }
            Shape::Grow { parent, ref added } => {
                Members::Grow { parent: name(&self.comms[parent].name), with: list(added.iter().copied()) }
            }
        }
    }

    fn by_rank(&self) -> Vec<Stmt> {
        let mut blocks: Vec<(Block, Vec<usize>)> = Vec::new();
        for (rank, items) in self.rank_items.iter().enumerate().filter(|(_, items)| !items.is_empty()) {
            let own = self.block(rank, items);
            match blocks.iter_mut().find(|(other, _)| *other == own) {
                Some((_, ranks)) => ranks.push(rank),
                None => blocks.push((own, vec![rank])),
            }
        }
        if blocks.first().is_some_and(|(_, ranks)| ranks.len() == self.rank_items.len()) {
            return blocks.remove(0).0.into_iter().map(|stmt| stmt.node).collect();
        }
        blocks.into_iter().map(|(body, ranks)| build::on(&ranks, usize::MAX, body)).collect()
    }

    fn by_visit(&self) -> Vec<Stmt> {
        let stretches = self.rank_items.iter().enumerate().flat_map(|(rank, items)| {
            items.chunk_by(|_, item| !matches!(item, Item::Visit(_))).map(move |items| {
                let visit = if let Item::Visit(number) = items[0] { Some(number) } else { None };
                build::Stretch { rank, visit, body: self.block(rank, items) }
            })
        });
        build::by_visit(stretches, self.rank_items.len())
    }

    /// What `rank` writes to make these calls.
    pub fn block<'a>(&self, rank: usize, items: impl IntoIterator<Item = &'a Item>) -> Block {
        block(items.into_iter().filter_map(|item| match item {
            Item::Call(call) => Some(Stmt::Call(self.statement(rank, call))),
            Item::Group(inner) => Some(Stmt::Group(self.block(rank, inner))),
            Item::Spawn(thread, inner) => {
                Some(Stmt::Spawn { name: name(thread), body: self.block(rank, inner) })
            }
            Item::Join(thread) => Some(Stmt::Join(name(thread))),
            Item::Visit(_) => None,
        }))
    }

    /// What `rank` writes to make `call`. Defaults are left out.
    pub fn statement(&self, rank: usize, call: &Call) -> CallStmt {
        let subject =
            call.comm.map(|comm| &self.comms[comm].name).or(call.event.as_ref()).or(call.graph.as_ref());
        let whole = call.writes.first().filter(|_| call.verb.spec().subject == Some(Namespace::Buffer));
        let named = |whole: &Range| verbatim(self.buffer_name(whole.buffer));
        let mut stmt = CallStmt {
            subject: subject.map(verbatim).or(whole.map(named)),
            caller: call.caller.clone(),
            ..CallStmt::new(call.verb).at(call.origin.clone())
        };
        let seat = call.comm.filter(|_| call.in_place).and_then(|comm| self.seat(comm, rank));
        let (skip_in, skip_out) = seat.and_then(|(me, _)| call.in_place_offsets(me)).unwrap_or((0, 0));
        let spec = call.verb.spec();
        for &attr in spec.required.iter().chain(spec.optional) {
            let value = match attr {
                Attr::Peer | Attr::Root => Some(int(call.target)),
                Attr::Count => call.counts.first().map(|&count| number(count)),
                Attr::Counts | Attr::SendCounts => Some(verbatim(format_args!("{:?}", call.counts))),
                Attr::RecvCounts => Some(verbatim(format_args!("{:?}", call.recv_counts))),
                Attr::Op if call.op == ReduceOp::Sum => None,
                Attr::Op => Some(verbatim(call.op)),
                Attr::Dtype if call.dtype == DType::F32 || call.ranges().next().is_some() => None,
                Attr::Dtype => Some(verbatim(call.dtype)),
                Attr::In | Attr::Read | Attr::From => self.ranges(rank, &call.reads, skip_in),
                Attr::Out | Attr::Write | Attr::To => self.ranges(rank, &call.writes, skip_out),
                Attr::Tag => call.tag.as_ref().map(verbatim),
                Attr::Stream => call.stream.as_ref().map(verbatim),
                Attr::Window => call.writes.first().map(named),
                Attr::Mixing => (!call.mixing).then(|| int(0)),
                Attr::Ordering => (!call.ordering).then(|| int(0)),
                Attr::Gpu => call.gpu.map(verbatim),
                Attr::Timeout => call.timeout_ms.map(verbatim),
            };
            stmt.attrs.extend(value.map(|value| (attr, value)));
        }
        stmt
    }

    fn buffer_name(&self, index: usize) -> String {
        let name = &self.buffers[index].name;
        if name.is_empty() { format!("x{index}") } else { name.clone() }
    }

    fn ranges(&self, rank: usize, ranges: &[Range], skip: u64) -> Option<Expr> {
        let shown = |range: &Range| {
            let (buffer, start) = (&self.buffers[range.buffer], range.start + skip);
            let name = self.buffer_name(range.buffer);
            match (start, range.len.map(|len| start + len).filter(|&end| end != buffer.len_on(rank))) {
                (0, None) => name,
                (_, None) => format!("{name}[{start}..]"),
                (_, Some(end)) => format!("{name}[{start}..{end}]"),
            }
        };
        match ranges {
            [] => None,
            [only] => Some(build::verbatim(shown(only))),
            _ => {
                Some(verbatim(format_args!("[{}]", ranges.iter().map(shown).collect::<Vec<_>>().join(", "))))
            }
        }
    }
}
