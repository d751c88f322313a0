//! Finding functions by name: for a program that does so itself, and for us to pass calls on to.

use std::arch::{global_asm, naked_asm};
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use collcheck_device::Code;
use collcheck_notes::Cause;

use crate::objects::{self, NVIDIA, Object};
use crate::process::SOFTWARE;
use crate::threads::Inside;
use crate::{calls, lock, software};

/// The function that ours of this name stands before, with these types of arguments and result.
macro_rules! next {
    ($name:ident($($type:ty),*) -> $result:ty) => {{
        static NEXT: std::sync::atomic::AtomicPtr<std::ffi::c_void> = std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let code = crate::lookup::cached(&NEXT, || crate::lookup::passed_to(stringify!($name)));
        // SAFETY: it has the type of the function that stands before it.
        unsafe { std::mem::transmute::<*const std::ffi::c_void, extern "C-unwind" fn($($type),*) -> $result>(code) }
    }};
}
pub(crate) use next;

/// It takes no lock, since finding takes the loader's, which a caller may hold.
pub fn cached(place: &AtomicPtr<c_void>, find: impl FnOnce() -> Code) -> Code {
    if place.load(SeqCst).is_null() {
        place.store(find().cast_mut(), SeqCst);
    }
    place.load(SeqCst)
}

/// Whether it is named as a call of CUDA's or NCCL's. Those that register modules as a program loads are
/// left alone: they never reach a driver.
pub fn is_call(name: &str) -> bool {
    const LAUNCHING: [&str; 4] = [
        "__cudaPushCallConfiguration",
        "__cudaPopCallConfiguration",
        "__cudaGetKernel",
        "__cudaLaunchKernel",
    ];
    let rest = ["cuda", "cu", "nccl", "pnccl"].iter().find_map(|prefix| name.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
        || LAUNCHING.iter().any(|prefix| name.starts_with(prefix))
}

fn real_dlsym() -> Code {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: both are C strings. Ours has no version, so this finds the C library's.
    cached(&REAL, || unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) })
}

/// `library` is from `dlopen`, or one of the loader's own two handles.
pub fn find(library: *mut c_void, name: &str) -> Option<Code> {
    let name = CString::new(name).ok()?;
    // SAFETY: that is its type, and the arguments are valid. A failure must not be left for the program's `dlerror`.
    unsafe {
        let real: extern "C" fn(*mut c_void, *const c_char) -> Code = std::mem::transmute(real_dlsym());
        let code = real(library, name.as_ptr());
        if code.is_null() {
            libc::dlerror();
        }
        (!code.is_null()).then_some(code)
    }
}

