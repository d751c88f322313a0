//! End-to-end tests, through the public API and the built command.

mod bad_input;
mod baselines;
mod browser;
mod builder;
mod command_line;
mod culprits;
mod events;
mod formats;
mod habits;
mod interface;
mod language;
mod manual;
mod many_communicators;
mod memory;
mod outputs;
mod pictures;
mod recordings;
mod recovery;
mod runs;
mod search;
mod slots;
mod unlike_ranks;
