//! Finds hangs and data corruption in NCCL schedules, without a GPU.
//!
//! Write a [`Schedule`] as text or with a [`Builder`], then [`check`](Schedule::check) it or
//! [`run`](Schedule::run) it.
//!
//! ```
//! use collcheck::{Builder, Verdict};
//!
//! let mut job = Builder::new(2);
//! job.comm("a", [0, 1]).comm("b", [0, 1]);
//! job.each_rank(|rank, calls| {
//!     for comm in if rank == 0 { ["a", "b"] } else { ["b", "a"] } {
//!         calls.all_reduce(comm, 8);
//!     }
//! });
//! job.build()?.check()?.assert_verdict(Verdict::Hangs);
//! # Ok::<(), collcheck::Error>(())
//! ```

#![warn(missing_docs)]

mod baseline;
mod builder;
#[doc(hidden)]
pub mod cli;
mod diagnosis;
mod equivalence;
mod error;
mod files;
mod fix;
mod memory;
mod nccl;
mod options;
pub mod patterns;
mod render;
mod report;
mod run;
mod schedule;
#[cfg(feature = "proptest")]
pub mod strategy;
mod stray;
mod witness;

pub use builder::{Arg, Builder, Call};
pub use collcheck_sim::program::{Condition, ConditionKind, Frame, Origin};
pub use collcheck_sim::run::Value;
pub use collcheck_sim::{DType, Favour, ReduceOp};
pub use collcheck_verify::equiv::{Contents, Difference, DifferenceKind};
pub use collcheck_verify::repair::{Edit, EditAction, Repair};
pub use collcheck_verify::{CrashPoints, Finding, FindingKind, Place, Standing, Verdict, Wait};
pub use diagnosis::{Diagnosis, diagnose};
pub use equivalence::{EquivOptions, Equivalence};
pub use error::Error;
pub use fix::Fix;
pub use nccl::{Comparison, Nccl, Reproduction};
pub use options::{CheckOptions, RunOptions};
pub use report::Report;
pub use run::Run;
pub use schedule::Schedule;
pub use witness::Witness;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide/patterns.md")]
struct PatternsPage;
