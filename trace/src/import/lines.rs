//! Each rank's calls as lines of a schedule, with a stand-in for all that was not recorded.

use collcheck_sim::syntax::{Ast, CallStmt, Stmt, build};
use collcheck_sim::{Attr, DType, IndexMap, IndexSet, ReduceOp, Verb};
use rustc_hash::FxHashMap;

use super::Source;
use super::comms::Comms;
use super::window::Window;
use crate::job::{Call, Entry, NONE, Op, Part, State};

/// A schedule's counts must stay below 2^59, even times the size of a communicator.
const MOST_ELEMENTS: u64 = 1 << 38;

pub(super) struct Lines<'a> {
    source: &'a Source<'a>,
    window: &'a Window,
    comms: &'a Comms<'a>,
    /// Collectives finished that one stream could not have run.
    is_concurrent: bool,
    /// What all members' calls together give for a collective: its root, or its count.
    shared: FxHashMap<(u32, u64), Option<u64>>,
    /// Each launch that occurs, by its text.
    pub launches: IndexMap<String, Vec<Stmt>>,
    pub assumed: IndexSet<&'static str>,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a Source<'a>, window: &'a Window, comms: &'a Comms<'a>) -> Self {
        let job = source.job;
        let is_concurrent = source
            .replay
            .cycles
            .iter()
            .any(|cycle| cycle.iter().all(|&(id, at)| job.rank(id).entries[at].is_finished()))
            && source.diagnosis.healthy != Some(false);
        let mut assumed = IndexSet::default();
        assumed.insert(match job.shows.streams {
            true => "no host wait and no event orders the streams",
            false if is_concurrent => {
                "each group has a stream of its own, since calls finished that one stream could not have run"
            }
            false => "all collectives are on one stream, and no host waits but in a barrier",
        });
        assumed.extend((!job.shows.group_ends).then_some("consecutive sends and recvs are one group"));
        assumed.extend(
            job.ranks
                .iter()
                .any(|rank| rank.hides.messages)
                .then_some("there are no sends and recvs, which Gloo does not record"),
        );
        assumed.insert("each call has memory of its own, so no race can show");
        Self {
            source,
            window,
            comms,
            is_concurrent,
            shared: FxHashMap::default(),
            launches: IndexMap::default(),
            assumed,
        }
    }

    /// A rank's launches, as positions in `launches`.
    pub fn of_rank(&mut self, id: u32) -> Vec<u32> {
        let (source, rank) = (self.source, self.source.job.rank(id));
        let stand_ins = if rank.is_present() { Vec::new() } else { self.stand_ins(id) };
        let entries = if rank.is_present() { &rank.entries } else { &stand_ins };
        let last_finished = entries.iter().rposition(Entry::is_finished).unwrap_or(0);
        let (mut script, mut at, mut known) = (Vec::new(), 0, FxHashMap::default());
        for launch in entries.chunk_by(|_, entry| entry.joined) {
            let is_kept = |k: &usize| !rank.is_present() || self.window.kept[id as usize][at + k];
            let kept: Vec<_> = (0..launch.len()).filter(is_kept).map(|k| &launch[k]).collect();
            let is_passed = at < last_finished || launch[0].is_finished();
            at += launch.len();
            // Most calls read the same whatever their numbers.
            let is_plain = |entry: &&&Entry| {
                !matches!(source.job.call(entry).op, Op::AllToAll | Op::Gather | Op::Scatter | Op::Lost)
            };
            let key = kept
                .first()
                .filter(|_| kept.len() == 1)
                .filter(is_plain)
                .map(|it| (it.group, it.call, it.site, it.peer, it.stream, is_passed));
            if let Some(&line) = key.and_then(|key| known.get(&key)) {
                script.push(line);
                continue;
            }
            let calls: Vec<_> = kept.iter().flat_map(|entry| self.calls(id, entry, is_passed)).collect();
            // A barrier is an all_reduce and then a wait, and no group.
            let stmts = match &calls[..] {
                [] => continue,
                [_] => calls,
                [_, Stmt::Call(wait)] if wait.verb == Verb::Sync && kept.len() == 1 => calls,
                _ => vec![Stmt::Group(build::block(calls))],
            };
            let text = Ast { body: build::block(stmts.clone()) }.to_string();
            let line = self.launches.insert_full(text, stmts).0 as u32;
            known.extend(key.map(|key| (key, line)));
            script.push(line);
        }
        script
    }

    /// The calls that a rank without a file is taken to have made.
    fn stand_ins(&self, id: u32) -> Vec<Entry> {
        let Source { job, series, replay, diagnosis } = self.source;
        let is_suspected = diagnosis.culprits.contains(&id) || diagnosis.suspects.contains(&id);
        let own = replay.order.iter().filter(|&&(group, seq)| {
            job.rank(id).seat(group).is_some() && seq > self.window.lost[group as usize]
        });
        let entry = |&(group, seq): &(u32, u64)| {
            let slot = series[group as usize].slot(seq)?;
            // On Gloo a last call may have failed.
            let is_last = |rank: &crate::job::Rank| {
                rank.hides.messages
                    && rank.entries.last().is_some_and(|last| (last.group, last.seq) == (group, seq))
            };
            let is_through = slot.finishers == slot.holders
                && !job.seats(group).all(|(_, rank, _)| !rank.is_present() || is_last(rank));
            let state = if is_through { State::Finished } else { State::Issued };
            (is_through || !is_suspected)
                .then_some(Entry { site: slot.site, ..Entry::new(group, slot.call, seq, state) })
        };
        own.filter_map(entry).collect()
    }

    /// The world rank that is the root of a `gather` or `scatter`, or the count of an `all_to_all`.
    fn shared(&mut self, entry: &Entry) -> Option<u64> {
        let Source { job, diagnosis, .. } = self.source;
        *self.shared.entry((entry.group, entry.seq)).or_insert_with(|| {
            let mut calls = job
                .seats(entry.group)
                .filter_map(|(id, rank, _)| Some((id, job.call(rank.entry(entry.group, entry.seq)?))));
            if job.call(entry).op != Op::AllToAll {
                return calls.find(|(_, call)| call.is_root == Some(true)).map(|(id, _)| id.into());
            }
            let size = job.group(entry.group).members.len();
            let slot = self.source.series[entry.group as usize].slot(entry.seq)?;
            let is_unbalanced =
                slot.balance != 0 && slot.holders as usize == size && diagnosis.healthy == Some(false);
            let most = calls.filter_map(|(_, call)| call.totals).map(|(sent, _)| sent).max().unwrap_or(1);
            (!is_unbalanced).then_some(most.div_ceil(size as u64).max(1))
        })
    }

    fn calls(&mut self, id: u32, entry: &Entry, is_passed: bool) -> Vec<Stmt> {
        let (job, comms) = (self.source.job, self.comms);
        let Some((comm, seats)) = comms.of(id, entry) else { return Vec::new() };
        let usual = self.source.series[entry.group as usize]
            .slot(entry.seq)
            .map(|slot| &job.calls[slot.call as usize]);
        let own = job.call(entry);
        let call: &Call = usual
            .filter(|usual| own.parts.is_empty() && !own.op.is_message() && usual.agrees(own))
            .unwrap_or(own);
        let stream = if job.shows.streams {
            Some(format!("s{}", entry.stream)).filter(|_| entry.stream > 0)
        } else if is_passed && call.op.is_message() {
            self.assumed.insert("nothing waited for the messages that finished");
            Some(comm.to_owned())
        } else {
            Some(comm.to_owned()).filter(|_| self.is_concurrent)
        };
        let at = job.site(entry).map(|site| format!("{}:{}", site.own().file, site.own().line));
        let placed = |mut stmt: CallStmt| {
            stream.iter().for_each(|stream| stmt.set(Attr::Stream, stream));
            Stmt::Call(stmt.at(at.clone()))
        };
        let smallest = || CallStmt::on(Verb::AllReduce, comm).with(Attr::Count, 1);
        match call.op {
            Op::Init => return vec![Stmt::Call(CallStmt::on(Verb::Init, comm))],
            Op::Barrier if self.is_concurrent || entry.joined => return vec![placed(smallest())],
            Op::Barrier => {
                return [smallest(), CallStmt::new(Verb::Sync)]
                    .map(|stmt| Stmt::Call(stmt.at(at.clone())))
                    .into();
            }
            _ => {}
        }
        let is_sayable =
            |part: &Part| !matches!(part.op, Op::Other | Op::Lost | Op::Coalesced | Op::Barrier | Op::Init);
        if call.parts.is_empty() && call.op.is_message() {
            return Vec::new();
        }
        if call.parts.is_empty() || !call.parts.iter().all(is_sayable) {
            self.assumed
                .insert("a collective whose kind or size is not recorded is an all_reduce of one element");
            return vec![placed(smallest())];
        }
        let mut lines = Vec::new();
        for (k, part) in call.parts.iter().enumerate() {
            let count = part.count.unwrap_or_else(|| {
                self.assumed.insert("each all_to_all has equal splits");
                let (sent, received) = own.totals.unwrap_or((1, 0));
                self.shared(entry).unwrap_or(sent.saturating_add(received))
            });
            let mut line = CallStmt::on(Verb::from_name(part.op.name()).expect("it is sayable"), comm);
            if part.op.is_message() {
                let Some(peer) = seats.get(&entry.peer).filter(|_| entry.peer != NONE) else { continue };
                line.set(Attr::Peer, peer);
            }
            line.set(Attr::Count, count.min(MOST_ELEMENTS));
            if part.op.has_root() {
                let root = match (call.root, call.is_root) {
                    (Some(root), _) if job.group(entry.group).open => Some(root % seats.len() as u32),
                    (Some(root), _) => Some(root),
                    (_, Some(true)) if job.rank(id).is_present() => seats.get(&id).copied(),
                    (_, Some(_)) => self.shared(entry).and_then(|root| seats.get(&(root as u32)).copied()),
                    // An uneven all_gather or reduce_scatter has one part for each member.
                    _ => (call.parts.len() == seats.len()).then_some(k as u32),
                };
                self.assumed.extend(
                    root.is_none().then_some("where a root is not recorded, it is the group's first member"),
                );
                line.set(Attr::Root, root.unwrap_or(0));
            }
            match call.reduction {
                Some(op) if op != ReduceOp::Sum => line.set(Attr::Op, op),
                None if matches!(part.op, Op::AllReduce | Op::Reduce | Op::ReduceScatter) => {
                    _ = self.assumed.insert("every reduction is a sum")
                }
                _ => {}
            }
            let dtype = DType::from_name(&part.dtype);
            self.assumed.extend(dtype.is_none().then_some("a dtype that NCCL lacks is u8"));
            lines.push(placed(line.with(Attr::Dtype, dtype.unwrap_or(DType::U8))));
        }
        lines
    }
}
