//! What many ranks say alike is kept once.

use std::hash::Hash;
use std::sync::Mutex;

use collcheck_sim::IndexSet;

use super::{Call, Site};

/// Shared by the threads that read files.
#[derive(Default)]
pub(crate) struct Tables {
    pub calls: Table<Call>,
    pub sites: Table<Site>,
    /// Groups' members, as the dumps spell them.
    pub lists: Table<String>,
}

pub(crate) struct Table<T>(Mutex<IndexSet<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Hash + Eq> Table<T> {
    pub fn add(&self, value: T) -> u32 {
        self.0.lock().expect("no reader panics").insert_full(value).0 as u32
    }

    pub fn get(&self, id: u32) -> T
    where
        T: Clone,
    {
        self.0.lock().expect("no reader panics")[id as usize].clone()
    }

    pub fn to_vec(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().expect("no reader panics").iter().cloned().collect()
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.into_inner().expect("no reader panics").into_iter().collect()
    }
}
