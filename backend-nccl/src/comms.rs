//! A task's communicators: making them, waiting on them and warming them up.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use collcheck_sim::backend::{Comm, Reply, Seat, Task};
use collcheck_sim::{DType, ReduceOp, Verb};

use crate::Result;
use crate::channel::Channel;
use crate::cuda::{Context, Memory, Stream};
use crate::nccl::{Communicator, Nccl, UniqueId};
use crate::operation::Operation;
use crate::resources::numbered;

pub(crate) struct Comms<'a> {
    nccl: &'a Nccl,
    slots: Vec<Slot<'a>>,
    /// For the warm-up, if the task asks for one.
    scratch: Option<(Stream, Memory)>,
}

struct Slot<'a> {
    spec: Comm,
    communicator: Communicator<'a>,
    /// For a member, unless a split makes it.
    id: Option<UniqueId>,
    was_started: Cell<bool>,
    /// Its split has begun, and it is the parent that tells when that is over.
    is_splitting: Cell<bool>,
    /// A split of it that left this rank out is under way, which the schedule has no way to poll.
    has_unclaimed_split: Cell<bool>,
}

impl Slot<'_> {
    fn seat(&self) -> Result<&Seat> {
        self.spec.seat.as_ref().ok_or_else(|| format!("this rank is not in `{}`", self.spec.name))
    }
}

impl<'a> Comms<'a> {
    /// Makes those that exist from the start. The others' ids are shared now too, so that a
    /// non-blocking `init` waits for nobody.
    pub(crate) fn new(nccl: &'a Nccl, context: &Context, channel: &Channel, task: &Task) -> Result<Self> {
        let slot = |spec: &Comm| {
            let seat = spec.seat.as_ref().filter(|_| !spec.needs_init || spec.parent.is_none());
            Ok(Slot {
                spec: spec.clone(),
                communicator: Communicator::new(nccl, &spec.name, spec.nonblocking)?,
                id: seat.map(|seat| share_id(nccl, channel, seat)).transpose()?,
                was_started: Cell::default(),
                is_splitting: Cell::default(),
                has_unclaimed_split: Cell::default(),
            })
        };
        let slots: Vec<_> = task.comms.iter().map(slot).collect::<Result<_>>()?;
        let largest =
            slots.iter().filter_map(|slot| Some(slot.seat().ok()?.members.len())).max().unwrap_or(0);
        let scratch =
            task.warm.then(|| Ok::<_, String>((context.stream()?, context.upload(&vec![0; 2 * largest])?)));
        let comms = Self { nccl, slots, scratch: scratch.transpose()? };
        // Uploads use the default stream, which orders none of ours.
        context.synchronize()?;
        for (index, slot) in (0..).zip(&comms.slots) {
            if !slot.spec.needs_init && slot.spec.seat.is_some() {
                comms.start(slot)?;
                comms.poll(index)?;
                comms.warm_up(slot)?;
            }
        }
        Ok(comms)
    }

