//! PyTorch's Flight Recorder dumps. The format is that of `FlightRecorderDetail.hpp`.

mod assemble;
mod bounds;
mod call;
mod empty;
mod json;
mod names;
mod pickle;
mod records;
mod runs;
mod tree;

pub(crate) use assemble::{assemble, member_list};
pub(crate) use call::operation;
use collcheck_sim::IndexMap;
pub(crate) use tree::Tree;

use self::records::Records;
use self::tree::Value;
use crate::job::{Counters, Entry, Tables};
use crate::words::clean;

/// One rank's file. Its entries name groups by their positions in `groups`.
#[derive(Default)]
pub(crate) struct Dump {
    pub groups: Vec<Usage>,
    /// Each group's name, description and list of members, from `pg_config`.
    pub configured: Vec<(String, String, u32)>,
    /// By the process's own number for the group, from `pg_status`.
    pub counters: IndexMap<u64, Counters>,
    pub entries: Vec<Entry>,
    /// The entries that have finished if they were batches of one message, which other dumps may show.
    pub perhaps_batches: Vec<usize>,
    /// No record before the last one is missing.
    pub from_the_start: bool,
    /// Finished calls may have been left out.
    pub only_active: bool,
    /// It has made more records than its counters count, as sends and recvs make it.
    pub has_uncounted: bool,
    pub is_gloo: bool,
    pub recently_active: bool,
    /// The host's clock at the first and last records.
    pub times_ns: (u64, u64),
    pub has_frames: bool,
}

/// What one rank's entries say of one group.
#[derive(Default)]
pub(crate) struct Usage {
    pub name: String,
    pub desc: String,
    pub local_id: Option<u64>,
    /// The rank's position in the group, as its messages give it.
    pub position: Option<u32>,
    /// The number of collectives issued up to its last entry.
    pub issued: u64,
    /// The number by which `pg_status` would know its last entry.
    pub last_work: u64,
    pub has_messages: bool,
    pub has_batches: bool,
    /// Its counters show that a call before its first entry is unfinished.
    pub lacks_unfinished: bool,
    /// Batches of messages used up collectives' numbers, as in PyTorch 2.4 and 2.5.
    pub renumbered: bool,
}

pub(crate) enum Failure {
    /// Sound data, but no dump.
    Foreign,
    Broken(String),
}

fn without_preamble(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start()
}

/// Whether a file that starts so is a pickle or a JSON text of a dictionary.
pub(crate) fn may_be_one(head: &[u8]) -> bool {
    matches!(head, [0x80, _, b'}', ..] | [0x80, _, 0x95, _, _, _, _, _, _, _, _, b'}', ..])
        || without_preamble(head).starts_with(b"{")
}

/// Why a file that starts so and is no dictionary is no dump, if it is a pickle.
pub(crate) fn refusal(head: &[u8]) -> Option<String> {
    let cause = head.starts_with(b"\x80").then(|| pickle::read(head, &mut Tree::default()))?.err();
    Some(cause.unwrap_or_else(|| "it is a pickle of something else".to_owned()))
}

pub(crate) fn read(bytes: &[u8], tree: &mut Tree, tables: &Tables) -> Result<Dump, Failure> {
    tree.clear();
    let root = match bytes {
        [0x80, ..] => pickle::read(bytes, tree),
        _ => json::read(without_preamble(bytes), tree),
    };
    let (root, tree) = (root.map_err(Failure::Broken)?, &*tree);
    let [version, entries, config, status] =
        ["version", "entries", "pg_config", "pg_status"].map(|key| tree.get(root, key));
    let first_entry = tree.list(entries).first().copied().unwrap_or(Value::None);
    let is_dump = [config, status, tree.get(first_entry, "profiling_name")] != [Value::None; 3];
    let Some(version) = tree.text(version).filter(|_| is_dump) else { return Err(Failure::Foreign) };
    let numbers =
        version.split_once('.').and_then(|(a, b)| Some((a.parse::<u32>().ok()?, b.parse::<u32>().ok()?)));
    let Some((2, minor)) = numbers else {
        return Err(Failure::Broken(format!("its format is {}, and only 2.x is known", clean(version))));
    };
    if !matches!(entries, Value::None | Value::List(_)) {
        return Err(Failure::Broken("its `entries` is no list".to_owned()));
    }
    let mut records = Records::new(tree, tables, bytes.len(), minor >= 4);
    let mut dump = Dump::default();
    let mut read_all = || {
        for &[key, group] in tree.pairs(config) {
            records.spend(tree.pairs(group).len())?;
            let list = match tree.get(group, "ranks") {
                list @ Value::List(_) => {
                    format!(
                        "{:?}",
                        tree.list(list).iter().map(|&rank| tree.int(rank).unwrap_or(-1)).collect::<Vec<_>>()
                    )
                }
                text => records.text(text)?.to_owned(),
            };
            records.spend(list.len())?;
            let (name, desc) = (records.text(key)?, records.text(tree.get(group, "desc"))?);
            dump.configured.push((clean(name), clean(desc), tables.lists.add(list)));
        }
        for &[key, counters] in tree.pairs(status) {
            records.spend(tree.pairs(counters).len())?;
            let counter = |name| tree.natural(tree.get(counters, name)).unwrap_or(0);
            let (enqueued, completed) =
                (counter("last_enqueued_collective"), counter("last_completed_collective"));
            dump.counters.extend(tree.natural(key).map(|id| (id, Counters { enqueued, completed })));
        }
        let read = |(at, &entry)| records.read(entry).map_err(|cause| format!("{cause}, in entry {at}"));
        tree.list(entries).iter().enumerate().map(read).collect::<Result<Vec<_>, _>>()
    };
    let list = read_all().map_err(Failure::Broken)?;
    dump.groups = records.groups;
    dump.counters.sort_unstable_keys();
    runs::fold(list, &mut dump, tables);
    Ok(dump)
}
