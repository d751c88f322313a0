//! The worker's use of the software device.

use std::path::Path;

use crate::protocol::{Cause, Probe, Reply};
pub use collcheck_device::Image;
use collcheck_device::{Fault, Policy, Settings};
pub(crate) use collcheck_device::{Timer, hold, keep_shared_memory_nameless, pause};

use crate::channel::Channel;
use crate::{Driver, SoftwareHost, Unavailable};

pub(crate) const REMEDY: &str =
    "use one of NVIDIA's wheels from 2.28.9 on, for example with `--nccl-version 2.32.7`";

/// Puts the device under the library, and returns it as the driver. Its faults go to the supervisor.
pub(crate) fn attach(
    library: &Path,
    host: &SoftwareHost,
    channel: &'static Channel,
) -> Result<Driver, Unavailable> {
    let on_fault = Box::new(|fault: Fault| {
        channel.send(&match fault {
            Fault::Kernel { .. } => Reply::Failed { call: None, message: fault.to_string(), cause: Cause::Fault },
            Fault::Lacks(_) => Reply::Unavailable {
                reason: fault.to_string(),
                remedy: "this says nothing about the schedule; try NCCL 2.28.9 to 2.32 with no NCCL_ variable set, or a GPU".to_owned(),
            },
        })
    });
    let settings = Settings {
        devices: host.devices,
        has_peer_access: host.has_peer_access,
        policy: Policy {
            kernel_slots: host.controls.slots.map(|count| count as usize),
            in_launch_order: host.controls.in_launch_order,
            free_waits: host.controls.free_waits,
            queue_depth: host.controls.free_waits.then_some(collcheck_sim::plan::QUEUE_DEPTH as usize),
        },
        on_fault,
    };
    let image =
        Image::open(&host.image).map_err(|cause| format!("cannot open {}: {cause}", host.image.display()));
    let attached = image.and_then(|image| collcheck_device::attach(library, &image, settings));
    attached.map_err(|reason| Unavailable::new(reason, REMEDY))?;
    Driver::start(|name| Some(collcheck_device::function(name)), false)
}

pub(crate) fn answer(round: u64, probe: Probe) -> Reply {
    match probe {
        Probe::Look => {}
        Probe::Stir => collcheck_device::stir(),
        Probe::Hurry => collcheck_device::hurry(),
    }
    let collcheck_device::Activity { moves, is_still } = collcheck_device::activity();
    Reply::Activity { round, moves, is_still }
}
