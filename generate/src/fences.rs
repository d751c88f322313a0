//! The calls that keep one rank's work in order: waits between streams, and polls.

use std::mem::{replace, take};

use collcheck_sim::{Attr, Verb};

use crate::builder::{STREAMS, stream_name};
use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Call, Item, calls_mut};

/// 0 is `main`, and the others follow in their order.
type Stream = usize;
/// A time for each stream.
type Times = [usize; STREAMS.len() + 1];

fn stream_of(call: &Call) -> Stream {
    STREAMS.iter().position(|&name| call.stream.as_deref() == Some(name)).map_or(0, |index| index + 1)
}

/// A wait between streams, by rank and position in its rank's calls, and whether a race is likely
/// without it. Kernels of one communicator keep their order anyway.
pub(crate) type Fence = ((usize, usize), bool);

struct Access {
    buffer: usize,
    writes: bool,
    comm: Option<usize>,
    stream: Stream,
    /// The length of the rank's calls when it was made.
    time: usize,
}

#[derive(Default)]
struct Rank {
    items: Vec<Item>,
    accesses: Vec<Access>,
    /// Work on the second stream from before this time precedes all new work on the first.
    ordered: [Times; STREAMS.len() + 1],
    /// Likewise for what the host has waited for.
    finished: Times,
    unpolled: Vec<usize>,
    /// The streams of the unpolled launch.
    busy: Vec<Stream>,
    fences: Vec<(usize, bool)>,
    /// The visit of a shared thread in which the next item is made.
    visit: Option<u32>,
    capture: Option<Capture>,
}

/// A capture that is open. Its calls are ordered among themselves, and each `replay` as one call.
struct Capture {
    /// The first stream, and those that have been forked from it.
    streams: Vec<Stream>,
    /// What `accesses`, `ordered` and `finished` were before it.
    accesses: Vec<Access>,
    ordered: [Times; STREAMS.len() + 1],
    finished: Times,
}

