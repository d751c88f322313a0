//! Ports at which ranks make different numbers of calls, and who is to blame for each.

use collcheck_sim::machine::{Machine, Need};
use collcheck_sim::plan::{Job, Offers, Port, PortKind, Wire};
use collcheck_sim::{CommId, CommName, IndexMap, Span, WorldRank};
use rustc_hash::FxHashMap;

use super::cycle::Cycle;
use super::gap_text;
use super::links::Links;
use super::wait_graph::Absence;
use crate::align::{Divergence, Surplus, Track};
use crate::blame::{self, Census};
use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber};

pub(crate) struct Gaps<'a> {
    describer: CallDescriber<'a>,
    job: &'a Job<'a>,
    /// By communicator and the longer party's port; for a link, also by that party's rank.
    gaps: IndexMap<(CommId, Port, Option<WorldRank>), Gap>,
    /// Whether a skipped call explains the cycles or the messages at these lines.
    explained: FxHashMap<Vec<Span>, bool>,
    census: Census<Port, usize>,
    links: Option<Links>,
}

pub(super) struct Gap {
    pub comm: CommId,
    pub longer: Party,
    pub shorter: Party,
    pub culprits: Vec<WorldRank>,
    pub symptom: Symptom,
}

/// How a gap came to light.
#[derive(Clone, Copy)]
pub(super) enum Symptom {
    Wait(WorldRank, Need),
    /// A cycle through the call at this position.
    Cycle(usize),
    /// Messages that no longer pair up, since the call shares their queues.
    Queues,
}

/// Ranks that make the same number of calls at a port.
#[derive(Clone)]
pub(super) struct Party {
    pub ranks: Vec<WorldRank>,
    pub port: Port,
    pub calls: usize,
}

impl<'a> Gaps<'a> {
    pub fn new(describer: CallDescriber<'a>, job: &'a Job<'a>) -> Self {
        Self {
            describer,
            job,
            gaps: IndexMap::default(),
            explained: FxHashMap::default(),
            census: Census::new(),
            links: None,
        }
    }

    pub(super) fn add_absence(&mut self, absence: &Absence) {
        let port = absence.port.opposite();
        let port =
            if port.kind == PortKind::Connect { Port { kind: PortKind::Collective, ..port } } else { port };
        self.add(absence.comm, absence.waiter, port, Symptom::Wait(absence.waiter, absence.need));
    }

    /// Adds the gap between two ranks' collectives on a communicator, and says whether there is one.
    pub fn add_between(&mut self, ends: [WorldRank; 2], name: CommName) -> bool {
        let (comm, port) = (self.job.comm(ends[0], name), Port::new(name, PortKind::Collective));
        let [first, second] = ends.map(|rank| Party::of(self.job, comm, rank, port).calls);
        if first != second {
            self.add(comm, ends[usize::from(second > first)], port, Symptom::Queues);
        }
        first != second
    }

    /// Whether one end of the link has skipped a message, up to the `index`-th. If so and `is_new`, that is added.
    pub fn add_on_link(&mut self, sender: WorldRank, port: Port, index: usize, is_new: bool) -> bool {
        let comm = self.job.comm(sender, port.comm);
        let Some(gap) = self.gap(comm, sender, port, Symptom::Queues) else { return false };
        if !is_new {
            return true;
        }
        let (describer, job) = (self.describer, self.job);
        let sites = [gap.unmatched(job), gap.longer.call(job, index)].map(|at| describer.span(at)).to_vec();
        self.add_if_it_explains(gap, sites, index)
    }

    /// Whether the gap's odd call comes no later than the `index`-th. The answer is kept for `sites`.
    fn add_if_it_explains(&mut self, gap: Gap, sites: Vec<Span>, index: usize) -> bool {
        let (describer, job) = (self.describer, self.job);
        let explains =
            *self.explained.entry(sites).or_insert_with(|| gap.surplus(describer, job).1.index <= index);
        if explains {
            let owner = gap.link().map(|ends| ends[0]);
            self.gaps.entry((gap.comm, gap.longer.port, owner)).or_insert(gap);
        }
        explains
    }

