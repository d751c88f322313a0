//! Properties of the product on random small schedules, against an oracle and
//! a value reference that were written apart from it, from docs/reference/model.md.
//!
//! The seeds are fixed. `PROPTEST_CASES=50000` runs more of them, and a failure
//! prints a `.sched` file.

pub mod classes;
pub mod dice;
pub mod generate;
pub mod laws;
pub mod oracle;
pub mod print;
pub mod product;
pub mod small;
pub mod terms;
pub mod transfer;

#[cfg(test)]
mod harness;
#[cfg(test)]
mod orderings;
#[cfg(test)]
mod scenes;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod values;
