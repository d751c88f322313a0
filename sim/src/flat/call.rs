//! One rank's calls, with every argument as a plain value.

use smallvec::SmallVec;

use crate::syntax::Caller;
use crate::{DType, ReduceOp, Verb};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "nearly every item is a call")]
pub enum Item {
    Call(Call),
    Group(Vec<Item>),
    Spawn(String, Vec<Item>),
    Join(String),
    /// A shared thread comes to this rank for the next item, after so many visits to any of its ranks.
    /// Items with one number are made at once.
    Visit(u32),
}

/// Fields that a verb has no use for keep the values that `new` gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub verb: Verb,
    pub comm: Option<usize>,
    pub event: Option<String>,
    pub graph: Option<String>,
    /// `None` is `main`.
    pub stream: Option<String>,
    /// `count` alone, `counts` or `send_counts`.
    pub counts: SmallVec<[u64; 2]>,
    pub recv_counts: SmallVec<[u64; 2]>,
    /// The root or the peer, as a communicator rank.
    pub target: i64,
    pub op: ReduceOp,
    pub dtype: DType,
    pub tag: Option<String>,
    pub timeout_ms: Option<u64>,
    pub gpu: Option<u32>,
    pub mixing: bool,
    pub ordering: bool,
    /// Its `at`.
    pub origin: Option<String>,
    pub caller: Option<Box<Caller>>,
    pub reads: SmallVec<[Range; 1]>,
    /// Also the buffer of an `alloc`, a `free` or a `record_stream`, a `window`, and a `put`'s range on its peer.
    pub writes: SmallVec<[Range; 1]>,
    /// If so both ranges are the start of one region, and each member finds its part in it.
    pub in_place: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub buffer: usize,
    pub start: u64,
    /// `None` where the call takes as many elements as it needs.
    pub len: Option<u64>,
}

impl Call {
    pub fn new(verb: Verb) -> Self {
        Self {
            verb,
            comm: None,
            event: None,
            graph: None,
            stream: None,
            counts: SmallVec::new(),
            recv_counts: SmallVec::new(),
            target: 0,
            op: ReduceOp::Sum,
            dtype: DType::F32,
            tag: None,
            timeout_ms: None,
            gpu: None,
            mixing: true,
            ordering: true,
            origin: None,
            caller: None,
            reads: SmallVec::new(),
            writes: SmallVec::new(),
            in_place: false,
        }
    }

    pub fn on(verb: Verb, comm: usize) -> Self {
        Self { comm: Some(comm), ..Self::new(verb) }
    }

    /// The same call, from nowhere.
    #[must_use]
    pub fn without_origin(&self) -> Self {
        Self { origin: None, caller: None, ..self.clone() }
    }

    pub fn is_uneven(&self) -> bool {
        self.verb.parts_per_member() > 0
    }

    /// Whether it goes through the queues between pairs of members.
    pub fn has_messages(&self) -> bool {
        self.verb.is_message() || self.verb == Verb::AllToAllV
    }

    /// Whether it takes a place in the order of a communicator with this many members.
    pub fn is_launched(&self, members: usize) -> bool {
        self.has_messages()
            || self.verb.is_one_sided()
            || (members > 1 && self.counts.iter().any(|&count| count > 0))
    }

    pub fn ranges_mut(&mut self) -> impl Iterator<Item = &mut Range> {
        self.reads.iter_mut().chain(&mut self.writes)
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.reads.iter().chain(&self.writes)
    }

    /// How many elements member `me` of `members` reads from `in` and writes to `out`.
    pub fn lengths(&self, me: usize, members: usize) -> (u64, u64) {
        let sum = |counts: &[u64]| counts.iter().fold(0u64, |sum, &count| sum.saturating_add(count));
        let (total, own) = (sum(&self.counts), self.counts.get(me).copied().unwrap_or(0));
        let all = total.saturating_mul(members as u64);
        let at_root = |len| if me as i64 == self.target { len } else { 0 };
        match self.verb {
            Verb::AllGather => (total, all),
            Verb::ReduceScatter => (all, total),
            Verb::AllToAll => (all, all),
            Verb::Broadcast => (at_root(total), total),
            Verb::Reduce => (total, at_root(total)),
            Verb::Gather => (total, at_root(all)),
            Verb::Scatter => (at_root(all), total),
            Verb::Send => (total, 0),
            Verb::Recv => (0, total),
            Verb::Signal | Verb::WaitSignal => (0, 0),
            Verb::AllGatherV => (own, total),
            Verb::ReduceScatterV => (total, own),
            Verb::AllToAllV => (total, sum(&self.recv_counts)),
            _ => (total, total),
        }
    }

    /// Where `in` and `out` start within one region when member `me` calls in place (NCCL's
    /// manual, "In-place Operations").
    pub fn in_place_offsets(&self, me: usize) -> Option<(u64, u64)> {
        let own_part = match self.is_uneven() {
            true => self.counts.iter().take(me).sum(),
            false => self.counts.first()?.saturating_mul(me as u64),
        };
        match self.verb {
            Verb::AllReduce | Verb::Broadcast | Verb::Reduce => Some((0, 0)),
            Verb::AllGather | Verb::Gather | Verb::AllGatherV => Some((own_part, 0)),
            Verb::ReduceScatter | Verb::Scatter | Verb::ReduceScatterV => Some((0, own_part)),
            _ => None,
        }
    }
}

impl Item {
    pub fn calls(&self) -> SmallVec<[&Call; 8]> {
        let mut found = SmallVec::new();
        self.each_call(&mut |call| found.push(call));
        found
    }

    fn each_call<'a>(&'a self, visit: &mut impl FnMut(&'a Call)) {
        match self {
            Self::Call(call) => visit(call),
            Self::Group(inner) | Self::Spawn(_, inner) => inner.iter().for_each(|item| item.each_call(visit)),
            Self::Join(_) | Self::Visit(_) => {}
        }
    }
}

/// The calls at any depth, in order.
pub fn calls(items: &[Item]) -> Vec<&Call> {
    let mut found = Vec::with_capacity(2 * items.len());
    items.iter().for_each(|item| item.each_call(&mut |call| found.push(call)));
    found
}

pub fn calls_mut(items: &mut [Item]) -> Vec<&mut Call> {
    let mut found = Vec::with_capacity(2 * items.len());
    for item in items {
        match item {
            Item::Call(call) => found.push(call),
            Item::Group(inner) | Item::Spawn(_, inner) => found.extend(calls_mut(inner)),
            Item::Join(_) | Item::Visit(_) => {}
        }
    }
    found
}

/// Keeps the calls whose index in [`calls`] passes, and the groups that still hold one.
pub fn retain_calls(items: &mut Vec<Item>, keep: &mut dyn FnMut(usize) -> bool) {
    fn retain(items: &mut Vec<Item>, next: &mut usize, keep: &mut dyn FnMut(usize) -> bool) {
        items.retain_mut(|item| match item {
            Item::Call(_) => {
                *next += 1;
                keep(*next - 1)
            }
            Item::Group(inner) => {
                retain(inner, next, keep);
                !inner.is_empty()
            }
            Item::Spawn(_, inner) => {
                retain(inner, next, keep);
                true
            }
            Item::Join(_) | Item::Visit(_) => true,
        });
    }
    retain(items, &mut 0, keep);
}
