//! A flat schedule as text. Ranks that make the same calls share a block.

use std::fmt::{self, Display, Formatter, Write};

use collcheck_sim::{DType, IndexMap, ReduceOp, Verb};

use super::{Call, Flat, Item, Range, Shape};

impl Display for Flat {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "ranks {}", self.scripts.len())?;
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
        let mut blocks: IndexMap<String, Vec<String>> = IndexMap::default();
        for (rank, script) in self.scripts.iter().enumerate().filter(|(_, script)| !script.is_empty()) {
            let mut block = String::new();
            self.items(rank, script, &mut block)?;
            blocks.entry(block).or_default().push(rank.to_string());
        }
        blocks.iter().try_for_each(|(block, ranks)| match ranks.len() == self.scripts.len() {
            true => f.write_str(block),
            false => writeln!(f, "on {} {{\n{block}}}", ranks.join(", ")),
        })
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
                    true => format!("split {parent}({})", colours[0]),
                    false => format!("split {parent}({colours:?}[rank])"),
                }
            }
        }
    }

    fn items(&self, rank: usize, items: &[Item], out: &mut String) -> fmt::Result {
        for item in items {
            match item {
                Item::Call(call) => self.call(rank, call, out)?,
                Item::Join(name) => write!(out, "join {name}")?,
                Item::Group(inner) | Item::Spawn(_, inner) => {
                    match item {
                        Item::Spawn(name, _) => writeln!(out, "spawn {name} {{")?,
                        _ => writeln!(out, "group {{")?,
                    }
                    self.items(rank, inner, out)?;
                    out.push('}');
                }
            }
            out.push('\n');
        }
        Ok(())
    }

    fn call(&self, rank: usize, call: &Call, out: &mut String) -> fmt::Result {
        write!(out, "{}", call.verb)?;
        let subject = call.comm.map(|comm| &self.comms[comm].name).or(call.event.as_ref());
        subject.iter().try_for_each(|subject| write!(out, " {subject}"))?;
        match (call.verb, call.counts.as_slice()) {
            (Verb::AllToAllV, sent) => {
                write!(out, " send_counts={sent:?} recv_counts={:?}", call.recv_counts)?
            }
            (_, counts) if call.is_uneven() => write!(out, " counts={counts:?}")?,
            (_, [count]) => write!(out, " count={count}")?,
            _ => {}
        }
        if call.verb.has_root() || call.verb.is_message() {
            write!(out, " {}=({})", if call.verb.has_root() { "root" } else { "peer" }, call.target)?;
        }
        if call.verb.reduces() && call.op != ReduceOp::Sum {
            write!(out, " op={}", call.op)?;
        }
        if call.verb.communicates() && call.ranges().next().is_none() && call.dtype != DType::F32 {
            write!(out, " dtype={}", call.dtype)?;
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
            let show = |&range: &Range| self.range(Range { start: range.start + skip, ..range });
            let shown: Vec<_> = ranges.iter().map(show).collect();
            match shown.as_slice() {
                [] => {}
                [one] => write!(out, " {name}={one}")?,
                several => write!(out, " {name}=[{}]", several.join(", "))?,
            }
        }
        call.tag.iter().try_for_each(|tag| write!(out, " tag={tag}"))?;
        call.stream.iter().try_for_each(|stream| write!(out, " stream={stream}"))?;
        out.write_str(&quoted("at", &call.origin))
    }

    fn range(&self, Range { buffer, start, len }: Range) -> String {
        let buffer = &self.buffers[buffer];
        match (start, len.map(|len| start + len).filter(|&end| end != buffer.len)) {
            (0, None) => buffer.name.clone(),
            (_, None) => format!("{}[{start}..]", buffer.name),
            (_, Some(end)) => format!("{}[{start}..{end}]", buffer.name),
        }
    }
}
