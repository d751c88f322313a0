//! Each rank's hash seed.

use std::collections::BTreeSet;
use std::fs;

use crate::{Ran, record, torch};

const SCRIPT: &str = "import os, pathlib, torch.distributed as dist
dist.init_process_group('nccl')
pathlib.Path(os.environ['RANK']).write_text(str(hash('loss')))
dist.barrier()";

/// One string's hash on each rank.
fn hashes(flags: &[&str], seed: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("hashes.py"), SCRIPT).unwrap();
    let mut command = record(torch::python(), folder.path(), flags);
    command.args(["--format=json", "--", "hashes.py"]).env("PYTHONHASHSEED", seed);
    let ranks = Ran::new(&mut command).expect(0, "safe").states().len();
    (0..ranks).map(|rank| fs::read_to_string(folder.path().join(rank.to_string())).unwrap()).collect()
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn ranks_differ_and_runs_repeat() {
    let apart = hashes(&["--ranks=4"], "random");
    assert_eq!(BTreeSet::from_iter(&apart).len(), 4);
    // Ranks share seeds in turn where there are too few, which this flag brings about at a small size.
    let shared = hashes(&["--ranks=5", "--shapes-only"], "");
    assert_eq!(shared, [&apart[..3], &apart[..2]].concat());
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn the_users_seed_holds_for_all() {
    assert_eq!(BTreeSet::from_iter(hashes(&["--ranks=3"], "0")).len(), 1);
}
