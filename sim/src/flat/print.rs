//! A flat schedule as canonical text. Ranks that make the same calls share a block.

use std::fmt::{self, Display, Formatter, Write};

use crate::{DType, IndexMap, ReduceOp, Verb};

use super::{Call, Flat, Item, Range, Shape};

const INDENT: &str = "  ";
/// Room for most ranks' calls.
const BLOCK_BYTES: usize = 1024;

impl Display for Flat {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "ranks {}", self.rank_items.len())?;
        self.assumed.iter().try_for_each(|favour| writeln!(f, "assume {favour}"))?;
        self.buffer_limit_bytes.iter().try_for_each(|bytes| writeln!(f, "buffer_limit {bytes}"))?;
        for comm in &self.comms[1..] {
            let suffix = if comm.nonblocking { " nonblocking" } else { "" };
            writeln!(
                f,
                "comm {} = {}{suffix}{}",
                comm.name,
                self.shape(&comm.shape),
                quoted("desc", &comm.desc)
            )?;
        }
        self.variables.iter().try_for_each(|(name, value)| writeln!(f, "let {name} = {value}"))?;
        for buffer in &self.buffers {
            write!(f, "buffer {} {} {}", buffer.name, buffer.dtype, buffer.len)?;
            buffer.contents.iter().try_for_each(|contents| write!(f, " = {contents}"))?;
            writeln!(f)?;
        }
        let mut blocks: IndexMap<String, Vec<usize>> = IndexMap::default();
        for (rank, items) in self.rank_items.iter().enumerate().filter(|(_, items)| !items.is_empty()) {
            let mut block = String::with_capacity(BLOCK_BYTES);
            self.items(rank, items, 1, &mut block)?;
            blocks.entry(block).or_default().push(rank);
        }
        for (block, ranks) in &blocks {
            if ranks.len() == self.rank_items.len() {
                return block.split_inclusive('\n').try_for_each(|line| f.write_str(&line[INDENT.len()..]));
            }
            let ranks: Vec<_> = ranks.iter().map(usize::to_string).collect();
            writeln!(f, "on {} {{\n{block}}}", ranks.join(", "))?;
        }
        Ok(())
    }
}

fn quoted(attr: &str, text: &Option<String>) -> String {
    text.as_deref().map_or(String::new(), |text| format!(" {attr}={}", serde_json::Value::from(text)))
}

impl Flat {
    fn shape(&self, shape: &Shape) -> String {
        match shape {
            Shape::World => "[k for k in 0..ranks]".to_owned(),
            Shape::Lists(lists) if lists.iter().all(|list| *list == lists[0]) => format!("{:?}", lists[0]),
            // Lists do not nest, so each rank takes its stretch of one long list.
            Shape::Lists(lists) => {
                let mut starts = vec![0];
                lists.iter().for_each(|list| starts.push(starts[starts.len() - 1] + list.len()));
                format!("[{:?}[k] for k in {starts:?}[rank]..{starts:?}[rank + 1]]", lists.concat())
            }
            Shape::Split { parent, colours } => {
                let parent = match *parent {
                    Self::WORLD => String::new(),
                    parent => format!("{} by ", self.comms[parent].name),
                };
                match colours.iter().all(|&colour| colour == colours[0]) {
                    true => format!("split {parent}{}", colours[0]),
                    false => format!("split {parent}{colours:?}[rank]"),
                }
            }
        }
    }

    fn items(&self, rank: usize, items: &[Item], depth: usize, out: &mut String) -> fmt::Result {
        for item in items {
            out.extend(std::iter::repeat_n(INDENT, depth));
            match item {
                Item::Call(call) => self.call(rank, call, out)?,
                Item::Join(name) => out.extend(["join ", name]),
                Item::Group(inner) | Item::Spawn(_, inner) => {
                    match item {
                        Item::Spawn(name, _) => out.extend(["spawn ", name, " {\n"]),
                        _ => out.push_str("group {\n"),
                    }
                    self.items(rank, inner, depth + 1, out)?;
                    out.extend(std::iter::repeat_n(INDENT, depth).chain(["}"]));
                }
            }
            out.push('\n');
        }
        Ok(())
    }

    fn call(&self, rank: usize, call: &Call, out: &mut String) -> fmt::Result {
        out.push_str(call.verb.name());
        let subject = call.comm.map(|comm| &self.comms[comm].name).or(call.event.as_ref());
        subject.iter().for_each(|subject| out.extend([" ", subject]));
        if call.verb.is_message() {
            write!(out, " peer={}", call.target)?;
        }
        match (call.verb, call.counts.as_slice()) {
            (Verb::AllToAllV, sent) => {
                write!(out, " send_counts={sent:?} recv_counts={:?}", call.recv_counts)?
            }
            (_, counts) if call.is_uneven() => write!(out, " counts={counts:?}")?,
            (_, [count]) => write!(out, " count={count}")?,
            _ => {}
        }
        if call.verb.has_root() {
            write!(out, " root={}", call.target)?;
        }
        if call.verb.reduces() && call.op != ReduceOp::Sum {
            out.extend([" op=", call.op.name()]);
        }
        if call.verb.communicates() && call.ranges().next().is_none() && call.dtype != DType::F32 {
            out.extend([" dtype=", call.dtype.name()]);
        }
        let names = match call.verb {
            Verb::Compute => ["read", "write"],
            Verb::Copy => ["from", "to"],
            _ => ["in", "out"],
        };
        let seat = call.comm.filter(|_| call.in_place).and_then(|comm| self.seat(comm, rank));
        let (skip_in, skip_out) = seat.and_then(|(me, _)| call.in_place_offsets(me)).unwrap_or((0, 0));
        for (name, (ranges, skip)) in
            names.into_iter().zip([(&call.reads, skip_in), (&call.writes, skip_out)])
        {
            for (k, &range) in ranges.iter().enumerate() {
                match k {
                    0 => out.extend([" ", name, if ranges.len() > 1 { "=[" } else { "=" }]),
                    _ => out.push_str(", "),
                }
                self.range(Range { start: range.start + skip, ..range }, out)?;
            }
            out.extend((ranges.len() > 1).then_some(']'));
        }
        call.tag.iter().for_each(|tag| out.extend([" tag=", tag]));
        call.stream.iter().for_each(|stream| out.extend([" stream=", stream]));
        out.write_str(&quoted("at", &call.origin))
    }

    fn range(&self, Range { buffer, start, len }: Range, out: &mut String) -> fmt::Result {
        let buffer = &self.buffers[buffer];
        out.push_str(&buffer.name);
        match (start, len.map(|len| start + len).filter(|&end| end != buffer.len)) {
            (0, None) => Ok(()),
            (_, None) => write!(out, "[{start}..]"),
            (_, Some(end)) => write!(out, "[{start}..{end}]"),
        }
    }
}
