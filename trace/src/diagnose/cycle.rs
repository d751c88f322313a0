//! Ranks that wait for one another. Those whose order is the minority's are to blame; in a cycle
//! without a minority, its members.

use std::collections::VecDeque;

use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::candidate::{Candidate, Doubt};
use super::divergence::is_out_of_turn;
use super::graph::Graph;
use super::order::{Votes, sentence, votes};
use super::report::{Kind, Reason};
use super::{View, stall, tell};
use crate::words::{ranks, sorted};

/// One strongly connected part of the graph.
struct Knot<'a> {
    graph: &'a Graph<'a>,
    ranks: Vec<u32>,
    meetings: FxHashSet<usize>,
}

fn knots<'a>(graph: &'a Graph<'a>) -> Vec<Knot<'a>> {
    let size = graph.job.ranks.len();
    let edges = graph.meetings.iter().enumerate().flat_map(|(k, meeting)| {
        let node = (size + k) as u32;
        meeting
            .waiters
            .iter()
            .map(move |&id| (id, node))
            .chain(meeting.blockers.iter().map(move |&(id, _)| (node, id)))
    });
    let parts = petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
    let knot = |part: Vec<NodeIndex>| {
        let nodes = || part.iter().map(|node| node.index());
        let ranks = sorted(nodes().filter(|&node| node < size).map(|node| node as u32));
        Knot { graph, ranks, meetings: nodes().filter_map(|node| node.checked_sub(size)).collect() }
    };
    let mut knots: Vec<_> = parts.into_iter().filter(|part| part.len() > 1).map(knot).collect();
    knots.sort_by_key(|knot| knot.ranks[0]);
    knots
}

