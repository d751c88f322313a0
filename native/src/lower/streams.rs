//! A process's streams, and the order that CUDA's default stream implies among them.
//!
//! Work on a device's default stream and on its blocking streams wait for one another. A schedule has no such
//! rule, so each of those waits is written out.

use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Streams {
    pub all: Vec<Stream>,
    by_handle: HashMap<Handle, usize>,
    /// By thread, the stream that waits (`None` for the host) and the one waited for: how much of its work.
    awaited: HashMap<(u32, Option<usize>, usize), u64>,
}

#[derive(PartialEq, Eq, Hash)]
enum Handle {
    Default { device: u32 },
    PerThread { device: u32, thread: u32 },
    Created(u64),
}

pub(super) struct Stream {
    pub device: u32,
    /// Alike on all devices. The default stream's is `main`.
    pub id: String,
    is_blocking: bool,
    /// Counts the work that it has been given.
    pub work: u64,
    /// How much of that the host is known to have waited for.
    pub reached: u64,
    /// The graph that it is being captured in.
    pub capture: Option<usize>,
}

impl Streams {
    fn add(&mut self, handle: Handle, device: u32, is_blocking: bool) -> usize {
        let id = match handle {
            Handle::Default { .. } => "main".to_owned(),
            _ => format!(
                "stream{}",
                1 + self.all.iter().filter(|it| it.device == device && it.id != "main").count()
            ),
        };
        self.all.push(Stream { device, id, is_blocking, work: 0, reached: 0, capture: None });
        self.by_handle.insert(handle, self.all.len() - 1);
        self.all.len() - 1
    }

    pub fn create(&mut self, handle: u64, device: u32, is_blocking: bool) -> usize {
        self.add(Handle::Created(handle), device, is_blocking)
    }

    /// `None` for one whose creation was not seen.
    pub fn find(&mut self, handle: u64, device: u32, thread: u32) -> Option<usize> {
        let handle = match handle {
            0 | 1 => Handle::Default { device },
            2 => Handle::PerThread { device, thread },
            _ => return self.by_handle.get(&Handle::Created(handle)).copied(),
        };
        Some(self.by_handle.get(&handle).copied().unwrap_or_else(|| self.add(handle, device, true)))
    }

    /// The streams that this one must now be made to wait for.
    pub fn implied(&mut self, thread: u32, stream: usize) -> Vec<usize> {
        let own = &self.all[stream];
        let is_tied = |other: &Stream| {
            let are_blocking = [own, other].iter().all(|it| it.is_blocking && it.capture.is_none());
            are_blocking && other.device == own.device && (own.id == "main") != (other.id == "main")
        };
        let awaited = |waiter, other| self.awaited.get(&(thread, waiter, other)).copied().unwrap_or(0);
        let is_ahead =
            |&other: &usize| self.all[other].work > awaited(Some(stream), other).max(awaited(None, other));
        let others =
            Vec::from_iter((0..self.all.len()).filter(|&other| is_tied(&self.all[other])).filter(is_ahead));
        others
            .iter()
            .for_each(|&other| _ = self.awaited.insert((thread, Some(stream), other), self.all[other].work));
        others
    }

    pub fn add_work(&mut self, stream: usize) {
        self.all[stream].work += u64::from(self.all[stream].capture.is_none());
    }

    /// The thread has waited for the stream, and so for all that it was made to wait for without being told.
    pub fn finish(&mut self, thread: u32, stream: usize) {
        for other in 0..self.all.len() {
            let implied = self.awaited.get(&(thread, Some(stream), other)).copied();
            if let Some(work) = if other == stream { Some(self.all[stream].work) } else { implied } {
                let known = self.awaited.entry((thread, None, other)).or_default();
                *known = work.max(*known);
                self.reach(other, work);
            }
        }
    }

    /// Some thread has waited for so much of the stream's work.
    pub fn reach(&mut self, stream: usize, work: u64) {
        self.all[stream].reached = self.all[stream].reached.max(work);
    }
}
