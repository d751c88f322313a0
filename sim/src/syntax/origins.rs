//! The `origins` block, which holds the stacks of recorded calls and the program's own names for things.
//! No verdict depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parse::Parser;
use super::print::{commas, optional, quoted, text};
use super::{Ident, suggest};
use crate::program::{Condition, ConditionKind, Frame};
use crate::{Problem, Result, Span, limits};

/// What the program that the calls came from looked like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OriginTable {
    /// Frames, by number.
    pub frames: BTreeMap<u32, Frame>,
    /// Stacks, by number. Each lists its frames, outermost first.
    pub stacks: BTreeMap<u32, Vec<u32>>,
    /// For some streams, the stack that made them.
    pub streams: BTreeMap<String, u32>,
    /// The program's names for memory, each with the buffers that it stands for.
    pub names: BTreeMap<String, Vec<Ident>>,
}

/// What the program was doing when it made a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    /// A stack of the `origins`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<u32>,
    /// The training step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    /// The part of the model that was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

impl OriginTable {
    /// Outermost first. Empty if there is no such stack.
    pub fn stack(&self, number: u32) -> Vec<&Frame> {
        let numbers = self.stacks.get(&number).into_iter().flatten();
        numbers.filter_map(|frame| self.frames.get(frame)).collect()
    }

    /// Says that these are the buffer's name in the program and in the schedule.
    pub fn add_name(&mut self, in_program: &str, buffer: &str) {
        self.names.entry(in_program.to_owned()).or_default().push(Ident(buffer.into()));
    }

    /// The part that these stacks, streams and buffers need. `None` if that is nothing.
    pub fn part(
        &self,
        mut stacks: BTreeSet<u32>,
        streams: &BTreeSet<&str>,
        buffers: &BTreeSet<&str>,
    ) -> Option<Self> {
        let mut part = self.clone();
        part.streams.retain(|stream, _| streams.contains(stream.as_str()));
        stacks.extend(part.streams.values());
        part.stacks.retain(|number, _| stacks.contains(number));
        let frames: BTreeSet<_> = part.stacks.values().flatten().copied().collect();
        part.frames.retain(|number, _| frames.contains(number));
        part.names.retain(|_, own| {
            own.retain(|buffer| buffers.contains(buffer.0.as_str()));
            !own.is_empty()
        });
        (part != Self::default()).then_some(part)
    }
}

