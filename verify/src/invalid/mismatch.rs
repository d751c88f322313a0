//! Matched calls that disagree, and which ranks are the odd ones out.

use collcheck_sim::plan::{Job, Port, PortKind, Wire};
use collcheck_sim::{CommId, IndexMap, OpId, PortId, Span, Verb, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::mismatch_text;
use crate::align::Signature;
use crate::blame::{self, Census};
use crate::explain::Gaps;
use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber};
use crate::{Finding, FindingKind, Place};

/// The first disagreement on one communicator's collectives, or on one link. Later ones may only
/// follow from it.
pub(super) struct Mismatch {
    pub comm: CommId,
    pub index: usize,
    pub topic: Topic,
    /// The minority, or the sender.
    pub ours: Side,
    /// The majority, or the receiver.
    pub theirs: Side,
    /// Ranks that differ from the majority in yet other ways.
    pub others: Vec<WorldRank>,
    pub culprits: Vec<WorldRank>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Arguments,
    Grouping,
    SharedQueues,
    /// Part of an `all_to_all`, a `gather` or a `scatter` meets a call that was not meant for it.
    Crossed,
    /// One is replayed, and the other is not, or was not captured with it.
    Graphs,
}

pub(super) struct Side {
    pub ranks: Vec<WorldRank>,
    pub port: Port,
    /// The first rank's.
    pub op: OpId,
}

impl Side {
    pub fn at(&self, job: &Job<'_>) -> At {
        At::op(job, self.ranks[0], self.op)
    }
}

/// What members must agree on at one position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    signature: Signature,
    /// Whether it shares a launch with the collective before it.
    joined: bool,
    captured_as: Option<u32>,
}

impl Entry {
    fn at(job: &Job<'_>, rank: WorldRank, ops: &[OpId], index: usize) -> Option<Self> {
        let (plan, op) = (job.plan(rank), *ops.get(index)?);
        let joined = index > 0 && plan.op(ops[index - 1]).kernel == plan.op(op).kernel;
        Some(Self {
            signature: Signature::of(&job.transfer(rank, op)),
            joined,
            captured_as: plan.op(op).captured_as,
        })
    }

    fn agrees(self, other: Self) -> bool {
        self.signature.agrees(other.signature)
            && (self.joined, self.captured_as) == (other.joined, other.captured_as)
    }
}

/// Says whether the data still fits, so that a run has a meaning.
pub(super) fn find(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) -> bool {
    let mut scan = Scan::new(job);
    let mut folded = Folded::new();
    let mut add = |found: Mismatch| {
        let key = (describer.span(found.ours.at(job)), describer.span(found.theirs.at(job)), found.topic);
        let culprits = found.culprits.clone();
        folded.add(key, found, &culprits);
    };
    let mut out_of_step = FxHashSet::default();
    for (port, comm) in job.meetings().filter(|(port, _)| port.kind == PortKind::Collective) {
        if let Some(found) = scan.collectives(port, comm) {
            out_of_step.insert(comm);
            add(found);
        }
    }
    let ports = |rank| {
        let linked = job.plan(rank).ports.keys().enumerate().filter(|(_, port)| port.peer_offset().is_some());
        linked.map(move |(port, _)| (rank, PortId::new(port)))
    };
    let faults = |(rank, port)| scan.link(rank, port).or_else(|| scan.stray(rank, port));
    let mut links: Vec<_> = job.program.ranks().flat_map(ports).filter_map(faults).collect();
    // The rest only settles how to tell of them.
    if findings.is_silent || (links.is_empty() && out_of_step.is_empty()) {
        findings.omitted += links.len() + out_of_step.len();
        return scan.fits;
    }
    // A link that is out of step may also end in a stray recv.
    let mut seen = FxHashSet::default();
    links.sort_by_key(|link| link.topic == Topic::Crossed);
    links.retain(|link| {
        let mut ends = [link.ours.ranks[0], link.theirs.ranks[0]];
        ends.rotate_left(usize::from(matches!(link.ours.port.kind, PortKind::Recv(_))));
        seen.insert((link.comm, ends))
    });
    // Collectives that do not pair up put their communicator's queues out of step too.
    // So does a skipped message, which a mismatch of arguments may tell of already.
    let mut gaps = Gaps::new(describer, job);
    let told: FxHashSet<_> =
        links.iter().filter(|it| it.topic == Topic::Arguments).map(|it| it.comm).collect();
    links.retain(|link| {
        let (ends, name) = ([link.ours.ranks[0], link.theirs.ranks[0]], link.ours.port.comm);
        !matches!(link.topic, Topic::SharedQueues | Topic::Crossed)
            || !(out_of_step.contains(&link.comm)
                || gaps.add_between(ends, name)
                || gaps.add_on_link(ends[0], link.ours.port, link.index, !told.contains(&link.comm)))
    });
    let first = findings.shown.len();
    gaps.explain(None, findings);
    findings.shown[first..].iter_mut().for_each(|finding| finding.kind = FindingKind::Mismatch);

    let ends = |link: &Mismatch| [link.ours.ranks[0], link.theirs.ranks[0]];
    let hubs = blame::hubs(job, links.iter().map(ends));
    for mut link in links {
        let ends = ends(&link);
        blame::narrow(&mut link.culprits, ends, &hubs);
        add(link);
    }
    folded.explain(findings, |found, who| mismatch_text::explain(describer, job, &found).also_on(who));
    // One skipped call can put several links out of step.
    let mut seen = FxHashSet::default();
    findings.shown.retain(|Finding { ranks, places, odd_calls, .. }| {
        let Place { bytes, context, label, stack, .. } = &places[0];
        // In a recording, ranks have their own text for one call of the program.
        let call = if odd_calls.is_some() { Ok(stack.clone()) } else { Err((bytes.clone(), label.clone())) };
        let comm = describer.action(places[0].position).comm().filter(|_| odd_calls.is_some());
        seen.insert((ranks.clone(), call, comm, context.clone()))
    });
    debug_assert!(findings.count() > 0, "each mismatch is told in some way");
    scan.fits
}

