//! Runs the recorder, whose source is in `python/recorder/`, and reads its answer.
//!
//! The two talk through files in a private folder. The recorder ends all its processes when its
//! standard input closes, so none outlives this command even if that is killed.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use collcheck_sim::limits;
use collcheck_trace::recording;
use serde::Deserialize;
use serde_json::json;

use super::{Args, HEADING_BYTES, Recorded, sources};
use crate::Error;
use crate::cli::files;
use crate::error::plain;
use collcheck_diff::supervisor::Unavailable;

/// Python gets `--timeout` to import PyTorch, but no less than this.
const LEAST_START_TIME: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    /// The events are beside it.
    Recorded {
        torch: String,
    },
    Unavailable(Unavailable),
}

pub(super) fn run(args: &Args) -> Result<Result<Recorded, Unavailable>, Error> {
    let folder = prepare(args).map_err(|cause| files::failure("write", "a temporary folder", &cause))?;
    let python = args.python.display();
    let remedy = "name a Python that has PyTorch with `--python`";
    let status = match start_and_wait(args, folder.path()) {
        Ok(status) => status,
        Err(cause) => return Ok(Err(Unavailable::new(format!("cannot run {python}: {cause}"), remedy))),
    };
    let answer = fs::read(folder.path().join("answer.json")).ok();
    Ok(match answer.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        Some(Answer::Recorded { torch }) => {
            let recording =
                recording::read(folder.path(), limits::FILE_BYTES - HEADING_BYTES).map_err(plain)?;
            Ok(Recorded { recording, version: torch })
        }
        Some(Answer::Unavailable(unavailable)) => Err(unavailable),
        None if status.success() => Err(Unavailable::new(
            format!("the recorder in {python} ended without an answer"),
            "any cause that it gave is above; if memory ran out, try fewer ranks or a smaller model",
        )),
        None => Err(Unavailable::new(format!("{python} could not run the recorder ({status})"), remedy)),
    })
}

fn given_seed() -> Option<std::ffi::OsString> {
    std::env::var_os("PYTHONHASHSEED").filter(|seed| !seed.is_empty() && seed != "random")
}

fn prepare(args: &Args) -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::Builder::new()
        .prefix("collcheck-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()?;
    sources::unpack(folder.path())?;
    let job = json!({
        "ranks": args.ranks,
        "nodes": args.nodes,
        "shapes_only": args.shapes_only,
        "stand_ins": args.stand_ins.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "is_module": args.is_module(),
        "timeout_seconds": args.timeout.as_secs_f64(),
        "max_calls": args.max_calls,
        // On macOS, system libraries that PyTorch loads do not survive a fork.
        "fork": !args.no_fork && cfg!(target_os = "linux"),
        "has_seed": given_seed().is_some(),
        "any_torch": args.any_torch,
    });
    fs::write(folder.path().join("job.json"), job.to_string())?;
    Ok(folder)
}

fn start_and_wait(args: &Args, folder: &Path) -> io::Result<ExitStatus> {
    let mut child = Command::new(&args.python)
        .arg("-u")
        .arg(folder.join(sources::START))
        .args(args.script_and_arguments())
        .env_remove("COLLCHECK_SOCKET")
        .env("PYTHONHASHSEED", given_seed().unwrap_or("1".into()))
        .stdin(Stdio::piped())
        // Standard output is the report's alone.
        .stdout(io::stderr())
        // Ctrl-C reaches this process alone, and the recorder is left to clean up.
        .process_group(0)
        .spawn()?;
    wait(&mut child, &folder.join("started"), args.timeout.max(LEAST_START_TIME))
}

/// Once it has made the file `started`, the recorder keeps its own deadline.
fn wait(child: &mut Child, started: &Path, patience: Duration) -> io::Result<ExitStatus> {
    let lifeline = child.stdin.take();
    if runs_for(child, patience, || started.exists())? {
        drop(lifeline);
        // It may have got far enough to have children, which it ends itself.
        if runs_for(child, Duration::from_secs(2), || false)? {
            child.kill()?;
        }
        child.wait()?;
        return Err(io::Error::other(format!("it did not import PyTorch within {patience:?}")));
    }
    child.wait()
}

/// False as soon as it ends, or `is_enough`.
fn runs_for(child: &mut Child, time: Duration, is_enough: impl Fn() -> bool) -> io::Result<bool> {
    let until = Instant::now() + time;
    while child.try_wait()?.is_none() && !is_enough() {
        if Instant::now() >= until {
            return Ok(true);
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_python_that_never_starts_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let sleep = |seconds, started: &Path| {
            wait(&mut Command::new("sleep").arg(seconds).spawn().unwrap(), started, Duration::from_millis(50))
        };
        let cause = sleep("600", &folder.path().join("absent")).unwrap_err();
        assert_eq!(cause.to_string(), "it did not import PyTorch within 50ms");
        assert!(sleep("0.3", folder.path()).unwrap().success());
    }
}
