//! From a flat schedule straight to its calls, for a verdict alone.

use super::call_lists::CallLists;
use super::compile::Compiler;
use super::emit::Emitter;
use super::walk::Position;
use super::{expand, finish};
use crate::code::{Args, Bounds, Int, List, RANK, Range};
use crate::flat::{self, Flat, Item};
use crate::program::{Action, BufferDecl, Call, Names, Program};
use crate::syntax::{self, Ast, build};
use crate::{CommName, IndexMap, Result, Span, VerbClass, WorldRank};

const NOWHERE: Span = Span { start: 0, end: 0 };

/// It makes the same calls as the expansion of `flat`'s text. But its buffers have no names or contents, and its
/// calls no places, so it can be neither run nor explained. Each call must have what its verb needs, and no more.
pub fn expand_flat(flat: &Flat) -> Result<Program> {
    // Only the text says when a shared thread comes to each call.
    if !flat.shared_threads.is_empty() {
        return expand(&syntax::parse(&flat.to_string()).map_err(|mut problems| problems.swap_remove(0))?);
    }
    let (world, mut compiler) = (Ast { body: build::block(flat.world()) }, Compiler::new());
    compiler.file(&world, flat.rank_items.len() as i64)?;
    compiler.buffers.reserve(flat.buffers.len());
    compiler.code.buffers.reserve(flat.buffers.len());
    compiler.code.prelude.stmts.reserve(flat.buffers.len());
    for flat::Buffer { dtype, len, len_by_rank, .. } in &flat.buffers {
        let own_len = || Int::Element(Box::new((list(len_by_rank), Int::Slot(RANK))), NOWHERE);
        let len = if len_by_rank.is_empty() { number(*len) } else { own_len() };
        compiler.add_buffer(
            BufferDecl { name: String::new(), dtype: *dtype, span: NOWHERE },
            len,
            NOWHERE,
        )?;
    }
    let mut walk = Walk {
        flat,
        at: Position::new(&compiler.comms, RANK + 1, Names::default()),
        emitter: Emitter::new(&compiler.buffers, 0, |_| Ok(()), None),
        args: Args::default(),
        has_graphs: false,
    };
    walk.emitter.calls.reserve(flat.rank_items.iter().map(|items| 2 * items.len()).sum());
    let mut lists = IndexMap::<_, Vec<_>>::default();
    for rank in flat.ranks() {
        lists.entry(walk.rank(rank)?).or_default().push(WorldRank::new(rank));
    }
    compiler.code.has_graphs = walk.has_graphs;
    let lists = CallLists::new(walk.at.env.names, walk.emitter.calls, lists);
    finish(compiler, lists)
}

/// One that does not fit is past the limits either way.
fn number(value: u64) -> Int {
    Int::Const(value.try_into().unwrap_or(i64::MAX))
}

fn list(values: &[u64]) -> List {
    List::Const(values.iter().map(|&value| value.try_into().unwrap_or(i64::MAX)).collect())
}

struct Walk<'a> {
    flat: &'a Flat,
    at: Position<'a>,
    emitter: Emitter<'a>,
    /// Those of the latest call. Its lists are used again.
    args: Args,
    has_graphs: bool,
}

impl Walk<'_> {
    fn rank(&mut self, rank: usize) -> Result<Vec<u32>> {
        let items = &self.flat.rank_items[rank];
        self.at.env.ints[RANK] = rank as i64;
        self.emitter.call_list.reserve(3 * items.len());
        self.items(items)?;
        self.emitter.end_at_crash();
        if self.has_graphs {
            self.emitter.unfold_graphs(&mut self.at.env, 0)?;
        }
        Ok(std::mem::take(&mut self.emitter.call_list))
    }

    fn items(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            let last = match item {
                Item::Call(call) => self.action(call)?,
                Item::Group(inner) => {
                    self.push(Action::GroupStart)?;
                    self.items(inner)?;
                    Action::GroupEnd
                }
                Item::Spawn(thread, inner) => {
                    let thread = self.at.env.names.plain(thread);
                    self.push(Action::SpawnStart(thread))?;
                    self.items(inner)?;
                    Action::SpawnEnd
                }
                Item::Join(thread) => Action::Join(self.at.env.names.plain(thread)),
                Item::Visit(_) => continue,
            };
            self.push(last)?;
        }
        Ok(())
    }

    fn push(&mut self, action: Action) -> Result<()> {
        let call = self.emitter.intern(Call { span: NOWHERE, action })?;
        self.emitter.call_list.push(call);
        Ok(())
    }

    fn action(&mut self, call: &flat::Call) -> Result<Action> {
        self.has_graphs |= call.verb.class() == VerbClass::Graph;
        self.read_arguments(call);
        self.emitter.evaluator(&mut self.at).call(call.verb, &self.args)
    }

    fn read_arguments(&mut self, call: &flat::Call) {
        let (flat, args, rank) = (self.flat, &mut self.args, self.at.env.rank());
        let seat = call.comm.filter(|_| call.in_place);
        let seat = seat.and_then(|comm| self.at.comms.seat(CommName::new(comm), rank));
        let (skip_in, skip_out) =
            seat.and_then(|seat| call.in_place_offsets(seat.rank.index())).unwrap_or((0, 0));
        let range = |range: &flat::Range, skip: u64| {
            let start = range.start + skip;
            let (from, to) = (Some(number(start)), range.len.map(|len| number(start + len)));
            Range {
                buffer: Int::Const(range.buffer as i64),
                start: Int::Const(0),
                len: number(flat.buffers[range.buffer].len_on(rank.index())),
                bounds: Bounds { from, to, span: NOWHERE },
            }
        };
        let mut name = |name: Option<&String>| Some(Int::Const(self.at.env.names.plain(name?).0.into()));
        let placed = |value: Option<u64>| Some((number(value?), NOWHERE));
        let comm = call.comm.map(|comm| Int::Const(comm as i64));
        args.subject = comm.or_else(|| name(call.event.as_ref().or(call.graph.as_ref())));
        args.tag = name(call.tag.as_ref());
        args.stream = name(call.stream.as_ref());
        args.target = Some(Int::Const(call.target));
        args.op = Some(call.op);
        args.dtype = call.ranges().next().is_none().then_some((call.dtype, NOWHERE));
        args.mixing = (!call.mixing).then_some(Int::Const(0));
        args.ordering = (!call.ordering).then_some(Int::Const(0));
        args.gpu = placed(call.gpu.map(u64::from));
        args.timeout = placed(call.timeout_ms);
        args.count = placed(call.counts.first().copied().filter(|_| !call.is_uneven()));
        let lists = [&call.counts, &call.recv_counts].into_iter().take(call.verb.parts_per_member() as usize);
        refill(&mut args.counts, lists.map(|counts| (list(counts), NOWHERE)));
        refill(&mut args.reads, call.reads.iter().map(|it| range(it, skip_in)));
        refill(&mut args.writes, call.writes.iter().map(|it| range(it, skip_out)));
    }
}

fn refill<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    list.clear();
    list.extend(items);
}
