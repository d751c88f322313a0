//! The declaration of a variable or a parameter, from just after its state space.

use super::Result;
use super::lexer::Lexer;

/// No variable may be larger.
const MOST_BYTES: u64 = 1 << 28;
const MOST_ALIGNMENT: u64 = 1 << 12;

#[derive(Debug)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub alignment: u32,
    pub element_bytes: u32,
    /// `None` for an array without a size.
    pub size_bytes: Option<u32>,
    /// The first elements. The rest are zero.
    pub initial: Vec<Initial<'a>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Initial<'a> {
    Bits(u64),
    AddressOf(&'a str),
}

impl<'a> Variable<'a> {
    /// `text` is the range that an [`Item`](super::Item) gives.
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut lexer = Lexer::new(text);
        let mut variable = Self::head(&mut lexer)?;
        if lexer.eat(b'=') {
            variable.initial = initializer(&mut lexer, variable.element_bytes)?;
            let given_bytes = variable.initial.len() as u64 * u64::from(variable.element_bytes);
            let size_bytes = *variable.size_bytes.get_or_insert(given_bytes.min(MOST_BYTES) as u32);
            if given_bytes > size_bytes.into() {
                return Err(format!("`{}` has more values than elements", variable.name));
            }
        }
        lexer.expect(b';')?;
        Ok(variable)
    }

    /// All but the initializer and the `;`.
    pub(super) fn head(lexer: &mut Lexer<'a>) -> Result<Self> {
        let mut alignment = if lexer.eat_word(".align") { lexer.integer()? } else { 1 };
        let element_bytes: u32 = match lexer.next()? {
            ".b8" | ".u8" | ".s8" => 1,
            ".b16" | ".u16" | ".s16" | ".f16" => 2,
            ".b32" | ".u32" | ".s32" | ".f32" => 4,
            ".b64" | ".u64" | ".s64" | ".f64" => 8,
            other => return Err(format!("it has no variables of type `{other:.60}`")),
        };
        // What a pointer points to is a hint for the compiler.
        if lexer.eat_word(".ptr") {
            _ = [".global", ".shared", ".local", ".const"].iter().any(|space| lexer.eat_word(space));
            if lexer.eat_word(".align") {
                lexer.integer()?;
            }
        }
        let name = lexer.next()?;
        let mut size_bytes = Some(u64::from(element_bytes));
        while lexer.eat(b'[') {
            let length = if lexer.peek() == Some(b']') { None } else { Some(lexer.integer()?) };
            size_bytes = size_bytes.zip(length).map(|(size, length)| size.saturating_mul(length));
            lexer.expect(b']')?;
        }
        alignment = alignment.max(element_bytes.into());
        if size_bytes > Some(MOST_BYTES) || alignment > MOST_ALIGNMENT || !alignment.is_power_of_two() {
            return Err(format!("the size or alignment of `{name:.60}` is past the limits"));
        }
        let size_bytes = size_bytes.map(|size| size as u32);
        Ok(Self { name, alignment: alignment as u32, element_bytes, size_bytes, initial: Vec::new() })
    }
}

fn initializer<'a>(lexer: &mut Lexer<'a>, element_bytes: u32) -> Result<Vec<Initial<'a>>> {
    let is_list = lexer.eat(b'{');
    let mut values = Vec::new();
    loop {
        values.push(initial(lexer, element_bytes)?);
        if !is_list {
            return Ok(values);
        }
        if !lexer.eat(b',') {
            return lexer.expect(b'}').map(|()| values);
        }
    }
}

fn initial<'a>(lexer: &mut Lexer<'a>, element_bytes: u32) -> Result<Initial<'a>> {
    match (lexer.clone().next()?.as_bytes(), element_bytes) {
        ([b'0', b'f' | b'F', ..], 4) | ([b'0', b'd' | b'D', ..], 8) => {
            let word = lexer.next()?;
            let bits = u64::from_str_radix(&word[2..], 16);
            bits.map(Initial::Bits).map_err(|_| format!("`{word:.60}` is not a float"))
        }
        ([b'-' | b'0'..=b'9', ..], _) => lexer.integer().map(Initial::Bits),
        // A variable's generic address is the same as its global one.
        (b"generic", _) => {
            lexer.next()?;
            lexer.expect(b'(')?;
            let name = lexer.next()?;
            lexer.expect(b')').map(|()| Initial::AddressOf(name))
        }
        _ => lexer.next().map(Initial::AddressOf),
    }
}
