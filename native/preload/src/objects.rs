//! The program and the libraries that are loaded, and the redirecting of their calls.
//!
//! The loader leads a call here only if this library exports its name. Any other call of CUDA's or NCCL's is
//! redirected to a stub that notes it as unseen. On the software device, so is every function of a CUDA
//! runtime that is linked statically, which would need a real driver's undocumented tables.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};

use collcheck_device::Loaded;
use collcheck_device::library::{Symbol, functions, imports};
use collcheck_notes::Cause;

use crate::process::SOFTWARE;
use crate::{lock, lookup, signs, software};

#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    pub base: u64,
    segments: Vec<Range<u64>>,
}

impl Object {
    pub fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    /// Whether its file's name starts with one of these.
    pub fn is_one_of(&self, prefixes: &[&str]) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }
}

pub const NVIDIA: &[&str] = &["libcuda.so", "libcudart.so", "libcudart-", "libnccl.so"];
/// These are in every stack, and hold nothing of the program's.
pub const SYSTEM: &[&str] = &["libc.so", "libpthread.so", "libstdc++.so", "libc++.so", "ld-linux"];

/// Calls `visit` for each until it returns false.
fn each_loaded(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid `info`, and `visit` is the one below.
        c_int::from(!unsafe { (*visit.cast::<Visit>())(&*info) })
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

pub fn loaded() -> Vec<Object> {
    let mut all = Vec::new();
    each_loaded(|info| {
        // SAFETY: the loader gives a C string and that many headers.
        let (name, headers) = unsafe {
            (
                CStr::from_ptr(info.dlpi_name),
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let path =
            if name.is_empty() { "/proc/self/exe".into() } else { OsStr::from_bytes(name.to_bytes()).into() };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = |header: &libc::Elf64_Phdr| info.dlpi_addr + header.p_vaddr;
        let range = |header: &libc::Elf64_Phdr| start(header)..start(header) + header.p_memsz;
        all.push(Object { path, base: info.dlpi_addr, segments: segments.map(range).collect() });
        true
    });
    all
}

pub fn at(address: u64) -> Option<Object> {
    loaded().into_iter().find(|object| object.holds(address))
}

/// This library.
pub fn own() -> &'static Object {
    static OWN: LazyLock<Object> =
        LazyLock::new(|| at((&raw const OWN).addr() as u64).expect("it is loaded"));
    &OWN
}

/// Redirects the calls of all that have been loaded since the last time.
pub fn scan() {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    static SCANNED: Mutex<Vec<(u64, PathBuf)>> = Mutex::new(Vec::new());
    let mut loads = 0;
    each_loaded(|info| {
        loads = info.dlpi_adds;
        false
    });
    if LOADS.swap(loads, SeqCst) == loads {
        return;
    }
    let mut objects = loaded();
    let now = objects.iter().map(|object| (object.base, object.path.clone())).collect();
    // No lock is held below, where the loader's own is taken.
    let before = std::mem::replace(&mut *lock(&SCANNED), now);
    objects.retain(|object| !before.contains(&(object.base, object.path.clone())));
    for object in objects.iter().filter(|it| !it.is_one_of(NVIDIA) && !it.is_one_of(&["libcollcheck"])) {
        if let Err(cause) = redirect(object) {
            software::stop(Cause::Unsupported, &format!("{}: {cause}", object.path.display()));
        }
    }
}

fn redirect(object: &Object) -> Result<(), String> {
    // The kernel's own library has no file.
    let Ok(file) = File::open(&object.path) else { return Ok(()) };
    let imports = imports(&file).unwrap_or_default();
    // SAFETY: the loader has just listed it, and the program is in a call of ours or has not begun.
    let loaded = unsafe { Loaded::at(object.base) };
    loaded.redirect_imports(&imports, |name| {
        signs::replacement(name).or_else(|| lookup::unseen_import(name))
    })?;
    // A runtime loads the driver.
    if SOFTWARE.is_none() || !imports.iter().any(|import| import.name == "dlopen") {
        return Ok(());
    }
    let functions = functions(&file).unwrap_or_default();
    let runtime = static_runtime(&functions);
    if !runtime.is_empty() && functions.iter().any(|symbol| symbol.name == "pncclGetUniqueId") {
        return Err("NCCL that is linked statically; link the program with libnccl.so.2".to_owned());
    }
    loaded.redirect_functions(&runtime, lookup::entry)
}

/// The runtime's calls. They lie among its private functions, which tells them from a program's own `cudaCheck`.
fn static_runtime(functions: &[Symbol]) -> Vec<Symbol> {
    let is_public = |symbol: &Symbol| symbol.name.starts_with("cuda") || symbol.name.starts_with("__cuda");
    let is_private = |symbol: &Symbol| symbol.name.contains("cudart");
    let runs = Vec::from_iter(
        functions.chunk_by(|a, b| (is_public(a) && !is_private(a)) == (is_public(b) && !is_private(b))),
    );
    let inner =
        runs.windows(3).filter(|runs| runs[0].last().is_some_and(is_private) && is_private(&runs[2][0]));
    let calls = inner.flat_map(|runs| runs[1]).filter(|symbol| {
        is_public(symbol)
            && (lookup::is_call(&symbol.name)
                || matches!(&*symbol.name, "__cudaRegisterFunction" | "__cudaRegisterVar"))
    });
    calls.filter(|symbol| !symbol.name.contains('.')).cloned().collect()
}
