//! A kernel's `printf`, and the reading of its strings.

use std::ffi::CString;

use super::access::Reach;
use crate::ptx::{Access, Integer, LANES, Space};

/// Of a string, and of one formatted value. The rest is left out.
const MOST_BYTES: usize = 4096;

/// One thread's view of generic addresses.
pub(super) struct Reader<'a> {
    pub reach: Reach<'a>,
    pub lane: usize,
}

impl Reader<'_> {
    fn load(&self, address: u64, element: Integer) -> Option<u64> {
        let access = Access { space: Space::Generic, element, elements: 1, is_strong: false };
        let mut loaded = [[0; LANES]; 4];
        self.reach.load(access, &[address; LANES], 1 << self.lane, &mut loaded).ok()?;
        Some(loaded[0][self.lane])
    }

    /// The C string there, as far as it can be read.
    pub fn text(&self, address: u64) -> String {
        let byte = |at| self.load(address.wrapping_add(at), Integer::U8).filter(|&byte| byte != 0);
        let bytes = Vec::from_iter((0..MOST_BYTES as u64).map_while(byte).map(|byte| byte as u8));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// What `vprintf` prints, and how many values it takes. They lie at `values`, each aligned to its size.
    /// `None` if one cannot be read.
    pub fn format(&self, format: u64, mut values: u64) -> Option<(String, u64)> {
        let (format, mut printed, mut count) = (self.text(format), String::new(), 0);
        let mut next = |element: Integer| {
            let address = values.checked_next_multiple_of(element.size_bytes())?;
            (values, count) = (address.wrapping_add(element.size_bytes()), count + 1);
            self.load(address, element)
        };
        let mut rest = format.as_str();
        while let Some((before, after)) = rest.split_once('%') {
            printed += before;
            let from_letter = after.trim_start_matches(|letter| "#0123456789 +-.*hlz".contains(letter));
            let (options, letter) = (&after[..after.len() - from_letter.len()], from_letter.chars().next());
            let mut start = "%".to_owned();
            for option in options.chars().filter(|option| !"hlz".contains(*option)) {
                match option {
                    '*' => start += &(next(Integer::S32)? as i64).to_string(),
                    _ => start.push(option),
                }
            }
            let is_long = options.contains(['l', 'z']);
            let (conversion, value) = match letter {
                Some(letter @ ('d' | 'i' | 'o' | 'u' | 'x' | 'X')) if is_long => {
                    (format!("ll{letter}"), Value::Word(next(Integer::U64)?))
                }
                Some(letter @ ('d' | 'i' | 'o' | 'u' | 'x' | 'X' | 'c')) => {
                    let short = if options.contains('h') && letter != 'c' { "h" } else { "" };
                    (format!("{short}{letter}"), Value::Word(next(Integer::U32)?))
                }
                Some('p') => ("p".to_owned(), Value::Word(next(Integer::U64)?)),
                Some(letter @ ('a' | 'A' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G')) => {
                    (letter.to_string(), Value::Float(f64::from_bits(next(Integer::U64)?)))
                }
                Some('s') => {
                    ("s".to_owned(), Value::Text(CString::new(self.text(next(Integer::U64)?)).ok()?))
                }
                // `%%`, or no conversion that CUDA has.
                _ => {
                    printed.push('%');
                    rest = after.strip_prefix('%').unwrap_or(after);
                    continue;
                }
            };
            printed += &value.formatted(&CString::new(start + &conversion).ok()?);
            rest = &from_letter[1..];
        }
        Some((printed + rest, count))
    }
}

enum Value {
    Word(u64),
    Float(f64),
    Text(CString),
}

impl Value {
    /// CUDA too leaves this to the host's C library.
    #[allow(unsafe_code)]
    fn formatted(&self, conversion: &CString) -> String {
        let mut bytes = [0u8; MOST_BYTES];
        let (room, conversion) = (bytes.as_mut_ptr().cast(), conversion.as_ptr());
        // SAFETY: `format` gives one conversion, which takes one value of this type and writes through no pointer.
        let size = unsafe {
            match self {
                Self::Word(word) => libc::snprintf(room, MOST_BYTES, conversion, *word),
                Self::Float(float) => libc::snprintf(room, MOST_BYTES, conversion, *float),
                Self::Text(text) => libc::snprintf(room, MOST_BYTES, conversion, text.as_ptr()),
            }
        };
        String::from_utf8_lossy(&bytes[..(size.max(0) as usize).min(MOST_BYTES - 1)]).into_owned()
    }
}
