//! One run: hands out the tasks, serves the workers' keys and barriers, and tells when it hangs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::trial::{Assignment, Outcome, Position};
use collcheck_backend_nccl::protocol::{Cause, Reply, Request};

use super::link::Message;
use super::stillness::Stillness;
use super::worker_set::WorkerSet;
use super::{Deadlines, Sites, Unavailable};

/// Silence is counted in these, so time in which the supervisor itself stood still does not count.
const TICK: Duration = Duration::from_millis(50);

/// Time in which a worker is busy counts this many times less, so that a slow machine is not
/// taken for a hang, and yet a library that spins is caught.
const BUSY_DISCOUNT: u32 = 20;

/// A run on the software device that keeps moving is given up after this many set-up deadlines.
const MOVING_PATIENCE: u32 = 10;

struct Exchange<'a> {
    worker_set: &'a mut WorkerSet,
    assignments: &'a [Assignment],
    positions: Vec<Position>,
    contents: Vec<Option<Vec<u8>>>,
    values: HashMap<String, String>,
    /// The ranks that wait for each key, and at each barrier.
    getters: HashMap<String, Vec<usize>>,
    barriers: HashMap<String, Vec<usize>>,
    /// The rank that waits for each turn.
    held: BTreeMap<u32, usize>,
    /// The ranks that have crashed, and whose processes are gone.
    gone: Vec<usize>,
}

/// `None` while the run goes on.
type Step = Result<Option<Outcome>, Unavailable>;

pub(super) fn run(
    worker_set: &mut WorkerSet,
    sites: &mut Sites,
    assignments: &[Assignment],
    deadlines: Deadlines,
) -> Result<Outcome, Unavailable> {
    for (link, assignment) in worker_set.links.iter().zip(assignments) {
        link.send(Request::Run(assignment.task.clone()), assignment.contents.clone());
    }
    let (positions, contents) = (vec![Position::SetUp; worker_set.size()], vec![None; worker_set.size()]);
    let (values, getters, barriers, held, gone) = Default::default();
    let mut exchange =
        Exchange { worker_set, assignments, positions, contents, values, getters, barriers, held, gone };
    let (mut silence, mut stillness) = (Duration::ZERO, Stillness::new());
    while exchange.contents.iter().any(Option::is_none) {
        let outcome = match exchange.worker_set.kind.topology {
            None => exchange.step_by_deadline(sites, &mut silence, deadlines)?,
            Some(_) => exchange.step_by_probes(sites, &mut stillness, deadlines)?,
        };
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
    }
    Ok(Outcome::Finished(exchange.contents.into_iter().flatten().collect()))
}

