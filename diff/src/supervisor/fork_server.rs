//! The Python process that imports PyTorch once and forks the Gloo workers, so that replacing them
//! after a hang takes milliseconds and not seconds. Its source is `gloo_worker.py`.

use std::collections::HashMap;
use std::io::{self, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Deserialize;

use super::link::read_line;
use super::log::Log;
use super::{Unavailable, WorkerSettings, setup_failure};

const SOURCE: &str = include_str!("gloo_worker.py");

/// Keeps the source out of `ps`, and the working directory's modules out of the worker.
const LOADER: &str = "import os, sys; sys.path[:] = filter(None, sys.path); \
    exec(compile(os.environ.pop('COLLCHECK_WORKER_SOURCE'), 'gloo_worker.py', 'exec'))";

const REMEDY: &str = "install PyTorch for CPU (`pip install torch`, or `pytorch-cpu` from conda-forge), \
    and name its Python with `--python` unless that is the `python3` on PATH";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ready,
    Unavailable(String),
    /// With the process id.
    Started(u32),
    /// With the status from `waitpid`.
    Ended(i32),
}

pub(super) struct ForkServer {
    process: Child,
    control: BufReader<UnixStream>,
    /// All workers write to this.
    log: Log,
    /// How long the log was when each worker started.
    log_starts: HashMap<u32, u64>,
}

impl ForkServer {
    pub fn start(settings: &WorkerSettings, loopback: bool, deadline: Duration) -> Result<Self, Unavailable> {
        let python = settings.python.display();
        let mut server = Self::spawn(settings, loopback, deadline)
            .map_err(|cause| Unavailable::new(format!("cannot run {python}: {cause}"), REMEDY))?;
        match read_line(&mut server.control) {
            Ok(Answer::Ready) => Ok(server),
            Ok(Answer::Unavailable(reason)) => Err(Unavailable::new(reason, REMEDY)),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Err(Unavailable::new(
                format!("{python} did not import PyTorch within {deadline:?}"),
                "on a slow machine, raise `--setup-deadline`",
            )),
            _ => Err(Unavailable::new(
                format!("{python} could not start the workers{}", server.log.tail(0)),
                REMEDY,
            )),
        }
    }

    fn spawn(settings: &WorkerSettings, loopback: bool, deadline: Duration) -> io::Result<Self> {
        let (log, (ours, theirs)) = (Log::new(settings.show_output)?, UnixStream::pair()?);
        ours.set_read_timeout(Some(deadline))?;
        let process = Command::new(&settings.python)
            .args(["-c", LOADER, if loopback { "loopback" } else { "network" }])
            .env("COLLCHECK_WORKER_SOURCE", SOURCE)
            // A process with a pool of threads cannot safely fork.
            .envs(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"].map(|name| (name, "1")))
            .stdin(OwnedFd::from(theirs))
            .stdout(log.stdio()?)
            .stderr(log.stdio()?)
            .process_group(0)
            .spawn()?;
        Ok(Self { process, control: BufReader::new(ours), log, log_starts: HashMap::new() })
    }

    pub fn fork(&mut self, socket: OwnedFd) -> Result<u32, Unavailable> {
        let (log_start, sockets) = (self.log.size_bytes(), [socket.as_fd()]);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut passed = SendAncillaryBuffer::new(&mut space);
        passed.push(SendAncillaryMessage::ScmRights(&sockets));
        let sent = sendmsg(self.control.get_ref(), &[IoSlice::new(&[0; 4])], &mut passed, SendFlags::empty());
        match sent.map_err(io::Error::from).and_then(|_| read_line(&mut self.control)) {
            Ok(Answer::Started(worker)) => {
                self.log_starts.insert(worker, log_start);
                Ok(worker)
            }
            _ => {
                Err(setup_failure(format!("the workers' parent process is gone{}", self.log.tail(log_start))))
            }
        }
    }

    pub fn end(&mut self, worker: u32) -> String {
        let asked = self.control.get_ref().write_all(&worker.to_le_bytes());
        let status = match asked.and_then(|()| read_line(&mut self.control)) {
            Ok(Answer::Ended(status)) => ExitStatus::from_raw(status).to_string(),
            _ => "its parent process is gone".to_owned(),
        };
        status + &self.log.tail(self.log_starts.remove(&worker).unwrap_or(0))
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
