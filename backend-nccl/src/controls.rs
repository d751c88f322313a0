//! What a run on the software device withholds, by the device's choices and NCCL's own variables.

use std::process::Command;

/// The default withholds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    /// The most kernels that a device runs at once.
    pub slots: Option<u32>,
    /// Whether kernels start in the order of their launches.
    pub in_launch_order: bool,
    /// Whether freeing memory waits for all work on the device, and a launch for room in its queue.
    pub free_waits: bool,
    /// Whether an `abort` over peer memory waits for its peers on every version, and not only on 2.32.
    pub abort_waits: bool,
    pub one_channel: bool,
    /// The size of each link's buffer, a power of two.
    pub link_bytes: Option<u64>,
    /// For `all_reduce`, `all_gather` and `reduce_scatter`, whether it leaves the ring for a tree or for
    /// PAT. Each algorithm connects at its own first use.
    pub off_the_ring: Option<[bool; 3]>,
    /// Whether members compare each collective's arguments, and so wait for one another at every launch.
    /// NCCL does that from 2.29.7 (`ncclArgsGlobalCheck`).
    pub checks_collectives: bool,
    /// Whether NCCL leaves a communicator's replays and plain launches unordered, and the kernels within a graph.
    pub without_graph_mixing: bool,
    pub without_graph_ordering: bool,
}

impl Controls {
    /// NCCL's variables.
    pub fn variables(self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        variables.extend(self.abort_waits.then(|| ("NCCL_CUMEM_HOST_ENABLE", "0".to_owned())));
        variables.extend(self.without_graph_mixing.then(|| ("NCCL_GRAPH_MIXING_SUPPORT", "0".to_owned())));
        variables.extend(self.without_graph_ordering.then(|| ("NCCL_GRAPH_STREAM_ORDERING", "0".to_owned())));
        variables.extend(self.checks_collectives.then(|| ("NCCL_CHECK_MODE", "DEBUG_GLOBAL".to_owned())));
        if self.one_channel {
            variables.extend(["NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"].map(|name| (name, "1".to_owned())));
        }
        if let Some(size_bytes) = self.link_bytes {
            let chunks = ["NCCL_P2P_NET_CHUNKSIZE", "NCCL_P2P_PCI_CHUNKSIZE"];
            variables
                .extend([("NCCL_PROTO", "Simple".to_owned()), ("NCCL_BUFFSIZE", size_bytes.to_string())]);
            variables.extend(chunks.map(|name| (name, (size_bytes / 8).to_string())));
        }
        if let Some(is_off) = self.off_the_ring {
            let others = [";allreduce:Tree", ";allgather:PAT", ";reducescatter:PAT"].into_iter().zip(is_off);
            let others: String = others.filter_map(|(rule, is_off)| is_off.then_some(rule)).collect();
            variables.push(("NCCL_ALGO", format!("Ring{others}")));
        }
        variables
    }

    /// For a worker's command. They take the place of the user's variables.
    pub(crate) fn apply(self, command: &mut Command) {
        command.envs(self.variables());
        command.args(self.slots.map(|count| format!("--slots={count}")));
        command.args(self.in_launch_order.then_some("--in-launch-order"));
        command.args(self.free_waits.then_some("--free-waits"));
    }
}
