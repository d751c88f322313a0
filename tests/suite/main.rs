//! End-to-end tests, through the public API and the built command.

mod bad_input;
mod browser;
mod builder;
mod cases;
mod command_line;
mod formats;
mod habits;
mod language;
mod manual;
mod pictures;
mod recovery;
mod runs;
mod search;
mod slots;
mod support;
