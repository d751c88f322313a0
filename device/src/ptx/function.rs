//! One kernel or function, from its text to code that is ready to run.

use rustc_hash::FxHashMap;

use super::decode::{Form, decode};
use super::isa::*;
use super::lexer::Lexer;
use super::registers::{Life, pack_registers};
use super::scope::{Binding, FRAME_REGISTER, Linker, MOST_FRAME_BYTES, Scopes, Symbol};
use super::variable::Variable;
use super::{Result, flow};

#[derive(Debug, Default)]
pub struct Function {
    pub signature: Signature,
    /// It ends in an instruction that never falls through.
    pub code: Vec<Instruction>,
    /// Each value in every lane.
    pub constants: Vec<Row>,
    pub calls: Vec<CallSite>,
    /// Each statement that the device cannot run, with the reason.
    pub refused: Vec<String>,
    /// How many registers the code uses.
    pub registers: u32,
    /// The one that must hold the local address of the frame, if any code reads it.
    pub frame_register: Option<u32>,
    /// Its local variables, and the parameters of its calls.
    pub frame_bytes: u32,
    lives: Vec<Life>,
}

#[derive(Debug, Default)]
pub struct Signature {
    pub name: String,
    pub results: Vec<Parameter>,
    pub parameters: Vec<Parameter>,
}

/// A place in a frame, or among a kernel's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub offset: u32,
    pub size_bytes: u32,
}

/// Where the caller's frame holds what it passes and what it gets back.
#[derive(Debug, Default)]
pub struct CallSite {
    pub results: Vec<Parameter>,
    pub arguments: Vec<Parameter>,
}

impl Parameter {
    /// The first place for the variable at or after `offset`.
    pub(super) fn after(offset: u32, variable: &Variable) -> Result<Self> {
        let size_bytes = variable.size_bytes.ok_or_else(|| format!("`{:.60}` has no size", variable.name))?;
        let place = Self { offset: offset.next_multiple_of(variable.alignment), size_bytes };
        if place.end() > MOST_FRAME_BYTES {
            return Err(format!("its variables take more than {MOST_FRAME_BYTES} bytes"));
        }
        Ok(place)
    }

    pub fn end(self) -> u32 {
        self.offset + self.size_bytes
    }
}

impl Signature {
    /// `text` is the range that an [`Item`](super::Item) gives.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self::read(&mut Lexer::new(text))?.0)
    }

    /// With the name of each result and parameter.
    fn read<'a>(lexer: &mut Lexer<'a>) -> Result<(Self, Vec<(&'a str, Parameter)>)> {
        let mut named: Vec<(&str, Parameter)> = Vec::new();
        let mut list = |lexer: &mut Lexer<'a>| {
            let mut places = Vec::new();
            if lexer.eat(b'(') && !lexer.eat(b')') {
                while places.is_empty() || lexer.eat(b',') {
                    if !lexer.eat_word(".param") {
                        return Err("it passes only `.param` variables".to_owned());
                    }
                    let variable = Variable::head(lexer)?;
                    let place = Parameter::after(named.last().map_or(0, |last| last.1.end()), &variable)?;
                    named.push((variable.name, place));
                    places.push(place);
                }
                lexer.expect(b')')?;
            }
            Ok(places)
        };
        let results = list(lexer)?;
        let name = lexer.next()?.to_owned();
        let parameters = list(lexer)?;
        Ok((Self { name, results, parameters }, named))
    }
}

impl Function {
    /// A statement that is well formed but unknown becomes [`Op::Refused`], since it may never run.
    pub fn parse(text: &str, is_kernel: bool, linker: &mut dyn Linker) -> Result<Self> {
        let mut parser = Parser {
            lexer: Lexer::new(text),
            is_kernel,
            linker,
            scopes: Scopes::default(),
            function: Self::default(),
            constants: FxHashMap::default(),
            branches: Vec::new(),
        };
        parser.constant(0);
        parser.head()?;
        parser.body()?;
        let Parser { mut function, scopes, branches, .. } = parser;
        for (at, block, label) in branches {
            function.code[at].op = Op::Branch(scopes.label(block, label)?);
        }
        function.code.push(Instruction::new(Op::Return));
        function.code = flow::reorder(&function.code);
        let packing = pack_registers(&mut function.code, scopes.register_count());
        function.frame_register = packing.slot_of(FRAME_REGISTER);
        (function.registers, function.lives) = (packing.slots, packing.lives);
        function.frame_bytes = scopes.frame_bytes;
        Ok(function)
    }

    /// At least those registers whose values matter when this instruction is next.
    pub fn live_registers(&self, position: u32) -> impl Iterator<Item = u32> {
        let lives = self.lives.iter().filter(move |life| (life.first..=life.last).contains(&position));
        lives.map(|life| life.slot)
    }
}

