//! Calls with no counterpart, traced to the call that was skipped or added.

use collcheck_sim::machine::{Machine, Need};
use collcheck_sim::plan::{Job, Offers, Port, PortKind, Wire};
use collcheck_sim::{CommId, IndexMap, PortId, WorldRank};
use rustc_hash::FxHashMap;

use super::cycle::Cycle;
use super::reliance;
use super::wait_graph::Absence;
use crate::align::{Surplus, Track};
use crate::blame::{self, Census, surplus_text};
use crate::finding::{Findings, Folded};
use crate::phrase::{At, Teller, count, ordinal, ranks_do};
use crate::{Finding, FindingKind};

/// The ports of a stuck run at which ranks make different numbers of calls.
pub(super) struct Gaps<'a> {
    teller: Teller<'a>,
    machine: &'a Machine<'a>,
    /// By communicator and port; for a link, by the sender and its port.
    gaps: IndexMap<(CommId, Port, Option<WorldRank>), Gap>,
    /// Whether a skipped call explains the cycles through these lines.
    explained: FxHashMap<Vec<collcheck_sim::Span>, bool>,
    census: Census<Port, usize>,
    /// For each name and length, how many links have that many sends and as many recvs.
    even_links: Option<FxHashMap<(collcheck_sim::CommName, usize), usize>>,
}

/// Ranks that make different numbers of calls at one port.
struct Gap {
    comm: CommId,
    longer: Party,
    shorter: Party,
    culprits: Vec<WorldRank>,
    /// The wait that never ends; `None` if the gap shows as a cycle first.
    waiter: Option<(WorldRank, Need)>,
}

struct Party {
    ranks: Vec<WorldRank>,
    port: Port,
    calls: usize,
}

fn calls_at(job: &Job<'_>, comm: CommId, rank: WorldRank, port: Port) -> usize {
    job.port_on(comm, rank, port).map_or(0, |id| job.plan(rank).port(id).1.count())
}

impl<'a> Gaps<'a> {
    pub fn new(teller: Teller<'a>, machine: &'a Machine<'a>) -> Self {
        Self {
            teller,
            machine,
            gaps: IndexMap::default(),
            explained: FxHashMap::default(),
            census: Census::new(),
            even_links: None,
        }
    }

    pub fn add(&mut self, absence: &Absence) {
        let Absence { waiter, need, comm, .. } = *absence;
        let port = absence.port.opposite();
        let port =
            if port.kind == PortKind::Connect { Port { kind: PortKind::Collective, ..port } } else { port };
        let key = (comm, port, port.peer_offset().map(|_| waiter));
        if !self.gaps.contains_key(&key)
            && let Some(gap) = self.gap(comm, waiter, port, Some(absence.rank))
        {
            self.gaps.insert(key, Gap { waiter: Some((waiter, need)), ..gap });
        }
    }

    /// Whether a call that was skipped before the cycle's own explains it. If so, that is recorded.
    pub fn account_for(&mut self, cycle: &Cycle) -> bool {
        const MOST_PORTS: usize = 64;
        let job = self.machine.job;
        for end in cycle.stretches.iter().take(MOST_PORTS).map(|stretch| stretch.blocked) {
            let (rank, comm) = (end.at.rank, job.comm_at(end.at.rank, end.port));
            let Some(gap) = self.gap(comm, rank, end.port, None) else { continue };
            let teller = self.teller;
            let explains = *self
                .explained
                .entry([cycle.sites(teller), vec![teller.span(end.at)]].concat())
                .or_insert_with(|| {
                    let surplus = gap.surplus(teller, job).1;
                    surplus.index <= end.index as usize
                });
            if explains {
                let owner = gap.longer.port.peer_offset().map(|_| gap.longer.ranks[0]);
                self.gaps.entry((comm, gap.longer.port, owner)).or_insert(gap);
                return true;
            }
        }
        false
    }

