//! What might mend a finding, likeliest first. Nothing here needs to be right, since each is checked.

use collcheck_sim::flat::{Call, Shape};
use collcheck_sim::program::Action;
use collcheck_sim::{CallPos, CommName, IndexSet, Span, Verb, WorldRank};
use smallvec::smallvec;

use super::Loaded;
use super::calls::{Calls, Change, Changes, Token};
use super::channels::Channels;
use super::order::{Keep, Row};
use crate::explain::same_thread;
use crate::phrase::At;
use crate::{Finding, FindingKind, Verdict};

/// Of the calls that a finding names, and of the pairs among them.
const MOST_CALLS: usize = 16;
const MOST_PAIRS: usize = 8;

/// A rank, and a position among its calls.
pub(super) type Spot = (usize, usize);

pub(super) struct Proposal {
    pub intent: Intent,
    pub changes: Changes,
}

/// What a proposal is for, by one of the places where it applies.
#[derive(Clone, Copy)]
pub(super) enum Intent {
    /// The second of the pair goes before the first.
    Hoist(Pair),
    /// The first goes after the second.
    Sink(Pair),
    /// The second goes before the first, and both stay in their group.
    Swap(Pair),
    Group(Pair),
    Ungroup(Pair),
    /// These add the calls that they are named for. A `record_stream` or a `sync` counts as a wait.
    Wait,
    Join,
    Poll,
    Init,
    Connect,
    DestroyGraph,
    Replay,
    Signal,
    /// A receiver signals, and the sender waits for that before it puts.
    SignalBack,
    /// The same for every `put` of this one's statement.
    SignalsBack(Spot),
    /// The first of the pair is a `wait_signal`, and goes after the puts that follow it.
    WaitLast(Pair),
    /// A replay takes the place of these calls and those between them.
    ReplayInstead(Pair),
    OtherGraph(Spot),
    /// By its `begin_capture`.
    RemoveCapture(Spot),
    /// The ranks that lack this call's counterpart make it.
    Add(Spot),
    Remove {
        call: Spot,
        is_alone: bool,
    },
    Change(Spot),
}

/// Two calls of one rank. `earlier` is the first of them, unless they are in one group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    pub rank: usize,
    pub earlier: usize,
    pub later: usize,
}

pub(super) struct Proposer<'a> {
    pub loaded: &'a Loaded,
    pub calls: &'a Calls,
    pub channels: Channels<'a>,
    pub verdict: Verdict,
    pub finding: &'a Finding,
    proposals: Vec<Proposal>,
}

