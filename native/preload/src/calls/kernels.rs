//! The program's own kernels. On the software device they run from their PTX, and what they touch is noted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use collcheck_device::exec::{Shape, Touched};
use collcheck_device::library::{Kernel, Module, functions};
use collcheck_device::{Arguments, OwnLaunch};
use collcheck_notes::{Cause, Note, What};

use super::{Call, Pointer, current_device, enter, noted, passed_on};
use crate::lookup::next;
use crate::objects::Object;
use crate::process::{SOFTWARE, process};
use crate::{lock, objects, software};

/// Of one run's reads, and of its writes.
const MOST_RANGES: usize = 1024;
const NOT_FOUND: u32 = 500;
const FILE_NOT_FOUND: u32 = 301;
pub(super) const WITH_PTX: &str =
    "build it with PTX, as `nvcc -gencode arch=compute_80,code=compute_80` does";

/// `dim3`
#[derive(Clone, Copy)]
#[repr(C)]
struct Sizes([u32; 3]);

/// `cudaLaunchConfig_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: Sizes,
    block: Sizes,
    shared_bytes: u64,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

/// A kernel's name, and its PTX or why it has none.
type Named = (String, Result<Kernel, String>);

/// By handle. The runtime's handle is its host function.
static KERNELS: Mutex<BTreeMap<u64, Named>> = Mutex::new(BTreeMap::new());
/// By the driver's handle, or by where its file is loaded.
static MODULES: Mutex<BTreeMap<u64, Result<Module, String>>> = Mutex::new(BTreeMap::new());
/// The names that the runtime was told. A static one in a library is told before it can be redirected.
static REGISTERED: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());
/// Those that have been given a kernel, each with its process.
static DEVICES: Mutex<BTreeSet<(u32, u32)>> = Mutex::new(BTreeSet::new());

/// For handles and launches. No file is loaded at so low an address.
pub(super) fn new_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, SeqCst) + 1
}

pub(super) fn text(pointer: Pointer<c_char>) -> String {
    if pointer.0.is_null() {
        return String::new();
    }
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(pointer.0) }.to_string_lossy().into_owned()
}

fn kernel_in(module: &Result<Module, String>, name: &str) -> Result<Kernel, String> {
    let module = module.as_ref().map_err(|cause| format!("whose code cannot be read: {cause}"))?;
    module
        .kernel(name)
        .ok_or_else(|| format!("which has no PTX, or shares its name with another; {WITH_PTX}"))
}

pub(super) fn module_of(object: &Object) -> Result<Module, String> {
    let read = || Module::of_file(&File::open(&object.path).map_err(|cause| cause.to_string())?);
    lock(&MODULES).entry(object.base).or_insert_with(read).clone()
}

fn of_host_function(address: u64) -> Option<Named> {
    let object = objects::at(address)?;
    let file = File::open(&object.path).ok()?;
    let symbol = || {
        let mut symbols = functions(&file).ok()?.into_iter();
        Some(symbols.find(|symbol| object.base + symbol.address == address)?.name)
    };
    let registered = lock(&REGISTERED).get(&address).cloned();
    let name = registered.or_else(symbol)?;
    let module = module_of(&object);
    // A host function that is `static` has an `L` in its name, which the kernel's lacks.
    let others = name.match_indices('L').map(|(at, _)| [&name[..at], &name[at + 1..]].concat());
    let kernel =
        others.fold(kernel_in(&module, &name), |found, other| found.or_else(|_| kernel_in(&module, &other)));
    Some((name, kernel))
}

fn launch(call: &Call, handle: u64, launch: OwnLaunch) -> u32 {
    let (id, stream) = (new_number(), launch.stream);
    if SOFTWARE.is_none() {
        return call.then(|| What::Kernel { id, name: String::new(), stream });
    }
    let known = lock(&KERNELS).get(&handle).cloned();
    let Some((name, kernel)) = known.or_else(|| of_host_function(handle)) else {
        software::stop(Cause::Unsupported, "a kernel whose name cannot be found; do not strip the program")
    };
    lock(&KERNELS).insert(handle, (name.clone(), kernel.clone()));
    let kernel = kernel
        .unwrap_or_else(|cause| software::stop(Cause::Unsupported, &format!("the kernel `{name}`, {cause}")));
    let on_end = move |Touched { reads, writes }| {
        let what = What::Touched { id, reads: reads.list(MOST_RANGES), writes: writes.list(MOST_RANGES) };
        process().journal.write(&Note::new(what));
    };
    lock(&DEVICES).insert((process().id, current_device()));
    // SAFETY: the caller's contract.
    let status = unsafe { launch.submit(kernel, on_end) };
    if status == 0 {
        process().journal.write_call(call.note(What::Kernel { id, name, stream }));
    }
    status
}

