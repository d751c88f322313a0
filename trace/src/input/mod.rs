//! From paths to one job. Files are told apart by what they hold, never by their names.

mod archive;
mod compression;
mod dumps;
mod file;
mod job;
mod naming;
mod walk;

use std::path::PathBuf;

use collcheck_sim::{Problem, Result};
use rayon::prelude::*;

use self::file::{Content, File, Scratch};
pub use self::naming::Naming;
pub(crate) use self::naming::number_in;
use crate::import::Pipeline;
use crate::job::{Job, Tables};
use crate::words::{clean, some_of};

/// What a set of files holds.
pub enum Input {
    /// The dumps, logs or output of a job.
    Job(Box<Job>),
    /// The CSV of a pipeline schedule.
    Pipeline(Pipeline),
}

/// Hears of each file that is found, and of each that has been read.
pub trait Progress: Sync {
    fn found(&self, _files: u64) {}
    fn read(&self) {}
}

impl Progress for () {}

/// What the user knows of the job, where its files may not show it.
#[derive(Clone, Default)]
pub struct Hints {
    /// The job's size.
    pub ranks: Option<u32>,
    pub naming: Naming,
}

impl From<Option<u32>> for Hints {
    fn from(ranks: Option<u32>) -> Self {
        Self { ranks, naming: Naming::default() }
    }
}

/// Reads folders, files and archives; `-` is standard input.
pub fn read(paths: &[PathBuf], hints: impl Into<Hints>, progress: &dyn Progress) -> Result<Input> {
    let (found, hints) = (walk::files(paths)?, hints.into());
    let what = some_of(&paths.iter().map(|path| clean(&path.to_string_lossy())).collect::<Vec<_>>(), 3);
    let (input, skipped) = read_found(&found, &hints, &what, false, progress)?;
    let Input::Job(mut job) = input else { return Ok(input) };
    if skipped.is_empty() {
        return Ok(Input::Job(job));
    }
    // The archive may hold the ranks that are missing. A pipe cannot be read twice.
    let may_be_part = !job.absent().is_empty() || !job.size_known;
    if may_be_part
        && found.iter().all(|found| found.path.is_file())
        && let Ok((Input::Job(fuller), _)) = read_found(&found, &hints, &what, true, progress)
    {
        return Ok(Input::Job(fuller));
    }
    let skipped = some_of(&skipped, 3);
    job.warnings.push(format!(
        "{skipped} went unread, as the loose files beside it are a job; name an archive to read it"
    ));
    Ok(Input::Job(job))
}

/// An archive that merely lies beside a job's calls is most often a copy of them, or of another job.
/// Such are read only `with_all`, and otherwise their names are given.
fn read_found(
    found: &[walk::Found],
    hints: &Hints,
    what: &str,
    with_all: bool,
    progress: &dyn Progress,
) -> Result<(Input, Vec<String>)> {
    let tables = Tables::default();
    progress.found(found.len() as u64);
    let read_one = |scratch: &mut Scratch, found: &walk::Found| {
        let file = found.read(scratch, &tables);
        progress.read();
        file
    };
    let read: Vec<_> = found.par_iter().map_init(Scratch::default, read_one).collect();
    let (mut files, mut archives) = (Vec::new(), Vec::new());
    for (found, file) in found.iter().zip(read) {
        match file? {
            File { content: Content::Archive, .. } => archives.push(found),
            file => files.push(file),
        }
    }
    let has_calls = files.iter().any(|file| match &file.content {
        Content::Log(log) => log.has_calls(),
        content => matches!(content, Content::Dump(_)),
    });
    let (mut warnings, mut skipped) = (Vec::new(), Vec::new());
    for found in archives {
        if found.is_named || with_all || !has_calls {
            warnings.extend(archive::read(&found.path, &tables, progress, &mut files)?);
        } else {
            skipped.push(clean(&found.path.to_string_lossy()));
        }
    }
    Ok((gather(files, tables, hints, what, warnings)?, skipped))
}

/// The same for files that are in memory, each with its name.
pub fn read_memory(files: &[(String, Vec<u8>)], hints: impl Into<Hints>) -> Result<Input> {
    let (tables, mut scratch) = (Tables::default(), Scratch::default());
    let files =
        files.iter().map(|(name, bytes)| File::read(name.clone(), &mut &bytes[..], &mut scratch, &tables));
    let files = files.collect();
    gather(files, tables, &hints.into(), "the input", Vec::new())
}

fn gather(
    files: Vec<File>,
    tables: Tables,
    hints: &Hints,
    what: &str,
    mut warnings: Vec<String>,
) -> Result<Input> {
    let (mut dumps, mut logs, mut pipelines, mut others) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut unread = Vec::new();
    for File { name, content } in files {
        match content {
            Content::Dump(dump) => dumps.push((name, *dump)),
            Content::Log(log) => logs.push((name, *log)),
            Content::Pipeline(text) => pipelines.push((name, text)),
            Content::Broken { cause, is_likely } => others.push((name, cause, is_likely)),
            Content::Unread(cause) => unread.push((name, cause, false)),
            Content::Archive => unread.push((name, "it is an archive within an archive".to_owned(), false)),
        }
    }
    others.splice(0..0, unread.iter().cloned());
    if !dumps.is_empty() || !logs.is_empty() {
        let mut job = job::of(dumps, logs, &others, tables, hints)?;
        warnings.extend(
            unread.iter().take(16).map(|(name, cause, _)| format!("{} went unread: {cause}", clean(name))),
        );
        job.warnings.extend(warnings);
        return Ok(Input::Job(Box::new(job)));
    }
    if let [(name, text)] = &pipelines[..] {
        return Pipeline::parse(name, text).map(Input::Pipeline);
    }
    if pipelines.len() > 1 {
        let names: Vec<_> = pipelines.iter().map(|(name, _)| clean(name)).collect();
        return Err(Problem::new(format!("there are several pipeline schedules: {}", some_of(&names, 4)))
            .help("name one of them"));
    }
    others.sort_by_key(|&(_, _, is_likely)| !is_likely);
    let causes = others.iter().map(|(name, cause, _)| format!("{}: {cause}", clean(name))).take(3);
    let causes = warnings.iter().cloned().chain(causes).map(|cause| format!("\n{cause}"));
    let help = "give the job's output, Flight Recorder dumps, logs of NCCL_DEBUG=INFO with NCCL_DEBUG_SUBSYS=INIT,COLL, \
        or what `py-spy dump` or `ncclras` prints";
    Err(Problem::new(format!("there is no readable dump or log in {what}{}", causes.collect::<String>()))
        .help(help))
}