/// [`find`] for a job whose messages fit in `exact`. The collectives that those stand for must still
/// agree, unless some are met by hand.
pub(super) fn among_collectives(
    describer: CallDescriber<'_>,
    written: &Job<'_>,
    exact: &Job<'_>,
    findings: &mut Findings,
) -> bool {
    let is_met_by_hand = |(rank, port)| {
        let Wire::Peer(peer, Some(opposite)) = exact.wire(rank, port) else { return false };
        let ours = stands_for(exact, rank, port);
        ours.zip(stands_for(exact, peer, opposite)).any(|(ours, theirs)| ours != theirs)
    };
    let mut names = exact.as_messages.clone();
    names.retain(|&name| !exact.ports_on(name).any(is_met_by_hand));
    let (mut scan, mut folded) = (Scan::new(written), Folded::new());
    for (port, comm) in written.meetings().filter(|(port, _)| port.kind == PortKind::Collective) {
        if let Some(found) = names.contains(&port.comm).then(|| scan.collectives(port, comm)).flatten() {
            let (key, culprits) = (describer.span(found.ours.at(written)), found.culprits.clone());
            folded.add((key, describer.span(found.theirs.at(written)), found.topic), found, &culprits);
        }
    }
    folded.explain(findings, |found, who| mismatch_text::explain(describer, written, &found).also_on(who));
    scan.fits
}

/// For each message at a port, the collective that it is part of, if any.
fn stands_for<'a>(
    job: &'a Job<'_>,
    rank: WorldRank,
    port: PortId,
) -> impl Iterator<Item = Option<Verb>> + 'a {
    let plan = job.plan(rank);
    let verb = move |&op| job.program.call(rank, plan.op(op).call).action.verb();
    plan.port(port).1.ops.iter().map(move |op| verb(op).filter(|verb| verb.is_made_of_messages()))
}

/// The first pair on a link that is part of two different collectives; or else of one, if both ends have
/// such a part that no collective meets.
fn first_crossed(job: &Job<'_>, ends: [(WorldRank, PortId); 2]) -> Option<usize> {
    let [sends, recvs] = ends.map(|(rank, port)| Vec::from_iter(stands_for(job, rank, port)));
    let has_unmet = |ours: &[Option<Verb>], theirs: &[Option<Verb>]| {
        ours.iter().enumerate().any(|(k, part)| part.is_some() && theirs.get(k).is_none_or(Option::is_none))
    };
    let is_shifted = has_unmet(&sends, &recvs) && has_unmet(&recvs, &sends);
    sends
        .iter()
        .zip(&recvs)
        .position(|(send, recv)| send != recv && (is_shifted || send.and(*recv).is_some()))
}