fn by_runtime(
    call: &Call,
    handle: u64,
    [grid, block]: [Sizes; 2],
    arguments: Arguments,
    shared_bytes: u64,
    stream: u64,
) -> u32 {
    let (shape, shared_bytes) =
        (Shape { grid: grid.0, block: block.0 }, shared_bytes.try_into().unwrap_or(u32::MAX));
    launch(call, handle, OwnLaunch { shape, shared_bytes, stream, arguments, extra: std::ptr::null() })
}

/// At the process's end. What a kernel touches is known only once it has run.
pub fn finish() {
    let Ok(devices) = DEVICES.try_lock().map(|devices| devices.clone()) else { return };
    for (_, device) in devices.into_iter().filter(|&(owner, _)| owner == std::process::id()) {
        let _call = enter();
        next!(cudaSetDevice(u32) -> u32)(device);
        next!(cudaDeviceSynchronize() -> u32)();
    }
}

/// `image` is PTX, a fat binary or machine code, and `whole` gives so many of its bytes or those up to a zero.
fn module(start: &[u8], whole: impl FnOnce(Option<usize>) -> Vec<u8>) -> Result<Module, String> {
    match *start {
        [0x7f, b'E', b'L', b'F', ..] => Module::of_texts(&[]),
        [0x50, 0xed, 0x55, 0xba, _, _, a, b, ref size @ ..] if size.len() >= 8 => {
            let size = usize::from_le_bytes(size[..8].try_into().expect("it has eight bytes"));
            Module::of_fat_binary(&whole(Some(size.saturating_add(u16::from_le_bytes([a, b]).into()))))
        }
        _ => Module::of_texts(&[String::from_utf8_lossy(&whole(None)).trim_end_matches('\0')]),
    }
}

/// On a real driver the call is passed on.
fn on_device(call: &Call, ours: impl FnOnce() -> u32) -> u32 {
    if SOFTWARE.is_some() { ours() } else { call.pass_on() }
}

fn keep(handle: Pointer<u64>, module: Result<Module, String>) -> u32 {
    let number = new_number();
    lock(&MODULES).insert(number, module);
    handle.set(number);
    0
}

noted! {
    fn cudaLaunchKernel | __cudaLaunchKernel(handle: u64, grid: Sizes, block: Sizes, arguments: Arguments, shared_bytes: u64, stream: u64)
        => |call| by_runtime(call, handle, [grid, block], arguments, shared_bytes, stream);
    fn cudaLaunchKernelExC(config: Pointer<Config>, handle: u64, arguments: Arguments) => |call| match config.get() {
        Some(Config { attribute_count: 1.., .. }) if SOFTWARE.is_some() => software::stop(Cause::Unsupported, "a launch with attributes"),
        Some(Config { grid, block, shared_bytes, stream, .. }) => by_runtime(call, handle, [grid, block], arguments, shared_bytes, stream),
        None => 1,
    };
    fn cuLaunchKernel(handle: u64, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, shared_bytes: u32, stream: u64,
        arguments: Arguments, extra: *const [usize; 2]) => |call| {
        let shape = Shape { grid: [x, y, z], block: [width, height, depth] };
        launch(call, handle, OwnLaunch { shape, shared_bytes, stream, arguments, extra })
    };

    fn cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(handle: Pointer<u64>, image: Pointer<u8>, count: u32, options: u64, values: u64)
        => |call| on_device(call, || keep(handle, module(&image.list(16), |size| match size {
            Some(size) => image.list(size.try_into().unwrap_or(0)),
            None => text(Pointer(image.0.cast())).into_bytes(),
        })));
    fn cuModuleLoad(handle: Pointer<u64>, path: Pointer<c_char>) => |call| on_device(call, || match std::fs::read(text(path)) {
        Ok(bytes) => keep(handle, module(&bytes, |_| bytes.clone())),
        Err(_) => FILE_NOT_FOUND,
    });
    fn cuModuleGetFunction(handle: Pointer<u64>, module: u64, name: Pointer<c_char>) => |call| on_device(call, || {
        let Some(module) = lock(&MODULES).get(&module).cloned() else { return NOT_FOUND };
        let number = new_number();
        lock(&KERNELS).insert(number, (text(name), kernel_in(&module, &text(name))));
        handle.set(number);
        0
    });
    fn cuModuleUnload(module: u64) => |call| on_device(call, || 0);
}

passed_on!(__cudaGetKernel __cudaPushCallConfiguration __cudaPopCallConfiguration cudaGetKernel);

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFunction(
    module: u64,
    function: u64,
    a: u64,
    name: Pointer<c_char>,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
) {
    if SOFTWARE.is_some() {
        // With separate compilation, a private kernel has a prefix.
        let name = text(name);
        let start = name.find("__Z").filter(|_| name.starts_with("__nv_static_")).map_or(0, |at| at + 1);
        lock(&REGISTERED).insert(function, name[start..].to_owned());
        return;
    }
    let real =
        next!(__cudaRegisterFunction(u64, u64, u64, Pointer<c_char>, u64, u64, u64, u64, u64, u64) -> ());
    real(module, function, a, name, b, c, d, e, f, g);
}
