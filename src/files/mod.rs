//! Reading and writing the user's files, and naming them in messages.

mod destination;
mod kind;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use collcheck_sim::text::printable;
use collcheck_sim::{Problem, limits};

use crate::Error;
use crate::error::plain;
pub(crate) use destination::Destination;
pub(crate) use kind::Kind;

pub(crate) const NO_INPUTS: &[&Path] = &[];

pub(crate) fn failure(verb: &str, what: &str, cause: &io::Error) -> Error {
    plain(Problem::new(format!("cannot {verb} {}: {cause}", printable(what))))
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// As it is, for JSON.
pub(crate) fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// For messages: with nothing left that a terminal would obey, or that would start a line.
pub(crate) fn shown(path: &Path) -> String {
    printable(&name(path))
}

/// As one word of a shell command, which is safe to print too.
pub(crate) fn shell_word(word: impl AsRef<OsStr>) -> String {
    match word.as_ref().to_str().filter(|text| printable(text) == *text) {
        Some(text) => shlex::try_quote(text).expect("a NUL is not printable").into_owned(),
        None => format!("$'{}'", word.as_ref().as_encoded_bytes().escape_ascii()),
    }
}

/// The file's name, and its text. `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<(String, String), Error> {
    let name = name(path);
    let mut bytes = Vec::new();
    let mut read_all =
        |reader: &mut dyn Read| reader.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    let result = if is_stdin(path) {
        read_all(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read_all(&mut file))
    };
    result.map_err(|cause| failure("read", &name, &cause))?;
    collcheck_sim::check_file_size(bytes.len())
        .map_err(|problem| plain(Problem::new(format!("{}: {}", shown(path), problem.message))))?;
    // Bytes that are not UTF-8 do no harm in a comment, and are an error anywhere else.
    Ok((name, String::from_utf8_lossy(&bytes).into_owned()))
}
