//! Transports, hosts, algorithms, protocols and channels. NCCL's own log shows that each was used.

use std::collections::BTreeSet;

use crate::device::{Device, Ran};

/// Counts that end in the middle of a word, and that take several steps of a connection.
fn collectives(ranks: u32) -> String {
    format!(
        "ranks {ranks}
        for k in 0..2 {{
          let count = 5 + k * 100000
          all_reduce world count=count dtype=i8
          all_gather world count=count dtype=f16
          reduce_scatter world count=count dtype=i32 op=max
        }}
        all_to_all world count=1001"
    )
}

fn logged(device: &Device, ranks: u32, flags: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command =
        device.with_file(&collectives(ranks), &format!("--modes=cold --show-worker-output {flags}"));
    command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "INIT,NET,SHM,P2P,TUNING")]);
    let ran = Ran::of(command.envs(variables.iter().copied()));
    assert_eq!(ran.agrees("safe", "finished")["elements"]["unchecked"], 0);
    ran
}

/// The distinct starts, of so many words, of what follows `mark` in the log.
fn after(ran: &Ran, mark: &str, words: usize) -> String {
    let found = ran.stderr.lines().filter_map(|line| line.split_once(mark));
    let found: BTreeSet<_> =
        found.map(|(_, rest)| rest.split([' ', '/']).take(words).collect::<Vec<_>>().join(" ")).collect();
    Vec::from_iter(found).join(", ")
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn each_transport_is_the_one_that_nccl_uses_whatever_the_users_variables() {
    let contrary = [("NCCL_P2P_DISABLE", "1"), ("NCCL_SHM_DISABLE", "1"), ("NCCL_HOSTID", "mine")];
    for device in Device::both() {
        for (flags, transports, nodes) in [
            ("--transport=socket", "NET", "4"),
            ("--transport=shm", "SHM", "1"),
            ("--transport=p2p", "P2P", "1"),
            ("--transport=shm --ranks-per-host=3", "NET, SHM", "2"),
            ("--transport=p2p --ranks-per-host=2", "NET, P2P", "2"),
        ] {
            let ran = logged(&device, 4, flags, &contrary);
            assert_eq!(
                [after(&ran, "] via ", 1), after(&ran, " nNodes ", 1)],
                [transports, nodes],
                "{flags}"
            );
        }
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn every_algorithm_and_protocol() {
    for device in Device::both() {
        for (algorithms, protocol, transport, used) in [
            ("Ring", "LL", "socket", "RING proto LL"),
            ("Ring", "LL128", "p2p", "RING proto LL128"),
            ("Ring", "Simple", "shm", "RING proto SIMPLE"),
            ("Ring;allreduce:Tree", "LL", "p2p", "RING proto LL, TREE proto LL"),
            ("Ring;allreduce:Tree", "LL128", "shm", "RING proto LL128, TREE proto LL128"),
            ("PAT;allreduce:Tree", "Simple", "socket", "PAT proto SIMPLE, TREE proto SIMPLE"),
        ] {
            let variables = [("NCCL_ALGO", algorithms), ("NCCL_PROTO", protocol)];
            let ran = logged(&device, 5, &format!("--transport={transport}"), &variables);
            assert_eq!(after(&ran, " Bytes -> Algo ", 3), used);
        }
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn two_channels_unless_more_are_asked_for() {
    let device = Device::newest();
    for (variables, channels) in
        [(&[][..], " 2 coll channels"), (&[("NCCL_MIN_NCHANNELS", "8")], " 8 coll channels")]
    {
        assert!(logged(&device, 3, "--transport=p2p", variables).stderr.contains(channels), "{channels}");
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn memory_is_shared_without_cumem_too() {
    let device = Device::newest();
    let variables = [("NCCL_CUMEM_ENABLE", "0"), ("NCCL_CUMEM_HOST_ENABLE", "0")];
    assert_eq!(after(&logged(&device, 2, "--transport=p2p", &variables), "] via ", 2), "P2P IPC");
    assert_eq!(after(&logged(&device, 2, "--transport=shm", &variables), "] via ", 1), "SHM");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn sixteen_ranks() {
    let device = Device::newest();
    assert_eq!(after(&logged(&device, 16, "--transport=shm --ranks-per-host=4", &[]), " nNodes ", 1), "4");
}
