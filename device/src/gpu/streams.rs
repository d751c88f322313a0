//! The order of work: streams, and the marks that events are made of. Nothing here runs anything.

use std::collections::{BTreeMap, VecDeque};

use super::work::{MemoryWork, Work};

/// Device `d`'s default stream is number `d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(pub u64);

/// The moment at which a stream has finished so much of its work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    stream: StreamId,
    count: u64,
}

pub(crate) struct Streams {
    /// One that has been destroyed stays until its work is done.
    all: BTreeMap<StreamId, Stream>,
    next_id: u64,
    kernels_launched: u64,
    /// By device, the ends of its kernels in launch order, from the first that may be unfinished.
    kernel_ends: BTreeMap<u32, VecDeque<Mark>>,
}

#[derive(Default)]
struct Stream {
    device: u32,
    /// Whether it and its device's default stream wait for one another.
    is_blocking: bool,
    is_destroyed: bool,
    waiting: VecDeque<Work>,
    /// For each kernel that waits, how many were launched before it on any stream.
    launch_numbers: VecDeque<u64>,
    submitted: u64,
    finished: u64,
}

/// Streams of the program's own start here, clear of the default ones and of CUDA's special handles.
const FIRST_CREATED: u64 = 1 << 16;

impl Stream {
    /// Its next work, unless it is in the middle of some.
    fn next(&self) -> Option<&Work> {
        self.waiting.front().filter(|_| self.finished + self.waiting.len() as u64 == self.submitted)
    }

    fn add(&mut self, work: Work) {
        self.waiting.push_back(work);
        self.submitted += 1;
    }
}

impl Streams {
    pub fn new(devices: u32) -> Self {
        let default = |device: u32| (StreamId(device.into()), Stream { device, ..Stream::default() });
        Self {
            all: (0..devices).map(default).collect(),
            next_id: FIRST_CREATED,
            kernels_launched: 0,
            kernel_ends: BTreeMap::new(),
        }
    }

    pub fn create(&mut self, device: u32, is_blocking: bool) -> StreamId {
        self.next_id += 1;
        self.all.insert(StreamId(self.next_id), Stream { device, is_blocking, ..Stream::default() });
        StreamId(self.next_id)
    }

    /// On the device of a mark that has not been passed.
    pub fn create_beside(&mut self, mark: Mark) -> StreamId {
        self.create(self.all.get(&mark.stream).map_or(0, |stream| stream.device), false)
    }

    /// Returns false if the program has no such stream.
    pub fn destroy(&mut self, id: StreamId) -> bool {
        let stream = self.all.get_mut(&id).filter(|stream| id.0 > FIRST_CREATED && !stream.is_destroyed);
        let was_there = stream.map(|stream| stream.is_destroyed = true).is_some();
        self.settle();
        was_there
    }

    fn get(&self, id: StreamId) -> Option<&Stream> {
        self.all.get(&id).filter(|stream| !stream.is_destroyed)
    }

    pub fn device(&self, id: StreamId) -> Option<u32> {
        self.get(id).map(|stream| stream.device)
    }

    /// The end of all that the stream has been given, if it exists.
    pub fn mark(&self, id: StreamId) -> Option<Mark> {
        Some(Mark { stream: id, count: self.get(id)?.submitted })
    }

    /// The ends of those streams of a device that have work.
    pub fn marks(&self, device: u32) -> Vec<Mark> {
        self.marks_where(|_, stream| stream.device == device)
    }

    fn marks_where(&self, is_wanted: impl Fn(StreamId, &Stream) -> bool) -> Vec<Mark> {
        let busy = self
            .all
            .iter()
            .filter(|&(&id, stream)| stream.finished < stream.submitted && is_wanted(id, stream));
        busy.map(|(&stream, Stream { submitted, .. })| Mark { stream, count: *submitted }).collect()
    }

    /// The end of the unfinished kernel that was launched so many before the last on the stream's device.
    pub fn kernel_before(&self, id: StreamId, back: usize) -> Option<Mark> {
        self.kernel_ends.get(&self.get(id)?.device)?.iter().nth_back(back).copied()
    }

    pub fn has_passed(&self, mark: Mark) -> bool {
        self.all.get(&mark.stream).is_none_or(|stream| stream.finished >= mark.count)
    }