impl Parser<'_> {
    /// From the `{` to the `}`.
    pub fn origin_table(&mut self) -> Result<OriginTable> {
        let (mut table, open) = (OriginTable::default(), self.peek().span);
        self.expect("{")?;
        loop {
            while self.eat("\n") || self.eat(";") {}
            if self.eat("}") {
                return Ok(table);
            }
            if self.look(0).is_empty() {
                return Err(Problem::at(open, "this `{` is never closed"));
            }
            if let Err(problem) = self.origin_entry(&mut table) {
                // The later entries are no statements, and must not be reported as bad ones.
                while !matches!(self.look(0), "}" | "") {
                    self.bump();
                }
                self.eat("}");
                return Err(problem);
            }
        }
    }

    fn origin_entry(&mut self, table: &mut OriginTable) -> Result<()> {
        let word = self.name("`frame`, `stack`, `stream` or `name`")?;
        let (key, first) = (self.look(0), self.peek().span);
        let is_new = match word.as_str() {
            "frame" => table.frames.insert(self.small_number()?, self.frame(first)?).is_none(),
            "stack" => {
                let number = self.small_number()?;
                self.expect("=")?;
                let frames = self.separated(|parser| parser.declared("frame", &table.frames))?;
                if frames.len() > limits::FRAMES {
                    let message = format!("this stack has more than the limit of {} frames", limits::FRAMES);
                    return Err(Problem::at(first, message));
                }
                table.stacks.insert(number, frames).is_none()
            }
            "stream" => {
                let stream = self.quoted()?;
                self.expect("stack").and_then(|()| self.expect("="))?;
                table.streams.insert(stream, self.declared("stack", &table.stacks)?).is_none()
            }
            "name" => {
                let name = self.quoted()?;
                self.expect("=")?;
                let buffers = self.separated(|parser| Ok(parser.name("a buffer's name")?.node))?;
                table.names.insert(name, buffers).is_none()
            }
            other => {
                return Err(Problem::at(word.span, format!("`origins` has no entry `{other}`"))
                    .help(suggest::one_of(other, ["frame", "stack", "stream", "name"].into_iter())));
            }
        };
        if !is_new {
            return Err(Problem::at(first, format!("{word} {key} is given twice")));
        }
        if self.at_statement_end() { Ok(()) } else { Err(self.expected("the end of the entry")) }
    }

    /// The number of an entry above.
    fn declared<T>(&mut self, what: &str, entries: &BTreeMap<u32, T>) -> Result<u32> {
        let (span, number) = (self.peek().span, self.small_number()?);
        if entries.contains_key(&number) {
            return Ok(number);
        }
        Err(Problem::at(span, format!("there is no {what} {number} above this line")))
    }

    pub fn small_number(&mut self) -> Result<u32> {
        let number = self.look(0).parse().map_err(|_| self.expected("a number from 0 to 4294967295"))?;
        self.bump();
        Ok(number)
    }

    fn frame(&mut self, first: Span) -> Result<Frame> {
        const WORDS: [&str; 9] =
            ["file", "line", "function", "code", "library", "wrapper", "if", "unless", "loop"];
        let mut frame = Frame::default();
        while !self.at_statement_end() {
            let word = self.word("part of a frame", ".", &WORDS, |word| word)?;
            let is_twice = match word.node {
                "file" => frame.file.replace(self.text_value()?).is_some(),
                "function" => frame.function.replace(self.text_value()?).is_some(),
                "code" => frame.code.replace(self.text_value()?).is_some(),
                "line" => frame.line.replace(self.expect("=").and_then(|()| self.small_number())?).is_some(),
                "library" => std::mem::replace(&mut frame.is_library, true),
                "wrapper" => std::mem::replace(&mut frame.is_wrapper, true),
                _ => {
                    let (line, code) = (self.small_number()?, self.quoted()?);
                    let kind = match word.node {
                        "if" => ConditionKind::If,
                        "unless" => ConditionKind::Unless,
                        _ => ConditionKind::Loop,
                    };
                    frame.conditions.push(Condition { line, code, kind });
                    false
                }
            };
            if is_twice {
                return Err(Problem::at(word.span, format!("`{}` is given twice", word.node)));
            }
        }
        frame.fault().map_or(Ok(frame), |fault| Err(Problem::at(first, fault)))
    }
}

impl Display for OriginTable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("origins {\n")?;
        for (number, frame) in &self.frames {
            write!(
                f,
                "  frame {number}{}{}",
                text(" file=", &frame.file),
                optional(" line=", &frame.line, "")
            )?;
            write!(f, "{}{}", text(" function=", &frame.function), text(" code=", &frame.code))?;
            f.write_str(if frame.is_library { " library" } else { "" })?;
            f.write_str(if frame.is_wrapper { " wrapper" } else { "" })?;
            for Condition { line, code, kind } in &frame.conditions {
                let word = match kind {
                    ConditionKind::If => "if",
                    ConditionKind::Unless => "unless",
                    ConditionKind::Loop => "loop",
                };
                write!(f, " {word} {line} {}", quoted(code))?;
            }
            f.write_str("\n")?;
        }
        for (number, frames) in &self.stacks {
            writeln!(f, "  stack {number} = {}", commas(frames))?;
        }
        for (stream, stack) in &self.streams {
            writeln!(f, "  stream {} stack={stack}", quoted(stream))?;
        }
        for (name, buffers) in &self.names {
            writeln!(f, "  name {} = {}", quoted(name), commas(buffers))?;
        }
        f.write_str("}")
    }
}

/// With a space before each attribute.
impl Display for Caller {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", optional(" stack=", &self.stack, ""), optional(" step=", &self.step, ""))?;
        f.write_str(&text(" module=", &self.module))
    }
}
