//! The cause of a real job's hang, from its dumps or logs.

use std::fmt;
use std::path::{Path, PathBuf};

use collcheck_sim::Problem;
use collcheck_trace::diagnose;
use collcheck_trace::input::{self, Hints, Input, Progress};

use crate::Error;
use crate::error::plain;
use crate::render::{self, Style};

/// What [`diagnose()`] found. It displays as `collcheck diagnose` prints it.
#[derive(Clone)]
pub struct Diagnosis(pub(crate) diagnose::Diagnosis);

/// Reads a job's PyTorch Flight Recorder dumps, NCCL logs or output, from folders, files or archives, and
/// names the ranks at the root of its hang.
///
/// ```
/// let diagnosis = collcheck::diagnose(["tests/dumps/stuck_rank_transitive"])?;
/// assert_eq!((diagnosis.healthy(), diagnosis.culprits()), (Some(false), &[5][..]));
/// # Ok::<(), collcheck::Error>(())
/// ```
pub fn diagnose(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Diagnosis, Error> {
    let paths: Vec<_> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
    Diagnosis::read(&paths, None, &())
}

impl Diagnosis {
    pub(crate) fn read(
        paths: &[PathBuf],
        hints: impl Into<Hints>,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        match input::read(paths, hints, progress).map_err(plain)? {
            Input::Job(mut job) => Ok(Self(diagnose::diagnose(&mut job))),
            Input::Pipeline(_) => Err(plain(
                Problem::new("this is a pipeline schedule, and not the record of a job")
                    .help("`collcheck import` turns it into a schedule for `collcheck check`"),
            )),
        }
    }

    /// `None` if the input cannot tell.
    pub fn healthy(&self) -> Option<bool> {
        self.0.healthy
    }

    /// The world ranks at the roots of the hang, in order, without those that only wait for them.
    pub fn culprits(&self) -> &[u32] {
        &self.0.culprits
    }

    /// Ranks that may be at a root, where the input cannot show it.
    pub fn suspects(&self) -> &[u32] {
        &self.0.suspects
    }

    /// All of it, as `collcheck diagnose --format json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&render::diagnosis::json(&self.0)).expect("plain data")
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::diagnosis::text(&self.0, false, Style::Plain))
    }
}

/// The same as `Display`, so that a failed assertion shows the explanation.
impl fmt::Debug for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
