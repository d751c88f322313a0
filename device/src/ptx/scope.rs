//! The names that a function's body can use: registers, variables in its frame, and labels.

use rustc_hash::FxHashMap;

use super::Result;
use super::function::Parameter;
use super::variable::Variable;

/// NCCL's largest functions declare about 50,000.
const MOST_REGISTERS: u64 = 1 << 20;
const MOST_NAMES: usize = 1 << 12;
const MOST_DEPTH: usize = 64;
/// A GPU allows each thread this much local memory.
pub(super) const MOST_FRAME_BYTES: u32 = 512 << 10;

/// Holds the local address at which the function's frame starts.
pub(super) const FRAME_REGISTER: u32 = 0;
/// Stands for `_`, a result that is thrown away.
pub(super) const SINK_REGISTER: u32 = 1;

/// Gives addresses to what lies outside a function.
pub trait Linker {
    fn resolve(&mut self, name: &str) -> Result<Symbol>;
    /// The address of a new variable in shared memory.
    fn add_shared(&mut self, size_bytes: u32) -> Result<u64>;
}

/// An address, in the state space of what it names.
#[derive(Clone, Copy, Debug)]
pub enum Symbol {
    Global(u64),
    Shared(u64),
    Function(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Binding {
    Register {
        index: u32,
        is_predicate: bool,
    },
    /// A `.local` variable, or a parameter of a call or of a function that is no kernel.
    Frame(Parameter),
    KernelParameter(Parameter),
    Outer(Symbol),
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    /// Innermost last. With a count, it stands for that many registers whose names end in a number.
    names: Vec<(&'a str, Option<u32>, Binding)>,
    /// For each open `{`, its number and how many names there were before it.
    open: Vec<(usize, usize)>,
    /// The block around each, by number.
    parents: Vec<Option<usize>>,
    labels: FxHashMap<(usize, &'a str), u32>,
    declared_registers: u32,
    pub frame_bytes: u32,
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self) -> Result<()> {
        if self.open.len() == MOST_DEPTH {
            return Err(format!("braces nest deeper than {MOST_DEPTH}"));
        }
        self.parents.push(self.open.last().map(|&(block, _)| block));
        self.open.push((self.parents.len() - 1, self.names.len()));
        Ok(())
    }

    /// Returns whether any is still open.
    pub fn close(&mut self) -> bool {
        if let Some((_, names)) = self.open.pop() {
            self.names.truncate(names);
        }
        !self.open.is_empty()
    }

    pub fn block(&self) -> usize {
        self.open.last().map_or(0, |&(block, _)| block)
    }

    pub fn register_count(&self) -> u32 {
        SINK_REGISTER + 1 + self.declared_registers
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) -> Result<()> {
        self.push(name, None, binding)
    }

    fn push(&mut self, name: &'a str, count: Option<u32>, binding: Binding) -> Result<()> {
        if self.names.len() == MOST_NAMES {
            return Err(format!("it declares more than {MOST_NAMES} names"));
        }
        self.names.push((name, count, binding));
        Ok(())
    }

    /// `count` is the 8 of `%r<8>`.
    pub fn add_registers(&mut self, name: &'a str, count: Option<u64>, is_predicate: bool) -> Result<()> {
        let index = self.register_count();
        if count.unwrap_or(1).saturating_add(index.into()) > MOST_REGISTERS {
            return Err(format!("it declares more than {MOST_REGISTERS} registers"));
        }
        self.declared_registers += count.unwrap_or(1) as u32;
        self.push(name, count.map(|count| count as u32), Binding::Register { index, is_predicate })
    }

    pub fn add_to_frame(&mut self, variable: &Variable<'a>) -> Result<()> {
        let place = Parameter::after(self.frame_bytes, variable)?;
        self.frame_bytes = place.end();
        self.bind(variable.name, Binding::Frame(place))
    }

    pub fn find(&self, name: &str) -> Option<Binding> {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[stem.len()..].parse::<u32>().ok();
        self.names.iter().rev().find_map(|&(bound, count, binding)| match (count, number, binding) {
            (None, ..) if bound == name => Some(binding),
            (Some(count), Some(number), Binding::Register { index, is_predicate })
                if number < count && bound == stem =>
            {
                Some(Binding::Register { index: index + number, is_predicate })
            }
            _ => None,
        })
    }

    pub fn add_label(&mut self, name: &'a str, position: u32) -> Result<()> {
        match self.labels.insert((self.block(), name), position) {
            None => Ok(()),
            Some(_) => Err(format!("the label `{name:.60}` is there twice")),
        }
    }

    /// As seen from that block.
    pub fn label(&self, block: usize, name: &'a str) -> Result<u32> {
        let mut blocks = std::iter::successors(Some(block), |&block| self.parents[block]);
        let position = blocks.find_map(|block| self.labels.get(&(block, name)));
        position.copied().ok_or_else(|| format!("there is no label `{name:.60}`"))
    }
}
