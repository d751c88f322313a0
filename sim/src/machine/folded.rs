//! A run of one rank of each class, spread back over all ranks.

use super::{Actor, CommOrder, Conditions, Machine};
use crate::PortId;
use crate::plan::{Folded, Job};

impl<'j> Machine<'j> {
    /// The end of a run. It can be looked at, and not driven further.
    pub fn at_end(job: &'j Job<'j>, conditions: Conditions) -> Self {
        let mut machine = Self::new(job, conditions);
        match job.folded.as_deref().filter(|_| machine.is_symmetric()) {
            Some(folded) => machine.run_as(folded),
            None => machine.drain(),
        }
        machine
    }

    /// Whether nothing but the job itself tells ranks apart.
    fn is_symmetric(&self) -> bool {
        !self.has_choices
            && self.conditions.lost.is_none()
            && self.job.program.shared_threads.is_empty()
            && matches!(self.conditions.comm_order, CommOrder::FirstUse | CommOrder::Ignored)
    }

    fn run_as(&mut self, Folded { job: small, classes }: &Folded<'_>) {
        let mut model = Machine::new(small, self.conditions.clone());
        model.drain();
        let (job, ours, theirs) = (self.job, &mut self.counters, &model.counters);
        for rank in job.program.ranks() {
            for Actor { lane, .. } in model.actors_of(rank) {
                let (to, from) = (job.layout.lane(rank, lane), small.layout.lane(rank, lane));
                self.actors[to] = model.actors[from];
                ours.set(to, theirs.value(from));
            }
            for port in (0..job.plan(rank).ports.len()).map(PortId::new) {
                ours.set(
                    ours.ports + job.layout.port(rank, port),
                    theirs.value(theirs.ports + small.layout.port(rank, port)),
                );
            }
            let like = small.acting[classes.ranks[rank.index()] as usize];
            ours.set(ours.kernels + rank.index(), theirs.value(theirs.kernels + like.index()));
        }
        for (gate, &class) in classes.gates.iter().enumerate() {
            ours.set(ours.gates + gate, theirs.value(theirs.gates + class as usize));
        }
        for (cluster, &class) in classes.clusters.iter().enumerate() {
            let is_complete =
                theirs.value(theirs.clusters + class as usize) == small.clusters.sizes[class as usize];
            ours.set(ours.clusters + cluster, if is_complete { job.clusters.sizes[cluster] } else { 0 });
        }
        self.ready.clear();
        (self.moves, self.unfinished_lanes) = (model.moves, self.unfinished().count());
    }
}