struct Scan<'a> {
    job: &'a Job<'a>,
    fits: bool,
    /// For each rank, the first whose calls differ from its own in no more than buffers and places.
    twins: Vec<WorldRank>,
    /// By port and the members' twins, which many communicators share.
    first_faults: FxHashMap<(Port, Vec<WorldRank>), Option<usize>>,
    census: Census<(Port, usize), Entry>,
    /// How many ranks make each call with each signature.
    makers: Option<FxHashMap<(Span, Signature), usize>>,
}

impl<'a> Scan<'a> {
    fn new(job: &'a Job<'a>) -> Self {
        let (twins, first_faults) = (job.twins(), FxHashMap::default());
        Self { job, fits: true, twins, first_faults, census: Census::new(), makers: None }
    }

    /// A message with no counterpart, which is taken by the peer's next collective of messages, since
    /// its own rank makes that too.
    fn stray(&mut self, rank: WorldRank, id: PortId) -> Option<Mismatch> {
        let (job, plan) = (self.job, self.job.plan(rank));
        let Wire::Peer(peer, opposite) = job.wire(rank, id) else { return None };
        let ((port, offers), index) =
            (plan.port(id), opposite.map_or(0, |it| job.plan(peer).port(it).1.ops.len()));
        let op = *offers.ops.get(index).filter(|_| port.queues_messages())?;
        let next =
            |rank| job.plan(rank).made_of_messages(port.comm).nth(plan.op(op).queue_sharers_ahead as usize);
        let taker =
            next(rank).and(next(peer)).filter(|_| job.attends(job.comm(rank, port.comm), peer, port))?;
        self.fits = false;
        Some(Mismatch {
            comm: job.comm(rank, port.comm),
            index,
            topic: Topic::Crossed,
            ours: Side { ranks: vec![rank], port, op },
            theirs: Side {
                ranks: vec![peer],
                port: job.plan(peer).port(job.plan(peer).op(taker).port).0,
                op: taker,
            },
            others: Vec::new(),
            culprits: vec![rank, peer],
        })
    }

    fn collectives(&mut self, port: Port, comm: CommId) -> Option<Mismatch> {
        let job = self.job;
        let ops = |rank| Some(job.plan(rank).port(job.port_on(comm, rank, port)?).1.ops.as_slice());
        let (all, twin) = (job.program.comms.members(comm), |rank: WorldRank| self.twins[rank.index()]);
        if all.iter().all(|&rank| twin(rank) == twin(all[0])) {
            return None;
        }
        let members: Vec<_> = all.iter().filter_map(|&rank| Some((rank, ops(rank)?))).collect();
        let mut twins: Vec<_> = members.iter().map(|member| twin(member.0)).collect();
        twins.sort_unstable();
        twins.dedup();
        let key = (port, twins);
        let index = self.first_faults.get(&key).copied().unwrap_or_else(|| {
            let index = self.first_fault(port, &key.1);
            self.first_faults.insert(key, index);
            index
        })?;

        let mut classes: IndexMap<Entry, Side> = IndexMap::default();
        for &(rank, ops) in &members {
            if let Some(entry) = Entry::at(job, rank, ops, index) {
                classes
                    .entry(entry)
                    .or_insert(Side { ranks: Vec::new(), port, op: ops[index] })
                    .ranks
                    .push(rank);
            }
        }
        classes.sort_by_cached_key(|_, side| std::cmp::Reverse(side.ranks.len()));
        // A class without a tag can agree with two that disagree with each other.
        let leader = *classes.keys().find(|entry| classes.keys().any(|other| !entry.agrees(*other)))?;
        let mut theirs = classes.shift_remove(&leader)?;
        let (with, against): (Vec<_>, Vec<_>) =
            classes.into_iter().partition(|(entry, _)| entry.agrees(leader));
        theirs.ranks.extend(with.into_iter().flat_map(|(_, side)| side.ranks));
        let mut against = against.into_iter();
        let (entry, mut ours) = against.next()?;
        let others: Vec<_> = against.flat_map(|(_, side)| side.ranks).collect();
        let mut culprits = ours.ranks.clone();
        if ours.ranks.len() >= theirs.ranks.len() {
            let entry_of = |rank| Entry::at(job, rank, &job.plan(rank).ports.get(&port)?.ops, index);
            culprits = self.census.break_tie(job, (port, index), entry_of, [&ours.ranks, &theirs.ranks]);
            if culprits == theirs.ranks {
                std::mem::swap(&mut ours, &mut theirs);
            }
        }
        culprits.extend(&others);
        let topic = match entry.signature.agrees(leader.signature) {
            _ if entry.captured_as != leader.captured_as => Topic::Graphs,
            true => Topic::Grouping,
            false => Topic::Arguments,
        };
        Some(Mismatch { comm, index, topic, ours, theirs, others, culprits })
    }

