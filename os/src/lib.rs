//! What collcheck needs of the operating system and the standard library lacks. This crate is
//! internal to `collcheck`, and lets the crates that use it forbid unsafe code.
//!
//! It knows nothing of schedules, and prints nothing.

mod allocator;
mod descriptor;
mod interrupts;
mod room;

pub use allocator::{Allocator, Shortage};
pub use descriptor::duplicate;
pub use interrupts::{hold_interrupts, is_interrupted};
pub use room::{Cap, Room};
