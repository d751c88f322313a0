//! Stream capture: work that a stream is given becomes a node of a graph, and does not run.
//!
//! The rules and their errors are those of the CUDA programming guide, under "Stream Capture".

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::graphs::{self, GRAPHS};
use super::streams::Stream;
use super::{Error, List, Out, Result, calls, machine};
use crate::gpu::{Node, Step, StreamId};
use crate::lock;

static CAPTURES: Mutex<Captures> = Mutex::new(Captures { open: BTreeMap::new(), streams: BTreeMap::new() });

struct Captures {
    /// By the graph's handle.
    open: BTreeMap<u64, Capture>,
    streams: BTreeMap<StreamId, Frontier>,
}

struct Capture {
    origin: StreamId,
    /// `None` if it is hidden.
    device: Option<u32>,
    is_invalidated: bool,
    /// The nodes that streams made. The origin must come to wait for them all.
    captured: Vec<usize>,
}

/// The nodes that a stream's next one waits for. An event that is recorded in a capture holds this too.
#[derive(Clone)]
pub(super) struct Frontier {
    graph: u64,
    /// A node's handle is one more than its index.
    nodes: Vec<u64>,
}

impl Captures {
    /// `None` if the stream is in no capture.
    fn of(&mut self, stream: StreamId) -> Result<Option<(&mut Capture, &mut Frontier)>> {
        let Some(frontier) = self.streams.get_mut(&stream) else { return Ok(None) };
        let capture = self.open.get_mut(&frontier.graph).filter(|capture| !capture.is_invalidated);
        Ok(Some((capture.ok_or(Error::CAPTURE_INVALIDATED)?, frontier)))
    }

    fn invalidate(&mut self, graph: u64, error: Error) -> Error {
        self.open.entry(graph).and_modify(|capture| capture.is_invalidated = true);
        error
    }
}

pub(super) fn is_capturing(stream: StreamId) -> bool {
    lock(&CAPTURES).streams.contains_key(&stream)
}

/// Makes the step the stream's next node. The stream must be in a capture.
pub(super) fn add(stream: StreamId, step: Step) -> Result {
    let mut captures = lock(&CAPTURES);
    let (capture, frontier) = captures.of(stream)?.ok_or(Error::ILLEGAL_STATE)?;
    let node = graphs::add_node(frontier.graph, step, &frontier.nodes)?;
    frontier.nodes = vec![node];
    capture.captured.push(node as usize - 1);
    Ok(())
}

/// `None` if the stream is in no capture.
pub(super) fn frontier(stream: StreamId) -> Result<Option<Frontier>> {
    Ok(lock(&CAPTURES).of(stream)?.map(|(_, frontier)| frontier.clone()))
}

/// Has the stream wait for an event that was recorded in a capture, which brings it into that capture.
pub(super) fn follow(stream: StreamId, event: &Frontier) -> Result {
    let mut captures = lock(&CAPTURES);
    if !captures.open.contains_key(&event.graph) {
        return Err(Error::INVALID_VALUE);
    }
    let own = captures.streams.entry(stream).or_insert_with(|| event.clone());
    if own.graph != event.graph {
        let other = own.graph;
        captures.invalidate(other, Error::CAPTURE_MERGE);
        return Err(captures.invalidate(event.graph, Error::CAPTURE_MERGE));
    }
    own.nodes = BTreeSet::from_iter(own.nodes.iter().chain(&event.nodes).copied()).into_iter().collect();
    Ok(())
}

/// For a call that a stream in a capture cannot take. It also spoils that capture.
pub(super) fn refuse(stream: StreamId, error: Error) -> Result {
    let mut captures = lock(&CAPTURES);
    match captures.streams.get(&stream) {
        Some(&Frontier { graph, .. }) => Err(captures.invalidate(graph, error)),
        None => Ok(()),
    }
}

/// The same for a call on all of a device's streams.
pub(super) fn refuse_device(device: u32) -> Result {
    let mut captures = lock(&CAPTURES);
    let spoilt = captures.open.values_mut().filter(|capture| capture.device == Some(device));
    match spoilt.map(|capture| capture.is_invalidated = true).count() {
        0 => Ok(()),
        _ => Err(Error::CAPTURE_UNSUPPORTED),
    }
}

/// The same for asking about an event that was recorded in a capture.
pub(super) fn refuse_event(event: &Frontier) -> Error {
    lock(&CAPTURES).invalidate(event.graph, Error::CAPTURED_EVENT)
}

/// For a stream that is destroyed.
pub(super) fn forget(stream: StreamId) {
    lock(&CAPTURES).streams.remove(&stream);
}

