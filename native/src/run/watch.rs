//! Serves the processes of a running command, and knows when they hang.
//!
//! The device tells when its kernels and NCCL's threads can do nothing more (`docs/reference/device.md`, "Hangs"). If all other
//! threads then sleep with no timeout, the command hangs, and no clock has decided that. A thread that has a timer,
//! or polls in a loop that may give up, can still go on. With one of those no hang is claimed.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use collcheck_device::Image;
use collcheck_notes::control::{Answer, Probe, Request};

use super::meetings::Meetings;
use super::tree::{self, Process};
use crate::{End, Notes, Settings};

/// As many as NCCL's threads can need to pass news on by memory alone.
const STIRS: usize = 6;
const TICK: Duration = Duration::from_millis(10);
/// Between two looks at all processes.
const PERIOD: Duration = Duration::from_millis(50);
/// Before a job with a thread that spins is taken to hang, and before one that may go on is asked about.
const PATIENCE: Duration = Duration::from_secs(3);
/// A job in which nothing moves for `--timeout` divided by this, and only timers run, ends without an answer.
const TIMER_SHARE: u32 = 20;
const CONNECTING: &str = "a communicator is used while some member is still in the group that makes it, so its links \
    cannot be connected beforehand; record with NCCL_RUNTIME_CONNECT=1";
/// A process that takes longer to answer has been stopped, or is very short of processors.
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub(super) struct Watch<'a> {
    folder: &'a Path,
    listener: UnixListener,
    settings: &'a Settings,
    images: HashMap<PathBuf, Result<Image, String>>,
    peers: Vec<Peer>,
    meetings: Meetings,
}

struct Peer {
    process: u32,
    socket: BufReader<UnixStream>,
    /// It has yet to answer an earlier probe.
    is_late: bool,
}

/// The time since anything moved.
struct Calm {
    /// Each process's count of moves, and each resting thread's count of sleeps.
    signs: Vec<(u32, u64)>,
    since: Instant,
    /// How many stirs have been answered by stillness.
    trials: usize,
    was_hurried: bool,
    /// Whether a verdict has been asked for.
    was_judged: bool,
}

impl Calm {
    fn new(signs: Vec<(u32, u64)>) -> Self {
        Self { signs, since: Instant::now(), trials: 0, was_hurried: false, was_judged: false }
    }
}

