//! Proposals that bring one rank's captures and replays into line with the others'.

use std::ops::{Range, RangeInclusive};

use collcheck_sim::flat::Call;
use collcheck_sim::{IndexSet, Verb};

use super::calls::{Change, Token};
use super::propose::{Intent, Pair, Proposer, Spot};
use crate::Verdict;

/// Of the ranks that are compared, and of the places that are tried for a replay.
const MOST: usize = 12;

impl Proposer<'_> {
    /// Calls are paired by position, so the finding can be far from the replay that is missing.
    pub fn align_graphs(&mut self) {
        if !self.loaded.program.has_graphs() {
            return;
        }
        let named = self.finding.places.iter().map(|place| place.position.rank.index());
        let blamed = self.finding.ranks.iter().map(|&rank| rank as usize);
        let ranks: IndexSet<_> = named.chain(blamed).chain(0..self.calls.ranks.len()).collect();
        let ranks: Vec<_> = ranks.into_iter().take(MOST).collect();
        for &rank in &ranks {
            self.replay_everywhere(rank);
            for begin in self.steps(rank, Verb::BeginCapture, None) {
                let graph =
                    self.calls.call(rank, begin).and_then(|call| call.graph.clone()).unwrap_or_default();
                let replays = |rank| self.steps(rank, Verb::Replay, Some(&graph)).len();
                let model = ranks.iter().copied().find(|&other| replays(other) > replays(rank));
                let is_unused = replays(rank) == 0;
                // In a run that finishes, one more replay would change the values.
                let has_output = |at| self.calls.call(rank, at).is_some_and(|call| !call.writes.is_empty());
                let may_add = self.verdict != Verdict::MayHang || !self.body(rank, begin).any(has_output);
                if let Some(model) = model.filter(|_| may_add) {
                    self.replay_for_plain_calls((rank, begin), &graph);
                    self.replay_for_another(rank, model, &graph);
                    self.add_replay(rank, model, &graph);
                } else if is_unused {
                    self.remove_capture((rank, begin), &graph);
                }
            }
        }
    }

    /// Has each rank that captures a graph and does not come to one of `model`'s replays of it make that too.
    fn replay_everywhere(&mut self, model: usize) {
        if self.verdict == Verdict::MayHang {
            return;
        }
        let calls = self.calls;
        let replays = self.steps(model, Verb::Replay, None);
        let statements: IndexSet<_> = replays.iter().map(|&at| self.span((model, at)).start).collect();
        let made_at = |start| {
            Vec::from_iter(replays.iter().copied().filter(|&at| self.span((model, at)).start == start))
        };
        let whole: Vec<_> = statements.into_iter().take(MOST).map(made_at).collect();
        // The others lack all replays of one statement, or only its last.
        for own in whole.iter().flat_map(|own| [&own[..], &own[own.len() - 1..]]) {
            let Some(graph) = calls.call(model, own[0]).map(|call| call.graph.as_deref()) else { continue };
            let count = |rank, verb| self.steps(rank, verb, graph).len();
            let lackers = (0..calls.ranks.len()).filter(|&rank| {
                count(rank, Verb::BeginCapture) > 0
                    && count(rank, Verb::Replay) + own.len() == count(model, Verb::Replay)
            });
            let insertions = |rank| {
                let places = own.iter().zip(self.places_by_text(model, own, rank));
                places.map(move |(&at, before)| {
                    (rank, Change::Insert { before, token: calls.ranks[model][at].clone() })
                })
            };
            let changes = lackers.flat_map(insertions).collect();
            self.add(Intent::Replay, changes);
        }
    }

    /// Where `rank` makes this call, for one graph or for any.
    fn steps(&self, rank: usize, verb: Verb, graph: Option<&str>) -> Vec<usize> {
        self.calls
            .positions(rank, |call| call.verb == verb && (graph.is_none() || call.graph.as_deref() == graph))
    }

    /// What stands between a `begin_capture` and its end.
    fn body(&self, rank: usize, begin: usize) -> Range<usize> {
        let graph = self.calls.call(rank, begin).and_then(|call| call.graph.as_deref());
        let end = self.steps(rank, Verb::EndCapture, graph).into_iter().find(|&end| end > begin);
        begin + 1..end.unwrap_or(begin)
    }

    fn replay_for_plain_calls(&mut self, (rank, begin): Spot, graph: &str) {
        let (calls, body) = (self.calls, self.body(rank, begin));
        let bare = |at: usize| match &calls.ranks[rank][at] {
            Token::Call(call) if matches!(call.verb, Verb::Poll | Verb::Register) => None,
            Token::Call(call) => Some((at, Token::Call(Call { stream: None, ..call.without_origin() }))),
            other => Some((at, other.clone())),
        };
        let captured: Vec<_> = body.clone().filter_map(bare).collect();
        let later: Vec<_> = (body.end..calls.ranks[rank].len()).filter_map(bare).collect();
        let runs = later.windows(captured.len().max(1)).filter(|run| {
            !captured.is_empty()
                && run.iter().zip(&captured).all(|(a, b)| a.1 == b.1 && !self.channels.is_captured(rank, a.0))
        });
        for run in runs.take(MOST).collect::<Vec<_>>() {
            let (before, last) = (run[0].0, run[run.len() - 1].0);
            let polls =
                (last + 1..).take_while(|&at| calls.call(rank, at).is_some_and(|it| it.verb == Verb::Poll));
            let gone = before..polls.last().unwrap_or(last) + 1;
            for stream in calls.streams(rank, gone.clone()) {
                let token = Token::Call(Call { stream, ..replay(graph) });
                let removals = gone.clone().map(|call| Change::Remove { call });
                let changes = [Change::Insert { before, token }].into_iter().chain(removals);
                let pair = Pair { rank, earlier: before, later: last };
                self.add(Intent::ReplayInstead(pair), changes.map(|change| (rank, change)).collect());
            }
        }
    }

    /// In place of a graph that `rank` replays more often than some other rank.
    fn replay_for_another(&mut self, rank: usize, model: usize, graph: &str) {
        for call in self.steps(rank, Verb::Replay, None) {
            let Some(old) = self.calls.call(rank, call) else { continue };
            let replays = |rank| self.steps(rank, Verb::Replay, old.graph.as_deref()).len();
            if replays(rank) > replays(model) {
                let with = Call { graph: Some(graph.to_owned()), ..old.clone() };
                self.add(Intent::OtherGraph((rank, call)), vec![(rank, Change::Replace { call, with })]);
            }
        }
    }

    fn add_replay(&mut self, rank: usize, model: usize, graph: &str) {
        let (calls, theirs) = (self.calls, self.steps(model, Verb::Replay, Some(graph)));
        let (ours, end) = (self.steps(rank, Verb::Replay, Some(graph)), calls.ranks[rank].len());
        // Between the counterparts of the calls around one of the model's replays.
        let stretch = |&at: &usize| {
            let met = |other| self.channels.counterpart_on(rank, model, other);
            let first = (0..at).rev().find_map(met).map_or(0, |at| calls.after_launch(rank, at));
            first
                ..=(at..calls.ranks[model].len())
                    .find_map(met)
                    .map_or(end, |at| *calls.launch(rank, at).start())
        };
        let stretches: Vec<_> = theirs.iter().map(stretch).collect();
        let is_short = |stretch: &&RangeInclusive<usize>| {
            ours.iter().filter(|at| stretch.contains(at)).count()
                < stretches.iter().filter(|it| it == stretch).count()
        };
        let by_text = self.places_by_text(model, &theirs, rank);
        let is_free = |&before: &usize| {
            calls.is_between_launches(rank, before) && !self.channels.is_captured(rank, before)
        };
        let near: IndexSet<_> =
            stretches.iter().filter(is_short).cloned().flatten().filter(is_free).collect();
        let mut places = Vec::from_iter(near);
        places.sort_by_key(|before| !by_text.contains(before));
        let own_stream = calls.call(model, theirs[0]).map(|call| call.stream.clone());
        let streams: IndexSet<_> = own_stream.into_iter().chain(calls.streams(rank, 0..end)).collect();
        let replay_at = |before, stream: &Option<String>| {
            (
                rank,
                Change::Insert {
                    before,
                    token: Token::Call(Call { stream: stream.clone(), ..replay(graph) }),
                },
            )
        };
        for before in places.into_iter().take(3 * MOST) {
            streams
                .iter()
                .take(4)
                .for_each(|stream| self.add(Intent::Replay, vec![replay_at(before, stream)]));
        }
    }

    /// Of a graph that is never replayed, and that no other rank captures.
    fn remove_capture(&mut self, (rank, begin): Spot, graph: &str) {
        let captures = |other| !self.steps(other, Verb::BeginCapture, Some(graph)).is_empty();
        if (0..self.calls.ranks.len()).all(|other| other == rank || !captures(other)) {
            let gone =
                (begin..=self.body(rank, begin).end).chain(self.steps(rank, Verb::DestroyGraph, Some(graph)));
            let changes = gone.map(|call| (rank, Change::Remove { call })).collect();
            self.add(Intent::RemoveCapture((rank, begin)), changes);
        }
    }
}

fn replay(graph: &str) -> Call {
    Call { graph: Some(graph.to_owned()), ..Call::new(Verb::Replay) }
}
