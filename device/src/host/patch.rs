//! Redirects a loaded library's calls, by writing to this process's copy of it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::Mutex;

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

use crate::library::{Import, Symbol};
use crate::lock;

/// The address of a C function.
pub type Code = *const c_void;

/// A library that stays loaded for good.
pub(crate) struct Loaded {
    base: u64,
}

impl Loaded {
    pub fn open(path: &Path) -> Result<Self, String> {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|cause| cause.to_string())?;
        // SAFETY: loading runs the library's initialisers, and the caller has chosen it for that.
        // The first field of a `link_map` is the load address, and `dlerror` gives a C string.
        unsafe {
            let (handle, mut map) = (libc::dlopen(name.as_ptr(), libc::RTLD_LAZY), ptr::null::<usize>());
            if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
                return Err(format!(
                    "cannot load the library: {}",
                    CStr::from_ptr(libc::dlerror()).to_string_lossy()
                ));
            }
            Ok(Self { base: *map as u64 })
        }
    }

    pub fn address(&self, offset: u64) -> u64 {
        self.base + offset
    }

    /// `imports` must be this library's, and each replacement must have the type of what it replaces.
    pub fn redirect_imports(
        &self,
        imports: &[Import],
        replacement: impl Fn(&str) -> Option<Code>,
    ) -> Result<(), String> {
        for import in imports {
            if let Some(code) = replacement(&import.name) {
                // The page may hold variables too, so it stays writable.
                overwrite(
                    self.address(import.slot),
                    &code.expose_provenance().to_ne_bytes(),
                    MprotectFlags::WRITE,
                )?;
            }
        }
        Ok(())
    }

    /// The same for a function of its own, which no thread may be running.
    pub fn redirect_function(&self, symbol: &Symbol, code: Code) -> Result<(), String> {
        let jump = jump(code);
        if symbol.size_bytes < jump.len() as u64 {
            return Err(format!("the library's `{}` is too short to be redirected", symbol.name));
        }
        overwrite(self.address(symbol.address), &jump, MprotectFlags::EXEC)
    }
}

/// x86-64 for `mov r11, code; jmp r11`. No call passes anything in `r11`.
fn jump(code: Code) -> Vec<u8> {
    [&[0x49, 0xbb][..], &code.expose_provenance().to_le_bytes(), &[0x41, 0xff, 0xe3]].concat()
}

/// Leaves the pages readable, and as `then` says.
fn overwrite(address: u64, bytes: &[u8], then: MprotectFlags) -> Result<(), String> {
    let offset = address as usize % rustix::param::page_size();
    let place = ptr::with_exposed_provenance_mut::<u8>(address as usize);
    // SAFETY: the callers name bytes of the library that are there to be replaced, or of a thunk's page.
    let written = unsafe {
        let protect =
            |flags| mprotect(place.sub(offset).cast(), offset + bytes.len(), MprotectFlags::READ | flags);
        protect(MprotectFlags::WRITE | then).and_then(|()| {
            place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            protect(then)
        })
    };
    written.map_err(|cause| format!("this system does not let a library's calls be redirected: {cause}"))
}

/// A new C function that disregards its arguments and calls `handler` with `name`.
pub(crate) fn thunk(name: &str, handler: extern "C" fn(&'static String) -> !) -> Result<Code, String> {
    const ROOM_BYTES: usize = 32;
    const CHUNK_BYTES: usize = 1 << 16;
    /// The last chunk, and how much of it is used.
    static FREE: Mutex<(usize, usize)> = Mutex::new((0, CHUNK_BYTES));
    let (chunk, used) = &mut *lock(&FREE);
    if *used == CHUNK_BYTES {
        // SAFETY: without a fixed address, it replaces nothing.
        let mapped =
            unsafe { mmap_anonymous(ptr::null_mut(), CHUNK_BYTES, ProtFlags::READ, MapFlags::PRIVATE) };
        (*chunk, *used) = (mapped.map_err(|cause| cause.to_string())?.expose_provenance(), 0);
    }
    let (address, name) = (*chunk + *used, Box::into_raw(Box::new(name.to_owned())));
    *used += ROOM_BYTES;
    // `mov rdi, name`, and then the jump.
    let code = [&[0x48, 0xbf][..], &name.expose_provenance().to_le_bytes(), &jump(handler as Code)].concat();
    overwrite(address as u64, &code, MprotectFlags::EXEC)?;
    Ok(ptr::with_exposed_provenance(address))
}
