//! The library's own threads, which are real and run on the CPU.
//!
//! On a GPU's host they spin, each on a core of its own. Here a laptop runs hundreds of them. So
//! their calls to the C library are redirected: a thread that polls in vain goes to sleep until there
//! is news. A process in which every thread sleeps can then be told from one that is merely slow.

mod activity;
mod bell;
mod heap;
mod hooks;
mod lender;
mod patch;
mod poller;
mod shared_memory;
mod sockets;

pub(crate) use activity::note_move;
pub use activity::{Activity, Timer, activity, activity_without};
pub(crate) use bell::Bell;
pub(crate) use hooks::replacement;
pub use patch::{Code, Loaded};
pub(crate) use poller::{DEEP_SLEEP, News, announce, sleepers, stirs};
pub use poller::{hurry, pause, stir};
pub use shared_memory::keep_shared_memory_nameless;
