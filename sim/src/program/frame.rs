//! One frame of the stack from which a program made a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::text::printable;

/// One frame of a call's stack. It has a `file`, a `function`, or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Frame {
    /// The path as it was recorded. It is never opened.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<u32>,
    /// Such as `Trainer.evaluate`.
    pub function: Option<String>,
    /// The text of the line.
    pub code: Option<String>,
    /// Whether it is installed code, and not the user's own.
    pub is_library: bool,
    /// Whether it only passes the call on, as a decorator does. Reports in text leave it out.
    pub is_wrapper: bool,
    /// The branches and loops of the function that lead to the line, outermost first.
    pub conditions: Vec<Condition>,
}

/// A test or a loop that a frame's line stands under.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Condition {
    /// In the frame's file, counted from 1.
    pub line: u32,
    /// Such as `if rank == 0` or `for batch in loader`.
    pub code: String,
    /// How the line depends on it.
    pub kind: ConditionKind,
}

/// How a line depends on a [`Condition`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConditionKind {
    /// The line is in the branch that the test leads to.
    If,
    /// It is in the `else`, or after a branch that leaves, as by `return`.
    Unless,
    /// It is in the loop's body.
    Loop,
}

impl Frame {
    /// Why it is bad input, if it is.
    #[doc(hidden)]
    pub fn fault(&self) -> Option<String> {
        if self.file.is_none() && self.function.is_none() {
            return Some("a frame needs a `file` or a `function`".to_owned());
        }
        (self.conditions.len() > limits::CONDITIONS)
            .then(|| format!("this frame has more than the limit of {} conditions", limits::CONDITIONS))
    }

    /// With `change` made to each of its texts.
    #[doc(hidden)]
    #[must_use]
    pub fn map_texts(mut self, change: fn(&str) -> String) -> Self {
        let own = [&mut self.file, &mut self.function, &mut self.code].into_iter().flatten();
        for text in own.chain(self.conditions.iter_mut().map(|condition| &mut condition.code)) {
            *text = change(text);
        }
        self
    }

    /// Such as `train.py:42`, or else the function.
    #[doc(hidden)]
    pub fn spot(&self) -> String {
        match (&self.file, self.line, &self.function) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (_, _, Some(name)) | (Some(name), _, _) => name.clone(),
            _ => String::new(),
        }
    }

    /// As a call's `at` would name it.
    #[doc(hidden)]
    pub fn at(&self) -> String {
        match (&self.file, self.line, &self.code) {
            (Some(_), Some(_), Some(code)) => format!("{}: {code}", self.spot()),
            _ => self.spot(),
        }
    }

    pub(crate) fn printable(&self) -> Self {
        self.clone().map_texts(printable)
    }
}

/// Such as `train.py:42 in main`.
impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.file, self.line, &self.function) {
            (Some(file), Some(line), Some(function)) => write!(f, "{file}:{line} in {function}"),
            (Some(file), None, Some(function)) => write!(f, "{file} in {function}"),
            _ => f.write_str(&self.spot()),
        }
    }
}

/// Or all of the stack, if it has nothing else.
pub fn without_wrappers(mut stack: Vec<&Frame>) -> Vec<&Frame> {
    if stack.iter().any(|frame| !frame.is_wrapper) {
        stack.retain(|frame| !frame.is_wrapper);
    }
    stack
}

/// How many outer frames two stacks have in common.
pub fn shared_frames(ours: &[&Frame], theirs: &[&Frame]) -> usize {
    ours.iter().zip(theirs).take_while(|(a, b)| a == b).count()
}

/// The frame that findings point at, unless the call has an `at`: the innermost of the user's own.
pub fn own_frame<'a>(stack: &[&'a Frame]) -> Option<&'a Frame> {
    let fitness = |frame: &&Frame| (!frame.is_library, !frame.is_wrapper, frame.line.is_some());
    stack.iter().copied().max_by_key(fitness)
}
