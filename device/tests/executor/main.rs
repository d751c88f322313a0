//! The executor on PTX of our own. Expected results follow from NVIDIA's PTX ISA manual, and are
//! computed here apart from the executor: bit by bit, or in exact arithmetic.

#![cfg(target_os = "linux")]

mod control;
mod floats;
mod integers;
mod memory;
mod reals;
mod refusals;
mod rig;
mod waiting;
