//! Judgements on a schedule. This crate is internal to `collcheck`, whose API is the stable one.
//!
//! | Module | Owns | Main types |
//! |---|---|---|
//! | `check`, `crashes` | the verdict | [`Settings`], [`Judgement`], [`Verdict`] |
//! | `invalid` | misuse, mismatches and races, which need no run | [`Finding`] |
//! | `search` | driving the simulator's machine through the model's choices | [`Witness`] |
//! | `explain`, `blame` | from a stuck machine to its root cause | [`Finding`], [`Standing`] |
//! | [`repair`] | edits that mend a finding | `Repair` |
//! | [`equiv`] | whether two schedules leave the same data | |
//! | [`picture`] | what a timeline or a graph shows | |
//!
//! Invariants: a hang is replayed before it is reported, and a repair is checked before it is shown. What
//! the budget does not settle is `inconclusive`. Findings are data: nothing here prints.

mod align;
mod alike;
mod blame;
mod check;
mod crashes;
mod decide;
pub mod equiv;
mod errors;
mod explain;
mod finding;
mod focus;
mod following;
mod fork;
mod invalid;
mod odd;
mod phrase;
pub mod picture;
pub mod repair;
mod search;
mod simulate;
mod site;
mod unanswered;
mod verdicts;
mod witness;

pub use check::{Judgement, Settings, Verdict, check, check_with_fewest_slots};
pub use crashes::{CrashPoints, check_crashes};
pub use explain::Standing;
pub use finding::{Finding, FindingKind, Place, Wait};
pub use following::{Course, Delay, race_orders};
pub use simulate::{Ending, RunSettings, Simulation, simulate, stuck_seeds};
pub use site::{Site, Sites};
pub use verdicts::verdicts;
pub use witness::Witness;
