//! The differential tester: the simulator against real NCCL or Gloo. This crate is internal to
//! `collcheck`, whose API is the stable one.
//!
//! | Module | Owns | Main types |
//! |---|---|---|
//! | [`trial`] | what to ask of each rank's worker, and what the answers must be. It has no process, clock or file | `Subject`, `Trial`, `Outcome` |
//! | [`supervisor`] | the workers' processes, their deadlines and their clean-up | `Supervisor` |
//! | [`campaign`] | running one schedule in every mode, shrinking a disagreement, and counting results | `Tester`, `Summary` |
//! | [`reproduce`] | the runs that make one finding happen | `Reproducer` |
//!
//! Invariants: a worker gets its calls as they were written, never the simulator's kernels. What the
//! machine or the backend cannot do is `Unavailable`, and never a disagreement or a pass. No worker
//! outlives its supervisor. Nothing here prints, or writes a file of the user's.

pub mod campaign;
pub mod reproduce;
pub mod supervisor;
pub mod trial;
