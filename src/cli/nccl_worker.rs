//! `collcheck nccl-worker`, which only `collcheck diff` and `collcheck doctor` start.

use std::path::PathBuf;

use collcheck_backend_nccl::{Controls, SoftwareHost};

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
    /// The most kernels that each runs at once
    #[arg(long, value_name = "N", requires = "image")]
    slots: Option<u32>,
    /// Whether kernels start in the order of their launches
    #[arg(long, requires = "image")]
    in_launch_order: bool,
    /// Whether freeing memory waits for the device
    #[arg(long, requires = "image")]
    free_waits: bool,
}

pub(super) fn run(args: &Args) -> ! {
    let &Args { slots, in_launch_order, free_waits, .. } = args;
    let controls = Controls { slots, in_launch_order, free_waits, ..Controls::default() };
    let host =
        |image| SoftwareHost { image, devices: args.devices, has_peer_access: args.peer_access, controls };
    collcheck_backend_nccl::serve(&args.library, args.device, args.image.clone().map(host).as_ref())
}
