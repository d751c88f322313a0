//! What a supervisor needs in order to start workers.

use std::path::Path;
use std::process::Command;

use crate::protocol::Transport;

use crate::{Driver, Library, Placement, Unavailable, software};

/// A usable NCCL, and something to run it on.
pub struct Setup {
    pub library: Library,
    pub hardware: Hardware,
}

pub enum Hardware {
    /// At least one.
    Gpus(Driver),
    Software(software::Image),
}

impl Setup {
    /// For GPUs. It uses `library`, a file or its folder, if that is given, and otherwise searches.
    pub fn on_gpus(library: Option<&Path>) -> Result<Self, Unavailable> {
        // A wrong flag comes first, but nobody should install NCCL only to learn that it needs a GPU.
        let named = library.map(|path| Library::find(Some(path))).transpose()?;
        let driver = Driver::find()?;
        let library = named.map_or_else(|| Library::find(None), Ok)?;
        Ok(Self { library, hardware: Hardware::Gpus(driver) })
    }

    /// Whether this kind of machine can have the software device at all.
    pub fn software_is_possible() -> Result<(), Unavailable> {
        use std::env::consts::{ARCH, OS};
        if (OS, ARCH) == ("linux", "x86_64") {
            return Ok(());
        }
        Err(Unavailable::new(
            format!(
                "the software device is for x86-64 Linux, and this is {ARCH} {OS}: it rewrites calls in NVIDIA's library"
            ),
            "use such a machine or container, or `--backend gloo`",
        ))
    }

    pub fn on_software(library: Library) -> Result<Self, Unavailable> {
        Self::software_is_possible()?;
        let image = software::Image::of_library(&library.path)
            .map_err(|reason| Unavailable::new(reason, software::REMEDY))?;
        Ok(Self { library, hardware: Hardware::Software(image) })
    }

    /// The command that starts one worker. `exe` is the `collcheck` binary.
    pub fn worker_command(&self, exe: &Path, place: Placement) -> Command {
        let mut command = Command::new(exe);
        command.arg("nccl-worker").arg("--library").arg(&self.library.path);
        let devices = match &self.hardware {
            Hardware::Gpus(driver) => driver.gpus.len() as u32,
            Hardware::Software(image) => {
                let topology = place.topology.expect("a place on the software device has a topology");
                let devices = topology.devices_a_host(place.world_size);
                command.arg("--image").arg(image.path()).arg(format!("--devices={devices}"));
                command.args((topology.transport == Transport::P2p).then_some("--peer-access"));
                devices
            }
        };
        command.arg(format!("--device={}", place.local_rank % devices));
        place.apply(&mut command, place.local_size > devices);
        command
    }
}
