//! One line of NCCL's log. The formats are those of its `debug.cc`, `init.cc` and `enqueue.cc`,
//! from 2.14 to 2.32.

use crate::job::Op;
use crate::output::Writer;

/// What stands before `NCCL INFO`.
#[derive(Debug, PartialEq)]
pub(super) struct Header<'a> {
    /// What a launcher, or a timestamp, put in front.
    pub prefix: &'a str,
    pub host: &'a str,
    pub pid: u64,
    pub thread: u64,
    /// The thread's current GPU.
    pub device: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Arguments {
    pub op: Op,
    pub count: u64,
    pub dtype: u64,
    pub reduction: u64,
    /// Or the peer.
    pub root: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Creation {
    pub comm: u64,
    pub rank: u32,
    pub size: u32,
    pub device: Option<u64>,
    pub id: Option<u64>,
    pub parent: Option<u64>,
    pub split: Option<u64>,
    pub colour: Option<i64>,
    pub is_complete: bool,
    pub is_grow: bool,
    pub is_shrink: bool,
}

/// One call. Only an `INFO` line has what is optional.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Issue {
    pub arguments: Arguments,
    pub comm: u64,
    pub size: Option<u32>,
    pub stream: u64,
    /// `opCount`, which `numbering` explains.
    pub launches_before: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Event {
    Call(Issue),
    Create(Creation),
    Destroy(u64),
    Finalized,
    /// An abort or a revoke, which ends the communicator's calls whether or not they are through.
    Abort(u64),
    /// A `ncclWaitSignal`. Its line names neither the peers nor the counts.
    WaitSignal(u64),
    GroupStart,
    GroupEnd,
    /// `ncclGroupSimulateEnd`, which drops the calls of its group.
    SimulatedEnd,
    /// The line of a call or a creation, which cannot be read.
    Damaged,
    Other,
}

impl Event {
    /// The communicator that it is about.
    pub fn comm(&self) -> Option<u64> {
        match *self {
            Self::Call(Issue { comm, .. })
            | Self::Destroy(comm)
            | Self::Abort(comm)
            | Self::WaitSignal(comm) => Some(comm),
            _ => None,
        }
    }
}

pub(super) fn header(text: &str) -> Option<Header<'_>> {
    // The last `host:pid:tid`: a timestamp before it has colons too, and `file.cc:12` after it has one.
    text.rmatch_indices(':').take(8).find_map(|(at, _)| {
        let mut words = text[at + 1..].split(' ');
        let thread = words.next()?.parse().ok()?;
        let device = words.next().and_then(|word| word.strip_prefix('[')?.strip_suffix(']')?.parse().ok());
        let (before, pid) = text[..at].rsplit_once(':')?;
        let prefix =
            before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
        Some(Header { prefix, host: &before[prefix.len()..], pid: pid.parse().ok()?, thread, device })
    })
}

/// The number that a launcher puts before each line, and whether that is a world rank.
pub(super) fn label(prefix: &str) -> Option<(u32, bool)> {
    if prefix.is_empty() {
        return None;
    }
    let Writer { rank, task, local, .. } = Writer::of(prefix);
    rank.map(|rank| (rank, true)).or(local.or(task).map(|number| (number, false)))
}

fn hex(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    if text.starts_with("(nil)") { Some(0) } else { u64::from_str_radix(digits, 16).ok() }
}

fn operation(name: &str) -> Option<Op> {
    Some(match name {
        "AllReduce" => Op::AllReduce,
        "Broadcast" | "Bcast" => Op::Broadcast,
        "Reduce" => Op::Reduce,
        "AllGather" => Op::AllGather,
        "ReduceScatter" => Op::ReduceScatter,
        "AlltoAll" | "AllToAll" => Op::AllToAll,
        "Gather" => Op::Gather,
        "Scatter" => Op::Scatter,
        "Send" => Op::Send,
        "Recv" => Op::Recv,
        _ => return None,
    })
}

/// The word behind `key`.
fn after<'a>(words: &[&'a str], key: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == key).map(|pair| pair[1])
}

fn info_call(op: Op, words: &[&str]) -> Option<Event> {
    let number = |key| after(words, key)?.parse::<u64>().ok();
    let (count, dtype, reduction) = (number("count")?, number("datatype")?, number("op")?);
    let size = words.iter().find_map(|word| word.strip_prefix("[nranks=")?.strip_suffix(']')?.parse().ok());
    // Another process's line may be stuck to the end of this one.
    let stream = hex(after(words, "stream")?).unwrap_or(u64::MAX);
    let arguments = Arguments { op, count, dtype, reduction, root: number("root")?.try_into().ok()? };
    let launches_before = after(words, "opCount").and_then(hex);
    Some(Event::Call(Issue { arguments, comm: hex(after(words, "comm")?)?, size, stream, launches_before }))
}

fn info_creation(words: &[&str], is_complete: bool) -> Option<Event> {
    let number = |key| after(words, key)?.parse::<u64>().ok();
    Some(Event::Create(Creation {
        comm: hex(after(words, "comm")?)?,
        rank: after(words, "rank")?.parse().ok()?,
        size: after(words, "nranks")?.parse().ok()?,
        device: number("cudaDev"),
        id: after(words, "commId").and_then(hex),
        parent: after(words, "parent").and_then(hex),
        split: number("splitCount").or(number("childCount")),
        colour: after(words, "color").and_then(|colour| colour.parse().ok()),
        is_complete,
        is_grow: words.iter().any(|word| word.starts_with("ncclCommGrow")),
        is_shrink: words.iter().any(|word| word.starts_with("ncclCommShrink")),
    }))
}

