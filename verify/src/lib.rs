//! Judgements on a schedule. This crate is internal to `collcheck`, whose API is the stable one.
//!
//! `invalid` looks at the text for what NCCL forbids, `search` drives the simulator's machine
//! through the model's choices, and `explain` turns a stuck machine into findings. Findings are
//! data: nothing here prints.

mod align;
mod alike;
mod blame;
mod check;
mod crashes;
mod decide;
pub mod equiv;
mod explain;
mod finding;
mod invalid;
mod phrase;
pub mod picture;
pub mod repair;
mod search;
mod simulate;
mod unanswered;
mod witness;

pub use check::{Judgement, Settings, Verdict, check, check_with_fewest_slots};
pub use crashes::{CrashPoints, check_crashes};
pub use explain::Standing;
pub use finding::{Finding, FindingKind, Place, Wait};
pub use simulate::{Ending, RunSettings, Simulation, simulate, stuck_seeds};
pub use witness::Witness;
