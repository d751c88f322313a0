//! The operands of one instruction. An error here refuses that instruction alone.

use super::Result;
use super::decode::{Form, Slot};
use super::function::{CallSite, Parameter, Parser};
use super::isa::*;
use super::scope::{Binding, FRAME_REGISTER, SINK_REGISTER, Symbol};

impl Instruction {
    /// Results are added before any source.
    fn add_result(&mut self, operand: Operand) {
        self.operands[self.results as usize] = operand;
        self.results += 1;
    }

    fn add_source(&mut self, operand: Operand) {
        self.operands[(self.results + self.sources) as usize] = operand;
        self.sources += 1;
    }
}

impl Parser<'_, '_> {
    /// Reads up to and including the `;`.
    pub(super) fn instruction(&mut self, form: &Form, guard: Option<Guard>) -> Result<Instruction> {
        let instruction = match *form {
            Form::Plain(op, ref slots) => self.plain(op, slots)?,
            Form::Move { bits, source } => self.mov(bits, source)?,
            Form::Call => self.call()?,
            Form::Shuffle(mode) => return self.shuffle(mode, guard),
            Form::Branch => {
                let label = self.lexer.next()?;
                self.lexer.expect(b';')?;
                self.branches.push((self.function.code.len(), self.scopes.block(), label));
                return Ok(Instruction::new(Op::Branch(0)));
            }
        };
        self.lexer.expect(b';')?;
        Ok(instruction)
    }

    fn plain(&mut self, op: Op, slots: &[Slot]) -> Result<Instruction> {
        let mut instruction = Instruction::new(op);
        for (index, &slot) in slots.iter().enumerate() {
            if slot == Slot::OptionalSource && !self.is_source_next() {
                continue;
            }
            if index > 0 {
                self.lexer.expect(b',')?;
            }
            match slot {
                Slot::Result => instruction.add_result(self.result()?),
                Slot::PredicateResult => instruction.add_result(self.register(true)?),
                Slot::Source | Slot::FloatSource(_) | Slot::OptionalSource => {
                    instruction.add_source(self.source(slot)?)
                }
                Slot::Predicate => instruction.add_source(self.predicate()?),
                Slot::Address => self.address(&mut instruction)?,
                Slot::Results(count) => self
                    .vector(count, Self::result)?
                    .into_iter()
                    .for_each(|each| instruction.add_result(each)),
                Slot::Sources(count) => {
                    let sources = self.vector(count, |parser| parser.source(Slot::Source))?;
                    sources.into_iter().for_each(|each| instruction.add_source(each));
                }
            }
        }
        Ok(instruction)
    }

    /// With a second result, as in `%r1|%p1`, it has too many operands for one instruction, and becomes two.
    fn shuffle(&mut self, mode: Shuffle, guard: Option<Guard>) -> Result<Instruction> {
        let mut instruction = Instruction::new(Op::Shuffle(mode));
        instruction.add_result(self.result()?);
        let predicate = if self.lexer.eat(b'|') { Some(self.register(true)?) } else { None };
        for _ in 0..4 {
            self.lexer.expect(b',')?;
            instruction.add_source(self.source(Slot::Source)?);
        }
        if guard.is_some_and(|guard| Some(guard.predicate) == predicate) {
            return Err("it sets its own guard".to_owned());
        }
        self.lexer.expect(b';')?;
        if let Some(predicate) = predicate {
            let mut first = Instruction { guard, ..Instruction::new(Op::IsInRange(mode)) };
            first.add_result(predicate);
            instruction.sources()[1..3].iter().for_each(|&source| first.add_source(source));
            self.function.code.push(first);
        }
        Ok(instruction)
    }

    /// Whether a comma and a source that is no predicate follow.
    fn is_source_next(&mut self) -> bool {
        let start = self.lexer.clone();
        let is_next = self.lexer.eat(b',') && self.source(Slot::Source).is_ok();
        self.lexer = start;
        is_next
    }

    fn vector(&mut self, count: u8, element: fn(&mut Self) -> Result<Operand>) -> Result<Vec<Operand>> {
        let elements =
            if self.lexer.peek() == Some(b'{') { self.braced(element)? } else { vec![element(self)?] };
        if elements.len() != count as usize {
            return Err(format!("it takes {count} elements"));
        }
        Ok(elements)
    }

