//! The calls that keep one rank's work in order: waits between streams, and polls.

use std::collections::BTreeMap;

use collcheck_sim::Verb;

use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Call, Item};

type Stream = Option<String>;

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
    ordered: BTreeMap<(Stream, Stream), usize>,
    /// Likewise for what the host has waited for.
    finished: BTreeMap<Stream, usize>,
    unpolled: Vec<usize>,
    /// The streams of the unpolled launch.
    busy: Vec<Stream>,
    fences: Vec<(usize, bool)>,
    /// The visit of a shared thread in which the next item is made.
    visit: Option<u32>,
}

impl Builder<'_> {
    pub fn place_fences(&mut self, dice: &mut Dice) -> Vec<Fence> {
        let mut fences = Vec::new();
        for rank in self.flat.ranks() {
            let mut state = Rank::default();
            for item in std::mem::take(&mut self.flat.rank_items[rank]) {
                match item {
                    Item::Visit(number) => state.visit = Some(number),
                    _ => self.append(dice, rank, &mut state, item),
                }
            }
            state.poll();
            self.flat.rank_items[rank] = state.items;
            fences.extend(state.fences.into_iter().map(|(at, needed)| ((rank, at), needed)));
        }
        fences
    }

    fn append(&self, dice: &mut Dice, rank: usize, state: &mut Rank, item: Item) {
        let calls = item.calls();
        state.items.extend(state.visit.map(|number| Item::Visit(number - 1)));
        // A `poll` with a timeout takes the place of the plain one.
        state
            .unpolled
            .retain(|&comm| !calls.iter().any(|call| (call.verb, call.comm) == (Verb::Poll, Some(comm))));
        // Only work on other streams goes ahead of a poll: two unpolled launches could change places.
        let is_aside = |call: &&Call| {
            matches!(call.verb, Verb::Compute | Verb::Copy) && !state.busy.contains(&call.stream)
        };
        if !calls.iter().all(is_aside) {
            state.poll();
        }
        for call in &calls {
            while let Some((earlier, comm)) = state.unordered(call) {
                state.poll();
                self.fence(dice, state, earlier, &call.stream);
                state.fences.push((state.items.len() - 1, comm.is_none() || comm != call.comm));
            }
        }
        for call in &calls {
            let time = state.items.len();
            for (ranges, writes) in [(&call.reads, false), (&call.writes, true)] {
                let stream = || call.stream.clone();
                let accesses = ranges.iter().map(|range| Access {
                    buffer: range.buffer,
                    comm: call.comm,
                    writes,
                    stream: stream(),
                    time,
                });
                state.accesses.extend(accesses);
            }
            match call.verb {
                Verb::Sync if call.timeout_ms.is_none() => {
                    state.finished.insert(call.stream.clone(), time);
                }
                Verb::SyncDevice => state.accesses.clear(),
                _ => {}
            }
            if let Some(comm) = call.comm.filter(|&comm| self.flat.comms[comm].nonblocking)
                && (call.verb.communicates() || matches!(call.verb, Verb::Init | Verb::Finalize))
                && !self.flat.members(comm, rank).is_empty()
            {
                state.busy.push(call.stream.clone());
                state.unpolled.extend((!state.unpolled.contains(&comm)).then_some(comm));
            }
        }
        state.items.extend(state.visit.take().map(Item::Visit).into_iter().chain([item]));
    }

    /// Makes new work on `later` follow all that is on `earlier`.
    fn fence(&self, dice: &mut Dice, state: &mut Rank, earlier: Stream, later: &Stream) {
        let (events, host) = (self.allows(Feature::Events), self.allows(Feature::HostSyncs));
        let ways = [
            (Verb::Wait, events),
            (Verb::Wait, events),
            (Verb::Wait, events),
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
                stream: earlier.clone(),
                ..call.clone()
            }));
        }
        match call.verb {
            Verb::Wait => {
                call.stream = later.clone();
                state.ordered.insert((later.clone(), earlier), time);
            }
            Verb::SyncDevice => state.accesses.clear(),
            _ => {
                call.stream = earlier.clone().filter(|_| call.verb == Verb::Sync);
                state.finished.insert(earlier, time);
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
        let is_ordered = |access: &Access| {
            let waited = self.ordered.get(&(call.stream.clone(), access.stream.clone()));
            access.stream == call.stream || waited.max(self.finished.get(&access.stream)) > Some(&access.time)
        };
        let found = self.accesses.iter().find(|access| conflicts(access) && !is_ordered(access));
        found.map(|access| (access.stream.clone(), access.comm))
    }
}
