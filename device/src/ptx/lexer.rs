//! The tokens of PTX: words, strings and single marks.

use super::Result;

/// A token is a slice of the text. An opcode with its modifiers, such as `ld.shared.b32`, is one word.
#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    /// Always at the start of a token, or at the end.
    at: usize,
}

const IN_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] =
            matches!(byte as u8, b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'_' | b'$' | b'%' | b'.' | 128..);
        byte += 1;
    }
    table
};

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, at: 0 };
        lexer.skip_space();
        lexer
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The text from `start` up to the next token, on one line and cut short, for a message.
    pub fn quote_since(&self, start: usize) -> String {
        let words: Vec<_> = self.text[start..self.at].split_whitespace().take(20).collect();
        words.join(" ").chars().take(200).collect()
    }

    pub fn is_at_end(&self) -> bool {
        self.at == self.text.len()
    }

    /// The first byte of the next token.
    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    pub fn next(&mut self) -> Result<&'a str> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let mut end = start + 1;
        match self.peek().ok_or("the text ends too early")? {
            b'"' => end += 1 + memchr::memchr(b'"', &bytes[end..]).ok_or("a string has no end")?,
            first if IN_WORD[first as usize] => loop {
                match bytes[end..] {
                    [byte, ..] if IN_WORD[byte as usize] => end += 1,
                    [b':', b':', ..] => end += 2,
                    _ => break,
                }
            },
            _ => {}
        }
        self.at = end;
        self.skip_space();
        Ok(&self.text[start..end])
    }

    /// Takes the mark if it is next.
    pub fn eat(&mut self, mark: u8) -> bool {
        let is_next = self.peek() == Some(mark);
        if is_next {
            self.at += 1;
            self.skip_space();
        }
        is_next
    }

    /// Takes the word if it is next.
    pub fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = self.clone();
        let is_next = ahead.next() == Ok(word);
        if is_next {
            *self = ahead;
        }
        is_next
    }

    pub fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark) {
            return Ok(());
        }
        Err(format!("`{}` is expected where `{:.60}` stands", mark as char, self.next()?))
    }

    /// An integer with an optional minus sign, in two's complement.
    pub fn integer(&mut self) -> Result<u64> {
        let is_negative = self.eat(b'-');
        let word = self.next()?;
        let digits = word.strip_suffix('U').unwrap_or(word);
        let value = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
            [b'0', _, ..] => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        };
        let value = value.map_err(|_| format!("`{word:.60}` is not an integer"))?;
        Ok(if is_negative { value.wrapping_neg() } else { value })
    }

    /// Skips past the next `;`.
    pub fn skip_statement(&mut self) -> Result<()> {
        while self.next()? != ";" {}
        Ok(())
    }

    pub fn skip_line(&mut self) {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        self.skip_space();
    }

    /// Skips past the `}` that closes a `{` which has been taken. It makes no tokens, because it
    /// is what outlining a library's 150 MB of PTX spends its time on.
    pub fn skip_block(&mut self) -> Result<()> {
        let mut depth = 1usize;
        while depth > 0 {
            let rest = &self.text.as_bytes()[self.at..];
            self.at += memchr::memchr3(b'{', b'}', b'/', rest).ok_or("a `{` is never closed")?;
            match self.text.as_bytes()[self.at..] {
                [b'/', b'/' | b'*', ..] => {
                    self.skip_space();
                    continue;
                }
                [b'{', ..] => depth += 1,
                [b'}', ..] => depth -= 1,
                _ => {}
            }
            self.at += 1;
        }
        self.skip_space();
        Ok(())
    }

    fn skip_space(&mut self) {
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            self.at += match rest {
                [b' ' | b'\t' | b'\n' | b'\r', ..] => 1,
                [b'/', b'/', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [b'/', b'*', comment @ ..] => {
                    memchr::memmem::find(comment, b"*/").map_or(rest.len(), |length| length + 4)
                }
                _ => return,
            };
        }
    }
}