impl Exchange<'_> {
    fn step_by_deadline(&mut self, sites: &mut Sites, silence: &mut Duration, deadlines: Deadlines) -> Step {
        if let Ok((rank, message)) = self.worker_set.inbox.recv_timeout(TICK) {
            *silence = Duration::ZERO;
            return self.receive(sites, rank, message);
        }
        *silence += if self.worker_set.is_busy(sites) { TICK / BUSY_DISCOUNT } else { TICK };
        Ok(match self.late_outside_calls() {
            None => (*silence >= deadlines.hang).then(|| Outcome::Hung(self.positions.clone())),
            Some(rank) => (*silence >= deadlines.setup).then(|| {
                self.failure(
                    rank,
                    format!("it got no further within the `--setup-deadline` of {:?}", deadlines.setup),
                )
            }),
        })
    }

    fn step_by_probes(&mut self, sites: &mut Sites, stillness: &mut Stillness, deadlines: Deadlines) -> Step {
        let (without_a_move, without_a_message) = stillness.tick();
        if without_a_move >= deadlines.setup || without_a_message >= MOVING_PATIENCE * deadlines.setup {
            let why = match without_a_move >= deadlines.setup {
                true => format!("for {:?} nothing has moved, and not all has stopped", deadlines.setup),
                false => {
                    format!("for {:?} it has moved, and no call has ended", MOVING_PATIENCE * deadlines.setup)
                }
            };
            let reason = format!("the software device cannot tell whether a run hangs: {why}");
            return Err(Unavailable::new(reason, "on a slow machine, raise `--setup-deadline`"));
        }
        if stillness.time_to_next_round() == Some(Duration::ZERO) {
            self.worker_set.round += 1;
            let round = self.worker_set.round;
            let probe = stillness.begin_round(round, self.worker_set.size() - self.gone.len());
            let living =
                self.worker_set.links.iter().enumerate().filter(|(rank, _)| !self.gone.contains(rank));
            living.for_each(|(_, link)| link.send(Request::Probe { round, probe }, Arc::default()));
        }
        match self.worker_set.inbox.recv_timeout(stillness.time_to_next_round().unwrap_or(TICK)) {
            Ok((rank, Message::Reply(Reply::Activity { round, moves, is_still }))) => {
                if !stillness.hear(rank, round, moves, is_still) {
                    return Ok(None);
                }
                self.held.retain(|_, rank| !self.gone.contains(rank));
                if let Some((turn, rank)) = self.held.pop_first() {
                    self.worker_set.links[rank].send(Request::Release(turn.to_string()), Arc::default());
                    stillness.start_over();
                    return Ok(None);
                }
                Ok(Some(match self.late_outside_calls() {
                    None => Outcome::Hung(self.positions.clone()),
                    Some(rank) => self.failure(rank, "it hangs outside the schedule's calls".to_owned()),
                }))
            }
            Ok((rank, message)) => {
                stillness.start_over();
                self.receive(sites, rank, message)
            }
            Err(_) => Ok(None),
        }
    }

    fn receive(&mut self, sites: &mut Sites, rank: usize, message: Message) -> Step {
        let last = self.assignments[rank].task.calls.len() as u32;
        let reply = match message {
            Message::Reply(reply) => reply,
            Message::Contents(contents) => {
                self.contents[rank] = Some(contents);
                return Ok(None);
            }
            Message::Closed(cause) => {
                // This waits for the process, so its peers have by then lost all connections to it.
                let cause = self.worker_set.cause_of_death(sites, rank, cause);
                self.gone.push(rank);
                let has_crashed = self.positions[rank] == Position::Crashed;
                let remedy = "memory may have run out: use fewer ranks, or a smaller `--large-size`";
                if self.worker_set.kind.topology.is_some() && !has_crashed && cause.contains("(SIGKILL)") {
                    return Err(Unavailable::new(
                        format!("rank {rank} was killed from outside: {cause}"),
                        remedy,
                    ));
                }
                // This is how `cli::shortage` ends a worker.
                if cause.starts_with("the worker died: exit status: 3") && !has_crashed {
                    return Err(Unavailable::new(format!("rank {rank} ran out of memory: {cause}"), remedy));
                }
                return Ok((!has_crashed).then(|| self.failure(rank, cause)));
            }
        };
        match reply {
            Reply::At(call) => self.positions[rank] = Position::At(call),
            Reply::Held(turn) => _ = self.held.insert(turn, rank),
            Reply::Done => self.positions[rank] = Position::Finished,
            Reply::Crashed => {
                (self.positions[rank], self.contents[rank]) = (Position::Crashed, Some(Vec::new()))
            }
            Reply::Put { key, value } => {
                self.values.insert(key.clone(), value);
                self.answer_getters(&key);
            }
            Reply::Get { key } => {
                self.getters.entry(key.clone()).or_default().push(rank);
                self.answer_getters(&key);
            }
            Reply::Barrier { key, size } => {
                // After its last wait for the device, a worker only waits to tear down with the rest.
                if self.positions[rank] == Position::At(last) {
                    self.positions[rank] = Position::Finished;
                }
                let arrived = self.barriers.entry(key.clone()).or_default();
                arrived.push(rank);
                if arrived.len() >= size as usize {
                    arrived.drain(..).for_each(|rank| {
                        self.worker_set.links[rank].send(Request::Release(key.clone()), Arc::default())
                    });
                }
            }
            Reply::Failed { call, message, cause } => {
                self.positions[rank] = call.map_or(self.positions[rank], Position::At);
                let (position, rank) = (self.positions[rank], rank as u32);
                return Ok(Some(Outcome::Failed { rank, position, message, cause }));
            }
            Reply::Unavailable { reason, remedy } => return Err(Unavailable { reason, remedy }),
            Reply::Ready { .. } | Reply::Activity { .. } => {
                return Ok(Some(self.failure(rank, "the worker answered what it was not asked".to_owned())));
            }
        }
        Ok(None)
    }

    fn answer_getters(&mut self, key: &str) {
        if let Some(value) = self.values.get(key) {
            for rank in self.getters.remove(key).unwrap_or_default() {
                self.worker_set.links[rank].send(Request::Value(value.clone()), Arc::default());
            }
        }
    }

    fn failure(&self, rank: usize, message: String) -> Outcome {
        Outcome::Failed { rank: rank as u32, position: self.positions[rank], message, cause: Cause::Fault }
    }

    /// Only a run in which all ranks have started their calls, and some are still at them, can hang.
    /// In any other, this is a rank that the run waits for.
    fn late_outside_calls(&self) -> Option<usize> {
        let setting_up = self.positions.iter().position(|&position| position == Position::SetUp);
        let is_in_calls = self.positions.iter().any(|position| matches!(position, Position::At(_)));
        setting_up.or_else(|| self.contents.iter().position(Option::is_none).filter(|_| !is_in_calls))
    }
}
