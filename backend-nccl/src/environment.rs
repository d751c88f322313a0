//! The variables that a worker runs under. NCCL reads most of them once a process.

use std::process::Command;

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
}

pub(crate) fn apply(command: &mut Command, place: Placement, shares_gpus: bool) {
    // These would override a communicator's `nonblocking`, and give all communicators one id.
    command.env_remove("NCCL_COMM_BLOCKING").env_remove("NCCL_COMM_ID");
    command.env("NCCL_RUNTIME_CONNECT", if place.warm { "0" } else { "1" });

    // Loading a kernel at its first launch can wait for those that are running, and streams that
    // share a hardware queue wait for one another. A schedule asks for neither.
    suggest(command, "CUDA_MODULE_LOADING", "EAGER");
    suggest(command, "CUDA_DEVICE_MAX_CONNECTIONS", "32");

    if place.local_size >= place.world_size {
        command.envs([
            ("NCCL_NET", "Socket"),
            ("NCCL_SOCKET_IFNAME", "=lo"),
            ("NCCL_SOCKET_FAMILY", "AF_INET"),
            ("NCCL_IB_DISABLE", "1"),
            ("NCCL_OOB_NET_ENABLE", "0"),
            ("NCCL_RAS_ENABLE", "0"),
        ]);
        suggest(command, "NCCL_NET_PLUGIN", "none");
    }
    if shares_gpus {
        // NCCL refuses two ranks with one bus id only if their hosts are the same too
        // (`initTransportsRank` in its init.cc). So each poses as a host, and they meet by network.
        command.env("NCCL_HOSTID", format!("collcheck-rank-{}", place.rank));
        command.envs([
            ("NCCL_P2P_DISABLE", "1"),
            ("NCCL_SHM_DISABLE", "1"),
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
