//! Names of streams, events, tags, graphs and threads.

use std::fmt::Write;

use compact_str::CompactString;

use crate::{IndexSet, NameId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Entry {
    Plain(CompactString),
    Indexed(NameId, i64),
    /// What a captured stream or event becomes in the replays on a stream.
    InReplay(NameId, NameId),
}

#[derive(Clone, Debug)]
pub struct Names(IndexSet<Entry>);

impl Default for Names {
    fn default() -> Self {
        Self(IndexSet::from_iter([Entry::Plain("main".into())]))
    }
}

impl Names {
    /// The default stream.
    pub const MAIN: NameId = NameId(0);

    pub(crate) fn plain(&mut self, name: &str) -> NameId {
        NameId::new(self.0.insert_full(Entry::Plain(name.into())).0)
    }

    pub(crate) fn indexed(&mut self, base: NameId, index: i64) -> NameId {
        NameId::new(self.0.insert_full(Entry::Indexed(base, index)).0)
    }

    pub(crate) fn in_replay(&mut self, captured: NameId, stream: NameId) -> NameId {
        NameId::new(self.0.insert_full(Entry::InReplay(captured, stream)).0)
    }

    /// Adds the names of `other`. Returns what each of its ids is here.
    pub(crate) fn take(&mut self, other: Self) -> Vec<NameId> {
        let mut ids: Vec<NameId> = Vec::with_capacity(other.len());
        for entry in other.0 {
            ids.push(match entry {
                Entry::Plain(name) => self.plain(&name),
                Entry::Indexed(base, index) => self.indexed(ids[base.index()], index),
                Entry::InReplay(captured, stream) => {
                    self.in_replay(ids[captured.index()], ids[stream.index()])
                }
            });
        }
        ids
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// `wish`, or that with a number if it is taken.
    pub fn unused(&self, wish: &str) -> String {
        let mut names = std::iter::once(wish.to_owned()).chain((2..).map(|number| format!("{wish}{number}")));
        names
            .find(|name| !self.0.contains(&Entry::Plain(name.as_str().into())))
            .expect("there is no last number")
    }

    /// Such as `activation[2][0]`.
    pub fn show(&self, mut name: NameId) -> String {
        let mut indices = Vec::new();
        let mut text = loop {
            match &self.0[name.index()] {
                Entry::Plain(text) => break text.to_string(),
                &Entry::InReplay(captured, _) => name = captured,
                &Entry::Indexed(base, index) => {
                    indices.push(index);
                    name = base;
                }
            }
        };
        for index in indices.iter().rev() {
            let _ = write!(text, "[{index}]");
        }
        text
    }
}
