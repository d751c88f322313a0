//! The C functions of the CUDA driver, the CUDA runtime and NVML that NCCL and a worker call.
//!
//! Where the driver's and the runtime's functions have the same type and meaning, one body has both
//! names. Their error codes agree for all that is used here.

mod capture;
mod devices;
mod events;
mod graphs;
mod lacking;
mod launch;
mod memory;
mod nvml;
mod program;
mod streams;
mod values;
mod variables;
mod virtual_memory;

pub use capture::begin_hidden_capture;
pub use launch::{Arguments, OwnLaunch};
pub use program::{function_for_program, keeping_last_error};
pub use streams::{hold, is_idle};
pub use variables::SymbolCopy;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Fault;
use crate::gpu::{self, Machine};
use crate::host::Code;

/// Whether this is a name from one of the three libraries, whether or not the device has it.
pub fn is_call(name: &str) -> bool {
    let has_prefix = |prefix| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
    };
    ["cu", "cuda", "nvml"].into_iter().any(has_prefix)
}

/// The C function of this name, once the device is attached. For one that the device lacks, it is a
/// function that reports so when it is called: NCCL asks for many that it never calls.
pub fn function(name: &str) -> Code {
    let tables = [
        capture::find,
        devices::find,
        events::find,
        graphs::find,
        launch::find,
        memory::find,
        nvml::find,
        streams::find,
        values::find,
        virtual_memory::find,
    ];
    tables.iter().find_map(|find| find(name)).unwrap_or_else(|| lacking::function(name))
}

/// The same for the runtime of CUDA 12, in which a few names stand for functions with other arguments.
pub(crate) fn function_of_cuda_12(name: &str) -> Code {
    match name {
        "cudaStreamGetCaptureInfo" => function("cudaStreamIsCapturing"),
        "cudaStreamUpdateCaptureDependencies" | "cudaGraphAddDependencies" | "cudaMemcpyBatchAsync" => {
            function(&format!("{name}_v1"))
        }
        _ => function(name),
    }
}

fn machine() -> &'static Machine {
    gpu::machine().expect("these functions are handed out only once the device is attached")
}

pub(crate) fn fail(fault: Fault) -> ! {
    machine().fail(fault)
}

fn lacks(what: String) -> ! {
    fail(Fault::Lacks(what))
}

/// For an event, a graph or a user object. None is given out twice.
fn new_handle() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1 << 32);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// `CUresult`, `cudaError_t` or `nvmlReturn_t`, other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Error(u32);

type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    const INVALID_VALUE: Self = Self(1);
    const OUT_OF_MEMORY: Self = Self(2);
    const INVALID_DEVICE: Self = Self(101);
    const INVALID_CONTEXT: Self = Self(201);
    const PEER_ACCESS_UNSUPPORTED: Self = Self(217);
    const INVALID_HANDLE: Self = Self(400);
    const ILLEGAL_STATE: Self = Self(401);
    const NOT_READY: Self = Self(600);
    const ALREADY_REGISTERED: Self = Self(712);
    const NOT_REGISTERED: Self = Self(713);
    const NOT_SUPPORTED: Self = Self(801);
    const CAPTURE_UNSUPPORTED: Self = Self(900);
    const CAPTURE_INVALIDATED: Self = Self(901);
    const CAPTURE_MERGE: Self = Self(902);
    const CAPTURE_UNMATCHED: Self = Self(903);
    const CAPTURE_UNJOINED: Self = Self(904);
    const CAPTURE_ISOLATION: Self = Self(905);
    const CAPTURED_EVENT: Self = Self(907);

    fn name(self) -> &'static CStr {
        match self {
            Self(0) => c"CUDA_SUCCESS",
            Self::INVALID_VALUE => c"CUDA_ERROR_INVALID_VALUE",
            Self::OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
            Self::INVALID_DEVICE => c"CUDA_ERROR_INVALID_DEVICE",
            Self::INVALID_CONTEXT => c"CUDA_ERROR_INVALID_CONTEXT",
            Self::PEER_ACCESS_UNSUPPORTED => c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
            Self::INVALID_HANDLE => c"CUDA_ERROR_INVALID_HANDLE",
            Self::ILLEGAL_STATE => c"CUDA_ERROR_ILLEGAL_STATE",
            Self::NOT_READY => c"CUDA_ERROR_NOT_READY",
            Self::ALREADY_REGISTERED => c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
            Self::NOT_REGISTERED => c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
            Self::NOT_SUPPORTED => c"CUDA_ERROR_NOT_SUPPORTED",
            Self::CAPTURE_UNSUPPORTED => c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
            Self::CAPTURE_INVALIDATED => c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
            Self::CAPTURE_MERGE => c"CUDA_ERROR_STREAM_CAPTURE_MERGE",
            Self::CAPTURE_UNMATCHED => c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
            Self::CAPTURE_UNJOINED => c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
            Self::CAPTURE_ISOLATION => c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
            Self::CAPTURED_EVENT => c"CUDA_ERROR_CAPTURED_EVENT",
            _ => c"CUDA_ERROR_UNKNOWN",
        }
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::NotFound => Self::INVALID_VALUE,
            io::ErrorKind::AlreadyExists => Self::ALREADY_REGISTERED,
            // The host's limits say nothing about the program, so they must not look like its errors.
            _ => lacks(format!("memory or file descriptors: {cause}")),
        }
    }
}

