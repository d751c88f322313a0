//! What a schedule is and what it does. This crate is internal to `collcheck`, whose API is the
//! stable one.
//!
//! Text becomes a [`syntax::Ast`], which expands to each rank's calls in a [`program::Program`].
//! A [`plan::Job`] lays those out as steps that wait for one another, a [`machine::Machine`] takes
//! the steps, and [`run`] adds a seeded chooser and values. There is no clock, I/O or judgement
//! here, and threads have no effect on any result.

mod code;
pub mod expand;
pub mod flat;
mod ids;
pub mod limits;
pub mod machine;
pub mod plan;
mod problem;
pub mod program;
pub mod progress;
pub mod run;
mod source;
pub mod syntax;
pub mod text;
mod verb;
mod words;

pub use ids::*;
pub use problem::{Problem, Result, Span};
pub use source::Source;
pub use verb::{CommOp, Verb, VerbClass};
pub use words::{Attr, DType, Favour, Favours, Namespace, ReduceOp};

pub type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// Refuses an input of this many bytes if it is past [`limits::FILE_BYTES`].
pub fn check_file_size(size_bytes: usize) -> Result<()> {
    if size_bytes <= limits::FILE_BYTES {
        return Ok(());
    }
    Err(Problem::new(format!("the input is larger than the limit of {} MiB", limits::FILE_BYTES >> 20)))
}
