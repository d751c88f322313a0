//! Changes to the order and the grouping of one rank's calls, which take along what must go with them.

use std::collections::BTreeSet;

use collcheck_sim::flat::Call;
use collcheck_sim::program::{Action, Program, Region};
use collcheck_sim::{CallPos, Verb, VerbClass, WorldRank};

use super::calls::{Calls, Change, Token};

/// Calls further apart than this are not moved past one another.
const MOST_BETWEEN: usize = 400;

/// What a move must keep in order, beside calls that touch the same memory. Each keeps less than the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Keep {
    /// A stream's work, and the records and waits around it.
    Events,
    /// Calls that take places in one order, and a communicator's calls and the steps of its life.
    Pairing,
    /// For an `invalid` schedule, whose pairing may be the fault.
    Memory,
}

/// One rank's calls.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub program: &'a Program,
    pub calls: &'a Calls,
    pub rank: usize,
}

impl Row<'_> {
    /// Moves the launch of `later` to before that of `earlier`. Within one group, it moves the call alone.
    pub fn hoist(self, earlier: usize, later: usize, keep: Keep) -> Option<Vec<Change>> {
        let before = *self.calls.launch(self.rank, earlier).start();
        let mut moved = self.unit(later, earlier);
        for at in (before..*moved.last()?).rev().take(MOST_BETWEEN) {
            if !moved.contains(&at) && moved.range(at..).any(|&other| self.must_precede(at, other, keep)) {
                moved.extend(self.unit(at, earlier));
            }
        }
        self.moving(moved, earlier, before)
    }

    /// Moves the launch of `earlier` to after that of `later`. Within one group, it moves the call alone.
    pub fn sink(self, earlier: usize, later: usize, keep: Keep) -> Option<Vec<Change>> {
        let before = self.calls.after_launch(self.rank, later);
        let mut moved = self.unit(earlier, later);
        for at in (*moved.first()?..before).take(MOST_BETWEEN) {
            if !moved.contains(&at) && moved.range(..at).any(|&other| self.must_precede(other, at, keep)) {
                moved.extend(self.unit(at, later));
            }
        }
        self.moving(moved, later, before)
    }

    fn moving(self, moved: BTreeSet<usize>, stays: usize, before: usize) -> Option<Vec<Change>> {
        let (first, last) = (before.min(*moved.first()?), before.max(*moved.last()?));
        let is_possible =
            last - first <= MOST_BETWEEN && !moved.contains(&stays) && self.is_one_thread(first, last);
        is_possible.then(|| vec![Change::Move { calls: moved.into_iter().collect(), before }])
    }

    /// What moves as one with a call: its launch and the polls of that, unless `stays` is in it too.
    pub fn unit(self, at: usize, stays: usize) -> BTreeSet<usize> {
        let launch = self.calls.launch(self.rank, at);
        if launch.contains(&stays) {
            return BTreeSet::from([at]);
        }
        launch.clone().chain(self.calls.polls(self.rank, launch)).collect()
    }

    /// Puts all launches from `first` to `last` in one group. Other calls between them go before it or after it.
    pub fn group(self, first: usize, last: usize) -> Option<Vec<Change>> {
        let (first, last) =
            (*self.calls.launch(self.rank, first).start(), *self.calls.launch(self.rank, last).end());
        let verb = self.calls.call(self.rank, first).map(|call| call.verb);
        let teardown = verb.filter(|verb| matches!(verb, Verb::Abort | Verb::Finalize));
        let fits = |call: &Call| teardown.map_or(call.verb.communicates(), |verb| call.verb == verb);
        let is_member = |at| self.calls.call(self.rank, at).is_none_or(fits);
        let is_one_already = *self.calls.launch(self.rank, first).end() == last && first < last;
        if is_one_already
            || last - first > MOST_BETWEEN
            || !self.is_one_thread(first, last)
            || !is_member(first)
            || !is_member(last)
        {
            return None;
        }
        let (mut early, mut members, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for at in first..=last {
            let follows =
                |others: &[usize], keep| others.iter().any(|&other| self.must_precede(other, at, keep));
            if !is_member(at) {
                let is_late = follows(&members, Keep::Events) || follows(&late, Keep::Events);
                if is_late { late.push(at) } else { early.push(at) }
            } else if follows(&members, Keep::Memory) || follows(&late, Keep::Memory) {
                return None;
            } else {
                members.push(at);
            }
        }
        let changes = [
            Change::Move { calls: early, before: first },
            Change::Group { first, last },
            Change::Move { calls: late, before: last + 1 },
        ];
        Some(
            changes
                .into_iter()
                .filter(|change| !matches!(change, Change::Move { calls, .. } if calls.is_empty()))
                .collect(),
        )
    }

    /// Makes the calls of a group one by one, each with the poll that it needs.
    pub fn ungroup(self, at: usize) -> Option<Vec<Change>> {
        let launch = self.calls.launch(self.rank, at);
        let (mut changes, mut starts) = (Vec::new(), Vec::new());
        for at in launch.clone().take(MOST_BETWEEN) {
            match self.calls.ranks[self.rank][at] {
                Token::GroupStart => starts.push(at),
                Token::GroupEnd => changes.push(Change::Ungroup { start: starts.pop()?, end: at }),
                // What takes effect at once in a group would come later outside it.
                _ if (*launch.start()..at).any(|other| self.share_memory(other, at)) => return None,
                _ => changes.extend(self.polls_after(at..=at, at + 1)),
            }
        }
        (launch.start() < launch.end() && starts.is_empty()).then_some(changes)
    }

    pub fn polls_after(self, launch: std::ops::RangeInclusive<usize>, before: usize) -> Vec<Change> {
        let poll = |comm| Change::Insert { before, token: Token::Call(Call::on(Verb::Poll, comm)) };
        self.calls.needs_polls(self.rank, launch).into_iter().map(poll).collect()
    }

    fn is_one_thread(self, first: usize, last: usize) -> bool {
        let is_boundary =
            |token: &Token| matches!(token, Token::SpawnStart(_) | Token::SpawnEnd | Token::Join(_));
        !self.calls.ranks[self.rank][first..last].iter().any(is_boundary)
    }

    fn must_precede(self, earlier: usize, later: usize, keep: Keep) -> bool {
        let (Some(a), Some(b)) = (self.calls.call(self.rank, earlier), self.calls.call(self.rank, later))
        else {
            return false;
        };
        let bounds_capture = |call: &Call| matches!(call.verb, Verb::BeginCapture | Verb::EndCapture);
        self.share_memory(earlier, later)
            || bounds_capture(a)
            || bounds_capture(b)
            || (a.graph.is_some() && a.graph == b.graph)
            || (keep <= Keep::Pairing && share_an_order(a, b))
            || (keep == Keep::Events && share_an_event(a, b))
    }

    fn share_memory(self, a: usize, b: usize) -> bool {
        let meet =
            |ours: &[Region], theirs: &[Region]| ours.iter().any(|&a| theirs.iter().any(|&b| a.overlaps(b)));
        let mut pairs =
            self.actions(a).flat_map(|a| self.actions(b).map(move |b| [a, b].map(Action::touched_regions)));
        pairs.any(|[(a_reads, a_writes), (b_reads, b_writes)]| {
            meet(a_writes, b_reads) || meet(a_writes, b_writes) || meet(a_reads, b_writes)
        })
    }

    /// The call, with those that it replays.
    fn actions(&self, at: usize) -> impl Iterator<Item = &Action> {
        let copies =
            self.calls.ranks[self.rank][at + 1..].iter().take_while(|token| **token == Token::Replayed);
        (at..=at + copies.count())
            .map(|at| self.program.call(WorldRank::new(self.rank), CallPos::new(at)).action.written())
    }
}