pub(super) struct Parser<'a, 'l> {
    pub lexer: Lexer<'a>,
    pub is_kernel: bool,
    pub linker: &'l mut dyn Linker,
    pub scopes: Scopes<'a>,
    pub function: Function,
    constants: FxHashMap<u64, u32>,
    /// Each branch's position, block and label.
    pub branches: Vec<(usize, usize, &'a str)>,
}

impl<'a> Parser<'a, '_> {
    pub fn constant(&mut self, value: u64) -> Operand {
        Operand::Constant(*self.constants.entry(value).or_insert_with(|| {
            self.function.constants.push(Row([value; LANES]));
            self.function.constants.len() as u32 - 1
        }))
    }

    fn head(&mut self) -> Result<()> {
        let (signature, named) = Signature::read(&mut self.lexer)?;
        for (name, place) in named {
            if self.is_kernel {
                self.scopes.bind(name, Binding::KernelParameter(place))?;
            } else {
                self.scopes.bind(name, Binding::Frame(place))?;
                self.scopes.frame_bytes = place.end();
            }
        }
        self.function.signature = signature;
        while !self.lexer.eat(b'{') {
            match self.lexer.next()? {
                // These guide the compiler, and change no result.
                ".maxntid" | ".reqntid" | ".minnctapersm" | ".maxnreg" => {
                    self.lexer.integer()?;
                    while self.lexer.eat(b',') {
                        self.lexer.integer()?;
                    }
                }
                ".noreturn" => {}
                ".pragma" => self.lexer.skip_statement()?,
                other => return Err(format!("it cannot read the directive `{other:.60}`")),
            }
        }
        self.scopes.open()
    }

    fn body(&mut self) -> Result<()> {
        // A function has tens of thousands of instructions, and a few hundred spellings.
        let mut forms: FxHashMap<&str, Option<Form>> = FxHashMap::default();
        loop {
            let start = self.lexer.position();
            let mut guard = None;
            let word = match self.lexer.next()? {
                "{" => {
                    self.scopes.open()?;
                    continue;
                }
                "}" if self.scopes.close() => continue,
                "}" => return Ok(()),
                "@" => {
                    let is_negated = self.lexer.eat(b'!');
                    guard = Some(Guard { is_negated, predicate: self.predicate()? });
                    self.lexer.next()?
                }
                word if word.starts_with('.') => {
                    self.directive(word)?;
                    continue;
                }
                word if self.lexer.eat(b':') => {
                    self.scopes.add_label(word, self.function.code.len() as u32)?;
                    continue;
                }
                word => word,
            };
            let operands = self.lexer.clone();
            let parsed = match forms.entry(word).or_insert_with(|| decode(word)) {
                Some(form) => self.instruction(form, guard).map_err(|cause| format!(" ({cause})")),
                None => Err(String::new()),
            };
            let instruction = match parsed {
                Ok(instruction) => instruction,
                Err(cause) => {
                    self.lexer = operands;
                    self.lexer.skip_statement()?;
                    let statement = self.lexer.quote_since(start);
                    self.function.refused.push(format!("`{}`{cause}", statement.trim_end_matches(';')));
                    Instruction::new(Op::Refused(self.function.refused.len() as u32 - 1))
                }
            };
            self.function.code.push(Instruction { guard, ..instruction });
        }
    }

    fn directive(&mut self, word: &str) -> Result<()> {
        match word {
            ".reg" => return self.registers(),
            ".pragma" | ".callprototype" | ".branchtargets" | ".calltargets" => {
                return self.lexer.skip_statement();
            }
            ".loc" => {
                self.lexer.skip_line();
                return Ok(());
            }
            ".local" | ".param" => self.scopes.add_to_frame(&Variable::head(&mut self.lexer)?)?,
            ".shared" => {
                let variable = Variable::head(&mut self.lexer)?;
                let address = self.linker.add_shared(Parameter::after(0, &variable)?.size_bytes)?;
                self.scopes.bind(variable.name, Binding::Outer(Symbol::Shared(address)))?;
            }
            _ => return Err(format!("it cannot read the directive `{word:.60}`")),
        }
        self.lexer.expect(b';')
    }

    fn registers(&mut self) -> Result<()> {
        let is_predicate = match self.lexer.next()? {
            ".pred" => true,
            kind if kind.starts_with(".v") => return Err("it has no vector registers".to_owned()),
            _ => false,
        };
        loop {
            let (name, mut count) = (self.lexer.next()?, None);
            if self.lexer.eat(b'<') {
                count = Some(self.lexer.integer()?);
                self.lexer.expect(b'>')?;
            }
            self.scopes.add_registers(name, count, is_predicate)?;
            if !self.lexer.eat(b',') {
                return self.lexer.expect(b';');
            }
        }
    }
}