    /// Puts the stream behind what CUDA's legacy default stream implies, and returns its end.
    pub fn join(&mut self, id: StreamId) -> Option<Mark> {
        let &Stream { device, is_blocking, .. } = self.get(id)?;
        let default = StreamId(device.into());
        let implied = self.marks_where(|other_id, other| match id == default {
            true => other.is_blocking && other.device == device,
            false => is_blocking && other_id == default,
        });
        let stream = self.all.get_mut(&id)?;
        implied.into_iter().for_each(|mark| stream.add(Work::Wait(mark)));
        self.mark(id)
    }

    /// Returns false if there is no such stream.
    pub(super) fn push(&mut self, id: StreamId, work: Work) -> bool {
        let work = match (work, self.kernel_before(id, 0)) {
            (Work::AfterKernels, Some(end)) => Work::Wait(end),
            (Work::AfterKernels, None) => return self.get(id).is_some(),
            (work, _) => work,
        };
        let stream = self.join(id).and_then(|_| self.all.get_mut(&id));
        let is_there = stream.is_some();
        if let Some(stream) = stream {
            if work.is_queued_as_kernel() {
                stream.launch_numbers.push_back(self.kernels_launched);
                self.kernels_launched += 1;
                let end = Mark { stream: id, count: stream.submitted + 1 };
                self.kernel_ends.entry(stream.device).or_default().push_back(end);
            }
            stream.add(work);
        }
        self.settle();
        is_there
    }

    /// Takes the stream's next work if it is on memory. The taker must [`finish`](Self::finish) it.
    pub(super) fn take_if_brief(&mut self, id: StreamId) -> Option<MemoryWork> {
        let stream = self.all.get_mut(&id).filter(|stream| matches!(stream.next(), Some(Work::Memory(_))))?;
        match stream.waiting.pop_front() {
            Some(Work::Memory(work)) => Some(work),
            _ => None,
        }
    }

    /// Takes the next work of each stream, with its device, but a kernel only if `may_start` agrees. That
    /// is told the device, and whether the kernel was launched before all others that wait there.
    pub(super) fn take_ready(
        &mut self,
        mut may_start: impl FnMut(u32, bool) -> bool,
    ) -> Vec<(StreamId, u32, Work)> {
        let firsts =
            self.all.values().filter_map(|stream| Some((stream.device, *stream.launch_numbers.front()?)));
        let firsts: Vec<_> = firsts.collect();
        let ready = self.all.iter_mut().filter_map(|(&id, stream)| {
            match stream.next()? {
                Work::Wait(_) | Work::AfterKernels => return None,
                Work::Kernel(..) | Work::Await { .. } => {
                    let (device, own) = (stream.device, stream.launch_numbers[0]);
                    let is_oldest = firsts.iter().all(|&(other, number)| other != device || number >= own);
                    may_start(device, is_oldest).then(|| stream.launch_numbers.pop_front())?;
                }
                Work::Host(_) | Work::Memory(_) | Work::Variable(_) => {}
            }
            Some((id, stream.device, stream.waiting.pop_front()?))
        });
        ready.collect()
    }

    /// Returns whether any stream has work left.
    pub(super) fn finish(&mut self, id: StreamId) -> bool {
        self.all.entry(id).and_modify(|stream| stream.finished += 1);
        let mut kernel_ends = std::mem::take(&mut self.kernel_ends);
        for ends in kernel_ends.values_mut() {
            while ends.pop_front_if(|end| self.has_passed(*end)).is_some() {}
        }
        self.kernel_ends = kernel_ends;
        self.settle();
        self.all.values().any(|stream| stream.finished < stream.submitted)
    }

    /// Ends every wait that is over, and forgets destroyed streams that are done.
    fn settle(&mut self) {
        let is_over = |streams: &Self, stream: &Stream| matches!(stream.next(), Some(&Work::Wait(mark)) if streams.has_passed(mark));
        while let Some((&id, _)) = self.all.iter().find(|(_, stream)| is_over(self, stream)) {
            self.all.entry(id).and_modify(|stream| {
                stream.waiting.pop_front();
                stream.finished += 1;
            });
        }
        self.all.retain(|_, stream| !stream.is_destroyed || stream.finished < stream.submitted);
    }
}
