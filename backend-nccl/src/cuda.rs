//! The few calls of the CUDA driver that a worker makes, through cudarc.
//!
//! cudarc panics at a missing library or symbol, so [`Driver::find`] looks for all of them first,
//! and everything else here starts from its result. Its safe layer is of no use to us: that orders
//! streams with events of its own, which would repair the schedule under test.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use crate::{DOUBLE_SYMBOL, Result, Unavailable, exports};

const SYMBOLS: [&str; 23] = [
    "cuCtxSetCurrent",
    "cuCtxSynchronize",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventQuery",
    "cuEventRecord",
    "cuGetErrorName",
    "cuInit",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoH_v2",
    "cuMemcpyHtoD_v2",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamQuery",
    "cuStreamWaitEvent",
];

const REMEDY: &str = "use a machine with an NVIDIA GPU and its driver (`nvidia-smi` should list the GPU; a \
    container needs `--gpus all`), or test without one by `--backend gloo`";

/// An initialised CUDA driver that has at least one GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Driver {
    /// The newest CUDA that it supports, such as "13.0".
    pub cuda_version: String,
    pub gpus: Vec<Gpu>,
    pub is_double: bool,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub name: String,
    /// Major and minor.
    pub compute_capability: (i32, i32),
    /// Whether its compute mode lets several processes use it.
    pub can_be_shared: bool,
    handle: sys::CUdevice,
}

/// Calls the driver, and turns its status into an error that names the function.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut name = ptr::null();
    // SAFETY: the driver either leaves `name` null or points it at a static string.
    let name = unsafe {
        _ = sys::cuGetErrorName(status, &mut name);
        if name.is_null() { "an error".into() } else { CStr::from_ptr(name).to_string_lossy() }
    };
    Err(format!("{function} returned {name} ({})", status as u32))
}

fn is_done(function: &str, status: CUresult) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(function, status).map(|()| true) }
}

impl Driver {
    pub fn find() -> Result<Self, Unavailable> {
        // SAFETY: loading runs the driver's initialisers, which are trusted as in any CUDA program.
        let Some(library) = (unsafe { sys::is_culib_present().then(|| sys::culib()) }) else {
            return Err(Unavailable::new("there is no CUDA driver: libcuda.so.1 cannot be loaded", REMEDY));
        };
        if let Some(symbol) = SYMBOLS.iter().find(|symbol| !exports(library, symbol)) {
            return Err(Unavailable::new(
                format!("the CUDA driver lacks {symbol}"),
                "update the NVIDIA driver",
            ));
        }
        // SAFETY: it takes no pointer.
        let status = unsafe { sys::cuInit(0) };
        let remedy = match status {
            CUresult::CUDA_ERROR_STUB_LIBRARY => "take the CUDA toolkit's `stubs` folder off LD_LIBRARY_PATH",
            _ if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() => {
                "check that CUDA_VISIBLE_DEVICES names a GPU that `nvidia-smi` lists"
            }
            _ => REMEDY,
        };
        let found = check("cuInit", status).and_then(|()| Self::describe(exports(library, DOUBLE_SYMBOL)));
        found.map_err(|reason| Unavailable::new(format!("there is no usable GPU: {reason}"), remedy))
    }

    fn describe(is_double: bool) -> Result<Self> {
        let (mut version, mut count) = (0, 0);
        // SAFETY: each writes one integer.
        unsafe {
            driver!(cuDriverGetVersion(&mut version))?;
            driver!(cuDeviceGetCount(&mut count))?;
        }
        if count < 1 {
            return Err("the CUDA driver lists none".to_owned());
        }
        let gpus = (0..count).map(Gpu::describe).collect::<Result<_>>()?;
        Ok(Self { cuda_version: format!("{}.{}", version / 1000, version % 1000 / 10), gpus, is_double })
    }
}

