//! Device memory, which is the host's: an address on the device is the same address on the CPU.

mod mapping;
mod space;
mod window;

pub use mapping::{Mapping, PAGE_BYTES, zero_lazily};
pub use space::{AddressSpace, Backing, Location, Physical, Region};
pub use window::{Window, Words};
