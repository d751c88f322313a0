//! A reader for pickles of protocols 2 to 5 that hold only data. The opcodes are those of CPython's
//! `pickletools`. Every one that imports, calls or builds an object is refused.

use super::tree::{Tree, Value, too_many_values};
use crate::limits;

struct Reader<'a> {
    rest: &'a [u8],
    tree: &'a mut Tree,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Option<Value>>,
    /// Every memo entry takes a byte to make, so no honest index is past this.
    most_memos: usize,
}

type Result<T> = std::result::Result<T, String>;

#[cold]
fn fault(what: &str) -> String {
    what.to_owned()
}

pub(super) fn read(bytes: &[u8], tree: &mut Tree) -> Result<Value> {
    let (stack, marks, memo) = Default::default();
    let most_memos = (bytes.len() + 256).min(limits::VALUES);
    let mut reader = Reader { rest: bytes, tree, stack, marks, memo, most_memos };
    reader.run().map_err(|cause| format!("{cause}, at byte {}", bytes.len() - reader.rest.len()))
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| fault("it is cut short"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// A little-endian number of `N` bytes.
    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(&self.array::<N>()?);
        Ok(u64::from_le_bytes(wide))
    }

    /// Bytes behind their length, which takes `N` bytes.
    #[inline(always)]
    fn counted<const N: usize>(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.number::<N>()?).unwrap_or(usize::MAX);
        let (bytes, rest) = self.rest.split_at_checked(length).ok_or_else(|| fault("it is cut short"))?;
        self.rest = rest;
        Ok(bytes)
    }

    fn text<const N: usize>(&mut self) -> Result<Value> {
        let bytes = self.counted::<N>()?;
        Ok(self.tree.add_text(&String::from_utf8_lossy(bytes)))
    }

    #[inline(always)]
    fn long<const N: usize>(&mut self) -> Result<Value> {
        let bytes = self.counted::<N>()?;
        let mut wide = [if bytes.last().is_some_and(|&top| top >= 0x80) { 0xff } else { 0 }; 8];
        let Some(low) = wide.get_mut(..bytes.len()) else { return Ok(Value::Opaque) };
        low.copy_from_slice(bytes);
        Ok(Value::Int(i64::from_le_bytes(wide)))
    }

    #[inline(always)]
    fn recall<const N: usize>(&mut self) -> Result<Value> {
        let index = self.number::<N>()? as usize;
        self.memo
            .get(index)
            .copied()
            .flatten()
            .ok_or_else(|| fault("it refers to a value that it never gave"))
    }

    fn remember(&mut self, index: usize) -> Result<()> {
        if index >= self.most_memos {
            return Err(fault("a memo index is out of range"));
        }
        let top = self.stack[self.last(1)?];
        if index >= self.memo.len() {
            self.memo.resize(index + 1, None);
        }
        self.memo[index] = Some(top);
        Ok(())
    }

    /// Where the last `n` values start.
    #[inline(always)]
    fn last(&self, n: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(n).filter(|&start| start >= floor);
        start.ok_or_else(|| fault("an opcode lacks its operands"))
    }

    #[inline(always)]
    fn marked(&mut self) -> Result<usize> {
        self.marks.pop().ok_or_else(|| fault("an opcode lacks its mark"))
    }

    /// Moves the values from `start` on into a new container.
    #[inline(always)]
    fn collect(&mut self, start: usize) -> Result<u32> {
        let id = self.tree.add_container()?;
        self.tree.extend(id, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(id)
    }

    /// Moves the values from `start` on into the container below them.
    #[inline(always)]
    fn fill(&mut self, start: usize, as_pairs: bool) -> Result<()> {
        let id = match (self.stack[..start].last(), as_pairs) {
            (Some(&Value::List(id)), false) => id,
            (Some(&Value::Dict(id)), true) if (self.stack.len() - start).is_multiple_of(2) => id,
            _ => return Err(fault("it adds items to something that cannot take them")),
        };
        self.tree.extend(id, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(())
    }

    fn run(&mut self) -> Result<Value> {
        loop {
            let [opcode] = self.array()?;
            let value = match opcode {
                b'h' => self.recall::<1>()?,
                b'j' => self.recall::<4>()?,
                b'N' => Value::None,
                0x88 => Value::Bool(true),
                0x89 => Value::Bool(false),
                b'K' => Value::Int(self.number::<1>()? as i64),
                b'M' => Value::Int(self.number::<2>()? as i64),
                b'J' => Value::Int(i32::from_le_bytes(self.array()?).into()),
                0x8a => self.long::<1>()?,
                0x8b => self.long::<4>()?,
                0x8c | b'U' => self.text::<1>()?,
                b'X' | b'T' => self.text::<4>()?,
                0x8d => self.text::<8>()?,
                b'G' => self.array::<8>().map(|_| Value::Opaque)?,
                b'C' => self.counted::<1>().map(|_| Value::Opaque)?,
                b'B' => self.counted::<4>().map(|_| Value::Opaque)?,
                0x8e | 0x96 => self.counted::<8>().map(|_| Value::Opaque)?,
                b']' | b')' | 0x8f => Value::List(self.tree.add_container()?),
                b'}' => Value::Dict(self.tree.add_container()?),
                0x85..=0x87 => Value::List(self.collect(self.last(usize::from(opcode - 0x84))?)?),
                b't' | b'l' | 0x91 => Value::List(self.marked().and_then(|start| self.collect(start))?),
                b'd' => Value::Dict(self.marked().and_then(|start| self.collect(start))?),
                b'2' => self.stack[self.last(1)?],
                b'.' => return Ok(self.stack[self.last(1)?]),
                _ => {
                    self.act(opcode)?;
                    continue;
                }
            };
            if self.stack.len() >= limits::VALUES {
                return Err(too_many_values());
            }
            self.stack.push(value);
        }
    }

    /// The opcodes that push nothing.
    #[inline(always)]
    fn act(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            b'(' if self.marks.len() >= limits::NESTING => {
                return Err(format!("it nests deeper than the limit of {}", limits::NESTING));
            }
            b'(' => self.marks.push(self.stack.len()),
            b'e' | 0x90 => self.marked().and_then(|start| self.fill(start, false))?,
            b'u' => self.marked().and_then(|start| self.fill(start, true))?,
            b'a' => self.fill(self.last(1)?, false)?,
            b's' => self.fill(self.last(2)?, true)?,
            b'q' => self.number::<1>().and_then(|index| self.remember(index as usize))?,
            b'r' => self.number::<4>().and_then(|index| self.remember(index as usize))?,
            0x94 => self.remember(self.memo.len())?,
            b'0' => self.stack.truncate(self.last(1)?),
            b'1' => self.marked().map(|start| self.stack.truncate(start))?,
            // A frame is only a hint for buffering.
            0x95 => _ = self.array::<8>()?,
            0x80 => match self.array()? {
                [2..=5] => {}
                [protocol] => return Err(format!("its pickle protocol is {protocol}, not 2 to 5")),
            },
            b'c' | b'R' | b'b' | b'i' | b'o' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                return Err(fault("it asks to import or call Python code, which a dump never does"));
            }
            _ => return Err(format!("0x{opcode:02x} is no opcode of a pickle of data")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        read(bytes, &mut Tree::default()).unwrap_err()
    }

    #[test]
    fn numbers_keep_their_sign() {
        let mut tree = Tree::default();
        let list = read(
            b"\x80\x02](J\xff\xff\xff\xff\x8a\x02\x00\xff\x8a\x02\xff\x00\x8a\x00M\x00\x80e.",
            &mut tree,
        );
        assert_eq!(tree.list(list.unwrap()), [-1, -256, 255, 0, 32768].map(Value::Int));
    }

    #[test]
    fn a_shared_list_is_seen_with_what_was_added_later() {
        let mut tree = Tree::default();
        let pair = read(b"\x80\x04]\x94K\x01a]K\x09a0h\x00K\x02a\x86.", &mut tree).unwrap();
        let [first, second] = *tree.list(pair) else { panic!("no pair") };
        assert_eq!((first, tree.list(second)), (second, &[Value::Int(1), Value::Int(2)][..]));
    }

    #[test]
    fn code_and_nonsense_are_refused_with_their_place() {
        assert!(refusal(b"\x80\x02cos\nsystem\n").starts_with("it asks to import or call"));
        assert_eq!(refusal(b"\x80\x02X\xff\xff\xff\xffab"), "it is cut short, at byte 7");
        assert!(refusal(b"\x80\x02Nr\xff\xff\xff\x7f.").contains("memo index"));
        assert!(refusal(b"\x80\x02h\x00.").contains("never gave"));
        assert!(refusal(b"\x80\x02N(0.").contains("lacks its operands"));
        assert!(refusal(&b"](".repeat(200)).contains("nests deeper"));
    }
}
