//! One rank's worker on real NCCL. It runs on a GPU or on the software device. This crate is internal
//! to `collcheck`.
//!
//! A supervisor uses [`Setup`] to find the libraries and to start workers, each of which runs
//! [`serve`]. Both libraries are loaded at run time, so nothing here needs CUDA to build. A worker
//! knows nothing of the simulator, of deadlines or of what the right answer is.

mod channel;
mod comms;
mod controls;
mod cuda;
mod environment;
mod graphs;
mod locate;
mod nccl;
mod operation;
pub mod protocol;
mod query;
mod resources;
mod setup;
#[cfg_attr(not(target_os = "linux"), path = "software/elsewhere.rs")]
mod software;
mod table;
mod task;
mod threads;
mod trial;
mod unavailable;
mod worker;

pub use controls::Controls;
pub use cuda::{Driver, Gpu};
pub use environment::{Placement, Topology};
pub use locate::{Library, Origin};
pub use nccl::Version;
pub use query::output_within;
pub use setup::{Hardware, Setup};
pub use unavailable::Unavailable;
pub use worker::{SoftwareHost, serve};

/// What went wrong, in words for the user.
type Result<T, E = String> = std::result::Result<T, E>;

/// Only the test double exports this. Whatever runs on it is labelled as such.
const DOUBLE_SYMBOL: &str = "collcheck_test_double";

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
