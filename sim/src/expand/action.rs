//! One call's arguments: evaluated, and checked for bad input.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::walk::Position;
use crate::code::{Args, Int, List, Range, What};
use crate::program::{Action, BufferDecl, Put, Region, Transfer, Uneven};
use crate::{
    BufferId, CommId, CommName, CommOp, CommRank, DType, IndexSet, NameId, Problem, ReduceOp, Result, Span,
    Verb, limits,
};

/// Sizes stay below this, so that products of counts and element sizes cannot overflow.
pub(super) const MOST_ELEMENTS: u64 = 1 << 59;

pub(super) struct Evaluator<'a, 'p> {
    pub at: &'a mut Position<'p>,
    pub buffers: &'a [BufferDecl],
    /// Running totals of the counts seen so far, which many ranks share.
    pub offsets: &'a mut FxHashSet<Arc<[u64]>>,
    /// If it is given, an `all_to_all_v` on any other communicator is taken whole.
    pub apart: Option<&'a IndexSet<CommId>>,
}

impl Evaluator<'_, '_> {
    pub fn action(&mut self, what: &What) -> Result<Action> {
        Ok(match what {
            What::Call(verb, args) => self.call(*verb, args)?,
            What::GroupStart => Action::GroupStart,
            What::GroupEnd => Action::GroupEnd,
            What::SpawnStart(name) => Action::SpawnStart(*name),
            What::SpawnEnd => Action::SpawnEnd,
            What::Join(name) => Action::Join(*name),
        })
    }

    pub fn call(&mut self, verb: Verb, args: &Args) -> Result<Action> {
        let Some((timeout, span)) = &args.timeout else { return self.untimed(verb, args) };
        let wait = Box::new(self.untimed(verb, args)?);
        let timeout_ms = u64::try_from(self.int(timeout)?);
        let timeout_ms = timeout_ms.map_err(|_| Problem::at(*span, "this timeout is negative"))?;
        Ok(Action::Timed { wait, timeout_ms })
    }

    fn int(&mut self, expr: &Int) -> Result<i64> {
        self.at.env.int(self.at.comms, expr)
    }

    fn name(&mut self, expr: &Option<Int>) -> Result<Option<NameId>> {
        expr.as_ref().map(|expr| Ok(NameId(self.int(expr)? as u32))).transpose()
    }

