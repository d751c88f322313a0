//! What each rank's threads do: groups are resolved into launches, the uneven
//! forms into the calls they stand for, and `spawn` and `join` into an order
//! (docs/reference/model.md, "Launches and kernels" and "Threads").

use std::collections::{BTreeMap, BTreeSet};

use crate::small::{Call, Name, Rank, Shape, Small, Stream, Thread};
use crate::transfer::{Kind, Transfer, offset};

use super::captures::Captures;

/// A rank's steps are listed as they are written, which is one of the orders that they can take.
pub struct Step {
    pub act: Act,
    /// 0 for the rank's first thread; the others count up from 1.
    pub thread: usize,
    /// Of its statement, in its thread.
    pub position: usize,
    /// All steps of the rank that have returned whenever this one is made.
    pub before: BTreeSet<usize>,
    pub sort: Sort,
    /// Which of the rank's captures it is in, replays, or is a step in the life of.
    pub capture: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Plain,
    Captured,
    /// Made by the step `replay`, as a copy of the step `source`.
    Replayed {
        replay: usize,
        source: usize,
    },
}

#[derive(Clone)]
pub enum Act {
    /// Any call that is not named below.
    Plain(Call),
    /// An `abort`, or all those of one group.
    Abort(Vec<Name>),
    /// An `abort` in a group that others follow. It waits for the background before they begin.
    Stop(Name),
    /// The rank closes its connections on these, in an `abort` if `waits`, or else in a `destroy`.
    Leave {
        names: Vec<Name>,
        waits: bool,
    },
    /// The `sync_device` with which it ends, and then the end of its process. They matter only to an `abort`.
    End,
    Exit,
    /// The last part of a `destroy` or an `abort`, which frees memory.
    Free,
    /// The end of a shared thread's `replay` on this stream.
    Hold(Stream),
    /// In place of a call that breaks this rule of captures.
    Misuse(&'static str),
    /// A collective of count 0.
    Dropped(Transfer),
    /// A collective on one member, which is a copy.
    Alone(Transfer),
    /// The communicators in order of first use, each with its calls as written.
    Launch(Vec<Vec<Transfer>>),
}

pub fn of(small: &Small) -> Vec<Vec<Step>> {
    let of_rank = |rank| {
        let mut walk = Walk {
            small,
            rank,
            steps: Vec::new(),
            spawned: 0,
            ends: BTreeMap::new(),
            captures: Captures::default(),
        };
        let mut lives = small.programs[rank].split_inclusive(|call| *call == Call::Crash);
        walk.thread(lives.next().unwrap_or_default(), 0, BTreeSet::new());
        let lives_on = !small.programs[rank].contains(&Call::Crash);
        if lives_on && small.calls().any(|call| matches!(call, Call::Abort(_) | Call::Revoke(_))) {
            for act in [Act::End, Act::Exit] {
                let before = (0..walk.steps.len()).collect();
                walk.steps.push(Step {
                    act,
                    thread: 0,
                    position: usize::MAX,
                    before,
                    sort: Sort::Plain,
                    capture: None,
                });
            }
        }
        walk.steps
    };
    (0..small.ranks()).map(of_rank).collect()
}

struct Walk<'a> {
    small: &'a Small,
    rank: Rank,
    steps: Vec<Step>,
    spawned: usize,
    /// What has returned once each thread has ended.
    ends: BTreeMap<Thread, BTreeSet<usize>>,
    captures: Captures,
}

impl Walk<'_> {
    fn thread(&mut self, calls: &[Call], thread: usize, mut before: BTreeSet<usize>) -> BTreeSet<usize> {
        for (position, statement) in calls.iter().enumerate() {
            match statement {
                Call::Spawn(name, body) => {
                    self.spawned += 1;
                    let end = self.thread(body, self.spawned, before.clone());
                    self.ends.insert(*name, end);
                }
                Call::Join(name) => before.extend(&self.ends[name]),
                _ => {
                    let mut acts = acts(self.small, self.rank, statement);
                    acts.extend(self.ends_a_revoke(statement).then_some(Act::Free));
                    let is_shared = self.small.shares_its_thread(self.rank);
                    for act in acts {
                        for (act, sort, capture) in self.captures.take(act, &self.steps, is_shared) {
                            self.steps.push(Step {
                                act,
                                thread,
                                position,
                                before: before.clone(),
                                sort,
                                capture,
                            });
                            before.insert(self.steps.len() - 1);
                        }
                    }
                }
            }
        }
        before
    }

    /// Whether it is the first `poll` after a `revoke` in the background.
    fn ends_a_revoke(&self, statement: &Call) -> bool {
        let &Call::Poll(name) = statement else { return false };
        let mut since_poll = self.steps.iter().rev().take_while(|step| !step.act.is(statement));
        self.small.comms[name].nonblocking && since_poll.any(|step| step.act.is(&Call::Revoke(name)))
    }
}