    fn first_fault(&mut self, port: Port, ranks: &[WorldRank]) -> Option<usize> {
        if ranks.len() < 2 {
            return None;
        }
        let job = self.job;
        // What the ranks so far say at each position, with a tag if any has one.
        let (mut agreed, mut first): (Vec<Entry>, Option<usize>) = (Vec::new(), None);
        for &rank in ranks {
            let ops = &job.plan(rank).ports[&port].ops;
            for index in 0..ops.len() {
                let entry = Entry::at(job, rank, ops, index)?;
                let Some(known) = agreed.get_mut(index) else {
                    agreed.push(entry);
                    continue;
                };
                self.fits &= known.signature.fits(entry.signature);
                if !known.agrees(entry) {
                    first = Some(first.map_or(index, |first| first.min(index)));
                }
                known.signature.tag = known.signature.tag.or(entry.signature.tag);
            }
        }
        first
    }

    fn link(&mut self, sender: WorldRank, id: PortId) -> Option<Mismatch> {
        let job = self.job;
        let ((port, sends), wire) = (job.plan(sender).port(id), job.wire(sender, id));
        let (PortKind::Send(_), Wire::Peer(receiver, Some(opposite))) = (port.kind, wire) else {
            return None;
        };
        let is_split_up = job.as_messages.contains(&port.comm);
        let crossed = is_split_up.then(|| first_crossed(job, [(sender, id), (receiver, opposite)])).flatten();
        let are_captured_alike =
            |send, recv| job.plan(sender).op(send).captured_as == job.plan(receiver).op(recv).captured_as;
        let mut first = None;
        for (index, (&send, &recv)) in
            sends.ops.iter().zip(&job.plan(receiver).port(opposite).1.ops).enumerate()
        {
            let (sent, wanted) =
                (Signature::of(&job.transfer(sender, send)), Signature::of(&job.transfer(receiver, recv)));
            let same_queue = job.plan(sender).op(send).queue_sharers_ahead
                == job.plan(receiver).op(recv).queue_sharers_ahead
                && crossed != Some(index);
            self.fits &= sent.fits(wanted) && same_queue;
            if first.is_none() && !(sent.agrees(wanted) && same_queue && are_captured_alike(send, recv)) {
                first = Some((index, send, recv, sent, wanted));
            }
        }
        let (index, send, recv, sent, wanted) = first?;
        let topic = match sent.agrees(wanted) {
            _ if crossed == Some(index) => Topic::Crossed,
            _ if !are_captured_alike(send, recv) => Topic::Graphs,
            true => Topic::SharedQueues,
            false => Topic::Arguments,
        };
        let span = |rank, op| job.program.call(rank, job.plan(rank).op(op).call).span;
        let (send_line, recv_line) = (span(sender, send), span(receiver, recv));
        let comm = job.comm(sender, port.comm);
        // One end is blamed alone only if the other ranks that run its line do otherwise.
        let culprits = match topic {
            Topic::Arguments if self.makers(send_line, sent) == 1 && self.makers(send_line, wanted) > 1 => {
                vec![sender]
            }
            Topic::Arguments if self.makers(recv_line, wanted) == 1 && self.makers(recv_line, sent) > 1 => {
                vec![receiver]
            }
            _ => vec![sender, receiver],
        };
        let ours = Side { ranks: vec![sender], port, op: send };
        let theirs = Side { ranks: vec![receiver], port: port.opposite(), op: recv };
        Some(Mismatch { comm, index, topic, ours, theirs, others: Vec::new(), culprits })
    }

    fn makers(&mut self, span: Span, signature: Signature) -> usize {
        let program = self.job.program;
        let counts = self.makers.get_or_insert_with(|| {
            let mut counts = FxHashMap::default();
            for call_list in &program.call_lists {
                let calls = program.calls(call_list.ranks[0]);
                let made =
                    calls.filter_map(|(_, call)| Some((call.span, Signature::of(call.action.whole()?))));
                for key in made.collect::<FxHashSet<_>>() {
                    *counts.entry(key).or_default() += call_list.ranks.len();
                }
            }
            counts
        });
        counts.get(&(span, signature)).copied().unwrap_or(0)
    }
}