/// What follows `NCCL INFO `.
pub(super) fn info(body: &str) -> Event {
    let words = || body.split_ascii_whitespace().collect::<Vec<_>>();
    let comm = || after(&words(), "comm").and_then(hex);
    if let Some((name, _)) = body.split_once(": opCount ") {
        if name == "WaitSignal" {
            return comm().map_or(Event::Damaged, Event::WaitSignal);
        }
        return operation(name).map_or(Event::Other, |op| info_call(op, &words()).unwrap_or(Event::Damaged));
    }
    let event = match body.rsplit_once("- ").map(|(_, end)| end) {
        Some(_) if !body.contains("comm") => None,
        Some(end) if end.starts_with("Init START") => info_creation(&words(), false).or(Some(Event::Damaged)),
        Some(end) if end.starts_with("Init COMPLETE") => {
            info_creation(&words(), true).or(Some(Event::Damaged))
        }
        Some(end) if end.starts_with("Destroy COMPLETE") => comm().map(Event::Destroy),
        Some(end) if end.starts_with("Finalize COMPLETE") => Some(Event::Finalized),
        Some(end) if end.starts_with("Abort ") || end.starts_with("Revoke ") => comm().map(Event::Abort),
        _ => None,
    };
    event.unwrap_or(Event::Other)
}

/// What follows `NCCL CALL `.
pub(super) fn call(body: &str) -> Event {
    let Some((name, rest)) = body.strip_prefix("nccl").and_then(|body| body.split_once('(')) else {
        return Event::Other;
    };
    let list: Vec<_> =
        rest.rsplit_once(')').map_or(Vec::new(), |(list, _)| list.split(',').map(str::trim).collect());
    let event = || match (name, &list[..]) {
        ("GroupStart", _) => Some(Event::GroupStart),
        ("GroupEnd", _) => Some(Event::GroupEnd),
        ("GroupSimulateEnd", _) => Some(Event::SimulatedEnd),
        ("WaitSignal", &[.., comm, _]) => hex(comm).map(Event::WaitSignal),
        ("CommInitRank", &[comm, size, id, rank, device]) => Some(Event::Create(Creation {
            comm: hex(comm)?,
            rank: rank.parse().ok()?,
            size: size.parse().ok()?,
            device: device.parse().ok(),
            id: hex(id),
            is_complete: true,
            ..Creation::default()
        })),
        ("CommSplit", &[parent, colour, _, comm, rank, size]) => Some(Event::Create(Creation {
            comm: hex(comm)?,
            rank: rank.parse().ok()?,
            size: size.parse().ok()?,
            parent: hex(parent),
            colour: colour.parse().ok(),
            is_complete: true,
            ..Creation::default()
        })),
        (_, &[_, _, count, dtype, reduction, root, comm, stream]) => {
            let (count, dtype, reduction) =
                (count.parse().ok()?, dtype.parse().ok()?, reduction.parse().ok()?);
            let arguments =
                Arguments { op: operation(name)?, count, dtype, reduction, root: root.parse().ok()? };
            let (comm, stream) = (hex(comm)?, hex(stream)?);
            Some(Event::Call(Issue { arguments, comm, size: None, stream, launches_before: None }))
        }
        _ => None,
    };
    event().unwrap_or(if operation(name).is_some() { Event::Damaged } else { Event::Other })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_is_found_behind_prefixes_and_timestamps() {
        for (text, expected) in [
            ("gpu-1.lan:12:34 [0]", None),
            ("[rank3]:gpu-1.lan:12:34 [3]", Some((3, true))),
            ("[default0]:[rank8]: gpu-1.lan:12:34", Some((8, true))),
            ("[default2]:[2026-01-02 10:11:12] gpu-1.lan:12:34 [2] init.cc:99", Some((2, false))),
            ("[1,5]<stdout>:gpu-1.lan:12:34 [5]", Some((5, true))),
            (" 7: 2026-01-02T10:11:12Z gpu-1.lan:12:34 [7]", Some((7, false))),
            ("10:11:12 gpu-1.lan:12:34 [7]", None),
        ] {
            let header = header(text).unwrap();
            assert_eq!((header.host, header.pid, header.thread), ("gpu-1.lan", 12, 34), "{text}");
            assert_eq!(label(header.prefix), expected, "{text}");
        }
    }

    #[test]
    fn splits_are_read_in_each_versions_spelling() {
        for middle in ["splitCount 2 color 7 key 1- ", "childCount 2 color 7 key 1 - "] {
            let line = format!(
                "ncclCommSplit comm 0xb rank 1 nranks 2 cudaDev 3 nvmlDev 3 busId 1a parent 0xa {middle}Init START"
            );
            let Event::Create(creation) = info(&line) else { panic!("{line}") };
            assert_eq!((creation.parent, creation.split, creation.colour), (Some(10), Some(2), Some(7)));
        }
    }
}
