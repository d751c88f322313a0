//! PTX text made into typed instructions. This follows NVIDIA's "Parallel Thread Execution ISA"
//! manual, and knows nothing of memory, warps or NCCL.
//!
//! A module is only outlined at first ([`outline`]), since a run needs a few of NCCL's 700 functions.
//! A function is then parsed, its blocks are put in order, and its registers are packed
//! ([`Function::parse`]).

mod decode;
mod flow;
mod function;
mod isa;
mod lexer;
mod operands;
mod outline;
mod real;
mod registers;
mod scope;
mod variable;

pub use function::{CallSite, Function, Parameter, Signature};
pub use isa::*;
pub use outline::{Item, ItemKind, Outline, outline};
pub use scope::{Linker, Symbol};
pub use variable::{Initial, Variable};

/// The cause of a refusal, in words for the user.
type Result<T> = std::result::Result<T, String>;
