//! Where a worker's standard error goes. Workers complain when their peers are killed, so it is
//! shown only if they die unasked.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

const TAIL_BYTES: u64 = 2000;
const TAIL_LINES: usize = 8;

/// A file without a name, or `None` for our own standard error.
pub(super) struct Log(Option<File>);

impl Log {
    pub fn new(show: bool) -> io::Result<Self> {
        (!show).then(tempfile::tempfile).transpose().map(Self)
    }

    pub fn stdio(&self) -> io::Result<Stdio> {
        Ok(match &self.0 {
            Some(file) => file.try_clone()?.into(),
            None => io::stderr().into(),
        })
    }

    pub fn size_bytes(&self) -> u64 {
        self.0.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len())
    }

    /// The last lines after byte `start`, each after a line break.
    pub fn tail(&self, start: u64) -> String {
        let mut bytes = vec![0; TAIL_BYTES as usize];
        let start = start.max(self.size_bytes().saturating_sub(TAIL_BYTES));
        let read = self.0.as_ref().and_then(|file| file.read_at(&mut bytes, start).ok()).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..read]);
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| format!("\n    {line}")).collect()
    }
}
