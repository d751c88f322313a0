//! The races of docs/model.md, section 5: every pair of touches on a rank,
//! against the transitive closure of what that rank orders.

use std::collections::BTreeSet;

use crate::small::{Call, EVENTS, Name, Place, Rank, STREAMS, Small, Stream};
use crate::transfer::Transfer;

use super::steps::Step;

pub fn find(small: &Small, steps: &[Vec<Step>]) -> Option<&'static str> {
    steps.iter().enumerate().find_map(|(rank, steps)| {
        let mut history = History::default();
        for step in steps {
            history.take(small, rank, step);
        }
        history.race()
    })
}

/// A piece of work is a kernel, a `compute` or a copy, numbered in host order.
type Works = BTreeSet<usize>;

#[derive(Default)]
struct History {
    /// For each piece of work, all that is over before it starts.
    before: Vec<Works>,
    /// What the host has waited for.
    host: Works,
    /// What the next work on each stream follows.
    streams: [Works; STREAMS],
    events: [Works; EVENTS],
    kernels: Vec<(Name, usize)>,
    calls: Vec<Footprint>,
}

struct Footprint {
    work: usize,
    read: Vec<Place>,
    write: Vec<Place>,
}

impl History {
    fn take(&mut self, small: &Small, rank: Rank, step: &Step) {
        match step {
            Step::Dropped(_) => {}
            Step::Alone(call) => {
                let work = self.stream_work(call.stream);
                self.calls.push(footprint(small, rank, call, work));
            }
            Step::Launch(kernels) => {
                // Streams learn of the kernels only once all are placed, so
                // nothing is ordered through their order in the launch.
                let mut queued = Vec::new();
                for kernel in kernels {
                    let mut follows = self.kernels_on(kernel[0].comm);
                    for call in kernel {
                        follows.extend(&self.streams[call.stream]);
                    }
                    let work = self.work(follows);
                    self.kernels.push((kernel[0].comm, work));
                    for call in kernel {
                        self.calls.push(footprint(small, rank, call, work));
                        queued.push((call.stream, work));
                    }
                }
                for (stream, work) in queued {
                    self.streams[stream].insert(work);
                }
            }
            Step::Plain(call) => self.plain(call),
        }
    }

    fn plain(&mut self, call: &Call) {
        match call {
            Call::Compute { read, write, stream } => {
                let work = self.stream_work(*stream);
                self.calls.push(Footprint { work, read: read.clone(), write: write.clone() });
            }
            Call::Copy { from, to, stream } => {
                let work = self.stream_work(*stream);
                self.calls.push(Footprint {
                    work,
                    read: vec![*from],
                    write: vec![to.first(from.range().len())],
                });
            }
            Call::Record(event, stream) => self.events[*event] = self.streams[*stream].clone(),
            Call::Wait(event, stream) => self.streams[*stream].extend(&self.events[*event]),
            Call::Sync(stream) => self.host.extend(&self.streams[*stream]),
            Call::SyncEvent(event) => self.host.extend(&self.events[*event]),
            Call::SyncDevice => self.host.extend(0..self.before.len()),
            // Its wait for all streams happens only without a favour, so a
            // schedule cannot count on it.
            Call::Destroy(name) => self.host.extend(self.kernels_on(*name)),
            _ => {}
        }
    }

    fn kernels_on(&self, name: Name) -> Works {
        let own = self.kernels.iter().filter(|(comm, _)| *comm == name);
        own.map(|&(_, work)| work).collect()
    }

    fn stream_work(&mut self, stream: Stream) -> usize {
        let work = self.work(self.streams[stream].clone());
        self.streams[stream].insert(work);
        work
    }

    fn work(&mut self, mut follows: Works) -> usize {
        follows.extend(&self.host);
        for earlier in follows.clone() {
            follows.extend(&self.before[earlier]);
        }
        self.before.push(follows);
        self.before.len() - 1
    }

    fn race(&self) -> Option<&'static str> {
        for (index, later) in self.calls.iter().enumerate() {
            for earlier in &self.calls[..index] {
                let conflict = earlier.disturbs(later) || later.disturbs(earlier);
                if conflict && !self.before[later.work].contains(&earlier.work) {
                    let together = earlier.work == later.work;
                    return Some(if together { "race within a kernel" } else { "race between streams" });
                }
            }
        }
        None
    }
}

impl Footprint {
    fn disturbs(&self, other: &Footprint) -> bool {
        let mut touched = other.read.iter().chain(&other.write);
        touched.any(|place| self.write.iter().any(|written| written.overlaps(*place)))
    }
}

fn footprint(small: &Small, rank: Rank, call: &Transfer, work: usize) -> Footprint {
    let (me, size) = small.seat(call.comm, rank).expect("a member");
    let (read, written) = call.lengths(me, size);
    Footprint {
        work,
        read: call.input.iter().map(|place| place.first(read)).collect(),
        write: call.output.iter().map(|place| place.first(written)).collect(),
    }
}