    fn slot(&self, index: u32) -> Result<&Slot<'a>> {
        numbered(&self.slots, index, "communicator")
    }

    pub(crate) fn seat(&self, index: u32) -> Result<&Seat> {
        self.slot(index)?.seat()
    }

    /// The communicator, for a call on it.
    pub(crate) fn get(&self, index: u32) -> Result<&Communicator<'a>> {
        let slot = self.slot(index)?;
        if slot.has_unclaimed_split.take() {
            self.wait(|| slot.communicator.is_ready())?;
        }
        Ok(&slot.communicator)
    }

    pub(crate) fn init(&self, index: u32) -> Result<()> {
        let slot = self.slot(index)?;
        self.start(slot)?;
        // A warm-up at a `poll` would make it wait for the others' polls, which no schedule asks for.
        if slot.spec.nonblocking {
            return Ok(());
        }
        self.poll(index)?;
        if slot.spec.seat.is_some() { self.warm_up(slot) } else { Ok(()) }
    }

    fn start(&self, slot: &Slot) -> Result<()> {
        if slot.was_started.replace(true) {
            return Err(format!("`{}` is initialised twice", slot.spec.name));
        }
        if let Some(id) = slot.id {
            let seat = slot.seat()?;
            return slot.communicator.init(id, seat.rank, seat.members.len());
        }
        let Some(parent) = slot.spec.parent else { return slot.seat().map(drop) };
        let place = slot.spec.seat.as_ref().map(|seat| (seat.id, seat.rank));
        slot.communicator.split(self.get(parent)?, place)?;
        let parent = self.slot(parent)?;
        slot.is_splitting.set(parent.spec.nonblocking);
        parent.has_unclaimed_split.set(parent.spec.nonblocking && place.is_none());
        Ok(())
    }

    /// Waits until no call on it is in progress.
    pub(crate) fn poll(&self, index: u32) -> Result<()> {
        let slot = self.slot(index)?;
        if let (true, Some(parent)) = (slot.is_splitting.take(), slot.spec.parent) {
            let parent = &self.slot(parent)?.communicator;
            self.wait(|| Ok(!parent.exists() || parent.is_ready()?))?;
        }
        if slot.spec.nonblocking && slot.spec.seat.is_some() {
            self.wait(|| slot.communicator.is_ready())?;
        }
        Ok(())
    }

    /// Exchanges a byte between all pairs, and reduces one, so that later calls find their
    /// connections made.
    fn warm_up(&self, slot: &Slot) -> Result<()> {
        let (Some((stream, memory)), seat) = (&self.scratch, slot.seat()?) else { return Ok(()) };
        let size = seat.members.len();
        if size == 1 {
            return Ok(());
        }
        let reduction = Operation {
            verb: Verb::AllReduce,
            dtype: DType::U8,
            op: ReduceOp::Sum,
            count: 1,
            target: 0,
            input: memory.span(),
            output: memory.span().skip(size as u64)?,
            rank: seat.rank,
            size,
        };
        let exchange = Operation { verb: Verb::AllToAll, ..reduction }.as_messages()?.unwrap_or_default();
        for launch in [exchange, vec![reduction]] {
            self.nccl.group(|| launch.iter().try_for_each(|call| slot.communicator.enqueue(call, stream)))?;
            self.wait(|| Ok(slot.communicator.is_ready()? && stream.is_done()?))?;
        }
        Ok(())
    }

    /// Polls, because a blocking wait would sleep through an asynchronous error: the kernel of a
    /// failed communicator never ends.
    pub(crate) fn wait(&self, is_over: impl Fn() -> Result<bool>) -> Result<()> {
        let mut pause = Duration::from_micros(20);
        while !is_over()? {
            self.are_ready()?;
            thread::sleep(pause);
            pause = Duration::from_millis(2).min(pause * 3 / 2);
        }
        Ok(())
    }

    /// Whether none has a call in progress. An asynchronous error on any is an error.
    pub(crate) fn are_ready(&self) -> Result<bool> {
        let mut alive = self.slots.iter().map(|slot| &slot.communicator).filter(|comm| comm.exists());
        alive.try_fold(true, |ready, comm| Ok(comm.is_ready()? && ready))
    }

    /// Call this only once all are ready.
    pub(crate) fn release(self) -> Result<()> {
        Communicator::release(self.nccl, self.slots.into_iter().map(|slot| slot.communicator).collect())
    }
}

fn share_id(nccl: &Nccl, channel: &Channel, seat: &Seat) -> Result<UniqueId> {
    let key = format!("id/{}", seat.id);
    if seat.rank != 0 {
        return UniqueId::from_hex(&channel.get(key)?);
    }
    let id = UniqueId::new(nccl)?;
    channel.send(&Reply::Put { key, value: id.to_hex() });
    Ok(id)
}
