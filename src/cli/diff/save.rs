//! Saves a disagreement as a schedule whose last lines say what went wrong and how to see it again.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use collcheck_backend_nccl::protocol::Transport;
use collcheck_diff::campaign::{Saved, Tester, Way};
use collcheck_diff::trial::{Disagreement, Subject};

use super::Args;
use super::args::{DEFAULT_MEMORY_BYTES, DEFAULT_WORKERS};
use super::cases::Case;
use crate::Error;
use crate::files::{self, Destination, Kind, shell_word};

/// The folder is made only when it is needed, but what is plainly in its way is refused at once.
pub(super) fn check_folder(folder: &Path) -> Result<(), Error> {
    match folder.ancestors().find(|path| path.exists()).filter(|path| !path.is_dir()) {
        Some(file) => {
            Err(files::failure("save in", &file.display().to_string(), &ErrorKind::NotADirectory.into()))
        }
        None => Ok(()),
    }
}

/// The schedule is saved before it is shrunk, in case the command is stopped meanwhile.
pub(super) fn shrink_and_save(
    args: &Args,
    tester: &mut Tester,
    case: &Case,
    way: Way,
    disagreement: Disagreement,
) -> Result<Saved, Error> {
    std::fs::create_dir_all(&args.out)
        .map_err(|cause| files::failure("create", &args.out.display().to_string(), &cause))?;
    let (path, shrunk_path) = free_names(&args.out, &format!("{}-{}", case.stem, way.mode.name()));
    let kind = disagreement.kind;
    let whole = save(args, tester, &path, &case.subject, way, disagreement)?;
    let Some((subject, disagreement)) = tester.shrink(&case.subject, way, kind) else { return Ok(whole) };
    let shrunk = save(args, tester, &shrunk_path, &subject, way, disagreement)?;
    Ok(Saved { original: Some(whole.file), original_calls: whole.calls, ..shrunk })
}

/// Earlier findings are never overwritten.
fn free_names(folder: &Path, stem: &str) -> (PathBuf, PathBuf) {
    let stems =
        (1..).map(|number: u64| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") });
    let mut pairs =
        stems.map(|stem| (folder.join(format!("{stem}.sched")), folder.join(format!("{stem}.min.sched"))));
    pairs
        .find(|(whole, shrunk)| !whole.exists() && !shrunk.exists())
        .expect("a folder has only so many files")
}

fn save(
    args: &Args,
    tester: &Tester,
    path: &Path,
    subject: &Subject,
    way: Way,
    disagreement: Disagreement,
) -> Result<Saved, Error> {
    let command = command(args, tester, path, way);
    let library = tester.library().map(|library| format!("on {library}"));
    let notes = [disagreement.message.clone()].into_iter().chain(disagreement.details.clone()).chain(library);
    // The comments come last, so that the lines that they cite are the file's.
    let mut text = subject.source.text().trim_end().to_owned() + "\n\n";
    for note in notes.chain([format!("reproduce with: {command}")]) {
        text.extend(note.split(['\n', '\r']).map(|line| format!("# {line}\n")));
    }
    Destination::new(path, Kind::Schedule, &args.files)?.write(&text)?;
    let calls = subject.program.call_count();
    Ok(Saved {
        file: path.display().to_string(),
        calls,
        disagreement,
        command,
        original: None,
        original_calls: calls,
    })
}

fn command(args: &Args, tester: &Tester, path: &Path, way: Way) -> String {
    let show = |path: &Path| path.to_string_lossy().into_owned();
    let flags = [
        ("backend", Some(tester.settings.trial.backend.name().to_owned())),
        ("modes", Some(way.mode.name().to_owned())),
        ("transport", way.transport.map(|transport| transport.name().to_owned())),
        (
            "ranks-per-host",
            args.ranks_per_host
                .filter(|_| way.transport != Some(Transport::Socket))
                .map(|ranks| ranks.to_string()),
        ),
        ("data-seed", (args.data_seed != 0).then(|| args.data_seed.to_string())),
        ("large-size", args.large_size.map(|size| size.to_string())),
        ("memory-limit", (args.memory_limit > DEFAULT_MEMORY_BYTES).then(|| args.memory_limit.to_string())),
        ("max-workers", (args.max_workers > DEFAULT_WORKERS).then(|| args.max_workers.to_string())),
        ("deadline", args.deadline.map(|deadline| deadline.as_secs_f64().to_string())),
        ("python", args.python.as_deref().map(show)),
        ("nccl-version", args.nccl_version.map(|version| version.to_string())),
        ("nccl-library", args.nccl_library.as_deref().map(show)),
    ];
    let file = if show(path).starts_with('-') { show(&Path::new(".").join(path)) } else { show(path) };
    let flags =
        flags.into_iter().filter_map(|(name, value)| Some(format!(" --{name}={}", shell_word(value?))));
    format!("collcheck diff {}{}", shell_word(file), flags.collect::<String>())
}
