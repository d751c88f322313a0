//! A software CUDA device, on which NVIDIA's own `libnccl.so.2` runs with no GPU. This crate is
//! internal to `collcheck`, and knows nothing of its schedules or its model.
//!
//! One process reads the library into an [`Image`]. Each process of the job then calls [`attach`],
//! after which that library's calls to CUDA and NVML come here, and its kernels are interpreted.
//!
//! | Module | Job |
//! |---|---|
//! | [`library`] | finds the PTX and the symbols in the library's file |
//! | [`ptx`] | text to typed instructions |
//! | [`exec`] | runs kernels, and proves that one is stuck |
//! | [`memory`] | allocations, and checked access to them |
//! | `gpu` | streams, and the thread that works through them |
//! | `api` | the calls of the CUDA driver, the CUDA runtime and NVML |
//! | `host` | the library's own threads: redirects their calls, lets them sleep, and tells when all do |
//!
//! What the device does not have is a [`Fault::Lacks`], never a guess.

#![cfg(target_os = "linux")]

mod api;
mod attach;
pub mod exec;
mod fault;
mod gpu;
mod host;
pub mod library;
pub mod memory;
pub mod ptx;

pub use api::{
    Arguments, OwnLaunch, SymbolCopy, begin_hidden_capture, function, function_for_program, hold, is_call,
    is_idle, keeping_last_error,
};
pub use attach::{around_fork, attach};
pub use fault::Fault;
pub use gpu::{NAME, Policy, Settings};
pub use host::{
    Activity, Code, Loaded, Timer, activity, activity_without, hurry, keep_shared_memory_nameless, pause,
    stir,
};
pub use library::Image;

/// No thread that holds one of our locks leaves its data half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
