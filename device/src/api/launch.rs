//! Launching kernels. A kernel's handle is the address of the host function that names it.

#![allow(unsafe_code)]

use std::slice;
use std::sync::Arc;

use super::streams::Stream;
use super::{Error, Out, Result, calls, lacks, machine};
use crate::exec::{Launch, MOST_SHARED_BYTES, Shape, Touched};
use crate::gpu::{Owner, Work};
use crate::library::{Catalog, ItemId, Kernel};
use crate::ptx::Signature;

/// `dim3`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Sizes(pub [u32; 3]);

/// `CUlaunchConfig`
#[repr(C)]
struct Config {
    grid: Sizes,
    block: Sizes,
    shared_bytes: u32,
    stream: Stream,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// The start of `cudaFuncAttributes`.
#[repr(C)]
struct FunctionAttributes {
    /// Of static shared, constant and local memory.
    sizes: [u64; 3],
    most_threads: u32,
}

/// A list of pointers, one to each parameter's value.
pub type Arguments = *const *const u8;

/// `extra` is the driver's other way to pass parameters: pairs of a key and a value, which end with 0.
fn parameters(
    catalog: &Catalog,
    kernel: ItemId,
    arguments: Arguments,
    extra: *const [usize; 2],
) -> Result<Vec<u8>> {
    const BUFFER: usize = 1;
    const SIZE: usize = 2;
    if !extra.is_null() {
        // SAFETY: a list that starts with these keys has two pairs, which point to a buffer and to its size.
        return unsafe {
            let pointer = |index: usize, key| {
                ((*extra.add(index))[0] == key)
                    .then(|| std::ptr::with_exposed_provenance::<u8>((*extra.add(index))[1]))
            };
            match pointer(0, BUFFER).and_then(|buffer| Some((buffer, pointer(1, SIZE)?))) {
                Some((buffer, size)) => Ok(slice::from_raw_parts(buffer, *size.cast::<usize>()).to_vec()),
                None => lacks("a launch whose `extra` is not a buffer and its size".to_owned()),
            }
        };
    }
    let signature = catalog.text(kernel).and_then(|text| Signature::parse(&text));
    let signature = signature.unwrap_or_else(|cause| {
        lacks(format!("what it takes to read `{}`: {cause}", catalog.item(kernel).name))
    });
    if arguments.is_null() && !signature.parameters.is_empty() {
        return Err(Error::INVALID_VALUE);
    }
    let mut bytes = Vec::new();
    for (index, place) in signature.parameters.iter().enumerate() {
        bytes.resize(place.offset as usize, 0);
        // SAFETY: the caller gives a pointer for each of the kernel's parameters, to a value of its size.
        bytes.extend(unsafe { slice::from_raw_parts(*arguments.add(index), place.size_bytes as usize) });
    }
    Ok(bytes)
}

fn launch(handle: u64, config: &Config, arguments: Arguments, extra: *const [usize; 2]) -> Result {
    let Some(&kernel) = machine().kernels.get(&handle) else {
        lacks(format!("PTX for the kernel that the host function at {handle:#x} names"))
    };
    for index in 0..config.attribute_count as usize {
        // SAFETY: the config has that many attributes.
        match unsafe { (*config.attributes.add(index)).id } {
            // The size and the placing of clusters, the memory's domain, and a hint for NVLink. All
            // blocks of NCCL's launches are resident at once, and all memory is one domain.
            4 | 5 | 10 | 16 => {}
            id => lacks(format!("the launch attribute {id}")),
        }
    }
    let shape = Shape { grid: config.grid.0, block: config.block.0 };
    let launch = Launch {
        kernel,
        shape,
        shared_bytes: config.shared_bytes,
        parameters: parameters(&machine().catalog, kernel, arguments, extra)?,
    };
    submit(config.stream, launch, None)
}

fn submit(stream: Stream, launch: Launch, owner: Option<Owner>) -> Result {
    stream.wait_for_room();
    if launch.is_possible() { stream.submit(Work::Kernel(launch, owner)) } else { Err(Error::INVALID_VALUE) }
}

/// A launch of one of the program's own kernels, with the arguments of `cuLaunchKernel`.
pub struct OwnLaunch {
    pub shape: Shape,
    pub shared_bytes: u32,
    pub stream: u64,
    pub arguments: Arguments,
    pub extra: *const [usize; 2],
}

impl OwnLaunch {
    /// Returns CUDA's status. `on_end` is called on the device's thread each time that the kernel has run.
    ///
    /// # Safety
    /// The pointers must be as `cuLaunchKernel` requires for this kernel.
    pub unsafe fn submit(self, kernel: Kernel, on_end: impl Fn(Touched) + Send + Sync + 'static) -> u32 {
        let Self { shape, shared_bytes, stream, arguments, extra } = self;
        let owner = Owner { catalog: kernel.catalog, on_end: Arc::new(on_end) };
        super::status(|| {
            let parameters = parameters(kernel.catalog, kernel.id, arguments, extra)?;
            submit(Stream(stream), Launch { kernel: kernel.id, shape, shared_bytes, parameters }, Some(owner))
        })
    }
}

calls! {
    fn cudaGetFuncBySymbol(function: Out<u64>, symbol: u64) { function.set(symbol) }
    /// No memory is set aside for a kernel here, so all its sizes are 0. NCCL asks about all its
    /// kernels, and that one has no PTX matters only if it is launched.
    fn cudaFuncGetAttributes(attributes: Out<FunctionAttributes>) {
        attributes.set(FunctionAttributes { sizes: [0; 3], most_threads: 1024 })
    }
    fn cudaFuncSetAttribute(_: u64, attribute: u32, value: u32) {
        match attribute {
            // The most dynamic shared memory, which every launch may have, and a hint for the cache.
            8 if value > MOST_SHARED_BYTES => Err(Error::INVALID_VALUE),
            8 | 9 => Ok(()),
            _ => lacks(format!("the function attribute {attribute}")),
        }
    }

    fn cuLaunchKernelEx(config: Option<&Config>, function: u64, arguments: Arguments, extra: *const [usize; 2]) {
        launch(function, config.ok_or(Error::INVALID_VALUE)?, arguments, extra)
    }
    fn cudaLaunchKernel(function: u64, grid: Sizes, block: Sizes, arguments: Arguments, shared_bytes: usize, stream: Stream) {
        let shared_bytes = shared_bytes.try_into().map_err(|_| Error::INVALID_VALUE)?;
        let config = Config { grid, block, shared_bytes, stream, attributes: std::ptr::null(), attribute_count: 0 };
        launch(function, &config, arguments, std::ptr::null())
    }
}