fn send(mut socket: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: serde::de::DeserializeOwned>(socket: &mut BufReader<UnixStream>) -> io::Result<T> {
    let mut line = String::new();
    socket.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

impl<'a> Watch<'a> {
    pub fn new(folder: &'a Path, listener: UnixListener, settings: &'a Settings) -> Self {
        Self {
            folder,
            listener,
            settings,
            images: HashMap::new(),
            peers: Vec::new(),
            meetings: Meetings::new(settings.holds_hosts),
        }
    }

    pub fn notes(&self) -> Result<Notes, String> {
        Notes::read(self.folder).map_err(|problem| problem.message)
    }

    pub fn until_end(
        &mut self,
        child: &mut Child,
        is_decided: &mut dyn FnMut(&Notes, &End) -> bool,
    ) -> Result<End, String> {
        let (start, mut probe) = (Instant::now(), Probe::Look);
        let mut calm = Calm::new(Vec::new());
        loop {
            self.serve(if probe == Probe::Look { PERIOD } else { TICK });
            if (self.settings.is_interrupted)() {
                return Err("the recording was interrupted".to_owned());
            }
            let status = child.try_wait().map_err(|cause| format!("cannot wait for the command: {cause}"))?;
            let processes = tree::descendants();
            if let Some(status) = status
                .filter(|_| processes.is_empty() || self.peers.is_empty() && calm.since.elapsed() > PATIENCE)
            {
                return Ok(End::Exited(
                    (!status.success()).then(|| format!("the command ended with {status}")),
                ));
            }
            if start.elapsed() > self.settings.timeout {
                return Ok(End::Timeout);
            }
            if processes.iter().map(Process::memory_bytes).sum::<u64>()
                > self.settings.memory_bytes.saturating_add(self.settings.memory_bytes / 2)
            {
                let limit = self.settings.memory_bytes >> 20;
                return Ok(End::Limit(format!(
                    "the program has touched far more memory than the {limit} MiB of `--memory-limit`"
                )));
            }
            let Some(answers) = self.probe(std::mem::replace(&mut probe, Probe::Look)) else { continue };
            if answers.values().any(|answer| answer.has_stopped) {
                return Ok(End::Stopped);
            }
            let (busy, ticking, mut signs) = look_at_threads(&processes, &answers);
            signs.extend(answers.iter().map(|(&id, answer)| (id, answer.moves)));
            signs.sort_unstable();
            if signs != calm.signs {
                calm = Calm::new(signs);
                continue;
            }
            let is_still = answers.values().all(|answer| answer.is_still);
            // The first stir does not wait for stillness: it is what has dozing kernels proved stuck.
            if !answers.values().any(|answer| answer.is_held) || (!is_still && calm.trials > 0) {
                continue;
            }
            if calm.trials <= STIRS {
                probe = if calm.trials == 0 { Probe::Begin } else { Probe::Stir };
                calm.trials += 1;
                continue;
            }
            // NCCL's sleeps between attempts to connect may be cut short only if no peer is still to come.
            if busy.is_empty() && !std::mem::replace(&mut calm.was_hurried, true) {
                (probe, calm.trials) = (Probe::Hurry, STIRS);
                continue;
            }
            let (time, spins) = (calm.since.elapsed(), answers.values().any(|answer| answer.spins));
            let is_certain = busy.is_empty() && (!spins || time > PATIENCE);
            let is_overdue = ticking == busy && time > PATIENCE.max(self.settings.timeout / TIMER_SHARE);
            let can_let_go = answers.values().any(|answer| answer.can_let_go);
            if (is_certain || is_overdue) && (self.meetings.let_go() || can_let_go) {
                (probe, calm.signs) = (Probe::LetGo, Vec::new());
                continue;
            }
            if is_certain && answers.values().any(|answer| answer.is_connecting) {
                return Ok(End::Limit(CONNECTING.to_owned()));
            }
            let is_due = time > PATIENCE && !std::mem::replace(&mut calm.was_judged, true);
            let living = processes.iter().map(|it| it.id).collect();
            let end = End::Still { living, busy, waited: is_overdue.then_some(time) };
            if is_certain || is_overdue || (is_due && is_decided(&self.notes()?, &end)) {
                return Ok(end);
            }
        }
    }

    /// Answers requests for so long.
    fn serve(&mut self, time: Duration) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let until = Instant::now() + time;
        while let Some(left) =
            until.checked_duration_since(Instant::now()).and_then(|left| Timespec::try_from(left).ok())
        {
            _ = poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&left));
            // A process that has died since it asked needs no answer.
            _ = self.listener.accept().and_then(|(socket, _)| self.answer(socket));
        }
    }

    fn answer(&mut self, socket: UnixStream) -> io::Result<()> {
        socket.set_read_timeout(Some(10 * ANSWER_TIME))?;
        let mut socket = BufReader::new(socket);
        match receive(&mut socket)? {
            Request::Image(library) => {
                let image =
                    self.images.entry(library).or_insert_with_key(|library| Image::of_library(library));
                send(socket.get_ref(), &image.as_ref().map(Image::path))
            }
            Request::Room => {
                let used_bytes: u64 = tree::descendants().iter().map(Process::memory_bytes).sum();
                send(socket.get_ref(), &(used_bytes < self.settings.memory_bytes))
            }
            Request::Meet(meeting) => {
                self.meetings.arrive(socket.into_inner(), meeting);
                Ok(())
            }
            Request::Watch(process) => {
                socket.get_ref().set_read_timeout(Some(ANSWER_TIME))?;
                self.peers.push(Peer { process, socket, is_late: false });
                Ok(())
            }
        }
    }

    /// By process. `None` unless all that live have answered.
    fn probe(&mut self, probe: Probe) -> Option<HashMap<u32, Answer>> {
        self.peers.retain(|peer| peer.is_late || send(peer.socket.get_ref(), &probe).is_ok());
        let (mut answers, asked) = (HashMap::new(), self.peers.len());
        self.peers.retain_mut(|peer| match receive(&mut peer.socket) {
            Ok(answer) => {
                answers.extend((!std::mem::take(&mut peer.is_late)).then_some((peer.process, answer)));
                true
            }
            Err(cause) => {
                peer.is_late = matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut);
                peer.is_late
            }
        });
        (answers.len() == asked).then_some(answers)
    }
}

/// The processes with a thread that may go on by itself; those of them that are held in a call, and in which that is
/// only a loop that polls or the timer of a thread that has never called CUDA; and how often each thread of the others has slept.
fn look_at_threads(
    processes: &[Process],
    answers: &HashMap<u32, Answer>,
) -> (Vec<u32>, Vec<u32>, Vec<(u32, u64)>) {
    let (mut busy, mut ticking, mut sleeps) = (Vec::new(), Vec::new(), Vec::new());
    for process in processes {
        let answer = answers.get(&process.id);
        let all = || process.threads().into_iter().map(|thread| (thread, false)).collect();
        let threads = answer.map_or_else(all, |answer| answer.outside.clone());
        let is_launcher = answer.is_none() && process.has_children;
        // A thread that has not begun has no id yet.
        let rest = |&(thread, _): &(u32, bool)| {
            Some((thread, process.rest(thread, is_launcher).filter(|_| thread != 0)?))
        };
        if let Some(rests) = threads.iter().map(rest).collect::<Option<Vec<_>>>() {
            sleeps.extend(rests);
            if !answer.is_some_and(|answer| answer.may_give_up) {
                continue;
            }
        }
        busy.push(process.id);
        let only_ticks = |it: &(u32, bool)| rest(it).is_some() || (!it.1 && process.is_asleep(it.0));
        if answer.is_some_and(|answer| answer.is_held) && threads.iter().all(only_ticks) {
            ticking.push(process.id);
        }
    }
    (busy, ticking, sleeps)
}