/// Whether swapping the two would change what meets what, or step outside a communicator's life.
fn share_an_order(a: &Call, b: &Call) -> bool {
    let is_life =
        |call: &Call| matches!(call.verb.class(), VerbClass::Comm(_)) && call.verb != Verb::HostBarrier;
    let has_messages = |call: &Call| call.has_messages() || call.verb.is_made_of_messages();
    // A replay can be on any communicator, and a signal can be what orders any call against another rank's `put`.
    let holds = |a: &Call, b: &Call| {
        (a.verb == Verb::Replay && (b.comm.is_some() || b.verb == Verb::Replay))
            || (a.verb.is_one_sided()
                && (b.comm == a.comm || b.ranges().next().is_some() || b.verb == Verb::Replay))
    };
    if holds(a, b) || holds(b, a) {
        return true;
    }
    if a.comm.is_none() || a.comm != b.comm {
        // Recovery comes where it does for a reason that the schedule does not show.
        return a.verb == Verb::Crash
            || b.verb == Verb::Crash
            || (a.verb == Verb::Abort) != (b.verb == Verb::Abort);
    }
    if is_life(a) || is_life(b) || !a.verb.communicates() || !b.verb.communicates() {
        return is_life(a) || is_life(b) || a.verb == b.verb;
    }
    if a.verb.is_message() && b.verb.is_message() {
        return (a.verb, a.target) == (b.verb, b.target);
    }
    (has_messages(a) && has_messages(b)) || (!a.has_messages() && !b.has_messages())
}

/// Whether `b` waits for `a`, or `a` is a wait that holds `b` back.
fn share_an_event(a: &Call, b: &Call) -> bool {
    let has_stream = |call: &Call| call.verb.takes(collcheck_sim::Attr::Stream);
    let is_one_stream = has_stream(a) && has_stream(b) && a.stream == b.stream;
    (a.event.is_some() && a.event == b.event)
        || (is_one_stream && (a.verb == Verb::Wait || matches!(b.verb, Verb::Record | Verb::Sync)))
}
