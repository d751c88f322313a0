//! Runs kernels. It knows nothing of streams, of the host's threads or of NCCL.
//!
//! A [`Grid`] is made of blocks, and a block of warps. An instruction is run once for all lanes of a
//! warp that have come to it together. Each warp gets a bounded turn, and one that waits for memory
//! to change is left alone until it does (`wait.rs`).

mod access;
mod address;
mod block;
mod calls;
mod convert;
mod exchange;
mod float;
mod grid;
mod integer;
mod path;
mod print;
mod program;
mod real;
mod registers;
mod step;
mod touched;
mod wait;
mod warp;

pub use grid::{Effort, Grid, Launch, MOST_RESIDENT_BLOCKS, MOST_SHARED_BYTES, Progress, Shape};
pub use program::Program;
pub use touched::{Ranges, Touched};

/// Why a thread cannot go on. [`Grid`] adds the kernel's name.
#[derive(Debug)]
enum Stop {
    /// As in [`Fault::Lacks`](crate::Fault::Lacks).
    Lacks(String),
    /// What the lane did, as in "reads 4 bytes at 0x10".
    Illegal { lane: usize, what: String },
}

/// The error is boxed, so that the usual result fits a register.
type Result<T> = std::result::Result<T, Box<Stop>>;

impl Stop {
    #[cold]
    fn lacks(what: impl Into<String>) -> Box<Self> {
        Box::new(Self::Lacks(what.into()))
    }

    #[cold]
    fn illegal(lane: usize, what: impl Into<String>) -> Box<Self> {
        Box::new(Self::Illegal { lane, what: what.into() })
    }
}
