//! Where a call is made, in a form that can be compared between two versions of a program.

use std::collections::BTreeSet;
use std::path::Path;

use collcheck_sim::program::{Action, Frame, Program};
use collcheck_sim::text::printable;
use collcheck_sim::{Source, Span};

use crate::phrase::{At, CallDescriber};
use crate::{Finding, FindingKind};

const MOST_CODE_CHARACTERS: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Outermost first. They stay the same when lines move.
    pub frames: Vec<String>,
    /// These tell apart the sites of one version that read alike.
    lines: Vec<Option<u32>>,
}

/// Those of one finding.
pub type Sites = BTreeSet<Site>;

impl Site {
    pub fn of_finding(program: &Program, source: &Source, finding: &Finding) -> Sites {
        let shown = if finding.kind == FindingKind::Race { 2 } else { usize::MAX };
        let places = finding.places.iter().take(shown);
        places.map(|place| Self::of_call(CallDescriber::new(program, source), place.position)).collect()
    }

    pub(crate) fn of_call(describer: CallDescriber<'_>, at: At) -> Self {
        let mut stack = describer.stack(at);
        stack.retain(|frame| !frame.is_wrapper);
        if !stack.is_empty() {
            let lines = stack.iter().map(|frame| frame.line).collect();
            return Self { frames: stack.into_iter().map(in_words).collect(), lines };
        }
        let (text, line) = match describer.origin(at) {
            Some(origin) => (origin.code.clone().unwrap_or_else(|| origin.file.clone()), origin.line),
            None => {
                let span = first_in_group(describer, at).unwrap_or(describer.span(at));
                (code(describer.source, span), Some(describer.source.line(span) as u32))
            }
        };
        Self { frames: vec![text], lines: vec![line] }
    }
}

/// A user's file goes by its name, since its path depends on where the command is run. A library's lines go
/// without their text, which a new release may reword.
fn in_words(frame: &Frame) -> String {
    let file = frame.file.as_deref().map(|file| match frame.is_library {
        true => file,
        false => Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or(file),
    });
    let code = frame.code.as_deref().filter(|_| !frame.is_library);
    Vec::from_iter([file, frame.function.as_deref(), code].into_iter().flatten()).join(": ")
}

/// A group stands where its first call does, as it would with an `at`.
fn first_in_group(describer: CallDescriber<'_>, at: At) -> Option<Span> {
    if !matches!(describer.action(at), Action::GroupStart | Action::GroupEnd) {
        return None;
    }
    let group = describer.span(at);
    let mut calls = describer.program.calls(at.rank).map(|(_, call)| call);
    let first =
        calls.find(|call| call.action.verb().is_some() && group.range().contains(&call.span.range().start));
    first.map(|call| call.span)
}

/// The start of a statement, with single spaces.
pub(crate) fn code(source: &Source, span: Span) -> String {
    let line = source.text()[span.range()].lines().next().unwrap_or_default();
    let words = printable(&Vec::from_iter(line.split_whitespace()).join(" "));
    String::from_iter(words.chars().take(MOST_CODE_CHARACTERS)).trim_end().to_owned()
}