impl Gpu {
    fn describe(ordinal: c_int) -> Result<Self> {
        let mut handle = 0;
        let mut name = [0u8; 256];
        // SAFETY: the first writes one integer, and the second at most the length it is given.
        unsafe {
            driver!(cuDeviceGet(&mut handle, ordinal))?;
            driver!(cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), name.len() as c_int - 1, handle))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value)
        };
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            compute_capability: (
                attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            can_be_shared: attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
                == sys::CUcomputemode::CU_COMPUTEMODE_DEFAULT as c_int,
            handle,
        })
    }

    /// Makes the GPU's primary context current on this thread, where NCCL's runtime finds it.
    pub(crate) fn enter(&self) -> Result<Context> {
        let mut context = ptr::null_mut();
        // SAFETY: the context is never released, so it stays valid.
        unsafe {
            driver!(cuDevicePrimaryCtxRetain(&mut context, self.handle))?;
            driver!(cuCtxSetCurrent(context))?;
        }
        Ok(Context { gpu: self.clone(), _this_thread: PhantomData })
    }
}

/// Proof that this thread has a context.
pub(crate) struct Context {
    pub(crate) gpu: Gpu,
    _this_thread: PhantomData<sys::CUcontext>,
}

impl Context {
    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        unsafe { driver!(cuCtxSynchronize()) }
    }

    /// A stream that the default stream does not order.
    pub(crate) fn stream(&self) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { driver!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Stream(stream))
    }

    pub(crate) fn event(&self) -> Result<Event> {
        let mut event = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { driver!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Event(event))
    }

    /// The bytes may still be on their way until the next [`Self::synchronize`].
    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: it writes one address. The driver refuses a size of 0.
        unsafe { driver!(cuMemAlloc_v2(&mut address, bytes.len().max(1))) }?;
        let memory = Memory(Span { address, size_bytes: bytes.len() as u64 });
        if !bytes.is_empty() {
            // SAFETY: both sides hold this many bytes, and pageable memory is read before it returns.
            unsafe { driver!(cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())) }?;
        }
        Ok(memory)
    }
}

/// Bytes of one allocation on the device, or none at the null address.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    address: u64,
    size_bytes: u64,
}

impl Span {
    pub(crate) fn skip(self, bytes: u64) -> Result<Self> {
        self.holds(bytes)?;
        Ok(Self { address: self.address + bytes, size_bytes: self.size_bytes - bytes })
    }

    /// Its address, if this many bytes are there.
    pub(crate) fn holds(self, bytes: u64) -> Result<u64> {
        if bytes > self.size_bytes {
            return Err(format!("the call needs {bytes} bytes where its buffer has {}", self.size_bytes));
        }
        Ok(self.address)
    }
}

pub(crate) struct Memory(Span);

impl Memory {
    pub(crate) fn span(&self) -> Span {
        self.0
    }

    pub(crate) fn download(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; self.0.size_bytes as usize];
        if !bytes.is_empty() {
            // SAFETY: both sides hold this many bytes, and the copy is over when it returns.
            unsafe { driver!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.0.address, bytes.len())) }?;
        }
        Ok(bytes)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it owns the allocation. A failure here is sticky, so the next call reports it.
        _ = unsafe { sys::cuMemFree_v2(self.0.address) };
    }
}

pub(crate) struct Stream(sys::CUstream);

// SAFETY: the driver lets any thread use a stream, and several at once.
unsafe impl Sync for Stream {}

impl Stream {
    pub(crate) fn handle(&self) -> sys::CUstream {
        self.0
    }

    pub(crate) fn copy(&self, from: Span, to: Span, size_bytes: u64) -> Result<()> {
        let (from, to) = (from.holds(size_bytes)?, to.holds(size_bytes)?);
        if size_bytes == 0 {
            return Ok(());
        }
        // SAFETY: the stream is alive, and both ranges are device memory of this length.
        unsafe { driver!(cuMemcpyDtoDAsync_v2(to, from, size_bytes as usize, self.0)) }
    }

    pub(crate) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(cuEventRecord(event.0, self.0)) }
    }

    pub(crate) fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(cuStreamWaitEvent(self.0, event.0, 0)) }
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        is_done("cuStreamQuery", unsafe { sys::cuStreamQuery(self.0) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it owns the handle.
        _ = unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}

pub(crate) struct Event(sys::CUevent);

// SAFETY: as for a stream.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        is_done("cuEventQuery", unsafe { sys::cuEventQuery(self.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it owns the handle.
        _ = unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
