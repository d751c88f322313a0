//! The variables that a worker runs under. NCCL reads most of them once a process.

use std::process::Command;

use crate::Controls;
use crate::protocol::Transport;

/// Where one worker stands in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub rank: u32,
    pub world_size: u32,
    /// Its index among the workers of its node.
    pub local_rank: u32,
    /// The number of workers on its node. If that is all of them, they use loopback alone.
    pub local_size: u32,
    /// Whether collectives connect at init, and not at first use.
    pub warm: bool,
    /// For the software device alone.
    pub topology: Option<Topology>,
}

/// The machines that the software device poses as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    /// Within a host. Between hosts there are sockets.
    pub transport: Transport,
    /// For shared and peer memory. With sockets, each rank is a host.
    pub most_ranks_a_host: u32,
    pub controls: Controls,
    /// Whether a worker may drive several ranks. Then it sees a device for every rank, and with sockets it is one host.
    pub shares_threads: bool,
}

impl Topology {
    /// NCCL refuses a host with more devices.
    pub const MOST_RANKS_A_HOST: u32 = 32;

    pub fn new(transport: Transport, most_ranks_a_host: u32) -> Self {
        Self { transport, most_ranks_a_host, controls: Controls::default(), shares_threads: false }
    }

    pub(crate) fn devices_a_host(self, world_size: u32) -> u32 {
        match self.transport {
            _ if self.shares_threads => world_size,
            Transport::Socket => 1,
            _ => self.most_ranks_a_host.min(world_size),
        }
    }
}

impl Placement {
    /// Sets the variables for a worker in this place.
    pub fn apply(self, command: &mut Command, shares_gpus: bool) {
        // These would override a communicator's `nonblocking`, and give all communicators one id.
        command.env_remove("NCCL_COMM_BLOCKING").env_remove("NCCL_COMM_ID");
        command.env("NCCL_RUNTIME_CONNECT", if self.warm { "0" } else { "1" });

        // Loading a kernel at its first launch can wait for those that are running, and streams that
        // share a hardware queue wait for one another. A schedule asks for neither.
        suggest(command, "CUDA_MODULE_LOADING", "EAGER");
        suggest(command, "CUDA_DEVICE_MAX_CONNECTIONS", "32");

        if self.local_size >= self.world_size {
            command.envs([
                ("NCCL_NET", "Socket"),
                ("NCCL_SOCKET_IFNAME", "=lo"),
                ("NCCL_SOCKET_FAMILY", "AF_INET"),
                ("NCCL_IB_DISABLE", "1"),
                ("NCCL_OOB_NET_ENABLE", "0"),
            ]);
            suggest(command, "NCCL_NET_PLUGIN", "none");
            suggest(command, "NCCL_RAS_ENABLE", "0");
        }
        if let Some(topology) = self.topology {
            let host = match topology.transport {
                Transport::Socket => self.rank,
                _ => self.rank / topology.devices_a_host(self.world_size),
            };
            self.pose_as_host(command, host, topology.transport);
            // A run is reported under its transport, so no variable of the user's may change that.
            command.env_remove("NCCL_TOPO_FILE").env("NCCL_P2P_LEVEL", "SYS");
            // Each channel costs memory and time. NCCL takes the minimum to be at most the maximum.
            if ["NCCL_MIN_NCHANNELS", "NCCL_MIN_CTAS"].iter().all(|name| std::env::var_os(name).is_none()) {
                suggest(command, "NCCL_MAX_NCHANNELS", "2");
            }
            topology.controls.apply(command);
        } else if shares_gpus {
            // NCCL refuses two ranks with one bus id only if their hosts are the same too
            // (`initTransportsRank` in its init.cc). So each poses as a host, and they meet by network.
            self.pose_as_host(command, self.rank, Transport::Socket);
        }
    }

    fn pose_as_host(self, command: &mut Command, host: u32, transport: Transport) {
        let disabled = |is_disabled| if is_disabled { "1" } else { "0" };
        command.env("NCCL_HOSTID", format!("collcheck-host-{host}"));
        command.envs([
            ("NCCL_P2P_DISABLE", disabled(transport != Transport::P2p)),
            ("NCCL_SHM_DISABLE", disabled(transport != Transport::Shm)),
            ("NCCL_NVLS_ENABLE", "0"),
            ("NCCL_MNNVL_ENABLE", "0"),
        ]);
    }
}

/// Sets a variable unless the user has.
fn suggest(command: &mut Command, name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        command.env(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `None` if the user's value would reach the worker.
    fn value(world_size: u32, shares_gpus: bool, rank: u32, name: &str) -> Option<String> {
        let mut command = Command::new("worker");
        Placement { rank, world_size, local_rank: rank, local_size: 2, warm: rank == 1, topology: None }
            .apply(&mut command, shares_gpus);
        let (_, value) = command.get_envs().find(|(other, _)| *other == name)?;
        Some(value.map_or("removed".into(), |value| value.to_string_lossy().into_owned()))
    }

    #[test]
    fn only_a_job_on_one_node_is_held_to_loopback() {
        assert_eq!(value(2, false, 0, "NCCL_SOCKET_IFNAME").as_deref(), Some("=lo"));
        assert_eq!(value(4, false, 0, "NCCL_SOCKET_IFNAME"), None);
        assert_eq!(value(4, false, 0, "NCCL_COMM_ID").as_deref(), Some("removed"));
    }

    #[test]
    fn only_ranks_that_share_a_gpu_pose_as_hosts() {
        assert_ne!(value(2, true, 0, "NCCL_HOSTID"), value(2, true, 1, "NCCL_HOSTID"));
        assert_eq!([value(2, false, 0, "NCCL_HOSTID"), value(2, false, 0, "NCCL_P2P_DISABLE")], [None, None]);
    }

    #[test]
    fn only_a_warm_worker_connects_at_init() {
        assert_eq!([0, 1].map(|rank| value(2, false, rank, "NCCL_RUNTIME_CONNECT").unwrap()), ["1", "0"]);
    }
}
