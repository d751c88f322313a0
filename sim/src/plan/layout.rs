//! Where each rank's lanes and ports are among those of all ranks.

use super::{MANY_LANES, Plan};
use crate::{LaneId, PortId, WorldRank};

/// Ranks move in step with one another. So where they have many lanes, the same lane of all ranks lies
/// together, and likewise the same port. Elsewhere each rank's own lie together.
#[derive(Debug)]
pub(crate) struct Layout {
    /// By rank.
    starts: Vec<Start>,
    /// From one of a rank's lanes or ports to its next.
    stride: usize,
    /// These count the gaps too, which ranks with fewer lanes or ports leave.
    pub lanes: usize,
    pub ports: usize,
}

#[derive(Clone, Copy, Debug)]
struct Start {
    plan: u32,
    lane: usize,
    port: usize,
}

impl Layout {
    pub fn new(plans: &[Plan], plan_of: &[u32]) -> Self {
        let (mut starts, mut lanes, mut ports) = (Vec::with_capacity(plan_of.len()), 0, 0);
        for &plan in plan_of {
            starts.push(Start { plan, lane: lanes, port: ports });
            lanes += plans[plan as usize].lanes.len();
            ports += plans[plan as usize].ports.len();
        }
        let most = |count: fn(&Plan) -> usize| plans.iter().map(count).max().unwrap_or(0);
        let (most_lanes, most_ports) = (most(|plan| plan.lanes.len()), most(|plan| plan.ports.len()));
        let stride = plan_of.len();
        if most_lanes <= MANY_LANES || 4 * (most_lanes + most_ports) * stride > 5 * (lanes + ports) {
            return Self { starts, stride: 1, lanes, ports };
        }
        starts.iter_mut().enumerate().for_each(|(rank, start)| (start.lane, start.port) = (rank, rank));
        Self { starts, stride, lanes: most_lanes * stride, ports: most_ports * stride }
    }

    /// For a layout of one rank of each class: all ranks of a class then have that one's places.
    #[must_use]
    pub fn shared_by(self, classes: &[u32]) -> Self {
        Self { starts: classes.iter().map(|&class| self.starts[class as usize]).collect(), ..self }
    }

    pub fn is_interleaved(&self) -> bool {
        self.stride > 1
    }

    #[inline]
    pub fn plan(&self, rank: WorldRank) -> usize {
        self.starts[rank.index()].plan as usize
    }

    #[inline]
    pub fn lane(&self, rank: WorldRank, lane: LaneId) -> usize {
        self.starts[rank.index()].lane + lane.index() * self.stride
    }

    #[inline]
    pub fn port(&self, rank: WorldRank, port: PortId) -> usize {
        self.starts[rank.index()].port + port.index() * self.stride
    }

    /// Visits so many lanes or ports of each of these ranks, in the order in which they lie.
    pub fn each(
        &self,
        ranks: &[WorldRank],
        count: impl Fn(WorldRank) -> usize,
        mut visit: impl FnMut(WorldRank, usize),
    ) {
        if !self.is_interleaved() {
            return ranks.iter().for_each(|&rank| (0..count(rank)).for_each(|index| visit(rank, index)));
        }
        let counts = Vec::from_iter(ranks.iter().map(|&rank| (rank, count(rank))));
        for index in 0..counts.iter().map(|&(_, count)| count).max().unwrap_or(0) {
            counts.iter().filter(|&&(_, count)| index < count).for_each(|&(rank, _)| visit(rank, index));
        }
    }
}