/// Every mode is taken as the relaxed one. The others forbid calls that CUDA does not list.
fn begin(stream: StreamId, is_hidden: bool) -> Result {
    let device = machine().streams().device(stream).ok_or(Error::INVALID_HANDLE)?;
    if stream == StreamId(device.into()) {
        return Err(Error::CAPTURE_UNSUPPORTED);
    }
    let mut captures = lock(&CAPTURES);
    if captures.streams.contains_key(&stream) {
        return Err(Error::ILLEGAL_STATE);
    }
    let graph = graphs::create();
    let capture = Capture {
        origin: stream,
        device: (!is_hidden).then_some(device),
        is_invalidated: false,
        captured: Vec::new(),
    };
    captures.open.insert(graph, capture);
    captures.streams.insert(stream, Frontier { graph, nodes: Vec::new() });
    Ok(())
}

/// Begins a capture that is not the program's own, and so does not keep it from waiting for the device.
pub fn begin_hidden_capture(stream: u64) -> bool {
    begin(Stream(stream).id(), true).is_ok()
}

/// Whether these nodes are, or wait for, all the captured ones.
fn is_joined(nodes: &[Node], last: &[u64], captured: &[usize]) -> bool {
    let mut reached = BTreeSet::from_iter(last.iter().map(|&node| node as usize - 1));
    for (index, node) in nodes.iter().enumerate().rev() {
        if reached.contains(&index) {
            reached.extend(&node.after);
        }
    }
    captured.iter().all(|node| reached.contains(node))
}

fn end(stream: StreamId) -> Result<u64> {
    let mut captures = lock(&CAPTURES);
    let Frontier { graph, nodes } = captures.streams.get(&stream).ok_or(Error::ILLEGAL_STATE)?.clone();
    if captures.open[&graph].origin != stream {
        return Err(captures.invalidate(graph, Error::CAPTURE_UNMATCHED));
    }
    let capture = captures.open.remove(&graph).expect("its streams leave with it");
    captures.streams.retain(|_, frontier| frontier.graph != graph);
    let is_joined =
        lock(&GRAPHS).get(&graph).is_some_and(|it| is_joined(&it.nodes, &nodes, &capture.captured));
    if is_joined && !capture.is_invalidated {
        return Ok(graph);
    }
    graphs::destroy(graph)?;
    Err(if capture.is_invalidated { Error::CAPTURE_INVALIDATED } else { Error::CAPTURE_UNJOINED })
}

/// The results of `cudaStreamGetCaptureInfo`. No edge here has data.
struct Info<'a> {
    status: Out<'a, u32>,
    id: Out<'a, u64>,
    graph: Out<'a, u64>,
    nodes: Out<'a, *const u64>,
    count: Out<'a, usize>,
}

/// The list of nodes lasts until the next call on the stream, as in CUDA.
fn describe(stream: Stream, info: Info) -> Result {
    // The numbers are those of `cudaStreamCaptureStatus`.
    match lock(&CAPTURES).of(stream.id()) {
        Ok(None) => info.status.set(0),
        Ok(Some((_, frontier))) => {
            info.id.offer(frontier.graph);
            info.graph.offer(frontier.graph);
            info.nodes.offer(frontier.nodes.as_ptr());
            info.count.offer(frontier.nodes.len());
            info.status.set(1)
        }
        Err(_) => info.status.set(2),
    }
}

fn update(stream: Stream, nodes: &[u64], flags: u32) -> Result {
    const SET: u32 = 1;
    let mut captures = lock(&CAPTURES);
    let (_, frontier) = captures.of(stream.id())?.ok_or(Error::ILLEGAL_STATE)?;
    let kept = if flags == SET { &[][..] } else { &frontier.nodes };
    frontier.nodes = [kept, nodes].concat();
    Ok(())
}

calls! {
    fn cuStreamBeginCapture_v2 | cudaStreamBeginCapture(stream: Stream) { begin(stream.id(), false) }
    fn cuStreamEndCapture | cudaStreamEndCapture(stream: Stream, graph: Out<u64>) { graph.set(end(stream.id())?) }
    /// A thread's mode matters only to captures that are not relaxed.
    fn cudaThreadExchangeStreamCaptureMode() { Ok(()) }

    fn cudaStreamIsCapturing(stream: Stream, status: Out<u32>) {
        describe(stream, Info { status, id: Out(None), graph: Out(None), nodes: Out(None), count: Out(None) })
    }
    fn cudaStreamGetCaptureInfo_v2(stream: Stream, status: Out<u32>, id: Out<u64>, graph: Out<u64>,
        nodes: Out<*const u64>, count: Out<usize>) {
        describe(stream, Info { status, id, graph, nodes, count })
    }
    fn cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3(stream: Stream, status: Out<u32>, id: Out<u64>,
        graph: Out<u64>, nodes: Out<*const u64>, edges: Out<usize>, count: Out<usize>) {
        edges.offer(0);
        describe(stream, Info { status, id, graph, nodes, count })
    }
    fn cudaStreamUpdateCaptureDependencies_v1(stream: Stream, nodes: List<u64>, count: usize, flags: u32) {
        update(stream, nodes.get(count)?, flags)
    }
    fn cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_v2(stream: Stream,
        nodes: List<u64>, _: usize, count: usize, flags: u32) {
        update(stream, nodes.get(count)?, flags)
    }
}
