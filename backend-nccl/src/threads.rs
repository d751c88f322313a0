//! A task's host threads. NCCL keeps an open group for each thread, and the driver a current context.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex};
use std::thread::{self, Scope};

use crate::protocol::{Call, Cause, Reply};

use crate::channel::Channel;
use crate::cuda::Context;
use crate::resources::numbered;
use crate::task::Running;
use crate::{Result, lock};

struct Threads<'a> {
    /// The worker's own task, and then those that it drives.
    tasks: &'a [Running<'a>],
    channel: &'a Channel,
    calls: &'a [Call],
    /// The call that each thread is in, unless that is a `Join`. The main thread's key is `None`.
    positions: Mutex<BTreeMap<Option<u32>, u32>>,
    ended: Mutex<BTreeSet<u32>>,
    one_ended: Condvar,
}

/// For a thread that calls NCCL, which takes 8 MiB of stack to be safe (`setCpuStackSize` in its
/// source). Rust's default is 2 MiB.
pub(crate) fn builder() -> thread::Builder {
    thread::Builder::new().stack_size(8 << 20)
}

/// Makes all calls, and returns once every thread has ended.
pub(crate) fn run(tasks: &[Running], channel: &Channel, calls: &[Call]) {
    let (positions, ended, one_ended) = Default::default();
    let threads = Threads { tasks, channel, calls, positions, ended, one_ended };
    thread::scope(|scope| threads.run(scope, &tasks[0], None));
}

impl<'a> Threads<'a> {
    fn run<'s>(&'s self, scope: &'s Scope<'s, '_>, mut running: &'a Running<'a>, thread: Option<u32>) {
        let mut index = thread.map_or(0, |start| start + 1);
        let enter = |running: &Running| {
            running.gpu.enter().unwrap_or_else(|message| self.channel.fail(thread, message))
        };
        let (mut context, mut arrivals) = (enter(running), Vec::new());
        while let Some(call) = self.calls.get(index as usize) {
            if *call == Call::SpawnEnd && thread.is_some() {
                break;
            }
            self.report(thread, index);
            let last = match *call {
                Call::SpawnStart => self.spawn(scope, running, index),
                Call::Join { thread: other } => self.join(thread, other, index).map(|()| index),
                Call::Crash => self.channel.crash(),
                Call::Turn { task } => numbered(self.tasks, task, "rank").map(|next| {
                    (running, context) = (next, enter(next));
                    index
                }),
                Call::Arrive { comm } => running.arrive(comm).map(|key| arrivals.push(key)).map(|()| index),
                _ => self.make(running, &context, call, index).map(|()| index),
            };
            if matches!(call, Call::HostBarrier { .. }) && last.is_ok() {
                arrivals.drain(..).for_each(|key| self.channel.await_release(&key));
            }
            index = 1 + last.unwrap_or_else(|message| self.channel.fail(Some(index), message));
        }
        self.tasks.iter().for_each(Running::end_thread);
        self.step_back(thread);
        lock(&self.ended).extend(thread);
        self.one_ended.notify_all();
    }

    fn make(&self, running: &Running, context: &Context, call: &Call, index: u32) -> Result<()> {
        // Asked before too, because a `destroy` leaves no communicator to ask.
        let was_lost = running.lost_communicator(call);
        running.call(context, call, index).inspect_err(|error| {
            if let Some(name) = was_lost.or_else(|| running.lost_communicator(call)) {
                let message =
                    format!("`{name}` had lost a peer, and NCCL handed that asynchronous error on: {error}");
                self.channel.stop(&Reply::Failed { call: Some(index), message, cause: Cause::Loss })
            }
        })
    }

    /// Returns the index of the thread's `SpawnEnd`.
    fn spawn<'s>(&'s self, scope: &'s Scope<'s, '_>, running: &'a Running<'a>, start: u32) -> Result<u32> {
        let end = self.end_of(start).ok_or("a thread has no end")?;
        let body = move || self.run(scope, running, Some(start));
        let started = builder().spawn_scoped(scope, body);
        started.map(|_| end).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// `None` unless a thread starts there, and has an end.
    fn end_of(&self, start: u32) -> Option<u32> {
        let calls =
            self.calls.get(start as usize..).filter(|calls| calls.first() == Some(&Call::SpawnStart))?;
        let mut depth = 0;
        let length = calls.iter().position(|call| {
            depth += i32::from(*call == Call::SpawnStart) - i32::from(*call == Call::SpawnEnd);
            depth == 0
        })?;
        Some(start + length as u32)
    }

    fn join(&self, thread: Option<u32>, other: u32, index: u32) -> Result<()> {
        self.end_of(other)
            .filter(|&end| end < index)
            .ok_or_else(|| format!("the task has no thread {other}"))?;
        self.step_back(thread);
        drop(self.one_ended.wait_while(lock(&self.ended), |ended| !ended.contains(&other)));
        Ok(())
    }

    fn report(&self, thread: Option<u32>, index: u32) {
        let mut positions = lock(&self.positions);
        positions.insert(thread, index);
        self.channel.send(&Reply::At(index));
    }

    /// The supervisor keeps one position a rank, and after a hang it should be a call that is stuck.
    fn step_back(&self, thread: Option<u32>) {
        let mut positions = lock(&self.positions);
        positions.remove(&thread);
        if let Some(&index) = positions.values().next() {
            self.channel.send(&Reply::At(index));
        }
    }
}
