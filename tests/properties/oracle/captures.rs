//! Which calls are captured, what a replay stands for, and the misuses of both
//! (docs/reference/graphs-and-windows.md, "Capture" and "Replay").

use std::collections::{BTreeMap, BTreeSet};

use crate::small::{Call, EVENTS, Event, Graph, Name, STREAMS, Small, Stream};
use crate::transfer::Transfer;

use super::misuse::{Checked, forbid};
use super::steps::{Act, Sort, Step};

/// Those of one rank, as far as its calls have been taken.
#[derive(Default)]
pub struct Captures {
    all: Vec<Capture>,
    /// The capture that each event was last recorded in.
    events: BTreeMap<Event, Option<usize>>,
}

struct Capture {
    graph: Graph,
    /// The first is the one that it began on.
    streams: Vec<Stream>,
    is_open: bool,
    is_destroyed: bool,
}

/// An act, with the `sort` and the `capture` of its step.
type Taken = (Act, Sort, Option<usize>);

/// An event of the graph's own, which stands for the end of its latest replay.
pub fn end_event(capture: usize) -> Event {
    own_event(capture, EVENTS)
}

fn own_event(capture: usize, event: Event) -> Event {
    EVENTS + capture * (EVENTS + 1) + event
}

impl Captures {
    /// What `act` comes to after `steps`.
    pub fn take(&mut self, act: Act, steps: &[Step], is_shared: bool) -> Vec<Taken> {
        let (sort, capture) = match self.sort(&act, steps) {
            Ok(found) => found,
            Err(rule) => return vec![(Act::Misuse(rule), Sort::Plain, None)],
        };
        let mut taken = vec![(act, sort, capture)];
        if let (Act::Plain(Call::Replay(_, stream)), Some(capture)) = (&taken[0].0, capture) {
            taken.extend(self.replay(capture, *stream, steps, is_shared));
        }
        taken
    }

    fn of_stream(&self, stream: Stream) -> Option<usize> {
        self.all.iter().position(|capture| capture.is_open && capture.streams.contains(&stream))
    }

    fn sort(&mut self, act: &Act, steps: &[Step]) -> Result<(Sort, Option<usize>), &'static str> {
        let captures: BTreeSet<_> = act.streams().into_iter().map(|it| self.of_stream(it)).collect();
        forbid(captures.len() > 1, "group partly captured")?;
        let mut capture = captures.first().copied().flatten();
        if let Some(call) = act.call() {
            if let Some(graph) = call.graph() {
                forbid(capture.is_some(), "capture or replay in a capture")?;
                return Ok((Sort::Plain, Some(self.live(graph, call, steps)?)));
            }
            let recorded = call.event().and_then(|event| self.events.get(&event).copied());
            match *call {
                Call::Record(event, _) => _ = self.events.insert(event, capture),
                Call::Wait(_, stream) => match (capture, recorded) {
                    (Some(_), Some(other)) => {
                        forbid(other != capture, "wait for an event outside the capture")?
                    }
                    (None, Some(Some(other))) => {
                        forbid(!self.all[other].is_open, "event of an ended capture")?;
                        self.all[other].streams.push(stream);
                        capture = Some(other);
                    }
                    _ => {}
                },
                Call::SyncDevice => forbid(self.all.iter().any(|it| it.is_open), "sync in a capture")?,
                Call::Sync(_) | Call::SyncEvent(_) | Call::Timed(_) => {
                    forbid(capture.or(recorded.flatten()).is_some(), "sync in a capture")?
                }
                _ => {}
            }
        }
        Ok((if capture.is_some() { Sort::Captured } else { Sort::Plain }, capture))
    }

    /// Takes a step in the life of a graph, and returns its capture.
    fn live(&mut self, graph: Graph, call: &Call, steps: &[Step]) -> Result<usize, &'static str> {
        let named = self.all.iter().position(|it| it.graph == graph && !it.is_destroyed);
        if let Call::BeginCapture { stream, .. } = *call {
            forbid(named.is_some(), "graph captured twice")?;
            self.all.push(Capture { graph, streams: vec![stream], is_open: true, is_destroyed: false });
            return Ok(self.all.len() - 1);
        }
        let ends = matches!(call, Call::EndCapture(_));
        let index = named.filter(|&it| self.all[it].is_open == ends).ok_or("no such graph")?;
        let capture = &mut self.all[index];
        forbid(ends && !is_joined(capture.streams[0], index, steps), "capture not joined")?;
        capture.is_open = false;
        capture.is_destroyed = matches!(call, Call::DestroyGraph(_));
        Ok(index)
    }

    fn replay(&self, capture: usize, stream: Stream, steps: &[Step], is_shared: bool) -> Vec<Taken> {
        let first = self.all[capture].streams[0];
        let rename =
            |own: &mut Stream| *own = if *own == first { stream } else { *own + STREAMS * (1 + capture) };
        let replay = steps.len();
        let copy = |act, source| (act, Sort::Replayed { replay, source }, Some(capture));
        let mut taken = vec![copy(Act::Plain(Call::Wait(end_event(capture), stream)), replay)];
        for (source, step) in captured(capture, steps) {
            let mut act = step.act.clone();
            match &mut act {
                Act::Launch(kernels) => {
                    kernels.iter_mut().flatten().for_each(|call| rename(&mut call.stream))
                }
                Act::Dropped(call) | Act::Alone(call) => rename(&mut call.stream),
                Act::Plain(call) => {
                    call.stream_mut().into_iter().for_each(rename);
                    if let Call::Record(event, _) | Call::Wait(event, _) = call {
                        *event = own_event(capture, *event);
                    }
                }
                _ => unreachable!("only calls on streams are captured"),
            }
            taken.push(copy(act, source));
        }
        taken.push(copy(Act::Plain(Call::Record(end_event(capture), stream)), replay));
        if is_shared && taken.iter().any(|(act, ..)| matches!(act, Act::Launch(_))) {
            taken.push(copy(Act::Hold(stream), replay));
        }
        taken
    }
}