    fn is_on(&mut self, switch: &Option<Int>) -> Result<bool> {
        switch.as_ref().map_or(Ok(true), |switch| Ok(self.int(switch)? != 0))
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn untimed(&mut self, verb: Verb, args: &Args) -> Result<Action> {
        let stream = self.name(&args.stream)?.unwrap_or(self.at.stream);
        let subject = args.subject.as_ref().map_or(Ok(0), |subject| self.int(subject))? as u32;
        let (event, graph, comm) = (NameId(subject), NameId(subject), CommName(subject));
        Ok(match verb {
            Verb::Compute => Action::Compute {
                stream,
                reads: self.regions(&args.reads)?,
                writes: self.regions(&args.writes)?,
                tag: self.name(&args.tag)?,
            },
            Verb::Copy => {
                self.dtype(args)?;
                let from = self.region(&args.reads[0])?;
                Action::Copy { stream, from, to: self.front(&args.writes[0], from.len)? }
            }
            Verb::Alloc | Verb::Free | Verb::RecordStream => {
                Action::Lifetime { verb, whole: self.region(&args.writes[0])?, stream }
            }
            Verb::HostAccess => {
                Action::HostAccess { reads: self.regions(&args.reads)?, writes: self.regions(&args.writes)? }
            }
            Verb::BeginCapture => {
                let (mixing, ordering) = (self.is_on(&args.mixing)?, self.is_on(&args.ordering)?);
                Action::BeginCapture { graph, stream, mixing, ordering }
            }
            Verb::EndCapture => Action::EndCapture(graph),
            Verb::Replay => Action::Replay { graph, stream },
            Verb::DestroyGraph => Action::DestroyGraph(graph),
            Verb::Record => Action::Record { event, stream },
            Verb::Wait => Action::Wait { event, stream },
            Verb::Sync => Action::Sync { stream },
            Verb::SyncEvent => Action::SyncEvent(event),
            Verb::SyncDevice => Action::SyncDevice,
            Verb::Crash => Action::Crash,
            Verb::HostBarrier => self.manage(CommOp::HostBarrier, comm, args)?,
            Verb::Init => self.manage(CommOp::Init, comm, args)?,
            Verb::Poll => self.manage(CommOp::Poll, comm, args)?,
            Verb::Finalize => self.manage(CommOp::Finalize, comm, args)?,
            Verb::Destroy => self.manage(CommOp::Destroy, comm, args)?,
            Verb::Abort => self.manage(CommOp::Abort, comm, args)?,
            Verb::Revoke => self.manage(CommOp::Revoke, comm, args)?,
            Verb::Register => self.manage(CommOp::Register, comm, args)?,
            Verb::Deregister => self.manage(CommOp::Deregister, comm, args)?,
            Verb::Put
            | Verb::Signal
            | Verb::WaitSignal
            | Verb::AllReduce
            | Verb::ReduceScatter
            | Verb::AllGather
            | Verb::AllToAll
            | Verb::Broadcast
            | Verb::Gather
            | Verb::Scatter
            | Verb::Reduce
            | Verb::Send
            | Verb::Recv
            | Verb::AllGatherV
            | Verb::ReduceScatterV
            | Verb::AllToAllV => self.communication(verb, comm, stream, args)?,
        })
    }

    fn manage(&mut self, op: CommOp, comm: CommName, args: &Args) -> Result<Action> {
        let mut number = |(gpu, span): &(Int, Span)| {
            u32::try_from(self.int(gpu)?)
                .map_err(|_| Problem::at(*span, "a GPU's number is from 0 to 2^32 - 1"))
        };
        let gpu = args.gpu.as_ref().map(&mut number).transpose()?;
        let window =
            args.writes.first().map(|whole| self.region(whole)).transpose()?.map(|whole| whole.buffer);
        let is_in = |comm| self.at.comms.seat(comm, self.at.env.rank()).is_some();
        let in_parent = self.at.comms.decl(comm).parent.is_some_and(is_in);
        Ok(Action::Manage { op, comm, member: is_in(comm), in_parent, gpu, window })
    }

    fn communication(&mut self, verb: Verb, comm: CommName, stream: NameId, args: &Args) -> Result<Action> {
        let seat = self.at.comms.seat(comm, self.at.env.rank());
        let members = seat.map_or(0, |seat| self.at.comms.members(seat.comm).len() as u32);
        let me = seat.map_or(CommRank(0), |seat| seat.rank);
        let target = args.target.as_ref().map_or(Ok(0), |target| self.int(target))?;
        let mut whole = Transfer {
            verb,
            comm,
            members,
            stream,
            count: 0,
            dtype: self.dtype(args)?,
            op: args.op.unwrap_or(ReduceOp::Sum),
            target: if verb.has_peer() { target.wrapping_sub(me.0.into()) } else { target },
            target_exists: (0..members.into()).contains(&target),
            is_root: verb.has_root() && target == i64::from(me.0),
            tag: self.name(&args.tag)?,
            input: None,
            output: None,
            bad_overlap: false,
        };
        if verb == Verb::AllToAllV
            && members > 1
            && self.apart.zip(seat).is_some_and(|(apart, seat)| !apart.contains(&seat.comm))
        {
            let (sent, received) = (self.sum(&args.counts[0], members)?, self.sum(&args.counts[1], members)?);
            let (input, output) = (self.touched(&args.reads, sent)?, self.touched(&args.writes, received)?);
            return Ok(Action::Transfer(Transfer { count: 1, input, output, ..whole }));
        }
        let Some((count, span)) = &args.count else {
            return match verb.is_one_sided() {
                true => {
                    Ok(Action::Transfer(Transfer { count: u64::from(verb == Verb::WaitSignal), ..whole }))
                }
                false => self.uneven(whole, me, args),
            };
        };
        whole.count = checked_count(self.int(count)?, *span)?;
        if verb == Verb::WaitSignal && !(1..=limits::SIGNALS).contains(&whole.count) {
            let message =
                format!("a `wait_signal` counts from 1 to the limit of {} signals", limits::SIGNALS);
            return Err(Problem::at(*span, message));
        }
        // A call from outside the communicator is a misuse, and has no sizes to check.
        let (reads, writes) = if members == 0 { (0, 0) } else { whole.multiples() };
        let elements = |multiple: u64| total(whole.count.saturating_mul(multiple), *span);
        let input = self.touched(&args.reads, elements(reads)?)?;
        if verb == Verb::Put {
            let into = self.touched(&args.writes, elements(reads)?)?;
            return Ok(Action::Put(Box::new(Put { whole: Transfer { input, ..whole }, into })));
        }
        let output = self.touched(&args.writes, elements(writes)?)?;
        Ok(Action::Transfer(whole.with_regions(me, input, output)))
    }

    fn uneven(&mut self, whole: Transfer, me: CommRank, args: &Args) -> Result<Action> {
        let send_offsets = self.running_totals(&args.counts[0], whole.members)?;
        let recv_offsets = match args.counts.get(1) {
            Some(counts) => self.running_totals(counts, whole.members)?,
            None => send_offsets.clone(),
        };
        let mut uneven = Uneven { whole, me, send_offsets, recv_offsets };
        if whole.members > 0 {
            let (reads, writes) = uneven.touched_elements();
            uneven.whole.input = self.touched(&args.reads, reads)?;
            uneven.whole.output = self.touched(&args.writes, writes)?;
        }
        Ok(Action::Uneven(Box::new(uneven)))
    }

    fn counts(&mut self, (list, span): &(List, Span), members: u32) -> Result<Arc<[i64]>> {
        let counts = self.at.env.list(self.at.comms, list)?;
        if members > 0 && counts.len() != members as usize {
            let message =
                format!("this list has {} counts, and the communicator has {members} members", counts.len());
            return Err(Problem::at(*span, message));
        }
        Ok(counts)
    }

    fn sum(&mut self, list @ (_, span): &(List, Span), members: u32) -> Result<u64> {
        let add = |sum, &count| total(sum + checked_count(count, *span)?, *span);
        self.counts(list, members)?.iter().try_fold(0, add)
    }

    fn running_totals(&mut self, list @ (_, span): &(List, Span), members: u32) -> Result<Arc<[u64]>> {
        let (counts, mut offsets) = (self.counts(list, members)?, SmallVec::<[u64; 16]>::from_slice(&[0]));
        for (k, &count) in counts.iter().enumerate() {
            offsets.push(total(offsets[k] + checked_count(count, *span)?, *span)?);
        }
        if let Some(known) = self.offsets.get(offsets.as_slice()) {
            return Ok(known.clone());
        }
        self.at.env.hold(offsets.len(), *span)?;
        let offsets: Arc<[u64]> = offsets.as_slice().into();
        self.offsets.insert(offsets.clone());
        Ok(offsets)
    }

    /// The one dtype of the call and of all buffers that it names.
    fn dtype(&mut self, args: &Args) -> Result<DType> {
        let mut found: Option<(DType, Option<&BufferDecl>)> = args.dtype.map(|(dtype, _)| (dtype, None));
        for range in args.reads.iter().chain(&args.writes) {
            let buffers = self.buffers;
            let buffer = &buffers[self.int(&range.buffer)? as usize];
            let (dtype, origin) = *found.get_or_insert((buffer.dtype, Some(buffer)));
            if dtype != buffer.dtype {
                let other = origin
                    .map_or("the call's dtype is".to_owned(), |first| format!("`{}` holds", first.name));
                let span = args.dtype.map_or(range.bounds.span, |(_, span)| span);
                return Err(Problem::at(
                    span,
                    format!("`{}` holds {}, but {other} {dtype}", buffer.name, buffer.dtype),
                ));
            }
        }
        Ok(found.map_or(DType::F32, |(dtype, _)| dtype))
    }

    fn region(&mut self, range: &Range) -> Result<Region> {
        let (start, len) = self.at.env.window(self.at.comms, range)?;
        Ok(Region { buffer: BufferId(self.int(&range.buffer)? as u32), start: start as u64, len: len as u64 })
    }

    fn regions(&mut self, ranges: &[Range]) -> Result<Box<[Region]>> {
        ranges.iter().map(|range| self.region(range)).collect()
    }

    /// The first `len` elements of `range`.
    fn front(&mut self, range: &Range, len: u64) -> Result<Region> {
        let region = self.region(range)?;
        if region.len < len {
            let message =
                format!("this range is too short: it has {} elements, and the call needs {len}", region.len);
            return Err(Problem::at(range.bounds.span, message));
        }
        Ok(Region { len, ..region })
    }

    fn touched(&mut self, ranges: &[Range], len: u64) -> Result<Option<Region>> {
        ranges.first().filter(|_| len > 0).map(|range| self.front(range, len)).transpose()
    }
}

fn checked_count(count: i64, span: Span) -> Result<u64> {
    let count =
        u64::try_from(count).map_err(|_| Problem::at(span, format!("the count {count} is negative")))?;
    total(count, span)
}

fn total(elements: u64, span: Span) -> Result<u64> {
    if elements < MOST_ELEMENTS {
        return Ok(elements);
    }
    Err(Problem::at(span, "overflow: this call's size is past the limit of 2^59 elements"))
}
