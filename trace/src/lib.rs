//! What real jobs leave behind, and what it shows. Internal to collcheck: nothing here is stable.
//!
//! `input` finds the files, and `dump` and `log` read them into one [`Job`], in which what was not
//! recorded stays unknown. `diagnose` judges a job, and `import` writes it as a schedule. Nothing
//! here prints, and nothing opens a path that the input names.

pub mod diagnose;
mod dump;
pub mod import;
pub mod input;
mod job;
mod limits;
mod log;
pub mod words;

pub use job::Job;
