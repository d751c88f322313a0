//! Bad input and warnings, as data.

/// A range of bytes in a schedule's text.
///
/// Spans take no part in the equality of syntax trees; see [`crate::syntax::Spanned`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub(crate) fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What is wrong with an input, where, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub message: String,
    pub span: Option<Span>,
    /// The rank and loop variables under which it arose.
    pub context: Option<String>,
    pub help: Option<String>,
    /// The input may be sound, and there is not the memory for it.
    pub is_shortage: bool,
}

/// Boxed, so that the evaluator's results stay small.
pub type Result<T> = std::result::Result<T, Box<Problem>>;

impl Problem {
    #[cold]
    pub fn new(message: impl Into<String>) -> Box<Self> {
        Box::new(Self { message: message.into(), span: None, context: None, help: None, is_shortage: false })
    }

    #[cold]
    pub(crate) fn at(span: Span, message: impl Into<String>) -> Box<Self> {
        let mut problem = Self::new(message);
        problem.span = Some(span);
        problem
    }

    pub fn help(self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.maybe_help(Some(help.into()))
    }

    pub(crate) fn maybe_help(mut self: Box<Self>, help: Option<String>) -> Box<Self> {
        self.help = help.or(self.help.take());
        self
    }
}
