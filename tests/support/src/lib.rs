//! What the tests of several crates share.

pub mod library;
pub mod torch;
pub mod wheel;