    fn braced(&mut self, element: fn(&mut Self) -> Result<Operand>) -> Result<Vec<Operand>> {
        self.lexer.expect(b'{')?;
        let mut elements = vec![element(self)?];
        while self.lexer.eat(b',') {
            elements.push(element(self)?);
        }
        self.lexer.expect(b'}')?;
        Ok(elements)
    }

    fn register(&mut self, wants_predicate: bool) -> Result<Operand> {
        let name = self.lexer.next()?;
        match self.scopes.find(name) {
            Some(Binding::Register { index, is_predicate }) if is_predicate == wants_predicate => {
                Ok(Operand::Register(index))
            }
            _ if wants_predicate => Err(format!("`{name:.60}` is not a predicate")),
            _ => Err(format!("`{name:.60}` is not a register")),
        }
    }

    fn result(&mut self) -> Result<Operand> {
        if self.lexer.peek() == Some(b'_') && self.lexer.eat_word("_") {
            return Ok(Operand::Register(SINK_REGISTER));
        }
        self.register(false)
    }

    fn is_number_next(&self) -> bool {
        matches!(self.lexer.peek(), Some(b'-' | b'0'..=b'9'))
    }

    pub(super) fn predicate(&mut self) -> Result<Operand> {
        if !self.is_number_next() {
            return self.register(true);
        }
        let is_true = self.lexer.integer()? != 0;
        Ok(self.constant(if is_true { u64::MAX } else { 0 }))
    }

