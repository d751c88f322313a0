//! NVIDIA's wheels of NCCL, for the tests that need the real library.

use std::path::{Path, PathBuf};

/// The ends of the range that the software device is held to.
pub const OLDEST: &str = "2.28.9";
pub const NEWEST: &str = "2.32.7";
/// The last without `ncclAlltoAll`, `ncclGather` and `ncclScatter`.
pub const WITHOUT_EXCHANGES: &str = "2.27.7";

/// The folder with that version's `lib` and `include`, which `tests/run` installs.
pub fn folder(version: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in `tests`");
    let folder = root.join("target/nccl").join(version).join("nvidia/nccl");
    assert!(folder.is_dir(), "there is no NCCL {version}; run tests/run, on x86-64 Linux");
    folder
}

/// Its `libnccl.so.2`.
pub fn library(version: &str) -> PathBuf {
    folder(version).join("lib/libnccl.so.2")
}
