//! What a recording's streams are called, and where they were made.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::events::Event;
use super::names::Names;

pub(super) struct Streams {
    names: Names,
    /// By the name that was asked for, in the order in which they were handed out. Ranks share them.
    alike: FxHashMap<String, Vec<String>>,
    /// Of the rank whose events are being read.
    of_id: FxHashMap<String, String>,
    /// The stack that made each, on the first rank that says.
    pub makers: BTreeMap<String, u32>,
}

impl Streams {
    pub fn new() -> Self {
        let (alike, of_id, makers) = Default::default();
        Self { names: Names::reserving("main"), alike, of_id, makers }
    }

    /// Goes on to the next rank. It takes all its events, since a stream can be named after its first use.
    pub fn enter<'a>(&mut self, events: impl Iterator<Item = &'a Event>) {
        let mut used: FxHashMap<&str, usize> = FxHashMap::default();
        self.of_id.clear();
        for event in events {
            if let Event::Stream { id, name: Some(name), .. } = event
                && !self.of_id.contains_key(id)
            {
                let (count, alike) =
                    (used.entry(name).or_default(), self.alike.entry(name.clone()).or_default());
                if *count == alike.len() {
                    alike.push(self.names.fresh_or_indexed(name));
                }
                self.of_id.insert(id.clone(), alike[*count].clone());
                *count += 1;
            }
        }
    }

    /// `None` is `main`.
    pub fn name(&mut self, id: &str) -> Option<String> {
        (id != "main").then(|| self.of_id.get(id).cloned().unwrap_or_else(|| self.names.of(id)))
    }
}