    fn source(&mut self, slot: Slot) -> Result<Operand> {
        if self.lexer.peek() == Some(b'W') && self.lexer.eat_word("WARP_SZ") {
            return Ok(self.constant(LANES as u64));
        }
        if !self.is_number_next() {
            return self.register(false);
        }
        let word = self.lexer.clone().next()?;
        let float_bits = match word.as_bytes() {
            [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => Some(32),
            [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => Some(64),
            _ => None,
        };
        let value = match (slot, float_bits) {
            // The manual converts a constant of another type, and we do not.
            (Slot::FloatSource(bits), _) if float_bits != Some(bits) => {
                return Err(format!("`{word:.60}` is not a float of {bits} bits"));
            }
            (_, Some(_)) => u64::from_str_radix(&self.lexer.next()?[2..], 16)
                .map_err(|_| format!("`{word}` is not a float"))?,
            (_, None) => self.lexer.integer()?,
        };
        Ok(self.constant(value))
    }

    fn binding(&mut self, name: &str) -> Result<Binding> {
        match self.scopes.find(name) {
            Some(binding) => Ok(binding),
            None => self.linker.resolve(name).map(Binding::Outer),
        }
    }

    /// `[name]` or `[name+offset]`.
    fn address(&mut self, instruction: &mut Instruction) -> Result<()> {
        self.lexer.expect(b'[')?;
        let name = self.lexer.next()?;
        let binding = self.binding(name)?;
        let mut offset = if self.lexer.eat(b'+') { self.lexer.integer()? as i64 } else { 0 };
        self.lexer.expect(b']')?;

        let space = match &mut instruction.op {
            Op::Load(Access { space, .. }) | Op::Store(Access { space, .. }) | Op::Atomic(_, space, _) => {
                space
            }
            other => unreachable!("{other:?} has no address"),
        };
        if *space == Space::Parameter && (!self.is_kernel || matches!(binding, Binding::Frame(_))) {
            *space = Space::Local;
        }
        let base = match (binding, *space) {
            (Binding::Register { index, is_predicate: false }, _) => Operand::Register(index),
            (Binding::Frame(place), Space::Local) => {
                offset = offset.saturating_add(place.offset.into());
                Operand::Register(FRAME_REGISTER)
            }
            (Binding::KernelParameter(place), Space::Parameter) => self.constant(place.offset.into()),
            (Binding::Outer(Symbol::Shared(address)), Space::Shared)
            | (Binding::Outer(Symbol::Global(address)), Space::Global | Space::Generic) => {
                self.constant(address)
            }
            _ => return Err(format!("`{name:.60}` is in another state space")),
        };
        instruction.offset = offset.try_into().map_err(|_| "its offset is too large")?;
        instruction.add_source(base);
        Ok(())
    }

    fn mov(&mut self, bits: u32, source: Slot) -> Result<Instruction> {
        let element_bits = |count: usize| match (bits, count) {
            (16, 2) | (32 | 64, 2 | 4) => Ok((bits as usize / count) as u8),
            _ => Err(format!("{bits} bits are not {count} elements")),
        };
        let mut instruction = Instruction::new(Op::Move);
        if self.lexer.peek() == Some(b'{') {
            let results = self.braced(Self::result)?;
            instruction.op = Op::Unpack(element_bits(results.len())?);
            results.into_iter().for_each(|each| instruction.add_result(each));
            self.lexer.expect(b',')?;
            instruction.add_source(self.source(source)?);
            return Ok(instruction);
        }
        instruction.add_result(self.result()?);
        self.lexer.expect(b',')?;
        if self.lexer.peek() == Some(b'{') {
            let sources = self.braced(|parser| parser.source(Slot::Source))?;
            instruction.op = Op::Pack(element_bits(sources.len())?);
            sources.into_iter().for_each(|each| instruction.add_source(each));
        } else if self.is_number_next() || self.lexer.clone().eat_word("WARP_SZ") {
            instruction.add_source(self.source(source)?);
        } else {
            self.moved_name(&mut instruction)?;
        }
        Ok(instruction)
    }

    /// A register, a special register, or a variable or function whose address is taken.
    fn moved_name(&mut self, instruction: &mut Instruction) -> Result<()> {
        let name = self.lexer.next()?;
        if let Some(special) = special(name) {
            instruction.op = Op::Special(special);
            return Ok(());
        }
        let source = match self.binding(name)? {
            Binding::Register { is_predicate: true, .. } => return Err(format!("`{name}` is a predicate")),
            Binding::Register { index, .. } => Operand::Register(index),
            Binding::Frame(place) => {
                instruction.op = Op::Integer(IntegerOp::Add, Integer::U64);
                instruction.add_source(Operand::Register(FRAME_REGISTER));
                self.constant(place.offset.into())
            }
            Binding::KernelParameter(place) => self.constant(place.offset.into()),
            Binding::Outer(Symbol::Global(address) | Symbol::Shared(address) | Symbol::Function(address)) => {
                self.constant(address)
            }
        };
        instruction.add_source(source);
        Ok(())
    }

    /// `(results), callee, (arguments), prototype`, of which only the callee must be there.
    fn call(&mut self) -> Result<Instruction> {
        let mut site = CallSite::default();
        if self.lexer.peek() == Some(b'(') {
            site.results = self.passed()?;
            self.lexer.expect(b',')?;
        }
        let name = self.lexer.next()?;
        let callee = match self.binding(name)? {
            Binding::Register { index, is_predicate: false } => Operand::Register(index),
            Binding::Outer(Symbol::Function(address)) => self.constant(address),
            _ => return Err(format!("`{name:.60}` is not a function")),
        };
        while self.lexer.eat(b',') {
            if self.lexer.peek() == Some(b'(') {
                site.arguments = self.passed()?;
            } else {
                // The prototype. The callee's own parameters are checked when it is called.
                self.lexer.next()?;
            }
        }
        let mut instruction = Instruction::new(Op::Call(self.function.calls.len() as u32));
        instruction.add_source(callee);
        self.function.calls.push(site);
        Ok(instruction)
    }

    fn passed(&mut self) -> Result<Vec<Parameter>> {
        self.lexer.expect(b'(')?;
        let mut places = Vec::new();
        while !self.lexer.eat(b')') {
            let name = self.lexer.next()?;
            let Some(Binding::Frame(place)) = self.scopes.find(name) else {
                return Err(format!("`{name:.60}` is not a `.param` variable"));
            };
            places.push(place);
            self.lexer.eat(b',');
        }
        Ok(places)
    }
}

fn special(name: &str) -> Option<Special> {
    let (name, axis) = match name.as_bytes() {
        b"%laneid" => return Some(Special::Lane),
        b"%lanemask_lt" => return Some(Special::LaneMask([true, false, false])),
        b"%lanemask_le" => return Some(Special::LaneMask([true, true, false])),
        b"%lanemask_eq" => return Some(Special::LaneMask([false, true, false])),
        b"%lanemask_ge" => return Some(Special::LaneMask([false, true, true])),
        b"%lanemask_gt" => return Some(Special::LaneMask([false, false, true])),
        b"%globaltimer" | b"%clock" | b"%clock64" => return Some(Special::GlobalTimer),
        [name @ .., b'.', axis @ b'x'..=b'z'] => (name, axis - b'x'),
        _ => return None,
    };
    match name {
        b"%tid" => Some(Special::Thread(axis)),
        b"%ntid" => Some(Special::BlockSize(axis)),
        b"%ctaid" => Some(Special::Block(axis)),
        b"%nctaid" => Some(Special::GridSize(axis)),
        _ => None,
    }
}
