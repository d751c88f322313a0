//! Puts the device under a library, in this process alone. Nothing on disk changes.

use std::path::Path;

use crate::gpu::{Machine, Settings};
use crate::host::{self, Bell, Loaded};
use crate::{Fault, Image, api};

/// Call this once, before the first call of the library that `image` was made of. It loads the
/// library if nothing has. The error is in words for the user.
pub fn attach(library: &Path, image: &Image, settings: Settings) -> Result<(), String> {
    if !cfg!(target_arch = "x86_64") {
        return Err("the software device is for x86-64 alone".to_owned());
    }
    let (catalog, symbols) =
        image.contents().map_err(|cause| format!("cannot read the library's image: {cause}"))?;
    if !symbols.are_of(library) {
        return Err(format!("{} has changed since it was read", library.display()));
    }
    let loaded = Loaded::open(library)?;
    let bell = Bell::in_file(image.file()).map_err(|cause| format!("cannot map the job's bell: {cause}"))?;
    let kernels = symbols.stubs.iter().map(|&(stub, kernel)| (loaded.address(stub), kernel)).collect();
    Machine::start(settings, catalog, kernels, bell)?;

    // The runtime is linked statically, and would need a real driver's undocumented tables.
    // CUDA 13 gave this function's place to the one without a number.
    let is_cuda_12 = symbols.runtime.iter().any(|symbol| symbol.name == "cudaGraphAddDependencies_v2");
    loaded.redirect_functions(
        &symbols.runtime,
        if is_cuda_12 { api::function_of_cuda_12 } else { api::function },
    )?;
    loaded.redirect_imports(&symbols.imports, |name| {
        if api::is_call(name) { Some(api::function(name)) } else { host::replacement(name) }
    })
}

/// Runs `fork`, which returns what the C function does, and gives the child a device that works.
/// As with CUDA, the parent must not have given its own any work.
pub fn around_fork(fork: impl FnOnce() -> i32) -> i32 {
    let Some(machine) = crate::gpu::machine() else { return fork() };
    // No thread that the child lacks may hold one of these.
    let (memory, streams, mut sleepers) = (machine.memory_mut(), machine.streams(), host::sleepers());
    let child = fork();
    if child == 0 {
        sleepers.clear();
    }
    drop((memory, streams, sleepers));
    if child == 0 {
        Machine::start_engine().unwrap_or_else(|cause| machine.fail(Fault::Lacks(cause)));
    }
    child
}
