//! Redirects a loaded library's calls, by writing to this process's copy of it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use rustix::mm::{MprotectFlags, mprotect};

use crate::library::{Import, Symbol};

/// The address of a C function.
pub type Code = *const c_void;

/// A library that stays loaded for good.
pub struct Loaded {
    base: u64,
}

impl Loaded {
    /// # Safety
    /// A library or a program must be loaded at this address, and stay there while it is patched.
    pub unsafe fn at(base: u64) -> Self {
        Self { base }
    }

    pub(crate) fn open(path: &Path) -> Result<Self, String> {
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
        let patch = |import: &Import| {
            Some((import.slot, replacement(&import.name)?.expose_provenance().to_ne_bytes().to_vec()))
        };
        // The pages may hold variables too, so they stay writable.
        imports.iter().filter_map(patch).try_for_each(|patch| self.overwrite(&[patch], MprotectFlags::WRITE))
    }

    /// The same for functions of its own, which no thread may be running.
    pub fn redirect_functions(
        &self,
        symbols: &[Symbol],
        replacement: impl Fn(&str) -> Code,
    ) -> Result<(), String> {
        let patches: Vec<_> =
            symbols.iter().map(|symbol| (symbol.address, jump(replacement(&symbol.name)))).collect();
        match symbols.iter().zip(&patches).find(|(symbol, (_, jump))| symbol.size_bytes < jump.len() as u64) {
            Some((symbol, _)) => {
                Err(format!("the library's `{}` is too short to be redirected", symbol.name))
            }
            None => self.overwrite(&patches, MprotectFlags::EXEC),
        }
    }

    /// The patches lie in one segment. Their pages are left readable, and as `then` says.
    fn overwrite(&self, patches: &[(u64, Vec<u8>)], then: MprotectFlags) -> Result<(), String> {
        let place = |offset: u64| ptr::with_exposed_provenance_mut::<u8>(self.address(offset) as usize);
        let Some(start) = patches.iter().map(|patch| patch.0).min() else { return Ok(()) };
        let start = start - start % rustix::param::page_size() as u64;
        let end = patches.iter().map(|(offset, bytes)| offset + bytes.len() as u64).fold(start, u64::max);
        // SAFETY: the callers name bytes of this library that are there to be replaced.
        let written = unsafe {
            let protect =
                |flags| mprotect(place(start).cast(), (end - start) as usize, MprotectFlags::READ | flags);
            protect(MprotectFlags::WRITE).and_then(|()| {
                patches
                    .iter()
                    .for_each(|(offset, bytes)| place(*offset).copy_from(bytes.as_ptr(), bytes.len()));
                protect(then)
            })
        };
        written.map_err(|cause| format!("this system does not let a library's calls be redirected: {cause}"))
    }
}

/// x86-64 for `mov r11, code; jmp r11`. No call passes anything in `r11`.
fn jump(code: Code) -> Vec<u8> {
    [&[0x49, 0xbb][..], &code.expose_provenance().to_le_bytes(), &[0x41, 0xff, 0xe3]].concat()
}
