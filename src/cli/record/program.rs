//! Records a command that is not Python, on the software device or on the machine's own GPUs.

use std::ffi::OsString;
use std::path::Path;

use collcheck_backend_nccl::Library;
use collcheck_diff::supervisor::Unavailable;
use collcheck_native::{End, Notes, Settings, run};
use collcheck_os::{Room, hold_interrupts, is_interrupted};
use collcheck_sim::Problem;

use super::accounts::Accounts;
use super::{Args, Judged, Recorded, is_fault, judge};
use crate::cli::baseline::Gate;
use crate::error::plain;
use crate::{Error, Favour};

/// A program in the working directory needs no `./`.
fn command(args: &Args) -> Vec<OsString> {
    let mut command = args.command.clone();
    if args.script().is_file() && args.script().components().count() == 1 {
        command[0] = Path::new(".").join(args.script()).into();
    }
    command
}

/// It returns only if the command cannot be started.
pub(super) fn on_gpus(args: &Args, folder: &Path) -> Error {
    plain(Problem::new(run::on_driver(&command(args), folder)))
}

pub(super) fn run(args: &Args, gate: &Gate) -> Result<Result<Judged, Unavailable>, Error> {
    let named = match args.nccl_version.map(|version| version.library(&args.python, false)).transpose() {
        Ok(downloaded) => downloaded.or(args.nccl_library.clone()),
        Err(cause) => return Ok(Err(Unavailable::new(cause.reason, cause.remedy))),
    };
    // With none, the program may still bring its own.
    let nccl = match Library::find(named.as_deref()) {
        Err(cause) if named.is_some() => return Ok(Err(Unavailable::new(cause.reason, cause.remedy))),
        found => found.ok().map(|library| library.path).filter(|path| path.is_absolute()),
    };
    let settings = Settings {
        devices: args.ranks / args.nodes,
        nodes: args.nodes,
        nccl,
        timeout: args.timeout,
        most_calls: args.max_calls,
        holds_hosts: !args.assume.contains(&Favour::AsyncHost),
        memory_bytes: args.memory_limit.or(Room::least().map(|room| room.free_bytes / 2)).unwrap_or(u64::MAX),
        is_interrupted,
    };
    let mut is_decided =
        |notes: &Notes, end: &End| judge_notes(args, gate, notes, end).is_ok_and(|it| is_fault(&it.report));
    // An interrupt leaves no process and no folder behind.
    match hold_interrupts(|| run::on_software_device(&command(args), &settings, &mut is_decided)) {
        Ok((notes, end)) => judge_notes(args, gate, &notes, &end).map(Ok),
        Err(reason) => Ok(Err(Unavailable::new(reason, "see whether the command runs without collcheck"))),
    }
}

fn judge_notes(args: &Args, gate: &Gate, notes: &Notes, end: &End) -> Result<Judged, Error> {
    let version = notes.nccl_version().unwrap_or("never called".to_owned());
    let judge = |recording| judge(args, gate, Recorded { recording, version: version.clone() });
    Ok(Accounts { judge: &judge, report: |judged| &judged.report }.of_notes(notes, end, args.ranks)?.0)
}
