//! NVIDIA's wheels of NCCL, for the tests that need the real library.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The ends of the range that the software device is held to.
pub const OLDEST: &str = "2.28.9";
pub const NEWEST: &str = "2.32.7";
/// The last without `ncclAlltoAll`, `ncclGather` and `ncclScatter`.
pub const WITHOUT_EXCHANGES: &str = "2.27.7";

/// The folder with that version's `lib` and `include`, which `tests/fetch-nccl` installs. Without it
/// the test says that it is skipped, or fails if `COLLCHECK_REQUIRE_NCCL` is set.
pub fn folder(version: &str) -> Option<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in `tests`");
    let folder = root.join("target/nccl").join(version).join("nvidia/nccl");
    let is_usable = cfg!(all(target_os = "linux", target_arch = "x86_64")) && folder.is_dir();
    if !is_usable {
        assert!(
            env::var_os("COLLCHECK_REQUIRE_NCCL").is_none(),
            "COLLCHECK_REQUIRE_NCCL is set, and there is no NCCL {version}"
        );
        // The test harness would swallow `eprintln!`.
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        _ = writeln!(
            io::stderr(),
            "SKIPPED {test}: it needs x86-64 Linux and NCCL {version}; run tests/fetch-nccl"
        );
    }
    is_usable.then_some(folder)
}

/// Its `libnccl.so.2`.
pub fn library(version: &str) -> Option<PathBuf> {
    Some(folder(version)?.join("lib/libnccl.so.2"))
}
