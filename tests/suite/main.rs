//! End-to-end tests, through the public API and the built command.

#[path = "../frozen/api-1.rs"]
mod api_1;
mod bad_input;
mod browser;
mod builder;
mod cases;
mod command_line;
mod formats;
mod habits;
mod interface;
mod language;
mod manual;
mod memory;
mod outputs;
mod pictures;
mod recordings;
mod recovery;
mod runs;
mod search;
mod slots;
mod support;
