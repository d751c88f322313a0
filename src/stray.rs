//! Files that are no schedules, and that another command takes.

use std::path::Path;

use collcheck_sim::Problem;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::plain;
use crate::{Error, files};

const DIAGNOSE: &str =
    "`collcheck diagnose` reads a job's dumps and logs, and `collcheck import` makes a schedule of them";

/// The fields that tell JSON files apart.
#[derive(Default, Deserialize)]
struct Marks {
    without: Option<IgnoredAny>,
    entries: Option<IgnoredAny>,
}

/// What to say of a file that could not be read as a schedule, if it is something else that we know.
pub(crate) fn recognise(path: &Path, text: &str) -> Option<Error> {
    let marks: Marks = serde_json::from_str(text).unwrap_or_default();
    let is_pickle = matches!(text.strip_prefix('\u{fffd}').and_then(|rest| rest.bytes().next()), Some(2..=5));
    let (what, help) = match () {
        () if path.is_dir() => ("a folder", DIAGNOSE),
        () if is_pickle => ("a pickle", DIAGNOSE),
        () if marks.entries.is_some() => ("a Flight Recorder dump", DIAGNOSE),
        () if marks.without.is_some() => ("a witness", "`collcheck run --witness` replays it"),
        () if path.is_file() && path.extension().is_some_and(|extension| extension == "py") => {
            ("a Python script", "`collcheck record --ranks N -- SCRIPT` runs a script, and checks its calls")
        }
        () if text
            .lines()
            .any(|line| line.split('#').next().is_some_and(|code| code.contains(" NCCL INFO "))) =>
        {
            ("an NCCL log", DIAGNOSE)
        }
        () => return None,
    };
    Some(plain(Problem::new(format!("{} is {what}, and not a schedule", files::shown(path))).help(help)))
}