impl Knot<'_> {
    fn has(&self, id: u32) -> bool {
        self.ranks.binary_search(&id).is_ok()
    }

    fn within<'b>(&'b self, meetings: &'b [usize]) -> impl Iterator<Item = usize> + 'b {
        meetings.iter().copied().filter(|k| self.meetings.contains(k))
    }

    fn is_message(&self, k: usize) -> bool {
        self.graph.job.call(self.graph.meetings[k].entry(self.graph.job)).op.is_message()
    }

    fn reasons(&self) -> impl Iterator<Item = (u32, Reason)> {
        self.meetings.iter().flat_map(|&k| &self.graph.meetings[k].blockers).copied()
    }

    /// Whether it holds whatever else is wrong. `elsewhere` are the ranks that lead to other roots.
    fn is_real(&self, elsewhere: &FxHashSet<u32>) -> bool {
        let (graph, job) = (self.graph, self.graph.job);
        let waits_in = || self.ranks.iter().map(|&id| &graph.waits_in[id as usize]);
        let has_messages = self.meetings.iter().any(|&k| self.is_message(k));
        let is_closed = self.reasons().all(|(id, _)| self.has(id))
            && waits_in().flatten().all(|k| self.meetings.contains(k));
        let is_plain = !has_messages
            && waits_in().all(|meetings| meetings.len() == 1)
            && self.reasons().all(|(id, reason)| reason == Reason::NotIssued || !self.has(id));
        // A rank need not wait for a message that it has posted, and may be held in the next call.
        let may_be_held_elsewhere = |&id: &u32| {
            let (rank, reach) = (job.rank(id), graph.fronts[id as usize].reach);
            let mut later = rank.entries.iter().skip(reach).filter(|entry| !entry.is_finished());
            let end = later
                .clone()
                .position(|entry| !job.call(entry).op.is_message())
                .map_or(usize::MAX, |at| at + 1);
            graph.waits_in[id as usize].iter().all(|&k| self.is_message(k))
                && later.by_ref().take(end).any(|entry| match job.call(entry).op.is_message() {
                    true => elsewhere.contains(&entry.peer),
                    false => job
                        .seats(entry.group)
                        .any(|(other, _, seat)| seat.least < entry.seq && elsewhere.contains(&other)),
                })
        };
        is_plain || (is_closed && !self.ranks.iter().any(may_be_held_elsewhere))
    }

    /// The meetings of a shortest cycle through a rank.
    fn cycle(&self, start: u32) -> Vec<usize> {
        let mut before = FxHashMap::<usize, Option<usize>>::default();
        let mut queue: VecDeque<_> =
            self.within(&self.graph.waits_in[start as usize]).map(|k| (k, None)).collect();
        while let Some((k, from)) = queue.pop_front() {
            if before.contains_key(&k) {
                continue;
            }
            before.insert(k, from);
            let blockers = &self.graph.meetings[k].blockers;
            if blockers.iter().any(|&(id, _)| id == start) {
                let mut path: Vec<_> = std::iter::successors(Some(k), |k| before[k]).collect();
                path.reverse();
                return path;
            }
            queue.extend(
                blockers
                    .iter()
                    .flat_map(|&(id, _)| self.within(&self.graph.waits_in[id as usize]))
                    .map(|next| (next, Some(k))),
            );
        }
        unreachable!("every rank of a knot is on a cycle")
    }

    /// Ranks that only posted messages ahead of time, and then stopped.
    fn idle_members(&self, view: &View<'_>) -> Option<(Vec<u32>, bool)> {
        let (graph, job) = (self.graph, self.graph.job);
        let is_owing = |id: u32, in_collective: bool| {
            let mut meetings =
                self.within(&graph.blocks[id as usize]).filter(|&k| !in_collective || !self.is_message(k));
            meetings.any(|k| graph.meetings[k].blockers.contains(&(id, Reason::NotIssued)))
        };
        let only_posted = |id: u32| {
            job.rank(id).entries.iter().all(|entry| entry.is_finished() || job.call(entry).op.is_message())
        };
        let owing: Vec<_> = self.ranks.iter().copied().filter(|&id| is_owing(id, false)).collect();
        let overtaken: Vec<_> = owing
            .iter()
            .copied()
            .filter(|&id| only_posted(id) && graph.fronts[id as usize].is_overtaken)
            .collect();
        let left_behind: Vec<_> = overtaken.iter().copied().filter(|&id| is_owing(id, true)).collect();
        if !left_behind.is_empty() {
            return Some((left_behind, true));
        }
        if !overtaken.is_empty() && overtaken.len() < self.ranks.len() {
            return Some((overtaken.clone(), overtaken.len() == 1));
        }
        (owing.len() == 1 && self.ranks.len() > 1 && only_posted(owing[0]))
            .then(|| (owing, self.is_exact(view)))
    }

    /// Whether its messages were matched by counting them from the job's start.
    fn is_exact(&self, view: &View<'_>) -> bool {
        self.meetings.iter().all(|&k| {
            let (id, at) = self.graph.meetings[k].sample;
            view.links.counterpart(view.job, id, at).is_none_or(|(link, _)| link.is_exact)
        })
    }

    fn is_mixed(&self) -> bool {
        [false, true].iter().all(|&kind| self.meetings.iter().any(|&k| self.is_message(k) == kind))
    }

    /// Where messages and collectives wait for each other, no two ranks make the same pair of calls,
    /// and only their earlier steps can show which is the odd one.
    fn strays(&self) -> Vec<u32> {
        let graph = self.graph;
        let is_odd = |id: u32| {
            let (rank, first) = (graph.job.rank(id), graph.fronts[id as usize].entries.first());
            first.is_some_and(|&at| is_out_of_turn(rank, rank.launch(at).start))
        };
        // Where others have left their order for the same call, that is the program's.
        let is_stray = |&id: &u32| {
            let mut company = graph.waits_in[id as usize].iter().flat_map(|&k| &graph.meetings[k].waiters);
            is_odd(id) && !company.any(|&other| other != id && is_odd(other))
        };
        if self.is_mixed() { self.ranks.iter().copied().filter(is_stray).collect() } else { Vec::new() }
    }

    fn finding(&self, view: &View<'_>) -> Candidate {
        let (graph, job) = (self.graph, self.graph.job);
        let entry = |k: usize| graph.meetings[k].entry(job);
        let mut ballots = FxHashMap::<_, Votes>::default();
        let (mut culprits, mut example, mut is_unclear) = (Vec::new(), None, false);
        for &id in &self.ranks {
            let collectives = |meetings| self.within(meetings).filter(|&k| !self.is_message(k));
            for pair in collectives(&graph.waits_in[id as usize])
                .flat_map(|own| collectives(&graph.blocks[id as usize]).map(move |owed| (own, owed)))
            {
                let Votes { first, second, unknown, has_abstention } =
                    ballots.entry(pair).or_insert_with(|| votes(view, entry(pair.0), entry(pair.1)));
                // Were the unknown to make it a tie, the few would still be in the cycle.
                if first.contains(&id) && first.len() + (*unknown).max(1) <= second.len() {
                    culprits.push(id);
                    example = example.or(Some((id, pair)));
                }
                is_unclear |= (*unknown > 0 || *has_abstention) && !second.is_empty();
            }
        }
        if let (true, Some((idle, is_sure))) = (culprits.is_empty(), self.idle_members(view)) {
            let (_, meetings) = stall::by_owed_call(graph, &idle).swap_remove(0);
            let finding = stall::stalled(graph, &idle, &meetings).note(format!(
                "{} had posted messages ahead of time, which need not hold a rank up",
                ranks(&idle)
            ));
            let finding = if is_sure {
                finding
            } else {
                finding
                    .suspecting(&self.ranks)
                    .doubt(Doubt::HiddenWait, "nothing shows which posted messages a rank waits for")
            };
            return graph.with_victims(finding.on(job, entry(meetings[0]).group), &meetings);
        }
        let strays = if example.is_none() { self.strays() } else { Vec::new() };
        let cycle = self.cycle(example.map_or(self.ranks[0], |(id, _)| id));
        let help = "issue the calls in one order on all ranks";
        let mut finding = match example {
            Some((_, (own, owed))) => {
                let Votes { first, second, .. } = &ballots[&(own, owed)];
                let few: Vec<_> = first.iter().copied().filter(|&id| self.has(id)).collect();
                let message = sentence(job, (&few, entry(own)), (second, entry(owed)));
                let has_issued = job
                    .rank(few.first().copied().unwrap_or(self.ranks[0]))
                    .find(entry(owed).group, entry(owed).seq)
                    .is_some();
                let or_skipped = if has_issued { "" } else { ", or see whether it was skipped" };
                let help =
                    format!("on {}, issue {} first{or_skipped}", ranks(&few), tell::text(job, entry(owed)));
                Candidate::new(Kind::OrderCycle, &culprits, message, help)
            }
            None if strays.len() == 1 => {
                let message = format!(
                    "rank {} left the order of its earlier steps, and now {} wait for one another",
                    strays[0],
                    ranks(&self.ranks)
                );
                Candidate::new(
                    Kind::OrderCycle,
                    &strays,
                    message,
                    "look for a call that it skipped, or made out of turn",
                )
            }
            None if cycle.iter().any(|&k| self.is_message(k)) => {
                let help = "a send and its recv must come at the same point on both ranks; put those that must run together in one batch or group";
                Candidate::new(
                    Kind::OrderCycle,
                    &self.ranks,
                    format!("{} wait for one another's calls", ranks(&self.ranks)),
                    help,
                )
            }
            None => {
                let message = format!(
                    "{} wait for one another, having issued collectives in different orders",
                    ranks(&self.ranks)
                );
                Candidate::new(Kind::OrderCycle, &self.ranks, message, help)
            }
        };
        if example.is_none() && is_unclear {
            finding = finding.doubt(Doubt::Tie, "too few ranks' orders are known to show a minority");
        } else if self.reasons().any(|(_, reason)| reason == Reason::Unmatched)
            || self.ranks.iter().any(|&id| job.rank(id).busy_unseen)
        {
            finding = finding.doubt(Doubt::Miscounted, "the rings are too short to show which calls match");
        } else if example.is_none() && strays.len() != 1 && self.is_mixed() && !self.is_exact(view) {
            finding = finding.doubt(Doubt::Tie, "the rings are too short to show who is out of turn");
        } else if example.is_none() && strays.len() != 1 {
            finding = finding
                .doubt(Doubt::Tie, "no order is the majority's, and any one member may be the odd one");
        }
        for (step, &k) in cycle.iter().enumerate() {
            let next = cycle[(step + 1) % cycle.len()];
            let wait = graph.wait(k, |id| graph.waits_in[id as usize].contains(&next));
            if step < 3 {
                finding = finding
                    .at(
                        job,
                        entry(k),
                        format!("{} issued {} here", ranks(&wait.ranks), tell::what(job, entry(k))),
                    )
                    .on(job, entry(k).group);
            }
            finding.chain.push(wait);
        }
        graph.with_victims(Candidate { is_cycle: true, ..finding }, &cycle)
    }
}

/// `earlier` are the candidates of other kinds, which show who leads to another root.
pub(super) fn find(view: &View<'_>, graph: &Graph<'_>, earlier: &[Candidate]) -> Vec<Candidate> {
    let involved = earlier
        .iter()
        .flat_map(|finding| finding.accused.iter().chain(&finding.suspects).chain(&finding.victims));
    let elsewhere: FxHashSet<_> = involved.copied().collect();
    knots(graph).iter().filter(|knot| knot.is_real(&elsewhere)).map(|knot| knot.finding(view)).collect()
}
