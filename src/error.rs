//! Bad input.

use std::fmt;
use std::sync::Arc;

use collcheck_sim::Problem;

use crate::render::{self, Document, Style};

/// Input that is no schedule, is past a limit, or needs more memory than there is. A schedule that hangs is not an error, but a
/// [`Report`](crate::Report).
///
/// It displays as the command line prints it, with the place, the cause and a remedy.
#[derive(Clone)]
pub struct Error {
    pub(crate) problems: Vec<Problem>,
    pub(crate) document: Option<Arc<Document>>,
}

impl Error {
    pub(crate) fn new(document: &Arc<Document>, problem: Problem) -> Self {
        Self { problems: vec![problem], document: Some(document.clone()) }
    }

    /// Adds a line to the last problem's remedy.
    pub(crate) fn with_help(mut self, help: Option<String>) -> Self {
        if let Some((problem, help)) = self.problems.last_mut().zip(help) {
            problem.help = Some(problem.help.take().map_or(help.clone(), |own| format!("{own}\n{help}")));
        }
        self
    }

    /// Whether memory is what lacks, which is no answer and not bad input.
    pub(crate) fn is_shortage(&self) -> bool {
        self.problems[0].is_shortage
    }

    /// The first cause, without its place.
    pub fn message(&self) -> &str {
        &self.problems[0].message
    }

    /// The line of the first cause, counted from 1.
    pub fn line(&self) -> Option<usize> {
        Some(self.document.as_ref()?.source.line(self.problems[0].span?))
    }
}

/// For a problem that belongs to no text.
#[expect(clippy::boxed_local, reason = "problems are made boxed")]
pub(crate) fn plain(problem: Box<Problem>) -> Error {
    Error { problems: vec![*problem], document: None }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::text::error(self, Style::Plain))
    }
}

/// The same as `Display`, so that `unwrap` in a test shows the explanation.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}
