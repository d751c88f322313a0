//! `equiv`: chosen pairs, large ones, random ones against `run`, and the command.

mod command;
mod earned;
mod given;
mod known;
mod large;
mod pairs;
mod random;

use collcheck::{Equivalence, Schedule};

/// Compares two schedules that start with the same `head`.
fn equiv(head: &str, first: &str, second: &str) -> Equivalence {
    let [first, second] = [first, second].map(|body| Schedule::parse(&format!("{head}\n{body}")).unwrap());
    first.equiv(&second).unwrap()
}

/// In both directions.
#[track_caller]
fn same(head: &str, first: &str, second: &str) {
    equiv(head, first, second).assert_equivalent();
    equiv(head, second, first).assert_equivalent();
}

/// In both directions. `message` is that of the first difference.
#[track_caller]
fn differ(head: &str, first: &str, second: &str, message: &str) {
    let found = equiv(head, first, second);
    assert_eq!(
        found.differences().first().map(|difference| difference.message.as_str()),
        Some(message),
        "{found}"
    );
    assert_eq!([found.equivalent(), equiv(head, second, first).equivalent()], [Some(false); 2]);
}

#[track_caller]
fn undecided(head: &str, first: &str, second: &str, reason: &str) {
    let found = equiv(head, first, second);
    assert!(found.equivalent().is_none() && found.to_string().contains(reason), "{found}");
}
