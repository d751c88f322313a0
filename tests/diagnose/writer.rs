//! Dumps in Flight Recorder's format, for what no real sample shows.

use serde_json::{Value, json};

/// A protocol 2 pickle.
pub fn pickle(value: &Value) -> Vec<u8> {
    fn put(value: &Value, out: &mut Vec<u8>) {
        let text = |text: &str, out: &mut Vec<u8>| {
            out.push(b'X');
            out.extend((text.len() as u32).to_le_bytes());
            out.extend(text.as_bytes());
        };
        match value {
            Value::Null => out.push(b'N'),
            Value::Bool(value) => out.push(if *value { 0x88 } else { 0x89 }),
            Value::Number(number) => {
                out.extend([0x8a, 8].into_iter().chain(number.as_i64().unwrap().to_le_bytes()))
            }
            Value::String(value) => text(value, out),
            Value::Array(items) => {
                out.extend(b"](");
                items.iter().for_each(|item| put(item, out));
                out.push(b'e');
            }
            Value::Object(fields) => {
                out.extend(b"}(");
                for (key, item) in fields {
                    text(key, out);
                    put(item, out);
                }
                out.push(b'u');
            }
        }
    }
    let mut out = vec![0x80, 2];
    put(value, &mut out);
    out.push(b'.');
    out
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Nccl,
    /// With `TORCH_NCCL_ENABLE_TIMING`.
    NcclTimed,
    Gloo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Scheduled,
    Started,
    Completed,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub desc: &'static str,
    pub members: Vec<u32>,
}

#[derive(Clone, Default)]
struct Counts {
    collectives: i64,
    messages: i64,
    operations: i64,
    enqueued: Option<i64>,
    completed: Option<i64>,
}

/// One rank's recorder. A group's name is its position, and group 0 is the world.
pub struct Recorder<'a> {
    rank: u32,
    backend: Backend,
    groups: &'a [Group],
    counts: Vec<Counts>,
    pub entries: Vec<Value>,
}

impl<'a> Recorder<'a> {
    pub fn new(rank: u32, backend: Backend, groups: &'a [Group]) -> Self {
        Self { rank, backend, groups, counts: vec![Counts::default(); groups.len()], entries: Vec::new() }
    }

    fn local_id(&self, group: usize) -> usize {
        self.groups[..group].iter().filter(|earlier| earlier.members.contains(&self.rank)).count()
    }

    /// A `count` of `None` is a trailer's.
    fn record(&mut self, group: usize, name: &str, count: Option<u64>, line: u32, state: State) {
        let (counts, on_host) = (&self.counts[group], self.backend == Backend::Gloo);
        let sizes: Vec<_> = count.map(|count| [count]).into_iter().collect();
        let dtypes = vec!["Float"; sizes.len()];
        self.entries.push(json!({
            "frames": [
                {"name": "call", "filename": "/v/site-packages/torch/distributed/distributed_c10d.py", "line": 1},
                {"name": "step", "filename": "/job/train.py", "line": line},
            ],
            "record_id": self.entries.len(), "pg_id": self.local_id(group),
            "process_group": [group.to_string(), self.groups[group].desc],
            "collective_seq_id": counts.collectives, "p2p_seq_id": counts.messages, "op_id": counts.operations,
            "profiling_name": format!("{}:{name}", if on_host { "gloo" } else { "nccl" }),
            "time_created_ns": 1_700_000_000_000_000_000 + self.entries.len() as u64 * 1_000_000,
            "input_sizes": sizes, "output_sizes": sizes, "input_dtypes": dtypes, "output_dtypes": dtypes,
            "state": match state {
                State::Completed if !on_host => "completed",
                State::Started if self.backend == Backend::NcclTimed => "started",
                _ => "scheduled",
            },
            "retired": state == State::Completed, "timeout_ms": 600_000, "is_p2p": name.contains(' '),
        }));
    }

    fn work(&mut self, group: usize, number: i64, state: State) {
        let counts = &mut self.counts[group];
        counts.enqueued = Some(if self.backend == Backend::Gloo { counts.operations } else { number });
        if state == State::Completed {
            counts.completed = counts.enqueued;
        }
    }

    pub fn collective(&mut self, group: usize, name: &str, count: u64, line: u32, state: State) -> &mut Self {
        self.counts[group].collectives += 1;
        self.counts[group].operations += 1;
        self.record(group, name, Some(count), line, state);
        self.work(group, self.counts[group].collectives, state);
        self
    }

    /// An uneven all_gather.
    pub fn uneven(&mut self, group: usize, counts: &[u64], state: State) -> &mut Self {
        self.counts[group].collectives += 1;
        for &count in counts {
            self.counts[group].operations += 1;
            self.record(group, "_broadcast_oop", Some(count), 1, State::Scheduled);
        }
        self.record(group, "ALLGATHER_coalesced", None, 1, state);
        self.work(group, self.counts[group].collectives, state);
        self
    }

    /// Each message is whether it is a send, the world rank at its other end, and its count.
    pub fn messages(
        &mut self,
        group: usize,
        messages: &[(bool, u32, u64)],
        is_batch: bool,
        line: u32,
        state: State,
    ) -> &mut Self {
        self.counts[group].operations += messages.len() as i64;
        if self.backend == Backend::Gloo {
            return self;
        }
        self.counts[group].messages += 1;
        for &(is_send, peer, count) in messages {
            let [own, peer] = [self.rank, peer]
                .map(|rank| self.groups[group].members.iter().position(|&it| it == rank).unwrap());
            let name = if is_send { format!("send {own}->{peer}") } else { format!("recv {own}<-{peer}") };
            self.record(group, &name, Some(count), line, if is_batch { State::Scheduled } else { state });
        }
        if is_batch {
            self.record(group, "coalesced", None, line, state);
        }
        self.work(group, self.counts[group].messages, state);
        self
    }

    /// With the last `ring` entries.
    pub fn dump(&self, ring: usize, only_active: bool) -> Value {
        let used = || (0..self.groups.len()).filter(|&group| self.counts[group].enqueued.is_some());
        let config = used().filter(|_| self.backend != Backend::Gloo).map(|group| {
            let Group { desc, members } = &self.groups[group];
            (
                group.to_string(),
                json!({"name": group.to_string(), "desc": desc, "ranks": format!("{members:?}")}),
            )
        });
        let status = used().map(|group| {
            let Counts { enqueued, completed, .. } = self.counts[group];
            let counters = json!({"last_enqueued_collective": enqueued, "last_started_collective": -1, "last_completed_collective": completed.unwrap_or(-1)});
            (self.local_id(group).to_string(), counters)
        });
        let kept = self.entries[self.entries.len().saturating_sub(ring)..].iter();
        json!({
            "version": "2.10",
            "pg_config": config.collect::<serde_json::Map<_, _>>(),
            "pg_status": status.collect::<serde_json::Map<_, _>>(),
            "entries": kept.filter(|entry| !only_active || entry["state"] != "completed").collect::<Vec<_>>(),
        })
    }
}

/// Whole dumps of a job whose first group is the world.
pub fn dumps(
    backend: Backend,
    groups: &[Group],
    only_active: bool,
    program: impl Fn(u32, &mut Recorder<'_>),
) -> crate::Files {
    let file = |&rank: &u32| {
        let mut recorder = Recorder::new(rank, backend, groups);
        program(rank, &mut recorder);
        (format!("trace_{rank}"), pickle(&recorder.dump(usize::MAX, only_active)))
    };
    groups[0].members.iter().map(file).collect()
}

pub fn world(size: u32) -> Group {
    Group { desc: "default_pg", members: (0..size).collect() }
}
