//! Putting a schedule through real NCCL, on the software device.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use collcheck_sim::Problem;

use crate::error::plain;
use crate::{Error, Schedule};

/// NVIDIA's NCCL on the software device, which needs x86-64 Linux and no GPU.
///
/// Its ranks are processes of the `collcheck` command, so that must be installed. It is the one that
/// `COLLCHECK_BINARY` names, or else the one on `PATH`.
///
/// ```no_run
/// use collcheck::{Nccl, Schedule};
///
/// let schedule = Schedule::parse("ranks 2; all_reduce world count=8")?;
/// Nccl::version("2.32.7").diff(&schedule)?.assert_agrees();
/// # Ok::<(), collcheck::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Nccl {
    command: PathBuf,
    /// The flag that names the library, and its value.
    library: [OsString; 2],
    modes: Option<String>,
}

/// How real runs of a schedule compare with the simulator. It displays as `collcheck diff` prints it.
#[derive(Clone)]
pub struct Comparison(Answer);

/// What a run that follows a finding came to. It displays as `collcheck reproduce` prints it.
#[derive(Clone)]
pub struct Reproduction(Answer);

#[derive(Clone)]
struct Answer {
    /// Whether the exit status was 1 and not 0.
    has_found: bool,
    text: String,
}

impl Nccl {
    /// A release such as `"2.32.7"`, which pip downloads into the user's cache the first time.
    pub fn version(version: &str) -> Self {
        Self::new(["--nccl-version".into(), version.into()])
    }

    /// A `libnccl.so.2`, or its folder.
    pub fn library(path: impl AsRef<Path>) -> Self {
        Self::new(["--nccl-library".into(), path.as_ref().into()])
    }

    fn new(library: [OsString; 2]) -> Self {
        let command = std::env::var_os("COLLCHECK_BINARY").filter(|path| !path.is_empty());
        Self { command: command.map_or("collcheck".into(), PathBuf::from), library, modes: None }
    }

    /// Uses this `collcheck` command.
    #[must_use]
    pub fn command(self, path: impl Into<PathBuf>) -> Self {
        Self { command: path.into(), ..self }
    }

    /// Has [`diff`](Self::diff) run only some modes, such as `"cold,hostile"`, which is quicker.
    #[must_use]
    pub fn modes(self, modes: &str) -> Self {
        Self { modes: Some(modes.to_owned()), ..self }
    }

    /// Runs the schedule, and compares whether it finishes and every element that it leaves.
    ///
    /// It is an error if nothing was compared, as for a schedule that is `invalid`.
    pub fn diff(&self, schedule: &Schedule) -> Result<Comparison, Error> {
        let run = |command: &mut Command, folder: &Path| {
            command
                .args(["diff", "--backend=nccl-cpu", "--no-launcher", "--shrink-time=0", "--out"])
                .arg(folder);
            command.args(self.modes.iter().map(|modes| format!("--modes={modes}")));
        };
        self.ask(schedule, run).map(Comparison)
    }

    /// Makes the schedule's finding happen. A `safe` schedule is run under hostile settings.
    ///
    /// It is an error if a finding could not be shown, or a `safe` schedule did not finish.
    pub fn reproduce(&self, schedule: &Schedule) -> Result<Reproduction, Error> {
        self.ask(schedule, |command, _| _ = command.arg("reproduce")).map(Reproduction)
    }

    fn ask(&self, schedule: &Schedule, begin: impl FnOnce(&mut Command, &Path)) -> Result<Answer, Error> {
        let cannot = |what: &str, cause: std::io::Error| Problem::new(format!("cannot {what}: {cause}"));
        let folder = tempfile::tempdir().map_err(|cause| plain(cannot("make a temporary folder", cause)))?;
        let file = folder.path().join("schedule.sched");
        std::fs::write(&file, schedule.to_string())
            .map_err(|cause| plain(cannot("write the schedule", cause)))?;
        let mut command = Command::new(&self.command);
        begin(&mut command, folder.path());
        let output =
            command.args(&self.library).arg(&file).env("NO_COLOR", "1").output().map_err(|cause| {
                let problem = cannot(&format!("run `{}`", self.command.display()), cause);
                plain(problem.help("install the `collcheck` command, or name it with COLLCHECK_BINARY"))
            })?;
        let shown = |bytes| String::from_utf8_lossy(bytes).replace(&*file.to_string_lossy(), "<schedule>");
        match output.status.code() {
            Some(status @ (0 | 1)) => Ok(Answer { has_found: status == 1, text: shown(&output.stdout) }),
            _ => {
                let said = shown(&output.stderr) + &shown(&output.stdout);
                Err(plain(Problem::new("real NCCL gave no answer").help(said.trim_end())))
            }
        }
    }
}

impl Comparison {
    /// Whether NCCL did what the simulator says.
    pub fn agrees(&self) -> bool {
        !self.0.has_found
    }

    /// For tests.
    ///
    /// # Panics
    /// With what differed, if anything did.
    #[track_caller]
    pub fn assert_agrees(&self) {
        assert!(self.agrees(), "NCCL and the simulator disagree:\n{self}");
    }
}

impl Reproduction {
    /// Whether the finding happened. If not, the schedule is `safe`, and finished.
    pub fn reproduced(&self) -> bool {
        self.0.has_found
    }
}

macro_rules! displays_its_text {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0.text)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "\n{self}")
            }
        }
    )*};
}

displays_its_text!(Comparison, Reproduction);
