//! What real jobs leave behind, and what it shows. Internal to collcheck: nothing here is stable.
//!
//! `input` finds the files, and `dump` and `log` read them into one [`Job`], in which what was not
//! recorded stays unknown. `output` reads what else the job printed. `diagnose` judges a job, and `import` writes it as a schedule.
//! `recording` turns the events of a recorder into a schedule.
//!
//! Nothing here prints, nothing opens a path that the input names, and nothing depends on the verifier.

pub mod diagnose;
mod dump;
pub mod import;
pub mod input;
mod job;
mod limits;
mod log;
mod output;
pub mod recording;
pub mod words;

pub use job::Job;
