//! `collcheck nccl-worker`, which only `collcheck diff` and `collcheck doctor` start.

use std::path::PathBuf;

use collcheck_backend_nccl::SoftwareHost;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The libnccl.so.2 to load
    #[arg(long, value_name = "PATH")]
    library: PathBuf,
    /// The index of the device to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    /// Use the software device, with this image of the library
    #[arg(long, value_name = "PATH")]
    image: Option<PathBuf>,
    /// How many software devices the host has
    #[arg(long, value_name = "N", default_value_t = 1, requires = "image")]
    devices: u32,
    /// Whether they can reach one another's memory
    #[arg(long, requires = "image")]
    peer_access: bool,
}

pub(super) fn run(args: &Args) -> ! {
    let host = |image| SoftwareHost { image, devices: args.devices, has_peer_access: args.peer_access };
    collcheck_backend_nccl::serve(&args.library, args.device, args.image.clone().map(host).as_ref())
}
