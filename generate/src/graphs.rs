//! Graphs: rounds that are captured once, and replayed between later rounds.

use collcheck_sim::Verb;
use collcheck_sim::flat::{Call, Item, calls};

use crate::memory::Flow;
use crate::{Builder, Dice, Feature};

/// A graph that has not been destroyed.
pub(crate) struct Graph {
    /// The `replay` of each rank that has a part in it. For fences and faults, that call has all the ranges
    /// of its captured calls, which are not printed.
    replays: Vec<(usize, Call)>,
    comms: Vec<usize>,
    flows: Vec<Flow>,
}

/// Whether a call that is put before item `at` would be between the ends of a capture.
pub(crate) fn is_in_capture(items: &[Item], at: usize) -> bool {
    let mut verbs = calls(&items[..at]).into_iter().map(|call| call.verb);
    verbs.rfind(|verb| matches!(verb, Verb::BeginCapture | Verb::EndCapture)) == Some(Verb::BeginCapture)
}

impl Builder<'_> {
    /// Captures from one to `most` operations, and says how many.
    pub fn capture(&mut self, dice: &mut Dice, most: usize) -> usize {
        self.init_all();
        self.captures += 1;
        let (name, mixing) = (format!("g{}", self.captures), !self.allows(Feature::NoMixing));
        let named = |verb| Call { graph: Some(name.clone()), ..Call::new(verb) };
        let starts: Vec<_> = self.flat.rank_items.iter().map(Vec::len).collect();
        self.captured_flows = Some(Vec::new());
        let (size, mut operations) = (dice.between(1, most.min(3)), 0);
        while operations < size {
            operations += self.exchange_or_round(dice, size - operations);
            self.may_work(dice);
        }
        let flows = self.captured_flows.take().unwrap_or_default();
        self.undo(&flows);

        let mut graph = Graph { replays: Vec::new(), comms: Vec::new(), flows };
        for (rank, (items, start)) in self.flat.rank_items.iter_mut().zip(starts).enumerate() {
            let mut replay = named(Verb::Replay);
            let mut captured = calls(&items[start..]);
            captured.retain(|call| call.verb != Verb::Register);
            if captured.is_empty() {
                continue;
            }
            for call in captured {
                replay.reads.extend_from_slice(&call.reads);
                replay.writes.extend_from_slice(&call.writes);
                graph.comms.extend(call.comm);
            }
            items.insert(start, Item::Call(Call { mixing, ..named(Verb::BeginCapture) }));
            items.push(Item::Call(named(Verb::EndCapture)));
            graph.replays.push((rank, replay));
        }
        self.graphs.push(graph);
        if dice.chance(85) {
            self.replay(dice, self.graphs.len() - 1);
        }
        operations
    }

    pub fn may_replay(&mut self, dice: &mut Dice) {
        if !self.graphs.is_empty() && dice.chance(55) {
            let graph = dice.below(self.graphs.len());
            self.replay(dice, graph);
            if dice.chance(10) {
                self.destroy_graph(graph);
            }
        }
    }

    /// Once or twice, as far as float results stay exact.
    fn replay(&mut self, dice: &mut Dice, graph: usize) {
        let (replays, flows) = (self.graphs[graph].replays.clone(), self.graphs[graph].flows.clone());
        // With `mixing=0`, only the program keeps a graph's kernels apart from the communicator's others.
        let waiting = replays.iter().map(|(rank, _)| *rank).filter(|_| self.allows(Feature::NoMixing));
        let waiting = Vec::from_iter(waiting);
        self.push(&waiting, &Call::new(Verb::SyncDevice));
        for _ in 0..dice.pick(&[1, 1, 2]) {
            if self.repeat(&flows) {
                self.push_items(replays.iter().map(|(rank, replay)| (*rank, Item::Call(replay.clone()))));
            }
        }
        self.push(&waiting, &Call::new(Verb::SyncDevice));
    }

    fn destroy_graph(&mut self, graph: usize) {
        for (rank, replay) in self.graphs.remove(graph).replays {
            self.push(&[rank], &Call { graph: replay.graph, ..Call::new(Verb::DestroyGraph) });
        }
    }

    /// Those that have captured a call on `comm`.
    pub fn destroy_graphs(&mut self, comm: usize) {
        while let Some(graph) = self.graphs.iter().position(|graph| graph.comms.contains(&comm)) {
            self.destroy_graph(graph);
        }
    }

    pub fn is_in_a_graph(&self, buffer: usize) -> bool {
        let replays = self.graphs.iter().flat_map(|graph| &graph.replays);
        replays.flat_map(|(_, replay)| replay.ranges()).any(|range| range.buffer == buffer)
    }
}
