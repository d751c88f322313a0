//! Under a launcher, rank 0 is the supervisor and every other rank is its agent. An agent starts
//! and ends workers on its own node; their sockets lead straight to the supervisor.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use collcheck_backend_nccl::Placement;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::{read_line, write_line};
use super::local_workers::LocalWorkers;
use super::rendezvous::{Address, Door};
use super::{Deadlines, Launch, Site, Unavailable, WorkerSettings};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REMEDY: &str = "all ranks must see one `--rendezvous` file, and reach rank 0 by its host name or \
    `--rendezvous-host`; to run without the launcher, give `--no-launcher`";

/// An agent's first line. The supervisor answers with `null`.
#[derive(Serialize, Deserialize)]
struct Hello {
    rank: u32,
    version: String,
}

/// The methods of [`Site`]. Each is answered with one line.
#[derive(Serialize, Deserialize)]
enum Order {
    Start { warm: bool },
    IsBusy(u32),
    End(u32),
}

/// The supervisor's end.
pub(super) struct Agent {
    rank: u32,
    control: BufReader<TcpStream>,
    door: Rc<Door>,
    deadline: Duration,
}

/// Waits for the agents of all other ranks, and returns them in order.
pub(super) fn gather(launch: &Launch, deadlines: Deadlines) -> Result<Vec<Agent>, Unavailable> {
    let fail = |reason: String| Unavailable::new(reason, REMEDY);
    let door = Rc::new(
        Door::open(launch).map_err(|cause| fail(format!("cannot listen for the other ranks: {cause}")))?,
    );
    let _notice = (door.announce(&launch.rendezvous))
        .map_err(|cause| fail(format!("cannot write {}: {cause}", launch.rendezvous.display())))?;
    let (until, mut agents) = (Instant::now() + deadlines.setup, BTreeMap::new());
    while let Some(missing) = (1..launch.world_size).find(|rank| !agents.contains_key(rank)) {
        let greeted = door.admit(until).and_then(|stream| {
            // An agent may itself wait for a deadline before it answers.
            stream.set_read_timeout(Some(2 * deadlines.setup))?;
            let mut control = BufReader::new(stream);
            let hello: Hello = read_line(&mut control)?;
            write_line(control.get_ref(), &())?;
            Ok((hello, control))
        });
        let (Hello { rank, version }, control) =
            greeted.map_err(|cause| fail(format!("the launcher's rank {missing} did not join: {cause}")))?;
        if version != VERSION {
            let reason = format!("rank {rank} runs collcheck {version}, and rank 0 runs {VERSION}");
            return Err(Unavailable::new(reason, "install one version on all nodes"));
        }
        let agent = Agent { rank, control, door: door.clone(), deadline: deadlines.setup };
        if !(1..launch.world_size).contains(&rank) || agents.insert(rank, agent).is_some() {
            let reason = format!("rank {rank} of another job has joined");
            return Err(Unavailable::new(reason, "give each job a `--rendezvous` file of its own"));
        }
    }
    Ok(agents.into_values().collect())
}

impl Agent {
    fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> io::Result<T> {
        let answer = write_line(self.control.get_ref(), order).and_then(|()| read_line(&mut self.control));
        // A late answer must not be taken for the next one.
        answer.inspect_err(|_| _ = self.control.get_ref().shutdown(std::net::Shutdown::Both))
    }
}

impl Site for Agent {
    fn start(&mut self, place: Placement) -> Result<(u32, OwnedFd), Unavailable> {
        let rank = self.rank;
        let lost = |cause| {
            Unavailable::new(format!("lost the launcher's rank {rank}: {cause}"), "see the launcher's output")
        };
        let started: Result<u32, Unavailable> = self.ask(&Order::Start { warm: place.warm }).map_err(lost)?;
        let worker = started
            .map_err(|why| Unavailable { reason: format!("on rank {rank}: {}", why.reason), ..why })?;
        Ok((worker, self.door.admit(Instant::now() + self.deadline).map_err(lost)?.into()))
    }

    fn is_busy(&mut self, worker: u32) -> bool {
        self.ask(&Order::IsBusy(worker)).unwrap_or(false)
    }

    fn end(&mut self, worker: u32) -> String {
        self.ask(&Order::End(worker)).unwrap_or_else(|cause| format!("its agent is gone too: {cause}"))
    }
}

/// The agent's end. It returns when the supervisor is gone, whose exit status is the job's.
pub fn serve(settings: &WorkerSettings, deadlines: Deadlines, launch: &Launch) -> Result<(), Unavailable> {
    let greet = |stream: TcpStream| {
        write_line(&stream, &Hello { rank: launch.rank, version: VERSION.to_owned() })?;
        stream.set_read_timeout(Some(deadlines.setup))?;
        let mut control = BufReader::new(stream);
        read_line::<()>(&mut control)?;
        control.get_ref().set_read_timeout(None)?;
        Ok(control)
    };
    let unreachable = |cause: io::Error| {
        let (rank, path) = (launch.rank, launch.rendezvous.display());
        Unavailable::new(format!("rank {rank} cannot reach rank 0 by way of {path}: {cause}"), REMEDY)
    };
    let (address, mut control) =
        Address::find(&launch.rendezvous, Instant::now() + deadlines.setup, greet).map_err(unreachable)?;
    let mut local_workers = LocalWorkers::new(settings, deadlines, Some(launch));
    while let Ok(order) = read_line(&mut control) {
        let supervisor = control.get_ref();
        // If the answer cannot be written, there will be no further order.
        _ = match order {
            Order::Start { warm } => {
                let &Launch { rank, world_size, local_rank, local_size, .. } = launch;
                let place = Placement { rank, world_size, local_rank, local_size, warm, topology: None };
                let socket = address.call().map_err(unreachable);
                write_line(
                    supervisor,
                    &socket.and_then(|socket| local_workers.start_on(place, socket.into())),
                )
            }
            Order::IsBusy(worker) => write_line(supervisor, &local_workers.is_busy(worker)),
            Order::End(worker) => write_line(supervisor, &local_workers.end(worker)),
        };
    }
    Ok(())
}