    /// `maker` has a call at `port` that some counterpart lacks.
    fn add(&mut self, comm: CommId, maker: WorldRank, port: Port, symptom: Symptom) {
        let key = (comm, port, port.peer_offset().map(|_| maker));
        if !self.gaps.contains_key(&key)
            && let Some(gap) = self.gap(comm, maker, port, symptom)
        {
            self.gaps.insert(key, gap);
        }
    }

    /// Whether a call that was skipped before the cycle's own explains it. If so, that is added.
    pub(super) fn account_for(&mut self, cycle: &Cycle) -> bool {
        const MOST_PORTS: usize = 64;
        let (describer, job) = (self.describer, self.job);
        for end in cycle.stretches.iter().take(MOST_PORTS).map(|stretch| stretch.blocked) {
            let (comm, index) = (job.comm_at(end.at.rank, end.port), end.index as usize);
            let Some(gap) = self.gap(comm, end.at.rank, end.port, Symptom::Cycle(index)) else { continue };
            let sites = [cycle.sites(describer), vec![describer.span(end.at)]].concat();
            if self.add_if_it_explains(gap, sites, index) {
                return true;
            }
        }
        false
    }

    /// Compares `rank`'s calls at `port` with its counterparts'.
    fn gap(&mut self, comm: CommId, rank: WorldRank, port: Port, symptom: Symptom) -> Option<Gap> {
        let job = self.job;
        let (first, second, culprits) = match job.wire(rank, job.plan(rank).port_id(port)?) {
            Wire::Peer(peer, _) => {
                let (ours, theirs) =
                    (Party::of(job, comm, rank, port), Party::of(job, comm, peer, port.opposite()));
                if ours.calls == theirs.calls {
                    return None;
                }
                let culprits = self.links.get_or_insert_with(|| Links::new(job)).odd_ends(&ours, &theirs);
                (ours, theirs, culprits)
            }
            Wire::Gate(_) => self.parties(comm, port)?,
        };
        let (longer, shorter) = if first.calls > second.calls { (first, second) } else { (second, first) };
        Some(Gap { comm, longer, shorter, culprits, symptom })
    }

    /// The two largest parties of a communicator, and all who are not of the majority.
    fn parties(&mut self, comm: CommId, port: Port) -> Option<(Party, Party, Vec<WorldRank>)> {
        let job = self.job;
        let mut parties: IndexMap<usize, Party> = IndexMap::default();
        for party in job.program.comms.members(comm).iter().map(|&member| Party::of(job, comm, member, port))
        {
            parties.entry(party.calls).and_modify(|known| known.ranks.extend(&party.ranks)).or_insert(party);
        }
        parties.sort_by_cached_key(|&calls, party| (std::cmp::Reverse(party.ranks.len()), calls));
        let mut parties = parties.into_values();
        let (most, next) = (parties.next()?, parties.next()?);
        let mut culprits = next.ranks.clone();
        if most.ranks.len() == next.ranks.len() {
            let calls = |rank| job.plan(rank).ports.get(&port).map(Offers::count);
            culprits = self.census.break_tie(job, port, calls, [&next.ranks, &most.ranks]);
        }
        culprits.extend(parties.flat_map(|party| party.ranks));
        Some((most, next, culprits))
    }

    /// `machine` is the stuck one, if the gaps were found in a run.
    pub fn explain(self, machine: Option<&Machine<'_>>, findings: &mut Findings) {
        let (describer, job) = (self.describer, self.job);
        let hubs = blame::hubs(job, self.gaps.values().filter_map(Gap::link));
        let mut folded = Folded::new();
        for mut gap in self.gaps.into_values() {
            gap.link().into_iter().for_each(|ends| blame::narrow(&mut gap.culprits, ends, &hubs));
            let wrong_peer = self.links.as_ref().and_then(|links| links.wrong_peer(describer, job, &gap));
            if let Some(wrong) = &wrong_peer {
                gap.culprits = wrong.made.ranks.clone();
            }
            let unmatched = wrong_peer
                .as_ref()
                .map_or(gap.unmatched(job), |wrong| wrong.made.call(job, wrong.made.calls - 1));
            let (key, culprits) =
                ((describer.span(unmatched), gap.longer.calls - gap.shorter.calls), gap.culprits.clone());
            folded.add(key, (gap, wrong_peer), &culprits);
        }
        folded.explain(findings, |(gap, wrong_peer), who| {
            let mut finding = match wrong_peer {
                Some(wrong) => gap_text::wrong_peer(describer, job, &wrong),
                None => gap_text::explain(describer, job, &gap),
            };
            if let (Symptom::Wait(rank, need), Some(machine)) = (gap.symptom, machine) {
                super::reliance::of_absence(describer, machine, rank, need, &mut finding);
            }
            finding.also_on(who)
        });
    }
}