/// The captures whose graphs a teardown of the communicator waits for.
pub fn holding(steps: &[Step], name: Name) -> BTreeSet<usize> {
    if steps.iter().any(|step| step.act.is(&Call::Revoke(name))) {
        return BTreeSet::new();
    }
    users(steps, name)
}

fn users(steps: &[Step], name: Name) -> BTreeSet<usize> {
    let launches = steps.iter().filter(|step| step.act.launched().iter().any(|call| call.comm == name));
    launches.filter_map(|step| step.capture).collect()
}

pub fn destroyed(steps: &[Step], capture: usize) -> Option<usize> {
    steps.iter().position(|step| {
        step.capture == Some(capture) && matches!(step.act, Act::Plain(Call::DestroyGraph(_)))
    })
}

fn captured(capture: usize, steps: &[Step]) -> impl Iterator<Item = (usize, &Step)> {
    steps
        .iter()
        .enumerate()
        .filter(move |(_, step)| step.sort == Sort::Captured && step.capture == Some(capture))
}

/// Goes backwards through the capture, with the streams, events and communicators that its end follows.
fn is_joined(first: Stream, capture: usize, steps: &[Step]) -> bool {
    let (mut streams, mut events, mut comms) = (vec![first], Vec::new(), Vec::new());
    for (_, step) in Vec::from_iter(captured(capture, steps)).into_iter().rev() {
        let is_followed = step.act.streams().iter().any(|stream| streams.contains(stream));
        match step.act {
            Act::Plain(Call::Wait(event, _)) if is_followed => events.push(event),
            Act::Plain(Call::Record(event, stream)) if events.contains(&event) => {
                events.retain(|&other| other != event);
                streams.push(stream);
            }
            Act::Alone(_) | Act::Plain(Call::Compute { .. } | Call::Copy { .. }) if !is_followed => {
                return false;
            }
            Act::Launch(ref kernels) => {
                let is_followed =
                    |call: &Transfer| streams.contains(&call.stream) || comms.contains(&call.comm);
                if !kernels.iter().all(|calls| calls.iter().any(is_followed)) {
                    return false;
                }
                streams.extend(step.act.streams());
                comms.extend(kernels.iter().map(|calls| calls[0].comm));
            }
            _ => {}
        }
    }
    true
}

/// The rules that are about more than one call.
pub fn check(small: &Small, steps: &[Step]) -> Checked {
    for (at, step) in steps.iter().enumerate() {
        let end = steps
            .iter()
            .find(|end| end.capture == step.capture && matches!(end.act, Act::Plain(Call::EndCapture(_))));
        for call in step.act.launched().into_iter().filter(|_| step.sort == Sort::Captured) {
            let is_polled =
                |end: &Step| end.before.range(at..).any(|&it| steps[it].act.is(&Call::Poll(call.comm)));
            forbid(
                small.comms[call.comm].nonblocking && !end.is_none_or(is_polled),
                "capture ended before poll",
            )?;
        }
        for name in
            (0..small.comms.len()).filter(|&name| steps.iter().any(|it| it.act.is(&Call::Revoke(name))))
        {
            let frees = step.act.is(&Call::Destroy(name))
                || matches!(&step.act, Act::Abort(names) if names.contains(&name));
            let is_gone = |capture| destroyed(steps, capture).is_some_and(|end| step.before.contains(&end));
            forbid(
                frees && !users(steps, name).into_iter().all(is_gone),
                "graph outlives a revoked communicator",
            )?;
        }
        for earlier in (0..at).filter(|earlier| !step.before.contains(earlier)) {
            let other = &steps[earlier];
            forbid(decides(steps, step, other) || decides(steps, other, step), "threads decide a capture")?;
        }
    }
    Ok(())
}

/// Whether it matters to a graph which of the two is made first.
fn decides(steps: &[Step], step: &Step, other: &Step) -> bool {
    let of_capture = |capture| steps.iter().filter(move |it| it.capture.is_some() && it.capture == capture);
    let graph = |step: &Step| of_capture(step.capture).find_map(|it| it.act.call()?.graph());
    let event = |step: &Step| step.act.call().and_then(Call::event);
    let shares = |step: &Step| step.act.streams().iter().any(|stream| other.act.streams().contains(stream));
    let is_in_capture = |step: &Step| {
        step.sort == Sort::Captured || matches!(step.act, Act::Plain(Call::BeginCapture { .. }))
    };
    let is_of_same_graph = step.act.call().and_then(Call::graph).is_some_and(|own| graph(other) == Some(own));
    is_of_same_graph
        || match step.act {
            Act::Plain(Call::BeginCapture { .. }) => shares(step) || other.act.is(&Call::SyncDevice),
            Act::Plain(Call::EndCapture(_)) => {
                other.act.is(&Call::SyncDevice)
                    || of_capture(step.capture).filter(|it| is_in_capture(it)).any(shares)
            }
            _ => {
                is_in_capture(step)
                    && (shares(step) || (event(step).is_some() && event(step) == event(other)))
            }
        }
}
