//! One rank for each class of ranks that no run can tell apart.
//!
//! Two ranks are alike if they have the same plan and, port by port, wait for ranks that are alike.
//! Every wait is for all of some set, so it is the set of classes that counts and not their sizes.
//! With no choice to make, like ranks then end in the same state: this is the coarsest bisimulation,
//! found by colour refinement. Folding changes no result.

use std::hash::Hash;

use super::{Job, Wire};
use crate::{CommRank, IndexSet, PortId, WorldRank};

/// Stands for a counterpart that is not there.
const NOBODY: u32 = u32::MAX;
/// Stands for a root that is the rank itself.
const ITSELF: u32 = u32::MAX - 1;

/// A job in which like ranks share their lanes and ports, and only the first of them acts.
#[derive(Debug)]
pub(crate) struct Folded<'p> {
    pub job: Job<'p>,
    pub classes: Classes,
}

/// For each rank, gate and cluster, a number that is equal for those that are alike.
#[derive(Debug)]
pub(crate) struct Classes {
    pub ranks: Vec<u32>,
    pub gates: Vec<u32>,
    pub clusters: Vec<u32>,
    /// By class: how many classes must come, counting one for any that never will.
    pub gate_sizes: Vec<u32>,
    pub cluster_sizes: Vec<u32>,
}

/// Numbers the keys in the order of their first appearance.
fn number<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> (Vec<u32>, IndexSet<K>) {
    let mut seen = IndexSet::default();
    (keys.map(|key| seen.insert_full(key).0 as u32).collect(), seen)
}

fn set<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

impl Classes {
    /// `None` if it would take more than about `effort` steps, or would not halve the ranks.
    pub fn find(job: &Job<'_>, mut effort: u64) -> Option<Self> {
        if 2 * job.plans.len() > job.program.world_size() {
            return None;
        }
        let roots: Vec<_> = job
            .plans
            .iter()
            .map(|plan| {
                let rooted = plan.ops.iter().filter(|op| op.verb.has_root());
                set(rooted.map(|op| (op.port, op.root)))
            })
            .collect();
        let mut ranks: Vec<u32> = job.program.ranks().map(|rank| job.plan_index(rank) as u32).collect();
        let mut count = job.plans.len();
        loop {
            let members = job.gate_sizes.iter().map(|&size| size as usize);
            let rooted = job.program.ranks().map(|rank| roots[job.plan_index(rank)].len());
            effort = effort.checked_sub(
                (ranks.len() + job.layout.ports + members.chain(rooted).sum::<usize>()) as u64,
            )?;
            if 2 * count > ranks.len() {
                return None;
            }
            let class_at = |comm, member: WorldRank, port| {
                job.port_on(comm, member, port).map_or(NOBODY, |_| ranks[member.index()])
            };
            let (gates, gate_keys) = number(job.gates.iter().map(|gate| {
                let members = job.awaited_at(gate.among, gate.port);
                (gate.port, set(members.map(|member| class_at(gate.among, member, gate.port))))
            }));
            let (clusters, cluster_keys) = number(job.clusters.all.iter().map(|cluster| {
                let never = cluster.unanswered.first().map(|_| (NOBODY, 0));
                set(cluster.kernels.iter().map(|&(rank, kernel)| (ranks[rank.index()], kernel)).chain(never))
            }));
            let (finer, keys) = number(job.program.ranks().map(|rank| {
                let plan = job.plan(rank);
                let across = (0..plan.ports.len()).map(|port| match job.wire(rank, PortId::new(port)) {
                    Wire::Gate(gate) => gates[gate as usize],
                    Wire::Peer(peer, port) => port.map_or(NOBODY, |_| ranks[peer.index()]),
                });
                let root = |&(port, root): &(PortId, CommRank)| {
                    let (port, comm) = (plan.port(port).0, job.comm(rank, plan.port(port).0.comm));
                    let root = job.program.comms.members(comm)[root.index()];
                    if root == rank { ITSELF } else { class_at(comm, root, port) }
                };
                let linked =
                    plan.linking.iter().filter_map(|&kernel| job.clusters.of(rank, plan.kernel(kernel)));
                let own = std::iter::once(ranks[rank.index()]);
                own.chain(across)
                    .chain(roots[job.plan_index(rank)].iter().map(root))
                    .chain(linked.map(|cluster| clusters[cluster as usize]))
                    .collect::<Vec<_>>()
            }));
            if keys.len() == count {
                let gate_sizes = gate_keys.iter().map(|key| key.1.len() as u32).collect();
                let cluster_sizes = cluster_keys.iter().map(|key| key.len() as u32).collect();
                return Some(Self { ranks: finer, gates, clusters, gate_sizes, cluster_sizes });
            }
            (ranks, count) = (finer, keys.len());
        }
    }
}
