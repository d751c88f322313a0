//! The file of `--record`. Each record is one line, added in one write, so that a command that is
//! stopped leaves all it had finished.

use std::fs::File;
use std::path::{Path, PathBuf};

use collcheck_diff::trial::Record;

use crate::Error;
use crate::files::{Destination, Kind};

pub(super) struct Journal {
    destination: Destination,
    /// An earlier file is replaced only when there is a record to put in its place.
    file: Option<File>,
}

impl Journal {
    pub fn new(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        Ok(Self { destination: Destination::new(path, Kind::Runs, inputs)?, file: None })
    }

    pub fn add(&mut self, record: &Record) -> Result<(), Error> {
        let line = serde_json::to_string(record).expect("a record is plain data") + "\n";
        match &mut self.file {
            Some(file) => self.destination.add(file, &line),
            None => self.destination.write(&line).map(|file| self.file = Some(file)),
        }
    }
}
