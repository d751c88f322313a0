//! Every definition in a set of PTX modules, by name. A definition's text is read when it is asked for.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::ptx::{Item, ItemKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ItemId(pub u32);

/// An item whose `text` is a range of the image's file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub module: u32,
    pub item: Item,
}

pub struct Catalog {
    file: File,
    entries: Vec<Entry>,
    by_name: FxHashMap<String, Vec<ItemId>>,
    /// The newest compute capability that a module is for, as in 120.
    pub target: u32,
}

impl Catalog {
    pub(super) fn new(file: File, entries: Vec<Entry>, target: u32) -> Self {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (id, entry) in (0..).zip(&entries) {
            by_name.entry(entry.item.name.clone()).or_default().push(ItemId(id));
        }
        Self { file, entries, by_name, target }
    }

    pub fn ids(&self) -> impl Iterator<Item = ItemId> + use<> {
        (0..self.entries.len() as u32).map(ItemId)
    }

    pub fn get(&self, id: ItemId) -> Option<&Item> {
        Some(&self.entries.get(id.0 as usize)?.item)
    }

    pub fn item(&self, id: ItemId) -> &Item {
        &self.entries[id.0 as usize].item
    }

    pub fn text(&self, id: ItemId) -> Result<String> {
        let range = &self.item(id).text;
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, range.start as u64).map_err(|cause| cause.to_string())?;
        String::from_utf8(bytes).map_err(|cause| cause.to_string())
    }

    /// What `name` means in the text of `user`: a definition in its own module, or a visible one in another.
    pub fn resolve(&self, user: ItemId, name: &str) -> Option<ItemId> {
        let module = |id: ItemId| self.entries[id.0 as usize].module;
        let named = || self.by_name.get(name).into_iter().flatten().copied();
        named()
            .find(|&id| module(id) == module(user))
            .or_else(|| named().find(|&id| self.item(id).is_visible))
    }

    /// The kernel that a host function of this name launches, unless there are none or several.
    pub fn launched_by(&self, function: &str) -> Option<ItemId> {
        *kernels_by_function(&self.entries).get(function)?
    }

    /// The variable of this name in global or constant memory, unless there are none or several.
    pub fn variable(&self, name: &str) -> Option<ItemId> {
        let is_variable =
            |id: &&ItemId| matches!(self.item(**id).kind, ItemKind::Global | ItemKind::Constant);
        let mut all = self.by_name.get(name)?.iter().filter(is_variable);
        all.next().copied().filter(|_| all.next().is_none())
    }

    pub fn kernel(&self, name: &str) -> Option<ItemId> {
        self.by_name.get(name)?.iter().copied().find(|&id| self.item(id).kind == ItemKind::Kernel)
    }
}

/// A kernel has a host function of its name. Where the kernel is private to its module, the PTX puts
/// a prefix before that name.
pub(super) fn kernels_by_function(entries: &[Entry]) -> FxHashMap<&str, Option<ItemId>> {
    let mut kernels: FxHashMap<&str, Option<ItemId>> = FxHashMap::default();
    for (id, Entry { item, .. }) in
        (0..).zip(entries).filter(|(_, entry)| entry.item.kind == ItemKind::Kernel)
    {
        let prefix_bytes = item.name.find("__Z").filter(|_| item.name.starts_with("__nv_static_"));
        let name = &item.name[prefix_bytes.map_or(0, |bytes| bytes + 1)..];
        // Visible kernels of one name are copies of one template. Private ones cannot be told apart.
        let known = kernels.entry(name).or_insert(Some(ItemId(id)));
        if *known != Some(ItemId(id)) && !item.is_visible {
            *known = None;
        }
    }
    kernels
}
