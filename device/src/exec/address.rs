//! Generic addresses of what is not in the host's memory. No pointer of a process has these top bytes.

use crate::ptx::Space;

pub(super) const FUNCTIONS: u64 = 0xF1 << 56;
/// A module's `.global` variables. The number of one is in the bits above [`VARIABLE_SHIFT`].
pub(super) const VARIABLES: u64 = 0xF2 << 56;
pub(super) const SHARED: u64 = 0xF3 << 56;
pub(super) const LOCAL: u64 = 0xF4 << 56;
pub(super) const AREA: u64 = 0xFF << 56;

pub(super) const VARIABLE_SHIFT: u32 = 32;
/// Each variable in shared memory has addresses of its own, so that running off one is noticed.
pub(super) const SHARED_SHIFT: u32 = 18;
/// The variable that a launch gives its size. There is no variable 0.
pub(super) const DYNAMIC_SHARED: u64 = 1;

/// What `cvta` adds.
pub(super) fn base(space: Space) -> u64 {
    match space {
        Space::Shared => SHARED,
        Space::Local => LOCAL,
        Space::Generic | Space::Global | Space::Parameter => 0,
    }
}