impl Builder<'_> {
    pub fn place_fences(&mut self, dice: &mut Dice) -> Vec<Fence> {
        let mut fences = Vec::new();
        for rank in self.flat.ranks() {
            let (mut items, mut state) = (take(&mut self.flat.rank_items[rank]), Rank::default());
            state.items.reserve(2 * items.len());
            state.accesses.reserve(2 * items.len());
            for item in &mut items {
                if let Item::Visit(number) = *item {
                    state.visit = Some(number);
                } else {
                    self.prepare_for(dice, rank, &mut state, item);
                    state.items.push(replace(item, Item::Visit(0)));
                }
            }
            state.poll();
            self.flat.rank_items[rank] = state.items;
            fences.extend(state.fences.into_iter().map(|(at, needed)| ((rank, at), needed)));
        }
        fences
    }

    /// Adds what must come before `item`, which is the next to be added.
    fn prepare_for(&self, dice: &mut Dice, rank: usize, state: &mut Rank, item: &mut Item) {
        if let Some(capture) = state.capture.as_ref().filter(|_| !self.allows(Feature::Events)) {
            let captured = calls_mut(std::slice::from_mut(item)).into_iter();
            captured.for_each(|call| call.stream = stream_name(capture.streams[0]));
        }
        let calls = item.calls();
        if let Some(number) = state.visit {
            state.items.push(Item::Visit(number - 1));
        }
        // A `poll` with a timeout takes the place of the plain one.
        state
            .unpolled
            .retain(|&comm| !calls.iter().any(|call| (call.verb, call.comm) == (Verb::Poll, Some(comm))));
        // Only work on other streams goes ahead of a poll: two unpolled launches could change places.
        let is_aside = |call: &&Call| {
            matches!(call.verb, Verb::Compute | Verb::Copy) && !state.busy.contains(&stream_of(call))
        };
        if !calls.iter().all(is_aside) {
            state.poll();
        }
        for call in &calls {
            self.follow_capture(dice, state, call);
        }
        for call in calls.iter().filter(|call| !matches!(call.verb, Verb::Register | Verb::Deregister)) {
            while let Some((earlier, comm)) = state.unordered(call) {
                state.poll();
                if call.verb == Verb::Free && dice.chance(70) {
                    state.accesses.retain(|it| (it.buffer, it.stream) != (call.writes[0].buffer, earlier));
                    state.items.push(Item::Call(Call {
                        verb: Verb::RecordStream,
                        stream: stream_name(earlier),
                        ..(*call).clone()
                    }));
                } else {
                    self.fence(dice, state, earlier, call);
                }
                state.fences.push((state.items.len() - 1, comm.is_none() || comm != call.comm));
            }
        }
        for call in &calls {
            let (time, stream) = (state.items.len(), stream_of(call));
            for (ranges, writes) in [(&call.reads, false), (&call.writes, true)] {
                let accesses = ranges.iter().map(|range| Access {
                    buffer: range.buffer,
                    comm: call.comm,
                    writes,
                    stream,
                    time,
                });
                // The host's own uses are over when it goes on.
                state.accesses.extend(accesses.filter(|_| call.verb.takes(Attr::Stream)));
            }
            match call.verb {
                Verb::Sync if call.timeout_ms.is_none() => state.finished[stream] = time,
                Verb::SyncDevice => state.accesses.clear(),
                _ => {}
            }
            if let Some(comm) = call.comm.filter(|&comm| self.flat.comms[comm].nonblocking)
                && call.verb.needs_poll()
                && !self.flat.members(comm, rank).is_empty()
            {
                state.busy.push(stream);
                state.unpolled.extend((!state.unpolled.contains(&comm)).then_some(comm));
            }
        }
        if let Some(number) = state.visit.take() {
            state.items.push(Item::Visit(number));
        }
    }

    /// Opens a capture, forks the stream of a captured call, or joins the streams and closes it.
    fn follow_capture(&self, dice: &mut Dice, state: &mut Rank, call: &Call) {
        let Some(capture) = &mut state.capture else {
            if call.verb == Verb::BeginCapture {
                let (accesses, ordered, finished) =
                    (take(&mut state.accesses), take(&mut state.ordered), take(&mut state.finished));
                state.capture = Some(Capture { streams: vec![stream_of(call)], accesses, ordered, finished });
            }
            return;
        };
        let first = capture.streams[0];
        if call.verb == Verb::EndCapture {
            for side in capture.streams.split_off(1) {
                self.fence(dice, state, side, &Call { stream: stream_name(first), ..call.clone() });
            }
            if let Some(Capture { accesses, ordered, finished, .. }) = state.capture.take() {
                (state.accesses, state.ordered, state.finished) = (accesses, ordered, finished);
            }
        } else if call.verb.takes(Attr::Stream) && !capture.streams.contains(&stream_of(call)) {
            capture.streams.push(stream_of(call));
            state.poll();
            self.fence(dice, state, first, call);
        }
    }

    /// Makes `next`, and new work on its stream, follow all that is on `earlier`.
    fn fence(&self, dice: &mut Dice, state: &mut Rank, earlier: Stream, next: &Call) {
        let (events, later) = (self.allows(Feature::Events), stream_of(next));
        let host = self.allows(Feature::HostSyncs) && state.capture.is_none();
        let stream = events && next.verb != Verb::HostAccess;
        let ways = [
            (Verb::Wait, stream),
            (Verb::Wait, stream),
            (Verb::Wait, stream),
            (Verb::SyncEvent, events && host),
            (Verb::Sync, host),
            (Verb::SyncDevice, host),
        ];
        let verb = dice.any(ways.into_iter().filter_map(|(verb, allowed)| allowed.then_some(verb)));
        let mut call = Call::new(verb.expect("there is one stream unless there is a way to order two"));
        let time = state.items.len();
        if matches!(call.verb, Verb::Wait | Verb::SyncEvent) {
            call.event = Some(dice.pick(&["e1", "e2"]).to_owned());
            state.items.push(Item::Call(Call {
                verb: Verb::Record,
                stream: stream_name(earlier),
                ..call.clone()
            }));
        }
        match call.verb {
            Verb::Wait => {
                call.stream = stream_name(later);
                state.ordered[later][earlier] = time;
            }
            Verb::SyncDevice => state.accesses.clear(),
            _ => {
                call.stream = stream_name(earlier).filter(|_| call.verb == Verb::Sync);
                state.finished[earlier] = time;
            }
        }
        state.items.push(Item::Call(call));
    }
}

impl Rank {
    fn poll(&mut self) {
        self.busy.clear();
        self.items.extend(self.unpolled.drain(..).map(|comm| Item::Call(Call::on(Verb::Poll, comm))));
    }

    /// The stream and communicator of work that `call` might race with.
    fn unordered(&self, call: &Call) -> Option<(Stream, Option<usize>)> {
        let conflicts = |access: &Access| {
            let mut ranges = call.writes.iter().chain(call.reads.iter().filter(|_| access.writes));
            ranges.any(|range| range.buffer == access.buffer)
        };
        let own = stream_of(call);
        let is_ordered = |&Access { stream, time, .. }: &Access| {
            self.finished[stream] > time
                || (call.verb != Verb::HostAccess && (stream == own || self.ordered[own][stream] > time))
        };
        let found = self.accesses.iter().find(|access| !is_ordered(access) && conflicts(access));
        found.map(|access| (access.stream, access.comm))
    }
}
