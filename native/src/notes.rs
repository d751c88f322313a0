//! Reads a folder of notes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use collcheck_notes::{Cause, EXTENSION, FORMAT, Header, Note, What};
use collcheck_sim::text::printable;
use collcheck_sim::{Problem, Result};

const MOST_LINE_BYTES: u64 = 1 << 20;
/// Of all processes together. Each takes about 200 bytes.
const MOST_NOTES: usize = 1 << 23;

/// What the processes of one job have written.
pub struct Notes {
    pub(crate) processes: Vec<Process>,
}

pub(crate) struct Process {
    pub header: Header,
    /// In the order in which they were made, but that a wait for the device or a thread stands where it ended.
    pub calls: Vec<Call>,
    pub objects: HashMap<u32, Object>,
    pub stacks: HashMap<u32, Vec<(u32, u64)>>,
    pub nccl: Option<u32>,
    /// Its job, and its rank in that.
    pub mpi: Option<(String, u32)>,
    pub exit: Option<i32>,
    pub stop: Option<(Cause, String, Option<u32>)>,
}

pub(crate) struct Call {
    pub note: Note,
    /// `None` if it has not returned.
    pub status: Option<u32>,
    /// The lines of its file from where it stands to where it has returned.
    pub lines: Range<usize>,
}

pub(crate) struct Object {
    pub path: PathBuf,
    pub size_bytes: u64,
    pub modified: i64,
    pub syncs: Option<String>,
}

fn files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths
        .filter(|path| path.extension().is_some_and(|found| found == EXTENSION) && path.is_file())
        .collect())
}

impl Notes {
    pub fn are_in(folder: &Path) -> bool {
        files(folder).is_ok_and(|files| !files.is_empty())
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let files = files(folder).map_err(|cause| fault(folder, 0, &cause))?;
        let mut room = MOST_NOTES;
        let processes =
            files.iter().map(|path| Process::read(path, &mut room)).collect::<Result<Vec<_>>>()?;
        let mut processes = Vec::from_iter(processes.into_iter().flatten());
        processes.sort_by_key(|it| (it.mpi.clone(), it.header.host.clone(), it.header.process));
        Ok(Self { processes })
    }

    /// As in "2.32.7".
    pub fn nccl_version(&self) -> Option<String> {
        let code = self.processes.iter().find_map(|process| process.nccl)?;
        Some(format!("{}.{}.{}", code / 10000, code / 100 % 100, code % 100))
    }
}

fn fault(path: &Path, line: usize, cause: &dyn std::fmt::Display) -> Box<Problem> {
    let line = if line == 0 { String::new() } else { format!(":{line}") };
    Problem::new(printable(&format!("{}{line}: {cause}", path.display())))
}

impl Process {
    /// `None` if it was killed before it had written a line. A last line that is cut short is left out too.
    fn read(path: &Path, room: &mut usize) -> Result<Option<Self>> {
        let mut file = BufReader::new(File::open(path).map_err(|cause| fault(path, 0, &cause))?);
        let mut next_line = |number: usize| {
            let mut line = Vec::new();
            let size = (&mut file).take(MOST_LINE_BYTES).read_until(b'\n', &mut line);
            match size.map_err(|cause| fault(path, number, &cause))? as u64 {
                _ if line.ends_with(b"\n") => Ok(Some(line)),
                MOST_LINE_BYTES => {
                    Err(fault(path, number, &format_args!("a line may have {MOST_LINE_BYTES} bytes")))
                }
                _ => Ok(None),
            }
        };
        let Some(first) = next_line(1)? else { return Ok(None) };
        let header: Header = serde_json::from_slice(&first).map_err(|cause| fault(path, 1, &cause))?;
        if header.notes != FORMAT {
            let cause =
                format!("these notes have format {}, and this collcheck reads format {FORMAT}", header.notes);
            return Err(fault(path, 1, &cause));
        }
        let (calls, objects, stacks, nccl, mpi, exit, stop) = Default::default();
        let mut process = Self { header, calls, objects, stacks, nccl, mpi, exit, stop };
        // Each thread's open call.
        let mut open = HashMap::new();
        for number in 2.. {
            let Some(line) = next_line(number)? else { break };
            let too_many = || fault(path, number, &format_args!("a job may have {MOST_NOTES} notes"));
            *room = room.checked_sub(1).ok_or_else(too_many)?;
            let note: Note = serde_json::from_slice(&line).map_err(|cause| fault(path, number, &cause))?;
            match note.what {
                What::Object { id, path, size_bytes, modified, syncs } => {
                    process.objects.insert(id, Object { path: path.into(), size_bytes, modified, syncs });
                }
                What::Stack { id, frames } => _ = process.stacks.insert(id, frames),
                What::Nccl { version } => process.nccl = Some(version),
                What::MpiRank { job, rank } => process.mpi = Some((job, rank)),
                What::Exit { status } => process.exit = Some(status),
                What::Stop { cause, detail } => _ = process.stop.get_or_insert((cause, detail, note.stack)),
                What::Returned { status } => {
                    let no_call = || fault(path, number, &"its thread is in no call");
                    let index: usize = open.remove(&note.thread).ok_or_else(no_call)?;
                    let call = &mut process.calls[index];
                    (call.status, call.lines) = (Some(status), call.lines.start.min(number)..number);
                }
                _ => {
                    let waits = matches!(
                        note.what,
                        What::Sync(_) | What::SyncDevice {} | What::Join { .. } | What::Copy { .. }
                    );
                    open.extend(note.is_open.then_some((note.thread, process.calls.len())));
                    let end = if note.is_open { usize::MAX } else { number };
                    let lines = if waits { end..end } else { number..end };
                    process.calls.push(Call { status: (!note.is_open).then_some(0), lines, note });
                }
            }
        }
        process.calls.sort_by_key(|call| call.lines.start);
        Ok(Some(process))
    }
}

impl Call {
    pub const IN_PROGRESS: u32 = 7;

    /// The error that NCCL answered it with.
    pub fn nccl_error(&self) -> Option<u32> {
        self.status
            .filter(|&status| self.note.call.starts_with("nccl") && !matches!(status, 0 | Self::IN_PROGRESS))
    }
}