pub(super) fn all(loaded: &Loaded, calls: &Calls, verdict: Verdict, finding: &Finding) -> Vec<Proposal> {
    if same_thread::is_about_one_thread(&loaded.program, finding) {
        return Vec::new();
    }
    let channels = Channels::new(&loaded.program, calls);
    let mut proposer = Proposer { loaded, calls, channels, verdict, finding, proposals: Vec::new() };
    let named = finding
        .places
        .iter()
        .map(|place| place.position)
        .chain(finding.cycle.iter().map(|wait| wait.position));
    let spots = |at: At| {
        let rank = at.rank.index();
        let captured = loaded.program.captured_at(at.rank, at.call).map(|captured| (rank, captured.index()));
        [(rank, calls.written(rank, at.call.index()))].into_iter().chain(captured)
    };
    let named: IndexSet<Spot> = named.flat_map(spots).collect();
    let named: Vec<_> =
        named.into_iter().filter(|&(rank, at)| calls.call(rank, at).is_some()).take(MOST_CALLS).collect();
    let pairs = pairs(calls, &named);
    proposer.align_graphs();
    match finding.kind {
        FindingKind::Deadlock => {
            pairs.iter().for_each(|&pair| proposer.put_first(pair));
            named.iter().take(1).for_each(|&spot| proposer.destroy_graphs(spot));
            named.iter().for_each(|&spot| proposer.group_aborts(spot));
            pairs.iter().for_each(|&pair| proposer.reorder(pair, &[Keep::Events]));
            named.iter().for_each(|&spot| proposer.group_as_partners_do(spot));
            pairs.iter().for_each(|&pair| proposer.reorder(pair, &[Keep::Pairing]));
            pairs.iter().for_each(|&pair| proposer.join(pair));
            named.iter().for_each(|&spot| proposer.poll(spot));
            named.iter().for_each(|&spot| proposer.balance(spot));
            named.iter().for_each(|&spot| proposer.connect(spot));
        }
        // The calls that disagree were never meant to meet, so their arguments and their order stay.
        FindingKind::Mismatch if let Some(odd) = &finding.odd_calls => {
            named.iter().take(1).for_each(|&spot| proposer.even_out(spot, odd));
        }
        FindingKind::MissingCall | FindingKind::Mismatch => {
            if let Some((&spot, odd)) = named.first().zip(finding.odd_calls.as_ref()) {
                proposer.even_out(spot, odd);
            }
            named.iter().for_each(|&spot| proposer.swap_windows(spot));
            named.iter().for_each(|&spot| proposer.add_signal(spot));
            named.iter().for_each(|&spot| _ = proposer.order_put(spot, &named));
            named.iter().for_each(|&spot| proposer.redirect(spot));
            named.iter().for_each(|&spot| proposer.balance(spot));
            named.iter().for_each(|&spot| proposer.group_as_partners_do(spot));
            let (blamed, others): (Vec<Spot>, Vec<Spot>) =
                named.iter().partition(|spot| finding.ranks.contains(&(spot.0 as u32)));
            blamed.into_iter().chain(others).for_each(|spot| proposer.agree(spot));
            named.iter().for_each(|&spot| proposer.swap_in_group(spot));
            for pair in pairs.into_iter().chain(named.iter().flat_map(|&spot| neighbours(calls, spot))) {
                proposer.reorder(pair, &[Keep::Events, Keep::Memory]);
            }
        }
        FindingKind::Race => {
            named.iter().for_each(|&spot| _ = proposer.order_put(spot, &named));
            pairs.iter().for_each(|&pair| proposer.wait(pair));
            pairs.iter().for_each(|&pair| proposer.join(pair));
            pairs.iter().for_each(|&pair| proposer.reorder(pair, &[Keep::Pairing]));
        }
        FindingKind::Misuse => {
            pairs.iter().for_each(|&pair| proposer.revoke_last(pair));
            pairs.iter().for_each(|&pair| proposer.wait_on_host(pair));
            named.iter().take(1).for_each(|&spot| proposer.destroy_graphs(spot));
            named.iter().rev().for_each(|&spot| proposer.poll(spot));
            named.iter().for_each(|&spot| proposer.init(spot));
            pairs.iter().for_each(|&pair| proposer.join(pair));
            for pair in pairs.into_iter().chain(named.iter().flat_map(|&spot| neighbours(calls, spot))) {
                proposer.reorder(pair, &[Keep::Events, Keep::Memory]);
            }
            named.iter().for_each(|&spot| proposer.redirect(spot));
            named.iter().for_each(|&spot| proposer.balance(spot));
        }
    }
    proposer.proposals
}

/// In the order in which the finding names them, so that the culprit's come first.
fn pairs(calls: &Calls, named: &[Spot]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    for (k, &(rank, at)) in named.iter().enumerate() {
        for &(_, other) in named[k + 1..].iter().filter(|other| other.0 == rank) {
            pairs.push(Pair { rank, earlier: at.min(other), later: at.max(other) });
        }
    }
    pairs.truncate(MOST_PAIRS);
    // A cycle can also be a call that is grouped with others, or that a shared thread makes alone.
    for &(rank, at) in named {
        if !pairs.iter().any(|pair| pair.rank == rank) && calls.call(rank, at).is_some() {
            pairs.push(Pair { rank, earlier: at, later: at });
        }
    }
    pairs
}

