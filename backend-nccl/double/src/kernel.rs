//! The double's operations, and their launch as one kernel a communicator.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use crate::arithmetic::{AVG, TYPES, is_float, reduce};
use crate::comm::Comm;
use crate::device::{Address, Flag, STREAMS};
use crate::nccl::{CUDA_ERROR, INVALID_USAGE, REMOTE_ERROR, warn};
use crate::post;

const BUFFERED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    AllReduce,
    ReduceScatter,
    Reduce,
    AllGather,
    Broadcast,
    AlltoAll,
    Gather,
    Scatter,
    Send,
    Recv,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) kind: Kind,
    pub(crate) input: Address,
    pub(crate) output: Address,
    pub(crate) count: usize,
    pub(crate) dtype: usize,
    pub(crate) op: usize,
    pub(crate) target: usize,
    pub(crate) stream: usize,
}

impl Operation {
    fn size_bytes(&self) -> usize {
        self.count * TYPES[self.dtype].1
    }

    /// On one member a collective is a copy. Before 2.29.7 a float `avg` misses the elements that
    /// `oneRankReduce` in NCCL's device/onerank.cu gives to no block.
    pub(crate) fn alone(mut self) {
        if self.op == AVG && is_float(self.dtype) && crate::version() < 22907 {
            let blocks = self.size_bytes().div_ceil(16 << 10).min(32);
            self.count =
                self.count.min(blocks * (self.count / blocks).next_multiple_of(16 / TYPES[self.dtype].1));
        }
        let copy = move || self.input.read(self.size_bytes()).and_then(|bytes| self.output.write(&bytes));
        STREAMS.with(self.stream, |stream| stream.push(move || copy().expect("a copy within bounds")));
    }

    /// `turn` is its position among the calls that it matches by. `None` is a bad address, or a stop.
    fn run(&self, comm: &Comm, turn: u64) -> Option<Result<(), c_int>> {
        let (team, bytes) = (comm.team(), self.size_bytes());
        let (rank, size, is_root) = (team.rank, team.members.len(), team.rank == self.target);
        let truncated = || Some(Err(warn(INVALID_USAGE, "message truncated")));
        let read = match self.kind {
            Kind::Send => {
                team.send(self.target, ("message", turn), &self.input.read(bytes)?);
                if bytes > BUFFERED_BYTES {
                    team.receive(self.target, ("receipt", turn))?;
                }
                return Some(Ok(()));
            }
            Kind::Recv if bytes == 0 => return Some(Ok(())),
            Kind::Recv => {
                let message = team.receive(self.target, ("message", turn))?;
                if message.len() > BUFFERED_BYTES {
                    team.send(self.target, ("receipt", turn), &[]);
                }
                return if message.len() == bytes {
                    self.output.write(&message).map(Ok)
                } else {
                    truncated()
                };
            }
            Kind::Broadcast | Kind::Scatter if !is_root => 0,
            Kind::ReduceScatter | Kind::AlltoAll | Kind::Scatter => bytes * size,
            _ => bytes,
        };
        let mut all = team.exchange(("collective", turn), &self.input.read(read)?)?;
        if matches!(self.kind, Kind::Broadcast | Kind::Scatter) {
            all = vec![all.swap_remove(self.target)];
        }
        let is_parted = matches!(self.kind, Kind::ReduceScatter | Kind::AlltoAll | Kind::Scatter);
        if all.iter().any(|input| input.len() != if is_parted { bytes * size } else { bytes }) {
            return truncated();
        }
        if is_parted {
            all = all.iter().map(|input| input[rank * bytes..][..bytes].to_vec()).collect();
        }
        let result = match self.kind {
            Kind::Reduce | Kind::Gather if !is_root => Vec::new(),
            Kind::AllReduce | Kind::Reduce | Kind::ReduceScatter => reduce(&all, self.dtype, self.op),
            _ => all.concat(),
        };
        self.output.write(&result).map(Ok)
    }
}

/// Queues a kernel on all its streams. One that fails ends only when it is stopped, and leaves an asynchronous error.
pub(crate) fn launch(comm: Arc<Comm>, operations: Vec<Operation>) {
    let done = Flag::default();
    let mut before = vec![std::mem::replace(&mut *comm.last_kernel.lock().unwrap(), done.clone())];
    let mut streams: Vec<_> = operations.iter().map(|operation| operation.stream).collect();
    streams.sort_unstable();
    streams.dedup();
    for stream in streams {
        STREAMS.with(stream, |stream| {
            before.push(stream.tail.clone());
            stream.wait(done.clone());
        });
    }
    let turn = |operation: &Operation| match operation.kind {
        Kind::Send => comm.next("send", operation.target),
        Kind::Recv => comm.next("recv", operation.target),
        _ => comm.next("collective", 0),
    };
    let turns: Vec<_> = operations.iter().map(turn).collect();
    thread::spawn(move || {
        before.iter().for_each(|flag| _ = flag.wait());
        if crate::setting("NCCL_DOUBLE_LOSS", 0) == 1 {
            let (comm, done) = (comm.clone(), done.clone());
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(50));
                if done.get().is_none() {
                    comm.state.store(warn(REMOTE_ERROR, "connection closed"), Ordering::SeqCst);
                }
            });
        }
        let comm = &*comm;
        thread::scope(|scope| {
            for (operation, turn) in operations.iter().zip(turns).filter(|_| !comm.stop.is_set()) {
                scope.spawn(move || {
                    let outcome = operation.run(comm, turn).or_else(|| comm.stop.is_set().then_some(Ok(())));
                    if let Err(error) = outcome.unwrap_or_else(|| Err(warn(CUDA_ERROR, "illegal address"))) {
                        comm.state.store(error, Ordering::SeqCst);
                        post::receive("nothing", &comm.stop);
                    }
                });
            }
        });
        _ = done.set(());
    });
}
