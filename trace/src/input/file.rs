//! What one file is, and what it says.

use std::io::{self, BufReader, Read};

use super::archive::{self, Inflation};
use super::compression::{self, Compression};
use crate::dump::{self, Dump, Failure, Tree};
use crate::import::Pipeline;
use crate::job::Tables;
use crate::limits;
use crate::log::{self, Log};
use crate::output::Output;
use crate::words::clean;

pub(super) struct File {
    pub name: String,
    pub content: Content,
}

pub(super) enum Content {
    Dump(Box<Dump>),
    Log(Box<Log>),
    Pipeline(String),
    Archive,
    /// It may hold anything, and cannot be opened for this cause.
    Unread(String),
    /// None of those. It `is_likely` a damaged dump if it starts like one.
    Broken {
        cause: String,
        is_likely: bool,
    },
}

/// Memory that one thread uses for file after file.
#[derive(Default)]
pub(super) struct Scratch {
    bytes: Vec<u8>,
    tree: Tree,
}

const HEAD_BYTES: u64 = 4096;

impl Content {
    pub fn stray(cause: impl Into<String>) -> Self {
        Self::Broken { cause: cause.into(), is_likely: false }
    }
}

impl File {
    pub fn read(name: String, reader: &mut dyn Read, scratch: &mut Scratch, tables: &Tables) -> Self {
        let content = content(reader, scratch, tables, Layer::Compressed);
        Self { name, content: content.unwrap_or_else(|cause| Content::Unread(clean(&cause.to_string()))) }
    }
}

/// What may still be wrapped around a file's contents, from the outside in.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Layer {
    Compressed,
    Encoded,
    Plain,
}

/// Whether a file that starts like this can be one JSON text. Only such a file is held in memory whole,
/// and not a log of a JSON object a line.
fn may_be_json(head: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(head).map_or_else(|error| error.is_eof(), |_| true)
}

fn content(
    reader: &mut dyn Read,
    scratch: &mut Scratch,
    tables: &Tables,
    outermost: Layer,
) -> io::Result<Content> {
    let bytes = &mut scratch.bytes;
    bytes.clear();
    reader.take(HEAD_BYTES).read_to_end(bytes)?;
    if archive::is_zip(bytes) || archive::is_tar(bytes) {
        return Ok(Content::Archive);
    }
    if let Some(kind) = Compression::of(bytes) {
        if outermost > Layer::Compressed {
            return Ok(Content::Unread("it is compressed twice; unpack it once".to_owned()));
        }
        let (head, inflation) = (bytes.clone(), Inflation::default());
        let mut inflated = inflation.output(kind.unpack(inflation.input(head.chain(reader))));
        return content(&mut inflated, scratch, tables, Layer::Encoded);
    }
    if let Some(kind) = compression::unsupported(bytes) {
        let cause =
            format!("it is packed with {kind}, and only gzip, zstd, xz, tar and zip are read; unpack it");
        return Ok(Content::Unread(cause));
    }
    if let Some(encoding) = compression::utf16(bytes).filter(|_| outermost <= Layer::Encoded) {
        let head = bytes.clone();
        return content(
            &mut compression::as_utf8(head.chain(reader), encoding),
            scratch,
            tables,
            Layer::Plain,
        );
    }
    let mentions = |key: &[u8]| bytes.windows(key.len()).any(|window| window == key);
    let is_likely = [&b"pg_config"[..], b"pg_status", b"collective_seq_id", b"comm_lib_version"]
        .into_iter()
        .any(mentions);
    let has_threads = mentions(b"\"thread_id\"");
    if dump::may_be_one(bytes) && (is_likely || bytes[0] == 0x80 || may_be_json(bytes)) {
        reader.take(limits::DUMP_BYTES).read_to_end(bytes)?;
        let outcome = match bytes.len() as u64 > limits::DUMP_BYTES {
            true => Err(Failure::Broken(format!(
                "it is larger than the limit of {} MiB",
                limits::DUMP_BYTES >> 20
            ))),
            false => dump::read(bytes, &mut scratch.tree, tables),
        };
        let cause = match outcome {
            Ok(dump) => return Ok(Content::Dump(Box::new(dump))),
            Err(Failure::Foreign) => "it is no Flight Recorder dump".to_owned(),
            Err(Failure::Broken(cause)) => cause,
        };
        if let Some(output) = Output::of_json(bytes) {
            return Ok(Content::Log(Box::new(Log::of_output(output))));
        }
        // A log may start with a brace too.
        let log = (bytes[0] != 0x80)
            .then(|| log::read(&mut BufReader::new(bytes.chain(reader)), tables))
            .transpose()?;
        return Ok(match log.filter(|log| !log.is_empty()) {
            Some(log) => Content::Log(Box::new(log)),
            None => Content::Broken { cause, is_likely },
        });
    }
    if let Some(cause) = dump::refusal(bytes) {
        return Ok(Content::stray(cause));
    }
    if bytes.is_empty() {
        return Ok(Content::stray("it is empty"));
    }
    if bytes.trim_ascii_start().starts_with(b"[") && has_threads && may_be_json(bytes) {
        reader.take(limits::REPORT_BYTES as u64).read_to_end(bytes)?;
        if let Some(output) = Output::of_json(bytes) {
            return Ok(Content::Log(Box::new(Log::of_output(output))));
        }
    }
    if Pipeline::may_be_one(bytes) {
        reader.take(collcheck_sim::limits::FILE_BYTES as u64).read_to_end(bytes)?;
        return Ok(Content::Pipeline(String::from_utf8_lossy(bytes).into_owned()));
    }
    // Processes that write one file over NFS leave runs of zeros in it.
    let is_text = |byte: &&u8| !byte.is_ascii_control() || b"\0\t\n\r\x08\x1b".contains(byte);
    let has_zeros = bytes.contains(&0);
    let mentions_nccl = bytes.windows(4).any(|window| window == b"NCCL");
    if has_zeros
        && !mentions_nccl
        && (bytes.iter().filter(is_text).count() < bytes.len() || !bytes.contains(&b'\n'))
    {
        return Ok(Content::stray("it is neither a pickle nor text"));
    }
    let log = log::read(&mut BufReader::with_capacity(1 << 16, bytes.chain(reader)), tables)?;
    Ok(if log.is_empty() && has_zeros {
        Content::stray("it has zero bytes and no line that can be read; UTF-16 needs a byte order mark")
    } else if log.is_empty() {
        Content::stray("it has no call of NCCL's, and no timeout, error, stack or RAS report")
    } else {
        Content::Log(Box::new(log))
    })
}
