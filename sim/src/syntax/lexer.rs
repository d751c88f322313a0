//! Text to tokens. Lexing never fails: what is no token becomes `Kind::Stray`.

use super::Ident;
use crate::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Number,
    Symbol,
    /// From a `"` to the next that is not escaped, or to the end of the line.
    Text,
    Newline,
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

fn is_pair(rest: &str) -> bool {
    matches!(rest.as_bytes().first_chunk(), Some(b".." | b"==" | b"!=" | b"<=" | b">=" | b"&&" | b"||"))
}

fn starts_word(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn word_len(rest: &str) -> usize {
    let ascii = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    let rest = &rest[ascii..];
    ascii + rest.find(|c| !continues_word(c)).unwrap_or(rest.len())
}

fn text_len(rest: &str) -> usize {
    let mut escaped = false;
    for (at, byte) in rest.bytes().enumerate().skip(1) {
        match byte {
            b'\n' => return at,
            b'"' if !escaped => return at + 1,
            _ => escaped = byte == b'\\' && !escaped,
        }
    }
    rest.len()
}

impl TryFrom<String> for Ident {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.starts_with(starts_word) && name.chars().all(continues_word) {
            return Ok(Self(name.into()));
        }
        Err(format!("{name:?} is not a name: use a letter or `_`, then letters, digits and `_`"))
    }
}

/// The last token is `Kind::End`.
pub(super) fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(text.len().min(1 << 16) / 2);
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        if first == ' ' {
            at += 1;
            continue;
        }
        let rest = &text[at..];
        let (kind, len) = match first {
            '\n' => (Some(Kind::Newline), 1),
            '#' => (None, rest.find('\n').unwrap_or(rest.len())),
            '"' => (Some(Kind::Text), text_len(rest)),
            c if c.is_whitespace() => (None, c.len_utf8()),
            c if c.is_ascii_digit() => (Some(Kind::Number), word_len(rest)),
            c if starts_word(c) => (Some(Kind::Word), word_len(rest)),
            _ if is_pair(rest) => (Some(Kind::Symbol), 2),
            '+' | '-' | '*' | '/' | '%' | '<' | '>' | '!' | '=' | '(' | ')' | '[' | ']' | '{' | '}' | ','
            | ';' | '.' => (Some(Kind::Symbol), 1),
            c => (Some(Kind::Stray), c.len_utf8()),
        };
        let span = Span { start: at as u32, end: (at + len) as u32 };
        tokens.extend(kind.map(|kind| Token { kind, span }));
        at += len;
    }
    let end = text.trim_end().len() as u32;
    tokens.push(Token { kind: Kind::End, span: Span { start: end, end } });
    tokens
}