thread_local! {
    /// For `cudaGetLastError`. The driver's errors are kept too, which only a program that mixes both could notice.
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

/// A pointer to a result, which may be null.
#[repr(transparent)]
struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    fn set(self, value: T) -> Result {
        self.0.ok_or(Error::INVALID_VALUE)?.write(value);
        Ok(())
    }

    /// For a result that the caller need not ask for.
    fn offer(self, value: T) {
        _ = self.set(value);
    }
}

/// An array of the caller's, whose length is another argument.
#[repr(transparent)]
struct List<'a, T>(*const T, PhantomData<&'a [T]>);

#[allow(unsafe_code)]
impl<'a, T> List<'a, T> {
    /// `count` must be the caller's own argument for it.
    fn get(self, count: usize) -> Result<&'a [T]> {
        match count {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(Error::INVALID_VALUE),
            // SAFETY: a `List` only ever comes from C, with that many elements.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }
}

/// A C string of the caller's.
#[repr(transparent)]
struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

/// Room for a C string, whose size is another argument.
#[repr(transparent)]
struct TextOut(*mut c_char);

#[allow(unsafe_code)]
impl<'a> Text<'a> {
    fn get(self) -> Result<&'a str> {
        // SAFETY: a `Text` only ever comes from C, as an argument that is null or a string.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.and_then(|text| text.to_str().ok()).ok_or(Error::INVALID_VALUE)
    }
}

#[allow(unsafe_code)]
impl TextOut {
    /// `size_bytes` must be the caller's own argument for it.
    fn set(self, text: &str, size_bytes: i32) -> Result {
        if self.0.is_null() || size_bytes < 1 {
            return Err(Error::INVALID_VALUE);
        }
        let bytes = [&text.as_bytes()[..text.len().min(size_bytes as usize - 1)], &[0]].concat();
        // SAFETY: a `TextOut` only ever comes from C, with room for that many bytes.
        unsafe { self.0.copy_from(bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    }
}

/// Defines `find`, which gives a C function for each of these names. A body returns a [`Result`],
/// and the C function its code. Functions that return something else come after `else`.
macro_rules! calls {
    (
        $($(#[$meta:meta])* fn $($name:ident)|+ ($($argument:tt: $type:ty),*) $body:block)*
        $(else $other:ident => $function:ident;)*
    ) => {
        pub(super) fn find(name: &str) -> Option<crate::host::Code> {
            match name {
                $($(stringify!($name))|+ => {
                    $(#[$meta])*
                    extern "C" fn call($($argument: $type),*) -> u32 {
                        super::status(|| $body)
                    }
                    Some(call as crate::host::Code)
                })*
                $(stringify!($other) => Some($function as crate::host::Code),)*
                _ => None,
            }
        }
    };
}
use calls;

fn status(body: impl FnOnce() -> Result) -> u32 {
    match body() {
        Ok(()) => 0,
        Err(Error::NOT_READY) => Error::NOT_READY.0,
        Err(Error(code)) => {
            LAST_ERROR.set(code);
            code
        }
    }
}
