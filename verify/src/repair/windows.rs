//! Proposals for one-sided calls and their windows.

use collcheck_sim::flat::Call;
use collcheck_sim::{IndexSet, Verb};

use super::calls::Change;
use super::propose::{Intent, Pair, Proposer, Spot};

/// Of the places that are tried for a `wait_signal`.
const MOST_PLACES: usize = 24;

impl Proposer<'_> {
    /// Orders a `put` and the peer's use of what it writes, by one more `wait_signal` or by a signal back.
    pub fn order_put(&mut self, (sender, at): Spot, named: &[Spot]) -> Option<()> {
        let (calls, put) = (self.calls, self.calls.call(sender, at).filter(|call| call.verb == Verb::Put)?);
        let (seat, members) = self.channels.seat(sender, put)?;
        let receiver = members.get(usize::try_from(put.target).ok()?)?.index();
        let is_captured = self.channels.is_captured(sender, at);
        let on_link = |rank: usize, verbs: &[Verb], target: i64| {
            let mut found = calls
                .positions(rank, |it| verbs.contains(&it.verb) && (it.comm, it.target) == (put.comm, target));
            found.retain(|&at| self.channels.is_captured(rank, at) == is_captured);
            found
        };
        let signals = on_link(sender, &[Verb::Put, Verb::Signal], put.target);
        // A wait is listed once for each signal that it takes.
        let taken = |at: usize| {
            let count = calls.call(receiver, at).and_then(|call| call.counts.first().copied());
            std::iter::repeat_n(at, count.unwrap_or(1) as usize)
        };
        let waits: Vec<_> =
            on_link(receiver, &[Verb::WaitSignal], seat as i64).into_iter().flat_map(taken).collect();
        let uses = named.iter().filter(|spot| spot.0 == receiver).map(|spot| spot.1);
        let mut streams = calls.streams(receiver, uses.clone().chain(0..calls.ranks[receiver].len()));
        streams.truncate(4);
        let to_sender = |verb, stream: &Option<String>| Call {
            comm: put.comm,
            target: seat as i64,
            stream: stream.clone(),
            ..Call::new(verb)
        };

        if signals.len() > waits.len() {
            let is_near = |it: &Call| it.comm == put.comm && it.verb != Verb::Poll;
            let after =
                calls.positions(receiver, is_near).into_iter().map(|at| calls.after_launch(receiver, at));
            let starts = uses.map(|at| *calls.launch(receiver, at).start());
            let mut places = Vec::from_iter(starts.clone().chain(after).collect::<IndexSet<_>>());
            places.retain(|&before| self.channels.is_captured(receiver, before) == is_captured);
            places.sort_by_key(|&before| {
                starts.clone().map(|start| (start < before, start.abs_diff(before))).min()
            });
            let counts =
                Vec::from_iter(Some((signals.len() - waits.len()) as u64).filter(|&count| count > 1));
            for before in places.into_iter().take(MOST_PLACES) {
                for stream in &streams {
                    let wait =
                        Call { counts: counts.as_slice().into(), ..to_sender(Verb::WaitSignal, stream) };
                    self.add(Intent::Signal, self.insertion(receiver, before, wait));
                }
            }
        }

        self.signal_back_everywhere((sender, at));
        let wait = *waits.get(signals.iter().position(|&signal| signal == at)?)?;
        let wait_back = Call {
            comm: put.comm,
            target: put.target,
            stream: put.stream.clone(),
            ..Call::new(Verb::WaitSignal)
        };
        let waiting = self.insertion(sender, self.before_puts(sender, at), wait_back);
        for before in [self.before_puts(receiver, wait), *calls.launch(receiver, wait).start()] {
            for stream in &streams {
                let signalling = self.insertion(receiver, before, to_sender(Verb::Signal, stream));
                self.add(Intent::SignalBack, [signalling, waiting.clone()].concat());
            }
        }
        Some(())
    }

    /// Before each `put` of one statement, as in a ring: each rank signals those who put to it, and then waits.
    fn signal_back_everywhere(&mut self, spot: Spot) -> Option<()> {
        let (mut signals, mut waits) = (Vec::new(), Vec::new());
        let puts: Vec<_> = (0..self.calls.ranks.len()).map(|rank| self.repeats(spot, rank)).collect();
        for (sender, own) in puts.iter().enumerate() {
            for (k, &at) in own.iter().enumerate() {
                let put = self.calls.call(sender, at)?;
                let (seat, members) = self.channels.seat(sender, put)?;
                let receiver = members.get(usize::try_from(put.target).ok()?)?.index();
                let before = |rank: usize| Some(*self.calls.launch(rank, *puts[rank].get(k)?).start());
                let call = |verb, target| Call {
                    comm: put.comm,
                    target,
                    stream: put.stream.clone(),
                    ..Call::new(verb)
                };
                signals.extend(self.insertion(receiver, before(receiver)?, call(Verb::Signal, seat as i64)));
                waits.extend(self.insertion(sender, before(sender)?, call(Verb::WaitSignal, put.target)));
            }
        }
        self.add(Intent::SignalsBack(spot), [signals, waits].concat());
        Some(())
    }

    /// Has the peer of a `wait_signal` that is never answered send one more signal.
    pub fn add_signal(&mut self, (rank, at): Spot) {
        let calls = self.calls;
        let Some(wait) = calls.call(rank, at).filter(|call| call.verb == Verb::WaitSignal) else { return };
        let Some((seat, members)) = self.channels.seat(rank, wait) else { return };
        let Some(peer) = members.get(wait.target as usize).map(|peer| peer.index()) else { return };
        let near = calls.positions(peer, |it| it.comm == wait.comm && it.verb != Verb::Poll);
        let after = near.into_iter().rev().map(|at| calls.after_launch(peer, at));
        let mut places: IndexSet<_> =
            self.places_by_text(rank, &[at], peer).into_iter().chain(after).collect();
        places
            .retain(|&before| self.channels.is_captured(peer, before) == self.channels.is_captured(rank, at));
        for before in places.into_iter().take(MOST_PLACES) {
            let stream = calls.streams(peer, (0..before).rev())[0].clone();
            let signal = Call { comm: wait.comm, target: seat as i64, stream, ..Call::new(Verb::Signal) };
            self.add(Intent::Signal, self.insertion(peer, before, signal));
        }
    }

    /// The start of a call's launch, or of the puts that come just before it on its communicator.
    fn before_puts(&self, rank: usize, at: usize) -> usize {
        let comm = self.calls.call(rank, at).and_then(|call| call.comm);
        let earlier =
            self.calls.positions(rank, |it| it.graph.is_some() || (it.comm == comm && it.verb != Verb::Poll));
        let is_put = |at: &usize| self.calls.call(rank, *at).is_some_and(|call| call.verb == Verb::Put);
        let first = earlier.into_iter().rev().filter(|&other| other < at).take_while(is_put).last();
        *self.calls.launch(rank, first.unwrap_or(at)).start()
    }

    /// Makes a `wait_signal` after the puts and signals that follow it, or those before it.
    pub fn put_first(&mut self, pair: Pair) {
        for is_sunk in [true, false] {
            let intent = if is_sunk { Intent::WaitLast(pair) } else { Intent::Swap(pair) };
            self.at_each_scope(intent, pair, |row, earlier, later| {
                let (calls, rank) = (row.calls, row.rank);
                let wait = calls.call(rank, earlier).filter(|call| call.verb == Verb::WaitSignal)?;
                let posts = |at: &usize| {
                    calls.call(rank, *at).is_some_and(|it| matches!(it.verb, Verb::Put | Verb::Signal))
                };
                let next = calls.positions(rank, |it| it.comm == wait.comm && it.verb != Verb::Poll);
                let puts: Vec<_> = next.into_iter().filter(|&at| at >= later).take_while(posts).collect();
                let last = *puts.last()?;
                let is_grouped = calls.launch(rank, earlier).contains(&last);
                Some(vec![if is_sunk {
                    let before = if is_grouped { last + 1 } else { calls.after_launch(rank, last) };
                    Change::Move { calls: row.unit(earlier, last).into_iter().collect(), before }
                } else {
                    let moved: IndexSet<_> = puts.iter().flat_map(|&at| row.unit(at, earlier)).collect();
                    let before = if is_grouped { earlier } else { *calls.launch(rank, earlier).start() };
                    Change::Move { calls: moved.into_iter().collect(), before }
                }])
            });
        }
    }

    /// Lets a later registration take this one's place, where another rank has that buffer there.
    pub fn swap_windows(&mut self, (rank, at): Spot) {
        let Some(own) = self.calls.call(rank, at).filter(|call| call.verb == Verb::Register) else { return };
        for (other, theirs) in self.channels.counterparts(rank, at) {
            let wanted = self.calls.call(other, theirs).map(|call| &call.writes);
            let is_it = |it: &Call| (it.verb, it.comm) == (own.verb, own.comm) && Some(&it.writes) == wanted;
            if let Some(found) = self.calls.positions(rank, is_it).into_iter().find(|&found| found != at) {
                let pair = Pair { rank, earlier: at.min(found), later: at.max(found) };
                self.at_each_scope(Intent::Swap(pair), pair, |row, earlier, later| {
                    Some(vec![Change::Move {
                        calls: row.unit(later, earlier).into_iter().collect(),
                        before: earlier,
                    }])
                });
            }
        }
    }
}
