//! What makes a schedule `invalid`. All of it is judged on the text, reached or not.

pub(crate) mod mismatch;
mod mismatch_text;
pub(crate) mod misuse;
mod misuse_text;
pub(crate) mod race;
