//! One run: hands out the tasks, serves the workers' keys and barriers, and keeps the deadline.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use collcheck_sim::backend::{Reply, Request};
use collcheck_verify::diff::{Assignment, Outcome, Position};

use super::crew::Crew;
use super::link::Message;
use super::{Deadlines, Sites};

/// Silence is counted in these, so time in which the supervisor itself stood still does not count.
const TICK: Duration = Duration::from_millis(50);

/// Time in which a worker is busy counts this many times less, so that a slow machine is not
/// taken for a hang, and yet a library that spins is caught.
const BUSY_DISCOUNT: u32 = 20;

struct Exchange<'a> {
    crew: &'a mut Crew,
    assignments: &'a [Assignment],
    positions: Vec<Position>,
    contents: Vec<Option<Vec<u8>>>,
    values: HashMap<String, String>,
    /// The ranks that wait for each key, and at each barrier.
    getters: HashMap<String, Vec<usize>>,
    barriers: HashMap<String, Vec<usize>>,
}

pub(super) fn run(
    crew: &mut Crew,
    sites: &mut Sites,
    assignments: &[Assignment],
    deadlines: Deadlines,
) -> Outcome {
    for (link, assignment) in crew.links.iter().zip(assignments) {
        link.send(Request::Run(assignment.task.clone()), assignment.contents.clone());
    }
    let (positions, contents) = (vec![Position::SetUp; crew.size()], vec![None; crew.size()]);
    let (values, getters, barriers) = Default::default();
    let mut exchange = Exchange { crew, assignments, positions, contents, values, getters, barriers };
    let mut silence = Duration::ZERO;
    while exchange.contents.iter().any(Option::is_none) {
        let outcome = match exchange.crew.inbox.recv_timeout(TICK) {
            Ok((rank, message)) => {
                silence = Duration::ZERO;
                exchange.receive(sites, rank, message)
            }
            Err(_) => {
                silence += if exchange.crew.is_busy(sites) { TICK / BUSY_DISCOUNT } else { TICK };
                exchange.overdue(silence, deadlines)
            }
        };
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
    Outcome::Finished(exchange.contents.into_iter().flatten().collect())
}

impl Exchange<'_> {
    /// Returns the outcome if this message is the end of the run.
    fn receive(&mut self, sites: &mut Sites, rank: usize, message: Message) -> Option<Outcome> {
        let last = self.assignments[rank].task.calls.len() as u32;
        let reply = match message {
            Message::Reply(reply) => reply,
            Message::Contents(contents) => {
                self.contents[rank] = Some(contents);
                return None;
            }
            Message::Closed(_) if self.positions[rank] == Position::Crashed => return None,
            Message::Closed(cause) => {
                let cause = self.crew.cause_of_death(sites, rank, cause);
                return Some(self.failure(rank, cause));
            }
        };
        match reply {
            Reply::At(call) => self.positions[rank] = Position::At(call),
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
                        self.crew.links[rank].send(Request::Release(key.clone()), Arc::default())
                    });
                }
            }
            Reply::Failed { call, message } => {
                self.positions[rank] = call.map_or(self.positions[rank], Position::At);
                return Some(self.failure(rank, message));
            }
            Reply::Ready { .. } | Reply::Unavailable { .. } => {
                return Some(self.failure(rank, "the worker started over in mid-task".to_owned()));
            }
        }
        None
    }

    fn answer_getters(&mut self, key: &str) {
        if let Some(value) = self.values.get(key) {
            for rank in self.getters.remove(key).unwrap_or_default() {
                self.crew.links[rank].send(Request::Value(value.clone()), Arc::default());
            }
        }
    }

    fn failure(&self, rank: usize, message: String) -> Outcome {
        Outcome::Failed { rank: rank as u32, position: self.positions[rank], message }
    }

    /// Only a run in which all ranks have started their calls, and some are still at them, can hang.
    fn overdue(&self, silence: Duration, deadlines: Deadlines) -> Option<Outcome> {
        let setting_up = self.positions.iter().position(|&position| position == Position::SetUp);
        if setting_up.is_none() && self.positions.iter().any(|position| matches!(position, Position::At(_))) {
            return (silence >= deadlines.hang).then(|| Outcome::Hung(self.positions.clone()));
        }
        let late = setting_up.or_else(|| self.contents.iter().position(Option::is_none))?;
        let message = || format!("it got no further within the `--setup-deadline` of {:?}", deadlines.setup);
        (silence >= deadlines.setup).then(|| self.failure(late, message()))
    }
}
