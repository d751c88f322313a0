//! Kernels that connect together.
//!
//! The first message between two ranks holds both hosts until the other has come
//! (`ncclTransportP2pSetup`), and a launch sets up all its links at once. So the kernels that new
//! links join, directly or not, form a cluster that connects as one.

use petgraph::unionfind::UnionFind;

use super::fold::Classes;
use super::{Job, Kernel, Wire};
use crate::{OpId, PortId, WorldRank};

#[derive(Debug, Default)]
pub(crate) struct Clusters {
    /// Where each rank's linking kernels start in `cluster_of`.
    first: Vec<usize>,
    cluster_of: Vec<u32>,
    pub all: Vec<Cluster>,
    /// How many must come before each connects, counting those that never will.
    pub sizes: Vec<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub kernels: Vec<(WorldRank, u32)>,
    /// First messages with no counterpart. One is enough that the cluster never connects.
    pub unanswered: Vec<(WorldRank, OpId)>,
}

impl Clusters {
    pub fn new(job: &Job<'_>) -> Self {
        let mut clusters = Self::default();
        let mut nodes = Vec::new();
        for rank in job.program.ranks() {
            clusters.first.push(nodes.len());
            nodes.extend(job.plan(rank).linking.iter().map(|&kernel| (rank, kernel)));
        }
        let first_message = |rank, port| {
            let plan = job.plan(rank);
            let op = plan.port(port).1.new_link?;
            Some((op, clusters.node(rank, plan.kernel(plan.op(op).kernel))?))
        };
        let mut sets = UnionFind::new(nodes.len());
        let mut unanswered = Vec::new();
        for rank in job.program.ranks().filter(|&rank| !job.plan(rank).linking.is_empty()) {
            for port in (0..job.plan(rank).ports.len()).map(PortId::new) {
                match (first_message(rank, port), job.wire(rank, port)) {
                    (Some((op, node)), Wire::Peer(_, None)) => unanswered.push((node, rank, op)),
                    (Some((_, node)), Wire::Peer(peer, Some(opposite))) => {
                        first_message(peer, opposite)
                            .into_iter()
                            .for_each(|(_, other)| _ = sets.union(node, other));
                    }
                    _ => {}
                }
            }
        }
        let mut numbers = vec![None; nodes.len()];
        for (node, root) in nodes.into_iter().zip(sets.into_labeling()) {
            let cluster = *numbers[root].get_or_insert_with(|| {
                clusters.all.push(Cluster::default());
                clusters.all.len() - 1
            });
            clusters.all[cluster].kernels.push(node);
            clusters.cluster_of.push(cluster as u32);
        }
        for (node, rank, op) in unanswered {
            clusters.all[clusters.cluster_of[node] as usize].unanswered.push((rank, op));
        }
        let size = |cluster: &Cluster| (cluster.kernels.len() + cluster.unanswered.len()) as u32;
        Self { sizes: clusters.all.iter().map(size).collect(), ..clusters }
    }

    /// With each cluster's class in its place, and no lists of kernels.
    pub fn folded(&self, classes: &Classes) -> Self {
        let cluster_of = self.cluster_of.iter().map(|&cluster| classes.clusters[cluster as usize]).collect();
        Self { first: self.first.clone(), cluster_of, all: Vec::new(), sizes: classes.cluster_sizes.clone() }
    }

    fn node(&self, rank: WorldRank, kernel: &Kernel) -> Option<usize> {
        Some(self.first[rank.index()] + kernel.linking? as usize)
    }

    pub fn of(&self, rank: WorldRank, kernel: &Kernel) -> Option<u32> {
        self.node(rank, kernel).map(|node| self.cluster_of[node])
    }
}
