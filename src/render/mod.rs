//! Reports, runs and errors as text and as JSON.

pub(crate) mod batch;
pub(crate) mod c;
pub(crate) mod campaign;
pub(crate) mod diagnosis;
pub(crate) mod dot;
pub(crate) mod equiv;
pub(crate) mod fix;
pub(crate) mod html;
pub(crate) mod json;
pub(crate) mod perfetto;
pub(crate) mod reproduce;
pub(crate) mod run;
pub(crate) mod sarif;
mod stacks;
pub(crate) mod text;

use std::sync::Arc;

use collcheck_sim::Source;
use collcheck_sim::text::printable;

/// A text that messages point into.
#[derive(Debug)]
pub(crate) struct Document {
    pub name: String,
    pub source: Source,
    /// The file is JSON, and `source` is its canonical text.
    pub is_converted: bool,
}

impl Document {
    pub fn new(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), source: Source::new(text), is_converted: false })
    }

    /// What stands before a line number.
    pub fn heading(&self) -> String {
        printable(&self.name) + if self.is_converted { " (as `collcheck print` shows it)" } else { "" }
    }
}

/// A user's text on one line, cut to `most` characters.
fn clipped(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    /// With escape codes, which the output stream strips unless it is a terminal.
    Coloured,
}
