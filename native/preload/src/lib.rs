//! The library that `collcheck record` preloads into a program. This crate is internal to `collcheck`.
//!
//! It notes the program's calls to NCCL, CUDA, MPI and pthreads, and passes each on: to the software device
//! if a job's description lies beside this library, and otherwise to the machine's own libraries.
//!
//! | Module | Job |
//! |---|---|
//! | `calls` | the functions that stand before NCCL's, CUDA's and MPI's |
//! | `lookup`, `objects` | lead calls there that do not come by the loader, and find what each is passed on to |
//! | `threads`, `process` | threads, forks and exits |
//! | `background` | work on a communicator that the program need not wait for |
//! | `overlap`, `polls`, `instruction`, `signs` | find out what the notes alone cannot say of threads, of loops and of processes |
//! | `journal` | writes the notes |
//! | `software` | attaches the device, and answers the command |
//!
//! Every exported function has the type of the one that it stands for, and is called with arguments that are
//! valid for that. Comments on unsafe code call this "the caller's contract".

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod background;
mod calls;
mod instruction;
mod journal;
mod lookup;
mod objects;
mod overlap;
mod polls;
mod process;
mod signs;
mod software;
mod threads;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = process::on_load;

/// No thread that holds one of our locks leaves its data half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
