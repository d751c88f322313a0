//! One worker for each rank. They start together, and end together.

use std::sync::mpsc;
use std::time::Duration;

use collcheck_backend_nccl::protocol::Reply;
use collcheck_backend_nccl::{Placement, Topology};

use super::link::{Link, Message};
use super::{Library, Sites, Unavailable, setup_failure};

/// What decides the workers' environment, and so whether they can be used again.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    pub size: usize,
    pub warm: bool,
    pub topology: Option<Topology>,
}

pub(super) struct WorkerSet {
    pub kind: Kind,
    /// The last round of probes. An answer may come after the run that asked for it.
    pub round: u64,
    pub links: Vec<Link>,
    pub inbox: mpsc::Receiver<(usize, Message)>,
    /// Each rank's id at its site, until it is ended.
    workers: Vec<Option<u32>>,
}

impl WorkerSet {
    /// With a worker for each of `ranks`: all, unless some drive others.
    pub fn start(
        sites: &mut Sites,
        kind: Kind,
        ranks: impl Iterator<Item = u32>,
        deadline: Duration,
    ) -> Result<(Self, Library), Unavailable> {
        let (sender, inbox) = mpsc::channel();
        let Kind { size, warm, topology } = kind;
        let mut worker_set = Self { kind, round: 0, links: Vec::new(), inbox, workers: Vec::new() };
        let started = ranks.enumerate().try_for_each(|(rank, at)| {
            let all = size as u32;
            let place =
                Placement { rank: at, world_size: all, local_rank: at, local_size: all, warm, topology };
            let (worker, socket) = sites.of(rank).start(place)?;
            worker_set.workers.push(Some(worker));
            worker_set.links.push(Link::new(socket, rank, sender.clone()));
            Ok(())
        });
        match started.and_then(|()| worker_set.greet(sites, deadline)) {
            Ok(library) => Ok((worker_set, library)),
            Err(unavailable) => {
                worker_set.end(sites);
                Err(unavailable)
            }
        }
    }

    fn greet(&mut self, sites: &mut Sites, deadline: Duration) -> Result<Library, Unavailable> {
        let mut found = Library::default();
        for _ in 0..self.size() {
            let Ok((rank, message)) = self.inbox.recv_timeout(deadline) else {
                let reason = format!("a worker did not start within {deadline:?}");
                return Err(Unavailable::new(reason, "on a slow machine, raise `--setup-deadline`"));
            };
            let cause = match message {
                Message::Reply(Reply::Ready { library, version, device }) => {
                    (found.name, found.version) = (library, version);
                    found.devices.insert(device);
                    continue;
                }
                Message::Reply(Reply::Unavailable { reason, remedy }) => {
                    return Err(Unavailable { reason, remedy });
                }
                Message::Closed(cause) => cause,
                _ => Some("it did not say that it was ready".to_owned()),
            };
            let cause = self.cause_of_death(sites, rank, cause);
            return Err(setup_failure(format!("rank {rank} could not start: {cause}")));
        }
        Ok(found)
    }

    pub fn size(&self) -> usize {
        self.workers.len()
    }

    /// The ids of those that have not been ended.
    pub fn workers(&self) -> impl Iterator<Item = u32> {
        self.workers.iter().flatten().copied()
    }

    pub fn is_busy(&self, sites: &mut Sites) -> bool {
        let mut workers = self.workers.iter().enumerate();
        workers.any(|(rank, worker)| worker.is_some_and(|worker| sites.of(rank).is_busy(worker)))
    }

    /// Ends a worker whose link has closed, for this cause if any, and says what happened.
    pub fn cause_of_death(&mut self, sites: &mut Sites, rank: usize, cause: Option<String>) -> String {
        let ending = self.workers[rank].take().map(|worker| sites.of(rank).end(worker));
        match cause {
            Some(cause) => format!("the worker is out of order: {cause}"),
            None => format!("the worker died: {}", ending.unwrap_or_default()),
        }
    }

    pub fn end(self, sites: &mut Sites) {
        drop(self.links);
        for (rank, worker) in self.workers.into_iter().enumerate() {
            worker.map(|worker| sites.of(rank).end(worker));
        }
    }
}
