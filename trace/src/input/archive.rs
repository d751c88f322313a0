//! Tar and zip archives. Nothing is unpacked to disk, so members' paths are only names.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use collcheck_sim::Result;
use rayon::prelude::*;

use super::Progress;
use super::compression::Compression;
use super::file::{File, Scratch};
use super::walk::{too_many_files, unreadable};
use crate::job::Tables;
use crate::limits;
use crate::words::clean;

pub(super) fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04")
}

pub(super) fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// Stops a stream that grows far more than any dump or log does.
#[derive(Default)]
pub(super) struct Inflation {
    consumed: Cell<u64>,
    produced: Cell<u64>,
}

struct Counted<'a, R> {
    inner: R,
    tally: &'a Cell<u64>,
    inflation: &'a Inflation,
}

impl Inflation {
    pub fn input(&self, inner: impl Read) -> impl Read {
        Counted { inner, tally: &self.consumed, inflation: self }
    }

    pub fn output(&self, inner: impl Read) -> impl Read {
        Counted { inner, tally: &self.produced, inflation: self }
    }

    fn is_exceeded(&self) -> bool {
        self.produced.get() > limits::INFLATED_BYTES + limits::INFLATION * self.consumed.get()
    }

    fn refusal() -> String {
        format!(
            "it unpacks to more than {} MiB and {} times its size",
            limits::INFLATED_BYTES >> 20,
            limits::INFLATION
        )
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.inflation.is_exceeded() {
            return Err(io::Error::other(Inflation::refusal()));
        }
        let length = self.inner.read(buffer)?;
        self.tally.set(self.tally.get() + length as u64);
        Ok(length)
    }
}

/// Members come one after another, and small ones are kept back to be read side by side.
struct Members<'a> {
    archive: String,
    tables: &'a Tables,
    progress: &'a dyn Progress,
    files: &'a mut Vec<File>,
    waiting: Vec<(String, Vec<u8>)>,
    waiting_bytes: usize,
}

impl Members<'_> {
    const BATCH_BYTES: usize = 16 << 20;

    fn add(&mut self, name: &str, reader: &mut dyn Read) -> io::Result<()> {
        let (name, mut bytes) = (format!("{}/{name}", self.archive), Vec::new());
        self.progress.found(1);
        let outcome = reader.take(Self::BATCH_BYTES as u64).read_to_end(&mut bytes);
        if bytes.len() == Self::BATCH_BYTES {
            self.flush();
            self.files.push(File::read(name, &mut bytes.chain(reader), &mut Scratch::default(), self.tables));
            self.progress.read();
            return Ok(());
        }
        // What a damaged member gave cannot be trusted, but its rank has a file.
        if outcome.is_err() {
            bytes.clear();
        }
        self.waiting_bytes += bytes.len() + name.len();
        self.waiting.push((name, bytes));
        if self.waiting_bytes >= Self::BATCH_BYTES {
            self.flush();
        }
        outcome.map(drop)
    }

    fn flush(&mut self) {
        let (tables, progress) = (self.tables, self.progress);
        let waiting = std::mem::take(&mut self.waiting).into_par_iter();
        self.files.par_extend(waiting.map_init(Scratch::default, |scratch, (name, bytes)| {
            let file = File::read(name, &mut &bytes[..], scratch, tables);
            progress.read();
            file
        }));
        self.waiting_bytes = 0;
    }

    fn are_too_many(&self) -> bool {
        self.files.len() + self.waiting.len() > limits::FILES
    }

    fn of_tar(&mut self, reader: impl Read) -> io::Result<()> {
        for member in tar::Archive::new(reader).entries()? {
            let mut member = member?;
            if member.header().entry_type().is_file() && !self.are_too_many() {
                let name =
                    String::from_utf8_lossy(&member.path_bytes()).chars().take(4096).collect::<String>();
                self.add(&name, &mut member)?;
            }
        }
        Ok(())
    }

    fn of_zip(&mut self, reader: BufReader<std::fs::File>, inflation: &Inflation) -> io::Result<()> {
        inflation.consumed.set(reader.get_ref().metadata()?.len());
        let mut archive = zip::ZipArchive::new(reader)?;
        let mut outcome = Ok(());
        for at in 0..archive.len() {
            let read =
                archive.by_index(at).map_err(io::Error::from).and_then(|member| match member.is_file() {
                    true => {
                        let name = member.name().to_owned();
                        self.add(&name, &mut inflation.output(member))
                    }
                    false => Ok(()),
                });
            outcome = outcome.and(read);
            if inflation.is_exceeded() || self.are_too_many() {
                break;
            }
        }
        outcome
    }
}

/// Adds the archive's members to `files`. Gives a warning if it is damaged.
pub(super) fn read(
    path: &Path,
    tables: &Tables,
    progress: &dyn Progress,
    files: &mut Vec<File>,
) -> Result<Option<String>> {
    let archive = path.to_string_lossy().into_owned();
    let mut members = Members { archive, tables, progress, files, waiting: Vec::new(), waiting_bytes: 0 };
    let inflation = Inflation::default();
    let outcome =
        std::fs::File::open(path).map(BufReader::new).and_then(|mut reader| match reader.fill_buf()? {
            head if is_zip(head) => members.of_zip(reader, &inflation),
            head => match Compression::of(head) {
                Some(kind) => members.of_tar(inflation.output(kind.unpack(inflation.input(reader)))),
                None => members.of_tar(reader),
            },
        });
    if inflation.is_exceeded() {
        return Err(unreadable(path, &Inflation::refusal()));
    }
    if members.are_too_many() {
        return Err(too_many_files());
    }
    members.flush();
    Ok(outcome
        .err()
        .map(|cause| format!("{} is damaged: {}", clean(&members.archive), clean(&cause.to_string()))))
}
