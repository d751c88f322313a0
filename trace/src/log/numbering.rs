//! What `opCount` shows of lines that a log lacks.
//!
//! It counts a communicator's launches that have work for the proxy thread (`ncclProxyStart` in NCCL's
//! `proxy.cc`). So it may stay 0 on one node, the calls of a group share one value, and a large call
//! may take several. Only where it rises with every call on every member does it number the calls.

/// The `opCount`s of one process's calls on one communicator.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// Runs of consecutive values, as their first and last.
    runs: Vec<(u64, u64)>,
    /// Some call had no `opCount`, or none above the last.
    is_irregular: bool,
    has_messages: bool,
    /// The `opCount` of an empty collective, if that was the last call.
    empty: Option<u64>,
}

/// What all members' counts show of a communicator.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Numbering {
    /// `opCount` numbers its calls.
    pub is_numbered: bool,
    /// A member lacks a call between two that it has.
    pub has_hole: bool,
    /// The members' first calls have different numbers.
    pub starts_differ: bool,
}

impl Counts {
    pub fn add(&mut self, count: Option<u64>, is_message: bool) {
        self.has_messages |= is_message;
        if let Some(empty) = self.empty.take().filter(|&empty| count > Some(empty)) {
            self.add(Some(empty), false);
            self.is_irregular = true;
        }
        // No job makes this many calls, and the numbers must leave room to count on.
        match (count.filter(|&count| count < 1 << 48), self.runs.last_mut()) {
            (Some(count), Some((_, last))) if count == *last + 1 => *last = count,
            (Some(count), Some((_, last))) if count <= *last => self.is_irregular = true,
            (Some(count), _) => self.runs.push((count, count)),
            (None, _) => self.is_irregular = true,
        }
    }

    /// An empty collective launches nothing, so it should take no number. If it does, that is no hole.
    pub fn add_empty(&mut self, count: Option<u64>) {
        self.empty = count;
    }

    pub fn first(&self) -> Option<u64> {
        self.runs.first().map(|run| run.0)
    }

    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().flat_map(|&(first, last)| first..=last)
    }

    fn has_within(&self, after: u64, before: u64) -> bool {
        let at = self.runs.partition_point(|run| run.1 <= after);
        self.runs.get(at).is_some_and(|run| run.0 < before)
    }
}

impl Numbering {
    /// `is_from_start` if the logs have the communicator's creation, so that its first call is 0.
    pub fn new(members: &[&Counts], is_from_start: bool) -> Self {
        let is_numbered = members.iter().all(|it| !it.is_irregular && !it.has_messages)
            && members.iter().any(|it| it.runs.last().is_some_and(|run| run.1 > 0));
        let lacks = |own: &Counts, after: u64, before: u64| {
            own.has_messages || members.iter().any(|other| other.has_within(after, before))
        };
        let has_hole = members.iter().any(|own| {
            (is_from_start && own.first().is_some_and(|first| first > 0))
                || own.runs.windows(2).any(|pair| lacks(own, pair[0].1, pair[1].0))
        });
        let mut firsts = members.iter().filter_map(|it| it.first());
        let first = firsts.next();
        Self { is_numbered, has_hole, starts_differ: firsts.any(|other| Some(other) != first) }
    }
}
