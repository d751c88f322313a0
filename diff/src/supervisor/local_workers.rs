//! The workers on this machine. Each has a process group of its own, so that Ctrl-C reaches the
//! supervisor alone and the workers then go quietly.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::time::Duration;
use std::{fs, io};

use crate::trial::Backend;
use collcheck_backend_nccl::{Library, Placement, Setup};

use super::fork_server::ForkServer;
use super::log::Log;
use super::{Deadlines, Launch, Site, Unavailable, WorkerSettings};

pub(super) struct LocalWorkers {
    settings: WorkerSettings,
    deadline: Duration,
    launch: Option<Launch>,
    /// `None` until the first worker is needed.
    parent: Option<Parent>,
    alive: BTreeSet<u32>,
}

enum Parent {
    Gloo(ForkServer),
    Nccl(Setup, HashMap<u32, (Child, Log)>),
}

impl LocalWorkers {
    pub fn new(settings: &WorkerSettings, deadlines: Deadlines, launch: Option<&Launch>) -> Self {
        let (settings, launch) = (settings.clone(), launch.cloned());
        Self { settings, deadline: deadlines.setup, launch, parent: None, alive: BTreeSet::new() }
    }

    /// Starts a worker that talks over `socket`, and returns its process id.
    pub fn start_on(&mut self, mut place: Placement, socket: OwnedFd) -> Result<u32, Unavailable> {
        if let Some(&Launch { world_size, local_rank, local_size, .. }) = self.launch.as_ref() {
            place = Placement { world_size, local_rank, local_size, ..place };
        }
        let parent = self.parent.take().map_or_else(|| self.find_parent(), Ok)?;
        let worker = match self.parent.insert(parent) {
            Parent::Gloo(server) => server.fork(socket)?,
            Parent::Nccl(setup, children) => {
                let (child, log) = spawn(setup, place, socket, &self.settings).map_err(cannot_start)?;
                let worker = child.id();
                children.insert(worker, (child, log));
                worker
            }
        };
        self.alive.insert(worker);
        Ok(worker)
    }

    fn find_parent(&self) -> Result<Parent, Unavailable> {
        let library = self.settings.nccl_library.as_deref();
        match self.settings.backend {
            Backend::Gloo => {
                let loopback = self.launch.as_ref().is_none_or(Launch::is_on_one_node);
                ForkServer::start(&self.settings, loopback, self.deadline).map(Parent::Gloo)
            }
            Backend::Nccl => Ok(Parent::Nccl(Setup::on_gpus(library)?, HashMap::new())),
            Backend::NcclCpu => {
                Setup::software_is_possible()?;
                Ok(Parent::Nccl(Setup::on_software(Library::find(library)?)?, HashMap::new()))
            }
        }
    }
}

fn spawn(
    setup: &Setup,
    place: Placement,
    socket: OwnedFd,
    settings: &WorkerSettings,
) -> io::Result<(Child, Log)> {
    let log = Log::new(settings.show_output)?;
    let mut command = setup.worker_command(&settings.exe, place);
    if let Some(path) = settings.logs.get(place.rank as usize) {
        command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "INIT,ENV,COLL")]);
        command.env("NCCL_DEBUG_FILE", path);
    }
    command.stdin(socket.try_clone()?).stdout(socket).stderr(log.stdio()?).process_group(0);
    Ok((command.spawn()?, log))
}

/// What a worker on this machine holds, but for the pages of its program and libraries.
pub(super) fn memory_bytes(worker: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{worker}/status")).unwrap_or_default();
    let sizes =
        status.lines().filter_map(|line| line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:")));
    sizes.filter_map(|size| size.trim().strip_suffix(" kB")?.parse::<u64>().ok()).sum::<u64>() << 10
}

fn cannot_start(cause: io::Error) -> Unavailable {
    Unavailable::new(
        format!("cannot start a worker: {cause}"),
        "see `ulimit -a` for the limits on processes and files",
    )
}

impl Site for LocalWorkers {
    fn start(&mut self, place: Placement) -> Result<(u32, OwnedFd), Unavailable> {
        let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
        Ok((self.start_on(place, theirs.into())?, ours.into()))
    }

    /// A Gloo worker that waits is asleep. One on NCCL spins, so its state says nothing.
    fn is_busy(&mut self, worker: u32) -> bool {
        let is_running = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            // The state follows the name, which is in parentheses (proc_pid_stat(5)).
            stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D']))
        };
        self.settings.backend == Backend::Gloo
            && fs::read_dir(format!("/proc/{worker}/task"))
                .is_ok_and(|threads| threads.flatten().any(is_running))
    }

    fn end(&mut self, worker: u32) -> String {
        match self.parent.as_mut().filter(|_| self.alive.remove(&worker)) {
            Some(Parent::Gloo(server)) => server.end(worker),
            Some(Parent::Nccl(_, children)) => {
                let (mut child, log) = children.remove(&worker).expect("a worker that is alive");
                _ = child.kill();
                child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string())
                    + &log.tail(0)
            }
            None => String::new(),
        }
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.alive.clone().into_iter().for_each(|worker| _ = self.end(worker));
    }
}
