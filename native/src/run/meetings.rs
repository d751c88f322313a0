//! Threads that wait in a first launch until their peers have come to theirs (`preload/src/calls/first_use.rs`).

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::net::UnixStream;

use collcheck_notes::control::Meeting;

pub(super) struct Meetings {
    reached: HashSet<String>,
    /// Each with what it still waits for.
    waiting: Vec<(UnixStream, Vec<String>)>,
    /// One hang shows enough, so after it nobody is held.
    holds: bool,
}

impl Meetings {
    pub fn new(holds: bool) -> Self {
        Self { reached: HashSet::new(), waiting: Vec::new(), holds }
    }

    pub fn arrive(&mut self, socket: UnixStream, Meeting { reached, awaited }: Meeting) {
        self.reached.extend(reached);
        self.waiting.push((socket, awaited));
        self.waiting.retain_mut(|(socket, awaited)| {
            awaited.retain(|step| self.holds && !self.reached.contains(step));
            if awaited.is_empty() {
                _ = socket.write_all(b"true");
            }
            !awaited.is_empty()
        });
    }

    /// Returns whether anybody was waiting. A process that has ended was not.
    pub fn let_go(&mut self) -> bool {
        let told =
            self.waiting.drain(..).filter_map(|(mut socket, _)| socket.write_all(b"false").ok()).count();
        self.holds &= told == 0;
        told > 0
    }
}