/// With the two communication calls after it, and the one before. For an `init`, with other `init`s.
fn neighbours(calls: &Calls, (rank, at): Spot) -> Vec<Pair> {
    let verb = |at| calls.call(rank, at).map(|call| call.verb);
    let is_init = verb(at) == Some(Verb::Init);
    let communicates = |&other: &usize| {
        verb(other).is_some_and(|verb| verb.communicates() || (is_init && verb == Verb::Init))
    };
    let launch = calls.launch(rank, at);
    let after = (launch.end() + 1..calls.ranks[rank].len()).filter(communicates).take(2);
    let before = (0..*launch.start()).rev().filter(communicates).take(1);
    after.chain(before).map(|other| Pair { rank, earlier: at.min(other), later: at.max(other) }).collect()
}

impl Proposer<'_> {
    pub fn add(&mut self, intent: Intent, changes: Changes) {
        if !changes.is_empty() && self.proposals.iter().all(|known| known.changes != changes) {
            self.proposals.push(Proposal { intent, changes });
        }
    }

    pub fn span(&self, (rank, at): Spot) -> Span {
        self.loaded.program.call(WorldRank::new(rank), CallPos::new(at)).span
    }

    /// Every call that the same statement makes, or that comes from the same line and stack of the user's program.
    pub fn repeats(&self, spot: Spot, rank: usize) -> Vec<usize> {
        let site = |spot: Spot| {
            let call = self.calls.call(spot.0, spot.1)?;
            Some((call.verb, call.comm, &call.origin, call.caller.as_ref().and_then(|caller| caller.stack)))
        };
        let is_repeat = |&at: &usize| match site(spot) {
            own @ Some((_, _, Some(_), _)) => site((rank, at)) == own,
            own => {
                self.span((rank, at)) == self.span(spot)
                    && site((rank, at)).map(|it| it.0) == own.map(|it| it.0)
            }
        };
        (0..self.calls.ranks[rank].len()).filter(is_repeat).collect()
    }

    /// A fault in a loop or in text that ranks share is there many times. So a change is proposed for the
    /// same two statements on the finding's ranks, then on all ranks, and then for this pair alone.
    pub fn at_each_scope(
        &mut self,
        intent: Intent,
        pair: Pair,
        change: impl Fn(Row<'_>, usize, usize) -> Option<Vec<Change>>,
    ) {
        let (program, calls) = (&self.loaded.program, self.calls);
        let changes = |rank, earlier, later| {
            let changes = change(Row { program, calls, rank }, earlier, later).unwrap_or_default();
            changes.into_iter().map(move |change| (rank, change))
        };
        let alone: Changes = changes(pair.rank, pair.earlier, pair.later).collect();
        if alone.is_empty() {
            return;
        }
        let mut everywhere = Changes::new();
        for rank in 0..calls.ranks.len() {
            let (firsts, seconds) =
                (self.repeats((pair.rank, pair.earlier), rank), self.repeats((pair.rank, pair.later), rank));
            for (k, &earlier) in firsts.iter().enumerate() {
                let next = seconds
                    .partition_point(|&later| later < earlier + usize::from(pair.earlier != pair.later));
                if let Some(&later) =
                    seconds.get(next).filter(|&&later| firsts.get(k + 1).is_none_or(|&next| later <= next))
                {
                    everywhere.extend(changes(rank, earlier, later));
                }
            }
        }
        let is_blamed = |rank: usize| rank == pair.rank || self.finding.ranks.contains(&(rank as u32));
        let blamed = everywhere.iter().filter(|(rank, _)| is_blamed(*rank)).cloned().collect();
        let own = everywhere.iter().filter(|(rank, _)| *rank == pair.rank).cloned().collect();
        [blamed, everywhere, own, alone].into_iter().for_each(|changes| self.add(intent, changes));
    }

    fn reorder(&mut self, pair: Pair, keeps: &[Keep]) {
        let is_invalid = self.verdict == Verdict::Invalid;
        let is_grouped = self.calls.launch(pair.rank, pair.earlier).contains(&pair.later);
        let is_exchange = [pair.earlier, pair.later]
            .iter()
            .all(|&at| self.calls.call(pair.rank, at).is_some_and(|call| call.verb.is_message()));
        if is_exchange {
            self.at_each_scope(Intent::Group(pair), pair, |row, earlier, later| row.group(earlier, later));
        }
        for keep in keeps.iter().map(|&keep| if is_invalid { keep } else { keep.min(Keep::Pairing) }) {
            self.at_each_scope(Intent::Hoist(pair), pair, |row, earlier, later| {
                row.hoist(earlier, later, keep)
            });
            self.at_each_scope(Intent::Sink(pair), pair, |row, earlier, later| {
                row.sink(earlier, later, keep)
            });
            if is_grouped {
                let back = Pair { earlier: pair.later, later: pair.earlier, ..pair };
                self.at_each_scope(Intent::Hoist(back), pair, |row, earlier, later| {
                    row.hoist(later, earlier, keep)
                });
                self.at_each_scope(Intent::Sink(back), pair, |row, earlier, later| {
                    row.sink(later, earlier, keep)
                });
            }
        }
        self.at_each_scope(Intent::Group(pair), pair, |row, earlier, later| row.group(earlier, later));
        self.at_each_scope(Intent::Ungroup(pair), pair, |row, earlier, _| row.ungroup(earlier));
        self.at_each_scope(Intent::Ungroup(Pair { earlier: pair.later, ..pair }), pair, |row, _, later| {
            row.ungroup(later)
        });
    }

    /// Lets a later call of the group take this one's place in their order.
    fn swap_in_group(&mut self, (rank, at): Spot) {
        let calls = self.calls;
        let order = |at| calls.call(rank, at).map(|call| (call.verb, call.comm, call.target));
        let later = (at + 1..=*calls.launch(rank, at).end()).filter(|&other| order(other) == order(at));
        for later in later.take(MOST_CALLS).filter(|_| self.verdict == Verdict::Invalid).collect::<Vec<_>>() {
            let pair = Pair { rank, earlier: at, later };
            self.at_each_scope(Intent::Swap(pair), pair, |row, earlier, later| {
                let is_grouped = row.calls.launch(row.rank, earlier).contains(&later);
                is_grouped.then(|| vec![Change::Move { calls: vec![later], before: earlier }])
            });
        }
    }

    /// Groups the calls whose counterparts share a launch with this call's, and theirs in turn.
    fn group_as_partners_do(&mut self, (rank, at): Spot) {
        let mut together = IndexSet::from_iter([at]);
        let mut next = 0;
        while let Some(&at) = together.get_index(next).filter(|_| next < 4 * MOST_CALLS) {
            for (partner, theirs) in self.channels.counterparts(rank, at).into_iter().take(MOST_PAIRS) {
                together.extend(
                    self.calls
                        .launch(partner, theirs)
                        .filter_map(|it| self.channels.counterpart_on(rank, partner, it)),
                );
            }
            next += 1;
        }
        together.sort_unstable();
        let pair = Pair { rank, earlier: together[0], later: together[together.len() - 1] };
        if pair.earlier < pair.later {
            self.at_each_scope(Intent::Group(pair), pair, |row, earlier, later| row.group(earlier, later));
        }
    }

    /// A group stops all its communicators before it waits for any.
    fn group_aborts(&mut self, (rank, at): Spot) {
        let is_abort = |at: &usize| self.calls.call(rank, *at).is_some_and(|call| call.verb == Verb::Abort);
        let (first, last) = ((0..=at).rev().take_while(is_abort).last(), (at..).take_while(is_abort).last());
        if let Some((earlier, later)) = first.zip(last).filter(|(first, last)| first < last) {
            let pair = Pair { rank, earlier, later };
            self.at_each_scope(Intent::Group(pair), pair, |row, earlier, later| row.group(earlier, later));
        }
    }

    /// Destroys the graphs that a teardown waits for before it, and not after.
    fn destroy_graphs(&mut self, (rank, at): Spot) {
        self.at_each_scope(Intent::DestroyGraph, Pair { rank, earlier: at, later: at }, |row, at, _| {
            let is_teardown =
                |call: &&Call| matches!(call.verb, Verb::Finalize | Verb::Destroy | Verb::Abort);
            let comm = CommName::new(row.calls.call(row.rank, at).filter(is_teardown)?.comm?);
            let (before, mut alive) = (*row.calls.launch(row.rank, at).start(), IndexSet::default());
            let mut later = Vec::new();
            for (position, call) in row.program.calls(WorldRank::new(row.rank)) {
                match call.action {
                    Action::Captured { graph, .. }
                        if position.index() < at && call.action.comm() == Some(comm) =>
                    {
                        alive.insert(graph);
                    }
                    Action::DestroyGraph(graph) if alive.shift_remove(&graph) && position.index() > at => {
                        later.push(position.index())
                    }
                    _ => {}
                }
            }
            let destroy =
                |graph| Call { graph: Some(row.program.names.show(graph)), ..Call::new(Verb::DestroyGraph) };
            let moved = later.into_iter().flat_map(|call| {
                [
                    Change::Insert { before, token: row.calls.ranks[row.rank][call].clone() },
                    Change::Remove { call },
                ]
            });
            let added =
                alive.into_iter().map(|graph| Change::Insert { before, token: Token::Call(destroy(graph)) });
            Some(moved.chain(added).collect())
        });
    }

    /// Moves a `revoke` to after the rank's last use of that communicator, or to just before its end.
    fn revoke_last(&mut self, pair: Pair) {
        let Pair { rank, earlier, .. } = pair;
        let Some(revoke) = self.calls.call(rank, earlier).filter(|call| call.verb == Verb::Revoke) else {
            return;
        };
        let is_use = |call: &Call| call.verb.communicates() || call.verb == Verb::HostBarrier;
        let uses = self.calls.positions(rank, |call| call.comm == revoke.comm && is_use(call));
        if let Some(&later) = uses.last().filter(|&&later| later > earlier) {
            let pair = Pair { later, ..pair };
            self.at_each_scope(Intent::Sink(pair), pair, |row, earlier, later| {
                let calls = row.unit(earlier, later).into_iter().collect();
                Some(vec![Change::Move { calls, before: row.calls.after_launch(row.rank, later) }])
            });
        }
    }

    /// Before a grow or a `deregister`, which need an earlier call to be over.
    fn wait_on_host(&mut self, pair: Pair) {
        self.at_each_scope(Intent::Wait, pair, |row, earlier, before| {
            let later = row.calls.call(row.rank, before)?;
            let sync =
                Call { stream: row.calls.call(row.rank, earlier)?.stream.clone(), ..Call::new(Verb::Sync) };
            let is_grown = matches!(row.calls.flat.comms[later.comm?].shape, Shape::Grow { .. });
            ((later.verb == Verb::Init && is_grown) || later.verb == Verb::Deregister)
                .then(|| vec![Change::Insert { before, token: Token::Call(sync) }])
        });
    }

    fn wait(&mut self, pair: Pair) {
        let event = self.loaded.program.names.unused("done");
        self.at_each_scope(Intent::Wait, pair, |row, earlier, later| {
            let insert = |verb, on: usize, before| {
                let call = Call {
                    event: Some(event.clone()),
                    stream: row.calls.call(row.rank, on)?.stream.clone(),
                    ..Call::new(verb)
                };
                Some(Change::Insert { before, token: Token::Call(call) })
            };
            let (queued, before) =
                (row.calls.after_launch(row.rank, earlier), *row.calls.launch(row.rank, later).start());
            let (first, second) = (row.calls.call(row.rank, earlier)?, row.calls.call(row.rank, later)?);
            let alone = |verb, writes| {
                let call = Call { stream: first.stream.clone(), writes, ..Call::new(verb) };
                vec![Change::Insert { before, token: Token::Call(call) }]
            };
            (queued <= before).then_some(match second.verb {
                Verb::Free => alone(Verb::RecordStream, second.writes.clone()),
                Verb::HostAccess => alone(Verb::Sync, Default::default()),
                _ => vec![insert(Verb::Record, earlier, queued)?, insert(Verb::Wait, later, before)?],
            })
        });
    }

    fn join(&mut self, pair: Pair) {
        self.at_each_scope(Intent::Join, pair, |row, earlier, later| {
            let tokens = &row.calls.ranks[row.rank];
            let Token::SpawnStart(name) =
                tokens[..earlier].iter().rfind(|it| matches!(it, Token::SpawnStart(_) | Token::SpawnEnd))?
            else {
                return None;
            };
            let before = *row.calls.launch(row.rank, later).start();
            tokens[earlier..later]
                .contains(&Token::SpawnEnd)
                .then(|| vec![Change::Insert { before, token: Token::Join(name.clone()) }])
        });
    }

    fn poll(&mut self, (rank, at): Spot) {
        self.at_each_scope(Intent::Poll, Pair { rank, earlier: at, later: at }, |row, at, _| {
            let launch = row.calls.launch(row.rank, at);
            Some(row.polls_after(launch.clone(), launch.end() + 1))
        });
    }

    fn init(&mut self, (rank, at): Spot) {
        let Some(comm) = self.calls.call(rank, at).and_then(|call| call.comm) else { return };
        let is_init = |token: &Token| {
            token.call().is_some_and(|call| (call.verb, call.comm) == (Verb::Init, Some(comm)))
        };
        let inits = |rank: usize| self.calls.ranks[rank].iter().position(is_init);
        let maker = (0..self.calls.ranks.len()).find_map(|other| Some((other, inits(other)?)));
        match (inits(rank), maker) {
            (Some(later), _) if later > at => {
                self.reorder(Pair { rank, earlier: at, later }, &[Keep::Memory])
            }
            (None, Some(maker)) => self.add_counterparts(Intent::Init, maker),
            _ => {}
        }
    }

    /// An `all_to_all` connects every link, so that no later launch holds the host for one.
    fn connect(&mut self, (rank, at): Spot) {
        let Some(comm) =
            self.calls.call(rank, at).filter(|call| call.has_messages()).and_then(|call| call.comm)
        else {
            return;
        };
        let call = Call { counts: smallvec![1], ..Call::on(Verb::AllToAll, comm) };
        let mut changes = Changes::new();
        for (member, tokens) in self
            .calls
            .ranks
            .iter()
            .enumerate()
            .filter(|&(member, _)| self.channels.seat(member, &call).is_some())
        {
            let init = tokens.iter().position(|token| token.call() == Some(&Call::on(Verb::Init, comm)));
            let before = init.map_or(0, |init| self.calls.after_launch(member, init));
            changes.extend(self.insertion(member, before, call.clone()));
        }
        self.add(Intent::Connect, changes);
    }

    /// With a poll, if it needs one.
    pub fn insertion(&self, rank: usize, before: usize, call: Call) -> Changes {
        let is_grouped =
            before < self.calls.ranks[rank].len() && *self.calls.launch(rank, before).start() < before;
        let poll = call.comm.filter(|&comm| {
            self.calls.flat.comms[comm].nonblocking
                && call.verb.needs_poll()
                && self.channels.seat(rank, &call).is_some()
        });
        let poll_before = if is_grouped { self.calls.launch(rank, before).end() + 1 } else { before };
        let insert = |before, call| (rank, Change::Insert { before, token: Token::Call(call) });
        std::iter::once(insert(before, call))
            .chain(poll.map(|comm| insert(poll_before, Call::on(Verb::Poll, comm))))
            .collect()
    }
}
