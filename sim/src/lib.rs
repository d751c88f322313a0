//! What a schedule is and what it does. This crate is internal to `collcheck`, whose API is the
//! stable one.
//!
//! | Module | Owns | Main types |
//! |---|---|---|
//! | `verb` | what each verb is and takes | [`Verb`], [`VerbClass`] |
//! | [`syntax`] | text and JSON, read and printed | `Ast` |
//! | [`expand`], [`program`] | each rank's calls, with every loop and expression worked out | `Program`, `Action` |
//! | [`flat`] | the same in a form that is easy to edit | `Flat` |
//! | [`plan`] | those calls as steps that wait for one another | `Job`, `Plan` |
//! | [`progress`], [`machine`] | whom an operation waits for, and taking the steps | `Machine` |
//! | [`run`] | a seeded chooser, and values | |
//!
//! Invariants: there is no clock, I/O or judgement here, and the number of threads has no effect on any
//! result. Input past the [`limits`] is a [`Problem`], never a panic. What is printed parses to the same tree.

mod code;
pub mod expand;
pub mod flat;
pub mod float;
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
