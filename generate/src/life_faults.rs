//! Mistakes with graphs, windows, `revoke` and `grow`. Each is `None` if it has no place.

use std::ops::Range;

use collcheck_sim::Verb;
use collcheck_sim::flat::{Call, Item, Shape, calls, calls_mut, retain_calls};

use crate::{Builder, Dice};

/// A rank, and an index into its items.
type Place = (usize, usize);

impl Builder<'_> {
    /// The calls of this verb that are in no group.
    pub fn all(&self, verb: Verb) -> Vec<(Place, Call)> {
        let found = self.places().filter_map(|(rank, at)| match &self.flat.rank_items[rank][at] {
            Item::Call(call) if call.verb == verb => Some(((rank, at), call.clone())),
            _ => None,
        });
        found.collect()
    }

    /// Where `rank` takes this step in the life of the graph that `call` names.
    fn step_of(&self, rank: usize, call: &Call, verb: Verb) -> Option<usize> {
        let is_step =
            |item: &Item| matches!(item, Item::Call(it) if it.verb == verb && it.graph == call.graph);
        self.flat.rank_items[rank].iter().position(is_step)
    }

    /// The items between the ends of a capture.
    fn body(&self, rank: usize, call: &Call) -> Option<Range<usize>> {
        Some(self.step_of(rank, call, Verb::BeginCapture)? + 1..self.step_of(rank, call, Verb::EndCapture)?)
    }

    /// What the graph that `call` names has captured on `rank`.
    fn captured(&self, rank: usize, call: &Call) -> Vec<Item> {
        let mut items = self.flat.rank_items[rank][self.body(rank, call).unwrap_or_default()].to_vec();
        items.retain(|item| item.calls().iter().all(|call| call.verb != Verb::Register));
        items
    }

    /// The calls of this verb whose graphs have a call that other ranks have a part in.
    pub fn shared(&self, verb: Verb) -> Vec<(Place, Call)> {
        let mut found = self.all(verb);
        found.retain(|((rank, _), call)| {
            calls(&self.captured(*rank, call)).iter().any(|call| self.is_shared(*rank, call))
        });
        found
    }

    pub fn capture_alone(&mut self, dice: &mut Dice) -> Option<()> {
        let ((rank, at), end) = dice.any(self.shared(Verb::EndCapture))?;
        let begin = self.flat.rank_items[rank][self.body(rank, &end)?.start - 1].calls()[0].clone();
        let graph = Some("again".to_owned());
        let ends = [begin, end.clone(), Call::new(Verb::DestroyGraph)];
        let [begin, last, destroy] = ends.map(|call| Item::Call(Call { graph: graph.clone(), ..call }));
        let again = [vec![begin], self.captured(rank, &end), vec![last, destroy]].concat();
        self.flat.rank_items[rank].splice(at + 1..at + 1, again);
        Some(())
    }

    pub fn replay_another(&mut self, dice: &mut Dice) -> Option<()> {
        let replays = self.shared(Verb::Replay);
        let mut choices = Vec::new();
        for &((rank, at), ref right) in &replays {
            for (_, wrong) in replays.iter().filter(|(it, call)| it.0 == rank && call.graph != right.graph) {
                let is_past = |verb| self.step_of(rank, wrong, verb).is_some_and(|step| step < at);
                if is_past(Verb::EndCapture) && !is_past(Verb::DestroyGraph) {
                    // With the ranges of both, so that fences leave no race to hide the mistake.
                    let reads = [&right.reads[..], &wrong.reads].concat().into();
                    let writes = [&right.writes[..], &wrong.writes].concat().into();
                    choices.push((rank, at, Call { reads, writes, ..wrong.clone() }));
                }
            }
        }
        let (rank, at, wrong) = dice.any(choices)?;
        self.flat.rank_items[rank][at] = Item::Call(wrong);
        Some(())
    }

    pub fn call_plainly(&mut self, dice: &mut Dice) -> Option<()> {
        let ((rank, at), replay) = dice.any(self.shared(Verb::Replay))?;
        let mut plain = self.captured(rank, &replay);
        let first = self.flat.rank_items[rank][self.step_of(rank, &replay, Verb::BeginCapture)?].calls()[0]
            .stream
            .clone();
        for call in calls_mut(&mut plain).into_iter().filter(|call| call.stream == first) {
            call.stream.clone_from(&replay.stream);
        }
        self.flat.rank_items[rank].splice(at..=at, plain);
        Some(())
    }

    pub fn keep_graph(&mut self, dice: &mut Dice) -> Option<()> {
        let mut needed = self.shared(Verb::DestroyGraph);
        needed.retain(|&((rank, at), ref destroy)| {
            let captured = self.captured(rank, destroy);
            calls(&self.flat.rank_items[rank][at..]).iter().any(|end| {
                matches!(end.verb, Verb::Destroy | Verb::Abort)
                    && calls(&captured).iter().any(|call| call.comm == end.comm)
            })
        });
        let ((rank, at), _) = dice.any(needed)?;
        self.flat.rank_items[rank].remove(at);
        Some(())
    }

    /// Each `wait_signal` for a `put`, by rank and index among the rank's calls.
    fn waits_for_data(&self) -> Vec<(usize, usize)> {
        let on_rank = |rank: usize| {
            let calls = calls(&self.flat.rank_items[rank]).into_iter().enumerate();
            let waits = calls.filter(|(_, call)| call.verb == Verb::WaitSignal && !call.writes.is_empty());
            waits.map(move |(index, _)| (rank, index))
        };
        self.flat.ranks().flat_map(on_rank).collect()
    }

    pub fn drop_wait_signal(&mut self, dice: &mut Dice) -> Option<()> {
        let (rank, index) = dice.any(self.waits_for_data())?;
        retain_calls(&mut self.flat.rank_items[rank], &mut |at| at != index);
        Some(())
    }

    /// Both ends of a signal that says that an inbox is free.
    pub fn drop_back_signal(&mut self, dice: &mut Dice) -> Option<()> {
        let signals = self.flat.ranks().flat_map(|rank| {
            let own = calls(&self.flat.rank_items[rank]).into_iter();
            own.filter(|call| call.verb == Verb::Signal).map(move |call| (rank, call.comm, call.target))
        });
        let (receiver, comm, target) = dice.any(signals)?;
        let sender = self.flat.members(comm?, receiver)[target as usize];
        let (seat, mut chosen) = (self.flat.seat(comm?, receiver)?.0 as i64, None);
        for (rank, verb, target) in [(receiver, Verb::Signal, target), (sender, Verb::WaitSignal, seat)] {
            let items = &mut self.flat.rank_items[rank];
            let own = calls(items);
            let is_one = |&index: &usize| {
                (own[index].verb, own[index].comm, own[index].target) == (verb, comm, target)
                    && (verb == Verb::Signal || own[index].writes.is_empty())
            };
            let indices: Vec<_> = (0..own.len()).filter(is_one).collect();
            let gone = indices[*chosen.get_or_insert_with(|| dice.below(indices.len()))];
            retain_calls(items, &mut |at| at != gone);
        }
        Some(())
    }

    /// In the last step of a ring, every member waits before it puts.
    pub fn wait_first(&mut self, dice: &mut Dice) -> Option<()> {
        let (rank, index) = dice.any(self.waits_for_data())?;
        let wait = calls(&self.flat.rank_items[rank])[index].clone();
        let mut changed = self.flat.clone();
        for member in self.flat.members(wait.comm?, rank) {
            let mut own = calls_mut(&mut changed.rank_items[member]);
            let last =
                own.iter().rposition(|call| call.verb == Verb::WaitSignal && call.writes == wait.writes)?;
            let puts = own[..last].iter().rev().take_while(|call| call.verb == Verb::Put).count();
            if puts == 0 {
                return None;
            }
            let (before, after) = own.split_at_mut(last);
            std::mem::swap(&mut *before[last - puts], &mut *after[0]);
        }
        self.flat = changed;
        Some(())
    }

    pub fn swap_windows(&mut self, dice: &mut Dice) -> Option<()> {
        let registers = self.all(Verb::Register);
        let pairs = registers.windows(2).filter(|pair| {
            let [((rank, at), first), (next, second)] = [&pair[0], &pair[1]];
            *next == (*rank, at + 1) && first.comm == second.comm
        });
        let (rank, at) = dice.any(pairs)?[0].0;
        self.flat.rank_items[rank].swap(at, at + 1);
        Some(())
    }

    pub fn revoke_early(&mut self, dice: &mut Dice) -> Option<()> {
        let ((rank, at), revoke) = dice.any(self.all(Verb::Revoke))?;
        let items = &mut self.flat.rank_items[rank];
        let uses =
            |item: &Item| item.calls().iter().any(|it| it.comm == revoke.comm && it.verb.communicates());
        let last = items[..at].iter().rposition(uses)?;
        (!crate::graphs::is_in_capture(items, last)).then(|| items[last..=at].rotate_right(1))
    }

    pub fn grow_early(&mut self, dice: &mut Dice) -> Option<()> {
        let mut inits = self.all(Verb::Init);
        inits.retain(|&((rank, at), ref init)| {
            let is_grow = init.comm.is_some_and(|it| matches!(self.flat.comms[it].shape, Shape::Grow { .. }));
            is_grow
                && self.flat.rank_items[rank][..at].last() == Some(&Item::Call(Call::new(Verb::SyncDevice)))
        });
        let ((rank, at), _) = dice.any(inits)?;
        self.flat.rank_items[rank].remove(at - 1);
        Some(())
    }
}