fn handle(object: &Object) -> Option<*mut c_void> {
    let path = CString::new(object.path.as_os_str().as_bytes()).ok()?;
    // SAFETY: it loads nothing.
    Some(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        .filter(|it| !it.is_null())
}

/// In the libraries that are loaded, also those that the program has loaded for itself alone.
pub fn find_real(name: &str) -> Option<Code> {
    if SOFTWARE.is_some() && is_call(name) && !name.contains("nccl") {
        return Some(collcheck_device::function_for_program(name));
    }
    find(libc::RTLD_NEXT, name).or_else(|| {
        let loaded = objects::loaded().into_iter();
        loaded
            .filter(|it| it.is_one_of(NVIDIA) || it.is_one_of(&["libmpi"]))
            .find_map(|it| find(handle(&it)?, name))
    })
}

pub fn passed_to(name: &str) -> Code {
    if is_call(name) {
        software::attach();
    }
    find_real(name).unwrap_or_else(|| {
        software::stop(Cause::Unsupported, &format!("`{name}`, which no library that is loaded has"))
    })
}

fn exported(name: &str) -> Option<Code> {
    static OWN: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    find(cached(&OWN, || handle(objects::own()).expect("it is loaded")).cast_mut(), name)
}

/// Where a call of CUDA's or NCCL's must go.
pub fn entry(name: &str) -> Code {
    exported(name.strip_prefix('p').unwrap_or(name)).unwrap_or_else(|| unseen(name))
}

fn is_nvidias(code: Code) -> bool {
    objects::at(code.addr() as u64).is_some_and(|object| object.is_one_of(NVIDIA))
}

/// The same for an import that the loader would not lead here. A library of the program's may have such a name.
pub fn unseen_import(name: &str) -> Option<Code> {
    if !is_call(name) || exported(name).is_some() {
        return None;
    }
    let is_theirs = match find(libc::RTLD_DEFAULT, name) {
        Some(code) => is_nvidias(code),
        None => {
            let mut loaded = objects::loaded().into_iter().filter(|it| !it.is_one_of(&["exe", "linux-vdso"]));
            loaded.find_map(|object| find(handle(&object)?, name)).is_none_or(is_nvidias)
        }
    };
    is_theirs.then(|| entry(name))
}

/// What `dlsym` returns, or else the function that it is to jump to.
#[repr(C)]
struct Found(Code, Code);

unsafe extern "C" fn look_up(library: *mut c_void, name: *const c_char) -> Found {
    let ours = || {
        let _inside = Inside::Cuda.enter();
        objects::scan();
        // SAFETY: the caller's contract.
        let name = unsafe { CStr::from_ptr(name) }.to_str().ok().filter(|name| is_call(name))?;
        // On the software device, this library is also the driver.
        let is_driver = SOFTWARE.is_some() && Some(library) == handle(objects::own());
        let is_theirs = is_driver || is_nvidias(find(library, name)?);
        is_theirs.then(|| entry(name))
    };
    let is_asked = Inside::now() == Inside::Program && library != libc::RTLD_NEXT;
    match is_asked.then(ours).flatten() {
        Some(code) => {
            // SAFETY: it takes no argument.
            unsafe { libc::dlerror() };
            Found(code, std::ptr::null())
        }
        None => Found(std::ptr::null(), real_dlsym()),
    }
}

/// The real one tells by its return address who asks, so this jumps there and does not call it.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> Code {
    naked_asm!(
        "push rdi; push rsi; push rsi",
        "call {look_up}",
        "pop rsi; pop rsi; pop rdi",
        "test rdx, rdx; jz 2f",
        "jmp rdx",
        "2: ret",
        look_up = sym look_up,
    )
}

const STUBS: usize = 2048;
const STUB_BYTES: usize = 16;
/// By the number of its stub.
static UNSEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());

// Each stub keeps the arguments, asks `reach` where to go, and jumps there.
global_asm!(
    ".pushsection .text",
    ".balign 16; .hidden collcheck_stubs; .globl collcheck_stubs; collcheck_stubs:",
    ".cfi_startproc",
    ".set collcheck_number, 0",
    ".rept {stubs}",
    ".balign 16; .byte 0x41, 0xbb; .long collcheck_number; jmp 2f", // mov r11d, number
    ".set collcheck_number, collcheck_number + 1",
    ".endr",
    "2: push rdi; push rsi; push rdx; push rcx; push r8; push r9; sub rsp, 24",
    ".cfi_adjust_cfa_offset 72",
    "movups [rsp], xmm0; mov edi, r11d",
    "call {reach}",
    "movups xmm0, [rsp]; add rsp, 24; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
    ".cfi_adjust_cfa_offset -72",
    "jmp rax",
    ".cfi_endproc",
    ".popsection",
    stubs = const STUBS,
    reach = sym reach,
);

unsafe extern "C" {
    safe fn collcheck_stubs();
}

/// A function of any type, which notes that it was called and passes the call on.
fn unseen(name: &str) -> Code {
    let mut names = lock(&UNSEEN);
    let number = names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    });
    assert!(number < STUBS, "CUDA and NCCL together have about 1,300 calls");
    (collcheck_stubs as Code).wrapping_byte_add(number * STUB_BYTES)
}

extern "C" fn reach(number: u32) -> Code {
    let name = lock(&UNSEEN)[number as usize].clone();
    calls::unseen(&name)
}