impl Party {
    pub fn of(job: &Job<'_>, comm: CommId, rank: WorldRank, port: Port) -> Self {
        let calls = job.port_on(comm, rank, port).map_or(0, |id| job.plan(rank).port(id).1.count());
        Self { ranks: vec![rank], port, calls }
    }

    pub fn call(&self, job: &Job<'_>, index: usize) -> At {
        let (step, op) =
            job.plan(self.ranks[0]).offer(self.port, index as u32).expect("below the party's count");
        At::step(job, self.ranks[0], step, op)
    }

    pub fn track(&self, describer: CallDescriber<'_>, job: &Job<'_>) -> Track {
        Track::new(describer, job, self.ranks[0], self.port)
    }

    /// Other ranks that make `calls` calls at this same port, those in the same place first.
    fn twins(
        &self,
        describer: CallDescriber<'_>,
        job: &Job<'_>,
        calls: usize,
    ) -> impl Iterator<Item = Track> {
        const MOST_TWINS: usize = 4;
        let place = |rank| job.program.comms.seat(self.port.comm, rank).map(|seat| seat.rank);
        let has_calls = |&rank: &WorldRank| {
            job.plan(rank).ports.get(&self.port).is_some_and(|offers| offers.count() == calls)
        };
        let mut twins: Vec<_> = job.program.ranks().filter(has_calls).collect();
        twins.sort_by_key(|&rank| place(rank) != place(self.ranks[0]));
        twins.into_iter().take(MOST_TWINS).map(move |rank| Track::new(describer, job, rank, self.port))
    }
}

impl Gap {
    pub fn link(&self) -> Option<[WorldRank; 2]> {
        self.longer.port.peer_offset().map(|_| [self.longer.ranks[0], self.shorter.ranks[0]])
    }

    /// The first call that is left without a counterpart.
    pub fn unmatched(&self, job: &Job<'_>) -> At {
        self.longer.call(job, self.shorter.calls)
    }

    /// The longer party's calls, and the first that the shorter one lacks. For a link there may
    /// also be the lacking call itself, as a third rank makes it.
    pub fn surplus(&self, describer: CallDescriber<'_>, job: &Job<'_>) -> (Track, Surplus, Option<At>) {
        let (longer, shorter) = (self.longer.track(describer, job), self.shorter.track(describer, job));
        if let Some(Divergence::OursHasMore(surplus)) = longer.by_stacks(describer, &shorter, shorter.len()) {
            return (longer, surplus, None);
        }
        // The two ends of a link run different lines, so each is best compared with its like.
        if self.link().is_some() {
            let mut twins = self.shorter.twins(describer, job, self.longer.calls);
            let lacked = |twin: Track| {
                twin.surplus_over_twin(&shorter).map(|surplus| (surplus, Some(twin.at(surplus.index))))
            };
            let mut others = self.longer.twins(describer, job, self.shorter.calls);
            let added = |twin: Track| Some((longer.surplus_over_twin(&twin)?, None));
            let (may_lack, may_add) = (
                self.culprits.contains(&self.shorter.ranks[0]),
                self.culprits.contains(&self.longer.ranks[0]),
            );
            let found = twins
                .find_map(lacked)
                .filter(|_| may_lack)
                .or_else(|| others.find_map(added).filter(|_| may_add));
            if let Some((surplus, example)) = found {
                return (longer, surplus, example);
            }
        }
        let aligned = longer.surplus_over(&shorter).filter(|_| self.shorter.calls > 0);
        let mut surplus = aligned.unwrap_or(Surplus { index: self.shorter.calls, lookalikes: 0, len: 1 });
        // Of calls that look alike, those after the cycle cannot have caused it.
        if let Symptom::Cycle(index) = self.symptom
            && let Some(later) = surplus.index.checked_sub(index).filter(|&later| later <= surplus.lookalikes)
        {
            surplus = Surplus { index, lookalikes: surplus.lookalikes - later, ..surplus };
        }
        (longer, surplus, None)
    }
}
