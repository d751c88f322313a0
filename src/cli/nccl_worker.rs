//! `collcheck nccl-worker`, which only `collcheck diff` starts.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The libnccl.so.2 to load
    #[arg(long, value_name = "PATH")]
    library: PathBuf,
    /// The index of the GPU to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
}

pub(super) fn run(args: &Args) -> ! {
    collcheck_backend_nccl::serve(&args.library, args.device)
}
