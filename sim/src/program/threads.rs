//! Which host thread makes each of a rank's calls, and which calls `spawn` and `join` order.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Action, Program};
use crate::{CallPos, NameId, Problem, WorldRank, limits};

/// A *strand* is a thread, with the later threads that start only after it has ended. The main
/// thread is strand 0.
#[derive(Debug)]
pub struct Threads {
    segments: SmallVec<[Segment; 1]>,
    strands: usize,
}

/// Calls of one thread with no `spawn` or `join` between them.
#[derive(Clone, Debug, Default)]
struct Segment {
    start: u32,
    strand: usize,
    name: Option<NameId>,
    /// For each strand, the position below which its calls come before these.
    clock: Vec<u32>,
}

impl Segment {
    fn known(&self, strand: usize) -> u32 {
        self.clock.get(strand).copied().unwrap_or(0)
    }

    fn learn_all(&mut self, other: &Self) {
        other.clock.iter().enumerate().for_each(|(strand, &position)| self.learn(strand, position));
    }

    fn learn(&mut self, strand: usize, position: u32) {
        self.clock.resize(self.clock.len().max(strand + 1), 0);
        self.clock[strand] = self.clock[strand].max(position);
    }
}

impl Program {
    pub fn threads(&self, rank: WorldRank) -> Threads {
        Threads::read(self, rank).expect("expansion has checked the threads")
    }
}

impl Threads {
    /// On bad input, also returns the position of the call.
    pub(crate) fn read(program: &Program, rank: WorldRank) -> Result<Self, (CallPos, Box<Problem>)> {
        let mut segments = smallvec![Segment::default()];
        if !program.has_threads {
            return Ok(Self { segments, strands: 1 });
        }
        let (mut current, mut parents) = (Segment::default(), Vec::new());
        // Where each strand's last thread ended; `u32::MAX` while it runs.
        let mut ends = vec![u32::MAX];
        // Each name's last thread as it ended, and whether it has been joined.
        let mut named: FxHashMap<NameId, Option<(Segment, bool)>> = FxHashMap::default();
        for (at, call) in program.calls(rank) {
            let fault = |message: &str| (at, Problem::at(call.span, message));
            match call.action {
                Action::SpawnStart(name) => {
                    if named.insert(name, None).is_some_and(|last| last.is_none_or(|(_, joined)| !joined)) {
                        let problem = Problem::at(call.span, "a thread of this name is still running");
                        return Err((at, problem.help("`join` it first")));
                    }
                    parents.push(current.clone());
                    current.learn(current.strand, at.0 + 1);
                    // A thread that begins by joining another can go on in that one's strand.
                    let mut joined = current.clone();
                    for next in (at.0 + 1..).map(|next| &program.call(rank, CallPos(next)).action) {
                        let Action::Join(name) = next else { break };
                        named.get(name).into_iter().flatten().for_each(|(ended, _)| joined.learn_all(ended));
                    }
                    let free = (0..ends.len()).find(|&strand| ends[strand] <= joined.known(strand));
                    let strand = free.unwrap_or(ends.len());
                    if strand > limits::THREADS {
                        let most = limits::THREADS;
                        return Err(fault(&format!("more threads are running than the limit of {most}")));
                    }
                    ends.resize(ends.len().max(strand + 1), 0);
                    ends[strand] = u32::MAX;
                    current = Segment { start: at.0 + 1, strand, name: Some(name), ..current };
                }
                Action::SpawnEnd => {
                    ends[current.strand] = at.0 + 1;
                    current.learn(current.strand, at.0 + 1);
                    let parent = Segment { start: at.0 + 1, ..parents.pop().expect("inside a thread") };
                    let ended = std::mem::replace(&mut current, parent);
                    named.insert(ended.name.expect("a spawned thread"), Some((ended, false)));
                }
                Action::Join(name) => {
                    let (ended, joined) = match named.get_mut(&name) {
                        None => return Err(fault("no thread of this name has been spawned")),
                        Some(None) => {
                            return Err(fault("a thread cannot be joined from inside its own block"));
                        }
                        Some(Some(last)) => last,
                    };
                    *joined = true;
                    current.learn_all(ended);
                    current.start = at.0;
                }
                Action::Crash if current.strand != 0 => {
                    return Err(fault("`crash` must stand in the main thread; it ends the others too"));
                }
                _ => continue,
            }
            segments.push(current.clone());
        }
        Ok(Self { segments, strands: ends.len() })
    }

    /// Whether the rank starts any thread.
    pub fn are_several(&self) -> bool {
        self.strands > 1
    }

    fn segment(&self, call: CallPos) -> &Segment {
        &self.segments[self.segments.partition_point(|segment| segment.start <= call.0) - 1]
    }

    pub fn strand(&self, call: CallPos) -> usize {
        self.segment(call).strand
    }

    /// `None` for the main thread.
    pub fn name(&self, call: CallPos) -> Option<NameId> {
        self.segment(call).name
    }

    /// Whether two calls are made in the order of the text in every run.
    pub fn order(&self, a: CallPos, b: CallPos) -> bool {
        let (first, second) = (a.min(b), self.segment(a.max(b)));
        let strand = self.strand(first);
        strand == second.strand || second.known(strand) > first.0
    }

    /// Whether `a` is made before `b` in every run.
    pub fn is_before(&self, a: CallPos, b: CallPos) -> bool {
        a < b && self.order(a, b)
    }
}
