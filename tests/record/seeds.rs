//! Each rank's hash seed.

use std::collections::BTreeSet;
use std::fs;

use crate::{Ran, record, torch};

const SCRIPT: &str = "import os, pathlib, torch.distributed as dist
dist.init_process_group('nccl')
pathlib.Path(os.environ['RANK']).write_text(str(hash('loss')))
dist.barrier()";

/// One string's hash on each rank.
fn hashes(python: &str, ranks: usize, seed: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("hashes.py"), SCRIPT).unwrap();
    let mut command =
        record(python, folder.path(), &["--format=json", &format!("--ranks={ranks}"), "--", "hashes.py"]);
    Ran::new(command.env("PYTHONHASHSEED", seed)).expect(0, "safe");
    (0..ranks).map(|rank| fs::read_to_string(folder.path().join(rank.to_string())).unwrap()).collect()
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn ranks_differ_and_runs_repeat() {
    let python = torch::python();
    let many = hashes(python, 19, "");
    assert_eq!(BTreeSet::from_iter(&many[..17]).len(), 17);
    assert_eq!(many[17..], many[..2]);
    assert_eq!(hashes(python, 2, "random"), many[..2]);
}

#[test]
#[ignore = "needs PyTorch: run tests/run"]
fn the_users_seed_holds_for_all() {
    let python = torch::python();
    assert_eq!(BTreeSet::from_iter(hashes(python, 3, "0")).len(), 1);
}