    /// Compares `rank`'s calls at `port` with its counterparts'.
    fn gap(&mut self, comm: CommId, rank: WorldRank, port: Port, absent: Option<WorldRank>) -> Option<Gap> {
        let job = self.machine.job;
        let party = |rank, port| Party { ranks: vec![rank], port, calls: calls_at(job, comm, rank, port) };
        let (first, second, culprits) = match job.wire(rank, job.plan(rank).port_id(port)?) {
            Wire::Peer(peer, _) => {
                let (ours, theirs) = (party(rank, port), party(peer, port.opposite()));
                if ours.calls == theirs.calls {
                    return None;
                }
                // One end is blamed alone only if its count is unheard of and the other's is common.
                let culprits = match (self.even_links(&ours), self.even_links(&theirs)) {
                    (0, 2..) if ours.calls > 0 => vec![rank],
                    (2.., 0) if theirs.calls > 0 => vec![peer],
                    _ => vec![rank, peer],
                };
                (ours, theirs, culprits)
            }
            Wire::Gate(_) => {
                let mut parties: IndexMap<usize, Party> = IndexMap::default();
                for &member in job.program.comms.members(comm) {
                    let calls = calls_at(job, comm, member, port);
                    parties
                        .entry(calls)
                        .or_insert(Party { ranks: Vec::new(), port, calls })
                        .ranks
                        .push(member);
                }
                let absent_calls = absent.map(|absent| calls_at(job, comm, absent, port));
                parties.sort_by_cached_key(|&calls, party| {
                    (std::cmp::Reverse(party.ranks.len()), Some(calls) != absent_calls)
                });
                let mut parties = parties.into_values();
                let (most, next) = (parties.next()?, parties.next()?);
                let rest: Vec<_> = parties.flat_map(|party| party.ranks).collect();
                let mut culprits = [next.ranks.as_slice(), &rest].concat();
                if most.ranks.len() == next.ranks.len() {
                    let calls = |rank| job.plan(rank).ports.get(&port).map(Offers::count);
                    culprits = self.census.break_tie(job, port, calls, [&next.ranks, &most.ranks]);
                    culprits.extend(rest);
                }
                (most, next, culprits)
            }
        };
        let (longer, shorter) = if first.calls > second.calls { (first, second) } else { (second, first) };
        Some(Gap { comm, longer, shorter, culprits, waiter: None })
    }

    fn even_links(&mut self, party: &Party) -> usize {
        let job = self.machine.job;
        let counts = self.even_links.get_or_insert_with(|| {
            let mut counts = FxHashMap::default();
            for rank in job.program.ranks() {
                for (id, (port, sends)) in job.plan(rank).ports.iter().enumerate() {
                    if let (PortKind::Send(_), Wire::Peer(peer, Some(opposite))) =
                        (port.kind, job.wire(rank, PortId::new(id)))
                        && job.plan(peer).port(opposite).1.count() == sends.count()
                    {
                        *counts.entry((port.comm, sends.count())).or_default() += 1;
                    }
                }
            }
            counts
        });
        counts.get(&(party.port.comm, party.calls)).copied().unwrap_or(0)
    }

    pub fn explain(self, findings: &mut Findings) {
        let (teller, machine) = (self.teller, self.machine);
        let mut folded = Folded::new();
        let hubs = blame::hubs(machine.job, self.gaps.values().filter_map(Gap::link));
        for mut gap in self.gaps.into_values() {
            gap.link().into_iter().for_each(|ends| blame::narrow(&mut gap.culprits, ends, &hubs));
            let unmatched = gap.longer.call(machine.job, gap.shorter.calls);
            let culprits = gap.culprits.clone();
            folded.add((teller.span(unmatched), gap.longer.calls - gap.shorter.calls), gap, &culprits);
        }
        folded.explain(findings, |gap, who| gap.explain(teller, machine).also_on(who));
    }
}

