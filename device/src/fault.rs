//! Why the device stops.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An instruction, a modifier or a call that the device does not have. This says nothing
    /// about the program. The text completes "the software device lacks".
    Lacks(String),
    /// A kernel did what a GPU would stop it for, such as touching memory outside all allocations.
    Kernel { kernel: String, cause: String },
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lacks(what) => write!(f, "the software device lacks {what}"),
            Self::Kernel { kernel, cause } => write!(f, "kernel `{kernel}` {cause}"),
        }
    }
}

impl std::error::Error for Fault {}
