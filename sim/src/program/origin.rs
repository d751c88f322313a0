//! Where a call came from in the user's own program, as its `at` and its `stack` say.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Frame, own_frame};
use crate::syntax::{Ast, CallStmt, Caller, OriginTable, Stmt};
use crate::text::printable;
use crate::{Problem, Result, Span};

/// The origins of a program's calls. All their texts are printable.
#[derive(Debug, Default)]
pub struct Origins {
    /// By the byte at which a statement starts.
    places: BTreeMap<u32, Origin>,
    callers: BTreeMap<u32, Caller>,
    table: OriginTable,
    /// By a buffer's name in the schedule.
    names: FxHashMap<String, String>,
}

impl Origins {
    /// Takes in the schedule's `origins` block, which can stand after the calls.
    pub(crate) fn declared_in(ast: &Ast) -> Result<Self> {
        let mut tables = ast.body.iter().filter_map(|stmt| match &stmt.node {
            Stmt::Origins(table) => Some((table, stmt.span)),
            _ => None,
        });
        let mut table = tables.next().map(|(table, _)| OriginTable::clone(table)).unwrap_or_default();
        if let Some((_, span)) = tables.next() {
            return Err(Problem::at(Span { end: span.start + 7, ..span }, "`origins` is given twice"));
        }
        table.frames.values_mut().for_each(|frame| *frame = frame.printable());
        let names = (table.names.iter())
            .flat_map(|(name, buffers)| buffers.iter().map(|buffer| (buffer.to_string(), printable(name))))
            .collect();
        Ok(Self { table, names, ..Self::default() })
    }

    pub(crate) fn add(&mut self, span: Span, call: &CallStmt) -> Result<()> {
        self.places.extend(call.at.as_deref().map(|at| (span.start, Origin::parse(at))));
        let Some(caller) = call.caller.as_deref() else { return Ok(()) };
        if let Some(stack) = caller.stack {
            if !self.table.stacks.contains_key(&stack) {
                return Err(Problem::at(span, format!("there is no stack {stack}"))
                    .help("stacks are declared in the `origins` block"));
            }
            if call.at.is_none() {
                let own = own_frame(&self.table.stack(stack));
                self.places.extend(own.map(|frame| (span.start, Origin::parse(&frame.at()))));
            }
        }
        let module = caller.module.as_deref().map(printable);
        self.callers.insert(span.start, Caller { module, ..*caller });
        Ok(())
    }

    /// Gives a group or an `async` block the origin of its first call.
    pub(crate) fn add_block(&mut self, span: Span) {
        if let Some((&first, origin)) = self.places.range(span.start..span.end).next() {
            self.places.insert(span.start, origin.clone());
            self.callers.extend(self.callers.get(&first).map(|caller| (span.start, caller.clone())));
        }
    }

    pub fn origin(&self, span: Span) -> Option<&Origin> {
        self.places.get(&span.start)
    }

    pub fn caller(&self, span: Span) -> Option<&Caller> {
        self.callers.get(&span.start)
    }

    pub fn table(&self) -> &OriginTable {
        &self.table
    }

    /// What the user's program calls a buffer.
    pub fn name<'a>(&'a self, buffer: &'a str) -> &'a str {
        self.names.get(buffer).map_or(buffer, String::as_str)
    }

    /// The stack that made a stream. Empty if it is not known.
    pub fn maker(&self, stream: &str) -> Vec<&Frame> {
        self.table.streams.get(stream).map_or(Vec::new(), |&stack| self.table.stack(stack))
    }
}

/// The parts of `"train.py:42: dist.all_reduce(x)"`. Text of any other form is all `file`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The path as it was written. It is never opened.
    pub file: String,
    /// Counted from 1.
    pub line: Option<u32>,
    /// The text of that line.
    pub code: Option<String>,
}

impl Origin {
    pub(crate) fn parse(text: &str) -> Self {
        let text = printable(text);
        let split = text.match_indices(':').find_map(|(colon, _)| {
            let rest = &text[colon + 1..];
            let (digits, code) =
                rest.split_once(": ").map_or((rest, None), |(line, code)| (line, Some(code)));
            let line = digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
            let code = code.map(str::trim).filter(|code| !code.is_empty()).map(str::to_owned);
            Some(Self { file: text[..colon].to_owned(), line: Some(line), code })
        });
        split.unwrap_or(Self { file: text, line: None, code: None })
    }
}

/// An origin whose parts are known. It is no method, so as to stay out of the public API.
pub fn origin_at(file: &str, line: Option<u32>, code: Option<&str>) -> Origin {
    Origin { file: printable(file), line, code: code.map(printable) }
}

/// Such as `train.py:42`.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.file)?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> (String, Option<u32>, Option<String>) {
        let Origin { file, line, code } = Origin::parse(text);
        (file, line, code)
    }

    #[test]
    fn the_line_is_the_first_number_that_ends_a_path() {
        assert_eq!(parts("a.py:7"), ("a.py".into(), Some(7), None));
        assert_eq!(
            parts(r"C:\a:1b.py:7: x[1:2]: y"),
            (r"C:\a:1b.py".into(), Some(7), Some("x[1:2]: y".into()))
        );
        assert_eq!(parts("step:+7"), ("step:+7".into(), None, None));
        assert_eq!(parts("a\x1b[2J\n:3"), (r"a\u{1b}[2J\n".into(), Some(3), None));
    }
}