impl Party {
    fn noun(&self) -> &'static str {
        match self.port.kind {
            PortKind::Send(_) => "send",
            PortKind::Recv(_) => "recv",
            PortKind::Barrier => "barrier",
            PortKind::Init => "init",
            PortKind::Destroy => "destroy",
            PortKind::Collective | PortKind::Connect => "collective",
        }
    }

    fn call(&self, job: &Job<'_>, index: usize) -> At {
        let (step, op) =
            job.plan(self.ranks[0]).offer(self.port, index as u32).expect("below the party's count");
        At::step(job, self.ranks[0], step, op)
    }
}

impl Gap {
    fn link(&self) -> Option<[WorldRank; 2]> {
        self.longer.port.peer_offset().map(|_| [self.longer.ranks[0], self.shorter.ranks[0]])
    }

    fn surplus(&self, teller: Teller<'_>, job: &Job<'_>) -> (Track, Surplus) {
        let track = |party: &Party| Track::new(teller, job, party.ranks[0], party.port);
        let longer = track(&self.longer);
        let aligned = (self.shorter.calls > 0).then(|| longer.surplus_over(&track(&self.shorter))).flatten();
        (longer, aligned.unwrap_or(Surplus { index: self.shorter.calls, lookalikes: 0 }))
    }

    fn explain(&self, teller: Teller<'_>, machine: &Machine<'_>) -> Finding {
        let (job, longer, shorter) = (machine.job, &self.longer, &self.shorter);
        let (track, surplus) = self.surplus(teller, job);
        let (at, unmatched) = (track.at(surplus.index), track.at(shorter.calls));
        let (mut message, label, mut help) =
            surplus_text(teller, at, &longer.ranks, &shorter.ranks, &self.culprits);
        let mut places = vec![teller.place(at, label)];
        if unmatched != at {
            let label = format!(
                "so rank {}'s {} {} has no counterpart",
                unmatched.rank,
                ordinal(shorter.calls),
                longer.noun()
            );
            places.push(teller.place(unmatched, label));
        }

        let name = teller.comm(longer.port.comm);
        let tally = |party: &Party| {
            let who = match party.ranks.len() {
                many @ 9.. => format!("{many} ranks make"),
                _ => ranks_do(&party.ranks, "make"),
            };
            format!("{who} {}", count(party.calls as u64, party.noun()))
        };
        let between = if longer.port.peer_offset().is_some() { "between these two " } else { "" };
        let mut notes = vec![format!("{between}on `{name}`, {} and {}", tally(longer), tally(shorter))];
        notes.extend(surplus.caveat(teller, &track));
        if self.waiter.is_none() {
            notes.push(
                "the later calls are paired one off, and then wait for each other in a cycle".to_owned(),
            );
        }
        if longer.port.kind == PortKind::Init && teller.program.comms.decl(longer.port.comm).parent.is_some()
        {
            notes.push(
                "a split needs every member of its parent, even one that will not use the result".to_owned(),
            );
        }
        let stranger = shorter.ranks[0];
        if let Some(other) = teller
            .program
            .comms
            .meaning(job.meets_on(shorter.port), stranger)
            .filter(|&other| other != self.comm)
        {
            let list = |comm| {
                teller.program.comms.members(comm).iter().take(16).map(|rank| rank.0).collect::<Vec<_>>()
            };
            notes.push(format!(
                "`{name}` is {:?} on rank {}, but {:?} on rank {stranger}",
                list(self.comm),
                at.rank,
                list(other)
            ));
            message = format!(
                "ranks {} and {stranger} disagree on who is in `{name}`, so their calls never meet",
                at.rank
            );
            help = format!("give `{name}` the same list, in the same order, on all of its members");
        } else {
            notes.extend(teller.membership(self.comm));
        }
        let mut finding = Finding {
            notes,
            ..Finding::new(FindingKind::MissingCall, &self.culprits, message, places, help)
        };
        if let Some((rank, need)) = self.waiter {
            reliance::of_absence(teller, machine, rank, need, &mut finding);
        }
        finding
    }
}