fn acts(small: &Small, rank: Rank, statement: &Call) -> Vec<Act> {
    let mut acts = Vec::new();
    let mut kernels: Vec<Vec<Transfer>> = Vec::new();
    let mut aborted = Vec::new();
    for call in statement.leaves() {
        let Call::Transfer(written) = call else {
            match call {
                Call::Abort(name) => aborted.push(*name),
                _ => acts.push(Act::Plain(call.clone())),
            }
            continue;
        };
        for call in expand(written) {
            if call.kind.is_collective() && call.count == 0 {
                acts.push(Act::Dropped(call));
            } else if call.kind.is_collective() && is_alone(small, call.comm, rank) {
                acts.push(Act::Alone(call));
            } else if let Some(kernel) = kernels.iter_mut().find(|k| k[0].comm == call.comm) {
                kernel.push(call);
            } else {
                kernels.push(vec![call]);
            }
        }
    }
    let early = aborted.iter().rev().skip(1).rev().filter(|&&name| small.comms[name].nonblocking);
    acts.extend(early.map(|&name| Act::Stop(name)));
    acts.extend((!aborted.is_empty()).then_some(Act::Abort(aborted)));
    match acts.last() {
        Some(Act::Abort(names)) => acts.extend([Act::Leave { names: names.clone(), waits: true }, Act::Free]),
        Some(&Act::Plain(Call::Destroy(name))) => {
            let matters = small.calls().any(|call| *call == Call::Abort(name) || *call == Call::Revoke(name));
            acts.extend(matters.then(|| Act::Leave { names: vec![name], waits: false }));
            acts.push(Act::Free);
        }
        Some(&Act::Plain(Call::Revoke(name))) if !small.comms[name].nonblocking => acts.push(Act::Free),
        Some(Act::Plain(Call::Deregister(..))) => acts.push(Act::Free),
        _ => {}
    }
    acts.extend((!kernels.is_empty()).then_some(Act::Launch(kernels)));
    acts
}

impl Step {
    pub fn is_replayed(&self) -> bool {
        matches!(self.sort, Sort::Replayed { .. })
    }
}

impl Act {
    /// The communicators that it is a call on.
    pub fn comms(&self, small: &Small, rank: Rank) -> Vec<Name> {
        match self {
            Act::Dropped(call) | Act::Alone(call) => vec![call.comm],
            Act::Launch(kernels) => kernels.iter().map(|calls| calls[0].comm).collect(),
            Act::Abort(names) => names.clone(),
            Act::Plain(Call::Init(name)) => {
                let names = small.parent(*name).into_iter().chain([*name]);
                let is_shrink = matches!(small.comms[*name].shape, Shape::Shrink { .. });
                let is_in = |name: &Name| small.members(*name, rank).is_some();
                match small.parent(*name) {
                    None => vec![*name],
                    Some(_) if small.is_grown(*name) && !is_in(name) => vec![*name],
                    Some(_) if is_shrink && !is_in(name) => Vec::new(),
                    Some(_) => names.filter(is_in).collect(),
                }
            }
            Act::Plain(call) => call.comm().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn streams(&self) -> Vec<Stream> {
        match self {
            Act::Dropped(call) | Act::Alone(call) => vec![call.stream],
            Act::Launch(kernels) => kernels.iter().flatten().map(|call| call.stream).collect(),
            Act::Plain(call) => call.stream().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn call(&self) -> Option<&Call> {
        match self {
            Act::Plain(call) => Some(call),
            _ => None,
        }
    }

    /// The calls of a launch.
    pub fn launched(&self) -> Vec<&Transfer> {
        match self {
            Act::Launch(kernels) => kernels.iter().flatten().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it meets other ranks in the background, if `name` is `nonblocking`, and is no launch or `init`.
    pub fn needs_poll(&self, name: Name) -> bool {
        matches!(*self, Act::Plain(Call::Finalize(own) | Call::Revoke(own) | Call::Register(own, _)) if own == name)
    }

    pub fn stops(&self, small: &Small, rank: Rank, name: Name) -> bool {
        match self {
            Act::Abort(names) => names.contains(&name),
            Act::Plain(Call::Init(child)) => small.stopped_by_init(*child, rank) == Some(name),
            _ => self.is(&Call::Revoke(name)),
        }
    }

    pub fn is(&self, call: &Call) -> bool {
        matches!(self, Act::Plain(own) if own == call)
    }
}

fn is_alone(small: &Small, name: Name, rank: Rank) -> bool {
    small.seat(name, rank) == Some((0, 1))
}

fn expand(call: &Transfer) -> Vec<Transfer> {
    let part = |kind, counts: &[usize], target: usize| Transfer {
        kind,
        count: counts[target],
        target,
        ..call.clone()
    };
    let input = |member| call.input.map(|place| place.skip(offset(&call.counts, member)));
    let output = |counts, member| call.output.map(|place| place.skip(offset(counts, member)));
    let members = 0..call.counts.len();
    match call.kind {
        Kind::AllGatherV => members
            .map(|root| Transfer {
                output: output(&call.counts, root),
                ..part(Kind::Broadcast, &call.counts, root)
            })
            .collect(),
        Kind::ReduceScatterV => members
            .map(|root| Transfer { input: input(root), ..part(Kind::Reduce, &call.counts, root) })
            .collect(),
        Kind::AllToAllV => members
            .flat_map(|peer| {
                let send = Transfer { input: input(peer), ..part(Kind::Send, &call.counts, peer) };
                let recv = Transfer {
                    output: output(&call.recv_counts, peer),
                    ..part(Kind::Recv, &call.recv_counts, peer)
                };
                [send, recv]
            })
            .collect(),
        _ => vec![call.clone()],
    }
}
